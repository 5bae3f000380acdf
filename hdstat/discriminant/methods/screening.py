"""Which columns a classifier sees, and on what scale."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hdstat.core.linalg import ALIAS_TOLERANCE, Aliasing
from hdstat.covariance.matrices import deviations
from hdstat.discriminant.methods.signature_kernels import class_moments

_MOST_FOR_RANK = 1000


@dataclass(frozen=True)
class ScreenedColumns:
    """Some columns, with the centre and scale that they had in the training rows."""

    columns: np.ndarray
    center: np.ndarray
    scale: np.ndarray

    def __call__(self, X: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the standardised columns, in all rows or in the marked ones."""
        Z = X[:, self.columns] if rows is None else X.T[np.ix_(self.columns, rows)].T
        Z -= self.center
        Z /= self.scale
        return Z


def varies(X: np.ndarray) -> np.ndarray:
    """Mark the columns that differ between rows by more than rounding."""
    found = np.abs(X[0] - X[-1]) > 1e-13 * np.abs(X[0])  # two rows suffice for most columns
    if X.ndim == 2 and 2 * np.count_nonzero(found) > len(found):
        found[~found] = _has_range(X[:, ~found])
        return found
    return _has_range(X)


def _has_range(X: np.ndarray) -> np.ndarray:
    low, high = X.min(axis=0), X.max(axis=0)
    return high - low > 1e-14 * np.maximum(np.abs(low), np.abs(high))


def distinct_columns(X: np.ndarray) -> np.ndarray:
    """Mark the columns of a matrix with no constant ones that add something to earlier ones.

    With as many columns as rows, collinearity is inevitable, so only rescaled copies are dropped.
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


def screen_by_rank(
    X: np.ndarray, y: np.ndarray, held: np.ndarray, count: int
) -> tuple[ScreenedColumns, np.ndarray]:
    """Screen as `screen` does, on the rows that are not `held`, for any number of classes.

    Each class ranks the columns by how far its mean lies from the overall mean, in standard
    deviations, and a column takes its best rank. So small classes are represented too.
    """
    rows = np.flatnonzero(~held)
    counts = np.bincount(y[rows])
    means, spread = np.empty((len(counts), X.shape[1])), np.empty(X.shape[1])
    by_class = rows[np.argsort(y[rows], kind="stable")]
    class_moments(np.ascontiguousarray(X.T), by_class, np.cumsum(counts), means, spread)
    columns = np.flatnonzero(spread)
    if len(columns) > count:
        rank = np.full(len(columns), count)
        for gaps in np.abs(means.take(columns, axis=1)).astype(np.float32):
            top = np.flatnonzero(gaps >= np.partition(gaps, -count)[-count])
            top = top[np.argsort(-gaps[top], kind="stable")]
            rank[top] = np.minimum(rank[top], np.arange(len(top)))
        columns, rank = columns[rank < count], rank[rank < count]
        between = (counts @ means[:, columns] ** 2).astype(np.float32)
        columns = np.sort(columns[np.lexsort((-between, rank))[:count]])
    return _standardised(X.T[columns].take(rows, axis=1).T, columns)


def screen(
    X: np.ndarray, y: np.ndarray, count: int, by_spread: bool
) -> tuple[ScreenedColumns, np.ndarray]:
    """Keep the `count` columns in which the classes differ most, in their original order.

    Return them standardised too, which may overwrite `X`.
    """
    columns = np.flatnonzero(varies(X))
    if len(columns) > count:
        parts = X[y], X[~y]
        evidence = np.hypot(welch_t(*parts), spread_t(*parts)) if by_spread else welch_t(*parts)
        # Single precision keeps rounding from deciding between columns that tie.
        best = np.argsort(-evidence[columns].astype(np.float32), kind="stable")[:count]
        columns = columns[np.sort(best)]
    return _standardised(X if len(columns) == X.shape[1] else X[:, columns], columns)


def _standardised(kept: np.ndarray, columns: np.ndarray) -> tuple[ScreenedColumns, np.ndarray]:
    center = kept.mean(axis=0)
    kept -= center
    scale = np.sqrt(np.einsum("ij,ij->j", kept, kept) / len(kept))
    kept /= scale
    return ScreenedColumns(columns, center, scale), kept
