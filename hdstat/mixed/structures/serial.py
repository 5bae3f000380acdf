"""Structures that run along a series in whole steps, and compound symmetry."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hdstat.core.checks import check_count
from hdstat.core.errors import InputError
from hdstat.mixed.structures.base import ChainCorrelation, Parameter, StateCorrelation, Timing


class AR1(ChainCorrelation):
    """First-order autoregression: the correlation is ``phi ** abs(t - s)``, as nlme's corAR1.

    Times are whole numbers, or dates, which count in their calendar step, such as a month. A gap
    counts as several steps. `phi` may be negative.

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Ovary")
    >>> formula = "follicles ~ sin(2 * pi * Time) + (1 | Mare)"
    >>> structure = hd.AR1("Mare")
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(2).to_dict()
    {'phi': 0.62}
    """

    title, clock = "AR(1)", "steps"

    def starts(self, timing: Timing) -> list[list[float]]:  # noqa: D102
        start = math.atanh(0.3 ** (1 / timing.shortest))
        # With no adjacent times, phi = 0 is a stationary point that no step would cross.
        return [[start], [-start]] if timing.shortest > 1 and timing.unit % 2 else [[start]]

    def bounds(self, timing: Timing) -> list[tuple[float, float]]:  # noqa: D102
        return [(-10.0 if timing.unit % 2 else 0.0, 10.0)]

    def decay(self, theta: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # noqa: D102
        phi = math.tanh(theta[0])
        power = phi ** (gaps - 1)
        return power * phi, gaps * power * (1 - phi * phi)

    def describe(self, theta: np.ndarray, timing: Timing) -> list[Parameter]:  # noqa: D102
        phi = math.tanh(theta[0])
        return [Parameter("phi", math.copysign(abs(phi) ** (1 / timing.unit), phi), -1, 1)]


class CompoundSymmetry(ChainCorrelation):
    """One correlation `rho` between any two rows of a group, as nlme's corCompSymm.

    Unlike a random intercept, it allows a negative `rho`, down to -1 / (largest group - 1).

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`. Times only order the rows for the normalised residuals.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Orthodont")
    >>> formula = "distance ~ age * Sex"
    >>> structure = hd.CompoundSymmetry("Subject")
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(2).to_dict()
    {'rho': 0.63}
    """

    title, clock = "compound symmetry", "unused"

    def starts(self, timing: Timing) -> list[list[float]]:  # noqa: D102
        return [[0.3]]

    def bounds(self, timing: Timing) -> list[tuple[float, float]]:  # noqa: D102
        return [(-1 / (timing.most_rows - 1), 1.0)]

    def decay(self, theta: np.ndarray, gaps: np.ndarray) -> None:  # noqa: D102
        return None

    def level(self, theta: np.ndarray) -> tuple[float, float]:  # noqa: D102
        return theta[0], 1.0

    def describe(self, theta: np.ndarray, timing: Timing) -> list[Parameter]:  # noqa: D102
        return [Parameter("rho", theta[0], *self.bounds(timing)[0])]


@dataclass(frozen=True, eq=False)
class ARMA(StateCorrelation):
    r"""A stationary autoregression with a moving average, as nlme's corARMA.

    .. math:: e_t = \sum_{i=1}^p \phi_i e_{t-i} + a_t + \sum_{j=1}^q \theta_j a_{t-j}

    Times are as in `AR1`. One step is the longest that divides every gap, and a gap counts as
    several steps. The cost is linear in the length of a series.

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`.
    p, q : int
        The orders of the autoregression and of the moving average. Give at least one.

    Examples
    --------
    >>> import hdstat as hd
    >>> model = hd.MixedModel.from_formula(
    ...     "follicles ~ sin(2 * pi * Time) + (1 | Mare)",
    ...     hd.datasets.load("Ovary"),
    ...     correlation=hd.ARMA("Mare", p=1, q=1),
    ... )
    >>> model.fit().correlation_params.round(2).to_dict()
    {'phi1': 0.81, 'theta1': -0.28}
    """

    p: int = 0
    q: int = 0

    clock, rugged = "steps", True
    MAX_ORDER: ClassVar[int] = 15

    def __post_init__(self) -> None:
        if not 0 < max(check_count("p", self.p, 0), check_count("q", self.q, 0)) <= self.MAX_ORDER:
            raise InputError(
                f"ARMA needs an order p or q from 1 to {self.MAX_ORDER}, as in "
                f"hd.ARMA('g', 't', p=1, q=1), but it has p={self.p} and q={self.q}."
            )

    @property
    def title(self) -> str:  # type: ignore[override]
        """The name with its orders."""
        return f"ARMA({self.p}, {self.q})"

    def starts(self, timing: Timing) -> list[list[float]]:  # noqa: D102
        # Where the two polynomials share a root, as at zero, the parameters are not identified.
        firsts = [(-0.8, 0.3), (0.4, 0.2), (1.2, -0.5)] if self.p and self.q else [(0.3, 0.3)]
        rest = [0.05] * self.MAX_ORDER
        return [[ar, *rest][: self.p] + [ma, *rest][: self.q] for ar, ma in firsts]

    def bounds(self, timing: Timing) -> list[tuple[float, float]]:  # noqa: D102
        return [(-7.0, 7.0)] * (self.p + self.q)

    def _coefficients(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn partial correlations into stationary AR and invertible MA coefficients."""
        ar, ma = np.tanh(theta[:, : self.p]), -np.tanh(theta[:, self.p :])
        for weights in (ar, ma):
            for k in range(1, weights.shape[1]):  # the Durbin-Levinson recursion
                weights[:, :k] -= weights[:, k, None] * weights[:, :k][:, ::-1]
        return ar, -ma

    def state(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # noqa: D102
        (ar, ma), r = self._coefficients(theta), max(self.p, self.q + 1)
        T = np.tile(np.eye(r, k=1, dtype=theta.dtype), (len(theta), 1, 1))
        shock = np.tile(np.eye(1, r, dtype=theta.dtype), (len(theta), 1))
        T[:, : self.p, 0], shock[:, 1 : self.q + 1] = ar, ma
        # The state's covariance P solves P = T P T' + shock shock'.
        both = np.einsum("kab,kcd->kacbd", T, T).reshape(-1, r * r, r * r)
        noise = (shock[:, :, None] * shock[:, None]).reshape(-1, r * r, 1)
        P = np.linalg.solve(np.eye(r * r) - both, noise)
        return T, P[:, :r, 0] / P[:, 0]

    def describe(self, theta: np.ndarray, timing: Timing) -> list[Parameter]:  # noqa: D102
        return [
            Parameter(f"{name}{k}", value, -math.comb(len(row), k), math.comb(len(row), k))
            for name, (row,) in zip(("phi", "theta"), self._coefficients(theta[None]), strict=True)
            for k, value in enumerate(row, 1)
        ]
