"""Translate the code of a formula's term into a scorecard's expressions."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.formula.learners import Mean, Median, Polynomials, Scale, StandardDeviation
from hdstat.core.formula.transforms import VOCABULARY
from hdstat.reject.scorecard.expressions import total

_BINARY = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_BINARY |= {ast.Pow: "power"}
_LOGIC = {ast.BitAnd: "and", ast.BitOr: "or"}
_COMPARE = {ast.Lt: "less", ast.LtE: "less_equal", ast.Eq: "equal", ast.NotEq: "not_equal"}
_MIRRORED = {ast.Gt: "less", ast.GtE: "less_equal"}
_DIRECT = ("log", "sqrt", "exp", "abs", "floor", "sin", "cos", "tan")
_CALLS: dict[tuple[str, int], Any] = {
    **{(name, 1): lambda x, name=name: [name, x] for name in _DIRECT},
    ("I", 1): lambda x: x,
    ("log", 2): lambda x, base: ["divide", ["log", x], ["log", base]],
    ("log2", 1): lambda x: ["divide", ["log", x], math.log(2)],
    ("log10", 1): lambda x: ["divide", ["log", x], math.log(10)],
    ("log1p", 1): lambda x: ["log", ["add", 1.0, x]],
    ("expm1", 1): lambda x: ["subtract", ["exp", x], 1.0],
    **dict.fromkeys(
        [("ceiling", 1), ("ceil", 1)], lambda x: ["subtract", 0.0, ["floor", ["subtract", 0.0, x]]]
    ),
    ("nan_to_num", 1): lambda x: ["where", ["is_missing", x], 0.0, x],
    ("fmin", 2): lambda a, b: _skipping_gaps("minimum", a, b),
    ("fmax", 2): lambda a, b: _skipping_gaps("maximum", a, b),
    ("clip", 3): lambda x, low, high: ["minimum", ["maximum", x, low], high],
    ("where", 3): lambda test, a, b: ["where", test, a, b],
}
_CALLS |= {("ifelse", 3): _CALLS["where", 3]}
_EXTREMES = {"pmin": "minimum", "pmax": "maximum", "minimum": "minimum", "maximum": "maximum"}
_IS_MISSING = ("is_na", "isnan", "pd.isna", "pd.isnull")
_IS_PRESENT = ("pd.notna", "pd.notnull")


class UnsupportedError(Exception):
    """Part of a term has no counterpart in a scorecard."""


def _skipping_gaps(extreme: str, a: Any, b: Any) -> Any:
    return ["where", ["is_missing", a], b, ["where", ["is_missing", b], a, [extreme, a, b]]]


def _negation(test: Any) -> Any:
    return ["subtract", 1.0, test]


def called(node: ast.AST) -> str:
    """Return the name of a called function, without ``np.``."""
    return ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else ""


def _constant(node: ast.AST, constants: Mapping[str, Any]) -> Any:
    """Evaluate a part of the user's formula that reads no column."""
    try:
        return eval(ast.unparse(node), {**VOCABULARY, **constants})
    except NameError:
        raise UnsupportedError from None


def _bin_number(x: Any, bins: Any, right: bool = True, *_: Any, **options: Any) -> Any:
    """Count the edges of a ``pandas.cut`` that `x` has passed."""
    if np.ndim(bins) != 1 or isinstance(bins, pd.IntervalIndex):
        raise UnsupportedError
    passed: list[Any] = []
    for edge in map(float, bins):
        opens = not right or (options.get("include_lowest") and not passed)
        if edge < math.inf:
            passed.append(["less_equal" if opens else "less", edge, x] if edge > -math.inf else 1.0)
    return total(passed)


@dataclass(frozen=True)
class Translator:
    """The translation of one variable.

    Attributes
    ----------
    columns, labels : mapping
        The numeric columns and the text columns, by their names in the code.
    constants, learnt : mapping
        The caller's names, and what each call such as ``scale(x)`` learnt.
    leaf : str
        "nullable" if the variable has a value in some rows with a missing column, else "column".
    among : callable
        Gives the expression that tells whether a text column is one of some levels.
    """

    columns: Mapping[str, str]
    labels: Mapping[str, str]
    constants: Mapping[str, Any]
    learnt: Mapping[str, Any]
    leaf: str
    among: Callable[[str, Sequence[Any]], Any]

    def each_column(self, node: ast.AST) -> list[Any]:
        """Translate each column of a call to scale() or poly(), or else any other code."""
        learner = self.learnt.get(ast.unparse(node))
        if not (
            isinstance(learner, Scale | Polynomials) and isinstance(node, ast.Call) and node.args
        ):
            return [self._value(node)]
        inner = self.each_column(node.args[0])
        if isinstance(learner, Polynomials):
            return _polynomials(inner[0], learner)
        _, origins, units = np.broadcast_arrays(range(len(inner)), learner.origin, learner.unit)
        return list(map(_scaled, inner, origins, units))

    def _one(self, node: ast.AST) -> Any:
        found, *more = self.each_column(node)
        if more:
            raise UnsupportedError
        return found

    def _truth(self, node: ast.AST) -> Any:
        """Give 1 or 0. As in R, a number is true unless it is 0."""
        logical = type(getattr(node, "op", None)) in (ast.Invert, *_LOGIC)
        if logical or isinstance(node, ast.Compare):
            return self._one(node)
        return ["not_equal", self._one(node), 0.0]

    def _value(self, node: ast.AST) -> Any:
        inner = self._one
        match node:
            case ast.Name(name) if name in self.columns:
                return [self.leaf, self.columns[name]]
            case ast.Constant(int() | float() as value):
                return float(value)
            case ast.Name() | ast.Attribute() if ast.unparse(node) in ("pi", "np.pi"):
                return math.pi
            case ast.Name(name) if name not in self.labels:
                value = _constant(node, self.constants)
                if isinstance(value, int | float | np.number):
                    return float(value)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                return -float(value)
            case ast.UnaryOp(ast.USub(), operand):
                return ["subtract", 0.0, inner(operand)]
            case ast.UnaryOp(ast.Invert(), operand):
                return _negation(self._truth(operand))
            case ast.BinOp(left, op, right) if type(op) in _LOGIC:
                return [_LOGIC[type(op)], self._truth(left), self._truth(right)]
            case ast.BinOp(left, ast.Mult(), ast.Constant(1)):
                return inner(left)
            case ast.BinOp(left, ast.FloorDiv() | ast.Mod() as op, right):
                whole = ["floor", ["divide", inner(left), inner(right)]]
                rest = ["subtract", inner(left), ["multiply", inner(right), whole]]
                return rest if isinstance(op, ast.Mod) else whole
            case ast.BinOp(left, op, right) if type(op) in _BINARY:
                return [_BINARY[type(op)], inner(left), inner(right)]
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq() as op], [right]) if (
                name in self.labels
            ):
                test = self.among(self.labels[name], [_constant(right, self.constants)])
                return test if isinstance(op, ast.Eq) else _negation(test)
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARE:
                return [_COMPARE[type(op)], inner(left), inner(right)]
            case ast.Compare(left, [op], [right]) if type(op) in _MIRRORED:
                return [_MIRRORED[type(op)], inner(right), inner(left)]
            case ast.Call() if called(node) not in self.constants:  # else it is the caller's own
                return self._call(node, called(node))
        raise UnsupportedError

    def _call(self, node: ast.Call, name: str) -> Any:
        learner = self.learnt.get(ast.unparse(node))
        if isinstance(learner, Mean | Median | StandardDeviation):
            return learner.value
        match node.args, node.keywords:
            case [x, *args], keywords if name in ("pd.cut", "pandas.cut"):
                options = {str(k.arg): _constant(k.value, self.constants) for k in keywords}
                given = (_constant(arg, self.constants) for arg in args)
                return _bin_number(self._one(x), *given, **options)
            case [x], [] if name in (*_IS_MISSING, *_IS_PRESENT):
                label = self.labels.get(getattr(x, "id", ""))
                test = ["is_missing", self.among(label, []) if label else self._one(x)]
                return test if name in _IS_MISSING else _negation(test)
            case [x, values], [] if name == "is_in":
                return self._is_in(x, np.ravel(_constant(values, self.constants)).tolist())
            case [_, *_] as args, [] if name in _EXTREMES:
                return reduce(lambda a, b: [_EXTREMES[name], a, b], map(self._one, args))
            case args, [] if (name, len(args)) in _CALLS:
                return _CALLS[name, len(args)](*map(self._one, args))
        raise UnsupportedError

    def _is_in(self, x: ast.AST, values: list[Any]) -> Any:
        """Translate ``%in%``, by which a missing value is in no set."""
        if label := self.labels.get(getattr(x, "id", "")):
            test = self.among(label, values)
        elif values and all(isinstance(value, int | float) for value in values):
            test = total([["equal", self._one(x), float(value)] for value in set(values)])
        else:
            raise UnsupportedError
        return ["where", ["is_missing", test], 0.0, test]


def _polynomials(inner: Any, learner: Polynomials) -> list[Any]:
    if learner.raw:
        return [["power", inner, k + 1.0] for k in range(learner.degree)]
    # Written out, the recurrence would double in size with each degree. Powers of the
    # standardised variable, in Horner's form, are short and lose little precision.
    x, scaled = np.polynomial.Polynomial(learner.steps[0]), _scaled(inner, *learner.steps[0])
    basis, link = [0 * x, learner.first + 0 * x], 0.0
    for shift, length in learner.steps:
        basis.append(((x - shift) * basis[-1] - link * basis[-2]) / length)
        link = length
    powers = (polynomial.coef[::-1].tolist() for polynomial in basis[2:])
    return [reduce(lambda rest, c: ["add", c, ["multiply", scaled, rest]], p) for p in powers]


def _scaled(x: Any, origin: float, unit: float) -> Any:
    return ["divide", ["subtract", x, float(origin)], float(unit)]
