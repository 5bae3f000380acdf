"""The records of profile fits, from which results, reports and plots are made."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hdstat.core.checks import check_number
from hdstat.core.errors import InputError, warn
from hdstat.core.formula.design import Design
from hdstat.core.formula.program import portable
from hdstat.core.hypotheses import t_quantile
from hdstat.core.results import FitRecord
from hdstat.profiles.beam import Beam
from hdstat.profiles.fitting.estimation import ProfileEstimate, ShiftOptions
from hdstat.profiles.fitting.lattice import Point
from hdstat.profiles.fitting.mixture import Mixture
from hdstat.profiles.fitting.outliers import outlying
from hdstat.profiles.fitting.shape import ShapeTest
from hdstat.profiles.scans import Names, Scans


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModulusRecord(FitRecord):
    """A fit by any method.

    `mixture` is the distribution of the slope, and `adjustments` what each level adds to its
    theoretical curve.
    """

    design: Design
    scans: Scans
    names: Names
    shape_test: ShapeTest
    method: str
    mixture: Mixture
    adjustments: np.ndarray

    def __getstate__(self) -> dict[str, Any]:
        shape = portable({"shape": self.shape})
        return self.__dict__ | {"shape_test": replace(self.shape_test, **shape)}

    @property
    def shape(self) -> Callable[[np.ndarray], Any]:
        """The theoretical shape, with any fitted edges."""
        return self.shape_test.shape

    def checked(self) -> Self:
        """Refuse a beam's impossible modulus; warn of a misfit, or if the fit did not converge."""
        if isinstance(self.shape, Beam) and not self.shape_test.wrong_beam:
            self.shape.check_modulus(*self.modulus_limits(0.05, exact=True))
        if self.shape_test.misfit:
            warn(self.misfit_message)
        self.warn()
        return self

    @property
    def misfit_message(self) -> str:
        """What to say if the shape does not fit."""
        test = self.shape_test
        edges = isinstance(self.shape, Beam) and test.edge_se is None
        if test.wrong_beam and test.rival is not None:
            return (
                f"The specimen bends like a {test.rival.title.lower()}, which fits decisively "
                f"better (chi-square {test.rival_gain:.0f} lower). The two differ fourfold in "
                f"stiffness, so no modulus is given. Use hd.{type(test.rival).__name__}, or check "
                f"the trench's length{' with fit_edges=True' * edges}."
            )
        return (
            f"The shape does not fit: the measured one differs from it by {test.size:.0%}. That "
            "was kept out of the shifts and added to the modulus' error, but a wrong shape can "
            "bias the modulus by far more. Look at plot_shape()"
            + (", and try fit_edges=True." if edges else ".")
        )

    @property
    def slope(self) -> float:
        """The inverse of the modulus."""
        return self.mixture.median

    @property
    def slope_se(self) -> float:
        """The slope's standard error."""
        return self.mixture.error

    def limits(self, alpha: float) -> tuple[float, float]:
        """Return the slope's interval."""
        tail = check_number("alpha", alpha, 0, 1, strict=True) / 2
        return self.mixture.quantile(tail), self.mixture.quantile(1 - tail)

    @property
    def has_modulus(self) -> bool:
        """Whether the slope is positive, and the beam of the right kind."""
        return self.slope > 0 and not self.shape_test.wrong_beam

    @property
    def outside_errors(self) -> dict[str, tuple[float, int]]:
        """The relative errors that `slope_se` omits, with their exponents in the modulus."""
        test = self.shape_test
        found = dict(self.shape.uncertainties) if isinstance(self.shape, Beam) else {}
        if test.edge_se is not None:
            del found["length"]
            found = {"fitted edges": (float(test.edge_se[2]), 1)} | found
        return found | ({"misfit of the shape": (test.size, 1)} if test.misfit else {})

    def _outside_error(self, exact: bool) -> float:
        return 0 if exact else math.hypot(*(a * b for a, b in self.outside_errors.values()))

    def modulus_se(self, exact: bool = False) -> float:
        """Return the modulus' standard error, without the `outside_errors` if `exact`."""
        self.check_modulus()
        return math.hypot(self.slope_se / self.slope, self._outside_error(exact)) / self.slope

    def modulus_limits(self, alpha: float, exact: bool = False) -> tuple[float, float]:
        """Return the modulus' interval. The `outside_errors` widen each side on the log scale."""
        self.check_modulus()
        reach = float(t_quantile(alpha, np.inf)) * self._outside_error(exact)
        up, down = (
            math.hypot(math.log(limit / self.slope), reach) if limit > 0 else math.inf
            for limit in self.limits(alpha)
        )
        return math.exp(-down) / self.slope, math.exp(up) / self.slope

    def check_modulus(self) -> None:
        """Refuse the wrong kind of beam, and a slope that is not positive."""
        if self.shape_test.wrong_beam:
            raise InputError(self.misfit_message)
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
        return self.slope * np.outer(self.scans.force, self.shape_test.theory)

    @cached_property
    def residuals(self) -> np.ndarray:
        """Each profile less its level's fitted curve."""
        return self.scans.values - (self.bending + self.adjustments)[self.scans.level]

    @property
    def rmse(self) -> float:
        """The root mean square of `residuals`."""
        return math.sqrt(np.mean(self.residuals.ravel()[self.scans.cells] ** 2))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ProfileRecord(ModulusRecord):
    """A fit of the mixed model. `correlation` and `nugget` are as the user asked for them."""

    estimate: ProfileEstimate
    options: ShiftOptions
    correlation: str
    nugget: bool | None

    @property
    def separable(self) -> bool:
        """False if the average expects shifts at most steps."""
        probabilities = self.mixture.probabilities[1:]
        return self.estimate.average is None or probabilities.sum() <= len(probabilities) // 2 + 0.5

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
