"""The deviance and its exact derivatives, as compiled sums over the groups.

The first axis of most arrays runs over responses, of which only the `active` are computed. Groups
lie on the last axis, in blocks that fit the cache, so that each innermost loop is vectorised.
docs/mixed-many.md derives the formulas.
"""

from __future__ import annotations

import math

from numpy import ndarray

from hdstat.core.jit import lean_kernel


@lean_kernel
def whiten(
    active: ndarray, theta: ndarray, entries: ndarray, cells: ndarray, white: ndarray, out: ndarray
) -> None:
    """Turn each group's [I R T] into inv(L) [V R T], where V = I + R G R' = L L'.

    `out` gets the sum of the log-determinants of V.
    """
    count, blocks, q, columns, lanes = cells.shape
    for r in range(count):
        if not active[r]:
            continue
        logdet, product = 0.0, 1.0
        for h in range(blocks):
            own, new = cells[r, h], white[r, h]
            for a in range(q):
                for c in range(a, columns):
                    for j in range(lanes):
                        new[a, c, j] = own[a, c, j]
                    for k in range(entries.shape[1] if c < q else 0):
                        s, t = q + entries[0, k], q + entries[1, k]
                        g = theta[r, k] / 2 if s == t else theta[r, k]
                        for j in range(lanes):
                            both = own[a, s, j] * own[c, t, j] + own[a, t, j] * own[c, s, j]
                            new[a, c, j] += g * both
                    for b in range(a):
                        for j in range(lanes):
                            new[a, c, j] -= new[b, a, j] * new[b, c, j]
                for j in range(lanes):
                    product *= new[a, a, j]
                    if product > 1e200:  # a logarithm for each group would cost more than the rest
                        logdet, product = logdet + math.log(product), 1.0
                    new[a, a, j] = 1 / math.sqrt(new[a, a, j])
                for c in range(a + 1, columns):
                    for j in range(lanes):
                        new[a, c, j] *= new[a, a, j]
        out[r] = logdet + math.log(product)


@lean_kernel
def orthonormalise(
    active: ndarray, white: ndarray, within: ndarray, weights: ndarray, mix: ndarray, out: ndarray
) -> None:
    """Fill `mix`, the inverse Cholesky factor of W' inv(V) W; add its deviance terms to `out`."""
    count, blocks, q, _, lanes = white.shape
    m = weights.shape[0]
    for r in range(count):
        for v in range(m if active[r] else 0):
            for u in range(v + 1):  # the lower triangle holds the Cholesky factor meanwhile
                total = within[r, u, v]
                for h in range(blocks):
                    for a in range(q):
                        for j in range(lanes):
                            total += white[r, h, a, 2 * q + u, j] * white[r, h, a, 2 * q + v, j]
                for t in range(u):
                    total -= mix[r, u, t] * mix[r, v, t]
                mix[r, v, u] = total * mix[r, u, u] if u < v else 1 / math.sqrt(total)
            out[r] -= 2 * weights[v] * math.log(mix[r, v, v])
            for u in range(v):
                total = 0.0
                for t in range(u, v):
                    total += mix[r, u, t] * mix[r, v, t]
                mix[r, u, v] = -total * mix[r, v, v]
        for v in range(m):
            for u in range(v):
                mix[r, v, u] = 0.0


@lean_kernel
def accumulate(
    active: ndarray,
    white: ndarray,
    mix: ndarray,
    entries: ndarray,
    reml: float,
    work: ndarray,
    moments: ndarray,
    traces: ndarray,
) -> None:
    """Add up the groups' shares of the derivatives, in arrays that hold zeros.

    With H = Z' inv(V) Z, C = Z' inv(V) W mix and E the derivative of G in a parameter,
    ``moments[k]`` gets C'E C. ``traces[0, k, l]`` gets the trace of E H E (H - 2 reml C C') over
    the fixed effects' columns of C, ``traces[1, k, l]`` that of E H E C C' over the response's,
    and ``traces[2, k, 0]`` that of E H. Only lower triangles are filled, and each E counts a
    variance twice.
    """
    count, blocks, q, _, lanes = white.shape
    m, size = mix.shape[1], entries.shape[1]
    fixed, last = q + m, 2 * q + m  # `work` holds H, C, and then the traces' two last factors
    for r in range(count):
        for h in range(blocks if active[r] else 0):
            own = white[r, h]
            for a in range(q):
                for c in range(3 * q + m):
                    for j in range(lanes):
                        work[a, c, j] = 0.0
                for c in range(q + m):
                    for b in range(q):
                        for j in range(lanes):
                            work[a, c, j] += own[b, q + a, j] * own[b, q + c, j]
                for v in range(m - 1, -1, -1):
                    for u in range(v, -1, -1):
                        weight = mix[r, u, v]
                        for j in range(lanes):
                            before = work[a, q + v, j] if u < v else 0.0
                            work[a, q + v, j] = before + weight * work[a, q + u, j]
            for a in range(q):
                for b in range(q):
                    for v in range(m):
                        to, weight = (last + b, 1.0) if v == m - 1 else (fixed + b, -2 * reml)
                        for j in range(lanes):
                            work[a, to, j] += weight * work[a, q + v, j] * work[b, q + v, j]
            for k in range(size):
                a, b = entries[0, k], entries[1, k]
                for v in range(q, q + m):
                    for u in range(q, v + 1):
                        total = 0.0
                        for j in range(lanes):
                            total += work[a, u, j] * work[b, v, j] + work[b, u, j] * work[a, v, j]
                        moments[r, k, v - q, u - q] += total
                total = 0.0
                for j in range(lanes):
                    total += work[a, b, j]
                traces[r, 2, k, 0] += 2 * total
                for i in range(4 * (k + 1)):  # each earlier parameter, and each way round
                    s, t = (a, b) if i & 1 else (b, a)
                    c, d = entries[i >> 1 & 1, i >> 2], entries[1 - (i >> 1 & 1), i >> 2]
                    total = other = 0.0
                    for j in range(lanes):
                        total += work[t, c, j] * (work[s, d, j] + work[s, fixed + d, j])
                        other += work[t, c, j] * work[s, last + d, j]
                    traces[r, 0, k, i >> 2] += total
                    traces[r, 1, k, i >> 2] += other


@lean_kernel
def differentiate(
    active: ndarray,
    entries: ndarray,
    weights: ndarray,
    moments: ndarray,
    traces: ndarray,
    gradient: ndarray,
    curvatures: ndarray,
) -> None:
    """Finish `moments`, and fill the expected, the observed and the average second derivatives."""
    count, size, m, _ = moments.shape
    y = m - 1
    dof = weights[y]
    for r in range(count):
        for k in range(size if active[r] else 0):
            half = 0.5 if entries[0, k] == entries[1, k] else 1.0
            total = half * traces[r, 2, k, 0]
            for v in range(m):
                for u in range(v + 1):
                    moments[r, k, u, v] = moments[r, k, v, u] = half * moments[r, k, v, u]
                total -= weights[v] * moments[r, k, v, v]
            gradient[r, k], own = total, moments[r, k, y, y]
            for i in range(k + 1):
                both = half / 2 if entries[0, i] == entries[1, i] else half
                expected, average = both * traces[r, 0, k, i], both * traces[r, 1, k, i]
                for v in range(m):
                    average -= moments[r, k, v, y] * moments[r, i, v, y]
                    for u in range(y if v < y else 0):
                        expected += weights[v] * moments[r, k, v, u] * moments[r, i, v, u]
                other = moments[r, i, y, y]
                shared = (total + dof * own) * (gradient[r, i] + dof * other) / dof
                observed = dof * (2 * average + own * other) - expected
                curvatures[r, 0, k, i] = curvatures[r, 0, i, k] = expected - shared
                curvatures[r, 1, k, i] = curvatures[r, 1, i, k] = observed
                curvatures[r, 2, k, i] = curvatures[r, 2, i, k] = dof * average
