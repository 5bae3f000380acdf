"""Data in parts: one in memory, or the partitions of a Dask frame. All else is the same code."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, Generic, TypeVar

import numpy as np

T = TypeVar("T")
U = TypeVar("U")

_SKETCH = 256


def is_dask(data: Any) -> bool:
    """Tell whether `data` is a Dask frame or series, without importing Dask."""
    return hasattr(data, "__dask_graph__") and hasattr(data, "npartitions")


class _Call:
    """A function and its arguments, which Dask must ship as they are and not look into."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.function, self.args = function, args


def _apply(call: _Call, part: Any) -> Any:
    return call.function(part, *call.args)


class Parts(Generic[T]):
    """Values in memory, or if `lazy` Dask's delayed values."""

    def __init__(self, items: Sequence[Any], lazy: bool = False) -> None:
        self.items, self.lazy = list(items), lazy

    def map(self, function: Callable[..., U], *args: Any) -> Parts[U]:
        """Apply ``function(part, *args)`` to each part, and leave the results where they are."""
        if not self.lazy:
            return Parts([function(item, *args) for item in self.items])
        from dask import delayed

        call, apply = delayed(_Call(function, args)), delayed(_apply, name=function.__name__)
        return Parts([apply(call, item) for item in self.items], lazy=True)

    def gather(self, function: Callable[..., U], *args: Any) -> list[U]:
        """Bring ``function(part, *args)`` of each part to this process, in order."""
        items = self.map(function, *args).items
        return list(sys.modules["dask"].compute(*items)) if self.lazy else items

    def total(self, function: Callable[..., U], *args: Any) -> U:
        """Add up ``function(part, *args)`` in order, so that scheduling cannot change the sum."""
        return reduce(add, self.gather(function, *args))

    def keep(self) -> Parts[T]:
        """Hold the parts for several passes.

        A cluster's workers spill to disk and recompute what they lose. Dask's local schedulers
        would keep everything in memory, so there each pass reads the source again.
        """
        if not (self.lazy and "distributed" in sys.modules):
            return self
        try:
            client = sys.modules["distributed"].default_client()
        except ValueError:
            return self
        return Parts(client.persist(self.items), lazy=True)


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
