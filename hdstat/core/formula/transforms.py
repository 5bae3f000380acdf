"""The functions that a formula may call without importing them, with R's meanings."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from hdstat.core.data.labels import Factor, read_factor
from hdstat.core.errors import listing


@dataclass(frozen=True)
class Declared:
    """A factor made by ``C()``, with the options that were given."""

    factor: Factor
    contrast: Any = None
    levels: list[Any] | None = None


def C(data: Any, contrast: Any = None, levels: Any = None) -> Declared:
    """Treat values as a factor, with a patsy contrast and an order of levels."""
    if isinstance(data, Declared):
        contrast = data.contrast if contrast is None else contrast
        levels = data.levels if levels is None else levels
        factor = data.factor
    else:
        factor = read_factor(data)
    return Declared(factor, contrast, None if levels is None else list(levels))


def factor(data: Any, levels: Any = None) -> Declared:
    """Treat values as a factor whose first level is the reference."""
    return C(data, levels=levels)


def relevel(data: Any, ref: Any) -> Declared:
    """Treat values as a factor whose reference level is `ref`."""
    levels = C(data).factor.levels
    named = [level for level in levels if str(level) == str(ref)]  # R's levels are always text
    return C(data, patsy.Treatment(reference=named[0] if named else ref))


def log(x: Any, base: float = np.e) -> Any:
    """Take logarithms, natural by default."""
    return np.log(x) / np.log(base)


class _Scale:
    """R's ``scale``: the standard deviation has divisor n - 1."""

    def memorize_chunk(self, x: Any, center: Any = True, scale: Any = True) -> None:
        x = np.asarray(x, dtype=float)
        self.origin = x.mean(axis=0) if center is True else center
        spread = np.sqrt(((x - self.origin) ** 2).sum(axis=0) / (len(x) - 1))
        self.unit = spread if scale is True else scale or 1.0

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any, center: Any = True, scale: Any = True) -> np.ndarray:
        return (np.asarray(x, dtype=float) - self.origin) / self.unit


class _Poly:
    """R's ``poly``: polynomials that are orthonormal on the data, by their recurrence."""

    def memorize_chunk(self, x: Any, degree: int = 1, raw: bool = False) -> None:
        x = np.asarray(x, dtype=float)
        if not 1 <= degree < len(np.unique(x)):
            raise ValueError(
                "the degree must be at least 1 and below the number of distinct values"
            )
        self.steps: list[tuple[float, float]] = []
        self.first = 1 / np.sqrt(len(x))
        before, last, link = np.zeros_like(x), np.full_like(x, self.first), 0.0
        for _ in range(degree):
            shift = x @ last**2
            step = (x - shift) * last - link * before
            link = float(np.linalg.norm(step))
            before, last = last, step / link
            self.steps.append((shift, link))

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any, degree: int = 1, raw: bool = False) -> np.ndarray:
        x = np.asarray(x, dtype=float)
        if raw:
            return x[:, None] ** np.arange(1, degree + 1)
        basis, link = [np.zeros_like(x), np.full_like(x, self.first)], 0.0
        for shift, length in self.steps:
            basis.append(((x - shift) * basis[-1] - link * basis[-2]) / length)
            link = length
        return np.column_stack(basis[2:])


class _NaturalSpline:
    """R's ``ns``: cubic splines that are straight beyond the data, without a constant."""

    def memorize_chunk(self, x: Any, df: int = 1, knots: Any = None) -> None:
        from scipy.interpolate import BSpline  # slow to import

        x = np.asarray(x, dtype=float)
        self.ends = low, high = x.min(), x.max()
        if knots is None:
            if not 1 <= df < len(np.unique(x)):
                raise ValueError("df must be at least 1 and below the number of distinct values")
            knots = np.quantile(x, np.linspace(0, 1, df + 1)[1:-1])
            # Ties can put a knot on an end. R moves it an eighth of the way to the next one.
            if (knots > low).any():
                knots[knots == low] += (knots[knots > low][0] - low) / 8
            if (knots < high).any():
                knots[knots == high] -= (high - knots[knots < high][-1]) / 8
        inner = np.sort(np.ravel(knots))
        if not ((low < inner) & (inner < high)).all():
            raise ValueError("its knots must lie inside the data: lower df, or give knots=")
        every, splines = np.r_[[low] * 4, inner, [high] * 4], np.eye(len(inner) + 4)[:, 1:]
        bends = BSpline(every, splines, 3)(self.ends, 2)
        self.spline = BSpline(every, splines @ np.linalg.qr(bends.T, "complete")[0][:, 2:], 3)

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any, df: int = 1, knots: Any = None) -> np.ndarray:
        x = np.asarray(x, dtype=float)
        inside = x.clip(*self.ends)
        return self.spline(inside) + (x - inside)[:, None] * self.spline(inside, 1)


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


def unseen_levels(factor: Factor, codes: np.ndarray) -> str:
    """List the levels of the rows whose new `codes` are -1."""
    return listing([[*factor.levels, None][code] for code in np.unique(factor.codes[codes < 0])])


FACTOR_MAKERS = ("C", "factor", "relevel")
_FROM_PATSY = "I Treatment Sum Helmert Diff Poly ContrastMatrix center standardize bs cr cc te"
_FROM_NUMPY = "exp sqrt log2 log10 log1p expm1 sin cos tan abs floor pi"

VOCABULARY: dict[str, Any] = {
    **{name: getattr(patsy.builtins, name) for name in _FROM_PATSY.split()},
    **{name: getattr(np, name) for name in _FROM_NUMPY.split()},
    "C": C,
    "factor": factor,
    "relevel": relevel,
    "log": log,
    "scale": patsy.stateful_transform(_Scale),
    "poly": patsy.stateful_transform(_Poly),
    "ns": patsy.stateful_transform(_NaturalSpline),
    "ifelse": np.where,
    "pmax": lambda *values: reduce(np.maximum, values),
    "pmin": lambda *values: reduce(np.minimum, values),
    "c": lambda *values: list(values),
    "TRUE": True,
    "FALSE": False,
    "np": np,
}

#: What to write in place of R's functions that a formula cannot call.
INSTEAD = {
    "offset": "Subtract an offset from the response, as in 'I(y - z) ~ x'.",
    "cut": "Bin the column first, with pandas.cut.",
    "interaction": "Write a:b.",
    "s": "For a smooth term, write ns(x, df=4).",
    **dict.fromkeys(
        ["us", "ar1", "ar1h", "cs", "csh", "toep", "toeph", "sp_exp"],
        "Pass the residuals' structure, as in correlation=hd.Unstructured('id', 'visit').",
    ),
}
