"""What the summary of a profile fit says."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.errors import listing
from hdstat.core.summary import SummaryTable, format_pvalue
from hdstat.profiles.beam import Beam
from hdstat.profiles.record import ModulusRecord, ProfileRecord

LEAST_SQUARES = (
    "This least-squares interval ignores the level effects, the correlation and any selection of "
    "shifts, so it is too short. Report the interval of fit()."
)
_WORTH_SHOWING = 0.2


def title(record: ModulusRecord) -> str:
    """Name the method."""
    method = "average over sets of shifts" if record.method == "average" else record.method
    return f"Replicated profiles: {method}"


def facts(record: ModulusRecord) -> dict[str, Any]:
    """Return the single values at the top of the summary."""
    scans, beam = record.scans, record.shape
    found: dict[str, Any] = {}
    test = record.shape_test
    if isinstance(beam, Beam):
        sizes = ", ".join(f"{name} {size:.5g}" for name, size in beam.dimensions.items())
        found[beam.title] = f"{sizes} {beam.length_unit}"
        if test.edge_se is not None:
            found["Fitted edges"] = (
                f"start {beam.start:.4g} (std err {test.edge_se[0]:.2g}) {beam.position_unit}, "
                f"length {beam.length:.4g} ({test.edge_se[1]:.2g}) {beam.length_unit}"
            )
        found["Units"] = (
            f"position {beam.position_unit}, deflection {beam.deflection_unit}, "
            f"force {beam.force_unit}"
        )
    found["Order of levels"] = f"{scans.ordering}, from {scans.levels[0]} to {scans.levels[-1]}"
    if test.df > 0:
        found["Test of the shape"] = (
            f"F = {test.statistic / test.df:.2f}, p-value {format_pvalue(test.pvalue)}"
        )
    return found | {
        "Levels": len(scans.levels),
        "Profiles": len(scans.profiles),
        "Profiles left out": len(scans.left_out),
        "Spikes left out": int(scans.spikes.sum()),
        "Positions": len(scans.position),
        "Initial bending": "estimated" if record.baseline else "none",
        "Shifts": len(record.selected),
        "RMSE": record.rmse,
    }


def modulus_row(record: ModulusRecord, alpha: float, exact: bool = False) -> dict[str, float]:
    """Return the modulus with its standard error and interval; NaN if there is no valid one."""
    values = [math.nan] * 4
    if record.has_modulus:
        values = [1 / record.slope, record.modulus_se(exact), *record.modulus_limits(alpha, exact)]
    return dict(zip(("estimate", "se", "lower", "upper"), values, strict=True))


def budget(record: ModulusRecord) -> pd.DataFrame:
    """Return `ModulusResults.uncertainty_budget`."""
    rows = {"scans and shifts": (record.slope_se / record.slope, -1)} | record.outside_errors
    table = pd.DataFrame(rows.values(), pd.Index(rows, name="source"), ["relative_se", "exponent"])
    table["contribution"] = table["relative_se"] * table["exponent"].abs()
    return table.assign(share=table["contribution"] ** 2 / (table["contribution"] ** 2).sum())


def modulus_tables(record: ModulusRecord, alpha: float) -> list[SummaryTable]:
    """Return the modulus, the slope and any budget. A user's shape may have only a slope."""
    if record.shape_test.wrong_beam:
        return []
    beam, rows = record.shape, {}
    combined = record.has_modulus and any(error for error, _ in record.outside_errors.values())
    if combined:
        rows["modulus, all errors combined"] = modulus_row(record, alpha).values()
    if record.has_modulus:
        label = "modulus, for exact dimensions" if isinstance(beam, Beam) else "modulus"
        rows[label] = modulus_row(record, alpha, exact=True).values()
    slope = [record.slope, record.slope_se, *record.limits(alpha)]
    frame = pd.DataFrame(
        [*map(list, rows.values()), slope],
        [*rows, f"slope of {record.names.force}"],
        ["estimate", "std err", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"],
    )
    unit = f" in {beam.modulus_unit}" if isinstance(beam, Beam) else ""
    tables = [SummaryTable(f"Modulus{unit} = 1 / slope", frame)]
    if combined:
        parts = budget(record).rename(columns={"relative_se": "relative std err"}).rename_axis(None)
        formats = {"relative std err": ".1%", "contribution": ".1%", "share": ".0%"}
        tables.append(SummaryTable("Uncertainty budget of the modulus", parts, formats))
    return tables


def shift_table(record: ModulusRecord) -> list[SummaryTable]:
    """Return the shifts that are selected or fairly probable, if there are any."""
    scans, probability = record.scans, record.mixture.probabilities[1:]
    shown = np.flatnonzero(probability > _WORTH_SHOWING)
    curves = np.diff(record.adjustments, axis=0)[shown]
    columns = {
        "after level": [str(scans.levels[k]) for k in shown],
        "from force": scans.force[shown],
        "to force": scans.force[shown + 1],
        # A curve's height is mostly level effects, so only its shape counts.
        "sd of curve": curves.std(axis=1),
    }
    heading = "Shifts"
    if record.method == "average":
        columns["probability"] = probability[shown]
        heading += f" with a probability over {_WORTH_SHOWING}; those over 0.5 count as selected"
    frame = pd.DataFrame(columns, pd.Index(scans.numbers[shown], name="shift"))
    return [SummaryTable(heading, frame, {"probability": ".2f"})] if len(shown) else []


def variances(record: ProfileRecord) -> pd.Series:
    """Return the variances of level, profile and point."""
    fit = record.estimate.fit
    values = {"level": fit.level, "profile": fit.profile, "point": fit.point.mean()}
    return pd.Series(values, name="variance")


def correlations(record: ProfileRecord) -> pd.DataFrame:
    """Return the comparison of the correlations that were tried."""
    compared = record.estimate.compared
    rows = [(noise.n_params, noise.llf, noise.bic) for noise in compared.values()]
    index = pd.Index(list(compared), name="correlation")
    table = pd.DataFrame(rows, index, ["n_params", "llf", "bic"])
    return table.assign(chosen=index == record.estimate.covariance.title)


def noise_tables(record: ProfileRecord) -> list[SummaryTable]:
    """Return the variances, and the comparison of correlations if there was one."""
    fit, covariance = record.estimate.fit, record.estimate.covariance
    parts = variances(record)
    if covariance.kind == "gaussian":
        parts = parts.rename({"point": "point, mean of levels"})
        parts["point, least"], parts["point, greatest"] = fit.point.min(), fit.point.max()
    frame = pd.DataFrame({"estimate": parts, "std dev": np.sqrt(parts)})
    for name, value in covariance.describe(fit.theta).items():
        label = name if name == "nugget" else f"{name}, per step of {covariance.step:.4g}"
        frame.loc[label] = value, math.nan
    tables = [SummaryTable("Variances and correlation", frame)]
    if record.correlation == "auto":
        compared = correlations(record).rename_axis(None)
        compared["chosen"] = np.where(compared["chosen"], "yes", "")
        heading = "Correlations, compared on the scatter among replicates"
        tables.append(SummaryTable(heading, compared, {"llf": ".1f", "bic": ".1f"}))
    return tables


def _profiles(labels: list[tuple[Any, Any]]) -> str:
    """List profiles, with times as text."""
    plain = [tuple(v if isinstance(v, int | float) else str(v) for v in pair) for pair in labels]
    return listing(plain, 12)


def data_notes(record: ModulusRecord, alpha: float) -> list[str]:
    """Return the remarks that apply to any method."""
    names, scans = record.names, record.scans
    found = [record.misfit_message] if record.shape_test.misfit else []
    exact = [name for name, (error, _) in record.outside_errors.items() if not error]
    if exact and record.has_modulus:
        last = "diameter is 4%" if "diameter" in record.outside_errors else "thickness is 3%"
        found.append(
            f"Taken as exact: {', '.join(exact)}. An error of 1% in the {last} in the modulus; "
            "give the beam standard errors, as in length_se=, to allow for them."
        )
    if scans.left_out:
        found.append(
            f"Left out for lacking most positions, as ({names.level}, {names.replicate}): "
            f"{_profiles(scans.left_out)}."
        )
    if scans.aligned:
        found.append("Grids differ between scans, so readings were moved along their level's mean.")
    if gaps := scans.values.size - len(scans.cells):
        found.append(
            f"Gaps and spikes make up {gaps / scans.values.size:.1%} of the grid. They were filled "
            "from the level's other scans, and the errors allow for that."
        )
    lower, upper = record.limits(alpha)
    if lower <= 0 <= upper:
        found.append("The slope may be zero, so the data set no upper limit to the modulus.")
    return found


def model_notes(record: ProfileRecord) -> list[str]:
    """Return the remarks on outliers, on the shifts and on the variances."""
    found, names = [], record.names
    if outliers := [record.scans.profiles[p] for p in record.flagged]:
        found.append(
            f"Outlying profiles, still in the fit, as ({names.level}, {names.replicate}): "
            f"{_profiles(outliers)}."
        )
    depth, averaged = record.estimate.depth_dispersion, record.method == "average"
    if depth > 1 or (depth < 1 and averaged):
        verdict = "allows for that" if averaged else "does not allow for that; that of fit() does"
        found.append(
            f"The depth of bending varies among replicates {depth:.2g} times as much, in variance, "
            f"as the point noise explains. The interval {verdict}."
        )
    return found + _shift_notes(record) + _variance_notes(record)


def _shift_notes(record: ProfileRecord) -> list[str]:
    average = record.estimate.average
    if average is None:
        if record.options.method == "given":
            return []
        return [
            "The standard error and the interval ignore the selection of shifts, and can be far "
            "too small. shifts='average' allows for it."
        ]
    found = []
    if not record.separable:
        found.append(
            "Shifts seem to have struck at most steps, so the data can hardly separate them from "
            "the modulus, which rests on the few other steps."
        )
    if average.force_error > 0.015:
        found.append(
            f"The levels' forces seem to have errors of about {average.force_error:.0%}. The "
            "interval allows for that."
        )
    if average.overdispersion > 1.2:
        found.append(
            f"Level means are rougher than their replicates explain, by a factor of "
            f"{average.overdispersion:.2f} in variance. The interval allows for that."
        )
    if average.heights:
        found.append(
            "The shape is nearly flat, so the slope rests on the profiles' heights too. A small "
            "shift in the heights can be taken for noise; if you know of one, name it in fit()."
        )
    if average.sampled:
        found.append(f"The sets of shifts were sampled, with seed {record.options.seed}.")
    return [*found, "The likelihood and the variances are those of the selected shifts."]


def _variance_notes(record: ProfileRecord) -> list[str]:
    covariance, fit = record.estimate.covariance, record.estimate.fit
    found = [
        f"Maximum likelihood understates variances, above all the level's: it rests on about "
        f"{len(fit.point) - len(fit.cuts)} degrees of freedom but is divided by {len(fit.point)}."
    ]
    found += [
        f"The {name} variance is estimated as zero."
        for name, value in variances(record).items()
        if value == 0
    ]
    if covariance.nugget and record.nugget is None and record.correlation == "gaussian":
        found.append("The correlation was nearly singular, so it was refitted with a nugget.")
    if covariance.needs_nugget(fit.theta):
        found.append("lambda stopped where the correlation becomes singular; use nugget=True.")
    elif covariance.at_limit(fit.theta):
        found.append("A parameter of the correlation is estimated at its limit.")
    return found
