"""Minimise many responses' deviances side by side: by Fisher scoring, and then by Newton steps.

A response for which this does not converge is left to the general search in `engine.newton`.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from hdstat.mixed.engine import newton_kernels as kernels
from hdstat.mixed.engine.one_way.cells import LARGEST, Cells, Evaluations

_PATIENCE = 40  # the most evaluations of the deviance
_FEW_GROUPS = 16  # with fewer, random slopes may give the likelihood several peaks


class Optima(NamedTuple):
    """Where the searches ended: the fields of `DevianceOptimum` and its `Chart`, a row for each."""

    at: Evaluations
    basis: np.ndarray
    limits: np.ndarray
    held: np.ndarray
    converged: np.ndarray
    iterations: np.ndarray


def minimise_each(cells: Cells, max_iter: int) -> Optima:
    """Find each response's lowest deviance, from several starts if the groups are few."""
    space, q, count = cells.space, cells.space.width, len(cells.within)
    if q == 1 or space.levels[0] >= _FEW_GROUPS:
        return _descend(cells, space.on_diagonal, max_iter)
    # Variances over the residual one: all equal to it, all small, all large, and each large alone.
    sizes = np.vstack([np.outer([1, 1e-2, 1e2], np.ones(q)), 1e-2 + 10 * np.eye(q)])
    starts, copies = sizes[:, space.row] * space.on_diagonal, copy.copy(cells)
    copies.blocks, copies.within = (a.repeat(len(starts), 0) for a in (cells.blocks, cells.within))
    found = _descend(copies, np.tile(starts, (count, 1)), max_iter)
    heights = np.where(found.converged, found.at.deviance, np.inf).reshape(count, -1)
    # Starts that reach the same peak differ by rounding; the first of them is kept.
    lowest = (heights <= heights.min(axis=1, keepdims=True) + 1e-6).argmax(axis=1)
    # If the first start fails, there may be no maximum. Keep that failure for the general search.
    rows = np.arange(count) * len(starts) + lowest * np.isfinite(heights[:, 0])
    return Optima(found.at.take(rows, cells), *(field[rows] for field in found[1:]))


def _descend(cells: Cells, start: np.ndarray, max_iter: int) -> Optima:
    space, at = cells.space, Evaluations(cells)
    count, size = at.theta.shape
    basis, limits = np.zeros((count, size, size)), np.zeros((count, 3, size))
    held, state = np.zeros((count, size), dtype=bool), np.zeros((count, 5))
    active, accepted = np.ones(count, dtype=bool), np.empty(count, dtype=bool)
    steps, origin, work = (
        np.zeros((count, size)),
        np.zeros((count, size)),
        np.empty((size + 2, size)),
    )
    slopes, dof = np.empty((count, 2, size)), float(cells.weights[-1])
    at.theta[:], state[:, kernels.HEIGHT] = start, np.inf
    point = at.theta, at.values, at.vectors
    for _ in range(_PATIENCE):
        space.project(active, *point)
        at.update(active)
        kernels.judge(active, at.deviance, dof, state, accepted)
        np.copyto(origin, at.theta, where=accepted[:, None])
        space.fill_charts(accepted, *point, at.gradient, basis, limits)
        slopes[:, 0], slopes[:, 1] = at.gradient, at.gradient / -dof - at.moments[..., -1, -1]
        curvatures = basis.mT[:, None] @ at.curvatures[:, :2] @ basis[:, None]
        kernels.advance(
            active,
            accepted,
            slopes @ basis,
            curvatures,
            limits,
            space.anchor,
            work,
            held,
            steps,
            state,
        )
        if not np.count_nonzero(active):
            break
        lengths = state[:, kernels.LENGTH, None] * state[:, kernels.SCALE, None]
        np.add(origin, lengths * np.vecdot(basis, steps[:, None]), at.theta, where=active[:, None])
    iterations = state[:, kernels.TRIALS].astype(np.intp) - 1
    converged = ~active & (iterations <= max_iter) & (at.values.max(axis=1) < LARGEST)
    return Optima(at, basis, limits, held, converged, iterations)
