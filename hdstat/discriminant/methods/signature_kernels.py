"""Compiled loops of the sparse signature: class means, a group lasso and forward selection."""

from __future__ import annotations

import math

import numpy as np

from hdstat.core.jit import kernel


@kernel
def class_moments(
    columns: np.ndarray, rows: np.ndarray, ends: np.ndarray, means: np.ndarray, spread: np.ndarray
) -> None:
    """Fill in each class's `means`, less the mean of all `rows`, in units of their `spread`.

    `rows` are sorted by class, and class k ends at ``ends[k]``. A constant column gets zeros.
    """
    n = len(rows)
    for j in range(len(columns)):
        origin, total, squares, start = columns[j, rows[0]], 0.0, 0.0, 0
        for k in range(len(ends)):
            part = 0.0
            for i in range(start, ends[k]):
                value = columns[j, rows[i]] - origin
                part += value
                squares += value * value
            means[k, j] = part / (ends[k] - start)
            total, start = total + part, ends[k]
        sd = math.sqrt(max(squares / n - (total / n) ** 2, 0.0))
        spread[j] = sd if sd > 1e-14 * abs(origin) else 0.0
        for k in range(len(ends)):
            means[k, j] = (means[k, j] - total / n) / sd if spread[j] else 0.0


@kernel
def row_lasso(
    gram: np.ndarray, slope: np.ndarray, B: np.ndarray, lam: float, tol: float, max_passes: int
) -> bool:
    """Minimise ``tr(B G B') / 2 - tr(B H') + lam sum_j |B[:, j]|`` in place.

    `slope` holds ``H - B G``. Return whether a pass moved no variable by more than `tol`, in the
    norm of G.
    """
    q, p = B.shape
    for _ in range(max_passes):
        largest = 0.0
        for j in range(p):
            curvature, pull, size = gram[j, j], 0.0, 0.0
            for k in range(q):
                pull += (slope[k, j] + curvature * B[k, j]) ** 2
                size += abs(B[k, j])
            if size == 0 and pull <= lam * lam:
                continue
            factor = (1 - lam / math.sqrt(pull)) / curvature if pull > lam * lam else 0.0
            for k in range(q):
                new = factor * (slope[k, j] + curvature * B[k, j])
                step, B[k, j] = new - B[k, j], new
                largest = max(largest, step * step * curvature)
                for i in range(p):
                    slope[k, i] -= step * gram[j, i]
        if largest <= tol * tol:
            return True
    return False


@kernel
def forward_order(W: np.ndarray, means: np.ndarray, shares: np.ndarray, order: np.ndarray) -> int:
    """Fill `order` with columns, each the best addition to those before; return how many.

    A column's merit is what it adds to each pair of classes' squared Mahalanobis distance d,
    weighted by ``(4 + d) ** -3``: pairs that are already far apart count for little. The steps
    are those of a pivoted Cholesky factorisation of W, and overwrite `means`.
    """
    K, p = means.shape
    factor, distance = np.zeros((len(order), p)), np.zeros((K, K))
    left, gain, step, first = np.empty(p), np.empty(p), np.empty(K), 0.0
    for j in range(p):
        left[j] = W[j, j]
    for t in range(len(order)):
        for j in range(p):
            gain[j] = 0.0
        total = 0.0
        for k in range(K):
            for m in range(k):
                weight = math.sqrt(shares[k] * shares[m]) / (4 + distance[k, m]) ** 3
                total += weight
                for j in range(p):
                    gain[j] += weight * (means[k, j] - means[m, j]) ** 2
        best, most = -1, 1e-20 * first * total
        for j in range(p):
            # The margin keeps rounding from deciding between columns that tie.
            if left[j] > 1e-12 * W[j, j] and gain[j] > most * left[j] * (1 + 1e-9):
                best, most = j, gain[j] / left[j]
        if best < 0:
            return t
        order[t], row, sd, first = best, factor[t], math.sqrt(left[best]), first or most / total
        for j in range(p):
            row[j] = W[best, j] / sd
        for u in range(t):
            earlier, weight = factor[u], factor[u, best] / sd
            for j in range(p):
                row[j] -= weight * earlier[j]
        for k in range(K):
            step[k] = means[k, best] / sd
            for j in range(p):
                means[k, j] -= step[k] * row[j]
            for m in range(k):
                distance[k, m] += (step[k] - step[m]) ** 2
        for j in range(p):
            left[j] -= row[j] ** 2
        left[best] = 0.0
    return len(order)
