"""The summaries of penalised fits, FGMM and the exogeneity tests."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.errors import listing
from hdstat.core.results import aliased_note
from hdstat.core.summary import MAX_ROWS, Summary, SummaryTable, format_pvalue

if TYPE_CHECKING:
    from hdstat.regression.base import SparseModel
    from hdstat.regression.fgmm_results import FGMMResults
    from hdstat.regression.model import PenalizedGLM
    from hdstat.regression.penalized_results import PathResults, PenalizedResults
    from hdstat.regression.results import ExogeneityTest, SparseResults

SELECTION_NOTE = (
    "Standard errors and p-values ignore the selection of terms, so they overstate the evidence."
)
TUNING_SEPARATION = (
    "The classes become separated before the tuning score stops falling, and this penalty then "
    "has no finite fit. Use penalty='lasso' or 'elastic_net'."
)


def unshrunk_separation(names: list[str]) -> str:
    """Say that columns which the penalty does not restrain separate some of the rows."""
    return (
        f"The classes are separated, in some rows at least, by {listing(names)}, which the penalty "
        "does not shrink: some coefficients are large and arbitrary. Use the lasso on all terms."
    )


def saturation_note(path: PathResults) -> str:
    """Say where a logistic path ended."""
    return f"The path ends at alpha = {path.alphas[-1]:.4g}: below it the classes are separated."


def _column_notes(model: SparseModel) -> list[str]:
    constant = model._named(model._roles.constant)
    return [
        f"Dropped as constant: {listing(constant, 10)}." if constant else "",
        aliased_note(model._named(model._roles.aliased)),
        "" if model._roles.centred else "The model has no intercept.",
    ]


def _fit_facts(result: SparseResults) -> dict[str, Any]:
    explained = "Deviance explained" if result.model.family == "binomial" else "R-squared"
    facts = {"Columns": len(result.model._roles.usable), "Selected": len(result._support)}
    values = {"AIC": result.aic, "BIC": result.bic, "RIC": result.ric}
    return (
        facts | {explained: f"{result.rsquared:.4f}"} | {k: f"{v:.2f}" for k, v in values.items()}
    )


def _perfect_note(result: SparseResults) -> str:
    exact = result.model.family == "gaussian" and result.rsquared > 1 - 1e-12
    return (
        "The fit is exact to six digits or more; tests on its residual may mean nothing."
        if exact
        else ""
    )


def _title(model: PenalizedGLM) -> str:
    kind = "logistic" if model.family == "binomial" else "linear"
    return f"Penalized {kind} regression: {model.penalty.name}"


def path_summary(path: PathResults) -> Summary:
    """Summarise a path at a dozen evenly spaced steps."""
    steps = np.unique(np.linspace(0, len(path.alphas) - 1, 12).round().astype(int))
    frame = path.table.iloc[steps].drop(columns="converged").reset_index()
    frame.index = pd.Index(steps + 1, name="step")
    formats = dict.fromkeys(frame.columns[2:], ".3f")
    facts = {"Columns": len(path.model._roles.usable), "Alphas": len(path.alphas)}
    notes = [saturation_note(path) if path.saturated else "", *_column_notes(path.model)]
    return path._summary(_title(path.model), facts, [SummaryTable("Path", frame, formats)], notes)


def _selected_table(result: PenalizedResults) -> SummaryTable:
    model, support, title = result.model, result._support, "Selected terms"
    if len(support) >= MAX_ROWS:
        size = np.abs(result._coef[support]) * model.exog[:, support].std(axis=0)
        support, title = support[np.argsort(-size)], "Selected terms, by standardized size"
    columns = [j for j in [model._roles.intercept, *support] if j is not None]
    frame = pd.DataFrame({"coef": result._coef[columns]}, model._named(columns))
    if isinstance(result._refit, str):
        return SummaryTable(title, frame)
    table = result._refit._coefficient_table()
    refitted = table.frame.drop(columns="df", errors="ignore").rename(columns={"coef": "refit"})
    return SummaryTable(title, frame.join(refitted.iloc[:, :4]), table.formats)


def penalized_summary(result: PenalizedResults) -> Summary:
    """Summarise a penalised fit."""
    model, tuning = result.model, result._tuning
    facts: dict[str, Any] = {"Alpha": result.alpha}
    if tuning and tuning.n_folds:
        rule = ", 1 SE rule" if tuning.rule == "1se" else ""
        score = "CV deviance" if model.family == "binomial" else "CV squared error"
        facts |= {
            "Chosen by": f"{tuning.n_folds}-fold CV{rule}",
            score: tuning.curve.score[result._at],
        }
    elif tuning:
        facts["Chosen by"] = tuning.method.upper()
    if isinstance(result._refit, str):
        notes = [f"There is no unpenalized refit, and no standard errors: {result._refit}."]
    else:
        notes = [f"'refit' and the tests are from these terms without a penalty. {SELECTION_NOTE}"]
    if len(model._roles.forced):
        notes.append(f"Not penalized: {listing(model._named(model._roles.forced), 10)}.")
    if result._at_last_alpha and len(result.tuning) > 1:
        why = "; below it the classes are separated" if result._stopped_by_separation else ""
        notes.append(f"The best alpha is the smallest that was scored{why}.")
    notes += [result._separation, _perfect_note(result), *_column_notes(model)]
    tables = [_selected_table(result)] if result.n_params else []
    return result._summary(_title(model), facts | _fit_facts(result), tables, notes)


def _fgmm_notes(result: FGMMResults) -> list[str]:
    model, test, vetoes = result.model, result.overidentification, result.vetoes
    notes = [SELECTION_NOTE, _perfect_note(result)]
    if len(vetoes):
        failed = vetoes.index[vetoes["check"] != "sibling"].tolist()
        siblings = len(vetoes) - len(failed)
        named = [listing(failed, 8)] if failed else []
        named += [f"{siblings:,} columns like those that failed"] if siblings else []
        notes.append(
            f"Vetoed as endogenous: {', with '.join(named)}; see .vetoes. A true column whose "
            "effect is not linear fails the same check."
        )
    if result.uncheckable:
        notes.append(f"Not checkable, having only two values: {listing(result.uncheckable, 10)}.")
    if test.pvalue < 0.05:
        notes.append("The J test rejects at 5%: a selected term may be endogenous, or not linear.")
    if len(model._roles.forced):
        notes.append(f"Forced in: {listing(model._named(model._roles.forced), 10)}.")
    if result.record.boundary:
        notes.append(
            "The search reached its limit of n / log n terms: the model may not be sparse."
        )
    if model._external is not None:
        notes.append("The external instruments are trusted; no column was vetoed.")
    if result.method == "smoothed":
        notes.append(
            "The smoothed algorithm depends on the data's units. These are post-FGMM estimates."
        )
    return notes + _column_notes(model)


def fgmm_summary(result: FGMMResults, alpha: float) -> Summary:
    """Summarise an FGMM fit."""
    focus, test = result._focus, result.overidentification
    external = result.model._external is not None
    plain = "2SLS, HC1 errors" if external else "OLS, HC3 errors"
    facts: dict[str, Any] = {
        "Estimator": "two-step GMM" if focus.estimator == "gmm" else plain,
        "Instrument function": focus.function,
    }
    if result.method == "smoothed":
        facts["Alpha"] = focus.alpha
    elif not external:
        facts["Vetoed"] = len(focus.selection.vetoes)
    facts |= _fit_facts(result)
    if np.isfinite(test.statistic):
        facts[f"Hansen's J ({test.df} df)"] = f"{test.statistic:.2f}"
    facts["J test p-value"] = format_pvalue(test.pvalue) or "no test"
    tables = []
    if result.n_params:
        table = result._coefficient_table("Selected terms", alpha)
        tables.append(replace(table, frame=table.frame.drop(columns="df")))
    return result._summary(f"Focused GMM ({result.method})", facts, tables, _fgmm_notes(result))


def exogeneity_summary(test: ExogeneityTest) -> Summary:
    """Summarise the four tests, the moment test first."""
    critical = np.quantile(test._evidence.null, 0.95, axis=0)
    values = {"statistic": test.statistics, "5% critical value": critical, "p-value": test.pvalues}
    frame = pd.DataFrame(values).loc[["moment", "max", "ks", "cvm"]]
    strongest = test.correlations.abs().nlargest(5).index.tolist()
    source = "on one half of the rows, for a test on the other" if test.split else "for this test"
    verdict = (
        "The moment test rejects at 5%: some columns are correlated with the error, or the model "
        f"is not sparse and linear. The most correlated are {listing(strongest)}."
        if test.pvalues["moment"] <= 0.05
        else "The moment test does not reject at 5%."
    )
    notes = [
        verdict,
        f"The error is the residual on the terms that FGMM's default search selected {source}: "
        f"{listing(test.selected, 10) or 'none'}.",
    ]
    facts = {"Columns tested": len(test.correlations), "Sign flips": test.n_boot}
    table = SummaryTable("", frame, {"p-value": "p"})
    return Summary("Tests that no column is correlated with the error", facts, [table], notes)
