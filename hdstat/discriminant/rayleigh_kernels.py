"""Compiled loops of QUADRO's working set."""

from __future__ import annotations

import numpy as np

from hdstat.core.jit import kernel


@kernel
def add_gram(
    S: np.ndarray, m: np.ndarray, gamma: float, share: float, pairs: np.ndarray, gram: np.ndarray
) -> None:
    """Add `share` times the covariance of the products `pairs` in an elliptical class."""
    for a in range(len(gram)):
        i, j = pairs[0, a], pairs[1, a]
        for b in range(len(gram)):
            k, l = pairs[0, b], pairs[1, b]
            ik, il, jk, jl = S[i, k], S[i, l], S[j, k], S[j, l]
            fourth = (1 + gamma) * (ik * jl + il * jk) + gamma * S[i, j] * S[k, l]
            second = m[i] * (m[k] * jl + m[l] * jk) + m[j] * (m[k] * il + m[l] * ik)
            gram[a, b] += share * (fourth + second)
