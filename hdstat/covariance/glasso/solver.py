"""The graphical lasso on arrays: starting points, independent blocks and the stopping rule."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from hdstat.core.progress import progress
from hdstat.covariance.glasso import kernels
from hdstat.covariance.matrices import blank

_SMALLEST_BLOCK = 64  # smaller components are solved together, to save calls
_CACHED = 256  # up to this many variables, one more matrix costs next to nothing


def log_determinant(matrix: np.ndarray) -> float:
    """Return the log-determinant, or minus infinity if `matrix` is not positive definite."""
    factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True, clean=False)
    return -math.inf if failed else 2 * float(np.log(factor.diagonal()).sum())


@dataclass(frozen=True)
class GlassoSolution:
    """A graphical lasso's answer for `S` and `rho`.

    `covariance` is dual feasible, and `gap` bounds the duality gap between it and `precision`.
    """

    S: np.ndarray
    rho: float
    precision: np.ndarray
    covariance: np.ndarray
    gap: float
    sweeps: int
    converged: bool

    @cached_property
    def log_determinant(self) -> float:
        """The log-determinant of `precision`."""
        return log_determinant(self.precision)

    @property
    def n_edges(self) -> int:
        """The number of pairs with a non-zero precision."""
        return int(np.count_nonzero(self.precision) - len(self.S)) // 2

    @property
    def failure(self) -> str:
        """What to try if the sweeps did not converge; otherwise nothing."""
        return (not self.converged) * (
            f"The duality gap is {self.gap:.2g} after {self.sweeps:,} sweeps. Raise max_iter, "
            "alpha or tol, or use standardize=True if the columns' units differ."
        )

    def loss(self, S: np.ndarray | None = None) -> float:
        """Return ``-log det C + tr(C S)``, by default for the fitted S."""
        return float(np.vdot(self.precision, self.S if S is None else S)) - self.log_determinant


def largest_penalty(S: np.ndarray) -> float:
    """Return the smallest penalty that leaves no edge."""
    p = len(S)
    off_diagonal = S.ravel()[1:].reshape(p - 1, p + 1)[:, :p]  # a view
    return float(max(off_diagonal.max(initial=0), -off_diagonal.min(initial=0)))


def solve(
    S: np.ndarray,
    rho: float,
    penalize_diagonal: bool = True,
    start: GlassoSolution | None = None,
    tol: float = 1e-12,
    max_sweeps: int = 1000,
) -> GlassoSolution:
    """Minimise ``-log det C + tr(C S) + rho |C|`` until the duality gap is at most `tol` p.

    `S` is symmetric, positive semidefinite and in C order. `start` is a solution for a nearby
    matrix or penalty.
    """
    p = len(S)
    if rho == 0:
        C = linalg.cho_solve(linalg.cho_factor(S), np.eye(p))
        C, U = np.ascontiguousarray((C + C.T) / 2), np.empty((p, p))
        gap = _duality_gap(S, S, C, rho, U, tol * p)
        return GlassoSolution(S, rho, C, U, gap, 0, gap <= tol * p)
    diagonal = S.diagonal() + rho * penalize_diagonal
    warm = None if start is None else (_warm_covariance(S, rho, start), start.precision)
    # A warm start at the same penalty is nearly optimal, so the lassos start at a tight tolerance.
    rough = min(30 * math.sqrt(tol), 1.0) if start is not None and start.rho == rho else 1.0
    blocks = _blocks(S, rho) if p > _SMALLEST_BLOCK else [np.arange(p)]
    if blocks and len(blocks[0]) == p:
        C, U, gap, sweeps = _solve_block(S, rho, diagonal, warm, rough, tol, max_sweeps)
    else:
        C, U, gap, sweeps = np.diag(1 / diagonal), np.diag(diagonal), 0.0, 0
        for block in blocks:
            at = block[:, None] * p + block
            part = warm and (None if warm[0] is None else warm[0].take(at), warm[1].take(at))
            found = _solve_block(S.take(at), rho, diagonal[block], part, rough, tol, max_sweeps)
            C.ravel()[at], U.ravel()[at] = found[:2]
            gap, sweeps = gap + found[2], max(sweeps, found[3])
    return GlassoSolution(S, rho, C, U, gap, sweeps, gap <= tol * p)


def _blocks(S: np.ndarray, rho: float) -> list[np.ndarray]:
    """Group the variables that have an edge into sets with no edge between them."""
    p = len(S)
    order, ends = np.empty(p, np.uint32), np.empty(p, np.int64)
    ends = ends[: kernels.components(S, rho, order, ends)]
    sizes = np.diff(ends, prepend=0)
    if sizes.max() > max(0.7 * p, 1):  # copying it out would cost more than it saves
        return [np.arange(p)]
    joined = order[np.repeat(sizes > 1, sizes)].astype(np.intp)
    cuts = [0]
    for end in np.cumsum(sizes[sizes > 1]).tolist():
        if end - cuts[-1] >= _SMALLEST_BLOCK:
            cuts.append(end)
    return [np.sort(block) for block in np.split(joined, cuts[1:]) if len(block)]


def _warm_covariance(S: np.ndarray, rho: float, start: GlassoSolution) -> np.ndarray | None:
    """Return a warm start, S plus the earlier W - S rescaled; None if not positive definite."""
    if not (start.rho > 0 and math.isfinite(start.gap)):
        return None
    W = start.covariance - start.S
    W *= rho / start.rho
    W += S
    between = start.S is S and rho <= start.rho  # a mixture of S and a positive definite matrix
    return W if between or math.isfinite(log_determinant(W)) else None


def workspace(p: int) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Return room for W, and the `count`, `index` and `value` of lassos that are all empty."""
    W, value, index = blank(3, p, p)
    return W, (np.zeros(p, np.int64), index.view(np.uint32), value)


def _start_cold(S: np.ndarray, rho: float, diagonal: np.ndarray, W: np.ndarray) -> None:
    """Fill W with a feasible, positive definite start."""
    np.multiply(S, 1 - rho / max(S.diagonal().max(), rho), out=W)  # no entry is larger
    np.fill_diagonal(W, diagonal)


def _duality_gap(
    S: np.ndarray, W: np.ndarray, C: np.ndarray, rho: float, U: np.ndarray, goal: float
) -> float:
    """Fill `U` with a dual point near W, and bound the gap, sharply only if `goal` needs that.

    The gap is the sum of ``x - log(1 + x)`` over the eigenvalues x of ``E = CU - I``. Their squares
    sum to at most E's squared norm, and, as they are real, to exactly the trace of its square.
    """

    def bound(squares: float) -> float:
        return squares / (2 * (1 - math.sqrt(squares))) if squares < 1 else math.inf

    E = np.empty((len(S) if len(S) <= _CACHED else 1, len(S)))
    norm = kernels.certify(S, W, C, rho, U, E)
    if bound(norm) <= goal:
        return bound(norm)
    if len(E) < len(S):
        E = blank(*S.shape)
        kernels.certify(S, W, C, rho, U, E)
    gap = bound(min(abs(float(np.einsum("ij,ji", E, E))) + 1e-12 * norm, norm))
    definite = norm < 1 or (gap < math.inf and log_determinant(C) > -math.inf)
    return gap if definite else math.inf


def _solve_block(
    S: np.ndarray,
    rho: float,
    diagonal: np.ndarray,
    warm: tuple[np.ndarray | None, np.ndarray] | None,
    rough: float,
    tol: float,
    max_sweeps: int,
) -> tuple[np.ndarray, np.ndarray, float, int]:
    """Return the precision, the dual point, the gap and the number of sweeps."""
    p = len(S)
    (C, U), (W, lassos), schur = blank(2, p, p), workspace(p), diagonal.copy()
    count = lassos[0]
    if warm is None or warm[0] is None:
        _start_cold(S, rho, diagonal, W)
    else:
        W = warm[0]
    if warm is not None:
        kernels.read_lassos(warm[1], *lassos)
    # The lassos' tolerance starts loose and tightens as the sweeps converge. It stays well below
    # rho, so that W remains positive definite.
    ceiling = 0.1 * min(rho / diagonal.max(), 0.3)
    inner, gap_per_change, last, sweeps = rough * ceiling, 0.05, 0.0, 0
    for sweeps in progress(range(1, max_sweeps + 1), "Graphical lasso"):
        change = kernels.sweep(S, W, rho, *lassos, schur, U, inner, 0.0)
        if math.isnan(change):  # W is no longer definite, so restart with a tighter tolerance
            if ceiling < 1e-15:
                break
            _start_cold(S, rho, diagonal, W)
            count[:] = 0
            inner = ceiling = ceiling / 100
            continue
        # A sweep's change measures the error before that sweep. If the changes fall fast, the
        # remaining error is much smaller, so the gap is checked sooner.
        fall, last = math.sqrt(change / last) if last else 1.0, change
        if min(1, 10 * fall) * gap_per_change * change <= tol * p or sweeps == max_sweeps:
            C.fill(0)
            kernels.assemble(*lassos, schur, C)
            gap = _duality_gap(S, W, C, rho, U, tol * p)
            if gap <= tol * p or sweeps == max_sweeps:
                return C, U, gap, sweeps
            gap_per_change = min(gap, 1.0) / max(change, inner**2) / 2
        # In a sparse graph the lassos are cheap relative to the updates of W, so solve them
        # tightly.
        cost = min(max(float(count @ count) / p**2, 0.05), 1.0)
        inner = max(min(inner / 2, 0.16 * cost * math.sqrt(change) / p), 1e-15)
    return np.diag(1 / diagonal), W, math.inf, sweeps
