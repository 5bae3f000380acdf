"""Read a ledger's own columns into `Entries`, and refuse contradictions."""

from __future__ import annotations

import datetime
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from hdstat.core.checks import check_number
from hdstat.core.data.columns import as_numbers, is_missing
from hdstat.core.data.labels import (
    Factor,
    check_one_spelling,
    match_labels,
    read_factor,
    spelling_keys,
)
from hdstat.core.data.table import Table
from hdstat.core.data.times import Clock
from hdstat.core.errors import InputError, listing
from hdstat.reject.ledger.entries import (
    PENDING,
    RU,
    Entries,
    find_intents,
    find_segments,
    label_keys,
    rank_keys,
)
from hdstat.reject.partitions.parts import Parts, example_rows, is_dask, no_rows

T = TypeVar("T")

FLAGS = ("outcome", "rejected", "control", "would_reject")
SHARES = ("weights", "margin", "loss")

_YES = {"1", "true", "t", "yes", "y"}
_NO = {"0", "false", "f", "no", "n"}
_DECISION = (
    {"rejected", "reject", "declined", "decline", "denied"},
    {"accepted", "accept", "approved", "approve"},
)
_WORDS = {
    "outcome": ({"fraud", "bad", "default", "chargeback"}, {"good", "legit", "ok", "paid"}),
    "rejected": _DECISION,
    "would_reject": _DECISION,
    "control": ({"b", "control"}, {"a"}),
}
_KEY, _POSITION = "__hdstat_key", "__hdstat_position"


@dataclass(frozen=True)
class LedgerRoles:
    """The columns' names by role, the retry window, each flag's "yes" label, and the time scale.

    `pending` is 0 if outcomes may not be pending. Otherwise it multiplies the weights of accounts
    with a known outcome, so that they also represent the accounts that await one.
    """

    columns: dict[str, str]
    window: float = math.inf
    yes: dict[str, Any] = field(default_factory=dict)
    clock: Clock | None = None
    pending: float = 0.0

    @property
    def weighted(self) -> bool:
        """Whether the rows have sampling weights."""
        return "weights" in self.columns or self.pending > 1

    def without_accounts(self) -> LedgerRoles:
        """Return the roles without the account, for a sample that holds incomplete accounts."""
        return replace(self, columns={k: v for k, v in self.columns.items() if k != "account"})


def select(data: Any, columns: Collection[str]) -> Any:
    """Return those columns of a pandas, polars or Dask frame that are among `columns`."""
    wanted = set(columns)
    return data[list(dict.fromkeys(name for name in data.columns if str(name) in wanted))]


def frames(data: Any, columns: Sequence[str], shuffle_on: str | None = None) -> Parts[Any]:
    """Return a frame as parts. Of a Dask frame, only `columns` are read."""
    if not is_dask(data):
        return Parts([data])
    data = select(data, columns)
    if shuffle_on is None:
        return Parts(data.to_delayed(), lazy=True)
    meta = no_rows(data).assign(**{_KEY: np.uint64(0), _POSITION: 0})
    tagged = data.map_partitions(_tag, shuffle_on, meta=meta)
    return Parts(tagged.shuffle(_KEY).to_delayed(), lazy=True).map(_untag)


def _tag(frame: Any, account: str, partition_info: Any = None) -> pd.DataFrame:
    labels = Table(frame).factor(account)
    key = np.append(label_keys(labels.levels), np.uint64(0))[labels.codes]
    position = (partition_info["number"] << 36) + np.arange(len(frame))
    return frame.assign(**{_KEY: key, _POSITION: position})


def _untag(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.sort_values(_POSITION).drop(columns=[_KEY, _POSITION])


def _numbered(parts: Parts[Any]) -> Parts[Any]:
    """Give a Dask frame's rows positions, so that equal rows of two partitions stay apart."""
    if not parts.lazy:
        return parts
    from dask import delayed

    starts = np.cumsum([0, *parts.gather(len)]).tolist()
    return Parts(list(map(delayed(_number), parts.items, starts)), lazy=True)


def _number(frame: pd.DataFrame, start: int) -> pd.DataFrame:
    return frame.assign(**{_POSITION: np.arange(start, start + len(frame))})


def by_account(
    data: Any,
    columns: Sequence[str],
    roles: LedgerRoles,
    build: Callable[[Parts[Any]], Parts[T]],
    keys: Callable[[T], np.ndarray],
    shuffle: bool = False,
) -> tuple[Parts[T], bool]:
    """Build parts that hold whole accounts, and say whether that took a shuffle."""
    account = roles.columns.get("account")
    if account is None:
        return build(_numbered(frames(data, columns))).keep(), False
    if not shuffle:
        parts = build(frames(data, columns)).keep()
        if len(parts.items) == 1:
            return parts, False
        found = np.sort(np.concatenate(parts.map(keys).gather(pd.unique)))
        if (found[1:] != found[:-1]).all():
            return parts, False
        del parts  # frees the scratch files
    return build(frames(data, columns, account)).keep(), True


def _plain_flags(table: Table, name: str) -> np.ndarray | None:
    """Return a column if numpy holds it as numbers or booleans, which need no hashing."""
    values = table.array(name)
    plain = type(values) is pd.arrays.NumpyExtensionArray and values.dtype.kind in "bfiu"
    return np.asarray(values) if plain else None


def _label_counts(frame: Any, name: str) -> Counter[Any]:
    table = Table(frame)
    if (values := _plain_flags(table, name)) is not None:
        kind = bool if values.dtype == bool else int
        found = {kind(label): np.count_nonzero(values == label) for label in (0, 1)}
        if sum(found.values()) == np.count_nonzero(values == values):
            return +Counter(found)
    factor = table.factor(name)
    counts = np.bincount(factor.codes + 1, minlength=len(factor.levels) + 1)[1:]
    return +Counter(dict(zip(factor.levels, counts.tolist(), strict=True)))


def pool_labels(labels: Sequence[Any], name: str) -> Factor:
    """Read the labels that several partitions found as those of one column."""
    factor = read_factor(np.fromiter(labels, dtype=object))
    check_one_spelling(factor.levels, name)
    return factor


def two_labels(data: Any, role: str, name: str, positive: Any = None) -> list[Any]:
    """Return a flag's labels for "no" and "yes". Unfamiliar words take the rarer as "yes"."""
    found = frames(data, [name]).total(_label_counts, name)
    pooled = pool_labels(list(found), name)
    sizes = np.bincount(pooled.codes, list(found.values()))
    counts = dict(zip(pooled.levels, sizes, strict=True))
    labels = sorted(counts, key=str)
    if positive is None and not any(isinstance(label, str) for label in labels):
        if set(labels) <= {0, 1}:
            return [False, True] if labels and isinstance(labels[0], bool) else [0, 1]
        raise _not_a_flag(name, labels)
    if len(labels) > 2:
        raise _not_a_flag(name, labels)
    if positive is None:
        yes, no = _WORDS[role]
        sense = {
            label: (word in yes | _YES) - (word in no | _NO)
            for label, word in zip(labels, spelling_keys(labels), strict=True)
        }
        positive = max(reversed(labels), key=lambda label: (sense[label], -counts[label]))
        if len(labels) == 1 and sense[positive] <= 0:
            return [positive, None]
    elif (at := match_labels([positive], labels)[0]) >= 0:
        positive = labels[at]
    else:
        raise InputError(f"positive={positive!r} is not in {name!r}, which has {listing(labels)}.")
    return [next((label for label in labels if label != positive), None), positive]


def _not_a_flag(name: str, labels: Sequence[Any]) -> InputError:
    return InputError(
        f"Column {name!r} must hold 0 and 1, booleans or two words, but it holds "
        f"{listing(labels)}. Recode it."
    )


def read_window(window: Any, time: Any, name: str | None) -> float:
    """Return the retry window in the units of `read_time`, given the time column's values."""
    if name is None:
        if window is not None:
            raise InputError("retry_window needs a time column. Pass time=, or leave it out.")
        return math.inf
    if isinstance(time, Factor):
        raise InputError(
            f"Column {name!r} must hold numbers or datetimes, not text. Convert it with "
            "pandas.to_datetime or pandas.to_numeric."
        )
    if isinstance(window, float) and window == math.inf:
        return window
    span = isinstance(window, datetime.timedelta | np.timedelta64)
    span |= isinstance(window, str) and bool(re.search("[a-zA-Z:]", window))  # "60" is 60 ns
    if time.dtype.kind == "f":
        if window is None or span:
            raise InputError(
                f"Column {name!r} holds plain numbers, so retry_window must be a number in the "
                "same unit: for one hour, 60 if they are minutes or 1 / 24 if they are days."
            )
        return check_number("retry_window", window, 0)
    try:
        seconds = pd.Timedelta(window if span else "1h").total_seconds()
    except ValueError:
        seconds = math.nan
    if not (span or window is None) or not seconds >= 0:
        raise InputError(
            f"Column {name!r} holds datetimes, so retry_window must be a duration such as "
            f"pandas.Timedelta('1h'), not {window!r}."
        )
    return seconds


def find_clock(data: Any, name: str) -> Clock | None:
    """Choose one way to convert datetimes to numbers for all partitions."""
    head = Table(example_rows(data))
    head.column(name)
    clock = head.clocks.get(name)
    if clock is None or clock.zone is None or not is_dask(data):
        return clock
    first, *rest = frames(data, [name]).gather(_times_of_day, name)
    return Clock.of(first.append(rest))


def _times_of_day(frame: Any, name: str) -> pd.DatetimeIndex:
    stamps = pd.DatetimeIndex(Table(frame).array(name)).dropna()
    local = stamps.tz_localize(None)
    return stamps[~(local - local.normalize()).duplicated()][:2]


def read_time(frame: Any, roles: LedgerRoles) -> np.ndarray:
    """Return times as numbers; datetimes and durations become seconds."""
    table, name = Table(frame), roles.columns["time"]
    if roles.clock:
        table.clocks[name] = roles.clock
    time = table.column(name)
    if isinstance(time, Factor) or time.dtype.kind == "f":
        return as_numbers(time, name)
    origin = np.datetime64(0, "s") if time.dtype.kind == "M" else np.timedelta64(0, "s")
    return (time - origin) / np.timedelta64(1, "s")


def is_earlier(frame: Any, roles: LedgerRoles, time: Any) -> pd.Series:
    """Mark the rows before `time`. A date without a zone is taken in the column's zone."""
    table, name = Table(frame), roles.columns["time"]
    if clock := roles.clock:
        stamp = time.start_time if isinstance(time, pd.Period) else pd.Timestamp(time)
        if stamp.tz and not clock.zone:
            raise TypeError("The ledger's times have no zone.")
        table.clocks[name], time = clock, clock.read(pd.DatetimeIndex([stamp]))[0]
    return pd.Series(table.column(name), table.index) < time


def _flag(table: Table, roles: LedgerRoles, role: str) -> np.ndarray:
    """Return a flag as 1 for yes and NaN where it is missing."""
    name, yes = roles.columns[role], roles.yes[role]
    if yes == 1 and (values := _plain_flags(table, name)) is not None:
        return values.astype(float)
    factor = table.factor(name)
    return np.where(is_missing(factor), np.nan, factor.positions([] if yes is None else [yes]) == 0)


def _refuse(table: Table, wrong: np.ndarray, problem: str, remedy: str) -> None:
    if wrong.any():
        first = table.index[np.flatnonzero(wrong)[:1]].tolist()[0]
        raise InputError(f"{problem} ({wrong.sum():,} found, the first at {first!r}). {remedy}")


def _check_shares(table: Table, names: dict[str, str], values: dict[str, np.ndarray]) -> None:
    if "weights" in names:
        problem = f"The weights {names['weights']!r} must be positive and finite"
        wrong = (values["weights"] <= 0) | np.isinf(values["weights"])
        _refuse(table, wrong, problem, "To leave rows out, drop them or set their weights to NaN.")
    for role in (role for role in ("margin", "loss") if role in names):
        _refuse(
            table,
            ~((values[role] >= 0) & (values[role] <= 1) | np.isnan(values["amount"])),
            f"Column {names[role]!r} must give every row's {role} as a share from 0 to 1",
            "Rejected rows need one too: give what was expected when the row was decided.",
        )


def _check(table: Table, roles: LedgerRoles, values: dict[str, np.ndarray]) -> None:
    names = roles.columns
    _check_shares(table, names, values)
    labelled, outcome = ~np.isnan(values["outcome"]), names["outcome"]
    _refuse(
        table,
        (values["rejected"] == 0) & ~labelled & (not roles.pending),
        f"Column {outcome!r} is missing in accepted rows",
        "Fill it in, or pass pending=True if they are too recent to have an outcome.",
    )
    _refuse(
        table,
        (values["rejected"] == 1) & labelled,
        f"Column {outcome!r} has a label in rows that {names.get('rejected')!r} marks rejected",
        "Their outcome is unknown: set it to NaN.",
    )
    _refuse(
        table,
        (values["rejected"] == 1) & (values["control"] == 1),
        f"The control group, {names.get('control')!r}, has rejected rows",
        "It must accept everything: mark only group B as control.",
    )
    _refuse(
        table,
        values["amount"] < 0,
        f"Column {names.get('amount')!r} has negative amounts",
        "Drop refunds, or net them against their purchases.",
    )
    for role in ("amount", "time"):
        problem = f"Column {names.get(role)!r} holds infinite values"
        _refuse(table, np.isinf(values[role]), problem, "Correct them, or set them to NaN.")


def _values(table: Table, roles: LedgerRoles) -> tuple[dict[str, np.ndarray], Factor | None]:
    """Read the ledger's columns by role, and its accounts."""
    names, n = roles.columns, len(table)
    values = {role: _flag(table, roles, role) if role in names else np.zeros(n) for role in FLAGS}
    if "rejected" not in names:
        values["rejected"] = np.isnan(values["outcome"]).astype(float)
    amount = names.get("amount")
    values["amount"] = as_numbers(table.column(amount), amount) if amount else np.ones(n)
    values["time"] = read_time(table.data, roles) if "time" in names else np.zeros(n)
    values |= {k: as_numbers(table.column(v), v) for k, v in names.items() if k in SHARES}
    _check(table, roles, values)
    if "account" not in names:
        return values, None
    accounts = table.array(names["account"])
    if accounts.dtype.kind in "fiub":
        return values, table.factor(names["account"])
    return values, read_factor(accounts).compact()  # `read_entries` checks the spellings


def _gaps(values: dict[str, np.ndarray], accounts: Factor | None) -> dict[str, np.ndarray]:
    """Mark by role the missing values that drop a row. A missing outcome drops none."""
    needed = "rejected", "control", "amount", "time", "weights"
    gaps = {role: np.isnan(values[role]) for role in needed if role in values}
    gaps["would_reject"] = np.isnan(values["would_reject"]) & (values["control"] == 1)
    return gaps if accounts is None else gaps | {"account": is_missing(accounts)}


def read_gaps(frame: Any, roles: LedgerRoles) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return each column's missing-value mask, and the outcomes, skipping wholly blank rows."""
    table = Table(frame)
    values, accounts = _values(table, roles)
    used = ~np.all([is_missing(table.column(name)) for name in roles.columns.values()], axis=0)
    gaps = _gaps(values, accounts)
    named = {name: gaps[role][used] for role, name in roles.columns.items() if role in gaps}
    return named, values["outcome"][used].astype(np.float16)


def _complete_rows(frame: Any, roles: LedgerRoles) -> Any:
    table = Table(frame)
    keep = ~np.any(list(_gaps(*_values(table, roles)).values()), axis=0)
    return frame.filter(keep) if table.polars else frame[keep]


def complete_frames(
    data: Any, roles: LedgerRoles, any_dropped: bool
) -> Callable[[Sequence[str]], Parts[Any]]:
    """Return a reader of some columns' `frames`, less the rows that the ledger drops."""
    if not (any_dropped and is_dask(data)):
        return partial(frames, _complete_rows(data, roles) if any_dropped else data)
    return lambda names: frames(data, [*names, *roles.columns.values()]).map(_complete_rows, roles)


def read_entries(frame: Any, roles: LedgerRoles) -> Entries:
    """Read the complete rows of a frame that holds whole accounts, but for pending accounts."""
    entries = read_with_pending(frame, roles)
    if roles.pending > 1:
        factor = np.where(entries.segment == RU, 1, roles.pending)
        entries = replace(entries, weights=entries.weight * factor)
    return entries[entries.segment != PENDING] if roles.pending else entries


def read_with_pending(frame: Any, roles: LedgerRoles) -> Entries:
    """Read the complete rows of a frame that holds whole accounts."""
    table = Table(frame)
    values, labels = _values(table, roles)
    values["flagged"] = np.where(values["control"], values["would_reject"], values["rejected"])
    row = np.flatnonzero(~np.any(list(_gaps(values, labels).values()), axis=0))
    rejected, control, flagged = (
        (values[role] == 1)[row] for role in ("rejected", "control", "flagged")
    )
    amounts, time = values["amount"][row], values["time"][row]
    account = (np.arange(len(row)) if labels is None else labels.codes[row]).astype(np.int32)
    segment = find_segments(account, rejected, values["outcome"][row])
    if labels is not None:
        keys = label_keys(labels.levels)
        if not np.diff(np.sort(keys)).all():  # two spellings of one label have the same key
            check_one_spelling(labels.levels, roles.columns["account"])
        key = keys[account]
    elif _POSITION in table:
        key = pd.util.hash_array(np.asarray(table.array(_POSITION))[row])
    else:
        key = rank_keys(amounts, 4 * segment + 2 * flagged + control)
    return Entries(
        row=row.astype(np.int32),
        account=account,
        key=key,
        segment=segment,
        amount=amounts,
        time=time,
        flagged=flagged,
        control=control,
        **{role: values[role][row] for role in SHARES if role in values},
        **find_intents(account, time, rejected, amounts, roles.window),
    )
