"""Means, variances and covariances for heavy tails: Catoni's M-estimator and Kendall's tau."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hdstat.core.checks import check_choice
from hdstat.core.errors import warn
from hdstat.covariance.matrices import deviations, like_input, read_data
from hdstat.covariance.robust.kendall import tau_matrix
from hdstat.covariance.robust.projection import METHODS, project_clip, project_sup


def catoni_mean(X: Any) -> Any:
    r"""Estimate each column's mean so that heavy tails cannot give a large error.

    It solves :math:`\sum_i \psi(a (x_i - \mu)) = 0`, where
    :math:`\psi(y) = \mathrm{sign}(y) \log(1 + |y| + y^2/2)` (Catoni 2012), with
    :math:`a^2 = L (n - L) / (n^2 v)`, :math:`L = 4 \log \max(n, p)` and v three times the column's
    variance. With n <= L rows it warns and gives the sample mean. Rows with a missing value are
    dropped.

    Parameters
    ----------
    X : vector, matrix or DataFrame

    Returns
    -------
    float, ndarray or Series

    Examples
    --------
    >>> import hdstat as hd
    >>> round(hd.covariance.catoni_mean([-1, 1] * 25 + [51]), 2)  # the sample mean is 1
    0.82
    """
    design = _read(X, 0)
    return like_input(X, catoni(design.X), design.names)


def catoni_variance(X: Any) -> Any:
    """Estimate each column's variance as the `catoni_mean` of its squared deviations.

    Parameters
    ----------
    X : vector, matrix or DataFrame

    Returns
    -------
    float, ndarray or Series

    Examples
    --------
    >>> import hdstat as hd
    >>> round(hd.covariance.catoni_variance([-1, 1] * 25 + [51]), 1)  # the sample variance is 51
    42.1
    """
    design = _read(X, 0)
    return like_input(X, _mean_and_variance(design.X)[1], design.names)


def robust_covariance(X: Any, projection: str | None = "clip") -> Any:
    """Estimate the covariance of heavy-tailed, elliptical data.

    The variances are `catoni_variance`, and the correlations are ``sin(pi tau / 2)`` of
    `kendall_tau`. Rows with a missing value are dropped.

    Parameters
    ----------
    X : matrix or DataFrame
    projection : {"clip", "sup", None}
        How `nearest_psd` repairs the correlations, which are often indefinite.

    Returns
    -------
    ndarray, or DataFrame if `X` is a frame

    Examples
    --------
    >>> import hdstat as hd
    >>> chain = hd.datasets.simulate_classes("ar1", n=400, p=5, zeros=1).iloc[:, 1:]
    >>> hd.covariance.robust_covariance(chain.iloc[:, :3]).round(2)
          x1    x2    x3
    x1  1.41 -0.92  0.54
    x2 -0.92  1.84 -1.09
    x3  0.54 -1.09  1.85
    """
    check_choice("projection", projection, (*METHODS, None))
    design = _read(X, 8)
    return like_input(X, robust_moments(design.X, projection)[1], design.names)


def _read(X: Any, n_squares: int) -> Any:
    design = read_data(X, n_squares)
    warn_if_few(*design.X.shape)
    return design


def _confidence(n: int, p: int) -> float:
    return 4 * math.log(max(n, p))


def warn_if_few(n: int, p: int) -> None:
    """Warn if there are too few rows for Catoni's estimator."""
    if n <= _confidence(n, p):
        warn(
            f"Catoni's estimator needs more than 4 log(max(n, p)) = {_confidence(n, p):.1f} rows, "
            f"but there are {n}. Sample means and variances are used instead."
        )


def catoni(X: np.ndarray) -> np.ndarray:
    """Compute `catoni_mean` for a checked matrix."""
    level, step = _confidence(*X.shape), max(1, 2**15 // len(X))  # blocks that stay in the cache
    return np.concatenate([_solve(X[:, j : j + step], level) for j in range(0, X.shape[1], step)])


def _solve(X: np.ndarray, level: float) -> np.ndarray:
    n, centred = len(X), deviations(X)
    mean, sd = X[0] - centred[0], np.sqrt((centred * centred).mean(axis=0))
    if n <= level:
        return mean
    unit = sd * math.sqrt(3 * n * n / (level * (n - level)))
    scaled, shift = centred / np.where(sd > 0, unit, 1), np.zeros(X.shape[1])
    # The scaled values have a variance under 1/12, so the equation is nearly linear. The
    # columns are separate equations: solvers.newton, with its objective and full Hessian, took
    # 1.7 times as long at 5,000 x 100, and 14 times at 50 x 300.
    for _ in range(50):
        y = scaled - shift
        size = np.abs(y)
        inside = size * (1 + size / 2)
        step = np.copysign(np.log1p(inside), y).sum(0) / ((1 + size) / (1 + inside)).sum(0)
        shift += step
        if np.abs(step).max() < 1e-9:
            break
    return mean + shift * unit


def _mean_and_variance(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = catoni(X)
    return mean, catoni((X - mean) ** 2)


def robust_moments(X: np.ndarray, projection: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the robust mean and covariance of a checked matrix."""
    mean, variance = _mean_and_variance(X)
    correlation = np.sin(np.pi / 2 * tau_matrix(X))
    if projection is not None:
        correlation = (project_clip if projection == "clip" else project_sup)(correlation)
    return mean, correlation * np.sqrt(np.outer(variance, variance))
