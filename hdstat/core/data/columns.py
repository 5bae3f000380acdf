"""One column of user data, read as numbers, times or labels."""

from __future__ import annotations

import datetime
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hdstat.core.data.labels import Factor, check_one_spelling, read_factor
from hdstat.core.data.numbers import as_written
from hdstat.core.data.text import check_not_numbers
from hdstat.core.data.times import Clock, as_days
from hdstat.core.errors import InputError, listing

Column: TypeAlias = "np.ndarray | Factor"


def read_column(values: Any, name: str, clocks: dict[str, Clock] | None = None) -> Column:
    """Read a pandas array as floats, datetimes, durations or a Factor, in a copy.

    Datetimes use the `Clock` in ``clocks[name]``. If there is none, one is chosen and stored there.
    """
    kind = values.dtype.kind
    if kind in "fiu":
        if isinstance(values, pd.arrays.NumpyExtensionArray):
            return as_written(np.asarray(values))
        narrow = kind == "f" and values.dtype.itemsize < 8
        return as_written(values.to_numpy(dtype=np.float32 if narrow else float, na_value=np.nan))
    if isinstance(values.dtype, pd.PeriodDtype):
        return read_column(values.to_timestamp(), name, clocks)
    if kind == "M":
        stamps, clocks = pd.DatetimeIndex(values), {} if clocks is None else clocks
        return clocks.setdefault(name, Clock.of(stamps)).read(stamps)
    if kind == "m":
        return pd.TimedeltaIndex(values).to_numpy(copy=True)
    if kind == "c":
        raise InputError(f"Column {name!r} holds complex numbers. Use its real part or modulus.")
    factor = read_factor(values)
    if isinstance(values, pd.Categorical) or factor.is_boolean or factor.text:
        return factor
    return unpack(factor, name, clocks)


def unpack(factor: Factor, name: str, clocks: dict[str, Clock] | None = None) -> Column:
    """Return labels that are all numbers, all times or all durations as such; others unchanged."""
    levels = factor.levels
    if all(isinstance(level, Real | Decimal) for level in levels):
        return np.array([*levels, np.nan], dtype=float)[factor.codes]
    if all(isinstance(level, datetime.timedelta) for level in levels):
        return pd.to_timedelta([*levels, None]).to_numpy()[factor.codes]
    if all(isinstance(level, datetime.date | pd.Period) for level in levels):
        levels = [level.start_time if isinstance(level, pd.Period) else level for level in levels]
        zones = {str(getattr(level, "tzinfo", None)) for level in levels}
        stamps = pd.to_datetime([*levels, None], utc=len(zones) > 1)
        return read_column(stamps.array[factor.codes], name, clocks)
    return factor


def is_numeric(column: Column) -> bool:
    """Tell whether a column holds numbers."""
    return not isinstance(column, Factor) and column.dtype.kind == "f"


def is_missing(column: Column) -> np.ndarray:
    """Mark the missing rows."""
    return column.codes < 0 if isinstance(column, Factor) else np.isnan(column)


def as_numbers(column: Column, name: str) -> np.ndarray:
    """Return a column as floats, with booleans as 0 and 1, or refuse it."""
    if not isinstance(column, Factor):
        if column.dtype.kind != "f":
            raise InputError(
                f"Column {name!r} holds dates or durations. Convert it to a number in a unit "
                "of your choice, such as days since the first date."
            )
        return column
    if column.is_boolean or not column.levels:
        return np.array([*column.levels, np.nan], dtype=float)[column.codes]
    check_not_numbers(column, name)
    raise InputError(
        f"Column {name!r} must be numeric, but it holds labels such as {column.levels[0]!r}. "
        "Convert it to numbers."
    )


def as_predictor(column: Column, name: str) -> np.ndarray:
    """Do as `as_numbers`, but count dates and durations in days."""
    dated = not isinstance(column, Factor) and column.dtype.kind in "Mm"
    return as_days(np.asarray(column)) if dated else as_numbers(column, name)


def read_weights(columns: dict[str, Column], key: str | None) -> np.ndarray | None:
    """Return the prior weights that a sample holds under `key`, which must be positive."""
    if key is None:
        return None
    weights = as_numbers(columns[key], key)
    if (weights <= 0).any():
        raise InputError(
            f"The weights {key!r} must be positive, but the smallest is {weights.min():g}. To "
            "leave rows out, drop them or set their weights to NaN."
        )
    return weights


def check_counts(values: np.ndarray, subject: str) -> None:
    """Refuse numbers that are negative, or not whole up to rounding. `subject` names them."""
    negative = values < 0
    wrong = negative if negative.any() else np.abs(values - np.rint(values)) > 1e-7 * (1 + values)
    if wrong.any():
        fault = "negative" if negative.any() else "not whole"
        raise InputError(
            f"{subject} must be counts, but {np.count_nonzero(wrong):,} of the values are {fault}, "
            f"such as {values[wrong][0]:g}."
            + ("" if negative.any() else " Give the counts themselves, not rates or proportions.")
        )


def as_classes(column: Column, name: str) -> Factor:
    """Return an outcome as a Factor of two or more classes, whose order ignores letter case."""
    factor = read_factor(column).compact()
    classes = factor.levels
    check_one_spelling(classes, name, "If they do differ, rename one.")
    if len(classes) == 1:
        raise InputError(f"Outcome {name!r} has only one class, {classes[0]!r}; it needs two.")
    # Python's default sort puts capitals first. The user did not choose that, so ignore case.
    if not factor.ordered and set(map(type, classes)) == {str} and classes == sorted(classes):
        classes = sorted(classes, key=str.casefold)
        return Factor(factor.positions(classes), classes)
    return factor


def as_binary(column: Column, name: str) -> tuple[np.ndarray, list[Any]]:
    """Return a two-class outcome as 0 and 1, with its classes. The second class is positive."""
    factor = as_classes(column, name)
    if len(factor.levels) > 2:
        raise InputError(
            f"Outcome {name!r} must have two classes, but it holds {listing(factor.levels)}. "
            "Recode it, or keep the rows of two classes."
        )
    return factor.codes.astype(float), factor.levels
