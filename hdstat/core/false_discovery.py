"""q-values, and the share of true null hypotheses, from a list of p-values."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count
from hdstat.core.data.columns import as_numbers
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError

FDR_METHODS = {"bh": "Benjamini-Hochberg", "by": "Benjamini-Yekutieli", "storey": "Storey"}


def _read(pvalues: Any, n_tests: int | None) -> tuple[np.ndarray, int, int]:
    """Return the p-values as floats, how many are not missing, and the number of tests."""
    if np.ndim(pvalues) != 1:
        raise InputError(f"pvalues must be a vector, but its shape is {np.shape(pvalues)}.")
    if getattr(pvalues, "dtype", None) == np.float64 and not np.ma.isMaskedArray(pvalues):
        values = np.asarray(pvalues)
    else:
        table = Table.from_matrix(pvalues, "pvalues", ["pvalues"])
        values = as_numbers(table.column(table.names[0]), "pvalues")
    listed = len(values)
    if listed and not (values.min() >= 0 and values.max() <= 1):  # NaN fails too
        outside = values[(values < 0) | (values > 1)]
        if len(outside):
            raise InputError(f"pvalues must lie from 0 to 1, but one is {outside[0]:g}.")
        listed -= int(np.count_nonzero(np.isnan(values)))
    return values, listed, listed if n_tests is None else check_count("n_tests", n_tests, listed)


def _sort(values: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order of numbers that are not negative, with NaN last, and the sorted numbers.

    Such numbers sort in the same order as their bits read as integers, and `sort` is three times as
    fast as `argsort`. So each number's last bits are replaced by its position before sorting.
    """
    room = 2 ** len(values).bit_length()
    order = values.view(np.int64) & (2**63 - room)
    order |= positions
    order.sort()
    order &= room - 1
    ordered = values.take(order, mode="clip")
    falls = ordered[1:] < ordered[:-1]
    if falls.any():  # within runs of numbers that differ in those last bits alone
        heads = np.unique(ordered[1:][falls].view(np.int64) & (2**63 - room))
        starts, stops = ordered.searchsorted(np.array([heads, heads + room]).view(float))
        sizes = stops - starts
        runs = np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())
        source = runs[ordered[runs].argsort()]
        order[runs], ordered[runs] = order[source], ordered[source]
    return order, ordered


def _storey(values: np.ndarray, listed: int, n_tests: int, stated: bool) -> float:
    """Estimate the share of nulls. Unless `n_tests` was `stated`, the list may be truncated."""
    upper, unlisted = values[values > 0.5], n_tests - listed
    if not listed or (not len(upper) and (unlisted or not stated)):
        return 1.0
    # Null p-values are uniform up to 1, so a maximum far below 1 suggests a truncated list, which
    # would understate the share of nulls. Truncation above 0.99 removes too few to matter.
    if not stated and upper.max() < 0.99 and (2 * upper.max() - 1) ** len(upper) < 1e-3:
        return 1.0
    return min(1.0, float(1 + len(upper) + unlisted) / (n_tests / 2))


def null_proportion(pvalues: Any, *, n_tests: int | None = None) -> float:
    """Estimate the share of true null hypotheses, from the p-values above one half.

    This is the estimate of Storey, Taylor and Siegmund (2004). It is 1, the safe value, for a
    list that has no p-value above one half or that evidently stops short of 1, unless `n_tests`
    says that the list is whole.

    Parameters
    ----------
    pvalues, n_tests
        As in `qvalues`.

    Returns
    -------
    float

    Examples
    --------
    >>> import hdstat as hd
    >>> hd.multitest.null_proportion([0.001, 0.002, 0.004, 0.01, 0.02, 0.1, 0.3, 0.4, 0.7, 0.9])
    0.6
    """
    return _storey(*_read(pvalues, n_tests), n_tests is not None)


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
    values, listed, count = _read(pvalues, n_tests)
    factor = float(count)
    if method == "by":
        from scipy.special import digamma

        factor *= digamma(count + 1) + np.euler_gamma  # the harmonic number
    positions = np.arange(len(values) + 1)
    order, ordered = _sort(values, positions[:-1])
    bounds = ordered[:listed]
    bounds *= factor
    bounds /= positions[1 : listed + 1]
    np.minimum(bounds[-1:], 1, out=bounds[-1:])
    np.fmin.accumulate(bounds[::-1], out=bounds[::-1])
    if method == "storey":
        bounds *= _storey(values, listed, count, n_tests is not None)
    # Reuse this array, because allocating another would take as long as filling it.
    result = positions[1:].view(float)
    result[order] = ordered
    if isinstance(pvalues, pd.Series):
        return pd.Series(result, pvalues.index, name="qvalue", copy=False)
    return result
