"""Variance functions: the residual standard deviation as a function of a covariate or the mean."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hdstat.mixed.structures.base import Parameter


@dataclass(frozen=True, eq=False)
class VarianceFunction:
    """The base of the variance functions, which multiply the residual standard deviation.

    `theta` below holds the parameters of one stratum, as the optimiser moves them. `unit` is the
    covariate's `typical` size, by which they can be made free of its scale.

    Parameters
    ----------
    covariate : str or vector, optional
        By default the fitted mean, with the predicted random effects.
    by : str or vector, optional
        Labels, as ``"a"`` or ``"a:b"``, whose every level has its own parameters. The levels share
        one scale, unless the model's `variance_by` names them too.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Orthodont")
    >>> formula = "distance ~ age * Sex + (1 | Subject)"
    >>> function = hd.ExpVariance("age", by="Sex")
    >>> result = hd.MixedModel.from_formula(formula, data, variance=function).fit()
    >>> result.variance_params.round(2).to_dict()
    {'rate Sex[Female]': -0.1, 'rate Sex[Male]': -0.03}
    """

    covariate: Any = None
    by: Any = None

    title: ClassVar[str]
    #: Values of `theta` to start from, and the limits of each entry.
    starts: ClassVar[list[list[float]]] = [[0.0]]
    bounds: ClassVar[list[tuple[float, float]]] = [(-50.0, 50.0)]
    #: Whether the covariate may be zero.
    takes_zero: ClassVar[bool] = True

    def typical(self, v: np.ndarray) -> float:
        """Return the `unit` for a covariate that is not constant."""
        return math.exp(np.log(np.abs(v[v != 0])).mean())

    def log_sd(self, theta: np.ndarray, v: np.ndarray, unit: float) -> list[np.ndarray]:
        """Return the log of the factor at `v`, then its derivative in each entry of `theta`.

        Each entry of `theta` is a vector like `v`.
        """
        raise NotImplementedError

    def describe(self, theta: np.ndarray, unit: float) -> list[Parameter]:
        """Return one parameter for each entry of `theta`, in the user's units."""
        raise NotImplementedError


class PowerVariance(VarianceFunction):
    """The standard deviation ``sigma * abs(v) ** power``, as nlme's varPower.

    A power of 1 on the fitted mean is a constant coefficient of variation.

    Parameters
    ----------
    covariate, by : str or vector, optional
        As in `VarianceFunction`. The covariate v must not be zero.

    Examples
    --------
    >>> import hdstat as hd
    >>> model = hd.MixedModel.from_formula(
    ...     "Reaction ~ Days + (Days | Subject)",
    ...     hd.datasets.load("sleepstudy"),
    ...     variance=hd.PowerVariance(),
    ... )
    >>> model.fit().variance_params.round(1).to_dict()
    {'power': 2.6}
    """

    title, takes_zero = "a power", False

    def log_sd(self, theta: np.ndarray, v: np.ndarray, unit: float) -> list[np.ndarray]:  # noqa: D102
        logs = np.log(np.abs(v))
        return [theta[0] * logs, logs]

    def describe(self, theta: np.ndarray, unit: float) -> list[Parameter]:  # noqa: D102
        return [Parameter("power", theta[0], -math.inf, math.inf)]


class ExpVariance(VarianceFunction):
    """The standard deviation ``sigma * exp(rate * v)``, as nlme's varExp.

    Parameters
    ----------
    covariate, by : str or vector, optional
        As in `VarianceFunction`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy")
    >>> formula = "Reaction ~ Days + (Days | Subject)"
    >>> function = hd.ExpVariance("Days")
    >>> result = hd.MixedModel.from_formula(formula, data, variance=function).fit()
    >>> result.variance_params.round(2).to_dict()
    {'rate': 0.09}
    """

    title = "an exponential"

    def typical(self, v: np.ndarray) -> float:  # noqa: D102
        return float(v.std())

    def log_sd(self, theta: np.ndarray, v: np.ndarray, unit: float) -> list[np.ndarray]:  # noqa: D102
        return [theta[0] * v / unit, v / unit]

    def describe(self, theta: np.ndarray, unit: float) -> list[Parameter]:  # noqa: D102
        return [Parameter("rate", theta[0] / unit, -math.inf, math.inf)]


class ConstPowerVariance(VarianceFunction):
    """The standard deviation ``sigma * (constant + abs(v) ** power)``, as nlme's varConstPower.

    It suits an assay whose error has a floor and then grows with the signal.

    Parameters
    ----------
    covariate, by : str or vector, optional
        As in `VarianceFunction`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy")
    >>> formula = "Reaction ~ Days + (Days | Subject)"
    >>> function = hd.ConstPowerVariance("Days")
    >>> result = hd.MixedModel.from_formula(formula, data, variance=function).fit()
    >>> result.variance_params.round(2).to_dict()
    {'constant': 106.69, 'power': 2.22}
    """

    title = "a constant plus a power"
    # The first entry is log(1 + constant), for v / unit, so that the constant can be exactly 0.
    starts: ClassVar[list[list[float]]] = [[0.7, 1.0], [0.7, -1.0]]
    bounds: ClassVar[list[tuple[float, float]]] = [(0.0, 30.0), (-20.0, 20.0)]

    def log_sd(self, theta: np.ndarray, v: np.ndarray, unit: float) -> list[np.ndarray]:  # noqa: D102
        u, constant, shift = np.abs(v) / unit, np.expm1(theta[0]), math.log(unit)
        power = u ** theta[1]
        total, logs = constant + power, np.log(np.where(u > 0, u, 1.0))
        value = np.log(total) + theta[1] * shift
        return [value, (1 + constant) / total, power * logs / total + shift]

    def describe(self, theta: np.ndarray, unit: float) -> list[Parameter]:  # noqa: D102
        return [
            Parameter("constant", math.expm1(theta[0]) * unit ** theta[1], 0, math.inf),
            Parameter("power", theta[1], -math.inf, math.inf),
        ]


@dataclass(frozen=True)
class VarianceModel:
    """A variance function for given data, with the parameters of one level of `by` after another.

    Attributes
    ----------
    levels : list of str
        What follows a parameter's name in each level.
    """

    function: VarianceFunction
    unit: float
    levels: list[str]

    @property
    def bounds(self) -> list[tuple[float, float]]:
        """The limits of all parameters."""
        return self.function.bounds * len(self.levels)

    @property
    def starts(self) -> list[list[float]]:
        """Values of all parameters to start from."""
        return [start * len(self.levels) for start in self.function.starts]

    def log_variance(self, theta: np.ndarray, covariate: np.ndarray) -> np.ndarray:
        """Return the log of each row's factor on the variance, then its derivatives, as rows.

        `covariate` holds the values, then the levels. The derivatives are in the level's own
        parameters.
        """
        own = theta.reshape(len(self.levels), -1).T.take(covariate[1].astype(np.intp), axis=1)
        with np.errstate(all="ignore"):  # the caller checks that they are finite
            return 2 * np.array(self.function.log_sd(own, covariate[0], self.unit))

    def describe(self, theta: np.ndarray) -> list[Parameter]:
        """Return all parameters, in the user's units."""
        return [
            parameter._replace(name=parameter.name + level)
            for level, own in zip(self.levels, theta.reshape(len(self.levels), -1), strict=True)
            for parameter in self.function.describe(own, self.unit)
        ]
