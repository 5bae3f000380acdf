"""Plots of a profile fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hdstat.core import plotting
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.profiles.beam import FreeFreeBeam

if TYPE_CHECKING:
    from hdstat.profiles.modulus import ModulusResults
    from hdstat.profiles.results import ProfileResults

_MOST_CURVES = 300
_MOST_VERTICES = 30_000
_MOST_LABELS = 8


def diagnostics(result: ModulusResults) -> Figure:
    """Draw `ModulusResults.plot_diagnostics`."""
    names = ["profiles", "adjusted", "initial_bending", "shifts", "residuals", "qq"]
    plots = [getattr(result, f"plot_{name}", None) for name in names]
    return plotting.panels([plot for plot in plots if plot])


def _label(result: ModulusResults, role: str) -> str:
    """Name the position, the force or the response, with its unit if that is known."""
    text, beam = literal(getattr(result.model._names, role)), result.model.shape
    unit = "deflection_unit" if role == "response" else f"{role}_unit"
    return f"{text}, {getattr(beam, unit)}" if isinstance(beam, FreeFreeBeam) else text


def _along(result: ModulusResults, ax: Axes | None, title: str) -> Axes:
    return plotting.axes(ax, title, _label(result, "position"), _label(result, "response"))


def _lines(result: ModulusResults, ax: Axes, curves: np.ndarray, **style: Any) -> LineCollection:
    position = result._scans.position
    # A crowd of long curves is thinned along them; a few, such as outliers, are drawn whole.
    step = -(-len(position) // max(_MOST_VERTICES // len(curves), 100))
    points = np.stack(np.broadcast_arrays(position[::step], curves[:, ::step]), axis=-1)
    lines = LineCollection(list(points), **style)
    ax.add_collection(lines)
    ax.autoscale_view()
    return lines


def _by_force(
    result: ModulusResults, ax: Axes, curves: np.ndarray, force: np.ndarray, width: float
) -> None:
    shown = _some(len(curves))
    lines = _lines(result, ax, curves[shown], array=force[shown], linewidths=width)
    ax.figure.colorbar(lines, ax=ax, label=_label(result, "force"))


def _some(count: int) -> slice:
    return slice(None, None, -(-count // _MOST_CURVES))


def _mark_outliers(result: ModulusResults, ax: Axes, curves: np.ndarray) -> None:
    flagged = np.flatnonzero(result._outlying[2] if hasattr(result, "_outlying") else [])
    if len(flagged):
        _lines(result, ax, curves[flagged], colors=FIT, linewidths=1.2, label="outlying")
        _legend(ax)


def _legend(ax: Axes) -> None:
    """Make room above the curves; a search for the best place among them would be slow."""
    rows = -(-len(ax.get_legend_handles_labels()[1]) // 3)
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.08 * rows * (high - low))
    ax.legend(frameon=False, fontsize="small", loc="upper center", ncols=3)


def profiles(result: ModulusResults, ax: Axes | None) -> Axes:
    """Draw `ModulusResults.plot_profiles`."""
    ax, scans = _along(result, ax, "Raw profiles"), result._scans
    _by_force(result, ax, scans.values, scans.force[scans.level], 0.5)
    _mark_outliers(result, ax, scans.values)
    return ax


def adjusted(result: ModulusResults, ax: Axes | None) -> Axes:
    """Draw `ModulusResults.plot_adjusted`."""
    ax, scans = _along(result, ax, "Adjusted level means and theory"), result._scans
    curves = scans.means - result._adjustments
    curves -= (curves - result._bending).mean(axis=1, keepdims=True)
    _by_force(result, ax, curves, scans.force, 1.3)
    _lines(result, ax, result._bending, colors="k", linewidths=0.5, linestyles="--", label="theory")
    _legend(ax)
    return ax


def initial_bending(result: ModulusResults, ax: Axes | None) -> Axes:
    """Draw `ModulusResults.plot_initial_bending`."""
    ax, curves = _along(result, ax, "Initial bending and shifts"), result.shift_curves
    ax.axhline(0, color=GUIDE, lw=0.5)
    ax.plot(result._scans.position, result._adjustments[0], color="k", label="initial")
    few = curves.shape[1] <= _MOST_LABELS
    for i, (shift, curve) in enumerate(curves.items()):
        label = f"shift {shift}" if few else None if i else "shifts"
        ax.plot(curve.index, curve.to_numpy(), lw=1, color=None if few else DATA, label=label)
    _legend(ax)
    return ax


def shifts(result: ModulusResults, ax: Axes | None) -> Axes:
    """Draw `ModulusResults.plot_shifts`."""
    ylabel = "Probability" if result.method == "average" else "Selected"
    ax = plotting.axes(ax, "Shifts", "After the level with this number", ylabel)
    steps, probability = result._scans.numbers[:-1], result._mixture.probabilities[1:]
    ax.bar(steps, probability, color=np.where(probability > 0.5, FIT, DATA).tolist())
    ax.axhline(0.5, color=GUIDE, lw=1, ls=":")
    ax.set(ylim=(0, 1.03), xlim=(steps[0] - 0.7, steps[-1] + 0.7))
    ax.xaxis.set_major_locator(MaxNLocator(15, integer=True, min_n_ticks=1))
    return ax


def residuals(result: ModulusResults, ax: Axes | None) -> Axes:
    """Draw `ModulusResults.plot_residuals`."""
    ax = _along(result, ax, "Residuals, less each profile's mean")
    curves = result._residuals - result._residuals.mean(axis=1, keepdims=True)
    _lines(result, ax, curves[_some(len(curves))], colors=DATA, linewidths=0.4, alpha=0.35)
    ax.axhline(0, color=GUIDE, lw=1)
    _mark_outliers(result, ax, curves)
    return ax


def qq(result: ProfileResults, ax: Axes | None) -> Axes:
    """Draw `ProfileResults.plot_qq`."""
    return plotting.qq(ax, result.resid_normalized.to_numpy(), "Normalised residual")
