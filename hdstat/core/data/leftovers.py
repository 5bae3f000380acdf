"""What a frame shows of the file behind it: unnamed or unsplit columns, and a row of totals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from hdstat.core.data.columns import Column, Factor, is_missing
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
    """Refuse data whose last `complete` row is the sum of those above in all numeric `columns`."""
    last, odds = len(complete) - 1 - int(complete[::-1].argmax()), 1.0
    for column in columns:
        above = column[:last][np.isfinite(column[:last])]
        if not abs(column[last] - above.sum()) <= 1e-6 * abs(column[last]):
            return
        if np.count_nonzero(above) > 4:  # small whole numbers can add up by chance
            odds *= abs(column[last]) if (above % 1 == 0).all() else 1e6
    if odds >= 1000:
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
    """Build the refusal of a column that came in with all the others, and has no header."""
    return InputError(
        f"Column {name!r} has no header, and may hold the rows' names. Read the file with "
        "index_col=0, or drop the column. If it is a variable, give it a name."
    )
