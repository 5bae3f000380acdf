"""The sparse quadratic score of largest Rayleigh quotient, for two elliptical classes.

A last variable with the constant value -2 makes every term a product ``x_i x_j``, i <= j. With
D the gap between the score's class means and V its pooled variance, a path minimises
``V/2 - D + s |coefficients|``. Both are homogeneous, so dividing a solution by its D solves the
problem with the constraint D = 1.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from hdstat.covariance.glasso.kernels import quadratic_lasso
from hdstat.discriminant.methods.product_kernels import add_gram, add_sparse_product

_TOLERANCE = 1e-7  # of the penalty


@dataclass(frozen=True)
class Score:
    """A solution: the `coefficients` of the products `pairs`, at the absolute `penalty` s."""

    pairs: np.ndarray
    coefficients: np.ndarray
    penalty: float
    converged: bool


class RayleighProblem:
    """The moments of every product in two classes, the positive one first."""

    def __init__(
        self, means: Sequence[np.ndarray], covs: Sequence[np.ndarray], prior: float, gamma: float
    ) -> None:
        self.d, self.gamma, self.shares = len(means[0]), gamma, (prior, 1 - prior)
        self.means = np.array([np.append(mean, -2.0) for mean in means])
        self.covs = np.zeros((2, self.d + 1, self.d + 1))
        self.covs[:, :-1, :-1] = covs
        self.second_moments = self.covs + self.means[:, :, None] * self.means[:, None, :]
        self.gap = self.second_moments[0] - self.second_moments[1]

    def weights(self, ratio: float, diagonal: float) -> np.ndarray:
        """Return each term's multiple of s; those below the diagonal are infinite."""
        weights = np.full(self.gap.shape, float(ratio))
        np.fill_diagonal(weights, ratio * diagonal)
        weights[:, -1] = 1.0
        weights[np.tri(self.d + 1, k=-1, dtype=bool)] = weights[-1, -1] = np.inf
        return weights

    def gram(self, pairs: np.ndarray, shares: Sequence[float]) -> np.ndarray:
        """Return the covariance of some products, averaged over the classes."""
        gram = np.zeros((pairs.shape[1],) * 2)
        for S, mean, share in zip(self.covs, self.means, shares, strict=True):
            if share:
                add_gram(S, mean, self.gamma, share, pairs, gram)
        return gram

    def slope(self, pairs: np.ndarray, coefficients: np.ndarray, squares: bool) -> np.ndarray:
        """Return the gradient of ``D - V/2`` in every term, or only in the linear ones."""
        used = np.flatnonzero(np.bincount(pairs.ravel(), minlength=self.d + 1))
        where = np.searchsorted(used, pairs)
        columns = slice(None) if squares else slice(-1, None)
        slope = self.gap[:, columns].copy()
        for S, mean, share in zip(self.covs, self.means, self.shares, strict=True):
            rows = S[used]
            mixed = np.zeros_like(rows)
            add_sparse_product(where, coefficients, rows, mixed)
            pull = 2 * share * (mean[used] @ mixed)
            left = np.vstack([2 * share * (1 + self.gamma) * mixed, mean, pull])
            slope -= left.T @ np.vstack([rows, pull, mean])[:, columns]
            if self.gamma:
                slope -= share * self.gamma * mixed[:, used].trace() * S[:, columns]
        return slope

    def path(
        self, ratio: float, diagonal: float, shares: Sequence[float], max_terms: int
    ) -> Iterator[Score]:
        """Solve at falling `shares` of the largest useful s, until there are over `max_terms`.

        An infinite `ratio` of the quadratic terms' penalty to the linear ones' gives ROAD.
        """
        weights, squares = self.weights(ratio, diagonal), bool(np.isfinite(ratio))
        first = 0 if squares else self.d
        inverse = 1 / weights[:, first:]
        pairs, beta = np.empty((2, 0), np.intp), np.empty(0)
        pull = np.abs(self.gap[:, first:]) * inverse
        top, converged, ceiling = float(pull.max()), True, np.inf
        for share in shares:
            s, solved = share * top, False
            tol = _TOLERANCE * s
            while True:
                pull[pairs[0], pairs[1] - first] = 0
                over = np.flatnonzero(pull > s * (1 + 1e-7))
                if solved and not (len(over) and converged):
                    break
                room = 10 + len(beta)
                if len(over) > room:
                    over = np.sort(over[np.argpartition(-pull.ravel()[over], room)[:room]])
                i, j = np.divmod(over, pull.shape[1])
                pairs, beta = np.hstack([pairs, [i, j + first]]), np.append(beta, 0.0 * over)
                at, gram = tuple(pairs), self.gram(pairs, self.shares)
                slope, penalty = self.gap[at] - gram @ beta, s * weights[at]
                converged = quadratic_lasso(gram, len(beta), slope, beta, penalty, tol, 5000)
                gap = float(self.gap[at] @ beta)
                pairs, beta, solved = pairs.compress(beta != 0, axis=1), beta[beta != 0], True
                if len(beta) > max_terms or gap > ceiling:
                    return
                pull = np.abs(self.slope(pairs, beta, squares))
                pull *= inverse
            yield Score(pairs, beta, s, converged)
            # If D exceeds this ceiling, the score has become constant within each class. Only the
            # ridge then keeps the solution finite, and finding it is slow, so the path ends.
            ceiling = max(1e4, 100 * gap)

    def moments(self, score: Score) -> tuple[np.ndarray, np.ndarray]:
        """Return a score's mean and its variance in each class."""
        beta, (i, j) = score.coefficients, score.pairs
        variances = [beta @ self.gram(score.pairs, shares) @ beta for shares in ((1, 0), (0, 1))]
        return self.second_moments[:, i, j] @ beta, np.array(variances)


def threshold(means: np.ndarray, variances: np.ndarray, prior: float) -> float:
    """Return the cut that would have the least error if the score were normal in each class."""
    sd = np.sqrt(np.maximum(variances, 1e-24 * (means[0] - means[1]) ** 2))
    # With unequal priors the best cut may lie beyond the rarer class's mean.
    beyond = np.arange(1, 101) / 25
    between = np.linspace(means[1], means[0], 201)
    cuts = np.concatenate([between, means[0] + sd[0] * beyond, means[1] - sd[1] * beyond])
    log_errors = np.logaddexp(
        np.log(prior) + special.log_ndtr((cuts - means[0]) / sd[0]),
        np.log1p(-prior) + special.log_ndtr((means[1] - cuts) / sd[1]),
    )
    return float(cuts[log_errors.argmin()])
