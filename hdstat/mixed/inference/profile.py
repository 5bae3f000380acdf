"""Profile-likelihood intervals for any reported function of the covariance parameters.

Minimising the deviance plus a quadratic penalty on a parameter's distance from a target gives a
point of that parameter's profile, and the profile's slope there. Newton's method on the root of
the deviance then moves the target. No structure needs a parametrisation of its own.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hdstat.mixed.engine.newton_kernels import STRIDE, bounded_step, correct
from hdstat.mixed.engine.parameters import Point, Space
from hdstat.mixed.inference.surface import Height, Surface

_STIFFNESS = 15.0  # the penalty's curvature, as a multiple of the profile's
_MOST_STEPS = 200
_PATIENCE = 10  # steps outside the interval, after which the search returns to a point inside
_VAST = 20.0  # an interval that reaches this far on the log scale is reported as unbounded


class End(NamedTuple):
    """A point of a profile: the parameter's value, and the rise in deviance there."""

    value: float
    rise: float


class Profile:
    """The profiles of a surface's components.

    Attributes
    ----------
    components : list of Component
        At the estimate.
    """

    def __init__(self, surface: Surface) -> None:
        self.surface = surface
        self.space = Space(surface.widths, [1] * len(surface.widths), 1, surface.bounds)
        self.components = surface.components(surface.optimum)
        self._ends: dict[tuple[int, int, float], End] = {}
        # The variances of each correlation between random effects.
        self._pairs: dict[int, tuple[int, int]] = {}
        start = 0
        for q in surface.widths:
            self._pairs |= enumerate(combinations(range(start, start + q), 2), start + q)
            start += q * (q + 1) // 2

    def interval(self, j: int, root: float) -> tuple[float, float]:
        """Return where component `j` raises the deviance by the square of `root`."""
        # A correlation is arbitrary where either variance is zero.
        if any(self.end(i, -1, root).value == 0 for i in self._pairs.get(j, ())):
            return -1.0, 1.0
        return self.end(j, -1, root).value, self.end(j, 1, root).value

    def end(self, j: int, side: int, root: float) -> End:
        """Return one end of an interval, or the parameter's limit if that comes first."""
        if (j, side, root) not in self._ends:
            _, value, low, high = self.components[j].parameter
            limit, se = high if side > 0 else low, self._rough_errors[j]
            found = End(limit, 0.0)
            if 0 < se < math.inf and side * (limit - value) > 1e-7 * se:
                found = _Climb(self, j, _Scale(low, high, se / 2, side), se).run(root)
            self._ends[j, side, root] = found
        return self._ends[j, side, root]

    @cached_property
    def base(self) -> Height:
        """The deviance at the estimate."""
        found = self.surface.height(self.surface.optimum)
        assert found is not None
        return found

    @cached_property
    def hessian(self) -> np.ndarray:
        """A positive semidefinite estimate of the deviance's curvature at the estimate."""
        if self.base.information:
            return self.base.information()
        x = self.surface.optimum.copy()
        if not self.space.point(x).values.all():  # the steps must keep G positive semidefinite
            x[: self.space.n_random] += (
                2 * self._steps(x)[: self.space.n_random].max() * (self.space.on_diagonal)
            )
        steps = self._steps(x)
        centre, *moved = (self.surface.height(y) or self.base for y in (x, *(x + np.diag(steps))))
        matrix = np.array([m.gradient - centre.gradient for m in moved]) / steps[:, None]
        unit = np.sqrt(np.maximum(np.abs(matrix.diagonal()), 1e-200))
        values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / unit / unit[:, None])
        return (vectors * np.abs(values)) @ vectors.T * unit * unit[:, None]

    @cached_property
    def standard_errors(self) -> np.ndarray:
        """Each component's, by the delta method on `hessian`; NaN on a boundary."""
        value, low, high = np.array([c.parameter[1:] for c in self.components], dtype=float).T
        inside = np.minimum(value - low, high - value) > 1e-7 * self._rough_errors
        return np.where(inside, self._rough_errors, np.nan)

    @cached_property
    def _rough_errors(self) -> np.ndarray:
        unit = np.sqrt(np.maximum(self.hessian.diagonal(), 1e-200))
        matrix = self.hessian / unit / unit[:, None] + 1e-10 * np.eye(len(unit))
        slopes = self.jacobian / unit[:, None]
        with np.errstate(all="ignore"):  # an undefined correlation has NaN for its slopes
            return np.sqrt(2 * (slopes * np.linalg.solve(matrix, slopes)).sum(axis=0))

    @cached_property
    def jacobian(self) -> np.ndarray:
        """The components' derivatives at the estimate, with a row for each coordinate."""
        x = self.surface.optimum
        return self.slopes(x, self.values(x), np.arange(len(x)))

    @cached_property
    def support(self) -> np.ndarray:
        """Marks the entries of `jacobian` that are not zero everywhere."""
        x = self.surface.optimum
        nearby = x + 1000 * self._steps(x) * (1.5 + np.cos(np.arange(len(x))))
        values = self.values(nearby)
        slopes = self.slopes(nearby, values, np.arange(len(x)))
        change = np.abs(slopes * self._steps(x)[:, None])
        return (change > 1e-14 * np.abs(values)) | (change > 1e-4 * change.max(axis=0))

    @cached_property
    def middle(self) -> np.ndarray:
        """The middle of the bounds of each coordinate after the covariance matrices."""
        return np.clip(np.reshape(self.surface.bounds, (-1, 2)), -1e6, 1e6).mean(axis=1)

    def _steps(self, x: np.ndarray) -> np.ndarray:
        """Return a small step for each coordinate that stays within its bounds."""
        space, k = self.space, self.space.n_random
        sd = np.sqrt(x[:k][space.on_diagonal] + 0.01)
        others = np.where(x[k:] > self.middle, -1.0, 1.0)
        return 1e-6 * np.concatenate([sd[space.row] * sd[space.column], others])

    def values(self, x: np.ndarray) -> np.ndarray:
        """Return the components' values."""
        return np.array([c.parameter.value for c in self.surface.components(x)], dtype=float)

    def slopes(self, x: np.ndarray, values: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Return the derivatives of the components' `values` in the coordinates `among`."""
        steps = self._steps(x)
        found = np.zeros((len(x), len(values)))
        for i in among.tolist():
            moved = x.copy()
            moved[i] += steps[i]
            found[i] = (self.values(moved) - values) / steps[i]
        return found


@dataclass(frozen=True)
class _Scale:
    """A log or logit scale that rises towards `side`. `margin` keeps it finite at the limits."""

    low: float
    high: float
    margin: float
    side: int

    def __call__(self, value: float) -> tuple[float, float]:
        """Return the transformed value, and its derivative."""
        if math.isinf(self.low) and math.isinf(self.high):
            ratio = value / (1e3 * self.margin)
            return self.side * math.asinh(ratio), self.side / 1e3 / self.margin / math.hypot(
                1, ratio
            )
        level = slope = 0.0
        for limit, sign in ((self.low, 1), (self.high, -1)):
            if math.isfinite(limit):
                gap = max(sign * (value - limit), 0.0) + self.margin
                level, slope = level + sign * math.log(gap), slope + 1 / gap
        return self.side * level, self.side * slope

    def invert(self, level: float) -> float:
        """Return the value at a level."""
        level *= self.side
        low, high = self.low - self.margin, self.high + self.margin
        if math.isinf(low):
            value = (
                1e3 * self.margin * math.sinh(level)
                if math.isinf(high)
                else high - math.exp(-level)
            )
        else:
            value = low + (
                math.exp(level) if math.isinf(high) else (high - low) / (1 + math.exp(-level))
            )
        return min(max(value, self.low), self.high)


class _Climb:
    """The search for one end of one interval. A level is the parameter on its `_Scale`."""

    def __init__(self, profile: Profile, j: int, scale: _Scale, se: float) -> None:
        self.profile, self.j, self.scale, self.space = profile, j, scale, profile.space
        self.among = np.flatnonzero(profile.support[:, j])
        self.point: Point = self.space.point(profile.surface.optimum)
        self.height, self.hessian = profile.base, profile.hessian.copy()
        self.level, slope = scale(profile.components[j].parameter.value)
        self._slopes, self._travelled = profile.jacobian[:, j], 0.0
        self.normal = slope * self._slopes
        self.origin, self.unit = self.level, min(abs(slope) * se, 1.0)
        self.limit = scale.high if scale.side > 0 else scale.low
        self.top = scale(self.limit)[0] if math.isfinite(self.limit) else self.origin + _VAST
        self.target, self.weight = self.level, 1.0

    @property
    def rise(self) -> float:
        return self.height.deviance - self.profile.base.deviance

    def run(self, root: float) -> End:
        """Climb until the deviance has risen by the square of `root`."""
        below, above, wanted = self.origin, math.inf, min(self.origin + root * self.unit, self.top)
        self._aim(wanted, 2 * (wanted - self.origin) / self.unit**2)
        stalls, stuck, lost, inside = 0, False, 0, self._state()
        for count in range(_MOST_STEPS):
            lost = lost + 1 if self.rise > 1.1 * root**2 else 0
            if lost > _PATIENCE:  # a long step reached another local minimum: take a shorter one
                self.point, self.height, self.level, self.normal, self.hessian = inside
                self.hessian, wanted, lost = self.hessian.copy(), (below + wanted) / 2, 0
                self._travelled = math.inf
                self._aim(wanted, root / self.unit)
                stuck = not self._advance(*self._propose()[:2])
            move, promise, travelling = self._propose()
            if self.rise < root**2 and self.top - self.level < 2e-3 * self.unit:
                break
            # Where the quadratic model says that the penalised minimum is.
            step = move * (not stuck)
            level = self.level + self.normal @ step
            rise = self.rise + step @ (self.height.gradient + self.hessian @ step / 2)
            near = promise < min(0.3, max(0.002 * root**2, 0.2 * abs(root**2 - rise)))
            if not stuck and (travelling or not near or not count):
                stuck = not self._advance(move, promise)
                continue
            z, slope = math.sqrt(max(rise, 1e-12)), 2 * self.weight * (self.target - level)
            shift = 2 * z * (root - z) / slope if slope > 0 else math.inf
            if abs(root - z) < 0.01 * root and abs(shift) < 0.05 * (level - self.origin):
                return End(self.scale.invert(level + shift), root**2)
            inside = self._state() if z < root else inside
            stalls += z < root and level - below < 1e-3 * (wanted - below)
            below, above = (max(below, level), above) if z < root else (below, min(above, level))
            if stalls > 3 or above - below < 1e-4 * self.unit:
                break  # a bound of the working parameters is in the way
            self.unit = max(level - self.origin, 0.1 * self.unit) / max(z, 0.5)
            wanted = level + min(shift if z > 0.1 * root else math.inf, 2 * root * self.unit, 3.0)
            wanted = min(wanted if below < wanted < above else (below + above) / 2, self.top)
            self._aim(wanted, max(slope, 0.0) * min(root / z, 2.0))
            stuck = not self._advance(*self._propose()[:2])
        if math.isinf(above):
            return End(self.limit, min(max(self.rise, 0.0), root**2))
        return End(self.scale.invert(above), root**2)

    def _state(self) -> tuple[Point, Height, float, np.ndarray, np.ndarray]:
        return self.point, self.height, self.level, self.normal, self.hessian.copy()

    def _aim(self, level: float, slope: float) -> None:
        """Set the penalty whose minimum is at `level`, if the profile has this slope there."""
        self.weight = _STIFFNESS / self.unit**2
        self.target = level + slope / (2 * self.weight)

    def _propose(self) -> tuple[np.ndarray, float, bool]:
        """Return a Newton step, its predicted decrease, and whether `STRIDE` cut it short."""
        space, normal = self.space, self.normal
        gradient = self.height.gradient + 2 * self.weight * (self.level - self.target) * normal
        basis, limits = space.chart(self.point, gradient)
        hessian = basis.T @ (self.hessian + 2 * self.weight * normal * normal[:, None]) @ basis
        step, held = np.zeros(space.size), np.empty(space.size, dtype=bool)
        work = np.empty((space.size + 2, space.size))
        bounded_step(gradient @ basis, hessian, limits, space.anchor, work, held, step)
        move, k = basis @ step, space.n_random
        # At extreme values of a log parameter the deviance is flat, so a small predicted decrease
        # does not show convergence.
        useful = (move[k:] * (self.profile.middle - self.point.theta[k:]) > 0) | (
            move[k:] * normal[k:] * (self.target - self.level) > 1e-3 * self.unit**2
        )
        return move, -float(gradient @ move), bool((useful & (np.abs(move[k:]) >= STRIDE)).any())

    def _advance(self, move: np.ndarray, promise: float) -> bool:
        """Take as much of a step as lowers the penalised deviance; tell whether that helped."""
        profile, length = self.profile, 1.0
        before = self.height.deviance + self.weight * (self.level - self.target) ** 2
        for _ in range(12):
            point = self.space.point(self.point.theta + length * move)
            height = profile.surface.height(point.theta)
            if height is not None:
                values = profile.values(point.theta)
                level, slope = self.scale(values[self.j])
                after = height.deviance + self.weight * (level - self.target) ** 2
                if after <= before - 0.05 * length * promise + 1e-7:
                    # The parameter's gradient changes slowly, so it is reused over short steps.
                    step = point.theta - self.point.theta
                    self._travelled += math.sqrt(abs(step @ self.hessian @ step))
                    if self._travelled > 0.3 or len(self.among) <= 4:
                        self._slopes = profile.slopes(point.theta, values, self.among)[:, self.j]
                        self._travelled = 0.0
                    self._accept(point, height, level, slope * self._slopes)
                    # Where G is singular, steps along the boundary can become too short to help.
                    return length > 0.05 or before - after > 1e-3
            length *= 0.4
        return False

    def _accept(self, point: Point, height: Height, level: float, normal: np.ndarray) -> None:
        step, change = point.theta - self.point.theta, height.gradient - self.height.gradient
        seen, expected = step @ change, step @ self.hessian @ step
        if height.information and abs(seen - expected) > 0.5 + 0.1 * expected:
            self.hessian = height.information()
        else:  # apply BFGS to the Lagrangian, since the profiled parameter is nonlinear in theta
            pull = 2 * self.weight * (self.target - level)
            if abs(level - self.target) < self.unit:
                change = change - pull * (normal - self.normal)
            seen = step @ change
            if seen < 0.2 * expected:  # Powell's damping keeps the matrix positive definite
                share = 0.8 * expected / (expected - seen)
                change = share * change + (1 - share) * self.hessian @ step
            correct(self.hessian, np.array([[step, change]]), np.empty(len(step)))
        self.point, self.height, self.level, self.normal = point, height, level, normal
