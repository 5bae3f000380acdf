"""Plots of many tests."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hdstat.core import plotting
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.covariance.poet import plots as poet_plots
from hdstat.multitest.record import PFARecord
from hdstat.multitest.z_statistics import ZStatistics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BINS = 20
_CURVE_POINTS = 25


def scree(record: PFARecord, ax: Axes | None) -> Axes:
    """Draw `PFAResults.plot_scree`."""
    values, source = record.tests.eigenvalues, record.source
    length = min(poet_plots.scree_length(record.tests.n_factors), len(record.pvalues))
    if isinstance(source, ZStatistics) and len(values) < length:
        values = source.correlation.leading(length, tolerance=1e-2)[0]
    return poet_plots.scree(values, record.tests.n_factors, ax)


def pvalues(record: PFARecord, ax: Axes | None) -> Axes:
    """Draw `PFAResults.plot_pvalues`."""
    ax = plotting.axes(ax, "P-values", "p-value", "Features")
    (adjusted, edges), (unadjusted, _) = (
        np.histogram(p, _BINS, (0, 1)) for p in (record.pvalues, record.unadjusted_pvalues)
    )
    ax.stairs(adjusted, edges, fill=True, color=DATA, alpha=0.7, label=record.test.capitalize())
    ax.stairs(unadjusted, edges, color=FIT, lw=1.5, label="Ordinary")
    ax.axhline(len(record.pvalues) / _BINS, color=GUIDE, lw=1, ls="--", label="If all were null")
    ax.legend(loc="upper right")
    return ax


def volcano(record: PFARecord, ax: Axes | None, level: float) -> Axes:
    """Draw `PFAResults.plot_volcano`."""
    tested = f" ({literal(record.outcome.contrast.label)})" if record.outcome.contrast else ""
    xlabel = f"Effect{tested}"
    effect, height = record.tests.adjusted.effect, -np.log10(np.maximum(record.pvalues, 1e-300))
    if record.tests.adjusted.df_num > 1:
        xlabel = f"Largest effect{tested}"
        effect = effect[np.arange(len(effect)), np.abs(effect).argmax(axis=1)]
    ax = plotting.axes(ax, f"Volcano plot, {record.test}", xlabel, "-log10 p-value")
    found, rest = record.qvalues <= level, record.qvalues > level
    plotting.scatter(ax, effect[rest], height[rest], color=GUIDE)
    label = f"q ≤ {level:g}: {found.sum():,}"
    plotting.scatter(ax, effect[found], height[found], color=FIT, alpha=0.8, label=label)
    ax.margins(x=0.12, y=0.08)
    best = record.order(np.flatnonzero(~(record.pvalues > np.fmin.reduce(record.pvalues))))[0]
    place = effect[best], height[best]
    name = literal(record.source.names[record.tests.tested[best]], 20)
    ax.annotate(name, place, (0, 4), textcoords="offset points", ha="center", fontsize="small")
    ax.legend(loc="best" if len(effect) < 5000 else "lower left")
    return ax


def fdp(record: PFARecord, ax: Axes | None) -> Axes:
    """Draw `PFAResults.plot_fdp`."""
    ax = plotting.axes(ax, "False discoveries, ordinary tests", "Rejections", "Estimated FDP")
    ordered = np.sort(record.unadjusted_pvalues)
    most = min(max(int(np.sum(ordered <= 0.1)), 20), len(ordered))
    ranks = np.unique((np.linspace(0, 1, _CURVE_POINTS) ** 2 * (most - 1)).astype(int))
    table = record.fdp(ordered[ranks], step=len(ordered) // plotting.MAX_POINTS + 1)
    label = "Storey (no factor removed)" if record.keeps_factors else "PFA"
    ax.plot(table["rejections"], table["fdp"], color=FIT, lw=2, label=label)
    if not record.keeps_factors:
        ax.plot(table["rejections"], table["storey_fdp"], color=DATA, ls="--", label="Storey")
    ax.plot(table["rejections"], table["efron_fdp"], color=GUIDE, ls=":", label="Efron")
    ax.legend()
    return ax


def discoveries(table: pd.DataFrame, chosen: int, level: float, ax: Axes | None) -> Axes:
    """Draw `PFAResults.plot_discoveries`."""
    ax = plotting.axes(ax, f"Discoveries at FDR {level:g}", "Number of factors", "Features")
    ax.plot(table["discoveries"], "o-", color=DATA, label="Reported test")
    kept = table[(table["test"] != "factor-adjusted") & (table.index > 0)]
    if len(kept):
        ax.plot(kept["discoveries"], "o", color=DATA, mfc="white", label="No factor removed")
        ax.plot(table["factor_adjusted"], "s:", color=FIT, ms=4, label="Factor-adjusted test")
    ax.plot(table["shared"], "o--", color=GUIDE, ms=3, label="Shared with this fit")
    ax.axvline(chosen, color=FIT, lw=1, label="This fit")
    ax.set_ylim(bottom=0)
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax
