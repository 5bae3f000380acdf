"""Adaptive thresholding of a residual covariance, a block of columns at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from hdstat.core.checks import check_memory
from hdstat.core.errors import InputError
from hdstat.core.progress import progress

SCAD_SHAPE = 3.7
_MOST_COLUMNS = 100_000
USUAL_CONSTANT = 0.5
MARGIN = 0.1

_TILE = 256
_FLOATS_PER_ENTRY = 8  # as collected, as a triangle, and in the symmetric matrix
_MOST_DENSE = 1000
_SHRINK = 0.8
_FLAT = 1e-6  # a smallest eigenvalue of the correlations below this counts as singular


def _scad(size: np.ndarray, cut: np.ndarray) -> np.ndarray:
    middle = ((SCAD_SHAPE - 1) * size - SCAD_SHAPE * cut) / (SCAD_SHAPE - 2)
    return np.minimum(size, np.maximum(size - cut, middle))


# Each gives the new size of entries that exceed their cut.
RULES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "soft": lambda size, cut: size - cut,
    "hard": lambda size, cut: size,
    "scad": _scad,
}


class Thresholder:
    """The covariance of `residuals`, thresholded at any constant.

    Entry (i, j) is cut at the constant, times `rate`, times the standard deviation of the products
    of columns i and j. To save memory, only the entries that survive a lower bound on the constant,
    the floor, are stored.
    """

    def __init__(self, residuals: np.ndarray, n_factors: int, rule: str) -> None:
        n, p = residuals.shape
        self.rate = np.sqrt(np.log(p) / n) + (n_factors > 0) / np.sqrt(p)
        self.rule = RULES[rule]
        self.variances = np.einsum("ij,ij->j", residuals, residuals) / n
        # Thresholding the correlations is equivalent, and their fourth powers cannot overflow.
        length = np.sqrt(n * self.variances)
        self._unit = np.ascontiguousarray(residuals.T / np.where(length > 0, length, 1)[:, None])
        self._floor = np.inf

    def _tile(
        self, squares: np.ndarray, top: int, left: int, floor: float
    ) -> tuple[np.ndarray, ...]:
        """Return the rows, columns, values and unit cuts of one tile's surviving entries."""
        n = self._unit.shape[1]
        rows, columns = slice(top, top + _TILE), slice(left, left + _TILE)
        values = self._unit[rows] @ self._unit[columns].T
        fourth = squares[rows] @ squares[columns].T
        # The squared cut is scale * (n * fourth - value**2); this form takes no root.
        scale = self.rate**2 * n / (n - 1)
        keep = values * values > fourth * (n * scale * floor**2 / (1 + scale * floor**2))
        at = np.flatnonzero(np.triu(keep, 1) if top == left else keep)
        i, j = np.divmod(at.astype(np.int32), np.int32(keep.shape[1]))
        kept = values.ravel()[at]
        return i + top, j + left, kept, np.sqrt(scale * np.abs(n * fourth.ravel()[at] - kept**2))

    def _collect(self, floor: float) -> None:
        p, squares = len(self._unit), self._unit**2
        tiles: list[tuple[np.ndarray, ...]] = []
        starts = range(0, p, _TILE)
        for top in progress(starts, "Thresholding", len(starts)):
            for left in range(top, p, _TILE):
                tiles.append(self._tile(squares, top, left, floor))
                if len(tiles) == 8:  # enough to forecast the whole
                    share = sum(len(tile[0]) for tile in tiles) / (7.5 * _TILE**2)
                    check_memory(
                        _FLOATS_PER_ENTRY * share * p * p / 2,
                        f"Keeping about {share:.1%} of the covariances of {p:,} columns",
                        "Raise the threshold, or use fewer columns.",
                    )
        self._entries = [np.concatenate(part) for part in zip(*tiles, strict=True)]
        self._floor = floor

    def correlations(self, constant: float) -> sparse.coo_array:
        """Return the upper triangle of the thresholded correlations, without its diagonal."""
        if constant < self._floor:
            # A search tries smaller constants next, so collect the entries for those too.
            self._collect(constant if np.isinf(self._floor) else constant * _SHRINK**2)
        i, j, values, cuts = self._entries
        if constant > self._floor:
            at = np.flatnonzero(np.abs(values) > constant * cuts)
            i, j, values, cuts = i[at], j[at], values[at], cuts[at]
        shrunk = np.copysign(self.rule(np.abs(values), constant * cuts), values)
        return sparse.coo_array((shrunk, (i, j)), shape=(len(self._unit),) * 2)

    def covariance(self, constant: float) -> sparse.csr_array:
        """Return the thresholded covariance."""
        upper, sd = self.correlations(constant), np.sqrt(self.variances)
        upper.data *= sd[upper.row] * sd[upper.col]
        half = upper.tocsr() + sparse.diags_array(self.variances / 2, format="csr")
        return half + half.T

    def is_definite(self, constant: float) -> bool:
        """Tell whether the thresholded covariance is positive definite."""
        return is_definite(self.correlations(constant))

    def least_constant(self, lowest: float = 0.0, tolerance: float = 1e-4) -> float:
        """Find the constant above which the covariance stays positive definite, or `lowest`.

        The smallest eigenvalue is not monotone in the constant, so the search comes from above.
        """
        self.correlations(1.0)
        values, cuts = self._entries[2:]
        high = 1.001 * np.max(np.abs(values) / np.maximum(cuts, 1e-3), initial=1.0)
        if not self.is_definite(high):
            raise InputError(
                "No threshold makes the estimate positive definite, since some columns repeat "
                "others. Drop the repeats."
            )
        while True:
            low = max(high * _SHRINK if high > 0.01 else 0.0, lowest)
            if not self.is_definite(low):
                break
            if low == lowest:
                return lowest
            high = low
        while high - low > tolerance:
            middle = (low + high) / 2
            low, high = (low, middle) if self.is_definite(middle) else (middle, high)
        return float(high)

    def safe_constant(self) -> float:
        """Return the usual constant, or more if the estimate would be nearly singular."""
        constant = self.least_constant(USUAL_CONSTANT - MARGIN, MARGIN / 10) + MARGIN
        while not self.is_definite(constant):  # the hard rule can fail between the steps
            constant += MARGIN
        return constant


def is_definite(upper: sparse.coo_array) -> bool:
    """Tell whether a correlation matrix, given by its strict upper triangle, is definite."""
    ends, size = np.concatenate([upper.row, upper.col]), np.tile(np.abs(upper.data), 2)
    sums = np.bincount(ends, size, upper.shape[0])
    if sums.max() < 1 - _FLAT:  # Gershgorin's circles
        return True
    linked, renumber = np.count_nonzero(sums), np.cumsum(sums > 0) - 1
    at = upper.data != 0
    places = renumber[upper.row[at]], renumber[upper.col[at]]
    part = sparse.coo_array((upper.data[at], places), shape=(linked, linked))
    if linked <= _MOST_DENSE:
        dense = part.toarray()
        np.fill_diagonal(dense, 1 - _FLAT)
        return not linalg.lapack.dpotrf(dense.T, lower=True, overwrite_a=True, clean=False)[1]
    # Lanczos' tolerance is relative, so the spectrum is left shifted by -1, away from zero.
    half, start = part.tocsr(), np.random.default_rng(0).standard_normal(linked)
    matrix = LinearOperator(half.shape, lambda v: half @ v + half.T @ v, dtype=float)
    for tolerance in (2e-2, 1e-4):  # the loose one suffices unless nearly singular
        lowest, start = eigsh(matrix, 1, which="SA", v0=start.ravel(), tol=tolerance)
        if not 0 < lowest[0] + 1 < 5 * tolerance:
            break
    return bool(lowest[0] + 1 > 1e-4)


def check_width(p: int, remedy: str) -> None:
    """Refuse a number of columns whose pairs would take hours."""
    if p > _MOST_COLUMNS:
        raise InputError(
            f"POET compares every pair of columns, and takes at most {_MOST_COLUMNS:,} of them, "
            f"not {p:,}. {remedy}"
        )
