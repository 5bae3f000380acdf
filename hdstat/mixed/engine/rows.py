"""The arrays that the engine works on, and ways to sort and group their rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

Pairs = list[tuple[np.ndarray, np.ndarray]]  # of matrices over the rows


@dataclass(frozen=True)
class Rows:
    """A mixed model's data, with prior weights applied and each series in time order.

    Attributes
    ----------
    W : ndarray, shape (p + 1, n)
        The fixed effects' variables, then the response.
    Z : ndarray, shape (width, n)
        The random terms' variables.
    groups : ndarray of int, shape (terms, n)
        Each row's level of each random term.
    stratum : ndarray of int
        Which residual variance each row has.
    first : ndarray of bool
        Whether the row starts a series.
    time : ndarray
    share : ndarray
        How many of the data's rows each row stands for in log-determinants; 1 until pooled.
    coords : ndarray, shape (dimensions, n), or None
        Each row's place, if the correlation is spatial.
    covariate : ndarray, shape (2, n), or None
        The argument of a variance function, and which level's parameters it takes.
    """

    W: np.ndarray
    Z: np.ndarray
    groups: np.ndarray
    stratum: np.ndarray
    first: np.ndarray
    time: np.ndarray
    share: np.ndarray
    coords: np.ndarray | None = None
    covariate: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, index: np.ndarray) -> Rows:
        return Rows(**{name: field.take(index, axis=-1) for name, field in self._fields().items()})

    def _fields(self) -> dict[str, np.ndarray]:
        return {name: field for name, field in vars(self).items() if field is not None}

    @staticmethod
    def join(parts: list[Rows]) -> Rows:
        """Stack rows."""
        fields = {name: [getattr(part, name) for part in parts] for name in parts[0]._fields()}
        return Rows(**{k: np.ascontiguousarray(np.concatenate(v, -1)) for k, v in fields.items()})


def stable_order(codes: np.ndarray) -> np.ndarray:
    """Return the stable sorting order of non-negative integers, in linear time."""
    if (codes[1:] >= codes[:-1]).all():
        return np.arange(len(codes))
    order = np.argsort(codes.astype(np.uint16), kind="stable")  # numpy's radix sort
    for shift in range(16, int(codes.max()).bit_length(), 16):
        order = order[np.argsort((codes[order] >> shift).astype(np.uint16), kind="stable")]
    return order


def is_nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Tell whether each level of `inner` lies within one level of `outer`."""
    parent = np.empty(inner.max() + 1, dtype=outer.dtype)
    parent[inner] = outer
    return bool((parent[inner] == outer).all())


def equal_runs(first: np.ndarray) -> list[np.ndarray]:
    """Split the rows before each that `first` marks; return a matrix of indices for each length."""
    starts = np.flatnonzero(first)
    lengths = np.diff(starts, append=len(first))
    order = stable_order(lengths)
    parts = np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1)
    return [starts[part, None] + np.arange(lengths[part[0]]) for part in parts]


def common_patterns(features: np.ndarray, least: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Find the sets of at least `least` rows that agree up to rounding, and the other rows."""
    found: list[np.ndarray] = []
    single = np.ones(len(features), dtype=bool)
    if len(features) >= least:
        tolerance = 1e-13 * np.maximum(np.abs(features[:50]).max(axis=0), 1)
        weights = np.cos(np.arange(features.shape[1]) ** 2 + 1.0) / tolerance
        keys = features @ weights
        order = np.argsort(keys)
        edges = np.flatnonzero(np.r_[True, np.diff(keys[order]) > features.shape[1], True])
        for i in np.flatnonzero(np.diff(edges) >= least):
            members = np.sort(order[edges[i] : edges[i + 1]])
            # Different rows can have the same key, so compare the rows themselves.
            gap = features[members]
            gap -= features[members[0]]
            same = (np.abs(gap, out=gap) <= tolerance).all(axis=1)
            if np.count_nonzero(same) >= least:
                found.append(members[same])
                single[members[same]] = False
    return found, np.flatnonzero(single)
