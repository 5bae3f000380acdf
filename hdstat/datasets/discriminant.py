"""Simulated two-class data: the designs of Zhang (2015) and of Fan, Ke, Liu and Xia (2015)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from hdstat.core.checks import check_choice, check_count, check_memory, check_number
from hdstat.core.errors import InputError
from hdstat.core.resampling import generator

# The first row of a banded precision matrix that both classes share.
_BANDED = {"independent": [1.0], "ar1": [1.0, 0.45], "ar2": [1.0, 0.45, 0.25]}
_QUADRATIC = ["variance", "covariance", "both", "t-variance", "t-long-memory", "t-ar1"]
DESIGNS = [*_BANDED, "permuted-ar1", "permuted-ar2", *_QUADRATIC]


@dataclass(frozen=True)
class Population:
    """Two classes' means and covariances. They are normal, or Student's t if `df` is given."""

    means: tuple[np.ndarray, np.ndarray]
    covariances: tuple[np.ndarray, np.ndarray]
    df: int | None = None

    def draw(self, sizes: tuple[int, int], rng: np.random.Generator) -> pd.DataFrame:
        """Return the rows of class "A" and then those of class "B"."""
        parts = []
        for mean, covariance, size in zip(self.means, self.covariances, sizes, strict=True):
            noise = rng.standard_normal((size, len(mean))) @ linalg.cholesky(covariance)
            if self.df:
                noise /= np.sqrt(rng.chisquare(self.df, (size, 1)) / (self.df - 2))
            parts.append(mean + noise)
        frame = pd.DataFrame(np.vstack(parts), columns=[f"x{j + 1}" for j in range(len(mean))])
        frame.insert(0, "label", np.repeat(["A", "B"], sizes))
        return frame


def population(
    design: str, p: int, zeros: float = 0.75, signal: float | None = None, design_seed: int = 0
) -> Population:
    """Return the population that `simulate_classes` draws from, given the same arguments."""
    quadratic = check_choice("design", design, DESIGNS) in _QUADRATIC
    p = check_count("p", p, 20 if quadratic else 3)
    check_memory(6 * p * p, f"A design with {p:,} columns", "Lower p.")
    if quadratic:
        return _quadratic(design, p)
    rng, band = generator(design_seed), _BANDED[design.removeprefix("permuted-")]
    order = rng.permutation(p) if design.startswith("permuted") else np.arange(p)
    precision = linalg.toeplitz(np.pad(band, (0, p - len(band))))[np.ix_(order, order)]
    shift = rng.random(p) * (rng.permutation(p) >= int(check_number("zeros", zeros, 0, 1) * p))
    if signal is not None and shift.any():
        shift *= np.sqrt(check_number("signal", signal, 0) / np.sum((precision @ shift) ** 2))
    covariance = linalg.inv(precision)
    return Population((np.zeros(p), shift), (covariance, covariance))


def _quadratic(design: str, p: int) -> Population:
    first, leading, lags = np.eye(p), np.arange(p) < 10, np.arange(1, p)
    if design in ("covariance", "both"):
        first[:20, :20] = np.where(np.eye(20), 1, 0.4)
        second = linalg.solve(first + np.eye(p), first)  # B's precision is A's plus I
    elif design == "t-long-memory":  # fractionally integrated noise of order 0.2
        second = linalg.toeplitz(np.cumprod(np.append(1, (lags - 0.8) / (lags - 0.2))))
    elif design == "t-ar1":
        second = linalg.toeplitz(0.6 ** np.arange(p))
    else:
        second = np.diag(1 + 0.3 * leading)
    shift = leading * (0.0 if design == "covariance" else 0.7)
    return Population((np.zeros(p), shift), (first, second), 5 if design[:2] == "t-" else None)


def simulate_classes(
    design: str = "ar1",
    n: Any = 100,
    p: int = 40,
    *,
    zeros: float = 0.75,
    signal: float | None = None,
    design_seed: int = 0,
    seed: int = 0,
) -> pd.DataFrame:
    """Simulate rows of two classes. Another `seed` gives new rows of the same population.

    Parameters
    ----------
    design : str
        For sparse LDA, normal classes with a common, banded precision matrix: "independent",
        "ar1", "ar2", "permuted-ar1" or "permuted-ar2". The shifts of class B are uniform on
        [0, 1], or zero.

        For QUADRO, its authors' Models 1 to 6, which need 20 columns. All but the second shift
        ten columns by 0.7. In "variance" those also have variance 1.3 in class B. In
        "covariance" and "both", 20 columns of class A correlate at 0.4, and B's precision is
        larger by the identity. "t-variance", "t-long-memory" and "t-ar1" have t tails with 5
        degrees of freedom; in the last two, B's columns are serially correlated.
    n : int or pair of int
        The rows in all, or in each class.
    p : int
    zeros : float
        For sparse LDA, the share of columns that are not shifted.
    signal : float, optional
        For sparse LDA, rescale the shifts so that precision times shift has this squared length.
    design_seed : int
        For sparse LDA, the seed of the shifts and the permutation.
    seed : int

    Returns
    -------
    DataFrame
        `label`, which is "A" or "B", and `x1` to `xp`.

    Examples
    --------
    >>> import hdstat as hd
    >>> hd.datasets.simulate_classes("ar2", n=(30, 10), p=5)["label"].value_counts().to_dict()
    {'A': 30, 'B': 10}
    """
    if np.shape(n) not in ((), (2,)):
        raise InputError(f"n must be a whole number or a pair of them, not {n!r:.60}.")
    first, second = n if np.ndim(n) else (check_count("n", n, 2) - n // 2, n // 2)
    sizes = check_count("n", first), check_count("n", second)
    truth = population(design, p, zeros, signal, design_seed)
    check_memory(3 * sum(sizes) * p, f"A table of {sum(sizes):,} x {p:,}", "Lower n or p.")
    # A separate random stream keeps the noise independent of the shifts when the seeds are equal.
    return truth.draw(sizes, generator(seed).spawn(1)[0])
