"""Simulated bending scans of a nanobelt, after the design of Zhang (2015), section 4.5."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_memory, check_number
from hdstat.core.errors import InputError
from hdstat.core.resampling import generator
from hdstat.profiles.beam import Beam, FreeFreeBeam

_BELT = FreeFreeBeam(length=1250, width=115, thickness=95)


def simulate_profiles(
    *,
    shifts: int | Sequence[int] = 2,
    correlation: str = "independent",
    n_levels: int = 15,
    n_replicates: int = 10,
    n_points: int = 30,
    modulus: float = 100.0,
    shift_scale: float = 4.5,
    shift_shape: str = "beam",
    initial_sd: float = 0.0,
    roughness_sd: float = 0.0,
    beam: Beam = _BELT,
    gap_share: float = 0.0,
    n_spikes: int = 0,
    grid_offset: float = 0.0,
    seed: int = 0,
) -> pd.DataFrame:
    """Simulate repeated scans of ``hd.FreeFreeBeam(length=1250, width=115, thickness=95)``.

    The forces are 78 nN, 92 nN and then steps of 13 nN. The variances of level, profile and point
    are 0.2, 0.1 and 0.3 nm². The belt's dimensions are our choice, not a measured specimen's.

    Parameters
    ----------
    shifts : int or list of int
        The number of shifts, which are placed at random, or a list of their positions. A shift at
        position h moves every force level after the h-th.
    correlation : {"independent", "ar1", "gaussian"}
        Along a profile: none; 0.5 per grid step; or ``exp(-0.7 steps²)``, with each level's point
        variance drawn from 0.15 to 0.35.
    n_levels, n_replicates, n_points : int
        The points are evenly spaced over the span.
    modulus : float
        In GPa.
    shift_scale : float
        A shift is as deep as the bending under this many times 3 to 13 nN, plus noise of 0.1 nm.
        The dissertation states 1, but its tables correspond to 4.5.
    shift_shape : {"beam", "dent"}
        The beam's own shape, as published, or a local dent at a random place.
    initial_sd : float
        The roughness in nm of the specimen, which all scans share.
    roughness_sd : float
        Roughness in nm that only the scans of one level share. The model has no term for it.
    beam : FreeFreeBeam or ClampedBeam
        Another specimen, in nm and nN.
    gap_share : float
        The share of readings that are NaN.
    n_spikes : int
        The readings in each scan that are off by 5 to 15 nm, either way.
    grid_offset : float
        Each scan's grid is displaced by up to this many steps, either way.
    seed : int

    Returns
    -------
    DataFrame
        The columns level, force (nN), replicate, x (nm) and deflection (nm). Its ``attrs`` hold
        the true `modulus` and `shifts`.

    Examples
    --------
    >>> import hdstat as hd
    >>> scans = hd.datasets.simulate_profiles(shifts=[4], n_points=161)
    >>> len(scans), scans.attrs
    (24150, {'modulus': 100.0, 'shifts': [4]})
    """
    check_choice("correlation", correlation, ("independent", "ar1", "gaussian"))
    check_choice("shift_shape", shift_shape, ("beam", "dent"))
    size = (
        check_count("n_levels", n_levels, 2),
        check_count("n_replicates", n_replicates),
        check_count("n_points", n_points, 3),
    )
    floats = 12.0 * n_levels * n_replicates * n_points
    floats += 3.0 * n_points**2 * (correlation != "independent")
    check_memory(floats, "The simulation", "Ask for fewer levels, replicates or points.")
    rng, x = generator(seed), beam.start + np.linspace(0, beam.span, n_points)
    force = np.r_[78.0, 92.0 + 13 * np.arange(n_levels - 1)]
    per_force = beam(x) / check_number("modulus", modulus, 0, strict=True)

    initial = rng.normal(0, check_number("initial_sd", initial_sd, 0), n_points)
    steps = _steps(shifts, n_levels, rng)
    loads = check_number("shift_scale", shift_scale) * rng.uniform(3, 13, len(steps))
    jumps = np.zeros((n_levels, n_points))
    for step, load in zip(steps, loads, strict=True):
        form = per_force
        if shift_shape == "dent":
            offset = (x - beam.start) / beam.span - rng.uniform(0.1, 0.9)
            form = per_force.min() * np.exp(-(offset**2) / (2 * 0.08**2))
        jumps[step] = rng.normal(load * form, 0.1)
    curves = np.outer(force, per_force) + initial + jumps.cumsum(axis=0)

    scans = curves[:, None] + _noise(correlation, size, rng)
    scans += rng.normal(0, check_number("roughness_sd", roughness_sd, 0), (n_levels, 1, n_points))
    level, replicate, _ = (index.ravel() for index in np.indices(size))
    places = np.broadcast_to(x, size)
    if check_number("grid_offset", grid_offset, 0, 1):
        from scipy.interpolate import CubicSpline  # slow to import

        places = x + rng.uniform(-grid_offset, grid_offset, (*size[:2], 1)) * (x[1] - x[0])
        for k, curve in enumerate(curves):
            scans[k] += CubicSpline(x, curve)(places[k]) - curve
    hit = rng.random(size).argsort() < check_count("n_spikes", n_spikes, 0, n_points)
    scans[hit] += rng.uniform(5, 15, hit.sum()) * rng.choice([-1, 1], hit.sum())
    scans[rng.random(size) < check_number("gap_share", gap_share, 0, 1)] = np.nan
    columns = {"level": level + 1, "force": force[level], "replicate": replicate + 1}
    columns["x"] = places.ravel()
    frame = pd.DataFrame(columns | {"deflection": scans.ravel()})
    frame.attrs = {"modulus": float(modulus), "shifts": steps}
    return frame


def _steps(shifts: Any, n_levels: int, rng: np.random.Generator) -> list[int]:
    if not pd.api.types.is_list_like(shifts):
        count = check_count("shifts", shifts, 0, n_levels - 1)
        return sorted((1 + rng.choice(n_levels - 1, count, replace=False)).tolist())
    steps = sorted(check_count("Each of shifts", step, 1, n_levels - 1) for step in shifts)
    if len(set(steps)) < len(steps):
        raise InputError(f"shifts must not repeat a step, but it is {steps}.")
    return steps


def _noise(correlation: str, size: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """Draw the point, level and profile errors."""
    n_levels, n_replicates, n_points = size
    variance = rng.uniform(0.15, 0.35, (n_levels, 1, 1)) if correlation == "gaussian" else 0.3
    errors = rng.normal(0, np.sqrt(variance), size)
    if correlation != "independent":
        steps = np.abs(np.arange(n_points) - np.arange(n_points)[:, None])
        matrix = 0.5**steps if correlation == "ar1" else np.exp(-0.7 * steps**2)
        errors = errors @ np.linalg.cholesky(matrix, upper=True)
    errors += rng.normal(0, np.sqrt(0.2), (n_levels, 1, 1))
    return errors + rng.normal(0, np.sqrt(0.1), (n_levels, n_replicates, 1))
