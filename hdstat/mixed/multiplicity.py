"""Adjust pairwise comparisons of k means for their number."""

from __future__ import annotations

import numpy as np
from scipy import interpolate, special

from hdstat.core.hypotheses import t_pvalue, t_quantile

ADJUSTMENTS = ("tukey", "bonferroni", "none")


def adjusted(
    method: str, t: np.ndarray, df: np.ndarray, k: int, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the p-values, and the half-widths of simultaneous intervals in standard errors."""
    pairs = 1 if method == "none" else k * (k - 1) // 2
    pvalues, widest = t_pvalue(t, df), t_quantile(alpha / pairs, df)
    bonferroni = np.minimum(pvalues * pairs, 1.0)
    if method != "tukey" or pairs == 1:
        return bonferroni, widest
    tail = _Tukey(k, df)
    low, high = t_quantile(alpha, df), widest
    for _ in range(32):
        middle = np.sqrt(low * high)
        beyond = tail(middle) > alpha
        low, high = np.where(beyond, middle, low), np.where(beyond, high, middle)
    return np.clip(tail(np.abs(t)), pvalues, bonferroni), high


class _Tukey:
    """The chance that the largest of the pairwise t statistics exceeds a value.

    scipy's studentized_range integrates afresh for each value, which for 20 means takes a minute.
    """

    def __init__(self, k: int, df: np.ndarray) -> None:
        z, span = np.linspace(-9, 22, 500)[:, None], np.linspace(0, 24, 400)
        below = special.log_ndtr(z)
        # Given that the largest is z, some other of the k falls more than `span` below it.
        miss = np.minimum(np.exp(special.log_ndtr(z - span) - below), 1 - 1e-16)
        density = k * np.exp((k - 1) * below - z**2 / 2) / np.sqrt(2 * np.pi)
        tail = np.trapezoid(-density * np.expm1((k - 1) * np.log1p(-miss)), z, axis=0)
        self._log_tail = interpolate.CubicSpline(span, np.log(tail))
        # Nodes for the estimated standard deviation, even in the normal score of its distribution.
        score = np.linspace(-8, 6, 113)
        half = np.minimum(df, 1e9)[:, None] / 2
        self._sd = np.sqrt(special.gammaincinv(half, special.ndtr(score)) / half)
        self._weights = np.exp(-(score**2) / 2) / np.exp(-(score**2) / 2).sum()

    def __call__(self, t: np.ndarray) -> np.ndarray:
        span = np.minimum(np.sqrt(2) * t[:, None] * self._sd, 24)
        return np.exp(self._log_tail(span)) @ self._weights
