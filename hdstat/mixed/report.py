"""What a mixed model's summary says."""

from __future__ import annotations

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.results import aliased_note
from hdstat.core.summary import MAX_ROWS, Summary, SummaryTable
from hdstat.mixed.correlation import TableCorrelation
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.inference.components import correlation_parameters, label
from hdstat.mixed.inference.contrasts import cell_labels, find_cell
from hdstat.mixed.inference.empirical import clusters
from hdstat.mixed.inference.intervals import wald_table
from hdstat.mixed.inference.marginal import MarginalMeans
from hdstat.mixed.inference.scales import IDENTITY, response_transform
from hdstat.mixed.record import GroupedRecord, MixedRecord

_LARGE = 50_000  # rows times covariance parameters; beyond it, profiles would slow the summary
_WIDE = 4  # effects in a random term, from which its correlations print as a matrix
_ADJUSTED = {
    "tukey": "Tukey's",
    "dunnett": "Dunnett's",
    "holm": "Holm's",
    "sidak": "Sidak's",
    "bonferroni": "Bonferroni's",
}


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
    if record.cov_type != "model":
        outer = clusters(layout)
        found["Degrees of freedom"] = "Bell-McCaffrey"
        found["Standard errors"] = f"{record.cov_type.upper()}, by {outer.name if outer else 'row'}"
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
        if roles.coords:
            text += f", over {', '.join(roles.coords)}"
        elif structure.clock != "unused":
            text += f", by {roles.time}" if roles.time else ", in row order"
        if layout.series and layout.series.unit:
            text += f", in {layout.series.unit}"
    if layout.strata:
        text += f"; a variance for each {layout.strata.name}"
    if roles.function:
        text += f"; std dev as {roles.function.title} of {roles.covariate or 'the fitted mean'}"
        text += f", for each {layout.function_levels.name}" if layout.function_levels else ""
    return text + (f"; weighted by {roles.weights}" if roles.weights else "")


def variances(record: GroupedRecord, alpha: float) -> tuple[list[SummaryTable], str]:
    """Return the tables of the covariance parameters, and a note on their intervals."""
    if not record.components:
        return [], ""
    listed, matrices, start = np.ones(len(record.components), dtype=bool), [], 0
    for term in record.terms:
        q = len(term.names)
        own = slice(start + q, start := start + q * (q + 1) // 2)
        if q >= _WIDE:
            listed[own] = False
            matrix = np.full((q, q), np.nan)
            matrix.T[np.triu_indices(q, 1)] = [c.parameter.value for c in record.components[own]]
            frame = pd.DataFrame(matrix, term.names, term.names).iloc[1:, :-1]
            heading = f"Correlations of the random effects of {term.grouping.name}"
            matrices.append(SummaryTable(heading, frame, dict.fromkeys(term.names, ".2f")))
    rows, note = np.flatnonzero(listed), "Intervals of variances and correlations are from the "
    profiled = rows[:MAX_ROWS]
    if len(record.design.X) * len(listed) > _LARGE:
        narrow = wald_table(record.components, record.component_errors, alpha)["narrow"].to_numpy()
        profiled = profiled[~narrow[profiled]]
    note += "profile likelihood"
    if len(profiled) < len(rows[:MAX_ROWS]):
        note += ", or Wald's where those are narrow; variance_components profiles them all"
    # Rows that do not print are not profiled, so blank their Wald intervals.
    frame = record.component_table(alpha, profiled).drop(columns=["sd_lower", "sd_upper"])
    frame.iloc[rows[MAX_ROWS:], 2:4] = np.nan
    frame.index = [label(group, name) for group, name in frame.index]
    names = {"se": "std err", **_limits(alpha), "sd": "std dev"}
    table = SummaryTable("Variances and correlations", frame[listed].rename(columns=names))
    if not record.converged:
        note = "Without convergence, the variances and correlations have no intervals"
    return [table, *matrices], note + "."


def _limits(alpha: float, alternative: str = "two-sided") -> dict[str, str]:
    low = {"two-sided": alpha / 2, "greater": alpha, "less": 0}[alternative]
    return {"lower": f"[{low:g}", "upper": f"{1 - (alpha - low):g}]"}


def means_table(means: MarginalMeans, differences: MarginalMeans | None) -> Summary:
    """Set each mean, with its count of rows, beside its difference from the reference."""
    own, request = means.table(), (differences or means).request
    frame = pd.DataFrame({"n": means.counts(), "mean": own["estimate"], "std err": own["se"]})
    limits, notes = _limits(request.alpha, request.alternative), []
    if differences is None:
        limits = _limits(request.alpha)
        frame[list(limits.values())] = own[list(limits)]
    else:
        base = find_cell(request.reference, means.levels, "reference=")
        rows = differences.weights[:, means.possible].argmax(axis=1)
        tests = differences.table().set_axis(np.ravel(rows)).reindex(range(len(frame)))
        ratio = differences.shown is not IDENTITY
        name = ("odds ratio" if means.fit.link == "logit" else "ratio") if ratio else "diff"
        for key, heading in {"estimate": name, **limits, "pvalue": "p"}.items():
            frame[heading] = tests[key].to_numpy()
        notes.append(f"Each mean is compared with that of {cell_labels(means.levels)[base]}.")
        if request.alternative != "two-sided":
            notes.append(f"Tests are one-sided, for a {request.alternative} value.")
        if request.null is not None:
            notes.append(f"The null value is {request.null:g}.")
        if request.adjustment != "none" and np.bincount(differences.family).max() > 1:
            scope = f" within each {', '.join(means.within)}" if means.within else ""
            notes.append(
                f"Tests and intervals take {_ADJUSTED[request.adjustment]} adjustment{scope}."
            )
    table = SummaryTable("", frame, {"p": "p"}, max_rows=len(frame))
    response = means.fit.design.response
    if (
        request.scale != "link"
        and response_transform(means.fit.design, means.fit.link) is not IDENTITY
    ):
        response += ", transformed back"
    elif means.fit.link != "identity":
        response += f", on the {means.fit.link} scale"
    return Summary(f"Marginal means of {response}", {}, [table], [" ".join(notes)] * bool(notes))


def boundary_notes(layout: Layout, eigenvalues: np.ndarray) -> list[str]:
    """Name the random terms whose covariance matrices are singular."""
    found = []
    for term, span in zip(layout.terms, layout.space.spans, strict=True):
        values = eigenvalues[span]
        if not values.any():
            found.append(f"The variance of {term.label} is estimated as zero.")
        elif not values.all():
            found.append(
                f"The covariance of {term.label} is estimated as singular: its effects vary in "
                f"{np.count_nonzero(values)} of {len(values)} directions."
            )
    return found


def notes(record: MixedRecord) -> list[str]:
    """Return the remarks on dropped columns and on estimates at a boundary."""
    layout, fit, optimum = record.layout, record.estimate, record.estimate.optimum
    found = [aliased_note(layout.aliased), *boundary_notes(layout, optimum.at.point.values)]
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
            "An estimate on the boundary is a valid optimum. The standard errors take it as "
            "known, but the variances' intervals do not."
        )
    return found
