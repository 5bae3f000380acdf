"""Estimate the false discovery proportion of the ordinary tests, at p-value thresholds."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from hdstat.core.checks import check_number
from hdstat.core.errors import InputError
from hdstat.multitest.inference.statistics import ALTERNATIVES

_USUAL_THRESHOLDS = (0.0001, 0.001, 0.01, 0.05)


def read_thresholds(thresholds: Any, critical: Any, alternative: str) -> np.ndarray:
    """Return the thresholds on p-values that the arguments of `PFAResults.fdp` stand for."""
    if critical is None:
        given = _USUAL_THRESHOLDS if thresholds is None else np.ravel(thresholds).tolist()
        name = "A p-value threshold (critical= takes critical values)"
        return np.array([check_number(name, value, 0, 1) for value in given])
    if thresholds is not None:
        raise InputError("Give thresholds or critical, not both.")
    values = [check_number("critical", value, 0) for value in np.ravel(critical).tolist()]
    return len(ALTERNATIVES[alternative]) * special.ndtr(-np.array(values))


def local_fdr(pvalues: np.ndarray, pi0: float) -> np.ndarray:
    """Return each test's chance of being null, from Grenander's density of the p-values."""
    from scipy.optimize import isotonic_regression

    order, chances = np.argsort(pvalues), np.empty(len(pvalues))
    spacings = isotonic_regression(np.diff(pvalues[order], prepend=0)).x
    chances[order] = np.minimum(pi0 * len(pvalues) * spacings, 1)
    return chances


def false_discoveries(
    expected: np.ndarray, pvalues: np.ndarray, thresholds: np.ndarray, alternative: str, pi0: float
) -> dict[str, np.ndarray]:
    """Return the columns of `PFAResults.fdp`, given the `expected` false discoveries."""
    rejections = np.searchsorted(np.sort(pvalues), thresholds, side="right")
    others = len(pvalues) * pi0 * thresholds, _efron(pvalues, thresholds, alternative)
    false = np.minimum([expected, *others], rejections)
    fdp, storey, efron = false / np.maximum(rejections, 1)
    columns = {"rejections": rejections, "false_discoveries": false[0], "fdp": fdp}
    return columns | {"storey_fdp": storey, "efron_fdp": efron}


def _efron(pvalues: np.ndarray, thresholds: np.ndarray, alternative: str) -> np.ndarray:
    """Return Efron's (2007) estimates, which infer dependence from the share of |z| below 1."""
    sides = len(ALTERNATIVES[alternative])
    tails = pvalues / 2 if sides == 2 else np.minimum(pvalues, 1 - pvalues)
    central = np.mean(tails > special.ndtr(-1))
    critical = -special.ndtri(np.clip(thresholds / sides, 1e-300, 1 - 1e-16))
    # The normal density's constant cancels between the two places where it is needed.
    dispersion = (2 * special.ndtr(1) - 1 - central) * critical * np.exp((1 - critical**2) / 2) / 2
    return np.maximum(len(pvalues) * (thresholds + sides * dispersion), 0)
