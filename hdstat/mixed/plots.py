"""Diagnostic plots of a mixed model."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core import plotting
from hdstat.core.checks import check_count
from hdstat.core.data.labels import Factor, match_labels
from hdstat.core.errors import InputError
from hdstat.core.hypotheses import t_quantile
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.core.resampling import generator
from hdstat.mixed.inference.components import label
from hdstat.mixed.inference.serial import model_column, serial_profile, series_of
from hdstat.mixed.record import GroupedRecord, MixedRecord, pick

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LABELS = 30
_MOST_EFFECTS = 300
_MOST_PANELS = 30


def residuals(record: MixedRecord, ax: Axes | None, by: Any, n_labels: int) -> Axes:
    """Draw `MixedResults.plot_residuals`."""
    design, y = record.design, record.predictor.normalized
    x: Any = design.y - record.predictor.resid
    xlabel = f"Fitted {literal(design.response)}"
    if by is not None:
        x, xlabel = _variable(record, by, "by")
    ax = plotting.axes(ax, "Residuals", xlabel, "Normalised residual")
    if isinstance(x, Factor):
        x = _boxes(ax, x.compact(), y)
    else:
        plotting.scatter(ax, x, y)
        _smooth(ax, x, y)
    ax.axhline(0, color=GUIDE, lw=1)
    # A label goes only to a residual that would be rare in a sample of this size.
    rare = max(2.0, -special.ndtri(0.25 / len(y)))
    for i in np.argsort(-np.abs(y))[: check_count("n_labels", n_labels, 0)]:
        if abs(y[i]) > rare:
            text = literal(design.index[i], 20)
            ax.annotate(text, (x[i], y[i]), (4, 0), textcoords="offset points", fontsize=8)
    return ax


def _variable(record: MixedRecord, source: Any, argument: str) -> tuple[Any, str]:
    """Return a grouping, a column of the model or a vector, with its label."""
    if isinstance(source, str) and source in record.groupings:
        grouping = record.groupings[source]
        return Factor(grouping.codes, grouping.labels.tolist()), literal(source)
    name = source if isinstance(source, str) else getattr(source, "name", None) or argument
    return model_column(record.layout, source, argument, {}), literal(name)


def _boxes(ax: Axes, factor: Factor, y: np.ndarray) -> np.ndarray:
    """Draw residuals by level, and return each row's place on the axis."""
    size = len(factor.levels)
    if size > 2 * _MOST_LABELS:
        plotting.scatter(ax, factor.codes, y)
        return factor.codes
    style: dict[str, Any] = {"medianprops": {"color": FIT}, "flierprops": {"ms": 4, "mec": DATA}}
    ax.boxplot([y[factor.codes == j] for j in range(size)], positions=range(size), **style)
    labels = [literal(level, 20) for level in factor.levels]
    crowded = size * max(map(len, labels)) > 50
    ax.set_xticks(range(size), labels, rotation=90 * crowded, fontsize=7 if crowded else None)
    return factor.codes


def _smooth(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    from statsmodels.nonparametric.smoothers_lowess import lowess

    known = ~pd.isna(x)
    places, first, codes = np.unique(x[known], return_index=True, return_inverse=True)
    if len(places) <= 12:  # so few values have a mean each
        curve = np.bincount(codes, y[known]) / np.bincount(codes)
    else:
        numbers = x[known].astype(float)
        step = len(numbers) // plotting.MAX_POINTS + 1
        near = np.ptp(numbers) / 50
        fitted = lowess(y[known][::step], numbers[::step], it=0, delta=near)
        shown = np.unique(np.linspace(0, len(places) - 1, 200).astype(int))
        places, curve = places[shown], np.interp(numbers[first[shown]], *fitted.T)
    ax.plot(places, curve, color=FIT)


def fitted(record: MixedRecord, x: Any, group: str | None, levels: Any) -> Figure:
    """Draw `MixedResults.plot_fitted`."""
    import matplotlib.pyplot as plt

    design, (values, xlabel) = record.design, _variable(record, x, "x")
    finest = max(record.groupings, key=lambda name: record.groupings[name].size, default=None)
    grouping = record.grouping(finest if group is None else group)
    shown = np.unique(np.linspace(0, grouping.size - 1, _MOST_PANELS).round().astype(int))
    if levels is not None:
        levels = list(levels) if pd.api.types.is_list_like(levels) else [levels]
        shown = np.asarray(match_labels(levels, grouping.labels.tolist()))
        if not 0 < len(shown) <= 100 or shown.min() < 0:
            raise InputError(f"levels must list from 1 to 100 levels of {grouping.name!r}.")
    curves = {"population": (record.layout.X @ record.beta + record.layout.offset, GUIDE, "--")}
    if record.terms:
        curves["group"] = design.y - record.predictor.resid, FIT, "-"
    columns = min(6, math.ceil(math.sqrt(1.5 * len(shown))), len(shown))
    rows = -(-len(shown) // columns)
    figure = plt.figure(figsize=(1.5 + 1.5 * columns, 1.2 + 1.5 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    places = values.codes if isinstance(values, Factor) else values
    for ax, code in zip(grid, shown, strict=False):
        own = np.flatnonzero(grouping.codes == code)
        own = own[np.argsort(places[own], kind="stable")]
        plotting.scatter(ax, places[own], design.y[own], alpha=0.9)
        for name, (curve, colour, dashes) in curves.items():
            ax.plot(places[own], curve[own], dashes, color=colour, lw=1.2, label=name)
        ax.set_title(literal(grouping.labels[code], 20), fontsize=9)
        if isinstance(values, Factor):
            ticks = [literal(level, 12) for level in values.levels]
            ax.set_xticks(range(len(ticks)), ticks, rotation=90)
    for i in range(len(shown), len(grid)):
        grid[i].remove()
        grid[i - columns].tick_params(labelbottom=True)
    part = f" ({len(shown)} of {grouping.size:,})" * (len(shown) < grouping.size)
    figure.suptitle(f"Data and fitted values by {literal(grouping.name)}{part}")
    figure.supxlabel(xlabel, fontsize="medium")
    figure.supylabel(literal(design.response), fontsize="medium")
    figure.legend(
        *grid[0].get_legend_handles_labels(), loc="outside lower right", ncols=2, frameon=False
    )
    return figure


def profile(record: GroupedRecord, ax: Axes | None, j: int, alpha: float) -> Axes:
    """Draw `plot_profile`. A variance is shown as a standard deviation."""
    item, curve = record.components[j], record.profile_curve(j, alpha)
    root = float(t_quantile(alpha, np.inf))
    x, ends = curve["value"].to_numpy(), np.array(record.profile.interval(j, root))
    xlabel = literal(label(item.group, item.parameter.name))
    if item.kind == "variance":
        x, ends, xlabel = np.sqrt(x), np.sqrt(ends), f"{xlabel} (standard deviation)"
    ax = plotting.axes(ax, "Profile likelihood", xlabel, "Rise in deviance")
    ax.plot(x, curve["deviance"], color=DATA, marker=".")
    ax.axhline(root**2, color=GUIDE, lw=1, ls="--")
    ends = np.where(np.isinf(ends), [x.min(), x.max()] if len(x) else 0.0, ends)
    ax.axvspan(*ends, color=FIT, alpha=0.12, lw=0, label=f"{1 - alpha:.0%} interval")
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False, loc="upper center")
    return ax


def serial(
    record: MixedRecord, ax: Axes | None, group: Any, time: Any, seed: int, variogram: bool
) -> Axes:
    """Draw `MixedResults.plot_autocorrelation` or `MixedResults.plot_variogram`."""
    from matplotlib.ticker import MaxNLocator

    series = series_of(record.layout, group, time, in_steps=not variogram)
    table = serial_profile(record.predictor, series, generator(seed), variogram)
    lag = table.index.to_numpy()
    title, ylabel = (
        ("Variogram", "Semivariance") if variogram else ("Autocorrelation", "Correlation")
    )
    xlabel = f"Lag in {literal(series.time_name)}" if series.time_name else "Lag in rows"
    ax = plotting.axes(ax, f"{title} of residuals", xlabel, ylabel)
    ax.plot(lag, table["observed"], "o", color=DATA, label="observed", zorder=3)
    ax.plot(lag, table["expected"], color=FIT, marker="_", label="fitted model")
    ax.fill_between(
        lag, table["lower"], table["upper"], color=FIT, alpha=0.15, lw=0, label="its 95% range"
    )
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
    group, term, j = _pick_effect(effects, group, term)
    frame = effects[group]
    effect = frame.to_numpy()[:, j]
    sd = np.sqrt(covariances[group].to_numpy()[j :: frame.shape[1], j])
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
        ax.set_yticks(rank + 1, [literal(name, 20) for name in frame.index[shown]], fontsize=7)
    return ax


def effects_qq(
    effects: dict[str, pd.DataFrame],
    covariances: dict[str, pd.DataFrame],
    priors: dict[str, pd.DataFrame],
    ax: Axes | None,
    group: str | None,
    term: str | None,
) -> Axes:
    """Draw `plot_random_qq`."""
    group, term, j = _pick_effect(effects, group, term)
    # A predicted effect is shrunk, and the more so the fewer rows its group has.
    left = covariances[group].to_numpy()[j :: effects[group].shape[1], j]
    variance = priors[group].to_numpy()[j, j] - left
    informed = variance > 1e-10 * left + 1e-30 * np.abs(variance).max()
    values = effects[group].to_numpy()[informed, j] / np.sqrt(variance[informed])
    ax = plotting.qq(ax, values, f"Standardised effect: {literal(term)}")
    ax.set_title(f"Normal Q-Q of the effects of {literal(group)}")
    return ax


def _pick_effect(
    effects: dict[str, pd.DataFrame], group: str | None, term: str | None
) -> tuple[str, str, int]:
    if not effects:
        raise InputError("The model has no random effects to plot.")
    group = pick("group", group, list(effects))
    names = list(effects[group].columns)
    term = pick("term", term, names)
    return group, term, names.index(term)
