"""What the summaries of a graphical lasso say."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.errors import listing
from hdstat.core.summary import SummaryTable
from hdstat.covariance.glasso.record import GlassoRecord


def setting(record: GlassoRecord) -> dict[str, Any]:
    """Return the facts that hold along a whole path."""
    return {
        "Scale of alpha": "correlation" if record.settings.standardize else "covariance",
        "Diagonal": "penalised" if record.settings.penalize_diagonal else "free",
        "Variables": len(record.names),
    }


def facts(record: GlassoRecord, llf: float | None) -> dict[str, Any]:
    """Return the single values of one fit."""
    p, solution, tuning = len(record.names), record.solution, record.tuning
    found: dict[str, Any] = {"alpha": solution.rho}
    if tuning:
        found["Tuned by"] = f"{tuning.n_folds}-fold CV" if tuning.n_folds else "EBIC"
    found |= setting(record) | {"Edges": f"{solution.n_edges:,} of {p * (p - 1) // 2:,}"}
    if llf is not None:
        found["Log-likelihood"] = f"{llf:.2f}"
    if tuning and not tuning.n_folds:
        found["EBIC"] = f"{tuning.curve.score.min():.1f}"
    return found | {"Duality gap, at most": f"{solution.gap:.1e}"}


def tables(edges: pd.DataFrame) -> list[SummaryTable]:
    """Return the strongest of the tidy `edges`."""
    shown = pd.DataFrame({"partial correlation": edges["estimate"].array}, edges["term"].array)
    return [SummaryTable("Strongest edges", shown, max_rows=15)] if len(edges) else []


def notes(record: GlassoRecord, refitted: bool) -> list[str]:
    """Return the remarks on shrinkage, constant columns and the grid."""
    if refitted:
        found = [
            "The partial correlations are refitted on the chosen edges without a penalty. They "
            "have no standard errors; edge_stability() shows how firmly each edge is chosen."
        ]
    else:
        found = ["The penalty shrinks the partial correlations, which have no standard errors."]
        found[0] += (
            " The graph has too many edges, or columns too alike, to be refitted without it."
            if record.tuning
            else " refit_precision has the same edges, unshrunk."
        )
    if constant := [record.names[j] for j in np.flatnonzero(record.solution.S.diagonal() == 0)]:
        found.append(f"Constant, with a precision set by the penalty: {listing(constant)}.")
    if record.tuning and 0 < record.tuning.chosen == len(record.tuning.curve.score) - 1:
        found.append("The smallest alpha tried was the best; alphas= can offer smaller ones.")
    return found


def tuning_table(record: GlassoRecord) -> pd.DataFrame | None:
    """Return the score at each penalty that was tried, if the fit was tuned."""
    if (tuning := record.tuning) is None:
        return None
    extra = {} if tuning.n_folds else {"ebic": tuning.curve.score, "edges": record.edge_counts}
    return tuning.table(**extra).set_index("alpha")


def path_table(table: pd.DataFrame) -> SummaryTable:
    """Return a dozen of the rows of a path's `table`."""
    steps = np.unique(np.linspace(0, len(table) - 1, 12).round().astype(int))
    table = table.drop(columns=["duality_gap", "converged"]).reset_index().iloc[steps]
    table.index = pd.Index(steps + 1, name="step")
    return SummaryTable("Path", table, {name: ".1f" for name in ("llf", "ebic") if name in table})
