"""Detect signs of a misread file: unnamed or unsplit columns, and a row of totals."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from hdstat.core.data.columns import Column, is_missing
from hdstat.core.data.labels import Factor
from hdstat.core.data.numbers import rounding_unit
from hdstat.core.errors import InputError


def unnamed(names: Sequence[str], polars: bool = False) -> list[str]:
    """Return the names that pandas, or `polars`, gives to columns without a header."""
    marks = ("", "Unnamed: ") if polars else ("Unnamed: ",)
    return [name for name in names if name[:9] in marks]


def is_filler(column: Column) -> bool:
    """Tell whether a column is empty, or numbers the rows as R's write.csv and to_csv do."""
    missing = is_missing(column)
    if missing.all() or isinstance(column, Factor) or column.dtype.kind != "f":
        return bool(missing.all())
    # Rows may have been dropped or shuffled since, but measurements would repeat or be fractions.
    values = column[~missing]
    return bool((values % 1 == 0).all() and values.min() >= 0 and (np.diff(np.sort(values))).all())


def check_no_totals(columns: Iterable[np.ndarray], complete: np.ndarray) -> None:
    """Refuse data whose last `complete` row is the sum of those above, as far as rounding shows.

    Each of the numeric `columns` must add up, unless it is blank in that row.
    """
    last, chance = len(complete) - 1 - int(complete[::-1].argmax()), 1.0
    for column in islice(columns, 200):
        total, above = abs(float(column[last])), column[:last][np.isfinite(column[:last])]
        if not math.isfinite(total):
            continue
        gap = abs(column[last] - above.sum(dtype=float)) - 1e-6 * total
        # The total may be of unrounded values. Each rounding error has a variance of unit**2 / 12.
        slack = 4.5 * math.sqrt((len(above) + 1) / 12)
        if gap > slack or gap > slack * (unit := rounding_unit(np.append(total, above[:99]))):
            return
        if total and np.count_nonzero(above) > 4:
            # How likely an ordinary value is to be as large, and to come as close by chance.
            near = (2 * max(gap, 0) + unit) / total + 1e-6
            chance *= min(1, near) * min(1, np.abs(above).max() / total)
    if chance <= 1e-3:
        raise InputError(
            "The last row holds the totals of the rows above it. Drop it, or read the file with "
            "skipfooter=1."
        )


def misread(names: Sequence[str]) -> str:
    """Say how a file with these column names should have been read, if they show it."""
    if len(names) == 1 and any(mark in names[0] for mark in ";\t"):
        return f"Its only column is {names[0][:60]!r}: read the file with sep=."
    if len(unnamed(names)) > max(1, len(names) / 2 - 1):
        return "Its columns are unnamed: if the file has title rows, read it with skiprows=."
    return ""


def title_row(name: str) -> str:
    """Give the likeliest cause of a frame of one column that the model cannot use."""
    return f"Its only column is {name[:60]!r}: if that is a title, read the file with skiprows=."


def refuse_unnamed(name: str) -> InputError:
    """Build the error for a column without a header that the user did not select by name."""
    return InputError(
        f"Column {name!r} has no header, and may hold the rows' names. Read the file with "
        "index_col=0, or drop the column. If it is a variable, give it a name."
    )
