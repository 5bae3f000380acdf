"""The complete rows of the columns that a model uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from hdstat.core.data import leftovers
from hdstat.core.data.columns import Column, Factor, as_numbers, is_missing, is_numeric
from hdstat.core.data.table import Table, refuse_infinite
from hdstat.core.errors import InputError


@dataclass
class Sample:
    """The complete rows of the columns that a model uses.

    Attributes
    ----------
    complete : ndarray of bool
        For each row of the user's data, whether it is kept.
    columns : dict
        Columns read as their values suggest.
    labels : dict
        Columns read as labels.
    block, block_names
        Numeric columns that were read in bulk; `block` still has the incomplete rows.
    """

    complete: np.ndarray
    columns: dict[str, Column]
    labels: dict[str, Factor] = field(default_factory=dict)
    block: np.ndarray | None = None
    block_names: Sequence[str] = ()

    def __len__(self) -> int:
        return int(np.count_nonzero(self.complete))

    def copy_numbers(self, names: Sequence[str], matrix: np.ndarray, at: np.ndarray) -> None:
        """Write numeric columns into the columns `at` of `matrix`."""
        if self.block is None or names != self.block_names:
            for name, j in zip(names, at, strict=True):
                matrix[:, j] = as_numbers(self.columns[name], name)
            return
        step = max(1, 2**18 // len(self.block))  # a few columns at a time need no second matrix
        for start in range(0, len(names), step):
            part = self.block[:, start : start + step]
            part = part if len(part) == len(matrix) else part[self.complete]
            first, last = at[start], at[start : start + step][-1]
            adjacent = last - first + 1 == part.shape[1]  # `at` rises; slices copy faster
            matrix[:, slice(first, last + 1) if adjacent else at[start : start + step]] = part


def read_sample(
    table: Table,
    block_names: Sequence[str],
    columns: Mapping[str, Any],
    labels: Mapping[str, Any],
    *,
    allow_empty: bool = False,
) -> Sample:
    """Read columns, drop the rows with a missing value, and refuse infinite values.

    `columns` and `labels` map the name to keep to a column's name or to a vector.
    """
    values = {name: table.column(source, name) for name, source in columns.items()}
    factors = {name: table.factor(source, name) for name, source in labels.items()}
    block = table.numbers(block_names)
    gaps = [(name, is_missing(column)) for name, column in (*values.items(), *factors.items())]
    finite = np.isfinite(block)
    all_finite = finite.all()
    if not all_finite:
        gaps += [
            (block_names[j], np.isnan(block[:, j])) for j in np.flatnonzero(~finite.all(0)).tolist()
        ]
    complete = np.ones(len(table), dtype=bool)
    for _, gap in gaps:
        complete &= ~gap
    n = np.count_nonzero(complete)
    if n == 0 and not allow_empty:
        raise _no_rows(len(table), gaps)
    if not allow_empty:
        numeric: Any = (column for column in values.values() if is_numeric(column))
        leftovers.check_no_totals(chain(block.T, numeric), complete)
    if n < len(table):
        values = {name: column[complete] for name, column in values.items()}
        factors = {name: factor[complete] for name, factor in factors.items()}
    if not all_finite and (infinite := np.isinf(block)[complete].any(axis=0)).any():
        raise refuse_infinite(block_names[int(infinite.argmax())])
    for name, column in values.items():
        if isinstance(column, Factor):
            values[name] = column.compact()
        elif column.dtype.kind == "f" and np.isinf(column).any():
            raise refuse_infinite(name)
    factors = {name: factor.compact() for name, factor in factors.items()}
    return Sample(complete, values, factors, block, block_names)


def _no_rows(n: int, gaps: list[tuple[str, np.ndarray]]) -> InputError:
    if n == 0:
        return InputError("The data has no rows.")
    name, gap = max(gaps, key=lambda item: item[1].sum())
    return InputError(
        f"No rows are left once those with a missing value are dropped. Column {name!r} is "
        f"missing in {gap.sum():,} of {n:,} rows: fill it in or leave it out."
    )
