"""Turn RNA-seq counts into logarithms that a linear model can test."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.checks import check_memory
from hdstat.core.errors import InputError, listing
from hdstat.core.linalg import Aliasing
from hdstat.multitest.factors.moderation import VariancePrior, mean_trend
from hdstat.multitest.factors.realized import leverages
from hdstat.multitest.factors.regression import FeatureMatrix, column_blocks

_LEAST_COUNT, _LEAST_TOTAL = 3, 15
_LARGE_GROUP = 10  # beyond this many samples, only 70% of the others must show a gene
_TRIM = 0.3  # at each end
_DISPERSION = 0.05
_PURIFICATIONS = 8
_SETTLED = 0.005  # a relative change in the size factors
_MOST_USED = 20_000  # genes, for the size factors
_LEAST_FEATURES, _LEAST_PEAK = 50, 100  # for whole numbers to look like counts
_LEAST_ESTIMATED, _MOST_EXAMINED = 500, 5000  # features, for fractional counts
_MOST_LOG = 25


def _are_whole(values: np.ndarray) -> bool:
    blocks = (values[:, where] for where in column_blocks(*values.shape))
    return values.dtype.kind != "f" or not any((np.floor(b) < b).any() for b in blocks)


def _look_like_counts(values: np.ndarray) -> bool:
    """Tell whether values look like counts. Fractional ones must have zeros and skewed totals."""
    if values.shape[1] < _LEAST_FEATURES:
        return False
    if not _are_whole(values):
        if values.shape[1] < _LEAST_ESTIMATED:
            return False
        values = values[:, :: values.shape[1] // _MOST_EXAMINED + 1]
        if np.fmin.reduce(values, axis=None) != 0:
            return False
        totals = np.nansum(values, axis=0, dtype=float)
        if totals.mean() <= 2 * np.median(totals):
            return False
    lowest, highest = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    return bool(lowest >= 0 and highest > _LEAST_PEAK)


def refuse_raw_counts(values: np.ndarray) -> None:
    """Refuse values that look like counts, whose depths and skewness would mislead the tests."""
    if _look_like_counts(values):
        raise InputError(
            "The responses look like raw counts, not logarithms: none is negative, and some are "
            f"above {_LEAST_PEAK}. Pass counts=True to filter, normalise and log them, or "
            "counts=False to test them as they are."
        )


def log_counts(
    features: FeatureMatrix, X: np.ndarray, samples: pd.Index, names: pd.Index
) -> FeatureMatrix:
    """Mark the genes with too few counts, and return log2(count / size factor + 0.5)."""
    counts = features.values
    if (negative := np.fmin.reduce(counts) < 0).any():
        raise InputError(
            f"Counts cannot be negative, as in {listing(names[negative].tolist())}. If these are "
            "logarithms already, leave out counts=True."
        )
    if np.fmax.reduce(counts, axis=None) < _MOST_LOG and not _are_whole(counts):
        raise InputError(
            f"The responses are fractions below {_MOST_LOG}, as logarithms are. Pass the raw "
            "counts, or leave out counts=True."
        )
    basis = np.linalg.qr(Aliasing.of(X).drop(X))[0]
    depths = _totals(np.add.reduce(counts, 1, float, where=features.n_missing == 0), samples)
    scarce = _scarce(counts, depths, 1 / leverages(basis).max(initial=1 / len(X)))
    used = np.flatnonzero(~scarce & (features.n_missing == 0))
    if not len(used):
        raise InputError(f"No gene has {_LEAST_COUNT} counts in enough samples to be tested.")
    if len(used) > _MOST_USED:
        used = used[np.argsort(counts.sum(axis=0)[used])[:: len(used) // _MOST_USED + 1]]
    some = counts[:, used].astype(float)
    _totals(some.sum(axis=1), samples)
    sizes = _size_factors(some)
    for _ in range(_PURIFICATIONS):  # changed genes that share a sign would bias the sizes
        steady = some[:, _unchanged(np.log2(some / sizes[:, None] + 0.5), basis)]
        old, sizes = sizes, _size_factors(steady) if steady.any(axis=1).all() else sizes
        if np.ptp(sizes / old) < _SETTLED:
            break
    check_memory(counts.size, f"The logarithms of {len(names):,} genes", "Use fewer genes.")
    logs = counts.astype(float, copy=False)  # the model's own copy
    logs /= sizes[:, None]
    logs += 0.5
    return replace(features, values=np.log2(logs, out=logs), sizes=sizes, scarce=scarce)


def _totals(totals: np.ndarray, samples: pd.Index) -> np.ndarray:
    if not totals.all():
        raise InputError(
            f"The samples {listing(samples[totals == 0].tolist())} have no counts in the genes "
            "that are expressed and have no gaps. Drop them from the data."
        )
    return totals


def _scarce(counts: np.ndarray, depths: np.ndarray, smallest_group: float) -> np.ndarray:
    needed = min(smallest_group, _LARGE_GROUP + 0.7 * (smallest_group - _LARGE_GROUP))
    seen = (counts >= (_LEAST_COUNT * depths / np.median(depths))[:, None]).sum(axis=0)
    totals = np.add.reduce(counts, 0, float, where=counts > 0)
    return (seen < needed - 1e-8) | (totals < _LEAST_TOTAL)


def _size_factors(counts: np.ndarray) -> np.ndarray:
    """Return each sample's total, times a trimmed mean of its ratios to the average sample."""
    totals = counts.sum(axis=1, keepdims=True)
    expected = totals * (counts / totals).mean(axis=0) + 0.5
    ratios = np.log((counts + 0.5) / expected)
    ordered, cut = np.sort(ratios, axis=1), int(_TRIM * counts.shape[1])
    middle = (ratios >= ordered[:, [cut]]) & (ratios <= ordered[:, [-1 - cut]])
    weights = middle / (1 / expected + _DISPERSION)
    sizes = totals[:, 0] * np.exp(np.average(ratios, axis=1, weights=weights))
    return sizes / sizes.mean()


def _unchanged(logs: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Mark the genes whose moderated F test of the design has p > 0.1, or else the best fifth."""
    (n, r), means = basis.shape, logs.mean(axis=0)
    centred = logs - means
    explained = leverages(centred.T @ basis)
    variances = (leverages(centred.T) - explained) / max(n - r, 1)
    variances[variances < 1e-12] = 0
    if not 1 < r < n or np.count_nonzero(variances) < 2:
        return np.ones(len(means), dtype=bool)
    df = np.full(len(means), float(n - r))
    prior = VariancePrior.of(variances, df, mean_trend(means, variances))
    f = explained / (r - 1) / prior.posterior(variances, df)
    return f <= max(special.fdtri(r - 1, n - r + prior.df, 0.9), np.quantile(f, 0.2))
