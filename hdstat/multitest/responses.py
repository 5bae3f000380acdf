"""Read a matrix of features, in either orientation, and match its samples to the design's rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hdstat.core.checks import check_memory
from hdstat.core.data.labels import Factor
from hdstat.core.data.leftovers import check_no_totals
from hdstat.core.data.table import Table, align
from hdstat.core.errors import InputError, listing
from hdstat.multitest.regression import Features, column_blocks

Labels: TypeAlias = pd.Index | None
_MOST_SEARCHED = 64  # columns in which to look for the samples' names


def numbers(values: Any, name: str) -> np.ndarray:
    """Return a frame or an array as a numeric matrix, uncopied if it already is one."""
    if isinstance(values, pd.DataFrame):
        kinds = set(values.dtypes.tolist())
        if all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds):
            return values.to_numpy(dtype=np.result_type(np.int8, *kinds))
    elif type(values) is np.ndarray and values.ndim == 2 and values.dtype.kind in "fiub":
        return values
    elif np.ma.is_masked(values):
        values = values.astype(float)
    table = Table.from_matrix(values, name)
    return table.numbers(table.names)


def column_names(features: Any) -> list[str]:
    """Return the columns of the data that `features` names, if it is a list of names."""
    if isinstance(features, str):
        return [features]
    listed = isinstance(features, list | tuple | pd.Index) and len(features)
    return list(features) if listed and isinstance(features[0], str) else []


@dataclass(frozen=True)
class Matched:
    """A user's features, with samples in rows.

    Attributes
    ----------
    values : ndarray
        The user's own memory, where that is possible.
    rows : ndarray of int
        The row of `values` for each row of the design's data.
    key : tuple of str
        The column of the data that names the samples, if one was used.
    """

    values: np.ndarray
    rows: np.ndarray
    names: pd.Index
    key: tuple[str, ...] = ()

    def empty_samples(self) -> dict[str, np.ndarray]:
        """Return an extra input of the design that drops samples without any value."""
        suspects = np.flatnonzero(np.isnan(self.values[self.rows, :64]).all(axis=1))
        marker = np.zeros(len(self.rows))
        marker[[i for i in suspects if np.isnan(self.values[self.rows[i]]).all()]] = np.nan
        return {"all features": marker} if np.isnan(marker).any() else {}

    def features(self, complete: np.ndarray) -> Features:
        """Copy the `complete` samples, and refuse infinite values."""
        rows, p = self.rows[complete], len(self.names)
        size = len(rows) * p * self.values.itemsize / 8
        check_memory(size, f"A copy of {p:,} features", "Use float32, or fewer features.")
        copy = np.empty((len(rows), p), self.values.dtype, order="F")
        n_missing, infinite = np.zeros(p, dtype=np.intp), np.zeros(p, dtype=bool)
        in_order = np.array_equal(rows, np.arange(len(self.values)))
        for where in column_blocks(len(rows), p):
            block = copy[:, where]
            block[:] = self.values[slice(None) if in_order else rows, where]
            if not np.isfinite(block).all():
                n_missing[where], infinite[where] = np.isnan(block).sum(0), np.isinf(block).any(0)
        if infinite.any():
            raise InputError(
                f"The features {listing(self.names[infinite].tolist())} hold infinite values, as "
                "the logarithm of zero gives. Correct them, or set them to NaN."
            )
        return Features(copy, n_missing)


def match(features: Any, table: Table, name: str) -> Matched:
    """Find the samples of `table` in the rows, or else the columns, of `features`."""
    if own := column_names(features):
        return Matched(table.numbers(own), np.arange(len(table)), pd.Index(own))
    values, index, columns, row_names = _read(features, name)
    if 0 in values.shape:
        raise InputError(f"{name} is empty: its shape is {values.shape}.")
    sides = [(values, index, columns), (values.T, columns, row_names)]
    fitting = [side for side in sides if len(side[0]) == len(table)]
    if not fitting:
        raise InputError(
            f"{name} is {values.shape[0]:,} x {values.shape[1]:,}, but the data has "
            f"{len(table):,} samples. Give it one row, or one column, for each of them."
        )
    keys = _sample_labels(table)
    for matrix, samples, names in fitting:
        for source, key in keys.items():
            if samples is None:
                break
            if samples.equals(key) or (key.is_unique and key.isin(samples).all()):
                return Matched(
                    matrix, _positions(key, samples, name), _names(matrix, names), source
                )
    matrix, samples, names = fitting[0]
    rows = np.arange(len(table))
    if samples is not None and table.labelled:
        rows = _positions(table.index, samples, name)  # which refuses
    return Matched(matrix, rows, _names(matrix, names))


def _positions(key: pd.Index, samples: pd.Index, name: str) -> np.ndarray:
    return align(key, pd.Series(np.arange(len(samples)), samples), name).to_numpy()


def _names(matrix: np.ndarray, names: pd.Index | None) -> pd.Index:
    return pd.RangeIndex(matrix.shape[1]) if names is None else names


def _sample_labels(table: Table) -> dict[tuple[str, ...], pd.Index]:
    """Collect what may name the samples: the index, and each column of distinct text."""
    keys: dict[tuple[str, ...], pd.Index] = {(): table.index} if table.labelled else {}
    for name in table.names[:_MOST_SEARCHED]:
        if table.names.count(name) == 1 and (values := table.array(name)).dtype.kind not in "fiub":
            labels = pd.Index(values)
            if labels.is_unique:
                keys[name,] = labels
    return keys


def _read(features: Any, name: str) -> tuple[np.ndarray, Labels, Labels, Labels]:
    """Return the values, the labels of the rows and of the columns, and names for the rows.

    The last are the rows' labels, or numbers that a file held in their place.
    """
    if isinstance(features, pd.Series):
        features = features.to_frame()
    if not hasattr(features, "columns"):
        return numbers(features, name), None, None, None
    index = row_names = features.index if isinstance(features, pd.DataFrame) else None
    # A file's row names arrive as a first column, and its trailing commas as empty columns.
    while features.shape[1] > 1 and _is_filler(_split(features, -1)[0]):
        features = _split(features, -1)[1]()
    if features.shape[1] > 1:
        head, rest = _split(features, 0)
        if (text := _holds_names(head)) or _is_filler(head):
            row_names = pd.Index(head.array(head.names[0]), name=head.names[0])
            features, index = rest(), row_names if text else index
    values = numbers(features, name)
    if values.size:
        check_no_totals(values.T, np.ones(len(values), dtype=bool))
    return values, index, pd.Index(features.columns), row_names


def _split(frame: Any, end: int) -> tuple[Table, Callable[[], Any]]:
    """Return a frame's first (0) or last (-1) column, and a call that gives the others."""
    if isinstance(frame, pd.DataFrame):
        others = slice(-1) if end else slice(1, None)
        return Table(frame.iloc[:, [end]]), lambda: frame.iloc[:, others]
    column = frame.to_series(end)
    return Table(column.to_frame()), lambda: frame.drop(column.name)


def _is_filler(column: Table) -> bool:
    """Tell whether a lone column has no header, and is empty or numbers the rows."""
    return bool(column.unnamed()[0])


def _holds_names(head: Table) -> bool:
    """Tell whether a lone column is text, mostly distinct, and mostly not numbers."""
    if head.array(head.names[0]).dtype.kind in "fiub":
        return False
    column = head.column(head.names[0])
    if not isinstance(column, Factor) or 2 * len(column.levels) <= len(column):
        return False
    text = pd.Series(column.levels[:: len(column) // 100 + 1], dtype=str).str.replace(",", ".")
    return not column.is_boolean and pd.to_numeric(text, errors="coerce").isna().mean() > 0.5
