"""Numbers as they were written down, before a file or a narrow type rounded them."""

from __future__ import annotations

import numpy as np


def as_written(values: np.ndarray) -> np.ndarray:
    """Return a copy as doubles, in which single precision's 0.3 is 0.3 and not 0.300000012.

    A value on a threshold, such as ``x <= 0.3``, then stays on the side that pandas puts it on.
    """
    wide = values.astype(float)
    if values.dtype.kind != "f" or values.dtype.itemsize >= 8:
        return wide
    with np.errstate(all="ignore"):
        magnitude = np.floor(np.log10(np.abs(wide)))
        whole = wide == np.rint(wide)
        sure = np.finfo(values.dtype).precision
        for digits in (sure + 1, sure):  # the shorter decimal wins
            scale = 10.0 ** (digits - 1 - magnitude)
            short = np.rint(wide * scale) / scale
            np.copyto(wide, short, where=(short.astype(values.dtype) == values) & ~whole)
    return wide


def rounding_unit(values: np.ndarray) -> float:
    """Return the power of ten, 1 at most, to which finite numbers seem rounded; 0 if none."""
    scaled = values[:100, None] * 10.0 ** np.arange(6)
    exact = (np.abs(scaled - np.rint(scaled)) < 1e-4).all(axis=0)
    return 10.0 ** -int(exact.argmax()) if exact.any() else 0.0
