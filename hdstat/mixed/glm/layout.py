"""Check a generalised mixed model's data, lay it out for the engine, and find a start."""

from __future__ import annotations

import copy
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import special
from scipy.linalg import lapack

from hdstat.core.data.columns import check_counts, read_weights
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design
from hdstat.core.linalg import Aliasing
from hdstat.mixed.engine.likelihood import System
from hdstat.mixed.engine.parameters import Space
from hdstat.mixed.engine.rows import is_nested, stable_order
from hdstat.mixed.fitting.layout import Layout, MixedRoles, Response
from hdstat.mixed.glm.densities import Density, density_of
from hdstat.mixed.glm.modes import Counts
from hdstat.mixed.glm.starting import starting_point
from hdstat.solvers.families import BINOMIAL, POISSON
from hdstat.solvers.newton import TOLERANCE, Optimum, fit_glm, gram


class GLMLayout(Layout):
    """Everything about a generalised mixed model that does not change from one fit to the next.

    Attributes
    ----------
    prior : ndarray or None
        The weights. Unlike a linear model's, they do not scale the engine's rows.
    trials : ndarray or float
    basis : ndarray
        Takes the engine's coefficients to the user's.
    data : Counts
    start : ndarray
        The parameters that a search begins with.
    """

    def __init__(self, design: Design, family: str, link: str, weights: str | None) -> None:
        self.family, self.link, self.weights_key = family, link, weights
        self.prior = read_weights(design.sample.columns, weights)
        self.trials = 1.0 if design.trials is None else design.trials
        _check_response(design, family)
        super().__init__(design, None, MixedRoles())
        self.basis, rows = self.response.inverse, self.response.rows
        if self.terms:
            self.order = stable_order(max(self.terms, key=lambda t: t.grouping.size).grouping.codes)
            self._rows = rows = rows[self.order]
            self.response = self.response._replace(rows=rows)
        self.system = System(rows, self.space, None, len(rows), False)
        self._check_terms()
        self._take(design.y, checked=True)

    @property
    def counted(self) -> np.ndarray:
        """The design's columns, in the rows that have trials."""
        X = self.design.X
        return X if np.all(self.trials) else X[np.asarray(self.trials) > 0]

    def respond(self, y: np.ndarray) -> Response:
        """Return the engine's rows, which hold no response here, and find the aliased columns."""
        X = self.design.X
        aliasing = Aliasing.of(self.counted)
        self.kept, r = aliasing.kept, aliasing.kept_triangle / np.sqrt(len(X))
        if not self.kept.any():
            raise InputError("The model has no fixed effect. Keep the intercept.")
        inverse = lapack.dtrtri(r)[0]
        return Response(replace(self._rows, W=np.dot(inverse.T, self.X.T)), r, inverse)

    def with_response(self, y: np.ndarray, name: str | None = None) -> GLMLayout:
        """Return the same model for a simulated response, which may be separated."""
        other = copy.copy(self)
        other.design = replace(self.design, y=y, response=name or self.design.response)
        other._take(y, checked=False)  # noqa: SLF001  (this class's own)
        return other

    @property
    def integrable(self) -> bool:
        """Whether quadrature applies: to one grouping, with one or two effects."""
        return len(self.by_grouping()) == 1 and self.space.width <= 2

    def counts(self, y: np.ndarray, density: Density) -> Counts:
        """Arrange a response for the engine."""
        weights, n = self.prior, self.trials
        if self.family == "gamma":
            constant = np.log(y)
        elif self.family != "binomial":
            constant = special.gammaln(y + 1)
        elif self.design.trials is None:
            constant = np.zeros(len(y))
        else:
            constant = np.log1p(n) + special.betaln(y + 1, n - y + 1)
            weights = self.design.trials * (1 if weights is None else weights)
        total = constant.sum() if self.prior is None else constant @ self.prior
        bounds = [*density.bounds, *[(-np.inf, np.inf)] * len(self.basis)]
        return Counts(
            self.system,
            Space([len(term.names) for term in self.terms], self.space.levels, 1, bounds),
            density,
            self.sort(y / np.maximum(n, 1)),
            None if weights is None else self.sort(weights),
            0.0 if self.design.offset is None else self.sort(self.design.offset),
            float(total),
        )

    def _take(self, y: np.ndarray, checked: bool) -> None:
        """Set the response, and start from the fit without random effects."""
        self.data = data = self.counts(y, density_of(self.family, self.link, y))
        X, density = self.system.rows.W, data.density
        self.separated = False
        if self.family == "gamma":
            beta = X @ (np.log(data.y) - data.offset) / len(y)
        else:
            plain = self._plain_fit(X.T)
            beta, self.separated = plain.beta, plain.separated
            if self.separated and checked:
                raise InputError(self._separation())
            if self.link in ("probit", "cloglog"):
                chance = special.expit(beta @ X + data.offset).clip(1e-4, 1 - 1e-4)
                beta = X @ (density.predictor(chance) - data.offset) / len(y)
        with np.errstate(all="ignore"):  # the search reports an overflow
            self.start = starting_point(data, beta)

    def _plain_fit(self, X: np.ndarray) -> Optimum:
        data, family = self.data, BINOMIAL if self.family == "binomial" else POISSON
        offset = None if self.design.offset is None else np.asarray(data.offset)
        # Least squares on the link's scale starts close, even if the counts are huge.
        n = self.sort(np.broadcast_to(self.trials, len(X))) if family is BINOMIAL else None
        rough = data.y + 0.5 if n is None else (data.y * n + 0.25) / (n + 0.5)
        start = np.linalg.solve(X.T @ X, X.T @ (family.link(rough) - data.offset))
        # If the rows with positive counts, or proportions strictly between 0 and 1, determine every
        # coefficient, separation is impossible and a rough fit is enough.
        inside = gram(X, 1.0 * ((data.y > 0) & (data.y < family.bounds[1])))
        safe = np.linalg.eigvalsh(inside)[0] > 1e-8 * inside.trace()
        found = fit_glm(
            X,
            data.y,
            family,
            weights=data.weights,
            offset=offset,
            start=start,
            tol=10 if safe else TOLERANCE,
        )
        return replace(found, separated=False) if safe else found

    def _separation(self) -> str:
        """Name a smallest set of columns that separates the response."""
        X, needed = self.sort(self.X.T).T, list(range(len(self.names)))
        constant = np.ptp(X, axis=0) == 0
        size = len(needed)
        while size:  # dropping halves, then quarters and so on, takes few fits of a wide design
            size //= 2
            for chunk in np.array_split(needed[::-1], max(len(needed) // max(size, 1), 1)):
                rest = [j for j in needed if constant[j] or j not in chunk]
                if 0 < len(rest) < len(needed):
                    needed = (
                        rest if self._plain_fit(np.linalg.qr(X[:, rest])[0]).separated else needed
                    )
        names = [self.names[j] for j in needed if not constant[j]] or self.names
        fault = "is predicted perfectly" if self.family == "binomial" else "is always zero"
        return (
            f"Separation: {self.design.response!r} {fault} in rows that {listing(names)} can pick "
            "out, so a coefficient would be infinite. Merge rare levels, or drop the term or "
            "those rows."
        )

    def _check_terms(self) -> None:
        for a, b in combinations(self.terms, 2):
            one, two = a.grouping, b.grouping
            shared = set(a.names) & set(b.names)
            if shared and one.size == two.size and is_nested(one.codes, two.codes):
                raise InputError(
                    f"The model is not identified: the data cannot tell apart the random terms "
                    f"{a.label} and {b.label}, which have the same groups. Remove one of them."
                )
        y = self.design.y
        for term in self.terms if self.family == "binomial" else ():
            codes, name = term.grouping.codes, term.grouping.name
            successes, trials = (
                np.bincount(codes, y),
                np.bincount(codes, np.broadcast_to(self.trials, len(y))),
            )
            if trials.max() <= 1:
                raise InputError(
                    f"The model is not identified: each group of {name!r} has one two-class "
                    f"outcome, which says nothing about the variance of {term.label}. Remove it."
                )
            if "Intercept" in term.names and ((successes == 0) | (successes == trials)).all():
                raise InputError(
                    f"Separation: {self.design.response!r} never varies within a group of "
                    f"{name!r}, so the variance of {term.label} would be infinite. Keep one row "
                    "for each group, and remove the term."
                )


def _check_response(design: Design, family: str) -> None:
    y, name = design.y, design.response
    if family == "gamma" and y.min() <= 0:
        raise InputError(
            f"The response {name!r} must be positive for the gamma family, but "
            f"{np.count_nonzero(y <= 0):,} of its values are not, such as {y.min():g}."
        )
    if family in ("poisson", "negative_binomial"):
        check_counts(y, f"The response {name!r}")
    if design.trials is None and y.min() == y.max():
        raise InputError(
            f"The response {name!r} is constant, at {y[0]:g}: there is nothing to model."
        )
