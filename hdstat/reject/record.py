"""The records of a fitted reject model and of its logistic stages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_number
from hdstat.core.results import FitRecord
from hdstat.reject.fitting import methods, rule
from hdstat.reject.fitting.logistic import Stage, clustered_cov
from hdstat.reject.fitting.training import TrainingSet
from hdstat.reject.fitting.tuning import Tuned
from hdstat.reject.ledger.evaluation import Evaluation
from hdstat.reject.scorecard.export import Exporter
from hdstat.reject.scorecard.scorer import Scorer


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class StageRecord(FitRecord):
    """One logistic `stage`. If its labels were imputed, `imputer` is the stage that gave them."""

    training: TrainingSet
    stage: Stage
    imputer: Stage | None = None

    @cached_property
    def cov(self) -> np.ndarray:
        """The coefficients' covariance, clustered by account."""
        batches, gamma = self.training.batches, self.training.calibration.gamma
        if self.imputer is None:
            return clustered_cov(batches, self.stage)
        return methods.expected_loss_cov(batches, self.imputer, self.stage, gamma)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RejectRecord(FitRecord):
    """A `fit` and its `stages`. The two-stage model's `settings` are its weight, p1 and p2."""

    training: TrainingSet
    fit: methods.PolicyFit
    stages: list[StageRecord]
    title: str
    settings: Sequence[float] = ()
    tuned: Tuned | None = None

    @cached_property
    def evaluation(self) -> Evaluation:
        """What the decisions would have earned on the fitted rows."""
        totals = self.training.batches.total(rule.judge, self.fit.policy)
        return Evaluation(totals, self.training.margin, self.training.calibration)

    @cached_property
    def exporter(self) -> Exporter:
        """The fit as a scorecard's terms."""
        return Exporter(self.training, self.fit.policy, self.title)

    @cached_property
    def column_scorer(self) -> Scorer:
        """A scorer that takes the design's columns as its numbers, which suits any formula."""
        return self.exporter.column_scorer()

    @cached_property
    def scorer(self) -> Scorer:
        """A scorer of the exported terms, which is quicker, if they are all of the formula."""
        if self.training.design.formula is None or self.exporter.unsupported:
            return self.column_scorer
        return Scorer(self.exporter.document())

    def profit_curve(self, rates: Any = None) -> pd.DataFrame:
        """Build the table of `RejectResults.profit_curve`."""
        data = self.training
        if rates is None:
            usual = max(self.evaluation.reject_rate, data.ledger.reject_rate, 0.01)
            rates = np.linspace(0, min(2.5 * usual, 1), 51)
        shares = np.unique([check_number("rates", v, 0, 1) for v in np.ravel(rates).tolist()])
        base = data.task(free=True).first_attempts
        counts = [rule.quota(share, base) for share in shares]
        found = rule.curve(data.batches, self.fit.policy, counts, data.margin, data.calibration)
        return pd.DataFrame(found, pd.Index(shares, name="rate"))
