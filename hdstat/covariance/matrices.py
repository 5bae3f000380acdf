"""Read the data matrix or square matrix that a covariance function takes, and label its answer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_memory
from hdstat.core.data.containers import is_frame
from hdstat.core.data.labels import match_labels
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design, array_design

_HUGE_PAGE = 2**18  # doubles


def read_data(X: Any, n_squares: int = 0, groups: Any = None) -> Design:
    """Return the complete rows of `X`, if `n_squares` p x p matrices fit in memory."""
    design = array_design(None, Table.from_matrix(X, "X"), response="none", groups=groups)
    return check_size(design, n_squares)


def check_size(design: Design, n_squares: int) -> Design:
    """Refuse data that is too small to have a covariance, or too wide to hold one."""
    n, p = design.X.shape
    if n < 2 or p < 1:
        raise InputError(f"X needs 2 complete rows and a column, but its shape is {(n, p)}.")
    check_memory(
        n_squares * p**2,
        f"Working with {p:,} x {p:,} matrices",
        "Keep fewer columns; rows must be the observations.",
    )
    return design


def read_symmetric(matrix: Any, name: str) -> tuple[np.ndarray, list[str]]:
    """Return a copy of a finite, symmetric matrix in C order, and its columns' names."""
    if isinstance(matrix, pd.DataFrame) and not matrix.index.equals(matrix.columns):
        order = match_labels(matrix.columns.tolist(), matrix.index.tolist())
        if np.array_equal(np.sort(order), np.arange(len(matrix))):
            matrix = matrix.iloc[order]
    table = Table.from_matrix(matrix, name)
    values, names = table.numbers(table.names), list(table.names)
    if not names or len(values) != len(names):
        raise InputError(f"{name} must be a square matrix, but its shape is {values.shape}.")
    if not (finite := np.isfinite(values).all(axis=0)).all():
        bad = [names[j] for j in np.flatnonzero(~finite)]
        raise InputError(f"{name} has missing or infinite values in {listing(bad)}. Drop those.")
    unit = np.sqrt(np.abs(values.diagonal()))
    symmetric = np.add(values, values.T, order="C") / 2
    if (np.abs(values - symmetric) > 1e-6 * (np.outer(unit, unit) + np.abs(symmetric))).any():
        raise InputError(f"{name} is not symmetric. Pass a covariance or correlation matrix.")
    return symmetric, names


def like_input(source: Any, values: np.ndarray, names: Sequence[str]) -> Any:
    """Label a vector or square matrix by column if `source` is a frame; a vector gets a number."""
    if not is_frame(source):
        return values.item() if np.ndim(source) == 1 and values.ndim == 1 else values
    labels = source.columns if isinstance(source, pd.DataFrame) else pd.Index(names)
    if values.ndim == 1:
        return pd.Series(values, labels)
    return pd.DataFrame(values, labels, labels, copy=False)


def blank(*shape: int) -> np.ndarray:
    """Return an empty array that, unless it is small, starts and ends on a huge page's edge.

    Linux then needs only a few page faults to map it. With ordinary pages, the first write to a p x
    p matrix takes longer than a sweep of the graphical lasso.
    """
    size = math.prod(shape)
    if size < _HUGE_PAGE // 4:
        return np.empty(shape)
    room = np.empty((2 + size // _HUGE_PAGE) * _HUGE_PAGE)
    start = -room.ctypes.data // room.itemsize % _HUGE_PAGE
    return room[start : start + size].reshape(shape)


def deviations(X: np.ndarray) -> np.ndarray:
    """Return the columns less their means, with exact zeros in a constant column."""
    shifted = X - X[0]
    shifted -= shifted.mean(axis=0)
    return shifted


def sample_covariance(X: np.ndarray) -> np.ndarray:
    """Return the covariance about the column means, with divisor n."""
    scaled = deviations(X)
    scaled /= np.sqrt(len(X))
    return np.matmul(scaled.T, scaled, out=blank(X.shape[1], X.shape[1]))
