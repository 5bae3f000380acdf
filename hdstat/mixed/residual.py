"""The residual covariance R = D C D: a correlation C, and in D a scale for each stratum."""

from __future__ import annotations

import numpy as np

from hdstat.mixed.blocks import Blocks
from hdstat.mixed.rows import Rows


class Residual:
    """R at one parameter value, with K its inverse.

    Its parameters are the log variances of the strata after the first, then those of C.
    """

    def __init__(self, rows: Rows, log_variances: np.ndarray, blocks: Blocks) -> None:
        self._rows, self.blocks, self._others = rows, blocks, len(log_variances)
        self.logdet = blocks.logdet
        if self._others:
            logs = np.concatenate([[0.0], log_variances])
            self._sd = np.exp(logs / 2)[rows.stratum, None]
            self.logdet += float(rows.share @ logs[rows.stratum])

    def _times(self, v: np.ndarray) -> np.ndarray:
        return v * self._sd if self._others else v

    def _over(self, v: np.ndarray) -> np.ndarray:
        return v / self._sd if self._others else v

    def solve(self, v: np.ndarray) -> np.ndarray:
        """Return K v."""
        return self._over(self.blocks.solve(self._over(v)))

    def whiten(self, v: np.ndarray) -> np.ndarray:
        """Turn columns with covariance R into independent ones of variance 1."""
        return self.blocks.whiten(self._over(v))

    def colour(self, v: np.ndarray) -> np.ndarray:
        """Undo `whiten`."""
        return self._times(self.blocks.colour(v))

    def variates(self, u: np.ndarray) -> np.ndarray:
        """Return the derivative of R in each parameter times the vector `u`, as columns."""
        if not self._others:
            return self.blocks.variates(u)
        scaled = self._times(u[:, None])
        member = self._rows.stratum[:, None] == np.arange(self._others + 1)
        parts = self.blocks.multiply(member * scaled)
        strata = (parts + member * parts.sum(axis=1, keepdims=True))[:, 1:] / 2
        return self._times(np.hstack([strata, self.blocks.variates(scaled.ravel())]))

    def gradient(self, f: np.ndarray, kf: np.ndarray, h: np.ndarray, kh: np.ndarray) -> np.ndarray:
        """Return the derivatives of ``logdet + trace(f' K h)``, given K f and K h too."""
        correlation = self.blocks.gradient(self._times(kf), self._times(kh))
        if not self._others:
            return correlation
        both = np.einsum("ij,ij->i", f, kh) + np.einsum("ij,ij->i", h, kf)
        strata = np.bincount(self._rows.stratum, self._rows.share - both / 2)
        return np.concatenate([strata[1:], correlation])
