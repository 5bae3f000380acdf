"""Widen Z for random terms whose level changes within a correlated series.

Z is stored with one value for each row and variable. Multiplying by K, the inverse residual
covariance, combines rows of a series that belong to different levels. Each variable is therefore
split into several copies, called slots, so that K never combines two levels within one slot.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hdstat.core.checks import check_memory
from hdstat.core.data.labels import dense_codes
from hdstat.mixed.engine.rows import Rows, is_nested


class Widened(NamedTuple):
    """Z with each variable split into slots.

    Attributes
    ----------
    Z : ndarray
        Zero, except in the slot that holds the row's own level.
    reach : ndarray of int
        The column of the whole Z that each entry stands for.
    origin : ndarray of int
        The variable of ``rows.Z`` that each variable comes from.
    together : ndarray of bool
        Which pairs of variables belong to one slot.
    """

    Z: np.ndarray
    reach: np.ndarray
    origin: np.ndarray
    together: np.ndarray


def widen(rows: Rows, cols: np.ndarray, spans: list[slice], banded: bool) -> Widened | None:
    """Return Z by slots, or None if every series keeps to one level of every term.

    `banded` says that K joins only neighbouring rows.
    """
    series = rows.first.cumsum() - 1
    if all(is_nested(series, codes) for codes in rows.groups):
        return None
    values, reach = [], []
    origin: list[int] = []
    slots: list[int] = []
    for codes, span in zip(rows.groups, spans, strict=True):
        own, sources = _slots(series, codes, banded)
        for slot, source in enumerate(sources):
            values.append(rows.Z[span] * (own == slot))
            reach.append(cols[span].take(source, axis=1))
            origin += range(span.start, span.stop)
            slots += [len(values)] * (span.stop - span.start)
    return Widened(
        np.vstack(values), np.vstack(reach), np.array(origin), np.equal.outer(slots, slots)
    )


def _slots(series: np.ndarray, codes: np.ndarray, banded: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's slot, and for each slot and row, a row with the level that it holds."""
    n, width = len(codes), codes.max() + 1
    cell, keys = dense_codes(series * width + codes)
    own = cell - np.searchsorted(keys // width, series)
    count, row = own.max() + 1, np.arange(n)
    if banded and count > 3:  # K links a run of one level only to the runs before and after it
        own = np.cumsum(np.diff(codes, prepend=0) != 0) % 3
        sources = np.tile(row, (3, 1))
        linked = np.flatnonzero(series[1:] == series[:-1])
        sources[own[linked + 1], linked] = linked + 1
        sources[own[linked], linked + 1] = linked
        return own, sources
    check_memory(
        12 * n * count,
        f"A random term with {count:,} levels inside one correlated series",
        "Use hd.AR1, or hd.Exponential without a nugget, or split the series.",
    )
    table = np.tile(np.searchsorted(series, np.arange(series[-1] + 1)), (count, 1))
    table[own, series] = row
    return own, table[:, series]
