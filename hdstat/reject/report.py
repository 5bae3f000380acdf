"""What a reject model's summary says."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from hdstat.core.data.leaks import leak_note
from hdstat.core.results import aliased_note
from hdstat.core.summary import SummaryTable
from hdstat.reject.evaluation import INCUMBENT_CAUTION

if TYPE_CHECKING:
    from hdstat.reject.ledger_model import RejectModel
    from hdstat.reject.results import RejectResults


def sandwich_note(model: RejectModel) -> str:
    """Say what kind of standard errors a stage has."""
    kind = "clustered by account" if "account" in model.ledger._roles.columns else "robust"
    return f"Standard errors are {kind}" + ", and take woe() as known" * bool(model._woe) + "."


def facts(result: RejectResults) -> dict[str, Any]:
    """Return the single values at the top."""
    model, rule = result.model, result._fit.policy.rule
    found: dict[str, Any] = {"Margin": f"{model.margin:g}"}
    if model.min_amount:
        found[f"Screened (under {model.min_amount:g})"] = model._rows - model._scored
    if result._settings:
        tuned = bool(result._tuned and result._tuned.informative)
        found["Weight, p1, p2" + " (tuned)" * tuned] = ", ".join(f"{v:g}" for v in result._settings)
    if rule.margin is not None:
        found["Reject from an expected loss of"] = rule.reject_at if model._rate_given else 0
    else:
        found["Reject from score 1"] = rule.reject_at
    if result.stages[1:]:
        found |= {
            "Accept under score 1": rule.accept_below,
            "Else reject from score 2": rule.second_at,
        }
    calibration = model.calibration
    return found | {"Calibration r, s": f"{calibration.r:.3f}, {calibration.s:.3f}"}


def tables(result: RejectResults, alpha: float) -> list[SummaryTable]:
    """Return the profit, the segments, and each stage's fit and coefficients."""
    stages = result.stages
    titles = [f"Stage {i + 1}" for i in range(len(stages))] if result._settings else ["Model"]
    heads = [f"{title} coefficients" for title in titles] if stages[1:] else ["Coefficients"]
    criteria = pd.DataFrame(
        [[s.nobs, round(s._stage.events), s.llf, s.aic, s.bic] for s in stages],
        titles,
        ["rows", "labelled bad", "log-likelihood", "AIC", "BIC"],
    )
    return [
        result.evaluation._table(),
        result.model.ledger._segment_summary(),
        SummaryTable("Logistic fits", criteria, dict.fromkeys(criteria.columns[2:], ".2f")),
        *(stage._coefficient_table(head, alpha) for head, stage in zip(heads, stages, strict=True)),
    ]


def _errors(result: RejectResults) -> str:
    text = sandwich_note(result.model)
    if result._fit.policy.rule.margin is not None:
        return f"{text} They allow for the imputed labels, but take the good share as known."
    ignored = ["the tuning"] * bool(result._tuned) + ["the estimated band"] * len(result.stages[1:])
    ignored += ["the preliminary model"] * len(result._fit.steps)
    text += f" They ignore {' and '.join(ignored)}." * bool(ignored)
    return f"{text} Scores rank rows; they are not the log-odds of fraud."


def _rate_notes(result: RejectResults) -> list[str]:
    """Say when an imposed rate was missed, or has the model reject what it expects to earn on."""
    model, rule, found = result.model, result._fit.policy.rule, []
    if rule.margin is not None and not model._rate_given:
        return []
    asked, got = model.reject_rate, result.evaluation.reject_rate
    if abs(got - asked) > 0.1 * asked + 2 / model._rows:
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


def notes(result: RejectResults) -> list[str]:
    """Return the fallbacks, the dropped columns, and how to read the figures."""
    model, tuned = result.model, result._tuned
    found = [*result._fit.fallbacks(), aliased_note(model.aliased), leak_note(model.leaks)]
    if tuned and not tuned.informative:
        found.append("There were too few frauds to tune on, so the simplest settings were used.")
    elif tuned and not result.stages[1:]:
        found.append("With p1 = 1 there is no second stage.")
    return [
        *found,
        *_rate_notes(result),
        model.ledger._segment_note(),
        model.calibration._note(),
        f"NPV is in sample; model.leaderboard() holds accounts out. {INCUMBENT_CAUTION}",
        _errors(result),
    ]
