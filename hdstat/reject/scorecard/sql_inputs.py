"""The first steps of a scorecard's SQL: read each column once, and find each factor's cell."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from hdstat.core.data.labels import spelling_keys
from hdstat.core.data.numbers import as_written
from hdstat.reject.scorecard.dialects import Dialect, literal
from hdstat.reject.scorecard.expressions import COMPARISONS, LIMIT, leaves_of, nodes
from hdstat.reject.scorecard.factors import CardFactor
from hdstat.reject.scorecard.settings import CardSettings
from hdstat.reject.scorecard.sql_arithmetic import SqlArithmetic, sql_number

_BIG, _SMALL = sql_number(LIMIT), sql_number(1 / LIMIT)
_BOOLEANS = {True: ["true", "1", "1.0"], False: ["false", "0", "0.0"]}


class SqlInputs:
    """The columns that a card reads. Column j becomes the label `l{j}` or the number `x{j}`.

    A number is NULL if it is missing, and `LIMIT` if it is invalid.
    """

    def __init__(self, card: CardSettings) -> None:
        self.card = card
        factors = [card.factors[i] for i in card.used_factors]
        factors = [factor for factor in factors if factor.expression is None]
        money = [card.amount] * card.needs_amount + card.stakes
        binned = [factor.cells.column for factor in factors if factor.cells.numeric]
        #: The columns in which an invalid number leaves the row unscored.
        self.checked = list(dict.fromkeys([*leaves_of(card.expressions), *binned, *money]))
        numbered = [factor.cells.column for factor in factors if factor.numbered]
        self.numeric = list(dict.fromkeys([*self.checked, *numbered]))
        self.labels = [f.cells.column for f in factors if not (f.cells.numeric or f.numbered)]
        self.place = {n: j for j, n in enumerate(dict.fromkeys([*self.numeric, *self.labels]))}
        self.leaves: dict[Any, str] = {name: f"x{self.place[name]}" for name in self.numeric}
        self.arithmetic = SqlArithmetic(self.leaves)
        for i in leaves_of(card.expressions, ["among"]):
            cell, missing = self.cell(card.factors[i]), card.factors[i].cells.missing
            self.leaves[i] = f"CASE SIGN({cell} - {missing}) WHEN -1 THEN 1e0 WHEN 1 THEN 0e0 END"
        self._thresholds = _thresholds(card, factors) if card.reading.as_written else {}

    def read(self, dialect: Dialect) -> list[str]:
        """Return the first step's columns, in the dialect's own SQL."""
        found = []
        for name, j in self.place.items():
            # Without the prefix, SQLite would take a missing column's name for a string.
            column = f"t.{dialect.quote(name)}"
            found.append(f"{dialect.text.format(column)} AS s{j}")
            if name in self.leaves:
                found.append(f"{dialect.number.format(column)} AS r{j}")
        return found

    def clean(self) -> list[str]:
        """Return the second step's columns."""
        found = [
            f"NULLIF(s{j}, '') AS l{j}" for j in sorted({self.place[name] for name in self.labels})
        ]
        for name in self.numeric:
            j = self.place[name]
            cases = [
                f"WHEN COALESCE(s{j}, '') IN ('', 'NaN', 'nan', '-nan') THEN NULL",
                f"WHEN r{j} IS NULL OR NOT ABS(r{j}) < {_BIG} THEN {_BIG}",
                f"WHEN ABS(r{j}) < {_SMALL} THEN SIGN(r{j}) * {_SMALL}",
                *_single_precision(j, self._thresholds.get(name, [])),
            ]
            found.append(f"CASE {' '.join(cases)} ELSE r{j} END AS x{j}")
        return found

    def faults(self) -> list[str]:
        """Return for each number a count of 1 if it leaves the row unscored, and else 0."""
        card, found = self.card, []
        money = [card.amount] * card.needs_amount + card.stakes
        needed = {*leaves_of(card.expressions, ["column"]), *money}
        for name in self.checked:
            x = self.leaves[name]
            signed = name in card.stakes or (name in money and card.reading.check_ranges)
            valid = f"{x} < {_BIG}" + f" AND {x} >= 0" * signed
            valid += f" OR {x} IS NULL" * (name not in needed)
            found.append(f"CASE WHEN {valid} THEN 0 ELSE 1 END")
        return found

    def cell(self, factor: CardFactor) -> str:
        """Return a factor's cell, which is NULL for a row that has none."""
        cells = factor.cells
        if cells.groups is None:
            x = self.leaves[cells.column]
            cases = [f"WHEN {x} IS NULL THEN {cells.missing}"]
            for k, code in enumerate(cells.specials, cells.ordinary):
                cases.append(f"WHEN {x} = {sql_number(code)} THEN {k}")
            cases += [f"WHEN {x} <= {sql_number(e)} THEN {k}" for k, e in enumerate(cells.edges)]
            return f"CASE {' '.join(cases)} ELSE {len(cells.edges)} END"
        if factor.expression is not None:
            value = self.arithmetic.write(factor.expression).sql
        else:
            value = self.leaves[cells.column] if factor.numbered else f"l{self.place[cells.column]}"
        if factor.numbered:
            key, forms = value, [[sql_number(level)] for level in cells.levels]
        else:
            key, forms = _text_forms(value, cells.levels, self.card.reading.spellings)
        pairs = zip(forms, cells.cell_of_level.tolist(), strict=False)
        listed = " ".join(f"WHEN {form} THEN {k}" for own, k in pairs for form in own)
        if not factor.open:
            return f"CASE {key} {listed} END"
        other = cells.missing + 1
        present = f"CASE {key} {listed} ELSE {other} END" if listed else other
        return f"CASE WHEN {value} IS NULL THEN {cells.missing} ELSE {present} END"


def _thresholds(card: CardSettings, factors: list[CardFactor]) -> Mapping[Any, list[float]]:
    """List, by column, the numbers with which it is compared directly."""
    found: dict[Any, list[float]] = defaultdict(list, {card.amount: [card.min_amount]})
    for factor in factors:
        cells = factor.cells
        found[cells.column] += [*cells.edges, *cells.specials, *cells.levels * factor.numbered]
    for name, *operands in (node for e in card.expressions for node in nodes(e)):
        if name in COMPARISONS:
            match operands:
                case [["column" | "nullable", column], float() as edge] | [
                    float() as edge,
                    ["column" | "nullable", column],
                ]:
                    found[column].append(edge)
    for factor in card.factors:
        match factor.expression:
            case ["column" | "nullable", column]:
                found[column] += factor.cells.levels
    return found


def _single_precision(j: int, thresholds: list[float]) -> list[str]:
    """Return SQL that reads a float32 on a threshold as that threshold's decimal value."""
    narrow = np.unique(np.array([v for v in thresholds if abs(v) < 1e38], dtype=np.float32))
    pairs = zip(narrow.tolist(), as_written(narrow).tolist(), strict=True)
    moved = {
        sql_number(stored): sql_number(written) for stored, written in pairs if stored != written
    }
    if not moved:
        return []
    # Only in single precision does a value differ from its own text.
    single = f"ABS(CAST(s{j} AS DOUBLE PRECISION) / r{j} - 1) > 1e-12"
    cases = " ".join(f"WHEN {stored} THEN {written}" for stored, written in moved.items())
    chosen = f"CASE WHEN {single} THEN CASE r{j} {cases} END ELSE r{j} END"
    return [f"WHEN r{j} IN ({', '.join(moved)}) THEN {chosen}"]


def _text_forms(
    label: str, levels: tuple[Any, ...], spellings: bool
) -> tuple[str, list[list[str]]]:
    """Return SQL that normalises a label's spelling, and the normalised forms of each level."""
    if levels and isinstance(levels[0], bool):
        return f"LOWER({label})", [list(map(literal, _BOOLEANS[level])) for level in levels]
    texts, keys = list(map(str, levels)), spelling_keys(levels)
    if not spellings or len(set(keys)) < len(keys):
        return label, [[literal(text)] for text in texts]
    for blank in "\t\n\r\xa0":
        label = f"REPLACE({label}, {literal(blank)}, ' ')"
    for _ in range(4):
        label = f"REPLACE({label}, '  ', ' ')"
    # Two spaces now mark the end, where a full stop or a number's ".0" does not count.
    label = f"REPLACE({label} || '  ', '.  ', '  ')"
    texts = [" ".join(text.split()).removesuffix(".") for text in texts]
    if all(text.isascii() and text.isdecimal() for text in texts):
        label = f"LTRIM(RTRIM(REPLACE({label}, '.0  ', '')), '0')"
        return label, [[literal(text.lstrip("0"))] for text in texts]
    return f"LOWER(RTRIM({label}))", list(map(_cased_forms, texts))


def _cased_forms(text: str) -> list[str]:
    if text.isascii():
        return [literal(text.lower())]
    # Some databases convert only A to Z to lower case, and few normalise accents.
    cased = (text, text.lower(), text.upper(), text.title())
    forms = dict.fromkeys(unicodedata.normalize(k, v) for v in cased for k in ("NFC", "NFD"))
    return [f"LOWER({literal(form)})" for form in dict.fromkeys([text, *forms])]
