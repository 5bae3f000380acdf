"""Compiled loops of the graphical lasso: block coordinate ascent on the covariance W.

Column j of W is ``W @ beta``, where beta solves a lasso in the other columns. The lassos'
solutions are kept between sweeps as `count`, `index` and `value`. Those two have a column for
each of W's, so that a sparse graph touches only their first rows.

`quadratic_lasso` repeats the Gram descent and the Cholesky factor of `hdstat.solvers.path`, which
are built for one long path under any penalty. A sweep solves p lassos of a few microseconds each,
and with that descent a fit took 1.9 to 2.2 times as long (200 genes and 300 simulated columns, two
penalties each). Sparse LDA and QUADRO, which also have a Gram matrix and no columns, use it too.
"""

from __future__ import annotations

import math

import numpy as np

from hdstat.core.jit import inner_kernel, kernel, lean_kernel

_PANEL = 8  # columns of W that are written together: one cache line
_SLIGHT = 16  # times the tolerance


@kernel
def _newton_step(
    gram: np.ndarray, k: int, slope: np.ndarray, beta: np.ndarray, penalty: np.ndarray
) -> bool:
    """Move towards the minimum at the present signs; return whether a zero stopped the move."""
    support, step = np.empty(k, np.int64), np.empty(k)
    factor = np.empty((k, k))
    m = 0
    for a in range(k):
        if beta[a] == 0:
            continue
        pivot, forward = gram[a, a], slope[a] - math.copysign(penalty[a], beta[a])
        for b in range(m):
            total = gram[a, support[b]]
            for c in range(b):
                total -= factor[m, c] * factor[b, c]
            factor[m, b] = total / factor[b, b]
            pivot -= factor[m, b] ** 2
            forward -= factor[m, b] * step[b]
        if pivot > 1e-13 * gram[a, a]:  # a column that others explain stays where it is
            factor[m, m] = math.sqrt(pivot)
            support[m], step[m] = a, forward / factor[m, m]
            m += 1
    length, first = 1.0, -1
    for b in range(m - 1, -1, -1):
        step[b] /= factor[b, b]
        for c in range(b):
            step[c] -= factor[b, c] * step[b]
        reach = -beta[support[b]] / step[b]
        if 0 < reach < length:
            length, first = reach, b
    for b in range(m):
        a = support[b]
        move = -beta[a] if b == first else length * step[b]
        beta[a] += move
        for c in range(k):
            slope[c] -= move * gram[a, c]
    return first >= 0


@inner_kernel
def _descend(beta: np.ndarray, a: int, slope: float, curvature: float, penalty: float) -> float:
    """Minimise over one coordinate, and return its move."""
    old = beta[a]
    move = (slope - math.copysign(penalty, old)) * (1 / curvature)
    # The sign usually stays the same. This branch is short because each update waits for the last.
    if (old + move) * old > 0:
        beta[a] = old + move
        return move
    pull = slope + curvature * old
    beta[a] = math.copysign(max(abs(pull) - penalty, 0.0), pull) * (1 / curvature)
    return beta[a] - old


@kernel
def quadratic_lasso(
    gram: np.ndarray,
    k: int,
    slope: np.ndarray,
    beta: np.ndarray,
    penalty: np.ndarray,
    tol: float,
    max_passes: int,
) -> bool:
    """Minimise ``b'Gb/2 - c'b + penalty'|b|`` over the first `k` coordinates, in place.

    `slope` holds ``c - G beta``. Return whether a pass moved no coordinate by more than `tol`,
    in the norm of G.
    """
    due = 10 + k // 3
    for done in range(max_passes):
        largest = 0.0
        for a in range(0, k, 2):  # two coordinates share one pass over the slope
            b = min(a + 1, k - 1)
            u = _descend(beta, a, slope[a], gram[a, a], penalty[a])
            v = _descend(beta, b, slope[b] - u * gram[a, b], gram[b, b], penalty[b])
            largest = max(largest, u * u * gram[a, a], v * v * gram[b, b])
            for i in range(k if u != 0 or v != 0 else 0):
                slope[i] -= u * gram[a, i] + v * gram[b, i]
        if largest <= tol * tol:
            return True
        if done == due:  # coordinate descent is slow if G is ill-conditioned
            while _newton_step(gram, k, slope, beta, penalty):
                pass
            due += 2 + k // 12
    return False


@inner_kernel
def _combine(
    matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray, k: int, out: np.ndarray
) -> None:
    """Set `out` to a weighted sum of `k` rows, four to a pass."""
    p, odd = len(out), k % 4
    # The first pass takes the odd rows, with row 0 at no weight in the empty places.
    r0, w0 = (rows[0], weights[0]) if odd > 0 else (np.uint32(0), 0.0)
    r1, w1 = (rows[1], weights[1]) if odd > 1 else (np.uint32(0), 0.0)
    r2, w2 = (rows[2], weights[2]) if odd > 2 else (np.uint32(0), 0.0)
    for i in range(p):
        out[i] = w0 * matrix[r0, i] + w1 * matrix[r1, i] + w2 * matrix[r2, i]
    for a in range(odd, k, 4):
        r0, r1, r2, r3 = rows[a], rows[a + 1], rows[a + 2], rows[a + 3]
        w0, w1, w2, w3 = weights[a], weights[a + 1], weights[a + 2], weights[a + 3]
        for i in range(p):
            out[i] += (w0 * matrix[r0, i] + w1 * matrix[r1, i]) + (
                w2 * matrix[r2, i] + w3 * matrix[r3, i]
            )


@inner_kernel
def _violators(
    target: np.ndarray,
    column: np.ndarray,
    unit: np.ndarray,
    rho: float,
    floor: float,
    excess: np.ndarray,
    rows: np.ndarray,
    k: int,
) -> tuple[int, float]:
    """Append to `rows` the worst entries outside their bounds, about doubling the `k` there.

    Return the new count, and the largest violation.
    """
    n_over = 0
    for i in range(len(column)):
        excess[i] = (abs(target[i] - column[i]) - rho) * unit[i]
        n_over += excess[i] > floor
    for a in range(k):
        n_over -= excess[rows[a]] > floor
        excess[rows[a]] = 0.0
    end, top = k, floor
    for i in range(len(column) if n_over else 0):
        rows[end] = i
        end += excess[i] > floor
    for a in range(k, end):
        top = max(top, excess[rows[a]])
    for _ in range(12):
        if end - k <= 24 + k:
            break
        floor += 0.15 * (top - floor)
        kept = k
        for a in range(k, end):
            rows[kept] = rows[a]
            kept += excess[rows[a]] >= floor
        end = kept
    return end, top


@kernel
def _solve_active(
    target: np.ndarray,
    W: np.ndarray,
    rows: np.ndarray,
    beta: np.ndarray,
    k: int,
    penalty: np.ndarray,
    gram: np.ndarray,
    slope: np.ndarray,
    floor: float,
) -> int:
    """Solve the lasso in `k` of the `rows`; keep those that are not zero, and count them."""
    for a in range(0, k, 2):  # two rows share each look-up of an index
        other = min(a + 1, k - 1)
        first, second = rows[a], rows[other]
        for b in range(k):
            i = rows[b]
            gram[a, b], gram[other, b] = W[first, i], W[second, i]
    for a in range(k):
        total = 0.0
        for b in range(k):
            total += gram[a, b] * beta[b]
        slope[a] = target[rows[a]] - total
    quadratic_lasso(gram, k, slope, beta, penalty, floor, 1000)
    kept = 0
    for a in range(k):
        rows[kept], beta[kept] = rows[a], beta[a]
        kept += beta[a] != 0 or penalty[a] == 0
    return kept


@inner_kernel
def _refresh(W: np.ndarray, rows: np.ndarray, start: int | np.int64, stop: int, j: int) -> None:
    """Bring some rows up to date with the columns of the panel before `j`."""
    for a in range(start, stop):
        for i in range(np.uint64(j - j % _PANEL), np.uint64(j)):
            W[rows[a], i] = W[i, rows[a]]


@inner_kernel
def _store(W: np.ndarray, j: int, column: np.ndarray, unit: np.ndarray) -> float:
    """Write row `j`, and its panel's columns once it is complete; return the squared change."""
    p, first = len(W), j - j % _PANEL
    for i in range(first, j):
        W[j, i], W[i, j] = W[i, j], column[i]
    change = 0.0
    for i in range(p):
        change += ((column[i] - W[j, i]) * unit[i]) ** 2
        W[j, i] = column[i]
    if j + 1 == min(first + _PANEL, p):
        for r in range(p):
            for i in range(np.uint64(first), np.uint64(j + 1)):
                W[r, i] = W[i, r]
    return change * unit[j] ** 2


@kernel
def sweep(
    S: np.ndarray,
    W: np.ndarray,
    rho: float,
    count: np.ndarray,
    index: np.ndarray,
    value: np.ndarray,
    schur: np.ndarray,
    gram: np.ndarray,
    tol: float,
    overshoot: float,
) -> float:
    """Update every column of W once; return the sum of squared changes in correlation.

    The result is NaN if W would stop being positive definite. `schur` receives each variable's
    variance given the others, and `gram` is workspace. If `rho` is 0 the graph stays as it is,
    and each column may `overshoot` by a share of its move: under 1, that still raises det W.
    """
    p = len(S)
    unit, penalty, beta, rows = np.empty(p), np.empty(p), np.empty(p), np.empty(p, np.uint32)
    column, excess, slope = np.empty(p), np.empty(p), np.empty(p)
    for i in range(p):
        unit[i], penalty[i] = 1 / math.sqrt(W[i, i]), rho
    change = 0.0
    for j in range(p):
        target, k = S[j], count[j]
        for a in range(k):
            rows[a], beta[a] = index[a, j], value[a, j]
        floor = tol / unit[j]
        _refresh(W, rows, np.int64(0), k, j)
        for _ in range(100):
            k = _solve_active(target, W, rows, beta, k, penalty, gram, slope, floor)
            _combine(W, rows, beta, k, column)
            if rho == 0:
                break
            column[j] = target[j]
            old = k
            k, top = _violators(target, column, unit, rho, floor, excess, rows, k)
            _refresh(W, rows, old, k, j)
            for a in range(old, k):
                beta[a] = 0.0
            if top <= _SLIGHT * floor:
                # For small violations, one coordinate step each is far cheaper than another solve.
                for a in range(old, k):
                    r = rows[a]
                    step = _descend(beta, a, target[r] - column[r], W[r, r], rho)
                    for i in range(p):
                        column[i] += step * W[r, i]
                break
        count[j], column[j], schur[j] = k, W[j, j], W[j, j]
        for a in range(k):
            schur[j] -= beta[a] * column[rows[a]]
            index[a, j], value[a, j] = rows[a], beta[a]
        if not schur[j] > 0:
            return math.nan
        if overshoot:
            for i in range(j - j % _PANEL, j):
                W[j, i] = W[i, j]
            for i in range(p):
                column[i] += overshoot * (column[i] - W[j, i])
        change += _store(W, j, column, unit)
    return change


@lean_kernel
def assemble(
    count: np.ndarray, index: np.ndarray, value: np.ndarray, schur: np.ndarray, C: np.ndarray
) -> None:
    """Add the precision matrix that the lassos imply, made symmetric, to a `C` of zeros."""
    for j in range(len(C)):
        C[j, j] = 1 / schur[j]
        for a in range(count[j]):
            half = -0.5 * value[a, j] / schur[j]
            C[j, index[a, j]] += half
            C[index[a, j], j] += half


@lean_kernel
def read_lassos(C: np.ndarray, count: np.ndarray, index: np.ndarray, value: np.ndarray) -> None:
    """Recover each column's lasso from a precision matrix."""
    for j in range(len(C)):
        k = 0
        for i in range(len(C)):
            if C[j, i] != 0 and i != j:
                index[k, j], value[k, j] = i, -C[j, i] / C[j, j]
                k += 1
        count[j] = k


@kernel
def certify(
    S: np.ndarray, W: np.ndarray, C: np.ndarray, rho: float, U: np.ndarray, E: np.ndarray
) -> float:
    """Fill `U` with a dual feasible point near W, on its bound wherever C is not zero.

    `E` receives ``CU - I``, if it has the rows. Return that matrix's squared Frobenius norm, on
    the scale of correlations.
    """
    p = len(S)
    unit, weights = np.empty(p), np.empty(p)
    rows = np.empty(p, np.uint32)
    for j in range(p):
        for i in range(p):
            shift = min(max(W[j, i] - S[j, i], -rho), rho)
            U[j, i] = S[j, i] + (shift if C[j, i] == 0 else math.copysign(rho, C[j, i]))
        U[j, j], unit[j] = W[j, j], 1 / math.sqrt(W[j, j])
    squares = 0.0
    for j in range(p):
        k = 0
        for i in range(p):
            rows[k] = i
            k += C[j, i] != 0
        for a in range(k):
            weights[a] = C[j, rows[a]]
        row = E[j % len(E)]
        _combine(U, rows, weights, k, row)
        row[j] -= 1.0
        total = 0.0
        for i in range(p):
            total += (row[i] * unit[i]) ** 2
        squares += total * W[j, j]
    return squares


@lean_kernel
def components(S: np.ndarray, rho: float, order: np.ndarray, ends: np.ndarray) -> int:
    """List the variables in `order`, by connected component of ``|S| > rho``; count those."""
    p = len(S)
    for i in range(p):
        order[i] = i
    found, n_components = 0, 0
    for at in range(p):
        found = max(found, at + 1)
        j = order[at]
        for later in range(found, p):
            if abs(S[j, order[later]]) > rho:
                order[found], order[later] = order[later], order[found]
                found += 1
        if found == at + 1:
            ends[n_components] = found
            n_components += 1
    return n_components
