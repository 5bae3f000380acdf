"""Which columns a classifier sees, and on what scale."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hdstat.core.linalg import ALIAS_TOLERANCE, Aliasing
from hdstat.covariance.matrices import deviations

_MOST_FOR_RANK = 1000


@dataclass(frozen=True)
class ScreenedColumns:
    """Some columns, with the centre and scale that they had in the training rows."""

    columns: np.ndarray
    center: np.ndarray
    scale: np.ndarray

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return the standardised columns."""
        Z = X[:, self.columns]
        Z -= self.center
        Z /= self.scale
        return Z


def varies(X: np.ndarray) -> np.ndarray:
    """Mark the columns that differ between rows by more than rounding."""
    low, high = X.min(axis=0), X.max(axis=0)
    return high - low > 1e-14 * np.maximum(np.abs(low), np.abs(high))


def distinct_columns(X: np.ndarray) -> np.ndarray:
    """Mark the columns of a matrix with no constant ones that add something to earlier ones.

    With as many columns as rows nearly all are collinear, so then only rescaled copies go.
    """
    n, p = X.shape
    Z = deviations(X)
    Z /= np.sqrt(np.einsum("ij,ij->j", Z, Z))
    if p < min(n - 1, _MOST_FOR_RANK):
        return Aliasing.of(Z).kept
    # Copies share their projection on any direction, so sorting brings them together.
    probe = np.random.default_rng(0).standard_normal(n)
    keys = np.abs(probe @ Z) / np.linalg.norm(probe)
    order = np.argsort(keys)
    close = np.diff(keys[order]) < 1e-10
    keep = np.ones(p, dtype=bool)
    for start, stop in np.flatnonzero(np.diff(close, prepend=False, append=False)).reshape(-1, 2):
        run = np.sort(order[start : stop + 1])
        while len(run) > 1:
            copies = 1 - np.abs(Z[:, run[0]] @ Z[:, run[1:]]) < ALIAS_TOLERANCE**2 * 100
            keep[run[1:][copies]] = False
            run = run[1:][~copies]
    return keep


def welch_t(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the size of each column's two-sample t statistic."""
    gap = np.abs(first.mean(axis=0) - second.mean(axis=0))
    noise = sum(part.var(axis=0) / max(len(part) - 1, 1) for part in (first, second))
    return gap / np.maximum(np.sqrt(noise), 1e-10 * gap + 1e-300)


def spread_t(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the size of Levene's statistic, which heavy tails do not inflate as they do F."""
    return welch_t(*(np.abs(part - part.mean(axis=0)) for part in (first, second)))


def screen(
    X: np.ndarray, y: np.ndarray, count: int, by_spread: bool
) -> tuple[ScreenedColumns, np.ndarray]:
    """Keep the `count` columns in which the classes differ most, in their original order.

    Return them standardised too.
    """
    columns = np.flatnonzero(varies(X))
    if len(columns) > count:
        parts = X[y], X[~y]
        evidence = np.hypot(welch_t(*parts), spread_t(*parts)) if by_spread else welch_t(*parts)
        # Single precision keeps rounding from deciding between columns that tie.
        best = np.argsort(-evidence[columns].astype(np.float32), kind="stable")[:count]
        columns = columns[np.sort(best)]
    kept = X[:, columns]
    center = kept.mean(axis=0)
    kept -= center
    scale = np.sqrt(np.einsum("ij,ij->j", kept, kept) / len(X))
    kept /= scale
    return ScreenedColumns(columns, center, scale), kept
