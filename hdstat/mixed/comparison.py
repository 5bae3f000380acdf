"""Compare mixed models by information criteria and likelihood ratios."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import special

from hdstat.core.errors import InputError
from hdstat.core.linalg import lies_within, triangle
from hdstat.mixed.record import GroupedRecord


def likelihood_ratios(
    records: Sequence[GroupedRecord], names: Sequence[str]
) -> tuple[Sequence[GroupedRecord], np.ndarray]:
    """Return comparable fits, and each one's ratio, df and p-value against the one before."""
    aligned = (_aligned(records[0], r, name) for r, name in zip(records, names, strict=True))
    matrices, offsets = zip(*aligned, strict=True)

    def nested(small: int, large: int) -> bool:
        shift = offsets[small] - offsets[large]
        return lies_within(np.column_stack([matrices[small], shift]), matrices[large])

    # Restricted likelihoods are of different data unless the fixed effects are the same.
    if not all(
        r.reml and _same_volume(matrices[0], matrices[i]) and nested(0, i)
        for i, r in enumerate(records)
    ):
        records = [record.by_ml() for record in records]
    tests = np.full((len(records), 3), np.nan)
    for i, pair in enumerate(pairwise(range(len(records))), 1):
        small, large = sorted(pair, key=lambda j: records[j].n_params)
        df = records[large].n_params - records[small].n_params
        ratio = records[small].objective - records[large].objective
        if df and ratio > -1e-6 and nested(small, large):
            tests[i] = max(ratio, 0.0), df, special.chdtrc(df, max(ratio, 0.0))
    return records, tests


def _aligned(
    first: GroupedRecord, other: GroupedRecord, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return a fit's fixed effects and offset in the first fit's rows, if the data are the same."""
    a, b = first.design, other.design
    if len(a.y) != len(b.y):
        raise InputError(
            f"The fits use different rows: {name!r} has {len(b.y):,} and the first has "
            f"{len(a.y):,}. Drop the rows with a missing value in any of the models, then refit."
        )
    order = np.arange(len(a.y))
    if not np.array_equal(a.y, b.y) and b.index.is_unique:
        order = b.index.get_indexer(a.index)
    if (order < 0).any() or not np.allclose(a.y, b.y[order], rtol=1e-12, atol=0):
        raise InputError(
            f"The response of {name!r} differs from the first fit's, in its values, its scale or "
            "its rows. Likelihoods can be compared only on the same data."
        )
    return b.X[order][:, other.kept], np.zeros(len(order)) if b.offset is None else b.offset[order]


def _same_volume(a: np.ndarray, b: np.ndarray) -> bool:
    """Tell whether two codings of one span give one restricted likelihood."""
    volumes = [np.log(np.abs(triangle(X).diagonal())).sum() for X in (a, b)]
    return a.shape == b.shape and abs(volumes[0] - volumes[1]) < 1e-8
