"""A fitted classification rule, and what a method must offer to be tuned."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from hdstat.discriminant.methods.product_kernels import add_products
from hdstat.solvers.families import BINOMIAL


@dataclass(frozen=True)
class DecisionRule:
    """A score on standardised columns, above zero for the positive class.

    Attributes
    ----------
    intercept : float
    linear : ndarray
    pairs, products : ndarray
        Two rows of column positions, and the coefficient of each pair's product.
    usable : bool
        False if tuning must pass it over, because it is empty or a `stand_in`.
    stand_in : bool
        Whether its point of the grid lies beyond the end of a path.
    converged : bool
    iterations : int
    ebic : float
    detail
        What the method's own Results show.
    """

    intercept: float
    linear: np.ndarray
    pairs: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.intp))
    products: np.ndarray = field(default_factory=lambda: np.empty(0))
    usable: bool = True
    stand_in: bool = False
    converged: bool = True
    iterations: int = 0
    ebic: float = math.nan
    detail: Any = None

    def __call__(self, Z: np.ndarray) -> np.ndarray:
        """Return each row's score."""
        scores = Z @ self.linear + self.intercept
        if len(self.products):
            columns, pairs = np.ascontiguousarray(Z.T), np.ascontiguousarray(self.pairs)
            add_products(columns, pairs, self.products, scores)
        return scores

    @property
    def n_terms(self) -> int:
        """The number of non-zero coefficients, without the intercept."""
        return int(np.count_nonzero(self.linear)) + len(self.products)


def row_weights(y: np.ndarray, prior: float) -> np.ndarray:
    """Return weights that sum to `prior` in the positive class, and to 1 in all."""
    return np.where(y, prior / np.count_nonzero(y), (1 - prior) / np.count_nonzero(~y))


def rayleigh_quotient(scores: np.ndarray, y: np.ndarray, prior: float) -> np.ndarray:
    """Return each column's squared gap between the classes over their pooled variance.

    It is zero where the positive class scores lower.
    """
    gap = np.maximum(scores[y].mean(axis=0) - scores[~y].mean(axis=0), 0)
    variance = prior * scores[y].var(axis=0) + (1 - prior) * scores[~y].var(axis=0)
    return gap**2 / np.maximum(variance, 1e-20 * gap**2 + 1e-300)


@dataclass(frozen=True)
class Pooled:
    """Two classes' moments under a common covariance.

    Attributes
    ----------
    half : ndarray
        Half of the positive class's mean less the other's.
    residuals : ndarray
        The rows less their class's mean, over the root of n.
    share : float
        The positive class's share of the rows.
    """

    half: np.ndarray
    residuals: np.ndarray
    share: float

    @classmethod
    def of(cls, Z: np.ndarray, y: np.ndarray) -> Pooled:
        """Summarise rows whose overall mean is zero."""
        means = np.array([y / np.count_nonzero(y), ~y / np.count_nonzero(~y)]) @ Z
        residuals = (means.T @ np.array([y, ~y], dtype=float)).T
        np.subtract(Z, residuals, out=residuals)
        residuals /= math.sqrt(len(y))
        return cls((means[0] - means[1]) / 2, residuals, float(y.mean()))

    def covariance(self) -> np.ndarray:
        """Return the within-class covariance, with divisor n."""
        return self.residuals.T @ self.residuals

    def rule(self, beta: np.ndarray, prior: float, half: np.ndarray | None = None) -> DecisionRule:
        """Return the log-odds with slope `beta`, for means that lie `half` from their midpoint."""
        midpoint = (1 - 2 * self.share) * (self.half if half is None else half)
        return DecisionRule(float(BINOMIAL.link(prior) - midpoint @ beta), beta)


@dataclass(frozen=True)
class Method:
    """A way to fit a rule at each point of a grid.

    Attributes
    ----------
    screen : int
        How many columns it is given.
    prior : float
        The positive class's probability.
    axes : dict
        Each tuning parameter's values. The grid is their product, with the last varying fastest.
    """

    screen: int
    prior: float
    axes: dict[str, list[float]]

    title: ClassVar[str]
    gives_log_odds: ClassVar[bool] = True

    @property
    def by_spread(self) -> bool:
        """Whether screening looks at variances as well as means."""
        return False

    @property
    def shape(self) -> tuple[int, ...]:
        """The grid's shape."""
        return tuple(map(len, self.axes.values()))

    def point(self, at: int) -> dict[str, float]:
        """Return the parameters at a position in the grid."""
        where = np.unravel_index(at, self.shape)
        return {name: axis[i] for (name, axis), i in zip(self.axes.items(), where, strict=True)}

    def rules(self, Z: np.ndarray, y: np.ndarray) -> list[DecisionRule]:
        """Fit every point of the grid to standardised columns and boolean classes."""
        raise NotImplementedError

    def empty(self, width: int) -> DecisionRule:
        """Return the rule that knows only the priors."""
        return DecisionRule(float(BINOMIAL.link(self.prior)), np.zeros(width), usable=False)

    def padded(self, path: list[DecisionRule], width: int) -> list[DecisionRule]:
        """Let the last rule of a path that ended early stand in for the rest of the last axis."""
        last = replace(path[-1] if path else self.empty(width), usable=False, stand_in=True)
        return path + [last] * (self.shape[-1] - len(path))

    def finish(self, Z: np.ndarray, y: np.ndarray, rule: DecisionRule, at: int) -> DecisionRule:
        """Refine the rule that tuning chose."""
        return rule

    def tie_breaker(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return a loss for each column of held-out scores, to decide between equal errors."""
        if not self.gives_log_odds:
            return -rayleigh_quotient(scores, y, self.prior)
        return row_weights(y, self.prior) @ BINOMIAL.derivatives(scores, 1.0 * y[:, None])[0]
