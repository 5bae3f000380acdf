"""The record of a mixed model's fit, from which results, reports and plots are made."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from hdstat.core.formula.design import Design
from hdstat.core.results import FitRecord
from hdstat.mixed.fitting.estimation import MixedEstimate, estimate
from hdstat.mixed.fitting.layout import Layout, Term
from hdstat.mixed.inference import prediction
from hdstat.mixed.inference.components import component_table
from hdstat.mixed.inference.small_sample import Curvature, KenwardRoger, Satterthwaite
from hdstat.mixed.inference.surface import LinearSurface, Surface


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GroupedRecord(FitRecord):
    """What the shared inference needs of a linear or a generalised mixed model's fit.

    `objective` is minus twice the log-likelihood.
    """

    reml: bool = False

    @property
    def design(self) -> Design:
        """The data."""
        raise NotImplementedError

    @property
    def kept(self) -> np.ndarray:
        """Marks the design's columns that are not aliased."""
        raise NotImplementedError

    @property
    def terms(self) -> list[Term]:
        """The random terms."""
        raise NotImplementedError

    @property
    def family(self) -> str:
        """The response's distribution. Likelihoods are compared across counts' families only."""
        return "gaussian"

    @property
    def link(self) -> str:
        """The link: "identity", "log", "logit", "probit" or "cloglog"."""
        return "identity"

    @property
    def beta(self) -> np.ndarray:
        """The coefficients of the `kept` columns."""
        raise NotImplementedError

    @property
    def cov(self) -> np.ndarray:
        """The covariance of `beta`."""
        raise NotImplementedError

    @property
    def n_params(self) -> int:
        """The number of coefficients and covariance parameters."""
        raise NotImplementedError

    @property
    def surface(self) -> Surface:
        """The deviance as a function of the covariance parameters."""
        raise NotImplementedError

    @property
    def covariances(self) -> list[np.ndarray]:
        """Each term's covariance matrix, in the user's units."""
        raise NotImplementedError

    @property
    def effects(self) -> list[np.ndarray]:
        """Each term's predicted effects in the user's units, with a row for each level."""
        raise NotImplementedError

    @property
    def variance_shares(self) -> np.ndarray:
        """The fixed, random and residual shares of the variance, on the link's scale."""
        raise NotImplementedError

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `fit` that gave this record."""
        raise NotImplementedError

    @property
    def plain(self) -> bool:
        """Whether the rows are independent given the random effects, with one dispersion."""
        return True

    def df(self, rows: np.ndarray) -> np.ndarray:
        """Return the degrees of freedom of each contrast of `beta`."""
        return np.full(len(rows), np.inf)

    def joint_df(self, rows: np.ndarray) -> tuple[float, float]:
        """Return the denominator degrees of freedom of a joint test, and a factor for its F."""
        return np.inf, 1.0

    def conditional_covariances(self, chosen: list[int]) -> np.ndarray:
        """Return each level's covariance of the effects of the `chosen` terms of one grouping."""
        raise NotImplementedError

    def simulate(self, rng: np.random.Generator, count: int, new_effects: bool) -> np.ndarray:
        """Draw responses as rows, with new random effects or with the predicted ones."""
        raise NotImplementedError

    def refit(self, y: np.ndarray) -> Self:
        """Fit the same model to another response."""
        raise NotImplementedError

    def with_design(self, design: Design) -> Self:
        """Fit the same model, with the same options, to other columns or fewer rows."""
        raise NotImplementedError

    def by_ml(self) -> Self:
        """Return this fit if it is by maximum likelihood, or else a refit that is."""
        return self

    def by_grouping(self) -> dict[str, tuple[list[int], list[str]]]:
        """Return, for each grouping, the positions of its terms and the names of their columns."""
        found: dict[str, tuple[list[int], list[str]]] = {}
        for t, term in enumerate(self.terms):
            chosen, names = found.setdefault(term.grouping.name, ([], []))
            chosen.append(t)
            names.extend(term.names)
        return found

    def component_table(self, alpha: float) -> pd.DataFrame:
        """Tabulate the covariance parameters, with their intervals."""
        found = self.surface.components(self.surface.optimum)
        index = pd.MultiIndex.from_tuples([(c.group, c.parameter.name) for c in found])
        return pd.DataFrame({"estimate": [c.parameter.value for c in found]}, index)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MixedRecord(GroupedRecord):
    """A finished fit. What is costly is computed when it is first asked for."""

    layout: Layout
    estimate: MixedEstimate
    df_method: str

    @classmethod
    def of(cls, found: MixedEstimate, df_method: str) -> MixedRecord:
        """Record an optimum."""
        optimum = found.optimum
        message = (
            f"It stopped after {optimum.iterations} steps. If the data are too few for the "
            "covariance model, the likelihood may have no maximum: simplify the model."
        )
        return cls(
            converged=optimum.converged,
            iterations=optimum.iterations,
            objective=-2 * found.llf,
            boundary=found.on_boundary,
            message="" if optimum.converged else message,
            layout=found.layout,
            estimate=found,
            reml=found.system.reml,
            df_method=df_method,
        )

    def refit(self, y: np.ndarray) -> MixedRecord:
        """Fit the same model to another response."""
        found = estimate(self.layout.with_response(y), self.reml, 200, identified=True)
        return self.of(found, self.df_method)

    def with_design(self, design: Design) -> MixedRecord:
        """Fit the same model, with the same options, to other columns or fewer rows."""
        layout = Layout(design, self.layout.structure, self.layout.roles)
        return self.of(estimate(layout, self.reml, 200), self.df_method)

    def by_ml(self) -> MixedRecord:
        """Return this fit if it is by maximum likelihood, or else a refit that is."""
        if not self.reml:
            return self
        record = self.of(estimate(self.layout, False, 200), "satterthwaite")
        record.warn()
        return record

    @property
    def n_params(self) -> int:
        """The number of coefficients and covariance parameters."""
        return len(self.estimate.beta) + self.layout.space.size + 1

    @property
    def design(self) -> Design:
        """The data."""
        return self.layout.design

    @property
    def kept(self) -> np.ndarray:
        """Marks the design's columns that are not aliased."""
        return self.layout.kept

    @property
    def terms(self) -> list[Term]:
        """The random terms."""
        return self.layout.terms

    @property
    def plain(self) -> bool:
        """Whether the residuals are independent, with one variance."""
        return self.layout.plain

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `fit` that gave this record."""
        return {"reml": self.reml, "df": self.df_method}

    @property
    def beta(self) -> np.ndarray:
        """The coefficients of the `kept` columns."""
        return self.estimate.beta

    @cached_property
    def cov(self) -> np.ndarray:
        """The covariance of `beta`."""
        basis = self.estimate.basis
        return self.estimate.sigma2 * basis @ self.inflation @ basis.T

    def df(self, rows: np.ndarray) -> np.ndarray:
        """Return the degrees of freedom of each contrast of `beta`."""
        return self.tests.df(rows @ self.estimate.basis)

    def joint_df(self, rows: np.ndarray) -> tuple[float, float]:
        """Return the denominator degrees of freedom of a joint test, and a factor for its F."""
        return self.tests.joint(rows @ self.estimate.basis)

    @cached_property
    def surface(self) -> Surface:
        """The deviance as a function of the covariance parameters."""
        return LinearSurface(self.estimate)

    @property
    def covariances(self) -> list[np.ndarray]:
        """Each term's covariance matrix, in the user's units."""
        return self.estimate.covariances(self.estimate.theta, self.estimate.sigma2)

    @property
    def effects(self) -> list[np.ndarray]:
        """Each term's predicted effects in the user's units, with a row for each level."""
        pairs = zip(self.predictor.effects, self.terms, strict=True)
        return [effects @ term.basis.T for effects, term in pairs]

    def conditional_covariances(self, chosen: list[int]) -> np.ndarray:
        """Return each level's covariance of the effects of the `chosen` terms of one grouping."""
        return self.predictor.conditional_covariances(chosen)

    def simulate(self, rng: np.random.Generator, count: int, new_effects: bool) -> np.ndarray:
        """Draw responses as rows, with new random effects or with the predicted ones."""
        return self.predictor.simulate(rng, count, new_effects)

    def component_table(self, alpha: float) -> pd.DataFrame:
        """Tabulate the covariance parameters, with their intervals."""
        return component_table(self.estimate, self.curvature, alpha)

    @cached_property
    def predictor(self) -> prediction.Predictor:
        """The source of random effects, residuals and simulations."""
        return prediction.Predictor(self.estimate)

    @cached_property
    def curvature(self) -> Curvature:
        """The deviance's curvature in the covariance parameters."""
        return Curvature(self.estimate.optimum)

    @cached_property
    def tests(self) -> Satterthwaite:
        """The small-sample method."""
        curvature, layout = self.curvature, self.layout
        if self.df_method == "satterthwaite":
            return Satterthwaite(curvature, curvature.observed_root)
        # Each as the R package that fits such a model: pbkrtest, or else mmrm.
        root = curvature.expected_root if layout.plain else curvature.observed_root
        return KenwardRoger(curvature, root)

    @cached_property
    def inflation(self) -> np.ndarray:
        """Kenward and Roger's factor for the covariance, in the estimate's `basis`."""
        tests = self.tests if self.df_method == "kenward-roger" else None
        return (
            tests.inflation if isinstance(tests, KenwardRoger) else np.eye(len(self.estimate.beta))
        )

    @cached_property
    def variance_shares(self) -> np.ndarray:
        """Fixed, random and residual variance, each averaged over the rows, as shares."""
        fit, rows = self.estimate, prediction.own_targets(self.layout, False)
        random = fit.sigma2 * np.vdot(rows.Z @ rows.Z.T, self.layout.space.matrix(fit.theta))
        residual = prediction.residual_variance(fit, None).mean()
        parts = np.array([np.var(rows.X @ fit.beta, ddof=1), random / len(rows.X), residual])
        return parts / parts.sum()
