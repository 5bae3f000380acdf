"""One grid for scans whose positions may differ, and each reading's place on it."""

from __future__ import annotations

import numpy as np
import pandas as pd


def shared_grid(position: np.ndarray, scan: np.ndarray) -> np.ndarray:
    """Return the positions that most scans have, or else the centres of a typical scan's cells."""
    column, distinct = pd.factorize(position, sort=True)
    holders, sizes = np.bincount(column), np.bincount(scan)
    common = 2 * holders > np.count_nonzero(sizes)
    if 2 * holders[common].sum() > len(position):
        return distinct[common]
    order = np.lexsort((position, scan))
    inner = np.diff(scan[order]) == 0
    steps = pd.Series(np.diff(position[order])[inner]).groupby(scan[order][1:][inner]).median()
    typical = steps.index[np.abs(np.log(steps / steps.quantile(0.5, "higher"))) < 0.1].to_numpy()
    # Among the scans with most points, take the one whose mean position is the median, so that the
    # choice does not depend on the labels.
    fullest = typical[sizes[typical] == sizes[typical].max()]
    centres = np.bincount(scan, position)[fullest] / sizes[fullest]
    grid = np.sort(position[scan == fullest[np.argsort(centres)[len(fullest) // 2]]])
    column, kept = place(position, scan, grid)
    return np.bincount(column[kept], position[kept]) / np.bincount(column[kept])


def place(position: np.ndarray, scan: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each reading's nearest grid point, and whether the reading is kept.

    If a scan has several readings at one grid point, only the nearest is kept, because their
    average would understate the noise.
    """
    column = np.searchsorted((grid[1:] + grid[:-1]) / 2, position)
    distance = np.abs(position - grid[column])
    if not distance.any():
        return column, np.ones(len(column), dtype=bool)
    cell = scan * len(grid) + column
    order = np.lexsort((position, distance, cell))
    kept = np.empty(len(cell), dtype=bool)
    kept[order] = np.diff(cell[order], prepend=-1) > 0
    return column, kept & (distance <= 0.75 * np.gradient(grid)[column])
