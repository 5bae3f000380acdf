"""Build a design on some rows of a table. The other rows do not count as missing data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hdstat.core.data.table import Table
from hdstat.core.formula.design import Design


class _Rows(Table):
    """The marked rows of a table. Only the columns that are read are copied."""

    def __init__(self, whole: Table, rows: np.ndarray) -> None:
        super().__init__(whole.data)
        self.whole, self.rows, self.index = whole, rows, whole.index[rows]

    def array(self, source: Any, name: str = "") -> Any:
        return self.whole.array(source, name)[self.rows]

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        if self._typed(names):
            return self.whole.numbers(names).T.compress(self.rows, axis=1).T
        return super().numbers(names)


def design_on_rows(build: Callable[[Table], Design], table: Table, rows: np.ndarray) -> Design:
    """Build a design that reads the marked `rows` alone, but knows their places in the table."""
    if rows.all():
        return build(table)
    design, complete = build(_Rows(table, rows)), rows.copy()
    complete[rows] = design.sample.complete
    sample = replace(design.sample, complete=complete)
    return replace(design, sample=sample, source_index=table.index)
