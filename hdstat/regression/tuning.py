"""Choose a point on a penalised path, by cross-validation or by an information criterion."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import lapack

from hdstat.core.resampling import run_tasks
from hdstat.solvers.path import Path

_CLAMP = math.log(1e5 - 1)  # glmnet scores probabilities within [1e-5, 1 - 1e-5]


@dataclass(frozen=True)
class Curve:
    """A score at the first alphas of a path, the smaller the better.

    Attributes
    ----------
    score : ndarray
    se : ndarray or None
        Its standard error across folds.
    converged : ndarray
        Whether every fit behind each score converged.
    """

    score: np.ndarray
    se: np.ndarray | None
    converged: np.ndarray

    def best(self, rule: str = "min") -> int:
        """Return the least score's place; under "1se", the first within a standard error of it."""
        least = int(self.score.argmin())
        slack = self.se[least] if rule == "1se" and self.se is not None else 0.0
        return int(np.argmax(self.score <= self.score[least] + slack))

    def still_falling(self, gain: float) -> bool:
        """Tell whether the best alpha is the last, with over this `gain` in the last ten steps."""
        if len(self.score) < 11 or self.best() < len(self.score) - 1:
            return False
        unit = 1.0 if self.se is None else self.score[-1]  # a criterion is on a log scale
        return bool(self.score[-11] - self.score[-1] > gain * unit)


def deviances(y: np.ndarray, eta: np.ndarray, binomial: bool) -> np.ndarray:
    """Return each row's squared error, or minus twice its log-likelihood."""
    return 2 * np.logaddexp(0, (1 - 2 * y) * eta) if binomial else (y - eta) ** 2


def criteria(
    deviance: np.ndarray | float, n_params: np.ndarray | int, n: int, p: int, binomial: bool
) -> dict[str, np.ndarray]:
    """Return AIC, BIC and RIC per observation, from a mean of `deviances`."""
    fit = deviance if binomial else np.log(deviance)
    return {name: np.add(fit, cost * n_params / n) for name, cost in parameter_costs(n, p).items()}


def parameter_costs(n: int, p: int) -> dict[str, float]:
    """Return what each criterion charges for a parameter. RIC is Foster and George's (1994)."""
    return {"aic": 2.0, "bic": math.log(n), "ric": 2 * math.log(max(p, 1))}


def _score_fold(
    solve: Callable[..., Path],
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    binomial: bool,
    held_out: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    path = solve(X, y, weights=weights * ~held_out)
    eta = path.linear_predictor(X, np.flatnonzero(held_out))
    losses = deviances(y[held_out, None], eta.clip(-_CLAMP, _CLAMP) if binomial else eta, binomial)
    return weights[held_out] @ losses / weights[held_out].sum(), path.converged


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
    """Return L, of at least one column, with ``L @ L.T`` equal to a semidefinite matrix."""
    sd = np.sqrt(covariance.diagonal())
    unit = np.where(sd > 0, sd, 1.0)
    factor, order, rank, _ = lapack.dpstrf(covariance / unit / unit[:, None], lower=1)
    return np.tril(factor)[np.argsort(order), : max(rank, 1)] * sd[:, None]


def cross_validate(
    solve: Callable[..., Path],
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    binomial: bool,
    folds: np.ndarray,
    n_jobs: int,
) -> Curve:
    """Score ``solve(X, y, weights=)`` on each fold, as far as the shortest fold's path goes."""
    count = folds.max() + 1
    if not binomial and len(y) > 4 * count * (X.shape[1] + 1):
        X, y, weights, folds = _condensed(X, y, weights, folds)
    tasks = [folds == fold for fold in range(count)]
    score = partial(_score_fold, solve, X, y, weights, binomial)
    results = run_tasks(score, tasks, n_jobs=n_jobs, label="Cross-validating", threads=True)
    reach = min(len(errors) for errors, _ in results)
    errors, converged = (np.array([part[i][:reach] for part in results]) for i in range(2))
    shares = np.bincount(folds, weights) / weights.sum()
    mean = shares @ errors
    se = np.sqrt(shares @ (errors - mean) ** 2 / (len(tasks) - 1))
    return Curve(mean, se, np.asarray(converged.all(axis=0)))
