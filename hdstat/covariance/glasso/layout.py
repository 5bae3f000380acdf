"""Where to draw the nodes of a graph."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

_STEPS = 80


def _stress_layout(hops: np.ndarray) -> np.ndarray:
    """Place a connected graph so that distances match `hops`, the short ones above all.

    This is stress majorisation (Gansner, Koren and North 2004), from classical scaling.
    """
    m = len(hops)
    squares = hops**2 - (hops**2).mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    values, vectors = linalg.eigh(-squares / 2, subset_by_index=(m - 2, m - 1))
    # Without jitter, nodes with the same neighbours would start at one point and never separate.
    jitter = np.random.default_rng(0).normal(0, 0.05, (m, 2))
    places = (vectors * np.sqrt(values.clip(0)))[:, ::-1] + jitter
    pulls = 1 / np.where(hops > 0, hops, np.inf)
    inverse = linalg.inv(csgraph.laplacian(pulls**2) + 1 / m)
    for _ in range(_STEPS):
        ratios = pulls / np.maximum(cdist(places, places), 1e-9)
        places = inverse @ (ratios.sum(axis=1)[:, None] * places - ratios @ places)
    return places - places.min(axis=0)


def network_layout(ends: np.ndarray, count: int) -> np.ndarray:
    """Return the places of `count` nodes, each of which is among the edges' `ends`.

    The connected parts are laid out one by one, and each goes as high up as there is room.
    """
    # Edges between hubs are longer, which opens up a dense cluster.
    lengths = np.sqrt(np.bincount(ends.ravel())[ends].min(axis=1))
    graph = sparse.csr_matrix((lengths, tuple(ends.T)), (count, count))
    part = csgraph.connected_components(graph, directed=False)[1]
    members = [np.flatnonzero(part == k) for k in np.argsort(-np.bincount(part), kind="stable")]
    shapes = []
    for nodes in members:
        shape = _stress_layout(csgraph.shortest_path(graph[nodes][:, nodes], "D", False))
        nearest = np.partition(cdist(shape, shape), 1, axis=1)[:, 1]
        shapes.append(shape / np.median(nearest))
    boxes = np.array([shape.max(axis=0) + 1 for shape in shapes])
    width = max(boxes[:, 0].max(), 1.15 * np.sqrt(boxes.prod(axis=1).sum()))
    places, floor = np.empty((count, 2)), np.zeros(int(np.ceil(width)))
    for nodes, shape, (wide, high) in zip(
        members, shapes, np.ceil(boxes - 0.2).astype(int), strict=True
    ):
        depths = sliding_window_view(floor, wide).max(axis=1)
        left = int(depths.argmin())
        places[nodes] = (shape + np.array([left, depths[left]])) * [1, -1]
        floor[left : left + wide] = depths[left] + high
    return places
