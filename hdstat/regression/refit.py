"""Unpenalised fits of a few columns, as by R's `lm` and `glm`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from hdstat.core.checks import check_memory
from hdstat.core.linalg import Aliasing, triangle
from hdstat.regression.problem import SparseProblem
from hdstat.regression.roles import dense, standardize
from hdstat.solvers import newton

PERFECT = 1e-20  # the share of y's sum of squares below which a residual is rounding error


@dataclass(frozen=True)
class RegressionEstimate:
    """Some columns' coefficients, their covariance, and the degrees of freedom of their tests."""

    columns: np.ndarray  # the intercept first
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
    def of(cls, X: Any, columns: np.ndarray, intercept: int | None) -> Regressors:
        """Take the `intercept`, and those `columns` that earlier ones do not explain."""
        Z, center, scale = standardize(dense(X[:, columns]), intercept is not None)
        keep = Aliasing.of(Z).kept
        columns, Z, back = columns[keep], Z[:, keep], np.diag(1 / scale[keep])
        if intercept is None:
            return cls(columns, Z, back)
        back = linalg.block_diag(1.0, back)
        back[0] = np.append(1.0, -center[keep] / scale[keep]) / X[0, intercept]
        return cls(np.append(intercept, columns), np.column_stack([np.ones(len(Z)), Z]), back)

    def original(self, beta: np.ndarray, cov: np.ndarray, df: float) -> RegressionEstimate:
        """Turn a fit to `Z` into one to the original columns."""
        return RegressionEstimate(self.columns, self.back @ beta, self.back @ cov @ self.back.T, df)


def is_perfect(residual: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether a residual is only rounding error."""
    return bool(residual @ residual <= len(y) * (PERFECT * y.var() + 1e-30 * y.mean() ** 2))


def unpenalized(problem: SparseProblem, columns: np.ndarray) -> RegressionEstimate | str:
    """Fit some columns without a penalty, or say why that cannot be done."""
    y, weights, offset = problem.y, problem.weights, problem.offset
    if problem.several:
        return "there is none for a multinomial response"
    if not 0 < len(columns) + problem.roles.centred < len(y):
        return "it needs at least one term, and more rows than terms"
    check_memory(3 * len(y) * len(columns), "The unpenalised refit", "Use a larger alpha.")
    regressors = Regressors.of(problem.design.X, columns, problem.roles.intercept)
    Z, k = regressors.Z, len(regressors.columns)
    if problem.linear:
        both = np.column_stack([Z, y if offset is None else y - offset])
        r = triangle(both if weights is None else both * np.sqrt(weights)[:, None])
        inverse, df = np.linalg.inv(r[:k, :k]), len(y) - k
        return regressors.original(inverse @ r[:k, k], inverse @ inverse.T * r[k, k] ** 2 / df, df)
    found = newton.fit_glm(Z, y, problem.family, weights=weights, offset=offset)
    if not found.converged:
        return "the terms separate the classes or zero counts, so it has infinite coefficients"
    hessian = newton.glm_sums(
        Z, y, found.beta, problem.family, weights=weights, offset=offset
    ).hessian
    assert hessian is not None
    return regressors.original(found.beta, newton.invert(hessian)[0], math.inf)
