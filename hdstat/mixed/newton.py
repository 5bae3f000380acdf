"""Minimise the deviance by Newton steps on the average information, within the constraints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from hdstat.core.progress import progress
from hdstat.mixed.likelihood import Evaluation, System
from hdstat.mixed.parameters import Chart

TOLERANCE = 1e-11  # on the fall in deviance that a step promises: 2e-6 of a standard error
_ROUGH = 1e-6  # the same, where rounding stops further progress


class Optimum(NamedTuple):
    """Where a search ended.

    Attributes
    ----------
    held : ndarray of bool
        The coordinates of `chart` that rest on a limit, or drift towards an infinite one.
    """

    at: Evaluation
    chart: Chart
    held: np.ndarray
    converged: bool
    iterations: int


def evaluate(system: System, theta: np.ndarray) -> Evaluation | None:
    """Evaluate the model at the feasible point nearest to `theta`; None if V is singular there."""
    try:
        return Evaluation(system, system.space.point(theta))
    except np.linalg.LinAlgError:
        return None


def minimise(at: Evaluation, max_iter: int) -> Optimum:
    """Search from `at` until a step promises nothing more."""
    system = at.system
    secants: list[tuple[np.ndarray, np.ndarray]] = []
    best, stalls, converged = np.inf, 0, False
    for iteration in progress(range(max_iter + 1), "Fitting"):
        chart = system.space.chart(at.point, at.gradient)
        if not system.space.size:
            return Optimum(at, chart, np.zeros(0, dtype=bool), True, 0)
        gradient = at.gradient @ chart.basis
        hessian = chart.basis.T @ _corrected(at.information, secants) @ chart.basis
        step, held = _bounded_step(gradient, hessian, chart)
        promise = -float(gradient @ step)
        stalls += 0.9 * best < promise < _ROUGH
        best = min(best, promise)
        converged = promise < TOLERANCE or (stalls > 3 and promise < _ROUGH)
        # A last small step onto a limit changes no digit, but makes a zero variance exactly zero.
        landing = converged and stalls < 4 and (held & (step != 0) & (np.abs(step) < 1)).any()
        if (converged and not landing) or iteration == max_iter:
            break
        after = _line_search(at, chart.basis @ step, promise)
        if after is None and not secants:
            converged = promise < _ROUGH
            break
        # Far from the optimum, or after a failure, old secants describe another surface.
        if after is None or promise > 1:
            secants = []
        else:
            secants = [
                *secants[-7:],
                (after.point.theta - at.point.theta, after.gradient - at.gradient),
            ]
        at = after or at
    return Optimum(at, chart, held, converged, iteration)


def _corrected(matrix: np.ndarray, secants: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Bring the information towards the true Hessian by BFGS updates, or it converges linearly."""
    for step, change in secants:
        expected = matrix @ step
        seen, predicted = step @ change, step @ expected
        if seen > 1e-3 * predicted > 0:
            matrix = (
                matrix
                + change[:, None] * (change / seen)
                - expected[:, None] * (expected / predicted)
            )
    return matrix


def _bounded_step(
    gradient: np.ndarray, hessian: np.ndarray, chart: Chart
) -> tuple[np.ndarray, np.ndarray]:
    """Descend the quadratic model, holding each coordinate once it meets its limit."""
    lower, upper, size = chart.lower, chart.upper, len(gradient)
    held = np.where(gradient > 0, lower, upper) == 0
    step = np.zeros(size)
    # The ridge serves parameters that have lost their effect, such as a range under a full nugget.
    diagonal = np.abs(hessian.diagonal()) * (1 + 1e-11) + 1e-100
    while True:
        model = hessian.copy()
        model.flat[:: size + 1] = diagonal + chart.bend * held[chart.anchor]
        pull = -gradient - model @ step
        if held.any():
            model[held], model[:, held], pull[held] = 0.0, 0.0, 0.0
            model[held, held] = 1.0
        _, move, failed = lapack.dposv(model, pull)
        if failed:
            move = pull / model.diagonal()
        target = step + move
        over = ~held & ((target < lower) | (target > upper))
        if not over.any():
            return target, held
        limit = np.where(move < 0, lower, upper)
        room = np.divide(limit - step, move, out=np.full(size, np.inf), where=over)
        j = room.argmin()
        step += room[j] * move
        step[j], held[j] = limit[j], True


def _line_search(at: Evaluation, direction: np.ndarray, promise: float) -> Evaluation | None:
    noise = 1e-13 * (abs(at.deviance) + at.system.dof)
    length = 1.0
    for _ in range(20):
        trial = evaluate(at.system, at.point.theta + length * direction)
        if trial is None:
            length /= 2
            continue
        rise = trial.deviance - at.deviance
        if rise <= noise - 1e-2 * length * promise:
            return trial
        length *= min(0.6, max(0.1, length * promise / (2 * (rise + length * promise))))
    return None
