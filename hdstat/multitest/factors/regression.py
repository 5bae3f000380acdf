"""Regress every feature on one design, a block at a time, so that the data is never copied."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from hdstat.core.progress import progress
from hdstat.covariance.poet.factors import check_gram, positive_eigenpairs, principal_components

_BLOCK = 2**16  # values; a block and its residuals stay in the cache
_EXACT = 1e-12  # residuals below this share of a feature's length are rounding


def column_blocks(n: int, p: int) -> list[slice]:
    """Split `p` columns of `n` rows into blocks."""
    width = max(_BLOCK // n, min(n, 256), 1) if n <= p else max(_BLOCK // n, 16)
    return [slice(start, min(start + width, p)) for start in range(0, p, width)]


@dataclass(frozen=True)
class FeatureMatrix:
    """The responses, with samples in rows.

    Attributes
    ----------
    values : ndarray
        Of the user's own type, which may be narrower than a double. NaN is missing.
    n_missing : ndarray of int
        For each feature.
    id_columns : tuple
        The headings of the user's columns that were read as labels.
    annotations : DataFrame, optional
        What else the user's table says of each feature.
    paired_by : str, optional
        The sheet's column of numbers that was taken for the samples' ids.
    sizes, scarce : ndarray, optional
        If the values are logarithms of counts: each sample's relative depth, and which features
        have too few counts to test.
    """

    values: np.ndarray
    n_missing: np.ndarray
    id_columns: tuple[str, ...] = ()
    annotations: pd.DataFrame | None = None
    paired_by: str | None = None
    sizes: np.ndarray | None = None
    scarce: np.ndarray | None = None

    @cached_property
    def incomplete(self) -> np.ndarray:
        """The positions of the features that have a missing value."""
        return np.flatnonzero(self.n_missing)

    def missing_rates(self, among: np.ndarray) -> np.ndarray:
        """Return the share of the features marked in `among` that each sample lacks."""
        parts = column_blocks(*self.values.shape)
        counts = sum(np.isnan(self.values[:, where]) @ (1.0 * among[where]) for where in parts)
        return np.divide(counts, np.count_nonzero(among))


class Block(NamedTuple):
    """The fit of some features. `residuals` has unit columns, or zero ones if not `usable`."""

    where: slice
    coef: np.ndarray
    length: np.ndarray
    lost_df: np.ndarray
    residuals: np.ndarray
    usable: np.ndarray


@dataclass(frozen=True)
class Fits:
    """What the blocks of one pass say about each feature, as in `Block`."""

    coef: np.ndarray
    length: np.ndarray
    lost_df: np.ndarray
    usable: np.ndarray

    @classmethod
    def empty(cls, regression: Regression) -> Fits:
        """Make room for every feature."""
        r, p = regression.basis.shape[1], len(regression.features.n_missing)
        return cls(np.empty((r, p)), np.empty(p), np.empty(p), np.empty(p, dtype=bool))

    def store(self, block: Block) -> None:
        """Keep one block's results."""
        where = block.where
        self.coef[:, where], self.length[where] = block.coef, block.length
        self.lost_df[where], self.usable[where] = block.lost_df, block.usable


class Regression:
    """Weighted least squares of all features on a design of full rank.

    Attributes
    ----------
    weights : ndarray
        What each row is multiplied by.
    basis, triangle : ndarray
        The QR decomposition of the weighted design. Coefficients refer to `basis`.
    df : int
        The residual degrees of freedom of a complete feature.
    """

    def __init__(self, features: FeatureMatrix, X: np.ndarray, weights: np.ndarray) -> None:
        self.features, self.X, self.weights = features, X, weights
        self.basis, self.triangle = np.linalg.qr(X * weights[:, None])
        self.df = X.shape[0] - X.shape[1]
        self.weighted = bool((weights != 1).any())
        self.no_scores = np.empty((len(X), 0))

    def direction(self, contrast: np.ndarray) -> np.ndarray:
        """Return the vector whose product with a feature's `coef` is its contrast.

        Several contrasts, in rows, give a column each.
        """
        return linalg.solve_triangular(self.triangle, contrast.T, trans="T")

    def axes(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the QR decomposition of the contrasts' directions, with a positive diagonal."""
        units, root = np.linalg.qr(self.direction(contrasts))
        signs = np.sign(root.diagonal())
        return units * signs, root * signs[:, None]

    def blocks(self, scores: np.ndarray, usable: np.ndarray) -> Iterator[Block]:
        """Yield the fits. Missing values are predicted from the design and the factor `scores`.

        Features that are not `usable` get residuals of zero, as do those without any.
        """
        values = self.features.values
        parts, basis = column_blocks(*values.shape), np.hstack([self.basis, scores])
        for where in progress(parts, "Regressing", len(parts)):
            block = np.asarray(values[:, where], dtype=float)
            gaps = np.flatnonzero(self.features.n_missing[where])
            if self.weighted or len(gaps):
                block = block * self.weights[:, None]
            lost = _fill(block, gaps, basis)
            coef = self.basis.T @ block
            residuals = np.matmul(self.basis, coef, out=np.empty_like(block))
            np.subtract(block, residuals, out=residuals)
            squares = np.einsum("ij,ij->j", residuals, residuals)
            good = (squares > _EXACT**2 * np.einsum("aj,aj->j", coef, coef)) & (lost < self.df)
            good &= usable[where]
            length = np.sqrt(np.where(good, squares, np.inf))
            residuals *= 1 / length
            yield Block(where, coef, length, lost, residuals, good)

    def fits(self, usable: np.ndarray) -> Fits:
        """Fit every feature."""
        fits = Fits.empty(self)
        for block in self.blocks(self.no_scores, usable):
            fits.store(block)
        return fits

    def residual_matrix(self, scores: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """Return the unit residuals of all features at once."""
        matrix = np.empty(self.features.values.shape, order="F")
        for block in self.blocks(scores, usable):
            matrix[:, block.where] = block.residuals
        return matrix

    def components(
        self, scores: np.ndarray, usable: np.ndarray, mend: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the eigenvalues of the residuals' correlations, and the samples' unit scores.

        With `mend`, the variance that is added by imputing from the design alone is subtracted.
        """
        n, p = self.features.values.shape
        check_gram(n, p)
        if p < n:
            values, vectors = principal_components(self.residual_matrix(scores, usable))
        else:
            gram = np.zeros((n, n))
            for block in self.blocks(scores, usable):
                gram += block.residuals @ block.residuals.T
            if mend and len(self.features.incomplete):
                gram -= self._gap_noise(gram, usable)
            values, vectors = positive_eigenpairs(gram)
        return values[: self.df], vectors[:, : self.df]

    def _gap_noise(self, gram: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """Return the bias in the samples' Gram matrix from imputing without the factors.

        The error of such an imputed value is as large as its sample's factor scores. Samples with
        large scores then look noisy, and with many features each would be mistaken for a factor.
        """
        rate = self.features.missing_rates(usable)
        share = np.maximum(1 - np.einsum("ia,ia->i", self.basis, self.basis), 1e-8)
        variance = gram.diagonal() / share
        usual = (1 - rate) * gram.trace() / ((1 - rate) @ share)
        excess = rate * (variance - usual) / share
        added = np.diag(excess) - self.basis @ (self.basis.T * excess)
        return added - added @ self.basis @ self.basis.T

    def gap_inflation(self, scores: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Return how much each feature's missing values multiply the variance of an estimate.

        The estimate is `direction` times the coefficients on the basis and the `scores`.
        """
        inflation, unit = np.ones(len(self.features.n_missing)), direction / linalg.norm(direction)
        inflation[self.features.incomplete] = self.gap_covariances(scores, unit[:, None])[:, 0, 0]
        return inflation

    def gap_covariances(self, scores: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Return each incomplete feature's covariance of the estimates in orthonormal `units`."""
        features, q = self.features, units.shape[1]
        found = np.empty((len(features.incomplete), q, q))
        if len(found):
            from hdstat.multitest.factors import gaps

            basis = np.ascontiguousarray(np.hstack([self.basis, scores]))
            for part in column_blocks(len(basis), len(found)):
                missing = np.isnan(features.values.T[features.incomplete[part]])
                gaps.covariances(missing, basis, np.ascontiguousarray(units.T), found[part])
        return found


def _fill(block: np.ndarray, incomplete: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Fill a block's gaps in place; return the degrees of freedom that each feature lost."""
    lost = np.zeros(block.shape[1])
    if len(incomplete):
        from hdstat.multitest.factors import gaps

        rows, counts = np.ascontiguousarray(block.T[incomplete]), np.empty(len(incomplete))
        gaps.fill(rows, np.ascontiguousarray(basis), counts)
        block[:, incomplete], lost[incomplete] = rows.T, counts
    return lost
