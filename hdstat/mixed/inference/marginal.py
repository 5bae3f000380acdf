"""Marginal means and slopes, and their contrasts."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from hdstat.core.checks import check_choice, check_flag, check_memory, check_number
from hdstat.core.errors import InputError, suggestion
from hdstat.core.formula.design import Design
from hdstat.core.linalg import estimable
from hdstat.mixed.inference.contrasts import contrasts_of, crossed, whole
from hdstat.mixed.inference.grid import Grid
from hdstat.mixed.inference.scales import IDENTITY, Transform, response_transform

_SIDES = {"two-sided": 0, "greater": 1, "less": -1}
_ADJUSTMENTS = (None, "tukey", "dunnett", "holm", "sidak", "bonferroni", "none")


class Coefficients(NamedTuple):
    """What marginal means need of a fit."""

    design: Design
    kept: np.ndarray
    link: str
    beta: np.ndarray
    cov: np.ndarray
    df: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class MeansRequest:
    """The arguments of `emmeans`."""

    spec: str | Sequence[str]
    pairwise: bool = False
    reference: Any = None
    contrasts: Any = None
    interaction: bool = False
    slope: str | None = None
    weights: str = "equal"
    at: Mapping[str, Any] | None = None
    scale: str = "link"
    adjust: str | None = None
    alternative: str = "two-sided"
    null: float | None = None
    alpha: float = 0.05

    def __post_init__(self) -> None:
        check_flag("pairwise", self.pairwise)
        check_flag("interaction", self.interaction)
        check_choice("weights", self.weights, ("equal", "proportional"))
        check_choice("scale", self.scale, ("link", "response", "regrid"))
        check_choice("adjust", self.adjust, _ADJUSTMENTS)
        check_choice("alternative", self.alternative, tuple(_SIDES))
        check_number("alpha", self.alpha, 0, 1, strict=True)
        if self.null is not None:
            check_number("null", self.null, -np.inf, np.inf, strict=True)
        if isinstance(self.contrasts, str):
            check_choice("contrasts", self.contrasts, ("consecutive", "polynomial"))
        if self.contrasts is not None and (self.pairwise or self.reference is not None):
            raise InputError("Give contrasts=, or else pairwise= or reference=, but not both.")
        if self.slope is not None and self.scale != "link":
            raise InputError("Slopes are on the model's own scale; leave out scale=.")

    @property
    def kind(self) -> Any:
        """The contrasts as `contrasts_of` takes them, or None for the means themselves."""
        if self.contrasts is not None:
            return self.contrasts
        if self.reference is not None:
            return "reference"
        return "pairwise" if self.pairwise or self.interaction else None

    @property
    def adjustment(self) -> str:
        """The adjustment of the tests and intervals for multiple comparisons."""
        named = self.kind if isinstance(self.kind, str) else None
        pairs = named == "pairwise" and not self.interaction and self.alternative == "two-sided"
        if self.adjust == "tukey" and not pairs:
            raise InputError(
                "Tukey's adjustment is for two-sided tests of all pairs. Use 'dunnett' or 'sidak'."
            )
        differences = named in ("pairwise", "reference", "consecutive") and not self.interaction
        return self.adjust or ("tukey" if pairs else "sidak" if differences else "none")


def read_spec(spec: str | Sequence[str], choices: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split ``"a * b | c"`` into the columns to compare and the columns to compare within."""
    if isinstance(spec, str) and spec not in choices:
        sides = [re.split(r"[*:+,]", side) for side in spec.lstrip("~ ").split("|", 1)]
    else:
        sides = [list(spec) if isinstance(spec, list | tuple) else [str(spec)]]
    compared, within = ([str(name).strip(" `") for name in side] for side in [*sides, []][:2])
    for name in [*compared, *within] or [""]:
        if name not in choices:
            hint = (
                "For differences, pass pairwise=True." if "~" in name else suggestion(name, choices)
            )
            raise InputError(f"{name!r} is not a column of the fixed effects. {hint}")
    return list(dict.fromkeys(compared)), [n for n in dict.fromkeys(within) if n not in compared]


class MarginalMeans:
    """The means or contrasts that a request asks for, each as a linear function of `beta`.

    Attributes
    ----------
    value : ndarray
        Each estimate on the scale on which it is tested.
    rows : ndarray
        Its derivatives in the coefficients of all the design's columns.
    family : ndarray of int
        Its cell of the factors after the bar.
    shown : Transform
        Its inverse takes `value` to the scale that is reported.
    """

    def __init__(self, fit: Coefficients, request: MeansRequest) -> None:
        self.fit, self.request = fit, request
        counted = request.weights == "proportional"
        self.grid = grid = Grid(fit.design, request.at or {}, counted, not fit.kept.all())
        self.compared, self.within = read_spec(request.spec, list(grid.values))
        names = [*self.within, *self.compared]
        rows = grid.rows(names) if request.slope is None else grid.slopes(names, request.slope)
        self.rows = rows[:, :-1]
        self.value = self.rows[:, fit.kept] @ fit.beta + rows[:, -1]
        labels = [[whole(value) for value in grid.values[name]] for name in names]
        self.levels = labels[len(self.within) :]
        self._index = pd.MultiIndex.from_product(labels, names=names)
        self._size = int(np.prod(list(map(len, self.levels))))
        #: The cells that can occur; a nested factor rules out some.
        self.possible = np.flatnonzero(grid.weights(names, []))
        self._means = np.bincount(self.possible // self._size)
        self.shown = IDENTITY
        if request.scale != "link":
            self.shown = response_transform(fit.design, fit.link)
        self._unknown = np.zeros(len(rows), dtype=bool)
        if request.kind is None:
            if request.scale == "regrid":
                self._regrid()
            self.weights = sparse.eye_array(len(rows), format="csr")[self.possible]
            self.family, self._index = self.possible // self._size, self._index[self.possible]
        else:
            self._contrast()
        self.rows, self.value = self.weights @ self.rows, self.weights @ self.value
        self.known = estimable(fit.design.X, fit.kept, self.rows)
        self.known &= abs(self.weights) @ self._unknown.astype(float) == 0

    def _regrid(self) -> None:
        """Transform the means to the response's scale, by the delta method."""
        self._unknown = ~estimable(self.fit.design.X, self.fit.kept, self.rows)
        self.rows = self.rows * self.shown.slope(self.value)[:, None]
        self.value, self.shown = self.shown.inverse(self.value), IDENTITY

    def _contrast(self) -> None:
        request, size = self.request, self._size
        quotient: Transform | None = self.shown.quotient if request.scale == "response" else None
        if quotient:
            self.shown = quotient
        elif self.shown is not IDENTITY:
            self._regrid()
        if request.reference is None and request.contrasts is None:
            needed = size * len(self.possible) * (len(self.fit.kept) + 500)
            check_memory(needed, "The pairwise table", "Compare fewer means, or with reference=.")
        sign, parts = "/" if quotient else "-", []
        for family in range(len(self.value) // size):
            own = self.possible[self.possible // size == family] % size
            if request.interaction:
                parts.append(crossed(request.kind, request.reference, self.levels, sign))
            else:
                parts.append(contrasts_of(request.kind, request.reference, self.levels, own, sign))
        self.family = np.repeat(np.arange(len(parts)), [len(part.labels) for part in parts])
        if not len(self.family):
            raise InputError(
                f"{request.spec!r} has one value, so nothing to compare. Give more with at=."
            )
        self.weights = sparse.csr_array(sparse.block_diag([part.weights for part in parts]))
        self._unknown |= ~np.isin(np.arange(len(self.value)), self.possible)
        outer = [self._index.get_level_values(name)[self.family * size] for name in self.within]
        labels = [label for part in parts for label in part.labels]
        self._index = pd.MultiIndex.from_arrays([*outer, labels], names=[*self.within, "contrast"])

    @property
    def index(self) -> pd.Index:
        """The estimates' labels."""
        return self._index if self._index.nlevels > 1 else self._index.get_level_values(0)

    @cached_property
    def _loads(self) -> np.ndarray:
        return self.rows[:, self.fit.kept]

    def covariance(self) -> pd.DataFrame:
        """Return the covariance of the estimates as they are reported."""
        check_memory(2 * len(self.rows) ** 2, "The means' covariance", "Name fewer factors.")
        loads = self._loads * np.where(self.known, self.shown.slope(self.value), np.nan)[:, None]
        return pd.DataFrame(loads @ self.fit.cov @ loads.T, self.index, self.index)

    def table(self) -> pd.DataFrame:
        """Build the table of `emmeans`."""
        from hdstat.mixed.inference.multiplicity import adjusted  # scipy.interpolate loads slowly

        request, loads, shown = self.request, self._loads, self.shown
        method, side = request.adjustment, _SIDES[request.alternative]
        spread = loads @ self.fit.cov
        se, df = np.sqrt(np.maximum((spread * loads).sum(axis=1), 0)), self.fit.df(loads)
        with np.errstate(all="ignore"):
            null = 0.0 if request.null is None else shown.forward(np.float64(request.null))
            t = (self.value - null) / se
        if not np.isfinite(null):
            raise InputError(f"null={request.null!r} is outside the range of the estimates.")
        pvalue, half = np.full((2, len(t)), np.nan)
        for family in np.unique(self.family[self.known]).tolist():
            own = self.known & (self.family == family)
            cov = spread[own] @ loads[own].T if method == "dunnett" else None
            pvalue[own], half[own] = adjusted(
                method, t[own], df[own], self._means[family], request.alpha, side, cov
            )
        lower = np.where(side < 0, -np.inf, self.value - half * se)
        upper = np.where(side > 0, np.inf, self.value + half * se)
        columns = {"estimate": shown.inverse(self.value), "se": se * shown.slope(self.value)}
        columns["df"] = df
        if request.kind is not None or request.slope or request.null is not None or side:
            columns |= {"t": t, "pvalue": pvalue}
        columns |= {"lower": shown.inverse(lower), "upper": shown.inverse(upper)}
        table = pd.DataFrame(columns, self.index)
        table.loc[~self.known] = np.nan
        return table

    def counts(self) -> np.ndarray:
        """Count the fitted rows in each possible cell."""
        return self.grid.cell_counts([*self.within, *self.compared])[self.possible]
