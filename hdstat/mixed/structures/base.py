"""The bases of the correlation structures.

A structure derives from one of four bases, and says only what is its own:

- `ChainCorrelation`: correlations multiply along the series. Time and memory are linear.
- `StateCorrelation`: the same with small matrices in place of numbers.
- `DistanceCorrelation`: any function of the distance in time or space.
- `TableCorrelation`: each pair of times takes one of a list of correlations.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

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
        Each row's time. By default, its position in its series, where a row that is dropped for
        a missing value keeps its place.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Milk")
    >>> formula = "protein ~ Diet + Time"
    >>> structure = hd.AR1(group="Cow", time="Time")
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(2).to_dict()
    {'phi': 0.68}
    """

    group: Any = None
    time: Any = None

    title: ClassVar[str]
    #: Whether times are whole "steps", any "real" numbers, mere "labels", or "unused".
    clock: ClassVar[Literal["steps", "real", "labels", "unused"]]
    #: Whether, in small samples, the likelihood often has local maxima that `starts` miss.
    rugged: ClassVar[bool] = False

    def starts(self, timing: Timing) -> list[list[float]]:
        """Return values of `theta` to start from."""
        raise NotImplementedError

    def bounds(self, timing: Timing) -> list[tuple[float, float]]:
        """Return the limits of each entry of `theta`."""
        raise NotImplementedError

    def describe(self, theta: np.ndarray, timing: Timing) -> list[Parameter]:
        """Return one parameter for each entry of `theta`, in the user's units."""
        raise NotImplementedError

    def between(self, theta: np.ndarray, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        """Return the correlation of two rows at distinct times; NaN where it is not defined."""
        raise NotImplementedError


class ChainCorrelation(Correlation):
    """Two rows correlate as `level` times the product of the decays over the gaps between."""

    def decay(self, theta: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the decay over each gap and its derivative in ``theta[0]``; None for no decay."""
        raise NotImplementedError

    def level(self, theta: np.ndarray) -> tuple[float, float] | None:
        """Return the level and its derivative in ``theta[-1]``; None if it is fixed at 1."""
        return None

    def between(self, theta: np.ndarray, s: np.ndarray, t: np.ndarray) -> np.ndarray:  # noqa: D102
        with np.errstate(all="ignore"):  # a negative decay has no fractional power
            decay, level = self.decay(theta, np.abs(s - t)), self.level(theta)
        return (decay[0] if decay else np.ones(np.shape(s - t))) * (level[0] if level else 1.0)


class StateCorrelation(Correlation):
    """Rows h whole steps apart correlate as the first entry of ``T ** h @ g``."""

    def state(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return T and g for each row of `theta`, which may be complex. ``g[0]`` is 1."""
        raise NotImplementedError

    def between(self, theta: np.ndarray, s: np.ndarray, t: np.ndarray) -> np.ndarray:  # noqa: D102
        (T,), (g,) = self.state(theta[None])
        lags, which = np.unique(np.abs(s - t), return_inverse=True)
        values = powers(T, lags.astype(np.int64))[:, 0] @ g
        return np.where(lags % 1 == 0, values, np.nan)[which]


def powers(T: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """Raise a stack of matrices to each of some whole powers, which index the first axis."""
    out = np.tile(np.eye(T.shape[-1], dtype=T.dtype), (len(exponents), *T.shape[:-2], 1, 1))
    for bit in range(int(exponents.max(initial=0)).bit_length()):
        chosen = (exponents >> bit) & 1 == 1
        out[chosen] = out[chosen] @ T
        T = T @ T
    return out


class DistanceCorrelation(Correlation):
    """Two rows correlate as a function of the distance between them."""

    #: Whether the derivative jumps where the range, ``exp(theta[0])``, equals a distance.
    kinked: ClassVar[bool] = False
    #: Whether the correlation is 0 beyond the range, which gives the likelihood many local maxima.
    compact: ClassVar[bool] = False

    def between(self, theta: np.ndarray, s: np.ndarray, t: np.ndarray) -> np.ndarray:  # noqa: D102
        return self.at(theta, np.abs(s - t))[0]

    def at(self, theta: np.ndarray, distance: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the correlation at positive distances, and its derivative in each of `theta`."""
        raise NotImplementedError


class TableCorrelation(Correlation):
    """Each pair of times takes one of a list of correlations.

    `theta` holds the arc tanh of partial correlations, any values of which give a valid matrix.
    """

    MAX_PARAMETERS: ClassVar[int] = 1000
    #: Whether each time has a variance of its own.
    own_variances: ClassVar[bool] = False

    def names(self, timing: Timing) -> list[str]:
        """Name the free correlations, one for each entry of `theta`."""
        raise NotImplementedError

    def index(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        """Return the index of two whole times' correlation in ``[1, *correlations]``."""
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

    def between(self, theta: np.ndarray, s: np.ndarray, t: np.ndarray) -> np.ndarray:  # noqa: D102
        table = np.append(1.0, self.from_partial(np.tanh([theta]))[0])
        return table[self.index(s.astype(np.intp), t.astype(np.intp))]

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
