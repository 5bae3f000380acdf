"""Correlation structures for the residuals within a series.

A structure derives from one of three bases, and says only what is its own:

- `ChainCorrelation`: correlations multiply along the series. Time and memory are linear.
- `DistanceCorrelation`: any function of the distance in time.
- `TableCorrelation`: each pair of times takes one of a list of free correlations.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from hdstat.core.checks import check_flag
from hdstat.core.errors import InputError


@dataclass(frozen=True)
class Timing:
    """What a structure may know about the times. Distances are counted in `unit`.

    Attributes
    ----------
    unit : float
        The typical spacing, in the user's units; for whole steps, their greatest common divisor.
    shortest, longest : float
        The least and the greatest distance within a series.
    most_rows : int
        The length of the longest series.
    labels : list
        The distinct times, for a structure that takes them as labels.
    """

    unit: float
    shortest: float
    longest: float
    most_rows: int
    labels: list[Any]


class Parameter(NamedTuple):
    """A parameter as it is reported, with the open interval that it lies in."""

    name: str
    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Correlation:
    """The base of all structures. `theta` below is the vector that the optimiser moves.

    Parameters
    ----------
    group : str or vector, optional
        The series: a column ``"a"``, or ``"a:b"`` for each combination of two. By default, the
        innermost random groups, or a single series if the model has none.
    time : str or vector, optional
        Each row's time. By default, its position among the complete rows of its series.
    """

    group: Any = None
    time: Any = None

    title: ClassVar[str]
    #: Whether times are whole "steps", any "real" numbers, mere "labels", or "unused".
    clock: ClassVar[Literal["steps", "real", "labels", "unused"]]

    def starts(self, timing: Timing) -> list[list[float]]:
        """Return values of `theta` to start from."""
        raise NotImplementedError

    def bounds(self, timing: Timing) -> list[tuple[float, float]]:
        """Return the limits of each entry of `theta`."""
        raise NotImplementedError

    def describe(self, theta: np.ndarray, timing: Timing) -> list[Parameter]:
        """Return one parameter for each entry of `theta`, in the user's units."""
        raise NotImplementedError


class ChainCorrelation(Correlation):
    """Two rows correlate as `level` times the product of the decays over the gaps between."""

    def decay(self, theta: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the decay over each gap and its derivative in ``theta[0]``; None for no decay."""
        raise NotImplementedError

    def level(self, theta: np.ndarray) -> tuple[float, float] | None:
        """Return the level and its derivative in ``theta[-1]``; None if it is fixed at 1."""
        return None


class DistanceCorrelation(Correlation):
    """Two rows correlate as a function of the distance between them."""

    def at(self, theta: np.ndarray, distance: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the correlation at positive distances, and its derivative in each of `theta`."""
        raise NotImplementedError


class TableCorrelation(Correlation):
    """Each pair of times takes one of a list of correlations.

    `theta` holds the arc tanh of partial correlations, any values of which give a valid matrix.
    """

    MAX_PARAMETERS: ClassVar[int] = 1000

    def names(self, timing: Timing) -> list[str]:
        """Name the correlations."""
        raise NotImplementedError

    def index(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        """Return the position, in 1 followed by the correlations, for two whole times."""
        raise NotImplementedError

    def from_partial(self, partial: np.ndarray) -> np.ndarray:
        """Turn each row of partial correlations, which may be complex, into correlations."""
        raise NotImplementedError

    def to_partial(self, root: np.ndarray) -> np.ndarray:
        """Return the partial correlations, given the Cholesky factor of the whole matrix."""
        raise NotImplementedError

    def table(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the correlations, and in rows their derivatives in each entry of `theta`."""
        # The imaginary part of a tiny complex step is the exact derivative.
        stepped = self.from_partial(np.tanh(theta + 1e-50j * np.eye(len(theta))))
        return stepped[0].real, stepped.imag * 1e50

    def _check_count(self, count: float) -> None:
        if count > self.MAX_PARAMETERS:
            raise InputError(
                f"{type(self).__name__} would have {count:,.0f} correlations; the limit is "
                f"{self.MAX_PARAMETERS:,}. Use visit numbers as the time, or hd.Exponential."
            )

    def starts(self, timing: Timing) -> list[list[float]]:  # noqa: D102
        return [[0.0] * len(self.names(timing))]

    def bounds(self, timing: Timing) -> list[tuple[float, float]]:  # noqa: D102
        return [(-8.0, 8.0)] * len(self.names(timing))

    def describe(self, theta: np.ndarray, timing: Timing) -> list[Parameter]:  # noqa: D102
        pairs = zip(self.names(timing), self.from_partial(np.tanh([theta]))[0], strict=True)
        return [Parameter(name, value, -1, 1) for name, value in pairs]


class AR1(ChainCorrelation):
    """First-order autoregression: the correlation is ``phi ** abs(t - s)``, as nlme's corAR1.

    Times are whole numbers, or dates, which count in their calendar step, such as a month. A gap
    counts as several steps. `phi` may be negative.

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`.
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
class _Ranged(Correlation):
    """`theta` is the log of a range, then the nugget if there is one."""

    nugget: bool = False

    clock = "real"
    #: At this many ranges apart, the correlation is lost in rounding.
    reach: ClassVar[float]

    def __post_init__(self) -> None:
        check_flag("nugget", self.nugget)

    def starts(self, timing: Timing) -> list[list[float]]:
        low, high = math.log(max(timing.shortest, 0.25) * 0.7), math.log(timing.longest)
        ranges = np.linspace(low, high, min(7, 2 + round(high - low)))
        return [[value, 0.25][: 1 + self.nugget] for value in ranges]

    def bounds(self, timing: Timing) -> list[tuple[float, float]]:
        limits = math.log(timing.shortest / self.reach), math.log(timing.longest * 1e7)
        return [limits, (0.0, 1.0)][: 1 + self.nugget]

    def describe(self, theta: np.ndarray, timing: Timing) -> list[Parameter]:
        found = [Parameter("range", math.exp(theta[0]) * timing.unit, 0, math.inf)]
        return found + [Parameter("nugget", value, 0, 1) for value in theta[1:]]


class Exponential(_Ranged, ChainCorrelation):
    """The correlation ``(1 - nugget) * exp(-d / range)`` at distance d, as nlme's corExp.

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`. Dates count in days.
    nugget : bool
        Whether to estimate a share of the variance that is independent between rows.
    """

    title, reach = "exponential", 36.0

    def decay(self, theta: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # noqa: D102
        scaled = gaps * math.exp(-theta[0])
        decay = np.exp(-scaled)
        return decay, scaled * decay

    def level(self, theta: np.ndarray) -> tuple[float, float] | None:  # noqa: D102
        return (1 - theta[1], -1.0) if self.nugget else None


class ContinuousAR1(Exponential):
    """The correlation ``phi ** d`` at any real distance d, as nlme's corCAR1.

    It is `Exponential` with ``phi = exp(-1 / range)``, per unit of time.

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`. Dates count in days.
    """

    title = "continuous AR(1)"

    def describe(self, theta: np.ndarray, timing: Timing) -> list[Parameter]:  # noqa: D102
        span, *nugget = super().describe(theta, timing)
        return [Parameter("phi", math.exp(-1 / span.value), 0, 1), *nugget]


class Gaussian(_Ranged, DistanceCorrelation):
    """The correlation ``(1 - nugget) * exp(-(d / range) ** 2)``, as nlme's corGaus.

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`. Dates count in days.
    nugget : bool
        Whether to estimate a share of the variance that is independent between rows. Without
        it, a range of more than a few spacings makes the correlation matrix singular.
    """

    title, reach = "Gaussian", 6.0

    def starts(self, timing: Timing) -> list[list[float]]:  # noqa: D102
        # The cost is quadratic in the range, so long series reach a long one only by search.
        longest = timing.longest if timing.most_rows <= 1000 else min(timing.longest, 10.0)
        return super().starts(replace(timing, longest=longest))

    def at(self, theta: np.ndarray, distance: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:  # noqa: D102
        scaled = (distance * math.exp(-theta[0])) ** 2
        # Exact zeros: products of tinier values underflow, which slows BLAS a hundredfold.
        shape = np.exp(-scaled, out=np.zeros_like(scaled), where=scaled < 45)
        value = (1 - theta[1]) * shape if self.nugget else shape
        return value, [2 * scaled * value, -shape][: len(theta)]


class Toeplitz(TableCorrelation):
    """One correlation for each lag, as mmrm's ``toep``. Times are as in `AR1`.

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`.
    """

    title, clock = "Toeplitz", "steps"
    MAX_PARAMETERS = 300

    def names(self, timing: Timing) -> list[str]:  # noqa: D102
        self._check_count(timing.longest)
        return [f"lag {lag * timing.unit:.0f}" for lag in range(1, round(timing.longest) + 1)]

    def index(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:  # noqa: D102
        return np.abs(s - t)

    def from_partial(self, partial: np.ndarray) -> np.ndarray:  # noqa: D102
        rho, weights, left = np.zeros_like(partial), np.zeros_like(partial), 1.0
        for k, value in enumerate(partial.T):  # the Durbin-Levinson recursion
            rho[:, k] = value * left + (weights[:, :k] * rho[:, :k][:, ::-1]).sum(axis=1)
            weights[:, :k] -= value[:, None] * weights[:, :k][:, ::-1]
            weights[:, k], left = value, left * (1 - value**2)
        return rho

    def to_partial(self, root: np.ndarray) -> np.ndarray:  # noqa: D102
        return -(np.linalg.inv(root)[:, 0] * root.diagonal())[1:]


class Unstructured(TableCorrelation):
    """A variance for each time and a correlation for each pair of times, as mmrm's ``us``.

    Times are matched by value, never by position, and may be labels such as ``"week 4"``.

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`. `time` is required unless all series are complete.
    """

    title, clock = "unstructured", "labels"

    def names(self, timing: Timing) -> list[str]:  # noqa: D102
        labels = timing.labels
        self._check_count(len(labels) * (len(labels) - 1) / 2)
        return [f"corr({s}, {t})" for i, t in enumerate(labels) for s in labels[:i]]

    def index(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:  # noqa: D102
        late, early = np.maximum(s, t), np.minimum(s, t)
        return np.where(s == t, 0, late * (late - 1) // 2 + early + 1)

    def from_partial(self, partial: np.ndarray) -> np.ndarray:  # noqa: D102
        size = (1 + math.isqrt(1 + 8 * partial.shape[1])) // 2
        below = np.tri(size, k=-1, dtype=bool)
        root = np.tile(np.eye(size, dtype=partial.dtype), (len(partial), 1, 1))
        root[:, below] = partial
        root[:, :, 1:] *= np.sqrt(1 - (root * below)[:, :, :-1] ** 2).cumprod(axis=2)
        return (root @ root.mT)[:, below]

    def to_partial(self, root: np.ndarray) -> np.ndarray:  # noqa: D102
        below = np.tri(len(root), k=-1, dtype=bool)
        return root[below] / np.sqrt((root**2)[:, ::-1].cumsum(axis=1)[:, ::-1][below])
