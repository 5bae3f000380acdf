"""Measure the shape in which the specimen bends, test it against theory, and fit a beam's edges.

The level means are whitened and projected on the theoretical shape, and on a few smooth curves
orthogonal to it ("across" it). The latter coordinates are regressed on the first, and not on the
force. So errors in the forces, and shifts that have the specimen's own shape, do not bias the test.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, special

from hdstat.profiles.beam import Beam
from hdstat.profiles.fitting.likelihood import Likelihood

_DEGREE = 10
_CLEAR = 1e-3  # the p-value of a clear misfit
# The wrong beam's chi-square is lower by this much only once in 30,000 times.
_DECISIVE = 16.0
_LOOSE_EDGES, _USUAL_LENGTH_ERROR = 0.25, 0.03  # as shares of the length


@dataclass(frozen=True)
class ShapeTest:
    """How the measured shape compares with the theoretical one.

    Attributes
    ----------
    shape : Beam or function
        As given, or with fitted edges.
    measured : ndarray
        The measured shape on the grid, with the size and the mean of `theory`.
    theory : ndarray
    statistic, df, noise_df
        A chi-square for their difference, and the degrees of freedom of the noise in it.
    size : float
        That difference, less what noise explains, relative to the theory.
    leftovers : ndarray
        What the difference adds to each level's mean.
    rival : Beam or None
        The beam with the other kind of ends.
    rival_gain : float
        By how much its chi-square is lower.
    edge_se : ndarray or None
        If edges were fitted, the standard errors of the start, the length and the log modulus.
    """

    shape: Callable[[np.ndarray], Any]
    measured: np.ndarray
    theory: np.ndarray
    statistic: float
    df: int
    noise_df: float
    size: float
    leftovers: np.ndarray
    rival: Beam | None = None
    rival_gain: float = math.nan
    edge_se: np.ndarray | None = None

    @property
    def pvalue(self) -> float:
        """The chance of so large a difference if the theory holds."""
        return float(special.fdtrc(self.df, self.noise_df, self.statistic / (self.df or math.nan)))

    @property
    def wrong_beam(self) -> bool:
        """Whether the other beam fits decisively better, and explains most of the misfit."""
        return self.rival_gain > max(_DECISIVE, (self.statistic - self.df) * 2 / 3)

    @property
    def suspect(self) -> bool:
        """Whether the difference, even if not significant, could be mistaken for shifts."""
        return self.misfit or self.statistic > special.chdtri(self.df, _CLEAR)

    @property
    def misfit(self) -> bool:
        """Whether the measured shape clearly differs from the theory."""
        return self.pvalue < _CLEAR or self.wrong_beam


class _Measurement:
    """The specimen's shape, as slopes `across` the theory per unit along it, with their `se`."""

    def __init__(self, likelihood: Likelihood, position: np.ndarray, instead: bool) -> None:
        curves, n = likelihood.curves, len(position)
        self._factor = likelihood.covariance.factor(likelihood.rough_noise.theta)
        unit = 2 * (position - position[0]) / np.ptp(position) - 1
        smooth = np.polynomial.legendre.legvander(unit, min(_DEGREE, n - 1)).T
        rows = self._factor.whiten(np.vstack([smooth[:1], curves.theory, smooth[1:]]))
        basis = _orthonormal(rows)
        self._basis, self.df = basis[1:], len(basis) - 2
        root = 1 / np.sqrt(likelihood.mean_variances(likelihood.rough_noise.theta))
        white = self._factor.whiten(curves.means - curves.means.mean(axis=0))
        inside = white @ basis.T
        rough, n_rough = (white - inside @ basis) * root[:, None], n - len(basis)
        self.along, smooth = inside[:, 1], inside[:, 2:] * root[:, None]

        wobble = _wobble(self.along, inside[:, 2:], root)
        smooth /= wobble
        known = _shifts_across(self.along, smooth, rough, n_rough, root, instead)
        lever = self.along * root - known.T @ (known @ (self.along * root))
        precision, df = max(lever @ lever, 1e-300), len(root) - len(known) - 1
        self.weights, self.across = lever * root / precision, lever @ smooth / precision
        resid = smooth - known.T @ (known @ smooth) - np.outer(lever, self.across)
        # Small shifts and overdispersion add variance in every direction (`blur`), and tilts or
        # bows add it in only a few (`own`).
        self.noise_df = n_rough if n_rough > 4 else 1e6
        blur = ((lever @ rough) ** 2).sum() / precision / n_rough if n_rough > 4 else 1.0
        own = (resid**2).sum(axis=0) / df if df > 0 else np.zeros(self.df)
        self.se = np.sqrt(np.maximum(own, max(blur, 1)) / precision) * wobble
        self.across *= wobble

    def coordinates(self, curve: np.ndarray) -> np.ndarray:
        """Return a curve's coordinate along the theory, and then those across it."""
        return self._basis @ self._factor.whiten(curve[None])[0]

    def errors(self, curve: np.ndarray) -> np.ndarray:
        """Return the gaps between the measured shape and a curve's, in standard errors."""
        found = self.coordinates(curve)
        return (self.across - found[1:] / (found[0] or 1e-300)) / self.se


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    """Orthonormalise rows in their order, without those that earlier ones explain."""
    basis = np.empty((0, rows.shape[1]))
    for row in rows:
        rest = row - basis.T @ (basis @ row)
        rest -= basis.T @ (basis @ rest)
        if (length := np.linalg.norm(rest)) > 1e-9 * np.linalg.norm(row):
            basis = np.vstack([basis, rest / length])
    return basis


def _wobble(along: np.ndarray, smooth: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Return each direction's robust spread between levels, relative to its noise.

    Ratios up to 3 are returned as 1. Larger ones arise when, for example, each level is tilted.
    """
    steps, moves = np.diff(along), np.diff(smooth, axis=0)
    resid = moves - np.outer(steps, steps @ moves / max(steps @ steps, 1e-300))
    resid -= np.median(resid, axis=0)  # a few large shifts bias the least-squares slope
    factor = np.median(np.abs(resid).T / np.hypot(1 / root[1:], 1 / root[:-1]), axis=1) / 0.6745
    return np.where(factor > 3, factor, 1.0)


def _shifts_across(
    along: np.ndarray,
    smooth: np.ndarray,
    rough: np.ndarray,
    n_rough: int,
    root: np.ndarray,
    instead: bool,
) -> np.ndarray:
    """Find by forward selection the shifts whose shape is not the bending's; return their basis.

    A shift is selected if it improves a fit that already allows for a wrong shape. With `instead`,
    it is also selected if it fits better than a wrong shape does.
    """
    steps = np.triu(np.ones((len(root), len(root)))) * root
    chosen, limit = [0], special.chdtri(max(smooth.shape[1], 1), 1e-3)
    while len(chosen) < len(root) - 2:
        basis = _orthonormal(np.vstack([steps[chosen], along * root]))
        rest = steps - steps @ basis.T @ basis
        lengths = (rest**2).sum(axis=1)
        gains = ((rest @ smooth) ** 2).sum(axis=1) / np.maximum(lengths, 1e-9 * root @ root)
        left = (rough**2).sum() - ((basis @ rough) ** 2).sum()
        noise = max(left / (n_rough * (len(root) - len(basis))), 1) if n_rough else 1
        if gains.max() <= limit * noise:
            if not instead:
                break
            gains = _gains_over_misfit(steps, chosen, along * root, smooth)
            if gains.max() <= 2 * math.log(len(root)) * noise:  # a penalty for the search
                break
        chosen.append(int(gains.argmax()))
    return _orthonormal(steps[chosen])


def _gains_over_misfit(
    steps: np.ndarray, chosen: list[int], lever: np.ndarray, smooth: np.ndarray
) -> np.ndarray:
    """Return by how much each further step, in place of a misfit, lowers the chi-square."""
    rest, basis = np.vstack([lever, steps]), _orthonormal(steps[chosen])
    floor = 1e-9 * (rest**2).sum(axis=1) + 1e-300
    rest -= rest @ basis.T @ basis
    gains = ((rest @ smooth) ** 2).sum(axis=1) / np.maximum((rest**2).sum(axis=1), floor)
    return gains[1:] - gains[0]


def _fit_edges(
    beam: Beam, found: _Measurement, position: np.ndarray
) -> tuple[Beam, np.ndarray, float]:
    """Return the beam with the best edges, `edge_se`, and the stated length's chi-square."""
    doubt = beam.length_se / beam.length

    def moved(change: np.ndarray) -> Beam:
        start = beam.start + beam.span * (change[0] - change[1] / 2)
        return replace(beam, start=float(start), length=float(beam.length * (1 + change[1])))

    def errors(change: np.ndarray) -> np.ndarray:
        prior = change / [_LOOSE_EDGES, doubt or _LOOSE_EDGES]
        return np.append(found.errors(moved(change)(position)), prior)

    def log_modulus(change: np.ndarray) -> float:
        return math.log(abs(found.coordinates(moved(change)(position))[0]))

    best = optimize.least_squares(errors, np.zeros(2), bounds=([-0.4, -0.5], [0.4, 1]))
    gradient = optimize.approx_fprime(best.x, log_modulus, 1e-6)
    rows = np.array([[beam.span, -beam.span / 2], [0, beam.length], gradient])
    se = np.sqrt(np.diag(rows @ np.linalg.inv(best.jac.T @ best.jac) @ rows.T))
    return moved(best.x), se, float(best.x[1] / (doubt or _USUAL_LENGTH_ERROR)) ** 2


def examine_shape(
    likelihood: Likelihood, shape: Any, position: np.ndarray, fit_edges: bool
) -> ShapeTest:
    """Compare the measured shape with `shape`, and a beam's with the other beam's too."""
    test = _examine(likelihood, shape, position, fit_edges, instead=False)
    if test.suspect and not test.wrong_beam:
        # A shift halfway through the levels is correlated with the bending, and so can be mistaken
        # for a wrong shape.
        return _examine(likelihood, shape, position, fit_edges, instead=True)
    return test


def _examine(
    likelihood: Likelihood, shape: Any, position: np.ndarray, fit_edges: bool, instead: bool
) -> ShapeTest:
    found, theory = _Measurement(likelihood, position, instead), likelihood.curves.theory
    rival, gain, edge_se = None, math.nan, None
    if isinstance(shape, Beam):
        rival, gain = shape.other_ends(), 0.0
        if fit_edges:
            # Either beam can imitate the other across a trench of another length.
            shape, edge_se, stretch = _fit_edges(shape, found, position)
            rival, _, rival_stretch = _fit_edges(rival, found, position)
            gain = stretch - rival_stretch
        theory = shape(position)
        gain += (found.errors(theory) ** 2 - found.errors(rival(position)) ** 2).sum()
    errors, along = found.errors(theory), found.coordinates(theory)[0]
    measured = along * (found.weights @ likelihood.curves.means)
    measured += theory.mean() - measured.mean()
    return ShapeTest(
        shape,
        measured,
        theory,
        float(errors @ errors),
        found.df - 2 * fit_edges,
        found.noise_df,
        math.sqrt(max((errors**2 - 1) @ found.se**2, 0)),
        np.outer(found.along / along, measured - theory),
        rival,
        float(gain),
        edge_se,
    )
