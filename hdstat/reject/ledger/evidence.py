"""What the known outcomes and the old decisions say about the rows that were never accepted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from hdstat.reject.card.matrix import CellCodes
from hdstat.reject.card.prior import Layout
from hdstat.reject.card.smoothing import CardProblem, Smooth, smooth
from hdstat.reject.ledger.entries import RU, Entries
from hdstat.reject.partitions.parts import Parts
from hdstat.solvers.families import BINOMIAL

Labels = tuple[np.ndarray, np.ndarray]
# A target returns the labels and weights of the scored rows. A weight of 0 leaves a row out.
Target = Callable[[Any], Labels]

# If the features do not explain the old decisions, the rejects' odds of being bad are assumed to be
# this multiple of the break-even odds.
_ODDS = 3


@dataclass(frozen=True)
class EncodedRows:
    """Entries, of which the first have a row of `X` and of `cells`."""

    entries: Entries
    X: np.ndarray
    cells: CellCodes = field(default_factory=CellCodes, kw_only=True)

    @property
    def scored(self) -> Entries:
        """The rows of `X`."""
        return self.entries[: len(self.X)]

    def score(self, beta: np.ndarray) -> np.ndarray:
        """Return the log-odds, given the coefficients of `X` and then of the cells."""
        return self.cells.score(self.X, beta)

    def effects(self, beta: np.ndarray) -> np.ndarray:
        """Return each binned feature's part of the log-odds, in a column."""
        return self.cells.effects(beta)


@dataclass(frozen=True)
class BadRate:
    """The presumed bad rate of the intents that were never accepted.

    Attributes
    ----------
    extrapolated : float
        What a model of the known outcomes predicts for them.
    trust : float
        From 0 to 1: the correlation of that model's score with a score fitted to the old
        decisions, reduced where rejected customers retry.
    cautious : float
        The rate at three times the break-even odds.
    highest : float
        The upper end of the plausible range.
    """

    extrapolated: float
    trust: float
    cautious: float
    highest: float

    @property
    def rate(self) -> float:
        """The extrapolated rate, moved up towards the cautious rate by the share ``1 - trust``."""
        return self.extrapolated + (1 - self.trust) * max(self.cautious - self.extrapolated, 0)

    def note(self) -> str:
        """State the assumption."""
        return (
            f"The rejects' bad rate is assumed to be {self.rate:.1%}. The known outcomes "
            f"extrapolate to {self.extrapolated:.1%}, and explain the old decisions well enough "
            f"to earn a trust of {self.trust:.2f} out of 1. Only a control group can measure it."
        )


def known_outcomes(rows: EncodedRows) -> Labels:
    """Label the rows of accounts whose outcome is known. Each intent counts once."""
    scored = rows.scored
    return scored.fraud, (scored.segment != RU) / scored.attempts


def old_decisions(rows: EncodedRows) -> Labels:
    """Label the rows that the old system rejected, or would have."""
    return rows.scored.flagged, np.ones(len(rows.X))


def _weight_sums(rows: EncodedRows, target: Target) -> np.ndarray:
    (y, counts), w = target(rows), rows.scored.weight
    return np.array([[np.sum(counts * w**i * y**j) for j in range(3)] for i in (1, 2)])


def _reweighted(rows: EncodedRows, target: Target, scale: float) -> Labels:
    y, counts = target(rows)
    return y, counts * rows.scored.weight * scale


def with_sampling_weights(parts: Parts[Any], target: Target) -> Target:
    """Apply the sampling weights, rescaled to the effective sample size."""
    sums = parts.total(_weight_sums, target)
    mean = sums[0, 1] / (sums[0, 0] or 1)
    spread, noise = sums @ [mean**2, -2 * mean, 1]
    return partial(_reweighted, target=target, scale=spread / noise if noise > 0 else 1.0)


def _problem(rows: EncodedRows, target: Target) -> CardProblem:
    return CardProblem.of(rows.X, rows.cells, *target(rows))


def card_problems(parts: Parts[Any], target: Target) -> Parts[CardProblem]:
    """Label the rows for `smooth`."""
    return parts.map(_problem, target).keep()


def cell_counts(rows: EncodedRows) -> np.ndarray:
    """Return the weighted number of rows in each cell."""
    return rows.cells.totals(rows.X[:, :0], np.ones(len(rows.X)) * rows.scored.weight)


def _score_sums(rows: EncodedRows, betas: np.ndarray) -> np.ndarray:
    scores = np.column_stack([np.ones(len(rows.X)), rows.score(betas)])
    return (scores.T * rows.scored.weight) @ scores


def _score_moments(parts: Parts[Any], *betas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sums = parts.total(_score_sums, np.column_stack(betas))
    sums /= sums[0, 0]
    return sums[0, 1:], sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:])


def card_evidence(
    parts: Parts[Any], layout: Layout, weighted: bool, max_iter: int = 100
) -> tuple[np.ndarray, Smooth]:
    """Fit one scorecard to the old decisions, and another to the known outcomes.

    The score of the first is an extra predictor in the second.
    """
    old, known = (
        with_sampling_weights(parts, target) if weighted else target
        for target in (old_decisions, known_outcomes)
    )
    beta = smooth(card_problems(parts, old), replace(layout, monotone={}), max_iter=max_iter).beta
    (mean,), ((variance,),) = _score_moments(parts, beta)
    prior = layout.prior
    if variance > 1e-4:  # else the old decisions show no pattern
        direction = beta.copy()
        if (at := layout.intercept) is not None:
            direction[at] -= mean / layout.means[at]
        prior = prior.with_direction(direction / np.sqrt(variance))
    return beta, smooth(card_problems(parts, known), layout, prior, max_iter=max_iter)


def _unknown_logits(rows: EncodedRows, beta: np.ndarray) -> np.ndarray:
    scored = rows.scored
    return np.stack([rows.score(beta), scored.weight / scored.attempts])[:, scored.segment == RU]


def unknown_logits(parts: Parts[Any], beta: np.ndarray) -> np.ndarray:
    """Return the log-odds of the RU rows, and their weights."""
    return np.hstack(parts.gather(_unknown_logits, beta))


def shift_to(logits: np.ndarray, weights: np.ndarray, mean: float) -> float:
    """Return the constant that, added to the logits, gives the probabilities this mean."""
    if not len(logits):
        return 0.0
    if not 1e-12 < mean < 1 - 1e-12:
        return np.inf if mean > 0.5 else -np.inf
    ends = BINOMIAL.link(mean) - [logits.max() + 1, logits.min() - 1]
    return optimize.brentq(
        lambda c: weights @ (BINOMIAL.mean(logits + c) - mean), *ends, xtol=1e-13
    )


def _rejections(rows: EncodedRows) -> np.ndarray:
    scored = rows.scored
    unknown = scored.segment == RU
    accounts = unknown / np.bincount(scored.account)[scored.account]
    revealed = scored.rejected & scored.first & ~unknown
    kinds = accounts, scored.rejected, revealed, revealed & scored.fraud
    return np.array([np.sum(marks * scored.weight) for marks in kinds])


def presume(parts: Parts[Any], scores: Sequence[np.ndarray], break_even: float) -> BadRate:
    """Return the assumed bad rate of the RU intents, with its plausible range.

    `scores` holds the coefficients of the model of the old decisions, then those of the model of
    the known outcomes.
    """
    logits, weights = unknown_logits(parts, scores[1])
    cautious = _ODDS * break_even / (1 + (_ODDS - 1) * break_even)
    if not len(logits):
        return BadRate(cautious, 0.0, cautious, cautious)
    cov = _score_moments(parts, *scores)[1]
    agreement = cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]) if cov.diagonal().min() > 1e-9 else 0
    # Where rejected customers can retry, good ones are accepted later, so the RU accounts are worse
    # than their features suggest. Retrials therefore lower the trust.
    accounts, rejected, revealed, revealed_bad = parts.total(_rejections)
    trust = np.clip(agreement, 0, 1) * accounts / rejected
    bad, intents = weights @ BINOMIAL.mean(logits), weights.sum()
    # The upper limit is set for all rejected intents. Subtracting those known to be bad gives the
    # limit for RU.
    overall = (bad + revealed_bad) / (intents + revealed)
    most = max(2 * overall / (1 + overall), cautious) * (intents + revealed) - revealed_bad
    highest = np.clip(most / intents, max(cautious, bad / intents), 1)
    return BadRate(float(bad / intents), float(trust), cautious, float(highest))
