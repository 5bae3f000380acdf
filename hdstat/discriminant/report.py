"""What a classifier's summary and a comparison of classifiers say."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.errors import listing
from hdstat.core.results import aliased_note
from hdstat.core.summary import SummaryTable

if TYPE_CHECKING:
    from hdstat.discriminant.results import ClassifierResults


def facts(result: ClassifierResults) -> dict[str, Any]:
    """Return the single values at the top."""
    search, (low, high) = result._search, result.error_conf_int()
    found: dict[str, Any] = {
        name.replace("_", " ").capitalize(): f"{value:.3g}" for name, value in result.chosen.items()
    }
    if search.by:
        found["Chosen by"] = "EBIC" if search.by == "ebic" else f"{search.n_folds}-fold CV"
    found["Prior of positive class"] = f"{search.method.prior:.3g}"
    found["Columns screened in"] = f"{len(result.screened):,} of {search.X.shape[1]:,}"
    found["Selected"] = len(result.selected)
    return (
        found
        | result._facts()
        | {
            "Held-out error": f"{result.error:.3f}",
            "Its 95% interval": f"{low:.3f} to {high:.3f}",
            "Held-out AUC": f"{result.auc:.3f}",
            "Held-out Rayleigh quotient": f"{result.rayleigh_quotient:.3g}",
        }
    )


def tables(result: ClassifierResults) -> list[SummaryTable]:
    """Return the confusion table and the largest terms."""
    counts = result.confusion.to_numpy()
    confusion = pd.DataFrame(
        counts,
        pd.Index(map(str, result.classes), name="actual"),
        [f"called {label}" for label in result.classes],
    ).assign(error=1 - counts.diagonal() / counts.sum(axis=1))
    found = [SummaryTable("Held-out rows", confusion, {"error": ".3f"})]
    if len(terms := result.standardized_params):
        title = "Largest terms of the score, on standardised columns"
        found.append(SummaryTable(title, terms.to_frame("coef"), max_rows=12))
    return found


def notes(result: ClassifierResults) -> list[str]:
    """Return the remarks on the error estimate and on dropped columns."""
    search, model = result._search, result.model
    steps = "screening, scaling and tuning" if search.by else "screening and scaling"
    found = [
        f"Held-out figures come from {search.n_folds} folds, each of which repeats the {steps}. "
        "Selected coefficients have no standard errors.",
        aliased_note(model.aliased),
    ]
    if model.constant:
        found.append(f"Dropped as constant: {listing(model.constant, 10)}.")
    if not result.selected:
        found.append("The rule is empty: it gives every row the same class.")
    elif result.error_conf_int()[1] >= model.priors.min():
        found.append(
            "The rule is not clearly better than always naming the likelier class, whose error "
            f"is {model.priors.min():.3f}."
        )
        if model.priors.min() < 0.25:
            found.append("To give the rarer class as much weight as the other, use priors='equal'.")
    for name in ("alpha", "precision_alpha"):
        tried = search.method.axes.get(name, [])
        if len(tried) > 1 and result.chosen[name] == tried[-1]:
            found.append(
                f"The smallest {name} tried was the best; {name}s= can offer smaller ones."
            )
    return found


def _standard_error(result: ClassifierResults, losses: np.ndarray) -> float:
    """Return that of a prior-weighted mean of `losses`, with the classes' sizes fixed."""
    y, weights = result._search.y, result._weights
    return float(
        np.sqrt(sum(losses[rows].var(ddof=1) * (weights[rows] ** 2).sum() for rows in (y, ~y)))
    )


def comparison(results: Sequence[ClassifierResults], names: Sequence[str]) -> pd.DataFrame:
    """Build the table of `hd.compare`, for fits on the same folds."""
    best = min(results, key=lambda result: round(result.error, 12))
    rows = [
        {
            "error": result.error,
            "se": _standard_error(result, 1.0 * result._wrong),
            "se_vs_best": _standard_error(result, 1.0 * result._wrong - best._wrong),
            "auc": result.auc,
            "rayleigh": result.rayleigh_quotient,
            "features": len(result.selected),
            "terms": result._rule.n_terms,
        }
        for result in results
    ]
    return pd.DataFrame(rows, pd.Index(names))
