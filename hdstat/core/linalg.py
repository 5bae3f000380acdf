"""The rank of a matrix, and which of its columns are aliased."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.linalg import lapack

from hdstat.core.errors import listing, warn

ALIAS_TOLERANCE = 1e-7  # R's lm()


def triangle(matrix: np.ndarray) -> np.ndarray:
    """Return the square R of a QR decomposition, padded with zero rows if there are few."""
    n, p = matrix.shape
    step = max(2**15 // max(p, 1), 16 * p)
    if n > step and p:
        # Cholesky of X'X is five times faster, and good to 12 digits unless X is nearly collinear.
        whole = np.asarray(matrix, dtype=float)
        products = np.dot(whole.T, whole)
        r, failed = lapack.dpotrf(products)
        if (
            not failed
            and ((lapack.dtrtri(r)[0] ** 2).sum(axis=1) * products.diagonal() < 1e4).all()
        ):
            return r
        # Blocks that fit the cache are several times faster, and need no large copy.
        return triangle(np.vstack([triangle(matrix[i : i + step]) for i in range(0, n, step)]))
    r = np.zeros((p, p))
    if n and p:
        r[:n] = lapack.dgeqrf(matrix, lwork=64 * p)[0][:p]
    for j in range(1, min(n, p)):
        r[j, :j] = 0.0
    return r


def independent_columns(r: np.ndarray) -> np.ndarray:
    """Mark the columns that earlier columns do not explain, as R's `lm` does.

    `r` is the `triangle` of the matrix in question.
    """
    floor = ALIAS_TOLERANCE * np.sqrt(np.vecdot(r.T, r.T))
    keep = np.abs(r.diagonal()) > floor
    if keep.all():
        return keep
    # After a dependent column the diagonal says nothing, so orthogonalise afresh.
    basis = np.zeros_like(r)
    for j, column in enumerate(r.T):
        for _ in range(2):
            column = column - basis[:j].T @ (basis[:j] @ column)
        length = np.linalg.norm(column)
        keep[j] = length > floor[j]
        if keep[j]:
            basis[j] = column / length
    return keep


def lies_within(small: np.ndarray, large: np.ndarray) -> bool:
    """Tell whether the independent columns of `large` explain every column of `small`."""
    return bool(Aliasing.of(np.hstack([large, small])).kept.sum() == large.shape[1])


@dataclass(frozen=True)
class Aliasing:
    """Which columns of a matrix are kept, because earlier ones do not explain them.

    Attributes
    ----------
    kept : ndarray of bool
    r : ndarray
        The `triangle` of all columns.
    """

    kept: np.ndarray
    r: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> Aliasing:
        """Examine a matrix, or any other with the same cross-products, such as its triangle."""
        r = triangle(matrix)
        return cls(independent_columns(r), r)

    @property
    def kept_triangle(self) -> np.ndarray:
        """The `triangle` of the columns that are kept."""
        return self.r if self.kept.all() else triangle(self.r[:, self.kept])

    def drop(self, matrix: np.ndarray) -> np.ndarray:
        """Return the kept columns of a matrix, uncopied if they are all of them."""
        return matrix if self.kept.all() else matrix[..., self.kept]

    def dropped(self, names: Sequence[str]) -> list[str]:
        """Return the names of the aliased columns."""
        return list(compress(names, ~self.kept))


def estimable(X: np.ndarray, kept: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Mark the contrasts of `X`'s columns that do not depend on which aliased ones were dropped."""
    if kept.all():
        return np.ones(len(rows), dtype=bool)
    r = triangle(X)
    norms = np.linalg.norm(r, axis=0)
    norms[norms == 0] = 1.0
    r, rows = r / norms, rows / norms
    aliases = np.linalg.lstsq(r[:, kept], r[:, ~kept], rcond=1e-15)[0]
    gap = np.abs(rows[:, ~kept] - rows[:, kept] @ aliases).max(axis=1)
    return gap <= 1e-6 * np.abs(rows).max(axis=1)


def undetermined(
    X: np.ndarray, kept: np.ndarray, names: Sequence[str], rows: np.ndarray
) -> np.ndarray:
    """Mark the new `rows` whose prediction a fit to `X` does not determine, and warn of them."""
    unknown = ~estimable(X, kept, rows)
    if unknown.any():
        warn(
            f"The data do not determine {np.count_nonzero(unknown):,} of the predictions, which "
            f"are NaN. They need the dropped columns {listing(list(compress(names, ~kept)), 3)}, "
            "as when no fitted row has their combination of levels."
        )
    return unknown
