"""Many logistic fits at once, each on a slice of the same sorted rows."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from hdstat.solvers import newton

# These fits have their own Newton steps and logistic sums, in single precision and for all slices
# at once. With `newton.fit_glm` for each slice, a tuned fit of 30,000 rows takes 2.4 times as long.

# This ridge applies to whitened columns, and is too small to change a decision.
RIDGE = 1e-4
LOOSE = 1e-3

_CELLS_IN_CACHE = 2**16
_MOST_STEPS = 12
# Iteration stops once the Newton decrement is under _LAST_STEP, since that step reduces it about
# tenfold. The tolerance is tighter on fewer than _MANY_ROWS rows, where a single changed decision
# visibly changes the NPV.
_LAST_STEP, _MANY_ROWS = 0.5, 100_000


def _sweep(
    Z: np.ndarray, spans: np.ndarray, beta: np.ndarray, curvature: np.ndarray | None
) -> np.ndarray:
    """Return ``Z.T @ p`` for each slice, and store each row's typical p (1 - p) in `curvature`."""
    total = np.zeros(beta.shape)
    for start, stop in pairwise(np.unique(spans).tolist()):
        cells = np.flatnonzero((spans[:, 0] <= start) & (stop <= spans[:, 1]))
        if not len(cells):
            continue
        minus = np.ascontiguousarray(-beta[cells].T, dtype=Z.dtype)
        step, sums = min(_CELLS_IN_CACHE // len(cells) + 1, 2048), np.zeros_like(minus)
        mean = np.full(len(cells), 1 / len(cells), dtype=Z.dtype)
        for i in range(start, stop, step):
            block = Z[i : min(i + step, stop)]
            chance = block @ minus
            np.exp(chance, out=chance)
            chance += 1
            np.reciprocal(chance, out=chance)
            sums += block.T @ chance
            if curvature is not None:
                typical = chance @ mean
                curvature[i : i + len(block)] = typical * np.abs(1 - typical)
        total[cells] += sums.T
    return total


def _hessians(Z: np.ndarray, spans: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Return each slice's approximate Hessian, from weights that all slices share.

    Sharing is accurate enough because overlapping slices estimate similar probabilities.
    """
    edges = np.unique(spans)
    pieces = [newton.gram(Z[a:b], curvature[a:b]) for a, b in pairwise(edges.tolist())]
    running = np.cumsum([0 * pieces[0], *pieces], axis=0)
    start, stop = np.searchsorted(edges, spans).T
    return running[stop] - running[start]


def ridge_for(frauds: np.ndarray) -> float:
    """Return the ridge for a fit: 1 if some level has no fraud, as in the final fit, else tiny."""
    rows = frauds.astype(float)
    spread = np.linalg.eigvalsh(rows.T @ rows)
    return 1.0 if spread[0] < 1e-10 * spread[-1] else RIDGE


def slice_ridges(Z: np.ndarray, y: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return `ridge_for` each slice. It is often enough to check the rows common to all."""
    events = np.flatnonzero(y)
    frauds, ends = Z[events], np.searchsorted(events, spans)
    shared = frauds[ends[:, 0].max() : ends[:, 1].min()]
    if len(shared) and ridge_for(shared) == RIDGE:
        return np.full(len(spans), RIDGE)
    return np.array([ridge_for(frauds[a:b]) for a, b in ends])


def fit_slices(
    Z: np.ndarray, y: np.ndarray, spans: np.ndarray, start: np.ndarray, ridge: np.ndarray
) -> np.ndarray:
    """Fit ``Z[a:b]`` to ``y[a:b]`` for each row (a, b) of `spans`, from the rows of `start`.

    All slices take Newton steps together, through products of matrices. A slice whose Newton
    decrement stops falling is refitted separately.
    """
    events = np.flatnonzero(y)
    running = np.vstack([np.zeros(Z.shape[1]), np.cumsum(Z[events], axis=0, dtype=float)])
    observed = np.diff(running[np.searchsorted(events, spans)], axis=1)[:, 0]
    beta, curvature = start.copy(), np.zeros(len(Z), dtype=Z.dtype)
    active, last = np.arange(len(spans)), np.full(len(spans), np.inf)
    stalled: list[int] = []
    enough = _LAST_STEP * np.clip(len(Z) / _MANY_ROWS, 0.02, 1) ** 2
    hessians, refresh = np.empty((len(spans), Z.shape[1], Z.shape[1])), True
    for _ in range(_MOST_STEPS):
        with np.errstate(over="ignore", under="ignore"):
            expected = _sweep(Z, spans[active], beta[active], curvature if refresh else None)
        if refresh:
            hessians[active] = _hessians(Z, spans[active], curvature)
            hessians[active] += ridge[active, None, None] * np.eye(Z.shape[1])
        gradient = expected - observed[active] + ridge[active, None] * beta[active]
        step = np.linalg.solve(hessians[active], gradient[:, :, None])[:, :, 0]
        decrement = (step * gradient).sum(axis=1)
        falling = decrement < last[active]
        beta[active[falling]] -= step[falling]
        stalled += active[~falling].tolist()
        refresh = bool(((decrement > 20) | (decrement > 0.2 * last[active]))[falling].any())
        last[active] = decrement
        active = active[falling & (decrement > enough)]
        if not len(active):
            break
    for cell in [*stalled, *active]:
        rows = slice(*spans[cell])
        beta[cell] = newton.fit_glm(
            Z[rows], y[rows], ridge=ridge[cell], start=start[cell], tol=LOOSE
        ).beta
    return beta
