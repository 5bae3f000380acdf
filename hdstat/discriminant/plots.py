"""Plots of a fitted classifier."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hdstat.core import plotting
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.covariance.glasso.plots import MOST_LABELS, pattern
from hdstat.discriminant.record import ClassifierRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 20


def scores(record: ClassifierRecord, ax: Axes | None) -> Axes:
    """Draw `ClassifierResults.plot_scores`."""
    if len(record.priors) > 2:
        return _leads(record, ax)
    ax = plotting.axes(ax, "Held-out scores", "Score", "Rows")
    values, y = record.performance.scores, record.performance.y == 1
    # A quadratic score's long tail would squeeze the rest into one bar.
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    width = (max(high, 0) - min(low, 0) or 1) / np.clip(2 * np.sqrt(len(y)), 12, 50)
    edges = width * np.arange(np.floor(low / width), np.floor(high / width) + 2)
    for rows, label, color in zip((~y, y), record.design.classes, (DATA, FIT), strict=True):
        shown = np.clip(values[rows], low, high)
        ax.hist(shown, edges, color=color, alpha=0.6, label=literal(label))
    if low <= (cut := record.calibration.cut) <= high:
        ax.axvline(cut, color=GUIDE, lw=1, label="the rule's cut")
    ax.locator_params("y", integer=True)
    ax.margins(y=0.3)  # room for the legend
    ax.legend(frameon=False, fontsize="small", loc="upper left")
    return ax


def _leads(record: ClassifierRecord, ax: Axes | None) -> Axes:
    """Draw a strip for each class, of how far its rows' own scores lead the other classes'."""
    ax = plotting.axes(ax, "Held-out scores", "Own class's score less the best other", "")
    held, classes = record.performance, record.design.classes
    leads, height = held.shown_scores, held.y + np.arange(len(held.y)) * 0.618 % 1 * 0.5 - 0.25
    for wrong, color, label in ((0, DATA, "classified correctly"), (1, FIT, "misclassified")):
        rows = held.wrong == wrong
        plotting.scatter(ax, leads[rows], height[rows], color=color, label=label, alpha=0.8)
    ax.set_yticks(range(len(classes)), [literal(label, 18) for label in classes])
    ax.set_ylim(len(classes) - 0.5, -0.5 - 0.12 * len(classes))
    ax.axvline(0, color=GUIDE, lw=1)
    ax.legend(frameon=False, fontsize="small", ncols=2, loc="upper right")
    return ax


def roc(record: ClassifierRecord, ax: Axes | None) -> Axes:
    """Draw `ClassifierResults.plot_roc`."""
    held, labels = record.performance, [literal(label, 18) for label in record.design.classes]
    if len(labels) > 2:
        title = f"Held-out ROC, mean area {held.auc:.3f}"
        ax = plotting.axes(ax, title, "Share of other rows called so", "Share of the class found")
        for k, label in enumerate(labels):
            ax.plot(*held.roc(k)[1:], label=label, ls=("-", "--", ":")[k // 10 % 3])
    else:
        xlabel, ylabel = (f"Share of {label} called {labels[1]}" for label in labels)
        ax = plotting.axes(ax, f"Held-out ROC, area {held.auc:.3f}", xlabel, ylabel)
        ax.plot(*held.roc(1)[1:], color=DATA)
        rates = held.confusion[:, 1] / held.confusion.sum(axis=1)
        ax.plot(*rates, "o", color=FIT, label="the rule's cut")
    ax.plot([0, 1], [0, 1], color=GUIDE, lw=1, ls=":")
    ax.legend(frameon=False, loc="lower right", fontsize="small", ncols=-(-len(labels) // 10))
    return ax


def sizes(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Draw `SparseLDAResults.plot_sizes`."""
    counts, error, se = table.index.to_numpy(), table["cv_error"], table["se"]
    label = "Cross-validated error ± 1 SE"
    ax = plotting.penalty_axes(ax, counts, "Error by size of the rule", label, "Columns used")
    ax.plot(counts, error, marker="o", ms=3, color=DATA)
    ax.fill_between(counts, (error - se).clip(0), error + se, color=DATA, alpha=0.2, lw=0)
    chosen = table["chosen"].idxmax()
    ax.axvline(chosen, color=FIT, lw=1, ls="--", label=f"chosen by Brier score: {chosen:,}")
    ax.legend(frameon=False)
    return ax


def coefficients(record: ClassifierRecord, ax: Axes | None) -> Axes:
    """Draw `ClassifierResults.plot_coefficients`."""
    terms = record.standardized
    shown = terms.iloc[:_MOST_BARS].iloc[::-1]
    title = f"Largest {len(shown)} of {len(terms):,} terms" if len(terms) > len(shown) else "Terms"
    if shown.ndim == 1:
        ax = plotting.axes(ax, title, "Coefficient on standardised columns", "")
        ax.barh(range(len(shown)), shown, color=[FIT if value > 0 else DATA for value in shown])
        ax.axvline(0, color=GUIDE, lw=1)
    else:
        ax, top = plotting.axes(ax, title, "Class", ""), np.abs(shown.to_numpy()).max(initial=1e-9)
        cells = ax.imshow(shown, "coolwarm", vmin=-top, vmax=top, aspect="auto", origin="lower")
        ax.figure.colorbar(cells, ax=ax, label="Standardised coefficient", shrink=0.85)
        labels = [literal(label, 14) for label in shown]
        ax.set_xticks(range(len(labels)), labels, rotation=90 * (len("".join(labels)) > 30))
    ax.set_yticks(range(len(shown)), [literal(name, 28) for name in shown.index], fontsize=7)
    return ax


def products(record: ClassifierRecord, ax: Axes | None) -> Axes:
    """Draw the coefficients of the squares and products, for the columns where they are largest."""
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
