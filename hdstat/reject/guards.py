"""The reader's guards on a whole ledger, whose rows may lie in many partitions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hdstat.core.data.columns import as_numbers
from hdstat.core.data.leftovers import check_no_totals
from hdstat.core.data.sample import check_enough_rows
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing
from hdstat.reject.reading import Roles, frames, read_gaps


def _amounts(frame: Any, name: str) -> np.ndarray:
    amounts = as_numbers(Table(frame).column(name), name)
    return amounts[np.isfinite(amounts)]


def _outline(amounts: np.ndarray) -> tuple[int, float, np.ndarray]:
    return len(amounts), amounts.sum(), amounts[-1:].copy()


def check_amounts_not_totalled(data: Any, name: str) -> None:
    """Refuse a last row that totals the amounts. They are fetched only if it is large enough."""
    parts = frames(data, [name]).map(_amounts, name)
    sizes, sums, lasts = zip(*parts.gather(_outline), strict=True)
    if sum(sizes) and 3 * np.concatenate(lasts)[-1] > sum(sums):
        amounts = np.concatenate(parts.gather(np.asarray))
        check_no_totals([amounts], np.ones(len(amounts), dtype=bool))


def check_losses(data: Any, roles: Roles, classes: Sequence[Any]) -> None:
    """Refuse a ledger that loses over half of its rows, or a class, to gaps in its own columns."""
    parts = frames(data, list(roles.columns.values())).gather(read_gaps, roles)
    gaps = {name: np.concatenate([part[name] for part, _ in parts]) for name in parts[0][0]}
    outcomes = np.concatenate([outcomes for _, outcomes in parts])
    complete = ~np.any([np.zeros(len(outcomes), dtype=bool), *gaps.values()], axis=0)
    check_enough_rows(complete, gaps, len(roles.columns))
    for value, label in enumerate(classes):
        if (rows := outcomes == value).any() and not complete[rows].any():
            raise class_lost(roles, label, {name: gap[rows] for name, gap in gaps.items()})


def class_lost(roles: Roles, label: Any, gaps: Mapping[str, np.ndarray]) -> InputError:
    """Build the refusal of a class whose every row has one of the `gaps`."""
    return InputError(
        f"Every row in which {roles.columns['outcome']!r} is {label!r} has a missing value, so "
        f"that class would be lost. The gaps are in {listing([n for n in gaps if gaps[n].any()])}. "
        "Fill them in, or leave out those columns."
    )
