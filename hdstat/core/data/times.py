"""Dates, times and durations: as days in a predictor, and as calendar steps in a series."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

DAY = np.timedelta64(1, "D")

_MONTHS = {"year": 12, "quarter": 3, "month": 1}
_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_NEAR_END = 4  # a month's first or last working day lies among this many days


@dataclass(frozen=True)
class Clock:
    """How a column's times are counted, so that new data can be counted in the same way.

    Attributes
    ----------
    zone : tzinfo or None
    local : bool
        Whether local time is used, rather than UTC. It is used when all rows have the same time
        of day, so that dates stay whole days apart across a change to or from summer time.
    """

    zone: Any
    local: bool

    @classmethod
    def of(cls, stamps: pd.DatetimeIndex) -> Clock:
        """Choose the clock of a column."""
        if stamps.tz is None:
            return cls(None, True)
        local = _wall_time(stamps)
        return cls(stamps.tz, (local - local.normalize()).nunique() <= 1)

    def read(self, stamps: pd.DatetimeIndex) -> np.ndarray:
        """Return times without a zone. Those that have none are taken to be in the clock's."""
        if stamps.tz is None and not self.local:
            summer = np.ones(len(stamps), dtype=bool)  # for the hour that occurs twice
            stamps = stamps.tz_localize(self.zone, ambiguous=summer, nonexistent="shift_forward")
        if stamps.tz is not None and self.zone is not None:
            stamps = stamps.tz_convert(self.zone if self.local else "UTC")
        return _wall_time(stamps).to_numpy(copy=True)

    def stamps(self, times: np.ndarray) -> pd.DatetimeIndex:
        """Undo `read`, as far as is needed for it to give `times` again."""
        stamps = pd.DatetimeIndex(times)
        return stamps if self.local else stamps.tz_localize("UTC").tz_convert(self.zone)


def _wall_time(stamps: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Drop the zone. A day's first instant is midnight, even where a clock change skips that."""
    local = stamps.tz_localize(None)
    if stamps.tz is None:
        return local
    dates, before = local.normalize(), stamps - pd.Timedelta(1, stamps.unit)
    return local.where(before.tz_localize(None) >= dates, dates)


def as_days(times: np.ndarray) -> np.ndarray:
    """Return dates as days since 1 January 1970, as R does, and durations as days."""
    return (times - np.datetime64(0, "s") if times.dtype.kind == "M" else times) / DAY


@dataclass(frozen=True)
class CalendarStep:
    """The step of a regular series: a number of `months`, or else a length in `seconds`."""

    months: int = 0
    seconds: float = 0.0

    @classmethod
    def of(cls, earlier: np.ndarray, later: np.ndarray) -> CalendarStep | None:
        """Find the longest step that divides the gaps between pairs of distinct times.

        Returns None if they are neither whole days apart nor multiples of the shortest gap.
        """
        if earlier.dtype.kind == "M" and (months := _months_between(earlier, later)).min() >= 1:
            return cls(months=int(np.gcd.reduce(months.astype(np.int64))))
        days = (later - earlier) / DAY
        if days.min() <= 0:  # a local clock repeats an hour in autumn
            return None
        if _whole(days):
            return cls(seconds=86_400.0 * np.gcd.reduce(np.rint(days).astype(np.int64)))
        shortest = (later - earlier).min() / np.timedelta64(1, "s")
        return cls(seconds=shortest) if _whole(days / days.min()) else None

    def count(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Return the steps between pairs of times; NaN if months are asked for and not whole."""
        if self.months:
            return _months_between(earlier, later) / self.months
        return (later - earlier) / np.timedelta64(1, "s") / self.seconds

    @property
    def length(self) -> float:
        """The step in seconds, with months at their mean length."""
        return self.seconds + 2_629_746 * self.months

    @property
    def unit(self) -> str:
        """What a count of steps is in, such as "months" or "steps of 2 weeks"."""
        return f"steps of {self}" if " " in str(self) else f"{self}s"

    def __str__(self) -> str:
        size, units = (self.months, _MONTHS) if self.months else (self.seconds, _SECONDS)
        unit = next((name for name, length in units.items() if size % length == 0), "second")
        return unit if size == units[unit] else f"{size / units[unit]:g} {unit}s"


def calendar_gaps(
    earlier: np.ndarray, later: np.ndarray, clock: Clock | None = None
) -> tuple[CalendarStep, np.ndarray] | None:
    """Return the step of pairs of distinct times, and each pair's steps; None if there is none.

    Across a clock change, hourly readings keep to elapsed time, and those at 8:00 and 20:00 to the
    local clock. Whichever of the two has the longer step counts.
    """
    readings = [(earlier, later)]
    if clock is not None and not clock.local:
        earlier, later = (clock.stamps(t).tz_localize(None).to_numpy() for t in (earlier, later))
        readings.append((earlier, later))
    found = [(step, pair) for pair in readings if (step := CalendarStep.of(*pair))]
    if not found:
        return None
    step, pair = max(found, key=lambda item: item[0].length)
    return step, step.count(*pair).round()


def _whole(values: np.ndarray) -> bool:
    return bool(values.min() > 0.5 and np.abs(values - np.rint(values)).max() < 1e-6)


def _months_between(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Count months between dates that have the same place in their months; NaN for others."""
    times = np.array(np.broadcast_arrays(earlier, later))
    months, days = times.astype("datetime64[M]"), times.astype("datetime64[D]")
    since_start, until_end = (days - months) / DAY, (months + 1 - days) / DAY
    same_place = since_start[0] == since_start[1]
    same_place |= (since_start < _NEAR_END).all(axis=0) | (until_end <= _NEAR_END).all(axis=0)
    return np.where(same_place, (months[1] - months[0]).astype(float), np.nan)
