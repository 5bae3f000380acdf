"""The residual covariance R = D C D: a correlation C, and in D a scale for each stratum."""

from __future__ import annotations

import numpy as np

from hdstat.mixed.engine.correlated.blocks import Blocks
from hdstat.mixed.engine.rows import Rows


class Residual:
    """R at one parameter value, with K its inverse.

    Its parameters are the log variances of the strata after the first, then those of C.
    """

    def __init__(self, rows: Rows, log_variances: np.ndarray, blocks: Blocks) -> None:
        self._rows, self.blocks, self._others = rows, blocks, len(log_variances)
        self.logdet = blocks.logdet
        if self._others:
            logs = np.concatenate([[0.0], log_variances])
            self._sd = np.exp(logs / 2)[rows.stratum]
            self.logdet += float(rows.share @ logs[rows.stratum])

    def _times(self, v: np.ndarray) -> np.ndarray:
        return v * self._sd if self._others else v

    def _over(self, v: np.ndarray) -> np.ndarray:
        return v / self._sd if self._others else v

    def solve(self, v: np.ndarray) -> np.ndarray:
        """Return K v."""
        return self.blocks.solve(v / self._sd) / self._sd if self._others else self.blocks.solve(v)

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
        scaled = u * self._sd
        member = self._rows.stratum == np.arange(self._others + 1)[:, None]
        parts = self.blocks.multiply(member * scaled)
        strata = (parts[1:] + member[1:] * parts.sum(axis=0)) / 2
        return np.concatenate([strata, self.blocks.variates(scaled)]) * self._sd

    def gradient(self, *parts: tuple[np.ndarray, ...]) -> np.ndarray:
        """Return the derivatives of `logdet` plus each ``trace(f' K h)``, from (f, Kf, h, Kh)."""
        pairs = [(self._times(kf), self._times(kh)) for _, kf, _, kh in parts]
        correlation = self.blocks.gradient(pairs)
        if not self._others:
            return correlation
        both = sum((f * kh + h * kf).sum(axis=0) for f, kf, h, kh in parts)
        strata = np.bincount(self._rows.stratum, self._rows.share - both / 2)
        return np.concatenate([strata[1:], correlation])
