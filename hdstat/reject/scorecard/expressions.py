"""A scorecard's arithmetic: the only operations that it can ask for.

An expression is a number, a leaf, or a list of an operation and its operands. The leaves are
``["column", name]``, ``["nullable", name]`` for a column that may be missing, and
``["among", factor]``, which tells whether a label is one of that factor's levels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

LEAVES = ("column", "nullable", "among")
#: A number this large, such as a code of 1e99, is not scored, and a nonzero one under 1 / LIMIT in
#: size is raised to that. PostgreSQL and MySQL abort a query if a product overflows or underflows.
LIMIT = 1e40


class Operation(NamedTuple):
    """An operation's number of operands and its numpy function. NaN is a missing value."""

    arity: int
    function: Callable[..., Any]


def _comparison(function: Callable[..., Any]) -> Operation:
    def compare(a: Any, b: Any) -> np.ndarray:
        return np.where(np.isnan(a) | np.isnan(b), np.nan, function(a, b))

    return Operation(2, compare)


def _where(test: Any, a: Any, b: Any) -> np.ndarray:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, a, b))


def _and(a: Any, b: Any) -> np.ndarray:
    return np.where((a == 0) | (b == 0), 0.0, np.sign(np.abs(a) + np.abs(b)))


def _or(a: Any, b: Any) -> np.ndarray:
    return np.where((np.abs(a) > 0) | (np.abs(b) > 0), 1.0, np.abs(a) + np.abs(b))


_UNARY = ("log", "sqrt", "exp", "abs", "floor", "sin", "cos", "tan")
_BINARY = ("add", "subtract", "multiply", "divide", "power", "minimum", "maximum")
COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=", "not_equal": "<>"}
OPERATIONS = {
    **{name: Operation(1, getattr(np, name)) for name in _UNARY},
    **{name: Operation(2, getattr(np, name)) for name in _BINARY},
    **{name: _comparison(getattr(np, name)) for name in COMPARISONS},
    "where": Operation(3, _where),
    "and": Operation(2, _and),
    "or": Operation(2, _or),
    "is_missing": Operation(1, lambda x: 1.0 * np.isnan(x)),
}


def evaluate(expression: Any, leaves: Mapping[Any, np.ndarray]) -> Any:
    """Compute an expression from the values of its leaves, by column name or factor's position."""
    if not isinstance(expression, list):
        return float(expression)
    if expression[0] in LEAVES:
        return leaves[expression[1]]
    return OPERATIONS[expression[0]].function(*(evaluate(e, leaves) for e in expression[1:]))


def nodes(expression: Any) -> Iterator[list[Any]]:
    """Yield an expression's operations and leaves."""
    if isinstance(expression, list):
        yield expression
        for operand in expression[1:]:
            yield from nodes(operand)


def leaves_of(expressions: Sequence[Any], kinds: Sequence[str] = LEAVES[:2]) -> list[Any]:
    """List the distinct operands of these kinds of leaves: by default, the numeric columns."""
    return list(dict.fromkeys(n[1] for e in expressions for n in nodes(e) if n[0] in kinds))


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
