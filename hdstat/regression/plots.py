"""Plots of penalised paths, residuals and their correlations."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hdstat.core.plotting import DATA, FIT, GUIDE, axes, literal, penalty_axes, qq, scatter
from hdstat.regression.exogeneity import ExogeneityEvidence
from hdstat.regression.record import FGMMRecord, SparseRecord, StabilityRecord
from hdstat.regression.roles import standardize
from hdstat.regression.tuning import PenalizedPath
from hdstat.solvers.families import POISSON

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED, _MOST_TERMS, _MOST_LINES = 8, 30, 1000


def _alpha_axes(ax: Axes | None, fits: PenalizedPath, title: str, ylabel: str) -> Axes:
    """Label a log scale of alpha, which leaves out a last alpha of 0."""
    return penalty_axes(ax, fits.alphas[: np.count_nonzero(fits.alphas) or 1], title, ylabel)


def path(fits: PenalizedPath, chosen: float | None, ax: Axes | None) -> Axes:
    """Draw each coefficient's path, and name the largest."""
    from matplotlib.collections import LineCollection

    ax = _alpha_axes(ax, fits, "Coefficient path", "Coefficient × standard deviation")
    # Far below the chosen alpha, the coefficients of correlated columns would dwarf the rest.
    solved, positive = fits.solved, fits.alphas > (chosen or 0) / 30
    alphas, coef = fits.alphas[positive], solved.coef[positive]
    classes = fits.problem.design.classes if fits.problem.several else [None]
    values = coef.reshape(len(alphas), -1) * solved.scale.repeat(len(classes))
    order = np.argsort(-np.abs(values).max(axis=0, initial=0))
    rest = [np.column_stack([alphas, values[:, j]]) for j in order[_NAMED:_MOST_LINES]]
    ax.add_collection(LineCollection(rest, colors="#bbbbbb", linewidths=0.6))
    for j in order[:_NAMED]:
        column, k = divmod(j, len(classes))
        name = fits.problem.design.names[solved.columns[column]]
        name += f": {classes[k]}" if fits.problem.several else ""
        ax.plot(alphas, values[:, j], lw=1.4, label=literal(name, 20))
    if chosen:
        ax.axvline(chosen, color=GUIDE, ls="--", lw=1)
    if len(order):
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + 0.25 * (high - low))  # room for the legend
        ax.legend(fontsize="x-small", ncols=2, loc="upper left", framealpha=0.6)
    return ax


def criteria(fits: PenalizedPath, ax: Axes | None) -> Axes:
    """Draw BIC and RIC along a path."""
    ax = _alpha_axes(ax, fits, "Information criteria", "Criterion per observation")
    table = pd.DataFrame(fits.statistics(), fits.alphas)[fits.alphas > 0]
    for name, color in (("bic", DATA), ("ric", FIT)):
        ax.plot(table.index, table[f"{name}_per_obs"], color=color, label=name.upper())
    ax.legend()
    return ax


def stability(record: StabilityRecord, ax: Axes | None) -> Axes:
    """Draw each column's probability of being among the first to enter, and name the leaders."""
    from matplotlib.ticker import MaxNLocator

    found = record.stability
    ax = axes(ax, "Stability selection", "Columns that each half may choose", "Share of halves")
    shares = np.pad(found.shares, ((0, 0), (1, 0)))
    named = min(_NAMED, np.count_nonzero(shares[:, -1] >= found.threshold) or 3, len(shares))
    ax.plot(shares[named:_MOST_LINES].T, color="#bbbbbb", lw=0.6)
    for row, name in zip(shares, record.problem.named(found.columns[:named]), strict=False):
        ax.plot(row, lw=1.6, label=literal(name, 20))
    ax.axhline(found.threshold, color=GUIDE, ls="--", lw=1, label="threshold")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_ylim(0, 1.25)  # room for the legend
    ax.set_yticks(np.linspace(0, 1, 5))
    ax.legend(fontsize="x-small", ncols=5, loc="upper left", columnspacing=0.8)
    return ax


def _weighted_residuals(record: SparseRecord) -> np.ndarray:
    problem, weights = record.problem, record.problem.weights
    _, slope, variance = problem.family.derivatives(record.eta, problem.y)
    e = -slope / np.sqrt(variance)
    return e if weights is None else e * np.sqrt(weights / weights.mean())


def residuals(record: SparseRecord, ax: Axes | None) -> Axes:
    """Draw residuals against fitted values, or the observed against the fitted shares."""
    fitted, problem = record.problem.family.mean(record.eta), record.problem
    if problem.linear or problem.family == POISSON:
        ax = axes(
            ax, "Residuals", "Fitted value", "Residual" if problem.linear else "Pearson residual"
        )
        scatter(ax, fitted, _weighted_residuals(record))
        ax.axhline(0, color=FIT, lw=1)
        return ax
    ax = axes(ax, "Calibration on the fitted rows", "Fitted probability", "Observed share")
    weights = np.ones(len(fitted)) if problem.weights is None else problem.weights
    weights, fitted = weights.repeat(fitted[0].size), fitted.ravel()  # Classes are pooled.
    edges = np.quantile(fitted, np.linspace(0, 1, 11)[1:-1])
    bins = np.unique(np.searchsorted(edges, fitted), return_inverse=True)[1]
    x, y = (
        np.bincount(bins, v * weights) / np.bincount(bins, weights)
        for v in (fitted, problem.y.ravel())
    )
    ax.plot(x, y, "o-", color=DATA)
    ax.plot([0, 1], [0, 1], color=FIT, lw=1)
    return ax


def normality(record: SparseRecord, ax: Axes | None) -> Axes:
    """Draw the residuals' normal Q-Q plot."""
    return qq(
        ax, standardize(_weighted_residuals(record)[:, None])[0][:, 0], "Standardised residual"
    )


def correlation_histogram(evidence: ExogeneityEvidence, pvalue: float, ax: Axes | None) -> Axes:
    """Draw the residual correlations, with the mean and 95% range of the null's histograms."""
    title = f"Exogeneity: moment test p = {pvalue:.3f}"
    ax = axes(ax, title, "Correlation with the residual", "Columns")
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


def left_out_correlations(record: FGMMRecord, ax: Axes | None) -> Axes:
    """Draw this fit's correlations with the columns that it left out, beside normal theory."""
    ax = axes(ax, "Columns left out", "Correlation with the residual", "Columns")
    outside = np.setdiff1d(record.problem.roles.usable, record.support)
    e = standardize(_weighted_residuals(record)[:, None])[0][:, 0]
    values = e @ standardize(record.problem.design.X[:, outside])[0] / len(record.eta)
    sd = len(record.eta) ** -0.5
    reach = max(np.abs(values).max(initial=0), 4 * sd)
    counts, edges = np.histogram(values, 41, (-reach, reach))
    ax.stairs(counts, edges, fill=True, color=DATA, alpha=0.7)
    x = np.linspace(-reach, reach, 400)
    height = len(values) * (edges[1] - edges[0]) / (sd * np.sqrt(2 * np.pi))
    ax.plot(x, height * np.exp(-((x / sd) ** 2) / 2), color=FIT, lw=1, label="N(0, 1/n)")
    ax.legend(fontsize="small")
    return ax


def moment_correlations(record: FGMMRecord, table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw the residual's correlation with both instruments of each selected column."""
    title = "Moment conditions"
    if len(table) > _MOST_TERMS:
        table = table.loc[table.abs().max(axis=1).nlargest(_MOST_TERMS).index]
        title += f", the {_MOST_TERMS} worst"
    ax = axes(ax, title, "Correlation with the residual", "")
    rows, band = np.arange(len(table)), 1.96 / np.sqrt(len(record.eta))
    first = "instrument" if record.external else "column"
    ax.axvspan(-band, band, color=GUIDE, alpha=0.15, lw=0, label="± 1.96 / √n")
    ax.plot(table["f"], rows, "o", mfc="none", color=DATA, label=first)
    ax.plot(table["h"], rows, "o", color=FIT, label=f"h({first})")
    ax.set_yticks(rows, [literal(name, 20) for name in table.index], fontsize="small")
    reach = 1.15 * np.nanmax(np.abs(table.to_numpy()), initial=1.5 * band)
    ax.set(xlim=(-reach, reach), ylim=(len(table) - 0.5, -1.2 - 0.1 * len(table)))
    ax.legend(fontsize="small", ncols=3, loc="upper center", columnspacing=0.8, handletextpad=0.3)
    return ax
