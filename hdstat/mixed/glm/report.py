"""What a generalised mixed model's summary says."""

from __future__ import annotations

import math
from typing import Any

from hdstat.core.results import aliased_note
from hdstat.mixed.glm.diagnostics import plain_overdispersion
from hdstat.mixed.glm.record import GLMRecord
from hdstat.mixed.report import boundary_notes

_RATIOS = {"logit": "Odds ratios", "cloglog": "Hazard ratios", "log": "Rate ratios"}


def title(record: GLMRecord) -> str:
    """Name the model."""
    return f"Generalised linear {'mixed ' * bool(record.terms)}model, fitted by maximum likelihood"


def ratio_name(record: GLMRecord) -> str | None:
    """Say what the coefficients' exponentials are, if they mean anything."""
    return "Ratios of means" if record.family == "gamma" else _RATIOS.get(record.link)


def warning(record: GLMRecord) -> dict[str, str]:
    """Return the line that opens the summary of a plainly overdispersed fit."""
    ratio = plain_overdispersion(record)
    if ratio is None:
        return {}
    remedy = 'family="negative_binomial"'
    if record.family == "binomial":
        remedy = "a random effect for each row: add a column of row numbers, and (1 | row)"
    return {
        "OVERDISPERSED": f"the counts vary {ratio:.1f} times as much as this model allows, so "
        f"its standard errors and p-values may be far too small. Refit with {remedy}."
    }


def facts(record: GLMRecord, criteria: dict[str, str]) -> dict[str, Any]:
    """Return the single values at the top."""
    found: dict[str, Any] = {"Family": f"{record.family.replace('_', ' ')}, {record.link} link"}
    if record.family == "negative_binomial":
        found["theta"] = 1 / record.dispersion if record.dispersion else math.inf
    if record.layout.weights_key:
        found["Weights"] = record.layout.weights_key
    if not record.terms:
        return found | criteria
    groups = {term.grouping.name: term.grouping.size for term in record.terms}
    found["Groups"] = ", ".join(f"{name} ({size:,})" for name, size in groups.items())
    nodes = " x ".join([str(record.summit.at.n_nodes)] * record.layout.space.width)
    found["Integration"] = (
        "Laplace approximation" if record.method == "Laplace" else f"quadrature, {nodes} nodes"
    )
    fixed, random, _ = record.variance_shares
    return found | criteria | {"R2 marginal, conditional": f"{fixed:.3f}, {fixed + random:.3f}"}


def notes(record: GLMRecord) -> list[str]:
    """Return the remarks on dropped columns, on estimates at a boundary, and on accuracy."""
    layout, summit = record.layout, record.summit
    found = [aliased_note(layout.aliased), *boundary_notes(layout, summit.at.point.values)]
    if record.family == "negative_binomial":
        found.append(
            "A count's variance is mean + mean^2/theta, so 1/theta is 0 for Poisson counts."
            if record.dispersion
            else "theta is estimated as infinite: the counts are not overdispersed, and this is "
            "the Poisson fit."
        )
    if record.full_cov[1]:
        found.append(
            "The information matrix is singular: the data cannot determine all the variances, "
            "and the standard errors are unreliable. Simplify the random terms."
        )
    return found
