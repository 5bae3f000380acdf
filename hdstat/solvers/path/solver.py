"""Paths of penalised generalised linear models, on arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from hdstat.core.checks import check_memory
from hdstat.core.errors import InputError
from hdstat.core.jit import callback, kernel
from hdstat.core.progress import progress
from hdstat.solvers.families import GAUSSIAN, Family
from hdstat.solvers.path import coordinate_descent as cd
from hdstat.solvers.path.columns import by_column, column_moments, products
from hdstat.solvers.penalties import Penalty

_HUGE = 1e100  # an alpha that keeps every penalised column out
_SLOTS = 48  # past residuals that the screening bounds may refer to
_WORK_PER_CALL = 5e7  # entries of X times alphas, between chances for Ctrl-C


@dataclass(frozen=True)
class Path:
    """Solutions at falling alphas, on the columns' original scale.

    Attributes
    ----------
    alphas, intercepts : ndarray
    columns : ndarray
        The columns of X that are nonzero anywhere on the path, in order.
    coef : ndarray
        Their coefficients, with a row for each alpha.
    scale : ndarray
        What their coefficients were multiplied by in the penalty.
    loss, objective : ndarray
        Half the mean deviance, and the same with the penalty.
    converged, sweeps : ndarray
    alpha_max : float
        The least alpha at which no penalised column enters.
    saturated : bool
        Whether the path stopped early at a nearly perfect fit, as when classes are separated.
    """

    alphas: np.ndarray
    intercepts: np.ndarray
    columns: np.ndarray
    coef: np.ndarray
    scale: np.ndarray
    loss: np.ndarray
    objective: np.ndarray
    converged: np.ndarray
    sweeps: np.ndarray
    alpha_max: float
    saturated: bool
    n_columns: int

    def dense(self) -> np.ndarray:
        """Return the coefficients of all columns, with a row for each alpha."""
        full = np.zeros((len(self.alphas), self.n_columns))
        full[:, self.columns] = self.coef
        return full

    def linear_predictor(self, X: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the linear predictor of `X`, or of some `rows`, with a column for each alpha."""
        used = X[:, self.columns] if rows is None else X.T[np.ix_(self.columns, rows)].T
        return used @ self.coef.T + self.intercepts


def solve_path(
    X: np.ndarray,
    y: np.ndarray,
    penalty: Penalty,
    alphas: np.ndarray | None = None,
    *,
    family: Family = GAUSSIAN,
    weights: np.ndarray | None = None,
    factors: np.ndarray | None = None,
    intercept: bool = True,
    standardize: bool = True,
    n_alphas: int = 100,
    min_ratio: float | None = None,
    tol: float = 1e-7,
    max_iter: int = 10_000,
) -> Path:
    """Minimise ``loss + sum_j P(sd_j |b_j|)`` at each alpha, starting from the one before.

    Parameters
    ----------
    X, y : ndarray
        X is read in place if it is in Fortran order. Its constant columns never enter.
    penalty : Penalty
        For least squares its ridge is divided by the spread of y, as in glmnet.
    alphas : ndarray, optional
        Falling and not negative. Wide gaps, as from `alpha_max` to the first, are crossed in the
        default steps. By default, `n_alphas` geometric steps from `alpha_max` down to
        `min_ratio` of it: 0.05 if there are more columns than rows, or else 0.001.
    family : Family
    weights : ndarray, optional
        Zero leaves a row out, so that a fold needs no copy of X.
    factors : ndarray, optional
        Each column's multiple of alpha: 0 for no penalty, and infinity to leave it out.
    intercept, standardize : bool
    tol : float
        The largest violation of the optimality conditions, relative to the spread of y.
    max_iter : int
        The most sweeps at each alpha.

    Returns
    -------
    Path
        A saturated path is shorter than `alphas`, and may be empty.
    """
    n, p = X.shape
    weights = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    factors = np.ones(p) if factors is None else factors
    solver = _PathSolver(X, y, weights, factors, penalty, family, intercept, standardize)
    # A penalty that levels off has no minimum once the classes are separated.
    floor = 0.01 if not penalty.convex else 0.001 if alphas is None else 1e-9
    top = solver.alpha_max(tol, max_iter)
    if min_ratio is None:
        min_ratio = 0.05 if solver.n_candidates > np.count_nonzero(weights) else 0.001
    if alphas is None:
        steps = (top or solver.spread) * min_ratio ** np.linspace(0, 1, n_alphas)
    else:
        steps = np.asarray(alphas, dtype=float)
    grid, wanted = _bridge(steps, top, min(min_ratio ** (1 / 99), 0.98))
    betas, record = solver.follow(grid, tol, max_iter, floor)
    kept = wanted[wanted < len(betas)]
    return solver.path(grid[kept], betas[kept], record[kept], top, len(kept) < len(wanted))


def _bridge(alphas: np.ndarray, top: float, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Fill the wide gaps below `top` from a geometric grid; say where `alphas` ended up."""
    above = np.minimum(np.append(top, alphas[:-1]), top)
    wide = alphas < above * step**1.5
    if not wide.any():
        return alphas, np.arange(len(alphas))
    ladder = top * step ** np.arange(math.log(1e-5) / math.log(step))
    inside = (ladder[:, None] <= above[wide]) & (ladder[:, None] > alphas[wide] / step**0.25)
    grid = np.union1d(alphas, ladder[inside.any(axis=1)])
    return grid[::-1], len(grid) - 1 - np.searchsorted(grid, alphas)


@cache
def _compile(family: Family) -> Any:
    """Compile a family's loop over rows, for the kernels to call."""
    signature = "f8(f8[::1], f8[::1], f8[::1], f8[::1])"
    if family.fused is not None:
        return callback(family.fused, signature)
    derivatives = kernel(family.derivatives)

    def fused(y: np.ndarray, w: np.ndarray, eta: np.ndarray, curvature: np.ndarray) -> float:
        loss, first, second = derivatives(eta, y)
        for i in range(len(y)):
            eta[i], curvature[i] = -first[i], w[i] * second[i]
        return (w * loss).sum()

    return callback(fused, signature, cache=False)


class _PathSolver:
    """The kernels' state, which it sets up, enlarges and reads."""

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        factors: np.ndarray,
        penalty: Penalty,
        family: Family,
        intercept: bool,
        standardize: bool,
    ) -> None:
        columns = by_column(X)
        mean, sd = column_moments(columns.T, weights)
        usable = (sd > 1e-14 * np.abs(mean)) & np.isfinite(factors)
        scale = np.where(usable & standardize, sd, 1.0)
        center = mean if intercept else np.zeros_like(mean)
        linear, y = family == GAUSSIAN, np.asarray(y, dtype=float)
        if not linear and np.ptp(y[weights > 0]) == 0:
            raise InputError("The response has only one class among the rows to be fitted.")
        level = float(weights @ y if intercept else family.mean(0.0))
        null = float(family.link(level))  # the predictor of the model without columns
        self.fused = None if linear else _compile(family)
        self.offset = level if linear else 0.0
        self.spread = math.sqrt(weights @ (y - level) ** 2) or 1.0
        losses, _, curvature = family.derivatives(np.full(len(y), null), y)
        least_loss = 0.0 if linear else float(weights @ family.least_loss(y))
        self.null_loss = weights @ losses - least_loss
        self.convex, self.n_candidates = penalty.convex, int(usable.sum())
        self.problem = cd.Problem(
            columns,
            y - self.offset,
            weights,
            center,
            scale,
            np.where(usable, factors, 1.0),
            np.array([*penalty.pieces, (np.inf, 0, 0)]),
            penalty.ridge / (self.spread if linear else 1.0),
            least_loss,
        )
        # With few columns, one product gives least squares all that it needs from X.
        self.whole = linear and self.n_candidates <= min(len(y), 1000)
        inside = usable if self.whole else usable & (factors == 0)
        self._start_screen(usable & ~inside, np.hypot(sd, mean - center) / scale)
        self._start_work(
            np.flatnonzero(inside), intercept and not linear, null, weights * curvature
        )

    def _start_screen(self, outside: np.ndarray, norms: np.ndarray) -> None:
        slots = min(_SLOTS, 2 + len(outside) // 8)
        users = np.zeros(slots, np.int64)
        users[0] = np.count_nonzero(outside)
        self.screen = cd.Screen(
            seen=np.where(outside, np.inf, -np.inf),
            norms=norms,
            slot=np.zeros(len(outside), np.uint8),
            users=users,
            residuals=np.zeros((slots, len(self.problem.y))),
            ratio=np.ones(slots),
            radius=np.zeros(slots),
        )

    def _start_work(
        self, members: np.ndarray, constant: bool, null: float, variance: np.ndarray
    ) -> None:
        problem, n = self.problem, len(self.problem.y)
        members = np.append(-1, members) if constant else members
        size = len(members)
        room = size if self.whole else min(size + 160, self.n_candidates + 1)
        self.work = work = cd.Working(
            np.array([size, 0, not problem.ridge]),
            residual=np.zeros(n),
            variance=variance,
            gram_weights=variance.copy(),
            wasted_steps=np.zeros(1, np.int64),
            **self._storage(room),
        )
        work.members[:size] = members
        if constant:
            work.Z[0], work.beta[0] = 1.0, null
        if self.whole:
            work.gram[:], work.target[:] = products(problem, members)
            work.factors[:] = problem.factors[members]
        else:
            cd.admit(work, problem, 0)

    def _storage(self, room: int) -> dict[str, np.ndarray]:
        n = 0 if self.whole else len(self.problem.y)
        check_memory(
            room * (2 * room + n),
            f"A fit with {room:,} columns in play",
            "Use a larger alpha or l1_ratio, or fewer columns.",
        )
        vectors = {name: np.zeros(room) for name in ("factors", "target", "beta", "gradient")}
        squares = {name: np.empty((room, room)) for name in ("gram", "root")}
        vectors["order"] = np.zeros(room, np.int64)
        return {"members": np.zeros(room, np.int64), "Z": np.empty((room, n))} | vectors | squares

    def _enlarge(self) -> None:
        room = min(2 * len(self.work.members), self.n_candidates + 1)
        larger = self._storage(room)
        for name, array in larger.items():
            old = getattr(self.work, name)
            old = old[: self.work.size[1]] if name == "root" else old
            array[tuple(map(slice, old.shape))] = old
        self.work = self.work._replace(**larger)

    def alpha_max(self, tol: float, max_iter: int) -> float:
        """Fit the unpenalised columns, and return the least alpha that keeps the others out."""
        if not len(self.follow(np.array([_HUGE]), tol / 100, max_iter, 1e-6)[0]):
            raise InputError(
                "The unpenalised columns separate the two classes, so their coefficients are "
                "infinite. Penalise them, or leave them out."
            )
        work, problem = self.work, self.problem
        inside = np.flatnonzero(work.factors)
        outside = np.flatnonzero(self.screen.seen > 0)
        top = max(
            (np.abs(work.gradient[inside]) / work.factors[inside]).max(initial=0),
            (self.screen.seen[outside] / problem.factors[outside]).max(initial=0),
        )
        return float(top / problem.pieces[0, 1]) if top > 1e-12 * self.spread else 0.0

    def _plan(self, alphas: np.ndarray, tol: float) -> np.ndarray:
        plan = np.zeros((len(alphas), 3))
        plan[:, 0] = alphas
        # Far down a path, the tolerance must stay small beside alpha itself.
        plan[:, 1] = np.minimum(
            tol * self.spread, np.maximum(1e3 * tol * alphas, 1e-12 * self.spread)
        )
        if self.convex and len(alphas) > 2:
            gaps = np.diff(alphas)
            plan[2:, 2] = np.minimum(gaps[1:] / np.minimum(gaps[:-1], -1e-300), 1.5)
        return plan

    def follow(
        self, alphas: np.ndarray, tol: float, max_iter: int, floor: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the members' coefficients and the kernel's record, up to any saturation."""
        plan = self._plan(alphas, tol)
        fixed = self.screen, self.problem, self.fused, plan, max_iter, floor * self.null_loss
        betas, record = np.zeros((len(plan), len(self.work.beta))), np.zeros((len(plan), 4))
        stride = max(1, int(_WORK_PER_CALL / max(self.problem.columns.size, 1)))
        starts = range(0, len(plan), stride)
        for k in progress(starts, "Path", len(starts)):
            stop = min(k + stride, len(plan))
            while (k := cd.follow(self.work, *fixed, betas, record, k, stop)) < stop:
                if record[k, 0] == cd.SATURATED:
                    # A step that ran out of sweeps on the way there was already diverging.
                    lost = (record[:, 0] == cd.EXHAUSTED) & (record[:, 2] < self.null_loss / 4)
                    k -= int(k > 0 and lost[k - 1])
                    return betas[:k], record[:k]
                self._enlarge()
                betas = np.hstack(
                    [betas, np.zeros((len(plan), len(self.work.beta) - len(betas.T)))]
                )
        return betas, record

    def path(
        self, alphas: np.ndarray, betas: np.ndarray, record: np.ndarray, top: float, cut: bool
    ) -> Path:
        """Put solutions back on the original scale."""
        problem, members = self.problem, self.work.members[: self.work.size[0]]
        used = np.flatnonzero(betas[:, : len(members)].any(axis=0) & (members >= 0))
        used = used[np.argsort(members[used])]
        columns = members[used]
        coef = betas[:, used] / problem.scale[columns]
        constant = betas[:, 0] if len(members) and members[0] < 0 else self.offset
        loss = np.maximum(self.null_loss + record[:, 2], 0) if self.fused is None else record[:, 2]
        return Path(
            alphas,
            constant - coef @ problem.center[columns],
            columns,
            coef,
            problem.scale[columns],
            loss,
            loss + record[:, 3],
            record[:, 0] == cd.CONVERGED,
            record[:, 1].astype(int),
            top,
            cut,
            len(problem.scale),
        )
