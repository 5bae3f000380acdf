"""Checks on arguments and on the size and rank of a problem."""

from __future__ import annotations

import math
import os
from collections.abc import Collection
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import lapack

from hdstat.core.errors import InputError, listing

ALIAS_TOLERANCE = 1e-7  # R's lm()


def check_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    """Return `value` if it is one of `choices`."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise InputError(f"{name} must be one of {listing(list(choices), 12)}, not {value!r}.")
    return value


def check_flag(name: str, value: Any) -> bool:
    """Return `value` if it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> float:
    """Return `value` if it is a finite number from `low` to `high` (exclusive if `strict`)."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (low < number < high if strict else low <= number <= high):
            return number
    ends = "()" if strict else "[]"
    raise InputError(
        f"{name} must be a finite number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {value!r}."
    )


def check_count(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return `value` if it is a whole number from `low` to `high`."""
    if isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high:
        return int(value)
    bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high:.0f}"
    raise InputError(f"{name} must be a whole number {bounds}, not {value!r}.")


@cache
def memory_limit() -> float:
    """Return the bytes that this process can hope for: the machine's, or its container's."""
    if not hasattr(os, "sysconf"):  # Windows
        return 64e9
    limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (text := container.read_text().strip()).isdigit():
        limit = min(limit, int(text))
    return limit


def check_memory(n_floats: float, what: str, remedy: str) -> None:
    """Refuse an array of `n_floats` doubles that would take over half of the memory."""
    if 8 * n_floats > memory_limit() / 2:
        raise InputError(
            f"{what} needs {8 * n_floats / 1e9:,.1f} GB, over half of the "
            f"{memory_limit() / 1e9:,.1f} GB of memory here. {remedy}"
        )


def triangle(matrix: np.ndarray) -> np.ndarray:
    """Return the square R of a QR decomposition, padded with zero rows if there are few."""
    n, p = matrix.shape
    step = max(2**15 // max(p, 1), 16 * p)
    if n > step and p:
        # Cross-products are five times faster, and good to 12 digits if no column is near the rest.
        whole = np.asarray(matrix, dtype=float)
        products = np.dot(whole.T, whole)
        r, failed = lapack.dpotrf(products)
        if (
            not failed
            and ((lapack.dtrtri(r)[0] ** 2).sum(axis=1) * products.diagonal() < 1e4).all()
        ):
            return r
        # Blocks that fit the cache are several times faster, and need no large copy.
        return triangle(np.vstack([triangle(matrix[i : i + step]) for i in range(0, n, step)]))
    r = np.zeros((p, p))
    if n and p:
        r[:n] = lapack.dgeqrf(matrix, lwork=64 * p)[0][:p]
    index = np.arange(p)
    return r * (index[:, None] <= index)


def independent_columns(r: np.ndarray) -> np.ndarray:
    """Mark the columns that earlier columns do not explain, as R's `lm` does.

    `r` is the `triangle` of the matrix in question.
    """
    floor = ALIAS_TOLERANCE * np.sqrt((r * r).sum(axis=0))
    keep = np.abs(r.diagonal()) > floor
    if keep.all():
        return keep
    # After a dependent column the diagonal says nothing, so orthogonalise afresh.
    basis = np.zeros_like(r)
    for j, column in enumerate(r.T):
        for _ in range(2):
            column = column - basis[:j].T @ (basis[:j] @ column)
        length = np.linalg.norm(column)
        keep[j] = length > floor[j]
        if keep[j]:
            basis[j] = column / length
    return keep


def lies_within(small: np.ndarray, large: np.ndarray) -> bool:
    """Tell whether the independent columns of `large` explain every column of `small`."""
    return bool(independent_columns(triangle(np.hstack([large, small]))).sum() == large.shape[1])
