"""Newton's method with step halving, and weighted GLMs whose sums run over blocks of rows.

`fit_glm` fits arrays. Rows that are held in several places add up their `glm_sums` and hand the
total to `minimize`, which also serves likelihoods that are not GLMs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from hdstat.solvers.families import BINOMIAL, GAUSSIAN, Family

TOLERANCE = 1e-11
PILOT_STRIDE = 16

_BLOCK_BYTES = 2**19  # a block and its weighted copy stay in the cache
_HALVINGS = 40


@dataclass(frozen=True)
class Sums:
    """An objective's value, gradient and Hessian (None unless asked for). They add with ``+``."""

    value: float
    gradient: np.ndarray
    hessian: np.ndarray | None

    def __add__(self, other: Sums) -> Sums:
        hessian = None
        if self.hessian is not None and other.hessian is not None:
            hessian = self.hessian + other.hessian
        return Sums(self.value + other.value, self.gradient + other.gradient, hessian)


@dataclass(frozen=True)
class Optimum:
    """Where Newton's method stopped.

    Attributes
    ----------
    beta : ndarray
    value : float
        The objective there, with any ridge.
    iterations : int
    converged : bool
        False if it is `separated` or `singular`.
    separated : bool
        Whether the objective keeps falling as some coefficients run off to infinity. `beta` is
        then finite but arbitrary, and `value` is close to the infimum.
    singular : bool
        Whether the last Hessian was not positive definite, as with collinear columns.
    """

    beta: np.ndarray
    value: float
    iterations: int
    converged: bool
    separated: bool = False
    singular: bool = False


def gram(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return ``X' diag(weights) X`` for non-negative weights, without a large copy."""
    n, p = X.shape
    step = max(_BLOCK_BYTES // (X.itemsize * max(p, 1)), 4 * p, 1)
    root = np.sqrt(weights).astype(X.dtype, copy=False)[:, None]
    total, scratch = np.zeros((p, p)), np.empty_like(X[:step])
    for i in range(0, n, step):
        block = np.multiply(X[i : i + step], root[i : i + step], out=scratch[: n - i])
        total += block.T @ block
    return total


def glm_sums(
    X: np.ndarray,
    y: np.ndarray,
    beta: np.ndarray,
    family: Family = BINOMIAL,
    *,
    weights: np.ndarray | None = None,
    offset: np.ndarray | None = None,
    hessian: bool = True,
) -> Sums:
    """Sum a GLM's weighted negative log-likelihood and its derivatives over the rows.

    Products are formed in the precision of `X`.
    """
    n, p = X.shape
    total = Sums(0.0, np.zeros(p), np.zeros((p, p)) if hessian else None)
    beta, step = beta.astype(X.dtype), max(8 * _BLOCK_BYTES // (X.itemsize * max(p, 1)), 4 * p)
    with np.errstate(over="ignore", invalid="ignore"):  # `minimize` shortens such a step.
        for rows in (slice(i, i + step) for i in range(0, n, step)):
            block = X[rows]
            eta = block @ beta if offset is None else block @ beta + offset[rows]
            loss, slope, curvature = family.derivatives(eta, y[rows])
            if weights is not None:
                loss, slope, curvature = (v * weights[rows] for v in (loss, slope, curvature))
            total += Sums(
                float(loss.sum(dtype=float)),
                slope.astype(X.dtype, copy=False) @ block,
                gram(block, curvature) if hessian else None,
            )
    return total


def invert(hessian: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return a positive semidefinite inverse of a symmetric matrix, and whether it was modified.

    Negative eigenvalues are replaced by their absolute values, so that a Newton step still
    descends. Eigenvalues near zero are left out, as in a pseudo-inverse.
    """
    if not len(hessian):
        return hessian, False
    unit = np.sqrt(np.abs(hessian.diagonal()))
    unit[unit == 0] = 1
    scale = np.outer(unit, unit)
    factor, failed = lapack.dpotrf(hessian / scale, lower=True)
    if not failed and factor.diagonal().min() > 5e-8:
        root = lapack.dtrtri(factor, lower=True)[0]
        return root.T @ root / scale, False
    values, vectors = np.linalg.eigh(hessian / scale)
    keep = np.abs(values) > 1e-14 * np.abs(values).max()
    return (vectors[:, keep] / np.abs(values[keep])) @ vectors[:, keep].T / scale, True


def _runs_off(decrements: list[float], tol: float) -> bool:
    """Tell whether the optimum is at infinity: each Newton decrement is then 1/e of the last."""
    last = np.array(decrements[-4:])
    if len(last) < 4 or last[-1] > np.clip(1e-7, 100 * tol, 1e4 * tol):
        return False
    return bool(((last[1:] > 0.25 * last[:-1]) & (last[1:] < 0.5 * last[:-1])).all())


def minimize(
    evaluate: Callable[[np.ndarray, bool], Sums],
    start: np.ndarray,
    *,
    ridge: np.ndarray | float = 0.0,
    tol: float = TOLERANCE,
    max_iter: int = 100,
    precision: float = 1e-13,
) -> Optimum:
    """Minimise a negative log-likelihood plus ``sum(ridge * beta**2) / 2``.

    Parameters
    ----------
    evaluate : callable
        Takes the parameters and whether the Hessian is wanted, and returns `Sums`.
    start : ndarray
    ridge : float or ndarray
    tol : float
        The Newton decrement to stop at: the step's squared length in standard errors.
    max_iter : int
    precision : float
        The relative rounding error of the objective.
    """
    penalty = np.broadcast_to(ridge, start.shape)

    def penalised(beta: np.ndarray, hessian: bool) -> Sums:
        own = Sums(penalty @ beta**2 / 2, penalty * beta, np.diag(penalty) if hessian else None)
        return evaluate(beta, hessian) + own

    beta = np.array(start, dtype=float)
    at, may_reuse, previous = penalised(beta, True), True, math.inf
    fresh: list[float] = []
    for iteration in range(1, max_iter + 1):
        if not np.isfinite(at.value):
            break
        if at.hessian is not None:
            inverse, singular = invert(at.hessian)
        step = inverse @ at.gradient
        decrement = float(at.gradient @ step)
        if at.hessian is not None:
            fresh.append(decrement)
        elif decrement > 0.003 * previous:
            may_reuse, fresh = False, []
        if _runs_off(fresh, tol):
            return Optimum(beta, at.value, iteration, False, True, singular)
        if decrement <= max(tol, 1e-8 * precision * abs(at.value)):
            value = at.value - decrement / 2
            return Optimum(beta - step, value, iteration, not singular, False, singular)
        # Within a standard error of the optimum the Hessian, the costly part, hardly changes.
        hessian, previous = singular or decrement > 1 or not may_reuse, decrement
        for _ in range(_HALVINGS):
            trial = penalised(beta - step, hessian)
            if trial.value <= at.value + precision * (1 + abs(at.value)):
                break
            step = step / (2 if trial.value < at.value + 10 * abs(at.value) else 8)
        else:
            return Optimum(beta, at.value, iteration, False, False, singular)
        beta, at = beta - step, trial
    return Optimum(beta, at.value, max_iter, False)


def pilot_fit(
    X: np.ndarray,
    y: np.ndarray,
    family: Family = BINOMIAL,
    *,
    weights: np.ndarray | None = None,
    offset: np.ndarray | None = None,
) -> np.ndarray:
    """Fit a sample of the rows roughly, to start from. A ridge keeps a separated sample finite."""
    # Each column's ridge is its fourth central moment over its second. That has the units of a
    # variance, but stays near 1 for a rare dummy, whose variance would give too weak a ridge.
    squares = (X - X.mean(axis=0, dtype=float)) ** 2
    ridge = np.einsum("ij,ij->j", squares, squares) / np.maximum(squares.sum(axis=0), 1e-300)
    ridge *= 1.0 if weights is None else weights.mean()
    return fit_glm(X, y, family, weights=weights, offset=offset, ridge=ridge, tol=10).beta


def starting_values(
    X: np.ndarray,
    y: np.ndarray,
    family: Family = BINOMIAL,
    *,
    weights: np.ndarray | None = None,
    offset: np.ndarray | None = None,
) -> np.ndarray:
    """Return a rough fit: that of every 16th row if there are many, or else of the intercept."""
    n, p = X.shape
    if n > max(20_000, 40 * PILOT_STRIDE * p) and family != GAUSSIAN:
        rows = slice(None, None, PILOT_STRIDE)
        weights, offset = (None if v is None else v[rows] for v in (weights, offset))
        return pilot_fit(X[rows].copy(order="K"), y[rows], family, weights=weights, offset=offset)
    start = np.zeros(p)
    constant = [j for j in range(p) if n and X[0, j] and (X[:, j] == X[0, j]).all()]
    if constant and family != GAUSSIAN and (weights is None or weights.any()):
        low, high = family.bounds
        level = family.link(
            np.clip(np.average(y, weights=weights), low + 1e-3 / n, high - 1e-3 / n)
        )
        start[constant[0]] = (level - (0 if offset is None else offset.mean())) / X[0, constant[0]]
    return start


def fit_glm(
    X: np.ndarray,
    y: np.ndarray,
    family: Family = BINOMIAL,
    *,
    weights: np.ndarray | None = None,
    offset: np.ndarray | None = None,
    ridge: np.ndarray | float = 0.0,
    start: np.ndarray | None = None,
    tol: float = TOLERANCE,
    max_iter: int = 100,
) -> Optimum:
    """Fit a weighted GLM by maximum likelihood. No intercept is added.

    Parameters
    ----------
    X : ndarray of float
        In either memory order and any units. Single precision needs a `tol` of 1e-4 or more.
    y : ndarray of float
    family : Family
    weights, offset : ndarray, optional
        Each row's non-negative weight in the log-likelihood, and its known part of the predictor.
    ridge, tol, max_iter
        As in `minimize`.
    start : ndarray, optional

    Returns
    -------
    Optimum
        The covariance is ``invert(glm_sums(X, y, beta, ...).hessian)[0]``.
    """
    if start is None:
        start = starting_values(X, y, family, weights=weights, offset=offset)

    def evaluate(beta: np.ndarray, hessian: bool) -> Sums:
        return glm_sums(X, y, beta, family, weights=weights, offset=offset, hessian=hessian)

    unit = float(weights.mean()) if weights is not None and weights.any() else 1.0
    precision = 1e-13 if X.dtype == float else 1e-6
    return minimize(
        evaluate, start, ridge=ridge, tol=tol * unit, max_iter=max_iter, precision=precision
    )
