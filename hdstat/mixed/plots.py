"""Diagnostic plots of a mixed model."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hdstat.core import plotting
from hdstat.core.errors import InputError, suggestion
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.core.resampling import generator
from hdstat.mixed.serial import serial_profile, series_of

if TYPE_CHECKING:
    from hdstat.mixed.results import MixedResults

_MOST_LABELS = 30
_MOST_EFFECTS = 300


def diagnostics(result: MixedResults) -> Figure:
    """Draw `MixedResults.plot_diagnostics`."""
    layout = result._layout
    plots: list[Any] = [result.plot_residuals, result.plot_qq]
    if layout.structure or layout.innermost():
        real = layout.structure and layout.structure.clock == "real"
        plots.append(result.plot_variogram if real else result.plot_autocorrelation)
    effects = [(group, term) for group, frame in result.random_effects.items() for term in frame]
    for group, term in effects[: 4 - len(plots)]:
        plots.append(partial(result.plot_random_effects, group=group, term=term))
    return plotting.panels(plots)


def residuals(result: MixedResults, ax: Axes | None) -> Axes:
    """Draw `MixedResults.plot_residuals`."""
    xlabel = f"Fitted {literal(result.model.endog_names)}"
    ax = plotting.axes(ax, "Residuals", xlabel, "Normalised residual")
    plotting.scatter(ax, result.fittedvalues.to_numpy(), result.resid_normalized.to_numpy())
    ax.axhline(0, color=GUIDE, lw=1)
    return ax


def qq(result: MixedResults, ax: Axes | None) -> Axes:
    """Draw `MixedResults.plot_qq`."""
    return plotting.qq(ax, result.resid_normalized.to_numpy(), "Normalised residual")


def serial(
    result: MixedResults, ax: Axes | None, group: Any, time: Any, seed: int, variogram: bool
) -> Axes:
    """Draw `MixedResults.plot_autocorrelation` or `MixedResults.plot_variogram`."""
    series = series_of(result._layout, group, time, in_steps=not variogram)
    lag, observed, simulated = serial_profile(result._predictor, series, generator(seed), variogram)
    title, ylabel = (
        ("Variogram", "Semivariance") if variogram else ("Autocorrelation", "Correlation")
    )
    xlabel = f"Lag in {literal(series.time_name)}" if series.time_name else "Lag in rows"
    ax = plotting.axes(ax, f"{title} of residuals", xlabel, ylabel)
    band = np.quantile(simulated, [0.025, 0.975], axis=1)
    ax.plot(lag, observed, "o", color=DATA, label="observed", zorder=3)
    ax.plot(lag, simulated.mean(axis=1), color=FIT, marker="_", label="fitted model")
    ax.fill_between(lag, *band, color=FIT, alpha=0.15, lw=0, label="its 95% range")
    if variogram:
        ax.set_ylim(bottom=0)
    else:
        ax.axhline(0, color=GUIDE, lw=1)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=bool((lag % 1 == 0).all())))
    ax.legend(frameon=False)
    return ax


def caterpillar(result: MixedResults, ax: Axes | None, group: str | None, term: str | None) -> Axes:
    """Draw `MixedResults.plot_random_effects`."""
    if not result.random_effects:
        raise InputError("The model has no random effects to plot.")
    group = _pick("group", group, list(result.random_effects))
    frame = result.random_effects[group]
    term = _pick("term", term, list(frame.columns))
    j, width = list(frame.columns).index(term), frame.shape[1]
    effect = frame.to_numpy()[:, j]
    sd = np.sqrt(result.random_effects_cov[group].to_numpy()[j::width, j])
    rank = np.unique(np.linspace(0, len(effect) - 1, _MOST_EFFECTS).round().astype(int))
    shown = np.argsort(effect)[rank]
    few = len(effect) <= _MOST_LABELS
    ylabel = literal(group) if few else f"Rank of {literal(group)}"
    ax = plotting.axes(ax, "Random effects, with 95% intervals", literal(term), ylabel)
    ax.errorbar(
        effect[shown],
        rank + 1,
        xerr=1.96 * sd[shown],
        fmt="o",
        color=DATA,
        ms=4 if few else 1.5,
        lw=1 if few else 0.4,
    )
    ax.axvline(0, color=GUIDE, lw=1)
    if few:
        ax.set_yticks(rank + 1, [literal(label, 20) for label in frame.index[shown]], fontsize=7)
    return ax


def _pick(argument: str, name: str | None, known: list[str]) -> str:
    if name is not None and name not in known:
        raise InputError(f"There is no {argument} {name!r}. {suggestion(str(name), known)}")
    return known[0] if name is None else name
