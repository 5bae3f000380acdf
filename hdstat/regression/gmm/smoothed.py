"""FGMM with a smoothed indicator (Fan and Liao 2014), on the columns' own scales."""

from __future__ import annotations

import math

import numpy as np

from hdstat.core.jit import kernel
from hdstat.core.progress import progress
from hdstat.regression.gmm.search import ColumnSelection
from hdstat.solvers.path import solve_path
from hdstat.solvers.penalties import Penalty, scad

BANDWIDTH, START_ALPHA, LEAST_GAIN, LEAST_SIZE = 0.1, 0.5, 1e-8, 1e-3


@kernel
def _blend(W: np.ndarray, moments: np.ndarray, switch: np.ndarray, blend: np.ndarray) -> None:
    """Store in `blend` the sum of instruments that makes a zero coefficient's slope simple.

    The loss's derivative in the coefficient of a column x, at zero, is ``-2 x'blend``.
    """
    for i in range(len(blend)):
        blend[i] = 0.0
    for j in range(len(switch)):
        for m in range(2 if switch[j] > 0 else 0):
            for i in range(len(blend)):
                blend[i] += switch[j] * moments[j, m] * W[j, m, i]


@kernel
def _sweep(
    X: np.ndarray,
    W: np.ndarray,
    moments: np.ndarray,
    beta: np.ndarray,
    slopes: np.ndarray,
    g: np.ndarray,
) -> float:
    """Try a soft-thresholded Newton step in each coefficient; return the total gain.

    `moments` holds ``W[j] @ g`` for the nonzero coefficients, and `slopes` the penalty's.
    """
    p, n = X.shape
    switch, cross, blend = np.empty(p), np.empty((p, 2)), np.empty(n)
    for j in range(p):
        switch[j] = math.tanh(beta[j] ** 2 / (2 * BANDWIDTH))
    _blend(W, moments, switch, blend)
    gained = 0.0
    for k in range(p):
        b, linear = beta[k], 0.0
        for i in range(n):
            linear -= 2 * X[k, i] * blend[i]
        if b == 0 and abs(linear) <= slopes[k]:
            continue
        square = own = own_linear = own_square = 0.0
        for j in range(p):
            for m in range(2 if switch[j] > 0 or j == k else 0):
                c = moment = 0.0
                for i in range(n):
                    c, moment = c + X[k, i] * W[j, m, i], moment + g[i] * W[j, m, i]
                cross[j, m], moments[j, m] = c, moment
                square += switch[j] * c * c
                if j == k:
                    own, own_linear = own + moment * moment, own_linear - 2 * moment * c
                    own_square += c * c
        rate, turn = (1 - switch[k] ** 2) / BANDWIDTH, 2 * b * b / BANDWIDTH * switch[k]
        curvature = 2 * square + rate * ((1 - turn) * own + 2 * b * own_linear)
        if curvature <= 0:
            continue
        target = b - (linear + rate * b * own) / curvature
        new = math.copysign(max(abs(target) - slopes[k] / curvature, 0.0), target)
        step, opened = new - b, math.tanh(new * new / (2 * BANDWIDTH))
        change = step * (linear + step * square) + slopes[k] * (abs(new) - abs(b))
        change += (opened - switch[k]) * (own + step * (own_linear + step * own_square))
        if change < 0:
            beta[k], switch[k], gained = new, opened, gained - change
            for i in range(n):
                g[i] -= step * X[k, i]
            for j in range(p):
                for m in range(2 if switch[j] > 0 else 0):
                    moments[j, m] -= step * cross[j, m]
            _blend(W, moments, switch, blend)
    return gained


def smoothed_fgmm(
    X: np.ndarray,
    y: np.ndarray,
    F: np.ndarray,
    H: np.ndarray,
    n_forced: int,
    alpha: float,
    max_iter: int,
) -> tuple[ColumnSelection, np.ndarray]:
    """Minimise ``sum_j K(b_j² / h) (mean(g f_j)² + mean(g h_j)²) + SCAD`` from a SCAD fit.

    `X` and `y` are centred if there is an intercept, and the instruments have variance 1. The
    first `n_forced` columns are not penalised. Returns the support and all coefficients.
    """
    penalty, free = scad(), np.arange(X.shape[1]) >= n_forced
    # The start's loss is RSS / n, twice the solver's.
    halved = Penalty("half SCAD", tuple((knot, a / 2, b / 2) for knot, a, b in penalty.pieces))
    start = solve_path(
        X,
        y,
        halved,
        np.array([START_ALPHA]),
        factors=1.0 * free,
        intercept=False,
        standardize=False,
    )
    beta = start.dense()[0]
    g, W = y - X @ beta, np.ascontiguousarray(np.stack([F.T, H.T], axis=1) / len(y))
    columns, moments = np.ascontiguousarray(X.T), W @ g
    sweeps, gain = 0, math.inf
    for _ in progress(range(max_iter), "Sweeping"):
        slopes = penalty.slope(np.abs(beta), alpha) * free
        sweeps, gain = sweeps + 1, _sweep(columns, W, moments, beta, slopes, g)
        if gain < LEAST_GAIN:
            break
    beta[free & (np.abs(beta) <= LEAST_SIZE)] = 0
    return ColumnSelection(np.flatnonzero((beta != 0) | ~free), sweeps, gain < LEAST_GAIN), beta
