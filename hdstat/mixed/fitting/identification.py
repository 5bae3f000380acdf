"""Refuse a model whose covariance parameters the data cannot tell apart, and say which."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from hdstat.core.errors import InputError, listing
from hdstat.mixed.engine.likelihood import Deviance, System
from hdstat.mixed.fitting.layout import Layout

_SINGULAR = 1e-10
_DRAWS = 8


def check_identified(layout: Layout, at: Deviance) -> None:
    """Raise `InputError` if the information is singular at the starting point `at`."""
    if not at.system.space.size or _weakest(at.information, at.rss_slope, at.system.dof) is None:
        return
    # One response can hide information, as when its group means are all equal. Noise cannot.
    rows, rng = layout.response.rows, np.random.default_rng(0)
    information, slope = np.zeros_like(at.information), np.zeros_like(at.rss_slope)
    for _ in range(_DRAWS):
        noise = replace(rows, W=np.vstack([rows.W[:-1], rng.standard_normal(len(rows))]))
        system = System(noise, layout.space, layout.structure, at.system.dof, at.system.reml)
        draw = Deviance(system, at.point)
        information += draw.information / _DRAWS
        slope += draw.rss_slope / _DRAWS
    weakest = _weakest(information, slope, at.system.dof)
    if weakest is not None:
        raise InputError(_explain(layout, at, *weakest))


def _weakest(
    information: np.ndarray, slope: np.ndarray, dof: int
) -> tuple[np.ndarray, bool] | None:
    """Return the flat directions, if any, as rows, and whether sigma2 moves with them."""
    size = information.diagonal() + dof * slope**2
    if size.min() < 1e-18:
        return np.eye(len(size))[size < 1e-18], False
    unit = np.sqrt(size)
    values, vectors, _ = lapack.dsyev(information / unit / unit[:, None])
    if values[0] > _SINGULAR:
        return None
    flat = vectors[:, values <= _SINGULAR]
    directions = (flat * (np.abs(flat) > 1e-5)).T / unit
    return directions, bool(np.abs(slope / unit @ flat).max() * np.sqrt(dof) > 1e-3)


def _moved(layout: Layout, theta: np.ndarray, directions: np.ndarray) -> list[str]:
    """Name the correlation's reported parameters that change along the directions."""
    assert layout.structure and layout.series
    span, timing = layout.space.correlation, layout.series.timing
    before, change = (
        layout.structure.describe(theta[span], timing),
        np.zeros(span.stop - span.start),
    )
    for direction in directions[directions[:, span].any(axis=1), span]:
        after = layout.structure.describe(
            theta[span] + 1e-7 * direction / np.abs(direction).max(), timing
        )
        change += [abs(a.value - b.value) for a, b in zip(after, before, strict=True)]
    return [p.name for p, size in zip(before, change, strict=True) if size >= 1e-3 * change.max()]


def _explain(layout: Layout, at: Deviance, directions: np.ndarray, with_residual: bool) -> str:
    space, structure = layout.space, layout.structure
    involved = np.flatnonzero(directions.any(axis=0))
    columns = space.row[involved[involved < space.n_random]]
    terms = [
        term
        for term, span in zip(layout.terms, space.spans, strict=True)
        if ((columns >= span.start) & (columns < span.stop)).any()
    ]
    own = involved[involved >= space.correlation.start] - space.correlation.start
    strata = involved[(involved >= space.n_random) & (involved < space.correlation.start)]
    parts = [f"the random term {term.label}" for term in terms]
    if len(own) and structure:
        names = _moved(layout, at.point.theta, directions)
        parts.append(f"the {structure.title} correlation ({listing(names, 3)})")
    if len(strata) and layout.strata:
        labels = layout.strata.labels[layout.stratum_rank[strata - space.n_random + 1]].tolist()
        parts.append(f"the residual variance of {layout.strata.name} {listing(labels, 3)}")
    elif with_residual:
        parts.append("the residual variance")
    if len(parts) > 1:
        message = f"the data cannot tell apart {', '.join(parts[:-1])} and {parts[-1]}."
        few = [t for t in terms if t.grouping.size * len(t.names) >= len(layout.design.y)]
        if few and not len(own):
            return (
                f"The model is not identified: {message} {few[0].grouping.name!r} has "
                f"{few[0].grouping.size:,} groups in {len(layout.design.y):,} rows, too few rows "
                "for each. Simplify the term, or replace it by correlation=hd.Unstructured."
            )
        return f"The model is not identified: {message} Remove one of them."
    if terms:
        cause = (
            f"The fixed effects may already account for {terms[0].grouping.name!r}, or a slope "
            "may not vary within its groups. Remove or simplify the term."
        )
    elif len(own):
        cause = "No series has those pairs of times, or there are too few. Use a simpler structure."
    else:
        cause = "The fixed effects fit those rows exactly. Merge strata."
    return f"The model is not identified: the data cannot determine {parts[0]}. {cause}"
