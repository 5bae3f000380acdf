"""The slope's distribution: a mixture of normals, one for each set of shifts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special

from hdstat.profiles.fitting.segments import Cuts, as_rows


@dataclass(frozen=True)
class Mixture:
    """Sets of cuts, as rows of flags, each with its probability, slope and standard error."""

    sets: np.ndarray
    weights: np.ndarray
    slopes: np.ndarray
    errors: np.ndarray

    @classmethod
    def single(cls, cuts: Cuts, n_levels: int, slope: float, variance: float) -> Mixture:
        """Return the mixture that gives one set a probability of 1."""
        return cls(as_rows(cuts, n_levels), np.ones(1), np.array([slope]), np.sqrt([variance]))

    @cached_property
    def median(self) -> float:
        """The slope's median, which a distant second mode affects less than it does the mean."""
        return self.quantile(0.5) if len(self.slopes) > 1 else float(self.slopes[0])

    @cached_property
    def error(self) -> float:
        """The standard error that the 95% interval implies.

        The mixture's own variance would rest on a few remote sets that hardly identify the slope.
        """
        if len(self.slopes) == 1:
            return float(self.errors[0])
        return (self.quantile(0.975) - self.quantile(0.025)) / (2 * special.ndtri(0.975))

    @property
    def probabilities(self) -> np.ndarray:
        """The probability of each cut."""
        return np.minimum(self.weights @ self.sets, 1)

    def quantile(self, p: float) -> float:
        """Return the slope that is exceeded with probability 1 - `p`."""
        own = self.slopes + special.ndtri(p) * self.errors
        unit = float(self.errors.min())

        def excess(slope: float) -> float:
            return self.weights @ special.ndtr((slope - self.slopes) / self.errors) - p

        return optimize.brentq(excess, own.min() - unit, own.max() + unit, xtol=1e-10 * unit)
