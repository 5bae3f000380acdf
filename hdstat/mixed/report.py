"""What a mixed model's summary says."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from hdstat.core.results import aliased_note
from hdstat.core.summary import SummaryTable
from hdstat.mixed.components import label
from hdstat.mixed.correlation import TableCorrelation

if TYPE_CHECKING:
    from hdstat.mixed.layout import Layout
    from hdstat.mixed.results import MixedResults


def title(result: MixedResults) -> str:
    """Name the model and the criterion."""
    kind = "Linear mixed model" if result._layout.terms else "Generalised least squares"
    return f"{kind}, fitted by {'REML' if result.reml else 'maximum likelihood'}"


def facts(result: MixedResults) -> dict[str, Any]:
    """Return the single values at the top."""
    layout, found = result._layout, {}
    groups = {term.grouping.name: term.grouping.size for term in layout.terms}
    if layout.structure and layout.series_grouping:
        groups.setdefault(layout.series_grouping.name, layout.series_grouping.size)
    found["Residuals"] = _residuals(layout)
    if groups:
        found["Groups"] = ", ".join(f"{name} ({size:,})" for name, size in groups.items())
    found |= result._likelihood_facts()
    found["Degrees of freedom"] = result.df_method.title()
    if layout.terms:
        found["R2 marginal, conditional"] = (
            f"{result.rsquared_marginal:.3f}, {result.rsquared_conditional:.3f}"
        )
    return found


def _residuals(layout: Layout) -> str:
    structure, roles = layout.structure, layout.roles
    text = "independent"
    if structure:
        text = structure.title
        if layout.series_grouping:
            text += f" within {layout.series_grouping.name}"
        if structure.clock != "unused":
            text += f", by {roles.time}" if roles.time else ", in row order"
        if layout.series and layout.series.unit:
            text += f", in {layout.series.unit}"
    if layout.strata:
        text += f"; a variance for each {layout.strata.name}"
    return text + (f"; weighted by {roles.weights}" if roles.weights else "")


def tables(result: MixedResults, alpha: float) -> list[SummaryTable]:
    """Return the fixed effects and the variance components."""
    frame = result.variance_intervals(alpha)
    frame.index = [label(group, name) for group, name in frame.index]
    names = {
        "se": "std err",
        "lower": f"[{alpha / 2:g}",
        "upper": f"{1 - alpha / 2:g}]",
        "sd": "std dev",
    }
    return [
        result._coefficient_table("Fixed effects", alpha),
        SummaryTable("Variances and correlations", frame.rename(columns=names)),
    ]


def notes(result: MixedResults) -> list[str]:
    """Return the remarks on dropped columns and on estimates at a boundary."""
    layout, optimum = result._layout, result._estimate.optimum
    found = [aliased_note(result.model.aliased)]
    for term, span in zip(layout.terms, layout.space.spans, strict=True):
        values = optimum.at.point.values[span]
        if not values.any():
            found.append(f"The variance of {term.label} is estimated as zero.")
        elif not values.all():
            found.append(
                f"The covariance of {term.label} is estimated as singular: its effects vary in "
                f"{np.count_nonzero(values)} of {len(values)} directions."
            )
    if not result.residual_variances.all():
        found.append("A residual variance is estimated as zero.")
    held = result.correlation_params.index[optimum.held[layout.space.correlation]]
    if len(held) and isinstance(layout.structure, TableCorrelation):
        found.append("The residual correlation matrix is estimated as singular.")
    else:
        found += [f"The residual correlation's {name} is estimated at its limit." for name in held]
    if len(found) > 1:
        found.append(
            "An estimate on the boundary is a valid optimum, but has no Wald standard error; "
            "bootstrap() gives an interval."
        )
    return found
