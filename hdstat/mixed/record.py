"""The record of a mixed model's fit, from which results, reports and plots are made."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hdstat.core.results import FitRecord
from hdstat.mixed.fitting.estimation import MixedEstimate, estimate
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.inference import prediction
from hdstat.mixed.inference.small_sample import Curvature, KenwardRoger, Satterthwaite


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MixedRecord(FitRecord):
    """A finished fit. What is costly is computed when it is first asked for."""

    layout: Layout
    estimate: MixedEstimate
    reml: bool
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
