"""Tell a table's columns of labels from its measurements.

The sample sheet is the table with a row of covariates for each sample. A column of the features'
table holds labels if the sheet has its heading or most of its values. It also does if it is unlike
the measurements: distinct text among numbers, or distinct whole numbers before columns of
fractions. Every other column is a feature.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data import leftovers
from hdstat.core.data.columns import is_missing, is_numeric
from hdstat.core.data.containers import is_frame
from hdstat.core.data.labels import Factor, match_labels
from hdstat.core.data.table import Table

_MOST_SEARCHED = 64  # columns of a sheet in which to look for the samples' names
_EDGE = 12  # columns at the start of a matrix that are examined, beside the last few
_MOST_ROWS = 10_000  # that are examined to tell what a column holds
_TELLING = 10  # with fewer samples, a gene's counts may equal their ids by chance
_WITH_UNIT = r"[-+]?(\d+\.\d+ ?[^\d.]{1,8}|\d+ ?%)"


def take_columns(frame: Any, at: Any) -> Any:
    """Return the columns of a frame at rising positions, uncopied if they are adjacent."""
    at = np.asarray(at).tolist()
    at = slice(at[0], at[-1] + 1) if at and at[-1] - at[0] + 1 == len(at) else at
    return frame.iloc[:, at] if isinstance(frame, pd.DataFrame) else frame[:, at]


def column_labels(table: Table, name: str) -> pd.Index:
    """Return a column as labels under its heading."""
    return pd.Index(table.array(name), name=name)


def index_labels(index: pd.Index) -> list[pd.Index]:
    """Return an index and, if it has several, its levels."""
    return [index, *map(index.get_level_values, range(index.nlevels if index.nlevels > 1 else 0))]


def are_row_numbers(labels: pd.Index, size: int) -> bool:
    """Tell whether labels may be what pandas gave to `size` rows, filtered or shuffled since."""
    if labels.name is not None or labels.dtype.kind not in "iu":
        return False
    return not len(labels) or (labels.min() >= 0 and labels.max() < size)


def are_bare_numbers(labels: pd.Index) -> bool:
    """Tell whether labels are whole numbers without a heading, as old row numbers are."""
    unnamed = labels.name is None or leftovers.unnamed([str(labels.name)], polars=True)
    return bool(unnamed) and labels.dtype.kind in "iu"


def holds_ids(table: Table, name: str, share: float = 0.51) -> bool:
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
    if not isinstance(column, Factor) or not holds_ids(table, name):
        return False
    text = pd.Series(column.levels[:: len(column) // 100 + 1], dtype=str).str.replace(",", ".")
    measured = pd.to_numeric(text, errors="coerce").notna() | text.str.fullmatch(_WITH_UNIT)
    return measured.mean() < 0.5


def sheet_labels(sheet: Table, features: Any, id_columns: bool) -> list[pd.Index]:
    """Collect what may name the sheet's rows: its index, and its columns of distinct labels."""
    keys = index_labels(sheet.index) if sheet.labelled else []
    searched = sheet.names[:_MOST_SEARCHED] if id_columns else ()
    names = [name for name in searched if searched.count(name) == 1 and holds_ids(sheet, name)]
    if is_frame(features) and _is_cut_from(features, sheet):
        shared = set(features.columns[: 2 * _MOST_SEARCHED])
        names = [name for name in names if name not in shared or _holds_names(sheet, name)]
    last = sheet.names[len(searched) :][-_EDGE:] if id_columns else ()
    names += [name for name in last if sheet.names.count(name) == 1 and _holds_names(sheet, name)]
    return keys + [column_labels(sheet, name) for name in names]


def _is_cut_from(frame: Any, sheet: Table) -> bool:
    """Tell whether the sheet also holds the features. A shared heading then does not mean an id."""
    first = frame.columns[:_EDGE]
    return 2 * sum(str(name) in sheet for name in first) > len(first)


def counts_rows(labels: pd.Index) -> bool:
    """Tell whether a column without a header just counts the rows, as write.csv makes it."""
    if labels.name is None or not are_bare_numbers(labels):
        return False
    return bool(labels[0] in (0, 1) and (np.diff(labels) == 1).all())


def find_id_columns(
    frame: Any, header: pd.Index, sheet: Table, keys: list[pd.Index]
) -> tuple[list[pd.Index], list[int]]:
    """Return a frame's columns of ids, and the positions of those and of empty unnamed columns."""
    p, key_names = len(header), [key.name for key in keys if key.name is not None]
    shared = np.flatnonzero(header.isin(key_names)).tolist() if header.nlevels == 1 else []
    at = sorted({*range(min(p, _EDGE)), *shared, *range(max(p - _EDGE, 0), p)})
    ids, dropped = [], []
    edge = take_columns(frame, at)
    polars = not isinstance(edge, pd.DataFrame)
    kinds = list(edge.dtypes)
    numeric = [kind.is_numeric() if polars else kind.kind in "fiu" for kind in kinds]
    integer = [kind.is_integer() if polars else kind.kind in "iu" for kind in kinds]
    listed = _listed_by_sheet(edge, integer, keys) if any(integer) else set()
    for k, j in enumerate(at if p > 1 and len(frame) else ()):
        suspect = not j or not numeric[k] or j in shared or k in listed
        if not suspect and not leftovers.unnamed([str(header[j])], polars):
            continue
        table = Table(take_columns(edge, [k]))
        name, fillers = table.names[0], table.unnamed()[0]
        typed = table.array(name).dtype.kind in "fiu"
        if fillers and is_missing(table.column(name)).all():
            dropped.append(j)
        elif (
            fillers
            or k in listed
            or (j in shared and holds_ids(table, name))
            or (not typed and _holds_names(Table(table.data.head(_MOST_ROWS)), name))
            or (j == 0 and _leads_with_ids(table, edge, keys))
        ):
            ids.append(column_labels(table, name))
            dropped.append(j)
    return ids, dropped


def _listed_by_sheet(edge: Any, integer: list[bool], keys: list[pd.Index]) -> set[int]:
    """Return the positions of the columns of distinct integers that repeat a sheet's numeric ids.

    If the features are counts, which may match by chance, a column must hold every id. Otherwise
    three quarters of the ids are enough.
    """
    n, among_counts = len(edge), 2 * sum(integer) > len(integer)
    ids = [key for key in keys if key.dtype.kind in "iu" and 4 * len(key) > n >= 4]
    ids = [key for key in ids if not (are_row_numbers(key, n) or counts_rows(key))]
    if not ids or (among_counts and n < _TELLING):
        return set()
    at = np.flatnonzero(integer)
    columns = take_columns(edge, at).to_numpy().T
    return {
        int(k)
        for k, column in zip(at, columns, strict=True)
        if len(values := set(column.tolist())) == n
        for key in ids
        if len(values.intersection(key)) >= (len(key) if among_counts else 0.75 * len(key))
    }


def _leads_with_ids(first: Table, edge: Any, keys: list[pd.Index]) -> bool:
    """Tell whether the first column holds distinct whole numbers that are no measurements."""
    name = first.names[0]
    if len(first) < 4 or not holds_ids(first, name, 1):
        return False
    if any((match_labels([name], key.tolist()) >= 0).all() for key in keys):
        return False  # its header is a sample's
    labels = column_labels(first, name)[:_MOST_ROWS]
    for key in keys:
        listed = np.count_nonzero(match_labels(key.tolist(), labels.tolist()) >= 0)
        if not are_row_numbers(key, len(first)) and 2 * listed > max(len(key), len(first) / 2):
            return True
    telling = labels.dtype.kind in "iu" and len(first) >= 8 and edge.shape[1] >= _EDGE
    others = (Table(take_columns(edge, [k])) for k in range(1, min(edge.shape[1], _EDGE)))
    return telling and not any(holds_ids(t, t.names[0], 0) for t in others)
