"""Profiles whose shape is far from that of their level's other replicates."""

from __future__ import annotations

import numpy as np
from scipy import special


def outlying(shapes: np.ndarray, counts: np.ndarray, by_level: bool) -> tuple[np.ndarray, ...]:
    """Return each whitened shape's squared distance over that expected, and its p-value.

    Both are NaN if the profile's level has too few other profiles to compare it with.
    """
    df, starts = shapes.shape[1] - 1, np.cumsum(counts) - counts
    level = np.repeat(np.arange(len(counts)), counts)
    kept = _screen(shapes, counts, by_level)
    # If screening rejects all of a level's profiles, all are used for its centre.
    kept |= (np.bincount(level, kept) == 0)[level]
    n = np.bincount(level, kept)[level]
    centres = np.add.reduceat(shapes * kept[:, None], starts)[level] / n[:, None]
    squares = ((shapes - centres) ** 2).sum(axis=1)
    distance = squares * n / _positive(np.where(kept, n - 1, n + 1))
    if not by_level:
        distance *= special.chdtri(df, 0.5) / np.nanmedian(distance)
        return distance / df, special.chdtrc(df, distance)
    # The median of a few profiles is too rough a scale; the others' scatter gives an F test.
    others = np.bincount(level, squares * kept)[level] - distance * kept
    others_df = _positive(n - 1 - kept)
    ratio = distance * others_df / _positive(others)
    return ratio, special.fdtrc(df, df * others_df, ratio)


def _screen(shapes: np.ndarray, counts: np.ndarray, by_level: bool) -> np.ndarray:
    """Mark the profiles that are near their level's pointwise median, and may define its centre."""
    df, parts = shapes.shape[1] - 1, np.split(shapes, np.cumsum(counts)[:-1])
    each = [((part - np.median(part, axis=0)) ** 2).sum(axis=1) for part in parts]
    distance = np.concatenate(each)
    if by_level:
        typical = np.repeat([np.median(part) for part in each], counts)
    else:
        typical = np.median(distance[np.repeat(counts > 1, counts)])
    return distance <= typical * special.chdtri(df, 0.001) / special.chdtri(df, 0.5)


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, np.nan)
