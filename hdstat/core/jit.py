"""The one decorator for numba kernels. Only kernel modules import it, on first use.

numba's cache does not notice an edit to a callee in another file, so kernels that call each
other share a file.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
}


class _Notice(event.Listener):
    """Says on a terminal why a first fit pauses. numba sends no event for cached code."""

    def __init__(self) -> None:
        self._lines: list[Any] = []

    def on_start(self, started: event.Event) -> None:
        line = None
        ours = started.data["dispatcher"].__module__.startswith("hdstat.")
        if ours and not self._lines and sys.stderr is not None:  # pythonw has no stderr
            from tqdm import tqdm

            line = tqdm(bar_format="Compiling, on first use only", leave=False, disable=None)
        self._lines.append(line)

    def on_end(self, ended: event.Event) -> None:
        if self._lines and (line := self._lines.pop()) is not None:
            line.close()


event.register("numba:compile", _Notice())


def kernel(function: F, **options: Any) -> F:
    """Compile a function on its first call, and cache it on disk where that is possible."""
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS, **options)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache is writable
        return cast(F, numba.njit(**_OPTIONS, **options)(function))


def lean_kernel(function: F) -> F:
    """Make a `kernel` that creates no arrays. Without reference counts it compiles far sooner."""
    return kernel(function, _nrt=False)


def inner_kernel(function: F) -> F:
    """Make a `lean_kernel` that only other kernels call, and whose code is cached with theirs."""
    options: dict[str, Any] = {**_OPTIONS, "_nrt": False, "no_cpython_wrapper": True}
    return cast(F, numba.njit(**options)(function))


def callback(function: Callable[..., Any], signature: str, cache: bool = True) -> Any:
    """Compile a function to pass to kernels. All of one `signature` share the kernels' code."""
    options = {name: _OPTIONS[name] for name in ("fastmath", "error_model")}
    try:
        return numba.cfunc(signature, cache=cache, **options)(function)
    except RuntimeError:  # as in `kernel`
        return numba.cfunc(signature, **options)(function)
