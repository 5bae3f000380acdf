"""Instrument functions, and checks that a residual is uncorrelated with them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from hdstat.core.checks import independent_columns, triangle
from hdstat.core.errors import InputError
from hdstat.regression.roles import standardize

Function = Callable[[np.ndarray], np.ndarray]

NEGLIGIBLE = 1e-8  # the share of a sum of squares below which nothing is left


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
            "standardized columns, which hold negative values too."
        )
    size = np.einsum("ij,ij->j", H, H) / len(H)
    H, _, scale = standardize(H)
    own = 1 - (np.einsum("ij,ij->j", H, Z) / len(Z)) ** 2
    H[:, (own < NEGLIGIBLE) | np.isinf(scale) | (scale**2 < 1e-20 * size)] = 0
    return H


def basis(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the span of `columns`."""
    return np.linalg.qr(columns[:, independent_columns(triangle(columns))])[0]


def moment_products(Q: np.ndarray, y: np.ndarray, Z: np.ndarray, H: np.ndarray) -> np.ndarray:
    """Multiply the residuals of y and of h(z), both regressed on `Q` and z, for each z in `Z`.

    A column that has no second moment to check comes back as zeros.
    """
    e, Z, U = (values - Q @ (Q.T @ values) for values in (y, Z, H))
    Z = Z / np.linalg.norm(Z, axis=0)
    U -= Z * np.einsum("ij,ij->j", Z, U)
    U[:, np.einsum("ij,ij->j", U, U) < NEGLIGIBLE * len(y)] = 0
    return (e[:, None] - Z * (e @ Z)) * U


def pooled_pvalue(products: np.ndarray) -> float:
    """Test that all columns of `products` have mean zero, by their summed squared z statistics.

    The null law is a chi-squared one with the sum's first three cumulants.
    """
    total = (products.sum(axis=0) ** 2 / np.einsum("ij,ij->j", products, products)).sum()
    scaled = standardize(products)[0]
    corr = scaled.T @ scaled / len(scaled)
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
    """

    statistic: float
    df: int
    pvalue: float
