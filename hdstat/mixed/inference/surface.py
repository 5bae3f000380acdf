"""The deviance as a function of all covariance parameters, as the profile likelihood needs it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from hdstat.mixed.engine.likelihood import Deviance, evaluate
from hdstat.mixed.fitting.estimation import MixedEstimate
from hdstat.mixed.inference.components import Component, components


class Height(NamedTuple):
    """The deviance at a point, up to a constant, with its gradient.

    `information`, where a model can give it cheaply, returns a positive semidefinite
    approximation to the second derivatives.
    """

    deviance: float
    gradient: np.ndarray
    information: Callable[[], np.ndarray] | None = None


class Surface(Protocol):
    """A deviance over a working vector.

    The vector starts with the lower triangle, row by row, of each random term's covariance
    matrix, in a well-scaled basis. Any other parameters follow, each within its `bounds`.
    """

    #: The number of effects in each random term.
    widths: list[int]
    #: The limits of the parameters that follow the covariance matrices.
    bounds: list[tuple[float, float]]
    #: The vector at the estimate.
    optimum: np.ndarray

    def height(self, x: np.ndarray) -> Height | None:
        """Evaluate a feasible vector, singular matrices included; None if that fails."""

    def components(self, x: np.ndarray) -> list[Component]:
        """List the parameters that are reported, at a vector."""


class LinearSurface:
    """The `Surface` of a linear model. Its last parameter is log sigma2, less its estimate.

    The random effects' covariances are in units of the estimate of sigma2, and not of its
    current value as in the engine, so that each reported variance is linear in the vector.
    """

    def __init__(self, estimate: MixedEstimate) -> None:
        self.estimate, space = estimate.unrounded(), estimate.layout.space
        self.widths = [span.stop - span.start for span in space.spans]
        self._k = k = space.n_random
        far = np.where(np.arange(space.size) < k, 0.0, np.inf)
        low, high = (space.point(side).theta[k:].tolist() for side in (-far, far))
        # If sigma2 is estimated near zero, the random effects give the scale of the data.
        typical = math.log(estimate.theta[:k].max(initial=1.0))
        self.bounds = [*zip(low, high, strict=True), (typical - 40, typical + 40)]
        self.optimum = np.append(estimate.theta, 0.0)

    def _theta(self, x: np.ndarray) -> np.ndarray:
        theta = x[:-1].copy()
        theta[: self._k] *= math.exp(-x[-1])
        return theta

    def components(self, x: np.ndarray) -> list[Component]:
        """List the parameters that are reported, at a vector."""
        return components(self.estimate, self._theta(x), self.estimate.sigma2 * math.exp(x[-1]))

    def height(self, x: np.ndarray) -> Height | None:
        """Evaluate a feasible vector; None if the covariance of the response is singular."""
        best, theta = self.estimate.optimum.at, self._theta(x)
        at = best if np.array_equal(x, self.optimum) else evaluate(best.system, theta)
        if at is None:
            return None
        # The engine profiles sigma2 out. Its value there is `ratio` times the one in x.
        dof, excess = at.system.dof, math.log(at.rss / best.rss) - x[-1]
        ratio = math.exp(excess)
        slope = np.append(at.gradient + dof * (ratio - 1) * at.rss_slope, dof * (1 - ratio))
        chain = np.eye(len(x))
        chain[: self._k, : self._k] *= math.exp(-x[-1])
        chain[: self._k, -1] = -theta[: self._k]
        deviance = at.deviance - best.deviance + dof * (ratio - 1 - excess)
        return Height(deviance, slope @ chain, partial(_information, at, ratio, chain))


def _information(at: Deviance, ratio: float, chain: np.ndarray) -> np.ndarray:
    """Return the average information in the surface's vector, which ends in log sigma2."""
    edge = np.append(at.rss_slope, -1.0)
    matrix = at.system.dof * np.outer(edge, edge)
    matrix[:-1, :-1] += at.information
    return ratio * chain.T @ matrix @ chain
