"""CLIME, the precision matrix of least l1 norm, and the linear programme under it."""

from __future__ import annotations

from typing import Any

import numpy as np

from hdstat.core.checks import check_memory, check_number
from hdstat.core.errors import InputError
from hdstat.core.progress import progress
from hdstat.covariance.dantzig_kernels import dantzig_path
from hdstat.covariance.matrices import like_input, read_symmetric


def least_l1_path(S: np.ndarray, target: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Minimise ``|b|_1`` subject to ``|S b - target|_inf <= t`` for each t of falling `bounds`.

    `S` is symmetric, with entries of order 1. There is a row for each bound that is feasible.
    """
    p = len(target)
    path = np.zeros((len(bounds), p))
    return path[: dantzig_path(S, target, np.ones(p), bounds, np.empty((p + 2, p + 2)), path)]


def clime(covariance: Any, alpha: float) -> Any:
    r"""Estimate a sparse precision matrix by constrained l1 minimisation.

    Column j minimises :math:`|b|_1` subject to :math:`|Sb - e_j|_\infty \le \alpha` (Cai, Liu and
    Luo 2011). Of each pair of mirrored entries the smaller is kept. The result need not be
    positive definite.

    Parameters
    ----------
    covariance : square matrix or DataFrame
        S, which may be indefinite. Pass a correlation matrix if the columns' units differ.
    alpha : float
        Between 0 and 1; a small multiple of ``sqrt(log(p) / n)`` is usual.

    Returns
    -------
    ndarray, or DataFrame if `covariance` is a frame

    Raises
    ------
    InputError
        If S is singular and `alpha` too small for any solution.

    Examples
    --------
    >>> import hdstat as hd
    >>> hd.covariance.clime([[1, 0.5], [0.5, 1]], alpha=0.1).round(2).tolist()
    [[1.13, -0.47], [-0.47, 1.13]]
    """
    S, names = read_symmetric(covariance, "covariance")
    alpha = check_number("alpha", alpha, 0, 1)
    check_memory(5 * S.size, f"CLIME with {len(S):,} variables", "Keep fewer columns.")
    columns = clime_columns(S, alpha)
    if len(columns) < len(S):
        raise InputError(
            f"With alpha={alpha:g}, column {names[len(columns)]!r} has no solution: it is constant "
            "or other columns explain it, as when there are few rows. Raise alpha, or drop it."
        )
    return like_input(covariance, smaller_of_pairs(columns), names)


def clime_columns(S: np.ndarray, alpha: float) -> np.ndarray:
    """Return CLIME's columns as rows, up to the first that has no solution."""
    p = len(S)
    # The same programme on the scale of correlations, where pivots can be told from rounding.
    unit = 1 / np.sqrt(np.where(S.diagonal() > 0, S.diagonal(), np.abs(S).max() or 1.0))
    R, weights = S * np.outer(unit, unit), unit / unit.min()
    columns, work, bound = np.zeros((p, p)), np.empty((p + 2, p + 2)), np.array([alpha])
    for j in progress(range(p), "CLIME", p):
        target = np.eye(1, p, j)[0] * weights
        if not dantzig_path(R, target, weights, bound, work, columns[j : j + 1]):
            columns = columns[:j]
            break
    return columns * (unit * unit.min())


def smaller_of_pairs(matrix: np.ndarray) -> np.ndarray:
    """Make a matrix symmetric by keeping the entry of each pair that is nearer zero."""
    upper = np.triu(np.where(np.abs(matrix) <= np.abs(matrix.T), matrix, matrix.T))
    return upper + np.triu(upper, 1).T
