"""From scores to decisions: the cut-offs, how they are set, and what they earn."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import special

from hdstat.reject.fitting.batch import Batch
from hdstat.reject.partitions.parts import Parts, largest

# A cut-off lies this far below the score of the last rejected row, so that rounding error cannot
# change that row's decision.
_SLACK = 1e-9
# This cut-off is just above zero, so that a purchase with an amount of zero is accepted.
ANY_LOSS = 1e-300

_NO_COLUMNS: Mapping[str, np.ndarray] = MappingProxyType({})


@dataclass(frozen=True)
class CutoffRule:
    """The cut-offs that turn scores into decisions.

    A row's *first value* is its first score or, if there is a `margin`, its expected loss. The row
    is rejected if that value is at least `reject_at`, and accepted if it is under `accept_below`.
    In between, it is rejected if its second score is at least `second_at`. The `margin` and the
    `loss` are numbers, or the names of columns.
    """

    reject_at: float = math.inf
    accept_below: float = math.inf
    second_at: float = math.inf
    margin: float | str | None = None
    loss: float | str | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that give a margin or a loss for each row."""
        return [share for share in (self.margin, self.loss) if isinstance(share, str)]

    def columns_of(self, batch: Batch) -> dict[Any, Any]:
        """Return the values of those `columns` in a batch."""
        return {self.margin: batch.scored.margin, self.loss: batch.scored.loss}

    def first_value(
        self, scores: np.ndarray, amount: np.ndarray, columns: Mapping[str, Any] = _NO_COLUMNS
    ) -> np.ndarray:
        """Return what `reject_at` applies to."""
        if self.margin is None:
            return scores[:, 0]
        shares: list[Any] = [
            columns[v] if isinstance(v, str) else v for v in (self.margin, self.loss)
        ]
        spread = 1 if self.loss is None else sum(shares)
        return amount * (special.expit(scores[:, 0]) * spread - shares[0])

    def apply(
        self, scores: np.ndarray, amount: np.ndarray, columns: Mapping[str, Any] = _NO_COLUMNS
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mark the rows to reject, and those that the second score decides."""
        value = self.first_value(scores, amount, columns)
        band = (value >= self.accept_below) & (value < self.reject_at)
        return np.where(band, scores[:, -1] >= self.second_at, value >= self.reject_at), band


@dataclass(frozen=True)
class Policy:
    """Coefficients, in a column for each score, and the rule that reads the scores."""

    beta: np.ndarray
    rule: CutoffRule

    def reject(self, batch: Batch) -> np.ndarray:
        """Decide every entry of a batch."""
        rule, scores = self.rule, batch.score(self.beta)
        return _with_screened(
            batch, rule.apply(scores, batch.scored.amount, rule.columns_of(batch))[0]
        )

    def risk(self, batch: Batch) -> np.ndarray:
        """Rank the scored rows in the order in which a rising rejection rate would take them."""
        scores = batch.score(self.beta)
        value = self.rule.first_value(scores, batch.scored.amount, self.rule.columns_of(batch))
        if scores.shape[1] == 1:
            return value
        zone = (value >= self.rule.reject_at).astype(int) + (value >= self.rule.accept_below)
        return 4 * zone + np.arctan(np.where(zone == 1, scores[:, 1], value))


@dataclass(frozen=True)
class Ranking:
    """Rejects the rows whose `risk` under a `model`, such as a `Policy`, reaches a cut-off."""

    model: Any
    cutoff: float

    def reject(self, batch: Batch) -> np.ndarray:
        """Decide every entry of a batch."""
        return _with_screened(batch, self.model.risk(batch) >= self.cutoff)


def _with_screened(batch: Batch, decided: np.ndarray) -> np.ndarray:
    return np.r_[decided, np.zeros(len(batch.entries) - len(decided), dtype=bool)]


def quota(share: float, count: float) -> float:
    """Return `share` times `count`, rounded unless `count` is a float (a total of weights)."""
    return share * count if isinstance(count, float) else math.floor(share * count + 0.5 + 1e-9)


def _firsts(batch: Batch, values: np.ndarray, among: Any = True) -> tuple[np.ndarray, Any]:
    rows = batch.scored
    keep = rows.first & among
    return values[keep], None if rows.weights is None else rows.weights[keep]


def _largest(
    pairs: Parts[Any], weighted: bool, ranks: Callable[[Any], Sequence[Any]]
) -> np.ndarray:
    """Return the k-th largest value for each k in `ranks`. With weights, k is a total weight."""
    if not weighted:
        return largest(pairs.map(itemgetter(0)), ranks)
    values, weights = np.hstack(pairs.gather(np.array))
    order = np.argsort(-values)
    # A row counts if at least half of its weight fits, which matches the rounding of counts.
    middles = np.cumsum(weights[order]) - weights[order] / 2
    wanted, total = np.array(ranks(float(weights.sum()))), weights.sum()
    found = np.r_[np.inf, values[order]][np.searchsorted(middles, wanted * (1 + 1e-12))]
    return np.where(wanted > total * (1 + 1e-9), -np.inf, found)


def _first_values(batch: Batch, policy: Policy) -> tuple[np.ndarray, Any]:
    rule, scores = policy.rule, batch.score(policy.beta[:, :1])
    return _firsts(batch, rule.first_value(scores, batch.scored.amount, rule.columns_of(batch)))


def _just_below(values: np.ndarray, relative: bool = False) -> list[float]:
    size = np.maximum(np.abs(np.nan_to_num(values, posinf=0, neginf=0)), 0 if relative else 1)
    return (values - _SLACK * size).tolist()


def cutoffs(batches: Parts[Batch], policy: Policy, counts: Sequence[float]) -> list[float]:
    """Return the cut-offs on the first value that reject these numbers of first attempts."""
    found = _largest(
        batches.map(_first_values, policy), isinstance(counts[0], float), lambda _: counts
    )
    return _just_below(found, relative=policy.rule.margin is not None)


def cut_once(batches: Parts[Batch], policy: Policy, count: float) -> Policy:
    """Set a one-score policy to reject `count` first attempts, and any that tie with the last."""
    (cutoff,) = cutoffs(batches, policy, [count])
    if policy.rule.margin is not None and cutoff == 0:  # every amount of zero would tie
        cutoff = ANY_LOSS
    return Policy(policy.beta, replace(policy.rule, reject_at=cutoff, accept_below=cutoff))


def cut_band(batches: Parts[Batch], beta: np.ndarray, count: float, p2: float) -> CutoffRule:
    """Set the first stage to reject `count` first attempts and accept the share `p2`."""
    values = batches.map(_first_values, Policy(beta[:, None], CutoffRule()))
    weighted = isinstance(count, float)
    ends = _largest(values, weighted, lambda n: [count, n - quota(p2, n) if p2 else 2 * n + 1])
    top, bottom = _just_below(ends)
    return CutoffRule(top, min(bottom, top))


def _band_values(batch: Batch, policy: Policy) -> tuple[np.ndarray, Any]:
    """Return the second scores inside the band, and infinity for rows that stage 1 rejects."""
    scores = batch.score(policy.beta)
    values = np.where(scores[:, 0] >= policy.rule.reject_at, np.inf, scores[:, 1])
    return _firsts(batch, values, scores[:, 0] >= policy.rule.accept_below)


def cut_second(batches: Parts[Batch], policy: Policy, count: float) -> Policy:
    """Set the second stage to bring the rejected first attempts up to `count`."""
    values = batches.map(_band_values, policy)
    (cutoff,) = _just_below(_largest(values, isinstance(count, float), lambda _: [count]))
    return Policy(policy.beta, replace(policy.rule, second_at=cutoff))


def _first_risks(batch: Batch, model: Any) -> tuple[np.ndarray, Any]:
    return _firsts(batch, model.risk(batch))


def rankings(batches: Parts[Batch], model: Any, counts: Sequence[float]) -> list[Ranking]:
    """Return for each count the rule that rejects that many of the riskiest first attempts."""
    risks = batches.map(_first_risks, model)
    cuts = _largest(risks, isinstance(counts[0], float), lambda _: counts)
    return [Ranking(model, cutoff) for cutoff in _just_below(cuts, True)]
