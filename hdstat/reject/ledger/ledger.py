"""The ledger: transactions, the old system's decisions, and the outcomes that were seen."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_flag, check_number
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, warn
from hdstat.core.summary import Summary, SummaryTable
from hdstat.reject.ledger import calibration as counts
from hdstat.reject.ledger.calibration import Calibration, census, ratio, solve
from hdstat.reject.ledger.entries import AB, AG, MIXED, PENDING, RB, RG, RU, SEGMENTS, Entries
from hdstat.reject.ledger.evaluation import Evaluation, tallies
from hdstat.reject.ledger.guards import check_amounts_not_totalled, check_losses
from hdstat.reject.ledger.judge import (
    DECISIONS,
    Decide,
    Judge,
    given_decisions,
    judge_cells,
    judge_sample,
    judged_rows,
)
from hdstat.reject.ledger.prices import Prices
from hdstat.reject.ledger.reading import (
    FLAGS,
    LedgerRoles,
    by_account,
    find_clock,
    is_earlier,
    read_entries,
    read_window,
    read_with_pending,
    select,
    two_labels,
)
from hdstat.reject.ledger.valuation import assume, value
from hdstat.reject.partitions.parts import Parts, example_rows, is_dask, no_rows


class Ledger:
    """Transactions or applications, of which the rejected ones have no outcome.

    Each account falls in one segment. With no rejection it is AG (good) or AB (bad). With a
    rejection and an accepted row it is RG or RB. With rejections only it is RU (unknown). With
    both good and bad accepted rows it is MIXED, and takes no part in fits and totals.

    A row that follows its account's rejection within `retry_window` is a retrial of the same
    purchase intent. Any other row is a first attempt.

    Parameters
    ----------
    data : DataFrame
        From pandas, polars, Arrow or Dask. A named level of the index counts as a column.
    outcome : str
        The column that marks fraud or default. It is missing exactly in the rejected rows.
    rejected : str, optional
        The old system's decision. By default a row without an outcome was rejected.
    amount : str, optional
        By default every amount is 1.
    account, time : str, optional
        Without `account`, each row is its own account, as in credit applications.
    retry_window : float or Timedelta, optional
        In the units of `time`. For datetimes it is one hour by default.
    control, would_reject : str, optional
        The columns that mark group B, whose every row was accepted, and those of its rows that
        the old system would have rejected.
    positive : optional
        The outcome's label for fraud. By default 1, True, a word such as "yes", "bad" or
        "fraud", or else the rarer label.
    weights : str, optional
        The column of sampling weights: how many rows each one stands for.
    pending : bool
        Whether accepted rows may still await their outcome. Accepted accounts without any known
        outcome are then left out, and those with an outcome are weighted up to represent them.

    Attributes
    ----------
    data : DataFrame
    n_dropped : int
        The rows that lack one of these columns.
    n_pending : int
        The rows of accounts that await their first outcome.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = {
    ...     "user": ["a", "a", "b", "c"],
    ...     "minute": [0, 2, 5, 9],
    ...     "price": [30, 30, 80, 45],
    ...     "fraud": [None, 0, 1, None],
    ... }
    >>> ledger = hd.Ledger(
    ...     data, outcome="fraud", amount="price", account="user", time="minute", retry_window=60
    ... )
    >>> ledger.segments.tolist()
    ['RG', 'RG', 'AB', 'RU']
    >>> ledger.evaluate([False, False, True, True], margin=0.3).npv
    9.0
    """

    def __init__(
        self,
        data: Any,
        outcome: str,
        rejected: str | None = None,
        amount: str | None = None,
        account: str | None = None,
        time: str | None = None,
        *,
        retry_window: Any = None,
        control: str | None = None,
        would_reject: str | None = None,
        positive: Any = None,
        weights: str | None = None,
        pending: bool = False,
    ) -> None:
        given = {"outcome": outcome, "rejected": rejected, "amount": amount, "account": account}
        given |= {"time": time, "control": control, "would_reject": would_reject}
        given |= {"weights": weights}
        if check_flag("pending", pending) and rejected is None:
            raise InputError("pending=True needs rejected=, to tell rejects from pending rows.")
        head = Table(example_rows(data))
        names = _column_names(given, head)
        data = data if is_dask(data) else _snapshot(head)
        if amount is not None:
            check_amounts_not_totalled(data, amount)
        if time is not None and account is None and retry_window is None:
            retry_window = np.inf  # without accounts nothing is a retrial
        window = read_window(retry_window, None if time is None else head.column(time), time)
        labels = {
            role: two_labels(data, role, names[role], positive if role == "outcome" else None)
            for role in FLAGS
            if role in names
        }
        self.classes = labels["outcome"]
        yes = {role: pair[1] for role, pair in labels.items()}
        clock = find_clock(data, time) if time else None
        self._open(data, LedgerRoles(names, window, yes, clock, float(pending)))
        if time is None and self.totals[counts.ROWS].sum() > self.totals[counts.INTENTS].sum():
            warn(
                "Without time=, whatever follows a rejection in its account counts as a retrial, "
                "which merges separate purchases. Pass time= and retry_window=."
            )

    def _open(self, data: Any, roles: LedgerRoles) -> None:
        self.data, self.roles, self.shuffled, self.n_pending = data, roles, False, 0
        self._judging: dict[Any, Any] = {}
        if roles.pending:
            rows, waiting, known = self._whole_accounts(data).total(_pending, roles)
            self.roles = roles = replace(roles, pending=1 + float(ratio(waiting, known)))
            self.n_pending = int(rows)
        self._parts: Parts[tuple[Entries, int]]
        self._parts, self.shuffled = by_account(
            data, list(roles.columns.values()), roles, lambda f: f.map(_read, roles), _keys
        )
        totals, weighted, sizes = zip(*self._parts.gather(_survey), strict=True)
        self._census, self.totals = np.sum(weighted, axis=0), np.sum(totals, axis=(0, 1))
        self.n_dropped = sum(sizes) - len(self) - self.n_pending
        rows = self.totals[counts.ROWS].sum(axis=(1, 2))
        both_classes = rows[[AG, RG, MIXED]].any() and rows[[AB, RB, MIXED]].any()
        if self.n_dropped >= len(self) or (self.n_dropped and not both_classes):
            check_losses(data, roles, self.classes)
        if self._parts.lazy:  # a model reads the columns again, so free the scratch files
            del self._parts

    def narrowed(self, columns: Iterable[str]) -> Ledger:
        """Return the same ledger, holding only its own columns and these."""
        data = select(self.data, [*self.roles.columns.values(), *columns])
        narrow = object.__new__(Ledger)
        # A Dask frame's task graph, like that of a cached Series, still refers to all columns.
        vars(narrow).update({k: v for k, v in vars(self).copy().items() if not is_dask(v)})
        narrow.data = data.persist() if is_dask(data) else data
        narrow._judging = {}
        return narrow

    def __len__(self) -> int:
        return int(self.totals[counts.ROWS].sum())

    @property
    def entries(self) -> Entries:
        """The complete rows of a ledger that is in memory, as arrays."""
        return self._parts.items[0][0]

    def _whole_accounts(self, data: Any, *extra: str) -> Parts[Any]:
        columns = [*self.roles.columns.values(), *extra]
        keys = partial(_frame_keys, roles=self.roles)
        return by_account(data, columns, self.roles, lambda f: f, keys, self.shuffled)[0]

    def _by_row(self, describe: Any) -> Any:
        if not is_dask(self.data):
            return describe(self.data, self.roles, self.entries)
        import dask.dataframe as dd

        parts = self._whole_accounts(self.data).map(describe, self.roles)
        return dd.from_delayed(parts.delayed(), meta=describe(no_rows(self.data), self.roles))

    @cached_property
    def segments(self) -> pd.Series:
        """Each row's segment: "AG", "AB", "RG", "RB", "RU" or "MIXED"."""
        return self._by_row(_segments)

    @cached_property
    def intents(self) -> pd.Series:
        """Each row's purchase intent, numbered from 1 within its account."""
        return self._by_row(_intents)

    @cached_property
    def first_attempts(self) -> pd.Series:
        """Whether each row is the first attempt of its purchase intent."""
        return self._by_row(_first_attempts)

    @property
    def segment_table(self) -> pd.DataFrame:
        """The accounts, intents, rows and amount in each segment."""
        totals = self.totals.sum(axis=(2, 3))
        sizes = {"accounts": counts.ACCOUNTS, "intents": counts.INTENTS, "rows": counts.ROWS}
        columns = {name: totals[measure].astype(int) for name, measure in sizes.items()}
        index = pd.Index(SEGMENTS, name="segment")
        return pd.DataFrame(columns | {"amount": totals[counts.AMOUNT]}, index)

    @property
    def reject_rate(self) -> float:
        """The share of first attempts that the old system rejected, outside the control group."""
        firsts = self._census[:, counts.INTENTS, :MIXED, 0].sum(axis=(0, 1))
        return float(ratio(firsts[1], firsts.sum()))

    @property
    def has_control(self) -> bool:
        """Whether a control group shows what some of the old system's rejects would have done."""
        return bool(self.totals[counts.ROWS, :MIXED, 1, 1].any())

    def before(self, time: Any) -> Ledger:
        """Return the ledger as it stood at `time`.

        Segments depend on an account's later rows. For a split by time, train on this ledger,
        whose segments and intents come from the earlier rows alone.

        Parameters
        ----------
        time : float or datetime
            Rows from this time on are left out.

        Returns
        -------
        Ledger
        """
        if "time" not in self.roles.columns:
            raise InputError("This ledger has no times. Build it with time=.")
        data, roles = self.data, self.roles
        try:
            early = is_earlier(example_rows(data), roles, time)
        except (TypeError, ValueError) as error:
            raise InputError(f"The ledger's times cannot be compared with {time!r}.") from error
        if is_dask(data):
            times = select(data, [roles.columns["time"]])
            job = partial(is_earlier, roles=roles, time=time)
            data = data[times.map_partitions(job, meta=early.iloc[:0])]
        else:
            data = data.filter(early.to_numpy()) if Table(data).polars else data[early.to_numpy()]
        earlier = object.__new__(Ledger)
        earlier.classes = self.classes
        Ledger._open(earlier, data, roles)
        return earlier

    def calibrate(self, gamma: float | None = None) -> Calibration:
        """Estimate the good and bad purchases behind the rows of never-accepted (RU) accounts.

        Parameters
        ----------
        gamma : float, optional
            An assumed good share of RU intents. By default it is estimated from the control
            group, or without one assumed to be 0.5. Models and `evaluate` use that 0.5 only if
            you pass this calibration; by default they derive a share from the known outcomes and
            the old decisions.

        Returns
        -------
        Calibration

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_ledger(n_features=3)
        >>> ledger = hd.Ledger(
        ...     data, "fraud", "rejected", "amount", "account", "time", retry_window=1 / 24,
        ...     control="in_group_b", would_reject="would_reject",
        ... )
        >>> found = ledger.calibrate()
        >>> found.source, round(found.gamma, 2)
        ('control group', 0.61)
        >>> ledger.calibrate(gamma=0.3).source
        'assumed'
        """
        if gamma is not None:
            gamma = check_number("gamma", gamma, 0, 1)
        elif not self.has_control:
            gamma = counts.DEFAULT_GAMMA
            if "control" in self.roles.columns and self.totals[counts.ROWS, RU].any():
                warn(
                    "No row of the control group is marked by would_reject=, so the good share "
                    "of never-accepted intents is an assumption."
                )
        values, clipped = solve(self._census.sum(axis=0), gamma)
        found = Calibration(*values.tolist(), source="assumed", _census=self._census)
        if clipped:
            warn(
                "The control group implies a good share of never-accepted intents, by count or by "
                "amount, outside 0 to 1; it was clipped. The group may be too small or not "
                "random. See calibrate().conf_int(), or state gamma=."
            )
        return replace(found, source="control group") if gamma is None else found

    def priced(self, margin: Any, loss: Any = None) -> tuple[Ledger, Prices]:
        """Check a margin and a loss, and return a ledger that reads any columns that they name."""
        named = {k: v for k, v in {"margin": margin, "loss": loss}.items() if isinstance(v, str)}
        if "margin" not in named:
            margin = check_number("margin", margin, 0, 1, strict=True)
        if "loss" not in named and loss is not None:
            loss = check_number("loss", loss, 1e-9, 1)
        ledger, prices = self, Prices(margin, loss, np.nan, np.nan)
        if not named:
            return self, Prices(margin, loss, margin, 1 - margin if loss is None else loss)
        for role, name in named.items():
            if name not in Table(example_rows(self.data)):
                raise InputError(f"{role} must be a number or a column's name, not {name!r}.")
        if not named.items() <= self.roles.columns.items():
            ledger = copy.copy(self)
            Ledger._open(ledger, self.data, replace(self.roles, columns=self.roles.columns | named))
        *sums, amount = Ledger._whole_accounts(ledger, self.data).total(
            _price_sums, ledger.roles, prices
        )
        if min(sums) <= 0:
            raise InputError("The margin and the loss must each be positive in some rows.")
        return ledger, Prices(margin, loss, sums[0] / amount, sums[1] / amount)

    def evaluate(
        self,
        decisions: Any,
        margin: float | str,
        calibration: Calibration | None = None,
        *,
        loss: float | str | None = None,
    ) -> Evaluation:
        """Work out what any model's decisions would have earned on this ledger.

        Each reject is valued by its probability of being bad, which a scorecard fitted to all of
        the ledger's columns estimates. A control group corrects the bias of that estimate. Without
        one, intervals span a range of bad rates.

        Parameters
        ----------
        decisions : vector of bool, str, fitted model or Scorecard
            True rejects. A string names a column, and a pandas Series is aligned by label. A
            model that was fitted to this very ledger is cross-validated.
        margin : float or str
            The share of a good amount that is profit, or the column that holds it.
        calibration : Calibration, optional
            Given one, the NPV is Zhang's (2015) adjusted NPV, with one flat value for all rejects.
        loss : float or str, optional
            The share of a bad amount that is lost, or its column. By default ``1 - margin``.

        Returns
        -------
        Evaluation

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> found = ledger.evaluate(loans["Records"] == "yes", margin=0.3)
        >>> found.difference().index.tolist()
        ['estimate', 'se', 'lower', 'upper']
        """
        ledger, prices = self.priced(margin, loss)
        check_calibration(calibration)
        record: Any = getattr(decisions, "record", None)
        if hasattr(record, "evaluate_on") and record.training.ledger.data is self.data:
            return record.evaluate_on(ledger, prices, calibration)
        if hasattr(decisions, "decide"):
            decisions = decisions.decide(self.data)
        data = self.data
        if is_dask(data):
            if is_dask(decisions):
                data, decisions = data.assign(**{DECISIONS: decisions}), DECISIONS
            elif not isinstance(decisions, str):
                raise InputError(
                    "On a Dask ledger, decisions must be a column's name or a Dask Series."
                )
            Table(no_rows(data)).position(decisions)
        columns = [decisions] if isinstance(decisions, str) else []
        decide = partial(given_decisions, decisions=decisions)
        return ledger.judged(decide, columns, prices, calibration, data=data)[0]

    def judged(
        self,
        decide: Decide,
        columns: Sequence[str],
        prices: Prices,
        flat: Calibration | None = None,
        *,
        bad_rate: float | None = None,
        n_folds: int = 1,
        data: Any = None,
    ) -> list[Evaluation]:
        """Evaluate the policies of `decide`, which reads `columns` of frames of whole accounts.

        Given a `flat` calibration, all rejects have one value. Otherwise each is valued by its
        estimated probability of being bad, and a stated `bad_rate` fixes the mean probability.
        """
        data, cache = self.data if data is None else data, self._judging
        entries = None if is_dask(data) else self.entries
        plain = flat is not None or not self.totals[counts.ROWS, RU].any()
        if not (plain or "cells" in cache):
            cache["cells"] = judge_cells(
                self.data, self.roles, entries, len(self), self.n_dropped > 0
            )
        cells = [] if plain else cache["cells"]
        frames = self._whole_accounts(data, *columns, *(item.column for item in cells))
        parts = frames.map(judged_rows, self.roles, cells, decide, entries).keep()
        totals, calibration = parts.total(tallies, prices), flat or self.calibrate()
        if plain:
            return [Evaluation(own, prices, calibration) for own in totals]
        sample = judge_sample(parts, len(self))
        if "judge" not in cache:
            cache["judge"] = Judge.of(sample, cells)
        census = self._census.sum(axis=0)
        assumption = assume(sample, cache["judge"], census, self.totals, prices, bad_rate)
        *found, old = value(parts, sample, cache["judge"], assumption, prices, n_folds)
        pairs = zip(totals, found, strict=True)
        return [Evaluation(own, prices, calibration, (risk, old)) for own, risk in pairs]

    def segment_summary(self) -> SummaryTable:
        """Return `segment_table` as part of a summary."""
        table = self.segment_table
        if "account" not in self.roles.columns:  # each row is then an account and an intent
            table = table.drop(columns=["accounts", "intents"])
        return SummaryTable("Segments", table[table["rows"] > 0], {"amount": ",.0f"})

    def segment_note(self) -> str:
        """Explain the segments' names."""
        rows = self.segment_table["rows"].to_numpy()
        text = "Accounts: A never rejected, R rejected at least once; G good, B bad, U unknown."
        if not rows[[RG, RB]].any():
            text = "AG is accepted and good, AB accepted and bad, RU rejected and unknown."
        mixed = (
            " MIXED accounts had both outcomes, as after a takeover, and are in no fit or total."
        )
        return text + mixed * bool(rows[MIXED])

    def summary(self) -> Summary:
        """Return the ledger's size, rejection rate and segments."""
        facts = {"Rows": len(self), "Rows dropped (missing)": self.n_dropped}
        facts |= {"Rows awaiting an outcome": self.n_pending} if self.roles.pending else {}
        rest = {"Positive class": str(self.classes[1]), "Reject rate": f"{self.reject_rate:.2%}"}
        return Summary("Ledger", facts | rest, [self.segment_summary()], [self.segment_note()])

    def __repr__(self) -> str:
        return f"<Ledger: {len(self):,} rows, {self.reject_rate:.1%} of first attempts rejected>"


def check_calibration(given: Any) -> None:
    """Refuse anything but a calibration or None."""
    if given is not None and not isinstance(given, Calibration):
        raise InputError(
            "calibration must be an hd.Calibration, such as ledger.calibrate(gamma=0.3), "
            f"not {given!r:.60}."
        )


def _column_names(given: dict[str, Any], table: Table) -> dict[str, str]:
    names = {role: name for role, name in given.items() if name is not None or role == "outcome"}
    for role, name in names.items():
        if not isinstance(name, str):
            raise InputError(f"{role} must be the name of a column, not a {type(name).__name__}.")
        table.array(name)  # refuses a name that is absent or repeated
    return names


def _snapshot(table: Table) -> Any:
    """Copy the data, so that the caller's later edits do not change the ledger."""
    if table.polars:
        return table.data.clone()
    return table.data.copy(deep=int(pd.__version__.split(".")[0]) < 3)


def _read(frame: Any, roles: LedgerRoles) -> tuple[Entries, int]:
    return read_entries(frame, roles), len(frame)


def _keys(part: tuple[Entries, int]) -> np.ndarray:
    return part[0].key


def _survey(part: tuple[Entries, int]) -> tuple[np.ndarray, np.ndarray, int]:
    plain = census(part[0], weighted=False)
    return plain, plain if part[0].weights is None else census(part[0]), part[1]


def _pending(frame: Any, roles: LedgerRoles) -> np.ndarray:
    entries = read_with_pending(frame, roles)
    waiting, known = entries.segment == PENDING, entries.good | entries.fraud
    return np.array([waiting.sum(), *(np.sum(rows * entries.weight) for rows in (waiting, known))])


def _price_sums(frame: Any, roles: LedgerRoles, prices: Prices) -> np.ndarray:
    entries = read_entries(frame, roles)
    return np.array([np.sum(v * entries.amount * entries.weight) for v in (*prices.of(entries), 1)])


def _frame_keys(frame: Any, roles: LedgerRoles) -> np.ndarray:
    return read_entries(frame, roles).key


def _spread(frame: Any, entries: Entries, values: np.ndarray, name: str, fill: Any) -> pd.Series:
    full = np.full(len(frame), fill, dtype=values.dtype)
    full[entries.row] = values
    return pd.Series(full, Table(frame).index, name=name)


def _segments(frame: Any, roles: LedgerRoles, entries: Entries | None = None) -> pd.Series:
    entries = read_entries(frame, roles) if entries is None else entries
    codes = _spread(frame, entries, entries.segment, "segment", -1)
    return pd.Series(pd.Categorical.from_codes(codes, SEGMENTS), codes.index, name="segment")


def _intents(frame: Any, roles: LedgerRoles, entries: Entries | None = None) -> pd.Series:
    entries = read_entries(frame, roles) if entries is None else entries
    opening = pd.Series(entries.intent).groupby(entries.account).transform("min").to_numpy()
    numbers = _spread(frame, entries, entries.intent - opening + 1, "intent", 0).astype("Int64")
    return numbers.mask(numbers == 0)


def _first_attempts(frame: Any, roles: LedgerRoles, entries: Entries | None = None) -> pd.Series:
    entries = read_entries(frame, roles) if entries is None else entries
    return _spread(frame, entries, entries.first, "first_attempt", False)
