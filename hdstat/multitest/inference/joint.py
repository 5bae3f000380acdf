"""F tests: several hypotheses at once about each feature."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from hdstat.multitest.factors.regression import column_blocks
from hdstat.multitest.inference.statistics import NullLaw, hall, per_distinct


def symmetric_root(matrix: np.ndarray) -> np.ndarray:
    """Return the symmetric square root, which does not depend on the choice of basis."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(values)) @ vectors.T


@dataclass(frozen=True)
class JointStatistics:
    """F statistics, of estimates that have a row for each feature.

    A feature's estimates have the covariance ``scale**2 * root.T @ gaps @ root``.

    Attributes
    ----------
    gaps : ndarray
        A matrix for each feature that is `incomplete`. The others' is the identity.
    rows, bias : ndarray, optional
        For skewed noise: the samples' weights in the estimates whitened by `root`, times the cube
        root of the skewness, and the vector whose product with a direction gives its bias.
    """

    effect: np.ndarray
    null: np.ndarray
    root: np.ndarray
    scale: np.ndarray
    df: np.ndarray
    incomplete: np.ndarray
    gaps: np.ndarray
    rows: np.ndarray | None = None
    bias: np.ndarray | None = None

    @property
    def df_num(self) -> int:
        """The number of hypotheses."""
        return len(self.root)

    def take(self, which: np.ndarray) -> JointStatistics:
        """Keep the features at the increasing positions `which`."""
        kept = replace(self, effect=self.effect[which], scale=self.scale[which], df=self.df[which])
        gaps = self.gaps[np.isin(np.flatnonzero(self.incomplete), which)]
        return replace(kept, incomplete=self.incomplete[which], gaps=gaps)

    @cached_property
    def se(self) -> np.ndarray:
        """The standard error of each estimate."""
        variances = np.tile((self.root**2).sum(axis=0), (len(self.scale), 1))
        variances[self.incomplete] = np.einsum("aq,jab,bq->jq", self.root, self.gaps, self.root)
        return self.scale[:, None] * np.sqrt(variances)

    @property
    def estimable(self) -> np.ndarray:
        """Which features have enough observed values to estimate every contrast."""
        able = np.isfinite(self.scale)
        able[self.incomplete] &= np.isfinite(self.gaps).all(axis=(1, 2))
        return able

    def lengths(self, deviations: np.ndarray) -> np.ndarray:
        """Return the Mahalanobis length of each feature's row of `deviations`."""
        dual = white = deviations @ np.linalg.inv(self.root)
        if len(self.gaps):
            dual = white.copy()
            solved = np.linalg.solve(self.gaps, white[self.incomplete, :, None])
            dual[self.incomplete] = solved[..., 0]
        return np.sqrt(np.einsum("jq,jq->j", white, dual)) / self.scale

    @cached_property
    def values(self) -> np.ndarray:
        """The statistics. Each is the largest squared t of any contrast, over `df_num`."""
        t = self.lengths(self.effect - self.null)
        if self.rows is not None and self.bias is not None:
            # Skewness is removed as for the t statistic of that strongest contrast.
            unit = (self.effect - self.null) @ np.linalg.inv(self.root)
            unit /= np.linalg.norm(unit, axis=1, keepdims=True) + 1e-300
            shift = np.empty(len(t))
            for where in column_blocks(len(self.rows), len(t)):
                weights = self.rows @ unit[where].T
                shift[where] = np.einsum("ij,ij,ij->j", weights, weights, weights) / 6
            t = hall(t, shift, unit @ self.bias - shift)
        return t * t / self.df_num

    @property
    def t(self) -> np.ndarray:
        """Each estimate's distance from its null value, in standard errors."""
        return (self.effect - self.null) / self.se

    @property
    def f(self) -> np.ndarray:
        """The F statistics, under the same name as in `TStatistics`."""
        return self.values

    def pvalues(self, alternative: str) -> np.ndarray:
        """Return the p-values. An F test has no direction, so `alternative` is ignored."""
        return special.fdtrc(self.df_num, self.df, self.values)


def _upper_quantile(tail: float, df_num: int, df: np.ndarray) -> np.ndarray:
    share = per_distinct(lambda each: special.betaincinv(each / 2, df_num / 2, tail), df)
    return (1 / np.maximum(share, 1e-100) - 1) * df / df_num


@dataclass(frozen=True)
class JointNullLaw(NullLaw):
    """The null distribution of each unadjusted F. `centre` is the length of the factors' part."""

    df_num: int

    def chances(self, tail: float, df: np.ndarray, alternative: str) -> np.ndarray:
        """Return each statistic's probability of rejection, at `tail` on each tested side."""
        critical = _upper_quantile(min(2 * tail, 1), self.df_num, df) / self.scale**2
        # Far beyond these limits the series fails, and the chance is 0 or 1 to many digits.
        noncentrality = (self.centre / self.scale) ** 2
        shrink = np.minimum(1e6 / (noncentrality + 1e-300), 1)
        below = special.ncfdtr(self.df_num, self.df, noncentrality * shrink, critical * shrink)
        return 1 - np.where(np.isnan(below), self.df_num * critical > noncentrality, below)
