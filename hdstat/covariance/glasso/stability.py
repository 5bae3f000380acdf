"""How often the graphical lasso finds each edge in half of the rows."""

from __future__ import annotations

from functools import partial

import numpy as np

from hdstat.core.errors import ConvergenceWarning, InputError, warn
from hdstat.core.resampling import generator, run_tasks
from hdstat.core.tuning import assign_folds, content_order
from hdstat.covariance.glasso.search import GlassoSettings
from hdstat.covariance.glasso.solver import solve
from hdstat.covariance.matrices import sample_covariance

_TOLERANCE = 1e-6  # only the zeros matter


def _edges(
    X: np.ndarray, alpha: float, settings: GlassoSettings, rows: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Return the flat positions of the edges that some `rows` give, and whether that converged."""
    S = settings.scaled(sample_covariance(X[rows]))[0]
    # A column that is constant in these rows has no edge, whatever its variance is taken to be.
    np.fill_diagonal(S, np.where(S.diagonal() > 0, S.diagonal(), 1))
    found = solve(S, alpha, settings.penalize_diagonal, None, _TOLERANCE, settings.max_iter)
    return np.flatnonzero(np.triu(found.precision, 1)), found.converged


def edge_shares(
    X: np.ndarray,
    groups: np.ndarray | None,
    alpha: float,
    settings: GlassoSettings,
    count: int,
    seed: int,
    n_jobs: int,
) -> np.ndarray:
    """Return, above the diagonal, the share of `count` halves in which each pair is an edge.

    Both halves of each split are used, and the rows of one of the `groups` stay together.
    """
    n, p = X.shape
    if alpha == 0 or (n if groups is None else groups.max() + 1) < 6:
        raise InputError("Edge stability needs an alpha above 0, and 6 or more rows or groups.")
    order, seeds = content_order(np.zeros(n), X), generator(seed).integers(2**31, size=count)
    halves = [
        assign_folds(order, 2, int(seeds[i // 2]), None, groups) == i % 2 for i in range(count)
    ]
    found = run_tasks(
        partial(_edges, X, alpha, settings), halves, n_jobs=n_jobs, label="Subsamples"
    )
    if failed := sum(not converged for _, converged in found):
        warn(
            f"{failed} of {count} subsamples did not converge. Raise max_iter.", ConvergenceWarning
        )
    counts = np.bincount(np.concatenate([edges for edges, _ in found]), minlength=p * p)
    return counts.reshape(p, p) / count
