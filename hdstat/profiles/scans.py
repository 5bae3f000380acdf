"""From rows in any order to one matrix of profiles on a shared grid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hdstat.core.data.labels import Factor, dense_codes
from hdstat.core.errors import InputError
from hdstat.profiles import grids, repair
from hdstat.profiles.ordering import measured_order

_LEAST_SHARE = 0.4  # of the grid, that a profile must have


class Names(NamedTuple):
    """What the user calls the inputs."""

    response: str
    force: str
    position: str
    level: str
    replicate: str


@dataclass(frozen=True)
class Scans:
    """Profiles with their gaps filled, sorted by level in the order measured.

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
        Each level's rank, from 1, among all the data's levels, even those with no usable profile.
    profiles, left_out : list
        The (level, replicate) labels of the profiles in use, and of those that are too short.
    used, spikes : ndarray of bool
        Which of the design's rows are in `values`, and which were left out as spikes.
    cells : ndarray
        Where each of those rows is in the flattened `values`.
    ordering : str
        The rule that ordered the levels.
    aligned : bool
        Whether readings were moved onto the grid.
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
    spikes: np.ndarray
    cells: np.ndarray
    ordering: str
    aligned: bool

    @cached_property
    def level(self) -> np.ndarray:
        """Each profile's level, from 0."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def means(self) -> np.ndarray:
        """Each level's mean profile."""
        starts = np.cumsum(self.counts) - self.counts
        return np.add.reduceat(self.values, starts) / self.counts[:, None]

    @cached_property
    def inflation(self) -> np.ndarray:
        """The factor on the variance of each level's mean that makes up for its filled gaps.

        A filled value adds nothing to the mean, and hides some of the scatter among replicates.
        """
        level = self.level[self.cells // len(self.position)]
        seen = np.bincount(level) / (self.counts * len(self.position))
        return 1 / (seen * np.minimum(seen, len(self.cells) / self.values.size))


def arrange(
    y: np.ndarray,
    force: np.ndarray,
    position: np.ndarray,
    level: Factor,
    replicate: Factor,
    complete: np.ndarray,
    order: Any,
    names: Names,
    despike: bool,
) -> Scans:
    """Build `Scans`. The factors cover all the user's rows, and the arrays only `complete` ones."""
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
    _check_positions(position, profile, labels, names)
    grid = grids.shared_grid(position, profile)
    _check_grid(grid, names)
    column, used = grids.place(position, profile, grid)
    values, places = np.full((len(keys), len(grid)), np.nan), np.tile(grid, (len(keys), 1))
    at = profile[used], column[used]
    values[at], places[at] = y[used], position[used]
    sizes = np.bincount(at[0], minlength=len(keys))
    long = (sizes >= _LEAST_SHARE * len(grid)) & (sizes > 1)
    kept, counts = np.unique(owner[long], return_counts=True)
    _check_levels(counts, int((~long).sum()), names)
    values, places, spikes = values[long], places[long], np.zeros(values.shape, dtype=bool)
    aligned = bool((places != grid).any())
    if despike:  # where a curve is steep, a reading beside its grid point would look like a spike
        on_grid = repair.align(values, places, grid, counts) if aligned else values
        spikes[long] = repair.find_spikes(on_grid, counts)
        values[spikes[long]] = np.nan
    if aligned:
        values = repair.align(values, places, grid, counts)
    shared = np.ones(len(grid), dtype=bool)
    if np.isnan(values).any():
        shared = ~repair.long_holes(values, counts)
        _check_grid(grid[shared], names)
        values = repair.fill_gaps(values[:, shared], grid[shared], counts)
    spiky = used & spikes[profile, column]
    used &= long[profile] & shared[column] & ~spiky
    cells = (np.cumsum(long) - 1)[profile] * values.shape[1] + (np.cumsum(shared) - 1)[column]
    scans = Scans(
        np.ascontiguousarray(values),
        grid[shared],
        forces[ranked[kept]],
        counts,
        [level.levels[k] for k in ranked[kept]],
        kept + 1,
        [labels[p] for p in np.flatnonzero(long)],
        [labels[p] for p in np.flatnonzero(~long)],
        used,
        spiky,
        cells[used],
        rule,
        aligned,
    )
    _check_no_copies(scans)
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


def _check_positions(
    position: np.ndarray, profile: np.ndarray, labels: list[tuple[Any, Any]], names: Names
) -> None:
    column, distinct = pd.factorize(position)
    cell, cells = dense_codes(profile * len(distinct) + column)
    if len(cells) < len(cell):
        p, j = divmod(cells[np.bincount(cell).argmax()], len(distinct))
        raise InputError(
            f"The profile {labels[p]!r} has the position {distinct[j]:g} more than once. Remove "
            f"duplicate rows, or give each scan of a level its own {names.replicate!r}."
        )
    if np.bincount(profile).max() == 1:
        raise InputError(
            f"Each profile has one position only. {names.replicate!r} must label whole scans."
        )


def _check_grid(grid: np.ndarray, names: Names) -> None:
    if len(grid) < 3:
        raise InputError(
            f"A profile needs at least 3 positions, but the levels share {len(grid)} of "
            f"{names.position!r}."
        )


def _check_levels(counts: np.ndarray, n_short: int, names: Names) -> None:
    lost = f" {n_short:,} profiles were left out, since they lack most of the positions."
    if len(counts) < 2:
        raise InputError(
            f"The modulus is not identified: it needs at least two levels of {names.level!r}, "
            f"and there is {'one' if len(counts) else 'none'}.{lost * bool(n_short)}"
        )
    if counts.max() < 2:
        raise InputError(
            f"No level has two profiles by {names.replicate!r}, so noise cannot be told from "
            f"shifts. Supply the single scans, not their averages.{lost * bool(n_short)}"
        )


def _check_no_copies(scans: Scans) -> None:
    shapes = scans.values - scans.means[scans.level]
    scatter = np.bincount(scans.level, np.ptp(shapes, axis=1)) / scans.counts
    copies = np.flatnonzero((scans.counts > 1) & (scatter <= 1e-13 * np.abs(scans.values).max()))
    if len(copies):
        raise InputError(
            f"The profiles of level {scans.levels[copies[0]]!r} all have exactly the same shape, "
            "so they say nothing of the noise. Supply separate scans, or keep one of the copies."
        )
