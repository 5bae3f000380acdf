"""Use the profiles' mean heights to estimate the slope, when the shape is nearly flat."""

from __future__ import annotations

import numpy as np
from scipy import special

from hdstat.profiles.fitting.mixture import Mixture
from hdstat.profiles.fitting.segments import identified

_FLAT = 0.1
# The prior's grid for the level variance, relative to a preliminary variance of the heights.
_LEVEL_VARIANCES = 2.0 ** np.arange(-14, 3)
# The prior's grid for the variance of a shift in height, relative to that of a level's height.
_SHIFT_VARIANCES = 4.0 ** np.arange(1, 7)


def is_flat(theory: np.ndarray) -> bool:
    """Tell whether a shape's standard deviation is under a tenth of its height."""
    return bool(theory.std() < _FLAT * abs(theory.mean()))


def add_height_shifts(mixture: Mixture, force: np.ndarray) -> Mixture:
    """Add the sets that extend the likeliest one by a shift that moves only the heights.

    The shapes say nothing about such a shift, so it gets a prior probability of one half, spread
    over the steps, and leaves the slope from the shapes as it is.
    """
    best = mixture.weights.argmax()
    steps = np.flatnonzero(~mixture.sets[best, 1:]) + 1
    sets = mixture.sets[best] | np.eye(len(force), dtype=bool)[steps]
    sets = sets[[identified(tuple(np.flatnonzero(row)), force) for row in sets]]
    rows = np.r_[np.arange(len(mixture.sets)), np.full(len(sets), best)]
    weights = np.r_[mixture.weights, np.ones(len(sets)) / max(len(sets), 1)]
    sets = np.vstack([mixture.sets, sets])
    return Mixture(sets, weights / weights.sum(), mixture.slopes[rows], mixture.errors[rows])


def with_heights(
    mixture: Mixture, x: np.ndarray, y: np.ndarray, noise: np.ndarray, level: float
) -> Mixture:
    """Update each set's probability and slope by the regression of the levels' heights `y` on `x`.

    `noise` is the variance of each height apart from the level effect, and `level` a preliminary
    variance of that effect. A shift that the shapes missed inflates `level`, so the likelihood is
    averaged over a grid that reaches far below it.
    """
    from hdstat.profiles.fitting.averaging_kernels import STATE_ROWS, eliminate_along

    # Without initial bending, an extra step leads from zero to the first level.
    first, scale = int(mixture.sets[0, 0]), level + noise.mean()
    sets, rough = np.ascontiguousarray(mixture.sets[:, first:]), mixture.median
    dx, dy = (np.diff(np.r_[0, v][first:]) / np.sqrt(scale) for v in (x, y - rough * x))
    unit = np.abs(dx).max()
    levels, shifts = (grid.ravel() for grid in np.meshgrid(_LEVEL_VARIANCES, _SHIFT_VARIANCES))
    variances = np.vstack([0 * levels, noise[:, None] / scale + levels])[first:]
    priors, state = np.zeros((4, len(levels))), np.zeros((len(dx) + 1, STATE_ROWS, len(levels)))
    priors[0], state[0, 1] = shifts * (noise.mean() / scale + levels), 1.0
    work, out = np.empty((4, len(levels))), np.empty((4, len(sets)))
    eliminate_along(sets, variances, dy, dx / unit, priors, state, work, out)
    gap, added, own = rough + out[1] / unit - mixture.slopes, out[2] / unit**2, mixture.errors**2
    total = added + own
    # A set is also less likely if the slopes from its heights and from its shapes disagree.
    logs = np.log(mixture.weights) + out[0] - (np.log(total) + gap**2 / total) / 2
    slopes, errors = mixture.slopes + gap * own / total, np.sqrt(own * added / total)
    return Mixture(mixture.sets, special.softmax(logs), slopes, errors)
