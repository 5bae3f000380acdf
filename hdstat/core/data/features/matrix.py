"""Read a table or a matrix of features, and the labels along its two sides."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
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

_MOST_ANNOTATIONS = 12  # columns that are examined at either end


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
    row_names: list[pd.Index] = field(default_factory=list)
    axes: tuple[int, ...] = (0, 1)
    id_columns: tuple[str, ...] = ()
    about_columns: pd.DataFrame | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.data.shape

    def describe(self, axis: int, rows: np.ndarray) -> tuple[pd.Index, pd.DataFrame | None]:
        """Return the features' names and annotations, if the samples are `rows` along `axis`."""
        numbered = pd.RangeIndex(self.shape[1 - axis])
        if not (axis and is_frame(self.data)):
            return numbered if self.header is None else self.header, self.about_columns
        labels = [own for own in self.row_names if not counts_rows(own)]
        spare = self._spare_labels(rows)
        if 0 in spare and spare[0].is_unique:
            labels.append(spare.pop(0))
        distinct = [
            own for own in labels if own.is_unique and not own.to_frame().isna().any(axis=None)
        ]
        names = [*distinct, *labels, *self.row_names, self.index, numbered]
        chosen = next(own for own in names if own is not None)
        others = [own for own in (*labels, *spare.values()) if own is not chosen]
        about = {own.name or "label": own.array for own in others if own.nlevels == 1}
        if leftovers.unnamed([str(chosen.name)], polars=True):
            chosen = chosen.rename(None)
        return chosen, pd.DataFrame(about) if about else None

    def _spare_labels(self, rows: np.ndarray) -> dict[int, pd.Index]:
        """Tell annotations from unlisted samples, among the columns that are no listed sample.

        A column is an annotation if it holds text, or precedes a text column that precedes the
        samples, or comes first and holds distinct whole numbers, or holds whole numbers while the
        samples hold fractions.
        """
        spare = np.delete(np.arange(self.shape[1]), rows).tolist()
        at = sorted({*spare[:_MOST_ANNOTATIONS], *spare[-_MOST_ANNOTATIONS:]})
        tables = {j: Table(take_columns(self.data, [j])) for j in at}
        found = {j: column_labels(table, table.names[0]) for j, table in tables.items()}
        text = [j for j in at if found[j].dtype.kind not in "fiu"]
        sample = Table(take_columns(self.data, rows[:1]))
        fractions = bool(at) and not holds_ids(sample, sample.names[0], 0)
        return {
            j: found[j]
            for j, table in tables.items()
            if j in text
            or any(j < other < rows.min() for other in text)
            or (j == 0 and holds_ids(table, table.names[0], 1))
            or (fractions and holds_ids(table, table.names[0], 0))
        }

    def oriented(self, axis: int, rows: np.ndarray, name: str) -> tuple[Any, np.ndarray]:
        """Return the values with samples in rows, and the sheet's rows there."""
        data = self.data
        if axis and is_frame(data) and len(rows) < self.shape[1]:
            kept, rows = np.unique(rows, return_inverse=True)
            data = take_columns(data, kept)
        values = numbers(data, name)
        if is_frame(data) and (axis or len(values) - 1 in rows):
            leftovers.check_no_totals(values.T, np.ones(len(values), dtype=bool))
        values = values.T if axis else values
        return values.tocsc() if sparse.issparse(values) else values, rows


def read_matrix(features: Any, sheet: Table, keys: list[pd.Index]) -> LabelledMatrix:
    """Separate the labels of `features` from its values. `keys` are the sheet's labels."""
    if _is_annotated(features):
        obs, values = Table(features.obs), features.X
        values = values.to_memory() if hasattr(values, "to_memory") else values
        labels = [column_labels(obs, key.name) for key in keys if key.name in obs.names]
        labels = [obs.index, *(own for own in labels if own.is_unique)]
        matrix = LabelledMatrix(numbers(values, "X"), (labels, []), obs.index, features.var_names)
        about = getattr(features, "var", pd.DataFrame()).select_dtypes(exclude=["floating", "bool"])
        return replace(matrix, axes=(0,), about_columns=about.copy() if about.shape[1] else None)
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
    names = own[:1] + ids
    ids = [labels for labels in ids if not counts_rows(labels) or labels.name in sheet]
    across = [] if are_row_numbers(header, len(header)) else index_labels(header)
    return LabelledMatrix(features, (own + ids, across), index, header, names, id_columns=headings)
