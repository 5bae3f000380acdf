"""Find where a cluster of true effects may have been taken for a local factor.

The robust fit then reads the cluster as the norm, and its null neighbours as effects.
"""

from __future__ import annotations

import numpy as np

from hdstat.multitest.factors.realized import leverages

#: In standard deviations, of a statistic or of its common part.
UNUSUAL = 2.5
_CROWDED = 0.2


def breadth(leverage: np.ndarray, k: int) -> float:
    """Return how many statistics share each of `k` factors: for blocks, their size."""
    return k / float(leverage @ leverage)


def are_local(basis: np.ndarray, share: float) -> bool:
    """Tell whether the factors with this orthonormal basis each reach under `share` of all."""
    return breadth(leverages(basis), basis.shape[1]) < share * len(basis)


def crowded(basis: np.ndarray, outlying: np.ndarray) -> np.ndarray:
    """Mark the statistics whose fitted common part rests too much on `outlying` ones."""
    rows = basis[outlying]
    weight = np.einsum("jl,jl->j", basis @ (rows.T @ rows), basis)
    return weight > (_CROWDED + outlying.mean()) * leverages(basis)
