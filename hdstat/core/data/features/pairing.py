"""Pair a matrix of features, in either orientation, with a sample sheet."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hdstat.core.checks import check_memory
from hdstat.core.data.features.ids import sheet_labels
from hdstat.core.data.features.matching import best_match, every_sample, without_match
from hdstat.core.data.features.matrix import as_features, read_matrix
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing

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
    id_columns : tuple of str
        The columns of the features' table that were read as labels.
    annotations : DataFrame, optional
        What else the table says of each feature, such as a gene's symbol, in the order of `names`.
    paired_by : str, optional
        The sheet's column of numbers that was taken for ids by its values, with no shared heading.
    """

    values: Any
    rows: np.ndarray
    names: pd.Index
    sheet_columns: tuple[str, ...] = ()
    id_columns: tuple[str, ...] = ()
    annotations: pd.DataFrame | None = None
    paired_by: str | None = None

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
    keys = sheet_labels(sheet, features, id_columns)
    matrix = read_matrix(features, sheet, keys)
    if 0 in matrix.shape:
        raise InputError(f"{name} is empty: its shape is {matrix.shape}.")
    found = best_match(matrix, keys, len(sheet))
    if found is None:
        axis, rows = without_match(matrix, sheet, keys, name)
    else:
        axis, rows = found.axis, every_sample(found, name)
    names, annotations = matrix.describe(axis, rows)
    values, rows = matrix.oriented(axis, rows, name)
    used = (found.key.name,) if found and found.key.name in sheet.names else ()
    guessed = found and found.key.dtype.kind in "fiu" and found.key.name != found.labels.name
    paired_by = used[0] if used and guessed else None
    return PairedFeatures(values, rows, names, used, matrix.id_columns, annotations, paired_by)


def _dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else values
