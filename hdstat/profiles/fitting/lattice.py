"""Newton's method in one or two dimensions, on a lattice.

The costly part of the likelihood depends on the correlation but not on the shifts. Searches for
different shifts that visit only lattice points can therefore share it through a cache. With
`solvers.newton`, which leaves the lattice, a selection by GFoBa took twice as long.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Point = tuple[float, ...]

COARSE, FINE = 2.0**-5, 2.0**-11
_LONGEST_MOVE = 1.5
_MOST_MOVES = 100


class Minimum(NamedTuple):
    """Where a search ended, and the value that its last quadratic predicts there."""

    point: Point
    value: float
    converged: bool


def descend(
    function: Callable[[Point], float], start: Point, bounds: np.ndarray, step: float, gain: float
) -> Minimum:
    """Minimise until a move would lower the value by under `gain`. `bounds` lie on the lattice."""
    if not start:
        return Minimum(start, function(start), True)
    low, high = bounds.T

    def at(point: np.ndarray) -> float:
        return function(tuple(point.tolist()))

    here = _snap(np.array(start), step)
    value = at(here)
    for _ in range(_MOST_MOVES):
        centre = np.clip(here, low + step, high - step)
        slope, curvature = _derivatives(at, centre, step)
        slope += curvature @ (here - centre)
        move = _newton_move(slope, curvature, low - here, high - here)
        drop = -(slope + curvature @ move / 2) @ move
        better = _backtrack(at, here, value, move, step) if drop > gain else None
        if better is None:
            # The quadratic is good only near the points that it was fitted to.
            if drop > 0 and np.abs(move).max() <= 4 * step:
                here, value = here + move, value - drop
            return Minimum(tuple(here.tolist()), value, True)
        here, value = better
    return Minimum(tuple(here.tolist()), value, False)


def _snap(point: np.ndarray, step: float) -> np.ndarray:
    return np.rint(point / step) * step


def _derivatives(
    at: Callable[[np.ndarray], float], centre: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    axes, middle = step * np.eye(len(centre)), at(centre)
    up, down = np.array([(at(centre + axis), at(centre - axis)) for axis in axes]).T - middle
    curvature = np.diag(up + down)
    if len(centre) == 2:
        diagonal = at(centre + step) + at(centre - step) - 2 * middle
        curvature[0, 1] = curvature[1, 0] = (diagonal - curvature.trace()) / 2
    return (up - down) / (2 * step), curvature / step**2


def _newton_move(
    slope: np.ndarray, curvature: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    sizes, axes = np.linalg.eigh(curvature)
    along = axes.T @ slope
    # Absolute curvatures keep the move downhill, and the floor keeps it short.
    sizes = np.maximum(np.abs(sizes), np.abs(along) / _LONGEST_MOVE) + 1e-12
    move = -axes @ (along / sizes)
    inside = np.clip(move, low, high)
    held = inside != move
    if len(move) == 2 and held.any():  # the move met a bound, so minimise along each bound
        convex = (axes * sizes) @ axes.T
        options = np.tile(inside, (2, 1))
        for free in (0, 1):
            pull = slope[free] + convex[0, 1] * inside[1 - free]
            options[free, free] = np.clip(-pull / convex[free, free], low[free], high[free])
        return min(options, key=lambda option: (slope + convex @ option / 2) @ option)
    return inside


def _backtrack(
    at: Callable[[np.ndarray], float], here: np.ndarray, value: float, move: np.ndarray, step: float
) -> tuple[np.ndarray, float] | None:
    while ((trial := _snap(here + move, step)) != here).any():
        if (found := at(trial)) < value:
            return trial, found
        move = move / 2
    return None
