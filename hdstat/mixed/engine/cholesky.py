"""The Cholesky factor of I + Z'KZ, with sparse leading columns and a dense trailing block.

With nested terms, the whole factor is sparse. With crossed terms, only the largest term's columns
are; the others fill in, and LAPACK factors their block. `sparse_kernels` describes the storage.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from hdstat.core.checks import check_memory
from hdstat.mixed.engine import ordering_kernels
from hdstat.mixed.engine import sparse_kernels as kernels

_NOTHING = np.empty(0, dtype=np.intp)
_SMALL = 48  # below this order, a call to LAPACK costs more than it saves
_WORTH_ORDERING = 300  # a smaller dense block is cheaper to factor than to reorder
_REMEDY = "Leave out a random term that is crossed with another, or with the series."
_SPARSE_PENALTY = 30  # the cost of a sparse operation, in dense ones


class Pattern:
    """The factor's sparsity pattern. Each data row links its columns in `left` to those in `right`.

    Attributes
    ----------
    split, order : int
        How many columns are sparse, and how many dense.
    dense : ndarray or slice
        Which columns are dense.
    diagonal : ndarray
        Where each column's pivot is stored.
    """

    def __init__(self, left: np.ndarray, right: np.ndarray, size: int) -> None:
        self.left, self.right, self.size = left, right, size
        check_memory(2 * left.size * len(right), "The random effects' design", _REMEDY)
        self._position, column = None, np.arange(size)
        graph = self._analyse(left, right)
        if self.order > _WORTH_ORDERING:
            self._check_memory(self.order**2 / 2)  # reordering would save half at best
            column = self._reorder(*graph)
            self._position = column.argsort()
            self._analyse(self._position[left], self._position[right])
        split, start = self.split, self.start
        self.length = self.offset + self.order**2
        self._check_memory(self.length)
        self.diagonal = np.concatenate([start[:split], start[split + 1 :] + np.arange(split, size)])
        self.dense: np.ndarray | slice = slice(split, None)
        if self._position is not None:
            self.diagonal, self.dense = self.diagonal[self._position], column[split:]
        self.where = self.locate(left, right)
        # Solves run over the entries below the diagonal: most columns are too short for a loop.
        own = np.arange(split).repeat(start[1 : split + 1] - start[:split])
        below = np.flatnonzero(self.rows != own)
        plan = [column[self.rows[below]], column[own[below]], below]
        self.forward = np.array(plan, np.uintp).T.copy()
        self.backward = self.forward[::-1].take([1, 0, 2], axis=1)

    def _check_memory(self, length: float) -> None:
        check_memory(3 * length, f"The factor of {self.size:,} crossed random effects", _REMEDY)

    def _analyse(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the pattern for this order of columns; return each column's earlier neighbours."""
        size = self.size
        counts = np.zeros(size, dtype=np.intp)
        kernels.link(left, right, counts, _NOTHING)
        ends = counts.cumsum()
        earlier = np.empty(ends[-1], dtype=np.intp)
        kernels.link(left, right, ends - counts, earlier)
        work, counts = np.empty((size, 2), dtype=np.intp), np.ones(size, dtype=np.intp)
        kernels.fill(ends, earlier, size, work, counts, _NOTHING)
        self.split = split = _best_split(counts)
        self.order = size - split
        self.start = start = np.zeros(size + 1, dtype=np.intp)
        counts[:split].cumsum(out=start[1 : split + 1])
        self.offset = int(start[split])
        if self.order:
            start[split + 1 :] = self.offset - split + self.order * np.arange(self.order)
        self._check_memory(self.offset)
        self.rows = np.empty(self.offset, dtype=np.intp)
        self.rows[start[:split]] = np.arange(split)
        kernels.fill(ends, earlier, split, work, start + 1, self.rows)
        return ends, earlier

    def _reorder(self, ends: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Return the columns in an order that shrinks the dense block, whose cost is cubic."""
        first = max(0, self.size - 3 * self.order)
        count = self.size - first
        bits = np.zeros((count, count // 64 + 1), np.uint64)
        ordering_kernels.connect(ends, earlier, self.start, self.rows, first, bits)
        degree, step = np.bitwise_count(bits).sum(axis=1, dtype=np.intp), np.full(count, count)
        ordering_kernels.minimum_degree(bits, degree, step)
        return np.concatenate([np.arange(first), first + np.lexsort((degree, step))])

    def locate(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return where each row's pairs of columns are stored. They must be in the pattern."""
        if self._position is not None:
            left, right = self._position[left], self._position[right]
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
        self._reciprocals = 1 / self.pivots
        if p.order:  # LAPACK stores the pivots' square roots, and divides by them when it solves
            self.pivots[p.dense] **= 2
            self._reciprocals[p.dense] = 1.0

    def solve(self, b: np.ndarray) -> None:
        """Overwrite each row of `b` with its solution."""
        p = self.pattern
        kernels.sweep(p.forward, self._x, b)
        b *= self._reciprocals
        if p.order:
            b[:, p.dense] = lapack.dpotrs(p.square(self._x), b[:, p.dense].T, lower=1)[0].T
        kernels.sweep(p.backward, self._x, b)

    def inverse(self) -> np.ndarray:
        """Return the inverse's entries wherever the factor has one."""
        p = self.pattern
        y = np.empty(p.length)
        y[: p.offset] = 0.0
        if p.order:
            y[p.offset :] = self._x[p.offset :]
            lapack.dpotri(p.square(y), lower=1, overwrite_c=1)
        kernels.invert(*self._sparse, y)
        return y
