"""Find the samples of a sample sheet among the rows or the columns of a matrix.

Samples are matched by the labels that agree best, and every row of the sheet must then be found.
Row numbers never select a subset of samples, and are used only if the matrix has no other labels.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from hdstat.core.data.features.ids import are_bare_numbers, are_row_numbers, counts_rows
from hdstat.core.data.features.matrix import LabelledMatrix
from hdstat.core.data.labels import match_labels
from hdstat.core.data.table import Table, align
from hdstat.core.errors import InputError, listing


class LabelMatch(NamedTuple):
    """Where each of the sheet's labels `key` is among the `labels` along an `axis`, or -1."""

    axis: int
    key: pd.Index
    labels: pd.Index
    rows: np.ndarray

    @property
    def rank(self) -> tuple[bool, bool, bool, float]:
        """Prefer names, then columns of ids, then a shared heading, then the share that agrees."""
        hits = len(np.unique(self.rows[self.rows >= 0]))
        share = hits / (len(self.key) + len(self.labels) - hits)
        names = self.key.dtype.kind not in "fiu" and 2 * hits > len(self.key)
        heading = self.key.name is not None and self.key.name == self.labels.name
        headed = not (are_bare_numbers(self.key) or are_bare_numbers(self.labels))
        return names, headed and (heading or (share > 0.5 and self.axis == 0)), heading, share


def _agrees_by_chance(key: pd.Index, labels: pd.Index, other_side: int) -> bool:
    """Tell whether numbers, such as ages, might be found in `labels` without being ids."""
    if key.dtype.kind not in "fiu" or (key.name is not None and key.name == labels.name):
        return False
    return bool(
        are_row_numbers(key, len(labels))
        or other_side == len(key) != len(labels)
        or (labels[:3].tolist() == ["0", "1", "2"] and len(key) != len(labels))
        or (key.min() <= len(labels) and 2 * len(key) <= len(labels))
    )


def _matches(matrix: LabelledMatrix, axis: int, keys: Sequence[pd.Index]) -> Iterator[LabelMatch]:
    for labels in matrix.labels[axis]:
        usable = [key for key in keys if not _agrees_by_chance(key, labels, matrix.shape[1 - axis])]
        wanted = [label for key in usable for label in key.tolist()]
        found = match_labels(wanted, labels.tolist()).reshape(-1, len(keys[0])) if wanted else ()
        for key, rows in zip(usable, found, strict=True):
            if key.equals(labels):  # in the same order they may repeat
                yield LabelMatch(axis, key, labels, np.arange(len(key)))
            elif (rows >= 0).any():
                yield LabelMatch(axis, key, labels, rows)


def best_match(matrix: LabelledMatrix, keys: list[pd.Index], n: int) -> LabelMatch | None:
    """Return the labels that agree best, and refuse a tie between different pairings."""
    found: list[LabelMatch] = []
    for axis in matrix.axes if keys else ():
        # Skip an axis that is far longer than the sheet, if the other has just the sheet's length.
        if matrix.shape[1 - axis] != n or matrix.shape[axis] <= 100 * n or len(matrix.axes) == 1:
            found += _matches(matrix, axis, keys)
    if not found:
        return None
    best = max(found, key=lambda match: match.rank)
    if are_bare_numbers(best.labels):  # row numbers may agree where the ids do not
        own = [labels for labels in matrix.labels[best.axis] if not are_bare_numbers(labels)]
        for key, labels in product(keys, own):
            if key.name == labels.name and labels.name in matrix.id_columns:
                rows = match_labels(key.tolist(), labels.tolist())
                return LabelMatch(best.axis, key, labels, rows)
    for rival in found if best.key is not keys[0] or best.key.name is not None else ():
        tied = rival.rank == best.rank and rival.axis == best.axis
        if tied and (best.rows >= 0).all() and not np.array_equal(rival.rows, best.rows):
            raise InputError(
                f"Both {best.key.name!r} and {rival.key.name!r} could name the samples, and they "
                "pair them differently. Give the ids the same heading in both tables."
            )
    return best


def every_sample(match: LabelMatch, name: str) -> np.ndarray:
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


def without_match(
    matrix: LabelledMatrix, sheet: Table, keys: list[pd.Index], name: str
) -> tuple[int, np.ndarray]:
    """Return the samples' axis and positions when no labels agree; refuse conflicting labels."""
    n = len(sheet)
    axis = next((axis for axis in matrix.axes if matrix.shape[axis] == n), None)
    if axis is None:
        raise InputError(
            f"{name} is {matrix.shape[0]:,} x {matrix.shape[1]:,}, but the data has {n:,} "
            "samples, and no labels pair them. Give it one row, or one column, for each sample, "
            "or give both the samples' ids in a column or a named index."
        )
    labels, index = matrix.labels[axis], matrix.header if axis else matrix.index
    columns = [key for key in keys if key.name in sheet.names]
    columns = [key for key in columns if key.is_unique or key.dtype.kind == "O"]
    for own, key in product(filter(counts_rows, matrix.row_names if axis == 0 else ()), columns):
        if key.dtype.kind in "iu" and not key.equals(own) and key.sort_values().equals(own):
            raise InputError(
                f"The column of {name} without a header may number its rows, or hold the ids in "
                f"{key.name!r}, which has them in another order. Name it {key.name!r}, or drop it."
            )
    if labels and (columns or (sheet.labelled and labels[0] is not index)):
        key = (columns or keys)[0]
        same_index = labels[0] is index and sheet.labelled and sheet.index.equals(index)
        if same_index or key.equals(labels[0]):  # such as the row numbers of one saved file
            return axis, np.arange(n)
        column = f", read from {labels[0].name!r}" if labels[0].name in matrix.id_columns else ""
        raise InputError(
            f"The samples of {name} ({listing(labels[0].tolist(), 3)}{column}) cannot be matched "
            f"by label to those of the data ({listing(key.tolist(), 3)}). Give both the same "
            f"ids, or pass the values of {name} as a plain array to pair them by position."
        )
    if sheet.labelled and index is not None:
        return axis, align(sheet.index, pd.Series(np.arange(n), index), name).to_numpy()
    return axis, np.arange(n)
