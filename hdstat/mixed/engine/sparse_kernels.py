"""Compiled loops over Z and its sparse factor. Callers allocate the outputs: that compiles faster.

Row i of Z has the value ``z[a, i]`` in column ``cols[a, i]``.

A symmetric matrix is held by its lower triangle in one flat array. Each column j before `split`
is sparse: its entries start at ``start[j]``, diagonal first, in the rows that `rows` lists. The
remaining columns form a dense square, where entry (i, j) is at ``start[j + 1] + i``.
"""

from __future__ import annotations

import math

from numpy import ndarray, uintp

from hdstat.core.jit import lean_kernel


@lean_kernel
def scatter(cols: ndarray, z: ndarray, v: ndarray, out: ndarray) -> None:
    """Add Z'v to `out`."""
    for c in range(v.shape[0]):
        for a in range(z.shape[0]):
            last, total = cols[a, 0], 0.0
            for i in range(z.shape[1]):
                if cols[a, i] != last:  # one write for each run of rows is faster
                    out[c, uintp(last)] += total
                    last, total = cols[a, i], 0.0
                total += z[a, i] * v[c, i]
            out[c, last] += total


@lean_kernel
def subtract(cols: ndarray, z: ndarray, u: ndarray, out: ndarray) -> None:
    """Subtract Z u from `out`."""
    for c in range(u.shape[0]):
        for a in range(z.shape[0]):
            for i in range(z.shape[1]):
                out[c, i] -= z[a, i] * u[c, uintp(cols[a, i])]


@lean_kernel
def pair(
    cols: ndarray, z: ndarray, u: ndarray, row: ndarray, column: ndarray, out: ndarray
) -> None:
    """Set ``out[k]`` to Z E u, where E is 1 at ``(row[k], column[k])`` and at its mirror."""
    for k in range(row.shape[0]):
        r, c = row[k], column[k]
        half = 0.5 if r == c else 1.0
        for i in range(z.shape[1]):
            out[k, i] = half * (z[r, i] * u[uintp(cols[c, i])] + z[c, i] * u[uintp(cols[r, i])])


@lean_kernel
def remove_moments(
    u: ndarray, weights: ndarray, row: ndarray, column: ndarray, steps: ndarray, out: ndarray
) -> None:
    """Subtract the weighted sum over levels of u u'; ``steps[a]`` is the range of a's columns."""
    for k in range(row.shape[0]):
        r, c = row[k], column[k]
        first, second, step, total = steps[r, 0], steps[c, 0], steps[r, 2], 0.0
        for v in range(u.shape[0]):
            own = 0.0
            for j in range((steps[r, 1] - first + step - 1) // step if weights[v] else 0):
                own += u[v, uintp(first + j * step)] * u[v, uintp(second + j * step)]
            total += weights[v] * own
        out[r, c] -= total
        if r != c:
            out[c, r] -= total


@lean_kernel
def link(left: ndarray, right: ndarray, cursor: ndarray, out: ndarray) -> None:
    """List for each column the earlier ones that share a row with it; if `out` is empty, count."""
    for a in range(left.shape[0]):
        for s in range(right.shape[0]):
            for i in range(left.shape[1]):
                j, k = left[a, i], right[s, i]
                if j == k or (i > 0 and left[a, i - 1] == j and right[s, i - 1] == k):
                    continue
                if j < k:
                    j, k = k, j
                if out.shape[0]:
                    out[cursor[j]] = k
                cursor[j] += 1


@lean_kernel
def fill(
    ends: ndarray, earlier: ndarray, stop: int, work: ndarray, cursor: ndarray, rows: ndarray
) -> None:
    """List the factor's entries below the diagonal, in columns before `stop`.

    Row i of the factor covers the paths up the elimination tree from its `earlier` neighbours.
    If `rows` is empty, the entries are only counted.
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


@lean_kernel
def locate(
    left: ndarray, right: ndarray, start: ndarray, rows: ndarray, split: int, out: ndarray
) -> None:
    """Find where each pair of columns is stored."""
    for a in range(left.shape[0]):
        for s in range(right.shape[0]):
            for i in range(left.shape[1]):
                j, k = left[a, i], right[s, i]
                if j > k:
                    j, k = k, j
                if j >= split:
                    out[a, s, i] = start[j + 1] + k
                    continue
                low, high = start[j], start[j + 1]
                while rows[low] != k:
                    middle = (low + high) >> 1
                    if rows[middle] <= k:
                        low = middle
                    else:
                        high = middle
                out[a, s, i] = low


@lean_kernel
def assemble(
    left: ndarray, right: ndarray, where: ndarray, z: ndarray, kz: ndarray, x: ndarray
) -> None:
    """Add the lower triangle of Z'(KZ) to `x`."""
    for a in range(z.shape[0]):
        for s in range(kz.shape[0]):
            for i in range(z.shape[1]):
                if left[a, i] >= right[s, i]:
                    x[uintp(where[a, s, i])] += z[a, i] * kz[s, i]


@lean_kernel
def spread(where: ndarray, z: ndarray, x: ndarray, out: ndarray) -> None:
    """Add to `out` Z times the stored matrix, in the columns that `where` locates."""
    for a in range(z.shape[0]):
        for s in range(out.shape[0]):
            for i in range(z.shape[1]):
                out[s, i] += z[a, i] * x[uintp(where[a, s, i])]


@lean_kernel
def eliminate(start: ndarray, rows: ndarray, split: int, x: ndarray) -> None:
    """Factor the sparse columns as L D L', and leave their Schur complement in the square."""
    for j in range(split):
        stop, pivot = start[j + 1], x[start[j]]
        for a in range(start[j] + 1, stop):
            i, ratio = rows[a], x[a] / pivot
            if i >= split:
                base = start[i + 1]
                for b in range(uintp(a), uintp(stop)):  # unsigned indices need no check of sign
                    x[uintp(base + rows[b])] -= ratio * x[b]
            else:
                t = start[i]
                for b in range(uintp(a), uintp(stop)):
                    while rows[uintp(t)] != rows[b]:
                        t += 1
                    x[uintp(t)] -= ratio * x[b]
            x[a] = ratio


@lean_kernel
def sweep(plan: ndarray, x: ndarray, b: ndarray) -> None:
    """Solve a triangular system: ``b[i] -= x[at] * b[j]`` for each (i, j, at) in `plan`."""
    for c in range(b.shape[0]):
        for k in range(plan.shape[0]):
            b[c, plan[k, 0]] -= x[plan[k, 2]] * b[c, plan[k, 1]]


@lean_kernel
def invert(start: ndarray, rows: ndarray, split: int, x: ndarray, y: ndarray) -> None:
    """Extend the inverse `y` from the square to the sparse entries (Takahashi's recurrence)."""
    for j in range(split - 1, -1, -1):
        first, stop = start[j], start[j + 1]
        diagonal = 1 / x[first]
        for a in range(first + 1, stop):
            i, ratio = rows[a], x[a]
            t = start[i + 1] + i if i >= split else start[i]
            base, total = t - i, y[a] - y[t] * ratio
            for b in range(uintp(a + 1), uintp(stop)):
                if i >= split:
                    t = base + rows[b]
                else:
                    while rows[uintp(t)] != rows[b]:
                        t += 1
                entry = y[uintp(t)]
                total -= entry * x[b]
                y[b] -= entry * ratio
            y[a] = total
            diagonal -= ratio * total
        y[first] = diagonal


@lean_kernel
def rotate(cell: ndarray, q: int, v: ndarray, top: ndarray) -> None:
    """Update each cell's QR factor in `top` by Givens rotations of the first `q` variables."""
    for a in range(q):  # with rows innermost, the processor overlaps their square roots
        for i in range(v.shape[1]):
            value = v[a, i]
            if abs(value) <= 1e-13:  # Z is standardised, so this is only rounding error
                continue
            k = uintp(cell[i] * q + a)
            length = math.sqrt(top[k, a] * top[k, a] + value * value)
            cos, sin = top[k, a] / length, value / length
            top[k, a] = length
            for b in range(a + 1, v.shape[0]):
                above, below = top[k, uintp(b)], v[uintp(b), i]
                top[k, uintp(b)] = cos * above + sin * below
                v[uintp(b), i] = cos * below - sin * above
