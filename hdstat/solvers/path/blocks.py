"""Paths without a Gram matrix: on sparse columns, on large groups, or for several classes.

Each proximal Newton step is solved by block coordinate descent on the residuals, with Anderson
acceleration. A block is a group of columns, or a single column. Arrays have a row for each
response.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse

from hdstat.core.progress import progress
from hdstat.solvers.path import coordinate_descent as cd
from hdstat.solvers.path.gram import quadratic
from hdstat.solvers.path.problem import PathProblem, Steps

_FEW, _SMALL = 100, 2**15  # the most columns, and entries in them, for a multinomial Hessian
_FORCING = 100  # a Newton step's sweeps stop once the violation has fallen by this factor


def _standardized(task: PathProblem, kept: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return a column of ones and the standardised `kept` columns, as rows, and their means.

    Dense columns are centred, so zeros are returned as their means. Sparse columns are not.
    """
    n, inverse = len(task.y), 1 / task.scale[kept]
    center = task.mean[kept] * task.intercept
    if sparse.issparse(task.X):
        X = task.X
        counts = np.append(n, np.diff(X.indptr)[kept])
        entries = np.repeat(task.usable, np.diff(X.indptr))
        values = np.repeat(np.append(1.0, inverse), counts)
        values[n:] *= X.data[entries]
        rows = np.concatenate([np.arange(n), X.indices[entries]], dtype=np.int32)
        starts = np.append(0, counts.cumsum()).astype(X.indptr.dtype if X.nnz > 2**30 else np.int32)
        return sparse.csr_array((values, rows, starts), (len(counts), n)), center * inverse
    Z = np.ones((len(kept) + 1, n))
    np.subtract(task.X.T[kept], center[:, None], out=Z[1:])
    Z[1:] *= inverse[:, None]
    return Z, np.zeros(len(kept))


class BlockSolver:
    """The state of one path. Column 0 is the intercept, and a block by itself."""

    def __init__(self, task: PathProblem) -> None:
        self.task, self.kept = task, np.flatnonzero(task.usable)
        self.Z, self.left = _standardized(task, self.kept)
        (p, n), self.several = self.Z.shape, task.y.ndim == 2
        self.columns: tuple[np.ndarray, Any, np.ndarray]
        if sparse.issparse(self.Z):
            rows = self.Z.indices.astype(np.int32, copy=False).view(np.uint32)
            self.columns = self.Z.data, rows, self.Z.indptr.astype(np.int64)
        else:
            self.columns = self.Z.ravel(), None, n * np.arange(p + 1, dtype=np.int64)
        labels = self.kept if task.blocks is None else task.blocks[self.kept]
        self.firsts = np.flatnonzero(np.diff(np.append(-1, labels), prepend=-2))
        self.sizes = np.diff(self.firsts, append=p)
        self.factors = np.append(0.0, task.factors[self.kept])[self.firsts]
        self.y = np.ascontiguousarray(np.atleast_2d(task.y.T))
        self.least_loss = task.weights @ task.family.least_loss(task.y)
        self.beta = np.zeros((len(self.y), p))
        self.beta[:, 0] = task.null
        self.eta = np.ascontiguousarray(np.atleast_2d((task.offset + task.null).T))
        self.pull = np.zeros((len(self.y), len(self.firsts)))  # the lengths of the gradients
        self.alpha = math.inf
        self._moments: Any = None
        self._all = self._laid_out(np.arange(self.pull.size), 0.0)
        if task.linear:  # its Hessian never changes
            values, indices, starts = self.columns
            cd.measure(values, indices, starts, self._all, task.weights[None])
            self._moments = self._all.total.copy(), self._all.curvature.copy()

    def _lengths(self, values: np.ndarray, firsts: np.ndarray) -> np.ndarray:
        if len(firsts) == values.shape[-1]:
            return np.abs(values)
        return np.sqrt(np.add.reduceat(values * values, firsts, axis=-1))

    def _coordinates(self, active: np.ndarray, alpha: float) -> cd.Coordinates:
        """Lay out the `active` blocks: any intercepts, those about to enter, and the others."""
        early = active & (self._lengths(self.beta, self.firsts) == 0)
        early[:, 0] = active[:, 0]
        order = np.append(np.flatnonzero(early), np.flatnonzero(active ^ early))
        return self._laid_out(order, alpha)

    def _laid_out(self, order: np.ndarray, alpha: float) -> cd.Coordinates:
        response, block = np.divmod(order, len(self.firsts)) if self.several else (0 * order, order)
        column, starts = block, np.arange(len(block) + 1)
        if len(self.firsts) < self.beta.shape[1]:
            sizes = self.sizes[block]
            starts, response = np.append(0, np.cumsum(sizes)), response.repeat(sizes)
            column = (self.firsts[block] - starts[:-1]).repeat(sizes) + np.arange(starts[-1])
        spare = np.zeros((4, len(column)))
        return cd.Coordinates(column, response, starts, alpha * self.factors[block], *spare)

    def _penalty(self, at: cd.Coordinates, beta: np.ndarray) -> float:
        return cd.total_penalty(at, beta, self.task.pieces, self.task.ridge)

    def _predictor(self, at: cd.Coordinates, beta: np.ndarray) -> np.ndarray:
        eta = np.empty_like(self.y)
        eta[:] = self.task.offset.T
        cd.combine(*self.columns, at, beta, eta)
        return eta

    def _evaluate(self, eta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the loss, the residuals and the loss's second derivatives."""
        # The caller rejects a step that overflows.
        with np.errstate(over="ignore", invalid="ignore"):
            pair = (eta.T, self.y.T) if self.several else (eta[0], self.y[0])
            loss, slope, curvature = self.task.family.derivatives(*pair)
            total = self.task.weights @ loss - self.least_loss
        return total, -np.atleast_2d(slope.T), np.atleast_2d(curvature.T)

    def _measure(self, at: cd.Coordinates, variance: np.ndarray, steepest: np.ndarray) -> None:
        """Set each coordinate's centre, and each block's bound on its curvature."""
        if self._moments is None:
            cd.measure(*self.columns, at, variance)
        else:
            at.total[:], at.curvature[:] = (moment[at.column] for moment in self._moments)
        if self.task.intercept and not self.several:
            at.center[1:] = at.total[1:] / at.total[0]
            at.curvature[:] = np.maximum(at.curvature - at.center * at.total, 1e-14 * at.curvature)
        if len(at.alphas) < len(at.column):
            firsts = at.starts[:-1]
            trace = np.add.reduceat(at.curvature, firsts)
            # A group's columns are orthonormal, once they are centred.
            centred = self.task.intercept and not (self.several and self.left.any())
            bound = np.where(np.diff(at.starts) > 1, steepest[at.response[firsts]], np.inf)
            at.curvature[firsts] = np.minimum(trace, bound) if centred else trace

    def _descend(
        self,
        at: cd.Coordinates,
        start: np.ndarray,
        e: np.ndarray,
        second: np.ndarray,
        damping: float,
        tol: float,
        budget: int,
    ) -> tuple[np.ndarray, np.ndarray, float, int]:
        """Minimise the penalised quadratic approximation to the loss.

        Returns the coefficients, their linear predictor, a rough measure of the violation of
        optimality, and the number of sweeps.
        """
        task, m, w = self.task, len(start), damping * self.task.weights
        if self.several and len(at.alphas) == m <= min(_FEW, _SMALL // len(w)):
            return self._descend_exactly(at, start, e, w, tol, budget)
        second = np.maximum(second, 1e-12)
        variance, shares = np.ascontiguousarray(w * second), None
        self._measure(at, variance, damping * second.max(axis=1))
        if self.several:
            shares = np.maximum(self.y - e, 1e-12)
            variance = w * shares
        history = np.empty((cd.MEMORY + 1, m + e.size + (len(w) if self.several else 1)))
        state = np.zeros(history.shape[1])
        beta, residual, shift = self._split(state, m)
        beta[:], residual[:], first, violation = start, task.weights * e, 0.0, 0.0
        fixed = *self.columns, at, beta, residual, shift, variance, shares
        # Small updates are not skipped if the penalty curves upwards, since `sweep` then
        # understates their violations.
        slack = tol if task.pieces[:, 2].max() <= 0 else 0.0
        for count in range(budget):
            history[count % cd.MEMORY] = state
            before, violation = violation, cd.sweep(*fixed, task.pieces, task.ridge, slack)
            first = first or violation
            # `sweep` reports the violation before its updates. Estimate the violation after them
            # from the rate of convergence.
            left = violation * min(violation / before, 1.0) if count else violation
            if left <= max(tol, 0.0 if task.linear else first / _FORCING):
                break
            if count % cd.MEMORY == cd.MEMORY - 1:
                history[-1] = state
                self._extrapolate(at, history, state, variance)
        point = beta.copy()
        if task.intercept and not self.several:  # The sweeps moved centred columns.
            point[0] -= at.center @ (beta - start)
        if not task.linear:
            return point, self._predictor(at, point), first, count + 1
        # The model is exact, so its residual gives the predictor without a pass over X.
        return point, self.y - shift - residual / np.maximum(w, 1e-300), first, count + 1

    def _descend_exactly(
        self,
        at: cd.Coordinates,
        start: np.ndarray,
        e: np.ndarray,
        w: np.ndarray,
        tol: float,
        budget: int,
    ) -> tuple[np.ndarray, np.ndarray, float, int]:
        """Do as `_descend` does with the full Hessian, which suits a few correlated columns."""
        Z, shares = self.Z[at.column], (self.y - e)[at.response]
        Z = Z.toarray() if sparse.issparse(Z) else Z
        weighted = Z * shares * w
        hessian = (weighted @ Z.T) * (at.response[:, None] == at.response) - weighted @ (
            Z * shares
        ).T
        # The Hessian is singular, because adding a constant to all classes changes no probability.
        hessian.flat[:: len(Z) + 1] *= 1 + 1e-9
        model = quadratic(
            hessian, (Z * e[at.response]) @ self.task.weights, start.copy(), at.alphas
        )
        sweeps = cd.descend(model, 1.0, self.task.pieces, self.task.ridge, 1.0, tol, budget)
        # Newton's method converges quadratically, so the remaining violation is about `moved**2`.
        moved = np.abs(hessian @ (model.beta - start)).max(initial=0)
        return model.beta, self._predictor(at, model.beta), moved * moved, sweeps

    def _split(self, state: np.ndarray, m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        end = m + self.y.size
        return state[:m], state[m:end].reshape(self.y.shape), state[end:]

    def _extrapolate(
        self, at: cd.Coordinates, history: np.ndarray, state: np.ndarray, variance: np.ndarray
    ) -> None:
        """Replace `state` by its Anderson extrapolation, if that lowers the objective."""
        m = len(at.column)
        cd.mix(history, m, len(state), np.empty((cd.MEMORY, cd.MEMORY + 1)))
        guess = history[0]
        (b0, r0, s0), (b1, r1, s1) = self._split(state, m), self._split(guess, m)
        if self.several:
            change = -variance.sum(axis=0) @ ((s1 - s0) * (s1 + s0))
        else:
            change, r0, r1 = 0.0, r0 + s0 * variance, r1 + s1 * variance
        change += np.vdot((r1 - r0) / np.maximum(variance, 1e-300), r1 + r0)
        if change / 2 + self._penalty(at, b1) - self._penalty(at, b0) < 0:
            state[:] = guess

    def _violations(self, e: np.ndarray, alpha: float) -> np.ndarray:
        """Return how far each block is from its optimality condition."""
        task, weighted = self.task, self.task.weights * e
        if sparse.issparse(self.Z):  # The kernel's sums are vectorised, and scipy's are not.
            cd.measure(*self.columns, self._all, np.ascontiguousarray(weighted))
            gradient = self._all.total.reshape(len(e), -1).copy()
        else:
            gradient = (self.Z @ weighted.T).T
        gradient[:, 1:] -= gradient[:, :1] * self.left
        gradient[:, 0] *= task.intercept
        self.pull, own = self._lengths(gradient, self.firsts), alpha * self.factors
        excess, size = self.pull - own * task.pieces[0, 1], self._lengths(self.beta, self.firsts)
        at = self._laid_out(np.flatnonzero(size), alpha)
        where = at.response, at.column
        cd.subtract_slopes(at, self.beta[where], gradient, task.pieces, task.ridge)
        return np.where(size > 0, self._lengths(gradient, self.firsts), excess)

    def _solve(self, alpha: float, tol: float, budget: int, floor: float) -> tuple[float, ...]:
        """Solve at one alpha, and return its row of the record."""
        task, sweeps = self.task, 0
        # The strong rule (Tibshirani et al. 2012) guesses the active blocks. `_violations` finds
        # any that it missed.
        bar = max(2 * alpha - self.alpha, 0.8 * alpha) * task.pieces[0, 1]
        active = (self._lengths(self.beta, self.firsts) > 0) | (self.pull >= bar * self.factors)
        # If most blocks are active, sweeping over all costs less than solving again for a missed
        # one.
        active |= active.mean() > 0.7
        active[:, 0], self.alpha = task.intercept, alpha
        at = self._coordinates(active, alpha)
        beta = self.beta[at.response, at.column]
        loss, e, second = self._evaluate(self.eta)
        while True:
            ceiling = (loss + self._penalty(at, beta)) * (1 + 1e-12) + 1e-13 * abs(self.least_loss)
            for damping in 2.5 ** np.arange(30):
                new, eta, violation, used = self._descend(
                    at, beta, e, second, damping, tol / 2, min(max(budget - sweeps, 1), 500)
                )
                sweeps, found = sweeps + used, self._evaluate(eta)
                if task.linear or found[0] + self._penalty(at, new) <= ceiling:
                    beta, self.eta, (loss, e, second) = new, eta, found
                    break
            self.beta[at.response, at.column] = beta
            if loss < floor:
                return cd.SATURATED, sweeps, loss, 0.0
            if task.linear or violation <= _FORCING * tol or sweeps >= budget:
                broken = self._violations(e, alpha) > tol
                if not broken.any() or sweeps >= budget:
                    status = cd.EXHAUSTED if broken.any() else cd.CONVERGED
                    return status, sweeps, loss, self._penalty(at, beta)
                active |= broken
                at = self._coordinates(active, alpha)
                beta = self.beta[at.response, at.column]

    def steepest(self) -> float:
        """Return the largest gradient of a penalised block, over its factor."""
        penalised = self.factors > 0
        return float((self.pull[:, penalised] / self.factors[penalised]).max(initial=0))

    def follow(self, alphas: np.ndarray, tol: float, max_iter: int, floor: float) -> Steps:
        """Solve at each alpha, until the loss falls below `floor`."""
        task, solutions, record = self.task, [], []
        plan = zip(alphas, task.tolerances(alphas, tol), task.reaches(alphas), strict=True)
        before = last = self.beta
        earlier, free = self.eta, (self.factors == 0).repeat(self.sizes)
        for alpha, own_tol, reach in progress(plan, "Path", len(alphas)):
            guess = last + reach * (last - before)
            self.beta = np.where(guess * last > 0, guess, last * free)
            # Extrapolate the linear predictor too, and correct it for the coefficients that were
            # not extrapolated because they would cross zero.
            earlier, self.eta = self.eta, self.eta + reach * (self.eta - earlier)
            cd.combine(*self.columns, self._all, (self.beta - guess).ravel(), self.eta)
            row = self._solve(alpha, own_tol, max_iter, floor)
            if row[0] == cd.SATURATED:
                break
            before, last = last, self.beta
            used = np.flatnonzero(last[:, 1:].any(axis=0))
            solutions.append((last[:, 0].copy(), used, last[:, 1 + used].T))
            record.append(row)
        return self._steps(solutions, np.array(record, dtype=float).reshape(-1, 4))

    def _steps(self, solutions: list[Any], record: np.ndarray) -> Steps:
        ever = np.zeros(len(self.kept), dtype=bool)
        for _, used, _ in solutions:
            ever[used] = True
        place = np.cumsum(ever) - 1
        beta = np.zeros((len(record), ever.sum(), len(self.y)))
        constants = np.zeros((len(record), len(self.y)))
        for k, (constant, used, values) in enumerate(solutions):
            beta[k, place[used]], constants[k] = values, constant + self.left[used] @ values
        if not self.several:
            return Steps(self.kept[ever], beta[..., 0], constants[:, 0], record)
        # A number added to every class changes no probability, so unpenalised coefficients are
        # identified only up to a constant. Centre them over the classes.
        free = self.task.factors[self.kept[ever]] == 0
        beta[:, free] -= beta[:, free].mean(axis=2, keepdims=True)
        return Steps(self.kept[ever], beta, constants, record)
