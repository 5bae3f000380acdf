"""The checked data of a sparse regression, and the criteria that judge a fit to them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design
from hdstat.core.tuning import content_order
from hdstat.regression.roles import ColumnRoles, assign_roles, standardize, term_spans
from hdstat.solvers.families import GAUSSIAN, POISSON, Family
from hdstat.solvers.multinomial import MULTINOMIAL


@dataclass(frozen=True, eq=False, repr=False)
class SparseProblem:
    """A design, the role of each of its columns, and the response's family and weights.

    The design holds only rows of positive weight.
    """

    design: Design
    roles: ColumnRoles
    family: Family = GAUSSIAN
    weights: np.ndarray | None = None  # the user's, times any trials
    offset: np.ndarray | None = None
    trials: np.ndarray | None = None

    @cached_property
    def y(self) -> np.ndarray:
        """The response as its family takes it: successes as shares, and classes as columns."""
        if self.several:
            return np.eye(len(self.design.classes))[self.design.y.astype(int)]
        return self.design.y if self.trials is None else self.design.y / self.trials

    @property
    def several(self) -> bool:
        """Whether each class has coefficients of its own."""
        return self.family == MULTINOMIAL

    @property
    def strata(self) -> np.ndarray | None:
        """Each row's class, if the response has classes."""
        return self.design.y if self.design.classes else None

    @cached_property
    def order(self) -> np.ndarray:
        """An order of the rows that depends only on their values; see `content_order`."""
        X: Any = self.design.X
        if not sparse.issparse(X):
            return content_order(self.design.y, X)
        n, mean = X.shape[0], X.mean(axis=0)
        spread = X.multiply(X).sum(axis=0) - n * mean**2
        unit = np.zeros(len(mean))
        varying = np.append(self.roles.usable, self.roles.aliased)
        unit[varying] = 1 / np.maximum(spread[varying], 1e-300)
        distance = X.multiply(X) @ unit - 2 * X @ (mean * unit) + mean**2 @ unit
        return np.lexsort((distance.astype(np.float32), self.design.y))

    @cached_property
    def intercept_value(self) -> float:
        """What the intercept's column holds."""
        return float(self.design.X[0, self.roles.intercept])

    @property
    def linear(self) -> bool:
        """Whether the loss is the squared error."""
        return self.family == GAUSSIAN

    @cached_property
    def labels(self) -> pd.Index:
        """The names of all columns."""
        return pd.Index(self.design.names)

    def named(self, columns: Iterable[int]) -> list[str]:
        """Return the names of some columns."""
        return [self.design.names[j] for j in columns]

    @property
    def aliased(self) -> list[str]:
        """The columns that were left out as constant, or as copies of others."""
        return self.named(np.union1d(self.roles.constant, self.roles.aliased))

    def standardized(self, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the usable columns, forced ones first, and y, all with mean square 1."""
        X, y = self.design.X[:, self.roles.usable], self.design.y[:, None]
        if self.offset is not None:
            y = y - self.offset[:, None]
        if rows is not None:
            X, y = X.T.take(rows, axis=1).T, y[rows]
        return standardize(X, self.roles.centred)[0], standardize(y, self.roles.centred)[0][:, 0]

    def deviance(self, eta: np.ndarray) -> float:
        """Return the mean deviance of a linear predictor."""
        return float(np.average(self.family.deviance(eta, self.y), weights=self.weights))

    @cached_property
    def null_deviance(self) -> float:
        """The mean deviance of the intercept alone, or of zero if there is none."""
        n = len(self.y)
        known = np.zeros(self.y.shape) if self.offset is None else self.offset
        weights = np.full(n, 1 / n) if self.weights is None else self.weights / self.weights.sum()
        if not self.roles.centred:
            return self.deviance(known)
        return self.deviance(known + self.family.null_intercept(self.y, weights, known))

    def log_likelihood(self, deviance: float) -> float:
        """Return the log-likelihood of a fit with some mean deviance."""
        n, y = len(self.y), self.design.y
        weights = np.ones(n) if self.weights is None else self.weights
        total = deviance * weights.sum()
        if self.linear:
            return float(np.log(weights).sum() - n * (math.log(2 * math.pi * total / n) + 1)) / 2
        best = np.zeros(n)  # each row's term in the saturated model, over its trials
        if self.family == POISSON:
            best = special.xlogy(y, y) - y - special.gammaln(y + 1)
        elif self.trials is not None:
            ways = -special.betaln(y + 1, self.trials - y + 1) - np.log1p(self.trials)
            best = ways / self.trials - special.entr(self.y) - special.entr(1 - self.y)
        return float(weights @ best - total / 2)

    @property
    def costs(self) -> dict[str, float]:
        """Each criterion's penalty for a parameter. RIC is Foster and George's (1994)."""
        n, p = len(self.design.y), len(self.roles.usable)
        return {"aic": 2.0, "bic": math.log(n), "ric": 2 * math.log(p)}

    def criteria(self, deviance: Any, n_params: Any) -> dict[str, Any]:
        """Return AIC, BIC and RIC per observation, from a mean deviance."""
        n = len(self.y)
        # A row of several trials holds as many observations.
        size = 1.0 if self.trials is None else 1 / np.average(1 / self.trials, weights=self.weights)
        fit = np.log(deviance) if self.linear else deviance * size
        return {f"{name}_per_obs": fit + cost * n_params / n for name, cost in self.costs.items()}


def read_roles(
    design: Design, forced: np.ndarray, argument: str, keep_copies: bool = False
) -> ColumnRoles:
    """Check a design, and sort its columns. The `forced` ones came as the user's `argument`."""
    if (n := len(design.y)) < 5:
        raise InputError(f"Selecting columns needs at least 5 complete rows, not {n}.")
    y = design.y if design.trials is None else design.y / design.trials
    if np.ptp(y) <= 1e-14 * abs(y[0]):
        raise InputError(f"The response {design.response!r} is constant: nothing can explain it.")
    roles = assign_roles(design.X, forced, keep_copies)
    if not len(roles.usable):
        raise InputError("The model has no column that varies. Add predictors to select from.")
    if len(roles.forced) > n - 3:
        raise InputError(
            f"{argument} holds {len(roles.forced):,} independent columns, too many for {n:,} rows. "
            "Name fewer."
        )
    return roles


def mark_terms(design: Design, terms: Any, argument: str) -> np.ndarray:
    """Mark the columns of one term, or of several."""
    marked = np.zeros(len(design.names), dtype=bool)
    if terms is None:
        return marked
    names = [terms] if isinstance(terms, str) or not isinstance(terms, Iterable) else list(terms)
    for span in term_spans(design, map(str, names), argument):
        marked[span] = True
    return marked
