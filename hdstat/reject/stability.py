"""The population stability index of a score and of each term, period by period."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count
from hdstat.core.data.containers import is_frame
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.reject.fitting.training import MAX_ROWS
from hdstat.reject.ledger.reading import read_time
from hdstat.reject.partitions.parts import is_dask
from hdstat.reject.record import RejectRecord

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


def _deciles(reference: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bin both by the reference's deciles. Bin 0 holds the missing values."""
    known, cuts = np.sort(reference[~np.isnan(reference)]), np.empty(0)
    if len(known):
        cuts = np.unique(np.quantile(known, np.arange(1, _BINS) / _BINS, method="lower"))
        # A value that many rows share gets a bin of its own, whichever side the other rows are on.
        slack = 1e-9 * np.ptp(known)
        around = np.column_stack([cuts - slack, cuts + slack])
        inside = np.diff(np.searchsorted(known, around))[:, 0]
        cuts = np.sort(np.r_[around[inside > max(len(known) / _BINS, 1), 0], around[:, 1]])
    old, new = (np.where(np.isnan(v), 0, 1 + np.searchsorted(cuts, v)) for v in (reference, values))
    return old, new


def stability_index(
    reference: np.ndarray, values: np.ndarray, period: np.ndarray, count: int
) -> np.ndarray:
    """Return each period's population stability index. Integer values are taken as bins."""
    if reference.dtype.kind == "f":
        reference, values = _deciles(reference, values)
    size = int(max(reference.max(), values.max())) + 1
    expected = np.bincount(reference, minlength=size)
    seen = np.bincount(period * size + values, minlength=count * size).reshape(count, size)
    used = (expected > 0) | seen.any(axis=0)
    # Half a row in each bin keeps the logarithm finite.
    old, new = expected[used] + 0.5, seen[:, used] + 0.5
    old, new = old / old.sum(), new / new.sum(axis=1, keepdims=True)
    return ((new - old) * np.log(new / old)).sum(axis=1)


def _sample(data: Any) -> Any:
    """Bring at most about `MAX_ROWS` rows into memory."""
    share = MAX_ROWS / max(len(data), 1)
    if is_dask(data):
        return (data.sample(frac=share, random_state=0) if share < 1 else data).compute()
    data = Table(data).data
    if share >= 1:
        return data
    rows = np.sort(np.random.default_rng(0).choice(len(data), MAX_ROWS, replace=False))
    return data.iloc[rows] if isinstance(data, pd.DataFrame) else data[rows]


def _states(record: RejectRecord, data: Any) -> tuple[pd.DataFrame, list[np.ndarray], np.ndarray]:
    """Return the decisions, the score and terms, and a mask of rows not below the minimum."""
    scored = record.scorer.score(data, reasons=0)
    states = [scored["points"].to_numpy(), *record.scorer.term_states(data)]
    return scored, states, scored["stage"].fillna(1).to_numpy(dtype=int) > 0


def stability_table(record: RejectRecord, periods: Any, new: Any) -> pd.DataFrame:
    """Build the table of `RejectResults.stability`."""
    roles = record.training.ledger.roles
    if new is None and "time" not in roles.columns:
        raise InputError("This ledger has no times. Pass new=, or build the ledger with time=.")
    data = _fitted_rows(record)
    scored, reference, counted = _states(record, data)
    states, live = reference, counted
    if new is not None:
        data = _sample(new) if is_dask(new) else new
        scored, states, live = _states(record, data)
    table = Table(data) if is_frame(data) or isinstance(data, dict) else None
    timed = table is not None and roles.columns.get("time", "") in table
    time = read_time(data, roles) if timed else np.zeros(len(live))
    live = live & ~np.isnan(time)
    if not live.any():
        raise InputError("The new data has no row to score.")
    if timed:
        period, labels = periods_of(time[live], periods, roles.clock is not None)
    elif isinstance(periods, str):
        raise InputError(f"periods={periods!r} needs times, in the ledger and in the new data.")
    else:
        period, labels = np.zeros(live.sum(), dtype=np.intp), pd.Index(["new"], name="period")
    rows = np.bincount(period, minlength=len(labels))
    marks = {"rejected": scored["reject"].fillna(False), "unscored": scored["stage"].isna()}
    found: dict[str, np.ndarray] = {"rows": rows}
    for name, mark in marks.items():
        total = np.bincount(period, mark.to_numpy(dtype=float)[live], len(labels))
        found[name] = total / np.maximum(rows, 1)
    names = ["score", *record.scorer.settings.names]
    for name, old, now in zip(names, reference, states, strict=True):
        found[f"psi {name}"] = stability_index(old[counted], now[live], period, len(labels))
    return pd.DataFrame(found, labels)[rows > 0]


def _fitted_rows(record: RejectRecord) -> Any:
    """Return the ledger's rows, with those that the fit dropped for a missing value."""
    training = record.training
    if training.design.formula is not None:
        return _sample(training.ledger.data)
    # A matrix is not part of the ledger, so only its fitted rows are at hand.
    design, batch = training.design, training.batches.items[0]
    frame = pd.DataFrame(design.X, columns=design.names)
    ledger = Table(training.ledger.data)
    for role in {"time", "amount", "margin", "loss"} & set(training.ledger.roles.columns):
        name = training.ledger.roles.columns[role]
        frame[name] = ledger.array(name)[batch.scored.row]
    return _sample(frame)
