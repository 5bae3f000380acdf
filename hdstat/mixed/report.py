"""What a mixed model's summary says."""

from __future__ import annotations

from itertools import compress
from typing import Any

import numpy as np

from hdstat.core.results import aliased_note
from hdstat.core.summary import SummaryTable
from hdstat.mixed.correlation import TableCorrelation
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.inference.components import correlation_parameters, label
from hdstat.mixed.record import GroupedRecord, MixedRecord


def title(record: MixedRecord) -> str:
    """Name the model and the criterion."""
    kind = "Linear mixed model" if record.layout.terms else "Generalised least squares"
    return f"{kind}, fitted by {'REML' if record.reml else 'maximum likelihood'}"


def facts(record: MixedRecord, criteria: dict[str, str]) -> dict[str, Any]:
    """Return the single values at the top."""
    layout, found = record.layout, {}
    groups = {term.grouping.name: term.grouping.size for term in layout.terms}
    if layout.structure and layout.series_grouping:
        groups.setdefault(layout.series_grouping.name, layout.series_grouping.size)
    found["Residuals"] = _residuals(layout)
    if groups:
        found["Groups"] = ", ".join(f"{name} ({size:,})" for name, size in groups.items())
    found |= criteria
    found["Degrees of freedom"] = record.df_method.title()
    if layout.terms:
        fixed, random, _ = record.variance_shares
        found["R2 marginal, conditional"] = f"{fixed:.3f}, {fixed + random:.3f}"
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


def variances(record: GroupedRecord, alpha: float) -> SummaryTable:
    """Return the variance components."""
    frame = record.component_table(alpha)
    frame.index = [label(group, name) for group, name in frame.index]
    names = {
        "se": "std err",
        "lower": f"[{alpha / 2:g}",
        "upper": f"{1 - alpha / 2:g}]",
        "sd": "std dev",
    }
    return SummaryTable("Variances and correlations", frame.rename(columns=names))


def notes(record: MixedRecord) -> list[str]:
    """Return the remarks on dropped columns and on estimates at a boundary."""
    layout, fit, optimum = record.layout, record.estimate, record.estimate.optimum
    found = [aliased_note(layout.aliased)]
    for term, span in zip(layout.terms, layout.space.spans, strict=True):
        values = optimum.at.point.values[span]
        if not values.any():
            found.append(f"The variance of {term.label} is estimated as zero.")
        elif not values.all():
            found.append(
                f"The covariance of {term.label} is estimated as singular: its effects vary in "
                f"{np.count_nonzero(values)} of {len(values)} directions."
            )
    if not fit.variances(fit.theta, fit.sigma2).all():
        found.append("A residual variance is estimated as zero.")
    names = [parameter.name for parameter in correlation_parameters(fit, fit.theta)]
    held = list(compress(names, optimum.held[layout.space.correlation]))
    if held and isinstance(layout.structure, TableCorrelation):
        found.append("The residual correlation matrix is estimated as singular.")
    else:
        found += [f"The residual correlation's {name} is estimated at its limit." for name in held]
    if len(found) > 1:
        found.append(
            "An estimate on the boundary is a valid optimum, but has no Wald standard error; "
            "bootstrap() gives an interval."
        )
    return found
