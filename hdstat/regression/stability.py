"""Stability selection (Meinshausen and Buehlmann 2010), on complementary halves of the rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from hdstat.core.resampling import generator, run_tasks
from hdstat.core.tuning import assign_folds, row_labels
from hdstat.regression.tuning import PenalizedProblem


@dataclass(frozen=True, eq=False, repr=False)
class Stability:
    """How often each column was among the first to enter."""

    columns: np.ndarray  # the candidates that any half chose, the most frequent first
    # by candidate, the share of halves with it among the first 1, 2, ... to enter
    shares: np.ndarray
    threshold: float
    n_halves: int
    n_units: int  # the candidates, with a group of columns counted once

    @property
    def expected_false(self) -> float:
        """The bound on the expected number of false selections."""
        return self.shares.shape[1] ** 2 / ((2 * self.threshold - 1) * self.n_units)


def _entrants(
    problem: PenalizedProblem, units: np.ndarray, count: int, rows: np.ndarray
) -> np.ndarray:
    """Return the first `count` columns, or groups of columns, to enter the path of some rows."""
    weights = rows * (1.0 if problem.weights is None else problem.weights)
    for depth in (0.3, 0.05, 0.001):
        grid = {"min_ratio": depth, "n_alphas": round(-25 * math.log(depth))}
        path = problem.solve(
            problem.design.X, problem.y, weights=weights, offset=problem.offset, **grid
        )
        size = np.abs(path.coef).max(axis=2) if problem.several else np.abs(path.coef)
        step = (size > 0).argmax(axis=0)
        order = np.lexsort((-size[step, np.arange(len(step))] * path.scale, step))
        entered = units[path.columns[order]]
        entered = entered[np.sort(np.unique(entered, return_index=True)[1])]
        entered = entered[entered >= 0]
        if len(entered) >= count or path.saturated:
            break
    return entered[:count]


def stability(
    problem: PenalizedProblem,
    expected_false: float,
    threshold: float,
    n_pairs: int,
    seed: int,
    n_jobs: int,
) -> Stability:
    """Count how often each column is among the first q to enter the path of a random half.

    q is the largest number that keeps the bound on false selections within `expected_false`.
    """
    candidates, groups = problem.roles.candidates, problem.column_groups
    units = np.full(len(problem.design.names), -1)
    labels = candidates if groups is None else groups[candidates]
    units[candidates] = np.unique(labels, return_inverse=True)[1]
    n_units = int(units.max()) + 1
    count = int(math.sqrt(expected_false * (2 * threshold - 1) * n_units) + 1e-9)
    count = max(1, min(count, n_units - 1))
    together, halves = row_labels(problem.design, None, "groups"), []
    for own in generator(seed).integers(2**31, size=n_pairs).tolist():
        first = assign_folds(problem.order, 2, own, problem.strata, together) == 0
        halves += [first, ~first]
    task, hits = partial(_entrants, problem, units, count), np.zeros((n_units, count))
    for entered in run_tasks(task, halves, n_jobs=n_jobs, label="Halves", threads=True):
        hits[entered, np.arange(len(entered))] += 1
    ever = candidates[hits[units[candidates]].any(axis=1)]
    shares = hits[units[ever]].cumsum(axis=1) / len(halves)
    order = np.argsort(-shares[:, -1], kind="stable")
    return Stability(ever[order], shares[order], threshold, len(halves), n_units)
