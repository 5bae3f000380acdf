"""Protect features whose noise lies in a few samples, such as genes at a detection floor."""

from __future__ import annotations

import numpy as np
from scipy import special

from hdstat.multitest.factors.decomposition import LEAST_UNIQUENESS, Decomposition

_CHANCE = 0.01


def sandwich_inflation(found: Decomposition, combinations: np.ndarray) -> np.ndarray:
    """Return the factor on each feature's standard error: 1, unless its noise is badly placed.

    The estimates are the columns of `combinations` times the coefficients on the design's basis
    and the scores. The sandwich variance HC3 weighs each sample's noise as they do. It replaces
    the usual one where it is larger than equal normal noise could plausibly make it.
    """
    regression, scores = found.regression, found.scores
    basis = np.hstack([regression.basis, scores])
    share = 1 - np.einsum("ia,ia->i", basis, basis)
    share[share < 1e-8] = np.inf  # such a sample has no residual
    weights = np.sum((basis @ combinations) ** 2, axis=1) / np.sum(combinations**2) / share
    ratio = np.ones(len(found.spectrum.usable))
    if not weights.any():
        return ratio
    for block in regression.blocks(scores, found.spectrum.usable):
        noise = block.residuals
        noise -= np.matmul(scores, found.loadings[block.where].T, out=np.empty_like(noise))
        weighted, total = np.array([weights / share, np.ones(len(share))]) @ np.square(noise, noise)
        ratio[block.where] = weighted / np.maximum(total, LEAST_UNIQUENESS)
    ratio *= regression.df - scores.shape[1]
    df = weights.sum() ** 2 / (weights @ weights)
    plausible = weights.sum() * special.chdtri(df, _CHANCE) / df
    return np.sqrt(np.where(ratio > max(plausible, 1), ratio, 1))
