"""Plots of a fitted classifier."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hdstat.core import plotting
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.covariance.glasso.plots import MOST_LABELS, pattern
from hdstat.discriminant.record import ClassifierRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 20


def scores(record: ClassifierRecord, ax: Axes | None) -> Axes:
    """Draw `ClassifierResults.plot_scores`."""
    ax = plotting.axes(ax, "Held-out scores", "Score (the rule cuts at 0)", "Rows")
    values, y = record.performance.scores, record.performance.y
    # A quadratic score's long tail would squeeze the rest into one bar.
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    width = (max(high, 0) - min(low, 0) or 1) / np.clip(2 * np.sqrt(len(y)), 12, 50)
    edges = width * np.arange(np.floor(low / width), np.floor(high / width) + 2)
    for rows, label, color in zip((~y, y), record.design.classes, (DATA, FIT), strict=True):
        shown = np.clip(values[rows], low, high)
        ax.hist(shown, edges, color=color, alpha=0.6, label=literal(label))
    ax.axvline(0, color=GUIDE, lw=1)
    ax.locator_params("y", integer=True)
    ax.legend(frameon=False)
    return ax


def roc(record: ClassifierRecord, ax: Axes | None) -> Axes:
    """Draw `ClassifierResults.plot_roc`."""
    other, positive = (literal(label, 18) for label in record.design.classes)
    xlabel, ylabel = (f"Share of {label} called {positive}" for label in (other, positive))
    ax = plotting.axes(ax, f"Held-out ROC, area {record.performance.auc:.3f}", xlabel, ylabel)
    ax.plot(*record.performance.roc[1:], color=DATA)
    counts = record.performance.confusion
    ax.plot(*(counts[:, 1] / counts.sum(axis=1)), "o", color=FIT, label="the rule's cut")
    ax.plot([0, 1], [0, 1], color=GUIDE, lw=1, ls=":")
    ax.legend(frameon=False, loc="lower right")
    return ax


def coefficients(record: ClassifierRecord, ax: Axes | None) -> Axes:
    """Draw `ClassifierResults.plot_coefficients`."""
    terms = record.standardized
    shown = terms.iloc[:_MOST_BARS].iloc[::-1]
    title = f"Largest {len(shown)} of {len(terms):,} terms" if len(terms) > len(shown) else "Terms"
    ax = plotting.axes(ax, title, "Coefficient on standardised columns", "")
    ax.barh(range(len(shown)), shown, color=[FIT if value > 0 else DATA for value in shown])
    ax.set_yticks(range(len(shown)), [literal(name, 28) for name in shown.index], fontsize=7)
    ax.axvline(0, color=GUIDE, lw=1)
    return ax


def products(record: ClassifierRecord, ax: Axes | None) -> Axes:
    """Draw the coefficients of the squares and products, among the weightiest columns in any."""
    rule, used = record.rule, np.unique(record.rule.pairs)
    i, j = np.searchsorted(used, rule.pairs)
    matrix = np.zeros((len(used), len(used)))
    matrix[i, j] = matrix[j, i] = rule.products
    shown = np.sort(np.argsort(-np.abs(matrix).sum(axis=0), kind="stable")[:MOST_LABELS])
    title = "Squares and products" + f", {len(shown)} of {len(used)} columns" * (
        len(shown) < len(used)
    )
    names = record.screened[used[shown]].tolist()
    return pattern(ax, matrix[np.ix_(shown, shown)], names, title, "Standardised coefficient")
