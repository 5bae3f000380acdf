"""From rows in any order to one matrix of complete profiles on a shared grid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hdstat.core.data.labels import Factor, dense_codes
from hdstat.core.errors import InputError
from hdstat.profiles.ordering import measured_order

# Positions that differ by under this share of the shortest step differ by rounding.
_ROUNDING = 0.02


class Names(NamedTuple):
    """What the user calls the inputs."""

    response: str
    force: str
    position: str
    level: str
    replicate: str


@dataclass(frozen=True)
class Scans:
    """Complete profiles, sorted by level in the order measured.

    Attributes
    ----------
    values : ndarray
        A row for each profile, a column for each position.
    position : ndarray
    force, counts : ndarray
        Each level's force and number of profiles.
    levels : list
        The levels' labels.
    numbers : ndarray
        Each level's rank, from 1, among all the data's levels, even those with no complete profile.
    profiles, left_out : list
        The (level, replicate) labels of the complete and of the incomplete profiles.
    used : ndarray of bool
        Which of the design's rows are in `values`.
    cells : ndarray
        Where each of those rows is in the flattened `values`.
    ordering : str
        The rule that ordered the levels.
    """

    values: np.ndarray
    position: np.ndarray
    force: np.ndarray
    counts: np.ndarray
    levels: list[Any]
    numbers: np.ndarray
    profiles: list[tuple[Any, Any]]
    left_out: list[tuple[Any, Any]]
    used: np.ndarray
    cells: np.ndarray
    ordering: str

    @cached_property
    def level(self) -> np.ndarray:
        """Each profile's level, from 0."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def means(self) -> np.ndarray:
        """Each level's mean profile."""
        starts = np.cumsum(self.counts) - self.counts
        return np.add.reduceat(self.values, starts) / self.counts[:, None]


def arrange(
    y: np.ndarray,
    force: np.ndarray,
    position: np.ndarray,
    level: Factor,
    replicate: Factor,
    complete: np.ndarray,
    order: Any,
    names: Names,
) -> Scans:
    """Build `Scans`. The two factors cover all the user's rows, and the arrays the `complete`."""
    forces = _level_forces(force, level[complete], names)
    ranked, rule = measured_order(level, forces, order, names.level)
    rank = np.argsort(ranked)
    labelled = (level.codes >= 0) & (replicate.codes >= 0)
    width = len(replicate.levels)
    profile, keys = dense_codes((rank[level.codes] * width + replicate.codes)[labelled])
    profile, owner = profile[complete[labelled]], keys // width
    labels = [
        (level.levels[k], replicate.levels[i])
        for k, i in zip(ranked[owner].tolist(), (keys % width).tolist(), strict=True)
    ]
    grid, column = _shared_grid(position, profile, owner, labels, names)
    whole = np.bincount(profile, minlength=len(keys)) == len(grid)
    used = whole[profile]
    cells = ((np.cumsum(whole) - 1)[profile] * len(grid) + column)[used]
    values = np.empty(len(cells))
    values[cells] = y[used]
    kept, counts = np.unique(owner[whole], return_counts=True)
    scans = Scans(
        values.reshape(-1, len(grid)),
        grid,
        forces[ranked[kept]],
        counts,
        [level.levels[k] for k in ranked[kept]],
        kept + 1,
        [labels[p] for p in np.flatnonzero(whole)],
        [labels[p] for p in np.flatnonzero(~whole)],
        used,
        cells,
        rule,
    )
    _check_enough(scans, names)
    return scans


def _level_forces(force: np.ndarray, level: Factor, names: Names) -> np.ndarray:
    ends = pd.Series(force).groupby(level.codes).agg(["min", "max"])
    low, high = ends.reindex(range(len(level.levels))).to_numpy().T
    uneven = np.flatnonzero(high - low > 1e-6 * np.abs(force).max())
    if len(uneven):
        k = uneven[0]
        raise InputError(
            f"{names.force!r} must be constant within a level, but runs from {low[k]:g} to "
            f"{high[k]:g} in level {level.levels[k]!r} of {names.level!r}. Use each level's set "
            "force or its mean, or split the level."
        )
    return (low + high) / 2


def _shared_grid(
    position: np.ndarray,
    profile: np.ndarray,
    owner: np.ndarray,
    labels: list[tuple[Any, Any]],
    names: Names,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid, and each row's place on it."""
    column, grid = pd.factorize(position, sort=True)
    sizes = np.bincount(profile)
    if len(grid) > sizes.max():
        grid, column = _merge_rounded(grid, column, profile, names)
    cell, distinct = dense_codes(profile * len(grid) + column)
    if len(distinct) < len(cell):
        p, j = divmod(distinct[np.bincount(cell).argmax()], len(grid))
        raise InputError(
            f"The profile {labels[p]!r} has the position {grid[j]:g} more than once. Remove "
            f"duplicate rows, or give each scan of a level its own {names.replicate!r}."
        )
    holders, total = np.bincount(column), np.count_nonzero(sizes)
    if 2 * holders.min() <= total:
        j = holders.argmin()
        example = labels[profile[column == j].min()]
        cause = f"only {holders[j]:,} of {total:,}, such as {example!r}, have position {grid[j]:g}"
        raise _different_grids(cause, names)
    seen = np.bincount(dense_codes(owner[profile] * len(grid) + column)[1] // len(grid))
    sparse = np.flatnonzero((seen > 0) & (seen < 0.9 * len(grid)))
    if len(sparse):
        label = labels[np.searchsorted(owner, sparse[0])][0]
        cause = f"level {label!r} has only {seen[sparse[0]]} of the {len(grid)} positions"
        raise _different_grids(cause, names)
    return grid, column


def _merge_rounded(
    grid: np.ndarray, column: np.ndarray, profile: np.ndarray, names: Names
) -> tuple[np.ndarray, np.ndarray]:
    """Merge positions that different profiles recorded with different rounding."""
    which, place = np.divmod(np.unique(profile * len(grid) + column), len(grid))
    steps = np.diff(grid[place])[np.diff(which) == 0]
    if not len(steps):
        raise InputError(
            f"Each profile has one position only. {names.replicate!r} must label whole scans."
        )
    first = np.r_[True, np.diff(grid) > _ROUNDING * steps.min()]
    low, high = grid[first], grid[np.r_[first[1:], True]]
    if (high - low).max() > 2 * _ROUNDING * steps.min():
        raise _different_grids("their positions scatter by more than rounding", names)
    return (low + high) / 2, (np.cumsum(first) - 1)[column]


def _different_grids(cause: str, names: Names) -> InputError:
    return InputError(
        f"The profiles are on different grids of {names.position!r}: {cause}. Keep only the "
        "positions that they share, or regrid: interpolate each profile onto one grid, with "
        "numpy.interp(grid, position, value) for each level and replicate."
    )


def _check_enough(scans: Scans, names: Names) -> None:
    lost = f" {len(scans.left_out):,} profiles were left out for missing points: interpolate "
    lost = (lost + "those, or drop their positions everywhere.") * bool(scans.left_out)
    if len(scans.position) < 3:
        raise InputError(
            f"A profile needs at least 3 positions, but {names.position!r} has "
            f"{len(scans.position)}."
        )
    if len(scans.counts) < 2:
        raise InputError(
            f"The modulus is not identified: it needs at least two levels of {names.level!r}, "
            f"and there is {'one' if len(scans.counts) else 'none'}.{lost}"
        )
    if scans.counts.max() < 2:
        raise InputError(
            f"No level has two complete profiles by {names.replicate!r}, so noise cannot be told "
            f"from shifts. Supply the single scans, not their averages.{lost}"
        )
    shapes = scans.values - scans.means[scans.level]
    scatter = np.bincount(scans.level, np.ptp(shapes, axis=1)) / scans.counts
    copies = np.flatnonzero((scans.counts > 1) & (scatter <= 1e-13 * np.abs(scans.values).max()))
    if len(copies):
        raise InputError(
            f"The profiles of level {scans.levels[copies[0]]!r} all have exactly the same shape, "
            "so they say nothing of the noise. Supply separate scans, or keep one of the copies."
        )
