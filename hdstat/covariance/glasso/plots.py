"""Plots of sparse symmetric matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core import plotting
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.covariance.glasso.graph import partial_correlations
from hdstat.covariance.glasso.layout import network_layout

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


def network(ax: Axes | None, edges: pd.DataFrame, p: int, max_edges: int, n_labels: int) -> Axes:
    """Draw `GraphicalLassoResults.plot_network`."""
    import matplotlib.pyplot as plt
    from matplotlib.collections import LineCollection

    shown = edges.sort_values("partial_correlation", key=np.abs, kind="stable").tail(max_edges)
    codes, names = pd.factorize(shown[["first", "second"]].to_numpy().ravel())
    if ax is None and len(names) > MOST_LABELS:
        ax = plt.subplots(figsize=(9, 8), layout="constrained")[1]
    strongest = f"Strongest {len(shown):,} of " * (len(shown) < len(edges))
    ax = plotting.axes(ax, f"{strongest}{len(edges):,} edges", "", "")
    ax.set(xticks=[], yticks=[], frame_on=False, aspect="equal", adjustable="datalim")
    ax.set_xlabel(f"{len(names):,} of {p:,} variables; wider lines are stronger", fontsize="small")
    if shown.empty:
        return ax
    ends, values = codes.reshape(-1, 2), shown["partial_correlation"].to_numpy()
    places, neighbours = network_layout(ends, len(names)), np.bincount(codes)
    unit = min(1.0, ax.bbox.width / ax.figure.dpi * 1.6 / len(names) ** 0.5)
    widths = unit * (0.3 + 3 * np.abs(values) / (np.abs(values).max() or 1))
    for rows, color, sign in ((values >= 0, FIT, "positive"), (values < 0, DATA, "negative")):
        lines = LineCollection(list(places[ends[rows]]), lw=widths[rows], color=color, alpha=0.7)
        ax.add_collection(lines)
        ax.plot([], [], color=color, label=sign)
    ax.scatter(
        places[:, 0],
        places[:, 1],
        s=unit**2 * (14 + 4 * neighbours),
        color="#333333",
        lw=0,
        zorder=3,
    )
    ax.margins(0.07)
    ax.legend(frameon=False, fontsize="x-small", ncols=2, loc="lower right", borderaxespad=0)
    hubs = np.argsort(-neighbours, kind="stable")
    _name_nodes(ax, places[hubs], [literal(name, 18) for name in names[hubs]], n_labels)
    return ax


def _name_nodes(ax: Axes, places: np.ndarray, labels: Sequence[str], most: int) -> None:
    """Write up to `most` labels, and pass over any that would cover an earlier one."""
    ax.apply_aspect()
    points = ax.transData.transform(places) * 72 / ax.figure.dpi
    reach = np.array([2.4 * len(label) + 3 for label in labels])  # half a width, in points
    written: list[int] = []
    style: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "fontsize": 7}
    for i, label in enumerate(labels):
        across, up = np.abs(points[written] - points[i]).T
        if len(written) < most and not ((across < reach[written] + reach[i]) & (up < 11)).any():
            box = {"fc": "white", "ec": "none", "alpha": 0.8, "pad": 0.6}
            ax.annotate(label, tuple(places[i]), (0, 5), bbox=box, **style)
            written.append(i)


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
