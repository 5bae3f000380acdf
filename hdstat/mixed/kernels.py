"""Compiled loops of the mixed-model engine. Callers allocate the outputs: that compiles faster.

Z is held by rows: row i has the value ``z[i, a]`` in column ``cols[i, a]``.

A symmetric matrix is held by its lower triangle in one flat array. Each column j before `split`
is sparse: its entries start at ``start[j]``, diagonal first, in the rows that `rows` lists. The
remaining columns form a dense square, where entry (i, j) is at ``start[j + 1] + i``.
"""

from __future__ import annotations

import math

from numpy import ndarray

from hdstat.core.jit import kernel


@kernel
def scatter(cols: ndarray, z: ndarray, v: ndarray, out: ndarray) -> None:
    """Add Z'v to `out`."""
    for i in range(cols.shape[0]):
        for a in range(cols.shape[1]):
            j, value = cols[i, a], z[i, a]
            for c in range(v.shape[1]):
                out[j, c] += value * v[i, c]


@kernel
def subtract(cols: ndarray, z: ndarray, u: ndarray, out: ndarray) -> None:
    """Subtract Z u from `out`."""
    for i in range(cols.shape[0]):
        for a in range(cols.shape[1]):
            j, value = cols[i, a], z[i, a]
            for c in range(u.shape[1]):
                out[i, c] -= value * u[j, c]


@kernel
def link(left: ndarray, right: ndarray, cursor: ndarray, out: ndarray) -> None:
    """File each pair of columns that share a row under the later one; only count if no `out`."""
    for i in range(left.shape[0]):
        for a in range(left.shape[1]):
            for s in range(right.shape[1]):
                j, k = left[i, a], right[i, s]
                if j == k or (i > 0 and left[i - 1, a] == j and right[i - 1, s] == k):
                    continue
                if j < k:
                    j, k = k, j
                if out.shape[0]:
                    out[cursor[j]] = k
                cursor[j] += 1


@kernel
def fill(
    ends: ndarray, earlier: ndarray, stop: int, work: ndarray, cursor: ndarray, rows: ndarray
) -> None:
    """List the factor's entries below the diagonal, in columns before `stop`; or only count.

    Row i of the factor covers the paths up the elimination tree from its `earlier` neighbours.
    """
    for i in range(ends.shape[0]):
        work[i, 0], work[i, 1] = -1, i  # parent in the tree, last row to visit
        for t in range(ends[i - 1] if i else 0, ends[i]):
            j = earlier[t]
            while j < stop and work[j, 1] != i:
                if work[j, 0] < 0:
                    work[j, 0] = i
                if rows.shape[0]:
                    rows[cursor[j]] = i
                cursor[j] += 1
                work[j, 1] = i
                j = work[j, 0]


@kernel
def locate(
    left: ndarray, right: ndarray, start: ndarray, rows: ndarray, split: int, out: ndarray
) -> None:
    """Find where each pair of columns is stored."""
    for i in range(left.shape[0]):
        for a in range(left.shape[1]):
            for s in range(right.shape[1]):
                j, k = left[i, a], right[i, s]
                if j > k:
                    j, k = k, j
                if j >= split:
                    out[i, a, s] = start[j + 1] + k
                    continue
                low, high = start[j], start[j + 1]
                while rows[low] != k:
                    middle = (low + high) >> 1
                    if rows[middle] <= k:
                        low = middle
                    else:
                        high = middle
                out[i, a, s] = low


@kernel
def assemble(
    left: ndarray, right: ndarray, where: ndarray, z: ndarray, kz: ndarray, x: ndarray
) -> None:
    """Add the lower triangle of Z'(KZ) to `x`."""
    for i in range(z.shape[0]):
        for a in range(z.shape[1]):
            for s in range(kz.shape[1]):
                if left[i, a] >= right[i, s]:
                    x[where[i, a, s]] += z[i, a] * kz[i, s]


@kernel
def spread(where: ndarray, z: ndarray, x: ndarray, out: ndarray) -> None:
    """Set `out` to Z times the stored matrix, in the columns that `where` locates."""
    for i in range(z.shape[0]):
        for s in range(out.shape[1]):
            total = 0.0
            for a in range(z.shape[1]):
                total += z[i, a] * x[where[i, a, s]]
            out[i, s] = total


@kernel
def eliminate(start: ndarray, rows: ndarray, split: int, x: ndarray) -> None:
    """Factor the sparse columns as L D L', and leave their Schur complement in the square."""
    for j in range(split):
        stop, pivot = start[j + 1], x[start[j]]
        for a in range(start[j] + 1, stop):
            i, ratio = rows[a], x[a] / pivot
            if i >= split:
                base = start[i + 1]
                for b in range(a, stop):
                    x[base + rows[b]] -= ratio * x[b]
            else:
                t = start[i]
                for b in range(a, stop):
                    while rows[t] != rows[b]:
                        t += 1
                    x[t] -= ratio * x[b]
            x[a] = ratio


@kernel
def forward(start: ndarray, rows: ndarray, split: int, x: ndarray, b: ndarray) -> None:
    """Apply the inverse of L D, for the sparse columns, to `b`."""
    for j in range(split):
        for a in range(start[j] + 1, start[j + 1]):
            for c in range(b.shape[1]):
                b[rows[a], c] -= x[a] * b[j, c]
        inverse = 1 / x[start[j]]
        for c in range(b.shape[1]):
            b[j, c] *= inverse


@kernel
def backward(start: ndarray, rows: ndarray, split: int, x: ndarray, b: ndarray) -> None:
    """Apply the inverse of L', for the sparse columns, to `b`."""
    for j in range(split - 1, -1, -1):
        for a in range(start[j] + 1, start[j + 1]):
            for c in range(b.shape[1]):
                b[j, c] -= x[a] * b[rows[a], c]


@kernel
def invert(start: ndarray, rows: ndarray, split: int, x: ndarray, y: ndarray) -> None:
    """Extend the inverse `y` from the square to the sparse entries (Takahashi's recurrence)."""
    for j in range(split - 1, -1, -1):
        first, stop = start[j], start[j + 1]
        diagonal = 1 / x[first]
        for a in range(first + 1, stop):
            i, ratio = rows[a], x[a]
            t = start[i + 1] + i if i >= split else start[i]
            base, total = t - i, y[a] - y[t] * ratio
            for b in range(a + 1, stop):
                if i >= split:
                    t = base + rows[b]
                else:
                    while rows[t] != rows[b]:
                        t += 1
                total -= y[t] * x[b]
                y[b] -= y[t] * ratio
            y[a] = total
            diagonal -= ratio * total
        y[first] = diagonal


@kernel
def rotate(cell: ndarray, z: ndarray, w: ndarray, top_z: ndarray, top_w: ndarray) -> None:
    """Rotate each row into its cell's triangle until its z is zero; `w` keeps what is left."""
    q = z.shape[1]
    for i in range(z.shape[0]):
        size = 0.0
        for a in range(q):
            size += z[i, a] * z[i, a]
        for a in range(q):
            value = z[i, a]
            if value * value <= 1e-27 * size:  # rounding error must not open a new row
                continue
            k = cell[i] * q + a
            length = math.sqrt(top_z[k, a] * top_z[k, a] + value * value)
            cos, sin = top_z[k, a] / length, value / length
            for b in range(a, q):
                top = top_z[k, b]
                top_z[k, b] = cos * top + sin * z[i, b]
                z[i, b] = cos * z[i, b] - sin * top
            for c in range(w.shape[1]):
                top = top_w[k, c]
                top_w[k, c] = cos * top + sin * w[i, c]
                w[i, c] = cos * w[i, c] - sin * top


@kernel
def chain_factor(decay: ndarray, slope: ndarray, level: float, out: ndarray) -> None:
    """Run the Kalman filter of the correlation ``level * prod(decay[i + 1 : j + 1])``.

    The rows of `out` get each innovation's variance, the gain, and the derivatives of the log
    variance along `slope` (the derivative of `decay`) and in `level`.
    """
    known = by_decay = by_level = 0.0  # the state's variance that the past explains
    for i in range(decay.shape[0]):
        a = decay[i]
        by_decay = a * a * by_decay + 2 * a * slope[i] * known
        by_level *= a * a
        known *= a * a
        variance = 1 - known
        gain = (level - known) / variance
        out[0, i], out[1, i] = variance, gain
        out[2, i], out[3, i] = -by_decay / variance, -by_level / variance
        by_decay *= (1 - gain) * (1 - gain)
        by_level = by_level * (1 - gain) * (1 - gain) + 2 * gain
        known += gain * gain * variance


@kernel
def chain_filter(
    decay: ndarray, gain: ndarray, v: ndarray, inverse: bool, state: ndarray, out: ndarray
) -> None:
    """Turn values into innovations, or innovations into values if `inverse`."""
    for i in range(v.shape[0]):
        for c in range(v.shape[1]):
            guess = decay[i] * state[c]
            innovation = v[i, c] if inverse else v[i, c] - guess
            out[i, c] = innovation + guess if inverse else innovation
            state[c] = guess + gain[i] * innovation


@kernel
def chain_smooth(
    decay: ndarray, gain: ndarray, variance: ndarray, state: ndarray, v: ndarray
) -> None:
    """Turn innovations into the inverse correlation times the values, in place."""
    for i in range(v.shape[0] - 1, -1, -1):
        inverse = 1 / variance[i]
        for c in range(v.shape[1]):
            v[i, c] = v[i, c] * inverse - gain[i] * state[c]
            state[c] = decay[i] * (state[c] + v[i, c])


@kernel
def chain_sums(decay: ndarray, slope: ndarray, v: ndarray, state: ndarray, out: ndarray) -> None:
    """Add to ``out[1]`` the decayed sum of the other rows, and to ``out[0]`` its derivative."""
    n = v.shape[0]
    for step in range(1, n):
        for side in range(2):
            i = step if side else n - 1 - step
            source = i - 1 if side else i + 1
            edge = i if side else source
            for c in range(v.shape[1]):
                total = state[side, 1, c] + v[source, c]
                state[side, 0, c] = slope[edge] * total + decay[edge] * state[side, 0, c]
                state[side, 1, c] = decay[edge] * total
                out[0, i, c] += state[side, 0, c]
                out[1, i, c] += state[side, 1, c]


@kernel
def invert_lower(roots: ndarray, out: ndarray) -> None:
    """Invert many small lower-triangular matrices into `out`, which holds zeros."""
    for k in range(roots.shape[0]):
        for i in range(roots.shape[1]):
            inverse = 1 / roots[k, i, i]
            out[k, i, i] = inverse
            for j in range(i):
                ratio = roots[k, i, j] * inverse
                for c in range(j + 1):
                    out[k, i, c] -= ratio * out[k, j, c]


@kernel
def pair(
    cols: ndarray, z: ndarray, u: ndarray, row: ndarray, column: ndarray, out: ndarray
) -> None:
    """Set column k of `out` to Z E u, where E is 1 at ``(row[k], column[k])`` and its mirror."""
    for i in range(z.shape[0]):
        for k in range(row.shape[0]):
            r, c = row[k], column[k]
            out[i, k] = z[i, r] * u[cols[i, c], 0]
            if r != c:
                out[i, k] += z[i, c] * u[cols[i, r], 0]
