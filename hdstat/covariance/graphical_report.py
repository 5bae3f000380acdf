"""What the summaries of a graphical lasso say."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.errors import listing
from hdstat.core.summary import Summary, SummaryTable

if TYPE_CHECKING:
    from hdstat.covariance.graphical_results import GraphicalLassoPathResults, GraphicalLassoResults


def _setting(result: GraphicalLassoResults) -> dict[str, Any]:
    return {
        "Alpha's scale": "correlation" if result.standardized else "covariance",
        "Diagonal": "penalised" if result._settings.penalize_diagonal else "free",
        "Columns": len(result.model.names),
    }


def summary(result: GraphicalLassoResults) -> Summary:
    """Build the summary of one fit."""
    p, edges, tuning = len(result.model.names), result.tidy(), result.tuning
    facts: dict[str, Any] = {"Alpha": result.alpha}
    if tuning is not None:
        facts["Chosen by"] = "EBIC" if "ebic" in tuning else "cross-validation"
    facts |= _setting(result) | {"Edges": f"{len(edges):,} of {p * (p - 1) // 2:,}"}
    if result.nobs is not None:
        facts["Log-likelihood"] = f"{result.llf:.2f}"
    if tuning is not None and "ebic" in tuning:
        facts["EBIC"] = f"{tuning['ebic'].min():.1f}"
    facts["Duality gap, at most"] = f"{result.duality_gap:.1e}"
    shown = pd.DataFrame({"partial correlation": edges["estimate"].array}, edges["term"].array)
    tables = [SummaryTable("Strongest edges", shown, max_rows=15)] if len(edges) else []
    return result._summary("Graphical lasso", facts, tables, _notes(result))


def _notes(result: GraphicalLassoResults) -> list[str]:
    notes = [
        "The penalty shrinks the partial correlations, which have no standard errors. "
        "refit_precision has the same edges, unshrunk."
    ]
    variances, tuning = result._solution.S.diagonal(), result.tuning
    if constant := [result.model.names[j] for j in np.flatnonzero(variances == 0)]:
        notes.append(f"Constant, with a precision set by the penalty: {listing(constant)}.")
    if tuning is not None and len(tuning) > 1 and result.alpha == tuning.index[-1]:
        notes.append("The smallest alpha tried was the best; alphas= can offer smaller ones.")
    return notes


def path_summary(path: GraphicalLassoPathResults) -> Summary:
    """Build the summary of a path."""
    steps = np.unique(np.linspace(0, len(path) - 1, 12).round().astype(int))
    table = path.table.drop(columns=["duality_gap", "converged"]).reset_index().iloc[steps]
    table.index = pd.Index(steps + 1, name="step")
    shown = SummaryTable("Path", table, {name: ".1f" for name in ("llf", "ebic") if name in table})
    return path._summary("Graphical lasso", _setting(path[0]) | {"Alphas": len(path)}, [shown])
