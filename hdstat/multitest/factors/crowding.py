"""Find where a cluster of true effects may have been taken for a local factor.

The robust regression then fits the cluster, and makes the nearby null statistics look significant.
"""

from __future__ import annotations

import numpy as np

from hdstat.multitest.factors.realized import leverages

#: A statistic, or its part due to the factors, is outlying beyond this many standard deviations.
UNUSUAL = 2.5
_CROWDED = 0.2


def breadth(leverage: np.ndarray, k: int) -> float:
    """Return how many statistics share each of `k` factors: for blocks, their size."""
    return k / float(leverage @ leverage)


def are_local(basis: np.ndarray, share: float) -> bool:
    """Tell whether each factor of an orthonormal basis affects under `share` of the statistics."""
    return breadth(leverages(basis), basis.shape[1]) < share * len(basis)


def crowded(basis: np.ndarray, outlying: np.ndarray) -> np.ndarray:
    """Mark the statistics whose fitted common part rests too much on `outlying` ones."""
    rows = basis[outlying]
    weight = np.einsum("jl,jl->j", basis @ (rows.T @ rows), basis)
    return weight > (_CROWDED + outlying.mean()) * leverages(basis)
