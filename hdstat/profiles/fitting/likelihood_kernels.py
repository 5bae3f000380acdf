"""Compiled loops of the likelihood.

`levels` has a column for each level, and the rows below. `variances` holds those of the level
and of the profile, both times q, and then the point variances, which `group` assigns to levels.
A level's three strata are its mean offset, the offsets of its replicates, and its shapes.
"""

from __future__ import annotations

import math

from numpy import ndarray

from hdstat.core.jit import kernel

COUNT, FORCE, OFFSET, ALONG, OFFSET_SCATTER, SHAPE_SCATTER = range(6)
# Rows of the work space: the strata's variances come first, then their sums of squares and degrees
# of freedom; then the centred force and value, and the weight, for offsets and for shapes.
_SQUARES, _DF, _CENTRED, _WEIGHT = 3, 6, 9, 13
WORK_ROWS = 15


@kernel
def solve_banded(root: ndarray, columns: ndarray) -> None:
    """Solve in place, given ``root[j, i] = L[j + i, j]``. LAPACK takes the columns singly."""
    for j in range(columns.shape[0]):
        row = columns[j]
        for lag in range(1, min(root.shape[1], j + 1)):
            weight, earlier = root[j - lag, lag], columns[j - lag]
            for c in range(row.shape[0]):
                row[c] -= weight * earlier[c]
        scale = 1 / root[j, 0]
        for c in range(row.shape[0]):
            row[c] *= scale


@kernel
def _centre(levels: ndarray, distance: ndarray, cuts: ndarray, work: ndarray) -> None:
    """Subtract each segment's mean curve. Levels before the first cut are left as they are."""
    for k in range(cuts[0]):
        work[_CENTRED, k] = work[_CENTRED + 2, k] = levels[FORCE, k]
        work[_CENTRED + 1, k], work[_CENTRED + 3, k] = levels[OFFSET, k], levels[ALONG, k]
        work[_SQUARES + 2, k] = distance[0, k + 1]
    for s in range(cuts.shape[0] - 1):
        start, stop = cuts[s], cuts[s + 1]
        total = 0.0
        for part in range(2):
            total = force = value = 0.0
            for k in range(start, stop):
                weight = work[_WEIGHT + part, k]
                total += weight
                force += weight * levels[FORCE, k]
                value += weight * levels[OFFSET + part, k]
            for k in range(start, stop):
                work[_CENTRED + 2 * part, k] = levels[FORCE, k] - force / total
                work[_CENTRED + 2 * part + 1, k] = levels[OFFSET + part, k] - value / total
        # The squared distance from a weighted mean, by the distances between pairs.
        spread = 0.0
        for k in range(start, stop):
            mean = 0.0
            for other in range(start, stop):
                mean += work[_WEIGHT + 1, other] * distance[k + 1, other + 1]
            work[_SQUARES + 2, k] = mean / total
            spread += work[_WEIGHT + 1, k] * mean / (2 * total * total)
        for k in range(start, stop):
            work[_SQUARES + 2, k] -= spread


@kernel
def _deviance(
    levels: ndarray,
    distance: ndarray,
    theory: ndarray,
    cuts: ndarray,
    group: ndarray,
    variances: ndarray,
    work: ndarray,
) -> tuple[float, float, float]:
    """Return the deviance at the best mean, with the slope and its precision."""
    for k in range(levels.shape[1]):
        count, point = levels[COUNT, k], variances[2 + group[k]]
        work[0, k] = count * variances[0] + variances[1] + point
        work[1, k], work[2, k] = variances[1] + point, point
        work[_WEIGHT, k], work[_WEIGHT + 1, k] = count / work[0, k], count / point
    _centre(levels, distance, cuts, work)
    precision = product = 0.0
    for k in range(levels.shape[1]):
        for part in range(2):
            x = theory[part] * work[_CENTRED + 2 * part, k]
            precision += work[_WEIGHT + part, k] * x * x
            product += work[_WEIGHT + part, k] * x * work[_CENTRED + 2 * part + 1, k]
    slope, total = product / precision, 0.0
    for k in range(levels.shape[1]):
        count = levels[COUNT, k]
        offset = work[_CENTRED + 1, k] - slope * theory[0] * work[_CENTRED, k]
        along = work[_CENTRED + 3, k] - slope * theory[1] * work[_CENTRED + 2, k]
        across = work[_SQUARES + 2, k]
        work[_SQUARES, k] = count * offset * offset
        work[_SQUARES + 1, k] = levels[OFFSET_SCATTER, k]
        work[_SQUARES + 2, k] = levels[SHAPE_SCATTER, k] + count * (along * along + across)
        for i in range(3):
            total += work[_DF + i, k] * math.log(work[i, k]) + work[_SQUARES + i, k] / work[i, k]
    return total, slope, precision


@kernel
def _scoring_target(
    levels: ndarray, group: ndarray, variances: ndarray, work: ndarray, sums: ndarray, out: ndarray
) -> float:
    """Write the Fisher scoring update to `out`; return the deviance's derivative towards it."""
    for g in range(sums.shape[0]):
        sums[g, 0] = sums[g, 1] = sums[g, 2] = sums[g, 3] = 0.0
    h11 = h12 = h22 = r1 = r2 = 0.0
    for k in range(levels.shape[1]):
        g = group[k]
        for i in range(3):
            x1, x2 = levels[COUNT, k] * (i == 0), 1.0 * (i < 2)
            weight = work[_DF + i, k] / (work[i, k] * work[i, k])
            value = work[_SQUARES + i, k] / (work[i, k] * work[i, k])
            h11, h12, h22 = h11 + weight * x1 * x1, h12 + weight * x1, h22 + weight * x2
            r1, r2 = r1 + value * x1, r2 + value * x2
            sums[g, 0] += weight
            sums[g, 1] += weight * x1
            sums[g, 2] += weight * x2
            sums[g, 3] += value
    for g in range(sums.shape[0]):  # eliminate the point variances
        a, b = sums[g, 1] / sums[g, 0], sums[g, 2] / sums[g, 0]
        h11, h12, h22 = h11 - a * sums[g, 1], h12 - a * sums[g, 2], h22 - b * sums[g, 2]
        r1, r2 = r1 - a * sums[g, 3], r2 - b * sums[g, 3]
    first = (r1 - r2 * h12 / h22) / (h11 - h12 * h12 / h22)
    second = (r2 - h12 * first) / h22
    if not (first >= 0 and second >= 0):  # set one variance to zero, whichever fits better
        first, second = max(r1 / h11, 0.0), max(r2 / h22, 0.0)
        if first * r1 > second * r2:
            second = 0.0
        else:
            first = 0.0
    out[0], out[1] = first, second
    for g in range(sums.shape[0]):
        out[2 + g] = (sums[g, 3] - first * sums[g, 1] - second * sums[g, 2]) / sums[g, 0]
    slope = 0.0
    for k in range(levels.shape[1]):
        for i in range(3):
            change = out[2 + group[k]] - variances[2 + group[k]]
            change += (second - variances[1]) * (i < 2)
            change += (first - variances[0]) * levels[COUNT, k] * (i == 0)
            slope += change * (work[_DF + i, k] - work[_SQUARES + i, k] / work[i, k]) / work[i, k]
    return slope


@kernel
def maximise(
    levels: ndarray,
    distance: ndarray,
    theory: ndarray,
    cuts: ndarray,
    group: ndarray,
    n_points: int,
    max_iter: int,
    state: ndarray,
    work: ndarray,
    sums: ndarray,
) -> tuple[float, float, float, int]:
    """Run Fisher scoring from the variances in ``state[0]``, and leave the best ones there.

    Return as `_deviance`, and the number of steps, which exceeds `max_iter` on failure.
    """
    variances, target, trial = state[0], state[1], state[2]
    for k in range(levels.shape[1]):
        count = levels[COUNT, k]
        work[_DF, k], work[_DF + 1, k], work[_DF + 2, k] = 1.0, count - 1, count * (n_points - 1)
    best = _deviance(levels, distance, theory, cuts, group, variances, work)
    for step in range(max_iter + 1):
        slope = _scoring_target(levels, group, variances, work, sums, target)
        # The first steps accept any decrease. Later ones need a sufficient decrease (Armijo's
        # rule), which prevents oscillation about the optimum.
        share, needed = 1.0, 0.3 * slope * (step > 4)
        while True:
            if not share * slope < -1e-10:
                return best[0], best[1], best[2], step
            positive = True
            for i in range(trial.shape[0]):
                trial[i] = variances[i] + share * (target[i] - variances[i])
                positive &= i < 2 or trial[i] > 0
            if positive:
                found = _deviance(levels, distance, theory, cuts, group, trial, work)
                if found[0] < best[0] + share * needed:
                    break
            share /= 2
        best = found
        for i in range(trial.shape[0]):
            variances[i] = trial[i]
    return best[0], best[1], best[2], max_iter + 1
