"""Structures in which the correlation falls with the distance, in time or in space."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from hdstat.core.checks import check_flag, check_number
from hdstat.core.errors import InputError
from hdstat.mixed.structures.base import ChainCorrelation, DistanceCorrelation, Parameter, Timing


@dataclass(frozen=True, eq=False)
class RangedCorrelation(DistanceCorrelation):
    """The correlation ``(1 - nugget) * shape(d / range)`` at distance d, in time or in space.

    `theta` is the log of the range, then the nugget if there is one.

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`. Dates count in days.
    nugget : bool
        Whether to estimate a share of the variance that is independent between rows.
    coords : list of str, or matrix, optional
        Each row's place, instead of a `time`. Distances are Euclidean, so give all coordinates in
        one unit. With a nugget, several rows may share a place.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Milk")
    >>> formula = "protein ~ Diet + Time"
    >>> structure = hd.Exponential("Cow", time="Time", nugget=True)
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(2).to_dict()
    {'range': 5.07, 'nugget': 0.18}
    """

    nugget: bool = False
    coords: Any = None

    clock = "real"
    #: At this many ranges apart, the correlation is lost in rounding.
    reach: ClassVar[float]

    def __post_init__(self) -> None:
        check_flag("nugget", self.nugget)
        if self.coords is not None and self.time is not None:
            raise InputError(f"{type(self).__name__} takes time= or coords=, but not both.")

    def shape(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the correlation at `u` ranges apart, and minus `u` times its derivative."""
        raise NotImplementedError

    def at(self, theta: np.ndarray, distance: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:  # noqa: D102
        shape, slope = self.shape(distance * math.exp(-theta[0]))
        if not self.nugget:
            return shape, [slope]
        return (1 - theta[1]) * shape, [(1 - theta[1]) * slope, -shape]

    def starts(self, timing: Timing) -> list[list[float]]:  # noqa: D102
        low, high = math.log(max(timing.shortest, 0.25) * 0.7), math.log(timing.longest)
        ranges = np.linspace(low, high, min(7, 2 + round(high - low)))
        return [[value, 0.25][: 1 + self.nugget] for value in ranges]

    def bounds(self, timing: Timing) -> list[tuple[float, float]]:  # noqa: D102
        limits = math.log(timing.shortest / self.reach), math.log(timing.longest * 1e7)
        return [limits, (0.0, 1.0)][: 1 + self.nugget]

    def describe(self, theta: np.ndarray, timing: Timing) -> list[Parameter]:  # noqa: D102
        found = [Parameter("range", math.exp(theta[0]) * timing.unit, 0, math.inf)]
        return found + [Parameter("nugget", value, 0, 1) for value in theta[1:]]


class Exponential(RangedCorrelation, ChainCorrelation):
    """The correlation ``(1 - nugget) * exp(-d / range)`` at distance d, as nlme's corExp.

    Parameters
    ----------
    group, time, nugget, coords : optional
        As in `RangedCorrelation`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Ovary")
    >>> formula = "follicles ~ sin(2 * pi * Time) + (1 | Mare)"
    >>> structure = hd.Exponential("Mare", "Time")
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(3).to_dict()
    {'range': 0.097}
    """

    title, reach = "exponential", 36.0

    def shape(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # noqa: D102
        value = _decline(u)
        return value, u * value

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

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Milk")
    >>> formula = "protein ~ Diet + Time"
    >>> structure = hd.ContinuousAR1("Cow", "Time")
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(2).to_dict()
    {'phi': 0.68}
    """

    title = "continuous AR(1)"

    def describe(self, theta: np.ndarray, timing: Timing) -> list[Parameter]:  # noqa: D102
        span, *nugget = super().describe(theta, timing)
        return [Parameter("phi", math.exp(-1 / span.value), 0, 1), *nugget]


class Gaussian(RangedCorrelation):
    """The correlation ``(1 - nugget) * exp(-(d / range) ** 2)``, as nlme's corGaus.

    Parameters
    ----------
    group, time, nugget, coords : optional
        As in `RangedCorrelation`. Without a nugget, a range of more than a few spacings makes the
        correlation matrix singular.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Milk")
    >>> formula = "protein ~ Diet + Time"
    >>> structure = hd.Gaussian("Cow", "Time", nugget=True)
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(2).to_dict()
    {'range': 4.86, 'nugget': 0.31}
    """

    title, reach = "Gaussian", 6.0

    def starts(self, timing: Timing) -> list[list[float]]:  # noqa: D102
        # The cost is quadratic in the range, so long series start from short ranges only.
        longest = timing.longest if timing.most_rows <= 1000 else min(timing.longest, 10.0)
        return super().starts(replace(timing, longest=longest))

    def shape(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # noqa: D102
        value = _decline(square := u * u)
        return value, 2 * square * value


class RationalQuadratic(RangedCorrelation):
    """The correlation ``(1 - nugget) / (1 + (d / range) ** 2)``, as nlme's corRatio.

    Parameters
    ----------
    group, time, nugget, coords : optional
        As in `RangedCorrelation`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Milk")
    >>> formula = "protein ~ Diet + Time"
    >>> structure = hd.RationalQuadratic("Cow", "Time", nugget=True)
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(2).to_dict()
    {'range': 4.33, 'nugget': 0.28}
    """

    title, reach = "rational quadratic", 1e6

    def shape(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # noqa: D102
        value = 1 / (1 + u * u)
        return value, 2 * (u * value) ** 2


class _Compact(RangedCorrelation):
    """A correlation that is 0 beyond the range, which gives the likelihood many local maxima."""

    reach, compact = 1.0, True

    def starts(self, timing: Timing) -> list[list[float]]:
        low, high = math.log(max(timing.shortest, 0.5) * 1.25), math.log(timing.longest * 2.2)
        ranges = np.linspace(low, high, min(12, 2 + round(2 * (high - low))))
        return [[value, 0.25][: 1 + self.nugget] for value in ranges]


class Spherical(_Compact):
    """The correlation ``(1 - nugget) * (1 - 1.5 u + 0.5 u ** 3)``, as nlme's corSpher.

    Here u is the distance over the range, and beyond the range the correlation is 0.

    Parameters
    ----------
    group, time, nugget, coords : optional
        As in `RangedCorrelation`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy")
    >>> formula = "Reaction ~ Days"
    >>> structure = hd.Spherical("Subject", "Days")
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(2).to_dict()
    {'range': 8.34}
    """

    title = "spherical"

    def shape(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # noqa: D102
        u = np.minimum(u, 1.0)
        return (1 - u) ** 2 * (1 + u / 2), 1.5 * u * (1 - u * u)


class Linear(_Compact):
    """The correlation ``(1 - nugget) * (1 - d / range)``, and 0 beyond, as nlme's corLin.

    In two or more dimensions, some ranges give no valid correlation matrix and are passed over.

    Parameters
    ----------
    group, time, nugget, coords : optional
        As in `RangedCorrelation`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy")
    >>> formula = "Reaction ~ Days"
    >>> structure = hd.Linear("Subject", "Days")
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(2).to_dict()
    {'range': 6.57}
    """

    title, kinked = "linear", True

    def shape(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # noqa: D102
        return np.maximum(1 - u, 0.0), u * (u < 1)


@dataclass(frozen=True, eq=False)
class Matern(RangedCorrelation):
    r"""Matérn's correlation, of a given smoothness.

    .. math:: (1 - \text{nugget}) \frac{2^{1-\nu}}{\Gamma(\nu)} u^\nu K_\nu(u),
        \qquad u = d / \text{range}

    Parameters
    ----------
    group, time, nugget, coords : optional
        As in `RangedCorrelation`.
    nu : float
        The smoothness, from 0.1 to 10, which is not estimated. 0.5 gives `Exponential`, and large
        values approach `Gaussian`. 0.5, 1.5 and 2.5 are the fastest.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Milk")
    >>> formula = "protein ~ Diet + Time"
    >>> structure = hd.Matern("Cow", "Time", nugget=True, nu=2.5)
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(2).to_dict()
    {'range': 1.77, 'nugget': 0.29}
    """

    nu: float = 1.5

    reach = 60.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("nu", self.nu, 0.1, 10)

    @property
    def title(self) -> str:  # type: ignore[override]
        """The name with its smoothness."""
        return f"Matern({self.nu:g})"

    def starts(self, timing: Timing) -> list[list[float]]:  # noqa: D102
        shift = math.log(2 * self.nu) / 2  # a smoother field reaches further at the same range
        return [[first - shift, *rest] for first, *rest in super().starts(timing)]

    def shape(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # noqa: D102
        if self.nu == 0.5:
            return (fall := _decline(u)), u * fall
        if self.nu == 1.5:
            return (1 + u) * (fall := _decline(u)), u * u * fall
        if self.nu == 2.5:
            return (1 + u + u * u / 3) * (fall := _decline(u)), u * u * (1 + u) / 3 * fall
        # Bessel functions are slow, and every distance occurs at least twice.
        v, which = np.unique(np.clip(u, 1e-20, 100.0), return_inverse=True)
        factor = 2 ** (1 - self.nu) / special.gamma(self.nu) * v**self.nu * (v < 100)
        value, slope = factor * special.kv(self.nu, v), factor * v * special.kv(self.nu - 1, v)
        return np.where(u > 0, value[which], 1.0), slope[which]


def _decline(u: np.ndarray) -> np.ndarray:
    # Tiny values are set to zero: their products underflow, which slows BLAS a hundredfold.
    return np.exp(-np.minimum(u, 45.0)) * (u < 45)
