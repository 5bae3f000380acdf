"""The ways to learn from a ledger. They differ in the labels and weights that rejects get."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from hdstat.core.results import FitRecord
from hdstat.reject.card.prior import Layout
from hdstat.reject.card.smoothing import smooth
from hdstat.reject.fitting import rule
from hdstat.reject.fitting.batch import Batch
from hdstat.reject.fitting.cards import card_stage
from hdstat.reject.fitting.logistic import (
    OneClassError,
    Stage,
    account_totals,
    bread,
    cluster_meat,
    clustered_cov,
    count_classes,
    fit_stage,
    residuals,
)
from hdstat.reject.fitting.rule import CutoffRule, Policy, quota
from hdstat.reject.ledger import evidence
from hdstat.reject.ledger.entries import AB, AG, RU
from hdstat.reject.ledger.evidence import BadRate, Labels, Target
from hdstat.reject.ledger.prices import Prices
from hdstat.reject.partitions.parts import Parts
from hdstat.solvers import newton
from hdstat.solvers.families import BINOMIAL

BASELINES = ("accepted", "rejects-as-bad", "augmentation", "extrapolation")

_LEAST_ACCEPTANCE = 0.01
_BANDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_REFIT_ROUNDS = 3
_OVERSHOOT = 1.1


def _first_attempts(batch: Batch) -> float:
    return np.sum(batch.entries.first * batch.entries.weight).item()


@dataclass(frozen=True)
class FittingTask:
    """Rows to learn from, with `p` ordinary columns, and the share of first attempts to reject.

    A `layout` describes any binned features.
    """

    batches: Parts[Batch]
    p: int
    rate: float
    max_iter: int = 100
    layout: Layout | None = None
    weighted: bool = False

    @cached_property
    def first_attempts(self) -> float:
        """The number of first attempts, including those below the minimum amount.

        It is an int without sampling weights, and else their total as a float.
        """
        return self.batches.total(_first_attempts)

    def _sampled(self, target: Target) -> Target:
        return evidence.with_sampling_weights(self.batches, target) if self.weighted else target

    def fit(self, target: Target, after: Stage | None = None) -> Stage:
        """Fit one logistic model. With binned features, start from the stage `after`, if given."""
        target = self._sampled(target)
        if self.layout is None:
            return fit_stage(self.batches, target, self.p, self.max_iter)
        counts = count_classes(self.batches, target)
        fit = partial(smooth, evidence.card_problems(self.batches, target), max_iter=self.max_iter)
        if after and after.smooth:
            found = fit(self.layout, after.smooth.prior, start=after.smooth.u, rounds=_REFIT_ROUNDS)
        else:
            found = fit(self.layout)
        return card_stage(self.batches, target, self.layout, found, counts)

    def weigh_evidence(self, prices: Prices | None) -> tuple[Stage, BadRate | None]:
        """Fit the known outcomes and, given `prices`, choose the rejects' assumed bad rate."""
        old = None
        if self.layout is None:
            known = self.fit(_observed)
            with suppress(OneClassError):
                old = self.fit(evidence.old_decisions).beta if prices else None
        else:
            target = self._sampled(evidence.known_outcomes)
            counts = count_classes(self.batches, target)
            old, fit = evidence.card_evidence(
                self.batches, self.layout, self.weighted, self.max_iter
            )
            known = card_stage(self.batches, target, self.layout, fit, counts)
        if prices is None:
            return known, None
        scores = np.zeros(len(known.beta)) if old is None else old, known.unmerged
        return known, evidence.presume(self.batches, scores, prices.break_even)

    def cut(self, beta: np.ndarray, prices: Prices | None = None) -> Policy:
        """Set the cut-off of a single score, or with `prices` of its expected loss."""
        blank = CutoffRule(margin=prices.margin, loss=prices.loss) if prices else CutoffRule()
        count = quota(self.rate, self.first_attempts)
        return rule.cut_once(self.batches, Policy(beta[:, None], blank), count)

    def band(self, beta: np.ndarray, p1: float, p2: float) -> CutoffRule:
        """Set the cut-offs of a first stage."""
        return rule.cut_band(self.batches, beta, quota(p1 * self.rate, self.first_attempts), p2)

    def cut_twice(self, first: np.ndarray, second: np.ndarray, band: CutoffRule) -> Policy:
        """Set the cut-off of a second stage."""
        policy = Policy(np.column_stack([first, second]), band)
        return rule.cut_second(self.batches, policy, quota(self.rate, self.first_attempts))


@dataclass(frozen=True)
class PolicyFit:
    """A policy, the `stages` that give its scores, and any preliminary fits, as `steps`."""

    policy: Policy
    stages: list[Stage]
    steps: list[Stage] = field(default_factory=list)
    warning: str = ""
    bad_rate: BadRate | None = None

    @property
    def record(self) -> FitRecord:
        """The record of a fit that failed, or else of the first stage."""
        records = [stage.record for stage in (*self.stages, *self.steps)]
        return next((record for record in records if not record.converged), records[0])

    def fallbacks(self) -> list[str]:
        """Say where the fit departed from what was asked."""
        names = ["The first stage", "The second stage"] if self.stages[1:] else ["The model"]
        names += ["Its preliminary model"] * len(self.steps)
        found = [
            f"{name} was fitted with a ridge penalty, because {stage.fallback}."
            for name, stage in zip(names, [*self.stages, *self.steps], strict=True)
            if stage.fallback
        ]
        remedy = ["Use fewer terms, merge rare levels, or encode them with woe()."] * bool(found)
        return [*found, *remedy, *filter(None, [self.warning])]


def _stage_one(batch: Batch, weight: float) -> Labels:
    rows = batch.scored
    return ~rows.good, np.where(rows.segment == AB, weight, 1.0)


def _stage_two(batch: Batch, beta: np.ndarray, band: CutoffRule) -> Labels:
    rows = batch.scored
    inside = band.apply(batch.score(beta[:, None]), rows.amount)[1]
    return rows.fraud, inside & ((rows.segment == AG) | (rows.segment == AB))


def _rejected(batch: Batch, policy: Policy) -> float:
    return np.sum((policy.reject(batch) & batch.entries.first) * batch.entries.weight).item()


def _too_many_ties(task: FittingTask, policy: Policy) -> bool:
    """Tell whether ties in the second score reject many more rows than one stage would."""
    alone = task.batches.total(_rejected, task.cut(policy.beta[:, 0]))
    return task.batches.total(_rejected, policy) > _OVERSHOOT * alone


def two_stage(task: FittingTask, weight: float, p1: float, p2: float) -> PolicyFit:
    """Fit the two-stage model at given settings."""
    first = task.fit(partial(_stage_one, weight=weight))
    if p1 == 1:
        return PolicyFit(task.cut(first.beta), [first])
    band = task.band(first.beta, p1, p2)
    try:
        second = task.fit(partial(_stage_two, beta=first.beta, band=band))
    except OneClassError as error:
        fault = str(error)
    else:
        policy = task.cut_twice(first.beta, second.beta, band)
        if not (task.layout and _too_many_ties(task, policy)):
            return PolicyFit(policy, [first, second])
        fault = "too few different scores to meet the reject rate"
    warning = f"The second stage would have {fault}, so the first stage decides alone."
    return PolicyFit(task.cut(first.beta), [first], warning=warning)


def _observed(batch: Batch) -> Labels:
    return batch.scored.fraud, batch.scored.segment != RU


def _imputed(batch: Batch, beta: np.ndarray, shift: float) -> Labels:
    rows = batch.scored
    guess = BINOMIAL.mean(batch.score(beta) + shift)
    return np.where(rows.segment == RU, guess, rows.fraud), 1 / rows.attempts


def expected_loss(
    task: FittingTask, prices: Prices, gamma: float | None, free: bool = False
) -> PolicyFit:
    """Fit the expected-loss model. If `free`, it rejects every row with an expected loss.

    Without `gamma`, the good share of RU intents comes from `evidence.presume`.
    """
    observed, presumed = task.weigh_evidence(prices if gamma is None else None)
    beta, rate = observed.unmerged, presumed.rate if presumed else 1 - (gamma or 0)
    logits, weights = evidence.unknown_logits(task.batches, beta)
    shift = evidence.shift_to(logits, weights, rate)
    final = task.fit(partial(_imputed, beta=beta, shift=shift), after=observed)
    any_loss = CutoffRule(rule.ANY_LOSS, rule.ANY_LOSS, margin=prices.margin, loss=prices.loss)
    policy = Policy(final.beta[:, None], any_loss) if free else task.cut(final.beta, prices)
    return PolicyFit(policy, [final], [observed], bad_rate=presumed)


def _label_spread(batch: Batch, final: Stage) -> np.ndarray:
    """Return the derivatives of the final estimating equations through the imputed labels.

    They are taken in the imputation model's coefficients and in the shift of its log-odds.
    """
    y, weights = final.target(batch)
    unknown = batch.scored.segment == RU
    X = np.column_stack([batch.X[unknown], np.ones(unknown.sum())])
    return newton.gram(X, (weights * y * (1 - y))[unknown])


def _stacked_meat(
    batch: Batch, observed: Stage, final: Stage, gamma: float, carry: np.ndarray, lift: np.ndarray
) -> np.ndarray:
    y, weights = final.target(batch)
    excess = np.where(batch.scored.segment == RU, weights * (y - (1 - gamma)), 0)
    totals = account_totals(batch, residuals(batch, final), residuals(batch, observed), excess)
    scores = (a[:, :-1] + b[:, :-1] @ carry.T - c[:, -1:] * lift for a, b, c in totals)
    return cluster_meat(scores, len(lift))


def expected_loss_cov(
    batches: Parts[Batch], observed: Stage, final: Stage, gamma: float
) -> np.ndarray:
    """Return a clustered covariance that allows for the imputed labels being estimates."""
    spread = batches.total(_label_spread, final)
    lift = spread[:-1, -1] / (spread[-1, -1] or 1)
    carry = (spread[:-1, :-1] - np.outer(lift, spread[:-1, -1])) @ bread(batches, observed)[0]
    meat = batches.total(_stacked_meat, observed, final, gamma, carry, lift)
    return clustered_cov(batches, final, meat)


def _accepted(batch: Batch) -> Labels:
    return batch.scored.fraud, ~batch.scored.rejected


def _rejects_as_bad(batch: Batch) -> Labels:
    return batch.scored.fraud | batch.scored.rejected, np.ones(len(batch.X))


def _acceptance(batch: Batch) -> Labels:
    return ~batch.scored.rejected, np.ones(len(batch.X))


def _augmented(batch: Batch, beta: np.ndarray) -> Labels:
    y, accepted = _accepted(batch)
    return y, accepted / np.maximum(BINOMIAL.mean(batch.score(beta)), _LEAST_ACCEPTANCE)


def _extrapolated(batch: Batch, beta: np.ndarray, steps: Labels | None) -> Labels:
    """Label rejects by a step function of their score, or without one by their probability."""
    score, rows = batch.score(beta), batch.scored
    guess = steps[1][np.searchsorted(steps[0], score, "right")] if steps else BINOMIAL.mean(score)
    return np.where(rows.rejected, guess, rows.fraud), np.ones(len(score))


def _band_counts(batch: Batch, beta: np.ndarray, edges: np.ndarray) -> np.ndarray:
    y, accepted = _accepted(batch)
    band = np.searchsorted(edges, batch.score(beta), "right")
    return np.array(
        [
            np.bincount(band, w * batch.scored.weight, len(edges) + 1)
            for w in (accepted & y, accepted)
        ]
    )


def _label_steps(
    task: FittingTask, beta: np.ndarray, labels: str, inflation: float
) -> Labels | None:
    if labels == "fractional":
        return None
    if labels == "hard":
        return np.array([task.cut(beta).rule.reject_at]), np.array([0.0, 1.0])
    counts = [quota(share, task.first_attempts) for share in _BANDS[::-1]]
    edges = np.array(rule.cutoffs(task.batches, Policy(beta[:, None], CutoffRule()), counts))
    bad, seen = task.batches.total(_band_counts, beta, edges)
    # A band in which nothing was ever accepted counts as fraud.
    return edges, np.where(seen > 0, np.minimum(inflation * bad / (seen + (seen == 0)), 1), 1)


def baseline(
    task: FittingTask, method: str, labels: str = "hard", inflation: float = 2.0
) -> PolicyFit:
    """Fit one of the classical comparators."""
    target: Target = _rejects_as_bad if method == "rejects-as-bad" else _accepted
    steps = []
    if method == "augmentation":
        try:
            free = task.layout and replace(task.layout, monotone={})
            steps = [replace(task, layout=free).fit(_acceptance)]
            target = partial(_augmented, beta=steps[0].beta)
        except OneClassError:  # nothing was rejected, so every weight is 1
            pass
    elif method == "extrapolation":
        steps = [task.fit(_accepted)]
        guide = _label_steps(task, steps[0].beta, labels, inflation)
        target = partial(_extrapolated, beta=steps[0].beta, steps=guide)
    final = task.fit(target)
    return PolicyFit(task.cut(final.beta), [final], steps)
