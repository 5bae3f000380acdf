"""Decide which rows to drop for a missing value, given that a term may fill it in.

A value that is computed from a missing one is missing, although numpy says that NaN > 0 is False.
The exceptions are R's logic, the functions that are made for missing values, and those of the
caller's functions that use one of them.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from hdstat.core.data.columns import Column, is_missing
from hdstat.core.data.table import Table
from hdstat.core.formula.operators import is_na, truth
from hdstat.core.formula.program import Program, as_array, same_values
from hdstat.core.formula.syntax import callee

_MADE_FOR_GAPS = frozenset(
    "is_na is_in isna isnull notna notnull isnan isnat isfinite nan_to_num fillna fmax fmin".split()  # noqa: SIM905
)
_LIBRARIES = ("formulaic", "hdstat", "numpy", "pandas", "patsy", "scipy")


def find_gaps(
    table: Table, programs: Iterable[Program], strict: Iterable[Any]
) -> dict[str, np.ndarray]:
    """Return the rows to drop for each column that `programs` read, except those in `strict`."""
    gaps: dict[str, np.ndarray] = {}
    needed = {name for name in strict if isinstance(name, str)}
    for program in programs:
        columns = {name: table.column(name) for name in program.sources}
        holes = {name: is_missing(v) for name, v in columns.items() if name not in needed}
        if any(hole.any() for hole in holes.values()):
            tree = ast.parse(program.expression.code, mode="eval").body
            lost = _Tracer(program, columns).missing(tree)
            for name, hole in holes.items():
                gaps[name] = gaps.get(name, False) | (hole & lost)
    return gaps


class _Tracer:
    def __init__(self, program: Program, columns: Mapping[str, Column]) -> None:
        self.program, self.columns = program, columns
        self.none = np.zeros(len(columns[program.sources[0]]), dtype=bool)

    def value(self, node: ast.AST) -> Any:
        return self.program.evaluate(ast.unparse(node), self.columns)

    def missing(self, node: ast.AST) -> np.ndarray:
        """Mark the rows in which a part of the code has no value."""
        if isinstance(node, ast.Name) and node.id in self.program.expression.columns:
            return is_missing(self.columns[self.program.expression.columns[node.id]])
        parts = {part: self.missing(part) for part in ast.iter_child_nodes(node)}
        gaps = np.any([self.none, *parts.values()], axis=0)
        if gaps.any():
            # Code that fails on a missing value fills in nothing. It then runs without those rows.
            with suppress(Exception):
                return self.unfilled(node, parts, gaps)
        return gaps

    def unfilled(
        self, node: ast.AST, parts: dict[ast.AST, np.ndarray], gaps: np.ndarray
    ) -> np.ndarray:
        match node:
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as op, right):
                for side in (left, right):  # FALSE & NA is FALSE, and TRUE | NA is TRUE
                    decides = truth(self.value(side)) == isinstance(op, ast.BitOr)
                    gaps = gaps & ~(decides & ~parts[side])
            case ast.Call(function, [test, yes, no]) if self.value(function) is np.where:
                return parts[test] | np.where(truth(self.value(test)), parts[yes], parts[no])
            case ast.Call(function, args):
                value = self.value(node)
                if np.isscalar(value):  # such as a mean
                    return gaps if is_na(value) else self.none
                if callee(node) in _MADE_FOR_GAPS or self.fills(node, value, gaps):
                    unseen = [parts[arg] & ~is_na(self.value(arg)) for arg in args]
                    return np.any([gaps & is_na(value), *unseen], axis=0)
        return gaps

    def fills(self, node: ast.Call, value: Any, gaps: np.ndarray) -> bool:
        """Tell whether a user's function handles missing values, leaving other rows unaffected."""
        function = inspect.unwrap(self.value(node.func))
        code = getattr(function, "__code__", None)
        if code is None or function.__module__.partition(".")[0] in _LIBRARIES:
            return False
        if _MADE_FOR_GAPS.isdisjoint(code.co_names):
            return False
        if gaps.all():
            return True
        whole = {name: column[~gaps] for name, column in self.columns.items()}
        alone = self.program.evaluate(ast.unparse(node), whole)
        return same_values(as_array(value)[~gaps], as_array(alone))
