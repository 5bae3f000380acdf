"""What the Heckman model's summary says."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.leaks import leak_note
from hdstat.core.errors import listing
from hdstat.core.hypotheses import TTest, t_quantile
from hdstat.core.results import aliased_note
from hdstat.core.summary import SummaryTable, format_pvalue
from hdstat.selection.record import Equation, HeckmanRecord


def error_params(record: HeckmanRecord, alpha: float) -> pd.DataFrame:
    """Tabulate `HeckmanResults.error_params`."""
    own = record.theta[record.span.stop :]
    se = np.sqrt(record.cov.diagonal()[record.span.stop :])
    ends = own[:, None] + np.outer(se, [-1, 1]) * t_quantile(alpha, record.df)
    rows: dict[str, Sequence[float]] = {}
    if record.method == "two-step":
        rows["inverse Mills ratio"] = [own[0], se[0], *ends[0]]
        rows |= {"sigma": [record.sigma, *[np.nan] * 3], "rho": [record.rho, *[np.nan] * 3]}
    else:
        if record.family == "gaussian":
            rows["sigma"] = [record.sigma, record.sigma * se[0], *np.exp(ends[0])]
        rows["rho"] = [record.rho, (1 - record.rho**2) * se[-1], *np.tanh(ends[-1])]
    return pd.DataFrame(rows, ["estimate", "se", "lower", "upper"]).T


def _coefficients(record: HeckmanRecord, equation: Equation, at: slice) -> TTest:
    beta, se = record.theta[at], np.sqrt(record.cov.diagonal()[at])
    return TTest(beta, se, np.full(len(se), record.df), np.zeros(len(se)), pd.Index(equation.names))


def dispute_note(record: HeckmanRecord) -> str:
    """Say that the two estimators disagree."""
    return (
        f"Maximum likelihood and two steps disagree about {listing(record.disputed)}. The "
        "outcome's errors may not be normal, which biases maximum likelihood. Use "
        "method='two-step', or transform the outcome."
    )


def contents(
    record: HeckmanRecord, likelihood: dict[str, str], alpha: float
) -> tuple[str, dict[str, Any], list[SummaryTable], list[str]]:
    """Return the title, facts, tables and notes of the summary."""
    chosen, first = record.selection.design, slice(record.span.start)
    facts: dict[str, Any] = {"Selection": chosen.formula} if chosen.formula else {}
    facts |= {"Selected class": str(chosen.classes[1]), "Selected rows": len(record.data.y)}
    if record.method == "ml":
        facts |= likelihood
    plain = record.method == "two-step" and record.cov_type == "hessian"
    facts["Covariance"] = "Heckman's" if plain else record.cov_type
    if record.data.groups is not None:
        facts["Groups"] = int(record.df) + 1
    facts["p-value for rho = 0"] = format_pvalue(record.selection_pvalue)
    names = {"se": "std err", "lower": f"[{alpha / 2:g}", "upper": f"{1 - alpha / 2:g}]"}
    tables = [
        _coefficients(record, record.outcome, record.span).table("Outcome equation", alpha),
        _coefficients(record, record.selection, first).table("Selection equation", alpha),
        SummaryTable("Errors", error_params(record, alpha).rename(columns=names)),
    ]
    notes = [aliased_note(record.aliased), leak_note(record.leaks)]
    if record.disputed:
        notes.append(dispute_note(record))
    if record.data.weights is not None:
        notes.append("The rows have sampling weights.")
    if not record.excluded:
        notes.append("No selection variable is excluded: only normality identifies rho.")
    if abs(record.rho) > 1:
        notes.append("The two-step rho lies outside -1 to 1: the model may not suit the data.")
    kind = "Heckman selection model" if record.family == "gaussian" else "Probit with selection"
    how = "maximum likelihood" if record.method == "ml" else "two steps"
    return f"{kind}, fitted by {how}", facts, tables, notes
