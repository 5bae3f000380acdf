"""The population stability index of a score and of each term, period by period."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count
from hdstat.core.errors import InputError

_BINS = 10
_MOST_PERIODS = 1000


def periods_of(time: np.ndarray, periods: Any, dates: bool) -> tuple[np.ndarray, pd.Index]:
    """Return each row's period and the periods' starts. Datetimes arrive as seconds."""
    if not isinstance(periods, str):
        count = check_count("periods", periods, 1, _MOST_PERIODS)
        starts = np.linspace(time.min(), time.max(), count + 1)[:-1]
        labels = pd.to_datetime(starts, unit="s").floor("s") if dates else pd.Index(starts)
        return np.searchsorted(starts, time, "right") - 1, labels.rename("from")
    try:
        if not dates:
            raise ValueError("the ledger's times are not datetimes")
        codes, labels = pd.factorize(pd.to_datetime(time, unit="s").to_period(periods), sort=True)
    except ValueError as error:
        raise InputError(f"periods must be a count, or a frequency such as 'M': {error}.") from None
    check_count("The number of periods", len(labels), 1, _MOST_PERIODS)
    return codes, labels.rename("period")


def stability_index(
    reference: np.ndarray, values: np.ndarray, period: np.ndarray, count: int
) -> np.ndarray:
    """Compare each period's `values` with the reference, in the reference's deciles."""
    cuts = np.unique(np.quantile(reference, np.arange(1, _BINS) / _BINS, method="lower"))
    cuts = cuts + 1e-9 * np.ptp(reference)  # a value that many rows share stays in one bin
    size = len(cuts) + 1
    expected = np.bincount(np.searchsorted(cuts, reference), minlength=size)
    cells = period * size + np.searchsorted(cuts, values)
    seen = np.bincount(cells, minlength=count * size).reshape(count, size)
    used = (expected > 0) | seen.any(axis=0)
    # Half a row in each bin keeps the logarithm finite.
    old, new = expected[used] + 0.5, seen[:, used] + 0.5
    old, new = old / old.sum(), new / new.sum(axis=1, keepdims=True)
    return ((new - old) * np.log(new / old)).sum(axis=1)
