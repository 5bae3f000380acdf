"""Fits over a grid of penalties, and the criteria that choose among them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hdstat.core.checks import check_count, check_flag, check_number
from hdstat.core.errors import InputError
from hdstat.core.progress import progress
from hdstat.core.resampling import run_tasks
from hdstat.core.tuning import Curve, Tuning
from hdstat.covariance.glasso.refit import refit
from hdstat.covariance.glasso.solver import GlassoSolution, solve
from hdstat.covariance.matrices import sample_covariance

_NO_REFIT = (
    "EBIC's search ended early, at alpha={:.3g}, because some columns are almost copies of others. "
    "Drop those, or use alpha='cv'."
)


@dataclass(frozen=True)
class GlassoSettings:
    """The options that are the same for all penalties of a path."""

    penalize_diagonal: bool
    standardize: bool
    tol: float
    max_iter: int
    gamma: float

    def __post_init__(self) -> None:
        check_flag("penalize_diagonal", self.penalize_diagonal)
        check_flag("standardize", self.standardize)
        check_number("tol", self.tol, 0, 1, strict=True)
        check_count("max_iter", self.max_iter)
        check_number("gamma", self.gamma, 0)

    def scaled(self, S: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrix that is penalised, and the columns' units in it."""
        if not self.standardize:
            return S, np.ones(len(S))
        sd = np.sqrt(np.where(S.diagonal() > 0, S.diagonal(), 1))
        return S / np.outer(sd, sd), sd

    def walk(self, S: np.ndarray, alphas: Iterable[float]) -> Iterator[GlassoSolution]:
        """Solve for falling penalties, each from the solution before."""
        found = None
        for alpha in alphas:
            found = solve(S, alpha, self.penalize_diagonal, found, self.tol, self.max_iter)
            yield found

    def rough(self) -> GlassoSettings:
        """Loosen the tolerance to what a comparison of penalties needs."""
        return replace(self, tol=max(self.tol, 1e-9))


@dataclass(frozen=True)
class GraphLikelihood:
    """The normal likelihood of `nobs` rows, whose columns were divided by `sd` for the fit."""

    nobs: int
    sd: np.ndarray

    def llf(self, loss: float) -> float:
        """Return the log-likelihood of a precision C, from ``-log det C + tr(C S)``."""
        constant = len(self.sd) * math.log(2 * math.pi) + 2 * float(np.log(self.sd).sum())
        return -self.nobs / 2 * (loss + constant)

    def ebic(self, found: GlassoSolution, gamma: float) -> float:
        """Return the extended BIC of the refitted graph, which is infinite if there is none."""
        n, p, edges = self.nobs, len(self.sd), found.n_edges
        tol = max(0.1, edges / 1000) / n
        best = None if too_dense(found, n) else refit(found.S, found.precision, tol)
        llf = self.llf(math.inf if best is None else best[1])
        return -2 * llf + (2 * p + edges) * math.log(n) + 4 * gamma * edges * math.log(p)


def too_dense(found: GlassoSolution, nobs: int | None) -> bool:
    """Tell whether the rows are so few that the graph's likelihood has no meaningful maximum."""
    n, p = nobs or math.inf, len(found.S)
    return n <= p and found.n_edges > max(n * p / 8, p)


def search_ebic(
    S: np.ndarray,
    likelihood: GraphLikelihood,
    grid: list[float],
    settings: GlassoSettings,
    automatic: bool,
) -> tuple[Tuning, list[int], str]:
    """Return the search, each graph's number of edges, and the reason if it failed midway."""
    ebic: list[float] = []
    edges, failure, before = [], "", np.empty(0, dtype=bool)
    # Once EBIC is this far above its minimum, a denser graph could win only by explaining about an
    # eighth more of every variance.
    hopeless = len(S) * likelihood.nobs / 8
    for found in progress(settings.rough().walk(S, grid), "EBIC", len(grid)):
        lost = bool(ebic) and ebic[-1] - min(ebic) > hopeless
        # Penalties that give one graph tie exactly, so that rounding cannot choose among them.
        graph = found.precision != 0
        same, before = np.array_equal(graph, before), graph
        ebic.append(ebic[-1] if same else likelihood.ebic(found, settings.gamma))
        edges.append(found.n_edges)
        if ebic[-1] == math.inf:  # denser graphs would fare no better
            expected = lost or too_dense(found, likelihood.nobs)
            failure = "" if expected else _NO_REFIT.format(found.rho)
            break
        if automatic and lost and ebic[-1] > ebic[-2]:
            break
    if min(ebic) == math.inf:
        raise InputError("Each of alphas leaves too many edges for EBIC. Add larger ones.")
    curve = Curve(np.array(ebic))
    return Tuning({"alpha": grid[: len(ebic)]}, curve, curve.best(), "EBIC"), edges, failure


def search_cv(
    X: np.ndarray, folds: np.ndarray, grid: list[float], settings: GlassoSettings, n_jobs: int
) -> Tuning:
    """Judge each penalty by the likelihood of held-out rows."""
    sizes = np.bincount(folds)
    if len(X) < 4 or len(X) - sizes.max() < 2 or grid[-1] == 0:
        raise InputError(
            "Cross-validation needs 4 or more rows, 2 outside each fold, and alphas above 0."
        )
    task = partial(_held_out_losses, X, grid, settings.rough())
    held = [folds == fold for fold in range(len(sizes))]
    curve = Curve.from_folds(run_tasks(task, held, n_jobs=n_jobs, label="Cross-validating"), sizes)
    return Tuning({"alpha": grid}, curve, curve.best(), "Cross-validated loss", len(sizes))


def _held_out_losses(
    X: np.ndarray, grid: list[float], settings: GlassoSettings, held: np.ndarray
) -> np.ndarray:
    """Return minus twice the mean log-likelihood of the `held` rows, up to a constant."""
    # A column that varies only in the held rows has no scale here, so all rows give the units.
    sd = settings.scaled(sample_covariance(X))[1]
    train, test = X[~held] / sd, (X[held] - X[~held].mean(axis=0)) / sd
    S, scatter = sample_covariance(train), test.T @ test / len(test)
    np.fill_diagonal(S, np.where(S.diagonal() > 0, S.diagonal(), scatter.diagonal()))
    return np.array([found.loss(scatter) for found in settings.walk(S, grid)])
