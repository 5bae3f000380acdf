"""The checked data of a sparse regression, and the criteria that judge a fit to them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.errors import InputError, suggestion
from hdstat.core.formula.design import Design
from hdstat.regression.roles import ColumnRoles, assign_roles, standardize
from hdstat.solvers.families import GAUSSIAN, Family


@dataclass(frozen=True, eq=False, repr=False)
class SparseProblem:
    """A design, the role of each of its columns, and the response's family and weights."""

    design: Design
    roles: ColumnRoles
    family: Family = GAUSSIAN
    weights: np.ndarray | None = None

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
        if rows is not None:
            X, y = X.T.take(rows, axis=1).T, y[rows]
        return standardize(X, self.roles.centred)[0], standardize(y, self.roles.centred)[0][:, 0]

    def deviance(self, eta: np.ndarray) -> float:
        """Return the mean deviance of a linear predictor."""
        return float(np.average(self.family.deviance(eta, self.design.y), weights=self.weights))

    @cached_property
    def null_deviance(self) -> float:
        """The mean deviance of the intercept alone, or of zero if there is none."""
        level = self.family.link(np.average(self.design.y, weights=self.weights))
        return self.deviance(np.full(len(self.design.y), level * self.roles.centred))

    @property
    def costs(self) -> dict[str, float]:
        """What each criterion charges for a parameter. RIC is Foster and George's (1994)."""
        n, p = len(self.design.y), len(self.roles.usable)
        return {"aic": 2.0, "bic": math.log(n), "ric": 2 * math.log(p)}

    def criteria(self, deviance: Any, n_params: Any) -> dict[str, Any]:
        """Return AIC, BIC and RIC per observation, from a mean deviance."""
        fit, n = np.log(deviance) if self.linear else deviance, len(self.design.y)
        return {f"{name}_per_obs": fit + cost * n_params / n for name, cost in self.costs.items()}


def read_roles(
    design: Design, forced: Any, argument: str, keep_copies: bool = False
) -> ColumnRoles:
    """Check a design, and sort its columns. The `forced` terms came as the user's `argument`."""
    if (n := len(design.y)) < 5:
        raise InputError(f"Selecting columns needs at least 5 complete rows, not {n}.")
    if np.ptp(design.y) <= 1e-14 * abs(design.y[0]):
        raise InputError(f"The response {design.response!r} is constant: nothing can explain it.")
    roles = assign_roles(design.X, _mark_terms(design, forced, argument), keep_copies)
    if not len(roles.usable):
        raise InputError("The model has no column that varies. Add predictors to select from.")
    if len(roles.forced) > n - 3:
        raise InputError(
            f"{argument} holds {len(roles.forced):,} independent columns, too many for {n:,} rows. "
            "Name fewer."
        )
    return roles


def _mark_terms(design: Design, terms: Any, argument: str) -> np.ndarray:
    """Mark the columns of some terms, each named as in the formula or as in `params`."""
    marked = np.zeros(len(design.names), dtype=bool)
    if terms is None:
        return marked
    names = [terms] if isinstance(terms, str) or not isinstance(terms, Iterable) else list(terms)
    columns = {name: range(j, j + 1) for j, name in enumerate(design.names)}
    columns |= design.encoder.term_columns
    for name in map(str, names):
        if name not in columns:
            raise InputError(
                f"{argument} names {name!r}, which is no term here. {suggestion(name, columns)}"
            )
        marked[columns[name]] = True
    return marked
