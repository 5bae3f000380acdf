"""Least squares on the observed rows of features that have missing values.

`basis` has orthonormal columns, so a feature's normal equations are the identity less one outer
product for each missing row. Features are in the rows of `values` and `missing`.
"""

from __future__ import annotations

import numpy as np

from hdstat.core.jit import kernel

_SINGULAR = 1e-9


@kernel
def _factor(basis: np.ndarray, missing: np.ndarray, root: np.ndarray) -> int:
    """Write the Cholesky factor to `root`, with zero columns where it is singular; count those."""
    r = basis.shape[1]
    for a in range(r):
        for b in range(r):
            root[a, b] = 1.0 if a == b else 0.0
    for i in range(len(missing)):
        if missing[i]:
            for a in range(r):
                for b in range(a + 1):
                    root[a, b] -= basis[i, a] * basis[i, b]
    lost = 0
    for a in range(r):
        for b in range(a + 1):
            rest = root[a, b]
            for c in range(b):
                rest -= root[a, c] * root[b, c]
            if b < a:
                root[a, b] = rest / root[b, b] if root[b, b] > 0 else 0.0
            elif rest > _SINGULAR:
                root[a, a] = np.sqrt(rest)
            else:
                root[a, a] = 0.0
                lost += 1
    return lost


@kernel
def _forward(root: np.ndarray, vector: np.ndarray) -> float:
    """Solve in place against `root`; return the absolute misfit in its singular rows."""
    misfit = 0.0
    for a in range(len(vector)):
        rest = vector[a]
        for b in range(a):
            rest -= root[a, b] * vector[b]
        if root[a, a] > 0:
            vector[a] = rest / root[a, a]
        else:
            vector[a] = 0.0
            misfit += abs(rest)
    return misfit


@kernel
def fill(values: np.ndarray, basis: np.ndarray, lost: np.ndarray) -> None:
    """Replace NaN by fitted values, and write each feature's lost degrees of freedom.

    A fit to the filled feature then has the coefficients and residuals of its observed rows.
    """
    n, r = basis.shape
    root, coef, missing = np.empty((r, r)), np.empty(r), np.empty(n, np.bool_)
    for j in range(len(values)):
        count = 0
        for a in range(r):
            coef[a] = 0.0
        for i in range(n):
            missing[i] = np.isnan(values[j, i])
            if missing[i]:
                count += 1
            else:
                for a in range(r):
                    coef[a] += basis[i, a] * values[j, i]
        lost[j] = count - _factor(basis, missing, root)
        _forward(root, coef)
        for a in range(r - 1, -1, -1):
            for b in range(a + 1, r):
                coef[a] -= root[b, a] * coef[b]
            coef[a] = coef[a] / root[a, a] if root[a, a] > 0 else 0.0
        for i in range(n):
            if missing[i]:
                values[j, i] = 0.0
                for a in range(r):
                    values[j, i] += basis[i, a] * coef[a]


@kernel
def covariances(missing: np.ndarray, basis: np.ndarray, units: np.ndarray, out: np.ndarray) -> None:
    """Write the covariance of ``units @ coef``, with infinite variances if not estimable."""
    q, r = units.shape
    root, work = np.empty((r, r)), np.empty((q, r))
    for j in range(len(missing)):
        _factor(basis, missing[j], root)
        for s in range(q):
            for a in range(r):
                work[s, a] = units[s, a]
            lost = _forward(root, work[s]) > 1e-6
            for t in range(s + 1):
                total = np.inf if lost and s == t else 0.0
                for a in range(r):
                    total += work[s, a] * work[t, a]
                out[j, s, t] = out[j, t, s] = total
