"""Plots of a profile fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from hdstat.core import plotting
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.profiles.beam import Beam
from hdstat.profiles.record import ModulusRecord, ProfileRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection

_MOST_CURVES = 300
_MOST_VERTICES = 30_000
_MOST_LABELS = 8


def _label(record: ModulusRecord, role: str) -> str:
    """Name the position, the force or the response, with its unit if that is known."""
    text, beam = literal(getattr(record.names, role)), record.shape
    unit = "deflection_unit" if role == "response" else f"{role}_unit"
    return f"{text}, {getattr(beam, unit)}" if isinstance(beam, Beam) else text


def _along(record: ModulusRecord, ax: Axes | None, title: str) -> Axes:
    return plotting.axes(ax, title, _label(record, "position"), _label(record, "response"))


def _lines(record: ModulusRecord, ax: Axes, curves: np.ndarray, **style: Any) -> LineCollection:
    from matplotlib.collections import LineCollection

    position = record.scans.position
    # Many long curves are drawn with fewer points. A few, such as outliers, are drawn in full.
    step = -(-len(position) // max(_MOST_VERTICES // len(curves), 100))
    points = np.stack(np.broadcast_arrays(position[::step], curves[:, ::step]), axis=-1)
    lines = LineCollection(list(points), **style)
    ax.add_collection(lines)
    ax.autoscale_view()
    return lines


def _by_force(
    record: ModulusRecord, ax: Axes, curves: np.ndarray, force: np.ndarray, width: float
) -> None:
    shown = _some(len(curves))
    lines = _lines(record, ax, curves[shown], array=force[shown], linewidths=width)
    ax.figure.colorbar(lines, ax=ax, label=_label(record, "force"))


def _some(count: int) -> slice:
    return slice(None, None, -(-count // _MOST_CURVES))


def _mark_outliers(record: ModulusRecord, ax: Axes, curves: np.ndarray) -> None:
    if isinstance(record, ProfileRecord) and len(flagged := record.flagged):
        _lines(record, ax, curves[flagged], colors=FIT, linewidths=1.2, label="outlying")
        _legend(ax)


def _legend(ax: Axes, ncols: int = 3) -> None:
    """Make room above the curves; a search for the best place among them would be slow."""
    rows = -(-len(ax.get_legend_handles_labels()[1]) // ncols)
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.08 * rows * (high - low))
    ax.legend(frameon=False, fontsize="small", loc="upper center", ncols=ncols)


def profiles(record: ModulusRecord, ax: Axes | None) -> Axes:
    """Draw `ModulusResults.plot_profiles`."""
    ax, scans = _along(record, ax, "Raw profiles"), record.scans
    _by_force(record, ax, scans.values, scans.force[scans.level], 0.5)
    _mark_outliers(record, ax, scans.values)
    return ax


def adjusted(record: ModulusRecord, ax: Axes | None) -> Axes:
    """Draw `ModulusResults.plot_adjusted`."""
    ax, scans = _along(record, ax, "Adjusted level means and theory"), record.scans
    curves = scans.means - record.adjustments
    curves -= (curves - record.bending).mean(axis=1, keepdims=True)
    _by_force(record, ax, curves, scans.force, 1.3)
    _lines(record, ax, record.bending, colors="k", linewidths=0.5, linestyles="--", label="theory")
    _legend(ax)
    return ax


def shape(record: ModulusRecord, ax: Axes | None) -> Axes:
    """Draw `ModulusResults.plot_shape`, at the largest force."""
    test, position = record.shape_test, record.scans.position
    ax, size = _along(record, ax, "Measured shape and theory"), record.scans.force
    size = record.slope * size[np.abs(size).argmax()]
    plotting.scatter(ax, position, size * test.measured, label="measured")
    label = record.shape.title.lower() if isinstance(record.shape, Beam) else "theory"
    ax.plot(position, size * test.theory, color=FIT, lw=1.3, label=label)
    if test.rival is not None and np.ptp(other := test.rival(position)):
        best = np.polyval(np.polyfit(other, size * test.measured, 1), other)
        ax.plot(position, best, color=GUIDE, lw=1, ls="--", label=test.rival.title.lower())
    _legend(ax, 2)
    return ax


def initial_bending(record: ModulusRecord, ax: Axes | None) -> Axes:
    """Draw `ModulusResults.plot_initial_bending`."""
    ax, scans = _along(record, ax, "Initial bending and shifts"), record.scans
    ax.axhline(0, color=GUIDE, lw=0.5)
    ax.plot(scans.position, record.adjustments[0], color="k", label="initial")
    few = len(record.selected) <= _MOST_LABELS
    for i, k in enumerate(record.selected):
        curve = record.adjustments[k + 1] - record.adjustments[k]
        label = f"shift {scans.numbers[k]}" if few else None if i else "shifts"
        ax.plot(scans.position, curve, lw=1, color=None if few else DATA, label=label)
    _legend(ax)
    return ax


def shifts(record: ModulusRecord, ax: Axes | None) -> Axes:
    """Draw `ModulusResults.plot_shifts`."""
    from matplotlib.ticker import MaxNLocator

    ylabel = "Probability" if record.method == "average" else "Selected"
    ax = plotting.axes(ax, "Shifts", "After the level with this number", ylabel)
    steps, probability = record.scans.numbers[:-1], record.mixture.probabilities[1:]
    ax.bar(steps, probability, color=np.where(probability > 0.5, FIT, DATA).tolist())
    ax.axhline(0.5, color=GUIDE, lw=1, ls=":")
    ax.set(ylim=(0, 1.03), xlim=(steps[0] - 0.7, steps[-1] + 0.7))
    ax.xaxis.set_major_locator(MaxNLocator(15, integer=True, min_n_ticks=1))
    return ax


def residuals(record: ModulusRecord, ax: Axes | None) -> Axes:
    """Draw `ModulusResults.plot_residuals`."""
    ax = _along(record, ax, "Residuals, less each profile's mean")
    curves = record.residuals - record.residuals.mean(axis=1, keepdims=True)
    _lines(record, ax, curves[_some(len(curves))], colors=DATA, linewidths=0.4, alpha=0.35)
    ax.axhline(0, color=GUIDE, lw=1)
    _mark_outliers(record, ax, curves)
    return ax
