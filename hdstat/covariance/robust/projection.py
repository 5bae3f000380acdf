"""Positive semidefinite matrices near an indefinite one."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import lapack

from hdstat.core.checks import check_choice, check_count, check_memory, check_number
from hdstat.core.errors import ConvergenceWarning, InputError, warn
from hdstat.core.progress import progress
from hdstat.covariance.matrices import like_input, read_symmetric

METHODS = ("clip", "sup")

# The step size adapts for this many iterations only, because convergence needs a fixed step.
_TUNING = 400


def nearest_psd(
    matrix: Any, method: str = "clip", *, tol: float = 0.01, max_iter: int = 5000
) -> Any:
    """Make a symmetric matrix positive semidefinite. One that already is comes back unchanged.

    Parameters
    ----------
    matrix : square matrix or DataFrame
    method : {"clip", "sup"}
        "clip" sets the negative eigenvalues of the correlation matrix to zero and restores the
        diagonal, so it does not depend on units. "sup" minimises the largest change in any entry,
        which at most doubles the largest error of an estimate; it takes about a hundred
        eigendecompositions.
    tol : float
        For "sup", the share by which the largest change may exceed the least possible.
    max_iter : int
        For "sup", the most iterations.

    Returns
    -------
    ndarray, or DataFrame if `matrix` is a frame

    Examples
    --------
    >>> import hdstat as hd
    >>> hd.covariance.nearest_psd([[1, 1.2], [1.2, 1]], "sup").round(2).tolist()
    [[1.1, 1.1], [1.1, 1.1]]
    """
    values, names = read_symmetric(matrix, "matrix")
    check_memory(8 * values.size, f"Projecting {len(values):,} variables", "Keep fewer columns.")
    if check_choice("method", method, METHODS) == "sup":
        tol = check_number("tol", tol, 0, 1, strict=True)
        values = project_sup(values, tol, check_count("max_iter", max_iter))
    elif (values.diagonal() < 0).any():
        name = names[values.diagonal().argmin()]
        raise InputError(f"The variance of {name!r} is negative. Correct it, or use method='sup'.")
    else:
        values = project_clip(values)
    return like_input(matrix, values, names)


def _negative_part(matrix: np.ndarray) -> np.ndarray:
    """Return the positive semidefinite N whose addition clips the eigenvalues at zero."""
    if not lapack.dpotrf(matrix.T, lower=True, clean=False)[1]:  # Cholesky is a cheap first test
        return np.zeros_like(matrix)
    values, vectors = np.linalg.eigh(matrix)
    below = values < -1e-14 * np.abs(values).max()
    root = vectors[:, below] * np.sqrt(-values[below])
    return root @ root.T


def project_clip(matrix: np.ndarray) -> np.ndarray:
    """Clip the eigenvalues of the correlation matrix, and keep the diagonal."""
    sd = np.sqrt(matrix.diagonal())
    unit = np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0)
    correlation = matrix * np.outer(unit, unit)
    np.fill_diagonal(correlation, 1.0)
    correlation += _negative_part(correlation)
    unit = sd / np.sqrt(correlation.diagonal())
    return correlation * np.outer(unit, unit)


def project_sup(matrix: np.ndarray, tol: float = 0.01, max_iter: int = 5000) -> np.ndarray:
    """Minimise the largest change by Douglas-Rachford splitting, with a bound on the optimum."""
    negative = _negative_part(matrix)
    if not negative.any():
        return matrix
    best, lowest = negative, 0.0
    # The multiplier has unit l1 norm, so this step puts it on the scale of the changes.
    step = np.abs(negative).sum() * min(1, 10 / len(matrix))
    state = np.zeros_like(matrix)
    for done in progress(range(1, max_iter + 1), "Projecting"):
        change = state + negative
        if np.abs(change).max() < np.abs(best).max():
            best = change
        if negative.any():  # weak duality: any positive semidefinite matrix gives a lower bound
            lowest = max(lowest, -np.vdot(negative, matrix) / np.abs(negative).sum())
        if np.abs(best).max() <= (1 + tol) * lowest + 1e-14 * np.abs(matrix).max():
            break
        if done % 10 == 0 and done < _TUNING and negative.any():
            # The splitting is fastest when the change and the scaled multiplier are of like size.
            factor = np.sqrt(np.linalg.norm(change) / np.linalg.norm(negative) / 2)
            step, negative = factor * step, factor * negative
            state = change - negative
        state += 1.6 * (_shrink_largest(change + negative, step) - change)
        negative = _negative_part(matrix + state)
    else:
        warn(
            f"The sup-norm projection stopped after {max_iter:,} iterations at a distance of "
            f"{np.abs(best).max():.3g}; the least is at least {lowest:.3g}. Raise max_iter or tol.",
            ConvergenceWarning,
        )
    return matrix + best


def _shrink_largest(matrix: np.ndarray, amount: float) -> np.ndarray:
    """Cap the entries' sizes so that `amount` is removed in all: the sup-norm's proximal map."""
    sizes = np.sort(np.abs(matrix), axis=None)[::-1]
    cap = max(((np.cumsum(sizes) - amount) / np.arange(1, len(sizes) + 1)).max(), 0.0)
    return np.clip(matrix, -cap, cap)
