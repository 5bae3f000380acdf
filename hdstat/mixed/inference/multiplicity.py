"""Adjust comparisons among k means for their number."""

from __future__ import annotations

import numpy as np
from scipy import interpolate, special

from hdstat.core.hypotheses import t_pvalue, t_quantile

_KNOTS = 200
_SCORES = np.linspace(-8, 6, 113)


def adjusted(
    method: str, t: np.ndarray, df: np.ndarray, k: int, pairs: int, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the p-values, and the half-widths of simultaneous intervals in standard errors."""
    pairs = 1 if method == "none" else pairs
    pvalues = t_pvalue(t, df)
    bonferroni = np.minimum(pvalues * pairs, 1.0)
    if method == "sidak":
        sidak = -np.expm1(special.xlog1py(pairs, -pvalues))
        return sidak, t_quantile(-np.expm1(np.log1p(-alpha) / pairs), df)
    if method != "tukey" or pairs == 1:
        return bonferroni, t_quantile(alpha / pairs, df)
    df = np.fmin(df, 1e9)
    tail, knots = _Tukey(k), np.unique(df)
    # All that depends on df is smooth in its logarithm, so many values need only a grid.
    gridded = len(knots) > _KNOTS and knots[0] > 1
    if gridded:
        knots = np.geomspace(knots[0] / 1.01, knots[-1] * 1.01, _KNOTS)
    sd, low, high = _sd_nodes(knots), t_quantile(alpha, knots), t_quantile(alpha / pairs, knots)
    for _ in range(32):
        middle = np.sqrt(low * high)
        beyond = tail(middle, sd) > alpha
        low, high = np.where(beyond, middle, low), np.where(beyond, high, middle)
    both = np.column_stack([high, sd])
    if gridded:
        both = np.exp(interpolate.CubicSpline(np.log(knots), np.log(both))(np.log(df)))
    else:
        both = both[np.searchsorted(knots, df)]
    return np.clip(tail(np.abs(t), both[:, 1:]), pvalues, bonferroni), both[:, 0]


def _sd_nodes(df: np.ndarray) -> np.ndarray:
    """Return quantiles of an estimated standard deviation, at the normal `_SCORES`."""
    half = df[:, None] / 2
    return np.sqrt(special.gammaincinv(half, special.ndtr(_SCORES)) / half)


class _Tukey:
    """The chance that the largest of the pairwise t statistics exceeds a value.

    scipy's studentized_range integrates afresh for each value, which for 20 means takes a minute.
    """

    def __init__(self, k: int) -> None:
        z, span = np.linspace(-9, 22, 500)[:, None], np.linspace(0, 24, 400)
        below = special.log_ndtr(z)
        # Given that the largest is z, some other of the k falls more than `span` below it.
        miss = np.minimum(np.exp(special.log_ndtr(z - span) - below), 1 - 1e-16)
        density = k * np.exp((k - 1) * below - z**2 / 2) / np.sqrt(2 * np.pi)
        tail = np.trapezoid(-density * np.expm1((k - 1) * np.log1p(-miss)), z, axis=0)
        self._log_tail = interpolate.CubicSpline(span, np.log(tail))
        self._weights = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()

    def __call__(self, t: np.ndarray, sd: np.ndarray) -> np.ndarray:
        span = np.minimum(np.sqrt(2) * t[:, None] * sd, 24)
        return np.exp(self._log_tail(span)) @ self._weights
