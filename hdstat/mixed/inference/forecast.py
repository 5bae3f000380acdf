"""The weights with which a series' fitted residuals predict a new one: forecasts and kriging."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from hdstat.mixed.correlation import DistanceCorrelation
from hdstat.mixed.engine.correlated.blocks import factoriser
from hdstat.mixed.engine.likelihood import Deviance
from hdstat.mixed.engine.rows import Rows, stable_order
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.inference.new_rows import Places

ENTRIES = 2**20  # the most entries of a working matrix
_SAME = 1e-9  # rows closer than this many typical spacings share a time or place


class Forecast(NamedTuple):
    """Some new rows' residuals, regressed on the fitted ones.

    Attributes
    ----------
    rows : ndarray of int
    weights : sparse matrix
        A row for each, and a column for each of the engine's rows.
    explained : ndarray
        The part of each one's variance, over sigma2, that the regression explains.
    first : ndarray of int
        The engine's first row of each one's series.
    """

    rows: np.ndarray
    weights: sparse.csr_array
    explained: np.ndarray
    first: np.ndarray


def forecasts(
    layout: Layout, at: Deviance, places: Places, scale: np.ndarray
) -> Iterator[Forecast]:
    """Regress the new rows that lie in a fitted series, at a time that was not fitted.

    `scale` is their residual standard deviation over sigma; where it is NaN, the series' mean is
    taken. Series are independent, so one solve serves a new row from each.
    """
    fitted, theta = at.system.rows, at.point.theta[layout.space.correlation]
    starts = np.flatnonzero(fitted.first)
    lengths = np.diff(starts, append=len(fitted))
    sd = np.broadcast_to(at.residual.sd, len(fitted))
    if np.isnan(scale).any():
        typical = np.add.reduceat(layout.sort(layout.restore(sd)), starts) / lengths
        scale = np.where(np.isnan(scale), typical[places.series], scale)
    new = np.flatnonzero((places.series >= 0) & ~_were_fitted(fitted, places))
    new = new[stable_order(places.series[new])]
    series = places.series[new]
    counts = np.bincount(series, minlength=len(starts))
    turn, low, active = np.arange(len(new)) - (counts.cumsum() - counts)[series], 0, None
    while low < counts.max():
        if active is None or (counts[active] <= low).any():
            active = np.flatnonzero(counts > low)
            index = _ranges(starts[active], lengths[active])
            part = fitted[index]
            blocks = factoriser(layout.structure, part.first, part.time, part.share, part.coords)(
                theta
            )
        high = low + max(1, min(ENTRIES // len(index), max(low, counts[active].min() - low)))
        chosen = np.flatnonzero((turn >= low) & (turn < high))
        rows, own = new[chosen], series[chosen]
        size = lengths[own]
        columns, edges = _ranges(np.searchsorted(index, starts[own]), size), size.cumsum() - size
        c = _correlations(layout, theta, part, columns, places.where[:, rows].repeat(size, axis=1))
        c[np.isnan(np.add.reduceat(c, edges)).repeat(size)] = 0.0
        cells, right = (
            ((turn[chosen] - low).repeat(size), columns),
            np.zeros((high - low, len(index))),
        )
        right[cells] = c
        a, columns = blocks.solve(right)[cells], index[columns]
        entries = a * scale[rows].repeat(size) / sd[columns], columns, np.append(edges, len(a))
        weights = sparse.csr_array(entries, (len(rows), len(fitted)))
        yield Forecast(rows, weights, np.add.reduceat(a * c, edges) * scale[rows] ** 2, starts[own])
        low = high


def _were_fitted(fitted: Rows, places: Places) -> np.ndarray:
    """Mark the rows at a fitted time or place, which need no pass over their series."""
    where = fitted.time[None] if fitted.coords is None else fitted.coords
    known = pd.MultiIndex.from_arrays([fitted.first.cumsum() - 1, *where])
    return pd.MultiIndex.from_arrays([places.series, *places.where]).isin(known)


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return (starts - lengths.cumsum() + lengths).repeat(lengths) + np.arange(lengths.sum())


def _correlations(
    layout: Layout, theta: np.ndarray, fitted: Rows, index: np.ndarray, where: np.ndarray
) -> np.ndarray:
    """Correlate fitted rows with new ones, pair by pair; NaN where the two share a place."""
    structure = layout.structure
    assert structure
    if fitted.coords is not None and isinstance(structure, DistanceCorrelation):
        distance = np.linalg.norm(fitted.coords[:, index] - where, axis=0)
        values = structure.at(theta, distance)[0]
    else:
        distance = np.abs(fitted.time[index] - where[0])
        values = structure.between(theta, fitted.time[index], where[0])
    return np.where(distance < _SAME, np.nan, values)
