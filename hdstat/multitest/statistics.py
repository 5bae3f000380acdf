"""One test for each feature, and what the factors imply for those that are null."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from hdstat.core.hypotheses import t_pvalue
from hdstat.core.results import FitRecord

ALTERNATIVES = {"two-sided": (1, -1), "greater": (1,), "less": (-1,)}


def upper_quantile(tail: float, df: np.ndarray) -> np.ndarray:
    """Return the values that Student's t exceeds with probability `tail`."""
    distinct, where = np.unique(df, return_inverse=True)
    values = np.where(np.isinf(distinct), special.ndtri(tail), special.stdtrit(distinct, tail))
    return -values[where] if 0 < tail < 1 else np.full(len(df), -special.ndtri(tail))


@dataclass(frozen=True)
class Statistics:
    """Student statistics, or normal ones where `df` is infinite.

    `shift` and `bend` are the coefficients of Hall's (1992) transformation, which removes the
    skewness that skewed noise gives a t statistic. `null` is the effect under the hypothesis.
    """

    effect: np.ndarray
    se: np.ndarray
    df: np.ndarray
    null: float = 0.0
    shift: float = 0.0
    bend: float = 0.0

    @property
    def values(self) -> np.ndarray:
        """The statistics."""
        t = (self.effect - self.null) / self.se
        return t * (1 + self.bend * t * (1 + self.bend * t / 3)) + self.shift

    def pvalues(self, alternative: str) -> np.ndarray:
        """Return the p-values."""
        if alternative == "two-sided":
            return t_pvalue(self.values, self.df)
        return special.stdtr(self.df, -ALTERNATIVES[alternative][0] * self.values)

    def limit(self, value: np.ndarray) -> np.ndarray:
        """Return the hypothetical effects under which the statistics would equal `value`."""
        root = np.cbrt(1 + 3 * self.bend * (value - self.shift))
        return self.effect - self.se * 3 * (value - self.shift) / (1 + root + root**2)


@dataclass(frozen=True)
class NullLaw:
    """The distribution of each unadjusted statistic, if it is null, given the factors."""

    centre: np.ndarray
    scale: np.ndarray
    df: np.ndarray

    def expected_rejections(
        self, tails: np.ndarray, df: np.ndarray, alternative: str, step: int = 1
    ) -> np.ndarray:
        """Sum the chances of passing the upper `tails` quantiles of Student's t on `df`.

        A `step` above 1 estimates the sums from an even sample of the centres.
        """
        some = np.argsort(self.centre)[step // 2 :: step] if step > 1 else slice(None)
        centre, own_df = self.centre[some], self.df[some]
        scale = np.maximum(self.scale[some], 1e-100)  # a scale of zero gives a chance of 0 or 1
        means = np.zeros(len(tails))
        for i, tail in enumerate(tails):
            critical = upper_quantile(tail, df[some])
            for side in ALTERNATIVES[alternative]:
                means[i] += special.stdtr(own_df, (side * centre - critical) / scale).mean()
        return len(df) * means


@dataclass(frozen=True)
class Adjustment:
    """All that a fit finds about the features that could be tested.

    Attributes
    ----------
    tested : ndarray of int
        Their positions among the user's features.
    corrections : dict
        The sizes of the corrections for an estimated covariance, by name.
    """

    tested: np.ndarray
    raw: Statistics
    adjusted: Statistics
    null_law: NullLaw
    loadings: np.ndarray
    uniqueness: np.ndarray
    eigenvalues: np.ndarray
    realized: np.ndarray
    record: FitRecord
    corrections: dict[str, float] = field(default_factory=dict)


def efron_false_discoveries(
    pvalues: np.ndarray, thresholds: np.ndarray, alternative: str
) -> np.ndarray:
    """Return Efron's (2007) estimates, which read the dependence from the histogram's centre."""
    sides = len(ALTERNATIVES[alternative])
    tails = pvalues / 2 if sides == 2 else np.minimum(pvalues, 1 - pvalues)
    central = np.mean(tails > special.ndtr(-1))
    critical = -special.ndtri(np.clip(thresholds / sides, 1e-300, 1 - 1e-16))
    # The normal density's constant cancels between the two places where it is needed.
    dispersion = (2 * special.ndtr(1) - 1 - central) * critical * np.exp((1 - critical**2) / 2) / 2
    return np.maximum(len(pvalues) * (thresholds + sides * dispersion), 0)
