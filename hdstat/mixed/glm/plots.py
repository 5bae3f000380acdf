"""Diagnostic plots of a generalised mixed model."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from hdstat.core import plotting
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.mixed.glm.record import GLMRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS = 30


def residuals(record: GLMRecord, values: np.ndarray, ax: Axes | None) -> Axes:
    """Draw `MixedGLMResults.plot_residuals`."""
    layout = record.layout
    eta = layout.X @ record.beta + layout.offset
    xlabel = f"Fixed part of the predictor ({record.link} scale)"
    ax = plotting.axes(ax, "Residuals", xlabel, "Quantile residual")
    plotting.scatter(ax, eta, values)
    ax.axhline(0, color=GUIDE, lw=1)
    for level in (-1.96, 1.96):
        ax.axhline(level, color=GUIDE, lw=1, ls=":")
    return ax


def frequencies(record: GLMRecord, rng: np.random.Generator, ax: Axes | None) -> Axes:
    """Draw `MixedGLMResults.plot_frequencies`."""
    from matplotlib.ticker import MaxNLocator

    y, whole = record.design.y, record.family != "gamma"
    low, high = np.quantile(y, [0.01, 0.95])
    if whole:
        width = np.ceil((high - np.floor(low) + 1) / _MOST_BARS)
        edges = np.arange(np.floor(low) - 0.5, max(high, 1) + width, width)
    else:
        edges = np.linspace(low, high, _MOST_BARS + 1)
    centres = (edges[1:] + edges[:-1]) / 2
    # Large data get fewer draws. The extremes of 39 still cover 95% on average.
    count = np.clip(4_000_000 // len(y), 39, 199)
    draws = [np.histogram(record.simulate(rng, 1, False), edges)[0] for _ in range(count)]
    lower, middle, upper = np.quantile(draws, [0.025, 0.5, 0.975], axis=0, method="weibull")
    ax = plotting.axes(ax, "Frequencies", literal(record.design.response), "Rows")
    width = 0.85 * (edges[1] - edges[0])
    ax.bar(centres, np.histogram(y, edges)[0], width, color=DATA, alpha=0.5, label="observed")
    reach = [middle - lower, upper - middle]
    ax.errorbar(centres, middle, reach, fmt="o", ms=3, lw=1, color=FIT, label="model's 95% range")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=whole))
    if record.design.classes:
        ax.set_xticks([0, 1], [literal(str(label), 25) for label in record.design.classes])
    ax.legend(frameon=False)
    return ax
