"""The conditional modes of the random effects, by Newton's method on the engine's factor.

The predictor is eta = X beta + offset + Z F u, with u standard normal and G = F F'. With W the
losses' second derivatives, the curvature in u is A = I + F'Z'W Z F.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hdstat.mixed.engine import sparse_kernels as kernels
from hdstat.mixed.engine.cholesky import Cholesky
from hdstat.mixed.engine.likelihood import System
from hdstat.mixed.engine.parameters import Space
from hdstat.mixed.glm.densities import Density

_MOST_STEPS = 200


@dataclass(frozen=True, eq=False)
class Counts:
    """A model's data, sorted by the levels of the random term that has the most.

    Attributes
    ----------
    system : System
        Its ``rows.W`` holds the fixed effects' variables, orthogonal and of mean square 1.
    space : Space
        The parameters: G, then any dispersion, then the coefficients.
    y : ndarray
        The response; for the binomial, as a proportion.
    weights : ndarray or None
        The prior weights times any trials.
    constant : float
        The part of the negative log-likelihood that has no parameter.
    """

    system: System
    space: Space
    density: Density
    y: np.ndarray
    weights: np.ndarray | None
    offset: np.ndarray | float
    constant: float

    @cached_property
    def coefficients(self) -> slice:
        """Where the coefficients lie among the parameters."""
        return slice(self.space.n_random + len(self.density.bounds), None)

    @cached_property
    def blocks(self) -> list[tuple[slice, slice, int]]:
        """Each term's variables in Z, its place among all effects, and its width."""
        steps = self.system.steps.tolist() if self.space.spans else []
        return [(s, slice(*steps[s.start][:2]), s.stop - s.start) for s in self.space.spans]

    @cached_property
    def size(self) -> int:
        """The number of random effects."""
        return self.system.pattern.size if self.space.spans else 0

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The response's values, and each row's position among them."""
        return np.unique(self.y, return_inverse=True)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each group, if there is one grouping."""
        return np.flatnonzero(np.diff(self.system.rows.groups[0], prepend=-1))

    @cached_property
    def ceiling(self) -> float:
        """A log mean so high that it has no posterior mass, yet whose exponential is finite."""
        return math.log1p(self.y.max()) + 100

    def weigh(self, values: np.ndarray) -> np.ndarray:
        """Multiply each row by its weight."""
        return values if self.weights is None else values * self.weights

    def totals(self, z: np.ndarray, v: np.ndarray) -> np.ndarray:
        """Return Z'v for each variable of `v`."""
        out = np.zeros((len(v), self.size))
        if self.size:
            kernels.scatter(self.system.cols, z, v, out)
        return out

    def less(self, v: np.ndarray, z: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Return v - Z effects."""
        out = v.copy()
        if self.size:
            kernels.subtract(self.system.cols, z, effects, out)
        return out

    def turn(self, matrix: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Multiply each level's effects by its term's block of `matrix`."""
        out = np.empty(self.size)
        for span, place, q in self.blocks:
            out[place] = np.dot(effects[place].reshape(-1, q), matrix[span, span].T).ravel()
        return out


class Mode:
    """The most probable random effects at the parameters `x`, searched for from `u`.

    The search ends when a step would lower the deviance by less than `tolerance`.

    Attributes
    ----------
    found : tuple of ndarray
        The density's derivatives, without the weights.
    slope, w : ndarray
        The weighted first and second derivatives.
    value : float
        The weighted losses plus u'u / 2.
    pull, step : ndarray
        Minus the gradient of `value` in u, and the Newton step that was not taken.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the search fails, as it may at extreme parameter values.
    """

    def __init__(
        self, data: Counts, x: np.ndarray, root: np.ndarray, u: np.ndarray, tolerance: float
    ) -> None:
        self.data, self.x, self.root = data, x, root
        self.phi = float(x[data.space.n_random]) if data.density.bounds else 0.0
        self.z = z = np.dot(root.T, data.system.rows.Z)
        fixed = (np.dot(x[data.coefficients], data.system.rows.W) + data.offset)[None]
        best, step = math.inf, u  # if the start overflows, halving leads back to zero
        for _ in range(_MOST_STEPS):
            self.u, self.eta = u, data.less(fixed, z, -u[None])[0]
            self.found = loss, slope, w = data.density.derivatives(self.eta, data.y, self.phi)
            self.value = float(data.weigh(loss).sum() + np.dot(u, u) / 2)
            if not (math.isfinite(self.value) and self.value <= best + 1e-11 * (1 + abs(best))):
                step = step / 2
                u = u - step
                continue
            self.slope, self.w = data.weigh(slope), data.weigh(w)
            if data.size:
                self.factor = Cholesky(data.system.pattern, z, z * self.w)
            self.pull = -u - data.totals(z, self.slope[None])[0]
            self.step = step = self.solve(self.pull[None])[0]
            self.decrement = float(np.dot(self.pull, step))
            if self.decrement <= tolerance or self.decrement <= 1e-26 * self.w.sum():
                return
            best, u = self.value, u + step
        raise np.linalg.LinAlgError("the random effects' modes were not found")

    def solve(self, b: np.ndarray) -> np.ndarray:
        """Apply the inverse of A to each row of `b`."""
        b = b.copy()
        if self.data.size:
            self.factor.solve(b)
        return b

    def absorb(self, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the effects that would offset changes `v` in the predictor, and what is left."""
        effects = self.solve(self.data.totals(self.z, v * self.w))
        return effects, self.data.less(v, self.z, effects)

    @cached_property
    def scores(self) -> np.ndarray:
        """The log-likelihood's derivatives in the effects b = F u. At the mode, b = G scores."""
        return -self.data.totals(self.data.system.rows.Z, self.slope[None])[0]

    @cached_property
    def in_phi(self) -> list[np.ndarray]:
        """The derivatives in the dispersion of the weighted loss, `slope` and `w`."""
        found = self.data.density.in_phi(self.eta, self.data.y, self.phi)
        return [self.data.weigh(part) for part in found]

    def leverage(self) -> np.ndarray:
        """Return Z F inv(A), in each row's own columns."""
        out = np.zeros(self.z.shape)
        if self.data.size:
            kernels.spread(self.data.system.pattern.where, self.z, self.factor.inverse(), out)
        return out

    def guess(self, x: np.ndarray, root: np.ndarray) -> np.ndarray:
        """Predict the mode at other parameters, exactly to first order."""
        data, change = self.data, x - self.x
        if not data.size:
            return self.u
        rows, space = data.system.rows, data.space
        grown = data.turn(space.matrix(change), self.scores)
        moved = data.less(np.dot(change[data.coefficients], rows.W)[None], rows.Z, -grown[None])
        slope = self.w * moved
        if data.density.bounds:
            slope += change[space.n_random] * self.in_phi[1]
        back = self.solve(data.totals(self.z, slope)) - self.step
        b = data.turn(self.root, self.u - back[0]) + grown
        slope += self.w * data.less(np.zeros_like(slope), self.z, back)
        scores = self.scores - data.totals(rows.Z, slope)[0]
        # u equals both inv(F) b, which is stable for large G, and F' scores, which is stable for
        # small G. Take a weighted mean of the two.
        u, total = np.empty(data.size), self.w.sum()
        for span, place, q in data.blocks:
            own, information = root[span, span], total * q / (place.stop - place.start)
            spread = information * np.dot(own, own.T)
            blend = own / (1 + spread) if q == 1 else np.linalg.solve(np.eye(q) + spread, own)
            u[place] = np.dot(
                (information * b[place] + scores[place]).reshape(-1, q), blend
            ).ravel()
        return u
