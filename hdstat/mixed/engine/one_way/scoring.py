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
    basis, limits = np.empty((count, size, size)), np.empty((count, 3, size))
    held, state = np.empty((count, size), dtype=bool), np.zeros((count, 5))
    active, accepted = np.ones(count, dtype=bool), np.empty(count, dtype=bool)
    line, work = np.empty((count, 2, size)), np.empty((2 * size + 4, size))
    at.theta[:], dof = space.on_diagonal, float(cells.weights[-1])
    point = at.theta, at.values, at.vectors
    for _ in range(_PATIENCE):
        space.project(active, *point)
        at.update(active)
        kernels.judge(active, at.deviance, dof, line, state, at.theta, accepted)
        space.fill_charts(accepted, *point, at.gradient, basis, limits)
        slopes = at.gradient, at.moments, at.curvatures, dof
        if not kernels.advance(
            active,
            accepted,
            *slopes,
            basis,
            limits,
            space.anchor,
            work,
            held,
            line,
            state,
            at.theta,
        ):
            break
    iterations = state[:, kernels.STEPS].astype(np.intp)
    converged = ~active & (iterations <= max_iter) & (at.values.max(axis=1) < LARGEST)
    return Optima(at, basis, limits, held, converged, iterations)
