"""Fit a scorecard by its posterior mode, and estimate the prior's variances from the data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from hdstat.reject.card.matrix import CellCodes
from hdstat.reject.card.merging import pooled_violators
from hdstat.reject.card.prior import Layout, Prior
from hdstat.reject.partitions.parts import Parts
from hdstat.solvers.families import BINOMIAL
from hdstat.solvers.newton import Sums

_ROUNDS = 8  # the number of updates of the prior variances
_STALE = 0.25  # the typical change in the log-odds after which the Hessian is formed afresh
_TOLERANCE = 1e-3
_HALVINGS = 30
_TIES = 4


@dataclass(frozen=True)
class CardProblem:
    """Rows with their labels and their positive weights."""

    X: np.ndarray
    cells: CellCodes
    y: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, cells: CellCodes, y: np.ndarray, weights: np.ndarray) -> CardProblem:
        """Leave out the rows of no weight."""
        y, weights, rows = y.astype(float), weights.astype(float), np.flatnonzero(weights)
        if len(rows) == len(y):
            return cls(X, cells, y, weights)
        return cls(X.T.take(rows, axis=1).T, cells.take(rows), y[rows], weights[rows])


@dataclass(frozen=True)
class Smooth:
    """A fitted card before merging.

    Attributes
    ----------
    u : ndarray
        The coefficients of the `prior`'s basis.
    root : ndarray
        The lower Cholesky factor of their posterior precision.
    information : ndarray
        The sum of weight times p (1 - p) for each coefficient of `beta`.
    """

    prior: Prior
    u: np.ndarray
    root: np.ndarray
    information: np.ndarray
    iterations: int
    converged: bool

    @property
    def beta(self) -> np.ndarray:
        """The coefficients of the ordinary columns and of the cells."""
        return self.prior.basis @ self.u

    @property
    def df(self) -> float:
        """The effective number of parameters."""
        return float(len(self.u) - _inverse_diagonal(self.root) @ self.prior.precision)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply vectors by the posterior covariance of `u`."""
        return linalg.cho_solve((self.root, True), vectors, check_finite=False)

    def whiten(self, gradients: np.ndarray) -> np.ndarray:
        """Map gradients in `beta` to vectors whose squared length is the posterior variance."""
        projected = self.prior.basis.T @ gradients
        return linalg.solve_triangular(self.root, projected, lower=True, check_finite=False)


def card_sums(problem: CardProblem, beta: np.ndarray, hessian: bool) -> Sums:
    """Sum the negative log-likelihood and its derivatives."""
    X, cells, weights = problem.X, problem.cells, problem.weights
    loss, slope, curvature = BINOMIAL.derivatives(cells.score(X, beta), problem.y)
    gram = cells.gram(X, weights * curvature) if hessian else None
    return Sums(float(weights @ loss), cells.totals(X, weights * slope), gram)


def _classes(problem: CardProblem) -> np.ndarray:
    return np.array([problem.weights @ problem.y, problem.weights @ (1 - problem.y)])


def _curvature(problem: CardProblem, beta: np.ndarray) -> np.ndarray:
    X, cells = problem.X, problem.cells
    weights = problem.weights * BINOMIAL.derivatives(cells.score(X, beta), problem.y)[2]
    return cells.gram(X, weights)


def _inverse_diagonal(root: np.ndarray) -> np.ndarray:
    inverse = lapack.dtrtri(root, lower=True)[0]
    return np.einsum("ij,ij->j", inverse, inverse)


class _Newton:
    """Newton's method, which reuses the Hessian until the fit has changed appreciably."""

    def __init__(self, problems: Parts[CardProblem], prior: Prior, u: np.ndarray) -> None:
        self.problems, self.prior, self.u, self.steps = problems, prior, u, 0
        self.ties = sparse.csr_array((0, len(u)))
        self.at = problems.total(card_sums, prior.basis @ u, False)
        self.size = max(float(problems.total(_classes).min()), 1.0)
        self.refresh()

    def refresh(self) -> None:
        basis = self.prior.basis
        gram = self.problems.total(_curvature, basis @ self.u)
        self.hessian, self.information = basis.T @ (basis.T @ gram).T, gram.diagonal().copy()
        self.anchor = self.u
        self.factor()

    def factor(self) -> None:
        matrix = self.hessian.copy(order="F")
        matrix[np.diag_indices_from(matrix)] += self.prior.precision
        if self.ties.shape[0]:
            matrix += (self.ties.T @ self.ties).toarray()
        self.root = linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)

    def _pull(self, u: np.ndarray) -> np.ndarray:
        return self.prior.precision * u + self.ties.T @ (self.ties @ u)

    def step(self) -> float:
        """Take one step, and return its squared length in standard errors."""
        basis, moved = self.prior.basis, self.u - self.anchor
        if moved @ self.hessian @ moved > _STALE**2 * self.size:
            self.refresh()
        gradient = basis.T @ self.at.gradient + self._pull(self.u)
        step = linalg.cho_solve((self.root, True), gradient, check_finite=False)
        before, decrement = self.at.value + self.u @ self._pull(self.u) / 2, float(gradient @ step)
        self.steps += 1
        for halving in range(_HALVINGS):
            u = self.u - step / 2**halving
            at = self.problems.total(card_sums, basis @ u, False)
            if at.value + u @ self._pull(u) / 2 <= before - decrement / 2**halving / 8 + 1e-9:
                self.u, self.at = u, at
                break
        if halving:
            self.refresh()
        return decrement

    def finish(self, max_iter: int) -> bool:
        last = np.inf
        for _ in range(max_iter):
            if (decrement := self.step()) < _TOLERANCE:
                return True
            if decrement > last / 2:
                self.refresh()
            last = decrement
        return False


def _ties(layout: Layout, beta: np.ndarray, information: np.ndarray) -> list[int]:
    """List the bins that must equal the next for every constrained feature to be monotone."""
    found = []
    for cells, span, _ in layout.features:
        if sign := layout.monotone.get(cells.column):
            bins = slice(span.start, span.start + cells.ordinary)
            block = pooled_violators(sign * beta[bins], information[bins])
            found += (span.start + np.flatnonzero(np.diff(block) == 0)).tolist()
    return found


def smooth(
    problems: Parts[CardProblem],
    layout: Layout,
    prior: Prior | None = None,
    *,
    start: np.ndarray | None = None,
    rounds: int = _ROUNDS,
    max_iter: int = 100,
) -> Smooth:
    """Find the posterior mode, after some `rounds` of estimating the variances."""
    prior = prior or layout.prior
    if start is None:
        start, (bad, good) = np.zeros(len(prior.group)), problems.total(_classes) + 0.5
        if (at := layout.intercept) is not None:
            start[at] = np.log(bad / good) / (prior.basis[at, at] * layout.means[at])
    solver = _Newton(problems, prior, start)
    solver.step()
    for _ in range(rounds):
        solver.step()
        solver.prior = solver.prior.updated(solver.u, _inverse_diagonal(solver.root))
        solver.factor()
    converged, tied = solver.finish(max_iter), set[int]()
    # A large penalty forces bins that violate monotonicity to be equal, and the model is refitted
    # so that the other features can adjust.
    for _ in range(_TIES):
        if tied >= (needed := set(_ties(layout, prior.basis @ solver.u, solver.information))):
            break
        rows = np.array(sorted(tied := tied | needed))
        solver.ties = (prior.basis[rows] - prior.basis[rows + 1]) * (100 * np.sqrt(solver.size))
        solver.factor()
        converged = solver.finish(max_iter)
    return Smooth(solver.prior, solver.u, solver.root, solver.information, solver.steps, converged)
