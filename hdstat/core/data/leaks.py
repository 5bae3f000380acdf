"""Find columns that reveal the outcome or who was accepted, so that ``.`` can leave them out."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.table import Table
from hdstat.core.errors import listing

_FEWEST = 10
_RARE = 0.1


def has_dot(formula: Any) -> bool:
    """Tell whether a formula may hold the term ``.``."""
    return isinstance(formula, str) and bool(re.search(r"(?<![\w.])\.(?![\w.])", formula))


def _marks(values: Any, inside: np.ndarray, outside: np.ndarray) -> bool:
    """Tell whether all rows `inside` share one value, or a gap, that is rare `outside`."""
    if min(len(inside), len(outside)) < _FEWEST:
        return False
    column = pd.Series(values, copy=False)
    try:
        if column.take(inside[:200]).nunique(dropna=False) > 1:  # most columns end here
            return False
        codes = column.factorize()[0]
    except TypeError:
        return False
    value = codes[inside[0]]
    return bool((codes[inside] == value).all() and (codes[outside] == value).mean() < _RARE)


def leaking_columns(
    table: Table, sides: Sequence[tuple[np.ndarray, np.ndarray]], skip: Collection[str]
) -> list[str]:
    """List the columns that are constant on one of two `sides`, at a value rare on the other.

    Examples are a decline code that only rejected rows have, and a spend that is zero in all of
    them. A score that the old system merely cut at a threshold is a fair feature, and stays.
    """
    found = []
    for name in table.names:
        if name not in skip:
            values = table.array(name)
            if any(_marks(values, a, b) or _marks(values, b, a) for a, b in sides):
                found.append(name)
    return found


def leak_note(names: Sequence[str]) -> str:
    """Return the summary's note on such columns, if any."""
    reason = "Left out of '.' because they give away the outcome or the old decision"
    return f"{reason}: {listing(names, 10)}." if names else ""
