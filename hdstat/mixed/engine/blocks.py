"""A correlation matrix that is block diagonal by series, factored at one parameter value.

Each class has the methods of `Blocks`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from hdstat.core.checks import check_memory
from hdstat.core.columns import dense_codes
from hdstat.mixed.correlation import (
    ChainCorrelation,
    Correlation,
    DistanceCorrelation,
    TableCorrelation,
)
from hdstat.mixed.engine import series_kernels as kernels
from hdstat.mixed.engine.rows import common_patterns, equal_runs

Pairs = list[tuple[np.ndarray, np.ndarray]]


class Blocks(Protocol):
    """A factored correlation matrix C = L L'."""

    logdet: float

    def solve(self, v: np.ndarray) -> np.ndarray:
        """Return the inverse of C times `v`."""

    def multiply(self, v: np.ndarray) -> np.ndarray:
        """Return C times `v`."""

    def whiten(self, v: np.ndarray) -> np.ndarray:
        """Return the inverse of L times `v`."""

    def colour(self, v: np.ndarray) -> np.ndarray:
        """Return L times `v`."""

    def variates(self, u: np.ndarray) -> np.ndarray:
        """Return the derivative of C in each parameter times the vector `u`."""

    def gradient(self, pairs: Pairs) -> np.ndarray:
        """Return the derivatives of `logdet` less each pair's ``trace(left' C right)``."""


def factoriser(
    structure: Correlation | None, first: np.ndarray, time: np.ndarray, share: np.ndarray
) -> Callable[[np.ndarray], Blocks]:
    """Prepare series that start where `first`; return the function from parameters to `Blocks`.

    That function raises `numpy.linalg.LinAlgError` where C is not positive definite.
    """
    if structure is None:
        return Identity
    if isinstance(structure, ChainCorrelation):
        gaps = np.ones(len(time))
        np.subtract(time[1:], time[:-1], out=gaps[1:], where=~first[1:])
        if structure.clock == "steps":  # powers are slow, and there are few distinct ones
            which, steps = dense_codes(gaps.astype(np.intp))
            return partial(Chain, structure, steps, which, 1.0 - first, share)
        return partial(Chain, structure, gaps, slice(None), 1.0 - first, share)
    batches = _batches(structure, first, time, share)
    if isinstance(structure, TableCorrelation):
        return partial(Tabulated, batches, structure)
    assert isinstance(structure, DistanceCorrelation)
    return partial(Smooth, batches, structure)


class Identity:
    """Independent residuals."""

    logdet = 0.0

    def __init__(self, theta: np.ndarray) -> None:
        pass

    def solve(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return v

    multiply = whiten = colour = solve

    def variates(self, u: np.ndarray) -> np.ndarray:  # noqa: D102
        return np.empty((0, len(u)))

    def gradient(self, pairs: Pairs) -> np.ndarray:  # noqa: D102
        return np.empty(0)


class Chain:
    """`Blocks` by a scalar Kalman filter, which forms no matrix."""

    def __init__(
        self,
        structure: ChainCorrelation,
        gaps: np.ndarray,
        which: np.ndarray | slice,
        linked: np.ndarray,
        share: np.ndarray,
        theta: np.ndarray,
    ) -> None:
        decay, level = structure.decay(theta, gaps), structure.level(theta)
        self._decay = linked if decay is None else decay[0][which] * linked
        self._slope = linked if decay is None else decay[1][which] * linked
        self._level, level_slope = level or (1.0, 0.0)
        # The kernels give derivatives in the decay and in the level; keep those that are free.
        self._free = slice(decay is None, 1 + (level is not None))
        self._factors = np.array([self._level, level_slope])
        out = np.empty((4, len(linked)))
        kernels.chain_factor(self._decay, self._slope, float(self._level), out)
        self._precision, self._gain = out[0], out[1]
        if not (self._precision.min() > 0 and self._precision.max() < 1e14):
            raise np.linalg.LinAlgError("the residual correlation is not positive definite")
        self.logdet = -float(np.dot(share, np.log(self._precision)))
        self._logdet_gradient = np.dot(out[2:], share)
        self._logdet_gradient[1] *= level_slope

    def _filter(self, v: np.ndarray, inverse: bool = False) -> np.ndarray:
        out = np.empty(v.shape)
        kernels.chain_filter(self._decay, self._gain, v, inverse, out)
        return out

    def _sums(self, v: np.ndarray) -> np.ndarray:
        out = np.zeros((2, *v.shape))
        kernels.chain_sums(self._decay, self._slope, v, out)
        return out

    def solve(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        out = self._filter(v)
        kernels.chain_smooth(self._decay, self._gain, self._precision, out)
        return out

    def multiply(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return v + self._level * self._sums(v)[1]

    def whiten(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._filter(v) * np.sqrt(self._precision)

    def colour(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._filter(v / np.sqrt(self._precision), inverse=True)

    def variates(self, u: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._sums(u[None])[self._free, 0] * self._factors[self._free, None]

    def gradient(self, pairs: Pairs) -> np.ndarray:  # noqa: D102
        total = self._logdet_gradient
        for left, right in pairs:
            total = total - self._factors * kernels.chain_trace(
                self._decay, self._slope, left, right
            )
        return total[self._free]


@dataclass(frozen=True)
class _Batch:
    """Series of one length. If all have the same times, `pairs` and `share` hold only one."""

    rows: np.ndarray  # series by position
    pairs: np.ndarray  # distances, or positions in a table, for each pair of positions
    share: np.ndarray

    def take(self, v: np.ndarray) -> np.ndarray:
        """Return the batch's part of `v`, as one matrix for each pattern of times."""
        part = v.take(self.rows, axis=1)
        return part.reshape(1, -1, part.shape[2]) if len(self.pairs) == 1 else part.swapaxes(0, 1)

    def put(self, part: np.ndarray, out: np.ndarray) -> None:
        """Undo `take`."""
        part = part.reshape(len(out), *self.rows.shape) if len(part) == 1 else part.swapaxes(0, 1)
        for values, target in zip(part, out, strict=True):
            target[self.rows] = values


def _batches(
    structure: Correlation, first: np.ndarray, time: np.ndarray, share: np.ndarray
) -> list[_Batch]:
    found = []
    for run in equal_runs(first):
        length, times = run.shape[1], time[run]
        # A batch of its own must save more than its overhead.
        patterns, single = common_patterns(times, 2 + 4000 // length**2)
        found += [(run[m], times[m[:1]], share[run[m, 0]].sum(keepdims=True)) for m in patterns]
        if len(single):
            found.append((run[single], times[single], share[run[single, 0]]))
    check_memory(
        8 * sum(times.size * times.shape[1] for _, times, _ in found),
        f"The {structure.title} correlation of series with up to {found[-1][0].shape[1]:,} rows",
        "hd.AR1, hd.Exponential and hd.CompoundSymmetry need no matrix for a series.",
    )
    batches = []
    for rows, times, total in found:
        s, t = times[:, :, None], times[:, None, :]
        if isinstance(structure, TableCorrelation):
            pairs = structure.index(s.astype(np.intp), t.astype(np.intp))
        else:
            pairs = np.abs(s - t)
        batches.append(_Batch(rows, pairs, total))
    return batches


def _invert_lower(roots: np.ndarray) -> np.ndarray:
    if roots.shape[1] < 40:
        out = np.zeros_like(roots)
        kernels.invert_lower(roots, out)
        return out
    out = np.array([lapack.dtrtri(root.T)[0].T for root in roots])
    out[np.abs(out) < 1e-60] = 0.0  # far from the diagonal, products would underflow
    return out


class _Dense:
    """`Blocks` by one Cholesky factor for each pattern of times."""

    def __init__(self, batches: list[_Batch], matrices: list[np.ndarray]) -> None:
        self._batches = batches
        self._roots = [np.linalg.cholesky(matrix) for matrix in matrices]
        diagonals = [root.diagonal(axis1=1, axis2=2) for root in self._roots]
        if min(diagonal.min() for diagonal in diagonals) < 1e-6:
            raise np.linalg.LinAlgError("the residual correlation is singular to rounding")
        self._inverses = [_invert_lower(root) for root in self._roots]
        self.logdet = 2 * sum(
            float(batch.share @ np.log(diagonal).sum(axis=1))
            for batch, diagonal in zip(batches, diagonals, strict=True)
        )

    def _apply(self, matrices: list[np.ndarray], v: np.ndarray, back: int = 0) -> np.ndarray:
        """Multiply by each matrix; also by its transpose, before (`back` -1) or after (1)."""
        out = np.empty(v.shape)
        for batch, matrix in zip(self._batches, matrices, strict=True):
            part = batch.take(v)
            part = (part @ matrix if back < 0 else part) @ matrix.mT
            batch.put(part @ matrix if back > 0 else part, out)
        return out

    def solve(self, v: np.ndarray) -> np.ndarray:
        return self._apply(self._inverses, v, back=1)

    def multiply(self, v: np.ndarray) -> np.ndarray:
        return self._apply(self._roots, v, back=-1)

    def whiten(self, v: np.ndarray) -> np.ndarray:
        return self._apply(self._inverses, v)

    def colour(self, v: np.ndarray) -> np.ndarray:
        return self._apply(self._roots, v)

    def _adjoints(self, pairs: Pairs) -> Iterator[np.ndarray]:
        """Yield, batch by batch, what `gradient` would be for each entry of C."""
        for batch, inverse in zip(self._batches, self._inverses, strict=True):
            adjoint = batch.share[:, None, None] * (inverse.mT @ inverse)
            for left, right in pairs:
                adjoint -= batch.take(left).mT @ batch.take(right)
            yield adjoint


class Smooth(_Dense):
    """`Blocks` of a `DistanceCorrelation`."""

    def __init__(
        self, batches: list[_Batch], structure: DistanceCorrelation, theta: np.ndarray
    ) -> None:
        matrices, self._slopes = [], []
        for batch in batches:
            value, slopes = structure.at(theta, batch.pairs)
            diagonal = np.arange(value.shape[1])
            stacked = np.array(slopes)
            value[:, diagonal, diagonal], stacked[:, :, diagonal, diagonal] = 1.0, 0.0
            matrices.append(value)
            self._slopes.append(stacked)
        super().__init__(batches, matrices)

    def variates(self, u: np.ndarray) -> np.ndarray:  # noqa: D102
        each = zip(*self._slopes, strict=True)
        return np.vstack([self._apply(list(slopes), u[None]) for slopes in each])

    def gradient(self, pairs: Pairs) -> np.ndarray:  # noqa: D102
        parts = zip(self._slopes, self._adjoints(pairs), strict=True)
        return np.sum([s.reshape(len(s), -1) @ adjoint.ravel() for s, adjoint in parts], axis=0)


class Tabulated(_Dense):
    """`Blocks` of a `TableCorrelation`."""

    def __init__(
        self, batches: list[_Batch], structure: TableCorrelation, theta: np.ndarray
    ) -> None:
        values, self._slopes = structure.table(theta)
        table, self._size = np.concatenate([[1.0], values]), len(theta) + 1
        super().__init__(batches, [table[batch.pairs] for batch in batches])

    def variates(self, u: np.ndarray) -> np.ndarray:  # noqa: D102
        out = np.zeros(len(u) * self._size)
        for batch in self._batches:
            where = batch.pairs * len(u) + batch.rows[:, :, None]
            values = np.broadcast_to(u[batch.rows][:, None, :], where.shape)
            np.add.at(out, where.ravel(), values.ravel())
        return self._slopes @ out.reshape(-1, len(u))[1:]

    def gradient(self, pairs: Pairs) -> np.ndarray:  # noqa: D102
        parts = zip(self._batches, self._adjoints(pairs), strict=True)
        sums = [np.bincount(b.pairs.ravel(), adjoint.ravel(), self._size) for b, adjoint in parts]
        return self._slopes @ np.sum(sums, axis=0)[1:]
