"""Refuse a model whose covariance parameters the data cannot tell apart, and say which."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from hdstat.core.errors import InputError, listing
from hdstat.mixed.engine.likelihood import Deviance, System
from hdstat.mixed.engine.rows import stable_order
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.structures.tables import SeparateTables, Unstructured

_SINGULAR = 1e-10
_DRAWS = 8


def is_informative(at: Deviance) -> bool:
    """Tell whether the information at `at` has full rank."""
    return not at.system.space.size or not _weakest(at.information, at.rss_slope, at.system.dof)


def check_identified(layout: Layout, at: Deviance) -> None:
    """Raise `InputError` if the information is singular at the starting point `at`."""
    if is_informative(at):
        return
    # The information can be singular for one response alone, as when its group means are equal.
    # Random responses show whether the design itself is at fault.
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


def check_strata_vary(layout: Layout) -> None:
    """Refuse a stratum that the fixed effects can fit exactly: the likelihood has no maximum."""
    if layout.strata is None:
        return
    codes, X, y = layout.strata.codes, layout.X, layout.design.y - layout.offset
    members = np.split(stable_order(codes), np.bincount(codes).cumsum()[:-1])
    few = 2 * X.shape[1] + 10  # a cheap first check on this many rows clears most strata
    flat = [
        stratum
        for stratum, rows in enumerate(members)
        if _exact(X[rows[:few]], y[rows[:few]]) and _exact(X[rows], y[rows])
    ]
    if flat:
        raise no_variance(layout, flat)


def _exact(X: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether X fits y exactly although there are residual degrees of freedom."""
    X = X[:, X.any(axis=0)]
    X = X / np.abs(X).max(axis=0)
    beta, _, rank, _ = np.linalg.lstsq(X, y, rcond=1e-11)
    return bool(rank < len(y) and np.abs(y - X @ beta).max() <= 1e-12 * np.abs(y).max())


def no_variance(layout: Layout, strata: list[int]) -> InputError:
    """Build the refusal of strata in which the model leaves no residual."""
    assert layout.strata
    return InputError(
        f"The response {layout.design.response!r} has no residual variance in {layout.strata.name} "
        f"{listing(layout.strata.labels[strata].tolist(), 3)}: it is constant there, or the model "
        "reproduces it exactly, as for a control that is scaled to 100 or a change from baseline "
        "at baseline. Drop those rows, or model the response before it was scaled."
    )


def explain_failure(layout: Layout) -> str:
    """Return a message if an unstructured fit has too few complete series to have a maximum."""
    structure, series = layout.structure, layout.series
    inner = structure.inner if isinstance(structure, SeparateTables) else structure
    if not isinstance(inner, Unstructured) or series is None:
        return ""
    starts = np.flatnonzero(series.first)
    lengths = np.diff(starts, append=len(series.first))
    own = structure.arms if isinstance(structure, SeparateTables) else {"": series.timing}
    arm = layout.arms.codes[series.order[starts]] if layout.arms else 0 * starts
    for a, (name, timing) in enumerate(own.items()):
        visits = len(timing.labels)
        last = (starts + visits - 1)[(arm == a) & (lengths == visits)]
        means = np.linalg.matrix_rank(layout.X[series.order[last]]) if len(last) else 0
        if len(last) < visits + means:
            return (
                f"Only {len(last)} series{name and ' of ' + name} have all {visits} visits, and an "
                f"unstructured covariance needs about {visits + max(means, 1)}: the number of "
                "visits plus that of the means at a visit. With fewer, the likelihood may have no "
                "maximum. Use hd.Antedependence, hd.Toeplitz or hd.AR1, with variance_by."
            )
    return ""


def _weakest(
    information: np.ndarray, slope: np.ndarray, dof: int
) -> tuple[np.ndarray, bool] | None:
    """Return any directions without information, as rows, and whether they involve sigma2."""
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
    strata = involved[(involved >= space.n_random) & (involved < space.strata.stop)]
    parts = [f"the random term {term.label}" for term in terms]
    shaped = ((involved >= space.variance.start) & (involved < space.variance.stop)).any()
    if shaped:
        parts.append(f"the variance function of {layout.roles.covariate_name}")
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
    elif shaped:
        cause = "Its covariate takes too few values. Use variance_by."
    else:
        cause = "The fixed effects fit those rows exactly. Merge strata."
    return f"The model is not identified: the data cannot determine {parts[0]}. {cause}"
