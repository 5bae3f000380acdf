"""A scorecard's expressions in SQL that gives numpy's results and cannot abort a query.

Databases raise an error outside a function's domain, and some on overflow or underflow too. Each
piece of SQL therefore carries bounds on its size, and is guarded only where these require it. NULL
stands for NaN. 1e300 stands for infinity where a later step can make it finite, as in
``pmin(debt / income, 5)``; elsewhere NULL has the same effect.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hdstat.core.errors import InputError
from hdstat.reject.scorecard.expressions import COMPARISONS, LEAVES, LIMIT, evaluate, leaves_of

MAX_SQL = 25_000_000

_RANGE = 300  # in powers of ten
_SHORT = 160
_DIGITS = math.log10(LIMIT)
_INFINITY = "1.0e300"
_FINITE = "ABS({}) < 1.0e100"
_ONE, _ZERO = "1.0e0", "0.0e0"
_KEEP_INFINITY = {"minimum", "maximum", "exp", "power", "and", "or", "is_missing", *COMPARISONS}


def sql_number(value: float) -> str:
    """Write a double in full. The exponent stops DuckDB from reading it as a decimal."""
    value = math.copysign(1.7e308, value) if math.isinf(value) else value
    text = np.format_float_scientific(float(value), trim="0")
    return f"({text})" if text.startswith("-") else text


def bounded(pieces: Sequence[str]) -> Sequence[str]:
    """Refuse SQL that has grown beyond reason."""
    if sum(map(len, pieces)) > MAX_SQL:
        raise InputError("The scorecard is too large for SQL. Simplify its nested terms.")
    return pieces


class Piece(NamedTuple):
    """SQL whose value is 0 or between 10 to the `low` and to the `high` in size."""

    sql: str
    low: float = 0
    high: float = 0
    infinite: bool = False
    constant: float | None = None

    def __str__(self) -> str:
        return self.sql


class SqlArithmetic:
    """Writes expressions, given the SQL of their `leaves`.

    Guards repeat their operands, and parsers limit nesting. A long piece therefore becomes a column
    of one of the `steps`, which must come before the SQL that `write` returns.
    """

    def __init__(self, leaves: Mapping[Any, str]) -> None:
        self.leaves = leaves
        self.steps: list[dict[str, str]] = []
        self._names: dict[str, str] = {}

    def product(self, numbers: Sequence[Any]) -> str:
        """Write the product of a part's numbers, which is NULL if it is too large to score."""
        first, *rest = map(self.write, numbers)
        for other in rest:
            first = self._short(_multiply(first, other))
        # A weight multiplies this value later, and the product must not underflow.
        if first.low < -200:
            first = self._short(_clamped(first))
        if first.high <= _DIGITS and not first.infinite:
            return first.sql
        return f"CASE WHEN ABS({first}) < {sql_number(LIMIT)} THEN {first} END"

    def write(self, expression: Any, keep_infinity: bool = False) -> Piece:
        """Write an expression."""
        if not leaves_of([expression], LEAVES):
            with np.errstate(all="ignore"):
                value = float(np.clip(evaluate(expression, {}), -1e300, 1e300))
            if math.isnan(value):
                return Piece("CAST(NULL AS DOUBLE PRECISION)")
            size = math.log10(abs(value) or 1)
            return Piece(sql_number(value), size, size, size >= _RANGE, value)
        name, *operands = expression
        if name in LEAVES:
            return self._short(Piece(self.leaves[operands[0]], -_DIGITS, _DIGITS))
        rescued = {"divide": 1, "where": 0}.get(name)
        pieces = [
            self.write(operand, keep_infinity or name in _KEEP_INFINITY or i == rescued)
            for i, operand in enumerate(operands)
        ]
        return self._short(_operation(name, pieces, _INFINITY if keep_infinity else None))

    def _short(self, piece: Piece) -> Piece:
        if len(piece.sql) <= _SHORT:
            return piece
        if piece.sql not in self._names:
            used = {int(step) for step in re.findall(r"\bv(\d+)_\d+", piece.sql)}
            step = min(max(used, default=-1) + 1, len(self.steps))
            self.steps += [{}] * (step == len(self.steps))
            self._names[piece.sql] = name = f"v{step}_{len(self.steps[step])}"
            self.steps[step][name] = piece.sql
        return piece._replace(sql=self._names[piece.sql])


def _test(condition: str) -> Piece:
    return Piece(f"CASE WHEN {condition} THEN {_ONE} WHEN NOT ({condition}) THEN {_ZERO} END")


def _either(sql: str, a: Piece, b: Piece) -> Piece:
    return Piece(sql, min(a.low, b.low), max(a.high, b.high), a.infinite or b.infinite)


def _operation(name: str, pieces: list[Piece], infinity: str | None) -> Piece:
    a, b = pieces[0], pieces[-1]
    match name:
        case "add" | "subtract":
            sign = "+" if name == "add" else "-"
            sql = f"({a} {sign} {b})"
            if a.infinite and b.infinite:
                defined = f"{_FINITE.format(a)} OR {_FINITE.format(b)}"
                sql = f"CASE WHEN {defined} OR SIGN({a}) {sign} SIGN({b}) <> 0 THEN {sql} END"
            found = _either(sql, a, b)
            return found._replace(low=found.low - 17, high=found.high + 0.31)
        case "multiply":
            return _multiply(a, b)
        case "divide":
            return _divide(a, b, infinity)
        case "power":
            return _power(a, b, infinity)
        case "log":
            top = f"WHEN {a} >= {_INFINITY} THEN {_INFINITY} " * a.infinite
            bottom = f" WHEN {a} = 0 THEN -{infinity}" if infinity else ""
            sql = f"CASE {top}WHEN {a} > 0 THEN LN({a}){bottom} END"
            return Piece(sql, -17, _RANGE if top or bottom else 3, bool(top or bottom))
        case "exp":
            top = f"WHEN {a} > 690 THEN {infinity or 'NULL'}"
            sql = f"CASE {top} WHEN {a} < -690 THEN {_ZERO} ELSE EXP({a}) END"
            return Piece(sql, -_RANGE, _RANGE, bool(infinity))
        case "sqrt":
            return Piece(
                f"SQRT(CASE WHEN {a} >= 0 THEN {a} END)", a.low / 2, a.high / 2, a.infinite
            )
        case "abs" | "floor":
            return _either(f"{name.upper()}({a})", a, Piece(_ONE))
        case "sin" | "cos" | "tan":
            angle = f"CASE WHEN {_FINITE.format(a)} THEN {a} END" if a.infinite else a.sql
            return Piece(f"{name.upper()}({angle})", min(a.low, -20), 20)
        case "minimum" | "maximum":
            low, high = (a, b) if name == "minimum" else (b, a)
            return _either(f"CASE WHEN {a} < {b} THEN {low} WHEN {a} >= {b} THEN {high} END", a, b)
        case "where":
            sql = f"CASE ABS(SIGN({a})) WHEN 1 THEN {pieces[1]} WHEN 0 THEN {b} END"
            return _either(sql, pieces[1], b)
        case "and" | "or":
            return _test(f"{a} <> 0 {name.upper()} {b} <> 0")
        case "is_missing":
            return Piece(f"CASE WHEN ({a}) IS NULL THEN {_ONE} ELSE {_ZERO} END")
    return _test(f"{a} {COMPARISONS[name]} {b}")


def _clamped(a: Piece) -> Piece:
    """Bring a value within 1e-140 and 1e140 in size, so that two of them can be multiplied."""
    if a.low >= -140 and a.high <= 140:
        return a
    top = f"WHEN ABS({a}) > 1.0e140 THEN SIGN({a}) * 1.0e140"
    bottom = f"WHEN ABS({a}) < 1.0e-140 THEN SIGN({a}) * 1.0e-140"
    sql = f"CASE {top if a.high > 140 else ''} {bottom if a.low < -140 else ''} ELSE {a} END"
    return Piece(sql, max(a.low, -140), min(a.high, 140), a.infinite)


def _multiply(a: Piece, b: Piece) -> Piece:
    if a.low + b.low < -_RANGE or a.high + b.high > _RANGE + 1:
        a, b = _clamped(a), _clamped(b)
    pairs = ((x, y) for x, y in ((a, b), (b, a)) if x.infinite and not y.constant)
    defined = " AND ".join(f"({_FINITE.format(x)} OR {y} <> 0)" for x, y in pairs)
    sql = f"CASE WHEN {defined} THEN {a} * {b} END" if defined else f"({a} * {b})"
    return Piece(sql, a.low + b.low, a.high + b.high, a.infinite or b.infinite)


def _divide(a: Piece, b: Piece, infinity: str | None) -> Piece:
    if a.low - b.high < -_RANGE or a.high - b.low > _RANGE + 1:
        a, b = _clamped(a), _clamped(b)
    sql = f"({a} / {b})" if b.constant else f"({a} / NULLIF({b}, 0))"
    if a.infinite and b.infinite:
        sql = f"CASE WHEN {_FINITE.format(a)} OR {_FINITE.format(b)} THEN {sql} END"
    if b.constant or not infinity:
        return Piece(sql, a.low - b.high, a.high - b.low, a.infinite)
    sql = f"CASE WHEN {b} = 0 THEN NULLIF(SIGN({a}), 0) * {infinity} ELSE {sql} END"
    return Piece(sql, a.low - b.high, _RANGE, True)


def _power(a: Piece, b: Piece, infinity: str | None) -> Piece:
    k = b.constant
    if k and k > 0 and k.is_integer() and k * max(a.high, -a.low) <= _RANGE:
        return Piece(f"POWER({a}, {b})", k * a.low, k * a.high, a.infinite)
    b, base = _clamped(b), f"CAST({a} AS DOUBLE PRECISION)"
    size = f"{b} * LN(ABS(NULLIF({base}, 0)))"
    sign = f"POWER(CAST(SIGN({a}) AS DOUBLE PRECISION), {b})"
    cases = [
        f"WHEN {a} = 0 AND {b} < 0 THEN {infinity or 'NULL'}",
        f"WHEN {a} < 0 AND {b} <> FLOOR({b}) THEN NULL",
        f"WHEN {size} > 690 THEN {f'{sign} * {infinity}' if infinity else 'NULL'}",
        f"WHEN {size} < -690 THEN {_ZERO}",
    ]
    sql = f"CASE {' '.join(cases)} ELSE POWER({base}, {b}) END"
    return Piece(sql, -_RANGE, _RANGE, bool(infinity) or a.infinite)
