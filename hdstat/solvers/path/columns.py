"""Column moments and cross-products for the start of a path, computed without copying X."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from hdstat.core.jit import lean_kernel
from hdstat.solvers.path.coordinate_descent import Problem

_BLOCK_ROWS = 1000


@lean_kernel
def _moments(columns: np.ndarray, weights: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> None:
    """Fill in each column's weighted mean and standard deviation, exactly 0 if it is constant."""
    anchor = 0
    while weights[anchor] == 0:
        anchor += 1
    for j in range(len(columns)):
        origin, first, second = columns[j, anchor], 0.0, 0.0
        for i in range(len(weights)):
            gap = columns[j, i] - origin
            first += weights[i] * gap
            second += weights[i] * gap * gap
        mean[j], sd[j] = origin + first, math.sqrt(max(second - first * first, 0.0))


@lean_kernel
def _gather(
    problem: Problem, members: np.ndarray, start: int, root: np.ndarray, block: np.ndarray
) -> None:
    """Fill `block` with the standardised `members` and y, from row `start` on, times `root`."""
    for a in range(len(members)):
        x = problem.columns[members[a], start:]
        center, inverse = problem.center[members[a]], 1 / problem.scale[members[a]]
        for i in range(len(root)):
            block[a, i] = (x[i] - center) * inverse * root[i]
    for i in range(len(root)):
        block[len(members), i] = problem.y[start + i] * root[i]


def column_moments(X: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns' means and standard deviations under `weights` that sum to one."""
    if sparse.issparse(X):
        mean, squares = weights @ X, weights @ type(X)((X.data**2, X.indices, X.indptr), X.shape)
        variance = squares - mean**2
        return mean, np.sqrt(np.where(variance > 1e-11 * squares, variance, 0.0))
    mean, sd = np.empty(X.shape[1]), np.empty(X.shape[1])
    _moments(by_column(X), weights, mean, sd)
    return mean, sd


def by_column(X: np.ndarray) -> np.ndarray:
    """Transpose to the one array type that the kernels are compiled for."""
    columns = np.ascontiguousarray(X.T, dtype=float).view()
    columns.flags.writeable = False
    return columns


def products(problem: Problem, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Z'WZ and Z'Wy of the standardised `members`, a cache-sized block of rows at a time."""
    size, root = len(members), np.sqrt(problem.weights)
    total = np.zeros((size + 1, size + 1), order="F")
    for start in range(0, len(root), _BLOCK_ROWS):
        part = root[start : start + _BLOCK_ROWS]
        block = np.empty((size + 1, len(part)))
        _gather(problem, members, start, part, block)
        total = blas.dsyrk(1.0, block.T, 1.0, total, trans=1, overwrite_c=True)
    total += np.triu(total, 1).T
    return total[:size, :size], total[size, :size]
