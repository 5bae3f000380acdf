"""Compiled loops over products of pairs of columns."""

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


@kernel
def add_products(
    columns: np.ndarray, pairs: np.ndarray, coefficients: np.ndarray, scores: np.ndarray
) -> None:
    """Add the quadratic terms to each row's score. `columns` has a row for each column."""
    for a in range(len(coefficients)):
        first, second = columns[pairs[0, a]], columns[pairs[1, a]]
        for row in range(len(scores)):
            scores[row] += coefficients[a] * first[row] * second[row]


@kernel
def add_sparse_product(
    pairs: np.ndarray, coefficients: np.ndarray, matrix: np.ndarray, out: np.ndarray
) -> None:
    """Add ``Omega @ matrix`` to `out`, for the symmetric Omega of these products."""
    for a in range(len(coefficients)):
        half = coefficients[a] / 2
        for side in range(2):
            target, source = out[pairs[side, a]], matrix[pairs[1 - side, a]]
            for c in range(len(target)):
                target[c] += half * source[c]
