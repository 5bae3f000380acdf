"""Follow a penalised path, and choose a step by cross-validation or an information criterion."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from hdstat.core.errors import InputError
from hdstat.core.resampling import run_tasks
from hdstat.core.tuning import Curve, Tuning, read_grid
from hdstat.regression.problem import SparseProblem
from hdstat.solvers.families import BINOMIAL, POISSON
from hdstat.solvers.path import Path, solve_path
from hdstat.solvers.penalties import Penalty

_MARGIN = 1e-5  # glmnet keeps a held-out probability this far from 0 and 1


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PenalizedProblem(SparseProblem):
    """The data with a penalty, and the solver's settings."""

    penalty: Penalty
    standardize: bool
    factors: np.ndarray | None = None  # each column's multiple of alpha
    column_groups: np.ndarray | None = None
    tol: float = 1e-7
    max_iter: int = 10_000

    def solve(self, X: Any, y: np.ndarray, **options: Any) -> Path:
        """Call `solve_path` on any rows that have the design's columns."""
        factors = np.full(X.shape[1], np.inf)
        candidates = self.roles.candidates
        factors[candidates] = 1 if self.factors is None else self.factors[candidates]
        factors[self.roles.forced] = 0
        options |= {"standardize": self.standardize, "tol": self.tol, "max_iter": self.max_iter}
        options |= {"family": self.family, "factors": factors, "intercept": self.roles.centred}
        return solve_path(X, y, self.penalty, groups=self.column_groups, **options)

    def condensable(self, n_folds: int) -> bool:
        """Tell whether `_condensed` would replace each fold by far fewer rows."""
        n, p = self.design.X.shape
        return self.linear and n > 4 * n_folds * (p + 1) and not sparse.issparse(self.design.X)

    def follow(self, alphas: Any = None, **grid: Any) -> PenalizedPath:
        """Fit all rows at the user's `alphas`, or else on the default `grid`."""
        if alphas is not None:
            alphas = read_grid(alphas)
            if alphas[-1] == 0 and len(self.roles.usable) >= len(self.design.y):
                raise InputError(
                    "With more columns than rows alpha = 0 has no unique fit. Raise it."
                )
        X, y, weights, offset = self.design.X, self.y, self.weights, self.offset
        if not self.penalty.selects and self.condensable(1):  # A ridge reads X several times.
            y, offset, ones = y if offset is None else y - offset, None, np.ones(len(y))
            X, y, weights, _ = _condensed(
                X, y, ones if weights is None else weights, np.zeros(len(y), int)
            )
        path = self.solve(X, y, alphas=alphas, weights=weights, offset=offset, **grid)
        if not len(path.alphas):
            raise InputError(
                f"The classes are separated at alpha = {alphas[0]:g}, so the coefficients are "
                "infinite. Use a larger alpha, or the lasso with a positive one."
            )
        return PenalizedPath(self, path, path.alphas, path.converged)


@dataclass(frozen=True, eq=False, repr=False)
class PenalizedPath:
    """The solver's path, with its coefficients arranged as the design's columns are."""

    problem: PenalizedProblem
    solved: Path
    alphas: np.ndarray
    converged: np.ndarray  # at each alpha, in any folds too

    def coefficients(self, steps: slice) -> np.ndarray:
        """Return the coefficients of all columns, with a row for each of some steps."""
        path, intercept = self.solved, self.problem.roles.intercept
        full = np.zeros((len(path.alphas[steps]), path.n_columns, *path.coef.shape[2:]))
        full[:, path.columns] = path.coef[steps]
        if intercept is not None:
            full[:, intercept] = path.intercepts[steps] / self.problem.intercept_value
        return full

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of selected columns at each step."""
        forced, nonzero = self.problem.roles.forced, self._penalised_nonzeros()
        return (nonzero.any(axis=2) if self.problem.several else nonzero).sum(axis=1) + len(forced)

    def _penalised_nonzeros(self) -> np.ndarray:
        return (self.solved.coef != 0)[:, ~np.isin(self.solved.columns, self.problem.roles.forced)]

    @cached_property
    def n_params(self) -> np.ndarray:
        """The number of free coefficients at each step, with any intercept."""
        roles = self.problem.roles
        if not self.problem.several:
            return self.sizes + roles.centred
        most = self.solved.coef.shape[2] - 1  # Only differences between classes matter.
        own = np.minimum(self._penalised_nonzeros().sum(axis=2), most).sum(axis=1)
        return own + most * (len(roles.forced) + roles.centred)

    def statistics(self) -> dict[str, np.ndarray]:
        """Return the size, R² and the criteria at each step."""
        null = self.problem.null_deviance
        # The solver computes the loss as a difference from the null model's, so a deviance below
        # 1e-12 of the null deviance is rounding error.
        deviance = np.maximum(2 * self.solved.loss, 1e-12 * null)
        values = {"n_selected": self.sizes, "rsquared": (1 - deviance / null).round(14) + 0.0}
        return values | self.problem.criteria(deviance, self.n_params)


def tune(
    problem: PenalizedProblem,
    alphas: Any,
    method: str,
    rule: str,
    folds: np.ndarray | None,
    n_jobs: int,
) -> tuple[PenalizedPath, Tuning]:
    """Score a path on the `folds`, or without any by the criterion that `method` names."""
    path, curve = _score(problem.follow(alphas), method, folds, n_jobs)
    if alphas is None and len(curve.score) == 100 and curve.best() == 99:
        depth, fall = path.alphas[-1] / path.alphas[0], curve.score[-11] - curve.score[-1]
        # The best score is at the last alpha, so double the path's length. A path that already ends
        # below 1% of its first alpha is extended only if its last ten steps improved the score by
        # 1%. An information criterion is on a log scale, where that is a fall of 0.01.
        if fall > 0.01 * (depth < 0.01) * (1.0 if folds is None else curve.score[-1]):
            longer = problem.follow(n_alphas=199, min_ratio=depth**2)
            path, curve = _score(longer, method, folds, n_jobs)
    error = "Mean squared error" if problem.linear else "Mean deviance"
    label, n_folds = (
        (f"{method.upper()} per observation", 0) if folds is None else (error, int(folds.max()) + 1)
    )
    axes = {"alpha": path.alphas[: len(curve.score)]}
    return path, Tuning(axes, curve, curve.best(rule), label, n_folds)


def _score(
    path: PenalizedPath, method: str, folds: np.ndarray | None, n_jobs: int
) -> tuple[PenalizedPath, Curve]:
    """Return the path, marked where a fold did not converge, and the scores of its first steps."""
    problem, X, y, offset = path.problem, path.problem.design.X, path.problem.y, path.problem.offset
    if folds is None:
        # As a fit nears interpolation log RSS falls without bound, and any criterion follows it.
        crowded = (path.sizes > len(y) / 2) & (len(problem.roles.usable) > 0.9 * len(y))
        reach = max(1, int(crowded.argmax())) if crowded.any() else None
        return path, Curve(path.statistics()[f"{method}_per_obs"][:reach])
    count, weights = (
        folds.max() + 1,
        np.ones(len(y)) if problem.weights is None else problem.weights,
    )
    if problem.linear and offset is not None:
        y, offset = y - offset, None
    if problem.condensable(count):
        X, y, weights, folds = _condensed(X, y, weights, folds)
    score = partial(_score_fold, path, X, y, weights, offset)
    tasks = [folds == k for k in range(count)]
    results = run_tasks(score, tasks, n_jobs=n_jobs, label="Cross-validating", threads=True)
    curve = Curve.from_folds([losses for losses, _ in results], np.bincount(folds, weights))
    if not (reach := len(curve.score)):
        raise InputError(
            f"The classes are separated in a fold at every alpha, so {problem.penalty.name} has "
            "no finite fit. Use penalty='lasso' or 'elastic_net'."
        )
    converged = path.converged.copy()
    converged[:reach] &= np.all([ended[:reach] for _, ended in results], axis=0)
    return replace(path, converged=converged), curve


def _score_fold(
    path: PenalizedPath,
    X: Any,
    y: np.ndarray,
    weights: np.ndarray,
    offset: np.ndarray | None,
    held_out: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    family = path.problem.family
    fit = path.problem.solve(X, y, alphas=path.alphas, weights=weights * ~held_out, offset=offset)
    eta = fit.linear_predictor(X, np.flatnonzero(held_out))
    if offset is not None:
        eta += offset[held_out, None]
    if family == BINOMIAL:
        eta = eta.clip(*family.link([_MARGIN, 1 - _MARGIN]))
    losses = family.deviance(eta.clip(max=300) if family == POISSON else eta, y[held_out, None])
    if path.problem.several:
        losses = losses.clip(*-2 * np.log([1 - _MARGIN, _MARGIN]))
    return weights[held_out] @ losses / weights[held_out].sum(), fit.converged


def _condensed(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Replace each fold by a few rows with its weight, means and covariances.

    Least squares and its held-out error depend on nothing else, so X is read once for all folds.
    """
    parts, totals = [], np.bincount(folds, weights)
    for fold, total in enumerate(totals):
        rows = np.flatnonzero(folds == fold)
        block, share = np.empty((X.shape[1] + 1, len(rows))), weights[rows] / total
        X.T.take(rows, axis=1, out=block[:-1], mode="clip")
        block[-1] = y[rows]
        origin = block[:, :1].copy()
        block -= origin  # a column that is constant stays exactly so
        mean = block @ share[:, None]
        block -= mean
        block *= np.sqrt(share)
        root = _root(block @ block.T)
        parts.append(origin + mean + math.sqrt(root.shape[1]) * np.hstack([root, -root]))
    sizes, both = [part.shape[1] for part in parts], np.hstack(parts)
    folds = np.repeat(np.arange(len(parts)), sizes)
    return both[:-1].T, both[-1], (totals / sizes)[folds], folds


def _root(covariance: np.ndarray) -> np.ndarray:
    """Return a square L with ``L @ L.T`` equal to a semidefinite matrix."""
    sd = np.sqrt(covariance.diagonal())
    unit = np.where(sd > 0, sd, 1.0)
    factor, order, rank, _ = lapack.dpstrf(covariance / unit / unit[:, None], lower=1)
    factor[:, rank:] = 0
    return np.tril(factor)[np.argsort(order)] * sd[:, None]
