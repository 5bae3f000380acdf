"""Minimise many responses' deviances side by side: by Fisher scoring, and then by Newton steps.

A response that this does not settle is left to the general search in `engine.newton`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hdstat.mixed.engine import newton_kernels as kernels
from hdstat.mixed.engine.one_way.cells import LARGEST, Cells, Evaluations

_PATIENCE = 40  # evaluations


class Optima(NamedTuple):
    """Where the searches ended: the fields of `DevianceOptimum` and its `Chart`, a row for each."""

    at: Evaluations
    basis: np.ndarray
    limits: np.ndarray
    held: np.ndarray
    converged: np.ndarray
    iterations: np.ndarray


def minimise_each(cells: Cells, max_iter: int) -> Optima:
    """Search from random effects that are as large as the residuals."""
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
    at.theta[:], state[:, kernels.HEIGHT] = space.on_diagonal, np.inf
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
