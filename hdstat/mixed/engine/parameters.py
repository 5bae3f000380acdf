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

from hdstat.mixed.engine import chart_kernels as kernels
from hdstat.mixed.structures.variance import VarianceModel

_LOG_VARIANCE_LIMIT = 30.0
_ONE = np.ones(1, dtype=bool)


class Point(NamedTuple):
    """A feasible `theta`, with the eigenvalues (falling, by term) and eigenvectors of G."""

    theta: np.ndarray
    values: np.ndarray
    vectors: np.ndarray


class Chart(NamedTuple):
    """Local coordinates in which simple bounds keep G positive semidefinite, to first order.

    G's coordinates are its entries in the basis of its current eigenvectors.

    Attributes
    ----------
    basis : ndarray
        The change in `theta` for each coordinate, as columns.
    limits : ndarray
        In three rows: the lower and upper limits of a step, and what the curved boundary adds to
        a covariance's second derivative when its variance, `Space.anchor`, is fixed at zero.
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
        The entry of G that each of the first `n_random` parameters is. `positions` stacks them.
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
        self.positions = np.array(pairs, dtype=np.intp).reshape(-1, 2).T.copy()
        self.row, self.column = self.positions
        self.width, self.n_random = sum(widths), len(pairs)
        self.on_diagonal = self.row == self.column
        self._count = 2.0 - self.on_diagonal  # how often each parameter occurs in G
        self._flat = self.row * self.width + self.column
        self._lookup = np.full((self.width, self.width), -1)
        self._lookup[self.row, self.column] = self._lookup[self.column, self.row] = range(
            len(pairs)
        )
        self._mask, self._identity = (self._lookup >= 0) * 1.0, np.eye(self.width)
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
        return theta.take(self._lookup, axis=-1) * self._mask

    def entries(self, G: np.ndarray) -> np.ndarray:
        """Undo `matrix`."""
        return G.take(self._flat)

    def slope_matrix(self, gradient: np.ndarray) -> np.ndarray:
        """Return a gradient in `theta` as the derivative in the matrix G."""
        return self.matrix(gradient[..., : self.n_random] / self._count)

    def gradient(self, slope: np.ndarray) -> np.ndarray:
        """Undo `slope_matrix`."""
        return self.entries(slope) * self._count

    def point(self, theta: np.ndarray) -> Point:
        """Return the feasible point that is nearest to `theta`."""
        theta = np.minimum(np.maximum(theta, self.bounds[0]), self.bounds[1])
        values, vectors = np.empty((1, self.width)), np.empty((1, self.width, self.width))
        if self.width:
            self.project(_ONE, theta[None], values, vectors)
        return Point(theta, values[0], vectors[0])

    def project(
        self, active: np.ndarray, theta: np.ndarray, values: np.ndarray, vectors: np.ndarray
    ) -> None:
        """Make G feasible in each `active` row of `theta`, and fill the rest of its `Point`."""
        G = self.matrix(theta)
        np.copyto(values, 0.0, where=active[:, None])
        np.copyto(vectors, self._identity, where=active[:, None, None])
        if self.n_random > self.width:
            kernels.diagonalise(active, G, values, vectors)
        kernels.clip(active, G, self.term, self.positions, theta, values, vectors)

    def chart(self, point: Point, gradient: np.ndarray) -> Chart:
        """Return coordinates around `point`, for an objective with this gradient there."""
        basis, limits = np.zeros((1, self.size, self.size)), np.zeros((1, 3, self.size))
        theta, values, vectors = point
        self.fill_charts(
            _ONE, theta[None], values[None], vectors[None], gradient[None], basis, limits
        )
        return Chart(basis[0], limits[0])

    def fill_charts(
        self,
        active: np.ndarray,
        theta: np.ndarray,
        values: np.ndarray,
        vectors: np.ndarray,
        gradient: np.ndarray,
        *chart: np.ndarray,
    ) -> None:
        """Fill the fields of a `Chart` around each `active` row of points."""
        if self.n_random > self.width and np.count_nonzero(values) < values.size - 1:
            # Diagonalise the gradient in G's null space, so that no descent direction is missed.
            vectors = vectors.copy()
            slope = vectors.mT @ self.slope_matrix(gradient) @ vectors
            kernels.diagonalise(active, slope, values, vectors)
        kernels.fill_charts(
            active, theta, values, vectors, gradient, self.positions, self.bounds, *chart
        )
