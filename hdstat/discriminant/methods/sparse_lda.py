"""Sparse LDA's numerics: a graphical lasso and a lasso for the mean difference, in turn."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from hdstat.covariance.glasso.kernels import quadratic_lasso
from hdstat.covariance.glasso.solver import GlassoSolution, solve
from hdstat.discriminant.methods.rules import DecisionRule, Method, Pooled

MEAN_ALPHAS = [0.0, 0.05, 0.1, 0.2, 0.35]


def default_rhos(n: int, p: int) -> list[float]:
    """Return the default grid of penalties, which includes smaller ones as n / p grows."""
    ladder = [0.8, 0.4, 0.2, 0.1, 0.05, 0.025, 0.00625, 0.0016, 0.0004]
    return [rho for rho in ladder if rho >= min(0.2, 0.018 * p / n)]


def extended_bic(
    loss: float, n: int, p: int, shifted: int, edges: int, gamma: tuple[float, float] = (0.5, 0.5)
) -> float:
    """Return EBIC from ``-log det C + tr(C scatter)`` and the numbers of non-zero parameters."""
    supports = math.lgamma(p + 1) - math.lgamma(shifted + 1) - math.lgamma(p - shifted + 1)
    extension = 2 * gamma[0] * supports + 4 * gamma[1] * edges * math.log(p)
    return n * loss + (shifted + edges) * math.log(n) + extension


@dataclass(frozen=True)
class LDAEstimate:
    """The half difference `delta`, its absolute penalty `lam`, and the precision's `graph`.

    `ran_away` means that delta diverged, in which case it is set to zero.
    """

    delta: np.ndarray
    lam: float
    graph: GlassoSolution
    rounds: int = 0
    converged: bool = True
    ran_away: bool = False


class LDAProblem:
    """Minimise ``-log det C + tr(C scatter(delta)) + rho |C| + lam |delta|``."""

    def __init__(self, pooled: Pooled, penalize_diagonal: bool) -> None:
        self.half, self.penalize_diagonal = pooled.half, penalize_diagonal
        self.weight = 4 * pooled.share * (1 - pooled.share)
        self.S = pooled.covariance()
        # A column that is constant within each class would have infinite precision.
        np.fill_diagonal(self.S, np.maximum(self.S.diagonal(), 1e-8))

    def scatter(self, delta: np.ndarray) -> np.ndarray:
        """Return the mean outer product of the residuals from class means `delta` off centre."""
        rest = math.sqrt(self.weight) * (self.half - delta)
        return self.S + np.outer(rest, rest)

    def graph(
        self, S: np.ndarray, rho: float, start: GlassoSolution | None, tol: float
    ) -> GlassoSolution:
        """Solve for the precision."""
        return solve(S, rho, self.penalize_diagonal, start, tol)

    def largest_lam(self, precision: np.ndarray) -> float:
        """Return the smallest penalty at which `precision` gives no mean difference."""
        return 2 * self.weight * float(np.abs(precision @ self.half).max())

    def alternate(self, start: LDAEstimate, lam: float, tol: float, max_rounds: int) -> LDAEstimate:
        """Update delta and then C, until delta moves by under `tol` of the largest `half`."""
        delta, graph, p = start.delta, start.graph, len(self.half)
        size = float(np.abs(self.half).max()) or 1.0
        penalty = np.full(p, lam / (2 * self.weight))
        fitted_to, run = delta, 0
        for rounds in range(1, max_rounds + 1):
            C, before, delta = graph.precision, delta, delta.copy()
            quadratic_lasso(C, p, C @ (self.half - delta), delta, penalty, tol * size / 10, 10_000)
            if np.abs(delta).max() > 2 * size:
                # Delta is diverging: it grows in one column, whose entries in C then account for
                # the mean differences in the others.
                return LDAEstimate(0 * delta, lam, start.graph, rounds, ran_away=True)
            step = delta - before
            moved = float(max(np.abs(step).max(), np.abs(delta - fitted_to).max())) / size
            done = moved < tol and rounds > 1
            # Plain alternation converges slowly when C and delta trade off, so momentum is added.
            run = run + 1 if rounds > 1 and step @ (delta - fitted_to) > 0 else 0
            ahead = 0.0 if done or rounds == max_rounds else run / (run + 3)
            fitted_to = np.where(delta * (delta + ahead * step) > 0, delta + ahead * step, 0.0)
            # C is solved only slightly more accurately than delta is known. The tolerance also
            # falls with each round, or the errors in C and delta could keep each other from
            # shrinking.
            gap = max(min(max(moved, tol) / 5, 0.01 / rounds) ** 2, 1e-12)
            graph = self.graph(self.scatter(fitted_to), graph.rho, graph, gap)
            if done:
                break
        return LDAEstimate(delta, lam, graph, rounds, done and graph.converged)


@dataclass(frozen=True)
class SparseLDAMethod(Method):
    """Sparse LDA on a grid of falling `rho` and rising shares of the largest `lam`."""

    penalize_diagonal: bool = True
    gamma: tuple[float, float] = (0.5, 0.5)
    max_iter: int = 1000

    title = "Sparse linear discriminant analysis, by alternation"

    @property
    def _grid(self) -> tuple[list[float], list[float]]:
        return self.axes["precision_alpha"], self.axes["mean_alpha"]

    def rules(self, Z: np.ndarray, y: np.ndarray) -> list[DecisionRule]:
        """Fit the grid, as exactly as a comparison of its points needs."""
        pooled = Pooled.of(Z, y)
        problem, graph, found = LDAProblem(pooled, self.penalize_diagonal), None, []
        # Once delta is zero, it stays zero at any larger lam or smaller rho, so those fits are
        # skipped.
        collapse, collapsed = math.inf, replace(self.empty(Z.shape[1]), detail=0 * pooled.half)
        rhos, shares = self._grid
        for rho in rhos:
            graph = problem.graph(problem.S, rho, graph, 1e-6)
            fit, top = LDAEstimate(pooled.half, 0.0, graph), problem.largest_lam(graph.precision)
            for share in shares:
                if 0 < share < collapse and not fit.ran_away:
                    fit = problem.alternate(fit, share * top, 2e-3, 50)
                    collapse = collapse if fit.delta.any() or fit.ran_away else share
                # The grid keeps only delta: its precision matrices would fill the memory.
                alive = share < collapse and not fit.ran_away
                found.append(
                    replace(self._rule(pooled, fit), detail=fit.delta) if alive else collapsed
                )
        return found

    def finish(self, Z: np.ndarray, y: np.ndarray, rule: DecisionRule, at: int) -> DecisionRule:
        """Refit the chosen point of the grid to full accuracy."""
        pooled, (rho, share) = Pooled.of(Z, y), list(product(*self._grid))[at]
        problem = LDAProblem(pooled, self.penalize_diagonal)
        graph = problem.graph(problem.S, rho, None, 1e-12)
        fit = LDAEstimate(pooled.half, 0.0, graph, 1, graph.converged)
        if share:
            lam = share * problem.largest_lam(graph.precision)
            graph = problem.graph(problem.scatter(rule.detail), graph.rho, graph, 1e-8)
            fit = problem.alternate(LDAEstimate(rule.detail, lam, graph), lam, 1e-6, self.max_iter)
        return self._rule(pooled, fit)

    def _rule(self, pooled: Pooled, fit: LDAEstimate) -> DecisionRule:
        (n, p), v = pooled.residuals.shape, int(np.count_nonzero(fit.delta))
        return replace(
            pooled.rule(2 * fit.graph.precision @ fit.delta, self.prior, fit.delta),
            usable=v > 0,
            converged=fit.converged,
            iterations=fit.rounds,
            ebic=extended_bic(fit.graph.loss(), n, p, v, fit.graph.n_edges, self.gamma),
            detail=fit,
        )


class ScoutMethod(SparseLDAMethod):
    """Sparse LDA with no penalty on the mean difference."""

    title = "Scout: LDA with a sparse precision matrix"

    @property
    def _grid(self) -> tuple[list[float], list[float]]:
        return self.axes["alpha"], [0.0]
