"""What the summary of a profile fit says."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.errors import listing
from hdstat.core.summary import SummaryTable
from hdstat.profiles.beam import FreeFreeBeam

if TYPE_CHECKING:
    from hdstat.profiles.modulus import ModulusResults
    from hdstat.profiles.results import ProfileResults

LEAST_SQUARES = (
    "This least-squares interval ignores the level effects, the correlation and any selection of "
    "shifts, so it is too short. Report the interval of fit()."
)
_WORTH_SHOWING = 0.2


def title(result: ModulusResults) -> str:
    """Name the method."""
    method = "average over sets of shifts" if result.method == "average" else result.method
    return f"Replicated profiles: {method}"


def facts(result: ModulusResults) -> dict[str, Any]:
    """Return the single values at the top."""
    scans, beam = result._scans, result.model.shape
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
        "Initial bending": "estimated" if result.baseline else "none",
        "Shifts": len(result.shifts),
        "RMSE": result.rmse,
    }


def modulus_row(result: ModulusResults, alpha: float) -> dict[str, float]:
    """Return the modulus with its standard error and interval; NaN if it is not positive."""
    values = [math.nan] * 4
    if result._beta[0] > 0:
        values = [result.modulus, result.modulus_se, *result.modulus_conf_int(alpha)]
    return dict(zip(("estimate", "se", "lower", "upper"), values, strict=True))


def modulus_table(result: ModulusResults, alpha: float) -> SummaryTable:
    """Return the modulus and the slope. Another shape than a beam may have only a slope."""
    beam = result.model.shape
    label = f"modulus, {beam.modulus_unit}" if isinstance(beam, FreeFreeBeam) else "modulus"
    rows = {label: list(modulus_row(result, alpha).values())} if result._beta[0] > 0 else {}
    slope = [result._beta[0], result.bse.iloc[0], *result._limits(alpha)]
    rows[f"slope of {result.model._names.force}"] = slope
    columns = ["estimate", "std err", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    return SummaryTable("Modulus = 1 / slope", pd.DataFrame(rows.values(), list(rows), columns))


def shift_table(result: ModulusResults) -> list[SummaryTable]:
    """Return the shifts that are selected or fairly probable, if there are any."""
    scans, probability = result._scans, result._mixture.probabilities[1:]
    shown = np.flatnonzero(probability > _WORTH_SHOWING)
    curves = np.diff(result._adjustments, axis=0)[shown]
    columns = {
        "after level": [str(scans.levels[k]) for k in shown],
        "from force": scans.force[shown],
        "to force": scans.force[shown + 1],
        # A curve's height is mostly level effects, so only its shape counts.
        "sd of curve": curves.std(axis=1),
    }
    heading = "Shifts"
    if result.method == "average":
        columns["probability"] = probability[shown]
        heading += f" with a probability over {_WORTH_SHOWING}; those over 0.5 count as selected"
    frame = pd.DataFrame(columns, pd.Index(scans.numbers[shown], name="shift"))
    return [SummaryTable(heading, frame, {"probability": ".2f"})] if len(shown) else []


def noise_tables(result: ProfileResults) -> list[SummaryTable]:
    """Return the variances, and the comparison of correlations if there was one."""
    variances = result.variance_components
    if result.correlation == "gaussian":
        each = result.point_variances
        variances = variances.rename({"point": "point, mean of levels"})
        variances["point, least"], variances["point, greatest"] = each.min(), each.max()
    frame = pd.DataFrame({"estimate": variances, "std dev": np.sqrt(variances)})
    for name, value in result.correlation_params.items():
        label = name if name == "nugget" else f"{name}, per step of {result.grid_step:.4g}"
        frame.loc[label] = value, math.nan
    tables = [SummaryTable("Variances and correlation", frame)]
    if result.model.correlation == "auto":
        compared = result.correlation_table.rename_axis(None)
        compared["chosen"] = np.where(compared["chosen"], "yes", "")
        heading = "Correlations, compared on the scatter among replicates"
        tables.append(SummaryTable(heading, compared, {"llf": ".1f", "bic": ".1f"}))
    return tables


def _profiles(labels: list[tuple[Any, Any]]) -> str:
    """List profiles, with times as text."""
    plain = [tuple(v if isinstance(v, int | float) else str(v) for v in pair) for pair in labels]
    return listing(plain, 12)


def data_notes(result: ModulusResults, alpha: float) -> list[str]:
    """Return the remarks that apply to any method."""
    found, names = [], result.model._names
    if result.left_out:
        found.append(
            f"Left out for missing points, as ({names.level}, {names.replicate}): "
            f"{_profiles(result.left_out)}."
        )
    lower, upper = result._limits(alpha)
    if lower <= 0 <= upper:
        found.append("The slope may be zero, so the data set no upper limit to the modulus.")
    return found


def model_notes(result: ProfileResults) -> list[str]:
    """Return the remarks on outliers, on the shifts and on the variances."""
    found, names = [], result.model._names
    if result.outliers:
        found.append(
            f"Outlying profiles, still in the fit, as ({names.level}, {names.replicate}): "
            f"{_profiles(result.outliers)}."
        )
    depth, averaged = result.depth_dispersion, result.method == "average"
    if depth > 1 or (depth < 1 and averaged):
        verdict = "allows for that" if averaged else "does not allow for that; that of fit() does"
        found.append(
            f"The depth of bending varies among replicates {depth:.2g} times as much, in variance, "
            f"as the point noise explains. The interval {verdict}."
        )
    return found + _shift_notes(result) + _variance_notes(result)


def _shift_notes(result: ProfileResults) -> list[str]:
    average = result._estimate.average
    if average is None:
        if result._options.method == "given":
            return []
        return [
            "The standard error and the interval ignore the selection of shifts, and can be far "
            "too small. shifts='average' allows for it."
        ]
    found = []
    if not result.separable:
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
        found.append(f"The sets of shifts were sampled, with seed {result._options.seed}.")
    return [*found, "The likelihood and the variances are those of the selected shifts."]


def _variance_notes(result: ProfileResults) -> list[str]:
    covariance, fit, model = result._estimate.covariance, result._estimate.fit, result.model
    found = [
        f"Maximum likelihood understates variances, above all the level's: it rests on about "
        f"{len(fit.point) - len(fit.cuts)} degrees of freedom but is divided by {len(fit.point)}."
    ]
    found += [
        f"The {name} variance is estimated as zero."
        for name, value in result.variance_components.items()
        if value == 0
    ]
    if covariance.nugget and model.nugget is None and model.correlation == "gaussian":
        found.append("The correlation was nearly singular, so it was refitted with a nugget.")
    if covariance.needs_nugget(fit.theta):
        found.append("lambda stopped where the correlation becomes singular; use nugget=True.")
    elif covariance.at_limit(fit.theta):
        found.append("A parameter of the correlation is estimated at its limit.")
    return found
