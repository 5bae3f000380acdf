"""The maximum likelihood estimate of a precision matrix whose zeros are given."""

from __future__ import annotations

import math

import numpy as np

from hdstat.covariance.glasso import kernels
from hdstat.covariance.glasso.solver import log_determinant, workspace
from hdstat.covariance.matrices import blank

_RIDGE = 1e-6  # keeps the likelihood finite when a column is copied
_MAX_SWEEPS = 2048


def refit(S: np.ndarray, sparse: np.ndarray, tol: float) -> tuple[np.ndarray, float] | None:
    """Minimise ``-log det C + tr(C S)`` with the zeros of `sparse`; return C and the minimum.

    These are the graphical lasso's sweeps without a penalty. They end when the primal and dual
    values agree within `tol`. The result is None if they never do.
    """
    p = len(S)
    sd = np.sqrt(np.where(S.diagonal() > 0, S.diagonal(), 1))
    (R, work), (W, lassos), schur = blank(2, p, p), workspace(p), np.ones(p)
    np.divide(S, sd, out=R)
    R /= sd[:, None]
    np.fill_diagonal(R, 1 + _RIDGE)
    W[:] = R
    kernels.read_lassos(sparse * sd * sd[:, None], *lassos)
    due = tol / 10
    for done in range(1, _MAX_SWEEPS + 1):
        before = np.log(schur)
        # Each regression's tolerance must be small relative to its residual variance.
        inner = max(min(1e-4, tol / p) * (schur.min() if before.any() else 1e-4), 1e-14)
        # Over-relaxation helps more when convergence is slow, so it grows with the number of
        # sweeps.
        overshoot = min(max(1 - 6 / done, 0.0), 0.95)
        if math.isnan(kernels.sweep(R, W, 0.0, *lassos, schur, work, inner, overshoot)):
            return None
        change = float(np.square(np.log(schur) - before).sum())
        if change <= due or done % 32 == 0:  # the gap costs two factorisations
            work.fill(0)
            kernels.assemble(*lassos, schur, work)
            loss = float(np.vdot(work, R)) - log_determinant(work)
            gap = abs(loss - log_determinant(W) - p)
            if gap < tol + 1e-13 * p * work.trace():  # rounding grows with the precision
                return work / np.outer(sd, sd), loss + 2 * float(np.log(sd).sum())
            due = change * max(tol / gap, 0.01)
    return None
