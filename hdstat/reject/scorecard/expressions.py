"""A scorecard's arithmetic: the only operations it can ask for, in numpy and in SQL.

An expression is a number, ``["column", name]``, or a list of an operation and its operands.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class Operation(NamedTuple):
    """An operation's number of operands, its numpy function and its SQL template."""

    arity: int
    function: Callable[..., Any]
    sql: str


def _comparison(function: Callable[..., Any], sign: str) -> Operation:
    def compare(a: Any, b: Any) -> np.ndarray:
        return np.where(np.isnan(a) | np.isnan(b), np.nan, function(a, b))

    return Operation(2, compare, f"CAST(CAST({{0}} {sign} {{1}} AS INTEGER) AS DOUBLE PRECISION)")


def _where(test: Any, a: Any, b: Any) -> np.ndarray:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, a, b))


# DuckDB raises an error outside a function's domain, where SQLite gives NULL.
OPERATIONS = {
    "add": Operation(2, np.add, "({0} + {1})"),
    "subtract": Operation(2, np.subtract, "({0} - {1})"),
    "multiply": Operation(2, np.multiply, "({0} * {1})"),
    "divide": Operation(2, np.divide, "({0} / NULLIF({1}, 0))"),
    "power": Operation(2, np.power, "POWER({0}, {1})"),
    "log": Operation(1, np.log, "LN(CASE WHEN {0} > 0 THEN {0} END)"),
    "sqrt": Operation(1, np.sqrt, "SQRT(CASE WHEN {0} >= 0 THEN {0} END)"),
    "exp": Operation(1, np.exp, "EXP({0})"),
    "abs": Operation(1, np.abs, "ABS({0})"),
    "floor": Operation(1, np.floor, "FLOOR({0})"),
    "sin": Operation(1, np.sin, "SIN({0})"),
    "cos": Operation(1, np.cos, "COS({0})"),
    "tan": Operation(1, np.tan, "TAN({0})"),
    "minimum": Operation(
        2, np.minimum, "CASE {0} < {1} WHEN TRUE THEN {0} WHEN FALSE THEN {1} END"
    ),
    "maximum": Operation(
        2, np.maximum, "CASE {0} > {1} WHEN TRUE THEN {0} WHEN FALSE THEN {1} END"
    ),
    "less": _comparison(np.less, "<"),
    "less_equal": _comparison(np.less_equal, "<="),
    "equal": _comparison(np.equal, "="),
    "not_equal": _comparison(np.not_equal, "<>"),
    "where": Operation(3, _where, "CASE {0} <> 0 WHEN TRUE THEN {1} WHEN FALSE THEN {2} END"),
}


def evaluate(expression: Any, columns: Mapping[str, np.ndarray]) -> Any:
    """Compute an expression from numeric columns."""
    if not isinstance(expression, list):
        return float(expression)
    if expression[0] == "column":
        return columns[expression[1]]
    return OPERATIONS[expression[0]].function(*(evaluate(e, columns) for e in expression[1:]))


def columns_of(expression: Any) -> Iterator[str]:
    """Yield the columns that an expression reads."""
    if isinstance(expression, list):
        if expression[0] == "column":
            yield expression[1]
        else:
            for operand in expression[1:]:
                yield from columns_of(operand)


def total(items: Sequence[Any]) -> Any:
    """Add up expressions in a balanced tree, since the format limits nesting."""
    half = len(items) // 2
    return ["add", total(items[:half]), total(items[half:])] if half else items[0]


def bin_label(expression: Any, count: Any) -> Any:
    """Name the interval in which a sum of tests ``edge < x`` is `count`, if it is such a sum."""
    pending, edges = [expression], []
    while pending:
        match pending.pop():
            case ["add", a, b]:
                pending += [b, a]
            case ["less" | "less_equal" as test, float() as edge, x]:
                edges.append((edge, test == "less", x))
            case 1.0 if not edges:
                edges.append((-math.inf, True, None))
            case _:
                return count
    same = all(x in (None, edges[-1][2]) for *_, x in edges)
    if not (len(edges) > 1 and same and count in range(len(edges) + 1)):
        return count
    ends = [(-math.inf, True, None), *edges, (math.inf, False, None)]
    (low, after, _), (high, upto, _) = ends[int(count) : int(count) + 2]
    return f"{'(' if after else '['}{low:.15g}, {high:.15g}{']' if upto else ')'}"


def sql_number(value: float) -> str:
    """Write a double in full. The exponent stops DuckDB from reading it as a decimal."""
    value = math.copysign(1.7e308, value) if math.isinf(value) else value
    text = np.format_float_scientific(float(value), trim="0")
    return f"({text})" if text.startswith("-") else text
