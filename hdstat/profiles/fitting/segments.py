"""Least squares on level means, when cuts divide the levels into segments with free curves."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

Cuts = tuple[int, ...]


class Shapes(NamedTuple):
    """Level means, split into components along the theoretical curve and orthogonal to it.

    Attributes
    ----------
    expected, along : ndarray
        Each level's coordinate along that curve: in theory for a slope of 1, and as observed.
    distance : ndarray
        Squared distances across it, between the zero curve, which comes first, and the levels.
    """

    expected: np.ndarray
    along: np.ndarray
    distance: np.ndarray


def project(means: np.ndarray, theory: np.ndarray, force: np.ndarray) -> Shapes:
    """Reduce level means to `Shapes`."""
    length = np.linalg.norm(theory)
    along = means @ theory / length
    across = np.zeros((len(means) + 1, len(theory)))
    across[1:] = means - along[:, None] * (theory / length)
    across -= across[1:].mean(axis=0)  # reduces rounding error if initial bending is large
    products = across @ across.T
    squares = products.diagonal()
    return Shapes(length * force, along, squares + squares[:, None] - 2 * products)


def identified(cuts: Cuts, force: np.ndarray) -> bool:
    """Tell whether the force changes within a segment, or is not zero before the first cut."""
    changes = np.diff(force, prepend=0) != 0
    changes[list(cuts)] = False
    return bool(changes.any())


def as_rows(cuts: Cuts, n_levels: int) -> np.ndarray:
    """Return one set of cuts in the form that holds many: a row of flags for each set."""
    return np.isin(np.arange(n_levels), cuts)[None]


def spans(sets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List the segments of many sets, by set, start and stop, as `SegmentSums` indexes them."""
    edges = np.ones((len(sets), sets.shape[1] + 2), dtype=bool)
    edges[:, 1:-1] = sets
    row, place = np.nonzero(edges)
    inner = place[1:] > 0
    return row[1:][inner], place[:-1][inner], place[1:][inner] - 1


class SegmentSums:
    """Weighted sums of squares and products within every possible segment.

    Index 0 stands for the zero curve, which is known exactly, and index k + 1 for level k. So
    ``table[:, h + 1, m]`` covers the segment from cut h to cut m, and ``table[:, 0, m]`` the
    levels before a first cut m, which have no curve of their own.
    """

    def __init__(self, shapes: Shapes, weights: np.ndarray) -> None:
        x, y, weights = (np.r_[0, v] for v in (shapes.expected, shapes.along, weights))
        dx, dy = x - x[:, None], y - y[:, None]
        pairs = np.array([dx * dx, dx * dy, dy * dy + shapes.distance])
        # Sums of pairwise differences need no centring, so they avoid cancellation error.
        inside = np.triu(pairs * np.outer(weights, weights))
        inside = inside[:, ::-1].cumsum(axis=1)[:, ::-1].cumsum(axis=2)
        totals = _totals(weights)
        self.table = np.divide(inside, totals, out=np.zeros_like(inside), where=totals > 0)
        self.table[:, 0] = (pairs[:, 0] * weights).cumsum(axis=1)

    def regress(self, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each set's slope, its precision (0 if unidentified) and the residual squares."""
        row, start, stop = spans(sets)
        xx, xy, yy = (np.bincount(row, part[start, stop]) for part in self.table)
        slope = np.divide(xy, xx, out=np.zeros_like(xx), where=xx > 0)
        return slope, xx, yy - slope * xy


def _totals(weights: np.ndarray) -> np.ndarray:
    return np.triu(np.tile(weights, (len(weights), 1))).cumsum(axis=1)


def smoother(sets: np.ndarray, shares: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the matrix that gives each level its segment's mean, summed over sets by `shares`."""
    size = len(weights) + 1
    row, start, stop = spans(sets)
    mass = np.bincount(start * size + stop, shares[row], size * size).reshape(size, size)[1:, 1:]
    totals = _totals(weights)
    mass = np.divide(mass, totals, out=np.zeros_like(mass), where=totals > 0)
    # Levels k <= l lie together in each segment that starts by k and stops at l or later.
    together = np.triu(mass.cumsum(axis=0)[:, ::-1].cumsum(axis=1)[:, ::-1])
    return (together + np.triu(together, 1).T) * weights
