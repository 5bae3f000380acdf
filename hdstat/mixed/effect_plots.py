"""Plots of marginal means."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core import plotting
from hdstat.core.plotting import DATA, FIT, GUIDE, literal
from hdstat.core.summary import format_value
from hdstat.mixed.inference.marginal import MarginalMeans
from hdstat.mixed.inference.scales import IDENTITY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = [DATA, FIT, "#edae49", "#55a868", "#8172b3", "#937860", "#64b5cd", GUIDE]


def means(found: MarginalMeans, ax: Axes | None, curve: bool = False) -> Axes:
    """Draw estimates along their first label, with a line for each level of the others."""
    table, request = found.table(), found.request
    first, *others = map(str, table.index.names)
    what = (
        "Contrasts" if request.kind is not None else "Slopes" if request.slope else "Marginal means"
    )
    title = f"{what}, with {100 * (1 - request.alpha):g}% intervals"
    ax = plotting.axes(ax, title, literal(first), _quantity(found))
    along = table.index.get_level_values(0)
    codes, levels = pd.factorize(along, use_na_sentinel=False)
    # Numbers and dates keep their spacing.
    spaced = curve or (along.dtype.kind in "iuf" and len(levels) > 2 and not along.hasnans)
    x: Any = along.to_numpy() if spaced else codes
    names = [", ".join(map(_text, key[1:])) if others else "" for key in table.index]
    lines, labels = pd.factorize(np.array(names))
    for j, name in enumerate(labels):
        own, colour = lines == j, _COLOURS[j % len(_COLOURS)]
        y, lower, upper = table.loc[own, ["estimate", "lower", "upper"]].to_numpy().T
        style: dict[str, Any] = {"color": colour, "label": literal(name)}
        if curve:
            ax.plot(x[own], y, **style)
            ax.fill_between(x[own], lower, upper, color=colour, alpha=0.15, lw=0)
            continue
        gap = np.diff(np.unique(x)).min() if len(levels) > 1 else 1
        dodged = x[own] + 0.25 * gap * (j - (len(labels) - 1) / 2) / len(labels)
        ax.plot(dodged, y, "o-" if others and first != "contrast" else "o", lw=1.2, **style)
        ax.vlines(dodged, *np.where(np.isinf([lower, upper]), y, [lower, upper]), color=colour)
    if not curve:
        ticks = [literal(_text(level), 25) for level in levels]
        crowded = len(ticks) * max(map(len, ticks)) > 60
        ax.set_xticks(levels if spaced else range(len(ticks)), ticks, rotation=90 * crowded)
        if not spaced:
            ax.set_xlim(-0.5, len(ticks) - 0.5)
    if request.kind is not None or request.slope:
        ax.axhline(found.shown.inverse(0.0), color=GUIDE, lw=1)
    if others:
        ax.legend(title=literal(", ".join(others)), frameon=False)
    return ax


def _text(value: Any) -> str:
    return (format_value(value) or "missing") if isinstance(value, float) else str(value)


def _quantity(found: MarginalMeans) -> str:
    request, link = found.request, found.fit.link
    name = literal(found.fit.design.response)
    if request.scale == "link" and link != "identity":
        name += f" ({link} scale)"
    elif request.scale != "link" and link == "identity" and "(" in name:
        name += ", transformed back"
    if request.slope:
        return f"Slope of {name} in {literal(request.slope)}"
    if request.kind is None:
        return name
    if found.shown is IDENTITY:
        return f"Difference in {name}"
    return f"{'Odds ratio' if link == 'logit' else 'Ratio'} of {name}"
