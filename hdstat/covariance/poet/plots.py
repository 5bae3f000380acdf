"""Plots of a factor model's eigenvalues and of its sparse remainder."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from hdstat.core import plotting
from hdstat.core.plotting import FIT, GUIDE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PIXELS = 200


def scree_length(n_factors: int) -> int:
    """Return how many eigenvalues a scree plot shows."""
    return max(15, n_factors + 10)


def scree(values: np.ndarray, n_factors: int, ax: Axes | None) -> Axes:
    """Plot the leading eigenvalues, and mark those of the factors."""
    ax = plotting.axes(ax, "Scree plot", "Component", "Eigenvalue")
    values = values[: scree_length(n_factors)]
    numbers = np.arange(1, len(values) + 1)
    ax.plot(numbers, values, "o-", color=GUIDE, ms=4, lw=1)
    label = f"Kept as factors: {n_factors}"
    ax.plot(numbers[:n_factors], values[:n_factors], "o", color=FIT, label=label)
    ax.set_ylim(bottom=0)
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax


def sparsity(remainder: sparse.csr_array, ax: Axes | None) -> Axes:
    """Map a sparse covariance as correlations. A pixel shows the largest that it covers."""
    ax = plotting.axes(ax, "Residual correlations kept", "Column", "Column")
    p, sd = remainder.shape[0], np.sqrt(remainder.diagonal())
    upper, side = sparse.triu(remainder, 1), min(p, _PIXELS)
    image = np.zeros((side, side))
    pixels = upper.row * side // p, upper.col * side // p
    np.maximum.at(image, pixels, np.abs(upper.data) / (sd[upper.row] * sd[upper.col]))
    edges = (0.5, p + 0.5, p + 0.5, 0.5)
    shown = ax.imshow(np.maximum(image, image.T), cmap="Blues", vmin=0, extent=edges)
    ax.figure.colorbar(shown, ax=ax, label="Absolute correlation")
    return ax
