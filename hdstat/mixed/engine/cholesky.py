"""Factor I + Z'KZ: sparse while elimination keeps it so, then dense in LAPACK.

Nested terms stay sparse throughout. Of crossed terms the largest does, and the others end in
the dense square. `sparse_kernels` describes the storage.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from hdstat.core.checks import check_memory
from hdstat.mixed.engine import sparse_kernels as kernels

_NOTHING = np.empty(0, dtype=np.intp)
_SMALL = 48  # below this order, a call to LAPACK costs more than it saves
_SPARSE_PENALTY = 30  # the cost of a sparse operation, in dense ones


class Pattern:
    """Where the factor has entries, if each row joins the columns in `left` and in `right`."""

    def __init__(self, left: np.ndarray, right: np.ndarray, size: int) -> None:
        self.left, self.right, self.size = left, right, size
        remedy = "Leave out a random term that is crossed with another, or with the series."
        check_memory(2 * left.size * len(right), "The random effects' design", remedy)
        counts = np.zeros(size, dtype=np.intp)
        kernels.link(left, right, counts, _NOTHING)
        ends = counts.cumsum()
        earlier = np.empty(ends[-1], dtype=np.intp)
        kernels.link(left, right, ends - counts, earlier)
        work, counts = np.empty((size, 2), dtype=np.intp), np.ones(size, dtype=np.intp)
        kernels.fill(ends, earlier, size, work, counts, _NOTHING)
        self.split = split = _best_split(counts)
        self.order = order = size - split
        self.start = start = np.zeros(size + 1, dtype=np.intp)
        counts[:split].cumsum(out=start[1 : split + 1])
        self.offset = int(start[split])
        self.diagonal = start[:split]
        if order:
            start[split + 1 :] = self.offset - split + order * np.arange(order)
            self.diagonal = np.r_[start[:split], start[split + 1 :] + np.arange(split, size)]
        self.length = self.offset + order**2
        check_memory(3 * self.length, f"The factor of {size:,} crossed random effects", remedy)
        self.rows = np.empty(self.offset, dtype=np.intp)
        self.rows[start[:split]] = np.arange(split)
        kernels.fill(ends, earlier, split, work, start + 1, self.rows)
        self.where = self.locate(left, right)
        # Solves run over the entries below the diagonal: most columns are too short for a loop.
        column = np.arange(split).repeat(counts[:split])
        below = np.flatnonzero(self.rows != column)
        self.forward = np.array([self.rows[below], column[below], below], np.uintp).T.copy()
        self.backward = self.forward[::-1].take([1, 0, 2], axis=1)

    def locate(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return where each row's pairs of columns are stored. They must be in the pattern."""
        where = np.empty((len(left), *right.shape), dtype=np.intp)
        kernels.locate(left, right, self.start, self.rows, self.split, where)
        return where

    def square(self, x: np.ndarray) -> np.ndarray:
        """Return the dense part of stored values, as a view in Fortran order."""
        return x[self.offset :].reshape(self.order, self.order).T


def _best_split(counts: np.ndarray) -> int:
    size = len(counts)
    if size <= _SMALL or counts.max() <= _SMALL // 4:
        return size
    sparse = _SPARSE_PENALTY * np.r_[0, np.cumsum(counts.astype(float) ** 2)]
    order = np.arange(size, -1.0, -1)
    split = int(np.argmin(sparse + order**3 / 3 + _SPARSE_PENALTY * order**2))
    return split if size - split > _SMALL else size


class Cholesky:
    """The factor of I + Z'KZ, given Z and KZ.

    Raises
    ------
    numpy.linalg.LinAlgError
        If rounding has made the matrix indefinite.
    """

    def __init__(self, pattern: Pattern, z: np.ndarray, kz: np.ndarray) -> None:
        self.pattern = p = pattern
        x = np.zeros(p.length)
        x[p.diagonal] = 1.0
        kernels.assemble(p.left, p.right, p.where, z, kz, x)
        self._sparse = (p.start, p.rows, p.split, x)
        kernels.eliminate(*self._sparse)
        failed = p.order and lapack.dpotrf(p.square(x), lower=1, overwrite_a=1, clean=0)[1]
        self._x, self.pivots = x, x[p.diagonal]
        if failed or not self.pivots.min() > 0:
            raise np.linalg.LinAlgError("the random effects' equations are not positive definite")
        self._reciprocals = 1 / self.pivots[: p.split]
        if p.order:
            self.pivots[p.split :] **= 2

    def solve(self, b: np.ndarray) -> None:
        """Overwrite each row of `b` with its solution."""
        p = self.pattern
        kernels.sweep(p.forward, self._x, b)
        b[:, : p.split] *= self._reciprocals
        if p.order:
            b[:, p.split :] = lapack.dpotrs(p.square(self._x), b[:, p.split :].T, lower=1)[0].T
        kernels.sweep(p.backward, self._x, b)

    def inverse(self) -> np.ndarray:
        """Return the inverse's entries wherever the factor has one."""
        p = self.pattern
        y = np.zeros(p.length)
        if p.order:
            y[p.offset :] = self._x[p.offset :]
            lapack.dpotri(p.square(y), lower=1, overwrite_c=1)
        kernels.invert(*self._sparse, y)
        return y
