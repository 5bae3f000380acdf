"""Find the factors in the residuals of many regressions. No contrast is involved."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hdstat.covariance.poet_factors import orientation
from hdstat.multitest.regression import Fits, Regression

MOST_FACTORS = 30
LEAST_UNIQUENESS = 1e-12

_TRACY_WIDOM_99 = 2.02
_NOISE_COMPONENTS = 5  # more would begin to absorb a noisy group's own rows
_REFILLS = 2
_UNEQUAL = 1.3
_REWEIGHTINGS = 3


class Spectrum:
    """The principal components of a regression's residuals, for the `usable` features."""

    def __init__(self, regression: Regression, usable: np.ndarray) -> None:
        self.regression, self.usable = regression, usable
        self.size = int(np.count_nonzero(usable))
        self.values, self.vectors = regression.components(regression.no_scores, usable)

    @property
    def most_factors(self) -> int:
        """The most factors that a rule may choose."""
        by_shape = min(self.regression.df // 3, self.size // 10, MOST_FACTORS)
        return min(by_shape, len(self.values) - 1)

    def _count_above_noise(self, most: int, squares: np.ndarray | None) -> int:
        """Count the eigenvalues that beat pure noise; `squares` sums the squared uniquenesses."""
        k = np.arange(most)
        total = self.values.sum() - np.concatenate([[0], np.cumsum(self.values)])[:most]
        effective = self.size if squares is None else total**2 / squares
        wide, deep = np.sqrt(np.maximum(effective - k, 1)), np.sqrt(self.regression.df - k)
        edge = wide + deep
        largest = edge**2 + _TRACY_WIDOM_99 * edge * np.cbrt(1 / wide + 1 / deep)
        passes = self.values[:most] > total / (wide * deep) ** 2 * largest
        return int(np.append(passes, False).argmin())

    @cached_property
    def n_above_noise(self) -> int:
        """The number of factors by 1% tests against the largest eigenvalue of pure noise."""
        # Equal uniquenesses give the lowest bar, which limits how many loadings are needed.
        most = self._count_above_noise(self.most_factors, None)
        if most < 2:
            return most
        squares, scores = np.zeros(most), self.vectors[:, : most - 1].T.copy()
        for block in self.regression.blocks(self.regression.no_scores, self.usable):
            uniqueness = block.usable - np.cumsum((scores @ block.residuals) ** 2, axis=0)
            squares[1:] += np.einsum("lj,lj->l", uniqueness, uniqueness)
        squares[0] = self.size
        return self._count_above_noise(most, squares)


@dataclass(frozen=True)
class Decomposition:
    """Each feature's regression on the design and on the factors.

    Attributes
    ----------
    scores : ndarray
        The samples' factors, as orthonormal columns.
    loadings : ndarray
        Each feature's residual correlation with each factor.
    row_squares, row_df : ndarray
        Each sample's sum of squared noise over the features, and what equal noise would give.
    skewness : float
        Of the noise, pooled over the features.
    """

    spectrum: Spectrum
    fits: Fits
    scores: np.ndarray
    loadings: np.ndarray
    row_squares: np.ndarray
    row_df: np.ndarray
    skewness: float
    residual_share: np.ndarray

    @property
    def regression(self) -> Regression:
        """The weighted design."""
        return self.spectrum.regression


def decompose(spectrum: Spectrum, k: int) -> Decomposition:
    """Take `k` factors from a spectrum, and measure the noise that they leave."""
    regression, features = spectrum.regression, spectrum.regression.features
    n, p = features.values.shape
    scores = spectrum.vectors[:, :k]
    for _ in range(_REFILLS if k and len(features.incomplete) else 0):
        scores = regression.components(scores, spectrum.usable)[1][:, :k]
    scores = np.ascontiguousarray(scores)
    leading = scores[:, :_NOISE_COMPONENTS].copy()
    df = regression.df - leading.shape[1]
    fits, loadings = Fits.empty(regression), np.empty((k, p))
    squares, observed, cubes = np.zeros(n), np.zeros(n), 0.0
    for block in regression.blocks(scores, spectrum.usable):
        fits.store(block)
        found = loadings[:, block.where] = scores.T @ block.residuals
        noise = block.residuals
        noise -= np.matmul(leading, found[:_NOISE_COMPONENTS], out=np.empty_like(noise))
        squared = noise * noise
        total = squared.sum(axis=0)
        counted = (total > LEAST_UNIQUENESS) & (block.lost_df < df)
        # A feature's squares are scaled to sum to its own degrees of freedom.
        scale = counted * (df - block.lost_df) / np.maximum(total, LEAST_UNIQUENESS)
        squares += squared @ scale
        cubes += np.einsum("ij,ij->j", squared, noise) @ scale**1.5
        observed += np.count_nonzero(counted)
        if features.n_missing[block.where].any():
            observed -= np.isnan(features.values[:, block.where]) @ counted.astype(float)
    removed = np.hstack([regression.basis, leading])
    share = np.maximum(1 - np.einsum("ia,ia->i", removed, removed), 0)
    # Residuals from pairs are symmetric whatever the noise, and say nothing of its skewness.
    gain = _cubed_projection(removed, share)
    skewness = cubes / (observed.mean() * gain) if gain > 0.02 * df and observed.any() else 0.0
    skewness, signs = float(skewness), orientation(loadings.T)
    loadings *= signs[:, None]
    return Decomposition(
        spectrum, fits, scores * signs, loadings.T, squares, observed * share, skewness, share
    )


def _cubed_projection(basis: np.ndarray, diagonal: np.ndarray) -> float:
    """Sum the cubed entries of the projection off `basis`, without forming it."""
    n, r = basis.shape
    if r * r < n:
        cubes = sum(np.sum(((basis.T * column) @ basis) ** 2) for column in basis.T)
    else:
        parts = (basis[i : i + 256] @ basis.T for i in range(0, n, 256))
        cubes = sum(np.sum(part * part * part) for part in parts)
    return float(np.sum(diagonal**3 + (1 - diagonal) ** 3) - cubes)


def balance(
    first: Decomposition, groups: np.ndarray | None, count: Callable[[Spectrum], int]
) -> Decomposition:
    """Weight the rows until the `groups` are equally noisy. `count` gives a spectrum's factors."""
    current = first
    for _ in range(_REWEIGHTINGS):
        noise = None if groups is None else _unequal_noise(current, groups)
        if noise is None:
            break
        old = current.regression
        regression = Regression(old.features, old.X, old.weights / np.sqrt(noise))
        spectrum = Spectrum(regression, first.spectrum.usable)
        current = decompose(spectrum, count(spectrum))
    return current


def _unequal_noise(found: Decomposition, groups: np.ndarray) -> np.ndarray | None:
    """Return each row's group's relative noise variance, if the groups clearly differ."""
    squares, df = np.bincount(groups, found.row_squares), np.bincount(groups, found.row_df)
    known = (df > 1) & (squares > 0)
    if np.count_nonzero(known) < 2:
        return None
    noise, df = squares[known] / df[known], df[known]
    # With few features, a ratio above the limit can be chance.
    chance = 3 * np.sqrt(2 / df[noise.argmax()] + 2 / df[noise.argmin()])
    if np.log(noise.max() / noise.min()) <= max(np.log(_UNEQUAL), chance):
        return None
    relative = np.ones(len(known))
    relative[known] = noise
    return relative[groups]
