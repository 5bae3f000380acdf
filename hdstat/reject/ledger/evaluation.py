"""What a set of decisions would have earned on a ledger."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count, check_number
from hdstat.core.data.labels import dense_codes
from hdstat.core.errors import InputError
from hdstat.core.summary import Summary, SummaryTable
from hdstat.reject.ledger.calibration import Calibration, percentile_table, ratio, resample
from hdstat.reject.ledger.entries import AB, AG, MIXED, RB, RG, RU, SEGMENTS, Entries, cube
from hdstat.reject.ledger.judge import Decisions, JudgedRows
from hdstat.reject.ledger.prices import Prices
from hdstat.reject.ledger.valuation import Valuation

_UNITS, _UNIT_AMOUNT, _UNIT_VALUE, _ROWS, _ROW_VALUE, _FIRSTS, _CONTROL_VALUE = range(7)
_GOOD, _BAD = [AG, RG], [AB, RB]
_COUNT, _AMOUNT, _VALUE, _BADS = range(4)
_INTERVAL = ["estimate", "se", "lower", "upper"]

_FLAT_CAUTION = (
    "Compare with the current system cautiously: its NPV is what it earned, while adjusted NPV "
    "gives a new model one chance per recorded attempt and one flat value for all RU rows."
)


def units(entries: Entries) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's unit of counting, and one row of each unit.

    The unit is the purchase intent, except that each RU row is a unit by itself.
    """
    own = entries.intent.max(initial=0) + 1 + np.arange(len(entries))
    unit, distinct = dense_codes(np.where(entries.segment == RU, own, entries.intent))
    lead = np.empty(len(distinct), dtype=np.intp)
    lead[unit] = np.arange(len(unit))
    return unit, lead


def ru_value(values: np.ndarray, prices: Prices) -> np.ndarray:
    """Return what an accepted RU row earns, given r, s and the mean amounts on the last axis."""
    r, s, good, bad = np.moveaxis(values, -1, 0)
    return r * prices.mean_margin * good - s * prices.mean_loss * bad


def unit_values(entries: Entries, prices: Prices, calibration: Calibration) -> np.ndarray:
    """Return for each row what its unit earns if any of its attempts is accepted."""
    observed = prices.gain(entries, entries.fraud) * entries.last_amount
    return np.where(entries.segment == RU, ru_value(calibration.values, prices), observed)


def tally(entries: Entries, rejects: np.ndarray, prices: Prices) -> np.ndarray:
    """Total entries by policy, bucket, measure, segment, old decision and new decision."""
    unit, lead = units(entries)
    sizes, gain = np.bincount(unit), prices.gain(entries, ~entries.good)
    weights = None if entries.weights is None else np.bincount(unit, entries.weights) / sizes
    amount, value = entries.last_amount[lead], gain * entries.amount
    of_units = [None, amount, amount * np.bincount(unit, gain) / sizes]
    of_rows = [None, value, entries.first, value * entries.control]
    bucket, shape, found = entries.bucket, (6, 2, 2), []
    old = np.bincount(unit, ~entries.flagged) == 0
    for reject in rejects:
        by_unit = [bucket[lead], entries.segment[lead], old, np.bincount(unit, ~reject) == 0]
        by_row = [bucket, entries.segment, entries.flagged, reject]
        cubes = (
            cube(by_unit, shape, of_units, weights),
            cube(by_row, shape, of_rows, entries.weights),
        )
        found.append(np.concatenate(cubes, axis=1)[:, :, :MIXED])
    return np.array(found)


def tallies(part: tuple[JudgedRows, Decisions], prices: Prices) -> np.ndarray:
    """Return the `tally` of the rows that count."""
    rows, decisions = part
    return tally(rows.entries[decisions.counted], decisions.reject[:, decisions.counted], prices)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """The profit and errors of a set of decisions, from `Ledger.evaluate`.

    `npv` (net profit value), `fp` and `fn` count each purchase intent once, and value each intent
    of a never-accepted (RU) account by its estimated probability of being bad. The `adjusted`
    figures of Zhang (2015) give all RU rows one value, from the `calibration`. If you passed a
    calibration, `npv`, `fp` and `fn` are the adjusted figures. Unadjusted figures count every row,
    and treat RU rows as fraud. MIXED accounts are left out of all totals.

    Attributes
    ----------
    calibration : Calibration

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_ledger(5000, 4, "credit", control_share=0)
    >>> ledger = hd.Ledger(data, "fraud", "rejected", "amount")
    >>> gain = ledger.evaluate(data["x1"] > 1.5, margin=0.3).difference()
    >>> bool(gain["lower"] < gain["estimate"] < gain["upper"])
    True
    """

    totals: np.ndarray = field(repr=False)
    prices: Prices
    calibration: Calibration
    risks: tuple[Valuation, Valuation] | None = None  # these decisions', and the old system's

    @property
    def margin(self) -> float:
        """The margin, or its mean if it varies by row."""
        return self.prices.mean_margin

    @property
    def adjusted(self) -> Evaluation:
        """The same decisions, with one flat value for all RU rows."""
        return replace(self, risks=None)

    @property
    def bad_rate(self) -> float:
        """The bad rate of the RU intents at which `npv` is worked out."""
        return float(
            self.risks[0].assumption.rates[0] if self.risks else 1 - self.calibration.gamma
        )

    @property
    def bad_rate_range(self) -> tuple[float, float]:
        """The least and the greatest bad rate of the RU intents that intervals allow for."""
        rates = self.risks[0].assumption.rates if self.risks else [self.bad_rate]
        return float(min(rates)), float(max(rates))

    def _by_new(self, measure: int) -> np.ndarray:
        """Return a measure by segment and new decision."""
        return self.totals[:, measure].sum(axis=(0, 2))

    def _by_bucket(self) -> np.ndarray:
        """Return known profit, accepted RU rows, and the current system's profit."""
        accepted = self.totals[..., 0].sum(axis=-1)
        incumbent = self.totals[:, _ROW_VALUE, :RU, 0].sum(axis=(1, 2))
        observed = accepted[:, _UNIT_VALUE, :RU].sum(axis=1)
        return np.column_stack([observed, accepted[:, _UNITS, RU], incumbent])

    def _npv(self, values: np.ndarray) -> Any:
        observed, unknown, _ = self._by_bucket().sum(axis=0)
        return observed + unknown * ru_value(values, self.prices)

    @property
    def npv(self) -> float:
        """The net profit value."""
        return float(self.risks[0].npv[0]) if self.risks else self.adjusted_npv

    @property
    def adjusted_npv(self) -> float:
        """The net profit value if every RU row is worth what the `calibration` says."""
        return float(self._npv(self.calibration.values))

    @property
    def fp(self) -> float:
        """The good intents that are rejected at every attempt, with those expected in RU."""
        rejected = self._by_new(_UNITS)[:, 1]
        unknown = self.calibration.r * rejected[RU]
        if self.risks:
            unknown = self.risks[0].unknown[1, _COUNT] - self.risks[0].unknown[1, _BADS]
        return float(rejected[_GOOD].sum() + unknown)

    @property
    def fn(self) -> float:
        """The fraudulent intents that get through, with those expected in RU."""
        accepted = self._by_new(_UNITS)[:, 0]
        unknown = (
            self.risks[0].unknown[0, _BADS] if self.risks else self.calibration.s * accepted[RU]
        )
        return float(accepted[_BAD].sum() + unknown)

    @property
    def unadjusted_npv(self) -> float:
        """The profit if every row counts and every RU row is fraud."""
        return float(self._by_new(_ROW_VALUE)[:, 0].sum())

    @property
    def unadjusted_fp(self) -> float:
        """The rejected rows of good accounts."""
        return float(self._by_new(_ROWS)[_GOOD, 1].sum())

    @property
    def unadjusted_fn(self) -> float:
        """The accepted rows of fraudulent and RU accounts."""
        return float(self._by_new(_ROWS)[[*_BAD, RU], 0].sum())

    @property
    def incumbent_npv(self) -> float:
        """What the current system earned, or in the control group would have."""
        return float(self._by_bucket()[:, 2].sum())

    @property
    def control_npv(self) -> float:
        """The profit in the control group alone, where every outcome is known."""
        return float(self._by_new(_CONTROL_VALUE)[:, 0].sum())

    @property
    def reject_rate(self) -> float:
        """The share of first attempts that are rejected."""
        firsts = self._by_new(_FIRSTS).sum(axis=0)
        return float(ratio(firsts[1], firsts.sum()))

    @property
    def slopes(self) -> pd.Series:
        """The change in `adjusted_npv` for a unit change in r and in s, in which it is linear."""
        means = self.calibration.means
        each = ru_value(np.array([[1, 0, *means], [0, 1, *means]]), self.prices)
        return pd.Series(self._by_new(_UNITS)[RU, 0] * each, ["r", "s"])

    def at_gamma(self, gamma: np.ndarray) -> np.ndarray:
        """Return `npv` at each good share of RU intents."""
        if self.risks:
            return self.risks[0].at(1 - gamma)
        share = self.calibration.d_ru
        return self._at(share * gamma, share * (1 - gamma))

    def _at(self, r: np.ndarray, s: np.ndarray) -> np.ndarray:
        values = np.broadcast_arrays(r, s, *self.calibration.means)
        return self._npv(np.stack(values, axis=-1))

    def sensitivity(self, gamma: Any = None, *, r: Any = None, s: Any = None) -> pd.DataFrame:
        """Return `npv` under other assumptions about the rejects, with the decisions unchanged.

        Parameters
        ----------
        gamma : sequence of float, optional
            Good shares of RU intents; by default 0 to 1 in steps of 0.1.
        r, s : sequence of float, optional
            In place of `gamma`, the two sides of a grid of `adjusted_npv`.

        Returns
        -------
        DataFrame
            r, s and npv by gamma; or npv with r down the side and s across the top.
        """
        if r is None and s is None:
            shares = _shares("gamma", np.arange(11) / 10 if gamma is None else gamma)
            scale = self.calibration.d_ru
            columns = {"r": scale * shares, "s": scale * (1 - shares)}
            index = pd.Index(shares, name="gamma")
            return pd.DataFrame(columns | {"npv": self.at_gamma(shares)}, index)
        if gamma is not None:
            raise InputError("Pass gamma, or r and s, but not both.")
        down = _shares("r", self.calibration.r if r is None else r)
        across = _shares("s", self.calibration.s if s is None else s)
        npv = self._at(down[:, None], across)
        return pd.DataFrame(npv, pd.Index(down, name="r"), pd.Index(across, name="s"))

    def break_even(self, other: Evaluation | None = None) -> float:
        """Return the good share of RU intents at which `other` earns the same.

        By default `other` is the current system. The result is NaN if one of the two earns more at
        every good share.
        """
        own, *rival = _comparable([self] if other is None else [self, other])
        shares = np.linspace(0, 1, 201)
        gap = own.at_gamma(shares) - (rival[0].at_gamma(shares) if rival else self.incumbent_npv)
        at = np.flatnonzero((gap[:-1] * gap[1:] <= 0) & (gap[:-1] != gap[1:]))
        roots = shares[at] + shares[1] * gap[at] / (gap[at] - gap[at + 1])
        return float(min(roots, key=lambda root: abs(1 - root - own.bad_rate), default=np.nan))

    def swap_set(self) -> pd.DataFrame:
        """Cross the old decision with the new one, by segment.

        Returns
        -------
        DataFrame
            The count and amount of intents, and their value if accepted. An intent is rejected
            if all its attempts are. Empty cells are left out. Adjusted NPV counts RU by row.
        """
        count, amount, value = self.totals[:, [_UNITS, _UNIT_AMOUNT, _UNIT_VALUE]].sum(axis=0)
        value[RU] = count[RU] * ru_value(self.calibration.values, self.prices)
        if self.risks:
            count[RU, 1], amount[RU, 1], value[RU, 1] = self.risks[0].unknown.T[:_BADS]
        sides = ["accept", "reject"]
        index = pd.MultiIndex.from_product(
            [sides, sides, SEGMENTS[:MIXED]], names=["old", "new", "segment"]
        )
        columns = {"count": count.round().astype(int), "amount": amount, "value": value}
        table = pd.DataFrame({k: np.moveaxis(v, 0, -1).ravel() for k, v in columns.items()}, index)
        return table[table["count"] > 0]

    def draws(self, n_boot: int, seed: int, n_jobs: int) -> np.ndarray:
        """Return resampled pairs of `npv` and `incumbent_npv`."""
        observed, unknown, incumbent = resample(self._by_bucket(), n_boot, seed, n_jobs).T
        each = ru_value(self.calibration.draws(n_boot, seed, n_jobs), self.prices)
        return np.column_stack([observed + unknown * each, incumbent])

    def difference(
        self,
        other: Evaluation | None = None,
        alpha: float = 0.05,
        *,
        n_boot: int = 1000,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> pd.Series:
        """Estimate how much more these decisions earn than others.

        Without a control group, the limits cover every bad rate in `bad_rate_range`, and hold
        only if the true rate is among them.

        Parameters
        ----------
        other : Evaluation, optional
            Other decisions on the same rows; by default the current system. If either was valued
            by a flat calibration, their `adjusted_npv` are compared.
        alpha : float
            0.05 gives a 95% interval.
        n_boot, seed, n_jobs : int
            For adjusted NPV, whose interval resamples the accounts and the calibration.

        Returns
        -------
        Series
            estimate, se, lower and upper.
        """
        if risks := _comparable([self] if other is None else [self, other])[0].risks:
            rival = other.risks[0] if other and other.risks else risks[1]
            found = risks[0].interval(rival, _level(alpha, n_boot))
            return pd.Series(found, _INTERVAL, name="npv")
        mine, theirs = self.draws(n_boot, seed, n_jobs).T
        gap = self.adjusted_npv - self.incumbent_npv
        if other is not None:
            gap = self.adjusted_npv - other.adjusted_npv
            theirs = other.draws(n_boot, seed, n_jobs)[:, 0]
        return percentile_table(gap, (mine - theirs)[:, None], alpha, ["npv"]).iloc[0]

    def table(self) -> SummaryTable:
        """Set the new decisions beside the current system's."""
        rows, firsts = self.totals[:, [_ROWS, _FIRSTS]].sum(axis=(0, 4))
        old = [self.incumbent_npv, np.nan, rows[_BAD, 0].sum()]
        rates = self.reject_rate, float(ratio(firsts[:, 1].sum(), firsts.sum()))
        lines = {"These decisions": [self.npv, self.fp, self.fn, rates[0]]}
        if not self.risks:
            lines = {
                "Adjusted": lines["These decisions"],
                "Unadjusted": [
                    self.unadjusted_npv,
                    self.unadjusted_fp,
                    self.unadjusted_fn,
                    rates[0],
                ],
            }
        else:
            rejected, unknown = self.totals[:, _UNITS, _GOOD, 1].sum(), self.risks[1].unknown[1]
            old[1] = rejected + unknown[_COUNT] - unknown[_BADS]
        lines["Current system"] = [*old, rates[1]]
        columns = ["NPV", "good rejected", "bad accepted", "reject rate"]
        table = pd.DataFrame(list(lines.values()), list(lines), columns)
        formats = dict.fromkeys(columns, ",.1f") | {"reject rate": ".2%"}
        return SummaryTable("Net profit value", table, formats)

    def notes(self, alpha: float = 0.05) -> list[str]:
        """Return notes that state the gain over the current system and its assumptions."""
        if not self.risks:
            unknown = self.totals[:, _ROWS, RU].any()
            return [self.calibration.note(), _FLAT_CAUTION] if unknown else []
        gain, _, lower, upper = self.difference(alpha=alpha)
        text = f"The gain over the current system is {gain:,.0f}, with {1 - alpha:.0%} limits of "
        text += f"{lower:,.0f} and {upper:,.0f}"
        low, high = self.bad_rate_range
        if low < high:
            text += f", provided that the rejects' bad rate is from {low:.1%} to {high:.1%}"
        if np.isfinite(zero := 1 - self.break_even()):
            text += f". Its estimate falls to zero at a bad rate of {zero:.1%}"
        return [self.risks[0].assumption.note, text + "."]

    def summary(self) -> Summary:
        """Return the figures as a printable summary."""
        return Summary("Decisions on the ledger", self.prices.facts(), [self.table()], self.notes())

    def __repr__(self) -> str:
        return self.summary().as_text()


def _level(alpha: float, n_boot: int) -> float:
    check_count("n_boot", n_boot, 2, 100_000)
    return check_number("alpha", alpha, 0, 1, strict=True)


def _shares(name: str, values: Any) -> np.ndarray:
    return np.array([check_number(name, value, 0, 1) for value in np.ravel(values).tolist()])


def _comparable(evaluations: Sequence[Any]) -> Sequence[Evaluation]:
    """Check that evaluations are comparable. If any has only an adjusted NPV, all use that."""
    if not all(isinstance(item, Evaluation) for item in evaluations):
        raise InputError("Pass an Evaluation, from ledger.evaluate() or a fit's .evaluation.")
    if not all(item.risks for item in evaluations):
        evaluations = [item.adjusted for item in evaluations]
    first, *rest = evaluations
    for item in rest:
        rows = [e.totals[:, _ROWS].sum(axis=-1) for e in (first, item)]
        rates = [e.risks[0].assumption.rates if e.risks else () for e in (first, item)]
        same = item.prices == first.prices and item.calibration == first.calibration
        same = same and len(rates[0]) == len(rates[1]) and np.allclose(rates[0], rates[1])
        if not (same and np.allclose(rows[0], rows[1], rtol=1e-12)):
            raise InputError(
                "Decisions can be compared only on the same rows of one ledger, with one margin "
                "and one calibration. Drop the rows that either model cannot score."
            )
    return evaluations


def ranking(
    named: Mapping[str, Evaluation],
    alpha: float = 0.05,
    n_boot: int = 1000,
    seed: int = 0,
    n_jobs: int = 1,
) -> pd.DataFrame:
    """Tabulate evaluations and the current system, with each one's gap to the best new model."""
    items = _comparable(list(named.values()))
    npv = np.array([*(item.npv for item in items), items[0].incumbent_npv])
    index, best = pd.Index([*named, "current system"], name="model"), int(npv[:-1].argmax())
    if items[0].risks:
        risks = [*(item.risks[0] for item in items if item.risks), items[0].risks[1]]
        table, gaps = (
            pd.DataFrame(
                [r.interval(rival, _level(alpha, n_boot)) for r in risks], index, _INTERVAL
            )
            for rival in (None, risks[best])
        )
    else:
        pairs = [item.draws(n_boot, seed, n_jobs) for item in items]
        draws = np.column_stack([*(pair[:, 0] for pair in pairs), pairs[0][:, 1]])
        table = percentile_table(npv, draws, alpha, index)
        gaps = percentile_table(npv - npv[best], draws - draws[:, [best]], alpha, index)
    table = table.rename(columns={"estimate": "npv"})
    table[["gap", "gap_lower", "gap_upper"]] = gaps[["estimate", "lower", "upper"]].to_numpy()
    old = items[0].table().frame.iloc[-1]
    for name, value in zip(("fp", "fn", "reject_rate"), old.iloc[1:], strict=True):
        table[name] = [*(getattr(item, name) for item in items), value]
    if items[0].risks:
        table["adjusted_npv"] = [*(item.adjusted_npv for item in items), npv[-1]]
        table.attrs["bad_rate_range"] = items[0].bad_rate_range
    return table
