"""Fit a factor model to the observed entries of a matrix, by alternating regressions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hdstat.covariance.poet.factors import bai_ng_price

_ROUNDS = 200
_TOLERANCE = 1e-7  # a share of the residual sum of squares


class Completion(NamedTuple):
    """A centred matrix whose gaps hold their fitted values, and the residual sum of squares."""

    values: np.ndarray
    squares: float


def _regress(X: np.ndarray, Y: np.ndarray, seen: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Regress each column of `Y` on `X`, in its `seen` rows; return a row of slopes for each.

    A column's `ridge` grows with its share of gaps, so a complete one gets least squares.
    """
    r = X.shape[1]
    grams = (seen.T @ (X[:, :, None] * X[:, None, :]).reshape(len(X), -1)).reshape(-1, r, r)
    grams += (1 - seen.mean(axis=0))[:, None, None] * np.diag(ridge)
    return np.linalg.solve(grams, (Y.T @ X)[:, :, None])[:, :, 0]


def complete(
    centred: np.ndarray,
    seen: np.ndarray,
    start: tuple[np.ndarray, np.ndarray],
    k: int,
    tolerance: float = _TOLERANCE,
) -> Completion:
    """Fill the gaps of `centred`, which hold zeros, from `k` factors and a mean for each column.

    `start` holds the `principal_components` of `centred`. The loadings of a column with many gaps
    are shrunk by a ridge penalty, the ratio of the noise variance to each factor's variance.
    """
    (n, p), weights = centred.shape, seen.astype(float)
    squares = float(np.vdot(centred, centred))
    if k == 0:
        return Completion(centred, squares)
    values, vectors = start
    factors, strengths = vectors[:, :k] * np.sqrt(n), values[:k] / (n * p)
    noise = max(values[k:].sum(), 1e-12 * values[0]) / (n * p)
    for _ in range(_ROUNDS):
        design = np.column_stack([np.ones(n), factors])
        coef = _regress(design, centred, weights, np.append(0, noise / strengths))
        fitted = design @ coef.T
        residuals = (centred - fitted) * weights
        before, squares = squares, float(np.vdot(residuals, residuals))
        if abs(before - squares) <= tolerance * squares:
            break
        about_means = (centred - coef[:, 0]) * weights
        factors = _regress(coef[:, 1:], about_means.T, weights.T, np.full(k, noise))
        # Rotate back to principal axes, because the ridge penalty is set separately for each
        # factor.
        basis, triangle = np.linalg.qr(factors - factors.mean(axis=0))
        common = triangle @ coef[:, 1:].T
        values, axes = np.linalg.eigh(common @ common.T / (n * p))
        factors, strengths = basis @ axes * np.sqrt(n), np.maximum(values, 1e-12 * values[-1])
        noise = max(squares / weights.sum(), 1e-12 * values[-1])
    fitted += residuals
    return Completion(fitted - fitted.mean(axis=0), squares)


def count_factors(
    centred: np.ndarray, seen: np.ndarray, start: tuple[np.ndarray, np.ndarray], most: int
) -> int:
    """Add factors while Bai and Ng's criterion of the observed entries falls.

    The eigenvalues cannot be used, because a block of missing values would look like a factor.
    """
    price = bai_ng_price(*seen.shape) / seen.mean()
    squares = complete(centred, seen, start, 0).squares
    for k in range(most):
        before, squares = squares, complete(centred, seen, start, k + 1, price / 50).squares
        if squares >= before * np.exp(-price):
            return k
    return most
