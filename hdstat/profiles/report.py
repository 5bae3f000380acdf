"""What the summary of a profile fit says."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.errors import listing
from hdstat.core.summary import SummaryTable
from hdstat.profiles.beam import FreeFreeBeam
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
    """Return the single values at the top."""
    scans, beam = record.scans, record.shape
    found: dict[str, Any] = {}
    if isinstance(beam, FreeFreeBeam):
        sizes = f"length {beam.length:g}, width {beam.width:g}, thickness {beam.thickness:g}"
        found["Free-free beam"] = f"{sizes} {beam.length_unit}"
        found["Units"] = (
            f"position {beam.position_unit}, deflection {beam.deflection_unit}, "
            f"force {beam.force_unit}"
        )
    found["Order of levels"] = f"{scans.ordering}, from {scans.levels[0]} to {scans.levels[-1]}"
    return found | {
        "Levels": len(scans.levels),
        "Profiles": len(scans.profiles),
        "Profiles left out": len(scans.left_out),
        "Positions": len(scans.position),
        "Initial bending": "estimated" if record.baseline else "none",
        "Shifts": len(record.selected),
        "RMSE": record.rmse,
    }


def modulus_row(record: ModulusRecord, alpha: float) -> dict[str, float]:
    """Return the modulus with its standard error and interval; NaN if it is not positive."""
    values = [math.nan] * 4
    if record.slope > 0:
        modulus = 1 / record.slope
        values = [modulus, modulus**2 * record.slope_se, *record.modulus_limits(alpha)]
    return dict(zip(("estimate", "se", "lower", "upper"), values, strict=True))


def modulus_table(record: ModulusRecord, alpha: float) -> SummaryTable:
    """Return the modulus and the slope. Another shape than a beam may have only a slope."""
    beam = record.shape
    label = f"modulus, {beam.modulus_unit}" if isinstance(beam, FreeFreeBeam) else "modulus"
    rows = {label: list(modulus_row(record, alpha).values())} if record.slope > 0 else {}
    slope = [record.slope, record.slope_se, *record.limits(alpha)]
    rows[f"slope of {record.names.force}"] = slope
    columns = ["estimate", "std err", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    return SummaryTable("Modulus = 1 / slope", pd.DataFrame(rows.values(), list(rows), columns))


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
    found, names = [], record.names
    if record.scans.left_out:
        found.append(
            f"Left out for missing points, as ({names.level}, {names.replicate}): "
            f"{_profiles(record.scans.left_out)}."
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
    if average.rival is not None:
        found.append(
            "Shifts may have struck at most steps, so the data cannot separate the shifts from "
            "the modulus. The estimate assumes that they did not. The interval is widened for "
            "the case that they did, and may still be too short."
        )
    if average.overdispersion > 1.2:
        found.append(
            f"Level means are rougher than their replicates explain, by a factor of "
            f"{average.overdispersion:.2f} in variance. The interval allows for that."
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
