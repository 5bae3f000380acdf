"""Fit raw data: one regression for each feature, then the factors of their residuals."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design
from hdstat.core.linalg import ALIAS_TOLERANCE, Aliasing
from hdstat.covariance.poet.factors import eigenvalue_ratio
from hdstat.covariance.poet.thresholds import USUAL_CONSTANT, check_width
from hdstat.multitest import corrections
from hdstat.multitest.contrasts import Contrast, compared_groups, few_values, read_contrast
from hdstat.multitest.factors.decomposition import Decomposition, Spectrum, decompose
from hdstat.multitest.factors.regression import FeatureMatrix, Fits, Regression
from hdstat.multitest.factors.weighting import balance, needs_weights
from hdstat.multitest.inference import textbook
from hdstat.multitest.inference.adjustment import Adjustment
from hdstat.multitest.inference.joint import JointStatistics
from hdstat.multitest.inference.statistics import TStatistics
from hdstat.multitest.options import FACTOR_RULES, METHODS, PFAOptions
from hdstat.multitest.outcome import Outcome


def _count_factors(spectrum: Spectrum, rule: str, options: PFAOptions) -> int:
    most = max(min(spectrum.regression.df - 2, spectrum.size - 1, len(spectrum.values) - 1), 0)
    if rule == "given":
        return check_count("For these data, n_factors", options.n_factors, 0, most)
    if rule == "noise":
        return spectrum.n_above_noise
    if rule == "ratio":
        among = max(len(spectrum.vectors) // 5, 1)
        return eigenvalue_ratio(spectrum.values, min(among, most))
    values, p = spectrum.values, spectrum.size
    return min(options.tail_rule(p).count(values, values @ values, p) or 0, most)


def can_estimate(aliasing: Aliasing, weights: np.ndarray) -> bool:
    """Tell whether a contrast's `weights` are free of a design's `aliasing`."""
    r, kept = aliasing.r, aliasing.kept
    if kept.all() or not kept.any():
        return bool(kept.all())
    lengths = np.linalg.norm(r, axis=0)
    if weights[:, lengths == 0].any():
        return False
    lengths[lengths == 0] = 1
    unit, scaled = r / lengths, weights / lengths
    implied = scaled[:, kept] @ np.linalg.lstsq(unit[:, kept], unit[:, ~kept])[0]
    misfit = np.abs(implied - scaled[:, ~kept]).max(axis=1)
    return not (misfit > 10 * ALIAS_TOLERANCE * np.abs(scaled).max(axis=1)).any()


class ManyResponses:
    """Features that are each regressed on one design.

    Attributes
    ----------
    names : Index
        The features' labels.
    aliased : list of str
        The design's columns that earlier ones explain.
    """

    plug_in_rule = "ratio"

    def __init__(
        self,
        design: Design,
        X: np.ndarray,
        columns: list[str],
        features: FeatureMatrix,
        names: pd.Index,
    ) -> None:
        self.design, self.features, self.names = design, features, names
        self.aliasing = Aliasing.of(X)
        self.aliased, self.X = self.aliasing.dropped(columns), X[:, self.aliasing.kept]
        if not 0 < self.X.shape[1] < len(X):
            raise InputError(
                f"The design has {self.X.shape[1]:,} independent columns for {len(X):,} samples. "
                "It needs at least one, and fewer than there are samples."
            )
        self.regression = Regression(features, self.X, np.ones(len(X)))
        sparse = 2 * features.n_missing > len(X)
        scarce = np.zeros_like(sparse) if features.scarce is None else features.scarce
        self.fits = self.regression.fits(~(sparse | scarce))
        if not self.fits.usable.any():
            raise InputError(
                "No feature can be tested: each is constant given the design, or has too few "
                "values. Check the matrix of features."
            )
        few = self.fits.lost_df >= self.regression.df
        self._reasons = {"too few counts": scarce, "over half missing": sparse}
        self._exact = ~(self.fits.usable | scarce | sparse | few)

    @cached_property
    def spectrum(self) -> Spectrum:
        """The components of the unweighted residuals, which corrected fits start from."""
        return Spectrum(self.regression, self.fits.usable)

    def _hypothesis(self, options: PFAOptions) -> tuple[Contrast, np.ndarray | None]:
        """Return the contrast, and the groups that it compares."""
        options.refuse("noise_sd", "unless one response is regressed on many predictors")
        contrast = read_contrast(options.contrast, self.design)
        return contrast, compared_groups(self.design, contrast.weights)

    def _estimable(self, contrast: Contrast) -> np.ndarray:
        """Return a contrast's weights on the independent columns, or refuse it."""
        if not can_estimate(self.aliasing, contrast.weights):
            raise InputError(
                f"The contrast {contrast.label!r} cannot be estimated: it is confounded with "
                f"other terms, through {listing(self.aliased)}. Drop a term, or test another."
            )
        return contrast.weights[:, self.aliasing.kept]

    def _separated(self, weights: np.ndarray) -> np.ndarray:
        """Mark the features that have no residuals but do differ along the contrast."""
        marked = self._exact.copy()
        if marked.any():
            coef, values = self.fits.coef[:, marked], self.features.values[:, marked]
            along = np.linalg.norm(self.regression.axes(weights)[0].T @ coef, axis=0)
            varies = np.fmin.reduce(values) < np.fmax.reduce(values)
            marked[self._exact] = varies & (along > 1e-8 * np.linalg.norm(coef, axis=0))
        return marked

    def _ordinary(self, weights: np.ndarray, null: np.ndarray) -> TStatistics | JointStatistics:
        """Return every feature's least-squares test, on its own observed samples."""
        regression, fits = self.regression, self.fits
        directions, df = regression.direction(weights), np.maximum(regression.df - fits.lost_df, 1)
        effect, sd = directions.T @ fits.coef, fits.length / np.sqrt(df)
        sd[self._exact] = 1  # a placeholder, until moderation gives them a variance
        if len(weights) == 1:
            inflation = regression.gap_inflation(regression.no_scores, directions[:, 0])
            se = np.linalg.norm(directions) * sd * np.sqrt(inflation)
            return TStatistics(effect[0], se, df, float(null[0]))
        units, root = regression.axes(weights)
        gaps = regression.gap_covariances(regression.no_scores, units)
        return JointStatistics(effect.T, null, root, sd, df, self.features.n_missing > 0, gaps)

    def _method(self, options: PFAOptions) -> str:
        return options.method or "corrected"

    def _plug_in_inputs(
        self, unadjusted: TStatistics, options: PFAOptions
    ) -> tuple[TStatistics, Spectrum]:
        """Return statistics that are taken to be normal, and the components of their noise."""
        observed = np.maximum(len(self.X) - self.features.n_missing, 1)
        normal = np.full(len(unadjusted.df), np.inf)
        spectrum = Spectrum(self.regression, self.fits.usable, mend=False)
        return replace(
            unadjusted, se=unadjusted.se * np.sqrt(unadjusted.df / observed), df=normal
        ), spectrum

    def fit(self, options: PFAOptions, earlier: Outcome | None = None) -> Outcome:
        """Test a contrast, reusing the factors of an `earlier` fit of another one."""
        return self.test(*self._hypothesis(options), options, earlier)

    def test(
        self,
        contrast: Contrast,
        groups: np.ndarray | None,
        options: PFAOptions,
        earlier: Outcome | None,
    ) -> Outcome:
        """Test a contrast that has been read, and that compares the samples' `groups`."""
        method, rule = self._settle(options)
        weights = self._estimable(contrast)
        unadjusted = self._ordinary(weights, contrast.null)
        estimable, spectrum = unadjusted.estimable, None
        if isinstance(unadjusted, JointStatistics):
            _check_joint(contrast, method, options)
        elif method != "corrected":
            (unadjusted, spectrum), groups = self._plug_in_inputs(unadjusted, options), None
        count = partial(_count_factors, rule=rule, options=options)
        spectrum = spectrum or self.spectrum
        # The plug-in methods impute missing values from the design alone.
        refill = method == "corrected"
        found = plain = (earlier and earlier.plain) or decompose(spectrum, count(spectrum), refill)
        if groups is None or options.equal_variance or not needs_weights(plain, groups, weights):
            groups = None
        elif earlier and earlier.balanced and np.all(earlier.groups == groups):
            found = earlier.balanced
        else:
            found = balance(plain, groups, count)

        k = found.scores.shape[1]
        able = found.fits.usable
        if method == "corrected" and options.moderate is not False and able.sum() > 1:
            able = able | self._separated(weights)
        constant = self._exact & ~able
        able = able & estimable & (found.fits.lost_df < found.regression.df - k)
        tested = np.flatnonzero(able)
        if np.count_nonzero(found.fits.usable[tested]) <= k:
            raise InputError(f"Too few features have the values to test {contrast.label!r}.")
        unadjusted = unadjusted.take(tested)
        if isinstance(unadjusted, TStatistics) and method != "corrected":
            adjustment = _plug_in(found, tested, unadjusted, options)
        else:
            fits = self.fits if found is plain else found.fits
            if found is not plain and len(self.features.incomplete):
                fits = found.regression.fits(self.fits.usable)
            adjustment = corrections.adjust(found, fits, weights, tested, unadjusted, options)
        reasons = self._reasons | {"constant": constant, "too few values": ~able}
        return Outcome(
            adjustment,
            METHODS[method],
            FACTOR_RULES[rule],
            options.factor_fit or ("mixture" if method == "corrected" else "lad"),
            reasons,
            contrast,
            rule == "noise" and 0 < k == found.spectrum.most_factors,
            plain,
            found,
            groups,
            self.design.index,
        )

    def _settle(self, options: PFAOptions) -> tuple[str, str]:
        """Return the method and the rule for the factors; refuse options that neither uses."""
        method, rule = self._method(options), options.n_factors
        if method != "corrected":
            options.refuse("moderate equal_variance", f"to method={method!r}")
            options.always_adjusts(f"to method={method!r}")
        if method == "poet":
            check_width(len(self.names), "Use the default method.")
        else:
            options.refuse("threshold", "unless method='poet'")
        if rule is None:
            usual = "noise" if method == "corrected" else self.plug_in_rule
            rule = usual if options.epsilon is None else "tail"
        if rule != "tail":
            options.refuse("epsilon", "unless the tail rule chooses n_factors")
        return method, rule if isinstance(rule, str) else "given"


def _check_joint(contrast: Contrast, method: str, options: PFAOptions) -> None:
    several = f"The contrast {contrast.label!r} holds {len(contrast.names)} hypotheses"
    if method != "corrected":
        raise InputError(f"{several}, but method={method!r} has no F test. Use the default method.")
    if options.alternative != "two-sided":
        raise InputError(
            f"{several}, and their F test has no side. Leave out alternative, or test one of them."
        )


def _plug_in(
    found: Decomposition, tested: np.ndarray, unadjusted: TStatistics, options: PFAOptions
) -> Adjustment[Any]:
    loadings, values = np.asfortranarray(found.loadings[tested]), found.spectrum.values
    if options.method == "poet":
        regression = found.regression
        unit = regression.residual_matrix(regression.no_scores, found.fits.usable)[:, tested]
        threshold = USUAL_CONSTANT if options.threshold is None else options.threshold
        columns = unit * found.fits.length[tested]
        loadings, leading = textbook.poet_loadings(columns, loadings.shape[1], threshold)
        values = np.concatenate([leading[: loadings.shape[1]], values[loadings.shape[1] :]])
    factor_fit = options.factor_fit or "lad"
    return textbook.adjust(tested, unadjusted, loadings, values, factor_fit, options.max_iter)


class ManyPredictors(ManyResponses):
    """One response, regressed on each feature in turn and on common covariates.

    The t statistic of a slope is the same when the response and the feature change places. So
    the response is the last column of the design, and the slopes are converted afterwards.
    """

    plug_in_rule = "tail"

    def __init__(
        self, design: Design, intercept: bool, features: FeatureMatrix, names: pd.Index
    ) -> None:
        X = np.column_stack([np.ones((len(design.X), int(intercept))), design.X, design.y])
        columns = ["Intercept"] * intercept + [*design.names, design.response]
        super().__init__(design, X, columns, features, names)
        if not self.aliasing.kept[-1]:
            raise InputError(
                f"The response {design.response!r} is constant, or the covariates explain it "
                "exactly. Nothing is left to test."
            )

    def _hypothesis(self, options: PFAOptions) -> tuple[Contrast, np.ndarray | None]:
        options.refuse("contrast", "to marginal regressions, which test each predictor's slope")
        label = f"slope of {self.design.response} on each predictor"
        slope = Contrast.zero(np.eye(len(self.aliasing.kept))[-1:], [label], label)
        return slope, few_values(self.design.y)

    def _method(self, options: PFAOptions) -> str:
        method = options.method or ("corrected" if options.noise_sd is None else "sample")
        if method == "corrected":
            options.refuse("noise_sd", "to method='corrected'")
        return method

    @cached_property
    def _given_covariates(self) -> tuple[Fits, Spectrum]:
        regression = Regression(self.features, self.X[:, :-1], np.ones(len(self.X)))
        usable = self.fits.usable
        return regression.fits(usable), Spectrum(regression, usable, mend=False)

    def _plug_in_inputs(
        self, unadjusted: TStatistics, options: PFAOptions
    ) -> tuple[TStatistics, Spectrum]:
        fits, spectrum = self._given_covariates
        # The response's standard deviation given the covariates is an upper bound on its noise's.
        sd = abs(self.regression.triangle[-1, -1]) / np.sqrt(spectrum.regression.df)
        with np.errstate(invalid="ignore"):  # features that are left out
            slope = unadjusted.effect / _variance_ratio(unadjusted, unadjusted.df)
        se = (options.noise_sd or sd) / fits.length
        return TStatistics(slope, se, np.full(len(se), np.inf)), spectrum

    def fit(self, options: PFAOptions, earlier: Outcome | None = None) -> Outcome:
        """Test each predictor's slope."""
        # Structure that the predictors share, such as ancestry, is treated as confounding.
        if options.confounded is None:
            options = replace(options, confounded=True)
        outcome = super().fit(options, earlier)
        if self._method(options) != "corrected":
            return outcome
        found = outcome.adjustment
        unadjusted, adjusted = (
            _turned(found.unadjusted, found.unadjusted.df),
            _turned(found.adjusted, found.adjusted.df - found.corrections["prior_df"]),
        )
        return replace(outcome, adjustment=replace(found, unadjusted=unadjusted, adjusted=adjusted))


def _variance_ratio(tests: TStatistics, df: np.ndarray) -> np.ndarray:
    """Return each feature's variance over the response's, both given the other columns."""
    return tests.effect**2 + df * tests.se**2


def _turned(tests: TStatistics, df: np.ndarray) -> TStatistics:
    """Turn slopes of the features on the response into slopes of the response on them."""
    ratio = _variance_ratio(tests, df)
    return replace(tests, effect=tests.effect / ratio, se=tests.se / ratio)
