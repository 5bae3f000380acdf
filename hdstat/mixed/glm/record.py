"""The record of a generalised mixed model's fit."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from hdstat.core.formula.design import Design
from hdstat.mixed.correlation import Parameter
from hdstat.mixed.fitting.subset import take_rows
from hdstat.mixed.glm import search
from hdstat.mixed.glm.densities import Density
from hdstat.mixed.glm.integrals import integrate
from hdstat.mixed.glm.layout import GLMLayout
from hdstat.mixed.glm.modes import Mode
from hdstat.mixed.glm.weights import repeated_rows
from hdstat.mixed.inference.components import RESIDUAL, Component, random_components
from hdstat.mixed.inference.surface import Height
from hdstat.mixed.record import GroupedRecord


class GLMSurface:
    """The `Surface` of a generalised model, over G, any dispersion and the coefficients."""

    def __init__(self, record: GLMRecord) -> None:
        layout, summit = record.layout, record.summit
        self.record, self.layout, self.at = record, layout, summit.at
        self.widths = [len(term.names) for term in layout.terms]
        self.bounds = [*layout.data.density.bounds, *[(-math.inf, math.inf)] * len(layout.basis)]
        self.optimum = summit.at.point.theta

    def covariances(self, x: np.ndarray) -> list[np.ndarray]:
        """Return each term's covariance matrix, in the user's units."""
        G, terms = self.at.data.space.matrix(x), self.layout.terms
        spans = self.layout.space.spans
        return [t.basis @ G[s, s] @ t.basis.T for t, s in zip(terms, spans, strict=True)]

    def components(self, x: np.ndarray) -> list[Component]:
        """List the parameters that are reported, at a vector."""
        found, data = random_components(self.layout.terms, self.covariances(x)), self.at.data
        if data.density.bounds:
            value = data.density.reported(x[data.space.n_random])
            parameter = Parameter(data.density.parameter, value, 0, math.inf)
            found.append(Component(RESIDUAL, "structure", parameter))
        return found

    def height(self, x: np.ndarray) -> Height | None:
        """Evaluate a feasible vector; None if the likelihood overflows there."""
        at = self.at
        if x is self.optimum and not self.record.boundary and not self.record.full_cov[1]:
            return Height(at.deviance, at.gradient, self._curvature)
        found = integrate(at.data, x, at.n_nodes, at.mode)
        return None if found is None else Height(found.deviance, found.gradient)

    def _curvature(self) -> np.ndarray:
        return 2 * np.linalg.inv(self.record.full_cov[0])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GLMRecord(GroupedRecord):
    """A finished fit. What is costly is computed when it is first asked for.

    Attributes
    ----------
    n_nodes : int or str
        The argument of `fit`, which may be "auto".
    """

    layout: GLMLayout
    summit: search.Summit
    n_nodes: int | str
    max_iter: int

    @classmethod
    def fit(cls, layout: GLMLayout, n_nodes: int | str, max_iter: int) -> GLMRecord:
        """Maximise the likelihood."""
        count = None if isinstance(n_nodes, str) else n_nodes
        if layout.separated:  # only a simulated response gets here, and it has no maximum to seek
            count, max_iter = 1, 0
        found = search.maximise(
            layout.data, layout.start, count if layout.integrable else 1, max_iter
        )
        converged = found.converged and not layout.separated and not found.unsettled
        message = (
            f"It stopped after {found.iterations} steps. If the data are too few for the random "
            "terms, the likelihood may have no maximum: simplify the model."
        )
        if found.unsettled:
            message = (
                f"The log-likelihood still moved by {found.unsettled:.2g} with the most quadrature "
                f"nodes. {layout.design.response!r} is almost separated within the groups, so a "
                "variance may be infinite: simplify the model."
            )
        return cls(
            converged=converged,
            iterations=found.iterations,
            objective=found.at.deviance,
            boundary=bool(found.held.any()),
            message="" if converged else message,
            layout=layout,
            summit=found,
            n_nodes=n_nodes,
            max_iter=max_iter,
        )

    def refit(self, y: np.ndarray) -> GLMRecord:
        """Fit the same model to another response."""
        return self.fit(self.layout.with_response(y), self.n_nodes, self.max_iter)

    def with_design(self, design: Design) -> GLMRecord:
        """Fit the same model, with the same options, to other columns or fewer rows."""
        layout = GLMLayout(design, self.family, self.link, self.layout.weights_key)
        return self.fit(layout, self.n_nodes, self.max_iter)

    @property
    def itemised(self) -> GLMRecord:
        """The fit with one row for each observation: weighted rows are repeated."""
        return self if self.layout.prior is None else self._repeated

    @cached_property
    def _repeated(self) -> GLMRecord:
        assert self.layout.prior is not None
        rows = repeated_rows(self.design, self.layout.prior, self.layout.weights_key)
        design = take_rows(self.design, rows)
        layout = GLMLayout(design, self.family, self.link, None)
        # A bootstrap's statistic may predict new rows, which only the formula's encoders can read.
        pairs = zip(design.random, self.design.random, strict=True)
        layout.design = replace(design, random=[replace(a, encoder=b.encoder) for a, b in pairs])
        return self.fit(layout, self.n_nodes, self.max_iter)

    @property
    def family(self) -> str:
        """The response's distribution."""
        return self.layout.family

    @property
    def link(self) -> str:
        """The link."""
        return self.layout.link

    @property
    def density(self) -> Density:
        """The distribution's formulas."""
        return self.layout.data.density

    @property
    def mode(self) -> Mode:
        """The random effects' modes at the estimate."""
        return self.summit.at.mode

    @property
    def dispersion(self) -> float:
        """The negative binomial's 1/theta, or the gamma's shape."""
        return self.density.reported(self.mode.phi)

    @property
    def method(self) -> str:
        """How the random effects were integrated out: "Laplace", "quadrature" or "exact"."""
        if not self.terms:
            return "exact"
        return "Laplace" if self.summit.at.n_nodes == 1 else "quadrature"

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `fit` that gave this record."""
        return {"n_nodes": self.n_nodes, "max_iter": self.max_iter}

    @property
    def n_params(self) -> int:
        """The number of coefficients, covariance parameters and dispersion parameters."""
        return self.layout.data.space.size

    @cached_property
    def beta(self) -> np.ndarray:
        """The coefficients of the `kept` columns."""
        return self.layout.basis @ self.mode.x[self.layout.data.coefficients]

    @cached_property
    def full_cov(self) -> tuple[np.ndarray, bool]:
        """The covariance of all working parameters, and whether their information is singular."""
        return search.covariance(self.summit)

    @cached_property
    def cov(self) -> np.ndarray:
        """The covariance of `beta`."""
        own, basis = self.layout.data.coefficients, self.layout.basis
        return basis @ self.full_cov[0][own, own] @ basis.T

    @cached_property
    def surface(self) -> GLMSurface:
        """The deviance as a function of all parameters."""
        return GLMSurface(self)

    @property
    def G(self) -> np.ndarray:
        """The random effects' covariance matrix, in the engine's basis."""
        return self.layout.data.space.matrix(self.mode.x)

    @property
    def covariances(self) -> list[np.ndarray]:
        """Each term's covariance matrix, in the user's units."""
        return self.surface.covariances(self.mode.x)

    @cached_property
    def root(self) -> np.ndarray:
        """The mode's factor of G, without the floor under a variance of zero."""
        values, vectors = self.summit.at.point[1:]
        varying = vectors[:, values > 0]
        return varying @ varying.T @ self.mode.root

    def _columns(self, count: int) -> np.ndarray:
        """Return the columns of the whole Z for the first `count` levels of each term."""
        last = [[term.grouping.size - 1] for term in self.terms]
        return self.layout.system.columns(np.minimum(np.arange(count), last))

    @property
    def effects(self) -> list[np.ndarray]:
        """Each term's conditional modes in the user's units, with a row for each level."""
        return [
            self.mode.u[self._columns(term.grouping.size)[span]].T
            @ (term.basis @ self.root[span, span]).T
            for term, span in zip(self.terms, self.layout.space.spans, strict=True)
        ]

    def conditional_covariances(self, chosen: list[int]) -> np.ndarray:
        """Return each level's covariance, from the curvature at the mode, of one grouping."""
        own = np.flatnonzero(np.isin(self.layout.space.term, chosen))
        cols = self._columns(self.terms[chosen[0]].grouping.size)[own]
        root = block_diag(*(self.terms[t].basis for t in chosen)) @ self.root[np.ix_(own, own)]
        inverse = self.mode.factor.inverse()[self.layout.system.pattern.locate(cols, cols)]
        return root @ inverse.transpose(2, 0, 1) @ root.T

    @cached_property
    def variance_shares(self) -> np.ndarray:
        """The fixed, random and residual shares of the variance, on the link's scale."""
        layout, data, rows = self.layout, self.layout.data, self.layout.system.rows
        weights = None if layout.prior is None else layout.sort(layout.prior)
        count = len(data.y) if weights is None else max(weights.sum(), len(data.y))
        fixed = np.cov(self.mode.x[data.coefficients] @ rows.W, aweights=weights, ddof=0)
        fixed *= count / (count - 1)
        random = np.average(np.einsum("ai,ai->i", self.G @ rows.Z, rows.Z), weights=weights)
        residual = self.density.latent_variance(np.average(data.y, weights=weights), self.mode.phi)
        return np.array([fixed, random, residual]) / (fixed + random + residual)

    def simulate(self, rng: np.random.Generator, count: int, new_effects: bool) -> np.ndarray:
        """Draw responses as rows, with new random effects or with the predicted ones."""
        layout, data, mode = self.layout, self.layout.data, self.mode
        eta = np.tile(mode.eta, (count, 1))
        if new_effects:
            eta = data.less(eta, mode.z, mode.u - rng.standard_normal((count, data.size)))
        mean = self.density.mean(layout.unsort(eta))
        return self.density.draw(rng, mean, layout.trials, mode.phi).astype(float)
