"""Minimise the deviance by Newton steps on the average information, within the constraints.

`solvers.newton` cannot be used, because it is unconstrained and these optima often lie on the
boundary: a covariance matrix is singular, or a correlation is at its limit.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hdstat.core.progress import progress
from hdstat.mixed.engine.likelihood import Deviance, evaluate
from hdstat.mixed.engine.newton_kernels import TOLERANCE, bounded_step, correct
from hdstat.mixed.engine.parameters import Chart
from hdstat.mixed.engine.starting import is_backfitted, match_moments

_ROUGH = 1e-6  # the tolerance where rounding stops further progress
_THRIFTY = 1e-8  # the tolerance where steps are costly: under 1e-4 of a standard error
_CLOSE = 1e-3  # below this predicted decrease, the information hardly changes and is reused
_MEMORY = 8  # past steps that the BFGS correction uses


class DevianceOptimum(NamedTuple):
    """Where a search ended.

    Attributes
    ----------
    held : ndarray of bool
        The coordinates of `chart` that are at a bound, or drift towards an infinite one.
    """

    at: Deviance
    chart: Chart
    held: np.ndarray
    converged: bool
    iterations: int


def minimise(at: Deviance, max_iter: int) -> DevianceOptimum:
    """Take Newton steps from `at` until the predicted decrease in deviance is negligible."""
    secants = np.empty((0, 2, at.system.space.size))
    tolerance = _THRIFTY if at.system.costly else TOLERANCE
    best, promise, stalls = np.inf, np.inf, 0
    for iteration in progress(range(max_iter + 1), "Fitting"):
        if promise > _CLOSE or iteration % 4 == 0:
            information = at.information
        chart, step, held, promise = _propose(at, information, secants)
        stalls += 0.9 * best < promise < _ROUGH
        best = min(best, promise)
        converged = promise < (tolerance if stalls < 4 else _ROUGH)
        # A last small step onto a limit changes no digit, but makes a zero variance exactly zero.
        landing = converged and stalls < 4 and any(0 < abs(size) < 1 for size in step[held])
        if (converged and not landing) or iteration == max_iter:
            break
        after = _leap(at, step, promise) or _line_search(at, np.dot(chart.basis, step), promise)
        if after is None and not len(secants):
            converged = promise < _ROUGH
            break
        # After a long or a failed step, the earlier steps no longer describe the local curvature.
        if after is None or promise > 1:
            secants = secants[:0]
        else:
            latest = [after.point.theta - at.point.theta, after.gradient - at.gradient]
            secants = np.concatenate([secants[1 - _MEMORY :], [latest]])
        at = after or at
    return DevianceOptimum(at, chart, held, converged, iteration)


def _propose(
    at: Deviance, information: np.ndarray, secants: np.ndarray
) -> tuple[Chart, np.ndarray, np.ndarray, float]:
    """Return a chart, a step in it, the coordinates at a bound, and the predicted decrease."""
    space = at.system.space
    chart = space.chart(at.point, at.gradient)
    step, held = np.zeros(space.size), np.empty(space.size, dtype=bool)
    work, hessian = np.empty((space.size + 2, space.size)), information.copy()
    correct(hessian, secants, work[0])  # the information alone would converge only linearly
    hessian = np.dot(np.dot(chart.basis.T, hessian), chart.basis)
    gradient = np.dot(at.gradient, chart.basis)
    bounded_step(gradient, hessian, chart.limits, space.anchor, work, held, step)
    return chart, step, held, -float(np.dot(gradient, step))


def _leap(at: Deviance, step: np.ndarray, promise: float) -> Deviance | None:
    """Try `match_moments` if the step would change a variance greatly; None if it gains little."""
    space = at.system.space
    if (
        promise > 1
        and (np.abs(step[: space.n_random][space.on_diagonal]) > 0.7 * at.point.values).any()
    ):
        after = match_moments(at)
        if at.deviance - after.deviance > 0.1 * promise:
            return after
    return None


def _line_search(at: Deviance, direction: np.ndarray, promise: float) -> Deviance | None:
    noise = 1e-13 * (abs(at.deviance) + at.system.dof)
    if promise < _ROUGH:  # if R is nearly singular, rounding hides small decreases in the deviance
        noise = max(noise, _ROUGH / 10)

    bend = _bend(at, direction) if is_backfitted(at.system) else 0.0

    def attempt(length: float) -> Deviance | None:
        return evaluate(at.system, at.point.theta + length * direction / (1 - length * bend))

    return backtrack(attempt, at.deviance, promise, noise, tries=20, retreat=2)


def _bend(at: Deviance, direction: np.ndarray) -> np.ndarray:
    """Return the ratios d / v by which `_line_search` corrects the steps d of scalar variances.

    Here v is the variance of a term's m group means, and S their sum of squares. In a balanced
    design the deviance is m log(v) + S / v, and the step to its minimum is d / (1 - d / v), where
    d is the average-information step. Steps of half a variance or more are not corrected, so that
    a step to zero still ends at zero.
    """
    squares = -at.system.dof * at.rss_slope  # S / v^2, where the information is S / v^3
    bend = direction * at.information.diagonal() / np.maximum(squares, 1e-100)
    return np.where(np.abs(direction) < 0.5 * at.point.theta, bend.clip(-0.5, 0.5), 0.0)


def backtrack(
    attempt: Callable[[float], Any],
    deviance: float,
    promise: float,
    noise: float,
    tries: int,
    retreat: int,
) -> Any:
    """Shorten a step until the deviance falls enough, and return that attempt, or else None.

    If `attempt` returns None for a step length, the length is divided by `retreat`.
    """
    length = 1.0
    for _ in range(tries):
        trial = attempt(length)
        if trial is None:
            length /= retreat
            continue
        rise = trial.deviance - deviance
        if rise <= noise - 1e-2 * length * promise:
            return trial
        length *= min(0.6, max(0.1, length * promise / (2 * (rise + length * promise))))
    return None
