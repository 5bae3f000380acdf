"""Plots of a fitted classifier."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hdstat.core import plotting
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.covariance.graphical_plots import MOST_LABELS, pattern

if TYPE_CHECKING:
    from hdstat.discriminant.results import ClassifierResults

_MOST_BARS = 20


def scores(result: ClassifierResults, ax: Axes | None) -> Axes:
    """Draw `ClassifierResults.plot_scores`."""
    ax = plotting.axes(ax, "Held-out scores", "Score (the rule cuts at 0)", "Rows")
    values, y = result._search.held_out, result._search.y
    # A quadratic score's long tail would squeeze the rest into one bar.
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    width = (max(high, 0) - min(low, 0) or 1) / np.clip(2 * np.sqrt(len(y)), 12, 50)
    edges = width * np.arange(np.floor(low / width), np.floor(high / width) + 2)
    for rows, label, color in zip((~y, y), result.classes, (DATA, FIT), strict=True):
        shown = np.clip(values[rows], low, high)
        ax.hist(shown, edges, color=color, alpha=0.6, label=literal(label))
    ax.axvline(0, color=GUIDE, lw=1)
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.legend(frameon=False)
    return ax


def roc(result: ClassifierResults, ax: Axes | None) -> Axes:
    """Draw `ClassifierResults.plot_roc`."""
    other, positive = (literal(label, 18) for label in result.classes)
    xlabel, ylabel = (f"Share of {label} called {positive}" for label in (other, positive))
    ax = plotting.axes(ax, f"Held-out ROC, area {result.auc:.3f}", xlabel, ylabel)
    ax.plot(*result.roc.to_numpy().T, color=DATA)
    counts = result.confusion.to_numpy()
    ax.plot(*(counts[:, 1] / counts.sum(axis=1)), "o", color=FIT, label="the rule's cut")
    ax.plot([0, 1], [0, 1], color=GUIDE, lw=1, ls=":")
    ax.legend(frameon=False, loc="lower right")
    return ax


def tuning(result: ClassifierResults, ax: Axes | None) -> Axes:
    """Draw `ClassifierResults.plot_tuning`: a surface, or a curve if one parameter varies."""
    table, method = result.tuning, result._search.method
    column, legend = (
        ("cv_error", "Cross-validated error") if "cv_error" in table else ("ebic", "EBIC")
    )
    values = table[column].where(table["usable"]).to_numpy()
    *outer, inner = [name for name, axis in method.axes.items() if len(axis) > 1]
    steps = method.axes[inner]
    if not outer:
        ax = plotting.axes(ax, "Tuning", inner, legend)
        ax.plot(steps, values, "o-", ms=3, color=DATA)
        ax.axvline(result.chosen[inner], color=FIT, lw=1, label="chosen")
        if min(steps) > 0:
            ax.set_xscale("log")
            ax.xaxis.set_major_formatter("{x:g}")
        ax.legend(frameon=False)
        return ax
    ax = plotting.axes(ax, "Tuning (the star is chosen)", inner, ", ".join(outer))
    image = ax.imshow(values.reshape(-1, len(steps)), cmap="viridis_r", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=legend, shrink=0.85)
    rows = [", ".join(f"{v:.3g}" for v in row) for row in table[outer].to_numpy()[:: len(steps)]]
    ax.set_yticks(range(len(rows)), rows, fontsize=8)
    ax.set_xticks(range(len(steps)), [f"{step:.2g}" for step in steps], fontsize=7)
    row, step = divmod(result._search.chosen, len(steps))
    ax.plot(step, row, "*", ms=14, color=FIT, mec="white")
    return ax


def coefficients(result: ClassifierResults, ax: Axes | None) -> Axes:
    """Draw `ClassifierResults.plot_coefficients`."""
    terms = result.standardized_params
    shown = terms.iloc[:_MOST_BARS].iloc[::-1]
    title = f"Largest {len(shown)} of {len(terms):,} terms" if len(terms) > len(shown) else "Terms"
    ax = plotting.axes(ax, title, "Coefficient on standardised columns", "")
    ax.barh(range(len(shown)), shown, color=[FIT if value > 0 else DATA for value in shown])
    ax.set_yticks(range(len(shown)), [literal(name, 28) for name in shown.index], fontsize=7)
    ax.axvline(0, color=GUIDE, lw=1)
    return ax


def products(result: ClassifierResults, ax: Axes | None) -> Axes:
    """Draw the coefficients of the squares and products, among the weightiest columns in any."""
    rule, used = result._rule, np.unique(result._rule.pairs)
    i, j = np.searchsorted(used, rule.pairs)
    matrix = np.zeros((len(used), len(used)))
    matrix[i, j] = matrix[j, i] = rule.products
    shown = np.sort(np.argsort(-np.abs(matrix).sum(axis=0), kind="stable")[:MOST_LABELS])
    title = "Squares and products" + f", {len(shown)} of {len(used)} columns" * (
        len(shown) < len(used)
    )
    names = result._names[used[shown]].tolist()
    return pattern(ax, matrix[np.ix_(shown, shown)], names, title, "Standardised coefficient")
