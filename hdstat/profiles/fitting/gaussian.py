"""Factor a Gaussian correlation matrix without forming it.

To rounding, the matrix is banded if its range is short, and of low rank if its range is long.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg

from hdstat.core.checks import check_memory
from hdstat.mixed.correlation import Gaussian


def factor_gaussian(
    structure: Gaussian, theta: np.ndarray, steps: np.ndarray
) -> GaussianBand | LowRank:
    """Factor the matrix at the positions `steps`, which start at 0, in the cheaper way."""
    span = math.exp(theta[0])
    rank = 4 * steps[-1] / span + 25
    if structure.nugget and rank < _band_width(steps, span):
        return LowRank(span, theta[1], steps)
    return GaussianBand(structure, theta, steps)


def _band_width(steps: np.ndarray, span: float) -> int:
    ends = np.searchsorted(steps, steps + Gaussian.reach * span, side="right")
    return int((ends - np.arange(len(steps))).max())


def _check_size(n: int, width: int) -> None:
    what = f"The Gaussian correlation of {n:,} positions"
    check_memory(8 * n * width, what, "Use correlation='ar1', or fewer positions.")


# The mixed engine's `Banded` also forms derivatives, and solves one row at a time. With it, fits
# on 30 and 300 positions took 1.3 and 1.7 times as long.
class GaussianBand:
    """The Cholesky factor of the band beyond which the correlation vanishes."""

    def __init__(self, structure: Gaussian, theta: np.ndarray, steps: np.ndarray) -> None:
        n, width = len(steps), _band_width(steps, math.exp(theta[0]))
        _check_size(n, width)
        later = np.minimum(np.arange(n)[:, None] + np.arange(width), n - 1)
        band = structure.at(theta, steps[later] - steps[:, None])[0].T
        band[0] = 1.0
        self._root = linalg.cholesky_banded(band, lower=True, overwrite_ab=True, check_finite=False)
        self.least_pivot = float(self._root[0].min())
        self.logdet = 2 * float(np.log(self._root[0]).sum())

    def whiten(self, v: np.ndarray) -> np.ndarray:
        """Multiply each row of `v` by the factor's inverse."""
        from hdstat.profiles.fitting.likelihood_kernels import solve_banded

        columns = v.T.copy()
        solve_banded(self._root.T, columns)
        return columns.T


class LowRank:
    """The symmetric root of ``nugget * (I + U U')``.

    The Gaussian is the convolution of two narrower ones, the columns of U. With knots a quarter
    of a range apart, the trapezoid rule for that integral errs by about exp(-39).
    """

    def __init__(self, span: float, nugget: float, steps: np.ndarray) -> None:
        knots = np.arange(-3, steps[-1] / span + 3.25, 0.25)
        _check_size(len(steps), len(knots))
        squares = 2 * (steps[:, None] / span - knots) ** 2
        bumps = np.exp(-squares, out=np.zeros_like(squares), where=squares < 45)
        bumps *= math.sqrt((1 / nugget - 1) / (2 * math.sqrt(math.pi)))
        sizes, axes = np.linalg.eigh(bumps.T @ bumps)
        self._basis, self._unit = bumps @ axes, math.sqrt(nugget)
        self._shrink = 1 / (1 + sizes + np.sqrt(1 + sizes))
        self.logdet = len(steps) * math.log(nugget) + float(np.log1p(sizes).sum())

    def whiten(self, v: np.ndarray) -> np.ndarray:
        """Multiply each row of `v` by the root's inverse."""
        return (v - (v @ self._basis * self._shrink) @ self._basis.T) / self._unit
