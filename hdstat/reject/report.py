"""What a reject model's summary says."""

from __future__ import annotations

from typing import Any

import pandas as pd

from hdstat.core.data.leaks import leak_note
from hdstat.core.results import aliased_note
from hdstat.core.summary import SummaryTable
from hdstat.reject import performance
from hdstat.reject.fitting.training import TrainingSet
from hdstat.reject.ledger.evaluation import Evaluation
from hdstat.reject.record import RejectRecord


def sandwich_note(training: TrainingSet) -> str:
    """Say what kind of standard errors a stage has."""
    kind = "clustered by account" if "account" in training.ledger.roles.columns else "robust"
    known = ["woe()"] * bool(training.woe) + ["the bins and their smoothing"] * bool(
        training.layout
    )
    return (
        f"Standard errors are {kind}"
        + f", and take {' and '.join(known)} as known" * bool(known)
        + "."
    )


def facts(record: RejectRecord, held_out: pd.DataFrame | None) -> dict[str, Any]:
    """Return the single values at the top, given the rows' `held_out` scores."""
    training, rule = record.training, record.fit.policy.rule
    found: dict[str, Any] = dict(training.prices.facts())
    if training.ledger.n_pending:
        found["Rows awaiting an outcome"] = training.ledger.n_pending
    if training.min_amount:
        found[f"Screened (under {training.min_amount:g})"] = training.n_rows - training.n_scored
    if record.settings:
        tuned = bool(record.tuned and record.tuned.informative)
        found["Weight, p1, p2" + " (tuned)" * tuned] = ", ".join(f"{v:g}" for v in record.settings)
    if rule.margin is not None:
        found["Reject from an expected loss of"] = rule.reject_at if training.rate_given else 0
    else:
        found["Reject from score 1"] = rule.reject_at
    if record.stages[1:]:
        found |= {
            "Accept under score 1": rule.accept_below,
            "Else reject from score 2": rule.second_at,
        }
    if held_out is not None:
        figures = performance.discrimination(held_out, False)
        found["Gini, KS (known outcomes)"] = f"{figures['gini']:.3f}, {figures['ks']:.3f}"
    return found


def _evaluation(record: RejectRecord) -> Evaluation:
    return record.evaluation if record.can_hold_out else record.in_sample


def tables(record: RejectRecord, glances: list[pd.DataFrame]) -> list[SummaryTable]:
    """Return the profit, the segments, and each stage's fit, given the stages' ``glance()``."""
    fits = pd.concat(glances).assign(events=[round(stage.events) for stage in record.fit.stages])
    criteria = pd.DataFrame(
        fits[["nobs", "events", "llf", "aic", "bic"]].itertuples(index=False),
        [f"Stage {i + 1}" for i in range(len(fits))] if record.settings else ["Model"],
        ["rows", "labelled bad", "log-likelihood", "AIC", "BIC"],
    )
    found = [
        _evaluation(record).table(),
        record.training.ledger.segment_summary(),
        SummaryTable("Logistic fits", criteria, dict.fromkeys(criteria.columns[2:], ".2f")),
    ]
    if record.training.layout:
        features = performance.information_values(performance.bins(record)).rename_axis(None)
        features.columns = ["bins", "information value", "range of points"]
        formats = {"information value": ".3f", "range of points": ".0f"}
        idle = features["bins"] < 2
        verb = "earns" if idle.sum() == 1 else "earn"
        title = "Binned features" + f" ({idle.sum()} more {verb} no points)" * bool(idle.any())
        found += [SummaryTable(title, features[~idle], formats)] * (not idle.all())
    return found


def _errors(record: RejectRecord) -> str:
    text = sandwich_note(record.training)
    if record.training.layout and len(record.training.names) < 2:
        return "bins() lists each feature's bins and points."
    if record.calibrated:
        return f"{text} They allow for the imputed labels, but take the good share as known."
    ignored = ["the tuning"] * bool(record.tuned) + ["the estimated band"] * len(record.stages[1:])
    ignored += ["the preliminary model"] * len(record.fit.steps)
    text += f" They ignore {' and '.join(ignored)}." * bool(ignored)
    return f"{text} Scores rank rows; they are not the log-odds of fraud."


def _rate_notes(record: RejectRecord) -> list[str]:
    """Note if the requested reject rate was missed, or forces profitable rows to be rejected."""
    training, rule, found = record.training, record.fit.policy.rule, []
    if rule.margin is not None and not training.rate_given:
        return []
    asked, got = training.reject_rate, record.in_sample.reject_rate
    if abs(got - asked) > 0.1 * asked + 2 / training.n_rows:
        found.append(
            f"The reject rate is {got:.1%} and not {asked:.1%}, since rows that tie at the cut-off "
            "share one decision, and screened rows are accepted."
        )
    if rule.margin is not None and rule.reject_at < 0:
        found.append(
            "Fewer rows are expected to lose money than reject_rate asks for, so small safe "
            "amounts make up the rest. Without reject_rate, they are accepted."
        )
    return found


def _valuation_notes(record: RejectRecord, alpha: float) -> list[str]:
    found, own = _evaluation(record), record.fit.bad_rate
    if not record.can_hold_out:
        return [*found.notes(alpha), "NPV is in sample: too few accounts are bad to hold any out."]
    folds = f"NPV, Gini and KS are out of sample, from {record.splitter.n_folds} folds of accounts."
    notes = [folds, *found.notes(alpha)]
    if own and found.risks and f"{own.rate:.1%}" != f"{found.bad_rate:.1%}":
        notes.append(
            "These estimates use all of the ledger's columns. From the formula's terms alone, "
            f"the fit assumed a bad rate of {own.rate:.1%} for the rejects."
        )
    return notes


def notes(record: RejectRecord, alpha: float) -> list[str]:
    """Return the fallbacks, the dropped columns, and how to read the figures."""
    training, tuned = record.training, record.tuned
    found = [*record.fit.fallbacks(), aliased_note(training.aliased), leak_note(training.leaks)]
    if tuned and not tuned.informative:
        found.append("There were too few frauds to tune on, so the simplest settings were used.")
    elif tuned and not record.stages[1:]:
        found.append("With p1 = 1 there is no second stage.")
    return [
        *found,
        *_rate_notes(record),
        training.ledger.segment_note(),
        *_valuation_notes(record, alpha),
        _errors(record),
    ]
