"""Principal factor approximation as published: the loadings are taken to be exact."""

from __future__ import annotations

import numpy as np

from hdstat.core.errors import InputError
from hdstat.covariance.poet.factors import principal_components
from hdstat.covariance.poet.thresholds import Thresholder
from hdstat.multitest.factors.correlation import CorrelationMatrix, principal_loadings
from hdstat.multitest.factors.realized import realized_factors
from hdstat.multitest.inference.adjustment import Adjustment
from hdstat.multitest.inference.statistics import NullLaw, TStatistics

_EXPLAINED = 1e-10  # a uniqueness below this is rounding
_INDEFINITE = -1e-3  # and one below this is more than a rounded matrix explains


def adjust(
    tested: np.ndarray,
    unadjusted: TStatistics,
    loadings: np.ndarray,
    eigenvalues: np.ndarray,
    factor_fit: str,
    max_iter: int,
) -> Adjustment:
    """Remove the realised factors from normal statistics."""
    uniqueness = 1 - np.einsum("jl,jl->j", loadings, loadings)
    if uniqueness.min() < _INDEFINITE:
        raise InputError(
            "The covariance is not positive semi-definite: its factors explain more than all of "
            "some statistic's variance. Repair it, or set a smaller n_factors."
        )
    uniqueness[uniqueness < _EXPLAINED] = 0
    realized, record = realized_factors(loadings, unadjusted.values, factor_fit, max_iter)
    common, scale = loadings @ realized, np.sqrt(uniqueness)
    se = np.where(scale > 0, unadjusted.se * scale, np.nan)
    adjusted = TStatistics(
        unadjusted.effect - unadjusted.se * common, se, unadjusted.df, unadjusted.null
    )
    law = NullLaw(common, scale, unadjusted.df)
    return Adjustment(
        tested, unadjusted, adjusted, law, loadings, uniqueness, eigenvalues, realized, record
    )


def poet_loadings(columns: np.ndarray, k: int, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the loadings and eigenvalues of POET's correlations of centred `columns`."""
    n, scores = len(columns), principal_components(columns)[1][:, :k]
    low_rank = columns.T @ scores
    rest = Thresholder(columns - scores @ low_rank.T, k, "soft").covariance(threshold)
    values, vectors = CorrelationMatrix.of(low_rank / np.sqrt(n), rest)[0].leading(k)
    return principal_loadings(values, vectors, k), values
