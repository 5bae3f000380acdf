"""The records of profile fits, from which results, reports and plots are made."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hdstat.core.checks import check_number
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design
from hdstat.core.formula.program import portable
from hdstat.core.results import FitRecord
from hdstat.profiles.beam import FreeFreeBeam
from hdstat.profiles.fitting.estimation import ProfileEstimate, ShiftOptions
from hdstat.profiles.fitting.lattice import Point
from hdstat.profiles.fitting.mixture import Mixture
from hdstat.profiles.fitting.outliers import outlying
from hdstat.profiles.scans import Names, Scans


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModulusRecord(FitRecord):
    """A fit by any method.

    `theory` is the `shape` on the grid, `mixture` the distribution of the slope, and
    `adjustments` what each level adds to its theoretical curve.
    """

    design: Design
    scans: Scans
    names: Names
    shape: Callable[[np.ndarray], Any]
    theory: np.ndarray
    method: str
    mixture: Mixture
    adjustments: np.ndarray

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | portable({"shape": self.shape})

    def checked(self) -> Self:
        """Refuse a beam's impossible modulus; warn if the fit did not converge."""
        if isinstance(self.shape, FreeFreeBeam):
            self.shape.check_modulus(*self.modulus_limits(0.05))
        self.warn()
        return self

    @property
    def slope(self) -> float:
        """The inverse of the modulus."""
        return float(self.mixture.mean)

    @property
    def slope_se(self) -> float:
        """The slope's standard error."""
        return math.sqrt(self.mixture.variance)

    def limits(self, alpha: float) -> tuple[float, float]:
        """Return the slope's interval."""
        tail = check_number("alpha", alpha, 0, 1, strict=True) / 2
        return self.mixture.quantile(tail), self.mixture.quantile(1 - tail)

    def modulus_limits(self, alpha: float) -> tuple[float, float]:
        """Return the modulus' interval."""
        self.check_sign()
        upper, lower = (1 / limit if limit > 0 else math.inf for limit in self.limits(alpha))
        return lower, upper

    def check_sign(self) -> None:
        """Refuse a slope that is not positive."""
        if self.slope > 0:
            return
        slope = f"The slope 1 / modulus is {self.slope:.3g} (std err {self.slope_se:.2g})"
        if self.limits(0.05)[1] >= 0:
            raise InputError(
                f"{slope}: the modulus has the wrong sign and is not identified, because the "
                "profiles do not measurably bend with the force, apart from any shifts. Use a "
                "wider range of forces, or fewer shifts."
            )
        raise InputError(
            f"{slope}, so the modulus would be negative, which is the wrong sign: the profiles "
            "move against the shape as the force grows. A beam's downward deflection is negative "
            "and its force positive; if yours are not, write 'I(-deflection) ~ force'."
        )

    @property
    def baseline(self) -> bool:
        """Whether the fit includes an initial bending."""
        return bool(self.mixture.sets[0, 0])

    @cached_property
    def selected(self) -> np.ndarray:
        """The levels, from 0, that come just before a selected shift."""
        return np.flatnonzero(self.mixture.probabilities[1:] > 0.5)

    @property
    def bending(self) -> np.ndarray:
        """Each level's theoretical curve."""
        return self.slope * np.outer(self.scans.force, self.theory)

    @cached_property
    def residuals(self) -> np.ndarray:
        """Each profile less its level's fitted curve."""
        return self.scans.values - (self.bending + self.adjustments)[self.scans.level]

    @property
    def rmse(self) -> float:
        """The root mean square of `residuals`."""
        return math.sqrt(np.mean(self.residuals**2))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ProfileRecord(ModulusRecord):
    """A fit of the mixed model. `correlation` and `nugget` are as the user asked for them."""

    estimate: ProfileEstimate
    options: ShiftOptions
    correlation: str
    nugget: bool | None

    def limits(self, alpha: float) -> tuple[float, float]:
        """Return the slope's interval, widened if shifts may have struck at most steps."""
        lower, upper = super().limits(alpha)
        rival = self.estimate.average.rival if self.estimate.average else None
        if rival is None:
            return lower, upper
        return min(lower, rival.quantile(alpha / 2)), max(upper, rival.quantile(1 - alpha / 2))

    def shapes(self, values: np.ndarray, theta: Point) -> tuple[np.ndarray, np.ndarray]:
        """Whiten profiles and take out their offsets; also return the offsets' direction."""
        rows = np.vstack([np.ones(values.shape[1]), values])
        white = self.estimate.covariance.factor(theta).whiten(rows)
        unit = white[0] / np.linalg.norm(white[0])
        return white[1:] - np.outer(white[1:] @ unit, unit), unit

    @cached_property
    def outlying(self) -> tuple[np.ndarray, ...]:
        """Each profile's distance from its level's others, its p-value and its flag."""
        scans, estimate = self.scans, self.estimate
        shapes = self.shapes(scans.values - scans.means[scans.level], estimate.noise_theta)[0]
        distance, pvalue = outlying(shapes, scans.counts, estimate.covariance.by_level)
        return distance, pvalue, pvalue < 0.05 / len(pvalue)

    @property
    def flagged(self) -> np.ndarray:
        """The outlying profiles, from 0."""
        return np.flatnonzero(self.outlying[2])
