"""The average over sets of shifts, each weighted by its posterior probability.

A step is the passage from one level to the next, and a set says which steps have a shift. Sets are
built up a few steps at a time. While there are few, all are kept and the average is exact.
Otherwise a random sample is kept, which favours the likely sets, and each is weighted by the
inverse of its probability of being kept.

"Along" refers to the component of a curve that is proportional to the theoretical shape, and
"across" to the components that are orthogonal to that shape.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from hdstat.core.progress import progress
from hdstat.profiles.fitting.mixture import Mixture
from hdstat.profiles.fitting.segments import Shapes

#: With up to this many steps, all sets are enumerated. With more, they are sampled.
MOST_LISTED = 17
_SURVIVORS, _STRIDE = 2**13, 2
# A shift's prior variance, relative to the noise, across the theoretical shape and along it.
_ACROSS, _ALONG = 4.0 ** np.arange(-2, 6), 4.0 ** np.arange(1, 7)
# Along the shape, shifts are either independent or have this correlation through a common mean.
_SHARED = (0.0, 7 / 8)
# The prior odds that half of the shifts have the theoretical shape exactly, and the rest do not.
_MIXED_KINDS = 0.1
# The relative errors that the levels' forces may have, with their prior probabilities.
_FORCE_ERRORS = {0.0: 0.6, 0.01: 0.1, 0.02: 0.1, 0.04: 0.1, 0.08: 0.1}
_FLATTENING = 0.7
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Average:
    """The result of averaging over sets of shifts.

    Attributes
    ----------
    mixture : Mixture
    overdispersion : float
    force_error : float
        The expected relative error of a level's force.
    sampled : bool
    heights : bool
        Whether the slopes draw on the profiles' heights as well as their shapes.
    """

    mixture: Mixture
    overdispersion: float
    force_error: float
    sampled: bool
    heights: bool = False


class _Transitions:
    """The differences between successive level means, in units of their noise."""

    def __init__(self, shapes: Shapes, noise: np.ndarray, n_points: int, baseline: bool) -> None:
        # Without initial bending, an extra step leads from zero to the first level. It has no
        # shift.
        first, scale = int(baseline), noise.mean()
        self._fixed, self.dimension = 1 - first, n_points - 2
        self._noise = np.r_[0, noise][first:] / scale
        self._along = np.diff(np.r_[0, shapes.along][first:]) / np.sqrt(scale)
        expected = np.r_[0, shapes.expected][first:]
        longest = np.abs(np.diff(expected)).max()
        self._expected, self._unit = np.diff(expected) / longest, np.sqrt(scale) / longest
        # A preliminary slope converts errors in the force to errors in the deflection. Subtracting
        # its fit also reduces rounding error.
        self._rough = _median_slope(self._expected, self._along)
        self._along -= self._rough * self._expected
        self._bending = self._rough * expected / longest
        distance = shapes.distance[first:, first:]
        self._across = np.diff(np.diff(distance, axis=0), axis=1) / (-2 * scale)

    def _all_steps(self, sets: np.ndarray) -> np.ndarray:
        return np.hstack([np.zeros((len(sets), self._fixed), dtype=bool), sets])

    def identify(self, sets: np.ndarray) -> np.ndarray:
        """Mark the sets that leave some change of force without a shift."""
        return (~self._all_steps(sets) & (self._expected != 0)).any(axis=1)

    def across(self, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the deviance across the shape: its log determinant, sum of squares and df.

        The first two have a row for each prior variance and a column for each set.
        """
        from hdstat.profiles.fitting.averaging_kernels import STATE_ROWS, eliminate_across

        sets = self._all_steps(sets)
        n, width = sets.shape[1], len(_ACROSS)
        state, ahead = np.zeros((n + 1, STATE_ROWS, width)), np.zeros((n + 1, n, width))
        state[0, 1] = 1.0
        out = np.empty((2, width, len(sets)))
        eliminate_across(sets, self._noise, self._across, _ACROSS, state, ahead, out)
        return self.dimension * out[0], out[1], self.dimension * n

    def along(self, sets: np.ndarray, inflation: float) -> tuple[np.ndarray, ...]:
        """Return each set's log likelihood along the shape, slope, its error and force error."""
        from hdstat.profiles.fitting.averaging_kernels import STATE_ROWS, eliminate_along

        sets = self._all_steps(sets)
        size, shared, error, weight = np.array(
            [(k, c, *pair) for k in _ALONG for c in _SHARED for pair in _FORCE_ERRORS.items()]
        ).T
        size *= inflation
        priors = np.array([size * (1 - shared), size * shared, np.log(weight), error])
        noise = inflation * self._noise[:, None] + np.outer(self._bending, error) ** 2
        state = np.zeros((sets.shape[1] + 1, STATE_ROWS, len(size)))
        state[0, 1] = 1.0
        work, out = np.empty((4, len(size))), np.empty((4, len(sets)))
        eliminate_along(sets, noise, self._along, self._expected, priors, state, work, out)
        return out[0], (out[1] + self._rough) * self._unit, np.sqrt(out[2]) * self._unit, out[3]


def _median_slope(x: np.ndarray, y: np.ndarray) -> float:
    """Return the slope of least absolute deviations through the origin."""
    ratios, weights = y[x != 0] / x[x != 0], np.abs(x[x != 0])
    order = np.argsort(ratios)
    half = weights.sum() / 2 * (1 - 1e-9)  # equal steps must not leave a tie to rounding
    return float(ratios[order[np.searchsorted(weights[order].cumsum(), half)]])


def average(
    shapes: Shapes,
    noise: np.ndarray,
    n_points: int,
    baseline: bool,
    rng: np.random.Generator,
    most_listed: int = MOST_LISTED,
    depth: float = 1.0,
) -> Average:
    """Average over sets of shifts. `noise` is the variance of each level's mean shape.

    Along the theoretical shape, that variance is `depth` times as large. The mixture is empty if
    no likely set identifies the slope.
    """
    steps, n_steps = _Transitions(shapes, noise, n_points, baseline), len(noise) - 1
    sampled = n_steps > most_listed
    sets, log_stands_for = np.zeros((1, 0), dtype=bool), np.zeros(1)
    lengths = range(min(14, most_listed), n_steps, _STRIDE) if sampled else range(0)
    for length in progress([*lengths, n_steps], "Averaging", len(lengths) + 1):
        sets, log_stands_for = _extend(sets, log_stands_for, length)
        sizes = sets.sum(axis=1)
        prior = _log_prior(length, n_steps)[sizes]
        volume, squares, df = steps.across(sets)
        # Tiny shifts at nearly every step can mimic overdispersion, so it is estimated only from
        # the sets that have shifts at up to half of the steps.
        few = np.where(sizes <= n_steps // 2, prior, -np.inf)
        phi, score = _overdispersion(volume, squares, df, few)
        along, slopes, errors, force_errors = steps.along(sets, phi - 1 + depth)
        across = _log_sum(volume + squares / phi)
        # One shift, such as a tilt, may be large across the shape while others follow the shape
        # exactly. So also allow that only the shifts of the best set have a component across it.
        volume, squares, _ = steps.across(sets & sets[score.argmax()])
        mixed = np.log(_MIXED_KINDS) - np.log(2) * sizes + _log_sum(volume + squares / phi)
        logs = prior + np.logaddexp(across, mixed) + along + log_stands_for
        if length < n_steps:
            kept, chance = _thin(_merit(logs, score, sizes), rng)
            sets, log_stands_for = sets[kept], log_stands_for[kept] - np.log(chance)
    weights = special.softmax(logs)
    kept = np.flatnonzero((weights > _NEGLIGIBLE) & steps.identify(sets))
    weights = weights[kept] / weights[kept].sum()
    cuts = np.column_stack([np.full(len(kept), baseline), sets[kept]])
    mixture = Mixture(cuts, weights, slopes[kept], errors[kept])
    return Average(mixture, phi, float(weights @ force_errors[kept]), sampled)


def _extend(sets: np.ndarray, values: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Continue each set in every way to `length` steps. Sorted sets stay sorted."""
    old = sets.shape[1]
    tails = (np.arange(2 ** (length - old))[:, None] >> np.arange(length - old)[::-1]) & 1
    longer = np.empty((len(sets), len(tails), length), dtype=bool)
    longer[:, :, :old], longer[:, :, old:] = sets[:, None], tails
    return longer.reshape(-1, length), np.repeat(values, len(tails))


def _log_prior(length: int, n_steps: int) -> np.ndarray:
    """Return the log prior of a set's first `length` steps, for each number of shifts in them.

    Every total number of shifts is equally likely, except that a shift at every step is excluded.
    """
    so_far, to_come = np.ogrid[: length + 1, : n_steps - length + 1]
    ways = special.comb(n_steps - length, to_come) / special.comb(n_steps, so_far + to_come)
    with np.errstate(divide="ignore"):
        return np.log((ways * (so_far + to_come < n_steps)).sum(axis=1))


def _overdispersion(
    volume: np.ndarray, squares: np.ndarray, df: int, prior: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the overdispersion under the best set, and the scores by which that set is chosen."""
    inflation = np.maximum(squares / df, 1)
    misfit = volume + squares / inflation + df * np.log(inflation)
    score = prior - misfit.min(axis=0) / 2
    best = score.argmax()
    return float(inflation[misfit[:, best].argmin(), best]), score


def _log_sum(deviance: np.ndarray) -> np.ndarray:
    """Return the log of the sum of ``exp(-deviance / 2)`` in each column.

    scipy's logsumexp is several times slower here, because many of the terms underflow.
    """
    least = deviance.min(axis=0)
    return np.log(np.exp(np.maximum(least - deviance, -100) / 2).sum(axis=0)) - least / 2


def _merit(logs: np.ndarray, score: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return each set's sampling weight, flattened because later levels may change the ranking."""
    flat = _FLATTENING * logs
    # Favour the best sets of each size, because later levels may support a different slope.
    best = np.full(sizes.max() + 1, -np.inf)
    np.maximum.at(best, sizes, flat)
    among_equals = np.exp(flat - best[sizes])
    among_equals /= np.bincount(sizes, among_equals)[sizes] * len(best)
    # Also favour the set that determines the overdispersion, whose posterior weight may be tiny.
    return 3 * special.softmax(flat) + among_equals + special.softmax(_FLATTENING * score) / 2


def _thin(merit: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw a systematic sample of the sets; return it with the inclusion probabilities."""
    ranked = np.sort(merit[merit > 0])[::-1]
    if len(ranked) <= _SURVIVORS:
        chance = (merit > 0).astype(float)
    else:
        # The sets of largest weight are always kept, and the others in proportion to their weight.
        per_place = ranked[::-1].cumsum()[::-1][:_SURVIVORS] / np.arange(_SURVIVORS, 0, -1)
        chance = np.minimum(merit / per_place.min(), 1)
    kept = np.flatnonzero(np.diff(np.floor(np.r_[0, chance].cumsum() + rng.random())))
    return kept, chance[kept]
