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
from hdstat.mixed.engine.crossing import Widened, widen
from hdstat.mixed.engine.one_way.cells import LARGEST, Cells, Evaluations
from hdstat.mixed.engine.parameters import Point, Space
from hdstat.mixed.engine.residual import Residual, function_logs
from hdstat.mixed.engine.rows import Rows

# A zero eigenvalue of G is replaced by this. It is too small to change the deviance, but it keeps
# F invertible, which the gradient in G needs on the boundary.
_FLOOR = 1e-40
_COSTLY = 500  # columns in the factor's dense block, beyond which that block dominates the time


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
        Further combinations of levels, such as new rows', whose effects' covariances are needed.
    one_way : bool
        Whether to evaluate from the per-group summaries in `cells`. It requires `is_one_way`.

    Attributes
    ----------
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
        one_way: bool = False,
    ) -> None:
        self.rows, self.space, self.dof, self.reml = rows, space, dof, reml
        self.structure = structure
        self.factorise = factoriser(structure, rows.first, rows.time, rows.share, rows.coords)
        self.weights = np.array([float(reml)] * (len(rows.W) - 1) + [dof])
        self._also, self.one_way = also, one_way

    @cached_property
    def cells(self) -> Cells:
        """The rows reduced group by group, if the model `is_one_way`."""
        return Cells(self.rows, self.rows.W[-1:], self.space, self.weights)

    @cached_property
    def steps(self) -> np.ndarray:
        """For each variable of ``rows.Z``, the start, stop and step of its columns in all of Z."""
        spans = self.space.spans
        widths = [span.stop - span.start for span in spans]
        sizes = ((self.rows.groups.max(axis=1) + 1) * widths).tolist()
        steps, size = np.empty((self.space.width, 3), dtype=np.intp), 0
        for t in sorted(range(len(sizes)), key=lambda t: -sizes[t]):  # largest first: less fill-in
            steps[spans[t]] = [(size + a, size + sizes[t], widths[t]) for a in range(widths[t])]
            size += sizes[t]
        return steps

    @cached_property
    def _ranks(self) -> list[np.ndarray]:
        """Each level's rank by frequency. Eliminating rare levels first causes less fill-in."""
        groups = self.rows.groups
        return [np.bincount(g).argsort(kind="stable").argsort() for g in groups if len(groups) > 1]

    @cached_property
    def cols(self) -> np.ndarray:
        """The column of the whole Z that each entry of ``rows.Z`` lies in."""
        return self.columns(self.rows.groups)

    @cached_property
    def wide(self) -> Widened | None:
        """Z by slots, if a random term's level changes within a correlated series."""
        structure, rows = self.structure, self.rows
        banded = isinstance(structure, ChainCorrelation) and not structure.level(np.zeros(2))
        banded &= rows.coords is None
        return widen(rows, self.cols, self.space.spans, banded) if structure else None

    @cached_property
    def pattern(self) -> Pattern:
        """Where the factor of the random effects' equations has entries."""
        left, wide = self.cols, self.wide
        reach = wide.reach if wide else left
        if self._also is not None:
            extra = self.columns(self._also)
            left = np.hstack([left, extra])
            reach = np.hstack([reach, extra[wide.origin]]) if wide else left
        return Pattern(left, reach, int(self.steps[:, 1].max()))

    @cached_property
    def effect_share(self) -> np.ndarray:
        """How many of the data's random effects each column of the whole Z stands for."""
        share = np.zeros(self.pattern.size)
        share[self.cols] = self.rows.share
        return share

    @property
    def costly(self) -> bool:
        """Whether the factor of crossed terms has a dense part that outweighs all other work."""
        plain = 0 < self.space.n_random == self.space.size and not self.one_way
        return plain and self.pattern.order > _COSTLY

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


class _Scaled(NamedTuple):
    sd: np.ndarray  # the roots of G's eigenvalues
    z: np.ndarray  # Z F
    slots: np.ndarray  # the same by slots
    solved: np.ndarray  # K times that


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
        logdet = self.residual.logdet
        if system.space.spans:
            logdet += np.dot(system.effect_share, np.log(self.factor.pivots))
        absorbed = self._variables[0]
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

    @cached_property
    def residual(self) -> Residual:
        """The residual covariance R."""
        rows, space, theta = self.system.rows, self.system.space, self.point.theta
        blocks = self.system.factorise(theta[space.correlation])
        own = theta[space.variance]
        logs = function_logs(rows, space.function, own) if space.function else None
        return Residual(rows, theta[space.strata], blocks, logs)

    @cached_property
    def _scaled(self) -> _Scaled:
        sd = np.sqrt(np.maximum(self.point.values, _FLOOR))
        root = self.point.vectors * sd
        z = slots = root.T @ self.system.rows.Z
        if wide := self.system.wide:
            slots = (root[np.ix_(wide.origin, wide.origin)] * wide.together).T @ wide.Z
        return _Scaled(sd, z, slots, self.residual.solve(slots))

    @cached_property
    def factor(self) -> Cholesky:
        """The factor of A."""
        return Cholesky(self.system.pattern, self._scaled.z, self._scaled.solved)

    @cached_property
    def _variables(self) -> tuple[Absorbed, bool]:
        """The result of `absorb` for W, and whether `normal` has since made it orthonormal."""
        return self.absorb(self.system.rows.W), False

    def absorb(self, v: np.ndarray) -> Absorbed:
        """Predict the random effects in each variable of `v`."""
        system, solved = self.system, self.residual.solve(v)
        if not system.space.spans:
            return Absorbed(v[:, :0], v, solved)
        effects, rest = np.zeros((len(v), system.pattern.size)), v.copy()
        kernels.scatter(system.cols, self._scaled.z, solved, effects)
        self.factor.solve(effects)
        kernels.subtract(system.cols, self._scaled.z, effects, rest)
        return Absorbed(effects, rest, self.residual.solve(rest))

    def project(self, v: np.ndarray) -> Absorbed:
        """Remove the random and fixed effects from `v`. `solved` is then REML's projection P v."""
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
            leverage = np.zeros(self._scaled.slots.shape)  # Z F inv(A), in each row's own columns
            kernels.spread(system.pattern.where, self._scaled.z, self.factor.inverse(), leverage)
            leverage *= system.rows.share
            slope = np.dot(self._scaled.solved, leverage.T)  # F'Z' inv(V) Z F, summed over levels
            if system.wide:
                fold = np.eye(space.width)[system.wide.origin]
                slope = fold.T @ (slope * system.wide.together) @ fold
            kernels.remove_moments(
                effects, system.weights, space.row, space.column, system.steps, slope
            )
            back = self.point.vectors / self._scaled.sd
            gradient[: space.n_random] = space.gradient(np.dot(np.dot(back, slope), back.T))
        if space.size > space.n_random:
            parts.append((f, kf, f * system.weights[:, None], kf * system.weights[:, None]))
            if space.spans:
                parts.append(
                    (
                        self._scaled.slots,
                        self._scaled.solved,
                        leverage,
                        self.residual.solve(leverage),
                    )
                )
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


class OneWayDeviance(Deviance):
    """A `Deviance` that is read from the `Evaluations` of one response.

    Quantities for single rows, such as residuals, are computed only on request.

    Attributes
    ----------
    hessian, moments : ndarray
        The deviance's exact second derivatives, and ``Evaluations.moments``.
    """

    def __init__(self, system: System, point: Point, found: Evaluations) -> None:
        self.system, self.point = system, point
        self.deviance, self.mix = float(found.deviance[0]), found.mix[0]
        if not math.isfinite(self.deviance):
            raise np.linalg.LinAlgError("the fixed effects' equations are not positive definite")
        self.rss = float(self.mix[-1, -1]) ** -2
        self.gradient, self.moments = found.gradient[0], found.moments[0]
        self.hessian, self.information = found.curvatures[0, 1], found.curvatures[0, 2]
        self.rss_slope = -self.moments[:, -1, -1]


def evaluate(system: System, theta: np.ndarray) -> Deviance | None:
    """Evaluate the model at the feasible point nearest to `theta`; None if V is singular there."""
    point = system.space.point(theta)
    try:
        if not system.one_way or point.values.max() > LARGEST:
            return Deviance(system, point)
        found = Evaluations(system.cells)
        found.theta[0] = point.theta
        found.update(np.ones(1, dtype=bool))
        return OneWayDeviance(system, point, found)
    except np.linalg.LinAlgError:
        return None
