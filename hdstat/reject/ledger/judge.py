"""The valuation model, or *judge*: a scorecard that estimates each reject's risk.

It uses all of the ledger's columns, so it does not depend on the model that is being evaluated.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.columns import as_numbers
from hdstat.core.data.leaks import leaking_columns
from hdstat.core.data.leftovers import unnamed
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.reject.card.binning import MOST_FEATURES, find_cells
from hdstat.reject.card.matrix import CellCodes
from hdstat.reject.card.prior import Layout
from hdstat.reject.card.smoothing import Smooth, smooth
from hdstat.reject.cells import Cells
from hdstat.reject.ledger import evidence
from hdstat.reject.ledger.entries import (
    MIXED,
    Entries,
    content_keys,
    draw,
    join_entries,
    tell_apart,
)
from hdstat.reject.ledger.evidence import EncodedRows, Labels
from hdstat.reject.ledger.reading import LedgerRoles, complete_frames, frames, read_entries
from hdstat.reject.partitions.parts import Parts, example_rows, is_dask

DECISIONS = "__hdstat_decisions"  # the column that carries a Dask Series of decisions
JUDGE_ROWS = 100_000
PILOT_ROWS = 50_000


@dataclass(frozen=True)
class Decisions:
    """Which entries each of several policies rejects, in a row for each policy.

    Only the `counted` entries are valued. Each was decided by a policy fitted without its `fold`.
    """

    reject: np.ndarray
    counted: np.ndarray
    fold: np.ndarray


Decide = Callable[[Any, Entries], Decisions]


def given_decisions(frame: Any, entries: Entries, decisions: Any) -> Decisions:
    """Read a user's vector of decisions, or the column that holds them."""
    name = decisions if isinstance(decisions, str) and decisions != DECISIONS else "decisions"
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
    return Decisions(values[None] == 1, np.ones(len(values), bool), np.zeros(len(values), np.intp))


@dataclass(frozen=True)
class JudgedRows(EncodedRows):
    """Rows binned for the valuation model, with each one's hash (`key`) and `fold`."""

    key: np.ndarray
    fold: np.ndarray

    def take(self, rows: np.ndarray) -> JudgedRows:
        """Return the rows at these positions."""
        own = self.entries[rows], self.X[rows], self.key[rows], self.fold[rows]
        return JudgedRows(*own, cells=self.cells.take(rows))


def outcome_sides(entries: Entries) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pair the sets of rows that a leaking column would tell apart."""
    accepted = ~entries.rejected
    good, bad = entries.row[accepted & entries.good], entries.row[accepted & entries.fraud]
    return [(good, bad), (good, entries.row[~accepted])]


def _every(frame: pd.DataFrame, stride: int) -> pd.DataFrame:
    return frame.iloc[::stride]


def judge_cells(
    data: Any, roles: LedgerRoles, entries: Entries | None, n_rows: int, any_dropped: bool
) -> list[Cells]:
    """Bin the amount and every column without a role, except ids, dates and leaking columns."""
    table = Table(example_rows(data))
    skip = {name for role, name in roles.columns.items() if role != "amount"}
    skip |= {*pd.Index(table.names)[pd.Index(table.names).duplicated()]}
    skip |= {*unnamed(table.names, polars=True)}
    if entries is None:
        table = Table(pd.concat(frames(data, table.names).gather(_every, n_rows // PILOT_ROWS + 1)))
        entries = read_entries(table.data, roles.without_accounts())
    skip |= {*leaking_columns(table, outcome_sides(entries), skip)}
    names = [name for name in table.names if name not in skip][:MOST_FEATURES]
    read = complete_frames(data, roles, any_dropped)
    return list(find_cells(read, names, n_rows, is_dask(data), skip_odd=True))


def judged_rows(
    frame: Any, roles: LedgerRoles, cells: Sequence[Cells], decide: Decide, entries: Any = None
) -> tuple[JudgedRows, Decisions]:
    """Decide and encode a frame of whole accounts."""
    entries = read_entries(frame, roles) if entries is None else entries
    entries = entries[entries.segment != MIXED]
    codes, key = CellCodes.read(Table(frame), cells, entries.row), entries.key
    if "account" not in roles.columns:  # so that the order of the rows changes nothing
        content = codes.fingerprint(len(entries)) + np.sqrt(entries.amount)
        key = tell_apart(content_keys(content, 4 * entries.segment + 2 * entries.flagged))
    decisions = decide(frame, entries)
    X = np.ones((len(entries), 1))
    return JudgedRows(entries, X, key, decisions.fold, cells=codes), decisions


def _sampled(part: tuple[JudgedRows, Decisions], share: float) -> JudgedRows:
    rows = part[0]
    return rows if share >= 1 else rows.take(np.flatnonzero(draw(rows.key, "judge") < share))


def judge_sample(parts: Parts[tuple[JudgedRows, Decisions]], n_rows: int) -> JudgedRows:
    """Bring the accounts that the judge learns from into memory."""
    found = parts.gather(_sampled, JUDGE_ROWS / n_rows)
    arrays = (np.concatenate([vars(rows)[k] for rows in found]) for k in ("X", "key", "fold"))
    entries = join_entries([rows.entries for rows in found])
    return JudgedRows(entries, *arrays, cells=CellCodes.join([rows.cells for rows in found]))


def _known_within(rows: JudgedRows, folds: Collection[int]) -> Labels:
    y, weights = evidence.known_outcomes(rows)
    return y, weights * np.isin(rows.fold, list(folds))


@dataclass(frozen=True)
class Judge:
    """A scorecard of the `known` outcomes, and the coefficients of one of the `old` decisions."""

    layout: Layout
    old: np.ndarray
    known: Smooth

    @classmethod
    def of(cls, sample: JudgedRows, cells: Sequence[Cells]) -> Judge:
        """Fit both cards."""
        layout = Layout(cells, evidence.cell_counts(sample), np.ones(1), np.zeros(1))
        weighted = sample.entries.weights is not None
        return cls(layout, *evidence.card_evidence(Parts([sample]), layout, weighted))

    def refit(self, sample: JudgedRows, folds: Collection[int]) -> Smooth:
        """Fit the outcomes of some folds alone, under the prior of the whole ledger."""
        parts, target = Parts[JudgedRows]([sample]), partial(_known_within, folds=folds)
        weighted = sample.entries.weights is not None
        labels = evidence.with_sampling_weights(parts, target) if weighted else target
        return smooth(
            evidence.card_problems(parts, labels), self.layout, self.known.prior, rounds=0
        )


def in_thirds(rows: JudgedRows) -> JudgedRows:
    """Assign the accounts at random to three folds, for cross-fitting the valuation model."""
    return replace(rows, fold=(3 * draw(rows.key, "control")).astype(np.intp))
