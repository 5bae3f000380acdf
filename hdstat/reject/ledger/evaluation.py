"""What a set of decisions would have earned on a ledger."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_number
from hdstat.core.data.labels import dense_codes
from hdstat.core.errors import InputError
from hdstat.core.summary import Summary, SummaryTable
from hdstat.reject.ledger.calibration import Calibration, percentile_table, ratio, resample
from hdstat.reject.ledger.entries import AB, AG, MIXED, RB, RG, RU, SEGMENTS, Entries, cube

_UNITS, _UNIT_AMOUNT, _ROWS, _ROW_AMOUNT, _FIRSTS, _CONTROL_AMOUNT = range(6)
_GOOD, _BAD = [AG, RG], [AB, RB]

INCUMBENT_CAUTION = (
    "Compare with the current system cautiously: its NPV is what it earned, while adjusted NPV "
    "gives a new model one chance per recorded attempt and one flat value for all RU rows."
)


def units(entries: Entries) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's unit of counting (its intent, or in RU itself), and a row of each."""
    own = entries.intent.max(initial=0) + 1 + np.arange(len(entries))
    unit, distinct = dense_codes(np.where(entries.segment == RU, own, entries.intent))
    lead = np.empty(len(distinct), dtype=np.intp)
    lead[unit] = np.arange(len(unit))
    return unit, lead


def ru_value(values: np.ndarray, margin: float) -> np.ndarray:
    """Return what an accepted RU row earns, given r, s and the mean amounts on the last axis."""
    r, s, good, bad = np.moveaxis(values, -1, 0)
    return r * margin * good - s * (1 - margin) * bad


def unit_values(entries: Entries, margin: float, calibration: Calibration) -> np.ndarray:
    """Return for each row what its unit earns if any of its attempts is accepted."""
    observed = (margin - entries.fraud) * entries.last_amount
    return np.where(entries.segment == RU, ru_value(calibration.values, margin), observed)


def tally(entries: Entries, reject: np.ndarray) -> np.ndarray:
    """Total entries by bucket, measure, segment, old decision and new decision."""
    unit, lead = units(entries)
    old, new = (np.bincount(unit, ~flags, len(lead)) == 0 for flags in (entries.flagged, reject))
    bucket, shape = entries.bucket, (6, 2, 2)
    by_unit = [bucket[lead], entries.segment[lead], old, new]
    by_row = [bucket, entries.segment, entries.flagged, reject]
    return np.concatenate(
        [
            cube(by_unit, shape, [None, entries.last_amount[lead]]),
            cube(
                by_row,
                shape,
                [None, entries.amount, entries.first, entries.amount * entries.control],
            ),
        ],
        axis=1,
    )[:, :, :MIXED]


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """The profit and errors of a set of decisions, from `Ledger.evaluate`.

    Adjusted figures count each purchase intent once, and value the rows of never-accepted (RU)
    accounts by the `calibration`. Unadjusted figures count every row, and RU as fraud. MIXED
    accounts are in no total.

    Attributes
    ----------
    margin : float
    calibration : Calibration
    """

    totals: np.ndarray = field(repr=False)
    margin: float
    calibration: Calibration

    def _by_new(self, measure: int) -> np.ndarray:
        """Return a measure by segment and new decision."""
        return self.totals[:, measure].sum(axis=(0, 2))

    def _earned(self, amounts: np.ndarray) -> Any:
        """Return the profit on amounts whose last axis is the segment, RU aside."""
        good, bad = amounts[..., _GOOD].sum(axis=-1), amounts[..., _BAD].sum(axis=-1)
        return self.margin * good - (1 - self.margin) * bad

    def _by_bucket(self) -> np.ndarray:
        """Return known profit, accepted RU rows, and the current system's profit."""
        accepted = self.totals[..., 0].sum(axis=-1)
        incumbent = self._earned(self.totals[:, _ROW_AMOUNT, :, 0].sum(axis=-1))
        observed = self._earned(accepted[:, _UNIT_AMOUNT])
        return np.column_stack([observed, accepted[:, _UNITS, RU], incumbent])

    def _npv(self, values: np.ndarray) -> Any:
        observed, unknown, _ = self._by_bucket().sum(axis=0)
        return observed + unknown * ru_value(values, self.margin)

    @property
    def npv(self) -> float:
        """The adjusted net profit value."""
        return float(self._npv(self.calibration.values))

    @property
    def fp(self) -> float:
        """The good intents that are rejected at every attempt, with r for each RU row."""
        rejected = self._by_new(_UNITS)[:, 1]
        return float(rejected[_GOOD].sum() + self.calibration.r * rejected[RU])

    @property
    def fn(self) -> float:
        """The fraudulent intents that get through, with s for each RU row."""
        accepted = self._by_new(_UNITS)[:, 0]
        return float(accepted[_BAD].sum() + self.calibration.s * accepted[RU])

    @property
    def unadjusted_npv(self) -> float:
        """The profit if every row counts and every RU row is fraud."""
        accepted = self._by_new(_ROW_AMOUNT)[:, 0]
        return float(self._earned(accepted) - (1 - self.margin) * accepted[RU])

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
        return float(self._earned(self._by_new(_CONTROL_AMOUNT)[:, 0]))

    @property
    def reject_rate(self) -> float:
        """The share of first attempts that are rejected."""
        firsts = self._by_new(_FIRSTS).sum(axis=0)
        return float(ratio(firsts[1], firsts.sum()))

    @property
    def slopes(self) -> pd.Series:
        """The change in `npv` for a unit change in r and in s, in which it is linear."""
        means = self.calibration.means
        each = ru_value(np.array([[1, 0, *means], [0, 1, *means]]), self.margin)
        return pd.Series(self._by_new(_UNITS)[RU, 0] * each, ["r", "s"])

    def at_gamma(self, gamma: np.ndarray) -> np.ndarray:
        """Return `npv` at each good share of RU intents."""
        share = self.calibration.d_ru
        return self._at(share * gamma, share * (1 - gamma))

    def _at(self, r: np.ndarray, s: np.ndarray) -> np.ndarray:
        values = np.broadcast_arrays(r, s, *self.calibration.means)
        return self._npv(np.stack(values, axis=-1))

    def sensitivity(self, gamma: Any = None, *, r: Any = None, s: Any = None) -> pd.DataFrame:
        """Return `npv` under other calibrations, with the decisions and mean amounts unchanged.

        Parameters
        ----------
        gamma : sequence of float, optional
            Good shares of RU intents; by default 0 to 1 in steps of 0.1.
        r, s : sequence of float, optional
            In place of `gamma`, the two sides of a grid.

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

    def break_even(self, other: Evaluation) -> float:
        """Return the gamma at which `other` earns the same, or NaN if one wins from 0 to 1."""
        _check_comparable([self, other])
        ends = np.array([0.0, 1.0])
        low, high = self.at_gamma(ends) - other.at_gamma(ends)
        return float(low / (low - high)) if low * high <= 0 and low != high else np.nan

    def swap_set(self) -> pd.DataFrame:
        """Cross the old decision with the new one, by segment.

        Returns
        -------
        DataFrame
            The count and amount of intents (in RU, of rows), and their value if accepted. An
            intent is rejected if all its attempts are. Empty cells are left out.
        """
        count, amount = self.totals[:, [_UNITS, _UNIT_AMOUNT]].sum(axis=0)
        value = amount * (self.margin - np.isin(np.arange(MIXED), _BAD))[:, None, None]
        value[RU] = count[RU] * ru_value(self.calibration.values, self.margin)
        sides = ["accept", "reject"]
        index = pd.MultiIndex.from_product(
            [sides, sides, SEGMENTS[:MIXED]], names=["old", "new", "segment"]
        )
        columns = {"count": count.astype(int), "amount": amount, "value": value}
        table = pd.DataFrame({k: np.moveaxis(v, 0, -1).ravel() for k, v in columns.items()}, index)
        return table[table["count"] > 0]

    def draws(self, n_boot: int, seed: int, n_jobs: int) -> np.ndarray:
        """Return resampled pairs of `npv` and `incumbent_npv`."""
        observed, unknown, incumbent = resample(self._by_bucket(), n_boot, seed, n_jobs).T
        each = ru_value(self.calibration.draws(n_boot, seed, n_jobs), self.margin)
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

        Accounts are resampled, and an estimated calibration is redone each time.

        Parameters
        ----------
        other : Evaluation, optional
            Other decisions on the same rows; by default the current system.
        alpha : float
            0.05 gives a 95% interval.
        n_boot, seed, n_jobs : int

        Returns
        -------
        Series
            estimate, se, lower and upper.
        """
        mine, theirs = self.draws(n_boot, seed, n_jobs).T
        gap = self.npv - self.incumbent_npv
        if other is not None:
            _check_comparable([self, other])
            gap, theirs = self.npv - other.npv, other.draws(n_boot, seed, n_jobs)[:, 0]
        return percentile_table(gap, (mine - theirs)[:, None], alpha, ["npv"]).iloc[0]

    def table(self) -> SummaryTable:
        """Set the new decisions beside the current system's."""
        rows, firsts = self.totals[:, [_ROWS, _FIRSTS]].sum(axis=(0, 4))
        old = [self.incumbent_npv, np.nan, rows[_BAD, 0].sum()]
        rates = self.reject_rate, float(ratio(firsts[:, 1].sum(), firsts.sum()))
        table = pd.DataFrame(
            [
                [self.npv, self.fp, self.fn, rates[0]],
                [self.unadjusted_npv, self.unadjusted_fp, self.unadjusted_fn, rates[0]],
                [*old, rates[1]],
            ],
            ["Adjusted", "Unadjusted", "Current system"],
            ["NPV", "good rejected", "frauds accepted", "reject rate"],
        )
        formats = dict.fromkeys(table.columns, ",.1f") | {"reject rate": ".2%"}
        return SummaryTable("Net profit value", table, formats)

    def summary(self) -> Summary:
        """Return the figures as a printable summary."""
        notes = [self.calibration.note(), INCUMBENT_CAUTION]
        return Summary("Decisions on the ledger", {"Margin": self.margin}, [self.table()], notes)

    def __repr__(self) -> str:
        return self.summary().as_text()


def _shares(name: str, values: Any) -> np.ndarray:
    return np.array([check_number(name, value, 0, 1) for value in np.ravel(values).tolist()])


def _check_comparable(evaluations: Sequence[Any]) -> None:
    if not all(isinstance(item, Evaluation) for item in evaluations):
        raise InputError("Pass an Evaluation, from ledger.evaluate() or a fit's .evaluation.")
    first, *rest = evaluations
    for item in rest:
        rows = [e.totals[:, _ROWS].sum(axis=-1) for e in (first, item)]
        same = item.margin == first.margin and item.calibration == first.calibration
        if not (same and np.array_equal(*rows)):
            raise InputError(
                "Decisions can be compared only on the same rows of one ledger, with one margin "
                "and one calibration. Drop the rows that either model cannot score."
            )


def ranking(
    named: Mapping[str, Evaluation],
    alpha: float = 0.05,
    n_boot: int = 1000,
    seed: int = 0,
    n_jobs: int = 1,
) -> pd.DataFrame:
    """Tabulate evaluations and the current system, with each one's gap to the best new model."""
    items = list(named.values())
    _check_comparable(items)
    pairs = [item.draws(n_boot, seed, n_jobs) for item in items]
    draws = np.column_stack([*(pair[:, 0] for pair in pairs), pairs[0][:, 1]])
    npv = np.array([*(item.npv for item in items), items[0].incumbent_npv])
    index, best = pd.Index([*named, "current system"], name="model"), int(npv[:-1].argmax())
    table = percentile_table(npv, draws, alpha, index).rename(columns={"estimate": "npv"})
    gaps = percentile_table(npv - npv[best], draws - draws[:, [best]], alpha, index)
    table[["gap", "gap_lower", "gap_upper"]] = gaps[["estimate", "lower", "upper"]].to_numpy()
    old = items[0].table().frame.iloc[-1]
    for name, value in {"fp": np.nan, "fn": old.iloc[2], "reject_rate": old.iloc[3]}.items():
        table[name] = [*(getattr(item, name) for item in items), value]
    return table
