"""The order in which the levels were measured. A shift moves all later levels, so it matters."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.labels import Factor, read_factor
from hdstat.core.errors import InputError, listing

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
_REMEDY = "Pass order=[...] with the labels in the order measured, or number the levels."


def measured_order(
    level: Factor, force: np.ndarray, order: Any, name: str
) -> tuple[np.ndarray, str]:
    """Return the positions of the labels in the order measured, and the rule that gave it.

    `force` has one value for each label, NaN if unknown. The order of rows never decides.
    """
    labels = level.levels
    if order is not None:
        return _given(labels, order, name), "as given"
    if level.ordered:
        return np.arange(len(labels)), f"by the categories of {name}"
    keys = _numbers_in(labels) if any(isinstance(label, str) for label in labels) else labels
    if keys is not None:
        ranked = pd.Index(keys).argsort()
        if np.array_equal(keys, force):
            _check_rows_agree(level.codes, ranked, name)
        return ranked, f"by increasing {name}"
    ranked = np.argsort([str(label) for label in labels])
    measured = force[ranked][~np.isnan(force[ranked])]
    if (np.diff(measured) > 0).all():
        return ranked, f"by {name} from A to Z, which is also by increasing force"
    raise InputError(
        f"The labels of {name!r} ({listing(labels, 4)}) do not say in which order the levels "
        f"were measured, and a shift moves all later levels. {_REMEDY}"
    )


def _given(labels: list[Any], order: Any, name: str) -> np.ndarray:
    if not pd.api.types.is_list_like(order, allow_sets=False):
        raise InputError(f"order must list the labels of {name!r}, not be {order!r:.60}.")
    found = read_factor(pd.Series(list(order)).array).positions(labels)
    found = found[found >= 0]
    times = np.bincount(found, minlength=len(labels))
    if (times != 1).any():
        wrong = [labels[k] for k in np.flatnonzero(times != 1)]
        raise InputError(
            f"order must list each label of {name!r} once, but omits or repeats {listing(wrong)}."
        )
    return found


def _numbers_in(labels: list[Any]) -> list[float] | None:
    """Return the one number in which labels such as "L9" and "L10" differ, if there is one."""
    parts = [_NUMBER.split(str(label)) for label in labels]
    if len({len(part) for part in parts}) > 1:
        return None
    varying = [i for i, column in enumerate(zip(*parts, strict=True)) if len(set(column)) > 1]
    if len(varying) != 1 or varying[0] % 2 == 0:
        return None
    numbers = [float(part[varying[0]]) for part in parts]
    return numbers if len(set(numbers)) == len(numbers) else None


def _check_rows_agree(codes: np.ndarray, ranked: np.ndarray, name: str) -> None:
    """Refuse levels that are labelled by their forces, if the rows are in another order.

    Such labels do not say in which order the levels were measured.
    """
    codes = codes[codes >= 0]
    runs = codes[np.r_[True, codes[1:] != codes[:-1]]]
    if len(runs) == len(ranked) and (runs != ranked).any() and (runs != ranked[::-1]).any():
        raise InputError(
            f"The levels {name!r} are labelled by their forces, but the rows hold them in another "
            f"order, so the order of measurement is unclear. {_REMEDY}"
        )
