"""The cells of one binned feature. Fitting, scoring and SQL all number them in the same way."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hdstat.core.data.labels import LabelIndex

MISSING, OTHER = "(missing)", "(other)"

_FEW_EDGES = 48  # up to here, comparing with every edge is quicker than a binary search


@dataclass(frozen=True)
class Cells:
    """A partition of the possible values of a column.

    A numeric column's cells are its bins, its special codes, and one cell for missing values. A
    factor's cells are its groups of levels, one cell for missing values, and one for rare and new
    levels.

    Attributes
    ----------
    column : str
    edges : tuple of float
        Finite and rising. Bins are closed on the right, and the first and last have no end.
    specials : tuple of float
        Codes, such as -9 or 999, that have a cell each and belong to no bin.
    groups : tuple of tuple, or None
        The levels of each group. It is None for a numeric column.

    Examples
    --------
    >>> age = Cells("age", edges=(25.0, 40.0), specials=(-1.0,))
    >>> age.labels
    ['(-inf, 25]', '(25, 40]', '(40, inf)', '-1', '(missing)']
    >>> age.codes(np.array([25, 26, 90, -1, np.nan])).tolist()
    [0, 1, 2, 3, 4]
    >>> job = Cells("job", groups=(("Office", "Sales"), ("Self",)))
    >>> job.codes(np.array(["sales", "Self", None, "Pilot"])).tolist()
    [0, 1, 2, 3]
    """

    column: str
    edges: tuple[float, ...] = ()
    specials: tuple[float, ...] = ()
    groups: tuple[tuple[Any, ...], ...] | None = None

    @property
    def numeric(self) -> bool:
        """Whether the column is a number."""
        return self.groups is None

    @property
    def ordinary(self) -> int:
        """The number of bins or groups, which come first."""
        return len(self.edges) + 1 if self.groups is None else len(self.groups)

    @property
    def missing(self) -> int:
        """The cell of missing values."""
        return self.ordinary + len(self.specials)

    @property
    def size(self) -> int:
        """The number of cells."""
        return self.missing + (1 if self.numeric else 2)

    @cached_property
    def levels(self) -> LabelIndex:
        """The levels of all the groups, in order."""
        return LabelIndex(level for group in self.groups or () for level in group)

    @cached_property
    def cell_of_level(self) -> np.ndarray:
        """The cell of each of `levels`, then those of a missing and of an unseen label."""
        counts = [*map(len, self.groups or ()), 1, 1]
        return np.repeat(np.arange(len(counts), dtype=np.min_scalar_type(self.size)), counts)

    @property
    def labels(self) -> list[str]:
        """A name for each cell."""
        if self.groups is not None:
            return [*(", ".join(map(str, group)) for group in self.groups), MISSING, OTHER]
        ends = ["-inf", *(f"{edge:.15g}" for edge in self.edges), "inf"]
        bins = [f"({low}, {high}{')' if high == 'inf' else ']'}" for low, high in pairwise(ends)]
        return [*bins, *(f"{code:.15g}" for code in self.specials), MISSING]

    def codes(self, values: Any) -> np.ndarray:
        """Return each row's cell, in the smallest unsigned type.

        Numbers must have been read as doubles, with NaN for a missing value. Labels may be any
        pandas or numpy array.
        """
        if not self.numeric:
            return self.cell_of_level[self.levels.read(values, self.column)[1]]
        small = np.min_scalar_type(self.size)
        if len(self.edges) > _FEW_EDGES or len(values) < 2000:
            codes = np.searchsorted(self.edges, values).astype(small)
        else:
            values, codes = np.ascontiguousarray(values), np.zeros(len(values), small)
            for edge in self.edges:
                codes += (values > edge).view(np.uint8)
        for cell, code in enumerate(self.specials, self.ordinary):
            codes[values == code] = cell
        codes[np.isnan(values)] = self.missing
        return codes


class BinnedTerm(NamedTuple):
    """A fitted feature: its cells, their log-odds effects on each score, and their row counts."""

    cells: Cells
    effects: np.ndarray
    counts: np.ndarray
