"""Replace the data by fewer rows with the same likelihood.

An orthogonal transformation of rows that are exchangeable at every parameter value leaves the
likelihood unchanged. A QR decomposition gives the one that turns most rows into zeros. Zero rows
enter only the log-determinants, so they are dropped and counted in `Rows.share`.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.linalg import lapack

from hdstat.core.data.labels import dense_codes
from hdstat.core.linalg import triangle
from hdstat.mixed.engine.rows import Rows, common_patterns, equal_runs, is_nested, stable_order
from hdstat.mixed.engine.sparse_kernels import rotate

_WORTHWHILE = 1000  # fewer rows cost less to keep than to pool
_LEAST_SAVING = 200  # rows, for one pattern
_FEWEST = 24  # clusters; the smallest pattern that can be worth pooling has more
_CHUNK = 8000  # rows that fit the cache together


def pool(rows: Rows, correlated: bool) -> Rows:
    """Return rows with the same likelihood, as few as can be found cheaply."""
    if len(rows) > _WORTHWHILE and not correlated and rows.covariate is None:
        rows = _pool_cells(rows)
    return _pool_clusters(rows) if len(rows) > _WORTHWHILE else rows


def _root(matrix: np.ndarray) -> np.ndarray:
    """Return as few rows as possible, but at least one, with the same cross-products."""
    r = triangle(matrix) if len(matrix) > matrix.shape[1] else matrix
    norms = np.sqrt((r * r).sum(axis=0))
    norms[norms == 0] = 1.0
    pivoted, order = lapack.dgeqp3(r / norms)[:2]
    rank = max(1, np.count_nonzero(np.abs(pivoted.diagonal()) > 1e-13))
    return np.triu(pivoted[:rank])[:, np.argsort(order)] * norms


def _pool_cells(rows: Rows) -> Rows:
    """Reduce independent rows with the same groups and variance to one for each variable of Z."""
    cell, width = rows.stratum, len(rows.Z)
    for codes in rows.groups:
        cell = dense_codes(cell * (codes.max() + 1) + codes)[0] if cell.any() else codes
    n_cells = cell.max() + 1
    if n_cells * min(width, 2) > 0.7 * len(rows) or n_cells * width > 2 * len(rows):
        return rows
    sizes = np.bincount(rows.stratum) if rows.stratum.any() else np.array([len(rows)])
    top, rests = _rotate_cells(rows, cell, n_cells, sizes)
    member = np.empty(n_cells, dtype=np.intp)
    member[cell] = np.arange(len(rows))
    used = np.flatnonzero(top.reshape(n_cells, width, top.shape[1]).diagonal(axis1=1, axis2=2))
    top, cells = top.take(used, axis=0).T, replace(rows, W=rows.W[:0], Z=rows.Z[:0])
    parts = [replace(cells[member[used // max(width, 1)]], W=top[width:], Z=top[:width])]
    spare = sizes - np.bincount(parts[0].stratum, minlength=len(sizes))
    # The remaining rows have no random effects. They get an extra level, in which Z is zero.
    nowhere = rows.groups.max(axis=1, keepdims=True) + 1
    for stratum in np.flatnonzero(spare).tolist():
        W = _root(np.vstack(rests[stratum])).T
        n = W.shape[1]
        groups, share = nowhere.repeat(n, axis=1), np.full(n, spare[stratum] / n)
        series = np.ones(n, dtype=bool), np.zeros(n)
        parts.append(Rows(W, np.zeros((width, n)), groups, np.full(n, stratum), *series, share))
    return Rows.join(parts)


def _rotate_cells(
    rows: Rows, cell: np.ndarray, n_cells: int, sizes: np.ndarray
) -> tuple[np.ndarray, dict[int, list[np.ndarray]]]:
    """Return each cell's QR factor of [Z W], and by stratum the QR factors of W's residuals."""
    top = np.zeros((n_cells * len(rows.Z), len(rows.Z) + len(rows.W)))
    rests: dict[int, list[np.ndarray]] = {}
    order = stable_order(rows.stratum) if len(sizes) > 1 else None
    for stratum, (start, stop) in enumerate(pairwise([0, *sizes.cumsum()])):
        for low in range(start, stop, _CHUNK):
            chunk = slice(low, min(low + _CHUNK, stop))
            index = chunk if order is None else order[chunk]
            part = np.ascontiguousarray(np.vstack([rows.Z[:, index], rows.W[:, index]]))
            rotate(cell[index], len(rows.Z), part, top)
            rests.setdefault(stratum, []).append(triangle(part[len(rows.Z) :].T))
    return top, rests


def _clusters(rows: Rows) -> np.ndarray | None:
    """Return the grouping in which all other groupings and the series are nested, if any."""
    candidates = [*rows.groups, rows.first.cumsum() - 1]
    if rows.first.all() and len(rows.groups):  # a series of one row lies in any group
        candidates.pop()
    outer = min(candidates, key=lambda codes: np.count_nonzero(np.bincount(codes)))
    return outer if all(c is outer or is_nested(c, outer) for c in candidates) else None


def _extras(rows: Rows) -> list[np.ndarray]:
    return [v for field in (rows.coords, rows.covariate) if field is not None for v in field]


def _features(rows: Rows, cluster: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return all that the covariance matrix depends on, for rows in the `order` of clusters."""
    found = [
        v[order]
        for v in (*rows.Z, rows.stratum, rows.first, rows.time, rows.share, *_extras(rows))
        if v.min() < v.max()
    ]
    for codes in (cluster, *rows.groups):
        # A level is known by where it first occurs, counted from the start of its cluster.
        seen = np.empty(codes.max() + 1, dtype=np.intp)
        seen[codes[order[::-1]]] = np.arange(len(rows))[::-1]
        if codes is cluster:
            origin = seen[cluster[order]]
        elif (place := seen[codes[order]] - origin).any():
            found.append(place)
    return np.stack(found or [np.zeros(len(rows))], axis=1, dtype=float)


def _may_repeat(rows: Rows, cluster: np.ndarray) -> bool:
    """Tell cheaply whether enough clusters might share a covariance matrix to be worth pooling."""
    totals = np.bincount(cluster, rows.Z.sum(axis=0) + sum(_extras(rows), rows.time)).astype(
        np.float32
    )
    totals.sort()
    return len(totals) > _FEWEST and bool((totals[_FEWEST:] == totals[:-_FEWEST]).any())


def _pool_clusters(rows: Rows) -> Rows:
    """Reduce independent clusters with the same covariance matrix to the rank of their data."""
    cluster = _clusters(rows)
    if cluster is None or not _may_repeat(rows, cluster):
        return rows
    order = stable_order(cluster)
    features, kept, pooled = _features(rows, cluster, order), [], []
    for run in equal_runs(np.diff(cluster[order], prepend=-1) != 0):
        index, length = order[run], run.shape[1]
        # The response alone usually has full rank, so fewer clusters than rows gain nothing.
        least = length + 2 + _LEAST_SAVING // length
        patterns, single = common_patterns(features.take(run, axis=0).reshape(len(run), -1), least)
        kept.append(index[single].ravel())
        for members in patterns:
            root = _root(rows.W.take(index[members].T, axis=1).reshape(-1, len(members)).T)
            W = root.reshape(len(root), -1, length).transpose(1, 0, 2).reshape(len(rows.W), -1)
            part = rows[index[members[: len(root)]].ravel()]
            pooled.append(replace(part, W=W, share=part.share * (len(members) / len(root))))
    if not pooled:
        return rows
    rows = Rows.join([rows[np.concatenate(kept)], *pooled])
    for codes in rows.groups:
        codes[:] = dense_codes(codes)[0]
    return rows
