"""A known correlation matrix of the statistics, and its principal factors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from hdstat.core.checks import check_memory
from hdstat.covariance.poet.factors import orientation

_LANCZOS_SHARE = 25  # above one eigenvalue in this many, a dense decomposition is faster
_BLOCK, _POWER_STEPS, _TOWERING = 8, 12, 10


@dataclass(frozen=True)
class TailRule:
    """Take factors until the other eigenvalues' norm is below `epsilon` times the trace.

    It also stops at an eigenvalue of `least` or less, and at `most` factors.
    """

    epsilon: float
    least: float
    most: int

    def count(self, values: np.ndarray, squared_norm: float, p: int) -> int | None:
        """Apply the rule to the leading eigenvalues; None means that it needs more of them."""
        tails = squared_norm - np.concatenate([[0], np.cumsum(values**2)])
        done = (tails < (self.epsilon * p) ** 2) | np.append(values <= self.least, False)
        done[self.most :] = True
        return int(done.argmax()) if done.any() else None


@dataclass(frozen=True)
class CorrelationMatrix:
    """The matrix ``low_rank @ low_rank.T + rest``, whose `rest` is dense or sparse."""

    low_rank: np.ndarray
    rest: Any

    @classmethod
    def of(cls, low_rank: np.ndarray, rest: Any) -> tuple[CorrelationMatrix, np.ndarray]:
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

    @cached_property
    def squared_norm(self) -> float:
        """The sum of the squared entries, which is that of the squared eigenvalues."""
        B, rest = self.low_rank, self.rest
        entries = rest.data if sparse.issparse(rest) else rest.ravel(order="K")
        return float(np.sum((B.T @ B) ** 2) + 2 * np.sum(B * (rest @ B)) + entries @ entries)

    @cached_property
    def _strong(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenpairs that dominate the rest, found by a few steps of subspace iteration."""
        p, rank = self.low_rank.shape
        extra = np.random.default_rng(0).standard_normal((p, 2 if rank else _BLOCK))
        image = np.hstack([self.low_rank[:, : 2 * _BLOCK], extra])
        for _ in range(_POWER_STEPS):
            basis = linalg.qr(image, mode="economic", check_finite=False)[0]
            image = self._times(basis)
            values, axes = (part[..., ::-1] for part in np.linalg.eigh(basis.T @ image))
            count = np.count_nonzero(values > max(_TOWERING * values[-1], 1))
            values, vectors = values[:count], basis @ axes[:, :count]
            misfit = image @ axes[:, :count] - vectors * values
            exact = np.sqrt(np.einsum("jl,jl->l", misfit, misfit)) < 1e-12 * values
            if exact.all():
                break
        count = np.cumprod(exact).sum()
        return values[:count], vectors[:, :count]

    def leading(self, count: int, tolerance: float = 1e-12) -> tuple[np.ndarray, np.ndarray]:
        """Return at least `count` leading eigenpairs, largest first."""
        p = len(self)
        if count == 0:
            return np.zeros(0), np.zeros((p, 0))
        if p > 100 * _BLOCK and count <= len(self._strong[0]):
            return self._strong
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

    def until_weak(self, rule: TailRule) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the eigenpairs that a rule needs, and its number of factors."""
        total, p = self.squared_norm, len(self)
        values, vectors = self.leading(0)
        while (k := rule.count(values, total, p)) is None:
            # Lanczos converges slowly on the clustered eigenvalues of noise, so request few more
            # than the rule must need, given that no later eigenvalue exceeds the last one found.
            excess, found = total - values @ values - (rule.epsilon * p) ** 2, len(values)
            more = math.floor(excess / (values[-1] ** 2 if found else total)) + 1
            count = found + max(min(more, 3 * found + 1), found // 2, 1)
            values, vectors = self.leading(min(count, rule.most))
        return values, vectors, k


def principal_loadings(values: np.ndarray, vectors: np.ndarray, count: int) -> np.ndarray:
    """Return the loadings of the first `count` eigenpairs."""
    loadings = vectors[:, :count] * np.sqrt(values[:count])
    return np.asfortranarray(loadings * orientation(loadings))
