"""Estimate the profit of decisions from each reject's probability of being bad.

With a control group the estimate is doubly robust. Without one it covers a range of bad rates.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from hdstat.core.data.labels import dense_codes
from hdstat.reject.card.smoothing import Smooth
from hdstat.reject.ledger import evidence
from hdstat.reject.ledger.calibration import INTENTS, ROWS, solve
from hdstat.reject.ledger.entries import BUCKETS, MIXED, RU, draw
from hdstat.reject.ledger.judge import Decisions, Judge, JudgedRows, in_thirds
from hdstat.reject.ledger.prices import Prices
from hdstat.reject.partitions.parts import Parts

_GRID = np.arange(21) / 20


@dataclass(frozen=True)
class Assumption:
    """Where the rejects' bad rate comes from.

    Attributes
    ----------
    rates : tuple of float
        The rate of the estimate, then any others that the intervals allow for.
    control : float
        The old system's rejected first attempts for each flagged row of the control group, or 0.
    """

    rates: tuple[float, ...]
    note: str
    control: float = 0.0


def assume(
    sample: JudgedRows,
    judge: Judge,
    census: np.ndarray,
    counts: np.ndarray,
    prices: Prices,
    stated: float | None,
) -> Assumption:
    """Choose the rejects' bad rate: as `stated`, from the control group, or from a model.

    `census` holds weighted totals, and `counts` unweighted ones.
    """
    if stated is not None:
        return Assumption((stated,), f"The rejects' bad rate is taken as stated, {stated:.1%}.")
    if rows := counts[ROWS, :MIXED, 1, 1].sum():
        rejected, flagged = census[INTENTS, :MIXED, :, 1].sum(axis=0)
        good, bad, *_ = solve(census, None)[0]
        note = (
            f"The control group's {rows:,.0f} flagged rows put the rejects' bad rate at "
            f"{bad / (good + bad):.1%}, and correct each reject's value."
        )
        return Assumption((bad / (good + bad),), note, rejected / flagged)
    found = evidence.presume(Parts([sample]), (judge.old, judge.known.beta), prices.break_even)
    return Assumption((found.rate, found.extrapolated, found.highest), found.note())


@dataclass(frozen=True, eq=False)
class Valuation:
    """What one policy earns.

    Attributes
    ----------
    npv : ndarray
        At each of the assumption's rates.
    noise : ndarray
        A row for each of those rates. The squared distance between two policies' rows is the
        variance of the difference in their `npv`.
    curve : ndarray
        Rising bad rates, and the NPV at each.
    unknown : ndarray
        The count, amount, value and expected bads of the RU intents accepted, and rejected.
    """

    assumption: Assumption
    npv: np.ndarray
    noise: np.ndarray
    curve: np.ndarray
    unknown: np.ndarray

    def at(self, rates: np.ndarray) -> np.ndarray:
        """Return the NPV at other bad rates."""
        return np.interp(rates, *self.curve)

    def interval(self, other: Valuation | None, alpha: float) -> list[float]:
        """Return the estimate, standard error and limits of the NPV, less that of any `other`."""
        gap, noise = self.npv, self.noise
        if other is not None:
            width = max(noise.shape[1], other.noise.shape[1])
            mine, theirs = (
                np.pad(v, [(0, 0), (0, width - v.shape[1])]) for v in (noise, other.noise)
            )
            gap, noise = gap - other.npv, mine - theirs
        se = np.linalg.norm(noise, axis=1)
        # The true value can be near only one end of a range, so one-sided critical values suffice
        # (Imbens and Manski, 2004).
        reach = -special.ndtri(alpha if len(gap) > 1 else alpha / 2) * se
        return [gap[0], se[0], (gap - reach).min(), (gap + reach).max()]


@dataclass(frozen=True)
class _Risks:
    """Each fold's coefficients, and the shifts in log-odds that match given bad rates.

    `shifts` match the assumption's rates, and `control_shift` the rate in the control group.
    """

    betas: np.ndarray
    shifts: np.ndarray
    control_shift: float
    assumption: Assumption


def _logits(rows: JudgedRows, betas: np.ndarray) -> np.ndarray:
    return rows.score(betas)[np.arange(len(rows.X)), rows.fold % betas.shape[1]]


def _corrections(rows: JudgedRows, logits: np.ndarray, risks: _Risks, prices: Prices) -> np.ndarray:
    """Return the doubly robust correction to the profit of each flagged first attempt."""
    entries = rows.entries
    guess = prices.gain(entries, special.expit(logits + risks.control_shift))
    surprise = prices.gain(entries, entries.fraud) - guess
    # The control group's residuals represent all rejects. The residuals of rejects with a known
    # outcome are subtracted, because their profit is already counted.
    found = np.where(entries.control, risks.assumption.control * surprise, -surprise)
    booked = prices.gain(entries, special.expit(logits + risks.shifts[0]))
    found = np.where(entries.segment == RU, guess - booked, found)
    return found * (entries.flagged & entries.first) * entries.amount * entries.weight


def _totals(
    part: tuple[JudgedRows, Decisions], risks: _Risks, prices: Prices, lazy: bool
) -> np.ndarray:
    """Total the terms of each policy's `Valuation`, and last the old system's."""
    counted = np.flatnonzero(part[1].counted)
    rows, rejects = part[0].take(counted), part[1].reject[:, counted]
    rows = in_thirds(rows) if risks.assumption.control else rows
    entries, logits, n_rates = rows.entries, _logits(rows, risks.betas), len(risks.assumption.rates)
    # Identical rows in different partitions need different keys, to count as independent.
    key = entries.key if lazy else rows.key
    intent, bucket = dense_codes(entries.intent)[0], (key % BUCKETS).astype(np.intp)
    count = entries.weight / np.bincount(intent)[intent]
    stake, unknown = count * entries.last_amount, np.flatnonzero(entries.segment == RU)
    known = stake * prices.gain(entries, entries.fraud) * (entries.segment != RU)
    extra = _corrections(rows, logits, risks, prices) if risks.assumption.control else 0 * known

    ru, chance = rows.take(unknown), special.expit(logits[unknown] + risks.shifts[:, None])
    worth = stake[unknown] * prices.gain(ru.entries, chance)
    at_risk, variance = stake[unknown] * sum(prices.of(ru.entries)), chance * (1 - chance)
    # With a random sign for each account, the squares of buckets' totals add up to the variance.
    unseen = np.sign(draw(key[unknown], "sign") - 0.5) * at_risk * np.sqrt(variance[:n_rates])
    measures = np.array([count[unknown], stake[unknown], worth[0], count[unknown] * chance[0]])
    places = [
        np.flatnonzero(ru.fold % risks.betas.shape[1] == k) for k in range(risks.betas.shape[1])
    ]
    folds = [(at, ru.take(at)) for at in places]

    def by_bucket(values: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(bucket[unknown], row, BUCKETS) for row in values])

    found = []
    for reject in (*rejects, entries.flagged):
        accept = (np.bincount(intent, ~reject) > 0)[intent]
        own, slopes = accept[unknown], accept[unknown] * at_risk * variance[:n_rates]
        table = np.array([measures @ own, measures @ ~own])
        table[0, 2] += extra @ ~reject
        found.append(
            [
                np.bincount(bucket, accept * known + ~reject * extra, BUCKETS)
                + by_bucket(own * worth[:n_rates]),
                by_bucket(own * unseen),
                [np.array([f.cells.totals(f.X, s[at]) for s in slopes]) for at, f in folds],
                accept @ known + worth @ own,
                table,
            ]
        )
    return np.fromiter(map(np.array, zip(*found, strict=True)), dtype=object)


def _cards(judge: Judge, sample: JudgedRows, control: bool, n_folds: int) -> list[Smooth]:
    """Return the valuation model of each fold.

    With a control group, each is fitted to the other folds, so that residuals are out of sample.
    Otherwise each is fitted to its own fold, which the policies being evaluated did not train on.
    """
    if control:
        return [judge.refit(sample, {0, 1, 2} - {k}) for k in range(3)]
    return [judge.refit(sample, [k]) for k in range(n_folds)] if n_folds > 1 else [judge.known]


def value(
    parts: Parts[tuple[JudgedRows, Decisions]],
    sample: JudgedRows,
    judge: Judge,
    assumption: Assumption,
    prices: Prices,
    n_folds: int,
) -> Sequence[Valuation]:
    """Value each policy, and last the old system."""
    control = bool(assumption.control)
    sample = in_thirds(sample) if control else sample
    cards = _cards(judge, sample, control, n_folds)
    betas, entries = np.column_stack([card.beta for card in cards]), sample.entries
    logits, weights = _logits(sample, betas), entries.weight / entries.attempts
    rates, unknown = np.r_[assumption.rates, _GRID], entries.segment == RU
    shifts = np.array([evidence.shift_to(logits[unknown], weights[unknown], r) for r in rates])
    seen = entries.flagged & entries.control
    rate = weights[seen] @ entries.fraud[seen] / (weights[seen].sum() or 1)
    risks = _Risks(betas, shifts, evidence.shift_to(logits[seen], weights[seen], rate), assumption)
    order, found = np.unique(rates, return_index=True)[1], []
    for buckets, unseen, slopes, curve, table in zip(
        *parts.total(_totals, risks, prices, parts.lazy), strict=True
    ):
        noise = [buckets - buckets.mean(axis=1, keepdims=True)]
        if not control:
            noise += [unseen, *(card.whiten(g.T).T for card, g in zip(cards, slopes, strict=True))]
        npv = buckets.sum(axis=1)
        curve = np.array([rates, curve + npv[0] - curve[0]])[:, order]
        found.append(Valuation(assumption, npv, np.hstack(noise), curve, table))
    return found
