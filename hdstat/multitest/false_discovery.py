"""q-values, and the share of true null hypotheses, from a list of p-values."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count
from hdstat.core.columns import as_numbers
from hdstat.core.errors import InputError
from hdstat.core.table import Table

FDR_METHODS = {"bh": "Benjamini-Hochberg", "by": "Benjamini-Yekutieli", "storey": "Storey"}


def _read(pvalues: Any, n_tests: int | None) -> tuple[np.ndarray, int]:
    """Return the p-values as floats, and the number of tests."""
    if np.ndim(pvalues) != 1:
        raise InputError(f"pvalues must be a vector, but its shape is {np.shape(pvalues)}.")
    table = Table.from_matrix(pvalues, "pvalues", ["pvalues"])
    values = as_numbers(table.column(table.names[0]), "pvalues")
    outside = (values < 0) | (values > 1)
    if outside.any():
        raise InputError(f"pvalues must lie from 0 to 1, but one is {values[outside][0]:g}.")
    listed = int(np.count_nonzero(~np.isnan(values)))
    return values, listed if n_tests is None else check_count("n_tests", n_tests, listed)


def _storey(values: np.ndarray, n_tests: int) -> float:
    upper = values[values > 0.5]
    if not len(upper):
        return 1.0
    unlisted = n_tests - np.count_nonzero(~np.isnan(values))
    # Null p-values reach up to 1. A list that stops well short was cut, and hides its nulls.
    if not unlisted and (2 * upper.max() - 1) ** len(upper) < 1e-3:
        return 1.0
    return min(1.0, float(1 + len(upper) + unlisted) / (n_tests / 2))


def null_proportion(pvalues: Any, *, n_tests: int | None = None) -> float:
    """Estimate the share of true null hypotheses, from the p-values above one half.

    This is the estimate of Storey, Taylor and Siegmund (2004). It is 1, the safe value, for a
    list that has no p-value above one half or that evidently stops short of 1.

    Parameters
    ----------
    pvalues, n_tests
        As in `qvalues`.

    Returns
    -------
    float
    """
    return _storey(*_read(pvalues, n_tests))


def qvalues(pvalues: Any, method: str = "bh", *, n_tests: int | None = None) -> Any:
    """Return, for each test, the lowest false discovery rate at which it is a discovery.

    Parameters
    ----------
    pvalues : vector
        A missing value stays missing, and does not count as a test.
    method : {"bh", "by", "storey"}
        Benjamini and Hochberg's; Benjamini and Yekutieli's, which is larger and holds under any
        dependence; or the first times `null_proportion`.
    n_tests : int, optional
        The number of tests made, if the list holds only the smallest p-values.

    Returns
    -------
    Series if `pvalues` is one, and otherwise ndarray

    Examples
    --------
    >>> import hdstat as hd
    >>> hd.multitest.qvalues([0.01, float("nan"), 0.04, 0.6]).round(2).tolist()
    [0.03, nan, 0.06, 0.6]
    """
    check_choice("method", method, FDR_METHODS)
    values, count = _read(pvalues, n_tests)
    factor = float(count)
    if method == "by":
        from scipy.special import digamma

        factor *= digamma(count + 1) + np.euler_gamma  # the harmonic number
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    bounds = np.minimum(values[order] * factor / np.arange(1, len(order) + 1), 1)
    result = np.full(len(values), np.nan)
    result[order] = np.minimum.accumulate(bounds[::-1])[::-1]
    if method == "storey":
        result *= _storey(values, count)
    if isinstance(pvalues, pd.Series):
        return pd.Series(result, pvalues.index, name="qvalue")
    return result
