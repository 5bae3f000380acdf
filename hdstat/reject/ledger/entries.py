"""A ledger's rows as arrays: segments, intents, and the hashes that split accounts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.labels import spelling_keys

SEGMENTS = ("AG", "AB", "RG", "RB", "RU", "MIXED")
AG, AB, RG, RB, RU, MIXED = range(6)
PENDING = -1  # accepted, but with no outcome yet

# Accounts are hashed into this many buckets. The bootstrap resamples the buckets' totals, so it
# does not read the rows again.
BUCKETS = 512


@dataclass(frozen=True)
class Entries:
    """Rows of a ledger. Every row of an account is in the same set of entries.

    Attributes
    ----------
    row : ndarray
        The position in the frame.
    account, intent : ndarray
        Codes that are valid only within these entries. Intents are ordered by account and time.
    key : ndarray
        The account's hash, the same in every partition. Without accounts, each row has its own.
    first : ndarray of bool
        Whether the row is the first attempt of its intent.
    attempts, last_amount : ndarray
        The number of rows in the intent, and the amount of the last.
    flagged : ndarray of bool
        Whether the old system rejected the row or, in the control group, would have.
    weights, margin, loss : ndarray or None
        The sampling weights, and the shares of the amount that are earned if good and lost if bad.
    """

    row: np.ndarray
    account: np.ndarray
    intent: np.ndarray
    key: np.ndarray
    segment: np.ndarray
    first: np.ndarray
    attempts: np.ndarray
    amount: np.ndarray
    last_amount: np.ndarray
    time: np.ndarray
    flagged: np.ndarray
    control: np.ndarray
    weights: np.ndarray | None = None
    margin: np.ndarray | None = None
    loss: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: Any) -> Entries:
        if not isinstance(rows, slice) and rows.dtype == bool:
            rows = slice(None) if rows.all() else np.flatnonzero(rows)
        return Entries(
            **{k: values[rows] for k, values in vars(self).items() if values is not None}
        )

    @property
    def weight(self) -> Any:
        """The sampling weights, or 1 if there are none."""
        return 1 if self.weights is None else self.weights

    @property
    def rejected(self) -> np.ndarray:
        """Whether the row was in fact rejected."""
        return self.flagged & ~self.control

    @property
    def fraud(self) -> np.ndarray:
        """Whether the account is known to be fraudulent."""
        return (self.segment == AB) | (self.segment == RB)

    @property
    def good(self) -> np.ndarray:
        """Whether the account is known to be good."""
        return (self.segment == AG) | (self.segment == RG)

    @property
    def bucket(self) -> np.ndarray:
        """The account's bucket."""
        return (self.key % BUCKETS).astype(np.intp)


def join_entries(pieces: Sequence[Entries]) -> Entries:
    """Concatenate entries, renumbering accounts and intents so that they stay distinct."""
    names = [name for name, values in vars(pieces[0]).items() if values is not None]
    columns = {name: [vars(entries)[name] for entries in pieces] for name in names}
    for name in ("account", "intent"):
        starts = np.cumsum([0] + [values.max(initial=-1) + 1 for values in columns[name]])
        columns[name] = [v + start for v, start in zip(columns[name], starts, strict=False)]
    return Entries(**{name: np.concatenate(values) for name, values in columns.items()})


def find_segments(account: np.ndarray, rejected: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Return each row's segment, from what happened to all rows of its account."""
    seen = np.zeros((4, account.max(initial=-1) + 1), dtype=np.int8)
    events = outcome == 0, outcome == 1, rejected, np.isnan(outcome) & ~rejected
    for marks, rows in zip(seen, events, strict=True):
        marks[account.compress(rows)] = 1
    by_history = np.array([PENDING, AG, AB, MIXED, RU, RG, RB, MIXED], dtype=np.int8)
    segments = by_history[seen[0] + 2 * seen[1] + 4 * seen[2]]
    segments[(segments == RU) & (seen[3] == 1)] = PENDING
    return segments[account]


def stable_order(codes: np.ndarray) -> np.ndarray:
    """Return the stable argsort of codes under 2**31. Sorting values is several times faster."""
    return np.sort(codes.astype(np.int64) << 32 | np.arange(len(codes))) & (2**32 - 1)


def _chronology(account: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Order rows by account and time. Ties keep their order."""
    step = np.diff(account)
    if ((step > 0) | ((step == 0) & (time[1:] >= time[:-1]))).all():
        return np.arange(len(account))
    order = np.argsort(time)
    later = np.diff(time[order], prepend=-np.inf) > 0
    if not later.all():
        rank = np.empty_like(order)
        rank[order] = np.cumsum(later)
        order = stable_order(rank)
    return order[stable_order(account[order])]


def find_intents(
    account: np.ndarray, time: np.ndarray, rejected: np.ndarray, amount: np.ndarray, window: float
) -> dict[str, np.ndarray]:
    """Return the fields of `Entries` that describe intents."""
    if account.max(initial=-1) + 1 == len(account) and (np.diff(account) > 0).all():
        ones = np.ones_like(account)  # each row is an account
        return {"intent": account, "first": ones > 0, "attempts": ones, "last_amount": amount}
    order = _chronology(account, time)
    owner, when = account[order], time[order]
    # A gap of exactly one window must count in any unit of time.
    soon = np.diff(when) <= window + 1e-15 * (np.abs(when[1:]) + window)
    opens = np.ones(len(order), dtype=bool)
    opens[1:] = ~((owner[1:] == owner[:-1]) & rejected[order[:-1]] & soon)
    intent, first = np.empty(len(order), dtype=np.int32), np.empty_like(opens)
    intent[order], first[order] = np.cumsum(opens) - 1, opens
    sizes = np.bincount(intent)
    return {
        "intent": intent,
        "first": first,
        "attempts": sizes.astype(np.int32)[intent],
        "last_amount": amount[order[np.cumsum(sizes) - 1]][intent],
    }


def label_keys(labels: Sequence[Any]) -> np.ndarray:
    """Hash account labels, the same way in every process and in every spelling."""
    if set(map(type, labels)) <= {int}:
        with suppress(OverflowError):
            return pd.util.hash_array(np.array(labels, dtype=np.int64))
    text = spelling_keys(labels)
    keys = pd.util.hash_array(np.array(text, dtype=object), categorize=False)
    if not re.search(r"\n-?\d+\n", "\n".join(["", *text, ""])):  # no label is a whole number
        return keys
    digits = (i for i, key in enumerate(text) if key.removeprefix("-").isdecimal())
    whole = [i for i in digits if len(text[i]) <= 20 and -(2**63) <= int(text[i]) < 2**63]
    keys[whole] = label_keys([int(text[i]) for i in whole])
    return keys


def _sortable(values: np.ndarray, kinds: np.ndarray, spare: int) -> np.ndarray:
    """Pack non-negative floats, rounded by `spare` bits, and codes under 64 into integers."""
    return (values.view(np.uint64) + 2 ** (spare - 1)) >> spare << 6 | kinds.astype(np.uint64)


def rank_keys(amount: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Give each row a key of its own, which does not depend on the rows' order."""
    keys = np.empty(len(amount), dtype=np.uint64)
    keys[np.argsort(_sortable(amount, kinds, 6))] = pd.util.hash_array(np.arange(len(amount)))
    return keys


def content_keys(values: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Hash rows by their values, rounded so that a change of units gives the same hashes."""
    return pd.util.hash_array(_sortable(values, kinds, 22))


def tell_apart(key: np.ndarray) -> np.ndarray:
    """Give rows of equal keys different ones."""
    order, place = np.argsort(key), np.arange(len(key), dtype=np.uint64)
    ordered, found = key[order], np.empty_like(key)
    starts = np.maximum.accumulate(place * (ordered != np.roll(ordered, 1)))
    found[order] = pd.util.hash_array(ordered + (place - starts))
    return found


def draw(key: np.ndarray, purpose: str, seed: int = 0) -> np.ndarray:
    """Turn keys into uniform numbers that are independent between purposes and seeds."""
    salt = pd.util.hash_array(np.array([f"{purpose} {seed}"], dtype=object), categorize=False)
    return (pd.util.hash_array(key ^ salt) >> 11) / 2.0**53


def cube(
    index: Sequence[np.ndarray],
    shape: tuple[int, ...],
    measures: Sequence[np.ndarray | None],
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Total each of `measures` by cell. The first axis is the bucket, the second the measure."""
    if weights is not None:
        measures = [weights if values is None else weights * values for values in measures]
    inner = np.zeros(len(index[0]), dtype=np.int8)  # bytes are quicker than ravel_multi_index
    for codes, length in zip(index[1:], shape, strict=True):
        inner = inner * length + codes
    cell = index[0] * int(np.prod(shape)) + inner
    size = BUCKETS * int(np.prod(shape))
    totals = [np.bincount(cell, w, size).reshape(BUCKETS, *shape) for w in measures]
    return np.stack(totals, axis=1).astype(float, copy=False)
