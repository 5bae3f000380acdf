"""Check a mixed model's random terms and residual structure, and arrange its data for fitting."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from hdstat.core.data.columns import as_numbers, read_weights
from hdstat.core.data.labels import Factor, Grouping
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design, RandomDesign
from hdstat.core.linalg import independent_columns, triangle
from hdstat.mixed.correlation import Correlation, RangedCorrelation, TableCorrelation
from hdstat.mixed.engine.parameters import Space
from hdstat.mixed.engine.rows import Rows, is_nested
from hdstat.mixed.fitting.roles import POSITION, MixedRoles, innermost
from hdstat.mixed.fitting.series import Series, arrange_places, arrange_series, separate_arms
from hdstat.mixed.structures.tables import SeparateTables, VisitCorrelation
from hdstat.mixed.structures.variance import VarianceModel

_UNEQUAL = 1e4  # a ratio of the strata's variances beyond which W is orthonormalised with weights


class Term(NamedTuple):
    """Random effects with a full covariance matrix; ``(x || g)`` makes one for each column.

    Attributes
    ----------
    source, columns
        Which of the design's random terms it comes from, and which of its columns.
    basis : ndarray
        Z times this has orthogonal columns of mean square 1, which the engine works with.
    """

    grouping: Grouping
    names: list[str]
    source: int
    columns: slice
    basis: np.ndarray

    @property
    def label(self) -> str:
        """The term as a formula would show it."""
        slopes = [name for name in self.names if name != "Intercept"]
        intercept = "1" if len(slopes) < len(self.names) else "0"
        return f"({' + '.join([intercept, *slopes])} | {self.grouping.name})"


class Response(NamedTuple):
    """Rows whose W is orthonormal: the weighted ``[X y]`` is W times `triangle`.

    If the strata's variances are very unequal, W is orthonormal when weighted by rough estimates
    of their inverses.
    """

    rows: Rows
    triangle: np.ndarray
    inverse: np.ndarray


class Layout:
    """Everything about a mixed model that does not change from one fit to the next.

    Attributes
    ----------
    kept : ndarray of bool
        The fixed effects' columns that are not aliased.
    order : ndarray of int or None
        The design's rows in the engine's order, if that differs.
    strata, arms, function_levels : Grouping or None
        The levels with their own residual variance, correlations and variance function.
    stratum_rank : ndarray of int
        Maps the strata's codes to the engine's, and back.
    response : Response
    """

    def __init__(self, design: Design, structure: Correlation | None, roles: MixedRoles) -> None:
        structure = structure.inner if isinstance(structure, SeparateTables) else structure
        self.design, self.structure, self.roles = design, structure, roles
        n = len(design.y)
        self.weights = read_weights(design.sample.columns, roles.weights)
        self._root_weights = None if self.weights is None else np.sqrt(self.weights)
        self.terms: list[Term] = []
        parts = [part.encoder.fitted_matrix(design.sample) for part in design.random]
        for source, part in enumerate(design.random):
            self.terms += self._terms(source, part, parts[source])
        self.series_grouping: Grouping | None = None
        self.series = self._series()
        self.order = self.series.order if self.series else None
        self.arms = design.grouping(roles.arms) if roles.arms else None
        visits = self.series
        if self.arms and visits and isinstance(structure, VisitCorrelation):
            found = separate_arms(structure, visits, self.arms, self.series_grouping)
            self.structure, self.series = found
        timing = self.series and self.series.timing
        self._bounds = self.structure.bounds(timing) if self.structure and timing else []
        each = isinstance(structure, TableCorrelation) and structure.own_variances
        self.strata = self._strata(visits if each else None)
        self.function_levels = design.grouping(roles.levels) if roles.levels else None
        n_strata = self.strata.size if self.strata else 1
        self.space = self._space(None)

        levels = [term.grouping.codes for term in self.terms]
        groups = levels[0][None] if len(levels) == 1 else np.array(levels, np.intp).reshape(-1, n)
        first, time = self.series[1:3] if self.series else (np.ones(n, bool), np.zeros(n))
        Z = self._weighted(self.standard_z(parts, n))
        del parts  # lowers the peak of memory
        stratum = np.zeros(n, dtype=np.intp)
        share = np.ones(n) if self.series else np.broadcast_to(1.0, n)
        coords = self.series.coords if self.series else None
        self._rows = Rows(
            Z[:0], self.sort(Z), self.sort(groups), stratum, first, time, share, coords
        )
        self._balance: np.ndarray | None = None
        self.kept = np.ones(design.X.shape[1], dtype=bool)
        self.response = self.respond(design.y)
        self.stratum_rank = np.arange(n_strata)
        if self.strata:
            # Variances are fitted as ratios to one stratum's, so that one must not be near zero.
            codes = self.sort(self.strata.codes)
            squares = np.bincount(codes, self.response.rows.W[-1] ** 2) / np.bincount(codes)
            largest = int(squares.argmax())
            self.stratum_rank[[0, largest]] = largest, 0
            self._rows.stratum[:] = self.stratum_rank[codes]
            if squares.max() > _UNEQUAL * squares.min():  # or the normal equations lose digits
                ratios = np.maximum(squares / squares.max(), 1e-16)
                self._balance = ratios[self.strata.codes] ** -0.5
                self.response = self.respond(design.y)
        if roles.covariate:
            self._set_covariate(as_numbers(design.sample.columns[roles.covariate], roles.covariate))

    def _space(self, function: VarianceModel | None) -> Space:
        return Space(
            [len(term.names) for term in self.terms],
            [term.grouping.size for term in self.terms],
            self.strata.size if self.strata else 1,
            self._bounds,
            function,
        )

    def _set_covariate(self, values: np.ndarray) -> None:
        function, levels = self.roles.function, self.function_levels
        assert function
        name, kind = self.roles.covariate_name, type(function).__name__
        if not np.ptp(values) > 1e-10 * np.abs(values).max():
            raise InputError(f"{kind} needs a covariate that varies, but {name} is constant.")
        if not function.takes_zero and not values.all():
            raise InputError(
                f"{kind} gives no variance where {name} is zero, as in "
                f"{np.count_nonzero(values == 0):,} rows. Use hd.ConstPowerVariance or "
                "hd.ExpVariance."
            )
        if self.space.function is None:
            names = [f" {levels.name}[{label}]" for label in levels.labels] if levels else [""]
            self.space = self._space(VarianceModel(function, function.typical(values), names))
        covariate = self.sort(np.array([values, levels.codes if levels else 0 * values]))
        self._rows = replace(self._rows, covariate=covariate)
        rows = replace(self.response.rows, covariate=covariate)
        self.response = self.response._replace(rows=rows)

    def with_mean(self, fitted: np.ndarray) -> Layout:
        """Return the same model, with its variance function evaluated at a fitted mean."""
        other = copy.copy(self)
        other._set_covariate(fitted)  # noqa: SLF001 (a copy of this object)
        return other

    @property
    def plain(self) -> bool:
        """Whether the residuals are independent with one variance, so that lme4 could fit it."""
        return self.space.size == self.space.n_random and self.roles.function is None

    @property
    def X(self) -> np.ndarray:
        """The fixed effects' columns that are not aliased."""
        return self.design.X if self.kept.all() else self.design.X[:, self.kept]

    @property
    def names(self) -> list[str]:
        """The names of the columns of `X`."""
        return list(compress(self.design.names, self.kept))

    @property
    def aliased(self) -> list[str]:
        """The names of the design's other columns."""
        return list(compress(self.design.names, ~self.kept))

    @property
    def offset(self) -> np.ndarray | float:
        """Each row's offset, or 0 if the model has none."""
        return 0.0 if self.design.offset is None else self.design.offset

    def sort(self, values: np.ndarray) -> np.ndarray:
        """Put rows, on the last axis, in the engine's order."""
        return values if self.order is None else values.take(self.order, axis=-1)

    def unsort(self, values: np.ndarray) -> np.ndarray:
        """Put rows back in the design's order."""
        if self.order is None:
            return values
        out = np.empty_like(values)
        out[..., self.order] = values
        return out

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Undo the engine's order and weights on variables like the response."""
        values = self.unsort(values)
        return values if self._root_weights is None else values / self._root_weights

    def standard_z(self, parts: list[np.ndarray], n: int) -> np.ndarray:
        """Join the random terms' columns, for `n` fitted or new rows, in the engine's basis."""
        Z = np.empty((self.space.width, n))
        for term, span in zip(self.terms, self.space.spans, strict=True):
            np.dot(term.basis.T, parts[term.source].T[term.columns], out=Z[span])
        return Z

    def _weighted(self, matrix: np.ndarray) -> np.ndarray:
        return matrix if self._root_weights is None else matrix * self._root_weights

    def with_response(self, y: np.ndarray, name: str | None = None) -> Layout:
        """Return the same model for another response, which keeps the old `name` by default."""
        other, name = copy.copy(self), self.design.response if name is None else name
        other.design = replace(self.design, y=y, response=name)
        other.response = other.respond(y)
        return other

    def standardise(self, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Apply `respond` to all the responses in the rows of `Y`, in a model without strata.

        Returns the indices of the responses that are complete and not fitted exactly by X; and
        for each of those the last variable of W, and the last column of `Response.triangle`.
        """
        basis, rest = self.response.rows.W[:-1], self.sort(self._weighted(Y - self.offset))
        column = np.zeros((len(Y), len(basis) + 1))
        for _ in range(2):  # the second pass removes what rounding left
            along = rest @ basis.T
            rest -= along @ basis
            column[:, :-1] += along
        column[:, -1] = np.sqrt(np.vecdot(rest, rest))
        rows = np.flatnonzero(column[:, -1] > 1e-9 * np.abs(column).max(axis=1))
        return rows, rest[rows] / column[rows, -1:], column[rows]

    def respond(self, y: np.ndarray) -> Response:
        """Return the engine's rows for a response. The first call finds the aliased columns."""
        X = self.X
        n, p = X.shape
        both = self._weighted(np.vstack([X.T, y - self.offset]))
        r = triangle(both.T if self._balance is None else (both * self._balance).T)
        if self._balance is None and not (keep := independent_columns(r[:p, :p])).all():
            self.kept[self.kept] = keep
            return self.respond(y)
        if n <= p:
            raise InputError(
                f"The {n:,} complete rows are too few for {len(self.kept):,} fixed effects and "
                "a variance. Use fewer terms."
            )
        if not abs(r[p, p]) > 1e-13 * np.abs(r[:, p]).max():
            raise InputError(
                f"The response {self.design.response!r} is constant, or the fixed effects "
                "reproduce it exactly, so there is no variance to model."
            )
        inverse = lapack.dtrtri(r)[0]
        W = blas.dtrmm(1.0, inverse, both.T, side=1, overwrite_b=1).T
        return Response(replace(self._rows, W=self.sort(W)), r, inverse)

    def _terms(self, source: int, part: RandomDesign, Z: np.ndarray) -> Iterator[Term]:
        grouping, (n, q) = part.grouping, Z.shape
        if grouping.size < 2:
            raise InputError(
                f"The grouping {grouping.name!r} has only one group, {grouping.labels[0]!s}. A "
                "random effect needs at least two: remove the term."
            )
        for columns in [slice(0, q)] if part.correlated else [slice(j, j + 1) for j in range(q)]:
            r, names = triangle(self._weighted(Z.T[columns]).T), part.names[columns]
            keep = independent_columns(r)
            if not keep.all():
                raise InputError(
                    f"The random slope {names[keep.argmin()]!r} for {grouping.name!r} is zero, "
                    "or collinear with the others in its term. Remove it."
                )
            r *= np.sign(r.diagonal())[:, None] / np.sqrt(n)
            yield Term(grouping, names, source, columns, lapack.dtrtri(r)[0])

    def by_grouping(self) -> dict[str, tuple[list[int], list[str]]]:
        """Return, for each grouping, the positions of its terms and the names of their columns."""
        found: dict[str, tuple[list[int], list[str]]] = {}
        for t, term in enumerate(self.terms):
            chosen, names = found.setdefault(term.grouping.name, ([], []))
            chosen.append(t)
            names.extend(term.names)
        return found

    def innermost(self) -> Grouping | None:
        """Return the random grouping that lies within all the others, if there is one."""
        return innermost([term.grouping for term in self.terms])

    def _series(self) -> Series | None:
        structure, roles, sample = self.structure, self.roles, self.design.sample
        if structure is None:
            return None
        self.series_grouping = (
            self.design.grouping(roles.series) if roles.series else self.innermost()
        )
        if self.series_grouping is None and self.terms:
            raise InputError(
                f"The random terms are crossed, so {type(structure).__name__} needs group= to "
                "say which rows form a series."
            )
        if isinstance(structure, RangedCorrelation) and roles.coords:
            places = {name: as_numbers(sample.columns[name], name) for name in roles.coords}
            return arrange_places(structure, self.series_grouping, places)
        source = sample.labels if structure.clock in ("labels", "unused") else sample.columns
        column = source.get(POSITION, source[roles.time] if roles.time else None)
        return arrange_series(
            structure,
            self.series_grouping,
            column,
            roles.time or "",
            len(sample),
            dict(sample.clocks),
        )

    def _strata(self, visits: Series | None) -> Grouping | None:
        """Find the strata of `variance_by`, within each arm and each of some `visits`."""
        parts = {name: self.design.sample.labels[name] for name in self.roles.strata}
        if visits:
            visit = Factor(self.unsort(visits.time).astype(np.intp), visits.timing.labels)
            given = Grouping(parts).codes if parts else None
            if given is None or is_nested(visit.codes, given) > is_nested(given, visit.codes):
                parts = {self.roles.time or "position": visit}
            elif not is_nested(given, visit.codes):
                parts[self.roles.time or "position"] = visit
        if self.arms and not (parts and is_nested(Grouping(parts).codes, self.arms.codes)):
            parts = self.arms.parts | parts
        if not parts:
            return None
        strata = Grouping(parts)
        lone = np.flatnonzero(np.bincount(strata.codes) < 2)
        if len(lone):
            raise InputError(
                f"A residual variance for each {strata.name!r} needs at least two rows in each, "
                f"but {listing(strata.labels[lone].tolist(), 3)} has one. Merge or drop them."
            )
        return strata
