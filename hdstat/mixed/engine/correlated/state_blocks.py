"""`blocks.Blocks` by a Kalman filter with a small vector as its state."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from hdstat.mixed.correlation import StateCorrelation
from hdstat.mixed.engine.correlated import state_kernels as kernels
from hdstat.mixed.engine.rows import Pairs
from hdstat.mixed.structures.base import powers

_STEP = 1e-30  # for complex-step differentiation, which is exact to rounding


class Filtered:
    """A `StateCorrelation`, for rows that lie ``steps[which]`` after the one before.

    A step of 0 starts a series.
    """

    def __init__(
        self,
        structure: StateCorrelation,
        steps: np.ndarray,
        which: np.ndarray,
        share: np.ndarray,
        theta: np.ndarray,
    ) -> None:
        T, g = structure.state(theta + 1j * _STEP * np.eye(len(theta)))
        A = powers(T, steps) * (steps > 0)[:, None, None, None]
        self._stepped = list(zip(A.swapaxes(0, 1).copy(), g.copy(), strict=True))
        self._which, self._share = which, share
        self._first = self._factor(0)
        self._A, self._gain = A[:, 0].real.copy(), self._first[:, :-1].real.copy()
        self._variance = self._first[:, -1].real
        if not self._variance.min() > 1e-12:
            raise np.linalg.LinAlgError("the residual correlation is singular to rounding")
        self.logdet = float(share @ np.log(self._variance))

    def _factor(self, j: int) -> np.ndarray:
        A, g = self._stepped[j]
        out = np.empty((len(self._which), len(g) + 1), complex)
        kernels.state_factor(A, g, self._which, np.zeros((2, len(g), len(g)), complex), out)
        return out

    def _sweep(
        self, A: np.ndarray, gain: np.ndarray, feedback: float, v: np.ndarray, back: bool = False
    ) -> np.ndarray:
        out, states = np.zeros(v.shape[::-1]), np.zeros((2, gain.shape[1], len(v)))
        sweep = kernels.state_sweep_back if back else kernels.state_sweep
        sweep(A, self._which, gain, feedback, np.ascontiguousarray(v.T), states, out)
        return out.T

    def _innovations(self, v: np.ndarray, back: bool = False) -> np.ndarray:
        return np.subtract(v, self._sweep(self._A, self._gain, 1.0, v, back), order="C")

    def _values(self, v: np.ndarray, back: bool = False) -> np.ndarray:
        return np.add(v, self._sweep(self._A, self._gain, 0.0, v, back), order="C")

    def solve(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._innovations(self._innovations(v) / self._variance, back=True)

    def multiply(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._values(self._values(v, back=True) * self._variance)

    def whiten(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._innovations(v) / np.sqrt(self._variance)

    def colour(self, v: np.ndarray) -> np.ndarray:  # noqa: D102
        return self._values(v * np.sqrt(self._variance))

    @cached_property
    def _doubled(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each parameter, A and g of an augmented state: its derivative, then its value."""
        found = []
        for A, g in self._stepped:
            r = len(g)
            both = np.zeros((len(A), 2 * r, 2 * r))
            both[:, :r, :r] = both[:, r:, r:] = A.real
            both[:, :r, r:] = A.imag / _STEP
            found.append((both, np.concatenate([g.imag / _STEP, g.real])))
        return found

    def _slope(self, j: int, v: np.ndarray) -> np.ndarray:
        """Return the derivative of C in one parameter times `v`."""
        A, g = self._doubled[j]
        gain = np.tile(g, (len(self._which), 1))
        return self._sweep(A, gain, 0.0, v) + self._sweep(A, gain, 0.0, v, back=True)

    def variates(self, u: np.ndarray) -> np.ndarray:  # noqa: D102
        return np.array([self._slope(j, u[None])[0] for j in range(len(self._stepped))])

    def gradient(self, pairs: Pairs) -> np.ndarray:  # noqa: D102
        left, right = (np.asfortranarray(np.vstack(side)) for side in zip(*pairs, strict=True))
        total = np.empty(len(self._stepped))
        for j in range(len(total)):
            variance = (self._factor(j) if j else self._first)[:, -1]
            total[j] = self._share @ (variance.imag / variance.real) / _STEP
            total[j] -= np.vdot(left.T, self._slope(j, right).T)
        return total
