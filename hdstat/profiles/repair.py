"""Complete a matrix of scans: find its spikes, fill its gaps and move its readings onto the grid.

Scans are rows, sorted by level, with NaN where they have no reading. `counts` gives the number of
scans in each level.
"""

from __future__ import annotations

import math

import numpy as np

LONGEST_HOLE = 3  # positions in a row that a whole level may lack

_SPIKE = 5.5  # standard deviations
_MEDIAN_DIFFERENCE = 0.6745 * math.sqrt(2)  # between two standard normal values


def _median(values: np.ndarray, axis: int) -> np.ndarray:
    """Return medians that ignore NaN, keeping the axis. nanmedian is slow on many short slices."""
    ranked = np.sort(values, axis=axis)
    n = np.count_nonzero(~np.isnan(ranked), axis=axis, keepdims=True)
    low, high = (np.take_along_axis(ranked, at, axis) for at in (np.maximum(n - 1, 0) // 2, n // 2))
    return (low + high) / 2


def _running_median(rows: np.ndarray) -> np.ndarray:
    """Return a running median of five along each row, which resists up to two outliers."""
    padded = np.pad(rows, [(0, 0), (2, 2)], "reflect")
    return _median(np.lib.stride_tricks.sliding_window_view(padded, 5, axis=1), 2)[..., 0]


def find_spikes(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mark the readings that lie far from their level's other scans, and from their neighbours."""
    spikes = np.zeros(values.shape, dtype=bool)
    for _ in range(4):  # spikes inflate the estimate of the noise, which then hides smaller ones
        if not (found := _plain_spikes(np.where(spikes, np.nan, values), counts)).any():
            break
        spikes |= found
    return spikes


def _plain_spikes(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    slots = np.arange(counts.max()) < counts[:, None]
    stack = np.full((*slots.shape, values.shape[1]), np.nan)
    stack[slots] = values
    stack -= _median(stack - _median(stack, 1), 2)
    # With few scans, spikes can move the median at a position. So a prediction from the
    # neighbouring positions enters that median too, with the weight of two scans.
    middle = _median(stack, 1)[:, 0]
    # On a coarse grid a running median would flatten the curve, so the curve is first estimated
    # from the neighbouring levels, and only the remainder is smoothed.
    nearby = _running_median((middle - _median(middle, 1)).T).T
    predicted = (nearby + _running_median(middle - nearby))[:, None]
    several = (~np.isnan(stack)).sum(1, keepdims=True) > 1
    inside = predicted.clip(*(f.reduce(stack, 1, keepdims=True) for f in (np.fmin, np.fmax)))
    # The prediction is limited to the scans' range, so that it cannot overrule scans that agree.
    predicted = np.where(several, inside, predicted)
    votes = np.concatenate([stack, predicted, predicted], axis=1)
    resid = stack - _median(votes, 1)
    best = several & (np.abs(resid) == np.fmin.reduce(np.abs(resid), 1, keepdims=True))
    best &= best.sum(1, keepdims=True) == 1  # of several readings that disagree, one is kept
    resid = resid[slots]
    # The noise is estimated from differences between scans, which are ordered by their values so
    # that their labels do not matter.
    order = np.argsort(np.where(slots, np.nansum(stack * np.arange(stack.shape[2]), 2), np.inf), 1)
    pairs = np.abs(np.diff(np.take_along_axis(stack, order[..., None], 1), axis=1))
    by_level = _median(pairs.reshape(len(counts), -1), 1)
    by_position = _median(pairs.reshape(-1, values.shape[1]), 0)
    # The noise may vary by level or by position, so a spike must stand out in both.
    sd = np.fmax(np.fmax(by_level, by_position), _median(pairs.ravel(), 0)) / _MEDIAN_DIFFERENCE
    limit = np.repeat(_SPIKE * sd, counts, axis=0)
    spikes = (np.abs(resid) > limit) & (limit > 0) & np.repeat(counts > 1, counts)[:, None]
    spikes &= ~best[slots]
    rows = spikes.any(axis=1)
    spikes[rows] &= np.abs(resid[rows] - _running_median(resid[rows])) > 0.8 * limit[rows]
    return spikes


def level_means(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the mean of each level's readings at each position; NaN where it has none."""
    starts, seen = np.cumsum(counts) - counts, ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.where(seen, values, 0), starts) / np.add.reduceat(
            1 * seen, starts
        )


def _neighbours(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest seen column on either side in each row; -1 or the width if none."""
    columns = np.arange(seen.shape[1])
    right = np.minimum.accumulate(np.where(seen, columns, len(columns))[:, ::-1], axis=1)
    return np.maximum.accumulate(np.where(seen, columns, -1), axis=1), right[:, ::-1]


def long_holes(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mark the positions in a stretch that some level lacks, too long for interpolation."""
    seen = ~np.isnan(level_means(values, counts))
    left, right = _neighbours(seen)
    longest = min(LONGEST_HOLE, values.shape[1] // 8)
    return (right - left - 1 > longest).any(axis=0) | ~seen.any(axis=0)


def _fill_means(means: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Interpolate a level's gaps, and correct by that interpolation's error in the other levels."""
    seen = ~np.isnan(means)
    plain = np.array(
        [np.interp(grid, grid[own], row[own]) for row, own in zip(means, seen, strict=True)]
    )
    filled = plain.copy()
    for k in np.flatnonzero(~seen.all(axis=1)):
        holes, own = ~seen[k], seen[k]
        others = np.array([np.interp(grid[holes], grid[own], row[own]) for row in plain])
        filled[k, holes] += np.nanmean(means[:, holes] - others, axis=0)
    return filled


def align(
    values: np.ndarray, position: np.ndarray, grid: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Move each reading from its own `position` to the grid, along its level's mean curve.

    Interpolating each scan would smooth its noise. This shift leaves each residual unchanged.
    """
    from scipy.interpolate import CubicSpline  # slow to import

    centred = values - _offsets(values, counts)
    means = level_means(centred, counts)
    places = level_means(np.where(np.isnan(values), np.nan, position), counts)
    moved, stops = values.copy(), np.cumsum(counts)
    for start, stop, x, y in zip(stops - counts, stops, places, means, strict=True):
        if (seen := ~np.isnan(y)).sum() > 1:
            curve = CubicSpline(x[seen], y[seen], bc_type="natural")
            moved[start:stop] += curve(grid) - curve(position[start:stop])
    return moved


def _offsets(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each scan's height above its level. Gaps would otherwise put steps in the mean."""
    offsets = np.zeros((len(values), 1))
    for _ in range(4):
        means = np.repeat(level_means(values - offsets, counts), counts, axis=0)
        offsets = np.nanmean(values - means, axis=1, keepdims=True)
    return offsets


def fill_gaps(values: np.ndarray, grid: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Give each gap its level's mean, its scan's offset and what AR(1) noise predicts there."""
    seen, offsets = ~np.isnan(values), _offsets(values, counts)
    means = _fill_means(level_means(values - offsets, counts), grid)
    expected = np.repeat(means, counts, axis=0) + offsets
    resid = np.where(seen, values - expected, 0)
    both = seen[:, 1:] & seen[:, :-1]
    before, after = resid[:, :-1][both], resid[:, 1:][both]
    rho = np.clip(before @ after / max(before @ before + after @ after, 1e-300) * 2, 0, 0.999)
    row, column = np.nonzero(~seen)
    sides = [side[row, column] for side in _neighbours(seen)]
    inside = [(side >= 0) & (side < len(grid)) for side in sides]
    a, b = (rho ** np.abs(side - column) * ok for side, ok in zip(sides, inside, strict=True))
    left, right = (resid[row, side.clip(0, len(grid) - 1)] for side in sides)
    filled = values.copy()
    guess = (a * (1 - b * b) * left + b * (1 - a * a) * right) / (1 - (a * b) ** 2)
    filled[row, column] = expected[row, column] + guess
    return filled
