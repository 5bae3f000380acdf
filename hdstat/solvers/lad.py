"""Exact least absolute deviations, by simplex pivots from a reweighted start."""

from __future__ import annotations

import numpy as np
from scipy import linalg

_WARM_STEPS = 8
_JITTER = 1e-10
_REFRESH = 32  # pivots between fresh inverses


def weighted_least_squares(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Minimise the weighted squared residuals; of several solutions, return the shortest."""
    weighted = X.T * weights
    gram, right = weighted @ X, weighted @ y
    *_, solution, failed = linalg.lapack.dposv(gram, right)
    return np.linalg.lstsq(gram, right)[0] if failed else solution


def least_absolute_deviations(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return coefficients that minimise ``sum(abs(y - X @ coef))``. X has full column rank.

    The solution passes through as many rows as X has columns. Only rows near the starting plane
    can be among them or change sides, so the pivots work on those, and on more if that proves
    too few.
    """
    n, k = X.shape
    start = _warm_start(X, y)
    residual = y - X @ start
    scale = np.abs(residual).mean()
    if scale == 0:
        return start
    residual /= scale
    # Tied rows can make the pivots cycle, so the residuals are jittered. The jitter only chooses
    # the vertex; the coefficients are computed without it.
    target = residual + _JITTER * np.random.default_rng(0).random(n)
    distance = np.abs(target) / np.sqrt(np.einsum("ij,ij->i", X, X) + 1e-300)
    size = 100 + 4 * k + int(2 * np.sqrt(n * k))
    while True:
        rows = np.argpartition(distance, size)[:size] if size < n else np.arange(n)
        sides = np.sign(target)
        sides[rows] = 0
        vertex = _optimal_vertex(X[rows], target[rows], sides @ X)
        if vertex is not None:
            through = rows[vertex]
            step = np.linalg.solve(X[through], residual[through])
            if (sides * (target - X @ step) >= 0).all():
                return start + scale * step
        if size >= n:
            return start + scale * _linear_program(X, residual)
        size *= 4


def _warm_start(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    coef = weighted_least_squares(X, y, np.ones(len(y)))
    for _ in range(_WARM_STEPS):
        size = np.abs(y - X @ coef)
        floor = 1e-4 * size.mean()
        if floor == 0:
            break
        coef = weighted_least_squares(X, y, floor / np.maximum(size, floor))
    return coef


def _first_vertex(X: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """Choose independent rows with small residuals, if there are enough."""
    k = X.shape[1]
    r, order = linalg.qr(X.T / (np.abs(y) + 1e-3), mode="r", pivoting=True, check_finite=False)
    return order[:k].astype(np.intp) if abs(r[k - 1, k - 1]) > 1e-10 * abs(r[0, 0]) else None


def _optimal_vertex(X: np.ndarray, y: np.ndarray, pull: np.ndarray) -> np.ndarray | None:
    """Minimise ``sum(abs(y - X @ coef)) - pull @ coef``; return the rows fitted exactly.

    None means that there is no minimum, or that the pivots ran out.
    """
    vertex = _first_vertex(X, y)
    if vertex is None:
        return None
    for pivot in range(200 + 50 * len(vertex)):
        if pivot % _REFRESH == 0:
            edges = np.linalg.inv(X[vertex])
            residual = y - X @ (edges @ y[vertex])
        residual[vertex] = 0
        multipliers = (pull + np.sign(residual) @ X) @ edges
        excess = np.abs(multipliers) - 1
        if excess.max() < 1e-9:
            return vertex
        leaving = np.argmax(excess / np.sqrt(np.einsum("ij,ij->j", edges, edges)))
        motion = X @ edges[:, leaving] * np.sign(multipliers[leaving])
        # Each residual that crosses zero flattens the descent: stop at the weighted median.
        crossing = np.flatnonzero(residual * motion > 0)
        crossing = crossing[np.argsort(residual[crossing] / motion[crossing])]
        stop = np.searchsorted(np.cumsum(np.abs(motion[crossing])), excess[leaving] / 2)
        if stop == len(crossing):
            return None
        entering = vertex[leaving] = crossing[stop]
        residual -= residual[entering] / motion[entering] * motion
        along = X[entering] @ edges
        edge = edges[:, leaving] / along[leaving]
        edges -= np.outer(edge, along)
        edges[:, leaving] = edge
    return None


def _linear_program(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Solve the dual, whose multipliers are the coefficients."""
    from scipy.optimize import linprog

    return -linprog(-y, A_eq=X.T, b_eq=np.zeros(X.shape[1]), bounds=(-1, 1)).eqlin.marginals
