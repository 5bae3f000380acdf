"""The covariance parameters as one vector `theta`, and local coordinates around a value of it.

`theta` holds the lower triangle of each random term's covariance G, relative to the residual
variance; then the log variances of the strata after the first; then the parameters of a variance
function; then the correlation's own.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from hdstat.mixed.engine.newton_kernels import fill_chart
from hdstat.mixed.structures.variance import VarianceModel

_LOG_VARIANCE_LIMIT = 30.0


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
    limits : ndarray
        In three rows: the lower and upper limits of a step, and what the cone's curvature adds to
        a coordinate's second derivative once its `Space.anchor` is held at zero.
    """

    basis: np.ndarray
    limits: np.ndarray


class Space:
    """The layout and limits of `theta`.

    Attributes
    ----------
    spans : list of slice
        Each random term's variables in Z. G is block diagonal over them.
    levels : sequence of int
        How many groups each term has in the data.
    term : ndarray of int
        The term of each variable in Z.
    row, column : ndarray of int
        The entry of G that each of the first `n_random` parameters is.
    anchor : ndarray of int
        For a covariance, the parameter that is the variance in its row; otherwise itself.
    strata, variance, correlation : slice
        The other parameters.
    bounds : ndarray
        The lower and the upper limits of `theta`, in two rows.
    function : VarianceModel or None
    """

    def __init__(
        self,
        widths: Sequence[int],
        levels: Sequence[int],
        n_strata: int,
        bounds: Sequence[tuple[float, float]],
        function: VarianceModel | None = None,
    ) -> None:
        self.levels, self.function = levels, function
        self.spans = [
            slice(end - q, end) for end, q in zip(accumulate(widths), widths, strict=True)
        ]
        self.term = np.array([t for t, q in enumerate(widths) for _ in range(q)], dtype=np.intp)
        pairs = [
            (r, c)
            for s in self.spans
            for r in range(s.start, s.stop)
            for c in range(s.start, r + 1)
        ]
        self._entries = np.array(pairs, dtype=np.intp).reshape(-1, 2).T.copy()
        self.row, self.column = self._entries
        self.width, self.n_random = sum(widths), len(pairs)
        self.on_diagonal = self.row == self.column
        self._count = 2.0 - self.on_diagonal  # how often each parameter occurs in G
        self._flat = self.row * self.width + self.column
        self._lookup = np.full((self.width, self.width), -1)
        self._lookup[self.row, self.column] = self._lookup[self.column, self.row] = range(
            len(pairs)
        )
        self._mask = (self._lookup >= 0) * 1.0
        self.strata = slice(self.n_random, self.n_random + n_strata - 1)
        own = function.bounds if function else []
        self.variance = slice(self.strata.stop, self.strata.stop + len(own))
        self.correlation = slice(self.variance.stop, self.variance.stop + len(bounds))
        self.size = self.correlation.stop
        self.anchor = np.arange(self.size)
        self.anchor[: self.n_random] += self.row - self.column
        limits = [(-np.inf, np.inf)] * self.n_random
        limits += [(-_LOG_VARIANCE_LIMIT, _LOG_VARIANCE_LIMIT)] * (n_strata - 1)
        self.bounds = np.array([*limits, *own, *bounds]).reshape(-1, 2).T.copy()

    def holding(self, index: int, value: float) -> Space:
        """Return this space with one residual parameter fixed."""
        other = copy.copy(self)
        other.bounds = self.bounds.copy()
        other.bounds[:, index] = value
        return other

    def matrix(self, theta: np.ndarray) -> np.ndarray:
        """Return G."""
        return theta.take(self._lookup) * self._mask

    def entries(self, G: np.ndarray) -> np.ndarray:
        """Undo `matrix`."""
        return G.take(self._flat)

    def slope_matrix(self, gradient: np.ndarray) -> np.ndarray:
        """Return a gradient in `theta` as the derivative in the matrix G."""
        return self.matrix(gradient[: self.n_random] / self._count)

    def gradient(self, slope: np.ndarray) -> np.ndarray:
        """Undo `slope_matrix`."""
        return self.entries(slope) * self._count

    def point(self, theta: np.ndarray) -> Point:
        """Return the feasible point that is nearest to `theta`."""
        theta = np.minimum(np.maximum(theta, self.bounds[0]), self.bounds[1])
        vectors = self.matrix(theta)
        values, clipped = np.empty(self.width), False
        for span in self.spans:
            own, directions, _ = lapack.dsyev(vectors[span, span])
            rounding = 1e-14 * max(own[-1], 0.1)
            if own[0] <= rounding:
                own[own <= rounding], clipped = 0.0, True
            values[span], vectors[span, span] = own[::-1], directions[:, ::-1]
        if clipped:
            theta[: self.n_random] = self.entries((vectors * values) @ vectors.T)
        return Point(theta, values, vectors)

    def chart(self, point: Point, gradient: np.ndarray) -> Chart:
        """Return coordinates around `point`, for an objective with this gradient there."""
        theta, values, vectors = point
        if np.count_nonzero(values) < self.width - 1:
            vectors = self._turn_null_spaces(point, gradient)
        chart = Chart(np.zeros((self.size, self.size)), np.zeros((3, self.size)))
        fill_chart(theta, values, vectors, gradient, self._entries, self.bounds, *chart)
        return chart

    def _turn_null_spaces(self, point: Point, gradient: np.ndarray) -> np.ndarray:
        """Choose G's null vectors so that any way downhill from zero lies along one of them."""
        vectors, slope = point.vectors.copy(), self.slope_matrix(gradient)
        for span in self.spans:
            null = span.start + np.flatnonzero(point.values[span] == 0)
            if len(null) > 1:
                part = vectors[:, null]
                vectors[:, null] = part @ np.linalg.eigh(part.T @ slope @ part)[1]
        return vectors
