"""What all models' plots share. matplotlib is slow to import, so the first plot imports it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DATA, FIT, GUIDE = "#33658a", "#d1495b", "#777777"
MAX_POINTS = 20_000


def literal(label: Any, width: int = 40) -> str:
    """Make a user's text safe as a label: matplotlib reads ``$...$`` as mathematics."""
    text = str(label)
    text = text if len(text) <= width else text[: width - 1] + "…"
    # A legend skips labels that start with an underscore.
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def axes(ax: Axes | None, title: str, xlabel: str, ylabel: str) -> Axes:
    """Label `ax`, or new axes if it is None."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    ax.set(title=title, xlabel=xlabel, ylabel=ylabel)
    return ax


def penalty_axes(
    ax: Axes | None, steps: np.ndarray, title: str, ylabel: str, name: str = "alpha"
) -> Axes:
    """Label axes along a grid of penalties, on a log scale if all are positive."""
    from matplotlib.ticker import LogLocator

    ax = axes(ax, title, name, ylabel)
    if steps.min() > 0:
        ax.set_xscale("log")
        if steps.max() < 200 * steps.min():
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.xaxis.set_inverted(bool(steps[0] > steps[-1]))
    return ax


def panels(plots: Sequence[Callable[..., Any]]) -> Figure:
    """Draw plots that take ``ax=`` in one figure, two to a row."""
    import matplotlib.pyplot as plt

    columns = min(2, len(plots))
    rows = -(-len(plots) // columns)
    figure = plt.figure(figsize=(5 * columns, 3.8 * rows), layout="constrained")
    for i, plot in enumerate(plots):
        plot(ax=figure.add_subplot(rows, columns, i + 1))
    return figure


def scatter(ax: Axes, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    """Draw points. Of very many, draw the extremes of `y` and an even sample of the rest."""
    if len(x) > MAX_POINTS:
        order = np.argsort(y)
        keep = np.r_[order[:500], order[500 : -500 : len(x) // MAX_POINTS + 1], order[-500:]]
        x, y = x[keep], y[keep]
    few = len(x) < 2000
    defaults: dict[str, Any] = {
        "ms": 4 if few else 2,
        "alpha": 0.6 if few else 0.3,
        "color": DATA,
        "mew": 0,
    }
    ax.plot(x, y, "o", rasterized=not few, **(defaults | style))


def outlines(ax: Axes, values: np.ndarray, groups: dict[str, tuple[np.ndarray, str]]) -> None:
    """Outline the histogram of `values` in each group, given by its label, rows and colour."""
    low, high = np.quantile(values, [0.0005, 0.9995])
    edges = np.histogram_bin_edges([low, high], int(np.clip(len(values) ** 0.4, 10, 40)))
    for label, (rows, colour) in groups.items():
        if rows.any():
            heights = np.histogram(np.clip(values[rows], low, high), edges, density=True)[0]
            ax.stairs(heights, edges, color=colour, lw=1.5, label=f"{label} ({rows.sum():,})")


def qq(ax: Axes | None, values: np.ndarray, ylabel: str) -> Axes:
    """Plot values that should be standard normal against its quantiles."""
    ax = axes(ax, "Normal Q-Q", "Normal quantile", ylabel)
    scatter(ax, special.ndtri((np.arange(len(values)) + 0.5) / len(values)), np.sort(values))
    ax.axline((0, 0), slope=1, color=FIT, lw=1)
    return ax
