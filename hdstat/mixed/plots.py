"""Diagnostic plots of a mixed model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core import plotting
from hdstat.core.errors import InputError, suggestion
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.core.resampling import generator
from hdstat.mixed.inference.serial import serial_profile, series_of
from hdstat.mixed.record import MixedRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELS = 30
_MOST_EFFECTS = 300


def residuals(record: MixedRecord, ax: Axes | None) -> Axes:
    """Draw `MixedResults.plot_residuals`."""
    xlabel = f"Fitted {literal(record.layout.design.response)}"
    ax = plotting.axes(ax, "Residuals", xlabel, "Normalised residual")
    predictor = record.predictor
    plotting.scatter(ax, record.layout.design.y - predictor.resid, predictor.normalized)
    ax.axhline(0, color=GUIDE, lw=1)
    return ax


def serial(
    record: MixedRecord, ax: Axes | None, group: Any, time: Any, seed: int, variogram: bool
) -> Axes:
    """Draw `MixedResults.plot_autocorrelation` or `MixedResults.plot_variogram`."""
    from matplotlib.ticker import MaxNLocator

    series = series_of(record.layout, group, time, in_steps=not variogram)
    lag, observed, simulated = serial_profile(record.predictor, series, generator(seed), variogram)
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


def caterpillar(
    effects: dict[str, pd.DataFrame],
    covariances: dict[str, pd.DataFrame],
    ax: Axes | None,
    group: str | None,
    term: str | None,
) -> Axes:
    """Draw `MixedResults.plot_random_effects`."""
    if not effects:
        raise InputError("The model has no random effects to plot.")
    group = _pick("group", group, list(effects))
    frame = effects[group]
    term = _pick("term", term, list(frame.columns))
    j, width = list(frame.columns).index(term), frame.shape[1]
    effect = frame.to_numpy()[:, j]
    sd = np.sqrt(covariances[group].to_numpy()[j::width, j])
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


def _pick(argument: str, name: str | None, choices: list[str]) -> str:
    if name is not None and name not in choices:
        raise InputError(f"There is no {argument} {name!r}. {suggestion(str(name), choices)}")
    return choices[0] if name is None else name
