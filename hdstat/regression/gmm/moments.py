"""Instrument functions, and checks that a residual is uncorrelated with them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import blas

from hdstat.core.errors import InputError
from hdstat.core.linalg import Aliasing, triangle
from hdstat.regression.roles import standardize

Function = Callable[[np.ndarray], np.ndarray]

NEGLIGIBLE = 1e-8  # the share of a sum of squares below which a residual counts as zero


def bell(z: np.ndarray) -> np.ndarray:
    """Return ``exp(-z² / 2)``. Being bounded, it gives a more powerful check than z²."""
    return np.exp(-z * z / 2)


FUNCTIONS: dict[str, Function] = {"bell": bell, "square": np.square, "abs": np.abs}


def second_instruments(X: np.ndarray, function: Function) -> np.ndarray:
    """Return h(z) for each column, standardised; zero if it is linear in z, as for a dummy."""
    Z = standardize(X)[0]
    H = np.asarray(function(Z), dtype=float)
    if H.shape != Z.shape or not np.isfinite(H).all():
        raise InputError(
            "instrument_function must return a finite number for each entry of a matrix of "
            "standardised columns, which hold negative values too."
        )
    size = np.einsum("ij,ij->j", H, H) / len(H)
    H, _, scale = standardize(H)
    own = 1 - (np.einsum("ij,ij->j", H, Z) / len(Z)) ** 2
    H[:, (own < NEGLIGIBLE) | np.isinf(scale) | (scale**2 < 1e-20 * size)] = 0
    return H


def orthonormal(columns: np.ndarray, r: np.ndarray) -> np.ndarray:
    """Return the Q of independent columns whose `triangle` is `r`."""
    return blas.dtrsm(1.0, r, columns, side=1) if r.size else columns


def basis(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the span of `columns`."""
    aliasing = Aliasing.of(columns)
    Q = orthonormal(aliasing.drop(columns), aliasing.kept_triangle)
    return orthonormal(Q, triangle(Q))  # the second pass removes the first's rounding


def moment_products(e: np.ndarray, Z: np.ndarray, U: np.ndarray) -> np.ndarray:
    """Multiply the residuals of `e` and of u, both regressed on z, for each row z and u.

    `U` is overwritten. A row that has no second moment to check comes back as zeros.
    """
    for z, u in zip(Z, U, strict=True):
        length = z @ z
        u -= z * (z @ u / length)
        u *= (e - z * (z @ e / length)) * (u @ u >= NEGLIGIBLE * len(e))
    return U


def pooled_pvalue(products: np.ndarray) -> float:
    """Test that all columns of `products` have mean zero, by their summed squared z statistics.

    The null distribution is approximated by a chi-squared that matches three cumulants.
    """
    sums, squares = products.sum(axis=0), products.T @ products
    total = (sums**2 / squares.diagonal()).sum()
    cov = squares - np.outer(sums, sums / len(products))
    sd = np.sqrt(np.maximum(cov.diagonal(), 1e-300))
    corr = cov / sd / sd[:, None]
    np.fill_diagonal(corr, 1.0)
    second, third = (corr * corr).sum(), (corr @ corr * corr).sum()
    df = second**3 / third**2
    return float(special.chdtrc(df, max(df + (total - len(corr)) * second / third, 0)))


@dataclass(frozen=True)
class OveridentificationTest:
    """Hansen's J test that the residual is uncorrelated with all of a fit's instruments.

    Attributes
    ----------
    statistic, pvalue : float
        NaN if there is nothing to test: no spare instrument, or no residual.
    df : int

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_endogenous()
    >>> test = hd.FGMM.from_formula("y ~ .", data).fit().overidentification
    >>> test.df, bool(test.pvalue < 0.05)
    (5, False)
    """

    statistic: float
    df: int
    pvalue: float
