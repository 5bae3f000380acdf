"""Plots of sparse symmetric matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hdstat.core import plotting
from hdstat.core.plotting import DATA, GUIDE, literal
from hdstat.covariance.glasso.graph import partial_correlations

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LABELS = 30
_MOST_CELLS = 250
_MOST_LINES = 200


def pattern(
    ax: Axes | None, matrix: np.ndarray, names: Sequence[str], title: str, legend: str
) -> Axes:
    """Draw a matrix's non-zero entries. In a large one, a cell shows the largest of a block."""
    from matplotlib.colors import CenteredNorm

    p = len(matrix)
    few = p <= MOST_LABELS
    ax = plotting.axes(ax, title, *["" if few else "Variable"] * 2)
    cuts = np.arange(0, p, -(-p // _MOST_CELLS))
    high, low = (f.reduceat(f.reduceat(matrix, cuts), cuts, 1) for f in (np.maximum, np.minimum))
    image = ax.imshow(
        np.ma.masked_equal(np.where(high >= -low, high, low), 0),
        cmap="coolwarm",
        norm=CenteredNorm(halfrange=np.abs(matrix).max() or 1.0),
        extent=(0.5, p + 0.5, p + 0.5, 0.5),
        interpolation="nearest",
    )
    ax.figure.colorbar(image, ax=ax, label=legend, shrink=0.85)
    if not matrix.any():
        ax.text(0.5, 0.5, "No edges", ha="center", color=GUIDE, transform=ax.transAxes)
    if few:
        labels = [literal(name, 16) for name in names]
        ax.set_xticks(range(1, p + 1), labels, rotation=90, fontsize=6)
        ax.set_yticks(range(1, p + 1), labels, fontsize=6)
    return ax


def precision_pattern(ax: Axes | None, precision: np.ndarray, names: Sequence[str]) -> Axes:
    """Draw the partial correlations that a precision matrix implies."""
    partial = partial_correlations(precision) - np.eye(len(precision))
    return pattern(ax, partial, names, "Sparsity of the precision", "Partial correlation")


def degrees(ax: Axes | None, precision: np.ndarray) -> Axes:
    """Draw `GraphicalLassoResults.plot_degrees`."""
    ax = plotting.axes(ax, "Neighbours in the graph", "Neighbours", "Variables")
    counts = np.bincount(np.count_nonzero(precision, axis=0) - 1)
    ax.bar(np.arange(len(counts)), counts, color=DATA)
    ax.locator_params(integer=True, min_n_ticks=1)
    return ax


def path(ax: Axes | None, alphas: np.ndarray, precisions: Sequence[np.ndarray]) -> Axes:
    """Draw `GraphicalLassoPathResults.plot_path`."""
    ax = plotting.penalty_axes(ax, alphas, "Path of the strongest edges", "Partial correlation")
    sizes = np.abs(np.triu(partial_correlations(precisions[-1]), 1)).ravel()
    top = np.argsort(-sizes)[: min(_MOST_LINES, np.count_nonzero(sizes))]
    if len(top):
        lines = [partial_correlations(C).take(top) for C in precisions]
        ax.plot(alphas, lines, color=DATA, lw=0.7, alpha=0.6)
    ax.axhline(0, color=GUIDE, lw=1)
    return ax
