"""From scores to decisions: the cut-offs, how they are set, and what they earn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from hdstat.reject.fitting.batch import Batch
from hdstat.reject.ledger.calibration import Calibration
from hdstat.reject.ledger.entries import RU
from hdstat.reject.ledger.evaluation import tally, unit_values, units
from hdstat.reject.partitions.parts import Parts, largest

# A cut-off lies this far below its row's score, so that no order of summation moves that row.
_SLACK = 1e-9
ANY_LOSS = 1e-300  # "above zero", so that a free purchase is accepted


@dataclass(frozen=True)
class CutoffRule:
    """Frozen cut-offs.

    A row's first value is its first score, or with a `margin` its expected loss. It is rejected
    from `reject_at` and accepted under `accept_below`. In between, its second score rejects from
    `second_at`.
    """

    reject_at: float = math.inf
    accept_below: float = math.inf
    second_at: float = math.inf
    margin: float | None = None

    def first_value(self, scores: np.ndarray, amount: np.ndarray) -> np.ndarray:
        """Return what `reject_at` applies to."""
        if self.margin is None:
            return scores[:, 0]
        return amount * (special.expit(scores[:, 0]) - self.margin)

    def apply(self, scores: np.ndarray, amount: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mark the rows to reject, and those that the second score decides."""
        value = self.first_value(scores, amount)
        band = (value >= self.accept_below) & (value < self.reject_at)
        return np.where(band, scores[:, -1] >= self.second_at, value >= self.reject_at), band


@dataclass(frozen=True)
class Policy:
    """Coefficients, in a column for each score, and the rule that reads the scores."""

    beta: np.ndarray
    rule: CutoffRule

    def reject(self, batch: Batch) -> np.ndarray:
        """Decide every entry of a batch."""
        decided = self.rule.apply(batch.X @ self.beta, batch.scored.amount)[0]
        return np.r_[decided, np.zeros(len(batch.entries) - len(decided), dtype=bool)]

    def risk(self, batch: Batch) -> np.ndarray:
        """Rank the scored rows in the order in which a rising rejection rate would take them."""
        scores = batch.X @ self.beta
        value = self.rule.first_value(scores, batch.scored.amount)
        if scores.shape[1] == 1:
            return value
        zone = (value >= self.rule.reject_at).astype(int) + (value >= self.rule.accept_below)
        return 4 * zone + np.arctan(np.where(zone == 1, scores[:, 1], value))


def judge(batch: Batch, policy: Policy) -> np.ndarray:
    """Return the `tally` of a policy's decisions."""
    return tally(batch.entries, policy.reject(batch))


def quota(share: float, count: int) -> int:
    """Return the number of rows that make up a share."""
    return math.floor(share * count + 0.5 + 1e-9)


def _first_values(batch: Batch, policy: Policy) -> np.ndarray:
    rows = batch.scored
    return policy.rule.first_value(batch.X @ policy.beta[:, :1], rows.amount)[rows.first]


def _just_below(values: np.ndarray, relative: bool = False) -> list[float]:
    size = np.maximum(np.abs(np.nan_to_num(values, posinf=0, neginf=0)), 0 if relative else 1)
    return (values - _SLACK * size).tolist()


def cutoffs(batches: Parts[Batch], policy: Policy, counts: Sequence[int]) -> list[float]:
    """Return the cut-offs on the first value that reject these numbers of first attempts."""
    found = largest(batches.map(_first_values, policy), lambda _: counts)
    return _just_below(found, relative=policy.rule.margin is not None)


def cut_once(batches: Parts[Batch], policy: Policy, count: int) -> Policy:
    """Set a one-score policy to reject `count` first attempts, and any that tie with the last."""
    (cutoff,) = cutoffs(batches, policy, [count])
    if policy.rule.margin is not None and cutoff == 0:  # every amount of zero would tie
        cutoff = ANY_LOSS
    return Policy(policy.beta, CutoffRule(cutoff, cutoff, margin=policy.rule.margin))


def cut_band(batches: Parts[Batch], beta: np.ndarray, count: int, p2: float) -> CutoffRule:
    """Set the first stage to reject `count` first attempts and accept the share `p2`."""
    values = batches.map(_first_values, Policy(beta[:, None], CutoffRule()))
    top, bottom = _just_below(largest(values, lambda n: [count, n - quota(p2, n) + (p2 == 0)]))
    return CutoffRule(top, min(bottom, top))


def _band_values(batch: Batch, policy: Policy) -> np.ndarray:
    """Return the second scores that compete for the quota, and infinity for each row ahead."""
    scores = (batch.X @ policy.beta)[batch.scored.first]
    values = np.where(scores[:, 0] >= policy.rule.reject_at, np.inf, scores[:, 1])
    return values[scores[:, 0] >= policy.rule.accept_below]


def cut_second(batches: Parts[Batch], policy: Policy, count: int) -> Policy:
    """Set the second stage to bring the rejected first attempts up to `count`."""
    (cutoff,) = _just_below(largest(batches.map(_band_values, policy), lambda _: [count]))
    return Policy(policy.beta, replace(policy.rule, second_at=cutoff))


def _first_risks(batch: Batch, policy: Policy) -> np.ndarray:
    return policy.risk(batch)[batch.scored.first]


def _losses(
    batch: Batch, policy: Policy, cuts: np.ndarray, margin: float, calibration: Calibration
) -> np.ndarray:
    """Total value, good intents, frauds and first attempts by the first cut that rejects them."""
    entries, level = batch.entries, np.full(len(batch.entries), len(cuts))
    level[: len(batch.X)] = np.searchsorted(-cuts, -policy.risk(batch))
    unit, lead = units(entries)
    last = np.zeros(len(lead), dtype=level.dtype)
    np.maximum.at(last, unit, level)
    unknown = entries.segment == RU
    measures = [
        unit_values(entries, margin, calibration),
        entries.good + calibration.r * unknown,
        entries.fraud + calibration.s * unknown,
    ]
    totals = [np.bincount(last, values[lead], len(cuts) + 1) for values in measures]
    return np.array([*totals, np.bincount(level, entries.first, len(cuts) + 1)])


def curve(
    batches: Parts[Batch],
    policy: Policy,
    counts: Sequence[int],
    margin: float,
    calibration: Calibration,
) -> dict[str, np.ndarray]:
    """Evaluate the policy's ranking when it rejects each of the ascending `counts`."""
    cuts = np.array(_just_below(largest(batches.map(_first_risks, policy), lambda _: counts), True))
    value, good, bad, firsts = batches.total(_losses, policy, cuts, margin, calibration).cumsum(1)
    return {
        "reject_rate": firsts[:-1] / firsts[-1],
        "npv": value[-1] - value[:-1],
        "fp": good[:-1],
        "fn": bad[-1] - bad[:-1],
        "frauds_caught": bad[:-1] / (bad[-1] or 1),
    }
