"""What the rows of never-accepted accounts are worth: from a control group, or assumed."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count, check_number
from hdstat.core.errors import InputError
from hdstat.core.resampling import run_tasks, spawn_seeds
from hdstat.core.summary import Summary, SummaryTable
from hdstat.reject.ledger.entries import AB, AG, BUCKETS, MIXED, RB, RG, RU, Entries, cube

ROWS, AMOUNT, INTENTS, FIRST_AMOUNT, ACCOUNTS = range(5)
DEFAULT_GAMMA = 0.5

_BATCH = 250


def census(entries: Entries, weighted: bool = True) -> np.ndarray:
    """Return totals by bucket of accounts, measure, segment, control group and old decision."""
    opens = np.full(entries.account.max(initial=-1) + 1, np.iinfo(np.int32).max, dtype=np.int32)
    np.minimum.at(opens, entries.account, entries.intent)
    leads = entries.first & (entries.intent == opens[entries.account])
    index = [entries.bucket, entries.segment, entries.control, entries.flagged]
    return cube(
        index,
        (6, 2, 2),
        [None, entries.amount, entries.first, entries.first * entries.amount, leads],
        entries.weights if weighted else None,
    )


def _draw_counts(task: tuple[np.random.SeedSequence, int], table: np.ndarray) -> np.ndarray:
    seed, size = task
    drawn = np.random.default_rng(seed).integers(BUCKETS, size=(size, BUCKETS))
    drawn += BUCKETS * np.arange(size)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
    return np.tensordot(counts.astype(float), table, 1)


def resample(table: np.ndarray, n_boot: int, seed: int, n_jobs: int) -> np.ndarray:
    """Return bootstrap totals of the buckets. A seed gives the same draws for every table."""
    sizes = np.diff([*range(0, check_count("n_boot", n_boot, 2, 100_000), _BATCH), n_boot])
    tasks = list(zip(spawn_seeds(seed, len(sizes)), sizes.tolist(), strict=True))
    job = partial(_draw_counts, table=table)
    return np.concatenate(run_tasks(job, tasks, n_jobs=n_jobs, label="Resampling"))


def percentile_table(estimate: Any, draws: np.ndarray, alpha: float, index: Any) -> pd.DataFrame:
    """Return the columns estimate, se, lower and upper of resampled values."""
    tail = check_number("alpha", alpha, 0, 1, strict=True) / 2
    lower, upper = np.quantile(draws, [tail, 1 - tail], axis=0)
    columns = {"estimate": estimate, "se": draws.std(axis=0, ddof=1)}
    return pd.DataFrame(columns | {"lower": lower, "upper": upper}, index)


def ratio(top: Any, bottom: Any) -> np.ndarray:
    """Divide, with 0 where there is nothing to divide by."""
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), 0.0)


def solve(totals: np.ndarray, gamma: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Estimate r, s and the two mean amounts from each `census` total, and flag any clipping.

    The control rows that the old system would have rejected estimate the good share of all rejected
    first attempts. Subtracting those known to be good (RG) leaves the good ones in RU.
    """
    rejected, flagged = totals[..., :MIXED, 0, 1], totals[..., :MIXED, 1, 1]
    observed, clipped = [], []
    for own, control in ((INTENTS, ROWS), (FIRST_AMOUNT, AMOUNT)):
        mine, theirs = rejected[..., own, :], flagged[..., control, :]
        share = ratio(theirs[..., [AG, RG]].sum(axis=-1), theirs.sum(axis=-1))
        good = share * mine.sum(axis=-1) - mine[..., RG] if gamma is None else gamma * mine[..., RU]
        observed.append((np.clip(good, 0, mine[..., RU]), mine[..., RU]))
        clipped.append(np.abs(observed[-1][0] - good) > 1e-9 * mine[..., RU])
    (good, count), (good_amount, amount) = observed
    rows = rejected[..., ROWS, RU]
    means = [ratio(good_amount, good), ratio(amount - good_amount, count - good)]
    if gamma is not None:
        means = [ratio(amount, count)] * 2
    values = [ratio(good, rows), ratio(count - good, rows), *means]
    return np.stack(values, axis=-1), (clipped[0] | clipped[1]) & (rows > 0)


def good_account_share(totals: np.ndarray) -> float:
    """Return the good share of RU accounts, if both groups have the same share of good accounts."""
    a, b = totals[ACCOUNTS, :MIXED].sum(axis=-1).T
    good = (1 - ratio(b[AB] + b[RB], b.sum())) * a.sum() - a[AG] - a[RG]
    return float(np.clip(ratio(good, a[RU]), 0, 1))


@dataclass(frozen=True)
class Calibration:
    """The expected good and fraudulent purchases for each row of a never-accepted (RU) account.

    An accepted RU row earns ``r * margin * mean_amount_good - s * (1 - margin) *
    mean_amount_bad``. State the four numbers, or get them from `Ledger.calibrate`.

    Parameters
    ----------
    r, s : float
        The numbers of good and of fraudulent purchase intents per RU row. Their sum is less than
        1 if customers retry, since an intent then has several rows.
    mean_amount_good, mean_amount_bad : float
        The mean amounts of those intents.

    Attributes
    ----------
    source : {"stated", "assumed", "control group"}

    Examples
    --------
    >>> import hdstat as hd
    >>> hd.Calibration(r=0.125, s=0.375, mean_amount_good=30, mean_amount_bad=60).gamma
    0.25
    """

    r: float
    s: float
    mean_amount_good: float
    mean_amount_bad: float
    source: str = field(default="stated", kw_only=True)
    _census: np.ndarray | None = field(default=None, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("r", "s", "mean_amount_good", "mean_amount_bad"):
            value = check_number(name, getattr(self, name), 0, 1 if len(name) == 1 else np.inf)
            object.__setattr__(self, name, value)
        if self.r + self.s > 1 + 1e-9:
            raise InputError(f"r + s is the intents in one row, at most 1, not {self.d_ru:g}.")

    @property
    def d_ru(self) -> float:
        """The share of RU rows that are first attempts, ``r + s``."""
        return self.r + self.s

    @property
    def gamma(self) -> float:
        """The good share of RU intents, ``r / (r + s)``."""
        return self.r / self.d_ru if self.d_ru else DEFAULT_GAMMA

    @property
    def values(self) -> np.ndarray:
        """The array of r, s and the two mean amounts."""
        return np.array([self.r, self.s, self.mean_amount_good, self.mean_amount_bad])

    @property
    def means(self) -> tuple[float, float]:
        """The good and bad mean amounts for sensitivity analysis.

        A class with no estimated intents is given the mean amount of the other class.
        """
        good, bad = self.mean_amount_good, self.mean_amount_bad
        return good if self.r or good else bad, bad if self.s or bad else good

    def draws(self, n_boot: int, seed: int, n_jobs: int) -> np.ndarray:
        """Return resampled `values`. What was stated or assumed stays fixed."""
        if self._census is None:
            return np.tile(self.values, (check_count("n_boot", n_boot, 2, 100_000), 1))
        gamma = self.gamma if self.source == "assumed" else None
        return solve(resample(self._census, n_boot, seed, n_jobs), gamma)[0]

    def conf_int(
        self, alpha: float = 0.05, *, n_boot: int = 1000, seed: int = 0, n_jobs: int = 1
    ) -> pd.DataFrame:
        """Return percentile intervals from resampling accounts.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        n_boot, seed, n_jobs : int

        Returns
        -------
        DataFrame
            The columns estimate, se, lower and upper. What was assumed does not vary.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_ledger(n_features=3)
        >>> ledger = hd.Ledger(
        ...     data, "fraud", "rejected", "amount", "account", "time", retry_window=1 / 24,
        ...     control="in_group_b", would_reject="would_reject",
        ... )
        >>> ledger.calibrate().conf_int().loc[["r", "s", "gamma"]].round(2)
               estimate    se  lower  upper
        r          0.36  0.15   0.04   0.60
        s          0.23  0.14   0.00   0.53
        gamma      0.61  0.25   0.06   1.00
        """
        values = np.vstack([self.values, self.draws(n_boot, seed, n_jobs)])
        share = values[:, :2].sum(axis=1)
        values = np.column_stack([values, share, ratio(values[:, 0], share)])
        names = ["r", "s", "mean_amount_good", "mean_amount_bad", "d_ru", "gamma"]
        return percentile_table(values[0], values[1:], alpha, names)

    def note(self) -> str:
        """Say where the good share comes from."""
        text = f"The good share of never-accepted (RU) intents, {self.gamma:.2f}, is "
        if self._census is not None and self.source == "control group":
            flagged = self._census[:, ROWS, :MIXED, 1, 1].sum()
            return text + f"estimated from the control group's {flagged:,.0f} flagged rows."
        return text + "an assumption; sensitivity() shows how much it matters."

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the values, with intervals where they were estimated."""
        table, notes = self.conf_int(alpha), [self.note()]
        if self._census is not None and self.source == "control group":
            share = good_account_share(self._census.sum(axis=0))
            notes.append(
                f"Cross-check from counts of accounts: {share:.2f} of RU accounts are good."
            )
        else:
            table = table[["estimate"]]
        return Summary("Calibration", {"Source": self.source}, [SummaryTable("", table)], notes)
