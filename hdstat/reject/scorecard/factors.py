"""A scorecard's factors: levels, groups of levels, or the bins of a number."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from hdstat.reject.cells import MISSING, Cells
from hdstat.reject.scorecard.expressions import bin_label
from hdstat.reject.scorecard.rows import exact_positions

#: Many JSON readers hold every number as a double, which keeps integers apart only below this.
EXACT_INTEGERS = 2**53

_NAMED_LEVELS = 4


def stored_levels(key: str, levels: Sequence[Any]) -> dict[str, Any]:
    """Return the field "levels" or "groups", with long integers as text that is marked as such."""
    flat = list(chain.from_iterable(levels) if key == "groups" else levels)
    long = set(map(type, flat)) == {int} and max(map(abs, flat)) >= EXACT_INTEGERS
    form: Any = str if long else lambda level: level
    stored = [list(map(form, item)) if key == "groups" else form(item) for item in levels]
    return {key: stored} | ({"integers": True} if long else {})


class CardFactor:
    """One entry of a document's factors.

    Attributes
    ----------
    cells : Cells
    expression : list or None
        What gives its values, if not a column.
    open : bool
        Whether every value has a cell. If not, only the `cells` of its levels exist.
    binned : bool
        Whether it is the bins or groups of a column.
    """

    def __init__(self, entry: dict[str, Any]) -> None:
        self.expression, self.open = entry.get("expression"), entry.get("open", True)
        self.binned, column = "levels" not in entry, entry.get("column", "")
        if "edges" in entry:
            edges, specials = (tuple(map(float, entry[key])) for key in ("edges", "specials"))
            self.cells = Cells(column, edges, specials)
        else:
            groups = entry["groups"] if self.binned else zip(entry["levels"])
            if entry.get("integers"):
                groups = (map(int, group) for group in groups)
            self.cells = Cells(column, groups=tuple(map(tuple, groups)))
        self.size = self.cells.size if self.open else self.cells.ordinary
        levels = self.cells.levels
        #: Whether its levels are numbers that a double holds exactly.
        self.numbered = bool(levels) and all(
            type(v) is float or (type(v) is int and abs(v) < EXACT_INTEGERS) for v in levels
        )

    def codes(self, values: Any, spellings: bool) -> np.ndarray:
        """Return each row's cell. A row that has none gets `size` or more."""
        cells = self.cells
        if cells.numeric:
            return cells.codes(values)
        if self.expression is not None:
            at = pd.Index(cells.levels, dtype=float).get_indexer(values)
            return np.where(at < 0, self.size, at)
        if self.numbered and values.dtype.kind == "f":  # a huge code is just a new level
            values = pd.Series(values).mask(lambda v: v.abs() >= EXACT_INTEGERS, np.inf).array
        if spellings:
            return cells.codes(values)
        return cells.cell_of_level[exact_positions(values, cells.levels, cells.column)]

    @property
    def labels(self) -> list[Any]:
        """A name for each cell."""
        if self.binned:
            return self.cells.labels
        labels = [bin_label(self.expression, level) for level in self.cells.levels]
        return labels + [MISSING, "(unseen)"] * self.open

    @property
    def phrases(self) -> list[str]:
        """What being in each cell of a binned column says about an applicant."""
        cells = self.cells
        if cells.groups is None:
            edges = [f"{edge:,.15g}" for edge in cells.edges]
            above, upto = (["", *(f"above {e}" for e in edges)], [f"at most {e}" for e in edges])
            sides = zip(above, [*upto, ""], strict=True)
            said = [" and ".join(filter(None, pair)) or "known" for pair in sides]
            said += [*(f"{code:.15g}" for code in cells.specials), "missing"]
        else:
            said = [*map(_either, cells.groups), "missing", "a rare or new level"]
        return [f"{cells.column} is {text}" for text in said]


def _either(levels: Sequence[Any]) -> str:
    names = list(map(str, levels))
    if len(names) > _NAMED_LEVELS:
        names[_NAMED_LEVELS - 1 :] = [f"one of {len(names) - _NAMED_LEVELS + 1} others"]
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
