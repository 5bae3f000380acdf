"""What a path is asked to solve, and what it returns."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hdstat.solvers.families import GAUSSIAN, Family
from hdstat.solvers.penalties import Penalty

HUGE = 1e100  # an alpha that keeps every penalised column out


@dataclass(frozen=True, eq=False, repr=False)
class PathProblem:
    """The arguments of `solve_path`, with weights that sum to one, and the columns' moments."""

    X: Any
    y: np.ndarray
    offset: np.ndarray  # zero for least squares, where it is already subtracted from y
    weights: np.ndarray
    factors: np.ndarray  # infinite for a column that is left out, or constant
    blocks: np.ndarray | None  # each column's group; a group's columns are adjacent
    mean: np.ndarray
    sd: np.ndarray
    penalty: Penalty
    family: Family
    intercept: bool
    standardize: bool

    @property
    def linear(self) -> bool:
        """Whether the loss is the squared error."""
        return self.family == GAUSSIAN

    @cached_property
    def usable(self) -> np.ndarray:
        """Whether each column may enter."""
        return np.isfinite(self.factors)

    @cached_property
    def scale(self) -> np.ndarray:
        """What each coefficient is multiplied by in the penalty."""
        return np.where(self.usable & self.standardize, self.sd, 1.0)

    @cached_property
    def null(self) -> Any:
        """The intercept of the model without columns."""
        if not self.intercept:
            return np.zeros(self.y.shape[1:])
        return self.family.null_intercept(self.y, self.weights, self.offset)

    @cached_property
    def null_loss(self) -> float:
        """Half the mean deviance of the model without columns."""
        return float(self.weights @ self.family.deviance(self.offset + self.null, self.y)) / 2

    @cached_property
    def spread(self) -> float:
        """The root mean square of the null model's residuals, which is the tolerance's unit."""
        gap = self.y - self.family.mean(self.offset + self.null)
        return math.sqrt(np.mean(self.weights @ gap**2)) or 1.0

    @cached_property
    def pieces(self) -> np.ndarray:
        """The penalty's pieces, closed by an infinite knot."""
        return np.array([*self.penalty.pieces, (np.inf, 0, 0)])

    @property
    def ridge(self) -> float:
        """The penalty's ridge, in the units of y."""
        return self.penalty.ridge / (self.spread if self.linear else 1.0)

    @cached_property
    def separable(self) -> bool:
        """Whether y holds classes, which infinite coefficients may fit perfectly."""
        low, high = self.family.bounds
        return math.isfinite(high) and bool(((self.y == low) | (self.y == high)).all())

    def tolerances(self, alphas: np.ndarray, tol: float) -> np.ndarray:
        """Return the violation allowed at each alpha. It shrinks with alpha when alpha is small."""
        return np.minimum(tol * self.spread, np.maximum(1e3 * tol * alphas, 1e-12 * self.spread))

    def reaches(self, alphas: np.ndarray) -> np.ndarray:
        """Return the multiple of the last move by which each step's start is extrapolated."""
        reach = np.zeros(len(alphas))
        if self.penalty.convex and len(alphas) > 2:
            gaps = np.diff(alphas)
            reach[2:] = np.minimum(gaps[1:] / np.minimum(gaps[:-1], -1e-300), 1.5)
        return reach


@dataclass(frozen=True)
class Steps:
    """A solver's solutions at the alphas that it reached, for standardised, centred columns.

    A row of `record` holds the status, the sweeps, the loss and the penalty.
    """

    columns: np.ndarray
    beta: np.ndarray  # by alpha and column, and by class if there are several
    constants: np.ndarray
    record: np.ndarray


@dataclass(frozen=True)
class Path:
    """Solutions at falling alphas, on the columns' original scale.

    Attributes
    ----------
    alphas, intercepts : ndarray
    columns : ndarray
        The columns of X that are nonzero anywhere on the path, in order.
    coef : ndarray
        Their coefficients, with a row for each alpha. For a multinomial response, these and
        all other arrays of coefficients or predictors have a last axis of classes.
    scale : ndarray
        What their coefficients were multiplied by in the penalty.
    loss, objective : ndarray
        Half the mean deviance, and the same with the penalty.
    converged, sweeps : ndarray
    alpha_max : float
        The least alpha at which no penalised column enters.
    saturated : bool
        Whether the path stopped early at a nearly perfect fit, as when classes are separated.
    """

    alphas: np.ndarray
    intercepts: np.ndarray
    columns: np.ndarray
    coef: np.ndarray
    scale: np.ndarray
    loss: np.ndarray
    objective: np.ndarray
    converged: np.ndarray
    sweeps: np.ndarray
    alpha_max: float
    saturated: bool
    n_columns: int

    def dense(self) -> np.ndarray:
        """Return the coefficients of all columns, with a row for each alpha."""
        full = np.zeros((len(self.alphas), self.n_columns, *self.coef.shape[2:]))
        full[:, self.columns] = self.coef
        return full

    def linear_predictor(self, X: Any, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the linear predictor of `X`, or of some `rows`, with a column for each alpha."""
        if rows is None:
            used = X[:, self.columns]
        elif sparse.issparse(X):
            used = X[rows][:, self.columns].tocsr()
        else:
            used = X.T[np.ix_(self.columns, rows)].T
        flat = self.coef.swapaxes(0, 1).reshape(len(self.columns), self.intercepts.size)
        return (used @ flat).reshape(-1, *self.intercepts.shape) + self.intercepts
