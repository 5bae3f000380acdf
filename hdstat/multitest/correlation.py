"""A known correlation matrix of the statistics, and its principal factors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from hdstat.core.checks import check_memory
from hdstat.covariance.poet_factors import orientation

_LANCZOS_SHARE = 25  # above one eigenvalue in this many, a dense decomposition is faster


@dataclass(frozen=True)
class Correlation:
    """The matrix ``low_rank @ low_rank.T + rest``, whose `rest` is dense or sparse."""

    low_rank: np.ndarray
    rest: Any

    @classmethod
    def of(cls, low_rank: np.ndarray, rest: Any) -> tuple[Correlation, np.ndarray]:
        """Scale a covariance, overwriting its `rest`; also return the standard deviations."""
        sd = np.sqrt(rest.diagonal() + np.einsum("jl,jl->j", low_rank, low_rank))
        if sparse.issparse(rest):
            rest.data /= np.repeat(sd, np.diff(rest.indptr)) * sd[rest.indices]
        else:
            rest /= sd
            rest /= sd[:, None]
        return cls(low_rank / sd[:, None], rest), sd

    def __len__(self) -> int:
        return len(self.low_rank)

    def _times(self, vector: np.ndarray) -> np.ndarray:
        return self.low_rank @ (self.low_rank.T @ vector) + self.rest @ vector

    def squared_norm(self) -> float:
        """Return the sum of the squared entries, which is that of the squared eigenvalues."""
        B, rest = self.low_rank, self.rest
        entries = rest.data if sparse.issparse(rest) else rest.ravel(order="K")
        return float(np.sum((B.T @ B) ** 2) + 2 * np.sum(B * (rest @ B)) + entries @ entries)

    def leading(self, count: int, tolerance: float = 1e-12) -> tuple[np.ndarray, np.ndarray]:
        """Return at least `count` leading eigenpairs, largest first."""
        p = len(self)
        if count == 0:
            return np.zeros(0), np.zeros((p, 0))
        lanczos = count * _LANCZOS_SHARE < p
        check_memory(
            4 * p * (count if lanczos else p),
            f"Finding {count:,} factors of {p:,} statistics",
            "Set n_factors to a smaller number.",
        )
        if lanczos:
            operator = LinearOperator((p, p), self._times, dtype=float)
            start = np.random.default_rng(0).standard_normal(p)
            values, vectors = eigsh(operator, count, which="LA", v0=start, tol=tolerance)
        else:
            values, vectors = linalg.eigh(self.low_rank @ self.low_rank.T + self.rest, driver="evd")
        return values[::-1], vectors[:, ::-1]

    def until_weak(self, epsilon: float, least: float) -> tuple[np.ndarray, np.ndarray, int]:
        """Take factors until the other eigenvalues have a norm below `epsilon` times their sum.

        An eigenvalue of `least` or less is never taken. Return eigenpairs and the count.
        """
        total = self.squared_norm()
        excess = total - (epsilon * len(self)) ** 2
        values, vectors = self.leading(0)
        while True:
            left = excess - np.concatenate([[0], np.cumsum(values**2)])
            done = (left < 0) | np.append(values <= least, len(values) == len(self))
            if done.any():
                return values, vectors, int(done.argmax())
            # No later eigenvalue exceeds the last, so at least this many more are needed.
            more = math.floor(left[-1] / (values[-1] ** 2 if len(values) else total)) + 1
            count = len(values) + max(min(more, 3 * len(values) + 1), len(values) // 2)
            values, vectors = self.leading(min(count, len(self)))


def principal_loadings(values: np.ndarray, vectors: np.ndarray, count: int) -> np.ndarray:
    """Return the loadings of the first `count` eigenpairs."""
    loadings = vectors[:, :count] * np.sqrt(values[:count])
    return np.asfortranarray(loadings * orientation(loadings))
