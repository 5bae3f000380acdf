"""Choose a point on a penalised path, by cross-validation or by an information criterion."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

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

    @property
    def still_falling(self) -> bool:
        """Whether the best alpha is the last, with a gain of over 1% in the last ten steps."""
        if len(self.score) < 11 or self.best() < len(self.score) - 1:
            return False
        unit = 1.0 if self.se is None else self.score[-1]  # a criterion is on a log scale
        return bool(self.score[-11] - self.score[-1] > 0.01 * unit)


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
    tasks = [folds == fold for fold in range(folds.max() + 1)]
    score = partial(_score_fold, solve, X, y, weights, binomial)
    results = run_tasks(score, tasks, n_jobs=n_jobs, label="Cross-validating")
    reach = min(len(errors) for errors, _ in results)
    errors, converged = (np.array([part[i][:reach] for part in results]) for i in range(2))
    shares = np.bincount(folds, weights) / weights.sum()
    mean = shares @ errors
    se = np.sqrt(shares @ (errors - mean) ** 2 / (len(tasks) - 1))
    return Curve(mean, se, np.asarray(converged.all(axis=0)))
