"""The debiased lasso (see Dezeure et al. 2015), for every family.

The initial estimate is a lasso with its own fixed tuning, so the tests do not depend on the user's
penalty.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse, special

from hdstat.core.errors import InputError
from hdstat.regression.inference import AdjustedInference
from hdstat.regression.nodewise import WeightedColumns, shares_left
from hdstat.regression.problem import SparseProblem
from hdstat.regression.refit import RegressionEstimate
from hdstat.solvers.families import BINOMIAL, GAUSSIAN, Family
from hdstat.solvers.path import solve_path
from hdstat.solvers.penalties import lasso

# The penalties of the initial and the nodewise lassos, as multiples of the largest correlation that
# is expected between pure noise and any column.
FIT_LEVEL, NODE_LEVEL = 0.7, 0.5
_BLOCK = 2**22  # residuals or gradients held at once


@dataclass(frozen=True, eq=False)
class _Estimates:
    estimate: np.ndarray
    se: np.ndarray
    df: float
    scores: Any = None  # rows whose correlations are those of the estimates


@dataclass(frozen=True, eq=False)
class _Debiaser:
    """One response and the usable columns, of which the first `n_forced` have no penalty."""

    X: Any
    y: np.ndarray
    offset: np.ndarray
    weights: np.ndarray  # of mean 1, times any trials
    family: Family
    centred: bool
    n_forced: int
    binary: bool  # whether the mean fixes each row's variance
    keep_scores: bool

    @property
    def level(self) -> float:
        return -special.ndtri(0.5 / max(self.X.shape[1], 2)) / math.sqrt(len(self.y))

    def run(self, wanted: np.ndarray) -> _Estimates:
        return self._linear(wanted) if self.family == GAUSSIAN else self._generalised(wanted)

    def _correct(
        self, columns: WeightedColumns, wanted: np.ndarray, beta: np.ndarray, r: np.ndarray
    ) -> _Estimates:
        """Undo the shrinkage in `beta`, whose weighted residual is `r`.

        Among collinear columns a lasso errs by so much that part of its bias would stay. So
        where least squares on all columns is possible, it makes the correction.
        """
        if (inverted := columns.collinear_inverse()) is None:
            return self._by_lassos(columns, wanted, beta, r)
        found = self._by_least_squares(columns, wanted, beta, r, inverted[0])
        # Least squares cannot identify a column that is an exact combination of others, so such
        # columns get the nodewise lasso's correction.
        tied = inverted[1][wanted] < 1 - 1e-6
        if tied.any():
            rest = self._by_lassos(columns, wanted[tied], beta, r)
            found.estimate[tied], found.se[tied] = rest.estimate, rest.se
            if self.keep_scores:
                found.scores[tied] = rest.scores
        return found

    def _variance(self, r: np.ndarray, plain: Any, robust: Any, share: float = 1.0) -> np.ndarray:
        """Return the larger of the model-based variance and the sandwich variance.

        `share` is the ratio of the variance of the residual `r` to that of the errors.
        """
        if self.binary:
            return plain
        dispersion = max(r @ r / len(r) / share, 1.0 * (self.family != GAUSSIAN))
        return np.maximum(dispersion * plain, robust / share)

    def _by_least_squares(
        self,
        columns: WeightedColumns,
        wanted: np.ndarray,
        beta: np.ndarray,
        r: np.ndarray,
        root: np.ndarray,
    ) -> _Estimates:
        n, move = len(r), root @ (columns.products(r) @ root)
        df = n - self.centred - root.shape[1]
        r, robust, scores = r - columns.times(move), np.empty(len(wanted)), []
        step, evened = max(1, _BLOCK // n), r * np.sqrt(df / n / shares_left(self.weights, df))
        for start in range(0, len(wanted), step):
            part = columns.times(root[wanted[start : start + step]] @ root.T) * evened
            robust[start : start + step] = np.einsum("ij,ij->i", part, part)
            scores += list(part) if self.keep_scores else []
        variance = self._variance(r, n * np.vecdot(root, root)[wanted], robust, df / n)
        scale = np.where(np.isinf(columns.scale[wanted]), np.nan, columns.scale[wanted])
        estimate, se = beta[wanted] + move[wanted] / scale, np.sqrt(variance) / n / scale
        return _Estimates(
            estimate, se, df if self.family == GAUSSIAN else math.inf, np.array(scores)
        )

    def _by_lassos(
        self, columns: WeightedColumns, wanted: np.ndarray, beta: np.ndarray, r: np.ndarray
    ) -> _Estimates:
        (n, p), linear = self.X.shape, self.family == GAUSSIAN
        df = max(n - self.centred - np.count_nonzero(beta), 1)
        left = shares_left(self.weights, df)
        share = np.average(left, weights=self.weights)
        # A row of large weight has a high leverage, which shrinks its residual. Undo that.
        evened = r * share / left
        sums, scores, step = np.empty((4, len(wanted))), [], max(1, _BLOCK // max(n, p))
        for start in range(0, len(wanted), step):
            targets = wanted[start : start + step]
            z = columns.directions(targets, NODE_LEVEL * self.level)
            part = sums[:, start : start + step]
            part[:3] = np.vecdot(z, columns.values(targets)), z @ r, np.vecdot(z, z)
            z *= evened
            part[3] = np.vecdot(z, z)
            scores += list(z) if self.keep_scores else []
        overlap, pull, plain, robust = sums
        variance = self._variance(r, plain, robust)
        unit = np.where(overlap > 0, share * overlap, np.nan) * columns.scale[wanted]
        estimate, se = beta[wanted] + pull / unit, np.sqrt(variance) / unit
        return _Estimates(estimate, se, df if linear else math.inf, np.array(scores))

    def _linear(self, wanted: np.ndarray) -> _Estimates:
        p, y = self.X.shape[1], (self.y - self.offset)[:, None]
        if sparse.issparse(self.X):
            both = sparse.hstack([self.X, sparse.csc_array(y)], format="csc")
        else:
            both = np.vstack([self.X.T, y.T]).T
        columns = WeightedColumns(both, self.weights, self.centred, self.n_forced, p)
        fit, beta = columns.scaled_lassos(np.array([p]), FIT_LEVEL * self.level)[0], np.zeros(p)
        if np.ptp(self.weights):
            # Unequal sampling weights increase chance correlations, so raise the penalty to match.
            squares = columns.residual(p, fit) ** 2
            raised = math.sqrt(max(self.weights @ squares / max(squares.sum(), 1e-300), 1))
            fit = columns.scaled_lassos(np.array([p]), raised * FIT_LEVEL * self.level)[0]
        beta[fit[0]] = fit[1] * columns.scale[p] / columns.scale[fit[0]]
        return self._correct(columns, wanted, beta, columns.residual(p, fit) * columns.scale[p])

    def _lasso(self, factors: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit a lasso with alpha proportional to the residuals' size, first measured at `eta`."""
        options: dict[str, Any] = {"weights": self.weights, "offset": self.offset, "tol": 1e-6}
        options |= {"family": self.family, "factors": factors, "intercept": self.centred}
        noise, shares = math.inf, self.weights / self.weights.mean()
        # A binary response needs one fit: the null model's residual size is an upper bound.
        for _ in range(1 if self.binary else 8):
            before = noise
            noise = math.sqrt(np.mean((shares * (self.y - self.family.mean(eta))) ** 2))
            if noise > 0.95 * before:
                break
            alphas = np.array([FIT_LEVEL * self.level * noise])
            path = solve_path(self.X, self.y, lasso(), alphas, min_ratio=1e-12, **options)
            if not len(path.alphas):
                raise InputError("The classes are separated.")
            eta = path.linear_predictor(self.X)[:, 0] + self.offset
        return path.dense()[0], eta

    def _linearised(self, beta: np.ndarray, eta: np.ndarray, wanted: np.ndarray) -> _Estimates:
        _, slope, variance = self.family.derivatives(eta, self.y)
        variance, p = np.maximum(variance, 1e-10), self.X.shape[1]
        columns = WeightedColumns(self.X, self.weights * variance, self.centred, self.n_forced, p)
        return self._correct(columns, wanted, beta, -slope * np.sqrt(self.weights / variance))

    def _generalised(self, wanted: np.ndarray) -> _Estimates:
        """Debias a GLM, then again with no penalty on the columns that were significant."""
        p, shares = self.X.shape[1], self.weights / self.weights.sum()
        null = self.offset + self.centred * self.family.null_intercept(self.y, shares, self.offset)
        factors = 1.0 * (np.arange(p) >= self.n_forced)
        beta, eta = self._lasso(factors, null)
        tried = np.union1d(wanted, np.flatnonzero(beta))
        first, at = self._linearised(beta, eta, tried), np.searchsorted(tried, wanted)
        proven = tried[np.abs(first.estimate) > -special.ndtri(0.025 / p) * first.se]
        if factors[proven].any():
            factors[proven] = 0
            with suppress(InputError):  # Without a penalty they may separate the classes.
                return self._linearised(*self._lasso(factors, null if self.binary else eta), wanted)
        return _Estimates(first.estimate[at], first.se[at], first.df)


def _debiaser(problem: SparseProblem, keep_scores: bool = False) -> _Debiaser:
    n, roles = len(problem.y), problem.roles
    trials = 1.0 if problem.trials is None else problem.trials
    own = np.ones(n) if problem.weights is None else problem.weights / trials
    return _Debiaser(
        problem.design.X[:, roles.usable],
        problem.y,
        np.zeros(n) if problem.offset is None else problem.offset,
        own / own.mean() * trials,
        problem.family,
        roles.centred,
        len(roles.forced),
        bool(problem.design.classes) and np.ptp(own) == 0,
        keep_scores,
    )


def _places(problem: SparseProblem, columns: np.ndarray) -> np.ndarray:
    places = np.zeros(len(problem.design.names), dtype=int)
    places[problem.roles.usable] = np.arange(len(problem.roles.usable))
    return places[columns]


def _against_first(whole: _Debiaser, k: int, wanted: np.ndarray) -> _Estimates:
    """Compare class k with the first. Their rows alone follow a logistic model."""
    rows = np.flatnonzero(whole.y[:, 0] + whole.y[:, k])
    weights = whole.weights[rows] / whole.weights[rows].mean()
    pair = replace(whole, X=whole.X[rows], y=whole.y[rows, k], offset=whole.offset[rows])
    try:
        return replace(pair, weights=weights, family=BINOMIAL).run(wanted)
    except InputError:  # Unpenalised columns separate these two classes.
        return _Estimates(np.full(len(wanted), np.nan), np.full(len(wanted), np.nan), math.inf)


def debias(problem: SparseProblem, columns: np.ndarray) -> AdjustedInference:
    """Debias the coefficients of some usable columns. Forced ones get unadjusted tests."""
    others = list(range(1, problem.y.shape[1])) if problem.several else [0]
    parts = [_Estimates(np.empty(0), np.empty(0), math.inf)]
    if len(columns):
        whole, wanted = _debiaser(problem), _places(problem, columns)
        parts = [_against_first(whole, k, wanted) if k else whole.run(wanted) for k in others]
    return AdjustedInference(
        np.tile(columns, len(others)),
        np.repeat(others, len(columns)),
        np.concatenate([part.estimate for part in parts]),
        np.concatenate([part.se for part in parts]),
        parts[0].df,
        np.tile(np.isin(columns, problem.roles.forced), len(others)),
        len(problem.roles.candidates) * len(others),
    )


def debiased_estimate(problem: SparseProblem, columns: np.ndarray) -> RegressionEstimate:
    """Return the debiased coefficients of a linear model, with their covariance."""
    found = _debiaser(problem, keep_scores=True).run(_places(problem, columns))
    scores = np.reshape(found.scores, (len(columns), len(problem.y)))
    scores = scores * (found.se / np.maximum(np.linalg.norm(scores, axis=1), 1e-300))[:, None]
    return RegressionEstimate(columns, found.estimate, scores @ scores.T, found.df)
