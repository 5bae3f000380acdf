"""Replace the data by fewer rows with the same likelihood.

Rotating rows that are exchangeable under every parameter value changes neither the model nor
the likelihood, and a QR decomposition picks the rotation that turns most rows into zeros. Those
count only in log-determinants, which `Rows.share` keeps track of.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from hdstat.core.checks import triangle
from hdstat.core.columns import dense_codes
from hdstat.mixed import kernels
from hdstat.mixed.rows import Rows, common_patterns, equal_runs, is_nested, stable_order

_WORTHWHILE = 1000  # fewer rows cost less to keep than to pool
_LEAST_SAVING = 200  # rows, for one pattern


def pool(rows: Rows, correlated: bool) -> Rows:
    """Return rows with the same likelihood, as few as can be found cheaply."""
    if len(rows) > _WORTHWHILE and not correlated:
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
    """Reduce independent rows with the same groups and variance to one for each column of Z."""
    cell, width = rows.stratum, rows.Z.shape[1]
    for codes in rows.groups.T:
        cell = dense_codes(cell * (codes.max() + 1) + codes)[0]
    n_cells = cell.max() + 1
    if n_cells * min(width, 2) > 0.7 * len(rows) or n_cells * width > 2 * len(rows):
        return rows
    top_z, top_w = np.zeros((n_cells * width, width)), np.zeros((n_cells * width, rows.W.shape[1]))
    rest = rows.W.copy()
    kernels.rotate(cell, rows.Z.copy(), rest, top_z, top_w)
    member = np.empty(n_cells, dtype=np.intp)
    member[cell] = np.arange(len(rows))
    used = np.flatnonzero(top_z.any(axis=1))
    parts = [replace(rows[member[used // max(width, 1)]], W=top_w[used], Z=top_z[used])]
    sizes = np.bincount(rows.stratum)
    spare = sizes - np.bincount(parts[0].stratum, minlength=len(sizes))
    blocks = (
        [rest]
        if len(sizes) == 1
        else np.split(rest[stable_order(rows.stratum)], sizes.cumsum()[:-1])
    )
    # What is left has no random effects. It goes to a level of its own, where Z is zero.
    nowhere = rows.groups.max(axis=0) + 1
    for stratum in np.flatnonzero(spare):
        W = _root(blocks[stratum])
        n = len(W)
        groups, share = np.tile(nowhere, (n, 1)), np.full(n, spare[stratum] / n)
        part = Rows(
            W,
            np.zeros((n, width)),
            groups,
            np.full(n, stratum),
            np.ones(n, bool),
            np.zeros(n),
            share,
        )
        parts.append(part)
    return Rows.join(parts)


def _clusters(rows: Rows) -> np.ndarray | None:
    """Return the grouping that holds all the others and the series, if there is one."""
    candidates = [*rows.groups.T, rows.first.cumsum() - 1]
    outer = min(candidates, key=lambda codes: np.count_nonzero(np.bincount(codes)))
    return outer if all(c is outer or is_nested(c, outer) for c in candidates) else None


def _pool_clusters(rows: Rows) -> Rows:
    """Reduce independent clusters with the same covariance matrix to the rank of their data."""
    cluster = _clusters(rows)
    if cluster is None:
        return rows
    order = stable_order(cluster)
    # A level is known, within its cluster, by where it first occurs.
    inner = np.empty(rows.groups.shape, dtype=np.intp)
    for t, codes in enumerate(rows.groups[order].T):
        seen = np.empty(codes.max() + 1, dtype=np.intp)
        seen[codes[::-1]] = np.arange(len(rows))[::-1]
        inner[order, t] = seen[codes]
    features = np.column_stack([rows.Z, rows.stratum, rows.first, rows.time, rows.share, inner])
    kept, pooled, shares = [], [], []
    for run in equal_runs(np.diff(cluster[order], prepend=-1) != 0):
        index, length = order[run], run.shape[1]
        own = features[index]
        own[:, :, own.shape[2] - inner.shape[1] :] -= run[:, :1, None]
        # The response alone usually has full rank, so fewer clusters than rows gain nothing.
        least = length + 2 + _LEAST_SAVING // length
        patterns, single = common_patterns(own.reshape(len(run), -1), least)
        kept.append(index[single].ravel())
        for members in patterns:
            root = _root(rows.W[index[members]].reshape(len(members), -1))
            pooled.append((index[members[: len(root)]].ravel(), root.reshape(-1, rows.W.shape[1])))
            shares.append(len(members) / len(root))
    if not pooled:
        return rows
    parts = [rows[np.concatenate(kept)]]
    for (index, W), share in zip(pooled, shares, strict=True):
        parts.append(replace(rows[index], W=W, share=rows.share[index] * share))
    rows = Rows.join(parts)
    for codes in rows.groups.T:
        codes[:] = dense_codes(codes)[0]
    return rows
