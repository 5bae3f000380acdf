"""Validation tables: discrimination, calibration, score bands and the bins of each feature."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.checks import check_count
from hdstat.core.errors import InputError
from hdstat.reject.fitting.batch import Batch
from hdstat.reject.fitting.cards import merged_features
from hdstat.reject.ledger.calibration import ratio
from hdstat.reject.ledger.entries import MIXED, Entries
from hdstat.reject.ledger.ledger import Ledger
from hdstat.reject.partitions.parts import is_dask
from hdstat.reject.record import RejectRecord

# The scorecard's default scale: 600 points at odds of 50 to 1, and 20 more to double them.
_PER_LOG_ODDS = 20 / math.log(2)
_AT_EVEN_ODDS = 600 - 20 * math.log2(50)


def _counts(entries: Entries) -> dict[str, np.ndarray]:
    """Return row weights under which each intent counts once, times its sampling weight."""
    count = entries.weight / entries.attempts
    marks = {"good": entries.good, "bad": entries.fraud, "old": entries.flagged}
    return {"count": count} | {name: count * mark for name, mark in marks.items()}


def scored_rows(record: RejectRecord, ledger: Any) -> pd.DataFrame:
    """Return the counts, score and decision of another ledger's rows, or else of held-out rows."""
    found: list[tuple[Any, ...]]
    if ledger is None:
        found = [
            (batch.scored, batch.score(policy.beta[:, 0]), policy.reject(batch)[: len(batch.X)])
            for batch, policy in record.held_out.scored()
        ]
    elif not isinstance(ledger, Ledger) or is_dask(ledger.data):
        raise InputError("ledger must be an hd.Ledger in memory, of rows that were not fitted.")
    else:
        entries = ledger.entries[ledger.entries.segment != MIXED]
        scores = record.scorer.score(ledger.data, reasons=0).iloc[entries.row]
        usable = scores["score1"].notna().to_numpy()
        found = [
            (entries[usable], *(scores[k][usable].to_numpy(float) for k in ("score1", "reject")))
        ]
    frames = [pd.DataFrame(_counts(e) | {"score": s, "reject": r * 1.0}) for e, s, r in found]
    rows = pd.concat(frames).sort_values("score", ascending=False, ignore_index=True)
    if not (rows["good"].any() and rows["bad"].any()):
        raise InputError("The scored rows must include both good and bad known outcomes.")
    return rows


def roc_curve(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the shares of the good and of the bad that each cut-off rejects."""
    totals = rows.groupby("score", sort=False)[["good", "bad"]].sum().to_numpy().cumsum(axis=0)
    good, bad = np.vstack([[0, 0], totals / totals[-1]]).T
    return good, bad


def discrimination(rows: pd.DataFrame, calibrated: bool) -> pd.Series:
    """Build the figures of `RejectResults.performance`."""
    good, bad = roc_curve(rows)
    auc, known = np.trapezoid(bad, good), rows["good"] + rows["bad"]
    found = {"known": known.sum(), "bad_rate": rows["bad"].sum() / known.sum()}
    found |= {"auc": auc, "gini": 2 * auc - 1, "ks": np.abs(bad - good).max()}
    if calibrated:
        chance = special.expit(rows["score"])
        found["predicted"] = known @ chance / known.sum()
        found["brier"] = (rows["good"] @ chance**2 + rows["bad"] @ (1 - chance) ** 2) / known.sum()
    return pd.Series(found)


def _banded(rows: pd.DataFrame, weights: pd.Series, n_bands: int) -> Any:
    """Group rows, riskiest first, into bands of equal weight. Equal scores stay together."""
    middle = (weights.cumsum() - weights / 2).groupby(rows["score"]).transform("mean")
    band = np.minimum(
        middle / weights.sum() * check_count("n_bands", n_bands, 1, 1000), n_bands - 1
    )
    known = rows["good"] + rows["bad"]
    return rows.assign(
        known=known,
        expected=known * special.expit(rows["score"]),
        reject=rows["reject"] * rows["count"],
        points=_AT_EVEN_ODDS - _PER_LOG_ODDS * rows["score"],
    ).groupby(pd.Index(pd.factorize(band.astype(int))[0] + 1, name="band"))


def score_bands(rows: pd.DataFrame, n_bands: int, calibrated: bool) -> pd.DataFrame:
    """Build the table of `RejectResults.score_bands`."""
    bands = _banded(rows, rows["count"], n_bands)
    total = bands.sum()
    found = {"from_points": bands["points"].min(), "to_points": bands["points"].max()}
    found |= {"count": total["count"], "known": total["known"]}
    found["bad_rate"] = total["bad"] / total["known"]
    if calibrated:
        found["predicted"] = total["expected"] / total["known"]
    found |= {
        f"{k}_rejects": total[v] / total["count"] for k, v in [("old", "old"), ("new", "reject")]
    }
    return pd.DataFrame(found | {"bads_caught": total["bad"].cumsum() / total["bad"].sum()})


def calibration_table(rows: pd.DataFrame, n_bands: int, alpha: float) -> pd.DataFrame:
    """Build the table of `RejectResults.calibration_table`."""
    rows = rows[rows["good"] + rows["bad"] > 0]
    total = _banded(rows.assign(square=rows["count"] ** 2), rows["count"], n_bands).sum()
    observed = total["bad"] / total["known"]
    # Wilson's limits, at the effective number of rows.
    pull = special.ndtri(alpha / 2) ** 2 * total["square"] / total["known"] ** 2
    centre = (observed + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * observed * (1 - observed) + pull**2 / 4) / (1 + pull)
    found = {"known": total["known"], "predicted": total["expected"] / total["known"]}
    return pd.DataFrame(
        found | {"bad_rate": observed, "lower": centre - reach, "upper": centre + reach}
    )


def _cell_totals(batch: Batch) -> np.ndarray:
    return np.array([batch.cells.totals(batch.X, v) for v in _counts(batch.scored).values()])


def bins(record: RejectRecord) -> pd.DataFrame:
    """Build the table of `RejectResults.bins`."""
    layout, beta = record.training.layout, record.fit.policy.beta
    if layout is None:
        raise InputError(
            "This model has no binned features. Bring columns in with '.', or write woe(x)."
        )
    totals, tables = record.training.batches.total(_cell_totals), {}
    merged = merged_features(layout, beta)
    for (cells, rows, place), (_, span, _) in zip(merged, layout.features, strict=True):
        count, good, bad, old = (np.bincount(place, values[span]) for values in totals)
        seen = count > 0
        # Half a row of each class keeps the logarithm of a pure bin finite.
        extra = 0.5 * record.training.mean_weight * ((good == 0) != (bad == 0))
        shares = [(v + extra) / (v + extra).sum() for v in (good, bad)]
        woe = np.log(np.where(good + bad > 0, ratio(*shares), 1))
        found = {"count": count, "old_rejects": ratio(old, count), "known": good + bad}
        found["bad_rate"] = np.where(good + bad > 0, ratio(bad, good + bad), np.nan)
        found |= {"woe": woe, "iv": (shares[0] - shares[1]) * woe}
        points = -_PER_LOG_ODDS * beta[rows] + 0.0
        found |= dict(zip(("points", "points2"), points.T, strict=False))
        tables[cells.column] = pd.DataFrame(found, cells.labels)[seen]
    return pd.concat(tables, names=["feature", "bin"])


def information_values(table: pd.DataFrame) -> pd.DataFrame:
    """Build the table of `RejectResults.information_values` from that of `bins`."""
    own = table.groupby("feature", sort=False)
    found = {"bins": own.size(), "iv": own["iv"].sum()}
    found["points_range"] = own["points"].max() - own["points"].min()
    return pd.DataFrame(found).sort_values("iv", ascending=False, kind="stable")
