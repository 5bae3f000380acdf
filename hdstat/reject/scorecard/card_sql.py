"""Write a scorecard as one SELECT that SQLite and DuckDB both run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hdstat.core.data.labels import spelling_keys
from hdstat.core.errors import InputError, listing
from hdstat.reject.scorecard.expressions import OPERATIONS, columns_of, sql_number
from hdstat.reject.scorecard.scorer import CardSettings

MAX_SQL = 100_000_000

_GROUP = 40  # SQLite limits the depth of an expression, and a flat sum is as deep as it is long
_BLANKS = "' \t\n\r\xa0'"


def identifier(name: Any) -> str:
    """Quote a name."""
    if not isinstance(name, str) or not name or "\0" in name:
        raise InputError(f"{name!r:.60} cannot be the name of a table or column in SQL.")
    return '"' + name.replace('"', '""') + '"'


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return sql_number(value) if isinstance(value, float) else str(value).upper()


def _bounded(pieces: Sequence[str]) -> Sequence[str]:
    if sum(map(len, pieces)) > MAX_SQL // 4:
        raise InputError("The scorecard is too large for SQL. Simplify its nested terms.")
    return pieces


def _beside(expression: Any, edge: Any) -> str:
    """Write one side of a comparison. A single-precision 0.3 then equals an `edge` of 0.3."""
    text = _expression(expression)
    match expression, edge:
        case ["column", name], float() if abs(edge) < 1e38 and float(np.float32(edge)) != edge:
            written = f"CAST(CAST(t.{identifier(name)} AS TEXT) AS DOUBLE PRECISION)"
            narrow = sql_number(float(np.float32(edge)))
            return f"CASE WHEN {text} = {narrow} THEN {written} ELSE {text} END"
    return text


def _expression(expression: Any) -> str:
    if not isinstance(expression, list):
        return sql_number(expression)
    if expression[0] == "column":
        # Without the prefix, SQLite would take a missing column's name for a string.
        return f"NULLIF(CAST(t.{identifier(expression[1])} AS DOUBLE PRECISION), 'NaN')"
    name, *operands = expression
    if name in ("less", "less_equal", "equal", "not_equal"):
        return OPERATIONS[name].sql.format(*_bounded([*map(_beside, operands, operands[::-1])]))
    return OPERATIONS[name].sql.format(*_bounded([*map(_expression, operands)]))


def _folding(levels: Sequence[Any]) -> str:
    """Return a template that evens out as much of a label's spelling as standard SQL can."""
    if not (levels and isinstance(levels[0], str)) or len({*spelling_keys(levels)}) < len(levels):
        return "{}"
    return "LTRIM({}, '0')" if all(map(str.isdecimal, levels)) else "LOWER({})"


def _sum(pieces: Sequence[str], gap: str = " ") -> str:
    while len(pieces) > _GROUP:
        starts = range(0, len(pieces), _GROUP)
        pieces = [f"({f'{gap}+ '.join(pieces[i : i + _GROUP])})" for i in starts]
    return f"{gap}+ ".join(pieces) or sql_number(0)


def _lookup(factors: Sequence[dict[str, Any]], weights: np.ndarray) -> str:
    if not factors:
        return sql_number(weights.item())
    factor, *rest = factors
    levels = factor["levels"]
    if "column" not in factor:
        label = _expression(factor["expression"])
    elif levels and isinstance(levels[0], str):
        label = f"NULLIF(TRIM(CAST(t.{identifier(factor['column'])} AS TEXT), {_BLANKS}), '')"
    else:
        label = f"t.{identifier(factor['column'])}"
    rows = weights.reshape(len(levels) + 2 * factor["open"], -1)
    values = _bounded([_lookup(rest, row) for row in rows])
    fold = _folding(levels).format
    pairs = zip(levels, values, strict=False)
    cases = " ".join(f"WHEN {fold(_literal(k))} THEN {v}" for k, v in pairs)
    if not factor["open"]:
        return f"CASE {fold(label)} {cases} END"
    present = f"CASE {fold(label)} {cases} ELSE {values[-1]} END" if levels else values[-1]
    return f"CASE WHEN {label} IS NULL THEN {values[-2]} ELSE {present} END"


def _term(term: dict[str, Any], factors: Sequence[dict[str, Any]], score: int) -> str:
    pieces = []
    masked: dict[str, None] = {}
    for part in term["parts"]:
        own = [factors[i] for i in part["factors"]]
        weight = _lookup(own, np.array(part["weights"][score], dtype=float))
        pieces.append(" * ".join([weight, *map(_expression, part["numbers"])]))
        _bounded(pieces[-1:])
        for expression in [*part["numbers"], *(factor.get("expression") for factor in own)]:
            if "'where'" in repr(expression):
                masked |= dict.fromkeys(columns_of(expression))
    # A missing value leaves the row unscored even in a branch that is not taken.
    return _sum(_bounded([*pieces, *(f"0 * {_expression(['column', name])}" for name in masked)]))


def _reason(terms: CardSettings, rank: int) -> str:
    """Pick the term whose excess over its baseline has this rank, in the deciding score."""
    options = []
    for i, (name, baseline) in enumerate(zip(terms.names, terms.baselines, strict=True)):
        each = [f"d.c{i}_{k} - {sql_number(v)} AS e{k}" for k, v in enumerate(baseline, 1)]
        options.append(f"SELECT {i} AS place, {_literal(name)} AS term, {', '.join(each)}")
    if not options:
        return "NULL"
    while len(options) > 1:  # SQLite allows 500 terms in one compound SELECT
        groups = [options[i : i + 200] for i in range(0, len(options), 200)]
        options = [f"SELECT * FROM ({' UNION ALL '.join(group)}) AS u" for group in groups]
    excess = f"CASE WHEN d.stage = 2 THEN e{len(terms.intercepts)} ELSE e1 END"
    ranked = f"SELECT place, term, {excess} AS excess FROM ({options[0]}) AS e"
    pick = f"SELECT term FROM ({ranked}) AS r WHERE excess > 0 ORDER BY excess DESC, place"
    return f"CASE WHEN d.reject = 1 AND d.stage > 0 THEN ({pick} LIMIT 1 OFFSET {rank}) END"


def _decisions(terms: CardSettings) -> tuple[str, str, list[str]]:
    """Return the SQL of the decision and the stage, and any further outputs."""
    rule, last = terms.rule, f"score{len(terms.intercepts)}"
    value, extra = "score1", []
    if rule.margin is not None:
        chance = "(1.0e0 / (1.0e0 + EXP(CASE WHEN score1 < -700 THEN 700 ELSE -score1 END)))"
        value = f"amount * ({chance} - {sql_number(rule.margin)})"
        extra = [f"{chance} AS probability", f"{value} AS expected_loss"]
    screened = f"WHEN amount < {sql_number(terms.min_amount)} THEN 0"
    above, below = (
        f"{value} >= {sql_number(rule.reject_at)}",
        f"{value} < {sql_number(rule.accept_below)}",
    )
    fallback = {"undecided": "NULL", "accept": "0", "reject": "1"}[terms.on_missing]
    reject = (
        f"CASE {screened} WHEN {last} IS NULL THEN {fallback} WHEN {above} THEN 1 WHEN {below} "
        f"THEN 0 WHEN {last} >= {sql_number(rule.second_at)} THEN 1 ELSE 0 END"
    )
    stage = (
        f"CASE {screened} WHEN {last} IS NULL THEN NULL WHEN {above} OR {below} THEN 1 ELSE 2 END"
    )
    return reject, stage, extra


def select(
    document: dict[str, Any],
    terms: CardSettings,
    table: Sequence[str],
    keep: Sequence[str],
    reasons: int,
) -> str:
    """Return the statement: terms, then scores, then decisions, each a layer on the last."""
    scores = range(len(terms.intercepts))
    amount = _beside(["column", terms.amount], terms.min_amount) if terms.needs_amount else None
    inputs = [f"t.{identifier(name)} AS k{i}" for i, name in enumerate(keep)]
    inputs.append(f"{amount or sql_number(np.inf if terms.amount else 1)} AS amount")
    for i, term in enumerate(document["terms"]):
        inputs += [f"{_term(term, document['factors'], k)} AS c{i}_{k + 1}" for k in scores]
        _bounded(inputs if i % 64 == 0 else inputs[-2:])
    totals = []
    for k in scores:
        pieces = [
            sql_number(terms.intercepts[k]),
            *(f"c{i}_{k + 1}" for i in range(len(terms.names))),
        ]
        live = f"amount >= {sql_number(terms.min_amount)}"
        totals.append(f"CASE WHEN {live} THEN NULLIF({_sum(pieces)}, 'NaN') END AS score{k + 1}")
    reject, stage, extra = _decisions(terms)
    base, slope = map(sql_number, terms.scale)
    outputs = ["reject", "stage", *(f"score{k + 1}" for k in scores), *extra]
    outputs.append(f"{base} - {slope} * score1 AS points")
    outputs += [f"{_reason(terms, rank)} AS reason{rank + 1}" for rank in range(reasons)]
    taken = {output.rpartition(" ")[2] for output in outputs}
    if clashes := [name for name in keep if name.lower() in taken]:
        raise InputError(
            f"keep= has {listing(clashes)}, which the scorecard's own columns are named too. "
            "Keep an id, and join on it."
        )
    outputs = [*(f"k{i} AS {identifier(name)}" for i, name in enumerate(keep)), *outputs]
    source, line = ".".join(map(identifier, table)), ",\n    "
    carried = "*" if reasons else ", ".join([*(f"k{i}" for i in range(len(keep))), "amount"])
    # Unless the scores are materialised, SQLite computes them afresh at each mention.
    return (
        f"WITH hdstat_terms AS (\n  SELECT\n    {line.join(inputs)}\n  FROM {source} AS t\n),\n"
        f"hdstat_scores AS MATERIALIZED (\n  SELECT {carried},\n    {line.join(totals)}\n"
        f"  FROM hdstat_terms\n),\n"
        f"hdstat_decisions AS (\n  SELECT *,\n    {reject} AS reject,\n    {stage} AS stage\n"
        f"  FROM hdstat_scores\n)\nSELECT\n    {line.join(outputs)}\nFROM hdstat_decisions AS d"
    )
