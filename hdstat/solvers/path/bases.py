"""Other columns on which the same path is easier: orthonormal groups, and a ridge's components."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from hdstat.core.checks import check_memory
from hdstat.solvers.path.problem import PathProblem

#: A problem, and a function that turns its coefficients, in columns, into the original's.
Rebased = tuple[PathProblem, Callable[[np.ndarray], np.ndarray]]


def _covariance(task: PathProblem, columns: np.ndarray) -> np.ndarray:
    X, mean = task.X[:, columns], task.mean[columns]
    if sparse.issparse(X):
        return (X.T @ (X * task.weights[:, None])).toarray() - np.outer(mean, mean)
    return ((X - mean).T * task.weights) @ (X - mean)


def _on(task: PathProblem, X: Any, mean: np.ndarray, sd: np.ndarray, **rest: Any) -> PathProblem:
    return replace(task, X=X, mean=mean, sd=sd, standardize=False, **rest)


def orthonormal_groups(task: PathProblem, groups: np.ndarray) -> Rebased:
    """Give each group orthonormal columns, so that its penalty is on its part of the fit.

    A group's factor is the mean of its columns', times the root of its rank.
    """
    usable = np.flatnonzero(task.usable)
    labels = np.where(task.factors > 0, groups, -1 - np.arange(len(groups)))[usable]
    order = np.argsort(labels, kind="stable")
    parts, factors = [], []
    for columns in np.split(usable[order], np.flatnonzero(np.diff(labels[order])) + 1):
        sd, basis = task.sd[columns], np.ones((len(columns), len(columns)))
        if len(columns) > 1:
            values, vectors = np.linalg.eigh(_covariance(task, columns) / np.outer(sd, sd))
            basis = vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10])
        parts.append(basis / sd[:, None])
        factors.append(task.factors[columns].sum() / max(len(columns), 1))
    ranks = np.array([part.shape[1] for part in parts])
    stacked = sparse.coo_array(sparse.block_diag(parts))
    shape = len(groups), ranks.sum()
    T = sparse.csc_array((stacked.data, (usable[order][stacked.row], stacked.col)), shape)
    if sparse.issparse(task.X):
        filled = np.diff(task.X.indptr) @ np.bincount(T.indices, minlength=shape[0])
        size = 3 * min(filled, len(task.y) * shape[1])
        check_memory(size, "Making the groups orthonormal", "Use smaller groups of columns.")
    X = (task.X @ T).tocsc() if sparse.issparse(task.X) else (T.T @ task.X.T).T
    own = np.repeat(factors * np.sqrt(ranks), ranks)
    blocks = np.repeat(np.arange(len(ranks)), ranks)
    return _on(task, X, task.mean @ T, np.ones(shape[1]), factors=own, blocks=blocks), T.__matmul__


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
