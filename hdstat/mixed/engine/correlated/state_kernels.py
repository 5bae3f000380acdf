"""Compiled loops for the correlation ``(A[i] @ ... @ A[j + 1] @ g)[0]`` between rows i > j.

Row i has the transition ``A[which[i]]``, which is zero where a series starts. Complex A and g carry
a derivative in their imaginary parts.
"""

from __future__ import annotations

from numpy import ndarray

from hdstat.core.jit import kernel


@kernel
def state_factor(A: ndarray, g: ndarray, which: ndarray, work: ndarray, out: ndarray) -> None:
    """Run the Kalman filter. Each row of `out` gets the gains, then the innovation's variance."""
    r = g.shape[0]  # work[0] is the part of the state's covariance that the past explains
    for i in range(which.shape[0]):
        w = which[i]
        for side in range(2):
            for a in range(r):
                for b in range(r):
                    total = 0j
                    for c in range(r):
                        total += A[w, a, c] * work[side, b, c]
                    work[1 - side, a, b] = total
        variance = 1 - work[0, 0, 0]
        precision = variance.conjugate() * (1 / (variance.real * variance.real))
        out[i, r] = variance
        for a in range(r):
            out[i, a] = (g[a] - work[0, a, 0]) * precision
        for a in range(r):
            for b in range(r):
                work[0, a, b] += out[i, a] * out[i, b] * variance


@kernel
def state_sweep(
    A: ndarray, which: ndarray, gain: ndarray, feedback: float, v: ndarray, x: ndarray, out: ndarray
) -> None:
    """Fill `out` with each row's prediction from the earlier rows of `v`, using the states `x`.

    Rows are on the first axis. Row i adds ``gain[i] * (v[i] - feedback * out[i])`` to the state.
    `feedback` is 1 if `v` holds values, as in a Kalman filter, and 0 if it holds innovations.
    """
    r, m = gain.shape[1], v.shape[1]
    for i in range(v.shape[0]):
        for a in range(r):
            for c in range(m):
                x[1, a, c] = 0.0
            for b in range(r):
                entry = A[which[i], a, b]
                for c in range(m):
                    x[1, a, c] += entry * x[0, b, c]
        for c in range(m):
            out[i, c] = x[1, 0, c]
        for a in range(r):
            for c in range(m):
                x[0, a, c] = x[1, a, c] + gain[i, a] * (v[i, c] - feedback * out[i, c])


@kernel
def state_sweep_back(
    A: ndarray, which: ndarray, gain: ndarray, feedback: float, v: ndarray, x: ndarray, out: ndarray
) -> None:
    """Apply the transpose of `state_sweep`."""
    r, m = gain.shape[1], v.shape[1]
    for i in range(v.shape[0] - 1, -1, -1):
        for a in range(r):
            for c in range(m):
                out[i, c] += gain[i, a] * x[0, a, c]
                x[1, a, c], x[0, a, c] = x[0, a, c], 0.0
        for c in range(m):
            x[1, 0, c] += v[i, c] - feedback * out[i, c]
        for a in range(r):
            for b in range(r):
                entry = A[which[i], b, a]
                for c in range(m):
                    x[0, a, c] += entry * x[1, b, c]
