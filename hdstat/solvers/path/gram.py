"""The path of one response on dense columns, through the Gram matrix of a working set."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from hdstat.core.checks import check_memory
from hdstat.core.jit import callback, kernel
from hdstat.core.progress import progress
from hdstat.solvers.families import Family
from hdstat.solvers.path import coordinate_descent as cd
from hdstat.solvers.path.columns import by_column, products
from hdstat.solvers.path.problem import PathProblem, Steps

_SLOTS = 48  # past residuals that the screening bounds may refer to
_WORK_PER_CALL = 5e7  # entries of X times alphas, between chances for Ctrl-C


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


def quadratic(
    gram: np.ndarray, gradient: np.ndarray, beta: np.ndarray, factors: np.ndarray
) -> cd.Quadratic:
    """Wrap a Hessian, and minus the gradient at `beta`, for `descend` to update in place."""
    room = len(beta)
    size, order = np.array([room, 0, 1, room], np.int64), np.zeros(room, np.int64)
    return cd.Quadratic(
        size, gram, order, np.empty((room, room)), factors, beta, gradient, np.zeros((9, room))
    )


def _groups(blocks: np.ndarray) -> cd.Groups:
    p, firsts = len(blocks), np.flatnonzero(np.diff(blocks, prepend=-1))
    spans = np.zeros(p, np.int64)
    spans[firsts] = np.diff(firsts, append=p)
    history, system = np.empty((cd.MEMORY + 1, 2 * p + 2)), np.empty((cd.MEMORY, cd.MEMORY + 1))
    return cd.Groups(spans, np.ones(p + 1, np.int64), history, system)


class GramSolver:
    """Allocates the arrays of the Gram matrix kernels, enlarges them, and reads the solutions."""

    def __init__(self, task: PathProblem) -> None:
        self.task, usable, linear = task, task.usable, task.linear
        center = task.mean if task.intercept else np.zeros_like(task.mean)
        constant, n_candidates = task.intercept and not linear, int(usable.sum())
        self.fused = None if linear else _compile(task.family)
        self.problem = cd.Problem(
            by_column(task.X),
            task.y - (task.null if linear else 0.0),
            task.weights,
            task.offset,
            center,
            task.scale,
            np.where(usable, task.factors, 1.0),
            task.pieces,
            task.ridge,
            n_candidates + constant,
            0.0 if linear else float(task.weights @ task.family.least_loss(task.y)),
        )
        # With few columns, one product gives least squares all that it needs from X.
        self.whole = linear and n_candidates <= min(len(task.y), 1000)
        inside = usable if self.whole else task.factors == 0
        outside, norms = usable & ~inside, np.hypot(task.sd, task.mean - center) / task.scale
        self.groups = None if task.blocks is None else _groups(task.blocks)
        if self.groups is not None and task.blocks is not None:
            # A group is screened at its first column. Centred, its columns are orthonormal.
            outside &= self.groups.column_spans > 0
            norms = np.sqrt(1 + np.bincount(task.blocks, (task.mean - center) ** 2))[task.blocks]
        self._start_screen(outside, norms)
        self._start_work(np.flatnonzero(inside), constant)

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

    def _start_work(self, members: np.ndarray, constant: bool) -> None:
        task, problem = self.task, self.problem
        members = np.append(-1, members) if constant else members
        size = len(members)
        self.work = work = self._storage(size if self.whole else size + 160)
        quad = work.quadratic
        quad.size[:], work.members[:size] = (size, 0, not problem.ridge, 0), members
        curvature = task.family.derivatives(task.offset + task.null, task.y)[2]
        work.variance[:] = work.gram_weights[:] = task.weights * curvature
        if constant:
            work.Z[0], quad.beta[0] = 1.0, task.null
        if self.whole:
            quad.gram[:], work.target[:] = products(problem, members)
            quad.factors[:] = problem.factors[members]
            if self.groups is not None:
                self.groups.member_spans[:size] = self.groups.column_spans

    def _storage(self, room: int) -> cd.Working:
        n, room = len(self.problem.y), min(room, self.problem.n_members)
        kept = 0 if self.whole else n
        check_memory(
            room * (2 * room + kept),
            f"A fit with {room:,} columns in play",
            "Use a larger alpha or l1_ratio, or fewer columns.",
        )
        gradient, beta, factors = np.zeros((3, room))
        residual, weighted, variance, gram_weights = np.zeros((4, n))
        return cd.Working(
            quadratic(np.empty((room, room)), gradient, beta, factors),
            np.zeros(room, np.int64),
            np.empty((room, kept)),
            np.zeros(room),
            residual,
            weighted,
            variance,
            gram_weights,
            np.zeros(1, np.int64),
        )

    def _enlarge(self) -> None:
        old, self.work = self.work, self._storage(2 * len(self.work.members))
        used = old.quadratic._replace(root=old.quadratic.root[: old.quadratic.size[1]])
        arrays = [*self.work.quadratic, *self.work[1:]]
        for array, values in zip(arrays, [*used, *old[1:]], strict=True):
            array[tuple(map(slice, values.shape))] = values

    def steepest(self) -> float:
        """Return the largest gradient of a penalised column, over its factor."""
        quad, seen = self.work.quadratic, self.screen.seen
        inside, outside = np.flatnonzero(quad.factors), np.flatnonzero(seen > 0)
        pull = np.abs(quad.gradient)
        if self.whole and (blocks := self.task.blocks) is not None:
            pull = np.sqrt(np.bincount(blocks, pull**2))[blocks]
        return max(
            (pull[inside] / quad.factors[inside]).max(initial=0),
            (seen[outside] / self.problem.factors[outside]).max(initial=0),
        )

    def follow(self, alphas: np.ndarray, tol: float, max_iter: int, floor: float) -> Steps:
        """Solve at each alpha, until the loss falls below `floor`."""
        task = self.task
        plan = np.column_stack([alphas, task.tolerances(alphas, tol), task.reaches(alphas)])
        screen = None if self.whole else self.screen
        fixed = screen, self.problem, self.fused, self.groups, plan, max_iter, floor
        betas, record = np.zeros((len(plan), len(self.work.members))), np.zeros((len(plan), 4))
        stride = max(1, int(_WORK_PER_CALL / max(self.problem.columns.size, 1)))
        starts = range(0, len(plan), stride)
        for k in progress(starts, "Path", len(starts)):
            stop = min(k + stride, len(plan))
            while (k := cd.follow(self.work, *fixed, betas, record, k, stop)) < stop:
                if record[k, 0] == cd.SATURATED:
                    return self._steps(betas[:k], record[:k])
                self._enlarge()
                betas = np.pad(betas, ((0, 0), (0, len(self.work.members) - betas.shape[1])))
        return self._steps(betas, record)

    def _steps(self, betas: np.ndarray, record: np.ndarray) -> Steps:
        task, members = self.task, self.work.members[: self.work.quadratic.size[0]]
        used = np.flatnonzero(betas[:, : len(members)].any(axis=0) & (members >= 0))
        used = used[np.argsort(members[used])]
        constants = np.full(len(betas), task.null)
        if task.linear:
            record[:, 2] = np.maximum(task.null_loss + record[:, 2], 0)
        elif task.intercept:
            constants = betas[:, 0]
        return Steps(members[used], betas[:, used], constants, record)
