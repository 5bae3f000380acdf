"""Scaled lassos (Sun and Zhang 2012) of many columns on the others, which share passes over X."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse, special

from hdstat.core.linalg import triangle
from hdstat.solvers.path.columns import column_moments
from hdstat.solvers.path.coordinate_descent import descend
from hdstat.solvers.path.gram import quadratic

_LASSO = np.array([[0.0, 1, 0], [np.inf, 0, 0]])
_LEAST_NOISE = 1e-7
_FIRST_BATCH = 40  # columns that join a working set at once, until it is larger
_COLLINEAR = 5.0  # a variance inflation factor, beyond what sampling alone would give
_SPARE_ROWS, _MOST_COLUMNS = 10, 2000  # what least squares on all columns needs

Fit = tuple[np.ndarray, np.ndarray]  # some columns, and their coefficients


class WeightedColumns:
    """Columns that are centred, multiplied by the roots of weights, and scaled to mean square 1.

    They are the rows of ``Z - outer(level, root)``, so that sparse ones stay sparse. The first
    `n_free` are never penalised, and only the first `n_regressors` explain others.
    """

    def __init__(
        self, X: Any, weights: np.ndarray, centred: bool, n_free: int, n_regressors: int
    ) -> None:
        self.n, self.n_free, self.n_regressors = len(weights), n_free, n_regressors
        mean, sd = column_moments(X, weights / weights.sum())
        self.root, self.mass = np.sqrt(weights), weights.mean()
        self.scale = math.sqrt(self.mass) * (sd if centred else np.hypot(sd, mean))
        self.scale[self.scale == 0] = np.inf
        self.sparse, self.level = sparse.issparse(X), centred * mean / self.scale
        if self.sparse:
            self.Z = sparse.csr_array(X.T * self.root / self.scale[:, None])
        else:
            self.Z = X.T / self.scale[:, None]
            self.Z -= self.level[:, None]
            self.Z *= self.root
        # The lassos need only cross-products, which a few rows can stand in for.
        tall = not self.sparse and self.n > 2 * len(mean)
        self._short = np.ascontiguousarray(triangle(self.Z.T).T) if tall else self.Z

    def _combine(self, Z: Any, members: np.ndarray | slice, beta: np.ndarray) -> np.ndarray:
        total = beta @ Z[members]
        if self.sparse:
            total -= np.multiply.outer(beta @ self.level[members], self.root)
        return total

    def values(self, column: int) -> np.ndarray:
        """Return one column."""
        return self._combine(self.Z, np.array([column]), np.ones(1))

    def residual(self, target: int, fit: Fit, short: bool = False) -> np.ndarray:
        """Return what a fit leaves of its target."""
        members, beta = np.concatenate([[target], fit[0]]), np.concatenate([[1.0], -fit[1]])
        return self._combine(self._short if short else self.Z, members, beta)

    def _gram(self, members: np.ndarray) -> np.ndarray:
        part = self._short[members]
        gram = part @ part.T / self.n
        if self.sparse:
            return gram.toarray() - self.mass * np.outer(self.level[members], self.level[members])
        return gram

    def collinear_inverse(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Invert the regressors' Gram matrix, if they are collinear and fewer than the rows.

        Returns the pseudo-inverse, and the projection on the combinations that can be estimated.
        """
        p = self.n_regressors
        if p > min(self.n - _SPARE_ROWS, _MOST_COLUMNS):
            return None
        values, vectors = np.linalg.eigh(self._gram(np.arange(p)))
        kept = values > 1e-11 * values[-1]
        values, vectors = values[kept], vectors[:, kept]
        inverse = vectors / values @ vectors.T
        # Even among independent columns, chance leaves the least of p residuals about this share.
        chance = special.chdtri(self.n - len(values), 1 - 0.5 / p) / self.n
        if inverse.diagonal().max() * chance <= _COLLINEAR:
            return None
        return inverse, vectors @ vectors.T

    def products(self, r: np.ndarray) -> np.ndarray:
        """Return the regressors' mean products with a vector."""
        total = self.Z @ r - self.sparse * self.level * (self.root @ r)
        return total[: self.n_regressors] / self.n

    def times(self, beta: np.ndarray) -> np.ndarray:
        """Return the regressors' combination for each row of `beta`."""
        return self._combine(self.Z, slice(self.n_regressors), beta)

    def _solve(self, target: int, start: Fit, noise: float, level: float) -> tuple[Fit, float]:
        """Fit a target on a working set; return the nonzero part, and the residual's size."""
        (members, beta), gram = start, self._gram(np.append(start[0], target))
        cross, gram = gram[-1, :-1], np.ascontiguousarray(gram[:-1, :-1])
        model = quadratic(gram, cross - gram @ beta, beta, 1.0 * (members >= self.n_free))
        model.size[2] = len(members) < 200  # A larger Cholesky factor costs more than it saves.
        for _ in range(20):
            descend(model, level * noise, _LASSO, 0.0, 1.0, 1e-3 * level * noise, 1000)
            left = 1 - beta @ (cross + model.gradient)
            before, noise = noise, math.sqrt(max(left, _LEAST_NOISE**2))
            if abs(noise - before) < 0.01 * before:
                break
        used = (beta != 0) | (members < self.n_free)
        return (members[used], beta[used]), noise

    def unshrunk_if_collinear(self, target: int, fit: Fit) -> Fit:
        """Refit by least squares a target that its few neighbours nearly determine."""
        left = self.residual(target, fit, short=True)
        spare = max(1 - len(fit[0]) / self.n, 0)  # as in generalised cross-validation
        if left @ left * _COLLINEAR >= self.n * spare**2:
            return fit
        gram = self._gram(np.append(fit[0], target))
        beta = np.linalg.lstsq(gram[:-1, :-1], gram[-1, :-1])[0]
        # An exact combination of others would leave no residual to test with.
        return (fit[0], beta) if 1 - beta @ gram[-1, :-1] > 1e-9 else fit

    def scaled_lassos(self, targets: np.ndarray, level: float) -> list[Fit]:
        """Regress each target on the other columns, at `level` times its residual's size."""
        free = np.arange(self.n_free)
        fits = [(free[free != t], np.zeros(self.n_free - (t < self.n_free))) for t in targets]
        noise, pending = np.ones(len(targets)), list(range(len(targets)))
        for turn in range(40):
            for i in pending:
                if len(fits[i][0]):
                    fits[i], noise[i] = self._solve(targets[i], fits[i], noise[i], level)
            if not pending or turn == 39:
                break
            residuals = np.array([self.residual(targets[i], fits[i], True) for i in pending])
            # Residuals are centred, so the columns' own centring would change nothing.
            pulls = np.abs(residuals @ self._short.T)[:, : self.n_regressors] / self.n
            unsolved = []
            for i, pull in zip(pending, pulls, strict=True):
                (members, beta), bar = fits[i], level * noise[i]
                pull[members] = pull[targets[i] : targets[i] + 1] = 0
                if pull.max(initial=0) > 1.02 * bar:
                    new = np.flatnonzero(pull > 0.8 * bar)  # Those near the bar may pass it soon.
                    most = 10 * _FIRST_BATCH if self.sparse else _FIRST_BATCH
                    new = new[np.argsort(-pull[new])[: max(most, 2 * len(members))]]
                    fits[i] = np.concatenate([members, new]), np.concatenate([beta, 0.0 * new])
                    unsolved.append(i)
            pending = unsolved
        return fits
