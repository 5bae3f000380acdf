"""The compiled elimination behind the average over sets of shifts."""

from __future__ import annotations

import math

from numpy import ndarray

from hdstat.core.jit import kernel

# Rows of `state`: the pivot's inverse, the pivots' running product and the logarithm of earlier
# ones; the eliminated e, c and |d|^2; and the running trace, e'e, c'e and c'c.
STATE_ROWS = 10


@kernel
def eliminate(
    sets: ndarray,
    noise: ndarray,
    across: ndarray,
    along: ndarray,
    expected: ndarray,
    priors: ndarray,
    state: ndarray,
    ahead: ndarray,
    out: ndarray,
) -> None:
    """Factor the tridiagonal covariance of the steps, for each set and each prior variance.

    Step h goes from a mean of variance ``noise[h]`` to one of ``noise[h + 1]``. A set resumes
    from the steps that it shares with the one before it, so sorted sets cost little each. `out`
    gets the log determinant, the trace against `across`, c'c and the residual of e on c.
    """
    n_steps, n_priors = sets.shape[1], priors.shape[0]
    for s in range(sets.shape[0]):
        first = 0
        while s > 0 and first < n_steps and sets[s, first] == sets[s - 1, first]:
            first += 1
        for h in range(first, n_steps):
            old, new, link, shift = state[h], state[h + 1], noise[h], 1.0 * sets[s, h]
            for p in range(n_priors):
                ratio = link * old[0, p]
                pivot = link + noise[h + 1] + shift * priors[p] - ratio * link
                inverse = 1 / pivot
                e, c = along[h] + ratio * old[3, p], expected[h] + ratio * old[4, p]
                square = across[h, h] + ratio * (2 * ahead[h, h, p] + ratio * old[5, p])
                new[0, p], new[1, p], new[2, p] = inverse, old[1, p] * pivot, old[2, p]
                new[3, p], new[4, p], new[5, p] = e, c, square
                new[6, p], new[7, p] = old[6, p] + square * inverse, old[7, p] + e * e * inverse
                new[8, p], new[9, p] = old[8, p] + c * e * inverse, old[9, p] + c * c * inverse
            if h > first or s == 0:  # the step's own flag does not enter these products
                for later in range(h + 1, n_steps):
                    source, target, product = ahead[h, later], ahead[h + 1, later], across[h, later]
                    for p in range(n_priors):
                        target[p] = product + link * old[0, p] * source[p]
            if h % 32 == 31:  # before the product can overflow
                for p in range(n_priors):
                    new[1, p], new[2, p] = 1.0, new[2, p] + math.log(new[1, p])
        last = state[n_steps]
        for p in range(n_priors):
            out[0, p, s], out[1, p, s] = last[2, p] + math.log(last[1, p]), last[6, p]
            precision = last[9, p] + 1e-300
            out[2, p, s] = precision
            out[3, p, s] = last[7, p] - last[8, p] * last[8, p] / precision
