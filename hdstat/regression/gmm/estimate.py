"""FGMM's selection and estimates, with the columns or external variables as instruments."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from hdstat.core.errors import InputError, listing
from hdstat.regression.gmm.instrumented import search_instrumented
from hdstat.regression.gmm.moments import (
    Function,
    OveridentificationTest,
    basis,
    second_instruments,
)
from hdstat.regression.gmm.search import ColumnSelection, search
from hdstat.regression.problem import SparseProblem
from hdstat.regression.refit import RegressionEstimate, Regressors, is_perfect
from hdstat.regression.roles import standardize
from hdstat.solvers import newton

Fitted = tuple[np.ndarray, np.ndarray]  # coefficients and their covariance


@dataclass(frozen=True)
class FocusedFit:
    """What FGMM found."""

    selection: ColumnSelection  # Its indices refer to `roles.usable`, not to the design.
    estimate: RegressionEstimate
    test: OveridentificationTest
    correlations: np.ndarray  # of the residual with both instruments of each selected column


@dataclass(frozen=True, eq=False)
class MomentConditions:
    """Each usable column's instruments: itself or an `external` one, and a `function` of that."""

    problem: SparseProblem
    external: np.ndarray | None
    function: Function

    def _instruments(self, support: np.ndarray | slice) -> np.ndarray:
        if self.external is None:
            return self.problem.design.X[:, self.problem.roles.usable[support]]
        return self.external[:, support]

    def _identified(self, support: np.ndarray) -> tuple[np.ndarray, Regressors, np.ndarray]:
        """Return a support's independent part, its regressors, and a basis of its instruments."""
        problem, columns = self.problem, self.problem.roles.usable[support]
        regressors = Regressors.of(problem.design.X, columns, problem.roles.intercept)
        kept, Z = np.isin(columns, regressors.columns), regressors.Z
        W, centred = (
            self._instruments(support[kept]),
            problem.roles.centred or self.external is not None,
        )
        F, H = standardize(W, centred)[0], second_instruments(W, self.function)
        Q = basis(np.column_stack([np.ones((len(W), int(centred))), F, H]))
        if (
            self.external is not None
            and np.linalg.matrix_rank(Q.T @ Z, 1e-7 * len(Z) ** 0.5) < Z.shape[1]
        ):
            raise InputError(
                "The instruments cannot tell apart the effects of "
                f"{listing(problem.named(columns[kept]))}. Give each of them an instrument of its "
                "own that predicts it."
            )
        return support[kept], regressors, Q

    def check_forced(self) -> None:
        """Refuse external instruments that do not identify the forced columns."""
        if self.external is not None and len(self.problem.roles.forced):
            self._identified(np.arange(len(self.problem.roles.forced)))

    def select(self, max_iter: int) -> ColumnSelection:
        """Select by the stepwise search."""
        (Z, y), n_forced = self.problem.standardized(), len(self.problem.roles.forced)
        if self.external is None:
            return search(Z, y, n_forced, self.function, max_iter)
        F, H = standardize(self.external)[0], second_instruments(self.external, self.function)
        return search_instrumented(Z, y, F, H, n_forced, max_iter)

    def smoothed(
        self, plain_squares: bool, alpha: float, max_iter: int
    ) -> tuple[ColumnSelection, np.ndarray]:
        """Select by the smoothed algorithm, and return its coefficients too.

        With `plain_squares` the second instruments are the squares of the uncentred first ones.
        """
        from hdstat.regression.gmm.smoothed import smoothed_fgmm

        design, roles, W = self.problem.design, self.problem.roles, self._instruments(slice(None))
        X, y = design.X[:, roles.usable], design.y
        H = standardize(W * W)[0] if plain_squares else second_instruments(W, self.function)
        mean, level = roles.centred * X.mean(axis=0), roles.centred * y.mean()
        selection, beta = smoothed_fgmm(
            X - mean, y - level, standardize(W)[0], H, len(roles.forced), alpha, max_iter
        )
        if len(selection.support) > len(y) - 3:
            raise InputError(
                f"The smoothed algorithm kept {len(selection.support):,} columns, too many for "
                f"{len(y):,} rows. It depends on units: rescale the response, raise alpha, or use "
                "method='search'."
            )
        shrunk = np.zeros(len(design.names))
        shrunk[roles.usable] = beta
        if roles.intercept is not None:
            shrunk[roles.intercept] = (level - mean @ beta) / design.X[0, roles.intercept]
        return selection, shrunk

    def estimate(self, selection: ColumnSelection, estimator: str) -> FocusedFit:
        """Estimate the selected columns' coefficients, and test the over-identifying moments."""
        support, regressors, Q = self._identified(selection.support)
        Z, y = regressors.Z, self.problem.design.y
        first = _robust_least_squares(Z, y) if self.external is None else _two_stage(Z, y, Q)
        second, test = _two_step(Z, y, Q, first)
        beta, cov = second if estimator == "gmm" else first
        estimate = regressors.original(beta, cov, len(y) - Z.shape[1])
        correlations = self.correlations(support, y - Z @ beta)
        return FocusedFit(replace(selection, support=support), estimate, test, correlations)

    def correlations(self, support: np.ndarray, e: np.ndarray) -> np.ndarray:
        """Correlate a residual with both instruments of each column of a support."""
        W, y = self._instruments(support), self.problem.design.y
        F, H = standardize(W)[0], second_instruments(W, self.function)
        unit = standardize(e[:, None])[0][:, 0] * (not is_perfect(e, y)) / len(y)
        return np.column_stack([unit @ F, np.where(H.any(axis=0), unit @ H, np.nan)])


def _pseudo_inverse(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pseudo-inverse of independent columns, and the rows' leverages."""
    Q, R = linalg.qr(Z, mode="economic", check_finite=False)
    return np.linalg.inv(R) @ Q.T, np.einsum("ij,ij->i", Q, Q)


def _robust_least_squares(Z: np.ndarray, y: np.ndarray) -> Fitted:
    """Fit with HC3 errors. A row that is fitted exactly is given the average variance."""
    inverse, leverage = _pseudo_inverse(Z)
    beta, df = inverse @ y, len(y) - Z.shape[1]
    e, free = y - Z @ beta, 1 - leverage
    spread = np.where(free > 1e-10, e / np.maximum(free, 1e-10), math.sqrt(e @ e / df))
    return beta, (inverse * spread**2) @ inverse.T


def _two_stage(Z: np.ndarray, y: np.ndarray, Q: np.ndarray) -> Fitted:
    """Fit with the orthonormal instruments `Q`, with HC1 errors."""
    inverse = _pseudo_inverse(Q @ (Q.T @ Z))[0]
    beta, df = inverse @ y, len(y) - Z.shape[1]
    return beta, (inverse * (y - Z @ beta) ** 2) @ inverse.T * len(y) / df


def _two_step(
    Z: np.ndarray, y: np.ndarray, Q: np.ndarray, first: Fitted
) -> tuple[Fitted, OveridentificationTest]:
    """Weight the moments ``Q'e`` by their covariance at the `first` fit; add Hansen's J test."""
    e, df = y - Z @ first[0], Q.shape[1] - Z.shape[1]
    if df == 0 or Q.shape[1] >= len(y) or is_perfect(e, y):
        return first, OveridentificationTest(math.nan, df, math.nan)
    values, vectors = np.linalg.eigh(newton.gram(Q, e * e))
    # A dummy for a single row gives a moment of zero variance, so the eigenvalues get a floor.
    whiten = (vectors / np.sqrt(np.maximum(values, 1e-12 * values[-1]))).T
    slopes, moments = whiten @ (Q.T @ Z), whiten @ (Q.T @ e)
    inverse = _pseudo_inverse(slopes)[0]
    step = inverse @ moments
    statistic = float(((moments - slopes @ step) ** 2).sum())
    test = OveridentificationTest(statistic, df, float(special.chdtrc(df, statistic)))
    return (first[0] + step, inverse @ inverse.T), test
