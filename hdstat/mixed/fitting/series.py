"""Put each series in time order, and check its times against the correlation structure."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hdstat.core.data.columns import Column, unpack
from hdstat.core.data.labels import Factor, Grouping
from hdstat.core.data.text import check_not_numbers
from hdstat.core.data.times import DAY, Clock, calendar_gaps
from hdstat.core.errors import InputError
from hdstat.mixed.correlation import Correlation, Timing
from hdstat.mixed.engine.rows import stable_order


class Series(NamedTuple):
    """The `order` that sorts rows by series and time; `first` and `time` are as in `Rows`.

    `unit` names what dates and durations are counted in, and is empty for other times.
    """

    order: np.ndarray
    first: np.ndarray
    time: np.ndarray
    timing: Timing
    unit: str = ""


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


def read_time(column: Column, name: str, clocks: dict[str, Clock]) -> np.ndarray:
    """Return times as numbers, dates or durations; ordered labels count by position."""
    if isinstance(column, Factor):
        check_not_numbers(column, name, "")
        column = unpack(column, name, clocks)
    if not isinstance(column, Factor):
        return column
    if not column.ordered:
        raise InputError(
            f"The time {name!r} holds labels such as {column.levels[0]!r}, which say nothing of "
            "order or distance. Give numbers, dates or an ordered Categorical."
        )
    return column.codes.astype(float)


def count_dates(
    time: np.ndarray, first: np.ndarray, clock: Clock | None, in_steps: bool
) -> tuple[np.ndarray, str, bool]:
    """Count sorted dates or durations in calendar steps, if asked and possible, or else in days.

    Returns the counts, the name of their unit, and whether that is a step.
    """
    moves = np.flatnonzero(~first[1:] & (time[1:] != time[:-1]))
    found = calendar_gaps(time[moves], time[moves + 1], clock) if in_steps and len(moves) else None
    if found is None:
        return (time - time.min()) / DAY, "days", False
    gaps = np.zeros(len(time))
    gaps[moves + 1] = found[1]
    return gaps.cumsum(), found[0].unit, True


def arrange_series(
    structure: Correlation,
    grouping: Grouping | None,
    column: Column | None,
    name: str,
    n: int,
    clocks: dict[str, Clock],
) -> Series:
    """Arrange `n` rows into the series of `grouping`, by the times in `column`."""
    clock, labels, values = structure.clock, [], None
    if isinstance(column, Factor) and clock in ("labels", "unused"):
        labels, values = column.levels, column.codes.astype(float)
    elif column is not None:
        values = read_time(column, name, clocks)
    order, first, time = sort_series(grouping.codes if grouping else np.zeros(n, np.intp), values)
    if clock == "unused":  # times only put the rows in order, and may repeat
        time = np.arange(n, dtype=float)
    unit_name, regular = "", True
    if time.dtype.kind in "Mm":
        time, unit_name, regular = count_dates(time, first, clocks.get(name), clock == "steps")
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
    if clock == "steps" and not regular:
        ratios = gaps / gaps.min()
        odd = gaps[np.abs(ratios - ratios.round()).argmax()]
        raise _uneven(name, f"gaps of {gaps.min():g} and {odd:g} days")
    unit = _step(gaps, name) if clock == "steps" else float(np.median(gaps))
    time = (time - np.repeat(time[starts], lengths)) / unit
    if clock == "steps":
        time, gaps = time.round(), (gaps / unit).round()
    timing = Timing(
        unit, gaps.min() / (1 if clock == "steps" else unit), time.max(), lengths.max(), []
    )
    return Series(order, first, time, timing, unit_name)


def _step(gaps: np.ndarray, name: str) -> float:
    """Return the longest whole step that divides every gap."""
    whole = gaps.round()
    error = np.abs(gaps - whole)
    if error.max() > 1e-6 or whole.min() < 1 or whole.max() > 2**53:
        raise _uneven(name, f"a gap of {gaps[error.argmax()]:g}")
    return 1.0 if whole.min() == 1 else float(np.gcd.reduce(whole.astype(np.int64)))


def _uneven(name: str, gaps: str) -> InputError:
    return InputError(
        f"The time {name!r} must move in whole steps, but it has {gaps}. Number the occasions, "
        "or use hd.ContinuousAR1 for times that are not evenly spaced."
    )
