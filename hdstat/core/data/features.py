"""A matrix of features, in either orientation, paired with the rows of a sample sheet.

The labels that agree best, of those that the sheet has and those along either side of the matrix,
pair the samples. Every row of the sheet must then be found. Row numbers are not labels: they
never pick a subset, and count only where the matrix has nothing better.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from hdstat.core.checks import check_memory
from hdstat.core.data import leftovers
from hdstat.core.data.columns import is_missing, is_numeric
from hdstat.core.data.containers import as_frame, is_frame, is_from
from hdstat.core.data.labels import Factor, match_labels
from hdstat.core.data.table import Table, align
from hdstat.core.errors import InputError, listing

_MOST_SEARCHED = 64  # columns of a sheet in which to look for the samples' names
_EDGE = 12  # columns at the start of a matrix that are examined, beside the last few
_MOST_ROWS = 10_000  # that are examined to tell what a column holds
_BLOCK = 2**17  # values that are copied and checked at a time


@dataclass(frozen=True)
class PairedFeatures:
    """A user's features, with samples in rows.

    Attributes
    ----------
    values : ndarray or sparse matrix
        The user's own memory, where that is possible.
    rows : ndarray of int
        The row of `values` for each row of the sheet.
    names : Index
        The features' labels.
    sheet_columns : tuple of str
        The sheet's columns that name the samples or hold the features, and so are no covariates.
    """

    values: Any
    rows: np.ndarray
    names: pd.Index
    sheet_columns: tuple[str, ...] = ()

    def empty_samples(self) -> dict[str, np.ndarray]:
        """Return an extra input of the design that drops samples without any value."""
        suspects = np.flatnonzero(np.isnan(_dense(self.values[:, :64])[self.rows]).all(axis=1))
        marker = np.zeros(len(self.rows))
        for i in suspects:
            marker[i] = np.nan if np.isnan(_dense(self.values[self.rows[[i]]])).all() else 0
        return {"all features": marker} if np.isnan(marker).any() else {}

    def copy(self, complete: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `complete` samples in Fortran order, and each feature's number of gaps.

        The copy is dense, and has the type of `values`. Infinite values are refused.
        """
        rows, p, kind = self.rows[complete], len(self.names), self.values.dtype
        size = len(rows) * p * kind.itemsize / 8
        check_memory(size, f"A dense copy of {p:,} features", "Use float32, or fewer features.")
        copy = np.empty((len(rows), p), kind, order="F")
        n_missing, infinite = np.zeros(p, dtype=np.intp), np.zeros(p, dtype=bool)
        in_order = np.array_equal(rows, np.arange(self.values.shape[0]))
        width = max(_BLOCK // len(rows), 64)
        for where in (slice(start, start + width) for start in range(0, p, width)):
            block = copy[:, where]
            block[:] = _dense(self.values[slice(None) if in_order else rows, where])
            if not np.isfinite(block).all():
                n_missing[where], infinite[where] = np.isnan(block).sum(0), np.isinf(block).any(0)
        if infinite.any():
            raise InputError(
                f"The features {listing(self.names[infinite].tolist())} hold infinite values, as "
                "the logarithm of zero gives. Correct them, or set them to NaN."
            )
        return copy, n_missing


def pair_features(
    features: Any, sheet: Table, name: str, *, id_columns: bool = True
) -> PairedFeatures:
    """Find the samples of `sheet` in the rows, or else the columns, of `features`.

    Parameters
    ----------
    features : table, AnnData, dense or sparse matrix, or list of columns of `sheet`
    sheet : Table
    name : str
        The argument that `features` came as.
    id_columns : bool
        Whether a column of `sheet` may name the samples. Its index always may.
    """
    listed = isinstance(features, list | tuple | pd.Index) and len(features)
    if isinstance(features, str) or (listed and isinstance(features[0], str)):
        own = list(features) if listed else [features]
        return PairedFeatures(sheet.numbers(own), np.arange(len(sheet)), pd.Index(own), tuple(own))
    features = as_features(features, name)
    keys = _sheet_labels(sheet, features, id_columns)
    matrix = _read(features, sheet, keys)
    if 0 in matrix.shape:
        raise InputError(f"{name} is empty: its shape is {matrix.shape}.")
    found = _best_match(matrix, keys, len(sheet))
    if found is None:
        axis, rows = _without_match(matrix, sheet, keys, name)
    else:
        axis, rows = found.axis, _every_sample(found, name)
    values, rows, names = matrix.oriented(axis, rows, name)
    used = (found.key.name,) if found and found.key.name in sheet.names else ()
    return PairedFeatures(values, rows, names, used)


def as_features(features: Any, name: str) -> Any:
    """Return features as a pandas or polars frame, an AnnData, or a dense or sparse matrix."""
    if isinstance(features, pd.Series) or is_from(features, "polars", "Series"):
        return features.to_frame()
    if is_frame(features):
        return as_frame(features)
    return features if _is_annotated(features) else numbers(features, name)


def numbers(values: Any, name: str) -> Any:
    """Return a frame or a matrix as a numeric matrix, uncopied if it already is one."""
    if isinstance(values, pd.DataFrame):
        kinds = set(values.dtypes.tolist())
        if all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds):
            return values.to_numpy(dtype=np.result_type(np.int8, *kinds))
    bare = type(values) is np.ndarray or sparse.issparse(values)
    if bare and values.ndim == 2 and values.dtype.kind in "fiub":
        return values
    table = Table.from_matrix(values, name)
    return table.numbers(table.names)


def _dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else values


def _is_annotated(features: Any) -> bool:
    """Tell an AnnData, without importing its library."""
    return not is_frame(features) and hasattr(features, "obs") and hasattr(features, "var_names")


@dataclass
class _Matrix:
    """Features as they came, less the columns that hold labels or nothing.

    Attributes
    ----------
    labels : pair of lists of Index
        What may name the rows, the likeliest first, and what may name the columns.
    index : Index or None
        The rows' pandas index, be it labels or row numbers.
    row_names : Index or None
        What the features are called if they are in rows.
    axes : tuple of int
        Those along which the samples may lie.
    """

    data: Any
    labels: tuple[list[pd.Index], list[pd.Index]] = field(default_factory=lambda: ([], []))
    index: pd.Index | None = None
    header: pd.Index | None = None
    row_names: pd.Index | None = None
    axes: tuple[int, ...] = (0, 1)

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.shape

    def oriented(self, axis: int, rows: np.ndarray, name: str) -> tuple[Any, np.ndarray, pd.Index]:
        """Return the values with samples in rows, the sheet's rows there, and features' names."""
        data, names = self.data, self.row_names if axis else self.header
        if axis and is_frame(data) and len(rows) < self.shape[1]:
            # The columns that the sheet leaves out may be annotations, such as a gene's number.
            first = Table(_columns(data, [0]))
            if 0 not in rows and not self.labels[0] and _holds_ids(first, first.names[0], 1):
                names = _labels(first, first.names[0])
            kept, rows = np.unique(rows, return_inverse=True)
            data = _columns(data, kept)
        values = numbers(data, name)
        if is_frame(data) and (axis or len(values) - 1 in rows):
            leftovers.check_no_totals(values.T, np.ones(len(values), dtype=bool))
        values = values.T if axis else values
        values = values.tocsc() if sparse.issparse(values) else values
        return values, rows, pd.RangeIndex(values.shape[1]) if names is None else names


def _columns(frame: Any, at: Any) -> Any:
    """Return the columns of a frame at rising positions, uncopied if they are adjacent."""
    at = np.asarray(at).tolist()
    at = slice(at[0], at[-1] + 1) if at and at[-1] - at[0] + 1 == len(at) else at
    return frame.iloc[:, at] if isinstance(frame, pd.DataFrame) else frame[:, at]


def _labels(table: Table, name: str) -> pd.Index:
    return pd.Index(table.array(name), name=name)


def _index_labels(index: pd.Index) -> list[pd.Index]:
    """Return an index and, if it has several, its levels."""
    return [index, *map(index.get_level_values, range(index.nlevels if index.nlevels > 1 else 0))]


def _are_row_numbers(labels: pd.Index, size: int) -> bool:
    """Tell whether labels may be what pandas gave to `size` rows, filtered or shuffled since."""
    if labels.name is not None or labels.dtype.kind not in "iu":
        return False
    return not len(labels) or (labels.min() >= 0 and labels.max() < size)


def _holds_ids(table: Table, name: str, share: float = 0.51) -> bool:
    """Tell whether a column holds labels or whole numbers, of which that `share` is distinct."""
    column = table.column(name)
    if isinstance(column, Factor):
        return not column.is_boolean and len(column.levels) >= share * len(column)
    seen = column[~is_missing(column)]
    whole = not is_numeric(column) or bool((seen == np.rint(seen)).all())
    return whole and len(np.unique(seen)) >= share * len(column)


def _holds_names(table: Table, name: str) -> bool:
    """Tell whether a column is text, mostly distinct, and mostly not measurements."""
    column = table.column(name)
    if not isinstance(column, Factor) or not _holds_ids(table, name):
        return False
    text = pd.Series(column.levels[:: len(column) // 100 + 1], dtype=str).str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce").isna().mean() > 0.5


def _sheet_labels(sheet: Table, features: Any, id_columns: bool) -> list[pd.Index]:
    """Collect what may name the sheet's rows: its index, and its columns of distinct labels."""
    keys = _index_labels(sheet.index) if sheet.labelled else []
    searched = sheet.names[:_MOST_SEARCHED] if id_columns else ()
    names = [name for name in searched if searched.count(name) == 1 and _holds_ids(sheet, name)]
    if is_frame(features) and _is_cut_from(features, sheet):
        shared = set(features.columns[: 2 * _MOST_SEARCHED])
        names = [name for name in names if name not in shared or _holds_names(sheet, name)]
    return keys + [_labels(sheet, name) for name in names]


def _is_cut_from(frame: Any, sheet: Table) -> bool:
    """Tell whether a sheet holds the features too, so that a shared name marks no id."""
    first = frame.columns[:_EDGE]
    return 2 * sum(str(name) in sheet for name in first) > len(first)


def _read(features: Any, sheet: Table, keys: list[pd.Index]) -> _Matrix:
    if _is_annotated(features):
        obs, values = Table(features.obs), features.X
        values = values.to_memory() if hasattr(values, "to_memory") else values
        labels = [_labels(obs, key.name) for key in keys if key.name in obs.names]
        labels = [obs.index, *(own for own in labels if own.is_unique)]
        return _Matrix(numbers(values, "X"), (labels, []), obs.index, features.var_names, axes=(0,))
    if not is_frame(features):
        return _Matrix(features)
    index = features.index if isinstance(features, pd.DataFrame) else None
    header = pd.Index(features.columns)
    ids, dropped = _id_columns(features, header, sheet, keys)
    if dropped:
        kept = np.delete(np.arange(len(header)), dropped)
        features, header = _columns(features, kept), header[kept]
    own = [] if index is None or _are_row_numbers(index, len(index)) else _index_labels(index)
    named = [labels for labels in ids if labels.dtype.kind not in "fiu"]
    names = [*named, *own, *ids, index][0]
    ids = [labels for labels in ids if not _counts_rows(labels) or labels.name in sheet]
    across = [] if _are_row_numbers(header, len(header)) else _index_labels(header)
    return _Matrix(features, (own + ids, across), index, header, names)


def _counts_rows(labels: pd.Index) -> bool:
    """Tell whether a column without a header just counts the rows, as write.csv makes it."""
    if labels.dtype.kind not in "iu" or not leftovers.unnamed([str(labels.name)], polars=True):
        return False
    return bool(labels[0] in (0, 1) and (np.diff(labels) == 1).all())


def _id_columns(
    frame: Any, header: pd.Index, sheet: Table, keys: list[pd.Index]
) -> tuple[list[pd.Index], list[int]]:
    """Return a frame's columns of ids, and the positions of those and of the empty fillers."""
    p, key_names = len(header), [key.name for key in keys if key.name is not None]
    shared = np.flatnonzero(header.isin(key_names)).tolist() if header.nlevels == 1 else []
    at = sorted({*range(min(p, _EDGE)), *shared, *range(max(p - _EDGE, 0), p)})
    ids, dropped = [], []
    edge = _columns(frame, at)
    for k, j in enumerate(at if p > 1 and len(frame) else ()):
        table = Table(_columns(edge, [k]))
        name, fillers = table.names[0], table.unnamed()[0]
        typed = table.array(name).dtype.kind in "fiu"
        if fillers and is_missing(table.column(name)).all():
            dropped.append(j)
        elif (
            fillers
            or (j in shared and _holds_ids(table, name))
            or (not typed and _holds_names(Table(table.data.head(_MOST_ROWS)), name))
            or (j == 0 and _numbers_name_rows(table, edge, keys))
        ):
            ids.append(_labels(table, name))
            dropped.append(j)
    return ids, dropped


def _numbers_name_rows(first: Table, edge: Any, keys: list[pd.Index]) -> bool:
    """Tell whether a first column of distinct whole numbers is one of ids, and no measurement.

    It is if the sheet lists most of them, if they leave no gap, or if the next columns all
    hold fractions.
    """
    name = first.names[0]
    if len(first) < 4 or not _holds_ids(first, name, 1):
        return False
    labels = _labels(first, name)
    for key in keys:
        if (match_labels([name], key.tolist()) >= 0).all():
            return False  # its header is a sample's
    for key in keys:
        listed = np.count_nonzero(match_labels(key.tolist(), labels[:_MOST_ROWS].tolist()) >= 0)
        if not _are_row_numbers(key, len(first)) and 2 * listed > max(len(key), len(first) / 2):
            return True
    if labels.dtype.kind not in "iu" or len(first) < 8:
        return False
    others = (Table(_columns(edge, [k])) for k in range(1, min(edge.shape[1], _EDGE)))
    fractions = edge.shape[1] >= _EDGE and not any(_holds_ids(t, t.names[0], 0) for t in others)
    return fractions or labels.max() - labels.min() + 1 == len(labels)


class _Match(NamedTuple):
    """Where each of the sheet's labels `key` is among the `labels` along an `axis`, or -1."""

    axis: int
    key: pd.Index
    labels: pd.Index
    rows: np.ndarray

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """Names outrank numbers, a shared heading comes next, and then the share that agrees."""
        hits = len(np.unique(self.rows[self.rows >= 0]))
        names = self.key.dtype.kind not in "fiu" and 2 * hits > len(self.key)
        heading = self.key.name is not None and self.key.name == self.labels.name
        return names, heading, hits / (len(self.key) + len(self.labels) - hits)


def _agrees_by_chance(key: pd.Index, labels: pd.Index, other_side: int) -> bool:
    """Tell whether numbers, such as ages, might be found in `labels` without being ids."""
    if key.dtype.kind not in "fiu" or (key.name is not None and key.name == labels.name):
        return False
    return bool(
        _are_row_numbers(key, len(labels))
        or other_side == len(key) != len(labels)
        or (labels[:3].tolist() == ["0", "1", "2"] and len(key) != len(labels))
        or (key.min() <= len(labels) and 2 * len(key) <= len(labels))
    )


def _matches(matrix: _Matrix, axis: int, keys: Sequence[pd.Index]) -> Iterator[_Match]:
    for labels in matrix.labels[axis]:
        usable = [key for key in keys if not _agrees_by_chance(key, labels, matrix.shape[1 - axis])]
        wanted = [label for key in usable for label in key.tolist()]
        found = match_labels(wanted, labels.tolist()).reshape(-1, len(keys[0])) if wanted else ()
        for key, rows in zip(usable, found, strict=True):
            if key.equals(labels):  # in the same order they may repeat
                yield _Match(axis, key, labels, np.arange(len(key)))
            elif (rows >= 0).any():
                yield _Match(axis, key, labels, rows)


def _best_match(matrix: _Matrix, keys: list[pd.Index], n: int) -> _Match | None:
    """Return the labels that agree best, and refuse a tie between different pairings."""
    found: list[_Match] = []
    for axis in matrix.axes if keys else ():
        # Beside a side of just the sheet's length, one far longer is that of the features.
        if matrix.shape[1 - axis] != n or matrix.shape[axis] <= 100 * n or len(matrix.axes) == 1:
            found += _matches(matrix, axis, keys)
    if not found:
        return None
    best = max(found, key=lambda match: match.rank)
    for rival in found if best.key is not keys[0] or best.key.name is not None else ():
        tied = rival.rank == best.rank and rival.axis == best.axis
        if tied and (best.rows >= 0).all() and not np.array_equal(rival.rows, best.rows):
            raise InputError(
                f"Both {best.key.name!r} and {rival.key.name!r} could name the samples, and they "
                "pair them differently. Give the ids the same heading in both tables."
            )
    return best


def _every_sample(match: _Match, name: str) -> np.ndarray:
    """Return the position of each of the sheet's samples, or name those that have no single one."""
    key, labels, rows = match.key, match.labels, match.rows
    if (rows < 0).any():
        spare = labels.delete(rows[rows >= 0]).tolist()
        raise InputError(
            f"{name} has no sample {listing(key[rows < 0].tolist(), 3)}, which the data lists. "
            + (f"It has {listing(spare, 3)}, which the data does not. " if spare else "")
            + "Correct the labels, or drop those rows from the data."
        )
    repeated = labels.duplicated(keep=False)[rows] | pd.Index(rows).duplicated()
    if repeated.any() and not key.equals(labels):
        raise InputError(
            f"The samples of {name} cannot be matched by label, since the labels "
            f"{listing(key[repeated].unique().tolist(), 3)} repeat. Give each sample its own."
        )
    return rows


def _without_match(
    matrix: _Matrix, sheet: Table, keys: list[pd.Index], name: str
) -> tuple[int, np.ndarray]:
    """Return the samples' axis and positions when no labels agree, unless both sides have some."""
    n = len(sheet)
    axis = next((axis for axis in matrix.axes if matrix.shape[axis] == n), None)
    if axis is None:
        raise InputError(
            f"{name} is {matrix.shape[0]:,} x {matrix.shape[1]:,}, but the data has {n:,} "
            "samples, and no labels pair them. Give it one row, or one column, for each sample, "
            "or give both the samples' ids in a column or a named index."
        )
    labels, index = matrix.labels[axis], matrix.header if axis else matrix.index
    columns = [key for key in keys if key.name in sheet.names and key.is_unique]
    if labels and (columns or (sheet.labelled and labels[0] is not index)):
        key = (columns or keys)[0]
        if labels[0] is index and sheet.labelled and sheet.index.equals(index):
            return axis, np.arange(n)
        raise InputError(
            f"The samples of {name} ({listing(labels[0].tolist(), 3)}) cannot be matched by label "
            f"to those of the data ({listing(key.tolist(), 3)}). Give both the same ids, or pass "
            f"the values of {name} as a plain array to pair them by position."
        )
    if sheet.labelled and index is not None:
        return axis, align(sheet.index, pd.Series(np.arange(n), index), name).to_numpy()
    return axis, np.arange(n)
