"""Comparisons and logic inside a term, for numbers, labels and dates."""

from __future__ import annotations

import datetime
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.labels import Factor, check_one_spelling, match_labels, spelling_keys
from hdstat.core.data.times import Clock, as_days
from hdstat.core.errors import listing
from hdstat.core.formula.factors import Declared, as_factor, codes_in


def in_days(value: Any, clock: Clock | None = None) -> Any:
    """Return dates and durations as days, and anything else as it is."""
    if isinstance(value, list):
        return [in_days(item, clock) for item in value]
    if isinstance(value, pd.Period):
        value = value.start_time
    if isinstance(value, datetime.date | np.datetime64):
        stamps = pd.DatetimeIndex([value])
        return as_days((clock or Clock.of(stamps)).read(stamps))[0]
    if isinstance(value, datetime.timedelta):
        return value / datetime.timedelta(days=1)
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m"):
        return as_days(np.asarray(value))
    return value


def as_date(text: str) -> pd.Timestamp:
    """Read a date that starts with its year, the only order that is never ambiguous."""
    try:
        return pd.to_datetime(text, format="ISO8601")
    except ValueError:
        raise ValueError(f"write the date {text!r} in the form '2024-01-31'.") from None


def truth(value: Any) -> Any:
    """Return booleans. As in R, a number is true unless it is 0."""
    values = np.asarray(value)
    if values.dtype.kind not in "bfiu":
        raise ValueError("&, | and ! need comparisons or booleans, not labels.")
    return values != 0


def is_na(value: Any) -> Any:
    """Mark the missing rows."""
    if isinstance(value, Declared):
        return value.factor.codes < 0
    gaps = np.asarray(pd.isna(value))
    return gaps.any(axis=1) if gaps.ndim == 2 else gaps


def _labels(value: Any) -> Factor | None:
    numeric = getattr(getattr(value, "dtype", None), "kind", "O") in "bfiuMm"
    if not isinstance(value, Declared) and (numeric or np.ndim(value) != 1):
        return None
    made = as_factor(value)
    return made.arranged() if made else None


def compare(test: Callable[..., Any], a: Any, b: Any, clock: Clock | None = None) -> Any:
    """Compare two values. With a `clock`, text that is compared with numbers is a date."""
    left, right = _labels(a), _labels(b)
    if left is None and right is None:
        return test(_number(a, clock), _number(b, clock))
    if left is None:
        return compare(lambda x, y: test(y, x), b, a, clock)
    ranks = test(0, 1) != test(1, 0)
    if ranks and not left.ordered:
        raise ValueError(
            "labels without an order can be compared only by == and !=. Make the column an "
            "ordered Categorical, or write ordered(f, levels=c(...))."
        )
    if right is not None or np.ndim(b):
        other = right or as_factor(np.asarray(b, dtype=object)).factor  # type: ignore[union-attr]
        codes = codes_in(other, left.levels) if ranks else other.positions(left.levels)
        return test(left.codes, codes)
    at = match_labels([b], left.levels)[0]
    if ranks and at < 0:
        raise ValueError(f"{b!r} is not one of the levels {listing(left.levels)}.")
    if not isinstance(a, Declared):
        *keys, key = spelling_keys([*left.levels, b])
        same = [level for level, own in zip(left.levels, keys, strict=True) if own == key]
        check_one_spelling(same, "it compares", "If they do differ, compare factor(f).")
    return test(left.codes, at if at >= 0 else -2)


def _number(value: Any, clock: Clock | None) -> Any:
    if isinstance(value, str):
        value = as_date(value) if clock else float(value)
    return in_days(value, clock)


def is_in(x: Any, values: Any, clock: Clock | None = None) -> np.ndarray:
    """R's ``%in%``: a missing value is in no set."""
    found = np.zeros(len(is_na(x)), dtype=bool)
    for value in values if pd.api.types.is_list_like(values) else [values]:
        found |= np.asarray(compare(operator.eq, x, value, clock))
    return found
