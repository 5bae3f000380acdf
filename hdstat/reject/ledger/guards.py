"""Checks of the input that need the whole ledger, whose rows may lie in many partitions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from hdstat.core.data.columns import as_numbers
from hdstat.core.data.leftovers import check_no_totals
from hdstat.core.data.sample import check_enough_rows, class_lost
from hdstat.core.data.table import Table
from hdstat.reject.ledger.reading import LedgerRoles, frames, read_gaps


def _amounts(frame: Any, name: str) -> np.ndarray:
    amounts = as_numbers(Table(frame).column(name), name)
    return amounts[np.isfinite(amounts)]


def _outline(amounts: np.ndarray) -> tuple[int, float, np.ndarray]:
    return len(amounts), amounts.sum(), amounts[-1:].copy()


def check_amounts_not_totalled(data: Any, name: str) -> None:
    """Refuse a last row that is a total. All amounts are fetched only if that row is large."""
    parts = frames(data, [name]).map(_amounts, name)
    sizes, sums, lasts = zip(*parts.gather(_outline), strict=True)
    if sum(sizes) and 3 * np.concatenate(lasts)[-1] > sum(sums):
        amounts = np.concatenate(parts.gather(np.asarray))
        check_no_totals([amounts], np.ones(len(amounts), dtype=bool))


def check_losses(data: Any, roles: LedgerRoles, classes: Sequence[Any]) -> None:
    """Refuse a ledger if missing values in its columns drop over half of the rows, or a class."""
    parts = frames(data, list(roles.columns.values())).gather(read_gaps, roles)
    gaps = {name: np.concatenate([part[name] for part, _ in parts]) for name in parts[0][0]}
    outcomes = np.concatenate([outcomes for _, outcomes in parts])
    complete = ~np.any([np.zeros(len(outcomes), dtype=bool), *gaps.values()], axis=0)
    check_enough_rows(complete, gaps, len(roles.columns))
    for value, label in enumerate(classes):
        if (rows := outcomes == value).any() and not complete[rows].any():
            lost = {name: gap[rows] for name, gap in gaps.items()}
            raise class_lost(roles.columns["outcome"], [label], lost)
