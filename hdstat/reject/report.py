"""What a reject model's summary says."""

from __future__ import annotations

from typing import Any

import pandas as pd

from hdstat.core.data.leaks import leak_note
from hdstat.core.results import aliased_note
from hdstat.core.summary import SummaryTable
from hdstat.reject.fitting.training import TrainingSet
from hdstat.reject.ledger.evaluation import INCUMBENT_CAUTION
from hdstat.reject.record import RejectRecord


def sandwich_note(training: TrainingSet) -> str:
    """Say what kind of standard errors a stage has."""
    kind = "clustered by account" if "account" in training.ledger.roles.columns else "robust"
    return f"Standard errors are {kind}" + ", and take woe() as known" * bool(training.woe) + "."


def facts(record: RejectRecord) -> dict[str, Any]:
    """Return the single values at the top."""
    training, rule = record.training, record.fit.policy.rule
    found: dict[str, Any] = {"Margin": f"{training.margin:g}"}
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
    calibration = training.calibration
    return found | {"Calibration r, s": f"{calibration.r:.3f}, {calibration.s:.3f}"}


def tables(record: RejectRecord, glances: list[pd.DataFrame]) -> list[SummaryTable]:
    """Return the profit, the segments, and each stage's fit, given the stages' ``glance()``."""
    fits = pd.concat(glances).assign(events=[round(stage.events) for stage in record.fit.stages])
    criteria = pd.DataFrame(
        fits[["nobs", "events", "llf", "aic", "bic"]].itertuples(index=False),
        [f"Stage {i + 1}" for i in range(len(fits))] if record.settings else ["Model"],
        ["rows", "labelled bad", "log-likelihood", "AIC", "BIC"],
    )
    return [
        record.evaluation.table(),
        record.training.ledger.segment_summary(),
        SummaryTable("Logistic fits", criteria, dict.fromkeys(criteria.columns[2:], ".2f")),
    ]


def _errors(record: RejectRecord) -> str:
    text = sandwich_note(record.training)
    if record.fit.policy.rule.margin is not None:
        return f"{text} They allow for the imputed labels, but take the good share as known."
    ignored = ["the tuning"] * bool(record.tuned) + ["the estimated band"] * len(record.stages[1:])
    ignored += ["the preliminary model"] * len(record.fit.steps)
    text += f" They ignore {' and '.join(ignored)}." * bool(ignored)
    return f"{text} Scores rank rows; they are not the log-odds of fraud."


def _rate_notes(record: RejectRecord) -> list[str]:
    """Say when an imposed rate was missed, or has the model reject what it expects to earn on."""
    training, rule, found = record.training, record.fit.policy.rule, []
    if rule.margin is not None and not training.rate_given:
        return []
    asked, got = training.reject_rate, record.evaluation.reject_rate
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


def notes(record: RejectRecord) -> list[str]:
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
        training.calibration.note(),
        f"NPV is in sample; model.leaderboard() holds accounts out. {INCUMBENT_CAUTION}",
        _errors(record),
    ]
