"""Shrink the features' variances towards a fitted prior (Smyth, 2004)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

_LEAST_EXCESS = 0.2  # of the log variances' variance; it caps the prior near 11 degrees of freedom
_TREND_FROM = 500  # features
_KNOTS = 6
_TRUSTED_DF = 20  # with fewer, ties among counts can make a variance tiny by chance


@dataclass(frozen=True)
class VariancePrior:
    """A scaled inverse chi-squared law, with a `scale` for each feature. A `df` of 0 is none."""

    scale: np.ndarray | float = 0.0
    df: float = 0.0

    @classmethod
    def of(cls, variances: np.ndarray, df: np.ndarray, trend: np.ndarray | None) -> VariancePrior:
        """Match the moments of the log variances, about a regression on the rows of `trend`."""
        varies = slice(None) if variances.all() else variances > 0
        counts = df[varies].astype(np.intp)
        half = np.arange(counts.min(), counts.max() + 1) / 2
        where = counts - counts.min()
        logs = np.log(variances[varies]) - (special.digamma(half) - np.log(half))[where]
        if len(logs) < 2:
            return cls()
        centre, used = np.full(len(df), logs.mean()), 1
        if trend is not None:
            rows, used = trend[:, varies], len(trend)
            centre += np.linalg.lstsq(rows @ rows.T, rows @ (logs - logs.mean()))[0] @ trend
        logs -= centre[varies]
        excess = logs @ logs / (len(logs) - used) - special.zeta(2, half)[where].mean()
        shape = _inverse_trigamma(max(excess, _LEAST_EXCESS))
        return cls(np.exp(centre + special.digamma(shape) - np.log(shape)), 2 * shape)

    def posterior(self, variances: np.ndarray, df: np.ndarray) -> np.ndarray:
        """Return the moderated variances. One that exceeds its `ceiling` is left unmoderated."""
        shrunk = (self.df * self.scale + df * variances) / (self.df + df)
        return np.where(shrunk > ceiling(variances, df), variances, shrunk)


def ceiling(variances: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Return upper confidence limits for the variances; infinite with few degrees of freedom.

    They keep the prior from inflating the variance of a feature that is in much smaller units.
    """
    most = df.max()
    trusted = (df >= _TRUSTED_DF) & (variances > 0)
    return np.where(trusted, variances * (most / special.chdtri(most, 1 - 1e-4)), np.inf)


def mean_trend(means: np.ndarray, variances: np.ndarray) -> np.ndarray | None:
    """Return a linear spline basis in the means' ranks, or None if the means vary too little."""
    if len(means) < _TREND_FROM or means.var() <= np.median(variances):
        return None
    marks = np.sort(means)[np.linspace(0, len(means) - 1, 101).astype(int)]
    place = np.interp(means, marks, np.linspace(0, _KNOTS - 1, len(marks)))
    return np.maximum(1 - np.abs(place - np.arange(_KNOTS)[:, None]), 0)


def _inverse_trigamma(target: float) -> float:
    x = 0.5 + 1 / target
    for _ in range(50):  # Newton's method on 1 / trigamma, which is nearly linear
        value = special.zeta(2, x)
        step = value * (value / target - 1) / (2 * special.zeta(3, x))
        x += step
        if abs(step) < 1e-10 * x:
            break
    return float(x)
