"""Write a scorecard as one SELECT, in steps that each build on the last."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hdstat.core.errors import InputError, listing
from hdstat.reject.scorecard.dialects import Dialect, identifier, literal
from hdstat.reject.scorecard.expressions import LIMIT
from hdstat.reject.scorecard.settings import CardSettings
from hdstat.reject.scorecard.sql_arithmetic import SqlArithmetic, bounded, sql_number
from hdstat.reject.scorecard.sql_inputs import SqlInputs

_GROUP = 20  # SQLite limits the depth of an expression, and a flat sum is as deep as it is long
_LINE = ",\n    "


def _sum(pieces: Sequence[str]) -> str:
    while len(pieces) > _GROUP:
        starts = range(0, len(pieces), _GROUP)
        pieces = [f"({' + '.join(pieces[i : i + _GROUP])})" for i in starts]
    return " + ".join(pieces) or sql_number(0)


def _lookup(card: CardSettings, factors: Sequence[int], weights: np.ndarray) -> str:
    if not factors:
        return sql_number(weights.item())
    first, *rest = factors
    rows = weights.reshape(card.factors[first].size, -1)
    cases = bounded([f"WHEN {k} THEN {_lookup(card, rest, row)}" for k, row in enumerate(rows)])
    return f"CASE f{first} {' '.join(cases)} END"


def _term(card: CardSettings, term: dict[str, Any], score: int, arithmetic: SqlArithmetic) -> str:
    """Write a term's part of a score, or with integer points its points."""
    pieces = []
    for part in term["parts"]:
        weight = _lookup(card, part["factors"], np.array(part["weights"][score], dtype=float))
        pieces.append(
            f"{weight} * {arithmetic.product(part['numbers'])}" if part["numbers"] else weight
        )
    total = f"CAST({_sum(bounded(pieces))} AS DOUBLE PRECISION)"
    return f"FLOOR(0.5e0 - {sql_number(card.slope)} * {total})" if card.integer else total


def _scores(card: CardSettings) -> list[str]:
    """Return the scores and the points, from the terms."""
    base, slope, found = sql_number(card.base), sql_number(card.slope), []
    live = f"faults = 0 AND amount >= {sql_number(card.min_amount)}"
    for k, start in enumerate(card.base_points if card.integer else card.intercepts):
        total = _sum([sql_number(start), *(f"c{i}_{k + 1}" for i in range(len(card.names)))])
        total = f"CASE WHEN {live} THEN {total} END"
        found.append(
            f"{f'({base} - {total}) / {slope}' if card.integer else total} AS score{k + 1}"
        )
        if k == 0:
            found.append(f"{total if card.integer else f'{base} - {slope} * {total}'} AS points")
    return found


def _decisions(card: CardSettings) -> dict[str, str]:
    """Return the SQL of each output but the reasons, by name."""
    rule, last = card.rule, f"score{len(card.intercepts)}"
    value, extra = "score1", {}
    if card.margin is not None:
        # PostgreSQL aborts when EXP overflows, and when it underflows.
        odds = "EXP(CASE WHEN score1 < -300 THEN 300 WHEN score1 > 300 THEN -300 ELSE -score1 END)"
        chance = f"(1.0e0 / (1.0e0 + {odds}))"
        at_stake = "" if card.loss is None else " * (loss + margin)"
        value = f"amount * ({chance}{at_stake} - margin)"
        extra = {"probability": chance, "expected_loss": value}
    above = f"{value} >= {sql_number(rule.reject_at)}"
    below = f"{value} < {sql_number(rule.accept_below)}"
    if card.min_points is not None:
        above, below = (f"points {sign} {sql_number(card.min_points)}" for sign in ("<", ">="))
    unscored = f"WHEN amount < {sql_number(card.min_amount)} THEN 0 WHEN {last} IS NULL THEN"
    fallback = {"undecided": "NULL", "accept": "0", "reject": "1"}[card.on_missing]
    return {
        "reject": f"CASE {unscored} {fallback} WHEN {above} THEN 1 WHEN {below} THEN 0 "
        f"WHEN {last} >= {sql_number(rule.second_at)} THEN 1 ELSE 0 END",
        "stage": f"CASE {unscored} NULL WHEN {above} OR {below} THEN 1 ELSE 2 END",
        **{f"score{k + 1}": f"score{k + 1}" for k in range(len(card.intercepts))},
        **extra,
        "points": "points",
    }


def _money(card: CardSettings, leaves: Mapping[Any, str]) -> dict[str, str]:
    """Return the SQL of the amount, which is NULL if it is not valid, the margin and the loss."""
    found = {"amount": sql_number(1)}
    if card.needs_amount:
        x = leaves[card.amount]
        valid = f"{x} < {sql_number(LIMIT)}" + f" AND {x} >= 0" * card.reading.check_ranges
        found["amount"] = f"CASE WHEN {valid} THEN {x} END"
    for name, item in (("margin", card.margin), ("loss", card.loss)):
        if item is not None:
            value = leaves[item] if isinstance(item, str) else sql_number(item)
            found[name] = f"CAST({value} AS DOUBLE PRECISION)"
    return found


def _reason_steps(card: CardSettings, outputs: list[str], count: int) -> dict[str, str]:
    """Return the SQL steps that expand each rejected row by term, and rank the terms."""
    places = [f"SELECT {i} AS place" for i in range(len(card.terms))]
    while len(places) > 200:  # SQLite allows 500 terms in one compound SELECT
        groups = (" UNION ALL ".join(places[i : i + 200]) for i in range(0, len(places), 200))
        places = [f"SELECT place FROM ({group}) AS u" for group in groups]
    excess, wording = [], []
    for i, term in enumerate(card.terms):
        unit = f" / {sql_number(-card.slope)}" * card.integer
        each = [f"c{i}_{k}{unit} - {sql_number(v)}" for k, v in enumerate(card.baselines[i], 1)]
        own = f"CASE stage WHEN 2 THEN {each[1]} ELSE {each[0]} END" if each[1:] else each[0]
        excess.append(f"WHEN {i} THEN {own}")
        factor, texts = card.reasons(term)
        cases = " ".join(f"WHEN {k} THEN {literal(text)}" for k, text in enumerate(texts))
        said = literal(texts[0]) if factor is None else f"CASE f{factor} {cases} END"
        wording.append(f"WHEN {i} THEN {said}")
    rejected = "reject = 1 AND stage > 0"
    lines = [
        *outputs,
        "row_id, place",
        f"CASE WHEN {rejected} THEN CASE place {' '.join(excess)} END END AS excess",
        f"CASE place {' '.join(wording)} END AS wording",
    ]
    window = "OVER (PARTITION BY row_id ORDER BY excess DESC, place)"
    reason = "CASE WHEN excess > 0 THEN wording END"
    ranked = [*outputs, f"ROW_NUMBER() {window} AS line_number", f"{reason} AS reason1"]
    ranked += [f"LEAD({reason}, {k}) {window} AS reason{k + 1}" for k in range(1, count)]
    source = f"hdstat_decisions CROSS JOIN ({' UNION ALL '.join(places)}) AS p"
    return {
        "lines": _select(lines, f"{source} WHERE place = 0 OR {rejected}"),
        "ranked": _select(ranked, "hdstat_lines"),
    }


def _select(columns: Sequence[str], source: str) -> str:
    return f"SELECT\n    {_LINE.join(bounded(columns))}\n  FROM {source}"


def _named(columns: Mapping[str, str]) -> list[str]:
    return [name if sql == name else f"{sql} AS {name}" for name, sql in columns.items()]


def select(
    card: CardSettings, table: Sequence[str], keep: Sequence[str], reasons: int, dialect: Dialect
) -> str:
    """Return the statement."""
    decisions = _decisions(card)
    named = [f"reason{k + 1}" for k in range(reasons)]
    if clashes := [name for name in keep if str(name).lower() in {*decisions, *named}]:
        raise InputError(
            f"keep= has {listing(clashes)}, which the scorecard's own columns are named too. "
            "Keep an id, and join on it."
        )
    inputs, kept = SqlInputs(card), [f"k{i}" for i in range(len(keep))]
    money, ranks = _money(card, inputs.leaves), bool(reasons and card.terms)
    cells = {f"f{i}": inputs.cell(card.factors[i]) for i in card.used_factors}
    terms: dict[str, str] = {}
    for i, term in enumerate(card.terms):
        for k in range(len(card.intercepts)):
            terms[f"c{i}_{k + 1}"] = _term(card, term, k, inputs.arithmetic)
        bounded([*terms.values()] if i % 64 == 0 else [])
    pickers = dict.fromkeys(card.reasons(term)[0] for term in card.terms if ranks)
    picked = [f"f{i}" for i in pickers if i is not None]
    explained = [*picked, *terms] if ranks else []
    faults = f"{_sum(inputs.faults())} AS faults"
    row_id = ["ROW_NUMBER() OVER (ORDER BY amount) AS row_id"] * ranks
    steps = {"inputs": _select([*kept, *inputs.clean()] or ["one"], "hdstat_read")}
    for i, columns in enumerate(inputs.arithmetic.steps):
        steps[f"step{i}"] = _select(["p.*", *_named(columns)], f"hdstat_{[*steps][-1]} AS p")
    steps |= {
        "cells": _select(["p.*", *_named(money | cells), faults], f"hdstat_{[*steps][-1]} AS p"),
        "terms": _select([*kept, *money, "faults", *picked, *_named(terms)], "hdstat_cells"),
        "scores": _select([*kept, *money, *explained, *_scores(card)], "hdstat_terms"),
        "decisions": _select([*kept, *explained, *_named(decisions), *row_id], "hdstat_scores"),
    }
    outputs = [*(f"k{i} AS {identifier(name)}" for i, name in enumerate(keep)), *decisions]
    if ranks:
        steps |= _reason_steps(card, [*kept, *decisions], reasons)
        last = _select([*outputs, *named], "hdstat_ranked WHERE line_number = 1")
    else:
        last = _select([*outputs, *(f"NULL AS {name}" for name in named)], "hdstat_decisions")
    read = [*(f"t.{dialect.quote(name)} AS k{i}" for i, name in enumerate(keep))]
    source = ".".join(map(dialect.quote, table))
    written = {"read": _select([*read, *inputs.read(dialect)] or ["1 AS one"], f"{source} AS t")}
    written |= {name: dialect.translate(sql) for name, sql in steps.items()}
    clauses = (f"hdstat_{name} AS {dialect.fence.format(sql)}" for name, sql in written.items())
    return "WITH " + ",\n".join(clauses) + "\n" + dialect.translate(last)
