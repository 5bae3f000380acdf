"""One test for each feature, and what the factors imply for those that are null."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.hypotheses import t_pvalue

ALTERNATIVES = {"two-sided": (1, -1), "greater": (1,), "less": (-1,)}


def per_distinct(function: Callable[[np.ndarray], np.ndarray], df: np.ndarray) -> np.ndarray:
    """Apply a costly function once to each distinct number of degrees of freedom."""
    where, distinct = pd.factorize(df)
    return function(distinct)[where]


def upper_quantile(tail: float, df: np.ndarray) -> np.ndarray:
    """Return the values that Student's t exceeds with probability `tail`."""
    normal = special.ndtri(tail)
    if not 0 < tail < 1:
        return np.full(len(df), -normal)
    return per_distinct(lambda v: -np.where(np.isinf(v), normal, special.stdtrit(v, tail)), df)


def hall(t: np.ndarray, shift: Any, bend: Any) -> np.ndarray:
    """Remove the skewness that skewed noise gives t statistics (Hall, 1992)."""
    return t * (1 + bend * t * (1 + bend * t / 3)) + shift


@dataclass(frozen=True)
class TStatistics:
    """Student statistics, or normal ones where `df` is infinite.

    `shift` and `bend` are the coefficients of `hall`. `null` is the effect under the hypothesis.
    """

    effect: np.ndarray
    se: np.ndarray
    df: np.ndarray
    null: float = 0.0
    shift: float = 0.0
    bend: float = 0.0

    df_num = 1

    def take(self, which: np.ndarray) -> TStatistics:
        """Keep the features at the positions `which`."""
        return replace(self, effect=self.effect[which], se=self.se[which], df=self.df[which])

    @property
    def estimable(self) -> np.ndarray:
        """Which features have enough observed values to estimate the effect."""
        return np.isfinite(self.se)

    @cached_property
    def values(self) -> np.ndarray:
        """The statistics."""
        return hall((self.effect - self.null) / self.se, self.shift, self.bend)

    @property
    def t(self) -> np.ndarray:
        """The t statistics, under the same name as in `JointStatistics`."""
        return self.values

    @property
    def f(self) -> np.ndarray:
        """The squared t statistics."""
        return self.values**2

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
        self, tails: np.ndarray, df: np.ndarray, alternative: str, null: np.ndarray, step: int
    ) -> np.ndarray:
        """Return the expected number of false rejections at each of the `tails` of t on `df`.

        Each statistic is weighted by its probability of being `null`. With a `step` above 1, the
        sums are estimated from a systematic sample of the statistics, ordered by `centre`.
        """
        some = np.argsort(self.centre)[step // 2 :: step] if step > 1 else slice(None)
        scale = np.maximum(self.scale[some], 1e-100)  # a scale of zero gives a chance of 0 or 1
        law = replace(self, centre=self.centre[some], scale=scale, df=self.df[some])
        weights = null[some] * (len(df) / len(scale))
        return np.array([weights @ law.chances(t, df[some], alternative) for t in tails])

    def chances(self, tail: float, df: np.ndarray, alternative: str) -> np.ndarray:
        """Return each statistic's probability of rejection, at `tail` on each tested side."""
        critical = upper_quantile(tail, df)
        limits = [
            (side * self.centre - critical) / self.scale for side in ALTERNATIVES[alternative]
        ]
        return special.stdtr(self.df, limits).sum(axis=0)
