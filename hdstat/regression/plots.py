"""Plots of penalised paths, tuning curves, residuals and their correlations."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator

from hdstat.core.plotting import DATA, FIT, GUIDE, axes, literal, panels, qq, scatter
from hdstat.regression.roles import standardize

if TYPE_CHECKING:
    from hdstat.regression.fgmm_results import FGMMResults
    from hdstat.regression.penalized_results import PathResults, PenalizedResults
    from hdstat.regression.results import ExogeneityTest, SparseResults

__all__ = ["panels"]

_NAMED, _MOST_TERMS = 8, 30


def _alpha_axes(ax: Axes | None, alphas: np.ndarray, title: str, ylabel: str) -> Axes:
    ax = axes(ax, title, "alpha", ylabel)
    ax.set_xscale("log")
    if alphas[0] < 200 * alphas[-1]:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.xaxis.set_inverted(True)
    return ax


def path(result: PathResults, chosen: float | None, ax: Axes | None) -> Axes:
    """Draw each coefficient's path, and name the largest."""
    ax = _alpha_axes(ax, result.alphas, "Coefficient path", "Coefficient × standard deviation")
    # Far below the chosen alpha, the coefficients of correlated columns would dwarf the rest.
    solved, positive = result._path, result.alphas > (chosen or 0) / 30
    alphas, values = result.alphas[positive], (solved.coef * solved.scale)[positive]
    order = np.argsort(-np.abs(values).max(axis=0, initial=0))
    rest = [np.column_stack([alphas, values[:, j]]) for j in order[_NAMED:]]
    ax.add_collection(LineCollection(rest, colors="#bbbbbb", linewidths=0.6))
    for j, name in zip(order, result.model._named(solved.columns[order[:_NAMED]]), strict=False):
        ax.plot(alphas, values[:, j], lw=1.4, label=literal(name, 20))
    if chosen:
        ax.axvline(chosen, color=GUIDE, ls="--", lw=1)
    if len(order):
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + 0.25 * (high - low))  # room for the legend
        ax.legend(fontsize="x-small", ncols=2, loc="upper left", framealpha=0.6)
    return ax


def criteria(result: PathResults, ax: Axes | None) -> Axes:
    """Draw BIC and RIC along a path."""
    ax = _alpha_axes(ax, result.alphas, "Information criteria", "Criterion per observation")
    table = result.table[result.alphas > 0]
    for name, color in (("bic", DATA), ("ric", FIT)):
        ax.plot(table.index, table[f"{name}_per_obs"], color=color, label=name.upper())
    ax.legend()
    return ax


def tuning(result: PenalizedResults, ax: Axes | None) -> Axes:
    """Draw the score against alpha, and mark the choices."""
    table, how = result.tuning, result._tuning
    assert how is not None
    error = "Mean deviance" if result.model.family == "binomial" else "Mean squared error"
    if how.n_folds:
        ax = _alpha_axes(
            ax, table.index.to_numpy(), f"{how.n_folds}-fold cross-validation", f"{error} ± 1 SE"
        )
        low, high = table["score"] - table["se"], table["score"] + table["se"]
        ax.fill_between(table.index, low, high, color=DATA, alpha=0.2, lw=0)
        if 0 < 20 * low.min() < high.max():
            ax.set_yscale("log")
    else:
        ax = _alpha_axes(
            ax,
            table.index.to_numpy(),
            f"Tuning by {how.method.upper()}",
            "Criterion per observation",
        )
    ax.plot(table.index, table["score"], color=DATA)
    rules = {"min": "least", "1se": "within 1 SE"} if how.n_folds else {"min": "least"}
    for rule, label in rules.items():
        at, used = how.curve.best(rule), rule == how.rule
        text = f"{label}: {table['n_selected'].iloc[at]} terms"
        style = {"color": FIT, "ls": "--"} if used else {"color": GUIDE, "ls": ":"}
        ax.axvline(table.index[at], lw=1, label=text, **style)  # type: ignore[arg-type]
    ax.legend(fontsize="small")
    return ax


def _weighted_residuals(result: SparseResults) -> np.ndarray:
    weights = result.model.weights
    return result.resid.to_numpy() * (1.0 if weights is None else np.sqrt(weights / weights.mean()))


def residuals(result: SparseResults, ax: Axes | None) -> Axes:
    """Draw residuals against fitted values, or the observed against the fitted shares."""
    fitted, model = result.fittedvalues.to_numpy(), result.model
    if model.family == "gaussian":
        ax = axes(ax, "Residuals", "Fitted value", "Residual")
        scatter(ax, fitted, _weighted_residuals(result))
        ax.axhline(0, color=FIT, lw=1)
        return ax
    ax = axes(ax, "Calibration on the fitted rows", "Fitted probability", "Observed share")
    weights = np.ones(len(fitted)) if model.weights is None else model.weights
    edges = np.quantile(fitted, np.linspace(0, 1, 11)[1:-1])
    bins = np.unique(np.searchsorted(edges, fitted), return_inverse=True)[1]
    x, y = (
        np.bincount(bins, v * weights) / np.bincount(bins, weights) for v in (fitted, model.endog)
    )
    ax.plot(x, y, "o-", color=DATA)
    ax.plot([0, 1], [0, 1], color=FIT, lw=1)
    return ax


def normality(result: SparseResults, ax: Axes | None) -> Axes:
    """Draw the residuals' normal Q-Q plot."""
    return qq(
        ax, standardize(_weighted_residuals(result)[:, None])[0][:, 0], "Standardized residual"
    )


def correlation_histogram(test: ExogeneityTest, ax: Axes | None) -> Axes:
    """Draw the residual correlations, with the mean and 95% range of the null's histograms."""
    title = f"Exogeneity: moment test p = {test.pvalues['moment']:.3f}"
    ax = axes(ax, title, "Correlation with the residual", "Columns")
    evidence = test._evidence
    edges, null = evidence.edges, evidence.null_counts
    counts = np.histogram(evidence.correlations, edges)[0]
    ax.stairs(counts, edges, fill=True, color=DATA, alpha=0.7, label="observed")
    centres = (edges[1:] + edges[:-1]) / 2
    low, high = np.quantile(null, [0.025, 0.975], axis=0)
    ax.fill_between(centres, low, high, color=FIT, alpha=0.2, lw=0)
    ax.plot(centres, null.mean(axis=0), color=FIT, label="if exogenous, with 95% range")
    ax.set_ylim(0, 1.25 * max(counts.max(), high.max()))
    ax.legend(fontsize="small", loc="upper left")
    return ax


def left_out_correlations(result: FGMMResults, ax: Axes | None) -> Axes:
    """Draw this fit's correlations with the columns that it left out, beside normal theory."""
    ax = axes(ax, "Columns left out", "Correlation with the residual", "Columns")
    model = result.model
    outside = np.setdiff1d(model._roles.usable, result._support)
    e = standardize(result.resid.to_numpy()[:, None])[0][:, 0]
    values = e @ standardize(model.exog[:, outside])[0] / result.nobs
    sd = result.nobs**-0.5
    reach = max(np.abs(values).max(initial=0), 4 * sd)
    counts, edges = np.histogram(values, 41, (-reach, reach))
    ax.stairs(counts, edges, fill=True, color=DATA, alpha=0.7)
    x = np.linspace(-reach, reach, 400)
    height = len(values) * (edges[1] - edges[0]) / (sd * np.sqrt(2 * np.pi))
    ax.plot(x, height * np.exp(-((x / sd) ** 2) / 2), color=FIT, lw=1, label="N(0, 1/n)")
    ax.legend(fontsize="small")
    return ax


def moment_correlations(result: FGMMResults, ax: Axes | None) -> Axes:
    """Draw the residual's correlation with both instruments of each selected column."""
    table, title = result.correlations, "Moment conditions"
    if len(table) > _MOST_TERMS:
        table = table.loc[table.abs().max(axis=1).nlargest(_MOST_TERMS).index]
        title += f", the {_MOST_TERMS} worst"
    ax = axes(ax, title, "Correlation with the residual", "")
    rows, band = np.arange(len(table)), 1.96 / np.sqrt(result.nobs)
    first = "column" if result.model._external is None else "instrument"
    ax.axvspan(-band, band, color=GUIDE, alpha=0.15, lw=0, label="± 1.96 / √n")
    ax.plot(table["f"], rows, "o", mfc="none", color=DATA, label=first)
    ax.plot(table["h"], rows, "o", color=FIT, label=f"h({first})")
    ax.set_yticks(rows, [literal(name, 20) for name in table.index], fontsize="small")
    reach = 1.15 * np.nanmax(np.abs(table.to_numpy()), initial=1.5 * band)
    ax.set(xlim=(-reach, reach), ylim=(len(table) - 0.5, -1.2 - 0.1 * len(table)))
    ax.legend(fontsize="small", ncols=3, loc="upper center", columnspacing=0.8, handletextpad=0.3)
    return ax
