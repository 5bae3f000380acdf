"""Plots of the Heckman model."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hdstat.core import plotting
from hdstat.core.formula.design import Design
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.selection.record import HeckmanRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def overlap(record: HeckmanRecord, chance: np.ndarray, ax: Axes | None) -> Axes:
    """Draw `HeckmanResults.plot_selection`."""
    ax = plotting.axes(ax, "Overlap", "Fitted probability of selection", "Density")
    chosen = record.selection.design.y == 1
    groups = {"Selected": (chosen, DATA), "Not selected": (~chosen, FIT)}
    plotting.outlines(ax, chance, groups)
    ax.margins(y=0.3)
    ax.legend(frameon=False)
    return ax


def _binned(ax: Axes, x: np.ndarray, y: np.ndarray, label: str | None = None) -> None:
    """Draw the means of `y` in tenths of `x`, with two standard errors."""
    groups = np.array_split(np.argsort(x, kind="stable"), min(10, max(len(x) // 5, 1)))
    rows = np.array([[x[g].mean(), y[g].mean(), y[g].std() / len(g) ** 0.5] for g in groups])
    ax.errorbar(rows[:, 0], rows[:, 1], 2 * rows[:, 2], fmt="o", color=DATA, label=label)


def _calibration(title: str, fitted: np.ndarray, y: np.ndarray, ax: Axes | None) -> Axes:
    ax = plotting.axes(ax, title, "Fitted probability", "Observed share")
    _binned(ax, fitted, y)
    ax.axline((fitted.mean(),) * 2, slope=1, color=FIT, lw=1)
    return ax


def _residuals(design: Design, fitted: np.ndarray, ax: Axes | None) -> Axes:
    xlabel = f"Fitted {literal(design.response)}, given selection"
    ax = plotting.axes(ax, "Outcome equation", xlabel, "Residual")
    plotting.scatter(ax, fitted, design.y - fitted)
    ax.axhline(0, color=GUIDE, lw=1)
    return ax


def _selection_effect(
    chance: np.ndarray, observed: np.ndarray, effect: np.ndarray, ax: Axes | None
) -> Axes:
    ylabel = "Outcome less its population mean"
    ax = plotting.axes(ax, "Selection effect", "Fitted probability of selection", ylabel)
    _binned(ax, chance, observed, "Observed")
    groups = np.array_split(np.argsort(chance, kind="stable"), min(10, len(chance)))
    ax.plot(
        *np.array([[chance[g].mean(), effect[g].mean()] for g in groups]).T, c=FIT, label="Model"
    )
    ax.axhline(0, color=GUIDE, lw=1)
    ax.margins(y=0.25)
    ax.legend(frameon=False, ncols=2)
    return ax


def diagnostics(
    record: HeckmanRecord, chance: np.ndarray, mean: np.ndarray, fitted: np.ndarray
) -> Figure:
    """Draw four panels from P(selected) and the mean outcome, overall and given selection."""
    flags, y = record.selection.design.y, record.outcome.design.y
    selection = partial(_calibration, "Selection equation", chance, flags)
    outcome = partial(_residuals, record.outcome.design, fitted)
    if record.family == "probit":
        outcome = partial(_calibration, "Outcome equation", fitted, y)
    effect = partial(_selection_effect, chance[flags == 1], y - mean, fitted - mean)
    return plotting.panels([partial(overlap, record, chance), selection, outcome, effect])
