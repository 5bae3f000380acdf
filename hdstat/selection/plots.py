"""Plots of the Heckman model."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hdstat.core import plotting
from hdstat.core.plotting import DATA, FIT, GUIDE, literal

if TYPE_CHECKING:
    from hdstat.selection.results import HeckmanResults


def overlap(result: HeckmanResults, ax: Axes | None) -> Axes:
    """Draw `HeckmanResults.plot_selection`."""
    ax = plotting.axes(ax, "Overlap", "Fitted probability of selection", "Density")
    chosen = result.model.selection_design.y == 1
    groups = {"Selected": (chosen, DATA), "Not selected": (~chosen, FIT)}
    plotting.outlines(ax, result.selection.predict().to_numpy(), groups)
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


def _residuals(result: HeckmanResults, ax: Axes | None) -> Axes:
    xlabel = f"Fitted {literal(result.model.endog_names)}, given selection"
    ax = plotting.axes(ax, "Outcome equation", xlabel, "Residual")
    plotting.scatter(ax, result.fittedvalues.to_numpy(), result.resid.to_numpy())
    ax.axhline(0, color=GUIDE, lw=1)
    return ax


def _selection_effect(result: HeckmanResults, ax: Axes | None) -> Axes:
    ylabel = "Outcome less its population mean"
    ax = plotting.axes(ax, "Selection effect", "Fitted probability of selection", ylabel)
    model, mean = result.model, result.predict().to_numpy()
    chance = result.selection.predict().to_numpy()[model.selection_design.y == 1]
    _binned(ax, chance, model.endog - mean, "Observed")
    groups = np.array_split(np.argsort(chance, kind="stable"), min(10, len(chance)))
    effect = result.fittedvalues.to_numpy() - mean
    ax.plot(
        *np.array([[chance[g].mean(), effect[g].mean()] for g in groups]).T, c=FIT, label="Model"
    )
    ax.axhline(0, color=GUIDE, lw=1)
    ax.margins(y=0.25)
    ax.legend(frameon=False, ncols=2)
    return ax


def heckman_diagnostics(result: HeckmanResults) -> Figure:
    """Draw `HeckmanResults.plot_diagnostics`."""
    model, chance = result.model, result.selection.predict().to_numpy()
    selection = partial(_calibration, "Selection equation", chance, model.selection_design.y)
    outcome: Any = partial(_residuals, result)
    if model.family == "probit":
        fitted = result.fittedvalues.to_numpy()
        outcome = partial(_calibration, "Outcome equation", fitted, model.endog)
    return plotting.panels(
        [result.plot_selection, selection, outcome, partial(_selection_effect, result)]
    )
