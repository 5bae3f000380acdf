"""Beam theory, with its units."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from hdstat.core.checks import check_choice, check_number
from hdstat.core.errors import InputError

_METRES = {"pm": 1e-12, "nm": 1e-9, "um": 1e-6, "µm": 1e-6, "μm": 1e-6, "mm": 1e-3, "m": 1.0}
_NEWTONS = {"pN": 1e-12, "nN": 1e-9, "uN": 1e-6, "µN": 1e-6, "μN": 1e-6, "mN": 1e-3, "N": 1.0}
_PASCALS = {"Pa": 1.0, "kPa": 1e3, "MPa": 1e6, "GPa": 1e9, "TPa": 1e12}

_ATOM = 1e-10  # metres
# In pascals: below a soft gel, and several times diamond.
_SOFTEST, _STIFFEST = 1e3, 1e13


@dataclass(frozen=True)
class FreeFreeBeam:
    r"""A rectangular beam that lies across a trench, with ends that are free to slide.

    A tip that presses with force F at position x, counted from one edge of the trench, finds
    the beam there at the height

    .. math:: v = -\frac{F x^2 (L - x)^2}{3 E I L}, \qquad I = w h^3 / 12

    so downward is negative. Calling the beam on positions gives v for a unit force and modulus.

    Parameters
    ----------
    length : float
        L, the width of the trench.
    width, thickness : float
        w and h. The force acts along the thickness.
    length_unit : {"nm", "pm", "um", "mm", "m"}
        The unit of these three dimensions.
    position_unit, deflection_unit : str, optional
        The units of the data's positions and deflections; by default `length_unit`.
    force_unit : {"nN", "pN", "uN", "mN", "N"}
        The unit of the data's forces.
    modulus_unit : {"GPa", "Pa", "kPa", "MPa", "TPa"}
        The unit in which the modulus is reported.

    Examples
    --------
    The sag in nm at mid-span, under 200 nN, of a belt whose modulus is 100 GPa:

    >>> import hdstat as hd
    >>> beam = hd.FreeFreeBeam(length=1250, width=115, thickness=95)
    >>> round(float(beam(625)) * 200 / 100, 2)
    -9.9
    """

    length: float
    width: float
    thickness: float
    _: KW_ONLY
    length_unit: str = "nm"
    position_unit: str = ""
    deflection_unit: str = ""
    force_unit: str = "nN"
    modulus_unit: str = "GPa"

    def __post_init__(self) -> None:
        metres = _METRES[check_choice("length_unit", self.length_unit, _METRES)]
        for name in ("position_unit", "deflection_unit"):
            unit = check_choice(name, getattr(self, name) or self.length_unit, _METRES)
            object.__setattr__(self, name, unit)
        check_choice("force_unit", self.force_unit, _NEWTONS)
        check_choice("modulus_unit", self.modulus_unit, _PASCALS)
        for name in ("length", "width", "thickness"):
            size = check_number(name, getattr(self, name), 0, strict=True)
            object.__setattr__(self, name, size)
            if size * metres < _ATOM:
                raise InputError(
                    f"A {name} of {size:g} {self.length_unit} is less than one atom. State the "
                    "dimensions' unit, as in length_unit='um' or length_unit='m'."
                )
        if self.thickness >= self.length:
            raise InputError(
                f"The thickness ({self.thickness:g}) is not less than the length "
                f"({self.length:g}). Give all three dimensions in {self.length_unit}."
            )

    @property
    def span(self) -> float:
        """The length, in the unit of the positions."""
        return self.length * _METRES[self.length_unit] / _METRES[self.position_unit]

    def __call__(self, position: Any) -> np.ndarray:
        """Return the deflection for a unit force and modulus, which is zero on the supports."""
        share = np.clip(np.asarray(position, dtype=float) / self.span, 0, 1)
        inertia = self.width * self.thickness**3 / 12
        units = _NEWTONS[self.force_unit] / _PASCALS[self.modulus_unit]
        units /= _METRES[self.length_unit] * _METRES[self.deflection_unit]
        return -units * self.length**3 / (3 * inertia) * (share * (1 - share)) ** 2

    def check_positions(self, position: np.ndarray, name: str) -> None:
        """Refuse a grid that leaves the trench, or covers so little of it that its unit is off."""
        low, high = position.min() / self.span, position.max() / self.span
        if low < -0.01 or high > 1.01 or high - low < 0.02:
            raise InputError(
                f"The positions {name!r} run from {position.min():g} to {position.max():g}, but "
                f"the beam spans 0 to {self.span:g} {self.position_unit}. Count positions from "
                "one edge of the trench and drop those outside it; if they have another unit, "
                "give it to FreeFreeBeam as position_unit=."
            )

    def check_modulus(self, lower: float, upper: float) -> None:
        """Refuse an interval for the modulus that holds no value of a real solid."""
        pascals = _PASCALS[self.modulus_unit]
        if lower * pascals > _STIFFEST or upper * pascals < _SOFTEST:
            raise InputError(
                f"The modulus would be {lower:.3g} to {upper:.3g} {self.modulus_unit}, which no "
                f"solid beam has. Deflections were read in {self.deflection_unit} and forces in "
                f"{self.force_unit}: give the data's units to FreeFreeBeam as deflection_unit= "
                "and force_unit=, and check that the specimen bent."
            )


def evaluate_shape(shape: Any, position: np.ndarray) -> np.ndarray:
    """Evaluate the shape, which may be written for arrays or for single numbers."""
    if not callable(shape):
        raise InputError(
            f"shape must be hd.FreeFreeBeam(...) or a function of position, not {shape!r:.60}."
        )
    try:
        values = shape(position.copy())
    except (TypeError, ValueError):
        values = [shape(x) for x in position]
    values = np.asarray(values, dtype=float)
    if values.shape not in (position.shape, ()) or not np.isfinite(values).all():
        raise InputError("shape must return one finite number for each position.")
    return values + np.zeros(len(position))
