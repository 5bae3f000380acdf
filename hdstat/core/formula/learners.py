"""Functions of a formula that learn constants from the fitting rows, and keep them for new ones."""

from __future__ import annotations

from typing import Any

import numpy as np


class Learner:
    """A function that is built from its arguments on the fitting rows, then called on any rows.

    Its public attributes are what it learnt. `Variable.learnt` holds the instances.
    """

    def __call__(self, x: Any) -> Any:
        """Transform the first argument."""
        raise NotImplementedError


class _Summary(Learner):
    value: float

    def __call__(self, x: Any) -> float:
        return self.value


class Mean(_Summary):
    """The mean, as `value`. Missing values are always left out."""

    def __init__(self, x: Any, *, na_rm: bool = True) -> None:
        self.value = float(np.mean(x))


class Median(_Summary):
    """The median, as `value`."""

    def __init__(self, x: Any, na_rm: bool = True) -> None:
        self.value = float(np.median(x))


class StandardDeviation(_Summary):
    """The standard deviation with divisor n - 1, as `value`."""

    def __init__(self, x: Any, na_rm: bool = True) -> None:
        self.value = float(np.std(x, ddof=1))


class Scale(Learner):
    """R's ``scale``, which is ``(x - origin) / unit``. The variance has divisor n - 1."""

    def __init__(self, x: Any, center: Any = True, scale: Any = True) -> None:
        x = np.asarray(x, dtype=float)
        self.origin = x.mean(axis=0) if center is True else center or 0.0
        spread = np.sqrt(((x - self.origin) ** 2).sum(axis=0) / (len(x) - 1))
        self.unit = spread if scale is True else scale or 1.0

    def __call__(self, x: Any) -> np.ndarray:
        """Shift and divide."""
        return (np.asarray(x, dtype=float) - self.origin) / self.unit


class Center(Scale):
    """patsy's ``center``."""

    def __init__(self, x: Any) -> None:
        super().__init__(x, scale=False)


class Standardize(Scale):
    """patsy's ``standardize``: the variance has divisor n - `ddof`."""

    def __init__(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> None:
        x = np.asarray(x, dtype=float)
        self.origin = x.mean(axis=0) if center else 0.0
        self.unit = x.std(axis=0, ddof=ddof) if rescale else 1.0


class Polynomials(Learner):
    """R's ``poly``: the powers up to `degree` if `raw`, or else orthonormal polynomials.

    These start from p[-1] = 0 and p[0] = `first`. With ``shift[k], length[k] = steps[k]``,
    ``p[k + 1] = ((x - shift[k]) * p[k] - length[k - 1] * p[k - 1]) / length[k]``.
    """

    def __init__(self, x: Any, degree: int = 1, raw: bool = False) -> None:
        x = np.asarray(x, dtype=float)
        if not 1 <= degree < len(np.unique(x)):
            raise ValueError(
                "the degree must be at least 1 and below the number of distinct values"
            )
        self.degree, self.raw = degree, raw
        self.steps: list[tuple[float, float]] = []
        self.first = 1 / np.sqrt(len(x))
        before, last, link = np.zeros_like(x), np.full_like(x, self.first), 0.0
        for _ in range(degree):
            shift = float(x @ last**2)
            step = (x - shift) * last - link * before
            link = float(np.linalg.norm(step))
            before, last = last, step / link
            self.steps.append((shift, link))

    def __call__(self, x: Any) -> np.ndarray:
        """Return a column for each degree."""
        x = np.asarray(x, dtype=float)
        if self.raw:
            return x[:, None] ** np.arange(1, self.degree + 1)
        basis, link = [np.zeros_like(x), np.full_like(x, self.first)], 0.0
        for shift, length in self.steps:
            basis.append(((x - shift) * basis[-1] - link * basis[-2]) / length)
            link = length
        return np.column_stack(basis[2:])


def _inner_knots(x: np.ndarray, count: int, low: float, high: float) -> np.ndarray:
    if count > len(x):
        raise ValueError("df must be below the number of rows")
    knots = np.quantile(x[(low <= x) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
    # Ties can put a knot on an end. R moves it an eighth of the way to the next one.
    if (knots > low).any():
        knots[knots == low] += (knots[knots > low][0] - low) / 8
    if (knots < high).any():
        knots[knots == high] -= (high - knots[knots < high][-1]) / 8
    return knots


class NaturalSplines(Learner):
    """R's ``ns``: a scipy `spline` between its two `ends`, and straight lines beyond them."""

    def __init__(self, x: Any, df: int = 1, knots: Any = None, Boundary_knots: Any = None) -> None:
        from scipy.interpolate import BSpline  # slow to import

        x = np.asarray(x, dtype=float)
        low, high = (x.min(), x.max()) if Boundary_knots is None else sorted(Boundary_knots)
        self.ends = low, high
        if knots is None:
            if not 1 <= df < len(np.unique(x)):
                raise ValueError("df must be at least 1 and below the number of distinct values")
            knots = _inner_knots(x, df - 1, low, high)
        inner = np.sort(np.ravel(knots))
        if not ((low < inner) & (inner < high)).all():
            raise ValueError("its knots must lie inside the data: lower df, or give knots=")
        every, splines = np.r_[[low] * 4, inner, [high] * 4], np.eye(len(inner) + 4)[:, 1:]
        bends = BSpline(every, splines, 3)(self.ends, 2)
        self.spline = BSpline(every, splines @ np.linalg.qr(bends.T, "complete")[0][:, 2:], 3)

    def __call__(self, x: Any) -> np.ndarray:
        """Return a column for each degree of freedom."""
        x = np.asarray(x, dtype=float)
        inside = x.clip(*self.ends)
        return self.spline(inside) + (x - inside)[:, None] * self.spline(inside, 1)


class BSplines(Learner):
    """R's ``bs``, also under patsy's arguments: a scipy `spline` whose outer pieces continue."""

    def __init__(
        self,
        x: Any,
        df: int | None = None,
        knots: Any = None,
        degree: int = 3,
        include_intercept: bool = False,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        *,
        intercept: bool = False,
        Boundary_knots: Any = (),
    ) -> None:
        from scipy.interpolate import BSpline  # slow to import

        x, skipped = np.asarray(x, dtype=float), int(not (intercept or include_intercept))
        low, high = sorted(Boundary_knots) or (lower_bound, upper_bound)
        self.ends = low, high = x.min() if low is None else low, x.max() if high is None else high
        fewest = degree + 1 - skipped
        if not 0 <= degree < len(x) or (df is not None and df < fewest):
            raise ValueError(f"degree must be below the number of rows, and df at least {fewest}")
        if knots is None:
            knots = _inner_knots(x, (df or fewest) - fewest, low, high)
        inner = np.sort(np.ravel(knots))
        if df not in (None, len(inner) + fewest):
            raise ValueError(f"these knots give df={len(inner) + fewest}")
        if not (low < high and ((low <= inner) & (inner <= high)).all()):
            raise ValueError("its knots must lie inside the data: lower df, or give knots=")
        every = np.r_[[low] * (degree + 1), inner, [high] * (degree + 1)]
        # Knots on an end leave pieces of no width, whose splines are zero throughout.
        first, last = (inner == low).sum(), len(every) - (inner == high).sum()
        splines = np.eye(len(inner) + degree + 1)[first : last - degree - 1, skipped:]
        self.spline = BSpline(every[first:last], splines, degree)

    def __call__(self, x: Any) -> np.ndarray:
        """Return a column for each degree of freedom."""
        return self.spline(np.ravel(np.asarray(x, dtype=float)))
