"""Evaluate one variable of a formula, and remember what new data must match."""

from __future__ import annotations

import builtins
import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
import patsy

from hdstat.core.data.columns import Column, as_predictor
from hdstat.core.data.labels import Factor, read_factor
from hdstat.core.data.table import Table
from hdstat.core.data.text import check_factor
from hdstat.core.errors import InputError, listing, suggestion
from hdstat.core.formula.parsing import Expression
from hdstat.core.formula.transforms import INSTEAD, VOCABULARY, Declared, as_factor, unseen_levels


def caller_namespace() -> Mapping[str, Any]:
    """Return the names visible to whoever called the function that calls this one."""
    frame = sys._getframe(2)
    return ChainMap(frame.f_locals, frame.f_globals)


def resolve_names(
    expressions: Iterable[Expression], namespace: Mapping[str, Any], table: Table
) -> dict[str, Any]:
    """Pick from the caller's namespace the functions and constants that a formula uses."""
    found: dict[str, Any] = {}
    for name in {name for expression in expressions for name in expression.free}:
        value = namespace.get(name)
        if name in VOCABULARY:
            # Only a function that the caller wrote may hide ours: not `C = 3`, nor math.log.
            if isinstance(value, FunctionType) and value.__module__ == namespace.get("__name__"):
                found[name] = value
        elif name in namespace:
            if isinstance(value, pd.Series | np.ndarray | list) and len(value) == len(table):
                raise InputError(
                    f"The formula uses {name!r}, a vector from outside the data. Add it to the "
                    "data as a column, so that its rows stay matched."
                )
            found[name] = value
        elif not hasattr(builtins, name):
            raise InputError(
                f"The formula uses {name!r}, which is neither a column nor a known function. "
                + (INSTEAD.get(name) or suggestion(name, [*table.names, *VOCABULARY]))
            )
    return found


def check_text(column: Column, name: str) -> None:
    """Refuse a column of undeclared text that was probably not meant as it stands."""
    if isinstance(column, Factor):
        check_factor(column, name)


class Variable:
    """A column or an expression, as the fitting data defined it.

    Attributes
    ----------
    value : ndarray or Factor
        Its value on the fitting data.
    levels : list or None
        The levels, if it is a factor.
    contrast : object
        The patsy contrast that ``C()`` named.
    """

    def __init__(
        self,
        label: str,
        expression: Expression | None,
        columns: Mapping[str, Column],
        namespace: Mapping[str, Any],
    ) -> None:
        self.label, self.expression = label, expression
        self.sources = list(expression.columns.values()) if expression else [label]
        self.declared = expression.declared if expression else frozenset()
        self._numeric = {name for name in self.sources if isinstance(columns[name], np.ndarray)}
        for name in self.sources:
            if name not in self.declared:
                check_text(columns[name], name)
        if not self.sources:
            raise InputError(f"The term {label!r} uses no column of the data.")
        if expression:
            self._code = patsy.EvalFactor(expression.code)
            self._state: dict[str, Any] = {}
        raw = self._raw(columns, patsy.EvalEnvironment([dict(namespace), VOCABULARY]))
        self.levels: list[Any] | None = None
        self.contrast = None
        if isinstance(raw, Declared):
            self.levels, self.contrast = raw.levels or _present(raw.factor), raw.contrast
        self.value = self._finish(raw)

    @property
    def is_comparison(self) -> bool:
        """Whether its values are True and False."""
        return isinstance(self.value, Factor) and self.value.is_boolean

    def evaluate(self, columns: Mapping[str, Column]) -> Column:
        """Return the variable's value on other complete rows."""
        return self._finish(self._raw(columns, None))

    def _raw(self, columns: Mapping[str, Column], learn: Any) -> Declared | np.ndarray:
        if self.expression is None:
            column = columns[self.label]
            if self.label in self._numeric:
                return as_predictor(column, self.label)
            return Declared(column if isinstance(column, Factor) else read_factor(column))
        data = {
            key: self._input(columns[name], name) for key, name in self.expression.columns.items()
        }
        try:
            with np.errstate(all="ignore"):
                if learn is not None:
                    for step in range(self._code.memorize_passes_needed(self._state, learn)):
                        self._code.memorize_chunk(self._state, step, data)
                        self._code.memorize_finish(self._state, step)
                value = self._code.eval(self._state, data)
            raw = as_factor(value) or np.asarray(value, dtype=float)
        except (patsy.PatsyError, TypeError, ValueError) as error:
            raise InputError(
                f"The term {self.label!r} cannot be evaluated: {_cause(error)}"
            ) from error
        shape = (raw.factor.codes if isinstance(raw, Declared) else raw).shape
        if shape[:1] != (len(columns[self.sources[0]]),) or len(shape) > 2 or 0 in shape[1:]:
            raise InputError(f"The term {self.label!r} must give one value for each row.")
        return raw

    def _input(self, column: Column, name: str) -> Any:
        if name in self._numeric and name not in self.declared:
            return as_predictor(column, name).copy()  # the user's function may write to it
        if not isinstance(column, Factor):
            return column
        return np.array(column.levels)[column.codes] if column.is_boolean else column.to_pandas()

    def _finish(self, raw: Declared | np.ndarray) -> Column:
        if isinstance(raw, Declared):
            levels = self.levels or []
            codes = raw.factor.positions(levels)
            if (codes < 0).any():
                raise InputError(
                    f"{self.label!r} holds {unseen_levels(raw.factor, codes)}, but the model "
                    f"knows only the levels {listing(levels)}. Recode or drop those rows."
                )
            return Factor(codes, levels)
        if self.expression and not np.isfinite(raw).all():
            bad = np.count_nonzero(~np.isfinite(raw).reshape(len(raw), -1).all(axis=1))
            raise InputError(
                f"The term {self.label!r} is infinite or undefined in {bad:,} of {len(raw):,} "
                f"rows. Check {listing(self.sources)} for values outside its domain."
            )
        return raw

    def check_row_wise(self, columns: Mapping[str, Column]) -> None:
        """Refuse to predict from a term such as ``I(x - x.mean())``, which new data redefines."""
        if self.expression is None:
            return
        values = self.value.codes if isinstance(self.value, Factor) else self.value
        order = np.argsort(values.reshape(len(values), -1)[:, 0], kind="stable")
        for row in order[np.linspace(0, len(order) - 1, 5).astype(int), None]:
            try:
                alone = self.evaluate({name: columns[name][row] for name in self.sources})
            except InputError:
                alone = np.array(np.nan)
            got, wanted = (
                v.codes if isinstance(v, Factor) else v for v in (alone, self.value[row])
            )
            if not np.allclose(got, wanted, rtol=1e-9, atol=1e-9 * np.abs(wanted).max()):
                raise InputError(
                    f"The term {self.label!r} depends on other rows, so it would mean something "
                    "else on new data. Use center(), scale() or a column computed beforehand."
                )


def _cause(error: Exception) -> object:
    if isinstance(error.__cause__, NotImplementedError):  # patsy's splines
        return (
            "some values lie beyond the spline's range; widen it with lower_bound and upper_bound."
        )
    return error.__cause__ or error


def _present(factor: Factor) -> list[Any]:
    return factor[factor.codes >= 0].compact().levels
