"""What a classifier's summary and a comparison of classifiers say."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.errors import InputError, listing
from hdstat.core.results import aliased_note
from hdstat.core.summary import SummaryTable
from hdstat.discriminant.methods.rules import row_weights
from hdstat.discriminant.performance import standard_error
from hdstat.discriminant.record import ClassifierRecord


def facts(record: ClassifierRecord, own: dict[str, Any]) -> dict[str, Any]:
    """Return the single values at the top of the summary, including the method's `own`."""
    held, tuning = record.performance, record.tuning
    found: dict[str, Any] = {}
    if (n_groups := int(record.groups.max()) + 1) < len(record.groups):
        found["Groups"] = n_groups
    found |= {name: f"{value:.3g}" for name, value in record.chosen.items() if name != "n_features"}
    if tuning:
        found["Tuned by"] = f"{tuning.n_folds}-fold CV" if tuning.n_folds else "EBIC"
    if two := len(held.priors) == 2:
        found["Prior of positive class"] = f"{held.priors[1]:.3g}"
        found["Cut of the score"] = f"{record.calibration.cut:.3g}"
    else:
        found["Classes"] = len(held.priors)
    found |= {
        "Predictors screened in": f"{len(record.screened):,} of {record.search.X.shape[1]:,}",
        "Selected": len(record.used),
        **own,
        "Held-out error": f"{held.error:.3f}",
        "Its 95% interval": "{:.3f} to {:.3f}".format(*held.interval()),
        "Held-out AUC": f"{held.auc:.3f}",
    }
    return found | ({"Held-out Rayleigh quotient": f"{held.rayleigh_quotient:.3g}"} if two else {})


def tables(record: ClassifierRecord) -> list[SummaryTable]:
    """Return the confusion table and the largest terms."""
    counts, labels = record.performance.confusion, list(map(str, record.design.classes))
    # With many classes, a word before each name would break the table in two.
    bare = len(labels) > 4 and not {"error", "prior"} & {*labels}
    confusion = pd.DataFrame(
        counts,
        pd.Index(labels, name="actual \\ called" if bare else "actual"),
        labels if bare else [f"called {label}" for label in labels],
    ).assign(error=1 - counts.diagonal() / counts.sum(axis=1))
    if len(counts) > 2:
        confusion["prior"] = record.priors
    formats = {name: ".3f" for name in ("error", "prior") if name in confusion}
    found = [SummaryTable("Held-out rows", confusion, formats)]
    if len(terms := record.standardized):
        title = f"Largest terms of the score{'s' * (terms.ndim > 1)}, on standardised columns"
        shown = terms.rename(columns=str) if terms.ndim > 1 else terms.to_frame("coef")
        found.append(SummaryTable(title, shown, max_rows=12))
    return found


def notes(record: ClassifierRecord) -> list[str]:
    """Return the remarks on the error estimate and on dropped columns."""
    search = record.search
    steps = "screening, scaling and tuning" if search.by else "screening and scaling"
    found = [
        f"Held-out figures come from {search.n_folds} folds, each of which repeats the {steps}. "
        "Selected coefficients have no standard errors.",
        aliased_note(record.aliased),
    ]
    if record.constant:
        found.append(f"Dropped as constant: {listing(record.constant, 10)}.")
    if not len(record.used):
        found.append("The rule is empty: it gives every row the same class.")
    elif not record.calibration.slope:
        found.append(
            "The out-of-fold scores do not tell the classes apart, so every row gets the priors as "
            "its probabilities, and the same class."
        )
    if len(record.used) and record.performance.interval()[1] >= (guess := 1 - record.priors.max()):
        found.append(
            "The rule is not clearly better than always naming the likeliest class, whose error "
            f"is {guess:.3f}."
        )
        if record.priors.min() < record.priors.max() / 3:
            found.append("To give a rare class as much weight as any other, use priors='equal'.")
    for name in ("alpha", "precision_alpha"):
        tried = search.method.axes.get(name, [])
        if len(tried) > 1 and record.chosen[name] == tried[-1]:
            found.append(
                f"The smallest {name} tried was the best; {name}s= can offer smaller ones."
            )
    return found


def tuning_table(record: ClassifierRecord) -> pd.DataFrame:
    """Return a row for each point of the grid."""
    search, tuning, rules = record.search, record.tuning, record.search.whole.rules
    table = pd.DataFrame(map(search.method.point, range(len(rules))))
    table = table[sorted(table, key=lambda name: name == "n_features")]
    if tuning:
        table["score"] = tuning.curve.score
    if tuning and tuning.n_folds:
        table["cv_error"] = search.method.errors(*search.out_of_fold())
    if not np.isnan(record.rule.ebic):
        table["ebic"] = [rule.ebic for rule in rules]
    return table.assign(
        terms=[rule.n_terms for rule in rules],
        usable=[rule.usable for rule in rules],
        converged=[rule.converged for rule in rules],
        chosen=np.arange(len(rules)) == record.search.chosen,
    )


def size_table(record: ClassifierRecord) -> pd.DataFrame:
    """Return the cross-validated error at each size, with the chosen point's other parameters."""
    search, sizes = record.search, record.search.method.axes["n_features"]
    points = search.chosen - search.chosen % len(sizes) + np.arange(len(sizes))
    scores, y = search.out_of_fold()
    wrong = 1.0 * search.method.mistakes(scores[:, points], y)
    columns = {
        "cv_error": row_weights(y, record.priors) @ wrong,
        "se": [standard_error(column, y, record.priors, record.groups) for column in wrong.T],
        "chosen": points == search.chosen,
    }
    return pd.DataFrame(columns, pd.Index(sizes, name="n_features"))


def comparison(records: Sequence[ClassifierRecord], names: Sequence[str]) -> pd.DataFrame:
    """Build the table of `hd.compare`, on the folds of the first fit."""
    first, labels = records[0], records[0].design.index
    for record in records[1:]:
        # A fit to bare arrays has other labels, and is paired by position.
        reordered = not record.design.index.equals(labels) and set(record.design.index) == set(
            labels
        )
        mine, theirs = ((r.design.y, r.priors[1:], r.groups) for r in (record, first))
        if reordered or not all(map(np.array_equal, mine, theirs)):
            raise InputError(
                "The classifiers must be fitted to the same rows, in the same order, and with "
                "the same priors and groups."
            )
    # Folds depend on the predictors' values, so fits of other formulas are redone on the first
    # fit's folds.
    aligned = [record.on_folds(first.search.folds) for record in records]
    best = min((record.performance for record in aligned), key=lambda held: round(held.error, 12))
    rows_of = best.y, best.priors, best.groups
    rows = [
        {
            "error": record.performance.error,
            "se": standard_error(record.performance.wrong, *rows_of),
            "se_vs_best": standard_error(record.performance.wrong - best.wrong, *rows_of),
            "auc": record.performance.auc,
            "rayleigh": record.performance.rayleigh_quotient,
            "features": len(record.used),
            "terms": record.rule.n_terms,
        }
        for record in aligned
    ]
    table = pd.DataFrame(rows, pd.Index(names))
    return table.drop(columns="rayleigh") if len(first.priors) > 2 else table
