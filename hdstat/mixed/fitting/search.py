"""Find the highest peak of the likelihood, from as few starts as its shape allows."""

from __future__ import annotations

import copy
from collections.abc import Iterator

import numpy as np

from hdstat.mixed.correlation import DistanceCorrelation
from hdstat.mixed.engine.correlated.dense_blocks import Patterns
from hdstat.mixed.engine.likelihood import Deviance, evaluate
from hdstat.mixed.engine.newton import DevianceOptimum, minimise
from hdstat.mixed.engine.starting import is_backfitted, match_moments

_RIVAL = 12.0  # a start this close in deviance to the best may lead to a higher peak
_FEW = 2000  # rows; with more, a second peak seldom comes close
_VERY_FEW = 200  # rows; with so few, random starts are cheap and may find a higher peak
_SCATTERED = 8
_PATIENCE = 6  # Newton steps before a kink is suspected


def search(at: Deviance, starts: list[list[float]], n: int, max_iter: int) -> DevianceOptimum:
    """Search from a first guess and from the correlation's other `starts`, for `n` rows."""
    at = at if is_backfitted(at.system) else match_moments(at)
    space, structure = at.system.space, at.system.structure
    shapes = _promising(at, space.function.starts, space.variance) if space.function else [at]
    compact = isinstance(structure, DistanceCorrelation) and structure.compact
    scans = (_promising(shape, starts, space.correlation, compact) for shape in shapes)
    optima = [climb(start, max_iter) for scan in scans for start in scan]
    if compact:
        best = min(optima, key=lambda optimum: optimum.at.deviance).at
        optima += [climb(start, max_iter) for start in _neighbours(best, n)]
    if space.spans and structure and n <= _FEW and any(o.held.any() for o in optima):
        optima += [climb(start, max_iter) for start in _opposites(at, optima[0].at)]
    unequal_slopes = space.width > len(space.spans) and space.variance.stop > space.n_random
    if n <= _VERY_FEW and (unequal_slopes or (structure and structure.rugged)):
        # One that does not converge is heading for a singular matrix, which is no better answer.
        others = (climb(start, min(max_iter, 40)) for start in _scattered(optima[0].at))
        least = min(optimum.at.deviance for optimum in optima) - 1e-6
        optima += [other for other in others if other.converged and other.at.deviance < least]
    return min(optima, key=lambda optimum: optimum.at.deviance - 1e-6 * optimum.converged)


def _promising(
    at: Deviance, starts: list[list[float]], span: slice, peaks_only: bool = False
) -> list[Deviance]:
    """Scan starts for a span of `theta`, and keep the few that may lead to the highest peak."""
    if len(starts) == 1:
        return [at]
    thetas = np.tile(at.point.theta, (len(starts), 1))
    thetas[:, span] = starts
    trials = (evaluate(at.system, theta) for theta in thetas)
    scan = np.array([trial.deviance if trial else np.inf for trial in trials])
    padded = np.concatenate([[np.inf], scan, [np.inf]])
    dips = (scan < padded[:-2]) & (scan < padded[2:])
    near = scan < scan.min() + _RIVAL
    chosen = np.flatnonzero(dips & near if peaks_only else dips | near)
    return list(filter(None, (evaluate(at.system, thetas[i]) for i in chosen))) or [at]


def _neighbours(at: Deviance, n: int) -> list[Deviance]:
    """Scan a fine grid of ranges around an optimum, and return a start at each other peak."""
    span, theta = at.system.space.correlation, at.point.theta
    shifts = np.linspace(-1.2, 1.2, 49) if n < _FEW else np.linspace(-0.4, 0.4, 9)
    starts = [[theta[span.start] + shift, *theta[span][1:]] for shift in shifts]
    found = _promising(at, starts, span, peaks_only=True)
    return [start for start in found if abs(start.point.theta - theta)[span.start] > 1e-9]


def _opposites(start: Deviance, end: Deviance) -> list[Deviance]:
    """Start afresh with small and with large random effects.

    Random effects and residual correlation can explain the same dependence, so in a small sample
    the likelihood may have a peak for each explanation.
    """
    space, found = start.system.space, []
    for size, source in ((0.01, end), (3.0, start)):
        rest = source.point.theta[space.n_random :]
        found.append(evaluate(start.system, np.concatenate([size * space.on_diagonal, rest])))
    return list(filter(None, found))


def _scattered(end: Deviance) -> Iterator[Deviance]:
    """Start from random variances, and residual parameters about zero or about those at `end`."""
    space, rng = end.system.space, np.random.default_rng(0)
    for turn in range(_SCATTERED):
        theta = rng.standard_normal(space.size) + turn % 2 * end.point.theta
        theta[: space.n_random] = space.on_diagonal * 10 ** rng.uniform(-2, 1.5, space.n_random)
        if start := evaluate(end.system, theta):
            yield start


def climb(at: Deviance, max_iter: int) -> DevianceOptimum:
    """Minimise from `at`, allowing for an optimum at a kink, where the gradient is not zero."""
    structure = at.system.structure
    if not (isinstance(structure, DistanceCorrelation) and structure.kinked):
        return minimise(at, max_iter)
    steps, index = 0, at.system.space.correlation.start
    while True:
        found = minimise(at, min(_PATIENCE, max_iter - steps))
        steps += found.iterations + 1
        if found.converged or steps >= max_iter:
            return found._replace(iterations=steps - 1)
        at, kink = found.at, _on_kink(found.at, index, max_iter)
        if kink and kink.at.deviance < at.deviance + 1e-6:
            moves = np.outer([-1e-7, 1e-7], np.arange(len(at.point.theta)) == index)
            sides = filter(None, (evaluate(at.system, kink.at.point.theta + m) for m in moves))
            at = min([kink.at, *sides], key=lambda trial: trial.deviance)
            if at is kink.at:
                return kink._replace(iterations=steps + kink.iterations)


def _on_kink(at: Deviance, index: int, max_iter: int) -> DevianceOptimum | None:
    """Minimise with the log range, at `index`, held at the nearest distance between two rows."""
    system, rows = copy.copy(at.system), at.system.rows
    assert system.structure
    batches = Patterns(system.structure, rows.first, rows.time, rows.share, rows.coords).batches
    distances = np.concatenate([batch.pairs[batch.pairs > 0] for batch in batches])
    nearest = distances[np.abs(distances - np.exp(at.point.theta[index])).argmin()]
    system.space = system.space.holding(index, np.log(nearest))
    if (start := evaluate(system, at.point.theta)) is None:
        return None
    found = minimise(start, max_iter)
    return found._replace(at=Deviance(at.system, found.at.point))
