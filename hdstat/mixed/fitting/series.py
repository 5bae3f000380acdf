"""Put each series in time order, and check its times against the correlation structure."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hdstat.core.data.columns import Column, unpack
from hdstat.core.data.labels import Factor, Grouping, dense_codes
from hdstat.core.data.text import check_not_numbers
from hdstat.core.data.times import DAY, CalendarStep, Clock, calendar_gaps
from hdstat.core.errors import InputError
from hdstat.mixed.correlation import Correlation, RangedCorrelation, StateCorrelation, Timing
from hdstat.mixed.engine.rows import stable_order
from hdstat.mixed.structures.tables import SeparateTables, VisitCorrelation


class Series(NamedTuple):
    """The `order` that sorts rows by series and time; `first` and `time` are as in `Rows`.

    `unit` names what dates and durations are counted in, and is empty for other times. `step` is
    their calendar step, if they count in one. `origin` is each series' first time or place as the
    user gave it, from which `time` or `coords` count.
    """

    order: np.ndarray
    first: np.ndarray
    time: np.ndarray
    timing: Timing
    unit: str = ""
    origin: np.ndarray | None = None
    step: CalendarStep | None = None
    coords: np.ndarray | None = None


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
) -> tuple[np.ndarray, str, CalendarStep | None]:
    """Count sorted dates or durations in calendar steps, if asked and possible, or else in days.

    Returns the counts, the name of their unit, and the step if that is one.
    """
    moves = np.flatnonzero(~first[1:] & (time[1:] != time[:-1]))
    found = calendar_gaps(time[moves], time[moves + 1], clock) if in_steps and len(moves) else None
    if found is None:
        return (time - time.min()) / DAY, "days", None
    gaps = np.zeros(len(time))
    gaps[moves + 1] = found[1]
    return gaps.cumsum(), found[0].unit, found[0]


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
        if isinstance(structure, VisitCorrelation) and structure.ordered:
            column = _in_order(column, name)
        labels, values = column.levels, column.codes.astype(float)
    elif column is not None:
        values = read_time(column, name, clocks)
    order, first, time = sort_series(grouping.codes if grouping else np.zeros(n, np.intp), values)
    if clock == "unused":  # times only put the rows in order, and may repeat
        time = np.arange(n, dtype=float)
    starts = _starts(first, grouping)
    unit_name, step, origin = "", None, time[starts]
    if time.dtype.kind in "Mm":
        time, unit_name, step = count_dates(time, first, clocks.get(name), clock == "steps")
    lengths = np.append(starts[1:], n) - starts
    of = f" of {grouping.name!r}" if grouping else ""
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
    if clock == "steps" and unit_name and not step:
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
    if isinstance(structure, StateCorrelation) and unit != 1:
        unit_name = f"steps of {unit:g}"
    return Series(order, first, time, timing, unit_name, origin, step)


def _starts(first: np.ndarray, grouping: Grouping | None) -> np.ndarray:
    if first.all():
        of = f" of {grouping.name!r}" if grouping else ""
        raise InputError(
            f"Every series{of} has one row, so there is no correlation to estimate. "
            "Set group= to the unit that was measured repeatedly."
        )
    return np.flatnonzero(first)


def _in_order(visits: Factor, name: str) -> Factor:
    """Order labels such as "week 2" and "week 10" by their numbers, not alphabetically."""
    levels = visits.levels
    if visits.ordered or not isinstance(levels[0], str):
        return visits
    found = [re.fullmatch(r"(\D*)(\d+(?:\.\d+)?)(\D*)", label) for label in levels]
    matches = [match for match in found if match and not match[1].endswith((" -", "."))]
    if len(matches) == len(levels) and len({match.group(1, 3) for match in matches}) == 1:
        order = np.argsort([float(match[2]) for match in matches])
        return Factor(order.argsort()[visits.codes], [levels[i] for i in order], ordered=True)
    if visits.text or levels == sorted(levels):
        raise InputError(
            f"The order of the visits matters, but {name!r} holds labels such as {levels[0]!r}. "
            "Give numbers, dates or an ordered Categorical."
        )
    return visits


def arrange_places(
    structure: RangedCorrelation, grouping: Grouping | None, places: dict[str, np.ndarray]
) -> Series:
    """Arrange rows into the fields of `grouping`, by the coordinates in `places`."""
    from scipy.spatial import KDTree

    coords = np.array(list(places.values()))
    codes = grouping.codes if grouping else np.zeros(coords.shape[1], np.intp)
    order = np.lexsort([*coords[::-1], codes])
    codes, coords = codes[order], coords[:, order]
    _, first, position = sort_series(codes, None)
    starts = _starts(first, grouping)
    repeated = np.append(False, ~np.diff(coords).any(axis=0)) & ~first
    if (repeated | first).all() or (repeated.any() and not structure.nugget):
        row = repeated.argmax()
        place = ", ".join(f"{name} = {x:g}" for name, x in zip(places, coords[:, row], strict=True))
        of = f" of {grouping.name} {grouping.labels[codes[row]]!s}" if grouping else ""
        raise InputError(
            f"Two rows{of} share the place {place}, so they would correlate perfectly. Name "
            "separate fields with group=, average the rows or, if places vary, add nugget=True."
        )
    origin = coords[:, starts]
    coords = coords - origin[:, codes]
    extents = np.maximum.reduceat(coords, starts, 1) - np.minimum.reduceat(coords, starts, 1)
    longest = float(np.linalg.norm(extents, axis=0).max())
    apart = np.vstack([coords, 2 * longest * codes]).T[~repeated]  # no neighbour in another field
    gaps = KDTree(apart).query(apart, [2], distance_upper_bound=1.5 * longest)[0]
    unit = float(np.median(gaps[np.isfinite(gaps)]))
    timing = Timing(unit, gaps.min() / unit, longest / unit, int(position.max()) + 1, [])
    return Series(order, first, position, timing, origin=origin, coords=coords / unit)


def separate_arms(
    structure: VisitCorrelation, series: Series, arms: Grouping, grouping: Grouping | None
) -> tuple[SeparateTables, Series]:
    """Treat each arm's visits as distinct, so that each arm gets its own correlation matrix."""
    arm, timing = arms.codes[series.order], series.timing
    if len(mixed := np.flatnonzero((np.diff(arm) != 0) & ~series.first[1:])):
        row = series.order[mixed[0]]
        which = f"Series {grouping.labels[grouping.codes[row]]!s}" if grouping else "The series"
        raise InputError(
            f"{which} has rows in more than one level of {arms.name!r}, but by= needs each series "
            f"to lie in one. If the labels are reused, add {arms.name!r} to group=, as in 'a:b'."
        )
    count = len(timing.labels)
    time, cells = dense_codes(arm * count + series.time.astype(np.intp))
    timings = {}
    for a, label in enumerate(arms.labels):
        visits = [timing.labels[cell % count] for cell in cells[cells // count == a]]
        if len(visits) < 2:
            raise InputError(
                f"{arms.name} {label!r} has only the visit {visits[0]!r}, so there is no "
                "correlation to estimate in it. Merge it with another level, or leave out by=."
            )
        timings[f"{arms.name}[{label}]"] = replace(timing, labels=visits)
    labels = [visit for own in timings.values() for visit in own.labels]
    apart = series._replace(time=time.astype(float), timing=replace(timing, labels=labels))
    return SeparateTables(structure.group, structure.time, inner=structure, arms=timings), apart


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
