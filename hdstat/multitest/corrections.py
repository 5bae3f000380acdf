"""The default tests of raw data, with and without the factors, and the choice between them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from hdstat.core.false_discovery import qvalues
from hdstat.core.results import FitRecord
from hdstat.multitest.factors.decomposition import LEAST_UNIQUENESS, Decomposition
from hdstat.multitest.factors.imbalance import imbalance_inflation
from hdstat.multitest.factors.moderation import VariancePrior, mean_trend
from hdstat.multitest.factors.realized import leverages, realized_factors
from hdstat.multitest.factors.regression import Fits, column_blocks
from hdstat.multitest.factors.shift import WIDE, Mixture, Shift
from hdstat.multitest.inference.adjustment import Adjustment, Choice
from hdstat.multitest.inference.joint import JointNullLaw, JointStatistics, symmetric_root
from hdstat.multitest.inference.statistics import NullLaw, TStatistics
from hdstat.multitest.options import PFAOptions

_BISECTIONS = 30
_MOST_FITTED = 20_000  # features; the shift's error then adds about 0.1% to a variance
_CHANCE = 0.01
_SLIGHTLY_WIDE = 2  # standard errors of the spread
_LEVEL, _CLEAR_GAIN = 0.10, 0.02  # an FDR, and a share of the features
_FEW = 0.01  # a share of the features


def overfit_inflation(eigenvalues: np.ndarray, k: int, df: int) -> float:
    """Return the inflation of standard errors for the overfitting of the principal components.

    This is a leave-one-out estimate. One residual direction, with equal weight on all components,
    is held out and predicted from the components of the other directions. The prediction error is
    compared with the in-sample residual variance.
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


def loading_inflation(w: np.ndarray) -> np.ndarray:
    """Return the matrix that inflates standard errors for the estimation error of the loadings."""
    return symmetric_root(np.eye(w.shape[1]) + w.T @ w)


def unshrunk(w: np.ndarray, mixture: Mixture) -> np.ndarray:
    """Correct the shifts of weak factors for the attenuation that noisy loadings cause."""
    strengths, axes = np.linalg.eigh(mixture.b @ mixture.b.T / mixture.b.shape[1])
    return axes.T @ w / np.sqrt(np.maximum(1 - 1 / np.maximum(strengths, 1), 0.1))[:, None]


def leverage_inflation(leverage: np.ndarray) -> np.ndarray:
    """Return the inflation of standard errors when there are few features for each factor.

    Estimating the shift raises a feature's variance by the share `leverage`. The components also
    absorb that share of the feature's noise, so its variance is underestimated by as much again.
    """
    return 1 + leverage


@dataclass(frozen=True)
class _Noise:
    """The features' moderated variances, and the degrees of freedom that the prior adds.

    `guarded` is `variance` after the correction of `imbalance_inflation`.
    """

    variance: np.ndarray
    guarded: np.ndarray
    df: np.ndarray
    prior_df: float


class _Tester:
    """Builds tests of one contrast in the `tested` features."""

    def __init__(
        self,
        found: Decomposition,
        contrasts: np.ndarray,
        tested: np.ndarray,
        null: np.ndarray,
        moderate: bool,
    ) -> None:
        self.found, self.tested, self.null, self.moderate = found, tested, null, moderate
        self.regression = regression = found.regression
        self.units, self.root = regression.axes(contrasts)
        self.rows = regression.basis @ self.units
        self.incomplete, self.trend = regression.features.n_missing[tested] > 0, None
        if moderate and len(self.units) > len(contrasts):  # else the mean is what is tested
            means = (regression.basis.T @ (1 / regression.weights) @ found.fits.coef)[tested]
            variances = self.lengths(found.fits) ** 2 / regression.df
            self.trend = mean_trend(means / len(self.rows), variances)

    def lengths(self, fits: Fits) -> np.ndarray:
        """Return the lengths of the residuals, which are zero where the design fits exactly."""
        return np.where(fits.usable, fits.length, 0)[self.tested]

    def effects(self, fits: Fits) -> np.ndarray:
        """Return the estimates, with a row for each feature."""
        return (fits.coef.T @ (self.units @ self.root))[self.tested]

    def noise(self, squares: np.ndarray, df: np.ndarray, guard: np.ndarray) -> _Noise:
        """Moderate the variances. `guard` multiplies each feature's own part, but not the prior."""
        own = squares / df
        prior = VariancePrior.of(own, df, self.trend) if self.moderate else VariancePrior()
        variance = prior.posterior(own, df)
        guarded = variance + (guard - 1) * squares / (df + prior.df)
        return _Noise(variance, guarded, df + prior.df, prior.df)

    def gaps(self, w: np.ndarray) -> np.ndarray:
        """Return the relative covariance of incomplete features' estimates, adjusted by `w`."""
        regression, q = self.regression, len(self.root)
        if not self.incomplete.any():
            return np.empty((0, q, q))
        both = np.vstack([self.units, -w])
        both = both @ np.linalg.inv(symmetric_root(both.T @ both))
        found = regression.gap_covariances(self.found.scores[:, : len(w)], both)
        return found[np.isin(regression.features.incomplete, self.tested)]

    def statistics(
        self, effect: np.ndarray, sd: np.ndarray, df: np.ndarray, root: np.ndarray, gaps: np.ndarray
    ) -> Any:
        """Return t or F statistics, corrected for the skewness of the noise."""
        skewness, share, rows = self.found.skewness, self.found.residual_share, self.rows
        bias = skewness * (share @ rows) / (2 * share.sum())
        if len(root) > 1:
            skewed = np.cbrt(skewness) * rows
            return JointStatistics(
                effect, self.null, root, sd, df, self.incomplete, gaps, skewed, bias
            )
        se, shift = sd * root[0, 0], float(skewness * np.sum(rows**3) / 6)
        se[self.incomplete] *= np.sqrt(gaps[:, 0, 0])
        return TStatistics(effect[:, 0], se, df, float(self.null[0]), shift, bias[0] - shift)


def _fit_shift(mixture: Mixture, options: PFAOptions) -> tuple[Shift, FitRecord]:
    if options.factor_fit is None:
        shift = mixture.fit()
        return shift, FitRecord(iterations=shift.rounds)
    y = mixture.y.T if len(mixture.y) > 1 else mixture.y[0]
    w, record = realized_factors(mixture.b.T, y, options.factor_fit, options.max_iter)
    return mixture.refine(w.reshape(len(mixture.b), len(mixture.y)), hold=True), record


def in_doubt(shift: Shift, d: int) -> bool:
    """Tell whether the null statistics are overdispersed, or the shift is significantly large."""
    k, q = shift.w.shape
    size = np.sum(shift.w**2) * (d - k + 1) / (q * k)
    return bool(shift.spread > WIDE or special.fdtrc(q * k, d - k + 1, size) < _CHANCE)


def _discoveries(tests: TStatistics | JointStatistics) -> int:
    # A p-value under the level needs an F above 1, whatever the degrees of freedom.
    pvalues = tests.take(np.flatnonzero(tests.f > 1)).pvalues("two-sided")
    return int(np.sum(qvalues(pvalues, n_tests=len(tests.df)) <= _LEVEL))


def choose(shift: Shift, d: int, adjusted: Any, moderated: Any, size: int) -> tuple[bool, bool]:
    """Return whether a fit to `size` statistics is in doubt, and whether to remove the factors.

    Slight overdispersion of the null statistics counts as doubt only if removing the factors also
    loses many discoveries. A batch effect has the same symptoms, so in that case the factors are
    still removed, unless the adjusted test finds almost nothing.
    """
    doubt = in_doubt(shift, d)
    if not doubt and shift.spread <= 1 + _SLIGHTLY_WIDE * np.sqrt(2 / size):
        return False, True
    kept, plain = (_discoveries(tests) / len(tests.df) for tests in (adjusted, moderated))
    if doubt:
        return True, kept - plain > _CLEAR_GAIN
    costly = plain - kept > _CLEAR_GAIN
    return costly, not costly or kept >= _FEW


def adjust(
    found: Decomposition,
    plain_fits: Fits,
    contrasts: np.ndarray,
    tested: np.ndarray,
    unadjusted: TStatistics | JointStatistics,
    options: PFAOptions,
) -> Adjustment[Any]:
    """Test `contrasts` in the `tested` features, whose ordinary tests are `unadjusted`.

    `plain_fits` is the regression of `found`, with gaps that the factors have not filled.
    """
    null = np.atleast_1d(unadjusted.null)
    tester = _Tester(found, contrasts, tested, null, options.moderate is not False)
    d, k, q, p = found.regression.df, found.scores.shape[1], len(contrasts), len(tested)
    guards, root = imbalance_inflation(found, tester.rows, tested), tester.root
    plain = tester.noise(tester.lengths(plain_fits) ** 2, d - plain_fits.lost_df[tested], guards[0])
    moderated = tester.statistics(
        tester.effects(plain_fits),
        np.sqrt(plain.guarded),
        plain.df,
        root,
        tester.gaps(np.zeros((0, q))),
    )

    loadings = found.loadings if p == len(found.loadings) else found.loadings[tested]
    uniqueness = np.maximum(1 - leverages(loadings), LEAST_UNIQUENESS)
    length, effect = tester.lengths(found.fits), tester.effects(found.fits)
    own_df = d - k - found.fits.lost_df[tested]
    noise = tester.noise(uniqueness * length**2, own_df, guards[1]) if k else plain
    overfit = overfit_inflation(found.spectrum.values, k, d)
    unit = overfit * np.sqrt(noise.variance)
    unit[tester.incomplete] *= np.sqrt(np.einsum("jqq->j", tester.gaps(np.zeros((k, q)))) / q)
    some = np.argsort(uniqueness)[:: p // _MOST_FITTED + 1] if p > _MOST_FITTED else slice(None)
    y = np.linalg.solve(root.T, (effect[some] - null).T) / unit[some]
    b = np.ascontiguousarray(loadings[some].T * (length / unit)[some])
    mixture = Mixture(y, b, noise.df[some], d)
    shift, record = _fit_shift(mixture, options)

    whitener, leverage = np.linalg.inv(np.linalg.cholesky(shift.information)).T, np.zeros(p)
    for where in column_blocks(k, p) if k else ():
        leverage[where] = leverages(loadings[where] @ whitener)
    crowding = leverage_inflation(leverage * (length / unit) ** 2)
    effect = effect - length[:, None] * (loadings @ (shift.w @ root))
    sd, gaps = overfit * np.sqrt(noise.guarded) * crowding, tester.gaps(shift.w)

    inflation = loading_inflation(shift.w)
    adjusted = tester.statistics(effect, sd, noise.df, inflation @ root, gaps)
    doubt, removed = choose(shift, d, adjusted, moderated, mixture.y.size) if k else (False, False)
    removed = removed or bool(k and options.confounded)
    # If the moderated test is reported, the summary shows this adjusted test for comparison.
    if k and (options.confounded or not removed):
        inflation = loading_inflation(unshrunk(shift.w, mixture))
        adjusted = tester.statistics(effect, sd, noise.df, inflation @ root, gaps)
    sizes = {
        "loadings": float(np.sqrt(np.mean(leverages(inflation)))) if removed else 1.0,
        "overfit": overfit if removed else 1.0,
        "leverage": float(crowding.mean()) if removed else 1.0,
        "prior_df": (noise if removed else plain).prior_df,
        "skewness": found.skewness,
    }
    unadjusted = _with_prior_noise(unadjusted, moderated, length == 0)
    realized = np.sqrt(d) * (shift.w if q > 1 else shift.w[:, 0])
    return Adjustment(
        tested,
        unadjusted,
        adjusted if removed else moderated,
        _null_law(unadjusted, adjusted, noise.variance / noise.guarded / crowding**2),
        loadings,
        uniqueness,
        found.spectrum.values,
        realized,
        record,
        sizes,
        n_removed=k * removed,
        choice=Choice(adjusted, moderated, doubt, bool(options.confounded), shift.spread),
    )


def _null_law(ordinary: Any, adjusted: Any, share: np.ndarray) -> NullLaw:
    """Return the null distribution of the ordinary statistics, given the factors.

    `share` is the part of each adjusted variance that is noise, and not a correction.
    """
    moved, q = ordinary.effect - adjusted.effect, ordinary.df_num
    if q == 1:
        return NullLaw(moved / ordinary.se, np.sqrt(share) * adjusted.se / ordinary.se, adjusted.df)
    relative = np.linalg.norm(adjusted.root @ np.linalg.inv(ordinary.root)) / np.sqrt(q)
    scale = relative * np.sqrt(share) * adjusted.scale / ordinary.scale
    return JointNullLaw(ordinary.lengths(moved), scale, adjusted.df, q)


def _with_prior_noise(ordinary: Any, moderated: Any, exact: np.ndarray) -> Any:
    """Use the moderated standard errors in the ordinary tests of features with zero residuals."""
    name = "se" if ordinary.df_num == 1 else "scale"
    noise = np.where(exact, getattr(moderated, name), getattr(ordinary, name))
    return replace(ordinary, **{name: noise})
