"""The path of ``min w'|b|`` subject to ``|S b - c| <= t w``, by the parametric simplex method.

A basis pairs k tight constraints with k non-zero coefficients. As t falls, a coefficient reaches
zero or a constraint becomes tight; a step of the dual variables then finds the basis that follows.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hdstat.core.jit import inner_kernel, kernel

_PIVOT = 1e-9  # rates below this share of a step's length are rounding


@inner_kernel
def _direction(
    S: np.ndarray,
    inverse: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    k: int,
    size: int,
    want: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    error: np.ndarray,
) -> float:
    """Set the first `k` of `size` weights so that ``out = x @ S[rows]`` is `want` in `columns`.

    A second pass corrects for the rounding that `inverse` has gathered. Return the size below
    which an entry is rounding, or infinity if `inverse` is past correcting.
    """
    for i in range(len(out)):
        out[i] = x[k] * S[rows[k], i] if size > k else 0.0
    for a in range(k):
        x[a] = 0.0
    length = 1.0
    for _ in range(2):
        moved = 0.0
        for e in range(k):
            error[e] = want[e] - out[columns[e]]
        for a in range(k):
            row, weight = rows[a], 0.0
            for e in range(k):
                weight += inverse[a, e] * error[e]
            x[a] += weight
            length, moved = max(length, abs(x[a])), max(moved, abs(weight))
            for i in range(len(out)):
                out[i] += weight * S[row, i]
    return _PIVOT * length if moved < 1e-4 * length else math.inf


@inner_kernel
def _exchange(
    B: np.ndarray, k: int, left: np.ndarray, right: np.ndarray, pivot: float, at: int, to: int
) -> None:
    """Pivot the inverse B, whose row `at` and column `to` are rewritten unless they are -1."""
    for a in range(k):
        factor = left[a] / pivot
        for b in range(k):
            B[a, b] -= factor * right[b]
    for a in range(k):
        if at >= 0:
            B[at, a] = right[a] / pivot
        if to >= 0:
            B[a, to] = left[a] / pivot


@kernel
def dantzig_path(
    S: np.ndarray, c: np.ndarray, w: np.ndarray, bounds: np.ndarray, B: np.ndarray, path: np.ndarray
) -> int:
    """Write a solution for each of the falling `bounds` into the zeroed rows of `path`.

    Return how many were reached: below the last of them nothing is feasible, or the basis
    is singular to rounding. `B` is workspace, at least p + 2 square.
    """
    p = len(c)
    tight, support = np.empty(p + 1, np.int64), np.empty(p + 1, np.int64)
    work = np.zeros((14, p + 1))
    b, db, u, du, left, right = work[0], work[1], work[2], work[3], work[4], work[5]
    want, error, residual, dual = work[6], work[7], work[8], work[9]
    side, sign = work[10], work[11]  # of each tight constraint and each non-zero coefficient
    dr, dd = work[12][:p], work[13][:p]
    # With a literal 0 or -1, numba would compile each called function again for that constant.
    k: Any = np.int64(0)
    none: Any = np.int64(-1)
    t, done = bounds[0] + 1.0, 0
    for i in range(p):
        t, residual[i] = max(t, abs(c[i]) / w[i] + 1.0), c[i]
    for _ in range(1000 + 50 * p):
        # The primal step: how far can t fall?
        for e in range(k):
            want[e] = side[tight[e]] * w[tight[e]]
        tiny = _direction(S, B, support, tight, k, k, want, db, dr, error)
        if tiny == math.inf:
            break
        step, leaving, new_row, new_side = math.inf, none, none, 0.0
        for a in range(k):
            if db[a] * sign[support[a]] < -tiny and abs(b[a] / db[a]) < step:
                step, leaving = abs(b[a] / db[a]), a
        for i in range(p):
            for s in (1.0, -1.0):
                rate, room = w[i] - s * dr[i], max(t * w[i] - s * residual[i], 0.0)
                if side[i] == 0 and rate > tiny and room < step * rate:
                    step, leaving, new_row, new_side = room / rate, none, i, s
        while done < len(bounds) and bounds[done] >= t - step - 1e-12:
            for a in range(k):
                path[done, support[a]] = b[a] + (t - bounds[done]) * db[a]
            done += 1
        if done == len(bounds):
            break
        t -= step
        for a in range(k):
            b[a] += step * db[a]
        for i in range(p):
            residual[i] -= step * dr[i]

        # The dual step: which constraint slackens, or which coefficient enters?
        for a in range(k):
            want[a] = 0.0
        if leaving >= 0:
            want[leaving] = -sign[support[leaving]]
            sign[support[leaving]] = 0.0
        else:
            tight[k], u[k], du[k], side[new_row] = new_row, 0.0, new_side, new_side
        size = k + (leaving < 0)
        tiny = _direction(S, B.T, tight, support, k, size, want, du, dd, error)
        # B is updated from its own entries: mixing in the corrected du would amplify its errors.
        for e in range(k):
            right[e] = B[leaving, e] if leaving >= 0 else 0.0
        for a in range(k if leaving < 0 else 0):
            for e in range(k):
                right[e] += S[new_row, support[a]] * B[a, e]
        step, slack, entering = math.inf, none, none
        for e in range(k):
            if du[e] * side[tight[e]] < -tiny and abs(u[e] / du[e]) < step:
                step, slack = abs(u[e] / du[e]), e
        for j in range(p):
            room = max(w[j] - math.copysign(1.0, dd[j]) * dual[j], 0.0)
            if sign[j] == 0 and abs(dd[j]) > tiny and room < step * abs(dd[j]):
                step, slack, entering = room / abs(dd[j]), none, j
        if step == math.inf:
            break
        for e in range(size):
            u[e] += step * du[e]
        for j in range(p):
            dual[j] += step * dd[j]

        # The change of basis. B is the inverse of S[tight, support].
        for a in range(k):
            total = 0.0
            for e in range(k if entering >= 0 else 0):
                total += B[a, e] * S[entering, tight[e]]
            left[a] = total if entering >= 0 else B[a, slack]
        if entering >= 0:
            sign[entering] = math.copysign(1.0, dd[entering])
        else:
            side[tight[slack]] = 0.0
        if entering >= 0 and leaving >= 0:
            _exchange(B, k, left, right, left[leaving], leaving, none)
            support[leaving], b[leaving] = entering, 0.0
        elif entering >= 0:
            pivot = -S[new_row, entering]
            for a in range(k):
                pivot += S[new_row, support[a]] * left[a]
            _exchange(B, k, left, right, pivot, k, k)
            B[k, k], support[k], b[k] = -1 / pivot, entering, 0.0
            k += 1
        elif leaving < 0:
            _exchange(B, k, left, right, right[slack], none, slack)
            tight[slack], u[slack] = new_row, u[k]
        else:
            _exchange(B, k, left, right, right[slack], none, none)
            k -= 1
            for a in range(k + 1):
                B[leaving, a] = B[k, a]
            for a in range(k):
                B[a, slack] = B[a, k]
            support[leaving], b[leaving], tight[slack], u[slack] = support[k], b[k], tight[k], u[k]
    return done
