"""The functions of a formula that make factors and choose their contrasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import patsy

from hdstat.core.data.labels import Factor, match_labels, read_factor
from hdstat.core.errors import listing
from hdstat.core.formula.learners import Learner


@dataclass(frozen=True)
class Declared:
    """A factor made by ``C()``, with the options that were given."""

    factor: Factor
    contrast: Any = None
    levels: list[Any] | None = None

    def present(self) -> list[Any]:
        """List the levels that were given, or else those that some row has."""
        return self.levels or self.factor.compact().levels

    def arranged(self) -> Factor:
        """Return the factor under the levels that were given."""
        if self.levels is None:
            return self.factor
        return Factor(codes_in(self.factor, self.levels), self.levels, (), self.factor.ordered)


def codes_in(factor: Factor, levels: Sequence[Any]) -> np.ndarray:
    """Return each row's position in `levels`, which must hold every label that occurs."""
    codes = factor.positions(levels)
    if (unknown := (codes < 0) & (factor.codes >= 0)).any():
        raise ValueError(
            f"it holds {unseen_levels(factor[unknown], codes[unknown])}, but the model knows only "
            f"the levels {listing(levels)}. Recode or drop those rows."
        )
    return codes


def unseen_levels(factor: Factor, codes: np.ndarray) -> str:
    """List the levels of the rows whose new `codes` are -1."""
    return listing([[*factor.levels, None][code] for code in np.unique(factor.codes[codes < 0])])


@dataclass(frozen=True)
class _Contrast:
    """A patsy contrast that, like R's, gives way to indicators when every level is coded."""

    kind: type

    def code_with_intercept(self, levels: Sequence[Any]) -> patsy.ContrastMatrix:
        return patsy.Treatment().code_with_intercept(levels)

    def code_without_intercept(self, levels: Sequence[Any]) -> patsy.ContrastMatrix:
        return self.kind().code_without_intercept(levels)


class Contrasts:
    """R's contrasts, which a formula knows as ``contr.sum`` and so on."""

    treatment = _Contrast(patsy.Treatment)
    sum = _Contrast(patsy.Sum)
    helmert = _Contrast(patsy.Helmert)
    poly = _Contrast(patsy.Poly)


def C(data: Any, contrast: Any = None, levels: Any = None) -> Declared:
    """Treat values as a factor, with a contrast and an order of levels."""
    if isinstance(contrast, str):
        contrast = getattr(Contrasts, contrast.removeprefix("contr."), contrast)
    if isinstance(data, Declared):
        contrast = data.contrast if contrast is None else contrast
        levels = data.levels if levels is None else levels
        factor = data.factor
    else:
        factor = read_factor(data.array if isinstance(data, pd.Series) else data)
    return Declared(factor, contrast, None if levels is None else list(levels))


def factor(data: Any, levels: Any = None, *, ordered: bool = False) -> Declared:
    """Treat values as a factor whose first level is the reference, unless it is `ordered`."""
    made = C(data, Contrasts.poly if ordered else None, levels)
    return replace(made, factor=replace(made.factor, ordered=True)) if ordered else made


def ordered(data: Any, levels: Any = None) -> Declared:
    """Treat values as an ordered factor, with polynomial contrasts."""
    return factor(data, levels, ordered=True)


class Relevel(Learner):
    """R's ``relevel``: the `levels` with `ref` first. A number is a position, counted from 1."""

    def __init__(self, x: Any, ref: Any) -> None:
        made = C(x)
        levels = made.present()
        if isinstance(ref, Real) and not isinstance(ref, bool):
            at = int(float(ref)) - 1
        else:
            at = match_labels([ref], levels)[0]
        if not 0 <= at < len(levels):
            raise ValueError(
                f"ref must be one of the levels {listing(levels)} in quotes, or a position from 1 "
                f"to {len(levels)}, not {ref!r}."
            )
        self.levels = [levels[at], *levels[:at], *levels[at + 1 :]]

    def __call__(self, x: Any) -> Declared:
        """Return the factor."""
        return C(x, levels=self.levels)


class AsNumeric(Learner):
    """R's ``as.numeric``: a factor gives positions in its `levels`, counted from 1."""

    def __init__(self, x: Any) -> None:
        made = as_factor(x)
        self.levels = None if made is None or made.factor.is_boolean else made.arranged().levels
        if self.levels and not isinstance(x, Declared):
            numbers = pd.to_numeric(pd.Series(self.levels, dtype=object), errors="coerce")
            if numbers.notna().any():
                raise ValueError(
                    "its labels look like numbers, so it could mean their values or their "
                    "positions. Convert the column with pandas.to_numeric, or write "
                    "as.numeric(factor(f))."
                )

    def __call__(self, x: Any) -> np.ndarray:
        """Return floats."""
        if self.levels is None:
            return np.asarray(x, dtype=float)
        codes = codes_in(C(x).factor, self.levels)
        return np.where(codes < 0, np.nan, codes + 1.0)


def as_factor(value: Any) -> Declared | None:
    """Return what an expression gave as a factor, or None if it is numeric."""
    if isinstance(value, Declared):
        return value
    values = value.array if isinstance(value, pd.Series) else value
    if not isinstance(values, pd.Categorical):
        values = np.asarray(values)
        if values.dtype.kind in "fiu" or values.ndim != 1:
            return None
    return Declared(read_factor(values))
