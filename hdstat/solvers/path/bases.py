"""Changes of basis that simplify a path: orthonormal groups, and principal components."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from hdstat.core.checks import check_memory
from hdstat.solvers.path.problem import PathProblem

_BATCH = 2**16  # entries of X

#: The problem in the new basis, and a function that maps some of its columns and their coefficients
#: (a row for each column) back to the original columns and coefficients.
Rebased = tuple[PathProblem, Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]]


def _whiten(covariances: np.ndarray) -> np.ndarray:
    """Return a B with ``B' C B = I`` for each C. Its columns beyond the rank of C are zero."""
    sd = np.sqrt(np.einsum("gii->gi", covariances))[:, :, None]
    correlations = covariances / (sd * sd.swapaxes(1, 2))
    with suppress(np.linalg.LinAlgError):  # Eigenvectors take far longer, and are seldom needed.
        bases = np.linalg.inv(np.linalg.cholesky(correlations)).swapaxes(1, 2)
        if np.abs(bases).max() < 1e3:
            return bases / sd
    values, vectors = np.linalg.eigh(correlations)
    return vectors / np.sqrt(np.where(values > 1e-10, values, np.inf))[:, None] / sd


def _bases(task: PathProblem, columns: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Return the bases of equally large groups, with a row of `columns` for each.

    If X is dense, the new columns go into the first rows of `out`.
    """
    if not sparse.issparse(task.X):
        X = task.X.T[columns]
        centred = X - task.mean[columns, None]
        bases = _whiten((centred * task.weights) @ centred.swapaxes(1, 2))
        new = out[: columns.size]
        np.matmul(bases.swapaxes(1, 2), X, out=new.reshape(X.shape))
        if not (kept := bases.any(axis=1).ravel()).all():
            new[: kept.sum()] = new[kept]
        return bases
    if columns.shape[1] == 1:
        return 1 / task.sd[columns, None]
    parts, mean = (task.X[:, own] for own in columns), task.mean[columns, None]
    products = np.array([(X.T @ (X * task.weights[:, None])).toarray() for X in parts])
    return _whiten(products - mean * mean.swapaxes(1, 2))


def _on(task: PathProblem, X: Any, mean: np.ndarray, sd: np.ndarray, **rest: Any) -> PathProblem:
    return replace(task, X=X, mean=mean, sd=sd, standardize=False, **rest)


def _batches(task: PathProblem, groups: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the columns of a few equally large groups at a time, so that they fit the cache."""
    usable = np.flatnonzero(task.usable)
    labels = np.where(task.factors > 0, groups, -1 - np.arange(len(groups)))[usable]
    order = np.argsort(labels, kind="stable")
    firsts = np.flatnonzero(np.diff(labels[order], prepend=-np.inf))
    sizes, entries = np.diff(firsts, append=len(usable)), task.X.size / len(groups)
    for size in np.unique(sizes):
        alike = usable[order[firsts[sizes == size, None] + np.arange(size)]]
        step = max(1, int(_BATCH / (size * entries)))
        yield from np.split(alike, range(step, len(alike), step))


def orthonormal_groups(task: PathProblem, groups: np.ndarray) -> Rebased:
    """Orthonormalise each group, so that its penalty is on the norm of its fitted values.

    A group's penalty factor is the mean of its columns' factors, times the square root of its rank.
    """
    n, p = task.X.shape
    new, count, parts = np.empty((0 if sparse.issparse(task.X) else p, n)), 0, []
    for columns in _batches(task, groups):
        bases = _bases(task, columns, new[count:])
        kept = bases.any(axis=1)
        rank = kept.sum(axis=1)
        entries = bases.swapaxes(1, 2)[kept].ravel(), columns.repeat(rank, axis=0).ravel()
        lengths = np.full(rank.sum(), columns.shape[1])
        parts.append((*entries, lengths, rank, task.factors[columns].mean(axis=1)))
        count += len(lengths)
    values, places, lengths, ranks, factors = map(np.concatenate, zip(*parts, strict=True))
    T = sparse.csc_array((values, places, np.append(0, lengths.cumsum())), (p, count))
    if sparse.issparse(task.X):
        filled = np.diff(task.X.indptr) @ np.bincount(T.indices, minlength=p)
        size = 3 * min(filled, n * count)
        check_memory(size, "Making the groups orthonormal", "Use smaller groups of columns.")
    X = (task.X @ T).tocsc() if sparse.issparse(task.X) else new[:count].T

    def back(columns: np.ndarray, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        part = T[:, columns].tocsr()
        used = np.flatnonzero(np.diff(part.indptr))
        return used, part[used] @ coef

    own = np.repeat(factors * np.sqrt(ranks), ranks)
    blocks = np.repeat(np.arange(len(ranks)), ranks)
    return _on(task, X, task.mean @ T, np.ones(count), factors=own, blocks=blocks), back


def principal_components(task: PathProblem) -> Rebased:
    """Replace the penalised columns by their principal components. Rotation keeps a ridge's fit."""
    free = np.flatnonzero(task.factors == 0)
    shrunk = np.flatnonzero(task.usable & (task.factors > 0))
    unit = task.scale[shrunk] * np.sqrt(task.factors[shrunk])
    Z = (task.X[:, shrunk] - task.intercept * task.mean[shrunk]) / unit
    rooted, wide = Z * np.sqrt(task.weights)[:, None], Z.shape[1] > len(Z)
    values, vectors = np.linalg.eigh(rooted @ rooted.T if wide else rooted.T @ rooted)
    keep = values > 1e-13 * values[-1]
    V = rooted.T @ (vectors[:, keep] / np.sqrt(values[keep])) if wide else vectors[:, keep]
    level = (task.mean[shrunk] / unit) @ V
    X = np.vstack([(task.X[:, free] / task.scale[free]).T, (Z @ V + task.intercept * level).T]).T
    mean = np.append(task.mean[free] / task.scale[free], level)
    sd = np.append(task.sd[free] / task.scale[free], np.sqrt(values[keep]))

    def back(columns: np.ndarray, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, full = np.zeros((len(mean), coef.shape[1])), np.zeros((len(task.mean), coef.shape[1]))
        own[columns] = coef
        full[free] = own[: len(free)] / task.scale[free, None]
        full[shrunk] = V @ own[len(free) :] / unit[:, None]
        return np.arange(len(full)), full

    factors = np.repeat([0.0, 1.0], [len(free), V.shape[1]])
    return _on(task, X, mean, sd, factors=factors), back
