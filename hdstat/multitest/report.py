"""What the summary of many tests says."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.errors import listing
from hdstat.core.results import aliased_note
from hdstat.core.summary import SummaryTable
from hdstat.multitest.false_discovery import FDR_METHODS
from hdstat.multitest.realized import FACTOR_FITS
from hdstat.multitest.safeguards import NEGLIGIBLE_EXCESS

if TYPE_CHECKING:
    from hdstat.multitest.results import PFAResults

_LEVELS = (0.01, 0.05, 0.10)
_WIDE = 1.25
_ROOM = 26  # characters for the estimates of an F test
_BEYOND_CHANCE = 1e-3


def factor_grid(result: PFAResults) -> list[int]:
    """Return the numbers of factors that are worth comparing with a fit's own."""
    k, plain = result.n_factors, result._outcome.plain
    most = min(max(2 * k, 5), result.n_tests - 1)
    if plain:
        most = min(most, plain.regression.df // 2, plain.regression.df - 2)
    return sorted({k, *np.linspace(0, max(most, k), 11).round().astype(int).tolist()})


def contents(result: PFAResults) -> tuple[dict[str, Any], list[SummaryTable], list[str]]:
    """Return the facts, tables and notes of the summary."""
    tables = [_discoveries(result), _false_discoveries(result), _top(result)]
    return _facts(result), tables, list(filter(None, _notes(result)))


def _facts(result: PFAResults) -> dict[str, Any]:
    choices, sizes = result._outcome.choices, result.corrections
    facts: dict[str, Any] = {"Contrast": result.contrast} if result.contrast else {}
    facts |= {
        "Covariance": choices.covariance,
        "Features tested": result.n_tests,
        "Features left out": len(result.model.feature_names) - result.n_tests,
        "Alternative": result._options.alternative if result.df_num == 1 else "any (F test)",
        "Factors": f"{result.n_factors} ({choices.factor_rule})",
        "Factor fit": FACTOR_FITS[choices.factor_fit],
        "Variance in factors": f"{1 - result._found.uniqueness.mean():.1%}",
    }
    if result._found.n_removed is not None:
        facts["Factors removed"] = result.n_factors_removed
    if sizes:
        moderated = " (moderated)" if sizes["prior_df"] else ""
        first = f"{result.df_num} and " if result.df_num > 1 else ""
        facts["Degrees of freedom"] = f"{first}{result._found.adjusted.df.max():.4g}{moderated}"
        facts["SE inflation"] = f"{sizes['loadings'] * sizes['overfit'] * sizes['leverage']:.3f}"
        facts["Noise skewness"] = f"{sizes['skewness']:.2f}"
    return facts | {
        "Share of nulls (pi0)": f"{result.pi0:.2f}",
        "Null spread": f"{result.null_spread:.2f}",
    }


def _discoveries(result: PFAResults) -> SummaryTable:
    counts = {
        name: [int(np.sum(q <= level)) for level in _LEVELS]
        for name, q in (("factor-adjusted", result._q), ("unadjusted", result._raw_q))
    }
    frame = pd.DataFrame(counts, pd.Index([f"{level:.2f}" for level in _LEVELS], name="FDR"))
    return SummaryTable(f"Discoveries ({FDR_METHODS[result._options.fdr_method]})", frame)


def _false_discoveries(result: PFAResults) -> SummaryTable:
    frame = result.fdp([0.001, 0.01])
    frame = frame.set_axis(["rejections", "false", "FDP", "Storey's", "Efron's"], axis=1)
    formats = {"false": ",.1f"} | dict.fromkeys(frame.columns[2:], ".3f")
    title = "Estimated false discoveries of the unadjusted tests"
    return SummaryTable(title, frame.rename_axis("p at most"), formats)


def _top(result: PFAResults) -> SummaryTable:
    names = {"estimate": "estimate", "se": "std err", "t": "t" if result.corrections else "z"}
    if result.df_num > 1:
        fits = sum(max(len(name), 8) for name in result._hypotheses) <= _ROOM
        names = {f"estimate[{name}]": name for name in result._hypotheses if fits} | {"F": "F"}
    names |= {"pvalue": "p", "qvalue": "q", "unadjusted_pvalue": "unadjusted p"}
    frame = result.top(10)[list(names)].rename(columns=names)
    formats = dict.fromkeys("tzF", ".2f") | dict.fromkeys(["p", "q", "unadjusted p"], "p")
    return SummaryTable("Top features, factor-adjusted", frame, formats)


def _notes(result: PFAResults) -> list[str]:
    outcome, left_out = result._outcome, result.left_out
    notes = [aliased_note(getattr(result.model._source, "aliased", []))]
    for reason in left_out.unique():
        notes.append(f"Left out, {reason}: {listing(left_out.index[left_out == reason].tolist())}.")
    if explained := np.count_nonzero(np.isnan(result._p)):
        notes.append(
            f"The factors explain {explained:,} statistics wholly: they have no adjusted p."
        )
    if outcome.balanced:
        regression = outcome.balanced.regression
        if gaps := np.count_nonzero(regression.features.n_missing[result._found.tested]):
            notes.append(f"Features tested on their observed samples only: {gaps:,}.")
        if regression.weighted:
            notes.append(
                f"The groups' noise variances differ by a factor of "
                f"{(regression.weights.max() / regression.weights.min()) ** 2:.2f}. The adjusted "
                "tests weight the samples for that; the unadjusted tests do not."
            )
        if not result.corrections:
            notes.append(
                "The covariance is treated as exact. Unless there are hundreds of samples, "
                "these p-values are too small; the default method corrects them."
            )
    else:
        notes += _known_notes(result)
    return notes + _factor_notes(result)


def _known_notes(result: PFAResults) -> list[str]:
    found, notes = result._found, []
    if found.n_removed is None:
        if 2 * result.n_factors > NEGLIGIBLE_EXCESS * result.n_tests:
            notes.append(
                "These are the published tests, which take the fitted factors as exact. With so "
                "few statistics to a factor their p-values are too small; add method='corrected'."
            )
    elif found.n_removed < result.n_factors:
        notes.append(
            f"The tests remove {found.n_removed} of the {result.n_factors} factors. The rest are "
            "too weak or too local to remove safely, and count only in estimating the FDP."
        )
    if found.n_unadjusted:
        notes.append(
            f"{found.n_unadjusted:,} statistics keep their unadjusted test, since effects may "
            "have clustered on the factors that they share."
        )
    return notes


def _factor_notes(result: PFAResults) -> list[str]:
    notes = []
    if result._outcome.choices.at_limit:
        notes.append("The rule took as many factors as it may. See discoveries_by_factors().")
    squares = result._found.realized.reshape(result.n_factors, result.df_num) ** 2
    if result.n_factors_removed and special.chdtrc(squares.size, squares.sum()) < _BEYOND_CHANCE:
        notes.append(
            f"The contrast moves with the factors (most with factor "
            f"{squares.sum(axis=1).argmax() + 1}) beyond chance. Adjustment removes that shared "
            "shift, whether it is a batch effect or a broad true response."
        )
    if result.null_spread > max(_WIDE, 1 + 3 / np.sqrt(result.n_tests)):
        notes.append(
            "The bulk of the adjusted statistics is wider than null ones would be: either many "
            "features have an effect, or some dependence remains."
        )
    return notes
