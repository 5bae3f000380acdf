"""Uncertainty of the covariance parameters, and Satterthwaite's and Kenward and Roger's tests."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from hdstat.core.checks import check_memory
from hdstat.core.progress import progress
from hdstat.mixed.engine.likelihood import OneWayDeviance, evaluate
from hdstat.mixed.engine.newton import DevianceOptimum
from hdstat.mixed.engine.parameters import Space

_STEP = 1e-4  # in standard errors


class Curvature:
    """Second derivatives at the optimum.

    Coordinates are those of the optimum's chart, then log sigma2 less its profiled value.
    Coefficients are taken in the basis in which their covariance is the identity.

    Attributes
    ----------
    hessian : ndarray
        Of the profiled deviance.
    slopes : ndarray
        The derivative of the coefficients' covariance in each coordinate.
    """

    def __init__(self, optimum: DevianceOptimum) -> None:
        self.optimum = optimum
        at, basis = optimum.at, optimum.chart.basis
        if isinstance(at, OneWayDeviance):
            self.hessian, self.slopes = exact_curvature(basis, at.hessian, at.moments)
        else:
            self.hessian, self.slopes = self._differences()

    @property
    def information(self) -> np.ndarray:
        """The average information."""
        basis = self.optimum.chart.basis
        return basis.T @ self.optimum.at.information @ basis

    def _differences(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `hessian` and `slopes` from differences of the analytic gradient."""
        optimum = self.optimum
        at, basis = optimum.at, optimum.chart.basis
        k, p, steps = len(basis), len(at.mix) - 1, self._steps()
        whiten = np.linalg.inv(at.mix[:-1, :-1])
        gradients, covs = np.zeros((k, k)), np.zeros((k, p, p))
        # One-sided differences stay feasible on the boundary. In a large model with independent
        # residuals, those of first order are good to four digits, at half the cost.
        space = at.system.space
        ample = space.size == space.n_random and max(space.levels, default=0) >= 1000
        weights = (1.0,) if ample and not optimum.held.any() else (2.0, -0.5)
        for j in progress(range(k), "Standard errors", k):
            thetas = [at.point.theta + basis @ steps[j] * (m + 1) for m in range(len(weights))]
            trials = [evaluate(at.system, theta) for theta in thetas]
            for weight, trial in zip(weights, trials, strict=True):
                if trial and all(trials):
                    root = whiten @ trial.mix[:-1, :-1]
                    gradients[j] += weight * (trial.gradient - at.gradient) @ basis
                    covs[j] += weight * (root @ root.T * trial.rss / at.rss - np.eye(p))
        undo = np.linalg.inv(steps)
        hessian = undo @ gradients
        slopes = np.concatenate([np.tensordot(undo, covs, 1), np.eye(p)[None]])
        return (hessian + hessian.T) / 2, slopes

    def _steps(self) -> np.ndarray:
        """Return a small feasible step for each coordinate, as rows."""
        at, chart = self.optimum.at, self.optimum.chart
        space = at.system.space
        k, natural = space.n_random, np.ones(space.size)
        natural[:k] += at.point.values[space.row]
        size = _STEP / np.sqrt(np.maximum(self.information.diagonal(), natural**-2))
        size[k:] *= np.where(chart.limits[1, k:] >= -chart.limits[0, k:], 1, -1)
        steps = np.diag(size)
        diagonal = np.flatnonzero(space.on_diagonal)
        for j in np.flatnonzero(~space.on_diagonal):  # a covariance moves with both variances
            a, b = diagonal[space.row[j]], diagonal[space.column[j]]
            steps[j, [a, b, j]] = size[a], size[b], np.sqrt(size[a] * size[b])
        return steps

    @cached_property
    def observed_root(self) -> np.ndarray:
        """A root of the coordinates' covariance, from the observed information."""
        at, chart, held = self.optimum[:3]
        root = observed_root(self.hessian, chart.limits, held, at.system.space, at.system.dof)
        return root[:, root.any(axis=0)]

    @cached_property
    def expected_root(self) -> np.ndarray:
        """The same from the expected information, for a V that is linear in the parameters."""
        at, basis = self.optimum.at, self.optimum.chart.basis
        gradient = at.gradient @ basis
        cross = np.outer(at.rss_slope @ basis, gradient)
        matrix = 2 * self.information - self.hessian + cross + cross.T
        root = _inverse_root(_bordered(matrix, gradient, at.system.dof))
        return root[:, root.any(axis=0)]


# In these functions, leading axes may run over responses.


def combine(weights: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Return a sum of the `matrices` for each column of `weights`."""
    *count, size, p, _ = matrices.shape
    sums = weights.mT @ matrices.reshape(*count, size, p * p)
    return sums.reshape(*sums.shape[:-1], p, p)


def exact_curvature(
    basis: np.ndarray, hessian: np.ndarray, moments: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `Curvature`'s hessian and slopes, from a chart's basis and a `OneWayDeviance`'s."""
    *count, size, m, _ = moments.shape
    moved = np.zeros((*count, size + 1, m, m))
    moved[..., :-1, :, :], moved[..., -1, -1, -1] = combine(basis, moments), -1.0
    return basis.mT @ hessian @ basis, moved[..., :-1, :-1] - moved[..., -1:, -1:] * np.eye(m - 1)


def observed_root(
    hessian: np.ndarray, limits: np.ndarray, held: np.ndarray, space: Space, dof: int
) -> np.ndarray:
    """Return a square root of the coordinates' covariance. Some of its columns may be zero.

    A parameter on the boundary is taken as known, as lmerTest's Cholesky coordinates imply.
    """
    if held.any():
        bend = (limits[..., 2, :] * held[..., space.anchor])[..., None] * np.eye(space.size)
        hessian = np.where(held[..., None] | held[..., None, :], 0.0, hessian + bend)
    return _inverse_root(_bordered(hessian, 0.0, dof))


def _bordered(matrix: np.ndarray, edge: np.ndarray | float, dof: int) -> np.ndarray:
    size = matrix.shape[-1] + 1
    out = np.empty((*matrix.shape[:-2], size, size))
    out[..., :-1, :-1], out[..., -1, -1] = matrix, dof
    out[..., -1, :-1] = out[..., :-1, -1] = edge
    return out


def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    """Return B with B B' twice the inverse of a deviance's curvature, less its flat directions."""
    diagonal = matrix.diagonal(0, -2, -1)
    unit = np.where(diagonal > 0, diagonal, np.inf)[..., None] ** -0.5
    values, vectors = np.linalg.eigh(matrix * unit * unit.mT)
    return vectors * unit * np.sqrt(2 / np.where(values > 1e-9, values, np.inf))[..., None, :]


def satterthwaite_df(rows: np.ndarray, wobbles: np.ndarray) -> np.ndarray:
    """Return each row's degrees of freedom, given the perturbations `Satterthwaite.wobbles`."""
    spread = np.zeros(rows.shape[:-1])
    for k in range(wobbles.shape[-3]):
        spread += np.vecdot(rows @ wobbles[..., k, :, :], rows) ** 2
    twice = 2 * np.vecdot(rows, rows) ** 2
    return np.divide(twice, spread, out=np.full(spread.shape, np.inf), where=spread > 0)


class Satterthwaite:
    """Degrees of freedom for contrasts of the coefficients in `Curvature`'s basis."""

    def __init__(self, curvature: Curvature, root: np.ndarray) -> None:
        self.curvature, self.root = curvature, root
        # Independent perturbations, each of one standard error, of the coefficients' covariance.
        self.wobbles = combine(root, curvature.slopes)

    def df(self, rows: np.ndarray) -> np.ndarray:
        """Return the degrees of freedom of each row."""
        return satterthwaite_df(rows, self.wobbles)

    def joint(self, rows: np.ndarray) -> tuple[float, float]:
        """Return the denominator degrees of freedom of a joint test, and a factor for its F."""
        return pooled_df(self.df(np.linalg.svd(rows, full_matrices=False)[2])), 1.0


def pooled_df(df: np.ndarray) -> float:
    """Return the denominator df of the mean square of independent t statistics."""
    if np.ptp(df) < 1e-5 * df.max():
        return float(df.mean())
    if df.min() <= 2:
        return 2.0
    mean = float(np.sum(df / (df - 2)))  # of the sum of the squared t statistics
    return 2 * mean / (mean - len(df))


class KenwardRoger(Satterthwaite):
    """Kenward and Roger (1997), without the term in V's second derivatives.

    That term depends on how V is parametrised, and vanishes where V is linear.
    """

    @cached_property
    def inflation(self) -> np.ndarray:
        """The adjusted covariance of the coefficients, in the basis where the plain one is I."""
        optimum = self.curvature.optimum
        at, directions = optimum.at, optimum.chart.basis @ self.root[:-1]
        p, n = at.normal.solved[:-1].shape
        check_memory(
            2 * n * p * directions.shape[1],
            "Kenward and Roger's adjustment",
            "With this much data, df='satterthwaite' gives the same answer.",
        )
        variates, total = [], np.eye(p)
        for a in progress(range(p), "Kenward-Roger", p):
            variates.append(directions.T @ at.variates(at.normal.solved[a]))
            projected = at.project(variates[a]).solved
            total[a, : a + 1] += [2 * np.vdot(other, projected) for other in variates]
        return total + np.tril(total, -1).T

    def joint(self, rows: np.ndarray) -> tuple[float, float]:
        """Return the denominator degrees of freedom of a joint test, and a factor for its F."""
        q = len(rows)
        span = np.linalg.qr(rows.T)[0]
        parts = span.T @ self.wobbles @ span
        a1, a2 = np.sum(np.trace(parts, axis1=1, axis2=2) ** 2), np.sum(parts**2)
        if a1 > q * a2 * (1 - 1e-7):  # a balanced design's exact F test, where the rest may be 0/0
            return float(2 * q / a2), 1.0
        b = (a1 + 6 * a2) / (2 * q)
        g = ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        shrink = 1 - a2 / q
        rho = (shrink / (1 - c2 * b)) ** 2 * (1 + c1 * b) / (1 - c3 * b) / q
        df = 4 + (q + 2) / (q * rho - 1)
        return float(df), float(df * shrink / (df - 2))
