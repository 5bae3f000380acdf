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

from hdstat.mixed.correlation import ChainCorrelation, Correlation
from hdstat.mixed.engine import sparse_kernels as kernels
from hdstat.mixed.engine.cholesky import Cholesky, Pattern
from hdstat.mixed.engine.correlated.blocks import factoriser
from hdstat.mixed.engine.crossing import widen
from hdstat.mixed.engine.parameters import Point, Space
from hdstat.mixed.engine.residual import Residual, function_logs
from hdstat.mixed.engine.rows import Rows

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
    steps : ndarray of int
        For each variable of ``rows.Z``, the start, stop and step of its columns in the whole Z.
    weights : ndarray
        How often each variable of W counts in the deviance's log-determinant.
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
        self.factorise = factoriser(structure, rows.first, rows.time, rows.share, rows.coords)
        self.weights = np.array([float(reml)] * (len(rows.W) - 1) + [dof])
        if not space.spans:
            return
        widths = [span.stop - span.start for span in space.spans]
        sizes = ((rows.groups.max(axis=1) + 1) * widths).tolist()
        self.steps, size = np.empty((space.width, 3), dtype=np.intp), 0
        for t in sorted(range(len(sizes)), key=lambda t: -sizes[t]):  # the largest fills in least
            self.steps[space.spans[t]] = [
                (size + a, size + sizes[t], widths[t]) for a in range(widths[t])
            ]
            size += sizes[t]
        # Rare levels go first: they join few others, so more of the factor stays sparse.
        self._ranks = [
            np.bincount(g).argsort(kind="stable").argsort() for g in rows.groups if len(sizes) > 1
        ]
        self.cols = left = self.columns(rows.groups)
        banded = isinstance(structure, ChainCorrelation) and not structure.level(np.zeros(2))
        banded &= rows.coords is None
        self.wide = widen(rows, left, space.spans, banded) if structure else None
        reach = self.wide.reach if self.wide else left
        if also is not None:
            extra = self.columns(also)
            left = np.hstack([left, extra])
            reach = np.hstack([reach, extra[self.wide.origin]]) if self.wide else left
        self.pattern = Pattern(left, reach, size)
        self.effect_share = np.zeros(size)
        self.effect_share[self.cols] = rows.share

    def columns(self, groups: np.ndarray) -> np.ndarray:
        """Return the columns of the whole Z that rows with these levels use."""
        if self._ranks:
            groups = np.array(
                [rank[codes] for rank, codes in zip(self._ranks, groups, strict=True)]
            )
        return groups.take(self.space.term, axis=0) * self.steps[:, 2:] + self.steps[:, :1]


class Absorbed(NamedTuple):
    """Variables v, split into predicted random effects and residuals: v = Z F effects + rest."""

    effects: np.ndarray
    rest: np.ndarray
    solved: np.ndarray  # K rest, which is also the inverse of V times v

    def inner(self, other: Absorbed) -> np.ndarray:
        """Return v' inv(V) w as a sum of squares, in which a large G cancels no digits."""
        return np.dot(self.rest, other.solved.T) + np.dot(self.effects, other.effects.T)


class Deviance:
    """The model at one parameter value.

    Attributes
    ----------
    deviance : float
        Minus twice the log-likelihood, with the coefficients and sigma2 at their best.
    rss : float
        The generalised residual sum of squares.
    mix : ndarray
        The upper-triangular matrix that makes the variables of W orthonormal under V.

    Raises
    ------
    numpy.linalg.LinAlgError
        Where V is not positive definite.
    """

    def __init__(self, system: System, point: Point) -> None:
        self.system, self.point = system, point
        rows, space = system.rows, system.space
        blocks = system.factorise(point.theta[space.correlation])
        own = point.theta[space.variance]
        logs = function_logs(rows, space.function, own) if space.function else None
        self.residual = Residual(rows, point.theta[space.strata], blocks, logs)
        logdet = self.residual.logdet
        if space.spans:
            self._sd = np.sqrt(np.maximum(point.values, _FLOOR))
            root = point.vectors * self._sd
            self._z = self._wide = root.T @ rows.Z
            if wide := system.wide:
                self._wide = (root[np.ix_(wide.origin, wide.origin)] * wide.together).T @ wide.Z
            self._kz = self.residual.solve(self._wide)
            self.factor = Cholesky(system.pattern, self._z, self._kz)
            logdet += np.dot(system.effect_share, np.log(self.factor.pivots))
        absorbed = self.absorb(rows.W)
        self._variables = absorbed, False  # and whether `normal` has made them orthonormal
        triangle, failed = lapack.dpotrf(absorbed.inner(absorbed))
        if failed:
            raise np.linalg.LinAlgError("the fixed effects' equations are not positive definite")
        diagonal = triangle.diagonal()
        self.rss = float(diagonal[-1]) ** 2
        self.deviance = float(
            logdet
            + 2 * np.dot(system.weights, np.log(diagonal))
            + system.dof * (1 + math.log(2 * math.pi / system.dof))
        )
        self.mix = lapack.dtrtri(triangle)[0]

    @property
    def coefficients(self) -> np.ndarray:
        """The generalised least-squares coefficients of W's last variable on the others."""
        return -self.mix[:-1, -1] / self.mix[-1, -1]

    def absorb(self, v: np.ndarray) -> Absorbed:
        """Predict the random effects in each variable of `v`."""
        system, solved = self.system, self.residual.solve(v)
        if not system.space.spans:
            return Absorbed(v[:, :0], v, solved)
        effects, rest = np.zeros((len(v), system.pattern.size)), v.copy()
        kernels.scatter(system.cols, self._z, solved, effects)
        self.factor.solve(effects)
        kernels.subtract(system.cols, self._z, effects, rest)
        return Absorbed(effects, rest, self.residual.solve(rest))

    def project(self, v: np.ndarray) -> Absorbed:
        """Return what both the random and the fixed effects leave of `v`; `solved` is then P v."""
        own = self.absorb(v)
        along = own.inner(self.normal)[:, :-1]
        return Absorbed(*(a - along @ b[:-1] for a, b in zip(own, self.normal, strict=True)))

    @property
    def normal(self) -> Absorbed:
        """The orthonormal variables ``W mix``, absorbed. The last is the residual, at length 1."""
        found, orthonormal = self._variables
        if not orthonormal:
            (effects, rest, solved), mix = found, self.mix.T
            mixed = mix @ rest
            found = Absorbed(mix @ effects, mixed, mixed if solved is rest else mix @ solved)
            # One assignment frees the old arrays, so no thread or Ctrl-C finds the swap half done.
            self._variables = found, True
        return found

    @cached_property
    def gradient(self) -> np.ndarray:
        """The deviance's derivatives in `theta`."""
        system, space, (effects, f, kf) = self.system, self.system.space, self.normal
        gradient, parts = np.empty(space.size), []
        if space.spans:
            leverage = np.zeros(self._wide.shape)  # Z F inv(A), in each row's own columns
            kernels.spread(system.pattern.where, self._z, self.factor.inverse(), leverage)
            leverage *= system.rows.share
            slope = np.dot(self._kz, leverage.T)  # F'Z' inv(V) Z F, summed over levels
            if system.wide:
                fold = np.eye(space.width)[system.wide.origin]
                slope = fold.T @ (slope * system.wide.together) @ fold
            kernels.remove_moments(
                effects, system.weights, space.row, space.column, system.steps, slope
            )
            back = self.point.vectors / self._sd
            gradient[: space.n_random] = space.gradient(np.dot(np.dot(back, slope), back.T))
        if space.size > space.n_random:
            parts.append((f, kf, f * system.weights[:, None], kf * system.weights[:, None]))
            if space.spans:
                parts.append((self._wide, self._kz, leverage, self.residual.solve(leverage)))
            gradient[space.n_random :] = self.residual.gradient(*parts)
        return gradient

    def variates(self, u: np.ndarray) -> np.ndarray:
        """Return the derivative of V in each parameter times the vector `u`."""
        system, space = self.system, self.system.space
        out = np.empty((space.size, len(u)))
        if space.spans:
            totals = np.zeros((1, system.pattern.size))
            kernels.scatter(system.cols, system.rows.Z, u[None], totals)
            kernels.pair(system.cols, system.rows.Z, totals[0], space.row, space.column, out)
        if space.size > space.n_random:
            out[space.n_random :] = self.residual.variates(u)
        return out

    @cached_property
    def information(self) -> np.ndarray:
        """The mean of the observed and expected second derivatives of the deviance."""
        variates = self.absorb(self.variates(self.normal.solved[-1]))
        along = self.normal.inner(variates)
        return self.system.dof * (variates.inner(variates) - np.dot(along.T, along))

    @cached_property
    def rss_slope(self) -> np.ndarray:
        """The derivatives of the log of `rss`."""
        return -np.dot(self.variates(self.normal.solved[-1]), self.normal.solved[-1])


def evaluate(system: System, theta: np.ndarray) -> Deviance | None:
    """Evaluate the model at the feasible point nearest to `theta`; None if V is singular there."""
    try:
        return Deviance(system, system.space.point(theta))
    except np.linalg.LinAlgError:
        return None
