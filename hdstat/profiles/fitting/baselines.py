"""The two earlier methods, which fit the level means by ordinary least squares."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hdstat.profiles.fitting.likelihood import Curves
from hdstat.profiles.fitting.mixture import Mixture
from hdstat.profiles.fitting.segments import Cuts, SegmentSums, as_rows, project, smoother


def spar(
    curves: Curves, fixed: Cuts, candidates: Sequence[int], cost: float
) -> tuple[Mixture, np.ndarray]:
    """Select cuts forwards. Return the slope, and what each level adds to its theoretical curve."""
    n_levels, n_points = curves.means.shape
    sums = SegmentSums(project(curves.means, curves.theory, curves.force), np.ones(n_levels))
    chosen, flags = as_rows(fixed, n_levels), np.eye(n_levels, dtype=bool)[list(candidates)]
    while True:
        # The present set comes first, so it wins a tie and ends the search.
        sets = np.vstack([chosen, chosen | flags])
        slopes, precision, squares = sums.regress(sets)
        n_coefficients = n_points * sets.sum(axis=1)
        criterion = curves.means.size * np.log(np.maximum(squares, 1e-300)) + cost * n_coefficients
        best = np.argmin(np.where(precision > 0, criterion, np.inf))
        if best == 0:
            break
        chosen = sets[best, None]
    variance = squares[0] / (curves.means.size - 1 - n_coefficients[0]) / precision[0]
    leftover = curves.means - slopes[0] * np.outer(curves.force, curves.theory)
    adjustments = smoother(chosen, np.ones(1), np.ones(n_levels)) @ leftover
    return Mixture(chosen, np.ones(1), slopes[:1], np.sqrt([variance])), adjustments


def mai_wang(curves: Curves) -> tuple[Mixture, np.ndarray]:
    """Subtract the first level's mean from the others, and regress; return as `spar`."""
    x = np.outer(curves.force[1:] - curves.force[0], curves.theory).ravel()
    y = (curves.means[1:] - curves.means[0]).ravel()
    slope = float(x @ y / (x @ x))
    variance = ((y - slope * x) ** 2).sum() / (len(y) - 1) / (x @ x)
    initial = curves.means[0] - slope * curves.force[0] * curves.theory
    n_levels = len(curves.force)
    return Mixture.single((0,), n_levels, slope, variance), np.tile(initial, (n_levels, 1))
