"""Protect a contrast that rests on a few samples, such as a small group set against a large one."""

from __future__ import annotations

import numpy as np

from hdstat.multitest.factors.decomposition import LEAST_UNIQUENESS, Decomposition
from hdstat.multitest.factors.realized import NORMAL_MAD, leverages

_BEYOND_CHANCE = 3.5  # robust standard errors


def imbalance_inflation(found: Decomposition, rows: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """Return the inflation of the `tested` variances, in rows: before and after factor removal.

    `rows` holds the samples' weights in the whitened estimates. If a feature's residuals are larger
    in the heavily weighted samples, its variance is raised to match. With normal noise this would
    only lose power, so it is done only if the residuals have heavier tails.
    """
    regression, scores, weights = found.regression, found.scores, leverages(rows)
    if np.ptp(weights) < 1e-8 * weights.max():
        return np.ones((2, len(tested)))
    before = np.maximum(1 - leverages(regression.basis), 0)
    after = np.maximum(before - leverages(scores), 0)
    sums, both = np.empty((4, len(found.spectrum.usable))), np.array([weights, weights**0])
    for block in regression.blocks(scores, found.spectrum.usable):
        noise, work = block.residuals, np.square(block.residuals)
        sums[0, block.where] = weights @ work
        noise -= np.matmul(scores, found.loadings[block.where].T, out=work)
        sums[1:3, block.where] = both @ np.square(noise, out=noise)
        sums[3, block.where] = np.einsum("ij,ij->j", noise, noise)
    plain, adjusted, total, fourth = sums[:, tested]
    df, varies = after.sum(), total > LEAST_UNIQUENESS
    own_df = df - found.fits.lost_df[tested][varies]
    kurtosis = fourth[varies] / total[varies] ** 2 * (own_df + 2) * df / (3 * after @ after)
    if not varies.any() or weights @ after < 1e-8 or not heavy_tailed(kurtosis):
        return np.ones((2, len(tested)))
    plain *= before.sum() / (weights @ before)
    adjusted *= df / (weights @ after) / np.maximum(total, LEAST_UNIQUENESS)
    return np.maximum([plain, adjusted], 1)


def heavy_tailed(kurtosis: np.ndarray) -> bool:
    """Tell whether the features' kurtoses, over that of normal noise, exceed 1 on average."""
    spread = np.median(np.abs(kurtosis - np.median(kurtosis))) / NORMAL_MAD
    return bool(kurtosis.mean() - 1 > _BEYOND_CHANCE * spread / np.sqrt(len(kurtosis)))
