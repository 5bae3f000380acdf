"""Compiled pieces of a Newton step, whose many small operations would dominate a small fit."""

from __future__ import annotations

from numpy import ndarray

from hdstat.core.jit import lean_kernel

STRIDE = 1.5  # the longest step of a residual parameter
TOLERANCE = 1e-12  # on a step's predicted decrease in deviance: 1e-6 of a standard error
# The columns of a search's `state`: the deviance, its predicted decrease, the step length, a
# further factor on the step, and the number of accepted trials.
HEIGHT, PROMISE, LENGTH, SCALE, TRIALS = range(5)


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
    """Find the Newton `step`, which must start as zeros; fix coordinates that reach a bound."""
    size = gradient.shape[0]
    move, scaled = size, size + 1  # spare rows of `work`, after its L D L' factor
    for j in range(size):
        held[j] = limits[0 if gradient[j] > 0 else 1, j] == 0
    while True:
        for i in range(size):
            # The ridge is for a parameter with no effect, such as a range when the nugget is 1.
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
    active: ndarray, deviance: ndarray, dof: float, state: ndarray, accepted: ndarray
) -> None:
    """Accept each trial that lowers the deviance enough, and halve the other trials' steps."""
    for r in range(active.shape[0]):
        own = state[r]
        highest = own[HEIGHT] + 1e-13 * (abs(own[HEIGHT]) + dof) - 1e-2 * own[LENGTH] * own[PROMISE]
        accepted[r] = active[r] & (deviance[r] <= highest)
        own[LENGTH] /= 2
        if accepted[r]:
            own[HEIGHT], own[LENGTH], own[TRIALS] = deviance[r], 1.0, own[TRIALS] + 1


@lean_kernel
def advance(
    active: ndarray,
    accepted: ndarray,
    slopes: ndarray,
    curvatures: ndarray,
    limits: ndarray,
    anchor: ndarray,
    work: ndarray,
    held: ndarray,
    steps: ndarray,
    state: ndarray,
) -> None:
    """Find a step in the chart of each `accepted` trial, or end its search.

    `slopes` holds the gradients of the deviance and of log sigma2, and `curvatures` the expected
    and the observed second derivatives.
    """
    for r in range(active.shape[0]):
        # Use the observed Hessian only near the optimum, and only if it is positive definite.
        observed, pending = 0 < state[r, PROMISE] < 3, accepted[r]
        slope, step, rests = slopes[r, 0], steps[r], held[r]
        while pending:
            matrix = curvatures[r, 1 if observed else 0]
            for j in range(step.shape[0]):
                step[j] = 0.0
            bounded_step(slope, matrix, limits[r], anchor, work, rests, step)
            promise, growth, landing, curved, whole = 0.0, 1.0, False, True, observed
            for j in range(step.shape[0]):
                promise -= slope[j] * step[j]
                growth += slopes[r, 1, j] * step[j]
                whole |= rests[j]
                landing |= rests[j] & (step[j] != 0)
                curved &= rests[j] | (work[j, j] > 1e-8 * matrix[j, j])
            pending, observed = observed & (not curved & (promise >= 0) & (promise < 3)), False
            # A last small step onto a limit makes a zero variance exactly zero.
            active[r] = landing | (not promise < TOLERANCE)
            # A scoring step applies to the variances, but theta holds their ratios to sigma2.
            state[r, SCALE] = 1.0 if whole else 1 / growth if growth > 0.01 else 100.0
            state[r, PROMISE] = promise
