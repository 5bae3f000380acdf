"""The profiled deviance of a linear mixed model, its gradient and its average information.

The covariance of y is sigma2 V, with V = R + Z G Z', G = F F' and K the inverse of R. The
coefficients and sigma2 are profiled out. V is never formed: everything follows from K, series by
series, and from the sparse factor of A = I + F'Z'K Z F. docs/mixed-method.md derives the formulas.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from hdstat.core.checks import check_memory
from hdstat.core.columns import dense_codes
from hdstat.mixed import kernels
from hdstat.mixed.blocks import factoriser
from hdstat.mixed.cholesky import Cholesky, Pattern
from hdstat.mixed.correlation import ChainCorrelation, Correlation
from hdstat.mixed.parameters import Point, Space
from hdstat.mixed.residual import Residual
from hdstat.mixed.rows import Rows, is_nested

# A zero eigenvalue of G is replaced by this. It changes no sum, yet keeps F invertible, and so
# the gradient in G exact on the boundary.
_FLOOR = 1e-40


class System:
    """Rows, arranged for evaluation at any parameter value.

    Parameters
    ----------
    rows : Rows
    space : Space
    structure : Correlation or None
    dof : int
        The divisor of sigma2: n - p under REML, and n under ML.
    reml : bool
    also : ndarray of int, optional
        Further rows of levels, whose effects' covariances will be asked for.

    Attributes
    ----------
    cols : ndarray of int
        The column of the whole Z that each entry of ``rows.Z`` lies in.
    effects : list of slice
        Each term's columns in the whole Z, level by level.
    wide : ndarray
        ``rows.Z``, widened so that K can act on it column by column. Where a term's level
        changes within a series, the levels that meet there take separate columns.
    """

    def __init__(
        self,
        rows: Rows,
        space: Space,
        structure: Correlation | None,
        dof: int,
        reml: bool,
        also: np.ndarray | None = None,
    ) -> None:
        self.rows, self.space, self.dof, self.reml = rows, space, dof, reml
        self.structure = structure
        self.factorise = factoriser(structure, rows.first, rows.time, rows.share)
        self.weights = np.full(rows.W.shape[1], float(reml))
        self.weights[-1] = dof
        if not space.spans:
            return
        sizes = [
            (int(g.max()) + 1) * (s.stop - s.start)
            for g, s in zip(rows.groups.T, space.spans, strict=True)
        ]
        self.effects, size = [slice(0)] * len(sizes), 0
        for t in sorted(range(len(sizes)), key=lambda t: -sizes[t]):  # the largest fills in least
            self.effects[t], size = slice(size, size + sizes[t]), size + sizes[t]
        self.cols = self.columns(rows.groups)
        self.wide, reach, self.origin = self._widen()
        left = self.cols
        if also is not None:
            extra = self.columns(also)
            left, reach = np.vstack([left, extra]), np.vstack([reach, extra[:, self.origin]])
        self.pattern = Pattern(left, reach, size)
        self.effect_share = np.zeros(size)
        self.effect_share[self.cols] = rows.share[:, None]

    def columns(self, groups: np.ndarray) -> np.ndarray:
        """Return the columns of the whole Z that rows with these levels use."""
        cols = np.empty((len(groups), self.space.width), dtype=np.intp)
        for codes, span, effects in zip(groups.T, self.space.spans, self.effects, strict=True):
            width = span.stop - span.start
            cols[:, span] = (codes * width)[:, None] + np.arange(
                effects.start, effects.start + width
            )
        return cols

    def _widen(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | slice]:
        """Return `wide`, the columns of the whole Z that it reaches, and those of ``rows.Z``."""
        rows, structure = self.rows, self.structure
        self.slots = None
        series = rows.first.cumsum() - 1 if structure else None
        if series is None or all(is_nested(series, codes) for codes in rows.groups.T):
            return rows.Z, self.cols, slice(None)
        banded = isinstance(structure, ChainCorrelation) and not structure.level(np.zeros(2))
        values, reach, origin, slots = [], [], [], []
        for codes, span in zip(rows.groups.T, self.space.spans, strict=True):
            own, sources = _slots(series, codes, banded)
            for slot, source in enumerate(sources.T):
                values.append(rows.Z[:, span] * (own == slot)[:, None])
                reach.append(self.cols[source, span])
                origin += range(span.start, span.stop)
                slots += [len(values)] * (span.stop - span.start)
        self.slots = np.equal.outer(slots, slots)
        return np.hstack(values), np.hstack(reach), np.array(origin)


def _slots(series: np.ndarray, codes: np.ndarray, banded: bool) -> tuple[np.ndarray, np.ndarray]:
    """Deal a term's levels into slots, so that levels which K joins never share one.

    Returns each row's slot, and for each row and slot a row that has the level found there.
    """
    n, width = len(codes), codes.max() + 1
    cell, keys = dense_codes(series * width + codes)
    own = cell - np.searchsorted(keys // width, series)
    count, row = own.max() + 1, np.arange(n)
    if banded and count > 3:  # K joins only neighbours, so three slots can take turns
        own = np.cumsum(np.diff(codes, prepend=0) != 0) % 3
        sources = np.repeat(row[:, None], 3, axis=1)
        linked = np.flatnonzero(series[1:] == series[:-1])
        sources[linked, own[linked + 1]] = linked + 1
        sources[linked + 1, own[linked]] = linked
        return own, sources
    check_memory(
        12 * n * count,
        f"A random term with {count:,} levels inside one correlated series",
        "Use hd.AR1, or hd.Exponential without a nugget, or split the series.",
    )
    table = np.repeat(np.searchsorted(series, np.arange(series[-1] + 1))[:, None], count, axis=1)
    table[series, own] = row
    return own, table[series]


class Absorbed(NamedTuple):
    """Columns v, split into predicted random effects and residuals: v = Z F effects + rest."""

    effects: np.ndarray
    rest: np.ndarray
    solved: np.ndarray  # K rest, which is also the inverse of V times v

    def inner(self, other: Absorbed) -> np.ndarray:
        """Return v' inv(V) w as a sum of squares, in which a large G cancels no digits."""
        return self.rest.T @ other.solved + self.effects.T @ other.effects


class Evaluation:
    """The model at one parameter value.

    Attributes
    ----------
    deviance : float
        Minus twice the log-likelihood, with the coefficients and sigma2 at their best.
    rss : float
        The generalised residual sum of squares.
    mix : ndarray
        The upper-triangular matrix that makes the columns of W orthonormal under V.

    Raises
    ------
    numpy.linalg.LinAlgError
        Where V is not positive definite.
    """

    def __init__(self, system: System, point: Point) -> None:
        self.system, self.point = system, point
        rows, space = system.rows, system.space
        blocks = system.factorise(point.theta[space.correlation])
        self.residual = Residual(rows, point.theta[space.strata], blocks)
        logdet = self.residual.logdet
        if space.spans:
            self._sd = np.sqrt(np.maximum(point.values, _FLOOR))
            self.root = point.vectors * self._sd
            self._z = self._wide = rows.Z @ self.root
            if system.slots is not None:
                self._wide = system.wide @ (
                    self.root[system.origin][:, system.origin] * system.slots
                )
            self._kz = self.residual.solve(self._wide)
            self.factor = Cholesky(system.pattern, self._z, self._kz)
            logdet += system.effect_share @ np.log(self.factor.pivots)
        self._absorbed = self.absorb(rows.W)
        self._triangle, failed = lapack.dpotrf(self._absorbed.inner(self._absorbed))
        if failed:
            raise np.linalg.LinAlgError("the fixed effects' equations are not positive definite")
        diagonal = self._triangle.diagonal()
        self.rss = float(diagonal[-1]) ** 2
        self.deviance = float(
            logdet
            + 2 * system.weights @ np.log(diagonal)
            + system.dof * (1 + math.log(2 * math.pi / system.dof))
        )
        self.mix = lapack.dtrtri(self._triangle)[0]

    @property
    def coefficients(self) -> np.ndarray:
        """The generalised least-squares coefficients of W's last column on the others."""
        return -self.mix[:-1, -1] / self.mix[-1, -1]

    @property
    def cov(self) -> np.ndarray:
        """Their covariance, over sigma2."""
        return self.mix[:-1, :-1] @ self.mix[:-1, :-1].T

    def absorb(self, v: np.ndarray) -> Absorbed:
        """Predict the random effects in each column of `v`."""
        system, solved = self.system, self.residual.solve(v)
        if not system.space.spans:
            return Absorbed(v[:0], v, solved)
        effects, rest = np.zeros((system.pattern.size, v.shape[1])), v.copy()
        kernels.scatter(system.cols, self._z, solved, effects)
        self.factor.solve(effects)
        kernels.subtract(system.cols, self._z, effects, rest)
        return Absorbed(effects, rest, self.residual.solve(rest))

    @cached_property
    def normal(self) -> Absorbed:
        """The orthonormal columns ``W mix``, absorbed. The last is the residual, at length 1."""
        effects, rest, solved = self._absorbed
        mixed = rest @ self.mix
        return Absorbed(effects @ self.mix, mixed, mixed if solved is rest else solved @ self.mix)

    @cached_property
    def gradient(self) -> np.ndarray:
        """The deviance's derivatives in `theta`."""
        system, space, (effects, f, kf) = self.system, self.system.space, self.normal
        gradient = np.empty(space.size)
        if space.spans:
            leverage = np.empty(self._wide.shape)
            kernels.spread(system.pattern.where, self._z, self.factor.inverse(), leverage)
            leverage *= system.rows.share[:, None]
            slope = self._kz.T @ leverage  # F'Z' inv(V) Z F, summed over levels
            if system.slots is not None:
                fold = np.eye(space.width)[system.origin]
                slope = fold.T @ (slope * system.slots) @ fold
            weighted = effects * np.sqrt(system.weights)
            for span, columns in zip(space.spans, system.effects, strict=True):
                part = weighted[columns].reshape(-1, span.stop - span.start, weighted.shape[1])
                part = part.transpose(1, 0, 2).reshape(part.shape[1], -1)
                slope[span, span] -= part @ part.T
            back = self.point.vectors / self._sd
            gradient[: space.n_random] = (back @ slope @ back.T)[
                space.row, space.column
            ] * space.count
        if space.size > space.n_random:
            h, kh = f * system.weights, kf * system.weights
            if space.spans:
                f, kf = np.concatenate([self._wide, f], 1), np.concatenate([self._kz, kf], 1)
                h = np.concatenate([leverage, h], 1)
                kh = np.concatenate([self.residual.solve(leverage), kh], 1)
            gradient[space.n_random :] = self.residual.gradient(f, kf, h, kh)
        return gradient

    def variates(self, u: np.ndarray) -> np.ndarray:
        """Return the derivative of V in each parameter times the vector `u`, as columns."""
        system, space = self.system, self.system.space
        u, out = np.ascontiguousarray(u), np.empty((len(u), space.size))
        if space.spans:
            totals = np.zeros((system.pattern.size, 1))
            kernels.scatter(system.cols, system.rows.Z, u.reshape(-1, 1), totals)
            kernels.pair(system.cols, system.rows.Z, totals, space.row, space.column, out)
        if space.size > space.n_random:
            out[:, space.n_random :] = self.residual.variates(u)
        return out

    @cached_property
    def _working(self) -> tuple[np.ndarray, np.ndarray]:
        variates = self.absorb(self.variates(self.normal.solved[:, -1]))
        return variates.inner(variates), self.normal.inner(variates)

    @property
    def rss_slope(self) -> np.ndarray:
        """The derivatives of the log of `rss`."""
        return -self._working[1][-1]

    @cached_property
    def information(self) -> np.ndarray:
        """The mean of the observed and expected second derivatives of the deviance."""
        gram, along = self._working
        return self.system.dof * (gram - along.T @ along)
