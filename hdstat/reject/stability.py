"""The population stability index of a score and of each term, period by period."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.reject.ledger.reading import read_time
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


def stability_index(
    reference: np.ndarray, values: np.ndarray, period: np.ndarray, count: int
) -> np.ndarray:
    """Compare each period's `values` with the reference, in the reference's deciles."""
    cuts = np.unique(np.quantile(reference, np.arange(1, _BINS) / _BINS, method="lower"))
    # A value that many rows share gets a bin of its own, whichever side the other rows are on.
    slack = 1e-9 * np.ptp(reference)
    around = np.column_stack([cuts - slack, cuts + slack])
    inside = np.diff(np.searchsorted(np.sort(reference), around))[:, 0]
    cuts = np.sort(np.r_[around[inside > max(len(reference) / _BINS, 1), 0], around[:, 1]])
    size = len(cuts) + 1
    expected = np.bincount(np.searchsorted(cuts, reference), minlength=size)
    cells = period * size + np.searchsorted(cuts, values)
    seen = np.bincount(cells, minlength=count * size).reshape(count, size)
    used = (expected > 0) | seen.any(axis=0)
    # Half a row in each bin keeps the logarithm finite.
    old, new = expected[used] + 0.5, seen[:, used] + 0.5
    old, new = old / old.sum(), new / new.sum(axis=1, keepdims=True)
    return ((new - old) * np.log(new / old)).sum(axis=1)


def stability_table(record: RejectRecord, periods: Any, new: Any) -> pd.DataFrame:
    """Build the table of `RejectResults.stability`."""
    training, scorer, policy = record.training, record.column_scorer, record.fit.policy
    roles = training.ledger.roles
    if "time" not in roles.columns:
        raise InputError("This ledger has no times. Build it with time=.")
    sample = training.deployed(training.sample())
    X, time, amount = sample.X, sample.scored.time, sample.scored.amount
    if new is not None:
        table = Table(new)
        time, amount = read_time(table.data, roles), scorer.amounts(table, None)
        X, scored = scorer.features(table, (amount >= training.min_amount) & ~np.isnan(time))
        X, time, amount = X[:, training.kept], time[scored], amount[scored]
        if not len(X):
            raise InputError("The new data has no complete row to score.")
    period, labels = periods_of(time, periods, roles.clock is not None)
    rows = np.bincount(period, minlength=len(labels))
    rejected = np.bincount(period, policy.rule.apply(X @ policy.beta, amount)[0], len(labels))
    found = {"rows": rows, "rejected": rejected / np.maximum(rows, 1)}
    term_of = scorer.term_of[training.kept]
    spans = [("score", np.arange(len(term_of)))]
    spans += [(term, np.flatnonzero(term_of == i)) for i, term in enumerate(scorer.settings.names)]
    for term, at in spans:
        old, now = (M.T[at].T @ policy.beta[at, 0] for M in (sample.X, X))
        found[f"psi {term}"] = stability_index(old, now, period, len(labels))
    return pd.DataFrame(found, labels)[rows > 0]
