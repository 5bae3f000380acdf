"""Use the profiles' mean heights to estimate the slope, when the shape is nearly flat."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hdstat.core.hypotheses import t_quantile
from hdstat.profiles.fitting.mixture import Mixture

_FLAT = 0.1


def is_flat(theory: np.ndarray) -> bool:
    """Tell whether a shape's standard deviation is under a tenth of its height."""
    return bool(theory.std() < _FLAT * abs(theory.mean()))


def with_heights(mixture: Mixture, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Mixture:
    """Pool each set's slope with that of the levels' heights `y` on `x`, within its segments.

    `weights` are the heights' precisions. They are scaled down for a set whose residuals are larger
    than they imply, but are never scaled up.
    """
    size, rough = len(mixture.sets), (weights * x) @ y / ((weights * x) @ x)
    y = y - rough * x  # reduces rounding error
    xx, xy, yy, mean_x, mean_y = np.zeros((5, size))
    # Until the first cut, the mean height is known to be zero, as if its weight were infinite.
    mass = np.full(size, 1e200)
    for k, weight in enumerate(weights):
        mass[mixture.sets[:, k]] = 0
        dx, dy, share = x[k] - mean_x, y[k] - mean_y, weight / (mass + weight)
        xx, xy, yy = np.array([xx, xy, yy]) + mass * share * np.array([dx * dx, dx * dy, dy * dy])
        mean_x, mean_y, mass = mean_x + share * dx, mean_y + share * dy, mass + weight
    df, slope = len(x) - mixture.sets.sum(axis=1) - 1, xy / np.maximum(xx, 1e-300)
    scale = np.maximum((yy - slope * xy) / np.maximum(df, 1), 1)
    # The mixture's components are normal, so the variance is inflated to match a 95% t interval.
    scale *= (t_quantile(0.05, np.maximum(df, 1)) / t_quantile(0.05, np.inf)) ** 2
    gained, own = (df > 0) * xx / scale, mixture.errors**-2
    slopes = (own * mixture.slopes + gained * (rough + slope)) / (own + gained)
    return replace(mixture, slopes=slopes, errors=(own + gained) ** -0.5)
