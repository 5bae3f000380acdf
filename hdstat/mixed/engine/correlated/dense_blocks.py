"""`blocks.Blocks` by one dense Cholesky factor for each pattern of times."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from hdstat.core.checks import check_memory
from hdstat.mixed.correlation import Correlation, DistanceCorrelation, TableCorrelation
from hdstat.mixed.engine.correlated import series_kernels as kernels
from hdstat.mixed.engine.rows import Pairs, common_patterns, equal_runs

REMEDY = "Split the series with group=. In time, hd.AR1, hd.ARMA and hd.Exponential need no matrix."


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


class Patterns:
    """Series, grouped by their length and their times or places. `first` marks their first rows.

    Attributes
    ----------
    cost : float
        The time that factoring them takes, in the units of `band_blocks.Band.cost`.
    """

    def __init__(
        self,
        structure: Correlation,
        first: np.ndarray,
        time: np.ndarray,
        share: np.ndarray,
        coords: np.ndarray | None = None,
    ) -> None:
        self.structure, found = structure, []
        places = time[:, None] if coords is None else coords.T
        for run in equal_runs(first):
            length, times = run.shape[1], places[run]
            # Series with the same times share a factor if there are enough to repay the overhead.
            patterns, single = common_patterns(times.reshape(len(run), -1), 2 + 4000 // length**2)
            for m in patterns:
                found.append((run[m], times[m[:1]], share[run[m, 0]].sum(keepdims=True)))
            if len(single):
                found.append((run[single], times[single], share[run[single, 0]]))
        self._found, self.longest = found, length
        self._entries = sum(len(times) * times.shape[1] ** 2 for _, times, _ in found)
        self.cost = self._entries * (length + 1000.0)

    @cached_property
    def batches(self) -> list[_Batch]:
        """The series with their pairwise distances, which are not needed if a band is used."""
        structure, batches = self.structure, []
        check_memory(
            8 * self._entries,
            f"The {structure.title} correlation of series with up to {self.longest:,} rows",
            REMEDY,
        )
        for rows, times, total in self._found:
            s, t = times[:, :, None, 0], times[:, None, :, 0]
            if isinstance(structure, TableCorrelation):
                pairs = structure.index(s.astype(np.intp), t.astype(np.intp))
            elif times.shape[2] == 1:
                pairs = np.abs(s - t)
            else:
                axes = np.moveaxis(times, 2, 0)
                pairs = np.sqrt(sum((x[:, :, None] - x[:, None]) ** 2 for x in axes))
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
    """The Cholesky factors and solves that `Smooth` and `Tabulated` share."""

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
        """Yield, for each batch, the derivatives of `gradient`'s objective in the entries of C."""
        for batch, inverse in zip(self._batches, self._inverses, strict=True):
            adjoint = batch.share[:, None, None] * (inverse.mT @ inverse)
            for left, right in pairs:
                adjoint -= batch.take(left).mT @ batch.take(right)
            yield adjoint


class Smooth(_Dense):
    """`Blocks` of a `DistanceCorrelation`."""

    def __init__(
        self, patterns: Patterns, structure: DistanceCorrelation, theta: np.ndarray
    ) -> None:
        batches, matrices, self._slopes = patterns.batches, [], []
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

    def __init__(self, patterns: Patterns, structure: TableCorrelation, theta: np.ndarray) -> None:
        batches = patterns.batches
        values, self._slopes = structure.table(theta)
        table, self._size = np.concatenate([[1.0], values]), len(values) + 1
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
