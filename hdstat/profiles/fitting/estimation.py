"""Choose the covariance, deal with the shifts, and estimate the curves that go with them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from hdstat.core.errors import InputError
from hdstat.core.progress import progress
from hdstat.core.resampling import generator
from hdstat.profiles.beam import Beam
from hdstat.profiles.fitting.averaging import Average, average
from hdstat.profiles.fitting.covariance import KINDS, Covariance
from hdstat.profiles.fitting.heights import add_height_shifts, is_flat, with_heights
from hdstat.profiles.fitting.lattice import Point
from hdstat.profiles.fitting.likelihood import Curves, Likelihood, Noise, ShiftFit
from hdstat.profiles.fitting.mixture import Mixture
from hdstat.profiles.fitting.segments import Cuts, identified, smoother
from hdstat.profiles.fitting.selection import Move, exhaustive, gfoba, penalty
from hdstat.profiles.fitting.shape import ShapeTest

Baseline = bool | Literal["select"]


class ShiftOptions(NamedTuple):
    """The checked arguments of a fit. `cuts` are the given shifts, if `method` is "given"."""

    method: str
    cuts: Cuts
    criterion: str
    baseline: Baseline
    seed: int
    max_iter: int


@dataclass(frozen=True)
class ProfileEstimate:
    """A finished fit.

    Attributes
    ----------
    mixture : Mixture
        The slope.
    fit : ShiftFit
        The maximum likelihood for the selected shifts.
    adjustments : ndarray
        What each level adds to its theoretical curve.
    noise_theta : tuple
        The correlation's parameters, estimated from the scatter among replicates alone.
    compared : dict
        The `Noise` of each covariance that was tried, by title.
    """

    mixture: Mixture
    fit: ShiftFit
    adjustments: np.ndarray
    covariance: Covariance
    noise_theta: Point
    compared: dict[str, Noise]
    average: Average | None
    trace: list[Move]
    depth_dispersion: float


def fixed_and_free(baseline: Baseline, n_levels: int) -> tuple[Cuts, range]:
    """Return the cuts that are always in, and those that a search may add."""
    return (0,) * (baseline is True), range(baseline != "select", n_levels)


def compare_noise(
    curves: Curves, position: np.ndarray, correlation: str, nugget: bool | None, max_iter: int
) -> list[Likelihood]:
    """Return the likelihood under each covariance that is a candidate."""

    def build(kind: str, with_nugget: bool = False) -> Likelihood:
        return Likelihood(curves, Covariance(kind, position, with_nugget), max_iter)

    kinds = KINDS if correlation == "auto" else (correlation,)
    tried = [build(kind, bool(nugget) and kind == "gaussian") for kind in kinds]
    # Even a little white noise keeps the estimated range below its limit, so a nugget is also tried
    # when the range is merely near that limit.
    near_limit = tried[-1].covariance.needs_nugget(tried[-1].rough_noise.theta, margin=0.5)
    if nugget is None and (correlation == "auto" or near_limit):
        tried.append(build("gaussian", True))
    return tried


def best_noise(tried: list[Likelihood]) -> Likelihood:
    """Return the candidate with the lowest BIC for the scatter among replicates."""
    return min(progress(tried, "Correlations", len(tried)), key=lambda each: each.rough_noise.bic)


def estimate(
    tried: list[Likelihood],
    shape: ShapeTest,
    position: np.ndarray,
    nugget: bool | None,
    options: ShiftOptions,
) -> ProfileEstimate:
    """Fit the model. If `nugget` is None, a Gaussian correlation gets one where it needs one."""
    likelihood = best_noise(tried)
    curves, covariance = likelihood.curves, likelihood.covariance
    if shape.edge_se is not None:
        curves = curves._replace(theory=shape.theory)
        likelihood = Likelihood(curves, covariance, options.max_iter)
    while True:
        outcome, moves, fit = _handle_shifts(likelihood, shape, options)
        covariance, noise = likelihood.covariance, likelihood.noise
        if nugget is not None or not any(map(covariance.needs_nugget, (noise.theta, fit.theta))):
            break
        likelihood = Likelihood(curves, Covariance("gaussian", position, True), options.max_iter)
        tried = [*tried, likelihood]
    mixture = Mixture.single(fit.cuts, len(curves.force), fit.slope, fit.slope_variance)
    mixture = outcome.mixture if outcome else mixture
    return ProfileEstimate(
        mixture,
        fit,
        _adjustments(likelihood, fit, mixture),
        covariance,
        noise.theta,
        {each.covariance.title: each.rough_noise for each in tried},
        outcome,
        moves,
        likelihood.depth_dispersion,
    )


def _handle_shifts(
    likelihood: Likelihood, shape: ShapeTest, options: ShiftOptions
) -> tuple[Average | None, list[Move], ShiftFit]:
    curves, cost = likelihood.curves, penalty(options.criterion, likelihood.curves.values.size)
    fixed, free = fixed_and_free(options.baseline, len(curves.force))
    if options.method == "given":
        return None, [], likelihood.fit(fixed + options.cuts)
    search = likelihood
    # A wrong shape leaves an error that grows with the force, and would be mistaken for shifts.
    if shape.suspect:
        means = curves.means - shape.leftovers
        without = curves._replace(values=curves.values - shape.leftovers[search.level], means=means)
        search = Likelihood(without, likelihood.covariance, options.max_iter)
    if options.method == "average":
        outcome = _average(search, bool(fixed), options.seed)
        fit = _fit_likely_cuts(likelihood, outcome.mixture)
        # A beam's scans are often zeroed one by one, so their mean heights are never used.
        if is_flat(curves.theory) and not isinstance(shape.shape, Beam):
            found = likelihood.statistics(fit.theta)
            x, noise = found.theory[0] * curves.force, _offset_noise(curves, fit)
            mixture = add_height_shifts(outcome.mixture, curves.force)
            mixture = with_heights(mixture, x, found.offsets, noise, fit.q * fit.level)
            outcome = replace(outcome, mixture=mixture, heights=True)
            fit = _fit_likely_cuts(likelihood, mixture)
        return outcome, [], fit
    if options.method == "gfoba":
        fit, moves = gfoba(search, fixed, free, cost)
    else:
        baselines = (True, False) if options.baseline == "select" else (bool(fixed),)
        fit, moves = exhaustive(search, baselines, cost)
    return None, moves, likelihood.fit(fit.cuts)


def _average(likelihood: Likelihood, baseline: bool, seed: int) -> Average:
    shapes = likelihood.statistics(likelihood.noise.theta).shapes
    n_points = len(likelihood.curves.theory)
    noise, depth = likelihood.mean_variances(likelihood.noise.theta), likelihood.depth_dispersion
    outcome = average(shapes, noise, n_points, baseline, generator(seed), depth=depth)
    if not len(outcome.mixture.weights):
        raise InputError(
            "The modulus is not identified: the curves shift at every change of force, and a "
            "shift cannot be told from bending. Measure at more forces."
        )
    return outcome


def _fit_likely_cuts(likelihood: Likelihood, mixture: Mixture) -> ShiftFit:
    """Fit the cuts whose probability is over a half, or else the likeliest identified set."""
    cuts = tuple(np.flatnonzero(mixture.probabilities > 0.5).tolist())
    if not identified(cuts, likelihood.curves.force):
        cuts = tuple(np.flatnonzero(mixture.sets[mixture.weights.argmax()]).tolist())
    return likelihood.fit(cuts)


def _offset_noise(curves: Curves, fit: ShiftFit) -> np.ndarray:
    """Return the variance of each level's mean offset, apart from the level effect."""
    return (fit.q * fit.profile + fit.point) / curves.counts


def _adjustments(likelihood: Likelihood, fit: ShiftFit, mixture: Mixture) -> np.ndarray:
    """Estimate the segments' curves by generalised least squares, and average over the sets."""
    _, means, counts, force, theory, _ = likelihood.curves

    def smooth(values: np.ndarray, unit: np.ndarray, weights: np.ndarray) -> np.ndarray:
        bent = smoother(mixture.sets, mixture.weights * mixture.slopes, weights) @ force
        return smoother(mixture.sets, mixture.weights, weights) @ values - np.outer(bent, unit)

    shape_weights = counts / fit.point
    offset_weights = 1 / (fit.q * fit.level + _offset_noise(likelihood.curves, fit))
    # Level effects disturb a curve's height but not its shape, so heights have other weights.
    found = likelihood.statistics(fit.theta)
    offsets = found.offsets[:, None], found.theory[:1]
    lift = smooth(*offsets, offset_weights) - smooth(*offsets, shape_weights)
    return smooth(means, theory, shape_weights) + lift / np.sqrt(fit.q)
