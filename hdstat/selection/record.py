"""What a fit of the Heckman model found."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.formula.design import Design
from hdstat.core.results import FitRecord
from hdstat.selection import estimation as numerics
from hdstat.solvers import newton
from hdstat.solvers.families import FAMILIES, mills_ratio


@dataclass(frozen=True, eq=False, repr=False)
class Equation:
    """One equation's design, and which of its columns are not aliased."""

    design: Design
    kept: np.ndarray

    @property
    def names(self) -> list[str]:
        """The names of the kept columns."""
        return list(compress(self.design.names, self.kept))

    def linear_predictor(self, beta: np.ndarray, new: Any = None) -> pd.Series:
        """Apply the kept columns' coefficients to `new` data, or else to the fitted rows."""
        full = np.zeros(len(self.kept))
        full[self.kept] = beta
        if new is None:
            return pd.Series(self.design.X @ full, self.design.index)
        rows = self.design.encode(new)
        return rows.series(rows.X @ full)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HeckmanRecord(FitRecord):
    """Both equations and their estimates. `theta` is ordered as in `estimation`."""

    outcome: Equation
    selection: Equation
    data: numerics.SelectionSample
    family: str
    cov_type: str
    theta: np.ndarray
    steps: numerics.TwoStep | None  # for the two-step method
    probit_loss: float  # of the selection equation by itself
    excluded: bool  # whether the outcome equation lacks some selection column
    aliased: list[str]
    leaks: list[str]

    @property
    def method(self) -> str:
        """Either "ml" or "two-step"."""
        return "two-step" if self.steps else "ml"

    @property
    def span(self) -> slice:
        """The outcome's coefficients in `theta`. The selection's come before them."""
        q = self.data.W.shape[1]
        return slice(q, q + self.data.X.shape[1])

    @property
    def sigma(self) -> float:
        """The standard deviation of the outcome's error."""
        if self.steps:
            return self.steps.sigma
        return math.exp(self.theta[-2]) if self.family == "gaussian" else 1.0

    @property
    def rho(self) -> float:
        """The correlation of the two errors."""
        return float(self.steps.rho) if self.steps else math.tanh(self.theta[-1])

    @cached_property
    def cov(self) -> np.ndarray:
        """The covariance of `theta`."""
        data, family = self.data, self.family
        if self.steps:
            return numerics.two_step_cov(data, self.steps)
        if self.cov_type == "opg":
            return newton.invert(numerics.score_products(data, family, self.theta))[0]
        hessian: Any = numerics.likelihood(data, family, self.theta).hessian
        inverse = newton.invert(hessian)[0]
        if self.cov_type == "robust":
            return inverse @ numerics.score_products(data, family, self.theta) @ inverse
        return inverse

    @cached_property
    def selection_pvalue(self) -> float:
        """The p-value for rho being 0."""
        if self.method == "two-step" or self.cov_type == "robust":
            return float(special.chdtrc(1, self.theta[-1] ** 2 / self.cov[-1, -1]))
        data, family = self.data, self.family
        own = newton.fit_glm(data.X, data.y, FAMILIES[family])
        loss, n = own.value, len(data.y)
        if family == "gaussian":
            loss = n * (1 + math.log(2 * math.pi * np.mean((data.y - data.X @ own.beta) ** 2))) / 2
        ratio = 2 * (loss + self.probit_loss - self.objective)
        return float(special.chdtrc(1, max(ratio, 0)))

    def expected(self, m: np.ndarray, s: np.ndarray, sign: int) -> np.ndarray:
        """Return the mean outcome of selected rows (`sign` 1) or of the others (-1)."""
        if self.family == "gaussian":
            return m + sign * self.rho * self.sigma * mills_ratio(sign * s)
        joint = numerics.log_bivariate_normal(sign * s, m, np.full(len(m), sign * self.rho))
        return np.exp(joint - special.log_ndtr(sign * s))
