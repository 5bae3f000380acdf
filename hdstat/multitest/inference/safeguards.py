"""Keep the error rate of adjusted tests whose covariance is known.

The published statistic treats the estimated factors as the true ones. That is safe if each factor
is shared by very many statistics, few of which have an effect. This module checks those conditions,
and corrects the tests where they fail.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hdstat.multitest.factors.crowding import UNUSUAL, are_local, breadth, crowded
from hdstat.multitest.factors.realized import leverages
from hdstat.multitest.inference import textbook
from hdstat.multitest.inference.adjustment import Adjustment

#: An error in the statistics' variance that raises an FDR of 0.10 by under 0.01.
NEGLIGIBLE_EXCESS = 0.02
_STANDS_OUT = 4  # for an autoregression, the ratio in `distinct_factors` is at most 3
_LEAST_BREADTH = 20
_LOCAL = 1 / 4
_IMPLAUSIBLE = 4.0  # standard deviations of a common part


def distinct_factors(loadings: np.ndarray, squared_norm: float) -> int:
    """Count the leading components that stand out from the rest and are widely shared.

    A component stands out if it is several times the other eigenvalues' mean, weighted by their
    own size. `squared_norm` is the sum of all squared eigenvalues.
    """
    (p, k), count = loadings.shape, 0
    leverage, rest = np.zeros(p), float(p)
    for m in range(k):
        value = loadings[:, m] @ loadings[:, m]
        leverage += loadings[:, m] ** 2 / value
        rest, squared_norm = rest - value, squared_norm - value**2
        broad = breadth(leverage, m + 1) > min(_LEAST_BREADTH, p / 5) - 0.5
        if broad and value * rest > _STANDS_OUT * squared_norm - 1e-8 * p:
            count = m + 1
    return count


def guarded(found: Adjustment, squared_norm: float, factor_fit: str, max_iter: int) -> Adjustment:
    """Replace the published tests by ones that hold their level. `fdp` keeps every factor."""
    k, unadjusted = distinct_factors(found.loadings, squared_norm), found.unadjusted
    if k == 0:
        return replace(found, adjusted=unadjusted, n_removed=0)
    own, loadings, values = found, found.loadings[:, :k], found.eigenvalues
    if k < found.loadings.shape[1]:
        own = textbook.adjust(found.tested, unadjusted, loadings, values, factor_fit, max_iter)
    uniqueness, tests, basis = own.uniqueness, own.adjusted, loadings / np.sqrt(values[:k])
    if not uniqueness.any():
        return replace(found, adjusted=tests, n_removed=k)
    dependence = (squared_norm - values[:k] @ values[:k]) / (uniqueness @ uniqueness)
    excess = _excess(basis, np.maximum(uniqueness, 1e-10), dependence)
    se = tests.se * np.sqrt(1 + excess * (excess[uniqueness > 0].mean() > NEGLIGIBLE_EXCESS))
    plain = _untrusted(basis, own)
    effect = np.where(plain, unadjusted.effect, tests.effect)
    se = np.where(plain, unadjusted.se, se)
    return replace(
        found,
        adjusted=replace(tests, effect=effect, se=se),
        n_removed=k,
        n_unadjusted=int(plain.sum()),
        record=own.record if found.record.converged else found.record,
    )


def _excess(basis: np.ndarray, uniqueness: np.ndarray, dependence: float) -> np.ndarray:
    """Return the share by which the error of the fitted factors adds to each variance.

    This is the sandwich variance of least absolute deviations, reduced by a fifth because an
    extreme statistic pulls the fit towards itself. The components are orthogonal to the residuals
    but not to their signs, so part of `dependence`, the mean sum of a residual's squared
    correlations, enters too.
    """
    bread = np.linalg.inv((basis.T / np.sqrt(uniqueness)) @ basis)
    fitted = leverages(basis @ bread) / uniqueness * 0.8 * (1 + (np.pi / 2 - 1) * dependence)
    return (1 + fitted) / np.maximum(1 - leverages(basis), 1e-10) - 1


def _untrusted(basis: np.ndarray, found: Adjustment) -> np.ndarray:
    """Mark the statistics whose local factors may have been fitted to a cluster of true effects."""
    if not are_local(basis, _LOCAL):
        return np.zeros(len(basis), dtype=bool)
    sizes = np.abs(found.adjusted.values)
    common = np.abs(found.loadings @ found.realized) / np.sqrt(1 - found.uniqueness + 1e-12)
    suspect = (common > UNUSUAL) & (sizes > np.abs(found.unadjusted.values))
    return crowded(basis, sizes > UNUSUAL) | (common > _IMPLAUSIBLE) | suspect
