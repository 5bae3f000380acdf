"""Checks on arguments and on the size of a problem."""

from __future__ import annotations

import math
import os
from collections.abc import Collection
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from hdstat.core.errors import InputError, listing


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


def memory_limit() -> float:
    """Return the bytes that this process can hope for, under ``ulimit -v`` too."""
    if not hasattr(os, "sysconf"):  # Windows
        return 64e9
    import resource

    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    if cap == resource.RLIM_INFINITY:
        return _physical_memory()
    # Libraries and threads' stacks count against this cap, and can take most of it.
    usage = Path("/proc/self/statm")
    pages = int(usage.read_text().split()[0]) if usage.exists() else 0
    return min(_physical_memory(), max(0, cap - pages * resource.getpagesize()))


@cache
def _physical_memory() -> float:
    """Return the machine's memory, or its container's."""
    limit = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (text := container.read_text().strip()).isdigit():
        limit = min(limit, int(text))
    return limit


def check_memory(n_floats: float, what: str, remedy: str) -> None:
    """Refuse an array of `n_floats` doubles that would take over half of the memory."""
    if 8 * n_floats > (limit := memory_limit()) / 2:
        raise InputError(
            f"{what} needs {8 * n_floats / 1e9:,.1f} GB, over half of the "
            f"{limit / 1e9:,.1f} GB of memory here. {remedy}"
        )
