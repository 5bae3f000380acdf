"""The ledger: transactions, the old system's decisions, and the outcomes that were seen."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_number
from hdstat.core.data.columns import as_numbers
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, warn
from hdstat.core.summary import Summary, SummaryTable
from hdstat.reject.ledger import calibration as counts
from hdstat.reject.ledger.calibration import Calibration, census, ratio, solve
from hdstat.reject.ledger.entries import AB, AG, MIXED, RB, RG, RU, SEGMENTS, Entries
from hdstat.reject.ledger.evaluation import Evaluation, tally
from hdstat.reject.ledger.guards import check_amounts_not_totalled, check_losses
from hdstat.reject.ledger.reading import (
    FLAGS,
    LedgerRoles,
    by_account,
    find_clock,
    is_earlier,
    read_entries,
    read_window,
    select,
    two_labels,
)
from hdstat.reject.partitions.parts import Parts, example_rows, is_dask, no_rows

_DECISIONS = "__hdstat_decisions"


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

    Attributes
    ----------
    data : DataFrame
    n_dropped : int
        The rows that lack one of these columns.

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
    ) -> None:
        given = {"outcome": outcome, "rejected": rejected, "amount": amount, "account": account}
        given |= {"time": time, "control": control, "would_reject": would_reject}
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
        self._open(data, LedgerRoles(names, window, yes, find_clock(data, time) if time else None))
        if time is None and self.totals[counts.ROWS].sum() > self.totals[counts.INTENTS].sum():
            warn(
                "Without time=, whatever follows a rejection in its account counts as a retrial, "
                "which merges separate purchases. Pass time= and retry_window=."
            )

    def _open(self, data: Any, roles: LedgerRoles) -> None:
        self.data, self.roles = data, roles
        self._parts: Parts[tuple[Entries, int]]
        self._parts, self.shuffled = by_account(
            data, list(roles.columns.values()), roles, lambda f: f.map(_read, roles), _keys
        )
        totals, sizes = zip(*self._parts.gather(_survey), strict=True)
        self._census = np.sum(totals, axis=0)
        self.totals = self._census.sum(axis=0)
        self.n_dropped = sum(sizes) - len(self)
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
        # A Dask frame's graph, like that of a cached Series, leads back to all its columns.
        vars(narrow).update({k: v for k, v in vars(self).copy().items() if not is_dask(v)})
        narrow.data = data.persist() if is_dask(data) else data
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
        """Whether each row opens its intent."""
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
        firsts = self.totals[counts.INTENTS, :MIXED, 0].sum(axis=0)
        return float(ratio(firsts[1], firsts.sum()))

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
        """Estimate what the rows of never-accepted (RU) accounts stand for.

        Parameters
        ----------
        gamma : float, optional
            An assumed good share of RU intents. By default it is estimated from the control
            group, or without one assumed to be 0.5.

        Returns
        -------
        Calibration
        """
        if gamma is not None:
            gamma = check_number("gamma", gamma, 0, 1)
        elif not self.totals[counts.ROWS, :MIXED, 1, 1].any():
            gamma = counts.DEFAULT_GAMMA
            if "control" in self.roles.columns and self.totals[counts.ROWS, RU].any():
                warn(
                    "No row of the control group is marked by would_reject=, so the good share "
                    f"of never-accepted intents is assumed to be {gamma}."
                )
        values, clipped = solve(self.totals, gamma)
        found = Calibration(*values.tolist(), source="assumed", _census=self._census)
        if clipped:
            warn(
                "The control group implies a good share of never-accepted intents, by count or by "
                "amount, outside 0 to 1; it was clipped. The group may be too small or not "
                "random. See calibrate().conf_int(), or state gamma=."
            )
        return replace(found, source="control group") if gamma is None else found

    def evaluate(
        self, decisions: Any, margin: float, calibration: Calibration | None = None
    ) -> Evaluation:
        """Work out what any model's decisions would have earned on this ledger.

        Parameters
        ----------
        decisions : vector of bool, str, fitted model or Scorecard
            True rejects. A string names a column, and a pandas Series is aligned by label.
        margin : float
            The share of a good amount that is profit. A fraud loses the rest.
        calibration : Calibration, optional
            By default `calibrate()`.

        Returns
        -------
        Evaluation
        """
        margin = check_number("margin", margin, 0, 1, strict=True)
        calibration = self.checked_calibration(calibration)
        if hasattr(decisions, "decide"):
            decisions = decisions.decide(self.data)
        if not is_dask(self.data):
            totals = _judge(self.data, self.roles, decisions, self.entries)
            return Evaluation(totals, margin, calibration)
        data = self.data
        if is_dask(decisions):
            data, decisions = data.assign(**{_DECISIONS: decisions}), _DECISIONS
        elif not isinstance(decisions, str):
            raise InputError(
                "On a Dask ledger, decisions must be a column's name or a Dask Series."
            )
        Table(no_rows(data)).position(decisions)
        totals = self._whole_accounts(data, decisions).total(_judge, self.roles, decisions)
        return Evaluation(totals, margin, calibration)

    def checked_calibration(self, given: Any) -> Calibration:
        """Return the calibration that a user passed, or by default `calibrate()`."""
        if given is not None and not isinstance(given, Calibration):
            raise InputError(
                "calibration must be an hd.Calibration, such as ledger.calibrate(gamma=0.3), "
                f"not {given!r:.60}."
            )
        return given or self.calibrate()

    def segment_summary(self) -> SummaryTable:
        """Return `segment_table` as part of a summary."""
        table = self.segment_table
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
        rest = {"Positive class": str(self.classes[1]), "Reject rate": f"{self.reject_rate:.2%}"}
        return Summary("Ledger", facts | rest, [self.segment_summary()], [self.segment_note()])

    def __repr__(self) -> str:
        return f"<Ledger: {len(self):,} rows, {self.reject_rate:.1%} of first attempts rejected>"


def _column_names(given: dict[str, Any], table: Table) -> dict[str, str]:
    names = {role: name for role, name in given.items() if name is not None or role == "outcome"}
    for role, name in names.items():
        if not isinstance(name, str):
            raise InputError(f"{role} must be the name of a column, not a {type(name).__name__}.")
        table.array(name)  # refuses a name that is absent or repeated
    return names


def _snapshot(table: Table) -> Any:
    """Keep the data safe from the caller's later edits; from pandas 3 on that costs nothing."""
    if table.polars:
        return table.data.clone()
    return table.data.copy(deep=int(pd.__version__.split(".")[0]) < 3)


def _read(frame: Any, roles: LedgerRoles) -> tuple[Entries, int]:
    return read_entries(frame, roles), len(frame)


def _keys(part: tuple[Entries, int]) -> np.ndarray:
    return part[0].key


def _survey(part: tuple[Entries, int]) -> tuple[np.ndarray, int]:
    return census(part[0]), part[1]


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


def _judge(
    frame: Any, roles: LedgerRoles, decisions: Any, entries: Entries | None = None
) -> np.ndarray:
    entries = read_entries(frame, roles) if entries is None else entries
    entries = entries[entries.segment != MIXED]
    name = decisions if isinstance(decisions, str) and decisions != _DECISIONS else "decisions"
    values = as_numbers(Table(frame).column(decisions, name), name)[entries.row]
    if np.isnan(values).any():
        raise InputError(
            f"{name!r} is missing in {np.isnan(values).sum():,} rows. Say what becomes of rows "
            "that cannot be scored, for example with .fillna(False)."
        )
    if not np.isin(values, (0, 1)).all():
        raise InputError(
            f"{name!r} must be True or 1 to reject and False or 0 to accept. For scores, compare "
            "them with a cut-off first."
        )
    return tally(entries, values == 1)
