"""Run the code of one term, on the fitting rows and then in the same way on new ones."""

from __future__ import annotations

import ast
import importlib
import operator
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, partial
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy

from hdstat.core.data.columns import Column, as_predictor, is_missing
from hdstat.core.data.labels import Factor, match_labels, read_factor
from hdstat.core.data.text import check_factor
from hdstat.core.data.times import Clock
from hdstat.core.errors import InputError
from hdstat.core.formula.factors import Declared, Relevel, codes_in
from hdstat.core.formula.learners import Learner
from hdstat.core.formula.operators import compare, in_days, is_in, truth
from hdstat.core.formula.syntax import Expression, callee
from hdstat.core.formula.transforms import FACTOR_MAKERS, VOCABULARY

_TESTS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_FAILURES = (patsy.PatsyError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def portable(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Make the caller's modules, lambdas and local functions fit for pickle."""
    from joblib import wrap_non_picklable_objects

    return {
        name: _Import(value.__name__)
        if isinstance(value, ModuleType)
        else wrap_non_picklable_objects(value, keep_wrapper=False)
        if callable(value) and not isinstance(value, type)
        else value
        for name, value in namespace.items()
    }


class _Import:
    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.name,)


def _hook(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(f"_hd_{name}", ast.Load()), list(args), [])


class _Hooks(ast.NodeTransformer):
    """Send calls, comparisons and operands through the `Program`."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        names = ast.Constant(ast.unparse(node)), ast.Constant(callee(node))
        self.generic_visit(node)
        return ast.Call(_hook("call", *names, node.func), node.args, node.keywords)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) > 1 or type(node.ops[0]) not in _TESTS:
            return node
        test = ast.Constant(_TESTS[type(node.ops[0])])
        return _hook("compare", test, node.left, *node.comparators)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        kind = "truth" if isinstance(node.op, ast.BitAnd | ast.BitOr) else "days"
        left, right = self.visit(node.left), self.visit(node.right)
        return ast.BinOp(_hook(kind, left), node.op, _hook(kind, right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        kind = "truth" if isinstance(node.op, ast.Invert) else "days"
        return ast.UnaryOp(node.op, _hook(kind, self.visit(node.operand)))


@lru_cache(maxsize=512)
def _compiled(code: str) -> CodeType:
    tree = _Hooks().visit(ast.parse(code, mode="eval"))
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


class Program:
    """An `Expression` with its fitting `columns`, which fix what its functions learn.

    Attributes
    ----------
    sources : list of str
        The columns that it reads.
    learnt : dict
        For each call that learns from the data, by its code, the `Learner` or a library's state.
    """

    vocabulary: Mapping[str, Any] = VOCABULARY

    def __init__(
        self,
        label: str,
        expression: Expression,
        columns: Mapping[str, Column],
        namespace: Mapping[str, Any],
        clocks: Mapping[str, Clock],
    ) -> None:
        self.label, self.expression = label, expression
        self.sources = list(dict.fromkeys(expression.columns.values()))
        if not self.sources:
            raise InputError(f"The term {label!r} uses no column of the data.")
        self.columns = {name: columns[name] for name in self.sources}
        self.namespace = {name: namespace[name] for name in expression.free if name in namespace}
        self._clocks = {name: clocks[name] for name in self.sources if name in clocks}
        self._clock = next(iter(self._clocks.values()), None)
        self.learnt: dict[str, Any] = {}
        self._row_wise = False

    def __reduce__(self) -> tuple[Any, ...]:
        # patsy's transforms refuse pickle, so they learn again from the columns that they saw.
        names = portable(self.namespace)
        return _relearn, (
            type(self),
            self.label,
            self.expression,
            self.columns,
            names,
            self._clocks,
        )

    def fit(self) -> Any:
        """Learn from the fitting rows, and return the value on them."""
        try:
            return self.run(self.columns)
        except InputError:
            self.check_text(self.expression.declared)  # numbers held as text are the usual cause
            raise

    def check_text(self, exempt: frozenset[str]) -> None:
        """Refuse the text that was probably not meant as a factor."""
        for name, column in self.columns.items():
            if isinstance(column, Factor) and name not in exempt:
                check_factor(column.compact(), name)

    def run(self, columns: Mapping[str, Column]) -> Any:
        """Return the value on some rows."""
        try:
            return in_days(self.evaluate(self.expression.code, columns), self._clock)
        except _FAILURES as error:
            raise InputError(
                f"The term {self.label!r} cannot be evaluated: {error.__cause__ or error}"
            ) from error

    def evaluate(self, code: str, columns: Mapping[str, Column]) -> Any:
        """Return the value of any part of the code."""
        data = {key: self._input(columns[n], n) for key, n in self.expression.columns.items()}
        with np.errstate(all="ignore"):
            return eval(_compiled(code), self._scope | data)

    @cached_property
    def _scope(self) -> dict[str, Any]:
        clock = self._clock
        return {
            **self.vocabulary,
            **self.namespace,
            "_hd_call": self._function,
            "_hd_compare": lambda test, a, b: compare(getattr(operator, test), a, b, clock),
            "_hd_days": partial(in_days, clock=clock),
            "_hd_truth": truth,
        }

    def _input(self, column: Column, name: str) -> Any:
        """Give a column to the code, as a copy, in the form that it had in the fitting data."""
        known = self.columns[name]
        if not isinstance(known, Factor):
            if not isinstance(column, Factor) and column.dtype.kind == known.dtype.kind:
                return column.copy()
            if name in self.expression.declared and isinstance(column, Factor):
                return column.to_pandas()
            return as_predictor(column, name).copy()
        factor = read_factor(column)
        if known.is_boolean:
            values = np.array([0.0, 1.0, np.nan])[codes_in(factor, [False, True])]
            return values if np.isnan(values).any() else values == 1
        if factor is known:
            return factor.to_pandas()
        at = match_labels(factor.levels, known.levels)
        unseen = [] if known.ordered else [factor.levels[i] for i in np.flatnonzero(at < 0)]
        levels = [*known.levels, *unseen]
        return Factor(codes_in(factor, levels), levels, (), known.ordered).to_pandas()

    def _function(self, code: str, name: str, function: Any) -> Callable[..., Any]:
        """Return what to call in place of a function."""
        if function is is_in:
            return partial(is_in, clock=self._clock)
        counts_days = function is self.vocabulary.get(name) or isinstance(function, np.ufunc)
        if _learns(function):
            function = partial(self._apply, code, function)
        if not counts_days or name in (*FACTOR_MAKERS, "c", "isnat"):
            return function
        days = partial(in_days, clock=self._clock)
        return lambda *args, **named: function(
            *map(days, args), **{key: days(value) for key, value in named.items()}
        )

    def _apply(self, code: str, function: Any, /, x: Any, *args: Any, **named: Any) -> Any:
        """Call a function that learns. It never sees a missing number."""
        if (
            function is not Relevel
            and str(getattr(x, "dtype", "")) == "float64"
            and np.ndim(x) == 1
        ):
            known = ~np.isnan(np.asarray(x))
            if not known.all():
                if code in self.learnt and not known.any():  # any number shows the result's shape
                    value = self._apply(code, function, np.zeros(1), *args, **named)
                else:
                    value = self._apply(code, function, x[known], *args, **named)
                if np.isscalar(value):
                    return value
                value = as_array(value)
                full = np.full((len(x), *value.shape[1:]), np.nan)
                full[known] = value[: known.sum()]
                return full
        if hasattr(function, "__is_stateful_transform__"):  # formulaic's
            return function(x, *args, _state=self.learnt.setdefault(code, {}), **named)
        if isinstance(function, type):
            if code not in self.learnt:
                self.learnt[code] = function(x, *args, **named)
            return self.learnt[code](x)
        if code not in self.learnt:
            state = function.__patsy_stateful_transform__()
            state.memorize_chunk(x, *args, **named)
            state.memorize_finish()
            self.learnt[code] = state
        return self.learnt[code].transform(x, *args, **named)

    def predict(self, columns: Mapping[str, Column]) -> Any:
        """Return the value on new rows. Refuse a term that mixes rows, such as ``x - x.mean()``."""
        if not self._row_wise:
            self._check_row_wise()
            self._row_wise = True
        return self.run(columns)

    def _check_row_wise(self) -> None:
        values = as_array(self.run(self.columns))
        first = values.reshape(len(values), -1)[:, 0]
        order = np.argsort(pd.factorize(first)[0] if first.dtype == object else first)
        rows = order[np.linspace(0, len(order) - 1, 5).astype(int)].tolist()
        rows += [is_missing(column).argmax() for column in self.columns.values()]
        for row in np.unique(rows)[:, None]:
            try:
                alone = as_array(self.run({name: v[row] for name, v in self.columns.items()}))
            except InputError:
                alone = np.empty(0)
            if not same_values(alone, values[row]):
                raise InputError(
                    f"The term {self.label!r} depends on other rows, so it would mean something "
                    "else on new data. Use mean(), sd(), scale() or a column computed beforehand."
                )


def _relearn(kind: type[Program], *arguments: Any) -> Program:
    program = kind(*arguments)
    program.fit()
    return program


def _learns(function: Any) -> bool:
    marks = "__patsy_stateful_transform__", "__is_stateful_transform__"
    ours = isinstance(function, type) and issubclass(function, Learner)
    return ours or any(hasattr(function, mark) for mark in marks)


def as_array(value: Any) -> np.ndarray:
    """Return what a term gave as a plain array of numbers or labels."""
    value = getattr(value, "__wrapped__", value)  # formulaic wraps its values
    if isinstance(value, dict):
        return np.column_stack([v for key, v in value.items() if not str(key).startswith("__")])
    return np.asarray(value.factor.to_pandas() if isinstance(value, Declared) else value)


def same_values(got: np.ndarray, wanted: np.ndarray) -> bool:
    """Tell whether two arrays hold the same labels, or the same numbers but for rounding."""
    if got.size != wanted.size:
        return False
    got = got.reshape(wanted.shape)
    if not {got.dtype.kind, wanted.dtype.kind} <= set("bfiu"):
        return got.tolist() == wanted.tolist()
    size = np.abs(wanted[np.isfinite(wanted)] * 1.0).max(initial=0)
    return np.allclose(got * 1.0, wanted * 1.0, rtol=1e-9, atol=1e-9 * size, equal_nan=True)
