"""The record of a mixed model's fit, from which results, reports and plots are made."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from hdstat.core.data.labels import Grouping
from hdstat.core.errors import InputError, listing, suggestion, warn
from hdstat.core.formula.design import Design
from hdstat.core.results import FitRecord
from hdstat.mixed.correlation import CompoundSymmetry
from hdstat.mixed.fitting.estimation import MixedEstimate, estimate
from hdstat.mixed.fitting.layout import Layout, Term
from hdstat.mixed.inference import prediction
from hdstat.mixed.inference.components import Component, components, label, standard_errors
from hdstat.mixed.inference.empirical import Sandwich, clusters
from hdstat.mixed.inference.intervals import profile_curve, wald_table, with_profiles
from hdstat.mixed.inference.profile import Profile
from hdstat.mixed.inference.small_sample import Curvature, KenwardRoger, Satterthwaite
from hdstat.mixed.inference.surface import LinearSurface, Surface


def pick(argument: str, name: str | None, choices: list[str]) -> str:
    """Check a user's choice among a fit's names; by default take the first."""
    if name is not None and name not in choices:
        raise InputError(f"There is no {argument} {name!r}. {suggestion(str(name), choices)}")
    return choices[0] if name is None else name


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GroupedRecord(FitRecord):
    """What the shared inference needs of a linear or a generalised mixed model's fit.

    `objective` is minus twice the log-likelihood.
    """

    layout: Layout
    reml: bool = False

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
    def family(self) -> str:
        """The response's distribution. It decides which likelihoods can be compared."""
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

    @property
    def itemised(self) -> Self:
        """The fit with one row for each observation, which is what a simulation must redraw."""
        return self

    def refit(self, y: np.ndarray) -> Self:
        """Fit the same model to another response."""
        raise NotImplementedError

    def with_design(self, design: Design) -> Self:
        """Fit the same model, with the same options, to other columns or fewer rows."""
        raise NotImplementedError

    def by_criterion(self, reml: bool) -> Self:
        """Return this fit if it is by the criterion asked for, or else a refit that is."""
        if reml:
            raise InputError("Generalised mixed models have no REML fit; leave out reml=.")
        return self

    @property
    def groupings(self) -> dict[str, Grouping]:
        """The model's groups, by name."""
        return {term.grouping.name: term.grouping for term in self.terms}

    def grouping(self, name: str | None) -> Grouping:
        """Return one of the `groupings`; by default that with the fewest groups."""
        if not self.groupings:
            raise InputError("The model has no groups: no random terms, and no series.")
        fewest = min(self.groupings, key=lambda key: self.groupings[key].size)
        return self.groupings[pick("group", fewest if name is None else name, list(self.groupings))]

    def component(self, name: str | None) -> int:
        """Return the position of one of the `components`, by the name that a summary gives it."""
        names = [label(item.group, item.parameter.name) for item in self.components]
        return names.index(pick("parameter", name, names))

    @property
    def model_cov(self) -> np.ndarray:
        """The inverse of the coefficients' information, with no adjustment."""
        return self.cov

    @property
    def common_correlation(self) -> float | None:
        """The correlation of the residuals, if it is the same for all rows of a group."""
        return None

    @cached_property
    def profile(self) -> Profile:
        """The profiles of the covariance parameters."""
        return Profile(self.surface)

    @cached_property
    def components(self) -> list[Component]:
        """The covariance parameters as they are reported."""
        return self.surface.components(self.surface.optimum)

    @cached_property
    def component_errors(self) -> np.ndarray:
        """The standard errors of the `components`."""
        return self.profile.standard_errors

    @property
    def parameters(self) -> pd.Series:
        """The coefficients and then the `components`, by name."""
        names = self.layout.names + [label(c.group, c.parameter.name) for c in self.components]
        return pd.Series([*self.beta, *(item.parameter.value for item in self.components)], names)

    def component_table(self, alpha: float, profiled: Iterable[int] | None = None) -> pd.DataFrame:
        """Tabulate the `components`. Those that are not `profiled` get Wald intervals."""
        if not self.components:
            raise InputError("The model has no random terms and no dispersion, so no variances.")
        wald = wald_table(self.components, self.component_errors, alpha)
        rows = range(len(wald)) if profiled is None else profiled
        if not self.converged:  # an interval is measured from the maximum
            wald[["lower", "upper"]], rows = np.nan, ()
        return with_profiles(wald, self.profile, alpha, rows)

    def profile_curve(self, j: int, alpha: float) -> pd.DataFrame:
        """Trace the profile of one of the `components`."""
        if not self.converged:
            raise InputError("The fit did not converge, so there is no maximum to profile from.")
        return profile_curve(self.profile, j, alpha)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MixedRecord(GroupedRecord):
    """A finished fit. What is costly is computed when it is first asked for."""

    estimate: MixedEstimate
    df_method: str
    cov_type: str
    max_iter: int

    @classmethod
    def of(cls, found: MixedEstimate, df_method: str, cov_type: str, max_iter: int) -> MixedRecord:
        """Record an optimum."""
        if cov_type != "model":
            clusters(found.layout)  # refuses a model that has none
        optimum = found.optimum
        message = f"It stopped after {optimum.iterations} steps. {found.advice}"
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
            cov_type=cov_type,
            max_iter=max_iter,
        )

    def warn(self) -> None:
        """Warn if the fit did not converge, or if its empirical errors are too small."""
        super().warn()
        if self.cov_type != "model" and isinstance(self.tests, Sandwich):
            basis = self.estimate.basis
            missed = ((basis @ self.tests.blind.T) ** 2).sum(axis=1) / (basis**2).sum(axis=1)
            if names := list(compress(self.layout.names, missed > 0.01)):
                warn(
                    f"The empirical errors of {listing(names)} are too small, and so are those of "
                    "means that use them: they rest on a single group, as when only one subject "
                    "has a level. Merge such levels, or leave out cov_type."
                )

    def refit(self, y: np.ndarray) -> MixedRecord:
        """Fit the same model to another response."""
        found = estimate(self.layout.with_response(y), self.reml, self.max_iter, identified=True)
        return self.of(found, self.df_method, self.cov_type, self.max_iter)

    def with_design(self, design: Design) -> MixedRecord:
        """Fit the same model, with the same options, to other columns or fewer rows."""
        layout = Layout(design, self.layout.structure, self.layout.roles)
        found = estimate(layout, self.reml, self.max_iter)
        return self.of(found, self.df_method, self.cov_type, self.max_iter)

    def by_criterion(self, reml: bool) -> MixedRecord:
        """Return this fit if it is by the criterion asked for, or else a refit that is."""
        if reml == self.reml:
            return self
        found = estimate(self.layout, reml, self.max_iter)
        record = self.of(found, "satterthwaite", "model", self.max_iter)
        record.warn()
        return record

    @property
    def n_params(self) -> int:
        """The number of coefficients and covariance parameters."""
        return len(self.estimate.beta) + self.layout.space.size + 1

    @property
    def plain(self) -> bool:
        """Whether the residuals are independent, with one variance."""
        return self.layout.plain

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `fit` that gave this record."""
        return {
            "reml": self.reml,
            "df": self.df_method,
            "cov_type": self.cov_type,
            "max_iter": self.max_iter,
        }

    @property
    def beta(self) -> np.ndarray:
        """The coefficients of the `kept` columns."""
        return self.estimate.beta

    @cached_property
    def cov(self) -> np.ndarray:
        """The covariance of `beta`."""
        basis = self.estimate.basis
        return self.estimate.sigma2 * basis @ self.inflation @ basis.T

    @property
    def model_cov(self) -> np.ndarray:
        """The inverse of the coefficients' information, with no adjustment."""
        return self.estimate.sigma2 * self.estimate.basis @ self.estimate.basis.T

    @property
    def common_correlation(self) -> float | None:
        """The correlation of the residuals, if it is the same for all rows of a group."""
        if not isinstance(self.layout.structure, CompoundSymmetry):
            return None
        return self.components[-1].parameter.value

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

    @property
    def groupings(self) -> dict[str, Grouping]:
        """The model's groups, by name: those of the random terms, and the series."""
        series = self.layout.series_grouping
        return super().groupings | ({series.name: series} if series else {})

    @cached_property
    def components(self) -> list[Component]:
        """The covariance parameters as they are reported."""
        return components(self.estimate, self.estimate.theta, self.estimate.sigma2)

    @cached_property
    def component_errors(self) -> np.ndarray:
        """The standard errors of the `components`, from the observed information."""
        return standard_errors(self.estimate, self.curvature)

    @cached_property
    def predictor(self) -> prediction.Predictor:
        """The source of random effects, residuals and simulations."""
        return prediction.Predictor(self.estimate)

    @cached_property
    def curvature(self) -> Curvature:
        """The deviance's curvature in the covariance parameters."""
        return Curvature(self.estimate.optimum)

    @cached_property
    def tests(self) -> Satterthwaite | Sandwich:
        """The small-sample method."""
        if self.cov_type != "model":
            return Sandwich(self.layout, self.predictor.at, self.cov_type)
        curvature, layout = self.curvature, self.layout
        if self.df_method == "satterthwaite":
            return Satterthwaite(curvature, curvature.observed_root)
        # Follow pbkrtest for independent residuals, and mmrm for other models.
        root = curvature.expected_root if layout.plain else curvature.observed_root
        return KenwardRoger(curvature, root)

    @cached_property
    def inflation(self) -> np.ndarray:
        """The coefficients' covariance in the estimate's `basis`: I, unless it is adjusted."""
        adjusted = self.df_method == "kenward-roger" or self.cov_type != "model"
        if adjusted and isinstance(self.tests, KenwardRoger | Sandwich):
            return self.tests.inflation
        return np.eye(len(self.estimate.beta))

    @cached_property
    def variance_shares(self) -> np.ndarray:
        """Fixed, random and residual variance, each averaged over the rows, as shares."""
        fit, rows = self.estimate, prediction.own_targets(self.layout, False)
        random = fit.sigma2 * np.vdot(rows.Z @ rows.Z.T, self.layout.space.matrix(fit.theta))
        residual = prediction.residual_variance(fit).mean()
        parts = np.array([np.var(rows.X @ fit.beta, ddof=1), random / len(rows.X), residual])
        return parts / parts.sum()
