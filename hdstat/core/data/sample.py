"""The complete rows of the columns that a model uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np

from hdstat.core.data import leftovers
from hdstat.core.data.columns import Column, as_predictor, is_missing, is_numeric
from hdstat.core.data.labels import Factor, read_factor
from hdstat.core.data.table import Table, refuse_infinite
from hdstat.core.data.times import Clock
from hdstat.core.errors import InputError, listing

_WAYS_OUT = (
    "Fill in the gaps, for example with fillna, or leave out those columns. To fit the complete "
    "rows all the same, drop the others first with dropna."
)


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
    clocks : dict
        The `Clock` of each column of datetimes.
    labelled : bool
        Whether the rows carry labels of the user's.
    """

    complete: np.ndarray
    columns: dict[str, Column]
    labels: dict[str, Factor] = field(default_factory=dict)
    block: np.ndarray | None = None
    block_names: Sequence[str] = ()
    clocks: dict[str, Clock] = field(default_factory=dict)
    labelled: bool = True

    def __len__(self) -> int:
        return int(np.count_nonzero(self.complete))

    def copy_numbers(self, names: Sequence[str], matrix: np.ndarray, at: np.ndarray) -> None:
        """Write numeric columns into the columns `at` of `matrix`."""
        if self.block is None or names != self.block_names:
            for name, j in zip(names, at, strict=True):
                matrix[:, j] = as_predictor(self.columns[name], name)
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
    gaps: Mapping[str, np.ndarray] | None = None,
    outcome: str | None = None,
    like: Sample | None = None,
) -> Sample:
    """Read columns, drop the rows with a missing value, and refuse infinite values.

    Parameters
    ----------
    table : Table
    block_names : sequence of str
        Numeric columns to read in bulk.
    columns, labels : mapping
        Each maps the name to keep to a column's name or to a vector.
    gaps : mapping, optional
        For some of `columns`, the rows to drop in place of all those in which it is missing.
    outcome : str, optional
        The key of a column of classes, none of which may be lost with the incomplete rows.
    like : Sample, optional
        The fitting data, if these are new rows. Any number of new rows may be incomplete.
    """
    if like is not None:
        table.clocks |= like.clocks
    values = {name: table.column(source, name) for name, source in columns.items()}
    factors = {name: table.factor(source, name) for name, source in labels.items()}
    block = table.numbers(block_names)
    missing = {name: is_missing(column) for name, column in values.items()} | dict(gaps or {})
    missing |= {name: is_missing(factor) for name, factor in factors.items()}
    n_read = len(missing) + len(block_names)
    complete = ~reduce(np.logical_or, missing.values(), np.zeros(len(table), dtype=bool))
    finite = np.isfinite(block)
    if not (all_finite := finite.all()):
        holed = np.flatnonzero(~finite.all(axis=0)).tolist()
        holes = np.isnan(block[:, holed])
        complete &= ~holes.any(axis=1)
        missing |= {block_names[j]: hole for j, hole in zip(holed, holes.T, strict=True)}
    if like is None:
        check_enough_rows(complete, missing, n_read)
        if outcome is not None and not complete.all():
            _check_no_class_lost(values[outcome], outcome, complete, missing)
        numeric: Any = (column for column in values.values() if is_numeric(column))
        leftovers.check_no_totals(chain(block.T, numeric), complete)
    else:
        _check_same_kinds(table, block_names, values, like)
    if not complete.all():
        values = {name: column[complete] for name, column in values.items()}
        factors = {name: factor[complete].compact() for name, factor in factors.items()}
    if not all_finite and (infinite := np.isinf(block)[complete].any(axis=0)).any():
        raise refuse_infinite(block_names[int(infinite.argmax())])
    for name, column in values.items():
        if isinstance(column, Factor):
            values[name] = column.compact()
        elif column.dtype.kind == "f" and np.isinf(column).any():
            raise refuse_infinite(name)
    return Sample(complete, values, factors, block, block_names, dict(table.clocks), table.labelled)


def check_enough_rows(complete: np.ndarray, missing: Mapping[str, np.ndarray], n_read: int) -> None:
    """Refuse to drop over half of the rows. Those that are blank throughout do not count.

    `missing` marks the gaps of those of the `n_read` columns that have any.
    """
    n, kept = len(complete), np.count_nonzero(complete)
    if n == 0:
        raise InputError("The data has no rows.")
    if kept and len(missing) >= n_read and 2 * kept < n:
        n -= int(np.all(list(missing.values()), axis=0).sum())
    if kept == 0:
        raise InputError(
            "No rows are left once those with a missing value are dropped. "
            f"{_culprits(missing, ~complete)} Fill in the gaps, or leave out those columns."
        )
    if 2 * kept < n:
        raise InputError(
            f"Only {kept:,} of {n:,} rows have no missing value, so over half of the data would "
            f"be lost. {_culprits(missing, ~complete)} {_WAYS_OUT}"
        )


def _culprits(missing: Mapping[str, np.ndarray], rows: np.ndarray) -> str:
    """Name the columns that have the most gaps in some `rows`."""
    counts = {name: n for name, gap in missing.items() if (n := np.count_nonzero(gap & rows))}
    worst = sorted(counts, key=counts.__getitem__, reverse=True)
    shown = ", ".join(f"{name!r} ({counts[name]:,} missing)" for name in worst[:4])
    rest = f" and {len(worst) - 4:,} more columns" if len(worst) > 4 else ""
    return f"The gaps are in {shown}{rest}."


def _check_no_class_lost(
    column: Column, name: str, complete: np.ndarray, missing: Mapping[str, np.ndarray]
) -> None:
    factor = read_factor(column)
    lost = np.setdiff1d(factor.codes[factor.codes >= 0], factor.codes[complete])
    # A stray word such as "Total", in a row that holds nothing else, is no class.
    lost = lost[np.bincount(factor.codes + 1)[lost + 1] > (len(factor.levels) > 2)]
    if len(lost):
        rows = np.isin(factor.codes, lost)
        gaps = {column: gap[rows] for column, gap in missing.items()}
        raise class_lost(name, [factor.levels[i] for i in lost], gaps)


def class_lost(name: str, labels: Sequence[Any], gaps: Mapping[str, np.ndarray]) -> InputError:
    """Build the refusal of an outcome's classes, each of whose rows has one of the `gaps`."""
    return InputError(
        f"Every row in which {name!r} is {listing(labels)} has a missing value, so that class "
        f"would be lost. {_culprits(gaps, np.array(True))} {_WAYS_OUT}"
    )


def _check_same_kinds(
    table: Table, block_names: Sequence[str], values: Mapping[str, Column], like: Sample
) -> None:
    """Refuse new numbers where dates were fitted, and the reverse: their unit is unknown."""
    for name in (name for name in table.clocks if name in values or name in block_names):
        column = values[name] if name in values else table.column(name)
        if isinstance(column, Factor) or is_missing(column).all():
            continue
        if isinstance(like.columns.get(name), Factor):
            continue  # labels are compared by their own rule
        if (column.dtype.kind == "M") != (name in like.clocks):
            new, old = ("numbers", "dates") if name in like.clocks else ("dates", "numbers")
            raise InputError(
                f"Column {name!r} holds {new}, but the model was fitted to {old}. Convert it."
            )
