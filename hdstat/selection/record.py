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
from hdstat.core.hypotheses import t_pvalue, t_quantile
from hdstat.core.linalg import undetermined
from hdstat.core.results import FitRecord
from hdstat.selection import estimation as numerics
from hdstat.solvers import newton
from hdstat.solvers.families import FAMILIES, mills_ratio

SANDWICHES = ("robust", "cluster")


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
        unknown = undetermined(self.design.X, self.kept, self.design.names, rows.X)
        return rows.series(np.where(unknown, np.nan, rows.X @ full))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HeckmanRecord(FitRecord):
    """Both equations and their estimates. `theta` is ordered as in `estimation`."""

    outcome: Equation
    selection: Equation
    data: numerics.SelectionSample
    family: str
    cov_type: str
    theta: np.ndarray
    method: str
    steps: numerics.TwoStep | None  # for a continuous outcome, whatever the method
    probit_loss: float  # the negative log-likelihood of the selection probit by itself
    excluded: bool  # whether the outcome equation lacks some selection column
    aliased: list[str]
    leaks: list[str]

    @property
    def df(self) -> float:
        """The degrees of freedom of tests: the number of clusters less one, or else infinity."""
        return math.inf if self.data.groups is None else float(self.data.groups.max())

    @property
    def _own_steps(self) -> numerics.TwoStep | None:
        return self.steps if self.method == "two-step" else None

    @property
    def span(self) -> slice:
        """The outcome's coefficients in `theta`. The selection's come before them."""
        q = self.data.W.shape[1]
        return slice(q, q + self.data.X.shape[1])

    @property
    def sigma(self) -> float:
        """The standard deviation of the outcome's error."""
        if self._own_steps:
            return self._own_steps.sigma
        return math.exp(self.theta[-2]) if self.family == "gaussian" else 1.0

    @property
    def rho(self) -> float:
        """The correlation of the two errors."""
        steps = self._own_steps
        return float(steps.rho) if steps else math.tanh(self.theta[-1])

    @cached_property
    def _inverse_information(self) -> np.ndarray:
        hessian: Any = numerics.likelihood(self.data, self.family, self.theta).hessian
        return newton.invert(hessian)[0]

    def _influence(self) -> np.ndarray:
        if self._own_steps:
            return numerics.two_step_influence(self.data, self._own_steps)
        return numerics.scores(self.data, self.family, self.theta) @ self._inverse_information

    @cached_property
    def cov(self) -> np.ndarray:
        """The covariance of `theta`."""
        if self.cov_type in SANDWICHES:
            return numerics.sandwich(self.data, self._influence())
        if self._own_steps:
            return numerics.two_step_cov(self.data, self._own_steps)
        if self.cov_type == "opg":
            scores = numerics.scores(self.data, self.family, self.theta)
            return newton.invert(scores.T @ scores)[0]
        return self._inverse_information

    @cached_property
    def disputed(self) -> list[str]:
        """The slopes on which maximum likelihood and two steps disagree, at a joint level of 5%."""
        data, steps, at = self.data, self.steps, self.span
        slopes = np.ptp(data.X, axis=0) > 0
        if self.method != "ml" or steps is None or not (self.converged and slopes.any()):
            return []
        if data.weights is None and data.groups is None:  # as in Hausman's test
            wide = numerics.two_step_cov(data, steps).diagonal()[at]
            variance = wide - self._inverse_information.diagonal()[at]
        else:  # neither estimator is then efficient
            other = numerics.two_step_influence(data, steps)[:, at]
            wide = numerics.sandwich(data, other).diagonal()
            variance = numerics.sandwich(data, other - self._influence()[:, at]).diagonal()
        gaps = np.abs(self.theta[at] - steps.theta[at]) / np.sqrt(np.maximum(variance, 0.1 * wide))
        far = slopes & (gaps > t_quantile(0.05 / slopes.sum(), self.df))
        return list(compress(self.outcome.names, far))

    @cached_property
    def selection_pvalue(self) -> float:
        """The p-value for rho being 0."""
        if self.method == "two-step" or self.cov_type in SANDWICHES:
            return float(t_pvalue(self.theta[-1] / np.sqrt(self.cov[-1, -1]), self.df))
        data, family = self.data, self.family
        own = newton.fit_glm(data.X, data.y, FAMILIES[family])
        loss, n = own.value, len(data.y)
        if family == "gaussian":
            loss = n * (1 + math.log(2 * math.pi * np.mean((data.y - data.X @ own.beta) ** 2))) / 2
        ratio = 2 * (loss + self.probit_loss - self.objective)
        return float(special.chdtrc(1, max(ratio, 0)))

    def expected(self, m: np.ndarray, s: np.ndarray, sign: int, rest: Any = None) -> np.ndarray:
        """Return the mean outcome of selected rows (`sign` 1), of the others (-1) or of all (0).

        `rest` stands in for the parameters that follow the coefficients in `theta`.
        """
        rest = self.theta[self.span.stop :] if rest is None else rest
        if not sign:
            return m if self.family == "gaussian" else special.ndtr(m)
        if self.family == "gaussian":
            shift = rest[0] if self.method == "two-step" else math.exp(rest[0]) * math.tanh(rest[1])
            return m + sign * shift * mills_ratio(sign * s)
        rho = np.full(len(m), sign * math.tanh(rest[0]))
        return np.exp(numerics.log_bivariate_normal(sign * s, m, rho) - special.log_ndtr(sign * s))
