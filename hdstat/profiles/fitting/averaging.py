"""The average over sets of shifts, each weighted by its posterior probability.

Sets grow step by step. While they are few, all are kept and the average is exact. Beyond that
they are thinned at random, likely ones less, and each survivor stands for those that it replaced.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from hdstat.core.progress import progress
from hdstat.profiles.fitting.mixture import Mixture
from hdstat.profiles.fitting.segments import SegmentSums, Shapes

#: The steps whose sets are all listed. More are sampled.
MOST_LISTED = 17
_SURVIVORS, _STRIDE = 2**13, 2
# A shift's prior variance, relative to the noise, across the theoretical shape and along it.
_PRIORS = 4.0 ** np.arange(-2, 7)
_ACROSS, _ALONG = slice(0, 8), slice(3, 9)
_FLATTENING = 0.7
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Average:
    """The average's outcome.

    Attributes
    ----------
    mixture : Mixture
        Over sets with shifts at up to half of the steps.
    rival : Mixture or None
        Over sets of any size, if the data favour those that the cap excludes.
    overdispersion : float
    sampled : bool
    """

    mixture: Mixture
    rival: Mixture | None
    overdispersion: float
    sampled: bool


class _Evidence(NamedTuple):
    """Twice the negative log-likelihood of sets, in parts; priors run down and sets across."""

    across_volume: np.ndarray
    across_squares: np.ndarray
    along_volume: np.ndarray
    along_squares: np.ndarray
    df: int


class _Weights(NamedTuple):
    """The sets' log probabilities; the overdispersion, and the score of the sets that decide it.

    `phi_along` is the factor on the noise along the theoretical shape.
    """

    logs: np.ndarray
    phi: float
    phi_along: float
    score: np.ndarray


class _Transitions:
    """The differences between successive level means, in units of their noise."""

    def __init__(self, shapes: Shapes, noise: np.ndarray, n_points: int, baseline: bool) -> None:
        # Without initial bending, there is a further step: from the zero curve, never a shift.
        first, scale = int(baseline), noise.mean()
        self._fixed, self._dimension = 1 - first, n_points - 2
        self._noise = np.r_[0, noise][first:] / scale
        self._along = np.diff(np.r_[0, shapes.along][first:]) / np.sqrt(scale)
        expected = np.diff(np.r_[0, shapes.expected][first:])
        self._expected = expected / np.abs(expected).max()
        # Taking out a rough slope changes no residual, and saves digits.
        rough = self._along @ self._expected / (self._expected @ self._expected)
        self._along -= rough * self._expected
        distance = shapes.distance[first:, first:]
        self._across = np.diff(np.diff(distance, axis=0), axis=1) / (-2 * scale)

    def evidence(self, sets: np.ndarray) -> _Evidence:
        """Judge sets by the steps that they cover so far."""
        from hdstat.profiles.fitting.averaging_kernels import STATE_ROWS, eliminate

        sets = np.hstack([np.zeros((len(sets), self._fixed), dtype=bool), sets])
        n, width = sets.shape[1], len(_PRIORS)
        state, ahead = np.zeros((n + 1, STATE_ROWS, width)), np.zeros((n + 1, n, width))
        state[0, 1] = 1.0
        out = np.empty((4, width, len(sets)))
        arrays = self._noise, self._across, self._along, self._expected
        eliminate(sets, *arrays, _PRIORS, state, ahead, out)
        logdet, trace, precision, residual = out
        return _Evidence(
            self._dimension * logdet[_ACROSS],
            trace[_ACROSS],
            logdet[_ALONG] + np.log(precision[_ALONG]),
            residual[_ALONG],
            self._dimension * n,
        )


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

    Along the theoretical shape, that variance is `depth` times as large.
    """
    steps, n_steps = _Transitions(shapes, noise, n_points, baseline), len(noise) - 1
    caps = n_steps // 2, n_steps - 1
    sampled = n_steps > most_listed
    sets, log_stands_for = np.zeros((1, 0), dtype=bool), np.zeros(1)
    lengths = range(min(14, most_listed), n_steps, _STRIDE) if sampled else range(0)
    for length in progress([*lengths, n_steps], "Averaging", len(lengths) + 1):
        sets, log_stands_for = _extend(sets, log_stands_for, length)
        evidence, sizes = steps.evidence(sets), sets.sum(axis=1)
        priors = [_log_prior(length, n_steps, cap)[sizes] for cap in caps]
        weighed = _weigh(evidence, priors, log_stands_for, depth)
        if length < n_steps:
            kept, chance = _thin(_merit(weighed, sizes), rng)
            sets, log_stands_for = sets[kept], log_stands_for[kept] - np.log(chance)
    sums = SegmentSums(shapes, 1 / noise)
    capped, free = (_mixture(sets, found, sums, baseline) for found in weighed)
    crowded = free.probabilities[1:].sum() > caps[0] + 0.5
    return Average(capped, free if crowded else None, weighed[0].phi, sampled)


def _extend(sets: np.ndarray, values: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Continue each set in every way to `length` steps. Sorted sets stay sorted."""
    old = sets.shape[1]
    tails = (np.arange(2 ** (length - old))[:, None] >> np.arange(length - old)[::-1]) & 1
    longer = np.empty((len(sets), len(tails), length), dtype=bool)
    longer[:, :, :old], longer[:, :, old:] = sets[:, None], tails
    return longer.reshape(-1, length), np.repeat(values, len(tails))


def _log_prior(length: int, n_steps: int, cap: int) -> np.ndarray:
    """Return the prior of the first `length` steps of a set, by the shifts among them."""
    so_far, to_come = np.ogrid[: length + 1, : n_steps - length + 1]
    ways = special.comb(n_steps - length, to_come) / special.comb(n_steps, so_far + to_come)
    with np.errstate(divide="ignore"):
        return np.log((ways * (so_far + to_come <= cap)).sum(axis=1))


def _weigh(
    evidence: _Evidence, priors: list[np.ndarray], log_stands_for: np.ndarray, depth: float
) -> list[_Weights]:
    """Weigh the sets under each prior."""
    across_volume, across, along_volume, along, df = evidence
    inflation = np.maximum(across / df, 1)
    misfit = across_volume + across / inflation + df * np.log(inflation)
    least, found, likelihoods = misfit.min(axis=0), [], {}
    for prior in priors:
        score = prior - least / 2
        best = score.argmax()
        phi = float(inflation[misfit[:, best].argmin(), best])
        phi_along = phi - 1 + depth
        if phi not in likelihoods:
            likelihoods[phi] = _log_sum(across_volume + across / phi)
            likelihoods[phi] += _log_sum(along_volume + along / phi_along)
        logs = prior + likelihoods[phi] + log_stands_for
        found.append(_Weights(logs - _log_sum(-2 * logs), phi, phi_along, score))
    return found


def _log_sum(deviance: np.ndarray) -> np.ndarray:
    """Sum likelihoods down the rows. scipy's logsumexp is several times slower, by underflow."""
    least = deviance.min(axis=0)
    return np.log(np.exp(np.maximum(least - deviance, -100) / 2).sum(axis=0)) - least / 2


def _merit(weighed: list[_Weights], sizes: np.ndarray) -> np.ndarray:
    """Say how much each set deserves to survive, with room for what later levels may reveal."""
    capped, free = (_FLATTENING * found.logs for found in weighed)
    # The best sets of each size stay in the race: the cap may yet favour those with few shifts,
    # and another slope those with many.
    best = np.full(sizes.max() + 1, -np.inf)
    np.maximum.at(best, sizes, free)
    among_equals = np.exp(free - best[sizes])
    among_equals /= np.bincount(sizes, among_equals)[sizes] * len(best)
    # The set that decides the overdispersion may have no weight of its own.
    deciding = sum(special.softmax(_FLATTENING * found.score) for found in weighed) / 4
    return 2 * special.softmax(capped) + special.softmax(free) + among_equals + deciding


def _thin(merit: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw distinct survivors systematically; return them with their chances of being drawn."""
    ranked = np.sort(merit[merit > 0])[::-1]
    if len(ranked) <= _SURVIVORS:
        chance = (merit > 0).astype(float)
    else:
        # The greatest are certain, and the others share the remaining places.
        per_place = ranked[::-1].cumsum()[::-1][:_SURVIVORS] / np.arange(_SURVIVORS, 0, -1)
        chance = np.minimum(merit / per_place.min(), 1)
    kept = np.flatnonzero(np.diff(np.floor(np.r_[0, chance].cumsum() + rng.random())))
    return kept, chance[kept]


def _mixture(sets: np.ndarray, found: _Weights, sums: SegmentSums, baseline: bool) -> Mixture:
    """Keep the sets that matter and that identify the slope. There may be none."""
    weights, phi = np.exp(found.logs), found.phi_along
    likely = weights > _NEGLIGIBLE
    cuts = np.column_stack([np.full(np.count_nonzero(likely), baseline), sets[likely]])
    slopes, precision, _ = sums.regress(cuts)
    informative = precision > 0
    weights = weights[likely][informative]
    return Mixture(
        cuts[informative],
        weights / weights.sum(),
        slopes[informative],
        np.sqrt(phi / precision[informative]),
    )
