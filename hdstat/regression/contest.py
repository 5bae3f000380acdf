"""Whether FGMM's sparse fit predicts as well as the lasso on the columns that were not vetoed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hdstat.core.tuning import assign_folds
from hdstat.regression.gmm.search import entry_price, search_part
from hdstat.regression.problem import SparseProblem
from hdstat.regression.roles import standardize
from hdstat.regression.tuning import PenalizedProblem, tune
from hdstat.solvers.penalties import lasso

SLACK, N_FOLDS = 1.03, 10


@dataclass(frozen=True, eq=False, repr=False)
class Contest:
    """The two cross-validated errors, and the sparsest lasso that is nearly as good as the best."""

    problem: PenalizedProblem  # without the vetoed columns
    search_error: float
    lasso_error: float  # the least at any alpha
    alpha_error: float  # that at `alpha`
    alpha: float
    coef: np.ndarray
    support: np.ndarray
    beats_chance: bool  # whether the best lasso beats the null model by the search's `entry_price`

    @property
    def lasso_wins(self) -> bool:
        """Whether the lasso predicts clearly better than both the null model and the search."""
        return self.beats_chance and self.search_error > SLACK * self.lasso_error


def _search_error(problem: SparseProblem, folds: np.ndarray, max_iter: int) -> float:
    """Cross-validate the search without its moment checks."""
    roles, y, total = problem.roles, problem.y, 0.0
    columns = problem.design.X.T[roles.usable]
    room = np.empty(columns.size)  # Allocating for each fold would take longer than its search.
    for fold in range(folds.max() + 1):
        held, n_forced = folds == fold, len(roles.forced)
        rows = np.flatnonzero(~held)
        part = room[: len(columns) * len(rows)].reshape(len(columns), -1)
        columns.take(rows, axis=1, out=part, mode="clip")
        Z, center, scale = standardize(part.T, roles.centred, out=part.T)
        response, level, _ = standardize(y[~held, None], roles.centred)
        support = search_part(Z, response[:, 0], n_forced, None, max_iter).support
        beta = np.linalg.lstsq(Z[:, support], y[~held] - level)[0] / scale[support]
        error = y[held] - level - (columns[support][:, held].T - center[support]) @ beta
        total += error @ error
    return total / len(y)


def contest(problem: SparseProblem, vetoed: np.ndarray, seed: int, max_iter: int) -> Contest | None:
    """Cross-validate both methods in the same folds, if there is a column to select."""
    roles = replace(problem.roles, candidates=np.setdiff1d(problem.roles.candidates, vetoed))
    if not len(roles.candidates):
        return None
    rival = PenalizedProblem(problem.design, roles, penalty=lasso(), standardize=True, tol=1e-5)
    folds = assign_folds(problem.order, N_FOLDS, seed)
    path, tuning = tune(rival, None, "cv", "min", folds, 1)
    least = float(tuning.curve.score.min())
    step = int(np.argmax(tuning.curve.score <= SLACK * least))
    coef = path.coefficients(slice(step, step + 1))[0]
    support = np.union1d(roles.candidates[coef[roles.candidates] != 0], roles.forced)
    own = _search_error(rival, folds, max_iter)
    scores, alpha = tuning.curve.score, float(path.alphas[step])
    gained = scores[0] > least * np.exp(entry_price(len(folds), len(roles.candidates)) / len(folds))
    return Contest(rival, own, least, float(scores[step]), alpha, coef, support, bool(gained))
