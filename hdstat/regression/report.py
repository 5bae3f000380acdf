"""The summaries of penalised fits, FGMM and the exogeneity tests."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.errors import listing
from hdstat.core.results import aliased_note
from hdstat.core.summary import MAX_ROWS, Summary, SummaryTable, format_pvalue
from hdstat.regression.problem import SparseProblem
from hdstat.regression.record import (
    FGMMRecord,
    PathRecord,
    PenalizedRecord,
    SparseRecord,
    StabilityRecord,
)
from hdstat.regression.tuning import PenalizedProblem

Parts = tuple[str, dict[str, Any], list[SummaryTable], list[str]]  # title, facts, tables, notes

SELECTION_NOTE = (
    "Standard errors and p-values ignore the selection of terms, so they overstate the evidence."
)


def saturation_note(record: PathRecord) -> str:
    """Say where a path ended, if that was early."""
    last = record.path.alphas[-1]
    note = f"The path ends at alpha = {last:.4g}: below it the classes are separated."
    return note if record.path.solved.saturated else ""


def term_index(problem: SparseProblem, columns: np.ndarray, classes: np.ndarray) -> pd.Index:
    """Label coefficients by their term, and by their class if each has its own."""
    terms = pd.Index(problem.named(columns), name="term")
    if not problem.several:
        return terms
    labels = [problem.design.classes[k] for k in classes]
    return pd.MultiIndex.from_arrays([terms, labels], names=["term", "class"])


def _is_shrunken(record: SparseRecord) -> bool:
    return not isinstance(record, FGMMRecord) or record.lasso


def term_table(
    record: SparseRecord, alpha: float, adjust: str | None = None, support: np.ndarray | None = None
) -> pd.DataFrame:
    """Tabulate the intercept and the selected terms, with their adjusted tests."""
    problem, tests = record.problem, record.inference
    first = [problem.roles.intercept] if problem.roles.centred else []
    columns = np.array([*first, *(record.support if support is None else support)], dtype=int)
    coef = record.coef.reshape(len(record.coef), -1)[columns]
    classes = np.tile(np.arange(coef.shape[1]), len(columns))
    index = term_index(problem, columns.repeat(coef.shape[1]), classes)
    lower, upper = tests.limits(alpha).T
    values: dict[str, Any] = {"debiased": tests.estimate} if _is_shrunken(record) else {}
    values |= {"se": tests.se, "df": float(tests.df), "statistic": tests.statistic}
    values |= {"pvalue": tests.pvalues(adjust), "lower": lower, "upper": upper}
    table = pd.DataFrame(values, term_index(problem, tests.columns, tests.classes)).reindex(index)
    table.insert(0, "estimate", coef.ravel())
    return table


def _selected_table(record: SparseRecord, alpha: float) -> SummaryTable:
    support, title, tests = record.support, "Selected terms", record.inference
    if record.coef[0].size * (len(support) + 1) > MAX_ROWS:
        strength = np.zeros(len(record.coef))
        np.fmax.at(strength, tests.columns, np.abs(tests.statistic))
        support = support[np.argsort(-strength[support], kind="stable")]
        title += ", the most significant first"
    letter = "z" if np.isinf(tests.df) else "t"
    names = {"estimate": "coef", "se": "std err", "statistic": letter, "pvalue": f"P>|{letter}|"}
    names |= {"lower": f"[{alpha / 2:g}", "upper": f"{1 - alpha / 2:g}]"}
    hidden = ["df", "statistic"] if _is_shrunken(record) else ["df"]  # to fit the page
    frame = term_table(record, alpha, support=support).drop(columns=hidden).rename(columns=names)
    frame.index.names = [None] * frame.index.nlevels
    return SummaryTable(title, frame, {letter: ".2f", names["pvalue"]: "p"})


def _inference_notes(record: SparseRecord) -> list[str]:
    problem, tests = record.problem, record.inference
    if not len(record.support):
        return []
    what = "Tests and intervals"
    if _is_shrunken(record):
        what = "'coef' is shrunken. Tests and intervals are of the debiased coefficients, and"
    notes = [
        f"{what} allow for the search among {len(problem.roles.candidates):,} candidates "
        f"({tests.default.title()}'s adjustment; simultaneous intervals)."
        + " Those of terms that are always in need no adjustment."
        * bool(len(problem.roles.forced))
    ]
    if problem.several:
        notes.append(f"'debiased' compares each class with {problem.design.classes[0]!r}.")
    if _is_shrunken(record) and len(record.tested) < len(record.support):
        notes.append(f"Only the {len(record.tested):,} largest terms were tested.")
    return notes


def curved(record: FGMMRecord) -> list[str]:
    """Name the search's terms that fail their own moment check."""
    return record.problem.named(record.problem.roles.usable[list(record.fit.selection.curved)])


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
    kinds = {"gaussian": "linear", "binomial": "logistic", "poisson": "Poisson"}
    kind, grouped = kinds.get(problem.family.name, "multinomial"), problem.column_groups is not None
    return f"Penalised {kind} regression: {'group ' * grouped}{problem.penalty.name}"


def path_summary(record: PathRecord) -> Parts:
    """Summarise a path at a dozen evenly spaced steps."""
    problem, path = record.problem, record.path
    steps = np.unique(np.linspace(0, len(path.alphas) - 1, 12).round().astype(int))
    frame = pd.DataFrame({"alpha": path.alphas} | path.statistics()).iloc[steps]
    frame.index = pd.Index(steps + 1, name="step")
    table = SummaryTable("Path", frame, dict.fromkeys(frame.columns[2:], ".3f"))
    facts = {"Predictors": len(problem.roles.usable), "Alphas": len(path.alphas)}
    return _title(problem), facts, [table], [saturation_note(record), *_column_notes(problem)]


def penalized_summary(record: PenalizedRecord, llf: float, alpha: float) -> Parts:
    """Summarise a penalised fit."""
    problem, tuning = record.problem, record.tuning
    facts: dict[str, Any] = {"alpha": record.alpha} | (
        {"Tuned by": record.tuned_by} if tuning else {}
    )
    if tuning and tuning.n_folds:
        score = "CV squared error" if problem.linear else "CV deviance"
        facts[score] = tuning.curve.score[record.step]
    notes = _inference_notes(record)
    if len(problem.roles.forced):
        notes.append(f"Not penalised: {listing(problem.named(problem.roles.forced), 10)}.")
    if record.at_last_alpha and record.step:
        why = "; below it the classes are separated" if record.stopped_by_separation else ""
        notes.append(f"The best alpha is the smallest that was scored{why}.")
    notes += [record.separation, _perfect_note(record), *_column_notes(problem)]
    tables = [_selected_table(record, alpha)] if record.n_params else []
    return _title(problem), facts | _fit_facts(record, llf), tables, notes


def _fgmm_notes(record: FGMMRecord) -> list[str]:
    problem, test, vetoes = record.problem, record.fit.test, veto_table(record)
    notes = [*_inference_notes(record), _perfect_note(record)]
    if record.lasso:
        notes.insert(
            0,
            "No sparse model fits: the search predicts worse than the lasso. This is the "
            "sparsest lasso within 3% of the best, on the columns that were not vetoed, and it "
            "assumes that they are exogenous. "
            "fit(fallback=False) gives the search's fit.",
        )
    if len(vetoes):
        failed = vetoes.index[vetoes["check"] != "sibling"].tolist()
        siblings = len(vetoes) - len(failed)
        named = [listing(failed, 8)] if failed else []
        named += [f"{siblings:,} columns like those that failed"] if siblings else []
        notes.append(f"Vetoed as endogenous: {', with '.join(named)}; see .vetoes.")
    if names := curved(record):
        notes.append(
            f"Curved, or else endogenous: {listing(names, 8)}. Try a transform, such as a square "
            "or a spline."
        )
    if not record.lasso and (names := uncheckable(record)):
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
    own = "two-step GMM" if record.estimator == "gmm" else plain
    facts: dict[str, Any] = {
        "Estimator": "lasso" if record.lasso else own,
        "Instrument function": record.function,
    }
    if record.alpha is not None:
        facts["alpha"] = record.alpha
    if record.method == "search" and not record.external:
        facts["Vetoed"] = len(record.fit.selection.vetoes)
    if record.contest:
        facts["CV error, search"] = record.contest.search_error
        facts["CV error, best lasso"] = record.contest.lasso_error
        if record.lasso:
            facts["CV error, this fit"] = record.contest.alpha_error
    facts |= _fit_facts(record, llf)
    if np.isfinite(test.statistic):
        facts[f"Hansen's J ({test.df} df)"] = f"{test.statistic:.2f}"
    facts["J test p-value"] = format_pvalue(test.pvalue) or "no test"
    tables = [_selected_table(record, alpha)] if record.n_params else []
    return f"Focused GMM ({record.method})", facts, tables, _fgmm_notes(record)


def stability_table(record: StabilityRecord) -> pd.DataFrame:
    """Tabulate the columns that any half chose."""
    found = record.stability
    shares, terms = found.shares[:, -1], pd.Index(record.problem.named(found.columns), name="term")
    return pd.DataFrame({"probability": shares, "selected": shares >= found.threshold}, terms)


def stability_summary(record: StabilityRecord) -> Parts:
    """Summarise stability selection by its selected columns and the next few."""
    found, table = record.stability, stability_table(record).rename_axis(None)
    count = int(table["selected"].sum())
    facts = {"Predictors": len(record.problem.roles.candidates), "Selected": count}
    shown = {"Halves": found.n_halves, "Chosen in each": found.shares.shape[1]}
    frame = table.assign(selected=np.where(table["selected"], "yes", "no")).head(count + 5)
    note = (
        f"A column is selected if a share of {found.threshold:g} of the halves chose it. At most "
        f"{found.expected_false:.2g} false selections are expected, if the columns without an "
        "effect are exchangeable. A close neighbour of a true column is not."
    )
    tables = [SummaryTable("Chosen most often", frame, {"probability": ".2f"})]
    return f"Stability selection: {record.problem.penalty.name}", facts | shown, tables, [note]


def exogeneity_summary(
    frame: pd.DataFrame,
    facts: dict[str, Any],
    correlations: pd.Series,
    selected: list[str],
    failed: list[str],
    exhausted: bool,
) -> Summary:
    """Summarise the four tests, the moment test first."""
    rerun = ", rerun without the curved terms," if failed else ""
    strongest = correlations.abs().nlargest(5).index.tolist()
    notes = [
        "The moment test rejects at 5%: some columns are correlated with the error, or the model "
        f"is not sparse and linear. The most correlated are {listing(strongest)}."
        if frame["p-value"]["moment"] <= 0.05
        else "The moment test does not reject at 5%. It is cautious, so this certifies little.",
        f"The error is the residual on the terms of FGMM's default search{rerun} and any spare "
        "ones: "
        f"{listing(selected, 10) or 'none'}.",
    ]
    if failed:
        notes.append(
            f"Curved, or else endogenous: {listing(failed, 8)}. Each failed its own moment check, "
            "which a term of a true linear model would pass, so it is among the tested columns. "
            "Try a transform, such as a logarithm or a spline, and test again."
        )
    if exhausted:
        notes.append("The spare terms left nothing to test, so p-values are 1. Try spare=0.")
    table = SummaryTable("", frame.loc[["moment", "max", "ks", "cvm"]], {"p-value": "p"})
    return Summary("Tests that no column is correlated with the error", facts, [table], notes)
