"""Fit a laid-out model, and express the optimum in the user's units."""

from __future__ import annotations

import copy
import math
from functools import cached_property

import numpy as np

from hdstat.core.errors import InputError
from hdstat.mixed.engine.likelihood import Deviance, System, evaluate
from hdstat.mixed.engine.newton import DevianceOptimum, minimise
from hdstat.mixed.engine.pooling import pool
from hdstat.mixed.engine.starting import first_guess, match_moments
from hdstat.mixed.fitting.identification import check_identified
from hdstat.mixed.fitting.layout import Layout

_RIVAL = 12.0  # a start this close in deviance to the best may lead to a higher peak
_FEW = 2000  # rows; with more, a second peak seldom comes close
_NEGLIGIBLE = 1e-8  # a residual variance below this share of the largest variance is zero


class MixedEstimate:
    """The optimum for one response.

    Attributes
    ----------
    beta : ndarray
    sigma2 : float
        The residual variance of the engine's first stratum.
    basis : ndarray
        The covariance of `beta` is ``sigma2 * basis @ basis.T``.
    """

    def __init__(self, layout: Layout, optimum: DevianceOptimum) -> None:
        self.layout, self.optimum, response = layout, optimum, layout.response
        at, r, inverse = optimum.at, response.triangle, response.inverse[:-1, :-1]
        self.system, self.theta = at.system, at.point.theta
        self.beta = inverse @ (r[:-1, -1] + r[-1, -1] * at.coefficients)
        self.sigma2 = float(r[-1, -1] ** 2 * at.rss / at.system.dof)
        self.basis = inverse @ at.mix[:-1, :-1]
        deviance = at.deviance + 2 * at.system.weights @ np.log(np.abs(r.diagonal()))
        if layout.weights is not None:
            deviance -= np.log(layout.weights).sum()
        self.llf = -float(deviance) / 2

    @property
    def on_boundary(self) -> bool:
        """Whether a variance or a correlation is estimated at its limit."""
        return bool(self.optimum.held.any() or not self._live.all())

    def covariances(self, theta: np.ndarray, sigma2: float) -> list[np.ndarray]:
        """Return each random term's covariance matrix."""
        layout = self.layout
        G = layout.space.matrix(theta) * sigma2
        pairs = zip(layout.terms, layout.space.spans, strict=True)
        return [term.basis @ G[span, span] @ term.basis.T for term, span in pairs]

    def variances(self, theta: np.ndarray, sigma2: float) -> np.ndarray:
        """Return each stratum's residual variance."""
        ratios = np.exp(np.concatenate([[0.0], theta[self.layout.space.strata]]))
        return (sigma2 * ratios * self._live)[self.layout.stratum_rank]

    @cached_property
    def _live(self) -> np.ndarray:
        """Mark the residual variances that are not zero. Their logs can only drift towards it."""
        ratios = [1.0, *map(math.exp, self.theta[self.layout.space.strata])]
        # A tiny variance is real if the data pin it down: then halving it costs likelihood.
        small = np.less(ratios, _NEGLIGIBLE * max(0.0, *ratios, *self.optimum.at.point.values))
        for stratum in np.flatnonzero(small).tolist():
            small[stratum] = self._cost_of_halving(stratum) < 1e-3
        return ~small

    def unrounded(self) -> MixedEstimate:
        """Return a copy that takes no residual variance for zero, so that it can be moved."""
        other = copy.copy(self)
        vars(other)["_live"] = np.ones_like(self._live)
        return other

    def _cost_of_halving(self, stratum: int) -> float:
        space, theta = self.layout.space, self.theta.copy()
        if stratum:
            theta[space.strata.start + stratum - 1] -= math.log(2)
        else:
            theta[: space.n_random] *= 2
            theta[space.strata] += math.log(2)
        trial = evaluate(self.system, theta)
        return trial.deviance - self.optimum.at.deviance if trial else 0.0

    def on_rows(self, also: np.ndarray | None = None) -> Deviance:
        """Evaluate the optimum on the data's own rows, rather than pooled ones."""
        system, rows = self.system, self.layout.response.rows
        if system.rows is rows and also is None:
            return self.optimum.at
        whole = System(rows, system.space, system.structure, system.dof, system.reml, also)
        return Deviance(whole, self.optimum.at.point)


def estimate(layout: Layout, reml: bool, max_iter: int, identified: bool = False) -> MixedEstimate:
    """Maximise the likelihood. If the model is already `identified`, skip that check."""
    rows, structure, space = layout.response.rows, layout.structure, layout.space
    n, p = len(rows), len(rows.W) - 1
    system = System(pool(rows, structure is not None), space, structure, n - reml * p, reml)
    starts = structure.starts(layout.series.timing) if structure and layout.series else [[]]
    # The middle start is the most typical; the earlier ones have weaker correlations.
    guesses = (first_guess(system, start) for start in starts[(len(starts) - 1) // 2 :: -1])
    at = next(filter(None, guesses), None)
    if at is None:
        raise InputError(
            "The residual correlation is singular, because some times almost coincide. "
            "Add nugget=True, or merge those rows."
        )
    if not identified:
        check_identified(layout, at)
    at = match_moments(at)
    optima = [minimise(start, max_iter) for start in _promising(at, starts)]
    if space.spans and structure and n <= _FEW and any(o.held.any() for o in optima):
        optima += [minimise(start, max_iter) for start in _opposites(at, optima[0].at)]
    best = min(optima, key=lambda optimum: optimum.at.deviance - 1e-6 * optimum.converged)
    if best.at.point.values.max(initial=0.0) > 1e15:
        raise InputError(
            f"The fixed and random effects reproduce the response {layout.design.response!r} "
            "exactly, as when it is constant within groups. Model one row for each group."
        )
    return MixedEstimate(layout, best)


def _promising(at: Deviance, starts: list[list[float]]) -> list[Deviance]:
    """Scan the correlation's starts, and keep the few that may lead to the highest peak."""
    if len(starts) == 1:
        return [at]
    system = at.system
    thetas = [np.concatenate([at.point.theta[: system.space.correlation.start], s]) for s in starts]
    trials = (evaluate(system, theta) for theta in thetas)
    scan = np.array([trial.deviance if trial else np.inf for trial in trials])
    padded = np.concatenate([[np.inf], scan, [np.inf]])
    dips = (scan < padded[:-2]) & (scan < padded[2:])
    found = (
        evaluate(system, thetas[i]) for i in np.flatnonzero(dips | (scan < scan.min() + _RIVAL))
    )
    return list(filter(None, found)) or [at]


def _opposites(start: Deviance, end: Deviance) -> list[Deviance]:
    """Start afresh with small and with large random effects.

    They compete with the residual correlation, and on few data each may have a peak of its own.
    """
    space, found = start.system.space, []
    for size, source in ((0.01, end), (3.0, start)):
        rest = source.point.theta[space.n_random :]
        found.append(evaluate(start.system, np.concatenate([size * space.on_diagonal, rest])))
    return list(filter(None, found))
