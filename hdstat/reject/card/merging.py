"""Join neighbouring cells of nearly the same effect, so that a person can read the card."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import optimize, sparse

from hdstat.reject.card.prior import Layout
from hdstat.reject.cells import Cells

MOST_BINS = 10

_CHEAP = 0.25  # a join that adds less than this to the deviance is always made
_TINY = 1e-9


def pooled_violators(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the block of each value in the weighted isotonic regression of `values`."""
    blocks = optimize.isotonic_regression(values, weights=weights + _TINY).blocks
    return np.repeat(np.arange(len(blocks) - 1), np.diff(blocks))


def _join(values: np.ndarray, weights: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Merge the adjacent blocks that add least to the deviance, and renumber the blocks."""
    h = np.bincount(block, weights).tolist()
    mean, size = (np.bincount(block, weights * values) / h).tolist(), np.bincount(block).tolist()

    def cost(i: int) -> float:
        return h[i] * h[i + 1] / (h[i] + h[i + 1]) * (mean[i] - mean[i + 1]) ** 2

    costs = list(map(cost, range(len(h) - 1)))
    while costs and (min(costs) < _CHEAP or len(h) > MOST_BINS):
        i = costs.index(min(costs))
        mean[i] += (mean.pop(i + 1) - mean[i]) * h[i + 1] / (h[i] + h[i + 1])
        h[i] += h.pop(i + 1)
        size[i] += size.pop(i + 1)
        del costs[i]
        for k in range(max(i - 1, 0), min(i + 1, len(costs))):
            costs[k] = cost(k)
    return np.repeat(np.arange(len(size)), size)


def merger(layout: Layout, beta: np.ndarray, information: np.ndarray) -> sparse.csr_array:
    """Return the linear map from smooth coefficients to those of the merged card.

    Each feature is centred on the fitted rows, so a cell that none of them is in scores 0.
    """
    blocks, centres = [np.eye(len(layout.means))], np.zeros(len(beta))
    for cells, span, counts in layout.features:
        k, sign = cells.ordinary, layout.monotone.get(cells.column)
        values, weights = beta[span][:k], information[span][:k] + _TINY
        order = np.arange(k) if cells.numeric else np.argsort(values, kind="stable")
        block = pooled_violators(sign * values, weights) if sign else np.arange(k)
        if k and cells.column not in layout.given:
            block[order] = _join(values[order], weights[order], block)
        same, own = (block[:, None] == block) * weights, np.eye(cells.size)
        own[:k, :k] = same / same.sum(axis=1, keepdims=True)
        if layout.intercept is not None:
            centres[span] = counts @ own / counts.sum()
            own -= centres[span]
            own[k:][counts[k:] == 0] = 0
        blocks.append(own)
    found = sparse.csr_array(sparse.block_diag([sparse.csr_array(block) for block in blocks]))
    if (at := layout.intercept) is None:
        return found
    place = np.full(len(beta), at), np.arange(len(beta))
    return found + sparse.csr_array((centres / layout.means[at], place), found.shape)


def coarsened(cells: Cells, effects: np.ndarray) -> tuple[Cells, np.ndarray]:
    """Merge cells with equal rows of `effects`. Also return each old cell's new index."""
    k, own = cells.ordinary, effects[: cells.ordinary]
    if cells.groups is None:
        changes = (own[1:] != own[:-1]).any(axis=1)
        new = replace(cells, edges=tuple(np.compress(changes, cells.edges).tolist()))
        place = np.r_[0, np.cumsum(changes)]
    else:
        place = np.unique(own, axis=0, return_inverse=True)[1].ravel()
        members = (np.flatnonzero(place == i) for i in range(place.max(initial=-1) + 1))
        groups = (tuple(level for i in at for level in cells.groups[i]) for at in members)
        new = replace(cells, groups=tuple(groups))
    return new, np.r_[place, new.ordinary + np.arange(cells.size - k)].astype(np.intp)
