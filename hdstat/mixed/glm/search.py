"""Maximise the likelihood over all parameters together, and find the estimates' covariance."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hdstat.core.errors import InputError
from hdstat.core.progress import progress
from hdstat.mixed.engine.newton import backtrack
from hdstat.mixed.engine.newton_kernels import bounded_step, correct
from hdstat.mixed.engine.parameters import Chart
from hdstat.mixed.glm.integrals import EXACT, Laplace, integrate
from hdstat.mixed.glm.modes import Counts
from hdstat.solvers.newton import invert

#: The numbers of nodes that n_nodes="auto" tries, for one effect and for two.
LADDERS = {1: (5, 9, 15, 25, 41, 65, 101, 151, 201), 2: (3, 5, 7, 9, 13, 17, 23, 31, 41, 55)}
SETTLED = 1e-3  # in the log-likelihood

_TOLERANCE = 1e-9  # on a step's predicted decrease in deviance: 2e-5 of a standard error
_ROUGH = 1e-5  # the same, where rounding stops further progress
_DRAFT = 1e-2  # the same, for a quadrature rule that a finer one will replace
_EACH = 1e-5  # an error in each group's log-likelihood that does not show in standard errors
_PATIENCE = 15  # steps, after which the Hessian is computed in place of its BFGS approximation


class Summit(NamedTuple):
    """Where a search ended.

    Attributes
    ----------
    held : ndarray of bool
        The coordinates of `chart` that are at a bound.
    hessian : ndarray
        The search's approximation to the second derivatives.
    unsettled : float
        The last change in the log-likelihood, if "auto" ran out of nodes; otherwise 0.
    enough : int or None
        A smaller number of nodes that will do for the second derivatives.
    """

    at: Laplace
    chart: Chart
    held: np.ndarray
    hessian: np.ndarray
    converged: bool
    iterations: int
    unsettled: float = 0.0
    enough: int | None = None


def maximise(data: Counts, start: np.ndarray, n_nodes: int | None, max_iter: int) -> Summit:
    """Fit with this many nodes, or else with as many as the log-likelihood needs."""
    ladder = LADDERS[data.space.width] if n_nodes is None else (n_nodes,)
    # Only the latest evaluation is kept, since each has several arrays as long as the data.
    tolerance = _DRAFT if n_nodes is None else _TOLERANCE
    found = _climb(
        _required(integrate(data, start, ladder[0], None, 1e-2)), None, tolerance, max_iter
    )
    steps, moved, tight = found.iterations, 0.0, False
    errors: dict[int, float] = {}  # how far the log-likelihood has moved since each rule
    allowed = _EACH * data.size / max(data.space.width, 1)  # in all groups together
    for before, count in pairwise(ladder):
        found = found._replace(at=_polished(found.at))
        coarse, x = found.at.deviance, found.at.point.theta
        found = found._replace(at=_required(integrate(data, x, count, found.at.mode)))
        fine = found.at.deviance
        moved = abs(fine - coarse) / 2
        last = moved < SETTLED or count == ladder[-1]
        errors = {rule: error + moved for rule, error in (errors | {before: 0.0}).items()}
        # Many groups need a fine rule only because their errors add up. A coarse one then has
        # almost the same optimum, and takes the steps to it far more cheaply.
        close = not tight and moved < 10 * allowed and allowed > 10 * SETTLED
        tight |= close
        found = _climb(found.at, found.hessian, _TOLERANCE if last or close else _DRAFT, max_iter)
        steps += found.iterations
        # Two rules can agree by chance, but then their optima differ.
        if last and fine - found.at.deviance < 2 * _DRAFT:
            break
    enough = next((rule for rule, error in errors.items() if error < allowed), None)
    unsettled = moved if moved >= SETTLED else 0.0
    return found._replace(iterations=steps, unsettled=unsettled, enough=enough)


def _required(at: Laplace | None) -> Laplace:
    if at is None:
        raise InputError(
            "The likelihood overflows. Check that any offset is on the link's scale, as in "
            "offset(log(exposure)), and look for extreme values of the response."
        )
    return at


def _polished(at: Laplace) -> Laplace:
    if at.mode.decrement <= EXACT:
        return at
    return integrate(at.data, at.point.theta, at.n_nodes, at.mode) or at


def _climb(at: Laplace, hessian: np.ndarray | None, tolerance: float, max_iter: int) -> Summit:
    """Take quasi-Newton steps within the constraints, until the predicted decrease is small."""
    space = at.data.space
    hessian = (at.information if hessian is None else hessian).copy()
    work, exact = np.empty((space.size + 2, space.size)), False
    for iteration in progress(range(max_iter + 1), "Fitting"):
        chart = space.chart(at.point, at.gradient)
        step, held = np.zeros(space.size), np.empty(space.size, dtype=bool)
        gradient, local = np.dot(at.gradient, chart.basis), chart.basis.T @ hessian @ chart.basis
        bounded_step(gradient, local, chart.limits, space.anchor, work, held, step)
        promise = -float(np.dot(gradient, step))
        converged = promise < tolerance
        # A last small step onto a limit makes a zero variance exactly zero.
        if (converged and not step[held].any()) or iteration == max_iter:
            break
        after = _line_search(at, np.dot(chart.basis, step), promise)
        if after is None and (exact or converged):
            converged = promise < max(_ROUGH, tolerance)
            break
        exact = after is None or (iteration % _PATIENCE == _PATIENCE - 1 and promise < 10)
        theta, slope, at = at.point.theta, at.gradient, after or at
        if exact:
            at = _polished(at)
            hessian = _positive_hessian(at)
            continue
        if promise > 2:  # after a long step, the BFGS updates no longer describe the curvature
            hessian = at.information.copy()
        secant = [at.point.theta - theta, at.gradient - slope]
        correct(hessian, np.array([secant]), work[0])
    if tolerance <= _TOLERANCE:
        at = _polished(at)
    return Summit(at, chart, held, hessian, converged, iteration)


def _line_search(at: Laplace, direction: np.ndarray, promise: float) -> Laplace | None:
    size = abs(at.mode.value) + abs(at.data.constant) + len(at.data.y)
    noise = 1e-14 * size + 4 * at.mode.decrement
    # The modes need only be accurate enough for the next step, which will be far smaller.
    tolerance = min(max(1e-6 * promise, EXACT), 1e-2)

    def attempt(length: float) -> Laplace | None:
        x = at.point.theta + length * direction
        return integrate(at.data, x, at.n_nodes, at.mode, tolerance)

    return backtrack(attempt, at.deviance, promise, noise, tries=15, retreat=4)


def _curvature(at: Laplace, basis: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """Difference the gradient along each column of `basis`; `hessian` sets the steps' lengths."""
    sizes = 1e-5 / np.sqrt(np.maximum(np.einsum("ij,ij->j", basis, hessian @ basis), 1e-2))
    changes = np.empty(basis.shape[::-1])
    for j, (direction, size) in enumerate(zip(basis.T, sizes, strict=True)):
        # The predicted mode errs by the square of the step, so it needs no search.
        near = integrate(at.data, at.point.theta + size * direction, at.n_nodes, at.mode, math.inf)
        changes[j] = (_required(near).gradient - at.gradient) / size
        del near  # lowers the peak of memory
    matrix = changes @ basis
    return (matrix + matrix.T) / 2


def _positive_hessian(at: Laplace) -> np.ndarray:
    """Return the Hessian, with its eigenvalues replaced by their absolute values."""
    space = at.data.space
    chart, rough = space.chart(at.point, at.gradient), at.information
    local = np.diag(np.einsum("ij,ij->j", chart.basis, rough @ chart.basis))
    free = chart.limits[1] > 0
    values, vectors = np.linalg.eigh(_curvature(at, chart.basis[:, free], rough))
    local[np.ix_(free, free)] = (vectors * np.abs(values)) @ vectors.T
    back = np.linalg.inv(chart.basis)
    return back.T @ local @ back


def covariance(found: Summit) -> tuple[np.ndarray, bool]:
    """Invert the observed information, taking estimates on a limit as known.

    Also tells whether the information is singular.
    """
    free, at = ~found.held, found.at
    if found.enough:
        at = _required(integrate(at.data, at.point.theta, found.enough, at.mode))
    basis = found.chart.basis[:, free]
    # Where G is singular, the curvature of the boundary adds to the information.
    bend = (found.chart.limits[2] * found.held[at.data.space.anchor])[free]
    inverse, singular = invert(_curvature(at, basis, found.hessian) + np.diag(bend))
    return 2 * basis @ inverse @ basis.T, singular
