"""Find the factors in the residuals of many regressions. No contrast is involved."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count

import numpy as np

from hdstat.covariance.poet.factors import orientation
from hdstat.multitest.factors.regression import Fits, Regression

MOST_FACTORS = 30
LEAST_UNIQUENESS = 1e-12

_TRACY_WIDOM_99 = 2.02
_NOISE_COMPONENTS = 5  # more would begin to absorb a noisy group's own rows
_REFILLS = 2
_MEAN_OVER_MEDIAN = 1.3  # of sample skewnesses; features that are alike stay below it
_LEVELS = 255  # to which uniquenesses are rounded


class Spectrum:
    """The principal components of a regression's residuals, for the `usable` features."""

    def __init__(self, regression: Regression, usable: np.ndarray, mend: bool = True) -> None:
        self.regression, self.usable = regression, usable
        self.size = int(np.count_nonzero(usable))
        self.values, self.vectors = regression.components(regression.no_scores, usable, mend)

    @property
    def most_factors(self) -> int:
        """The most factors that a rule may choose."""
        by_width = max(self.size // 20, min(self.size // 10, 10))
        by_shape = min(self.regression.df // 3, by_width, MOST_FACTORS)
        return min(by_shape, len(self.values) - 1)

    def _passes(self, k: int, uniqueness: np.ndarray | None) -> bool:
        """Test the component after the first `k` against the largest one of pure noise.

        If the features' `uniqueness` is not given, equal values are assumed, which gives the lowest
        critical value.
        """
        total, df = self.values[k:].sum(), self.regression.df - k
        effective = self.size if uniqueness is None else total**2 / (uniqueness @ uniqueness)
        wide, deep = np.sqrt(max(effective - k, 1)), np.sqrt(df)
        edge = total * (1 / wide + 1 / deep) ** 2
        if uniqueness is not None:
            edge = max(edge, _noise_edge(uniqueness, df, 1 - k / self.size))
        margin = 1 + _TRACY_WIDOM_99 * np.cbrt(1 / wide + 1 / deep) / (wide + deep)
        return bool(self.values[k] > edge * margin)

    @cached_property
    def n_above_noise(self) -> int:
        """The number of factors by 1% tests against the largest eigenvalue of pure noise."""
        most = next(k for k in count() if k >= self.most_factors or not self._passes(k, None))
        if most < 2:
            return most
        scores = self.vectors[:, : most - 1].T.copy()
        explained = np.empty((most - 1, len(self.usable)), dtype=np.float32)
        for block in self.regression.blocks(self.regression.no_scores, self.usable):
            explained[:, block.where] = (scores @ block.residuals) ** 2
        uniqueness = self.usable.astype(float)
        for k in range(1, most):
            uniqueness -= explained[k - 1]
            if not self._passes(k, uniqueness):
                return k
        return most


def _noise_edge(uniqueness: np.ndarray, df: int, free: float) -> float:
    """Return the upper edge of the eigenvalues of independent noise with unequal variances.

    The edge is the minimum of the inverse Stieltjes transform (Silverstein and Choi, 1995). An
    approximation from two moments of the variances would be accurate only if features far
    outnumbered samples. `free` is the share of the dimensions that the factors leave.
    """
    top = uniqueness.max()
    if top < LEAST_UNIQUENESS:
        return 0.0
    counts = np.bincount((np.maximum(uniqueness, 0) * (_LEVELS / top) + 0.5).astype(np.intp))
    m, terms = _stieltjes_terms()
    return float((1 / m + free / df * (terms @ counts)).min() * top / free)


@cache
def _stieltjes_terms() -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of arguments, and what each level of variance adds to the transform there."""
    levels, m = np.arange(_LEVELS + 1) / _LEVELS, 1 / (1 + np.geomspace(1e-3, 1e4, 400))
    return m, levels / (1 - np.outer(m, levels))


@dataclass(frozen=True)
class Decomposition:
    """Each feature's regression on the design and on the factors.

    Attributes
    ----------
    scores : ndarray
        The samples' factors, as orthonormal columns.
    loadings : ndarray
        Each feature's residual correlation with each factor.
    removed : ndarray
        An orthonormal basis of the design and the leading factors. Noise is the residual from it.
    residual_share : ndarray
        One minus each sample's leverage: its residual variance if all noise had variance 1.
    row_noise : ndarray
        Each sample's observed residual variance on that scale, averaged over the features.
    skewness : float
        Of the noise, pooled over the features.
    """

    spectrum: Spectrum
    fits: Fits
    scores: np.ndarray
    loadings: np.ndarray
    removed: np.ndarray
    residual_share: np.ndarray
    row_noise: np.ndarray
    skewness: float

    @property
    def regression(self) -> Regression:
        """The weighted design."""
        return self.spectrum.regression


def decompose(spectrum: Spectrum, k: int, refill: bool = True) -> Decomposition:
    """Take `k` factors from a spectrum, and measure the noise that they leave.

    Missing values are predicted from the design, and with `refill` from the factors too.
    """
    regression, features = spectrum.regression, spectrum.regression.features
    n, p = features.values.shape
    scores = spectrum.vectors[:, :k]
    for _ in range(_REFILLS if refill and k and len(features.incomplete) else 0):
        scores = regression.components(scores, spectrum.usable)[1][:, :k]
    scores = np.ascontiguousarray(scores)
    leading = scores[:, :_NOISE_COMPONENTS].copy()
    df = regression.df - leading.shape[1]
    fits, loadings = Fits.empty(regression), np.empty((k, p))
    squares, observed, cubes = np.zeros(n), np.zeros(n), []
    for block in regression.blocks(scores if refill else regression.no_scores, spectrum.usable):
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
        cubes.append((np.einsum("ij,ij->j", squared, noise) * scale**1.5)[counted])
        observed += np.count_nonzero(counted)
        if features.n_missing[block.where].any():
            observed -= np.isnan(features.values[:, block.where]) @ counted.astype(float)
    removed = np.hstack([regression.basis, leading])
    share = np.maximum(1 - np.einsum("ia,ia->i", removed, removed), 0)
    # Residuals from pairs are symmetric whatever the noise, and say nothing of its skewness.
    gain = _cubed_projection(removed, share)
    skewness = 0.0
    if gain > 0.02 * df and observed.any():
        skewness = _typical_sum(np.concatenate(cubes)) / (observed.mean() * gain)
    row_noise = np.where(observed > 0, squares / np.maximum(observed, 1), share)
    signs = orientation(loadings.T)
    loadings *= signs[:, None]
    return Decomposition(
        spectrum, fits, scores * signs, loadings.T, removed, share, row_noise, float(skewness)
    )


def _typical_sum(cubes: np.ndarray) -> float:
    """Sum the features' third moments, capped so that a few skewed features cannot dominate."""
    limit = _MEAN_OVER_MEDIAN * len(cubes) * np.median(cubes)
    return float(np.clip(cubes.sum(), min(limit, 0), max(limit, 0)))


def _cubed_projection(basis: np.ndarray, diagonal: np.ndarray) -> float:
    """Sum the cubed entries of the projection off `basis`, without forming it."""
    n, r = basis.shape
    if r * r < n:
        cubes = sum(np.sum(((basis.T * column) @ basis) ** 2) for column in basis.T)
    else:
        parts = (basis[i : i + 256] @ basis.T for i in range(0, n, 256))
        cubes = sum(np.sum(part * part * part) for part in parts)
    return float(np.sum(diagonal**3 + (1 - diagonal) ** 3) - cubes)
