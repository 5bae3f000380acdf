"""Banded `blocks.Blocks`, for long series whose distant rows have a negligible correlation.

A band matrix has a row for each row of the data: its diagonal entry, then those that follow it.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import blas, lapack

from hdstat.core.checks import check_memory
from hdstat.mixed.correlation import DistanceCorrelation
from hdstat.mixed.engine.correlated import series_kernels as kernels
from hdstat.mixed.engine.correlated.dense_blocks import REMEDY
from hdstat.mixed.engine.rows import Pairs

_NEGLIGIBLE = 1e-17
_CHUNK = 2**15  # entries that fit the cache together


class Band:
    """The banded correlation matrix of some series. `first` marks the first row of each series."""

    def __init__(
        self, structure: DistanceCorrelation, first: np.ndarray, time: np.ndarray, share: np.ndarray
    ) -> None:
        self.structure, self.time, self.share = structure, time, share
        series, gaps = first.cumsum() - 1, np.diff(time)[~first[1:]]
        self._ends = np.append(np.flatnonzero(first)[1:], len(first))[series]
        self._distances = np.geomspace(gaps.min(), 1.1 * np.ptp(time), 1000)
        self._line = time + series * 1.1 * np.ptp(time)  # increasing across all series

    def widths(self, theta: np.ndarray) -> np.ndarray:
        """Return each row's bandwidth: one plus the number of later rows it correlates with."""
        value, slopes = self.structure.at(theta, self._distances)
        felt = np.flatnonzero(np.abs([value, *slopes]).max(axis=0)[:-1] > _NEGLIGIBLE)
        reach = self._distances[felt.max(initial=0) + 1]
        last = np.minimum(np.searchsorted(self._line, self._line + reach, "right"), self._ends)
        return last - np.arange(len(last))

    def cost(self, widths: np.ndarray) -> float:
        """Estimate the time that factoring a band of these `widths` takes."""
        return 8.0 * len(widths) * widths.max() * (widths.max() + 150.0)

    def matrices(self, widths: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Return the correlation, then its derivative in each parameter."""
        n, width = len(widths), int(widths.max())
        check_memory(
            (2 * len(theta) + 5) * n * width,
            f"A {self.structure.title} correlation that reaches {width:,} rows",
            REMEDY,
        )
        ahead = sliding_window_view(np.append(self.time, np.zeros(width - 1)), width)
        out, step = np.empty((1 + len(theta), n, width)), 1 + _CHUNK // width
        for rows in (slice(i, i + step) for i in range(0, n, step)):
            value, slopes = self.structure.at(theta, np.abs(ahead[rows] - self.time[rows, None]))
            out[:, rows] = np.where(np.arange(width) < widths[rows, None], [value, *slopes], 0.0)
        out[:, :, 0] = np.eye(len(out), 1)
        return out


class Banded:
    """The factor of a `Band` at one parameter value."""

    def __init__(self, band: Band, widths: np.ndarray, theta: np.ndarray) -> None:
        self._widths, self._share = widths, band.share
        matrix, *self._slopes = band.matrices(widths, theta)
        self._reach = matrix.shape[1] - 1
        self._root, failed = lapack.dpbtrf(matrix.T, lower=1, overwrite_ab=1)
        if failed or self._root[0].min() < 1e-6:
            raise np.linalg.LinAlgError("the residual correlation is singular to rounding")
        self.logdet = 2 * float(band.share @ np.log(self._root[0]))

    def _each(self, routine: str, v: np.ndarray, trans: int = 0) -> np.ndarray:
        apply = getattr(blas, routine)
        rows = [apply(self._reach, self._root, row, lower=1, trans=trans) for row in v]
        return np.array(rows).reshape(v.shape)

    def _times(self, matrix: np.ndarray, u: np.ndarray) -> np.ndarray:
        return blas.dsbmv(self._reach, 1.0, matrix.T, u, lower=1)

    def solve(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._each("dtbsv", self.whiten(v), trans=1)

    def multiply(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return self.colour(self._each("dtbmv", v, trans=1))

    def whiten(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._each("dtbsv", v)

    def colour(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._each("dtbmv", v)

    def variates(self, u: np.ndarray) -> np.ndarray:  # noqa: D102
        return np.array([self._times(slope, u) for slope in self._slopes])

    def gradient(self, pairs: Pairs) -> np.ndarray:  # noqa: D102
        inverse = np.zeros(self._root.shape[::-1])
        kernels.invert_band(self._root.T, self._widths, inverse)
        total = 2 * np.array([self._share @ np.vecdot(slope, inverse) for slope in self._slopes])
        for left, right in pairs:
            for a, b in zip(left, right, strict=True):
                total -= self.variates(b) @ a
        return total
