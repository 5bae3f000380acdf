"""Turn a fitted formula into a scorecard's factors and terms, or refuse a term by name."""

from __future__ import annotations

import ast
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, cast

import numpy as np
import pandas as pd

from hdstat.core.data.columns import as_numbers, is_missing, is_numeric
from hdstat.core.data.labels import Factor, read_factor
from hdstat.core.errors import InputError
from hdstat.core.formula.encoding import TermEncoder
from hdstat.core.formula.learners import Polynomials, Scale
from hdstat.core.formula.transforms import FACTOR_MAKERS, VOCABULARY
from hdstat.core.formula.variables import Variable
from hdstat.reject.fitting.features import without_rows
from hdstat.reject.fitting.rule import Policy
from hdstat.reject.fitting.training import TrainingSet
from hdstat.reject.scorecard.card_format import FORMAT, VERSION
from hdstat.reject.scorecard.expressions import evaluate, total
from hdstat.reject.scorecard.scorer import CUTOFFS, Scorer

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
_POINTS = (600.0, 50.0, 20.0)
_READS_GAPS = re.compile(r"\b(is_in|is_na|isna|isnull|notna|notnull|fillna)\(")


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


class Exporter:
    """A fit as a scorecard's document.

    Attributes
    ----------
    unsupported : list of str
        The terms that the format cannot hold.
    """

    def __init__(self, training: TrainingSet, policy: Policy, title: str) -> None:
        design = training.design
        self.training, self.rule, self.encoder = training, policy.rule, cast(Any, design.encoder)
        self.description = f"{title}: {design.formula or design.response}"
        self.columns, self.dates = design.sample.columns, set(design.sample.clocks)
        tables = zip(training.woe, training.woe_tables, strict=True)
        self.woe = {term.name: (term, table[-1]) for term, table in tables}
        self.beta = np.zeros((len(design.names), policy.beta.shape[1]))
        self.means = np.zeros(len(design.names))
        self.beta[training.kept], self.means[training.kept] = policy.beta, training.means
        self.factors: list[dict[str, Any]] = []
        self.exported, self.unsupported = {}, []
        for name in filter(self.encoder.term_sources.get, self.encoder.term_columns):
            try:
                self.exported[name] = self.parts(name, self.beta[self.encoder.term_columns[name]])
            except _UnsupportedError:
                self.unsupported.append(name)

    def document(
        self, points: Sequence[float] = _POINTS, on_missing: str = "undecided"
    ) -> dict[str, Any]:
        """Return the document, or refuse the first term that it cannot hold."""
        if self.unsupported:
            raise InputError(
                f"The term {self.unsupported[0]!r} cannot be exported. A scorecard holds "
                "arithmetic, comparisons, common functions, scale(), poly(), pd.cut(), factors and "
                "woe() from a formula string, but no dates and no term that fills in missing "
                "values. Compute this term beforehand, as a column of numbers or text."
            )
        return self._document(self.factors, self.exported, points, on_missing)

    def column_scorer(self) -> Scorer:
        """Return the scorer of a document that has a part for each column of the design."""
        names = self.encoder.names
        parts = {
            term: [_part([], [["column", names[j]]], self.beta[j, :, None]) for j in span]
            for term, span in self.encoder.term_columns.items()
        }
        document = self._document([], parts, _POINTS, "undecided")
        return Scorer(document, without_rows(self.training.design), list(self.woe.values()))

    def _document(
        self, factors: list[Any], parts: Mapping[str, Any], points: Sequence[float], on_missing: str
    ) -> dict[str, Any]:
        # Terms of the same columns, such as x and I(x^2), are joined: neither is a reason alone.
        spans, groups, terms = self.encoder.term_columns, defaultdict(list), []
        for name in spans:
            groups[frozenset(self.encoder.term_sources[name])].append(name)
        constant = [j for name in groups.pop(frozenset(), []) for j in spans[name]]
        for members in groups.values():
            at = [j for name in members for j in spans[name]]
            baseline = (self.means[at] @ self.beta[at]).tolist()
            own = [part for name in members for part in parts[name]]
            terms.append({"name": " + ".join(members), "baseline": baseline, "parts": own})
        cutoffs = {name: getattr(self.rule, name) for name in CUTOFFS}
        amount = self.training.ledger.roles.columns.get("amount")
        return {
            "format": FORMAT,
            "version": VERSION,
            "description": self.description,
            "amount": {"column": amount, "minimum": self.training.min_amount},
            "on_missing": on_missing,
            "points": dict(zip(("base", "odds", "double"), points, strict=True)),
            "rule": {name: str(v) if math.isinf(v) else v for name, v in cutoffs.items()}
            | {"margin": self.rule.margin},
            "intercepts": self.beta[constant].sum(axis=0).tolist(),
            "factors": factors,
            "terms": terms,
        }

    def parts(self, name: str, beta: np.ndarray) -> list[dict[str, Any]]:
        """Return the parts of one term, given the coefficients of its columns."""
        if name in self.woe:
            term, values = self.woe[name]
            seen = np.flatnonzero(values[:-2])
            levels = _levels([term.levels[i] for i in seen.tolist()])
            at = self._add({"column": term.column, "levels": levels, "open": True})
            return [_part([at], [], np.outer(beta, np.r_[values[seen], values[-2:]]))]
        if isinstance(self.encoder, TermEncoder) and name not in self.encoder.plain:
            return self.coded(name, beta)
        numeric = name in self.columns and is_numeric(self.columns[name])
        if (numeric or name in self.encoder.plain) and name not in self.dates:
            return [_part([], [["column", name]], beta.T)]
        raise _UnsupportedError

    def _expressions(
        self, variable: Variable, wrappers: Sequence[str] = ()
    ) -> list[tuple[Any, Any]]:
        """Translate each column of a variable, inside any wrapper, and give its fitted values."""
        code = variable.expression
        tree = ast.parse(code.code if code else "x", mode="eval").body
        while isinstance(tree, ast.Call) and _called(tree) in wrappers and tree.args:
            tree = tree.args[0]
        names = code.columns if code else {"x": variable.label}
        found = _learnt_columns(tree, variable.learnt, names, self.encoder.namespace)
        try:
            data = {name: as_numbers(self.columns[name], name) for name in variable.sources}
        except InputError:
            raise _UnsupportedError from None
        with np.errstate(all="ignore"):
            return [(expression, evaluate(expression, data)) for expression in found]

    def numbers(self, variable: Variable) -> list[Any]:
        """Return an expression for each column of a numeric variable."""
        expressions, values = zip(*self._expressions(variable), strict=True)
        fitted = np.reshape(cast(Any, variable.value), (len(values[0]), -1)).T
        slack = 1e-10 * np.abs(fitted).max(axis=1, keepdims=True)
        if len(values) != len(fitted) or not (np.abs(values - fitted) <= slack).all():
            raise _UnsupportedError
        return list(expressions)

    def factor(self, variable: Variable) -> tuple[int, np.ndarray]:
        """Add a factor. Return its position, and the variable's level for each of its levels."""
        source, *others = variable.sources
        column, value = self.columns[source], variable.value
        assert isinstance(value, Factor)
        if not others and (isinstance(column, Factor) or source in variable.declared):
            labels = column if isinstance(column, Factor) else read_factor(column)
            entry: dict[str, Any] = {"column": source}
        else:
            expression, inner = self._expressions(variable, FACTOR_MAKERS)[0]
            labels, entry = read_factor(inner), {"expression": expression}
        level = np.zeros(len(labels.levels), dtype=np.intp)
        level[labels.codes] = value.codes
        if not np.array_equal(level[labels.codes], value.codes):
            raise _UnsupportedError
        return self._add(entry | {"levels": _levels(labels.levels), "open": False}), level

    def _fills_gaps(self, variable: Variable) -> bool:
        """Tell whether a variable scores rows that a scorecard would leave undecided."""
        code = variable.expression.code if variable.expression else ""
        filled = any(is_missing(self.columns[name]).any() for name in variable.sources)
        return filled or bool(_READS_GAPS.search(code))

    def _add(self, entry: dict[str, Any]) -> int:
        if entry not in self.factors:
            self.factors.append(entry)
        return self.factors.index(entry)

    def coded(self, name: str, beta: np.ndarray) -> list[dict[str, Any]]:
        """Collapse the columns that patsy made of a term into tables of weights by level."""
        info, parts = self.encoder.info, []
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


def _learnt_columns(
    node: ast.AST, learnt: Mapping[str, Any], columns: Mapping[str, str], constants: Any
) -> list[Any]:
    """Translate each column of a call to scale() or poly(), or else any other code."""
    learner = learnt.get(ast.unparse(node))
    if not (isinstance(learner, Scale | Polynomials) and isinstance(node, ast.Call) and node.args):
        return [_translate(node, columns, constants)]
    inner = _learnt_columns(node.args[0], learnt, columns, constants)
    if isinstance(learner, Scale):
        _, origins, units = np.broadcast_arrays(range(len(inner)), learner.origin, learner.unit)
        return list(map(_scaled, inner, origins, units))
    if learner.raw:
        return [["power", inner[0], k + 1.0] for k in range(learner.degree)]
    # Written out, the recurrence would double in size with each degree. Powers of the
    # standardised variable, in Horner's form, are short and lose little precision.
    x, scaled = np.polynomial.Polynomial(learner.steps[0]), _scaled(inner[0], *learner.steps[0])
    basis, link = [0 * x, learner.first + 0 * x], 0.0
    for shift, length in learner.steps:
        basis.append(((x - shift) * basis[-1] - link * basis[-2]) / length)
        link = length
    powers = (polynomial.coef[::-1].tolist() for polynomial in basis[2:])
    return [reduce(lambda rest, c: ["add", c, ["multiply", scaled, rest]], p) for p in powers]


def _scaled(x: Any, origin: float, unit: float) -> Any:
    return ["divide", ["subtract", x, float(origin)], float(unit)]


def _levels(levels: Sequence[Any]) -> list[Any]:
    kinds = set(map(type, levels))
    if not (kinds <= {int, float} or kinds in ({str}, {bool})):
        raise _UnsupportedError
    return list(levels)


def _part(factors: list[int], numbers: list[Any], weights: np.ndarray) -> dict[str, Any]:
    return {"factors": factors, "numbers": numbers, "weights": weights.tolist()}
