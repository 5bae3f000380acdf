"""Paths of penalised generalised linear models, on arrays."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from hdstat.core.errors import InputError
from hdstat.solvers.families import GAUSSIAN, Family
from hdstat.solvers.path import bases
from hdstat.solvers.path import coordinate_descent as cd
from hdstat.solvers.path.blocks import BlockSolver
from hdstat.solvers.path.columns import column_moments
from hdstat.solvers.path.gram import GramSolver
from hdstat.solvers.path.problem import HUGE, Path, PathProblem, Steps
from hdstat.solvers.penalties import Penalty, lasso

_SMALL_GROUP = 12  # columns, on average
_LEAST_LEVEL = 1e-3  # As in glmnet, a ridge's path starts where this elastic net's would.


def solve_path(
    X: Any,
    y: np.ndarray,
    penalty: Penalty,
    alphas: np.ndarray | None = None,
    *,
    family: Family = GAUSSIAN,
    weights: np.ndarray | None = None,
    offset: np.ndarray | None = None,
    factors: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    intercept: bool = True,
    standardize: bool = True,
    n_alphas: int = 100,
    min_ratio: float | None = None,
    tol: float = 1e-7,
    max_iter: int = 10_000,
) -> Path:
    """Minimise ``loss + sum_j P(sd_j |b_j|)`` at each alpha, starting from the one before.

    Parameters
    ----------
    X : ndarray or scipy.sparse.csc_array
        An array in Fortran order is read in place. Constant columns never enter.
    y : ndarray
        For the multinomial family it has a column for each class.
    penalty : Penalty
        For least squares its ridge is divided by the spread of y, as in glmnet.
    alphas : ndarray, optional
        Falling and not negative. Wide gaps, as from `alpha_max` to the first, are crossed in the
        default steps. By default, `n_alphas` geometric steps from `alpha_max` down to
        `min_ratio` of it: 0.05 if there are more columns than rows, or else 0.001.
        A ridge's path starts 1,000 times higher, and falls 1,000 times further.
    family : Family
    weights : ndarray, optional
        Zero leaves a row out, so that a fold needs no copy of X.
    offset : ndarray, optional
        Each row's known part of the linear predictor.
    factors : ndarray, optional
        Each column's multiple of alpha: 0 for no penalty, and infinity to leave it out.
    groups : ndarray of int, optional
        Columns with one number enter together. Their penalty is on the standard deviation of
        their part of the predictor, at alpha times the root of their rank.
    intercept, standardize : bool
    tol : float
        The largest violation of the optimality conditions, relative to the spread of y.
    max_iter : int
        The most sweeps at each alpha.

    Returns
    -------
    Path
        A saturated path is shorter than `alphas`, and may be empty.
    """
    n, p = X.shape
    weights = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    X, y = X if sparse.issparse(X) else np.asfortranarray(X, float), np.array(y, dtype=float)
    known = np.zeros(y.shape)
    if offset is not None:
        y, known = (y - offset, known) if family == GAUSSIAN else (y, known + offset)
    mean, sd = column_moments(X, weights)
    factors = np.where(sd > 1e-14 * np.abs(mean), 1.0 if factors is None else factors, np.inf)
    given = PathProblem(
        X, y, known, weights, factors, None, mean, sd, penalty, family, intercept, standardize
    )
    if given.separable and not np.ptp(y[weights > 0], axis=0).all():
        raise InputError("The response has only one class among the rows to be fitted.")
    if (weights @ y <= family.bounds[0]).any():
        raise InputError("The response is zero in all of the rows to be fitted.")
    task, back = _rebase(given, groups)
    kind = GramSolver if _suits_gram(task) else BlockSolver
    solver = kind(task)
    top = _alpha_max(solver, tol, max_iter)
    # A ridge's first alpha is defined on the original columns, not on their principal components.
    if back is not None and not penalty.selects:
        top = _alpha_max(kind(replace(given, penalty=lasso())), tol, max_iter) / _LEAST_LEVEL
    if min_ratio is None:
        min_ratio = 0.05 if given.usable.sum() > np.count_nonzero(weights) else 0.001
        min_ratio *= 1.0 if penalty.selects else _LEAST_LEVEL
    if alphas is None:
        asked = (top or task.spread) * min_ratio ** np.linspace(0, 1, n_alphas)
    else:
        asked = np.asarray(alphas, dtype=float)
    grid, wanted = _bridge(asked, top, min(min_ratio ** (1 / 99), 0.98))
    # A penalty that levels off has no minimum once the classes are separated.
    share = 0.01 if not penalty.convex else 0.001 if alphas is None else 1e-9
    steps = solver.follow(grid, tol, max_iter, _floor(task, share))
    reached = len(steps.record)
    # If the last step before separation ran out of sweeps at a small loss, it was already
    # diverging, and is dropped too.
    if 0 < reached < len(grid):
        status, _, loss, _ = steps.record[-1]
        reached -= int(status == cd.EXHAUSTED and loss < task.null_loss / 4)
    kept = wanted[wanted < reached]
    columns, coef, intercepts = _original(task, steps, kept, back)
    status, sweeps, loss, charge = steps.record[kept].T
    return Path(
        grid[kept],
        intercepts,
        columns,
        coef,
        given.scale[columns],
        loss,
        loss + charge,
        status == cd.CONVERGED,
        sweeps.astype(int),
        top,
        len(kept) < len(wanted),
        p,
    )


def _rebase(task: PathProblem, groups: np.ndarray | None) -> tuple[PathProblem, Any]:
    penalised = task.usable & (task.factors > 0)
    if groups is not None and len(np.unique(groups[penalised])) < penalised.sum():
        return bases.orthonormal_groups(task, groups)
    if not task.penalty.selects and penalised.any() and not sparse.issparse(task.X):
        return bases.principal_components(task)
    return task, None


def _suits_gram(task: PathProblem) -> bool:
    """Tell whether the working set should stay small enough for `GramSolver` to be faster."""
    n, p = task.X.shape
    if task.y.ndim == 2 or sparse.issparse(task.X):
        return False
    return task.blocks is None or p <= 2 * n or p <= _SMALL_GROUP * (task.blocks[-1] + 1)


def _floor(task: PathProblem, share: float) -> float:
    """Return the loss below which classes count as separated."""
    return share * task.null_loss if task.separable else -math.inf


def _alpha_max(solver: GramSolver | BlockSolver, tol: float, max_iter: int) -> float:
    """Fit the unpenalised columns, and return the least alpha that keeps the others out."""
    task = solver.task
    if not len(solver.follow(np.array([HUGE]), tol / 100, max_iter, _floor(task, 1e-6)).record):
        raise InputError(
            "The unpenalised columns separate the classes, so their coefficients are "
            "infinite. Penalise them, or leave them out."
        )
    top = solver.steepest()
    return float(top / (task.pieces[0, 1] or _LEAST_LEVEL)) if top > 1e-12 * task.spread else 0.0


def _original(
    task: PathProblem, steps: Steps, kept: np.ndarray, back: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the columns used at the `kept` steps, their coefficients, and the intercepts."""
    columns, constants = steps.columns, steps.constants[kept]
    coef = steps.beta[kept].swapaxes(0, 1).reshape(len(columns), constants.size)
    coef = coef / task.scale[columns, None]
    intercepts = constants - task.intercept * (task.mean[columns] @ coef).reshape(constants.shape)
    if task.y.ndim == 2:
        intercepts -= intercepts.mean(axis=1, keepdims=True)
    if back is not None:
        columns, coef = back(columns, coef)
    used = coef.any(axis=1)
    coef = coef[used].reshape(used.sum(), *constants.shape).swapaxes(0, 1)
    return columns[used], coef, intercepts


def _bridge(alphas: np.ndarray, top: float, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Fill wide gaps below `top` with geometric steps; return the grid and `alphas`' indices."""
    above = np.minimum(np.append(top, alphas[:-1]), top)
    wide = alphas < above * step**1.5
    if not wide.any():
        return alphas, np.arange(len(alphas))
    ladder = top * step ** np.arange(math.log(1e-5) / math.log(step))
    inside = (ladder[:, None] <= above[wide]) & (ladder[:, None] > alphas[wide] / step**0.25)
    grid = np.union1d(alphas, ladder[inside.any(axis=1)])
    return grid[::-1], len(grid) - 1 - np.searchsorted(grid, alphas)
