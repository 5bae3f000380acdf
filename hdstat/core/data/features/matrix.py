"""Read a table or a matrix of features, and the labels along its two sides."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hdstat.core.data import leftovers
from hdstat.core.data.containers import as_frame, is_frame, is_from
from hdstat.core.data.features.ids import (
    are_row_numbers,
    column_labels,
    counts_rows,
    find_id_columns,
    holds_ids,
    index_labels,
    take_columns,
)
from hdstat.core.data.table import Table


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


def _is_annotated(features: Any) -> bool:
    """Tell an AnnData, without importing its library."""
    return not is_frame(features) and hasattr(features, "obs") and hasattr(features, "var_names")


@dataclass
class LabelledMatrix:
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
    id_columns: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.data.shape

    def oriented(self, axis: int, rows: np.ndarray, name: str) -> tuple[Any, np.ndarray, pd.Index]:
        """Return the values with samples in rows, the sheet's rows there, and features' names."""
        data, names = self.data, self.row_names if axis else self.header
        if axis and is_frame(data) and len(rows) < self.shape[1]:
            # The columns that the sheet leaves out may be annotations, such as a gene's number.
            first = Table(take_columns(data, [0]))
            if 0 not in rows and not self.labels[0] and holds_ids(first, first.names[0], 1):
                names = column_labels(first, first.names[0])
            kept, rows = np.unique(rows, return_inverse=True)
            data = take_columns(data, kept)
        values = numbers(data, name)
        if is_frame(data) and (axis or len(values) - 1 in rows):
            leftovers.check_no_totals(values.T, np.ones(len(values), dtype=bool))
        values = values.T if axis else values
        values = values.tocsc() if sparse.issparse(values) else values
        return values, rows, pd.RangeIndex(values.shape[1]) if names is None else names


def read_matrix(features: Any, sheet: Table, keys: list[pd.Index]) -> LabelledMatrix:
    """Separate the labels of `features` from its values. `keys` are the sheet's labels."""
    if _is_annotated(features):
        obs, values = Table(features.obs), features.X
        values = values.to_memory() if hasattr(values, "to_memory") else values
        labels = [column_labels(obs, key.name) for key in keys if key.name in obs.names]
        labels = [obs.index, *(own for own in labels if own.is_unique)]
        return LabelledMatrix(
            numbers(values, "X"), (labels, []), obs.index, features.var_names, axes=(0,)
        )
    if not is_frame(features):
        return LabelledMatrix(features)
    index = features.index if isinstance(features, pd.DataFrame) else None
    header = pd.Index(features.columns)
    ids, dropped = find_id_columns(features, header, sheet, keys)
    if dropped:
        kept = np.delete(np.arange(len(header)), dropped)
        features, header = take_columns(features, kept), header[kept]
    own = [] if index is None or are_row_numbers(index, len(index)) else index_labels(index)
    headings = tuple(labels.name for labels in ids if not counts_rows(labels))
    named = [labels for labels in ids if labels.dtype.kind not in "fiu"]
    names = [*named, *own, *ids, index][0]
    ids = [labels for labels in ids if not counts_rows(labels) or labels.name in sheet]
    across = [] if are_row_numbers(header, len(header)) else index_labels(header)
    return LabelledMatrix(features, (own + ids, across), index, header, names, id_columns=headings)
