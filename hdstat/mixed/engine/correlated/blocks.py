"""A correlation matrix that is block diagonal by series, factored at one parameter value.

Each class has the methods of `Blocks`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from hdstat.core.data.labels import dense_codes
from hdstat.mixed.correlation import (
    ChainCorrelation,
    Correlation,
    DistanceCorrelation,
    StateCorrelation,
    TableCorrelation,
)
from hdstat.mixed.engine.correlated import series_kernels as kernels
from hdstat.mixed.engine.correlated.band_blocks import Band, Banded
from hdstat.mixed.engine.correlated.dense_blocks import Patterns, Smooth, Tabulated
from hdstat.mixed.engine.correlated.state_blocks import Filtered
from hdstat.mixed.engine.rows import Pairs

_LONG = 60  # rows; a shorter series gains nothing from a band


class Blocks(Protocol):
    """A factored correlation matrix C = L L'."""

    logdet: float

    def solve(self, v: np.ndarray) -> np.ndarray:
        """Return the inverse of C times `v`."""

    def multiply(self, v: np.ndarray) -> np.ndarray:
        """Return C times `v`."""

    def whiten(self, v: np.ndarray) -> np.ndarray:
        """Return the inverse of L times `v`."""

    def colour(self, v: np.ndarray) -> np.ndarray:
        """Return L times `v`."""

    def variates(self, u: np.ndarray) -> np.ndarray:
        """Return the derivative of C in each parameter times the vector `u`."""

    def gradient(self, pairs: Pairs) -> np.ndarray:
        """Return the gradient of `logdet` minus the sum of ``trace(left' C right)`` over pairs."""


def factoriser(
    structure: Correlation | None,
    first: np.ndarray,
    time: np.ndarray,
    share: np.ndarray,
    coords: np.ndarray | None = None,
) -> Callable[[np.ndarray], Blocks]:
    """Return a function that takes the correlation's parameters and gives its `Blocks`.

    `first` marks the first row of each series. The function raises `numpy.linalg.LinAlgError`
    where C is not positive definite.
    """
    if structure is None:
        return Identity
    if isinstance(structure, StateCorrelation):
        which, steps = dense_codes((np.diff(time, prepend=0) * ~first).astype(np.intp))
        return partial(Filtered, structure, steps, which, share)
    if isinstance(structure, ChainCorrelation) and coords is None:
        gaps = np.ones(len(time))
        np.subtract(time[1:], time[:-1], out=gaps[1:], where=~first[1:])
        if structure.clock == "steps":  # powers are slow, so compute each distinct one once
            which, steps = dense_codes(gaps.astype(np.intp))
            return partial(Chain, structure, steps, which, 1.0 - first, share)
        return partial(Chain, structure, gaps, slice(None), 1.0 - first, share)
    patterns = Patterns(structure, first, time, share, coords)
    if isinstance(structure, TableCorrelation):
        return partial(Tabulated, patterns, structure)
    assert isinstance(structure, DistanceCorrelation)
    if patterns.longest < _LONG or coords is not None:
        return partial(Smooth, patterns, structure)
    return partial(_cheaper, Band(structure, first, time, share), patterns)


def _cheaper(band: Band, patterns: Patterns, theta: np.ndarray) -> Blocks:
    widths = band.widths(theta)
    if band.cost(widths) < patterns.cost:
        return Banded(band, widths, theta)
    return Smooth(patterns, band.structure, theta)


class Identity:
    """Independent residuals."""

    logdet = 0.0

    def __init__(self, theta: np.ndarray) -> None:
        pass

    def solve(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return v

    multiply = whiten = colour = solve

    def variates(self, u: np.ndarray) -> np.ndarray:  # noqa: D102
        return np.empty((0, len(u)))

    def gradient(self, pairs: Pairs) -> np.ndarray:  # noqa: D102
        return np.empty(0)


class Chain:
    """`Blocks` by a scalar Kalman filter, which forms no matrix."""

    def __init__(
        self,
        structure: ChainCorrelation,
        gaps: np.ndarray,
        which: np.ndarray | slice,
        linked: np.ndarray,
        share: np.ndarray,
        theta: np.ndarray,
    ) -> None:
        decay, level = structure.decay(theta, gaps), structure.level(theta)
        self._decay = linked if decay is None else decay[0][which] * linked
        self._slope = linked if decay is None else decay[1][which] * linked
        self._level, level_slope = level or (1.0, 0.0)
        # The kernels give derivatives in the decay and in the level; keep those that are free.
        self._free = slice(decay is None, 1 + (level is not None))
        self._factors = np.array([self._level, level_slope])
        out = np.empty((4, len(linked)))
        kernels.chain_factor(self._decay, self._slope, float(self._level), out)
        self._precision, self._gain = out[0], out[1]
        if not (self._precision.min() > 0 and self._precision.max() < 1e14):
            raise np.linalg.LinAlgError("the residual correlation is not positive definite")
        self.logdet = -float(np.dot(share, np.log(self._precision)))
        self._logdet_gradient = np.dot(out[2:], share)
        self._logdet_gradient[1] *= level_slope

    def _filter(self, v: np.ndarray, inverse: bool = False) -> np.ndarray:
        out = np.empty(v.shape)
        kernels.chain_filter(self._decay, self._gain, v, inverse, out)
        return out

    def _sums(self, v: np.ndarray) -> np.ndarray:
        out = np.zeros((2, *v.shape))
        kernels.chain_sums(self._decay, self._slope, v, out)
        return out

    def solve(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        out = self._filter(v)
        kernels.chain_smooth(self._decay, self._gain, self._precision, out)
        return out

    def multiply(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return v + self._level * self._sums(v)[1]

    def whiten(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._filter(v) * np.sqrt(self._precision)

    def colour(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._filter(v / np.sqrt(self._precision), inverse=True)

    def variates(self, u: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._sums(u[None])[self._free, 0] * self._factors[self._free, None]

    def gradient(self, pairs: Pairs) -> np.ndarray:  # noqa: D102
        total = self._logdet_gradient
        for left, right in pairs:
            total = total - self._factors * kernels.chain_trace(
                self._decay, self._slope, left, right
            )
        return total[self._free]
