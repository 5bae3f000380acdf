"""Kendall's tau between all pairs of columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from hdstat.core.progress import progress
from hdstat.covariance.matrices import like_input, read_data
from hdstat.covariance.robust import kendall_kernels as kernels

_WORDS = 512  # for each variable at a time, which bounds the memory


def kendall_tau(X: Any) -> Any:
    """Return Kendall's tau-b for every pair of columns.

    It equals R's ``cor(X, method = "kendall")``, except that a constant column has tau 0 with
    the others. Rows with a missing value are dropped.

    Parameters
    ----------
    X : matrix or DataFrame
        One row for each observation.

    Returns
    -------
    ndarray, or DataFrame if `X` is a frame

    Examples
    --------
    >>> import hdstat as hd
    >>> hd.covariance.kendall_tau([[1, 1], [2, 3], [3, 2], [4, 4]]).round(3).tolist()
    [[1.0, 0.667], [0.667, 1.0]]
    """
    design = read_data(X, n_squares=3)
    return like_input(X, tau_matrix(design.X), design.names)


def tau_matrix(X: np.ndarray) -> np.ndarray:
    """Compute `kendall_tau` for a checked array."""
    n, p = X.shape
    # Comparing all pairs of rows as bits takes O(n^2) time with a small constant. The Fenwick tree
    # takes O(n log n) for each pair of columns, and is faster for large n.
    scores = _by_bits(X) if n * (1 + 100 / p) < 8000 else _by_tree(X)
    unit = 1 / np.sqrt(np.maximum(scores.diagonal(), 1))
    tau = scores + scores.T
    tau *= np.outer(unit, unit)
    np.fill_diagonal(tau, 1.0)
    return np.clip(tau, -1, 1, out=tau)


def _by_bits(X: np.ndarray) -> np.ndarray:
    n, p = X.shape
    X, scores = np.ascontiguousarray(X), np.zeros((p, p))
    pair, n_pairs = (1, 0), n * (n - 1) // 2
    starts = range(0, n_pairs, 64 * _WORDS)
    for start in progress(starts, "Kendall's tau", len(starts)):
        size = min(n_pairs - start, 64 * _WORDS)
        greater, unequal = np.zeros((2, -(-size // 64), p), np.uint64)
        pair = kernels.pack_signs(X, *pair, greater, unequal)
        kernels.add_by_bits(greater.T.copy(), unequal.T.copy(), size, scores)
    return scores


def _by_tree(X: np.ndarray) -> np.ndarray:
    p = X.shape[1]
    ranks, scores = np.empty(X.shape[::-1], np.int32), np.zeros((p, p))
    for a in progress(range(p), "Kendall's tau", p):
        order = np.argsort(X[:, a])
        values = X[order, a]
        ranks[a, order] = np.cumsum(np.r_[True, values[1:] != values[:-1]])
        kernels.score_by_tree(order, ranks, a, scores)
    return scores
