"""Fit a laid-out model, and express the optimum in the user's units."""

from __future__ import annotations

import copy
import math
from functools import cached_property
from typing import Any

import numpy as np

from hdstat.core.errors import InputError
from hdstat.mixed.engine.likelihood import Deviance, OneWayDeviance, System, evaluate
from hdstat.mixed.engine.newton import DevianceOptimum
from hdstat.mixed.engine.one_way.cells import is_one_way
from hdstat.mixed.engine.one_way.scoring import minimise_each
from hdstat.mixed.engine.parameters import Chart, Point
from hdstat.mixed.engine.pooling import pool
from hdstat.mixed.engine.residual import stratum_means
from hdstat.mixed.engine.starting import first_guess
from hdstat.mixed.fitting.identification import (
    check_identified,
    check_strata_vary,
    explain_failure,
    is_informative,
    no_variance,
)
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.fitting.search import climb, search

_SETTLED = 1e-7  # the tolerance on the fitted mean, in residual standard deviations
_NEGLIGIBLE = 1e-8  # a residual variance below this share of the largest variance is zero


def in_units(
    layout: Layout, system: System, column: np.ndarray, mix: np.ndarray, deviance: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return `MixedEstimate`'s beta, sigma2, basis and llf, from a `Deviance`'s attributes.

    `column` is the last of ``Response.triangle``. Leading axes may run over responses.
    """
    response = layout.response
    inverse, length = response.inverse[:-1, :-1], column[..., -1] / mix[..., -1, -1]
    beta = (column[..., :-1] - length[..., None] * mix[..., :-1, -1]) @ inverse.T
    logs = system.dof * np.log(np.abs(column[..., -1]))
    if system.reml:
        logs += np.log(np.abs(response.triangle.diagonal()[:-1])).sum()
    if layout.weights is not None:
        logs -= np.log(layout.weights).sum() / 2
    return beta, length**2 / system.dof, inverse @ mix[..., :-1, :-1], -deviance / 2 - logs


def term_covariances(layout: Layout, theta: np.ndarray) -> list[np.ndarray]:
    """Return each random term's covariance matrix over sigma2, for one `theta` or for rows."""
    G, pairs = layout.space.matrix(theta), zip(layout.terms, layout.space.spans, strict=True)
    return [term.basis @ G[..., span, span] @ term.basis.T for term, span in pairs]


class MixedEstimate:
    """The optimum for one response.

    Attributes
    ----------
    beta : ndarray
    sigma2 : float
        The residual variance of the engine's first stratum; its geometric mean, if a variance
        function acts.
    basis : ndarray
        The covariance of `beta` is ``sigma2 * basis @ basis.T``.
    """

    def __init__(self, layout: Layout, optimum: DevianceOptimum) -> None:
        self.layout, self.optimum, at = layout, optimum, optimum.at
        self.system, self.theta = at.system, at.point.theta
        column = layout.response.triangle[:, -1]
        self.beta, sigma2, self.basis, llf = in_units(
            layout, at.system, column, at.mix, at.deviance
        )
        self.sigma2, self.llf = float(sigma2), float(llf)

    @property
    def advice(self) -> str:
        """The likely cause, if the search did not converge."""
        if self.optimum.converged:
            return ""
        if self.layout.roles.follows_mean:
            return (
                "The variance function and the fitted mean did not settle, as can happen where "
                "the mean nears zero. Give the function a covariate."
            )
        return explain_failure(self.layout) or (
            "If the data are too few for the covariance model, the likelihood may have no "
            "maximum: simplify the model."
        )

    def residuals(self, at: Deviance) -> np.ndarray:
        """Return the conditional residuals in the engine's rows, given `on_rows`."""
        return at.normal.rest[-1] * (self.layout.response.triangle[-1, -1] * math.sqrt(at.rss))

    @property
    def on_boundary(self) -> bool:
        """Whether a variance or a correlation is estimated at its limit."""
        return bool(self.optimum.held.any() or not self._live.all())

    def covariances(self, theta: np.ndarray, sigma2: float) -> list[np.ndarray]:
        """Return each random term's covariance matrix."""
        return [G * sigma2 for G in term_covariances(self.layout, theta)]

    def variances(self, theta: np.ndarray, sigma2: float) -> np.ndarray:
        """Return each stratum's residual variance, where any variance function is 1."""
        with np.errstate(over="ignore"):
            return sigma2 * np.exp(self._log_ratios(theta))

    def row_variances(self, stratum: np.ndarray, covariate: np.ndarray | None) -> np.ndarray:
        """Return the fitted residual variance, at weight 1, of rows as `Rows` describes them."""
        space, logs = self.layout.space, self._log_ratios(self.theta)[stratum]
        if space.function and covariate is not None:
            logs += space.function.log_variance(self.theta[space.variance], covariate)[0]
        return self.sigma2 * np.exp(logs)

    def _log_ratios(self, theta: np.ndarray) -> np.ndarray:
        """Return the logs of `variances` over sigma2."""
        space, rows = self.layout.space, self.system.rows
        logs = np.concatenate([[0.0], theta[space.strata]])
        if space.function and rows.covariate is not None:
            own = space.function.log_variance(theta[space.variance], rows.covariate)
            logs -= stratum_means(rows, own[:1])[0]
        return np.where(self._live, logs, -np.inf)[self.layout.stratum_rank]

    def check_bounded(self) -> None:
        """Refuse strata in which the likelihood grows without bound as the variance tends to 0."""
        if self.layout.strata and not self._live.all():
            dead = np.flatnonzero(~self._live).tolist()
            rising = [s for s in dead if self._cost_of_scaling(s, 2.0) > 0.3]
            if rising:
                raise no_variance(self.layout, self.layout.stratum_rank[rising].tolist())

    @cached_property
    def _live(self) -> np.ndarray:
        """Mark the nonzero residual variances. A search on the log scale never reaches zero."""
        if self.system.one_way:
            return np.ones(1, dtype=bool)
        ratios = [1.0, *map(math.exp, self.theta[self.layout.space.strata])]
        # A tiny variance counts as positive if halving it lowers the likelihood.
        small = np.less(ratios, _NEGLIGIBLE * max(0.0, *ratios, *self.optimum.at.point.values))
        for stratum in np.flatnonzero(small).tolist():
            small[stratum] = self._cost_of_scaling(stratum, 0.5) < 1e-3
        return ~small

    def unrounded(self) -> MixedEstimate:
        """Return a copy that rounds no residual variance to zero, so that all can be profiled."""
        other = copy.copy(self)
        vars(other)["_live"] = np.ones_like(self._live)
        return other

    def _cost_of_scaling(self, stratum: int, factor: float) -> float:
        space, theta = self.layout.space, self.theta.copy()
        if stratum:
            theta[space.strata.start + stratum - 1] += math.log(factor)
        else:
            theta[: space.n_random] /= factor
            theta[space.strata] -= math.log(factor)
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
    if not identified:
        check_strata_vary(layout)
    found = _maximise(layout, reml, max_iter, identified)
    if layout.roles.follows_mean:
        found = _follow_mean(found, max_iter, identified)
    if not identified:
        found.check_bounded()
    return found


def _follow_mean(found: MixedEstimate, max_iter: int, identified: bool) -> MixedEstimate:
    """Alternately fit with the variance function at a fixed mean, and update that mean."""
    y, system = found.layout.design.y, found.system
    held, last = None, None
    for _ in range(max_iter + 1):
        layout, at = found.layout, found.on_rows()
        fitted = y - layout.restore(found.residuals(at))
        if held is None:
            held = fitted
            found = _maximise(layout.with_mean(held), system.reml, max_iter, identified)
            continue
        change = fitted - held
        scaled = change / layout.restore(np.sqrt(found.sigma2) * at.residual.sd)
        if np.abs(scaled).max() < _SETTLED:
            return found
        held = fitted
        if last is not None and (turn := scaled - last[1]).any():  # damp oscillations
            held = fitted - np.clip(scaled @ turn / (turn @ turn), -2, 0.9) * (fitted - last[0])
        last, layout = (fitted, scaled), layout.with_mean(held)
        moved = System(
            layout.response.rows, layout.space, layout.structure, system.dof, system.reml
        )
        if (start := evaluate(moved, found.theta)) is None:
            break
        found = MixedEstimate(layout, climb(start, max_iter))
    return MixedEstimate(found.layout, found.optimum._replace(converged=False))


def one_way_system(layout: Layout, reml: bool) -> System | None:
    """Arrange a model for `engine.one_way`, if it has one grouping and independent residuals."""
    rows = layout.response.rows
    if not (layout.plain and is_one_way(rows, layout.space)):
        return None
    return System(
        rows, layout.space, None, len(rows) - reml * (len(rows.W) - 1), reml, one_way=True
    )


def _score(system: System, max_iter: int) -> DevianceOptimum | None:
    """Return the optimum of a `one_way_system`, if its own search finds one."""
    found, basis, limits, held, converged, iterations = minimise_each(system.cells, max_iter)
    if not converged[0]:
        return None
    at = OneWayDeviance(system, Point(found.theta[0], found.values[0], found.vectors[0]), found)
    return DevianceOptimum(at, Chart(basis[0], limits[0]), held[0], True, int(iterations[0]))


def _maximise(layout: Layout, reml: bool, max_iter: int, identified: bool) -> MixedEstimate:
    if (system := one_way_system(layout, reml)) and (best := _score(system, max_iter)):
        if not (identified or is_informative(best.at)):
            check_identified(layout, first_guess(system, []) or best.at)
        return MixedEstimate(layout, best)
    rows, structure, space = layout.response.rows, layout.structure, layout.space
    n, p = len(rows), len(rows.W) - 1
    system = System(pool(rows, structure is not None), space, structure, n - reml * p, reml)
    starts = structure.starts(layout.series.timing) if structure and layout.series else [[]]
    # The middle start is the most typical; the earlier ones have weaker correlations.
    guesses = (first_guess(system, start) for start in starts[(len(starts) - 1) // 2 :: -1])
    at = next(filter(None, guesses), None)
    if at is None:
        raise InputError(
            "The residual correlation is singular, because some times or places almost coincide. "
            "Add nugget=True, or merge those rows."
        )
    if not identified:
        check_identified(layout, at)
    best = search(at, starts, n, max_iter)
    if best.at.point.values.max(initial=0.0) > 1e15:
        raise InputError(
            f"The fixed and random effects reproduce the response {layout.design.response!r} "
            "exactly, as when it is constant within groups. Model one row for each group."
        )
    return MixedEstimate(layout, best)
