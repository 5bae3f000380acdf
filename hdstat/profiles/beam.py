"""Beam theory, with its units."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar

import numpy as np

from hdstat.core.checks import check_choice, check_number
from hdstat.core.errors import InputError

_METRES = {"pm": 1e-12, "nm": 1e-9, "um": 1e-6, "µm": 1e-6, "μm": 1e-6, "mm": 1e-3, "m": 1.0}
_NEWTONS = {"pN": 1e-12, "nN": 1e-9, "uN": 1e-6, "µN": 1e-6, "μN": 1e-6, "mN": 1e-3, "N": 1.0}
_PASCALS = {"Pa": 1.0, "kPa": 1e3, "MPa": 1e6, "GPa": 1e9, "TPa": 1e12}

_EXPONENTS = {"length": 3, "width": -1, "thickness": -3, "diameter": -4}  # in the modulus

_ATOM = 1e-10  # metres
# In pascals: below a soft gel, and several times diamond.
_SOFTEST, _STIFFEST = 1e3, 1e13


@dataclass(frozen=True)
class Beam:
    """A beam across a trench. `FreeFreeBeam` and `ClampedBeam` say how its ends are held.

    Calling a beam on positions gives the deflection under a tip that presses there, for a unit
    force and modulus. Downward is negative.

    Parameters
    ----------
    length : float
        The width of the trench.
    width, thickness : float, optional
        The sides of a rectangular section. The force acts along the thickness.
    diameter : float, optional
        The diameter of a round section, in place of those two.
    start : float
        The position of the trench's first edge, in `position_unit`.
    length_se, width_se, thickness_se, diameter_se : float
        The standard errors of the dimensions, which enter the modulus' interval.
    force_relative_se : float
        The standard error of the force's calibration, as a share: 0.05 for 5%.
    length_unit : {"nm", "pm", "um", "mm", "m"}
        The unit of the dimensions and of their standard errors.
    position_unit, deflection_unit : str, optional
        The units of the data's positions and deflections; by default `length_unit`.
    force_unit : {"nN", "pN", "uN", "mN", "N"}
        The unit of the data's forces.
    modulus_unit : {"GPa", "Pa", "kPa", "MPa", "TPa"}
        The unit in which the modulus is reported.

    Examples
    --------
    >>> import hdstat as hd
    >>> beam = hd.ClampedBeam(length=2000, diameter=80, diameter_se=2)
    >>> beam.dimensions
    {'length': 2000.0, 'diameter': 80.0}
    >>> beam.uncertainties["diameter"]  # the relative error, and its exponent in the modulus
    (0.025, -4)
    """

    title: ClassVar[str]
    _power: ClassVar[int]

    length: float
    width: float | None = None
    thickness: float | None = None
    _: KW_ONLY
    diameter: float | None = None
    start: float = 0.0
    length_se: float = 0.0
    width_se: float = 0.0
    thickness_se: float = 0.0
    diameter_se: float = 0.0
    force_relative_se: float = 0.0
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
        check_number("start", self.start)
        check_number("force_relative_se", self.force_relative_se, 0, 0.5)
        given = [name for name in _EXPONENTS if getattr(self, name) is not None]
        if given not in (["length", "width", "thickness"], ["length", "diameter"]):
            raise InputError("A beam needs a length, and a width and a thickness or a diameter.")
        for name in _EXPONENTS:
            if name not in given:
                if getattr(self, f"{name}_se"):
                    raise InputError(f"This beam has no {name}, so it takes no {name}_se.")
                continue
            size = check_number(name, getattr(self, name), 0, strict=True)
            object.__setattr__(self, name, size)
            check_number(f"{name}_se", getattr(self, f"{name}_se"), 0, size / 2)
            if size * metres < _ATOM:
                raise InputError(
                    f"A {name} of {size:g} {self.length_unit} is less than one atom. State the "
                    "dimensions' unit, as in length_unit='um' or length_unit='m'."
                )
        if size >= self.length:
            raise InputError(
                f"The {given[-1]} ({size:g}) is not less than the length ({self.length:g}). Give "
                f"all dimensions in {self.length_unit}."
            )

    @property
    def dimensions(self) -> dict[str, float]:
        """The length and the dimensions of the section, by name."""
        return {name: size for name in _EXPONENTS if (size := getattr(self, name)) is not None}

    @property
    def inertia(self) -> float:
        """The second moment of the section's area."""
        sizes = self.dimensions
        if "diameter" in sizes:
            return math.pi * sizes["diameter"] ** 4 / 64
        return sizes["width"] * sizes["thickness"] ** 3 / 12

    @property
    def uncertainties(self) -> dict[str, tuple[float, int]]:
        """Each input's relative standard error, and its exponent in the modulus."""
        found = {
            name: (getattr(self, f"{name}_se") / size, _EXPONENTS[name])
            for name, size in self.dimensions.items()
        }
        return found | {"force calibration": (self.force_relative_se, 1)}

    def other_ends(self) -> Beam:
        """Return the same beam, with its ends held in the other way."""
        kind = FreeFreeBeam if isinstance(self, ClampedBeam) else ClampedBeam
        return kind(**{field.name: getattr(self, field.name) for field in fields(self)})

    @property
    def span(self) -> float:
        """The length, in the unit of the positions."""
        return self.length * _METRES[self.length_unit] / _METRES[self.position_unit]

    def __call__(self, position: Any) -> np.ndarray:
        """Return the deflection for a unit force and modulus, which is zero on the supports."""
        share = np.clip((np.asarray(position, dtype=float) - self.start) / self.span, 0, 1)
        units = _NEWTONS[self.force_unit] / _PASCALS[self.modulus_unit]
        units /= _METRES[self.length_unit] * _METRES[self.deflection_unit]
        return -units * self.length**3 / (3 * self.inertia) * (share * (1 - share)) ** self._power

    def check_positions(self, position: np.ndarray, name: str, fit_edges: bool) -> None:
        """Refuse positions that do not match the span, as when their origin or unit is wrong."""
        low, high = (position[[0, -1]] - self.start) / self.span
        # If the scans overrun both supports, the origin is evidently right, so allow more slack.
        near = 0.01 + (high - low) / len(position) / 2
        slack = 0.5 if fit_edges or (low < -near and high > 1 + near) else near
        if low < -slack or high > 1 + slack or high - low < 0.02:
            raise InputError(
                f"The positions {name!r} run from {position[0]:g} to {position[-1]:g}, but the "
                f"beam spans {self.start:g} to {self.start + self.span:g} {self.position_unit}. "
                "Give the beam the position of the trench's edge as start=, and drop the readings "
                "outside it, or use fit_edges=True. If the positions have another unit, give it "
                "to the beam as position_unit=."
            )

    def check_modulus(self, lower: float, upper: float) -> None:
        """Refuse a modulus whose whole interval lies outside the range of real solids."""
        pascals = _PASCALS[self.modulus_unit]
        if lower * pascals > _STIFFEST or upper * pascals < _SOFTEST:
            raise InputError(
                f"The modulus would be {lower:.3g} to {upper:.3g} {self.modulus_unit}, which no "
                f"solid beam has. Deflections were read in {self.deflection_unit} and forces in "
                f"{self.force_unit}: give the data's units to the beam as deflection_unit= "
                "and force_unit=, and check that the specimen bent."
            )


class FreeFreeBeam(Beam):
    r"""A beam that lies across a trench, with ends that are free to slide and turn.

    A tip that presses with force F at a distance x from the trench's edge finds it at the height

    .. math:: v = -\frac{F x^2 (L - x)^2}{3 E I L}

    The arguments are those of `Beam`.

    Examples
    --------
    The sag in nm at mid-span, under 200 nN, of a belt whose modulus is 100 GPa:

    >>> import hdstat as hd
    >>> beam = hd.FreeFreeBeam(length=1250, width=115, thickness=95)
    >>> round(float(beam(625)) * 200 / 100, 2)
    -9.9
    """

    title, _power = "Free-free beam", 2


class ClampedBeam(Beam):
    r"""A beam across a trench, with both ends held fast.

    A tip that presses with force F at a distance x from the trench's edge finds it at the height

    .. math:: v = -\frac{F x^3 (L - x)^3}{3 E I L^3}

    The arguments are those of `Beam`. At mid-span it sags a quarter as much as a `FreeFreeBeam`.

    Examples
    --------
    The sag in nm at mid-span, under 100 nN, of a wire whose modulus is 130 GPa:

    >>> import hdstat as hd
    >>> wire = hd.ClampedBeam(length=2000, diameter=80, diameter_se=1.5)
    >>> round(float(wire(1000)) * 100 / 130, 1)
    -15.9
    """

    title, _power = "Clamped beam", 3


def evaluate_shape(shape: Any, position: np.ndarray) -> np.ndarray:
    """Evaluate the shape, which may be written for arrays or for single numbers."""
    if not callable(shape):
        raise InputError(f"shape must be a beam or a function of position, not {shape!r:.60}.")
    try:
        values = shape(position.copy())
    except (TypeError, ValueError):
        values = [shape(x) for x in position]
    values = np.asarray(values, dtype=float)
    if values.shape not in (position.shape, ()) or not np.isfinite(values).all():
        raise InputError("shape must return one finite number for each position.")
    return values + np.zeros(len(position))
