"""The correlation of the points along one profile, by the mixed family's structures."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import special

from hdstat.mixed.correlation import AR1, ContinuousAR1, Correlation, Gaussian
from hdstat.profiles.fitting.gaussian import GaussianBand, factor_gaussian
from hdstat.profiles.fitting.lattice import COARSE, Point

# Beyond this range in grid steps, where lambda is 0.1, a Gaussian matrix is nearly singular.
_LONGEST_RANGE = math.sqrt(10)
_TITLES = {"independent": "independent", "ar1": "AR(1)", "gaussian": "Gaussian"}
KINDS = tuple(_TITLES)


class Factored(Protocol):
    """A correlation matrix L L', for any square root L."""

    logdet: float

    def whiten(self, v: np.ndarray) -> np.ndarray:
        """Multiply each row of `v` by the inverse of L."""


def grid_steps(position: np.ndarray) -> tuple[np.ndarray, float, bool]:
    """Return positions counted in typical steps, that step, and whether all steps are whole."""
    gaps = np.diff(position)
    typical = float(np.quantile(gaps, 0.5, method="lower"))
    whole = np.r_[0, np.cumsum(np.rint(gaps / typical))]
    step = float(np.ptp(position) / whole[-1])
    if np.diff(whole).min() > 0 and np.abs((position - position[0]) / step - whole).max() < 0.1:
        return whole, step, True
    return (position - position[0]) / typical, typical, False


class Covariance:
    """One kind of correlation on one grid.

    `theta` holds the parameters of the correlation structure, with any nugget on the logit scale.

    Attributes
    ----------
    kind : {"independent", "ar1", "gaussian"}
    nugget : bool
    step : float
        The grid step, in the positions' unit.
    bounds : ndarray
        A row of limits for each parameter.
    starts : list
        Values of `theta` to start a search from.
    """

    def __init__(self, kind: str, position: np.ndarray, nugget: bool = False) -> None:
        self.kind, self.nugget = kind, nugget
        self._steps, self.step, self._whole = grid_steps(position)
        self._structure: Correlation | None = None
        self._chain: Callable[[np.ndarray], Factored] | None = None
        shortest, longest = float(np.diff(self._steps).min()), float(self._steps[-1])
        ranges = np.log([0.4, 0.6, 1.0, 2.0, 4.0])[:, None]
        limits: list[tuple[float, float]] = []
        starts = np.empty((1, 0))
        if kind == "ar1" and self._whole:
            self._structure, limits, starts = AR1(), [(-7, 7)], np.array([[0.0], [0.5], [1.5]])
        elif kind == "ar1":
            self._structure = ContinuousAR1()
            limits = [(math.log(shortest / ContinuousAR1.reach), math.log(1e3 * longest))]
            starts = np.vstack([np.linspace(limits[0][0], -1.5, 6)[:, None], ranges])
        elif kind == "gaussian":
            self._structure, low = Gaussian(nugget=nugget), math.log(shortest / Gaussian.reach)
            if nugget:
                limits = [(low, math.log(4 * longest)), (-16, 10)]
                starts = np.array([[0, -2], [0.5, 1.5], [0.75, 0], [1.5, -5], [1.5, 2.5], [2.5, 0]])
            else:
                limits = [(low, self._longest_regular_range())]
                starts = np.vstack([np.linspace(low, -1.25, 4)[:, None], ranges])
        self.bounds = np.floor(np.reshape(limits, (-1, 2)) / COARSE) * COARSE
        starts = np.clip(np.rint(starts / COARSE) * COARSE, *self.bounds.T)
        self.starts: list[Point] = list(dict.fromkeys(map(tuple, starts.tolist())))

    @property
    def title(self) -> str:
        """The name in tables."""
        return _TITLES[self.kind] + " with nugget" * self.nugget

    @property
    def by_level(self) -> bool:
        """Whether each level has a point variance of its own."""
        return self.kind == "gaussian"

    def factor(self, theta: Point) -> Factored:
        """Factor the correlation matrix."""
        values = np.array(theta)
        values[1:] = special.expit(values[1:])
        if isinstance(self._structure, Gaussian):
            return factor_gaussian(self._structure, values, self._steps)
        if self._chain is None:
            from hdstat.mixed.engine.correlated.blocks import factoriser

            first = np.arange(len(self._steps)) == 0
            self._chain = factoriser(self._structure, first, self._steps, np.ones(len(first)))
        return self._chain(values)

    def needs_nugget(self, theta: Point, margin: float = 0.0) -> bool:
        """Tell whether a Gaussian log range is within `margin` of where the matrix is singular."""
        return self.by_level and not self.nugget and theta[0] + margin >= self.bounds[0, 1]

    def at_limit(self, theta: Point) -> bool:
        """Tell whether a parameter is on its bound."""
        return bool((np.array(theta)[:, None] == self.bounds).any())

    def describe(self, theta: Point) -> dict[str, float]:
        """Return rho or lambda per grid step, and the nugget."""
        if self.kind == "ar1":
            return {"rho": math.tanh(theta[0]) if self._whole else math.exp(-math.exp(-theta[0]))}
        values = [math.exp(-2 * value) for value in theta[:1]] + list(special.expit(theta[1:]))
        return dict(zip(("lambda", "nugget"), map(float, values), strict=False))

    def _longest_regular_range(self) -> float:
        """Return the log of the longest range at which the Gaussian matrix is well conditioned.

        That range is shorter if an uneven grid has closely spaced points.
        """
        limit = math.log(_LONGEST_RANGE)
        while not self._whole:
            try:
                if GaussianBand(Gaussian(), np.array([limit]), self._steps).least_pivot > 0.01:
                    break
            except np.linalg.LinAlgError:
                pass
            limit -= 0.25
        return limit
