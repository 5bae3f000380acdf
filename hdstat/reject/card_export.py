"""Turn a fitted formula into a scorecard's factors and terms, or refuse a term by name."""

from __future__ import annotations

import ast
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.columns import as_numbers, is_missing, is_numeric
from hdstat.core.data.labels import Factor, read_factor
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design
from hdstat.core.formula.encoding import TermEncoder
from hdstat.core.formula.transforms import FACTOR_MAKERS, VOCABULARY
from hdstat.core.formula.variables import Variable
from hdstat.reject.expressions import evaluate, total
from hdstat.reject.scorer import term_groups
from hdstat.reject.woe import WoeTerm

_BINARY = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_BINARY |= {ast.Pow: "power"}
_LOGIC = {ast.BitAnd: "minimum", ast.BitOr: "maximum"}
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
    ("minimum", 2): lambda a, b: ["minimum", a, b],
    ("maximum", 2): lambda a, b: ["maximum", a, b],
    ("clip", 3): lambda x, low, high: ["minimum", ["maximum", x, low], high],
    ("where", 3): lambda test, a, b: ["where", test, a, b],
}
_CALLS |= {("pmin", 2): _CALLS["minimum", 2], ("pmax", 2): _CALLS["maximum", 2]}
_CALLS |= {("ifelse", 3): _CALLS["where", 3]}
_READS_GAPS = re.compile(r"\b(is_in|is_na|isna|isnull|notna|notnull|fillna)\(")
_POLYNOMIALS = ("center", "scale", "standardize", "poly")


class _UnsupportedError(Exception):
    """Part of a term has no counterpart in a scorecard."""


def _called(node: ast.AST) -> str:
    """Return the name of a called function, without ``np.``."""
    return ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else ""


def _constant(node: ast.AST, constants: Mapping[str, Any]) -> Any:
    """Evaluate a part of the user's formula that reads no column."""
    try:
        return eval(ast.unparse(node), {**VOCABULARY, **constants})
    except NameError:
        raise _UnsupportedError from None


def _bin_number(x: Any, bins: Any, right: bool = True, *_: Any, **options: Any) -> Any:
    """Count the edges of a ``pandas.cut`` that `x` has passed."""
    if np.ndim(bins) != 1 or isinstance(bins, pd.IntervalIndex):
        raise _UnsupportedError
    passed: list[Any] = []
    for edge in map(float, bins):
        opens = not right or (options.get("include_lowest") and not passed)
        if edge < math.inf:
            passed.append(["less_equal" if opens else "less", edge, x] if edge > -math.inf else 1.0)
    return total(passed)


def _translate(node: ast.AST, columns: Mapping[str, str], constants: Mapping[str, Any]) -> Any:
    def inner(child: ast.AST) -> Any:
        return _translate(child, columns, constants)

    def truth(child: ast.AST) -> Any:
        """Give 1 or 0. As in R, a number is true unless it is 0."""
        logical = type(getattr(child, "op", None)) in (ast.Invert, *_LOGIC)
        if logical or isinstance(child, ast.Compare):
            return inner(child)
        return ["not_equal", inner(child), 0.0]

    match node:
        case ast.Name(name) if name in columns:
            return ["column", columns[name]]
        case ast.Constant(int() | float() as value):
            return float(value)
        case ast.Name() | ast.Attribute() if ast.unparse(node) in ("pi", "np.pi"):
            return math.pi
        case ast.Name(name) if isinstance(constants.get(name), int | float | np.number):
            return float(constants[name])
        case ast.UnaryOp(ast.USub(), operand):
            return ["subtract", 0.0, inner(operand)]
        case ast.UnaryOp(ast.Invert(), operand):
            return ["subtract", 1.0, truth(operand)]
        case ast.BinOp(left, op, right) if type(op) in _LOGIC:
            return [_LOGIC[type(op)], truth(left), truth(right)]
        case ast.BinOp(left, ast.Mult(), ast.Constant(1)):
            return inner(left)
        case ast.BinOp(left, op, right) if type(op) in _BINARY:
            return [_BINARY[type(op)], inner(left), inner(right)]
        case ast.Compare(left, [op], [right]) if type(op) in _COMPARE:
            return [_COMPARE[type(op)], inner(left), inner(right)]
        case ast.Compare(left, [op], [right]) if type(op) in _MIRRORED:
            return [_MIRRORED[type(op)], inner(right), inner(left)]
        case ast.Call(_, [x, *args], keywords) if _called(node) in ("pd.cut", "pandas.cut"):
            options = {str(item.arg): _constant(item.value, constants) for item in keywords}
            return _bin_number(inner(x), *(_constant(a, constants) for a in args), **options)
        case ast.Call(_, args, []) if (_called(node), len(args)) in _CALLS:
            if _called(node) not in constants:  # else it is the caller's own function
                return _CALLS[_called(node), len(args)](*map(inner, args))
    raise _UnsupportedError


class _Exporter:
    def __init__(self, design: Design, woe: Mapping[str, tuple[WoeTerm, np.ndarray]]) -> None:
        self.encoder: Any = design.encoder
        self.columns, self.woe = design.sample.columns, woe
        self.dates = set(design.sample.clocks)
        self.factors: list[dict[str, Any]] = []

    def parts(self, name: str, beta: np.ndarray) -> list[dict[str, Any]]:
        """Return the parts of one term, given the coefficients of its columns."""
        try:
            if name in self.woe:
                term, values = self.woe[name]
                seen = np.flatnonzero(values[:-2])
                levels = _levels([term.levels[i] for i in seen.tolist()])
                at = self.add({"column": term.column, "levels": levels, "open": True})
                return [_part([at], [], np.outer(beta, np.r_[values[seen], values[-2:]]))]
            if isinstance(self.encoder, TermEncoder) and name not in self.encoder.plain:
                return self.coded(name, beta)
            numeric = name in self.columns and is_numeric(self.columns[name])
            if (numeric or name in self.encoder.plain) and name not in self.dates:
                return [_part([], [["column", name]], beta.T)]
            raise _UnsupportedError
        except _UnsupportedError:
            raise InputError(
                f"The term {name!r} cannot be exported. A scorecard holds arithmetic, comparisons, "
                "common functions, scale(), poly(), pd.cut(), factors and woe() from a formula "
                "string, but no dates and no term that fills in missing values. Compute this term "
                "beforehand, as a column of numbers or text."
            ) from None

    def _expression(self, variable: Variable, wrappers: Sequence[str]) -> tuple[Any, np.ndarray]:
        """Translate a variable, or what is inside its wrapper; also return its fitted values."""
        code = variable.expression
        tree = ast.parse(code.code if code else "x", mode="eval").body
        while isinstance(tree, ast.Call) and _called(tree) in wrappers and tree.args:
            tree = tree.args[0]
        names = code.columns if code else {"x": variable.label}
        expression = _translate(tree, names, self.encoder.namespace)
        try:
            data = {name: as_numbers(self.columns[name], name) for name in variable.sources}
        except InputError:
            raise _UnsupportedError from None
        with np.errstate(all="ignore"):
            return expression, evaluate(expression, data)

    def numbers(self, variable: Variable) -> list[Any]:
        """Return an expression for each column of a numeric variable."""
        expression, inner = self._expression(variable, _POLYNOMIALS)
        wanted = np.reshape(variable.value, (len(inner), -1))  # type: ignore[arg-type]
        if wanted.shape[1] == 1 and np.allclose(inner, wanted[:, 0], rtol=1e-12, atol=1e-14):
            return [expression]
        code = variable.expression.code if variable.expression else ""
        if not code.startswith(_POLYNOMIALS):
            raise _UnsupportedError
        return [_polynomial(expression, inner, v, j + 1) for j, v in enumerate(wanted.T)]

    def factor(self, variable: Variable) -> tuple[int, np.ndarray]:
        """Add a factor. Return its position, and the variable's level for each of its levels."""
        source, *others = variable.sources
        column, value = self.columns[source], variable.value
        assert isinstance(value, Factor)
        if not others and (isinstance(column, Factor) or source in variable.declared):
            labels = column if isinstance(column, Factor) else read_factor(column)
            entry: dict[str, Any] = {"column": source}
        else:
            expression, inner = self._expression(variable, FACTOR_MAKERS)
            labels, entry = read_factor(inner), {"expression": expression}
        level = np.zeros(len(labels.levels), dtype=np.intp)
        level[labels.codes] = value.codes
        if not np.array_equal(level[labels.codes], value.codes):
            raise _UnsupportedError
        return self.add(entry | {"levels": _levels(labels.levels), "open": False}), level

    def _fills_gaps(self, variable: Variable) -> bool:
        """Tell whether a variable scores rows that a scorecard would leave undecided."""
        code = variable.expression.code if variable.expression else ""
        filled = any(is_missing(self.columns[name]).any() for name in variable.sources)
        return filled or bool(_READS_GAPS.search(code))

    def add(self, entry: dict[str, Any]) -> int:
        if entry not in self.factors:
            self.factors.append(entry)
        return self.factors.index(entry)

    def coded(self, name: str, beta: np.ndarray) -> list[dict[str, Any]]:
        """Collapse the columns that patsy made of a term into tables of weights by level."""
        info, parts = self.encoder._info, []
        term = next(t for t in info.terms if t.name() == name)
        for piece in info.term_codings[term]:
            own, beta = beta[: piece.num_columns], beta[piece.num_columns :]
            variables = [self.encoder.variables[factor.name()] for factor in piece.factors]
            if any(map(self._fills_gaps, variables)):
                raise _UnsupportedError
            bases, used, numeric = [], [], []
            for factor, variable in zip(piece.factors, variables, strict=True):
                if variable.levels:
                    position, level = self.factor(variable)
                    bases.append(piece.contrast_matrices[factor].matrix[level])
                    used.append(position)
                else:
                    numeric.append(self.numbers(variable))
                    bases.append(np.eye(len(numeric[-1])))
            # patsy's first factor varies fastest.
            table = own.reshape([*(basis.shape[1] for basis in bases), -1], order="F")
            for basis in bases:
                table = np.tensordot(table, basis, (0, 1))
            axes = [i + 1 for i, variable in enumerate(variables) if not variable.levels]
            table = np.moveaxis(table, axes, range(len(axes)))
            for at in itertools.product(*(range(len(options)) for options in numeric)):
                numbers = [options[i] for options, i in zip(numeric, at, strict=True)]
                parts.append(_part(used, numbers, table[at].reshape(beta.shape[1], -1)))
        return parts


def _polynomial(expression: Any, inner: np.ndarray, wanted: np.ndarray, degree: int) -> Any:
    """Recover a column of scale() or poly() as a polynomial, in Horner's form."""
    fit = np.polynomial.Chebyshev.fit(inner, wanted, degree)
    if np.abs(fit(inner) - wanted).max() > 1e-10 * np.abs(wanted).max():
        raise _UnsupportedError
    low, high = fit.domain.tolist()
    x = ["divide", ["subtract", expression, (low + high) / 2], (high - low) / 2]
    powers = np.polynomial.chebyshev.cheb2poly(fit.coef).tolist()
    return reduce(lambda rest, c: ["add", c, ["multiply", x, rest]], powers[::-1])


def _levels(levels: Sequence[Any]) -> list[Any]:
    kinds = set(map(type, levels))
    if not (kinds <= {int, float} or kinds in ({str}, {bool})):
        raise _UnsupportedError
    return list(levels)


def _part(factors: list[int], numbers: list[Any], weights: np.ndarray) -> dict[str, Any]:
    return {"factors": factors, "numbers": numbers, "weights": weights.tolist()}


def export_terms(
    design: Design,
    loadings: np.ndarray,
    baselines: np.ndarray,
    woe: Mapping[str, tuple[WoeTerm, np.ndarray]],
) -> dict[str, Any]:
    """Return a scorecard's "factors" and "terms"."""
    exporter, terms = _Exporter(design, woe), []
    spans = design.encoder.term_columns
    for (name, members), baseline in zip(term_groups(design).items(), baselines, strict=True):
        parts = [part for term in members for part in exporter.parts(term, loadings[spans[term]])]
        terms.append({"name": name, "baseline": baseline.tolist(), "parts": parts})
    return {"factors": exporter.factors, "terms": terms}
