"""Put each series in time order, and check its times against the correlation structure."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hdstat.core.data.columns import Column
from hdstat.core.data.labels import Factor, Grouping
from hdstat.core.data.text import check_not_numbers
from hdstat.core.errors import InputError
from hdstat.mixed.correlation import Correlation, Timing
from hdstat.mixed.engine.rows import stable_order

_DAY = np.timedelta64(1, "D")


class Series(NamedTuple):
    """The `order` that sorts rows by series and time; `first` and `time` are as in `Rows`."""

    order: np.ndarray
    first: np.ndarray
    time: np.ndarray
    timing: Timing


def sort_series(codes: np.ndarray, time: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """Return the order by series and time, which rows then start a series, and their times.

    Without times, rows keep their order within a series and are numbered from 0.
    """
    order = stable_order(codes)
    first = np.ones(len(codes), dtype=bool)
    np.not_equal(codes[order[1:]], codes[order[:-1]], out=first[1:])
    if time is None:
        row = np.arange(len(codes))
        return order, first, (row - np.maximum.accumulate(row * first)).astype(float)
    if not (first[1:] | (time[order[1:]] >= time[order[:-1]])).all():
        order = np.argsort(time)
        order = order[stable_order(codes[order])]
    return order, first, time[order]


def read_time(column: Column, name: str) -> np.ndarray:
    """Return times as numbers: dates and durations in days, ordered categories by position."""
    if not isinstance(column, Factor):
        return column if column.dtype.kind == "f" else (column - column.min()) / _DAY
    check_not_numbers(column, name, "")
    if all(isinstance(level, int | float) for level in column.levels):
        return np.array(column.levels, dtype=float)[column.codes]
    if not column.ordered:
        raise InputError(
            f"The time {name!r} holds labels such as {column.levels[0]!r}, which say nothing of "
            "order or distance. Give numbers, dates or an ordered Categorical."
        )
    return column.codes.astype(float)


def arrange_series(
    structure: Correlation, grouping: Grouping | None, column: Column | None, name: str, n: int
) -> Series:
    """Arrange `n` rows into the series of `grouping`, by the times in `column`."""
    clock, labels, values = structure.clock, [], None
    if isinstance(column, Factor) and clock in ("labels", "unused"):
        labels, values = column.levels, column.codes.astype(float)
    elif column is not None:
        values = read_time(column, name)
    order, first, time = sort_series(grouping.codes if grouping else np.zeros(n, np.intp), values)
    if clock == "unused":  # times only put the rows in order, and may repeat
        time = np.arange(n, dtype=float)
    starts = np.flatnonzero(first)
    lengths = np.append(starts[1:], n) - starts
    of = f" of {grouping.name!r}" if grouping else ""
    if len(starts) == n:
        raise InputError(
            f"Every series{of} has one row, so there is no correlation to estimate. "
            "Set group= to the unit that was measured repeatedly."
        )
    steps = time[1:] - time[:-1]
    gaps = steps[~first[1:]]
    if gaps.min() == 0:
        row = order[np.flatnonzero((steps == 0) & ~first[1:])[:1]]
        assert column is not None
        value = (
            column.levels[column.codes[row[0]]] if isinstance(column, Factor) else column[row[0]]
        )
        where = (
            f"Series {grouping.labels[grouping.codes[row[0]]]!s}{of}" if grouping else "The series"
        )
        raise InputError(
            f"{where} has the repeated time {name} = {value}. Times must be unique within a "
            "series: remove duplicate rows, or name a finer series, as in group='a:b'."
        )
    if clock == "labels":
        if column is None and lengths.min() < lengths.max():
            raise InputError(
                f"The series{of} differ in length, so their rows cannot be matched by position. "
                "Name the visits with time=."
            )
        labels = labels or list(range(1, lengths.max() + 1))
        return Series(order, first, time, Timing(1, 1, len(labels) - 1, lengths.max(), labels))
    dated = isinstance(column, np.ndarray) and column.dtype.kind != "f"
    unit = _step(gaps, name, dated) if clock == "steps" else float(np.median(gaps))
    time = (time - np.repeat(time[starts], lengths)) / unit
    if clock == "steps":
        time, gaps, unit = time.round(), (gaps / unit).round(), 1 if dated else unit
    timing = Timing(
        unit, gaps.min() / (1 if clock == "steps" else unit), time.max(), lengths.max(), []
    )
    return Series(order, first, time, timing)


def _step(gaps: np.ndarray, name: str, dated: bool) -> float:
    """Return the longest step that divides every gap. For dates it must be the shortest gap."""
    counts = gaps / gaps.min() if dated else gaps
    whole = counts.round()
    error = np.abs(counts - whole)
    if error.max() > 1e-6 or whole.min() < 1 or whole.max() > 2**53:
        raise InputError(
            f"The time {name!r} must move in whole steps, but it has a gap of "
            f"{gaps[error.argmax()]:g}{' days' * dated}. Number the occasions, or use "
            "hd.ContinuousAR1 for times that are not evenly spaced."
        )
    if dated or whole.min() == 1:
        return float(gaps.min()) if dated else 1.0
    return float(np.gcd.reduce(whole.astype(np.int64)))
