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

from hdstat.core.data.columns import Column, as_predictor
from hdstat.core.data.labels import Factor, read_factor
from hdstat.core.data.table import Table
from hdstat.core.data.text import check_factor
from hdstat.core.errors import InputError, listing, suggestion
from hdstat.core.formula.factors import Declared, as_factor, unseen_levels
from hdstat.core.formula.outside_frames import outside_vector
from hdstat.core.formula.program import Program
from hdstat.core.formula.syntax import Expression
from hdstat.core.formula.transforms import INSTEAD, VOCABULARY


def caller_namespace() -> Mapping[str, Any]:
    """Return the names visible to whoever called the function that calls this one."""
    frame = sys._getframe(2)  # noqa: SLF001  (documented, despite its name)
    return ChainMap(frame.f_locals, frame.f_globals)


def resolve_names(
    expressions: Iterable[Expression],
    namespace: Mapping[str, Any],
    table: Table,
    vocabulary: Mapping[str, Any] = VOCABULARY,
) -> dict[str, Any]:
    """Pick from the caller's namespace the functions and constants that a formula uses."""
    found: dict[str, Any] = {}
    uses = {(name, name in item.called) for item in expressions for name in item.free}
    called = {name for name, is_called in uses if is_called}
    for name, _ in uses:
        value = namespace.get(name)
        # A constant of the caller's may be named like one of our functions, as in I(x / sd).
        constant = name in namespace and name not in called and not callable(value)
        if name in vocabulary and not (constant and callable(vocabulary[name])):
            # Only a function that the caller wrote may hide ours: not `C = 3`, nor math.log.
            if isinstance(value, FunctionType) and value.__module__ == namespace.get("__name__"):
                found[name] = value
        elif name in namespace:
            if isinstance(value, pd.Series | np.ndarray | list) and len(value) == len(table):
                raise outside_vector(name)
            found[name] = value
        elif not hasattr(builtins, name):
            raise InputError(
                f"The formula uses {name!r}, which is neither a column nor a known function. "
                + (INSTEAD.get(name) or suggestion(name, [*table.names, *vocabulary]))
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
    learnt : dict
        What each call such as ``scale(x)`` learnt, by its code within `expression`.
    """

    def __init__(self, label: str, source: Program | Column) -> None:
        self.label = label
        self.program = source if isinstance(source, Program) else None
        self.expression = self.program.expression if self.program else None
        self.sources = self.program.sources if self.program else [label]
        self.declared = self.expression.declared if self.expression else frozenset()
        self.learnt = self.program.learnt if self.program else {}
        if isinstance(source, Program):
            source.check_text(self.declared | source.expression.tested)
            raw = self._checked(source.fit(), source.columns)
        else:
            check_text(source, label)
            raw = Declared(source) if isinstance(source, Factor) else as_predictor(source, label)
        self.levels = raw.present() if isinstance(raw, Declared) else None
        self.contrast = raw.contrast if isinstance(raw, Declared) else None
        self.value = self._finish(raw)

    @property
    def is_comparison(self) -> bool:
        """Whether its values are True and False."""
        return isinstance(self.value, Factor) and self.value.is_boolean

    def evaluate(self, columns: Mapping[str, Column]) -> Column:
        """Return the variable's value on other complete rows."""
        if self.program:
            raw = self._checked(self.program.predict(columns), columns)
            value = raw.factor if isinstance(raw, Declared) else raw
        else:
            value = columns[self.label]
        if self.levels is None:
            return self._finish(as_predictor(value, self.label))
        return self._finish(Declared(read_factor(value)))

    def _checked(self, value: Any, columns: Mapping[str, Column]) -> Declared | np.ndarray:
        try:
            raw = as_factor(value) or np.asarray(value, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"The term {self.label!r} cannot be evaluated: {error}") from error
        shape = (raw.factor.codes if isinstance(raw, Declared) else raw).shape
        if shape[:1] != (len(columns[self.sources[0]]),) or len(shape) > 2 or 0 in shape[1:]:
            raise InputError(f"The term {self.label!r} must give one value for each row.")
        return raw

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
