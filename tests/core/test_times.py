"""The calendar step of a series of dates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hdstat.core.data.times import Clock, calendar_gaps

KEPT = np.array([0, 1, 2, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 19])


def gaps(stamps):
    clock = Clock.of(stamps)
    times = clock.read(stamps)
    assert_array_equal(clock.read(clock.stamps(times)), times)
    return calendar_gaps(times[:-1], times[1:], clock)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "Australia/Sydney"])
@pytest.mark.parametrize(
    ("freq", "unit"),
    [
        ("D", "days"),
        ("W", "weeks"),
        ("28D", "steps of 4 weeks"),
        ("30D", "steps of 30 days"),
        *((freq, "months") for freq in ("MS", "ME", "BMS", "BME")),
        *((freq, "quarters") for freq in ("QS", "QE", "BQE")),
        ("6MS", "steps of 2 quarters"),
        *((freq, "years") for freq in ("YS", "YE", "BYS")),
        ("12h", "steps of 12 hours"),
    ],
)
def test_regular_dates_count_in_their_step(freq, unit, zone):
    step, counts = gaps(pd.date_range("2024-03-29", periods=20, freq=freq).tz_localize(zone)[KEPT])
    assert step.unit == unit
    assert_array_equal(counts, np.diff(KEPT))


@pytest.mark.parametrize("day", [15, 28, 29, 30, 31])
def test_a_day_of_the_month_may_be_cut_short(day):
    start = pd.Timestamp(2023, 1, day)
    step, counts = gaps(pd.DatetimeIndex([start + pd.DateOffset(months=int(k)) for k in KEPT]))
    assert str(step) == "month"
    assert_array_equal(counts, np.diff(KEPT))


@pytest.mark.parametrize("start", ["2024-03-30 20:00", "2024-10-26 15:00", "2024-10-26 23:00"])
def test_hours_keep_to_elapsed_time_across_a_clock_change(start):
    step, counts = gaps(pd.date_range(start, periods=20, freq="h", tz="Europe/Berlin")[KEPT])
    assert str(step) == "hour"
    assert_array_equal(counts, np.diff(KEPT))


def test_uneven_times_have_no_step():
    assert gaps(pd.DatetimeIndex(["2024-01-01 08:00", "2024-01-02 09:10", "2024-01-03"])) is None


@pytest.mark.parametrize("zone", ["America/Sao_Paulo", "America/Havana"])
def test_days_count_whole_where_a_clock_change_skips_midnight(zone):
    days, summer = pd.date_range("2018-01-01", "2018-12-31"), np.ones(365, dtype=bool)
    stamps = days.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward")
    assert (stamps.hour == 1).sum() == 1
    assert_array_equal(Clock.of(stamps).read(stamps), days)
    step, counts = gaps(stamps)
    assert str(step) == "day" and (counts == 1).all()
