"""Compiled loops that decompose G into eigenvectors, and build a `Chart` from them.

Most arrays have a row for each of several points, of which only the `active` are computed.
"""

from __future__ import annotations

import math

from numpy import ndarray

from hdstat.core.jit import lean_kernel
from hdstat.mixed.engine.newton_kernels import STRIDE


@lean_kernel
def diagonalise(active: ndarray, a: ndarray, values: ndarray, vectors: ndarray) -> None:
    """Diagonalise `a` by Jacobi rotations, among the `vectors` whose `values` are zero."""
    q = values.shape[1]
    for r in range(active.shape[0]):
        again, sweeps = active[r], 0
        while again and sweeps < 50:
            again, sweeps = False, sweeps + 1
            for i in range(q):
                for j in range(i):
                    off, first, second = a[r, i, j], a[r, j, j], a[r, i, i]
                    if values[r, i] + values[r, j] > 0 or not abs(off) > 1e-17 * abs(
                        first + second
                    ):
                        continue
                    gap = (second - first) / (2 * off)
                    tan = math.copysign(1.0, gap) / (abs(gap) + math.sqrt(gap * gap + 1))
                    cos = 1 / math.sqrt(tan * tan + 1)
                    for k in range(q):
                        u, v = a[r, k, j], a[r, k, i]
                        a[r, k, j], a[r, k, i] = cos * (u - tan * v), cos * (v + tan * u)
                        u, v = vectors[r, k, j], vectors[r, k, i]
                        vectors[r, k, j] = cos * (u - tan * v)
                        vectors[r, k, i] = cos * (v + tan * u)
                    for k in range(q):
                        a[r, j, k], a[r, i, k] = a[r, k, j], a[r, k, i]
                    a[r, j, j], a[r, i, i] = first - tan * off, second + tan * off
                    a[r, i, j] = a[r, j, i] = 0.0
                    again = True


@lean_kernel
def clip(
    active: ndarray,
    a: ndarray,
    term: ndarray,
    entries: ndarray,
    theta: ndarray,
    values: ndarray,
    vectors: ndarray,
) -> None:
    """Sort each term's eigenvalues, on the diagonal of `a`, and take the negative ones out of G."""
    q = values.shape[1]
    for r in range(active.shape[0]):
        clipped, rounding = False, 0.0
        for i in range(q if active[r] else 0):
            for j in range(i + 1, q):
                if term[j] == term[i] and a[r, j, j] > a[r, i, i]:
                    a[r, i, i], a[r, j, j] = a[r, j, j], a[r, i, i]
                    for k in range(q):
                        vectors[r, k, i], vectors[r, k, j] = vectors[r, k, j], vectors[r, k, i]
            value = a[r, i, i]
            if i == 0 or term[i] != term[i - 1]:
                rounding = 1e-14 * (value if value > 0.1 else 0.1)
            clipped |= value <= rounding
            values[r, i] = 0.0 if value <= rounding else value
        for k in range(entries.shape[1] if clipped else 0):
            total = 0.0
            for i in range(q):
                total += vectors[r, entries[0, k], i] * values[r, i] * vectors[r, entries[1, k], i]
            theta[r, k] = total


@lean_kernel
def fill_charts(
    active: ndarray,
    theta: ndarray,
    values: ndarray,
    vectors: ndarray,
    gradient: ndarray,
    entries: ndarray,
    bounds: ndarray,
    basis: ndarray,
    limits: ndarray,
) -> None:
    """Fill the `basis` and `limits` of each `Chart`. `basis` must start as zeros."""
    k = entries.shape[1]
    for r in range(active.shape[0]):
        for j in range(theta.shape[1] if active[r] else 0):
            low = high = bend = 0.0
            if j >= k:
                basis[r, j, j] = 1.0
                below, above = bounds[0, j] - theta[r, j], bounds[1, j] - theta[r, j]
                low, high = (
                    below if below > -STRIDE else -STRIDE,
                    above if above < STRIDE else STRIDE,
                )
            else:
                a, b = entries[0, j], entries[1, j]
                push = 0.0  # the deviance's derivative in the smaller eigenvalue
                for i in range(k):
                    s, t = entries[0, i], entries[1, i]
                    both = vectors[r, s, a] * vectors[r, t, b] + vectors[r, s, b] * vectors[r, t, a]
                    basis[r, i, j] = both / 2 if a == b else both
                    push += gradient[r, i] * vectors[r, s, a] * vectors[r, t, a]
                reach = 100 * values[r, b] + 10
                if a == b:
                    low, high = -values[r, a], reach
                elif values[r, b] > 0:  # if both variances are zero, so is their covariance
                    low, high, bend = -reach, reach, 2 * push / values[r, b] if push > 0 else 0.0
            limits[r, 0, j], limits[r, 1, j], limits[r, 2, j] = low, high, bend
