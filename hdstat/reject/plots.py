"""Plots of the reject models."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from hdstat.core import plotting
from hdstat.core.plotting import DATA, FIT, GUIDE
from hdstat.reject.book import RU
from hdstat.reject.tuning import best_cell

if TYPE_CHECKING:
    from hdstat.reject.results import RejectResults

_RATE = "First attempts rejected"
_MOST_TICKS = 11


def diagnostics(result: RejectResults) -> Figure:
    """Draw `RejectResults.plot_diagnostics`."""
    tuned, curve = result._tuned, result.profit_curve()
    last = surface if tuned and tuned.informative else sensitivity
    first = [partial(plot, result, curve=curve) for plot in (profit, gains)]
    return plotting.panels([*first, partial(scores, result), partial(last, result)])


def _percent(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(PercentFormatter(1))


def _money(ax: Axes) -> None:
    if max(map(abs, ax.get_ylim())) > 1000:
        ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.legend(frameon=False)


def profit(result: RejectResults, ax: Axes | None, curve: Any = None) -> Axes:
    """Draw `RejectResults.plot_profit`."""
    curve, found = result.profit_curve() if curve is None else curve, result.evaluation
    ax = plotting.axes(ax, "Profit", _RATE, "Adjusted NPV")
    ax.plot(curve["reject_rate"], curve["npv"], color=DATA)
    ax.plot(found.reject_rate, found.npv, "o", color=FIT, label="This model")
    old = result.model.ledger.reject_rate, found.incumbent_npv
    ax.plot(*old, "s", color=GUIDE, label="Current system, as earned")
    _percent(ax.xaxis)
    _money(ax)
    return ax


def gains(result: RejectResults, ax: Axes | None, curve: Any = None) -> Axes:
    """Draw `RejectResults.plot_gains`."""
    curve = result.profit_curve() if curve is None else curve
    ax = plotting.axes(ax, "Gains", _RATE, "Fraudulent intents caught")
    rate = curve["reject_rate"]
    ax.plot(rate, curve["frauds_caught"], color=DATA, label="This ranking")
    ax.plot(rate, rate, ":", color=GUIDE, label="At random")
    ax.axvline(result.evaluation.reject_rate, color=FIT, lw=1, label="Cut-off")
    for axis in (ax.xaxis, ax.yaxis):
        _percent(axis)
    ax.legend(frameon=False)
    return ax


def scores(result: RejectResults, ax: Axes | None) -> Axes:
    """Draw `RejectResults.plot_scores`."""
    ax = plotting.axes(ax, "Scores by account's outcome", "First score (log-odds)", "Density")
    sample = result.model._sample()
    rows = sample.scored
    groups = {"Good": (rows.good, DATA), "Bad": (rows.fraud, FIT)}
    plotting.outlines(
        ax, sample.X @ result._beta, groups | {"Never accepted": (rows.segment == RU, GUIDE)}
    )
    if result._fit.policy.rule.margin is None:
        for cutoff in result.cutoffs.iloc[:2]:
            if np.isfinite(cutoff):
                ax.axvline(cutoff, color="black", lw=0.8, ls="--")
    ax.margins(y=0.3)
    ax.legend(frameon=False, fontsize="small")
    return ax


def sensitivity(result: RejectResults, ax: Axes | None) -> Axes:
    """Draw `RejectResults.plot_sensitivity`."""
    found = result.evaluation
    ax = plotting.axes(ax, "Sensitivity", "Good share of never-accepted intents", "Adjusted NPV")
    ax.plot(found.sensitivity()["npv"], color=DATA)
    label = f"Calibration ({found.calibration.source})"
    ax.plot(found.calibration.gamma, found.npv, "o", color=FIT, label=label)
    ax.axhline(found.incumbent_npv, color=GUIDE, ls=":", label="Current system, as earned")
    _money(ax)
    return ax


def surface(result: Any, ax: Axes | None) -> Axes:
    """Draw `TwoStageResults.plot_tuning`."""
    (weights, p1, _), npv = result._tuned.axes, result._tuned.npv
    ax = plotting.axes(ax, "Tuning", "p1, the first stage's share of rejections", "Weight")
    best = np.fmax.reduce(npv, axis=2)
    image = ax.imshow(best - np.nanmax(best), origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="Validation NPV less the best")
    i, j, _ = best_cell(npv)
    ax.plot(j, i, "*", color=FIT, ms=12)
    for axis, values in ((ax.xaxis, p1), (ax.yaxis, weights)):
        at = range(0, len(values), -(-len(values) // _MOST_TICKS))
        axis.set_ticks(at, [f"{values[k]:g}" for k in at])
    return ax
