"""Adjust tests and intervals for multiple comparisons among k means."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import interpolate, special

from hdstat.core.checks import check_memory
from hdstat.core.hypotheses import t_pvalue, t_quantile

_KNOTS = 200
_SCORES = np.linspace(-8, 6, 113)


def adjusted(
    method: str,
    t: np.ndarray,
    df: np.ndarray,
    k: int,
    alpha: float,
    side: int = 0,
    cov: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return one family's p-values, and the critical values of its simultaneous intervals.

    Tukey's method needs the number of means `k`, and Dunnett's the estimates' covariance `cov`.
    `side` is 1 or -1 for a one-sided test against larger or smaller values.
    """
    count = {"none": 1, "tukey": k * (k - 1) // 2}.get(method, len(t))
    pvalues = special.stdtr(df, -side * t) if side else t_pvalue(t, df)

    def reach(level: float) -> np.ndarray:
        return -special.stdtrit(np.fmin(df, 1e12), level) if side else t_quantile(level, df)

    bonferroni = np.minimum(pvalues * count, 1.0)
    if method in ("bonferroni", "none") or count == 1:
        return bonferroni, reach(alpha / count)
    if method == "sidak":
        return -np.expm1(special.xlog1py(count, -pvalues)), reach(
            -np.expm1(np.log1p(-alpha) / count)
        )
    if method == "holm":  # a stepwise test has no intervals of its own
        from statsmodels.stats.multitest import multipletests

        return multipletests(pvalues, method="holm")[1], reach(alpha / count)
    if cov is None:
        found, half = _tukey(t, df, k, alpha)
    else:
        tail, df = _Largest(cov, side), np.fmin(df, 1e9)
        found = tail(side * t if side else np.abs(t), df)
        half = _bisect(lambda x: tail(x, df) > alpha, reach(alpha), reach(alpha / count))
    return np.clip(found, pvalues, bonferroni), half


def _bisect(short: Callable[..., np.ndarray], low: np.ndarray, high: np.ndarray) -> np.ndarray:
    for _ in range(32):
        middle = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)
        rises = short(middle)
        low, high = np.where(rises, middle, low), np.where(rises, high, middle)
    return high


class _Largest:
    """The chance that the largest of correlated t statistics exceeds a value.

    A multivariate t vector is a direction times a length whose square is F. The length is
    integrated exactly, and the direction over one fixed quasi-random set, so that all values and
    degrees of freedom share the work. scipy's multivariate_t would start afresh for each.
    """

    def __init__(self, cov: np.ndarray, side: int) -> None:
        from scipy.stats import qmc

        check_memory(50 * len(cov) ** 2, "Dunnett's adjustment", "Use 'tukey' or 'holm'.")
        unit = np.sqrt(np.maximum(cov.diagonal(), 1e-300))
        values, vectors = np.linalg.eigh(cov / unit / unit[:, None])
        root = (vectors * np.sqrt(np.abs(values)))[:, values > 1e-10][:, ::-1]
        self.rank = root.shape[1]
        points, parts = qmc.Sobol(self.rank, seed=0), []
        for _ in range(16):
            z = special.ndtri(np.clip(points.random(4096), 1e-12, 1 - 1e-12))
            loads = root @ (z / np.linalg.norm(z, axis=1, keepdims=True)).T
            high, low = loads.max(axis=0), -loads.min(axis=0)
            parts += [high, low] if side else [np.maximum(high, low)]
        largest = np.concatenate(parts)
        bins = np.floor(largest * 400).astype(np.intp) + 401
        counts = np.bincount(bins)
        self.loads = np.bincount(bins, largest)[counts > 0] / counts[counts > 0]
        self.weights = counts[counts > 0] / len(largest)

    def __call__(self, t: np.ndarray, df: np.ndarray) -> np.ndarray:
        t, loads = t[:, None], self.loads
        longer = special.fdtrc(self.rank, df[:, None], (t / loads) ** 2 / self.rank)
        chance = np.where(loads > 0, np.where(t > 0, longer, 1), np.where(t > 0, 0, 1 - longer))
        return chance @ self.weights


def _tukey(t: np.ndarray, df: np.ndarray, k: int, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    pairs = k * (k - 1) // 2
    df = np.fmin(df, 1e9)
    tail, knots = _range_tail(k), np.unique(df)
    # All that depends on df is smooth in its logarithm, so many values need only a grid.
    gridded = len(knots) > _KNOTS and knots[0] > 1
    if gridded:
        knots = np.geomspace(knots[0] / 1.01, knots[-1] * 1.01, _KNOTS)
    sd, low, high = _sd_nodes(knots), t_quantile(alpha, knots), t_quantile(alpha / pairs, knots)
    high = _bisect(lambda x: tail(x, sd) > alpha, low, high)
    both = np.column_stack([high, sd])
    if gridded:
        both = np.exp(interpolate.CubicSpline(np.log(knots), np.log(both))(np.log(df)))
    else:
        both = both[np.searchsorted(knots, df)]
    return tail(np.abs(t), both[:, 1:]), both[:, 0]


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


_range_tail = lru_cache(maxsize=8)(_Tukey)
