"""Other columns on which the same path is easier: orthonormal groups, and a ridge's components."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from hdstat.core.checks import check_memory
from hdstat.solvers.path.problem import PathProblem

_BATCH = 2**16  # entries of X

#: A problem, and a function that turns its coefficients, in columns, into the original's.
Rebased = tuple[PathProblem, Callable[[np.ndarray], np.ndarray]]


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


def _orthonormal(task: PathProblem, columns: np.ndarray) -> tuple[np.ndarray, Any]:
    """Return the bases of equally large groups, and if X is dense their new columns, as rows.

    `columns` has a row for each group.
    """
    if not sparse.issparse(task.X):
        X = task.X.T[columns]
        centred = X - task.mean[columns, None]
        bases = _whiten((centred * task.weights) @ centred.swapaxes(1, 2))
        return bases, bases.swapaxes(1, 2) @ X
    if columns.shape[1] == 1:
        return 1 / task.sd[columns, None], None
    parts, mean = (task.X[:, own] for own in columns), task.mean[columns, None]
    products = np.array([(X.T @ (X * task.weights[:, None])).toarray() for X in parts])
    return _whiten(products - mean * mean.swapaxes(1, 2)), None


def _on(task: PathProblem, X: Any, mean: np.ndarray, sd: np.ndarray, **rest: Any) -> PathProblem:
    return replace(task, X=X, mean=mean, sd=sd, standardize=False, **rest)


def orthonormal_groups(task: PathProblem, groups: np.ndarray) -> Rebased:
    """Give each group orthonormal columns, so that its penalty is on its part of the fit.

    A group's factor is the mean of its columns', times the root of its rank.
    """
    usable = np.flatnonzero(task.usable)
    labels = np.where(task.factors > 0, groups, -1 - np.arange(len(groups)))[usable]
    order = np.argsort(labels, kind="stable")
    usable, firsts = usable[order], np.flatnonzero(np.diff(labels[order], prepend=-np.inf))
    sizes, parts, factors, ranks = np.diff(firsts, append=len(usable)), [], [], []
    new: list[np.ndarray] = []
    for size in np.unique(sizes):
        alike = usable[firsts[sizes == size, None] + np.arange(size)]
        # A few groups at a time stay in the cache.
        step = max(1, _BATCH // (size * len(task.y))) if not sparse.issparse(task.X) else len(alike)
        for columns in np.split(alike, range(step, len(alike), step)):
            bases, rows = _orthonormal(task, columns)
            kept = bases.any(axis=1)
            ranks.append(kept.sum(axis=1))
            factors.append(task.factors[columns].mean(axis=1))
            parts.append((bases.swapaxes(1, 2)[kept], columns.repeat(ranks[-1], axis=0)))
            new += [] if rows is None else [rows[kept]]
    values, places = (np.concatenate([part[k].ravel() for part in parts]) for k in (0, 1))
    lengths = np.concatenate([np.full(len(part), part.shape[1]) for part, _ in parts])
    T = sparse.csc_array(
        (values, places, np.append(0, lengths.cumsum())), (len(groups), len(lengths))
    )
    if sparse.issparse(task.X):
        filled = np.diff(task.X.indptr) @ np.bincount(T.indices, minlength=T.shape[0])
        size = 3 * min(filled, len(task.y) * T.shape[1])
        check_memory(size, "Making the groups orthonormal", "Use smaller groups of columns.")
    X = (task.X @ T).tocsc() if sparse.issparse(task.X) else np.concatenate(new).T
    rank = np.concatenate(ranks)
    own = np.repeat(np.concatenate(factors) * np.sqrt(rank), rank)
    blocks = np.repeat(np.arange(len(rank)), rank)
    return _on(task, X, task.mean @ T, np.ones(len(own)), factors=own, blocks=blocks), T.__matmul__


def principal_components(task: PathProblem) -> Rebased:
    """Replace the penalised columns by their components. A ridge is the same on any rotation."""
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

    def back(coef: np.ndarray) -> np.ndarray:
        full = np.zeros((len(task.mean), coef.shape[1]))
        full[free] = coef[: len(free)] / task.scale[free, None]
        full[shrunk] = V @ coef[len(free) :] / unit[:, None]
        return full

    factors = np.repeat([0.0, 1.0], [len(free), V.shape[1]])
    return _on(task, X, mean, sd, factors=factors), back
