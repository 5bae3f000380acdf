"""What the summary of many tests says."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.errors import listing
from hdstat.core.false_discovery import FDR_METHODS
from hdstat.core.results import aliased_note
from hdstat.core.summary import SummaryTable
from hdstat.multitest.factors.realized import FACTOR_FITS
from hdstat.multitest.inference.safeguards import NEGLIGIBLE_EXCESS
from hdstat.multitest.linear_models import ManyResponses
from hdstat.multitest.record import PFARecord

_LEVELS = (0.01, 0.05, 0.10)
_WIDE = 1.25
_ROOM = 26  # characters for the estimates of an F test
_ANNOTATION = 14  # characters
_BEYOND_CHANCE = 1e-3


def factor_grid(record: PFARecord) -> list[int]:
    """Return the numbers of factors that are worth comparing with a fit's own."""
    k, plain = record.tests.n_factors, record.outcome.plain
    most = min(max(2 * k, 5), len(record.pvalues) - 1)
    if plain:
        most = min(most, plain.regression.df // 2, plain.regression.df - 2)
    return sorted({k, *np.linspace(0, max(most, k), 11).round().astype(int).tolist()})


def contents(record: PFARecord) -> tuple[dict[str, Any], list[SummaryTable], list[str]]:
    """Return the facts, tables and notes of the summary."""
    tables = [_discoveries(record), _false_discoveries(record), _top(record)]
    return _facts(record), tables, list(filter(None, _notes(record)))


def _facts(record: PFARecord) -> dict[str, Any]:
    outcome, sizes = record.outcome, record.tests.corrections
    facts: dict[str, Any] = {"Contrast": outcome.contrast.label} if outcome.contrast else {}
    if record.tests.choice:
        facts["Test"] = f"{record.test} {'t' if record.tests.adjusted.df_num == 1 else 'F'}"
    rule = "the most allowed" if outcome.at_limit else outcome.factor_rule
    facts |= {
        "Covariance": outcome.covariance,
        "Features": len(record.pvalues),
        "Features left out": len(record.source.names) - len(record.pvalues),
        "Alternative": record.options.alternative
        if record.tests.adjusted.df_num == 1
        else "any (F test)",
        "Factors": f"{record.tests.n_factors} ({rule})",
        "Factor fit": FACTOR_FITS.get(outcome.factor_fit, outcome.factor_fit),
        "Variance in factors": f"{1 - record.tests.uniqueness.mean():.1%}",
    }
    if record.tests.n_removed is not None:
        facts["Factors removed"] = record.n_removed
    if sizes:
        moderated = " (moderated)" if sizes["prior_df"] else ""
        first = f"{record.tests.adjusted.df_num} and " if record.tests.adjusted.df_num > 1 else ""
        facts["Degrees of freedom"] = f"{first}{record.tests.adjusted.df.max():.4g}{moderated}"
        facts["SE inflation"] = f"{sizes['loadings'] * sizes['overfit'] * sizes['leverage']:.3f}"
        facts["Noise skewness"] = f"{sizes['skewness']:.2f}"
    return facts | {
        "Share of nulls (pi0)": f"{record.pi0:.2f}",
        "Null spread": f"{record.null_spread:.2f}",
    }


def _discoveries(record: PFARecord) -> SummaryTable:
    tests = {record.test: record.qvalues}
    if record.tests.choice and record.tests.n_factors:
        plain = "moderated" if record.tests.corrections["prior_df"] else "unmoderated"
        rival = plain if record.n_removed else "factor-adjusted"
        tests = {f"{record.test} (reported)": record.qvalues, rival: record.rival_qvalues}
    tests["unadjusted"] = record.unadjusted_qvalues
    counts = {name: [int(np.sum(q <= level)) for level in _LEVELS] for name, q in tests.items()}
    frame = pd.DataFrame(counts, pd.Index([f"{level:.2f}" for level in _LEVELS], name="FDR"))
    return SummaryTable(f"Discoveries ({FDR_METHODS[record.options.fdr_method]})", frame)


def _false_discoveries(record: PFARecord) -> SummaryTable:
    frame = record.fdp(np.array([0.001, 0.01]))
    frame = frame.set_axis(["rejections", "false", "FDP", "Storey's", "Efron's"], axis=1)
    formats = {"false": ",.1f"} | dict.fromkeys(frame.columns[2:], ".3f")
    title = "Estimated false discoveries of the unadjusted tests"
    if record.keeps_factors:
        frame = frame.drop(columns="FDP").rename(columns={"Storey's": "FDP (Storey's)"})
        formats["FDP (Storey's)"] = formats["FDP"]
    return SummaryTable(title, frame.rename_axis("p at most"), formats)


def _top(record: PFARecord) -> SummaryTable:
    names = {"estimate": "estimate", "se": "std err", "t": "t" if record.tests.corrections else "z"}
    if record.tests.adjusted.df_num > 1:
        fits = sum(max(len(name), 8) for name in record.hypotheses) <= _ROOM
        names = {f"estimate[{name}]": name for name in record.hypotheses if fits} | {"F": "F"}
    two_sided = record.options.alternative == "two-sided" and "t" in names
    p = f"P>|{names['t']}|" if two_sided else "p"
    names |= {"pvalue": p, "qvalue": "q", "unadjusted_pvalue": "unadjusted p"}
    top = record.top(10)
    frame = top[list(names)].rename(columns=names)
    if texts := [name for name in top if top[name].dtype.kind not in "fiub"]:
        frame = frame.drop(columns="unadjusted p")  # to make room for the first annotation
        text = top[texts[0]].astype("string").fillna("").str[:_ANNOTATION].to_numpy(object)
        frame.insert(0, texts[0], text, allow_duplicates=True)
    formats = dict.fromkeys("tzF", ".2f") | dict.fromkeys([p, "q", "unadjusted p"], "p")
    return SummaryTable(f"Top features, {record.test}", frame, formats)


def _notes(record: PFARecord) -> list[str]:
    outcome, left_out = record.outcome, record.left_out
    notes = [_choice_note(record), outcome.replicates]
    if isinstance(source := record.source, ManyResponses):
        notes.append(aliased_note(source.aliased))
        if ids := source.features.id_columns:
            notes.append(f"Read as labels, and not tested: {listing(ids)}.")
        if column := source.features.paired_by:
            notes.append(f"The numbers in {column!r} were taken for the samples' ids.")
        if (sizes := source.features.sizes) is not None:
            notes.append(
                f"Counts were divided by size factors from {sizes.min():.2f} to "
                f"{sizes.max():.2f}, and logged. Estimates are log2 fold changes."
            )
    for reason in left_out.unique():
        notes.append(f"Left out, {reason}: {listing(left_out.index[left_out == reason].tolist())}.")
    if explained := np.count_nonzero(np.isnan(record.pvalues)):
        notes.append(
            f"The factors explain {explained:,} statistics wholly: they have no adjusted p."
        )
    if outcome.balanced:
        regression = outcome.balanced.regression
        if gaps := np.count_nonzero(regression.features.n_missing[record.tests.tested]):
            notes.append(f"Features tested on their observed samples only: {gaps:,}.")
        if regression.weighted:
            notes.append(
                f"The groups' noise variances differ by a factor of "
                f"{(regression.weights.max() / regression.weights.min()) ** 2:.2f}. The reported "
                "tests weight the samples for that; the unadjusted tests do not."
            )
        if not record.tests.corrections:
            notes.append(
                "The covariance is treated as exact. Unless there are hundreds of samples, "
                "these p-values are too small; the default method corrects them."
            )
    else:
        notes += _safeguard_notes(record)
    return notes + _factor_notes(record)


def _choice_note(record: PFARecord) -> str:
    choice = record.tests.choice
    if choice is None or not record.tests.n_factors:
        return ""
    shown, other = (int(np.sum(q <= 0.1)) for q in (record.qvalues, record.rival_qvalues))
    if not choice.in_doubt:
        return (
            f"The moderated test finds more ({other:,} discoveries at an FDR of 0.10, against "
            f"{shown:,}), but chance variation along the factors can explain the difference."
        ) * (other > 2 * shown + 10)
    doubt = (
        "The contrast moves with patterns that many features share. This is either a broad "
        "response or an unrecorded batch, and the data cannot tell which. The tests shown "
    )
    count = f"({shown:,} discoveries at an FDR of 0.10)"
    if choice.confounded:
        return (
            f"{doubt}count it as a batch and remove it {count}, as confounded=True asks. Counted "
            f"as a response, it gives {other:,}."
        )
    remedy = "If samples were processed by group, add the batch to the formula, or use "
    if record.n_removed and shown <= other:
        return (
            f"{doubt}count it as a batch and remove it {count}, since many features stand out "
            f"even so. To count it as a response ({other:,}), use fit(n_factors=0)."
        )
    if record.n_removed:
        return (
            f"{doubt}remove the factors {count}, since that finds clearly more than leaving them "
            f"in ({other:,}). {remedy}fit(confounded=True)."
        )
    return f"{doubt}count it as a response {count}. {remedy}fit(confounded=True) ({other:,})."


def _safeguard_notes(record: PFARecord) -> list[str]:
    found, notes = record.tests, []
    if found.n_removed is None:
        if 2 * record.tests.n_factors > NEGLIGIBLE_EXCESS * len(record.pvalues):
            notes.append(
                "These are the published tests, which take the fitted factors as exact. With so "
                "few statistics to a factor their p-values are too small; add method='corrected'."
            )
    elif found.n_removed < record.tests.n_factors:
        notes.append(
            f"The tests remove {found.n_removed} of the {record.tests.n_factors} factors. The "
            "rest are too weak or too local to remove safely, and count only in estimating the FDP."
        )
    if found.n_unadjusted:
        notes.append(
            f"{found.n_unadjusted:,} statistics keep their unadjusted test, since effects may "
            "have clustered on the factors that they share."
        )
    return notes


def _factor_notes(record: PFARecord) -> list[str]:
    notes = []
    if record.outcome.at_limit and record.n_removed:
        notes.append("The rule took as many factors as it may. See discoveries_by_factors().")
    if record.tests.choice:
        return notes
    squares = (
        record.tests.realized.reshape(record.tests.n_factors, record.tests.adjusted.df_num) ** 2
    )
    if record.n_removed and special.chdtrc(squares.size, squares.sum()) < _BEYOND_CHANCE:
        notes.append(
            f"The contrast moves with the factors (most with factor "
            f"{squares.sum(axis=1).argmax() + 1}) beyond chance. Adjustment removes that shared "
            "shift, whether it is a batch effect or a broad true response."
        )
    if record.null_spread > max(_WIDE, 1 + 3 / np.sqrt(len(record.pvalues))):
        notes.append(
            "The bulk of the adjusted statistics is wider than null ones would be: either many "
            "features have an effect, or some dependence remains."
        )
    return notes
