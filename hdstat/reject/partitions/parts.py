"""One interface to data in memory, which is a single part, and to a Dask frame's partitions."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, Generic, TypeVar

import numpy as np

from hdstat.reject.partitions.scratch import ScratchFile

T = TypeVar("T")
U = TypeVar("U")

_SKETCH = 256


def is_dask(data: Any) -> bool:
    """Tell whether `data` is a Dask frame or series, without importing Dask."""
    return hasattr(data, "__dask_graph__") and hasattr(data, "npartitions")


def no_rows(data: Any) -> Any:
    """Return an empty pandas frame with the columns and types of a Dask frame."""
    return sys.modules["dask.dataframe.utils"].make_meta(data)


def example_rows(data: Any) -> Any:
    """Return data that is in memory as it is, and for a Dask frame made-up rows of its types."""
    if not is_dask(data):
        return data
    return sys.modules["dask.dataframe.utils"].meta_nonempty(no_rows(data))


class _Pipeline:
    """Functions and their arguments, wrapped so that Dask runs them as one opaque task."""

    __name__ = "hdstat"  # for the dashboard

    def __init__(self, *steps: tuple[Callable[..., Any], tuple[Any, ...]]) -> None:
        self.steps = steps

    def __call__(self, part: Any) -> Any:
        part = part.load() if isinstance(part, ScratchFile) else part
        for function, args in self.steps:
            part = function(part, *args)
        return part


class Parts(Generic[T]):
    """Values in memory, or if `lazy` Dask's delayed values with the `steps` still to apply."""

    def __init__(
        self, items: Sequence[Any], lazy: bool = False, steps: _Pipeline | None = None
    ) -> None:
        self.items, self.lazy, self._steps = list(items), lazy, steps or _Pipeline()

    def map(self, function: Callable[..., U], *args: Any) -> Parts[U]:
        """Apply ``function(part, *args)`` to each part, and leave the results where they are."""
        if self.lazy:
            return Parts(self.items, True, _Pipeline(*self._steps.steps, (function, args)))
        return Parts([function(item, *args) for item in self.items])

    def delayed(self) -> list[Any]:
        """Return lazy parts as Dask's delayed values."""
        from dask import delayed

        task = delayed(self._steps, pure=False)
        return [task(item) for item in self.items]

    def gather(self, function: Callable[..., U], *args: Any) -> list[U]:
        """Bring ``function(part, *args)`` of each part to this process, in order."""
        found = self.map(function, *args)
        return list(sys.modules["dask"].compute(*found.delayed())) if self.lazy else found.items

    def total(self, function: Callable[..., U], *args: Any) -> U:
        """Add up ``function(part, *args)`` in order, so that scheduling cannot change the sum."""
        return reduce(add, self.gather(function, *args))

    def keep(self) -> Parts[T]:
        """Hold lazy parts on the workers' disks. A cluster recomputes those that it loses."""
        if not self.lazy:
            return self
        return Parts(sys.modules["dask"].persist(*self.map(ScratchFile).delayed()), lazy=True)


def _sketch(ordered: np.ndarray) -> tuple[int, np.ndarray]:
    return len(ordered), ordered[::-1][_SKETCH - 1 :: _SKETCH].copy()


def _between(ordered: np.ndarray, brackets: np.ndarray) -> list[tuple[Any, ...]]:
    found = []
    for low, high in brackets:
        start, stop = np.searchsorted(ordered, low), np.searchsorted(ordered, high, "right")
        found.append((len(ordered) - stop, *np.unique(ordered[start:stop], return_counts=True)))
    return found


def largest(values: Parts[np.ndarray], ranks: Callable[[int], Sequence[int]]) -> np.ndarray:
    """Return the k-th largest of all values for each k in ``ranks(count)``, exactly.

    Rank 0 gives infinity, and a rank past the end minus infinity. Every 256th value of each part
    brackets the answer, and only the values inside the bracket are then fetched.
    """
    ordered = values.map(np.sort).keep()
    sizes, sketches = zip(*ordered.gather(_sketch), strict=True)
    wanted = np.asarray(ranks(sum(sizes)), dtype=int)
    marks = np.r_[np.inf, np.sort(np.concatenate(sketches))[::-1], -np.inf]
    at = np.column_stack([wanted // _SKETCH + 1, wanted // _SKETCH - len(sizes)])
    inside = ordered.gather(_between, marks[np.clip(at, 0, len(marks) - 1)])
    found = np.where(wanted <= 0, np.inf, -np.inf)
    for j in np.flatnonzero((wanted > 0) & (wanted <= sum(sizes))):
        above, distinct, counts = zip(*(part[j] for part in inside), strict=True)
        candidates = np.concatenate(distinct)
        order = np.argsort(-candidates)
        reached = sum(above) + np.cumsum(np.concatenate(counts)[order])
        found[j] = candidates[order[np.searchsorted(reached, wanted[j])]]
    return found
