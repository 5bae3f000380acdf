"""Unpenalised fits of a few columns: least squares, logistic, two-stage and two-step GMM."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from hdstat.core.linalg import independent_columns, triangle
from hdstat.regression.moments import OveridentificationTest
from hdstat.regression.roles import standardize
from hdstat.solvers import newton

PERFECT = 1e-20  # the share of y's sum of squares below which a residual is rounding error


@dataclass(frozen=True)
class Estimate:
    """Coefficients, their covariance, and the degrees of freedom of their tests."""

    beta: np.ndarray
    cov: np.ndarray
    df: float


@dataclass(frozen=True)
class Regressors:
    """Well-scaled, independent columns `Z`, equal to ``X[:, columns] @ back``."""

    columns: np.ndarray
    Z: np.ndarray
    back: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, columns: np.ndarray, intercept: int | None) -> Regressors:
        """Take the `intercept`, and those `columns` that earlier ones do not explain."""
        Z, center, scale = standardize(X[:, columns], intercept is not None)
        keep = independent_columns(triangle(Z))
        columns, Z, back = columns[keep], Z[:, keep], np.diag(1 / scale[keep])
        if intercept is None:
            return cls(columns, Z, back)
        back = linalg.block_diag(1.0, back)
        back[0] = np.append(1.0, -center[keep] / scale[keep]) / X[0, intercept]
        return cls(np.append(intercept, columns), np.column_stack([np.ones(len(X)), Z]), back)

    def original(self, fit: Estimate) -> Estimate:
        """Turn a fit to `Z` into one to the original columns."""
        return replace(fit, beta=self.back @ fit.beta, cov=self.back @ fit.cov @ self.back.T)


def is_perfect(residual: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether a residual is only rounding error."""
    return bool(residual @ residual <= len(y) * (PERFECT * y.var() + 1e-30 * y.mean() ** 2))


def _solver(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pseudo-inverse of independent columns, and the rows' leverages."""
    Q, R = linalg.qr(Z, mode="economic", check_finite=False)
    return np.linalg.inv(R) @ Q.T, np.einsum("ij,ij->i", Q, Q)


def least_squares(Z: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Estimate:
    """Fit as R's `lm` does."""
    if weights is not None:
        Z, y = Z * np.sqrt(weights)[:, None], y * np.sqrt(weights)
    k, r = Z.shape[1], triangle(np.column_stack([Z, y]))
    inverse, df = np.linalg.inv(r[:k, :k]), len(y) - k
    return Estimate(inverse @ r[:k, k], inverse @ inverse.T * r[k, k] ** 2 / df, df)


def logistic(Z: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Estimate | None:
    """Fit as R's `glm` does; return None if the classes are separated."""
    found = newton.fit_glm(Z, y, weights=weights)
    if not found.converged:
        return None
    hessian = newton.glm_sums(Z, y, found.beta, weights=weights).hessian
    assert hessian is not None
    return Estimate(found.beta, newton.invert(hessian)[0], math.inf)


def robust_least_squares(Z: np.ndarray, y: np.ndarray) -> Estimate:
    """Fit with HC3 errors. A row that is fitted exactly is given the average variance."""
    inverse, leverage = _solver(Z)
    beta, df = inverse @ y, len(y) - Z.shape[1]
    e, free = y - Z @ beta, 1 - leverage
    spread = np.where(free > 1e-10, e / np.maximum(free, 1e-10), math.sqrt(e @ e / df))
    return Estimate(beta, (inverse * spread**2) @ inverse.T, df)


def two_stage(Z: np.ndarray, y: np.ndarray, Q: np.ndarray) -> Estimate:
    """Fit with the orthonormal instruments `Q`, with HC1 errors."""
    inverse = _solver(Q @ (Q.T @ Z))[0]
    beta, df = inverse @ y, len(y) - Z.shape[1]
    return Estimate(beta, (inverse * (y - Z @ beta) ** 2) @ inverse.T * len(y) / df, df)


def two_step(
    Z: np.ndarray, y: np.ndarray, Q: np.ndarray, first: Estimate
) -> tuple[Estimate, OveridentificationTest]:
    """Weight the moments ``Q'e`` by their covariance at the `first` fit; test the spare ones."""
    e, df = y - Z @ first.beta, Q.shape[1] - Z.shape[1]
    if df == 0 or Q.shape[1] >= len(y) or is_perfect(e, y):
        return first, OveridentificationTest(math.nan, df, math.nan)
    values, vectors = np.linalg.eigh(newton.gram(Q, e * e))
    # A dummy for a single row makes a moment that is exact.
    whiten = (vectors / np.sqrt(np.maximum(values, 1e-12 * values[-1]))).T
    slopes, moments = whiten @ (Q.T @ Z), whiten @ (Q.T @ e)
    inverse = _solver(slopes)[0]
    step = inverse @ moments
    statistic = float(((moments - slopes @ step) ** 2).sum())
    test = OveridentificationTest(statistic, df, float(special.chdtrc(df, statistic)))
    return Estimate(first.beta + step, inverse @ inverse.T, first.df), test
