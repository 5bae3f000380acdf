"""Every method, cross-validated by account at one rejection rate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_number
from hdstat.core.errors import InputError, listing, warn
from hdstat.core.resampling import run_tasks
from hdstat.reject import methods, tuning
from hdstat.reject.batch import Batch, Evidence
from hdstat.reject.book import draw
from hdstat.reject.calibration import Calibration
from hdstat.reject.evaluation import Evaluation, ranking
from hdstat.reject.logistic import OneClassError
from hdstat.reject.methods import BASELINES, Fit, Task
from hdstat.reject.parts import Parts
from hdstat.reject.rule import Policy, Rule, judge
from hdstat.selection import estimation

if TYPE_CHECKING:
    from hdstat.reject.ledger_model import RejectModel

METHODS = ("expected-loss", "two-stage", *BASELINES, "heckman", "bivariate-probit")

_HECKMAN_STEPS = 30


def heckman_policy(batch: Batch, method: str) -> Policy:
    """Score by a selection model's outcome index, with the same columns in both equations."""
    rejected, p = batch.scored.rejected, batch.X.shape[1]
    y = batch.scored.fraud[~rejected].astype(float)
    if not (rejected.any() and 0 < y.sum() < len(y)):
        raise OneClassError("no rejected rows, or accepted rows of one class")
    data = estimation.Sample.of(y, batch.X[~rejected], batch.X, ~rejected)
    a = estimation.selection_probit(data).beta
    if method == "heckman":
        theta = estimation.two_step(data, a).theta
    else:
        start = estimation.starting_point(data, a, None)[0]
        theta = estimation.maximum_likelihood(data, "probit", start, _HECKMAN_STEPS).beta
    return Policy(theta[p : 2 * p, None], Rule())


@dataclass(frozen=True)
class _Contest:
    sample: Batch
    folds: np.ndarray
    names: Sequence[str]
    evidence: Evidence
    rate: float
    margin: float
    calibration: Calibration
    seed: int

    def _task(self, batch: Batch) -> Task:
        return Task(Parts([batch]), batch.X.shape[1], self.rate)

    def _tuned(self, train: Batch) -> tuple[float, ...]:
        held = draw(train.key, "validation", self.seed) < tuning.VALIDATION
        encoded = self.evidence.without(train, held)
        split = tuning.Split.of(encoded, held, self.rate, self.margin, self.calibration)
        return tuning.tune(split, tuning.grid_axes([None] * 3, "coarse", self.rate), "grid").best

    def _policy(self, name: str, train: Batch, test: Batch) -> Policy:
        task, p1, p2 = self._task(train), 1.0, 0.0
        if name == "two-stage":
            weight, p1, p2 = self._tuned(train)
            fit = methods.two_stage(task, weight, p1, p2)
        elif name == "expected-loss":
            fit = methods.expected_loss(task, self.margin, self.calibration.gamma)
        elif name in BASELINES:
            fit = methods.baseline(task, name)
        else:
            fit = Fit(heckman_policy(train, name), [])
        return methods.recut(fit, self._task(test), p1, p2).policy

    def __call__(self, fold: int) -> dict[str, np.ndarray]:
        held = self.folds == fold
        encoded = self.evidence.without(self.sample, held)
        train, test = encoded.take(~held), encoded.take(held)
        found = {}
        for name in self.names:
            try:
                found[name] = judge(test, self._policy(name, train, test))
            except OneClassError:
                continue
        return found


def leaderboard(
    model: RejectModel,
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
    settings = model._task(1).rate, model.margin, model.calibration, seed
    contest = _Contest(sample, folds, names, model._evidence(model.exog_names), *settings)
    found = run_tasks(contest, range(n_folds), n_jobs=n_jobs, label="Leaderboard")
    done = [name for name in names if all(name in fold for fold in found)]
    if not done:
        raise InputError("No method could be fitted in every fold: the ledger has too few frauds.")
    if len(done) < len(names):
        lost = listing([name for name in names if name not in done], 8)
        warn(f"Left out, because a fold had only one class to fit: {lost}.")
    totals = {name: np.sum([fold[name] for fold in found], axis=0) for name in done}
    scores = {k: Evaluation(v, model.margin, model.calibration) for k, v in totals.items()}
    best_first = dict(sorted(scores.items(), key=lambda item: -item[1].npv))
    return ranking(best_first, alpha, n_boot, seed, n_jobs)
