"""Compiled pieces of a Newton step, whose many small operations would dominate a small fit."""

from __future__ import annotations

import math

from numpy import ndarray

from hdstat.core.jit import lean_kernel

STRIDE = 1.5  # the longest step of a residual parameter
TOLERANCE = 1e-12  # on the fall in deviance that a step promises: 1e-6 of a standard error
HEIGHT, PROMISE, LENGTH, STEPS, STARTED = range(5)  # the columns of a search's `state`


@lean_kernel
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


@lean_kernel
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


@lean_kernel
def judge(
    active: ndarray,
    deviance: ndarray,
    dof: float,
    line: ndarray,
    state: ndarray,
    theta: ndarray,
    accepted: ndarray,
) -> None:
    """Accept each trial that fell far enough; halve the others' steps along their `line`."""
    for r in range(active.shape[0]):
        noise = 1e-13 * (abs(state[r, HEIGHT]) + dof)
        highest = state[r, HEIGHT] + noise - 1e-2 * state[r, LENGTH] * state[r, PROMISE]
        accepted[r] = active[r] and (deviance[r] <= highest or state[r, STARTED] == 0)
        if accepted[r]:
            state[r, HEIGHT], state[r, LENGTH] = deviance[r], 1.0
        elif active[r]:
            state[r, LENGTH] /= 2
            for i in range(theta.shape[1]):
                theta[r, i] = line[r, 0, i] + state[r, LENGTH] * line[r, 1, i]


@lean_kernel
def advance(
    active: ndarray,
    accepted: ndarray,
    gradient: ndarray,
    moments: ndarray,
    curvatures: ndarray,
    dof: float,
    basis: ndarray,
    limits: ndarray,
    anchor: ndarray,
    work: ndarray,
    held: ndarray,
    line: ndarray,
    state: ndarray,
    theta: ndarray,
) -> int:
    """Step on from each `accepted` trial, or end its search. Return how many are still active."""
    size, y, left = theta.shape[1], moments.shape[2] - 1, 0
    slope, step, matrix = work[size + 2], work[size + 3], work[size + 4 :]
    for r in range(active.shape[0]):
        if accepted[r]:
            # The observed curvature serves near the optimum, and only where it is positive.
            kind, promise, landing, free = 1 if 0 < state[r, PROMISE] < 3 else 0, 0.0, False, True
            while True:
                for j in range(size):
                    slope[j] = step[j] = 0.0
                    for i in range(size):
                        slope[j] += gradient[r, i] * basis[r, i, j]
                        total = 0.0
                        for k in range(size):
                            total += curvatures[r, kind, i, k] * basis[r, k, j]
                        work[0, i] = total
                    for i in range(size):
                        total = 0.0
                        for k in range(size):
                            total += basis[r, k, i] * work[0, k]
                        matrix[i, j] = total
                bounded_step(slope, matrix, limits[r], anchor, work, held[r], step)
                promise, landing, free, curved = 0.0, False, True, True
                for j in range(size):
                    promise -= slope[j] * step[j]
                    free &= not held[r, j]
                    landing |= held[r, j] and 0 < abs(step[j]) < 1
                    curved &= held[r, j] or work[j, j] > 1e-8 * abs(matrix[j, j])
                if kind == 0 or (curved and 0 <= promise < 3):
                    break
                kind = 0
            if promise < TOLERANCE and not landing and math.isfinite(state[r, HEIGHT]):
                active[r] = False
                continue
            # Scoring is linear in the variances, sigma2 among them, and not in their ratios.
            growth = 1.0
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += basis[r, i, j] * step[j]
                line[r, 0, i], line[r, 1, i] = theta[r, i], total
                if kind == 0 and free:
                    growth -= total * (gradient[r, i] / dof + moments[r, i, y, y])
            for i in range(size):
                line[r, 1, i] /= growth if growth > 0.01 else 0.01
                theta[r, i] += line[r, 1, i]
            state[r, PROMISE], state[r, STARTED] = promise, 1.0
            state[r, STEPS] += 1
        left += active[r]
    return left
