"""The records of a fitted reject model and of its logistic stages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_number
from hdstat.core.errors import InputError, warn
from hdstat.core.results import FitRecord
from hdstat.reject.cells import BinnedTerm
from hdstat.reject.fitting import cards, methods
from hdstat.reject.fitting.batch import Batch
from hdstat.reject.fitting.held_out import HeldOutPolicies, Learner, Splitter
from hdstat.reject.fitting.logistic import Stage, clustered_cov
from hdstat.reject.fitting.rule import Policy
from hdstat.reject.fitting.training import TrainingSet
from hdstat.reject.fitting.tuning import Tuned
from hdstat.reject.ledger.calibration import Calibration
from hdstat.reject.ledger.evaluation import Evaluation, tally
from hdstat.reject.ledger.evidence import BadRate
from hdstat.reject.ledger.ledger import Ledger
from hdstat.reject.ledger.prices import Prices
from hdstat.reject.scorecard.export import Exporter
from hdstat.reject.scorecard.scorer import Scorer


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class StageRecord(FitRecord):
    """One logistic `stage`. If its labels were imputed, `imputer` is the stage that gave them."""

    training: TrainingSet
    stage: Stage
    imputer: Stage | None = None
    bad_rate: BadRate | None = None

    @cached_property
    def reported(self) -> tuple[list[int], list[str]]:
        """The places and names of the design's coefficients, then of the merged cells'."""
        names, layout = self.training.names, self.training.layout
        at, cells = cards.reported(layout, self.stage.beta) if layout else ([], [])
        return [*range(len(names)), *at], [*names, *cells]

    @cached_property
    def cov(self) -> np.ndarray:
        """The covariance of the `reported` coefficients, clustered by account."""
        data = self.training
        if data.layout:
            stages, at = (self.stage, self.imputer or self.stage), self.reported[0]
            accounts = "account" in data.ledger.roles.columns
            return cards.card_cov(data.batches, data.layout, *stages, accounts)[np.ix_(at, at)]
        if self.imputer is None:
            return clustered_cov(data.batches, self.stage)
        gamma = 1 - self.bad_rate.rate if self.bad_rate else data.calibration.gamma
        return methods.expected_loss_cov(data.batches, self.imputer, self.stage, gamma)


def _tally(batch: Batch, policy: Policy, prices: Prices) -> np.ndarray:
    return tally(batch.entries, policy.reject(batch)[None], prices)[0]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RejectRecord(FitRecord):
    """A `fit` and its `stages`. The two-stage model's `settings` are its weight, p1 and p2.

    The `learner` repeats the whole fit in each fold of the `splitter`.
    """

    training: TrainingSet
    fit: methods.PolicyFit
    stages: list[StageRecord]
    title: str
    splitter: Splitter
    learner: Learner
    settings: Sequence[float] = ()
    tuned: Tuned | None = None

    @property
    def calibrated(self) -> bool:
        """Whether the score is the log-odds of being bad."""
        return self.fit.policy.rule.margin is not None

    @cached_property
    def in_sample(self) -> Evaluation:
        """The adjusted NPV of the model's own decisions on the rows that it was fitted to."""
        data = self.training
        totals = data.batches.total(_tally, self.fit.policy, data.prices)
        return Evaluation(totals, data.prices, data.given_calibration or data.ledger.calibrate())

    @cached_property
    def _folds(self) -> HeldOutPolicies:
        return HeldOutPolicies.learn(self.splitter, {self.title: self.learner})

    @property
    def can_hold_out(self) -> bool:
        """Whether every fold leaves both classes to learn from."""
        return bool(self._folds.names)

    @property
    def held_out(self) -> HeldOutPolicies:
        """The policies that were fitted without each fold in turn."""
        if not self.can_hold_out:
            raise InputError(
                "Too few accounts are bad, or good, to hold any out. The fit's in_sample has its "
                "figures on the fitted rows."
            )
        return self._folds

    @cached_property
    def evaluation(self) -> Evaluation:
        """What the cross-validated decisions would have earned."""
        if not self.can_hold_out:
            warn("Too few accounts are bad, or good, to hold any out, so the NPV is in sample.")
            return self.in_sample
        return self.held_out.own_evaluations()[0]

    def evaluate_on(self, ledger: Ledger, prices: Prices, flat: Calibration | None) -> Evaluation:
        """Carry out `Ledger.evaluate` for the ledger that this model was fitted to."""
        data = self.training
        if prices == data.prices and flat is None and data.given_calibration is None:
            return self.evaluation
        return self.held_out.evaluations(ledger, prices, flat, None)[0]

    @cached_property
    def binned(self) -> list[BinnedTerm]:
        """The merged features that have any effect."""
        layout, beta, found = self.training.layout, self.fit.policy.beta, []
        if layout:
            merged = cards.merged_features(layout, beta)
            for (cells, rows, place), (_, _, counts) in zip(merged, layout.features, strict=True):
                if np.abs(beta[rows]).max() > 1e-12:
                    found.append(BinnedTerm(cells, beta[rows], np.bincount(place, counts)))
        return found

    @cached_property
    def exporter(self) -> Exporter:
        """The fit as a scorecard's terms."""
        beta, rule = self.fit.policy.beta[: len(self.training.names)], self.fit.policy.rule
        stakes = rule.margin, rule.loss
        return Exporter(self.training, Policy(beta, rule), self.title, self.binned, *stakes)

    @cached_property
    def column_scorer(self) -> Scorer:
        """A scorer that takes the design's columns as its numbers, which suits any formula."""
        return self.exporter.column_scorer()

    @cached_property
    def scorer(self) -> Scorer:
        """The faster scorer of the exported terms if all can be exported, else `column_scorer`."""
        if self.training.design.formula is None or self.exporter.unsupported:
            return self.column_scorer
        return Scorer(self.exporter.document())

    def profit_curve(self, rates: Any = None) -> pd.DataFrame:
        """Build the table of `RejectResults.profit_curve`."""
        data = self.training
        if rates is None:
            usual = max(self.in_sample.reject_rate, data.ledger.reject_rate, 0.01)
            rates = np.linspace(0, min(2.5 * usual, 1), 51)
        shares = np.unique([check_number("rates", v, 0, 1) for v in np.ravel(rates).tolist()])
        everyone, *found = self.held_out.at_rates([0, *shares]).own_evaluations()
        table = {k: [getattr(e, k) for e in found] for k in ("reject_rate", "npv", "fp", "fn")}
        table["frauds_caught"] = [1 - item.fn / (everyone.fn or 1) for item in found]
        return pd.DataFrame(table, pd.Index(shares, name="rate"))

    def __getstate__(self) -> dict[str, Any]:
        # A stored fit drops the ledger's other columns, which the valuation reads.
        data = self.training
        kept = {*data.columns, *data.ledger.roles.columns.values()}
        if not kept.issuperset(map(str, data.ledger.data.columns)) and self.can_hold_out:
            return vars(self) | {"evaluation": self.evaluation}
        return vars(self)
