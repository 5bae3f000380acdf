"""Factor-adjusted tests that allow for the factors having been estimated from few samples."""

from __future__ import annotations

import numpy as np
from scipy import special

from hdstat.multitest.decomposition import LEAST_UNIQUENESS, Decomposition
from hdstat.multitest.realized import realized_factors
from hdstat.multitest.statistics import Adjustment, NullLaw, Statistics

_MODERATE_BELOW_DF = 20
_MODERATE_FROM_FEATURES = 30  # fewer cannot show how variances are spread
_BISECTIONS = 50


def moderated(variances: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, float]:
    """Shrink variances to a fitted prior (Smyth, 2004); also return its degrees of freedom."""
    distinct, where = np.unique(df / 2, return_inverse=True)
    logs = np.log(variances) - (special.digamma(distinct) - np.log(distinct))[where]
    excess = max(logs.var(ddof=1) - special.polygamma(1, distinct)[where].mean(), 1e-4)
    half = 0.5 + 1 / excess
    for _ in range(_BISECTIONS):  # Newton's method on 1 / trigamma, which is nearly linear
        value = special.polygamma(1, half)
        step = value * (1 - value / excess) / special.polygamma(2, half)
        half += step
        if abs(step) < 1e-12 * half:
            break
    prior = np.exp(logs.mean() + special.digamma(half) - np.log(half))
    return (2 * half * prior + df * variances) / (2 * half + df), float(2 * half)


def loading_inflation(scaled: np.ndarray, realized: np.ndarray, df: int) -> float:
    """Return the factor on standard errors for noise in the loadings, given in units of noise."""
    strengths, axes = np.linalg.eigh(df / len(scaled) * scaled.T @ scaled)
    # Noise in a weak factor's loadings shrinks its realised value; the divisor undoes that.
    reliability = np.maximum(1 - 1 / np.maximum(strengths, 1), 0.1)
    return float(np.sqrt(1 + np.sum((realized @ axes) ** 2 / reliability) / df))


def overfit_inflation(eigenvalues: np.ndarray, k: int, df: int) -> float:
    """Return the factor on standard errors for components that fit their own sample too well.

    One residual direction, spread equally over all components, is held out. The components of
    the rest predict it, and the error is compared with their own residual variance.
    """
    if k == 0:
        return 1.0
    values = np.zeros(df)
    values[: len(eigenvalues)] = eigenvalues / eigenvalues[0]
    # The other directions' eigenvalues are the roots of sum(1 / (values - x)), one in each gap.
    low, high = values[1 : k + 1], values[:k]
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(_BISECTIONS):
            roots = (low + high) / 2
            above = (1 / (values - roots[:, None])).sum(axis=1) > 0
            low, high = np.where(above, low, roots), np.where(above, roots, high)
        overlap = df / (1 / (values - roots[:, None]) ** 2).sum(axis=1)
    held_out = (values.mean() - np.sum(overlap / roots)) / (1 + np.sum(overlap / roots**2))
    in_sample = (values.sum() - values.mean() - roots.sum()) / (df - 1 - k)
    return float(np.sqrt(max(held_out / in_sample, 1)))


def _hall(found: Decomposition, unit: np.ndarray) -> tuple[float, float]:
    """Return the shift and bend that remove the skewness of a contrast's statistic."""
    rows, share = found.regression.basis @ unit, found.residual_share
    shift = found.skewness * np.sum(rows**3) / 6
    return float(shift), float(found.skewness * (rows @ share) / (2 * share.sum()) - shift)


def adjust(
    found: Decomposition,
    contrast: np.ndarray,
    tested: np.ndarray,
    raw: Statistics,
    factor_fit: str,
    moderate: bool | None,
    max_iter: int,
) -> Adjustment:
    """Test a contrast in the `tested` features, given their ordinary tests in `raw`."""
    regression, fits, k = found.regression, found.fits, found.scores.shape[1]
    d, direction = regression.df, regression.direction(contrast)
    size = np.linalg.norm(direction)
    loadings = np.asfortranarray(found.loadings[tested])
    uniqueness = np.maximum(1 - np.einsum("jl,jl->j", loadings, loadings), LEAST_UNIQUENESS)
    effect, sd = (direction @ fits.coef)[tested], fits.length[tested] / np.sqrt(d)
    own_df = d - k - fits.lost_df[tested]
    own_noise = noise = np.sqrt(uniqueness * d / own_df)

    prior_df = 0.0
    if moderate is None:
        moderate = d - k < _MODERATE_BELOW_DF and len(tested) >= _MODERATE_FROM_FEATURES
    if moderate and len(tested) > 1:
        variances, prior_df = moderated((noise * sd) ** 2, own_df)
        noise = np.sqrt(variances) / sd

    def gap_factor(realized: np.ndarray) -> np.ndarray:
        combination = np.concatenate([direction / size, -realized / np.sqrt(d)])
        return np.sqrt(regression.gap_inflation(found.scores, combination)[tested])

    spread = noise * gap_factor(np.zeros(k))
    scaled, t = loadings / spread[:, None], (effect - raw.null) / (size * sd)
    realized, record = realized_factors(scaled, t / spread, factor_fit, max_iter)
    f = loading_inflation(scaled, realized, d)
    kappa = overfit_inflation(found.spectrum.values, k, d)

    effect = effect - size * sd * (loadings @ realized)
    unit_se = size * sd * f * gap_factor(realized)
    df = own_df + prior_df
    adjusted = Statistics(
        effect, unit_se * noise * kappa, df, raw.null, *_hall(found, direction / size)
    )
    # What the adjustment takes from an ordinary estimate is the centre of its null law.
    law = NullLaw((raw.effect - effect) / raw.se, unit_se * own_noise / raw.se, own_df)
    sizes = {"loadings": f, "overfit": kappa, "prior_df": prior_df, "skewness": found.skewness}
    eigenvalues = found.spectrum.values
    return Adjustment(
        tested, raw, adjusted, law, loadings, uniqueness, eigenvalues, realized, record, sizes
    )
