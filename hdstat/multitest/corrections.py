"""Factor-adjusted tests that allow for the factors having been estimated from few samples."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from hdstat.core.results import FitRecord
from hdstat.multitest.factors.crowding import UNUSUAL, are_local, crowded
from hdstat.multitest.factors.decomposition import LEAST_UNIQUENESS, Decomposition
from hdstat.multitest.factors.realized import leverages, realized_factors
from hdstat.multitest.factors.sandwich import sandwich_inflation
from hdstat.multitest.inference.adjustment import Adjustment, Tests
from hdstat.multitest.inference.joint import JointNullLaw, JointStatistics, symmetric_root
from hdstat.multitest.inference.statistics import NullLaw, TStatistics
from hdstat.multitest.options import PFAOptions

_MODERATE_BELOW_DF = 20
_MODERATE_FROM_FEATURES = 30  # fewer cannot show how variances are spread
_BISECTIONS = 50
_LOCAL = 1 / 8  # narrower than with a known covariance, since here factors may be confounded
_BROAD_SHIFT = 0.2  # a shift of more of the features than this is a batch effect, not a cluster
_ALLOWED_EXCESS = 0.04  # of variance, which the other corrections leave room for
_MOST_DEPENDENCE = 4  # beyond it, the measure mostly reflects weak factors and noisy samples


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


def loading_inflation(scaled: np.ndarray, realized: np.ndarray, df: int) -> np.ndarray:
    """Return the factor on standard errors for noise in the loadings, given in units of noise.

    It is a matrix, with a row and a column for each column of `realized`.
    """
    strengths, axes = np.linalg.eigh(df / len(scaled) * scaled.T @ scaled)
    # Noise in a weak factor's loadings shrinks its realised value; the divisor undoes that.
    reliability = np.maximum(1 - 1 / np.maximum(strengths, 1), 0.1)
    along = realized.T @ axes
    return symmetric_root(np.eye(len(along)) + (along / reliability) @ along.T / df)


def leverage_inflation(basis: np.ndarray, dependence: float) -> np.ndarray:
    """Return the factors on standard errors for having few features to each factor.

    A feature of leverage h lends that share of its noise to the components, which understates
    its variance. Once in the tail it has little weight in the robust fit, whose error then adds
    as much again. Neighbours go into the tail together, so their `dependence` raises h.
    """
    h = np.clip(dependence, 1, _MOST_DEPENDENCE) ** (2 / 3) * leverages(basis)
    excess = 1 / (1 - np.minimum(h, 0.9)) ** 2 - 1
    return np.sqrt(1 + excess * (1 - _ALLOWED_EXCESS / max(excess.mean(), _ALLOWED_EXCESS)))


def cluster_inflation(
    basis: np.ndarray, z: np.ndarray, common: np.ndarray, scaled: np.ndarray
) -> np.ndarray:
    """Return the factors on standard errors where effects may have captured a local factor.

    `z` has a row of statistics for each feature, `common` their fitted part and `scaled` the
    loadings, all in units of noise. A doubtful common part counts as error, but never makes a test
    weaker than it was unadjusted.
    """
    if not basis.shape[1] or not are_local(basis, _LOCAL):
        return np.ones(len(z))
    limit = special.chdtri(z.shape[1], 2 * special.ndtr(-UNUSUAL))
    after, shift, variance = leverages(z - common), leverages(common), leverages(scaled)
    unusual = shift > limit * variance
    if unusual.mean() > _BROAD_SHIFT:
        unusual[:] = False
    gain = after * (1 + variance) / (leverages(z) + 1e-300)
    return np.sqrt(np.where(unusual | crowded(basis, after > limit), gain.clip(1, 1 + shift), 1))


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


def _bias(found: Decomposition, rows: np.ndarray) -> np.ndarray:
    """Return how far skewed noise biases the t statistic of the samples' weights `rows`."""
    return found.skewness * (found.residual_share @ rows) / (2 * found.residual_share.sum())


class _Noise:
    """What the factors leave of the `tested` features, whatever the contrast.

    Attributes
    ----------
    sd : ndarray
        Each feature's residual standard deviation.
    own, used : ndarray
        The share of it that is noise: by the feature alone, and after any moderation.
    dependence : float
        The mean sum of a feature's squared noise correlations, less what sampling alone gives.
    """

    def __init__(self, found: Decomposition, tested: np.ndarray, moderate: bool | None) -> None:
        self.d, k = found.regression.df, found.scores.shape[1]
        self.loadings = np.asfortranarray(found.loadings[tested])
        self.uniqueness = np.maximum(1 - leverages(self.loadings), LEAST_UNIQUENESS)
        self.sd = found.fits.length[tested] / np.sqrt(self.d)
        self.own_df = self.d - k - found.fits.lost_df[tested]
        self.own = self.used = np.sqrt(self.uniqueness * self.d / self.own_df)
        self.prior_df, self.overfit = 0.0, overfit_inflation(found.spectrum.values, k, self.d)
        rest = found.spectrum.values[k:]
        squares = rest @ rest - rest.sum() ** 2 / (self.d - k)
        self.dependence = float(squares / (self.uniqueness @ self.uniqueness))
        if moderate is None:
            moderate = self.d - k < _MODERATE_BELOW_DF and len(tested) >= _MODERATE_FROM_FEATURES
        if moderate and len(tested) > 1:
            variances, self.prior_df = moderated((self.own * self.sd) ** 2, self.own_df)
            self.used = np.sqrt(variances) / self.sd

    def final(self, sandwich: np.ndarray) -> np.ndarray:
        """Return the share of `sd` that the tests take for noise, given `sandwich_inflation`."""
        noise = np.where(sandwich > 1, np.maximum(self.used, self.own * sandwich), self.used)
        return noise * self.overfit


class _Realized(NamedTuple):
    """The realised factors, a column for each contrast, and what their error does to the tests."""

    factors: np.ndarray
    record: FitRecord
    loading_inflation: np.ndarray
    leverage_inflation: np.ndarray
    cluster_inflation: np.ndarray

    @property
    def own_inflation(self) -> np.ndarray:
        """The part that differs from feature to feature."""
        return self.leverage_inflation * self.cluster_inflation


def _realize(noise: _Noise, t: np.ndarray, gaps: np.ndarray, options: PFAOptions) -> _Realized:
    """Regress statistics on the loadings. `gaps` is what missing values do to their variance."""
    spread = noise.used * np.sqrt(gaps)
    scaled, z = noise.loadings / spread[:, None], (t.T / spread).T
    factors, record = realized_factors(scaled, z, options.factor_fit or "scad", options.max_iter)
    columns = factors[:, None] if t.ndim == 1 else factors
    values, axes = np.linalg.eigh(scaled.T @ scaled)
    basis = scaled @ (axes / np.sqrt(np.maximum(values, 1e-12)))
    return _Realized(
        factors,
        record,
        loading_inflation(scaled, columns, noise.d),
        leverage_inflation(basis, noise.dependence),
        cluster_inflation(basis, z.reshape(len(z), -1), scaled @ columns, scaled),
    )


def _adjustment(
    found: Decomposition,
    tested: np.ndarray,
    noise: _Noise,
    realized: _Realized,
    tests: tuple[Tests, Tests, NullLaw],
) -> Adjustment[Tests]:
    sizes = {
        "loadings": float(np.sqrt(np.mean(leverages(realized.loading_inflation)))),
        "overfit": noise.overfit,
        "leverage": float(realized.leverage_inflation.mean()),
        "prior_df": noise.prior_df,
        "skewness": found.skewness,
    }
    factors = noise.loadings, noise.uniqueness, found.spectrum.values, realized.factors
    return Adjustment(tested, *tests, *factors, realized.record, sizes)


def adjust(
    found: Decomposition,
    contrast: np.ndarray,
    tested: np.ndarray,
    unadjusted: TStatistics,
    options: PFAOptions,
) -> Adjustment[TStatistics]:
    """Test a contrast in the `tested` features, given their ordinary tests in `unadjusted`."""
    regression, noise = found.regression, _Noise(found, tested, options.moderate)
    direction = regression.direction(contrast)
    size = np.linalg.norm(direction)
    effect, unit = (direction @ found.fits.coef)[tested], size * noise.sd

    def combination(realized: np.ndarray) -> np.ndarray:
        return np.concatenate([direction / size, -realized / np.sqrt(noise.d)])

    def gaps(realized: np.ndarray) -> np.ndarray:
        return regression.gap_inflation(found.scores, combination(realized))[tested]

    no_factors = np.zeros(found.scores.shape[1])
    realized = _realize(noise, (effect - unadjusted.null) / unit, gaps(no_factors), options)
    effect = effect - unit * (noise.loadings @ realized.factors)
    unit_se = unit * realized.loading_inflation[0, 0] * np.sqrt(gaps(realized.factors))
    sandwich = sandwich_inflation(found, combination(realized.factors)[:, None])[tested]
    se = unit_se * noise.final(sandwich) * realized.own_inflation
    rows = regression.basis @ direction / size
    shift = float(found.skewness * np.sum(rows**3) / 6)
    df, bend = noise.own_df + noise.prior_df, float(_bias(found, rows)) - shift
    adjusted = TStatistics(effect, se, df, unadjusted.null, shift, bend)
    # What the adjustment takes from an ordinary estimate is the centre of its null law.
    law = NullLaw(
        (unadjusted.effect - effect) / unadjusted.se,
        unit_se * noise.own / unadjusted.se,
        noise.own_df,
    )
    return _adjustment(found, tested, noise, realized, (unadjusted, adjusted, law))


def adjust_jointly(
    found: Decomposition,
    contrasts: np.ndarray,
    tested: np.ndarray,
    unadjusted: JointStatistics,
    options: PFAOptions,
) -> Adjustment[JointStatistics]:
    """Test several contrasts together, by the steps of `adjust` with matrices for numbers."""
    regression, noise = found.regression, _Noise(found, tested, options.moderate)
    directions, q = regression.direction(contrasts), len(contrasts)
    units, root = np.linalg.qr(directions)
    effect = (found.fits.coef.T @ directions)[tested]
    among_incomplete = np.isin(regression.features.incomplete, tested)

    def combinations(realized: np.ndarray) -> np.ndarray:
        both = np.vstack([units, -realized / np.sqrt(noise.d)])
        return both @ np.linalg.inv(symmetric_root(both.T @ both))

    def gaps(realized: np.ndarray) -> np.ndarray:
        return regression.gap_covariances(found.scores, combinations(realized))[among_incomplete]

    mean_gaps = np.ones(len(tested))
    mean_gaps[unadjusted.incomplete] = (
        np.einsum("jqq->j", gaps(np.zeros((found.scores.shape[1], q)))) / q
    )
    t = (effect - unadjusted.null) @ np.linalg.inv(root) / noise.sd[:, None]
    realized = _realize(noise, t, mean_gaps, options)
    effect = effect - noise.sd[:, None] * (noise.loadings @ realized.factors @ root)
    rows = regression.basis @ units
    sandwich = sandwich_inflation(found, combinations(realized.factors))[tested]
    adjusted = replace(
        unadjusted,
        effect=effect,
        root=realized.loading_inflation @ root,
        scale=noise.sd * noise.final(sandwich) * realized.own_inflation,
        df=noise.own_df + noise.prior_df,
        gaps=gaps(realized.factors),
        rows=np.cbrt(found.skewness) * rows,
        bias=_bias(found, rows),
    )
    relative = np.linalg.norm(adjusted.root @ np.linalg.inv(unadjusted.root)) / np.sqrt(q)
    scale = relative * noise.sd * noise.own / unadjusted.scale
    law = JointNullLaw(unadjusted.lengths(unadjusted.effect - effect), scale, noise.own_df, q)
    return _adjustment(found, tested, noise, realized, (unadjusted, adjusted, law))
