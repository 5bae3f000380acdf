"""Nodewise regressions: scaled lassos (Sun and Zhang 2012) of many columns on the others.

The regressions are solved together, so that one pass over X checks all of them.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize, sparse, special

from hdstat.core.jit import lean_kernel
from hdstat.core.linalg import triangle
from hdstat.solvers.path.columns import column_moments

# Floors on a scaled lasso's residual standard deviation. The residual of a column that is an exact
# combination of others shrinks with its floor, and must stay far above single precision's rounding.
_LEAST_NOISE, _LEAST_NODE_NOISE = 1e-7, 1e-3
_TOL, _ROUGH_TOL = 0.01, 0.1  # the largest move in a sweep, over the lasso's alpha
_FIRST_BATCH = 40  # columns that join a working set at once, until it is larger
_COLLINEAR = 5.0  # a variance inflation factor, beyond what sampling alone would give
_EMPTY = 1e-5  # an eigenvalue below this multiple of the mean eigenvalue counts as nearly zero
_SPARE_ROWS, _MOST_COLUMNS = 10, 2000  # what least squares on all columns needs

Fit = tuple[np.ndarray, np.ndarray]  # some columns, and their coefficients


def shares_left(weights: np.ndarray, df: int) -> np.ndarray:
    """Return one minus each row's leverage, in a fit that leaves `df` degrees of freedom.

    A row of weight w has a leverage near ``a w / (1 + a w)``, for the a that gives their sum.
    """
    n = len(weights)
    if df == n or np.ptp(weights) == 0:
        return np.full(n, df / n)
    log_w = np.log(weights)
    log_a = optimize.brentq(lambda t: special.expit(-t - log_w).sum() - df, -800, 800)
    return special.expit(-log_a - log_w)


@lean_kernel
def _scaled_lasso(
    values: np.ndarray,
    rows: Any,
    starts: np.ndarray,
    centres: np.ndarray,
    members: np.ndarray,
    beta: np.ndarray,
    r: np.ndarray,
    n: int,
    n_free: int,
    level: float,
    noise: float,
    least: float,
    tol: float,
) -> tuple[float, float]:
    """Solve a scaled lasso on the columns `members`, updating `beta` and its residual `r`.

    Returns the residual standard deviation, which starts at `noise` and is at least `least`, and a
    shift. The columns are in compressed form, with `rows` of None if they are dense. Sparse columns
    are not centred: column j exceeds its centred version by ``centres[j] * u``, where u holds the
    square roots of the weights, scaled to mean square 1. The caller must add ``shift * u`` to `r`.
    """
    shift = 0.0
    for sweep in range(5000):
        largest, square, count = 0.0, 0.0, 0
        for a in range(len(members)):
            j, pull = members[a], 0.0
            # Zero coefficients seldom change, so they are checked only in every third sweep.
            if beta[a] == 0 and sweep % 3:
                continue
            low, x = starts[j], values[starts[j] : starts[j + 1]]
            for t in range(len(x)):
                pull += x[t] * r[t if rows is None else rows[np.uint64(low + t)]]
            pull, bar = pull / n + shift * centres[j], level * noise * (j >= n_free)
            new = math.copysign(max(abs(pull + beta[a]) - bar, 0.0), pull + beta[a])
            change, beta[a], count = new - beta[a], new, count + (new != 0 and j >= n_free)
            for t in range(len(x) if change else 0):
                r[t if rows is None else rows[np.uint64(low + t)]] -= change * x[t]
            largest, shift = max(largest, abs(change)), shift + change * centres[j]
        for i in range(len(r)):
            square += r[i] * r[i]
        before, noise = noise, math.sqrt(max(square / n - shift * shift, least * least))
        # Among very many columns the noise would fall to zero, and leave no residual to test with.
        if 2 * count >= n - n_free:
            noise = max(noise, before)
        if largest <= tol * level * noise and abs(noise - before) <= tol * noise / 5:
            break
    return noise, shift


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
        # The lassos need only cross-products, so tall columns are replaced by the R of their QR.
        tall = not self.sparse and self.n > 2 * len(mean)
        self._short = np.ascontiguousarray(triangle(self.Z.T).T) if tall else self.Z

    def _combine(self, Z: Any, members: np.ndarray | slice, beta: np.ndarray) -> np.ndarray:
        total = beta @ Z[members]
        if self.sparse:
            total -= np.multiply.outer(beta @ self.level[members], self.root)
        return total

    def values(self, columns: np.ndarray) -> np.ndarray:
        """Return some columns, as rows."""
        if self.sparse:
            return self.Z[columns].toarray() - np.outer(self.level[columns], self.root)
        return self.Z[columns]

    def _residuals(self, targets: np.ndarray, fits: list[Fit]) -> np.ndarray:
        """Return the residual of each target column under its fit, as rows."""
        if self._short is self.Z:
            return np.array([self.residual(j, fit) for j, fit in zip(targets, fits, strict=True)])
        beta = np.zeros((len(targets), len(self.Z)))  # With few columns, one product is quicker.
        for row, target, (members, own) in zip(beta, targets, fits, strict=True):
            row[target], row[members] = 1.0, -own
        return beta @ self.Z

    def residual(self, target: int, fit: Fit, short: bool = False) -> np.ndarray:
        """Return the residual of a target column under a fit."""
        members, beta = np.concatenate([[target], fit[0]]), np.concatenate([[1.0], -fit[1]])
        return self._combine(self._short if short else self.Z, members, beta)

    @cached_property
    def _dual(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Factors of the pseudo-inverse of wide regressors, if most eigenvalues are nearly zero."""
        if self.sparse or not self.n - _SPARE_ROWS < self.n_regressors or self.n > _MOST_COLUMNS:
            return None
        _, sizes, turned = np.linalg.svd(triangle(self.Z[: self.n_regressors]))
        sizes = sizes[: self.n_regressors]
        if np.median(sizes**2) > _EMPTY * np.mean(sizes**2):
            return None
        kept = np.flatnonzero(sizes > 1e-10 * sizes[0])
        return turned[kept].T / sizes[kept] ** 2, turned[kept]

    def directions(self, targets: np.ndarray, level: float) -> np.ndarray:
        """Return, as rows, the part of each target that the other columns do not explain.

        In a smooth spectrum, a wavelength's residual on the few columns that the lasso selects is
        still correlated with the other wavelengths. The target's row of the pseudo-inverse, which
        is nearly orthogonal to all other columns, is then used instead.
        """
        lassos = self.scaled_lassos(targets, level, _LEAST_NODE_NOISE)
        fits = map(self._unshrunk_if_collinear, targets, lassos)
        z = self._residuals(targets, list(fits))
        determined = np.vecdot(z, z) < 0.01 * self.n
        if determined.any() and self._dual is not None:
            z[determined] = self.Z[targets[determined]] @ self._dual[0] @ self._dual[1]
        return z

    def _gram(self, members: np.ndarray) -> np.ndarray:
        part = self._short[members]
        gram = part @ part.T / self.n
        if self.sparse:
            return gram.toarray() - self.mass * np.outer(self.level[members], self.level[members])
        return gram

    def collinear_inverse(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Invert the regressors' Gram matrix, if they are collinear and fewer than the rows.

        Returns a root R of the pseudo-inverse RR', and the diagonal of the projection on the Gram
        matrix's range. An entry of that diagonal is 1 if the coefficient is estimable.
        """
        p = self.n_regressors
        if p > min(self.n - _SPARE_ROWS, _MOST_COLUMNS):
            return None
        values, vectors = np.linalg.eigh(self._gram(np.arange(p)))
        kept = values > 1e-11 * values[-1]
        if not self.sparse and values[0] < 1e-9 * values[-1]:
            # Forming the Gram matrix loses its smallest eigenvalues to rounding, as with spectra.
            # The singular values of the columns keep them.
            _, sizes, turned = np.linalg.svd(triangle(self._short[:p].T))
            values, vectors, kept = sizes**2 / self.n, turned.T, sizes > 1e-10 * sizes[0]
        values, vectors = values[kept], vectors[:, kept]
        root = vectors / np.sqrt(values)
        # `chance` is about the smallest 1 - R² that p independent columns would show when each is
        # regressed on the others. Uneven weights, as in a strong logistic fit, lower it.
        weights = self.root**2
        left = np.average(shares_left(weights, self.n - len(values)), weights=weights)
        chance = special.chdtri(self.n * left, 1 - 0.5 / p) / self.n
        if np.vecdot(root, root).max() * chance <= _COLLINEAR:
            return None
        return root, np.vecdot(vectors, vectors)

    def products(self, r: np.ndarray) -> np.ndarray:
        """Return the regressors' mean products with a vector."""
        total = self.Z @ r - self.sparse * self.level * (self.root @ r)
        return total[: self.n_regressors] / self.n

    def times(self, beta: np.ndarray) -> np.ndarray:
        """Return the regressors' combination for each row of `beta`."""
        return self._combine(self.Z, slice(self.n_regressors), beta)

    @cached_property
    def _compressed(self) -> tuple[np.ndarray, Any, np.ndarray, np.ndarray]:
        """The columns as `_scaled_lasso` takes them."""
        Z, centres = self._rough, self.sparse * math.sqrt(self.mass) * self.level
        if self.sparse:
            return Z.data, Z.indices.astype(np.uint32), Z.indptr.astype(np.int64), centres
        return Z.ravel(), None, Z.shape[1] * np.arange(len(Z) + 1, dtype=np.int64), centres

    @cached_property
    def _rough(self) -> Any:
        """Dense columns in single precision, which is ample for the lassos' tolerance."""
        return self.Z if self.sparse else self._short.astype(np.float32, order="C")

    def _solve(
        self, start: Fit, r: np.ndarray, noise: float, least: float, level: float, tol: float
    ) -> tuple[Fit, float]:
        """Fit on a working set and update the residual; return the nonzero part, and the noise."""
        settings = self.n, self.n_free, level, noise, least, tol
        (values, rows, starts, centres), (members, beta) = self._compressed, start
        noise, shift = _scaled_lasso(values, rows, starts, centres, members, beta, r, *settings)
        if self.sparse:
            r += shift / math.sqrt(self.mass) * self.root
        used = (beta != 0) | (members < self.n_free)
        return (members[used], beta[used]), noise

    def _unshrunk_if_collinear(self, target: int, fit: Fit) -> Fit:
        """Refit by least squares if the lasso's columns explain most of the target."""
        left = self.residual(target, fit, short=True)
        spare = max(1 - len(fit[0]) / self.n, 0)  # as in generalised cross-validation
        if left @ left * _COLLINEAR >= self.n * spare**2:
            return fit
        gram = self._gram(np.append(fit[0], target))
        beta = np.linalg.lstsq(gram[:-1, :-1], gram[-1, :-1])[0]
        # An exact combination of others would leave no residual to test with.
        return (fit[0], beta) if 1 - beta @ gram[-1, :-1] > 1e-9 else fit

    def scaled_lassos(
        self, targets: np.ndarray, level: float, least: float = _LEAST_NOISE
    ) -> list[Fit]:
        """Regress each target on the other columns, at `level` times its residual's size."""
        free = np.arange(self.n_free)
        fits = [(free[free != t], np.zeros(self.n_free - (t < self.n_free))) for t in targets]
        noise, pending = np.ones(len(targets)), list(range(len(targets)))
        R = self.values(targets) if self.sparse else self._short[targets]
        tols = np.full(len(targets), _TOL)
        for turn in range(40):
            for i in pending:
                if len(fits[i][0]):
                    fits[i], noise[i] = self._solve(fits[i], R[i], noise[i], least, level, tols[i])
            if not pending or turn == 39:
                break
            # Residuals are centred, so the columns' own centring would change nothing.
            pulls = np.abs((R[pending] / self.n).astype(np.float32) @ self._rough.T)
            unsolved = []
            for i, pull in zip(pending, pulls[:, : self.n_regressors], strict=True):
                (members, beta), bar = fits[i], float(level * noise[i])
                pull[members] = pull[targets[i] : targets[i] + 1] = 0
                if (worst := pull.max(initial=0)) > 1.02 * bar or tols[i] > _TOL:
                    # Columns just under the threshold may soon exceed it, so they are added too.
                    new = np.flatnonzero(pull > 0.85 * bar)
                    most = 10 * _FIRST_BATCH if self.sparse else _FIRST_BATCH
                    most = max(most, 2 * len(members))
                    # A loose tolerance is enough while there are too many to add at once.
                    waiting = len(new) > most and worst > 1.2 * bar
                    tols[i], new = (
                        _ROUGH_TOL if waiting else _TOL,
                        new[np.argsort(-pull[new])[:most]],
                    )
                    fits[i] = np.concatenate([members, new]), np.concatenate([beta, 0.0 * new])
                    unsolved.append(i)
            pending = unsolved
        return fits
