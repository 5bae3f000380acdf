"""Principal components of a centred matrix, and rules for how many to keep."""

from __future__ import annotations

import numpy as np

from hdstat.core.checks import check_memory

_ROUNDING = 1e-12  # eigenvalues below this share of the largest count as zero


def check_gram(n: int, p: int) -> None:
    """Refuse data whose smaller cross-product matrix cannot be decomposed in memory."""
    check_memory(
        4 * min(n, p) ** 2,
        f"Finding the principal components of {n:,} rows and {p:,} columns",
        "Use fewer rows or fewer columns.",
    )


def positive_eigenpairs(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-zero eigenvalues of a cross-product, largest first, and their vectors."""
    values, vectors = np.linalg.eigh(gram)
    rank = np.count_nonzero(values > _ROUNDING * values[-1])
    return values[::-1][:rank], vectors[:, ::-1][:, :rank]


def principal_components(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-zero squared singular values, and the left singular vectors."""
    n, p = matrix.shape
    check_gram(n, p)
    if n <= p:
        return positive_eigenpairs(matrix @ matrix.T)
    values, vectors = positive_eigenpairs(matrix.T @ matrix)
    return values, matrix @ (vectors / np.sqrt(values))


def orientation(loadings: np.ndarray) -> np.ndarray:
    """Return a sign for each factor that makes its larger loadings positive, on balance."""
    return np.where(np.einsum("jl,jl,jl->l", loadings, loadings, loadings) < 0, -1.0, 1.0)


def eigenvalue_ratio(values: np.ndarray, most: int) -> int:
    """Count the factors before the steepest fall (Ahn and Horenstein, 2013), from 1 to `most`."""
    head = values[: most + 1]
    return int(np.argmax(head[:-1] / head[1:])) + 1 if len(head) > 1 else 0


def bai_ng_price(n: int, p: int) -> float:
    """Return what the criterion of `bai_ng` charges for a factor."""
    return float((n + p) / (n * p) * np.log(min(n, p)))


def bai_ng(values: np.ndarray, n: int, p: int, most: int) -> int:
    """Minimise the criterion IC2 of Bai and Ng (2002), from 0 to `most` factors."""
    unexplained = np.cumsum(values[::-1])[::-1][: most + 1]
    return int(np.argmin(np.log(unexplained) + bai_ng_price(n, p) * np.arange(len(unexplained))))
