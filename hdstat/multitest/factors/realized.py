"""Estimate the factors that one draw of test statistics realised, by robust regression."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from hdstat.core.results import FitRecord
from hdstat.covariance.poet.thresholds import SCAD_SHAPE
from hdstat.solvers.lad import least_absolute_deviations, weighted_least_squares

FACTOR_FITS = {
    "lad": "least absolute deviations",
    "ls": "least squares",
    "trimmed": "trimmed least squares",
    "huber": "Huber",
    "scad": "SCAD",
}
NORMAL_MAD = 0.6745
# Steps in robust standard deviations: the iteration stops below the first, and at max_iter it still
# counts as converged below the second.
_TOLERANCE, _CLOSE = 1e-9, 1e-4
_MEDIAN_STEPS = 30


def _huber(size: np.ndarray) -> np.ndarray:
    return 1.345 / np.maximum(size, 1.345)


def _scad(size: np.ndarray) -> np.ndarray:
    return np.clip((SCAD_SHAPE - size) / (SCAD_SHAPE - 2), 0, 1) / np.maximum(size, 1)


# A residual's weight, from its size in robust standard deviations.
_WEIGHTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"huber": _huber, "scad": _scad}


def leverages(basis: np.ndarray) -> np.ndarray:
    """Return the squared length of each row."""
    return np.einsum("jl,jl->j", basis, basis)


def realized_factors(
    loadings: np.ndarray, z: np.ndarray, method: str, max_iter: int
) -> tuple[np.ndarray, FitRecord]:
    """Regress statistics on their loadings, without an intercept.

    If `z` has several columns, a row is judged by its length, so their basis does not matter.
    """
    p, k = loadings.shape
    if k == 0:
        return np.zeros((0, *z.shape[1:])), FitRecord()
    if method in ("ls", "trimmed"):
        weights = np.ones(p)
        if method == "trimmed":
            weights[np.argsort(_lengths(z))[p * 95 // 100 :]] = 0
        return weighted_least_squares(loadings, z, weights), FitRecord()
    factors = least_absolute_deviations(loadings, z) if z.ndim == 1 else _spatial(loadings, z)
    if method == "lad":
        return factors, FitRecord()
    typical = NORMAL_MAD if z.ndim == 1 else np.sqrt(special.chdtri(z.shape[1], 0.5))
    scale = np.median(_lengths(z - loadings @ factors)) / typical
    if scale <= 1e-12 * np.abs(z).max():  # most statistics are fitted exactly
        return factors, FitRecord()
    residual = (z - loadings @ factors) / scale
    for iteration in range(1, max_iter + 1):
        weights = _WEIGHTS[method](_lengths(residual) - (typical - NORMAL_MAD))
        step = weighted_least_squares(loadings, residual, weights)
        change = loadings @ step
        factors, residual = factors + scale * step, residual - change
        if np.abs(change).max() < _TOLERANCE:
            return factors, FitRecord(iterations=iteration)
    message = "Raise max_iter, or use factor_fit='lad'."
    return factors, FitRecord(bool(np.abs(change).max() < _CLOSE), max_iter, message=message)


def _lengths(z: np.ndarray) -> np.ndarray:
    return np.abs(z) if z.ndim == 1 else np.sqrt(leverages(z))


def _spatial(loadings: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Approach the least sum of the residuals' lengths, by Weiszfeld's reweighting."""
    factors = weighted_least_squares(loadings, z, np.ones(len(z)))
    for _ in range(_MEDIAN_STEPS):
        lengths = _lengths(z - loadings @ factors)
        floor = 1e-6 * lengths.mean() + 1e-300
        factors = weighted_least_squares(loadings, z, floor / np.maximum(lengths, floor))
    return factors
