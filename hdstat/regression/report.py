"""The summaries of penalised fits, FGMM and the exogeneity tests."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.errors import listing
from hdstat.core.hypotheses import TTest
from hdstat.core.results import aliased_note
from hdstat.core.summary import MAX_ROWS, Summary, SummaryTable, format_pvalue
from hdstat.regression.exogeneity import STATISTICS, ExogeneityEvidence
from hdstat.regression.problem import SparseProblem
from hdstat.regression.record import FGMMRecord, PathRecord, PenalizedRecord, SparseRecord
from hdstat.regression.refit import RegressionEstimate
from hdstat.regression.tuning import PenalizedProblem

Parts = tuple[str, dict[str, Any], list[SummaryTable], list[str]]  # title, facts, tables, notes

SELECTION_NOTE = (
    "Standard errors and p-values ignore the selection of terms, so they overstate the evidence."
)


def saturation_note(record: PathRecord) -> str:
    """Say where a logistic path ended, if that was early."""
    last = record.path.alphas[-1]
    note = f"The path ends at alpha = {last:.4g}: below it the classes are separated."
    return note if record.path.solved.saturated else ""


def coefficients(record: SparseRecord, support: np.ndarray) -> pd.Series:
    """Return the coefficients of the intercept and some columns."""
    columns = [j for j in [record.problem.roles.intercept, *support] if j is not None]
    return pd.Series(record.coef[columns], record.problem.named(columns))


def veto_table(record: FGMMRecord) -> pd.DataFrame:
    """Tabulate the columns that FGMM's search banned."""
    problem, vetoes = record.problem, sorted(record.fit.selection.vetoes.items())
    usable = problem.roles.usable
    values = {
        "check": [veto.check for _, veto in vetoes],
        "member": problem.named(usable[veto.member] for _, veto in vetoes),
        "pvalue": np.array([veto.pvalue for _, veto in vetoes]),
    }
    return pd.DataFrame(values, problem.named(usable[j] for j, _ in vetoes))


def correlation_table(record: FGMMRecord) -> pd.DataFrame:
    """Tabulate the residual's correlations with the instruments of each selected column."""
    order = np.argsort(record.problem.roles.usable[record.fit.selection.support])
    return pd.DataFrame(
        record.fit.correlations[order], record.problem.named(record.support), ["f", "h"]
    )


def uncheckable(record: FGMMRecord) -> list[str]:
    """Name the selected columns that have no second instrument."""
    second = correlation_table(record)["h"]
    return second.index[second.isna()].tolist()


def _wald_table(problem: SparseProblem, fit: RegressionEstimate, alpha: float) -> SummaryTable:
    sd, names = np.sqrt(fit.cov.diagonal()), problem.labels[fit.columns]
    tests = TTest(fit.beta, sd, np.full(len(sd), float(fit.df)), np.zeros(len(sd)), names)
    table = tests.table("Selected terms", alpha)
    return replace(table, frame=table.frame.drop(columns="df", errors="ignore"))


def _column_notes(problem: SparseProblem) -> list[str]:
    constant = problem.named(problem.roles.constant)
    return [
        f"Dropped as constant: {listing(constant, 10)}." if constant else "",
        aliased_note(problem.named(problem.roles.aliased)),
        "" if problem.roles.centred else "The model has no intercept.",
    ]


def _fit_facts(record: SparseRecord, llf: float) -> dict[str, Any]:
    problem = record.problem
    facts: dict[str, Any] = {
        "Predictors": len(problem.roles.usable),
        "Selected": len(record.support),
    }
    facts["R2" if problem.linear else "Deviance explained"] = f"{record.rsquared:.4f}"
    for name, cost in problem.costs.items():
        facts[name.upper()] = f"{cost * record.n_params - 2 * llf:.2f}"
    return facts


def _perfect_note(record: SparseRecord) -> str:
    note = "The fit is exact to six digits or more; tests on its residual may mean nothing."
    return note if record.problem.linear and record.rsquared > 1 - 1e-12 else ""


def _title(problem: PenalizedProblem) -> str:
    kind = "linear" if problem.linear else "logistic"
    return f"Penalised {kind} regression: {problem.penalty.name}"


def path_summary(record: PathRecord) -> Parts:
    """Summarise a path at a dozen evenly spaced steps."""
    problem, path = record.problem, record.path
    steps = np.unique(np.linspace(0, len(path.alphas) - 1, 12).round().astype(int))
    frame = pd.DataFrame({"alpha": path.alphas} | path.statistics()).iloc[steps]
    frame.index = pd.Index(steps + 1, name="step")
    table = SummaryTable("Path", frame, dict.fromkeys(frame.columns[2:], ".3f"))
    facts = {"Predictors": len(problem.roles.usable), "Alphas": len(path.alphas)}
    return _title(problem), facts, [table], [saturation_note(record), *_column_notes(problem)]


def _selected_table(record: PenalizedRecord) -> SummaryTable:
    problem, support, title = record.problem, record.support, "Selected terms"
    if len(support) >= MAX_ROWS:
        size = np.abs(record.coef[support]) * problem.design.X[:, support].std(axis=0)
        support, title = support[np.argsort(-size)], "Selected terms, by standardised size"
    frame = coefficients(record, support).to_frame("coef")
    if isinstance(record.refit, str):
        return SummaryTable(title, frame)
    table = _wald_table(problem, record.refit, 0.05)
    refitted = table.frame.rename(columns={"coef": "refit"})
    return SummaryTable(title, frame.join(refitted.iloc[:, :4]), table.formats)


def penalized_summary(record: PenalizedRecord, llf: float) -> Parts:
    """Summarise a penalised fit."""
    problem, tuning = record.problem, record.tuning
    facts: dict[str, Any] = {"alpha": record.alpha} | (
        {"Tuned by": record.tuned_by} if tuning else {}
    )
    if tuning and tuning.n_folds:
        score = "CV squared error" if problem.linear else "CV deviance"
        facts[score] = tuning.curve.score[record.step]
    if isinstance(record.refit, str):
        notes = [f"There is no unpenalised refit, and no standard errors: {record.refit}."]
    else:
        notes = [f"'refit' and the tests are from these terms without a penalty. {SELECTION_NOTE}"]
    if len(problem.roles.forced):
        notes.append(f"Not penalised: {listing(problem.named(problem.roles.forced), 10)}.")
    if record.at_last_alpha and record.step:
        why = "; below it the classes are separated" if record.stopped_by_separation else ""
        notes.append(f"The best alpha is the smallest that was scored{why}.")
    notes += [record.separation, _perfect_note(record), *_column_notes(problem)]
    tables = [_selected_table(record)] if record.n_params else []
    return _title(problem), facts | _fit_facts(record, llf), tables, notes


def _fgmm_notes(record: FGMMRecord) -> list[str]:
    problem, test, vetoes = record.problem, record.fit.test, veto_table(record)
    notes = [SELECTION_NOTE, _perfect_note(record)]
    if len(vetoes):
        failed = vetoes.index[vetoes["check"] != "sibling"].tolist()
        siblings = len(vetoes) - len(failed)
        named = [listing(failed, 8)] if failed else []
        named += [f"{siblings:,} columns like those that failed"] if siblings else []
        notes.append(
            f"Vetoed as endogenous: {', with '.join(named)}; see .vetoes. A true column whose "
            "effect is not linear fails the same check."
        )
    if names := uncheckable(record):
        notes.append(f"Not checkable, having only two values: {listing(names, 10)}.")
    if test.pvalue < 0.05:
        notes.append("The J test rejects at 5%: a selected term may be endogenous, or not linear.")
    if len(problem.roles.forced):
        notes.append(f"Forced in: {listing(problem.named(problem.roles.forced), 10)}.")
    if record.boundary:
        notes.append(
            "The search reached its limit of n / log n terms: the model may not be sparse."
        )
    if record.external:
        notes.append("The external instruments are trusted; no column was vetoed.")
    if record.method == "smoothed":
        notes.append(
            "The smoothed algorithm depends on the data's units. These are post-FGMM estimates."
        )
    return notes + _column_notes(problem)


def fgmm_summary(record: FGMMRecord, llf: float, alpha: float) -> Parts:
    """Summarise an FGMM fit."""
    test = record.fit.test
    plain = "2SLS, HC1 errors" if record.external else "OLS, HC3 errors"
    facts: dict[str, Any] = {
        "Estimator": "two-step GMM" if record.estimator == "gmm" else plain,
        "Instrument function": record.function,
    }
    if record.method == "smoothed":
        facts["alpha"] = record.alpha
    elif not record.external:
        facts["Vetoed"] = len(record.fit.selection.vetoes)
    facts |= _fit_facts(record, llf)
    if np.isfinite(test.statistic):
        facts[f"Hansen's J ({test.df} df)"] = f"{test.statistic:.2f}"
    facts["J test p-value"] = format_pvalue(test.pvalue) or "no test"
    tables = [_wald_table(record.problem, record.fit.estimate, alpha)] if record.n_params else []
    return f"Focused GMM ({record.method})", facts, tables, _fgmm_notes(record)


def exogeneity_summary(
    evidence: ExogeneityEvidence, correlations: pd.Series, selected: list[str], split: bool
) -> Summary:
    """Summarise the four tests, the moment test first."""
    critical = np.quantile(evidence.null, 0.95, axis=0)
    values = {
        "statistic": evidence.observed,
        "5% critical value": critical,
        "p-value": evidence.pvalues,
    }
    frame = pd.DataFrame(values, STATISTICS).loc[["moment", "max", "ks", "cvm"]]
    strongest = correlations.abs().nlargest(5).index.tolist()
    source = "on one half of the rows, for a test on the other" if split else "for this test"
    verdict = (
        "The moment test rejects at 5%: some columns are correlated with the error, or the model "
        f"is not sparse and linear. The most correlated are {listing(strongest)}."
        if frame["p-value"]["moment"] <= 0.05
        else "The moment test does not reject at 5%."
    )
    notes = [
        verdict,
        f"The error is the residual on the terms that FGMM's default search selected {source}: "
        f"{listing(selected, 10) or 'none'}.",
    ]
    facts = {"Columns tested": len(correlations), "Sign flips": len(evidence.null)}
    table = SummaryTable("", frame, {"p-value": "p"})
    return Summary("Tests that no column is correlated with the error", facts, [table], notes)
