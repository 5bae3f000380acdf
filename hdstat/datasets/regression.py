"""Simulated sparse regressions in which some columns are correlated with the error."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_memory, check_number
from hdstat.core.errors import InputError
from hdstat.core.resampling import generator

_FORMS = ("product", "mixed", "outcome", "additive", "instrumented")


def simulate_endogenous(
    n: int = 200,
    p: int = 300,
    n_endogenous: int = 200,
    *,
    beta: Sequence[float] = (5, -4, 7, -1, 1.5),
    form: str = "product",
    strength: float = 1.0,
    columns: str = "ar",
    errors: str = "normal",
    binary: Sequence[int] = (),
    seed: int = 0,
) -> pd.DataFrame:
    """Simulate ``y = X beta + e``, where the last columns of X depend on e.

    The defaults are the design of Fan's talk "Are we all wrong?" (2014).

    Parameters
    ----------
    n, p, n_endogenous : int
        The numbers of rows, of columns, and of endogenous columns among them.
    beta : sequence of float
        The coefficients of the first columns. The others, and the intercept, are zero.
    form : {"product", "mixed", "outcome", "additive", "instrumented"}
        How a column z becomes endogenous, with ``u = strength * e``. "product" is
        ``(z + 5)(u + 1)``; "mixed" turns the sign of u in every second column; "outcome" puts
        the standardized y in place of e; "additive" is ``z + u``. Under "instrumented" every
        column is a noisy function of an instrument, and u is added to the first three too.
    strength : float
    columns : {"ar", "independent", "factor", "lognormal"}
        Normal with correlation ``0.5 ** lag``, or none, or with 70% of the variance from three
        factors; or a skewed transform of "ar". All have variance 1.
    errors : {"normal", "t", "skewed", "heteroscedastic"}
        Normal, t on 5 degrees of freedom, exponential, or normal with a variance that grows
        with the square of x1. All have mean 0 and variance 1.
    binary : sequence of int
        The numbers, from 1, of columns to cut at zero into dummies.
    seed : int

    Returns
    -------
    DataFrame
        Columns y and x1 to xp; under "instrumented" also w1 to wp, their instruments.

    Examples
    --------
    >>> import hdstat as hd
    >>> hd.datasets.simulate_endogenous(n=50, p=20, n_endogenous=10).shape
    (50, 21)
    """
    n, p = check_count("n", n, 2), check_count("p", p, max(len(beta), 1))
    first = p - check_count("n_endogenous", n_endogenous, 0)
    if first < len(beta):
        raise InputError(f"n_endogenous can be at most p - len(beta), which is {p - len(beta)}.")
    check_memory(4 * n * p, f"A table of {n:,} by {p:,}", "Simulate fewer rows or columns.")
    form, rng = check_choice("form", form, _FORMS), generator(seed)
    X = _columns(rng, n, p, columns)
    e = _errors(rng, X[0], errors)
    u, W = check_number("strength", strength) * e, X[:0]
    if form == "instrumented":
        W, X = X, X + (X * X - 1) / 4 + rng.standard_normal((p, n)) / 2
        X[: min(3, first)] += u
    cut = [check_count("Each of binary", j, 1, first) - 1 for j in binary]
    X[cut] = X[cut] > 0
    y = np.asarray(beta, dtype=float) @ X[: len(beta)] + e
    if form in ("additive", "instrumented"):
        X[first:] += u
    else:
        signs = np.resize([1, -1 if form == "mixed" else 1], (p - first, 1))
        X[first:] = (X[first:] + 5) * (
            1 + signs * (strength * y / y.std() if form == "outcome" else u)
        )
    names = ["y", *(f"x{j + 1}" for j in range(p)), *(f"w{j + 1}" for j in range(len(W)))]
    return pd.DataFrame(np.vstack([y, X, W]).T, columns=names, copy=False)


def _columns(rng: np.random.Generator, n: int, p: int, kind: str) -> np.ndarray:
    """Draw the predictors as a p by n array."""
    check_choice("columns", kind, ("ar", "independent", "factor", "lognormal"))
    Z = rng.standard_normal((p, n))
    if kind == "factor":
        loadings = rng.standard_normal((p, 3))
        loadings *= math.sqrt(0.7) / np.linalg.norm(loadings, axis=1, keepdims=True)
        return loadings @ rng.standard_normal((3, n)) + math.sqrt(0.3) * Z
    if kind != "independent":
        Z[1:] *= math.sqrt(0.75)
        for previous, row in pairwise(Z):
            row += previous / 2
    if kind == "lognormal":
        mean = math.exp(1 / 8)
        return (np.exp(Z / 2) - mean) / (mean * math.sqrt(mean**2 - 1))
    return Z


def _errors(rng: np.random.Generator, x: np.ndarray, kind: str) -> np.ndarray:
    check_choice("errors", kind, ("normal", "t", "skewed", "heteroscedastic"))
    if kind == "t":
        return rng.standard_t(5, len(x)) / math.sqrt(5 / 3)
    if kind == "skewed":
        return rng.standard_exponential(len(x)) - 1
    return rng.normal(0, np.hypot(1, x) / math.sqrt(2) if kind == "heteroscedastic" else 1, len(x))
