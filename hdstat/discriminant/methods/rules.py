"""A fitted classification rule, and what a method must offer to be tuned."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from hdstat.discriminant.methods.product_kernels import add_products
from hdstat.solvers.families import BINOMIAL
from hdstat.solvers.multinomial import MULTINOMIAL


@dataclass(frozen=True)
class DecisionRule:
    """Scores on standardised columns.

    Two classes have one score, which rises towards the positive class. More classes have one each.

    Attributes
    ----------
    intercept : float or ndarray
    linear : ndarray
        A row for each column.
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

    intercept: Any
    linear: np.ndarray
    pairs: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.intp))
    products: np.ndarray = field(default_factory=lambda: np.empty(0))
    usable: bool = True
    stand_in: bool = False
    converged: bool = True
    iterations: int = 0
    ebic: float = math.nan
    detail: Any = None

    @classmethod
    def of_classes(
        cls, intercepts: np.ndarray, slopes: np.ndarray, usable: bool = True
    ) -> DecisionRule:
        """Return the rule that has a linear score for each class."""
        if len(intercepts) > 2:
            return cls(intercepts, slopes, usable=bool(usable))
        return cls(intercepts[1] - intercepts[0], slopes[:, 1] - slopes[:, 0], usable=bool(usable))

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


def by_class(scores: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return rules' scores with a last axis of classes. The first of two classes scores zero."""
    return scores if len(priors) > 2 else np.stack([np.zeros_like(scores), scores], axis=-1)


def row_weights(y: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return weights that sum to each class's prior."""
    return (priors / np.bincount(y)).take(y)


def rayleigh_quotient(scores: np.ndarray, y: np.ndarray, prior: float) -> np.ndarray:
    """Return each column's squared gap between the classes over their pooled variance.

    It is zero where the positive class scores lower.
    """
    gap = np.maximum(scores[y].mean(axis=0) - scores[~y].mean(axis=0), 0)
    variance = prior * scores[y].var(axis=0) + (1 - prior) * scores[~y].var(axis=0)
    return gap**2 / np.maximum(variance, 1e-20 * gap**2 + 1e-300)


@dataclass(frozen=True)
class ClassMoments:
    """The classes' `means` and `shares`, and the rows less those means, over the root of n."""

    means: np.ndarray
    residuals: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, Z: np.ndarray, y: np.ndarray) -> ClassMoments:
        """Summarise rows by the codes of their classes."""
        counts = np.bincount(y)
        members = np.eye(len(counts)).take(y, axis=1)
        means = members @ Z / counts[:, None]
        residuals = (means.T @ members).T
        np.subtract(Z, residuals, out=residuals)
        residuals /= math.sqrt(len(y))
        return cls(means, residuals, counts / len(y))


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
        found = ClassMoments.of(Z, y)
        return cls((found.means[1] - found.means[0]) / 2, found.residuals, float(y.mean()))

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
    priors : ndarray
        The classes' probabilities.
    axes : dict
        Each tuning parameter's values. The grid is their product, with the last varying fastest.
    """

    screen: int
    priors: np.ndarray
    axes: dict[str, list[Any]]

    title: ClassVar[str]
    criterion: ClassVar[str] = "Cross-validated error"
    gives_log_odds: ClassVar[bool] = True
    #: Whether it takes the classes as codes. Otherwise there are two, and True is the positive one.
    many_classes: ClassVar[bool] = False

    @property
    def prior(self) -> float:
        """The probability of the positive one of two classes."""
        return float(self.priors[1])

    @property
    def by_rank(self) -> bool:
        """Whether screening ranks the columns separately for each class."""
        return len(self.priors) > 2

    @property
    def by_spread(self) -> bool:
        """Whether screening looks at variances as well as means."""
        return False

    @property
    def shape(self) -> tuple[int, ...]:
        """The grid's shape."""
        return tuple(map(len, self.axes.values()))

    def point(self, at: int) -> dict[str, Any]:
        """Return the parameters at a position in the grid."""
        where = np.unravel_index(at, self.shape)
        return {name: axis[i] for (name, axis), i in zip(self.axes.items(), where, strict=True)}

    def rules(self, Z: np.ndarray, y: np.ndarray) -> list[DecisionRule]:
        """Fit every point of the grid to standardised columns."""
        raise NotImplementedError

    def empty(self, width: int) -> DecisionRule:
        """Return the rule that uses only the priors."""
        return DecisionRule.of_classes(
            np.log(self.priors), np.zeros((width, len(self.priors))), False
        )

    def padded(self, path: list[DecisionRule], width: int) -> list[DecisionRule]:
        """Repeat the last rule of a path that ended early, to fill the grid's last axis."""
        last = replace(path[-1] if path else self.empty(width), usable=False, stand_in=True)
        return path + [last] * (self.shape[-1] - len(path))

    def finish(self, Z: np.ndarray, y: np.ndarray, rule: DecisionRule, at: int) -> DecisionRule:
        """Refine the rule that tuning chose."""
        return rule

    def mistakes(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Mark, for each row and rule, whether another class has the highest score."""
        return (scores.argmax(axis=2) if len(self.priors) > 2 else scores > 0) != y[:, None]

    def errors(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return each rule's error, with the classes weighted by their priors."""
        return np.round(row_weights(y, self.priors) @ self.mistakes(scores, y), 12)

    def losses(self, scores: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """Judge each rule by its held-out scores. Later losses decide between equal ones."""
        if len(self.priors) > 2:
            marks = np.eye(len(self.priors))[y, None]
            ties = row_weights(y, self.priors) @ MULTINOMIAL.derivatives(scores, marks)[0]
        elif self.gives_log_odds:
            ties = row_weights(y, self.priors) @ BINOMIAL.derivatives(scores, 1.0 * y[:, None])[0]
        else:
            ties = -rayleigh_quotient(scores, y == 1, self.prior)
        return [self.errors(scores, y), ties]
