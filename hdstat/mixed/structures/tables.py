"""Structures with a free correlation for each lag, or for pairs of visits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from hdstat.mixed.structures.base import Parameter, TableCorrelation, Timing


class Toeplitz(TableCorrelation):
    """One correlation for each lag, as mmrm's ``toep``. Times are as in `AR1`.

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Orthodont")
    >>> formula = "distance ~ age * Sex"
    >>> structure = hd.Toeplitz("Subject", "age")
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(2).to_dict()
    {'lag 2': 0.64, 'lag 4': 0.7, 'lag 6': 0.48}
    """

    title, clock = "Toeplitz", "steps"
    MAX_PARAMETERS, rugged = 300, True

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

    def between(self, theta: np.ndarray, s: np.ndarray, t: np.ndarray) -> np.ndarray:  # noqa: D102
        # Beyond the fitted lags, partial correlations of zero add the least information.
        lag = np.abs(s - t)
        reach = max(len(theta), int(min(lag.max(), 2000)))
        partial = np.tanh([np.pad(theta, (0, reach - len(theta)))])
        table = np.r_[1.0, self.from_partial(partial)[0], 0.0]
        return np.where(lag % 1 == 0, table[np.minimum(lag, reach + 1).astype(np.intp)], np.nan)


@dataclass(frozen=True, eq=False)
class VisitCorrelation(TableCorrelation):
    """A structure over named visits, which may be estimated separately for each level of `by`."""

    by: Any = None

    clock = "labels"
    #: Whether the order of the visits matters.
    ordered: ClassVar[bool] = False

    def index(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:  # noqa: D102
        late, early = np.maximum(s, t), np.minimum(s, t)
        return np.where(s == t, 0, late * (late - 1) // 2 + early + 1)


class Unstructured(VisitCorrelation):
    """A variance for each time and a correlation for each pair of times, as mmrm's ``us``.

    Times are matched by value, never by position, and may be labels such as ``"week 4"``.

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`. `time` is required unless all series are complete.
    by : str or vector, optional
        Labels, such as a trial's arms, whose every level has a covariance matrix of its own.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Orthodont")
    >>> formula = "distance ~ age * Sex"
    >>> structure = hd.Unstructured("Subject", "age")
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.residual_variances.round(1).to_dict()
    {8: 5.4, 10: 4.2, 12: 6.3, 14: 5.0}
    >>> result.correlation_params.head(3).round(2).to_dict()
    {'corr(8, 10)': 0.57, 'corr(8, 12)': 0.66, 'corr(10, 12)': 0.58}
    """

    title, own_variances = "unstructured", True

    def names(self, timing: Timing) -> list[str]:  # noqa: D102
        labels = timing.labels
        self._check_count(len(labels) * (len(labels) - 1) / 2)
        return [f"corr({s}, {t})" for i, t in enumerate(labels) for s in labels[:i]]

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


class Antedependence(VisitCorrelation):
    """A correlation for each two successive visits, whose products give the others.

    This is first-order antedependence: mmrm's ``ad``, or its ``adh`` if `variance_by` names the
    visits.

    Parameters
    ----------
    group, time : str or vector, optional
        As in `Correlation`. Times are numbers, dates, an ordered Categorical, or labels such as
        ``"week 4"`` that differ only in a number.
    by : str or vector, optional
        Labels, such as a trial's arms, whose every level has its own correlations and variance.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("Orthodont")
    >>> formula = "distance ~ age * Sex"
    >>> structure = hd.Antedependence("Subject", "age")
    >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
    >>> result.correlation_params.round(2).to_dict()
    {'corr(8, 10)': 0.59, 'corr(10, 12)': 0.56, 'corr(12, 14)': 0.71}
    """

    title, ordered = "antedependence", True
    MAX_PARAMETERS = 44

    def names(self, timing: Timing) -> list[str]:  # noqa: D102
        self._check_count(len(timing.labels) - 1)
        return [f"corr({s}, {t})" for s, t in pairwise(timing.labels)]

    def from_partial(self, partial: np.ndarray) -> np.ndarray:  # noqa: D102
        steps = partial.shape[1]
        spanned = np.where(np.tri(steps, dtype=bool), partial[:, :, None], 1.0)
        return spanned.cumprod(axis=1)[:, np.tri(steps, dtype=bool)]

    def to_partial(self, root: np.ndarray) -> np.ndarray:  # noqa: D102
        return (root @ root.T).diagonal(1)

    def describe(self, theta: np.ndarray, timing: Timing) -> list[Parameter]:  # noqa: D102
        pairs = zip(self.names(timing), np.tanh(theta), strict=True)
        return [Parameter(name, value, -1, 1) for name, value in pairs]


@dataclass(frozen=True, eq=False, kw_only=True)
class SeparateTables(TableCorrelation):
    """A `VisitCorrelation` with its `by` applied. Times number the visits of one arm after another.

    Attributes
    ----------
    arms : dict
        The name of each level of `by`, and the visits that it has.
    """

    inner: VisitCorrelation
    arms: dict[str, Timing]

    clock = "labels"

    @property
    def title(self) -> str:  # type: ignore[override]
        """The name of the structure in each arm."""
        return f"separate {self.inner.title}"

    @cached_property
    def _edges(self) -> np.ndarray:
        """Where each arm's visits, parameters and correlations start, in three rows."""
        sizes = [
            (m := len(timing.labels), len(self.inner.names(timing)), m * (m - 1) // 2)
            for timing in self.arms.values()
        ]
        return np.cumsum([(0, 0, 0), *sizes], axis=0).T

    def _split(self, theta: np.ndarray) -> list[np.ndarray]:
        return np.split(theta, self._edges[1, 1:-1], axis=-1)

    def names(self, timing: Timing) -> list[str]:  # noqa: D102
        self._check_count(self._edges[1, -1])
        return [f"{arm} {name}" for arm, own in self.arms.items() for name in self.inner.names(own)]

    def index(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        """Return the position in the table, or -1 for visits of different arms."""
        visits, _, entries = self._edges
        a, b = (np.searchsorted(visits, time, "right") - 1 for time in (s, t))
        own = self.inner.index(s - visits[a], t - visits[b])
        return np.where(a == b, own + entries[a] * (own > 0), -1)

    def from_partial(self, partial: np.ndarray) -> np.ndarray:  # noqa: D102
        return np.hstack([self.inner.from_partial(part) for part in self._split(partial)])

    def table(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # noqa: D102
        _, free, entries = self._edges
        values, slopes = np.empty(entries[-1]), np.zeros((free[-1], entries[-1]))
        for (a, b), (c, d) in zip(pairwise(free), pairwise(entries), strict=True):
            values[c:d], slopes[a:b, c:d] = self.inner.table(theta[a:b])
        return values, slopes

    def to_partial(self, root: np.ndarray) -> np.ndarray:  # noqa: D102
        blocks = (root[a:b, a:b] for a, b in pairwise(self._edges[0]))
        return np.concatenate([self.inner.to_partial(block) for block in blocks])

    def describe(self, theta: np.ndarray, timing: Timing) -> list[Parameter]:  # noqa: D102
        return [
            parameter._replace(name=f"{arm} {parameter.name}")
            for (arm, own), part in zip(self.arms.items(), self._split(theta), strict=True)
            for parameter in self.inner.describe(part, own)
        ]
