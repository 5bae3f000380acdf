"""QUADRO as a method: moments and kurtosis from the rows, then a rule for each penalty."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from hdstat.covariance.constrained_l1 import clime_columns, smaller_of_pairs
from hdstat.covariance.matrices import deviations, sample_covariance
from hdstat.covariance.robust.moments import robust_moments
from hdstat.discriminant.methods.rayleigh import RayleighProblem, Score, threshold
from hdstat.discriminant.methods.rules import DecisionRule, Method
from hdstat.discriminant.methods.screening import varies

RATIOS = (4.0, 1.0, 0.5, 0.25, 0.125)
DIAGONAL_WEIGHTS = (1.0, 0.5)
_RIDGE = 1e-6  # keeps the problem bounded when a column is constant within the classes


def default_alphas(n: int) -> list[float]:
    """Return ten fractions of the largest penalty. The smallest decreases as `n` grows."""
    return np.geomspace(0.9, 0.05 * min(1, math.sqrt(100 / n)), 10).tolist()


def marginal_kurtosis(classes: Sequence[np.ndarray]) -> float:
    """Estimate the kurtosis parameter as a third of the columns' mean excess kurtosis."""
    ratios = []
    for rows in classes:
        n, squares = len(rows), deviations(rows[:, varies(rows)]) ** 2
        correction = (n + 1) / (3 * max(n - 1, 1))
        ratios.append(correction * (squares**2).mean(axis=0) / squares.mean(axis=0) ** 2)
    pooled = np.concatenate(ratios)
    return max(float(pooled.mean()) - 1, 0.0) if len(pooled) else 0.0


def clime_kurtosis(classes: Sequence[np.ndarray]) -> float:
    """Estimate the kurtosis parameter from Mahalanobis distances under CLIME's precision.

    Dividing by the distances' own mean removes CLIME's shrinkage.
    """
    ratios = []
    for rows in classes:
        Z = deviations(rows[:, varies(rows)])
        if Z.size:
            (n, d), Z = Z.shape, Z / Z.std(axis=0)
            alpha = min(math.sqrt(math.log(max(d, 2)) / n), 0.5)
            while len(columns := clime_columns(sample_covariance(Z), alpha)) < d:
                alpha = min(1.5 * alpha, 0.6)  # over a half, a diagonal matrix is feasible
            distances = ((Z @ smaller_of_pairs(columns)) * Z).sum(axis=1)
            ratios.append((distances**2).mean() / distances.mean() ** 2 * d / (d + 2))
    return max(float(np.mean(ratios)) - 1, 0.0) if ratios else 0.0


KURTOSIS = {"marginal": marginal_kurtosis, "clime": clime_kurtosis}


@dataclass(frozen=True)
class Cut:
    """A rule's kurtosis, its threshold's position between the class means, and its quotient."""

    kurtosis: float
    position: float
    quotient: float


def rule_of(problem: RayleighProblem, score: Score) -> DecisionRule:
    """Turn a solution into a rule that is zero at its threshold, and scaled as LDA would."""
    prior, linear = problem.shares[0], np.zeros(problem.d)
    means, variances = problem.moments(score)
    gap, at = means[0] - means[1], threshold(means, variances, prior)
    factor = gap / float(variances @ problem.shares)
    coefficients, plain = factor * score.coefficients, score.pairs[1] == problem.d
    linear[score.pairs[0, plain]] = -2 * coefficients[plain]
    return DecisionRule(
        -factor * at,
        linear,
        score.pairs[:, ~plain],
        coefficients[~plain],
        converged=score.converged,
        detail=Cut(problem.gamma, (at - means[1]) / gap, factor * gap),
    )


@dataclass(frozen=True)
class QuadroMethod(Method):
    """QUADRO on a grid of `ratio`, `diagonal_weight` and falling `alpha`."""

    moments: str = "sample"
    projection: str = "clip"
    kurtosis: float | str = "marginal"
    max_terms: int = 200

    title = "QUADRO: sparse quadratic discrimination"
    gives_log_odds = False

    @property
    def by_spread(self) -> bool:
        """Whether screening looks at variances as well as means."""
        return "ratio" in self.axes

    def problem(self, Z: np.ndarray, y: np.ndarray) -> RayleighProblem:
        """Estimate each class's moments."""
        classes = Z[y], Z[~y]
        if self.moments == "robust":
            found = [robust_moments(rows, self.projection) for rows in classes]
        else:
            found = [(rows.mean(axis=0), sample_covariance(rows)) for rows in classes]
        kurtosis = self.kurtosis
        gamma = KURTOSIS[kurtosis](classes) if isinstance(kurtosis, str) else kurtosis
        covs = [cov + _RIDGE * np.eye(len(cov)) for _, cov in found]
        return RayleighProblem([mean for mean, _ in found], covs, self.prior, gamma)

    def rules(self, Z: np.ndarray, y: np.ndarray) -> list[DecisionRule]:
        """Fit a path for each `ratio` and `diagonal_weight`, padded with its last rule."""
        problem, shares, found = self.problem(Z, y), self.axes["alpha"], []
        ratios, diagonals = (
            self.axes.get("ratio", [math.inf]),
            self.axes.get("diagonal_weight", [1]),
        )
        for ratio, diagonal in product(ratios, diagonals):
            scores = problem.path(ratio, diagonal, shares, self.max_terms)
            path = [rule_of(problem, score) for score in scores if len(score.coefficients)]
            found += self.padded(path, problem.d)
        return found


class RoadMethod(QuadroMethod):
    """QUADRO without quadratic terms."""

    title = "ROAD: sparse linear discrimination"
