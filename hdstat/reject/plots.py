"""Plots of the reject models."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core import plotting
from hdstat.core.errors import InputError
from hdstat.core.plotting import DATA, FIT, GUIDE
from hdstat.reject import performance
from hdstat.reject.ledger.entries import RU
from hdstat.reject.record import RejectRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _has_accounts(record: RejectRecord) -> bool:
    return "account" in record.training.ledger.roles.columns


def _rate_label(record: RejectRecord) -> str:
    return "First attempts rejected" if _has_accounts(record) else "Share rejected"


def diagnostics(record: RejectRecord) -> Figure:
    """Draw `RejectResults.plot_diagnostics`."""
    tuned, curve = record.tuned, record.profit_curve()
    last = tuning if tuned and tuned.informative else sensitivity
    first = [partial(plot, record, curve=curve) for plot in (profit, gains)]
    return plotting.panels([*first, partial(scores, record), partial(last, record)])


def _percent(axis: Any) -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(PercentFormatter(1))


def _money(ax: Axes) -> None:
    if max(map(abs, ax.get_ylim())) > 1000:
        ax.yaxis.set_major_formatter("{x:,.0f}")
    ax.legend(frameon=False)


def profit(record: RejectRecord, ax: Axes | None, curve: Any = None) -> Axes:
    """Draw `RejectResults.plot_profit`."""
    curve, found = record.profit_curve() if curve is None else curve, record.evaluation
    ax = plotting.axes(ax, "Profit", _rate_label(record), "NPV, out of sample")
    ax.plot(curve["reject_rate"], curve["npv"], color=DATA)
    ax.plot(found.reject_rate, found.npv, "o", color=FIT, label="This model")
    old = record.training.ledger.reject_rate, found.incumbent_npv
    ax.plot(*old, "s", color=GUIDE, label="Current system, as earned")
    _percent(ax.xaxis)
    _money(ax)
    return ax


def gains(record: RejectRecord, ax: Axes | None, curve: Any = None) -> Axes:
    """Draw `RejectResults.plot_gains`."""
    curve = record.profit_curve() if curve is None else curve
    ax = plotting.axes(ax, "Gains", _rate_label(record), "Share of the bad rejected")
    rate = curve["reject_rate"]
    ax.plot(rate, curve["frauds_caught"], color=DATA, label="This ranking")
    ax.plot(rate, rate, ":", color=GUIDE, label="At random")
    ax.axvline(record.evaluation.reject_rate, color=FIT, lw=1, label="Cut-off")
    for axis in (ax.xaxis, ax.yaxis):
        _percent(axis)
    ax.legend(frameon=False)
    return ax


def scores(record: RejectRecord, ax: Axes | None) -> Axes:
    """Draw `RejectResults.plot_scores`."""
    title = "Scores by account's outcome" if _has_accounts(record) else "Scores by outcome"
    score = "First score" if record.stages[1:] else "Score"
    ax = plotting.axes(ax, title, f"{score} (log-odds)", "Density")
    sample = record.training.sample()
    rows = sample.scored
    groups = {"Good": (rows.good, DATA), "Bad": (rows.fraud, FIT)}
    plotting.outlines(
        ax,
        sample.score(record.fit.stages[0].beta),
        groups | {"Never accepted": (rows.segment == RU, GUIDE)},
    )
    if (rule := record.fit.policy.rule).margin is None:
        for cutoff in {rule.reject_at, rule.accept_below}:
            if np.isfinite(cutoff):
                ax.axvline(cutoff, color="black", lw=0.8, ls="--")
    ax.margins(y=0.3)
    ax.legend(frameon=False, fontsize="small")
    return ax


def sensitivity(record: RejectRecord, ax: Axes | None) -> Axes:
    """Draw `RejectResults.plot_sensitivity`."""
    found = record.evaluation
    ax = plotting.axes(ax, "Sensitivity", "Bad rate of the rejects", "NPV, out of sample")
    low, high = found.bad_rate_range
    rates = np.linspace(0, min(max(2 * high, 0.1), 1), 21)
    ax.plot(rates, found.at_gamma(1 - rates), color=DATA)
    ax.plot(found.bad_rate, found.npv, "o", color=FIT, label="As evaluated")
    if low < high:
        ax.axvspan(low, high, color=GUIDE, alpha=0.2, lw=0, label="Range allowed for")
    _percent(ax.xaxis)
    ax.axhline(found.incumbent_npv, color=GUIDE, ls=":", label="Current system, as earned")
    ax.margins(y=0.3)  # room for the legend
    _money(ax)
    return ax


def roc(rows: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw `RejectResults.plot_roc`."""
    ax = plotting.axes(ax, "ROC curve of known outcomes", "Good rejected", "Bad rejected")
    (good, bad), found = performance.roc_curve(rows), performance.discrimination(rows, False)
    at = np.abs(bad - good).argmax()
    ax.plot(good, bad, color=DATA, label=f"Gini {found['gini']:.2f}")
    ax.vlines(good[at], good[at], bad[at], color=FIT, label=f"KS {found['ks']:.2f}")
    ax.plot([0, 1], [0, 1], ":", color=GUIDE)
    for axis in (ax.xaxis, ax.yaxis):
        _percent(axis)
    ax.legend(frameon=False, loc="lower right")
    return ax


def calibration(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw `RejectResults.plot_calibration`."""
    ax = plotting.axes(ax, "Calibration", "Predicted bad rate", "Observed bad rate")
    ax.vlines(table["predicted"], table["lower"], table["upper"], color=DATA, lw=1)
    ax.plot(table["predicted"], table["bad_rate"], "o", color=DATA)
    ax.axline((0, 0), slope=1, color=GUIDE, ls=":")
    for axis in (ax.xaxis, ax.yaxis):
        _percent(axis)
    return ax


def bands(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw `RejectResults.plot_bands`."""
    ax = plotting.axes(ax, "Score bands", "Band, riskiest first", "Share")
    ax.bar(table.index, table["bad_rate"], color=DATA, alpha=0.5, label="Bad, of known outcomes")
    ax.plot(table["new_rejects"], "o-", color=FIT, label="Rejected by this model")
    ax.plot(table["old_rejects"], "s:", color=GUIDE, label="Rejected by the current system")
    _percent(ax.yaxis)
    ax.set(ylim=(0, 1.3), yticks=np.linspace(0, 1, 6))  # the legend goes above the lines
    ax.legend(frameon=False, fontsize="small", loc="upper right")
    return ax


def bins(table: pd.DataFrame, feature: str, ax: Axes | None) -> Axes:
    """Draw `RejectResults.plot_bins`."""
    ax = plotting.axes(ax, plotting.literal(feature), "Points against the average row", "")
    ax.barh(range(len(table)), table["points"], color=np.where(table["points"] < 0, FIT, DATA))
    ax.set_yticks(range(len(table)), list(map(plotting.literal, table.index)))
    ax.axvline(0, color=GUIDE, lw=0.8)
    ax.invert_yaxis()
    return ax


def tuning(record: RejectRecord, ax: Axes | None) -> Axes:
    """Draw `TwoStageResults.plot_tuning`."""
    if record.tuned is None or not record.tuned.informative:
        raise InputError("This fit was not tuned, so it has no tuning surface.")
    return record.tuned.as_tuning((0, 2, 1)).plot(ax)
