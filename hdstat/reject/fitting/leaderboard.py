"""Each method as a learner for cross-validation, and the table that compares them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_number
from hdstat.core.data.columns import as_predictor
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing, warn
from hdstat.reject.fitting import methods, rule, tuning
from hdstat.reject.fitting.batch import Batch
from hdstat.reject.fitting.cards import condensed
from hdstat.reject.fitting.held_out import HeldOutPolicies, Learner, LedgerFold, Splitter
from hdstat.reject.fitting.logistic import OneClassError, count_classes
from hdstat.reject.fitting.methods import BASELINES
from hdstat.reject.fitting.rule import CutoffRule, Policy
from hdstat.reject.fitting.training import TrainingSet
from hdstat.reject.ledger.entries import draw
from hdstat.reject.ledger.evaluation import ranking
from hdstat.reject.ledger.evidence import known_outcomes
from hdstat.reject.ledger.prices import Prices
from hdstat.selection import estimation

METHODS = ("expected-loss", "two-stage", *BASELINES, "heckman", "bivariate-probit")

_HECKMAN_STEPS = 30


def learn_expected_loss(fold: LedgerFold, free: bool = False) -> Policy:
    """Fit the expected-loss model, estimating the rejects' bad rate from the training rows."""
    data = fold.training
    fit = methods.expected_loss(fold.train, data.prices, data.known_gamma, free=True)
    return fit.policy if free else fold.test.cut(fit.policy.beta[:, 0], data.prices)


def learn_two_stage(
    fold: LedgerFold,
    axes: Sequence[np.ndarray] | None = None,
    search: str = "grid",
    validation: float = tuning.VALIDATION,
) -> Policy:
    """Tune and fit the two-stage model."""
    axes = axes or tuning.grid_axes([None] * 3, "coarse", fold.training.reject_rate)
    train, settings = fold.train.batches.items[0], tuple(float(axis[0]) for axis in axes)
    if any(len(axis) > 1 for axis in axes):
        held = draw(train.key, "validation", fold.seed) < validation
        settings = tuning.tune([tuning.HeldOut.of(fold.training, train, held)], axes, search).best
    first, *second = methods.two_stage(fold.train, *settings).policy.beta.T
    if not second:
        return fold.test.cut(first)
    return fold.test.cut_twice(first, second[0], fold.test.band(first, *settings[1:]))


def learn_baseline(fold: LedgerFold, settings: Sequence[Any]) -> Policy:
    """Fit a classical comparator."""
    return fold.test.cut(methods.baseline(fold.train, *settings).policy.beta[:, 0])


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


def _learn_heckman(fold: LedgerFold, method: str) -> Policy:
    batch = fold.train.batches.items[0].unweighted()[0]
    back = np.eye(batch.X.shape[1])
    if fold.train.layout:
        batch, back = condensed(batch, fold.train.fit(known_outcomes).beta)
    return fold.test.cut(back @ heckman_policy(batch, method).beta[:, 0])


@dataclass(frozen=True)
class _Challenger:
    """A classifier, and the `columns` of the ledger's data that it reads beside the design."""

    estimator: Any
    columns: pd.DataFrame
    names: list[str] | None  # of the design's columns, unless the estimator reads raw data
    prices: Prices

    def features(self, batch: Batch) -> Any:
        own = self.columns.iloc[batch.scored.row].reset_index(drop=True)
        if self.names is None:
            return own
        written = pd.DataFrame(batch.X, columns=self.names).drop(
            columns="Intercept", errors="ignore"
        )
        # Some libraries refuse the brackets in the names of terms.
        return np.hstack([written.to_numpy(float), own.to_numpy(float)])

    def risk(self, batch: Batch) -> np.ndarray:
        if not len(batch.X):
            return np.empty(0)
        if not hasattr(self.estimator, "predict_proba"):
            return self.estimator.decision_function(self.features(batch))
        chance, rows = self.estimator.predict_proba(self.features(batch))[:, 1], batch.scored
        return -rows.amount * self.prices.gain(rows, chance)


def _numeric_features(training: TrainingSet) -> pd.DataFrame:
    """Impute missing numbers by the median and flag them, and turn factors into indicators."""
    table, found = Table(training.ledger.data), []
    for cells in training.layout.cells if training.layout else ():
        if not cells.numeric:
            found += list(cells.codes(table.array(cells.column)) == np.arange(cells.size)[:, None])
        elif not (gaps := np.isnan(values := as_predictor(table.column(cells.column), ""))).all():
            found += [np.where(gaps, np.nanmedian(values), values), *[gaps] * bool(gaps.any())]
    return pd.DataFrame(dict(enumerate(found)), pd.RangeIndex(len(table)))


def _raw_features(training: TrainingSet) -> pd.DataFrame:
    table = Table(training.ledger.data)
    return pd.DataFrame({name: table.array(name) for name in training.columns})


def _reads_raw_data(estimator: Any) -> bool:
    from sklearn.compose import ColumnTransformer

    return isinstance(getattr(estimator, "steps", [(None, None)])[0][1], ColumnTransformer)


def _learn_challenger(fold: LedgerFold, blank: _Challenger) -> Any:
    from sklearn.base import clone

    training, challenger = fold.training, replace(blank, estimator=clone(blank.estimator))
    train = fold.train.batches.items[0].unweighted()[0]
    train = train.take(train.entries.good | train.entries.fraud)
    count_classes(training.task_of(train).batches, known_outcomes)
    challenger.estimator.fit(challenger.features(train), train.scored.fraud.astype(int))
    count = rule.quota(training.reject_rate, fold.test.first_attempts)
    return rule.rankings(fold.test.batches, challenger, [count])[0]


def _learners(training: TrainingSet, names: Any, challengers: Any) -> dict[str, Learner]:
    known: dict[str, Learner] = {"expected-loss": learn_expected_loss, "two-stage": learn_two_stage}
    known |= {name: partial(learn_baseline, settings=[name]) for name in BASELINES}
    known |= {name: partial(_learn_heckman, method=name) for name in METHODS[-2:]}
    names = METHODS if names is None else [names] if isinstance(names, str) else names
    found = {name: known[name] for name in (check_choice("methods", n, METHODS) for n in names)}
    if not isinstance(challengers, Mapping | None):
        raise InputError("challengers must be a dict of names and scikit-learn classifiers.")
    read = cache(lambda raw: (_raw_features if raw else _numeric_features)(training))
    for name, estimator in (challengers or {}).items():
        if name in found or name == "current system":
            raise InputError(f"The leaderboard already has a row {name!r}. Rename the challenger.")
        if not any(hasattr(estimator, method) for method in ("predict_proba", "decision_function")):
            raise InputError(f"The challenger {name!r} has no predict_proba or decision_function.")
        if training.batches.lazy:
            raise InputError("Challengers need a ledger in memory. Build one of a sample of rows.")
        raw = _reads_raw_data(estimator)
        blank = _Challenger(estimator, read(raw), None if raw else training.names, training.prices)
        found[name] = partial(_learn_challenger, blank=blank)
    if not found:
        raise InputError(f"methods is empty. Choose from {listing(METHODS, 8)}.")
    return found


def leaderboard(
    splitter: Splitter, names: Any, challengers: Any, alpha: float, n_boot: int, n_jobs: int
) -> pd.DataFrame:
    """Build the table of `RejectModel.leaderboard`."""
    learners = _learners(splitter.training, names, challengers)
    check_number("alpha", alpha, 0, 1, strict=True)
    check_count("n_boot", n_boot, 2, 100_000)
    check_count("n_folds", splitter.n_folds, 2, 100)
    splitter.training.task()  # refuses a ledger without a rejection rate
    found = HeldOutPolicies.learn(splitter, learners, n_jobs)
    if not found.names:
        raise InputError("No method could be fitted in every fold: the ledger has too few frauds.")
    if lost := [name for name in learners if name not in found.names]:
        warn(f"Left out, because a fold had only one class to fit: {listing(lost, 8)}.")
    scores = zip(found.names, found.own_evaluations(), strict=True)
    best_first = dict(sorted(scores, key=lambda item: -item[1].npv))
    return ranking(best_first, alpha, n_boot, splitter.seed, n_jobs)
