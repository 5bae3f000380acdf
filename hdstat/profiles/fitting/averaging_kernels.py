"""The compiled eliminations behind the average over sets of shifts.

The differences between successive level means have a tridiagonal covariance, which is factored one
step at a time. Each set reuses the factorisation of the leading steps that it shares with the
previous set, so sorting the sets saves most of the work.
"""

from __future__ import annotations

import math

from numpy import ndarray

from hdstat.core.jit import inner_kernel, kernel

# Rows of `state`: the pivot's inverse, the pivots' running product and the logarithm of earlier
# ones. The rest are eliminated vectors and their running products, as each kernel names them.
STATE_ROWS = 12


@inner_kernel
def _shared_steps(sets: ndarray, s: int) -> int:
    """Count the leading steps at which set `s` agrees with the one before it."""
    count = 0
    while s > 0 and count < sets.shape[1] and sets[s, count] == sets[s - 1, count]:
        count += 1
    return count


@kernel
def eliminate_across(
    sets: ndarray,
    noise: ndarray,
    across: ndarray,
    priors: ndarray,
    state: ndarray,
    ahead: ndarray,
    out: ndarray,
) -> None:
    """Give `out` the log determinant, and the trace against `across`, for each prior and set.

    Step h goes from a mean of variance ``noise[h]`` to one of ``noise[h + 1]``.
    """
    n_steps, n_priors = sets.shape[1], priors.shape[0]
    for s in range(sets.shape[0]):
        first = _shared_steps(sets, s)
        for h in range(first, n_steps):
            old, new, link, shift = state[h], state[h + 1], noise[h], 1.0 * sets[s, h]
            for p in range(n_priors):
                ratio = link * old[0, p]
                pivot = link + noise[h + 1] + shift * priors[p] - ratio * link
                square = across[h, h] + ratio * (2 * ahead[h, h, p] + ratio * old[3, p])
                new[0, p], new[1, p], new[2, p] = 1 / pivot, old[1, p] * pivot, old[2, p]
                new[3, p], new[4, p] = square, old[4, p] + square / pivot
            # These products do not depend on whether step h itself has a shift.
            if h > first or s == 0:
                for later in range(h + 1, n_steps):
                    source, target, product = ahead[h, later], ahead[h + 1, later], across[h, later]
                    for p in range(n_priors):
                        target[p] = product + link * old[0, p] * source[p]
            if h % 32 == 31:  # before the product can overflow
                for p in range(n_priors):
                    new[1, p], new[2, p] = 1.0, new[2, p] + math.log(new[1, p])
        last = state[n_steps]
        for p in range(n_priors):
            out[0, p, s], out[1, p, s] = last[2, p] + math.log(last[1, p]), last[4, p]


@kernel
def eliminate_along(
    sets: ndarray,
    noise: ndarray,
    y: ndarray,
    x: ndarray,
    priors: ndarray,
    state: ndarray,
    work: ndarray,
    out: ndarray,
) -> None:
    """Give `out` each set's log likelihood, and its slope, variance and force error on average.

    `y` holds the observed differences and `x` those expected for a slope of 1. `noise` has a row
    for each level and a column for each prior. The rows of `priors` are a shift's own variance,
    that of the shifts' shared mean, the log weight and the force error.
    """
    n_steps, n_priors = sets.shape[1], priors.shape[1]
    for s in range(sets.shape[0]):
        first = _shared_steps(sets, s)
        for h in range(first, n_steps):
            old, new, shift = state[h], state[h + 1], 1.0 * sets[s, h]
            for p in range(n_priors):
                link = noise[h, p]
                ratio = link * old[0, p]
                pivot = link + noise[h + 1, p] + shift * priors[0, p] - ratio * link
                inverse = 1 / pivot
                a, b = x[h] + ratio * old[3, p], y[h] + ratio * old[4, p]
                c = shift + ratio * old[5, p]
                new[0, p], new[1, p], new[2, p] = inverse, old[1, p] * pivot, old[2, p]
                new[3, p], new[4, p], new[5, p] = a, b, c
                new[6, p], new[7, p] = old[6, p] + a * a * inverse, old[7, p] + a * b * inverse
                new[8, p], new[9, p] = old[8, p] + b * b * inverse, old[9, p] + a * c * inverse
                new[10, p], new[11, p] = old[10, p] + b * c * inverse, old[11, p] + c * c * inverse
            if h % 16 == 15:
                for p in range(n_priors):
                    new[1, p], new[2, p] = 1.0, new[2, p] + math.log(new[1, p])
        last, top = state[n_steps], -math.inf
        for p in range(n_priors):
            spread = 1 + priors[1, p] * last[11, p]
            share = priors[1, p] / spread
            xx = max(last[6, p] - share * last[9, p] * last[9, p], 1e-100)
            xy = last[7, p] - share * last[9, p] * last[10, p]
            squares = last[8, p] - share * last[10, p] * last[10, p] - xy * xy / xx
            work[0, p] = priors[2, p] - (last[2, p] + squares) / 2
            work[1, p], work[2, p] = xy / xx, 1 / xx
            work[3, p] = 1 / math.sqrt(last[1, p] * spread * xx)
        for p in range(n_priors):
            top = max(top, work[0, p])
        total = slope = square = error = 0.0
        for p in range(n_priors):
            weight = math.exp(max(work[0, p] - top, -600.0)) * work[3, p]
            total, slope = total + weight, slope + weight * work[1, p]
            square += weight * (work[1, p] * work[1, p] + work[2, p])
            error += weight * priors[3, p]
        out[0, s], out[1, s] = top + math.log(total), slope / total
        out[2, s], out[3, s] = square / total - (slope / total) ** 2, error / total
