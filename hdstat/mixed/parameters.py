"""The covariance parameters as one vector `theta`, and local coordinates around a value of it.

`theta` holds the lower triangle of each random term's covariance G, relative to the residual
variance; then the log variances of the strata after the first; then the correlation's own.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

_LOG_VARIANCE_LIMIT = 30.0
_STRIDE = 1.5  # the longest step of a residual parameter


class Point(NamedTuple):
    """A feasible `theta`, with the eigenvalues (falling, by term) and eigenvectors of G."""

    theta: np.ndarray
    values: np.ndarray
    vectors: np.ndarray


class Chart(NamedTuple):
    """Coordinates in which the positive semidefinite cone is a box, to first order.

    G's coordinates are its entries in its own eigenvectors.

    Attributes
    ----------
    basis : ndarray
        The change in `theta` for each coordinate, as columns.
    lower, upper : ndarray
        The limits of a step.
    bend : ndarray
        What the cone's curvature adds to a coordinate's second derivative, once its `anchor`
        coordinate, an eigenvalue, is held at zero.
    """

    basis: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    bend: np.ndarray
    anchor: np.ndarray


@cache
def _triangles(widths: tuple[int, ...]) -> tuple[list[slice], np.ndarray, np.ndarray, np.ndarray]:
    ends = np.cumsum(widths, dtype=int).tolist()
    spans = [slice(end - width, end) for end, width in zip(ends, widths, strict=True)]
    pairs = [(r, c) for s in spans for r in range(s.start, s.stop) for c in range(s.start, r + 1)]
    row, column = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
    return spans, row, column, np.flatnonzero(row == column)[row]


class Space:
    """The layout and limits of `theta`.

    Attributes
    ----------
    spans : list of slice
        Each random term's columns in Z. G is block diagonal over them.
    row, column : ndarray of int
        The entry of G that each of the first `n_random` parameters is.
    strata, correlation : slice
        The other parameters.
    """

    def __init__(
        self, widths: Sequence[int], n_strata: int, bounds: Sequence[tuple[float, float]]
    ) -> None:
        self.spans, self.row, self.column, self._anchor = _triangles(tuple(widths))
        self.width, self.n_random = sum(widths), len(self.row)
        self.on_diagonal = self.row == self.column
        self.count = 2.0 - self.on_diagonal  # how often each parameter occurs in G
        self.strata = slice(self.n_random, self.n_random + n_strata - 1)
        self.correlation = slice(self.strata.stop, self.strata.stop + len(bounds))
        self.size = self.correlation.stop
        limits = [(-np.inf, np.inf)] * self.n_random
        limits += [(-_LOG_VARIANCE_LIMIT, _LOG_VARIANCE_LIMIT)] * (n_strata - 1)
        self.lower, self.upper = np.array([*limits, *bounds]).reshape(-1, 2).T

    def matrix(self, entries: np.ndarray) -> np.ndarray:
        """Return the symmetric matrix, shaped like G, whose lower triangles start `entries`."""
        out = np.zeros((self.width, self.width))
        out[self.row, self.column] = out[self.column, self.row] = entries[: self.n_random]
        return out

    def slope_matrix(self, gradient: np.ndarray) -> np.ndarray:
        """Return a gradient in `theta` as the derivative in the matrix G."""
        return self.matrix(gradient[: self.n_random] / self.count)

    def point(self, theta: np.ndarray) -> Point:
        """Return the feasible point that is nearest to `theta`."""
        theta = np.minimum(np.maximum(theta, self.lower), self.upper)
        vectors = self.matrix(theta)
        values, clipped = np.empty(self.width), False
        for span in self.spans:
            own, directions, _ = lapack.dsyev(-vectors[span, span])
            rounding = 1e-14 * min(own[0], -0.1)
            if own[-1] >= rounding:
                own[own >= rounding], clipped = 0.0, True
            values[span], vectors[span, span] = 0.0 - own, directions
        if clipped:
            theta[: self.n_random] = ((vectors * values) @ vectors.T)[self.row, self.column]
        return Point(theta, values, vectors)

    def chart(self, point: Point, gradient: np.ndarray) -> Chart:
        """Return coordinates around `point`, for an objective with this gradient there."""
        k, row, column = self.n_random, self.row, self.column
        basis, bend, anchor = np.eye(self.size), np.zeros(self.size), np.arange(self.size)
        lower = np.maximum(self.lower - point.theta, -_STRIDE)
        upper = np.minimum(self.upper - point.theta, _STRIDE)
        if k:
            vectors, values = point.vectors, point.values
            if not values.all():
                vectors = self._turn_null_spaces(point, gradient)
            by_row, by_column = vectors[row], vectors[column]
            products = by_row[:, row] * by_column[:, column] + by_row[:, column] * by_column[:, row]
            basis[:k, :k] = products * (self.count / 2)
            larger = values[column]
            turns = (larger > 0) & ~self.on_diagonal  # two null directions cannot covary yet
            upper[:k] = (100 * larger + 10) * (turns | self.on_diagonal)
            lower[:k] = np.where(self.on_diagonal, -larger, -upper[:k])
            anchor[:k] = self._anchor
            push = np.maximum(gradient @ basis[:, self._anchor], 0.0)
            np.divide(2 * push, larger, out=bend[:k], where=turns)
        return Chart(basis, lower, upper, bend, anchor)

    def _turn_null_spaces(self, point: Point, gradient: np.ndarray) -> np.ndarray:
        """Choose G's null vectors so that any way downhill from zero lies along one of them."""
        vectors, slope = point.vectors.copy(), self.slope_matrix(gradient)
        for span in self.spans:
            null = span.start + np.flatnonzero(point.values[span] == 0)
            if len(null) > 1:
                part = vectors[:, null]
                vectors[:, null] = part @ np.linalg.eigh(part.T @ slope @ part)[1]
        return vectors
