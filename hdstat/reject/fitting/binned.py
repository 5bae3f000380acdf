"""Which columns of a formula are binned: those of ``.``, and numbers inside ``woe()``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from hdstat.core.checks import check_choice, check_flag
from hdstat.core.data.columns import is_numeric
from hdstat.core.data.leaks import has_dot
from hdstat.core.data.table import Table
from hdstat.core.data.text import FEW_LEVELS
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.encoding import lone_columns
from hdstat.core.formula.parsing import parse
from hdstat.reject.card.binning import number_cells
from hdstat.reject.cells import Cells
from hdstat.reject.ledger.entries import Entries

_DIRECTIONS = {"increasing": 1, "decreasing": -1, 1: 1, -1: -1}


@dataclass(frozen=True)
class Binning:
    """Whether ``.`` is binned, and the direction in which risk may move with some columns."""

    dot: bool = True
    monotone: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, binned: Any, monotone: Any) -> Binning:
        """Check a user's arguments."""
        if not isinstance(monotone, Mapping | None):
            raise InputError("monotone must be a dict such as {'income': 'decreasing'}.")
        signs = {
            name: _DIRECTIONS[check_choice(f"monotone[{name!r}]", word, _DIRECTIONS)]
            for name, word in (monotone or {}).items()
        }
        return cls(check_flag("binned", binned), signs)

    def check(self, cells: Sequence[Cells]) -> None:
        """Refuse a constraint that the card cannot apply."""
        numbers = [item.column for item in cells if item.numeric]
        if odd := [name for name in self.monotone if name not in numbers]:
            raise InputError(
                f"monotone names {listing(odd)}, but only binned numbers can be constrained: "
                f"those that '.' brings in or that woe() holds. Here they are {listing(numbers)}."
                if numbers
                else "monotone applies to the numbers that '.' or woe() bins, and there are none."
            )


def dot_columns(formula: Any, table: Table, exclude: Sequence[str]) -> list[str]:
    """List the columns that only ``.`` brings in, and that are in no interaction."""
    if not has_dot(formula):
        return []
    names, hidden = table.names + table.index_names, (*exclude, *table.index_names)
    whole, written = (parse(formula, names, out).fixed for out in (hidden, names))
    skip = {*lone_columns(written), *(name for found in table.unnamed() for name in found)}
    return [name for name in lone_columns(whole) if name not in skip]


def is_quantity(table: Table, name: str, entries: Entries) -> bool:
    """Tell whether a numeric column is a measurement, and not a set of category codes.

    Integers count as codes if a chi-squared test finds different bad rates within their bins.
    """
    column: Any = table.column(name)
    if not is_numeric(column):
        return False
    values = np.sort(column[np.isfinite(column)])
    if len(np.unique(values)) <= FEW_LEVELS or (values % 1).any():
        return len(np.unique(values)) > FEW_LEVELS
    known = entries[(entries.good | entries.fraud) & np.isfinite(column[entries.row])]
    levels, level = np.unique(column[known.row], return_inverse=True)
    cell = number_cells(name, values).codes(levels)
    rows, bad = np.bincount(level), np.bincount(level, known.fraud)
    rate = np.bincount(cell, bad)[cell] / np.bincount(cell, rows)[cell]
    varies = (rate > 0) & (rate < 1)
    squares = ((bad - rows * rate) ** 2)[varies] / (rows * rate * (1 - rate))[varies]
    df = varies.sum() - len(np.unique(cell[varies]))
    return bool(df < 1 or special.chdtrc(df, squares.sum()) > 1e-4)
