"""Statistics of the correlations between a sparse fit's residual and the columns it left out."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special

from hdstat.core.errors import InputError
from hdstat.core.resampling import run_tasks, spawn_seeds
from hdstat.core.tuning import assign_folds
from hdstat.regression.gmm.moments import NEGLIGIBLE, basis, bell
from hdstat.regression.gmm.search import (
    LEAST_EXPLAINED,
    MAX_MOVES,
    entry_price,
    error_is_common_cause,
    search_part,
)
from hdstat.regression.problem import SparseProblem
from hdstat.regression.refit import is_perfect
from hdstat.regression.roles import ColumnRoles, standardize

STATISTICS = ("ks", "cvm", "moment", "max")

_SINGLE_LEVEL = 0.01  # the part of the test's size that goes to the selected columns' own checks
_MANY_COPIES = 10
_BLOCK = 2**18  # correlations or signs held at once

Rows = tuple[np.ndarray, np.ndarray]  # standardised columns, and the response


@dataclass(frozen=True)
class ExogeneityEvidence:
    """The observed correlations, and their null distribution under random sign flips.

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
    failed : ndarray
        The columns that were kept out of the model because they failed their own moment check.
    """

    support: np.ndarray
    columns: np.ndarray
    correlations: np.ndarray
    observed: np.ndarray
    null: np.ndarray
    edges: np.ndarray
    null_counts: np.ndarray
    failed: np.ndarray

    @property
    def pvalues(self) -> np.ndarray:
        """The share of draws, counting the data as one, that are as extreme as the data."""
        extreme = self.null >= self.observed - 1e-12 * np.abs(self.observed)
        return (1 + extreme.sum(axis=0)) / (1 + len(self.null))


def _statistics(t: np.ndarray, power: int) -> np.ndarray:
    """Return the four statistics of each row of t values.

    A column's sign is arbitrary, so "ks" and "cvm" compare their sizes with the half-normal law.
    """
    m, sizes = t.shape[-1], np.sort(np.abs(t), axis=-1)
    gap = special.erf(sizes / math.sqrt(2)) - (np.arange(m) + 0.5) / m
    moment = np.abs(np.mean(t * t if power == 2 else t**power, axis=-1))
    ks, cvm = np.abs(gap).max(axis=-1) + 0.5 / m, (gap * gap).mean(axis=-1) + 1 / (12 * m * m)
    return np.stack([ks, cvm, moment, sizes[..., -1]], axis=-1)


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
    counts = np.diff([row.searchsorted(edges) for row in correlations])
    return _statistics(unit * correlations, power), counts


def _holds_copies_of_the_error(
    Z: np.ndarray, y: np.ndarray, start: np.ndarray, members: np.ndarray
) -> bool:
    """Tell whether the weaker `members` are proxies for the error, like many other columns.

    The error is estimated by the residual on the orthonormal columns `start` and on the stronger
    members. Each division into stronger and weaker members is tried.
    """
    n, p = Z.shape
    own = Z[:, members] - start @ (start.T @ Z[:, members])
    inverse = np.linalg.pinv(own)
    strength = np.abs(inverse @ y) / np.linalg.norm(inverse, axis=1)
    Q = np.column_stack([start, np.linalg.qr(own[:, np.argsort(-strength)])[0]])
    loadings, least = Q.T @ Z, -math.expm1(-entry_price(n, p) / n)
    for size in range(start.shape[1], Q.shape[1]):
        e = y - Q[:, :size] @ (Q[:, :size].T @ y)
        if e @ e > (1 - LEAST_EXPLAINED) * n:
            continue
        left = n - (loadings[:size] ** 2).sum(axis=0)
        pool = np.flatnonzero(((e @ Z) ** 2 > least * (e @ e) * left) & (left > NEGLIGIBLE * n))
        if len(np.setdiff1d(pool, members)) >= _MANY_COPIES and error_is_common_cause(
            e, (Z[:, pool] - Q[:, :size] @ loadings[:size, pool]).T
        ):
            return True
    return False


def _check_testable(problem: SparseProblem) -> None:
    if not problem.linear:
        raise InputError(
            "test_exogeneity needs a numeric response, with family='gaussian': for the other "
            "families no test of known size is available."
        )
    if sparse.issparse(problem.design.X):
        raise InputError("test_exogeneity needs dense columns. Fit the model to exog.toarray().")


def residual_evidence(
    problem: SparseProblem, split: bool, spare: int, power: int, n_boot: int, seed: int, n_jobs: int
) -> list[ExogeneityEvidence | None]:
    """Test the columns against the residual of FGMM's search, and of up to `spare` more terms.

    True terms that the search missed correlate with the residual as endogenous ones do, so each
    step adds the likeliest. An entry of None means that nothing was left to test. With `split`,
    the steps of a search on half of the rows follow, tested on the other half.
    """
    _check_testable(problem)
    roles, (Z, y) = problem.roles, problem.standardized(problem.order)
    if split and len(y) < 20 + 2 * len(roles.forced):
        raise InputError("There are too few rows to split. Use split=False.")
    flips = partial(_flip_test, power=power, n_boot=n_boot, seed=seed, n_jobs=n_jobs)
    steps = _steps(roles, (Z, y), (Z, y), spare, flips)
    if split:
        half = assign_folds(np.arange(len(y)), 2, seed) == 0
        first, second = (
            (
                standardize(Z[rows], roles.centred)[0],
                standardize(y[rows, None], roles.centred)[0][:, 0],
            )
            for rows in (half, ~half)
        )
        with suppress(InputError):  # One half may leave nothing to test, which rejects nothing.
            return steps + _steps(roles, first, second, spare, flips)
        steps.append(None)
    return steps


def _always_in(roles: ColumnRoles, Z: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones((len(Z), int(roles.centred))), Z[:, : len(roles.forced)]])


def _steps(
    roles: ColumnRoles,
    searched: Rows,
    tested: Rows,
    spare: int,
    flips: Callable[..., ExogeneityEvidence],
) -> list[ExogeneityEvidence | None]:
    """Search some rows for a support; test it, and then each longer one, on the `tested` rows."""
    (Z, y), n = tested, len(tested[1])
    found = search_part(*searched, len(roles.forced), bell, MAX_MOVES, _SINGLE_LEVEL)
    support, allowed = found.support, np.ones(Z.shape[1], dtype=bool)
    members = support[support >= len(roles.forced)]
    allowed[list(found.vetoes)] = False
    failed = roles.usable[[j for j, veto in found.vetoes.items() if veto.check == "single"]]
    Q = basis(np.column_stack([_always_in(roles, Z), Z[:, members]]))
    e = y - Q @ (Q.T @ y)
    if is_perfect(e, y):
        raise InputError(
            "The selected columns fit the response exactly: there is no error to test."
        )
    # Further terms would be proxies for the error too. They would absorb it and hide the
    # endogeneity, so none is added.
    if spare and _holds_copies_of_the_error(
        *searched, basis(_always_in(roles, searched[0])), members
    ):
        spare = 0
    U = Z - ((Z.T @ Q) @ Q.T).T
    steps: list[ExogeneityEvidence] = []
    while True:
        left = np.einsum("ij,ij->j", U, U)
        columns = np.flatnonzero(left > NEGLIGIBLE * n)
        if not len(columns) or is_perfect(e, y):
            if steps:
                return [*steps, None]
            raise InputError(
                "Every column is in the model, and least squares leaves none correlated with the "
                "residual. Check the selected columns with hd.FGMM(...).fit().overidentification."
            )
        step = flips(U[:, columns] / np.sqrt(left[columns]), Q, e)
        named: dict[str, Any] = {
            "support": np.sort(roles.usable[support]),
            "columns": roles.usable[columns],
        }
        steps.append(replace(step, failed=failed, **named))
        if len(steps) > spare or not allowed[columns].any():
            return [*steps]
        best = columns[np.argmax(np.abs(step.correlations) * allowed[columns])]
        q = U[:, best] / math.sqrt(left[best])
        support, Q, e = np.append(support, best), np.column_stack([Q, q]), e - q * (q @ e)
        U -= np.outer(q @ U, q).T


def _flip_test(
    U: np.ndarray, Q: np.ndarray, e: np.ndarray, power: int, n_boot: int, seed: int, n_jobs: int
) -> ExogeneityEvidence:
    """Test columns of norm 1 against a residual, by flipping its signs at random.

    The columns stay fixed, so the null distribution allows for their correlations.
    """
    unit, correlations = math.sqrt(len(e) - Q.shape[1]), e @ U / np.linalg.norm(e)
    reach = max(1.02 * np.abs(correlations).max(), min(1.0, 4 / unit))
    edges = np.linspace(-reach, reach, 1 + int(np.clip(2 * math.sqrt(U.shape[1]), 9, 61)))
    inflated = e / np.sqrt(np.maximum(1 - np.einsum("ij,ij->i", Q, Q), 1e-10))
    # The batch size depends only on the numbers of rows and of all columns, so every support is
    # tested with the same random signs.
    step = int(np.clip(_BLOCK // max(len(e), U.shape[1] + Q.shape[1]), 16, 250))
    counts = [min(step, n_boot - start) for start in range(0, n_boot, step)]
    draws = run_tasks(
        partial(_draw, U, Q, inflated, unit, edges, power),
        list(zip(spawn_seeds(seed, len(counts)), counts, strict=True)),
        n_jobs=n_jobs,
        label="Sign flips",
        threads=True,
    )
    null, null_counts = map(np.vstack, zip(*draws, strict=True))
    observed, none = _statistics(unit * correlations, power), np.empty(0, dtype=int)
    return ExogeneityEvidence(none, none, correlations, observed, null, edges, null_counts, none)
