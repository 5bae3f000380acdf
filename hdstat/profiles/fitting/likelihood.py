"""The exact likelihood from a few statistics for each level, with no design matrix.

A whitened curve splits into its offset, along the constant curve, and its shape. Level and
profile effects move offsets only. A shape splits again, along the theoretical one and across it.

A set of shifts is a sorted tuple of cuts: cut h starts a new mean curve at level h, counted from
0. So cut 0 is the initial bending.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from hdstat.profiles.fitting.covariance import Covariance
from hdstat.profiles.fitting.lattice import COARSE, FINE, Minimum, Point, descend
from hdstat.profiles.fitting.segments import Cuts, Shapes, project

_CHANCE = 5e-4
_LEAST_DF = 20  # needed to accept a variance that is smaller than the model's


class Curves(NamedTuple):
    """The data as arrays: profiles sorted by level, and the theoretical curve at unit force.

    `inflation` is the factor on each level's variance that makes up for its filled gaps.
    """

    values: np.ndarray
    means: np.ndarray
    counts: np.ndarray
    force: np.ndarray
    theory: np.ndarray
    inflation: np.ndarray


@dataclass(frozen=True)
class WhitenedProfiles:
    """The sufficient statistics of the data, for one value of the correlation's parameters.

    Attributes
    ----------
    q, logdet : float
        The squared length of the whitened constant, and the correlation's log determinant.
    theory : ndarray
        The theoretical curve's offset, and the length of its shape.
    levels : ndarray
        For each level, the rows that `likelihood_kernels` names.
    offsets : ndarray
    shapes : Shapes
        The two parts of the level means.
    noise : ndarray
        Each point variance, from the scatter of the replicates alone.
    """

    q: float
    logdet: float
    theory: np.ndarray
    levels: np.ndarray
    offsets: np.ndarray
    shapes: Shapes
    noise: np.ndarray


class Noise(NamedTuple):
    """The correlation estimated from the replicates alone, with its restricted likelihood."""

    theta: Point
    llf: float
    n_params: int
    bic: float


@dataclass(frozen=True)
class ShiftFit:
    """The maximum of the likelihood for one set of cuts. `point` has a variance for each level."""

    cuts: Cuts
    theta: Point
    deviance: float
    n_params: int
    slope: float
    slope_variance: float
    level: float
    profile: float
    point: np.ndarray
    q: float
    iterations: int
    converged: bool


class Likelihood:
    """The likelihood of any set of cuts under one `Covariance`. Sets share `statistics`."""

    def __init__(self, curves: Curves, covariance: Covariance, max_iter: int = 200) -> None:
        from hdstat.profiles.fitting import likelihood_kernels as kernels

        self.curves, self.covariance, self._max_iter = curves, covariance, max_iter
        values, means, counts, _, theory, _ = curves
        self.level = np.repeat(np.arange(len(counts)), counts)
        self.group = _variance_groups(counts) * covariance.by_level
        self._rows = np.vstack([np.ones(len(theory)), theory, means, values - means[self.level]])
        self._df = np.bincount(self.group, counts - 1) * (len(theory) - 1)
        self._statistics: dict[Point, WhitenedProfiles] = {}
        self._rough: dict[Cuts, Minimum] = {}
        self._fits: dict[Cuts, ShiftFit] = {}
        self._maximise, self._work_rows = kernels.maximise, kernels.WORK_ROWS

    def statistics(self, theta: Point) -> WhitenedProfiles:
        """Whiten and reduce the data, once for each `theta`."""
        if theta not in self._statistics:
            self._statistics[theta] = self._reduce(theta)
        return self._statistics[theta]

    def _reduce(self, theta: Point) -> WhitenedProfiles:
        factor, (_, _, counts, force, *_) = self.covariance.factor(theta), self.curves
        white, stop = factor.whiten(self._rows), 2 + len(counts)
        q = float(white[0] @ white[0])
        unit = white[0] / math.sqrt(q)
        offset = white @ unit
        mean_shapes = white[1:stop] - offset[1:stop, None] * unit
        shapes = project(mean_shapes[1:], mean_shapes[0], force)
        offsets = np.bincount(self.level, offset[stop:] ** 2)
        scatter = np.bincount(self.level, np.einsum("ij,ij->i", white[stop:], white[stop:]))
        scatter -= offsets
        levels = np.array([counts, force, offset[2:stop], shapes.along, offsets, scatter])
        theory = np.array([offset[1], np.linalg.norm(mean_shapes[0])])
        noise = np.bincount(self.group, scatter) / self._df
        return WhitenedProfiles(q, factor.logdet, theory, levels, offset[2:stop], shapes, noise)

    # The noise is estimated from the scatter within levels, which shifts do not affect.

    def _noise_deviance(self, theta: Point) -> float:
        found = self.statistics(theta)
        volume = (len(self.level) - len(self.group)) * (math.log(found.q) + found.logdet)
        return float(self._df @ np.log(2 * math.pi * math.e * found.noise)) + volume

    def _noise(self, theta: Point, deviance: float) -> Noise:
        count = len(theta) + len(self._df)
        # The shapes are orthonormal contrasts of the points, whatever the correlation.
        deviance -= (len(self.level) - len(self.group)) * math.log(len(self.curves.theory))
        return Noise(theta, -deviance / 2, count, deviance + count * math.log(self._df.sum()))

    @cached_property
    def rough_noise(self) -> Noise:
        """A rough estimate of the correlation, accurate enough to compare kinds of correlation."""
        start = min(self.covariance.starts, key=self._noise_deviance)
        found = descend(self._noise_deviance, start, self.covariance.bounds, COARSE, 0.05)
        return self._noise(found.point, found.value)

    @cached_property
    def noise(self) -> Noise:
        """The estimate of the correlation from the replicates, to full accuracy."""
        start, bounds = self.rough_noise.theta, self.covariance.bounds
        theta = descend(self._noise_deviance, start, bounds, FINE, 1e-6).point
        return self._noise(theta, self._noise_deviance(theta))

    def mean_variances(self, theta: Point) -> np.ndarray:
        """Return the variance of each coordinate of a level's mean shape, by the replicates."""
        curves = self.curves
        return self.statistics(theta).noise[self.group] / curves.counts * curves.inflation

    @cached_property
    def depth_dispersion(self) -> float:
        """The replicates' variance along the theoretical shape, over what `noise` implies.

        The ratio is set to 1 unless it differs significantly from 1, as when single scans are
        bowed, tilted or wrongly scaled. The slope depends on this one direction, which has little
        influence on `noise`.
        """
        theta, n_levels = self.noise.theta, len(self.group)
        white = self.covariance.factor(theta).whiten(self._rows)
        shape = np.linalg.qr(white[:2].T)[0][:, 1]
        noise = self.statistics(theta).noise[self.group][self.level]
        squares = np.sum((white[2 + n_levels :] @ shape) ** 2 / noise)
        df = len(self.level) - n_levels
        chance = special.chdtrc(df, squares)
        smaller = chance > 1 - _CHANCE and df >= _LEAST_DF
        return float(squares / df) if chance < _CHANCE or smaller else 1.0

    # Maximum likelihood

    def n_params(self, cuts: Cuts) -> int:
        """Count the slope, a curve for each cut, and the covariance parameters."""
        curves = len(cuts) * len(self.curves.theory)
        return 1 + curves + 2 + len(self._df) + len(self.covariance.bounds)

    def _score(
        self, edges: np.ndarray, theta: Point
    ) -> tuple[float, float, float, int, np.ndarray]:
        """Return the deviance, the slope, its precision, the steps taken and the variances."""
        # Each call has its own work space, because threads may share a fit.
        state = np.empty((3, 2 + len(self._df)))
        work = np.empty((self._work_rows, len(self.group))), np.empty((len(self._df), 4))
        found, start = self.statistics(theta), state[0]
        # Starting from a huge level variance makes the first slope depend on the shapes alone,
        # which estimate it best.
        start[0], start[1], start[2:] = 1e6 * found.noise[0], found.noise[0], found.noise
        arrays = found.levels, found.shapes.distance, found.theory, edges, self.group
        deviance, slope, precision, steps = self._maximise(
            *arrays, len(self.curves.theory), self._max_iter, state, *work
        )
        constant = self.curves.values.size * math.log(2 * math.pi) + len(self.level) * found.logdet
        return deviance + constant, slope, precision, steps, state[0]

    def _deviance(self, edges: np.ndarray, theta: Point) -> float:
        return self._score(edges, theta)[0]

    def rough(self, cuts: Cuts) -> Minimum:
        """Minimise the deviance to within a few units, mostly from cached `statistics`."""
        if cuts not in self._rough:
            deviance = partial(self._deviance, np.array([*cuts, len(self.group)]))
            near = tuple(round(value / COARSE) * COARSE for value in self.rough_noise.theta)
            start = min({near, *self.covariance.starts}, key=lambda at: (deviance(at), at))
            self._rough[cuts] = descend(deviance, start, self.covariance.bounds, COARSE, 0.05)
        return self._rough[cuts]

    def fit(self, cuts: Cuts) -> ShiftFit:
        """Maximise the likelihood."""
        if cuts not in self._fits:
            edges = np.array([*cuts, len(self.group)])
            start, bounds = self.rough(cuts).point, self.covariance.bounds
            theta, _, converged = descend(partial(self._deviance, edges), start, bounds, FINE, 1e-7)
            deviance, slope, precision, steps, variances = self._score(edges, theta)
            q = self.statistics(theta).q
            self._fits[cuts] = ShiftFit(
                cuts,
                theta,
                deviance,
                self.n_params(cuts),
                slope,
                float(self.curves.inflation.mean()) / precision,
                float(variances[0] / q),
                float(variances[1] / q),
                variances[2:][self.group],
                q,
                steps,
                converged and steps <= self._max_iter,
            )
        return self._fits[cuts]


def _variance_groups(counts: np.ndarray) -> np.ndarray:
    """Give each replicated level a variance, and a level of one profile its nearest neighbour's."""
    replicated = np.flatnonzero(counts > 1)
    return np.abs(np.arange(len(counts))[:, None] - replicated).argmin(axis=1)
