"""Every method, cross-validated by account at one rejection rate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_number
from hdstat.core.errors import InputError, listing, warn
from hdstat.core.resampling import run_tasks
from hdstat.reject.fitting import methods, tuning
from hdstat.reject.fitting.batch import Batch
from hdstat.reject.fitting.logistic import OneClassError
from hdstat.reject.fitting.methods import BASELINES, FittingTask, PolicyFit
from hdstat.reject.fitting.rule import CutoffRule, Policy, judge
from hdstat.reject.fitting.training import TrainingSet
from hdstat.reject.ledger.entries import draw
from hdstat.reject.ledger.evaluation import Evaluation, ranking
from hdstat.reject.partitions.parts import Parts
from hdstat.selection import estimation

METHODS = ("expected-loss", "two-stage", *BASELINES, "heckman", "bivariate-probit")

_HECKMAN_STEPS = 30


def heckman_policy(batch: Batch, method: str) -> Policy:
    """Score by a selection model's outcome index, with the same columns in both equations."""
    rejected, p = batch.scored.rejected, batch.X.shape[1]
    y = batch.scored.fraud[~rejected].astype(float)
    if not (rejected.any() and 0 < y.sum() < len(y)):
        raise OneClassError("no rejected rows, or accepted rows of one class")
    data = estimation.SelectionSample.of(y, batch.X[~rejected], batch.X, ~rejected)
    a = estimation.selection_probit(data).beta
    if method == "heckman":
        theta = estimation.two_step(data, a).theta
    else:
        start = estimation.starting_point(data, a, None)[0]
        theta = estimation.maximum_likelihood(data, "probit", start, _HECKMAN_STEPS).beta
    return Policy(theta[p : 2 * p, None], CutoffRule())


@dataclass(frozen=True)
class _Contest:
    training: TrainingSet
    sample: Batch
    folds: np.ndarray
    names: Sequence[str]
    seed: int

    def _task(self, batch: Batch) -> FittingTask:
        return FittingTask(Parts([batch]), batch.X.shape[1], self.training.reject_rate)

    def _tuned(self, train: Batch) -> tuple[float, ...]:
        held = draw(train.key, "validation", self.seed) < tuning.VALIDATION
        axes = tuning.grid_axes([None] * 3, "coarse", self.training.reject_rate)
        return tuning.tune([tuning.HeldOut.of(self.training, train, held)], axes, "grid").best

    def _policy(self, name: str, train: Batch, test: Batch) -> Policy:
        task, p1, p2 = self._task(train), 1.0, 0.0
        if name == "two-stage":
            weight, p1, p2 = self._tuned(train)
            fit = methods.two_stage(task, weight, p1, p2)
        elif name == "expected-loss":
            fit = methods.expected_loss(task, self.training.margin, self.training.calibration.gamma)
        elif name in BASELINES:
            fit = methods.baseline(task, name)
        else:
            fit = PolicyFit(heckman_policy(train, name), [])
        return methods.recut(fit, self._task(test), p1, p2).policy

    def __call__(self, fold: int) -> dict[str, np.ndarray]:
        held = self.folds == fold
        encoded = self.training.evidence.without(self.sample, held)
        train, test = encoded.take(~held), encoded.take(held)
        found = {}
        for name in self.names:
            try:
                found[name] = judge(test, self._policy(name, train, test))
            except OneClassError:
                continue
        return found


def leaderboard(
    training: TrainingSet,
    sample: Batch,
    names: Any,
    alpha: float,
    n_folds: int,
    n_boot: int,
    seed: int,
    n_jobs: int,
) -> pd.DataFrame:
    """Build the table of `RejectModel.leaderboard`."""
    names = METHODS if names is None else [names] if isinstance(names, str) else names
    names = list(dict.fromkeys(check_choice("methods", name, METHODS) for name in names))
    if not names:
        raise InputError(f"methods is empty. Choose from {listing(METHODS, 8)}.")
    check_number("alpha", alpha, 0, 1, strict=True)
    check_count("n_boot", n_boot, 2, 100_000)
    folds = (draw(sample.key, "folds", seed) * check_count("n_folds", n_folds, 2, 100)).astype(int)
    training.task()  # refuses a ledger without a rejection rate
    contest = _Contest(training, sample, folds, names, seed)
    found = run_tasks(contest, range(n_folds), n_jobs=n_jobs, label="Leaderboard")
    done = [name for name in names if all(name in fold for fold in found)]
    if not done:
        raise InputError("No method could be fitted in every fold: the ledger has too few frauds.")
    if len(done) < len(names):
        lost = listing([name for name in names if name not in done], 8)
        warn(f"Left out, because a fold had only one class to fit: {lost}.")
    totals = {name: np.sum([fold[name] for fold in found], axis=0) for name in done}
    scores = {k: Evaluation(v, training.margin, training.calibration) for k, v in totals.items()}
    best_first = dict(sorted(scores.items(), key=lambda item: -item[1].npv))
    return ranking(best_first, alpha, n_boot, seed, n_jobs)
