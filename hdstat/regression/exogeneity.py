"""Statistics of the correlations between a sparse fit's residual and the columns it left out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from hdstat.core.errors import InputError
from hdstat.core.resampling import run_tasks, spawn_seeds
from hdstat.core.tuning import assign_folds, content_order
from hdstat.regression.gmm.moments import NEGLIGIBLE, basis, bell
from hdstat.regression.gmm.search import MAX_MOVES, search
from hdstat.regression.problem import SparseProblem
from hdstat.regression.refit import is_perfect

STATISTICS = ("ks", "cvm", "moment", "max")

_BLOCK = 2**21  # correlations or signs held at once


@dataclass(frozen=True)
class ExogeneityEvidence:
    """The observed correlations, and what the sign flips made of them.

    Attributes
    ----------
    support : ndarray
        The columns on which the residual was computed.
    columns, correlations : ndarray
        The columns that were tested, and their partial correlations with the residual.
    observed, null : ndarray
        The four `STATISTICS`, and a row of them for each draw.
    edges, null_counts : ndarray
        A histogram's bins, and a row of counts for each draw.
    """

    support: np.ndarray
    columns: np.ndarray
    correlations: np.ndarray
    observed: np.ndarray
    null: np.ndarray
    edges: np.ndarray
    null_counts: np.ndarray

    @property
    def pvalues(self) -> np.ndarray:
        """The share of draws, counting the data as one, that are as extreme as the data."""
        extreme = self.null >= self.observed - 1e-12 * np.abs(self.observed)
        return (1 + extreme.sum(axis=0)) / (1 + len(self.null))


def _statistics(t: np.ndarray, power: int) -> np.ndarray:
    """Return the four statistics of t values in rising order."""
    m = len(t)
    gap = special.ndtr(t) - (np.arange(m) + 0.5) / m
    moment = abs(np.mean(t * t if power == 2 else t**power))
    ks, cvm = max(gap.max(), -gap.min()) + 0.5 / m, gap @ gap / m + 1 / (12 * m * m)
    return np.array([ks, cvm, moment, max(-t[0], t[-1])])


def _draw(
    U: np.ndarray,
    Q: np.ndarray,
    e: np.ndarray,
    unit: float,
    edges: np.ndarray,
    power: int,
    task: tuple[np.random.SeedSequence, int],
) -> tuple[np.ndarray, np.ndarray]:
    """Flip the residual's signs at random; return each draw's statistics and histogram."""
    seed, count = task
    E = e * (2.0 * np.random.default_rng(seed).integers(0, 2, (count, len(e)), np.int8) - 1)
    E -= (E @ Q) @ Q.T
    E /= np.maximum(np.linalg.norm(E, axis=1, keepdims=True), 1e-300)
    correlations = E @ U
    correlations.sort(axis=1)
    statistics = [_statistics(unit * row, power) for row in correlations]
    return np.array(statistics), np.diff([row.searchsorted(edges) for row in correlations])


def residual_evidence(
    problem: SparseProblem, split: bool, power: int, n_boot: int, seed: int, n_jobs: int
) -> ExogeneityEvidence:
    """Test the columns against the residual of y on those that FGMM's default search selects.

    The columns stay fixed in every draw, which carries their dependence into the null.
    """
    if not problem.linear:
        raise InputError(
            "test_exogeneity needs a numeric response: with two classes an endogenous column "
            "tends to separate them, and no test of known size is available."
        )
    roles, rows, training = problem.roles, content_order(problem.design.y, problem.design.X), None
    if split:
        if len(rows) < 20 + 2 * len(roles.forced):
            raise InputError("There are too few rows to split. Use split=False.")
        first = assign_folds(rows, 2, seed)[rows] == 0
        training, rows = rows[first], rows[~first]
    support = search(*problem.standardized(training), len(roles.forced), bell, MAX_MOVES).support
    (Z, y), n = problem.standardized(rows), len(rows)
    Q = basis(np.column_stack([np.ones((n, int(roles.centred))), Z[:, support]]))
    e = y - Q @ (Q.T @ y)
    if is_perfect(e, y):
        raise InputError(
            "The selected columns fit the response exactly: there is no error to test."
        )
    U = Z - ((Z.T @ Q) @ Q.T).T
    left = np.einsum("ij,ij->j", U, U)
    columns = np.flatnonzero(left > NEGLIGIBLE * n)
    if not len(columns):
        raise InputError(
            "Every column is in the model, and least squares leaves none correlated with the "
            "residual. Check the selected columns with hd.FGMM(...).fit().overidentification."
        )
    U = U[:, columns]
    U /= np.sqrt(left[columns])
    unit = math.sqrt(n - Q.shape[1])
    correlations = e @ U / np.linalg.norm(e)
    reach = max(1.02 * np.abs(correlations).max(), min(1.0, 4 / unit))
    edges = np.linspace(-reach, reach, 1 + int(np.clip(2 * math.sqrt(len(columns)), 9, 61)))
    inflated = e / np.sqrt(np.maximum(1 - np.einsum("ij,ij->i", Q, Q), 1e-10))
    step = int(np.clip(_BLOCK // max(U.shape), 16, 250))
    counts = [min(step, n_boot - start) for start in range(0, n_boot, step)]
    draws = run_tasks(
        partial(_draw, U, Q, inflated, unit, edges, power),
        list(zip(spawn_seeds(seed, len(counts)), counts, strict=True)),
        n_jobs=n_jobs,
        label="Sign flips",
        threads=True,
    )
    null, null_counts = map(np.vstack, zip(*draws, strict=True))
    observed = _statistics(unit * np.sort(correlations), power)
    support, columns = np.sort(roles.usable[support]), roles.usable[columns]
    return ExogeneityEvidence(support, columns, correlations, observed, null, edges, null_counts)
