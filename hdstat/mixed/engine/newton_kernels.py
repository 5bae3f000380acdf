"""Compiled pieces of a Newton step, whose many small operations would dominate a small fit."""

from __future__ import annotations

from numpy import ndarray

from hdstat.core.jit import kernel

STRIDE = 1.5  # the longest step of a residual parameter


@kernel
def fill_chart(
    theta: ndarray,
    values: ndarray,
    vectors: ndarray,
    gradient: ndarray,
    entries: ndarray,
    bounds: ndarray,
    basis: ndarray,
    limits: ndarray,
) -> None:
    """Fill the `basis` and `limits` of a `Chart`, which hold zeros."""
    k = entries.shape[1]
    for j in range(k, theta.shape[0]):
        basis[j, j] = 1.0
        below, above = bounds[0, j] - theta[j], bounds[1, j] - theta[j]
        limits[0, j] = below if below > -STRIDE else -STRIDE
        limits[1, j] = above if above < STRIDE else STRIDE
    for j in range(k):
        a, b = entries[0, j], entries[1, j]
        push = 0.0  # the slope in the smaller eigenvalue
        for i in range(k):
            r, c = entries[0, i], entries[1, i]
            both = vectors[r, a] * vectors[c, b] + vectors[r, b] * vectors[c, a]
            basis[i, j] = both / 2 if a == b else both
            push += gradient[i] * vectors[r, a] * vectors[c, a]
        reach = 100 * values[b] + 10
        if a == b:
            limits[0, j], limits[1, j] = -values[a], reach
        elif values[b] > 0:  # two null directions cannot covary yet
            limits[0, j], limits[1, j] = -reach, reach
            limits[2, j] = 2 * push / values[b] if push > 0 else 0.0


@kernel
def correct(matrix: ndarray, secants: ndarray, expected: ndarray) -> None:
    """Apply a BFGS update for each step ``secants[s, 0]`` and change in gradient ``[s, 1]``."""
    size = matrix.shape[0]
    for s in range(secants.shape[0]):
        seen = predicted = 0.0
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += matrix[i, j] * secants[s, 0, j]
            expected[i] = total
            seen += secants[s, 0, i] * secants[s, 1, i]
            predicted += secants[s, 0, i] * total
        if predicted > 0 and seen > 1e-3 * predicted:
            for i in range(size):
                gain, loss = secants[s, 1, i] / seen, expected[i] / predicted
                for j in range(size):
                    matrix[i, j] += gain * secants[s, 1, j] - loss * expected[j]


@kernel
def bounded_step(
    gradient: ndarray,
    hessian: ndarray,
    limits: ndarray,
    anchor: ndarray,
    work: ndarray,
    held: ndarray,
    step: ndarray,
) -> None:
    """Descend the quadratic model from a zero `step`, holding each coordinate at its limit."""
    size = gradient.shape[0]
    move, scaled = size, size + 1  # spare rows of `work`, after its L D L' factor
    for j in range(size):
        held[j] = limits[0 if gradient[j] > 0 else 1, j] == 0
    while True:
        for i in range(size):
            # The ridge serves a parameter that has lost its effect, as a range under a full nugget.
            extra = 1e-11 * abs(hessian[i, i]) + 1e-100 + (limits[2, i] if held[anchor[i]] else 0.0)
            pull, pivot = -gradient[i] - extra * step[i], hessian[i, i] + extra
            for j in range(size):
                pull -= hessian[i, j] * step[j]
            for j in range(i):
                total = hessian[i, j]
                for m in range(j):
                    total -= work[scaled, m] * work[j, m]
                work[scaled, j] = 0.0 if held[i] or held[j] else total
                work[i, j] = work[scaled, j] / work[j, j]
                pivot -= work[scaled, j] * work[i, j]
                pull -= work[scaled, j] * work[move, j]
            work[i, i] = pivot if pivot > extra else extra
            work[move, i] = 0.0 if held[i] else pull / work[i, i]
        room, blocking = 1.0, -1
        for i in range(size - 1, -1, -1):
            for j in range(i):
                work[move, j] -= work[i, j] * work[move, i]
            gap = limits[0 if work[move, i] < 0 else 1, i] - step[i]
            if work[move, i] != 0 and gap / work[move, i] < room:
                room, blocking = gap / work[move, i], i
        for i in range(size):
            step[i] += room * work[move, i]
        if blocking < 0:
            return
        step[blocking], held[blocking] = (
            limits[0 if work[move, blocking] < 0 else 1, blocking],
            True,
        )
