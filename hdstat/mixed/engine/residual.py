"""The residual covariance R = D C D: a correlation C, and in D each row's standard deviation."""

from __future__ import annotations

import numpy as np

from hdstat.mixed.engine.correlated.blocks import Blocks
from hdstat.mixed.engine.rows import Rows
from hdstat.mixed.structures.variance import VarianceModel


def stratum_means(rows: Rows, values: np.ndarray) -> np.ndarray:
    """Average each variable of `values` within each stratum."""
    totals = [np.bincount(rows.stratum, rows.share * v) for v in values]
    return np.array(totals) / np.bincount(rows.stratum, rows.share)


def function_logs(rows: Rows, function: VarianceModel, theta: np.ndarray) -> np.ndarray:
    """Return the log of a variance function in each row, then its derivative in each parameter.

    They are centred within strata, so that each stratum's geometric mean variance is unchanged.
    """
    assert rows.covariate is not None
    own, count = function.log_variance(theta, rows.covariate), len(function.levels)
    if not np.isfinite(own).all():
        raise np.linalg.LinAlgError("a residual variance is zero or infinite")
    if count > 1:
        member = rows.covariate[1] == np.arange(count)[:, None, None]
        own = np.vstack([own[:1], *(member * own[1:])])
    own -= stratum_means(rows, own).take(rows.stratum, axis=1)
    if np.abs(own[0]).max() > 100:
        raise np.linalg.LinAlgError("a residual variance is zero to rounding")
    return own


class Residual:
    """R at one parameter value, with K its inverse.

    Its parameters are the log variances of the strata after the first, then those of a variance
    function, whose `function_logs` are given, then those of C.

    Attributes
    ----------
    sd : ndarray or float
        The diagonal of D.
    """

    def __init__(
        self,
        rows: Rows,
        log_variances: np.ndarray,
        blocks: Blocks,
        function: np.ndarray | None = None,
    ) -> None:
        self._rows, self.blocks, self._strata = rows, blocks, len(log_variances)
        self._slopes = np.empty((0, len(rows))) if function is None else function[1:]
        self._others = self._strata + len(self._slopes)
        self.logdet = blocks.logdet
        self.sd: np.ndarray | float = 1.0
        if self._others:
            logs = np.concatenate([[0.0], log_variances])
            self.sd = np.exp(logs / 2)[rows.stratum]
            self.logdet += float(rows.share @ logs[rows.stratum])
        if function is not None:  # it is centred, and so adds nothing to `logdet`
            self.sd *= np.exp(function[0] / 2)

    def _times(self, v: np.ndarray) -> np.ndarray:
        return v * self.sd if self._others else v

    def _over(self, v: np.ndarray) -> np.ndarray:
        return v / self.sd if self._others else v

    def solve(self, v: np.ndarray) -> np.ndarray:
        """Return K v."""
        return self.blocks.solve(v / self.sd) / self.sd if self._others else self.blocks.solve(v)

    def whiten(self, v: np.ndarray) -> np.ndarray:
        """Turn variables with covariance R into independent ones of variance 1."""
        return self.blocks.whiten(self._over(v))

    def colour(self, v: np.ndarray) -> np.ndarray:
        """Undo `whiten`."""
        return self._times(self.blocks.colour(v))

    def variates(self, u: np.ndarray) -> np.ndarray:
        """Return the derivative of R in each parameter times the vector `u`."""
        if not self._others:
            return self.blocks.variates(u)
        scaled = u * self.sd
        member = self._rows.stratum == np.arange(self._strata + 1)[:, None]
        slopes = np.vstack([member, self._slopes]) if len(self._slopes) else member
        parts = self.blocks.multiply(slopes * scaled)
        own = (parts[1:] + slopes[1:] * parts[: len(member)].sum(axis=0)) / 2
        return np.concatenate([own, self.blocks.variates(scaled)]) * self.sd

    def gradient(self, *parts: tuple[np.ndarray, ...]) -> np.ndarray:
        """Return the derivatives of `logdet` plus each ``trace(f' K h)``, from (f, Kf, h, Kh)."""
        pairs = [(self._times(kf), self._times(kh)) for _, kf, _, kh in parts]
        correlation = self.blocks.gradient(pairs)
        if not self._others:
            return correlation
        both = sum((f * kh + h * kf).sum(axis=0) for f, kf, h, kh in parts)
        by_log = self._rows.share - both / 2
        strata = np.bincount(self._rows.stratum, by_log)
        return np.concatenate([strata[1:], self._slopes @ by_log, correlation])
