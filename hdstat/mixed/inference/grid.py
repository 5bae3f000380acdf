"""The grid of predictors' values that marginal means average over, as in R's emmeans."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_memory
from hdstat.core.data.columns import read_column
from hdstat.core.data.labels import Factor, match_labels
from hdstat.core.errors import InputError, suggestion
from hdstat.core.formula.design import Design
from hdstat.mixed.engine.rows import is_nested


class Grid:
    """Each predictor's values: its levels, or a covariate's mean unless it has only two values.

    Where a term fills in a factor's gaps, they are one more level, NaN, which comes last.

    Parameters
    ----------
    design : Design
    at : mapping
        Values to use instead.
    proportional : bool
        Whether to weight levels by their frequency, rather than equally.
    aliased : bool
        Whether the design has aliased columns. Without them no factor is nested in another.
    """

    def __init__(
        self, design: Design, at: Mapping[str, Any], proportional: bool, aliased: bool
    ) -> None:
        if not isinstance(at, Mapping):
            raise InputError(
                f"at must map predictors to values, as in at={{'x': [1, 2]}}, not {at!r}."
            )
        self.design, self.proportional = design, proportional
        self.predictors, declared = design.predictors(), design.encoder.factor_sources
        self._offset_sources = [name for offset in design.offsets for name in offset.sources]
        self.predictors |= {name: design.sample.columns[name] for name in self._offset_sources}
        self.values: dict[str, list[Any]] = {}
        self._factors: dict[str, Factor] = {}
        for name, column in self.predictors.items():
            if not isinstance(column, Factor):
                if name in design.sample.clocks and column.dtype.kind == "f":  # dates in a matrix
                    column = pd.to_datetime(column, unit="D").round("us").to_numpy()
                    self.predictors[name] = column
                gaps = pd.isna(column)
                distinct = np.unique(column[~gaps])
                if len(distinct) > 2 and name not in declared:
                    self.values[name] = [self._shown(name, column).mean()]
                    continue
                codes = np.where(gaps, -1, np.searchsorted(distinct, column))
                column = Factor(codes, list(self._shown(name, distinct)))
            self._factors[name] = column
            self.values[name] = column.levels + [np.nan] * bool((column.codes < 0).any())
        for name, values in at.items():
            self.values[name] = self._read_at(self._check_name(name, "at="), values)
        # For each nested factor, the factors in which it is nested, the innermost first.
        self._outer: dict[str, list[str]] = {}
        cells = {name: f.codes % (len(f.levels) + 1) for name, f in self._factors.items()}
        ranked = sorted(cells.items(), key=lambda item: -item[1].max()) if aliased else []
        for (name, inner), (other, outer) in permutations(ranked, 2):
            if inner.max() > outer.max() and is_nested(inner, outer):
                self._outer.setdefault(name, []).append(other)

    def _shown(self, name: str, column: np.ndarray) -> pd.Series:
        """Return a covariate's values as a user would pass them."""
        clock = self.design.sample.clocks.get(name)
        return pd.Series(clock.stamps(column) if clock else column)

    def _read_at(self, name: str, values: Any) -> list[Any]:
        """Return the values that `at` gives a predictor, with its levels spelt as in the data."""
        found = pd.Series(list(values) if pd.api.types.is_list_like(values) else [values])
        if found.empty or found.isna().any():
            raise InputError(f"at= must give at least one value for {name!r}, and none missing.")
        if name in (clocks := self.design.sample.clocks):
            if all(isinstance(value, str) for value in found):
                found = pd.to_datetime(found, format="ISO8601", errors="coerce")
            times = read_column(found.array, name, dict(clocks))
            if isinstance(times, Factor) or times.dtype.kind != "M" or np.isnan(times).any():
                raise InputError(f"at= must give dates for {name!r}, such as '2024-01-31'.")
            found = self._shown(name, times)
        if name not in self._factors:
            return found.tolist()
        levels = self._factors[name].levels
        pairs = zip(match_labels(found.tolist(), levels), found, strict=True)
        return [levels[i] if i >= 0 else value for i, value in pairs]

    def _check_name(self, name: str, argument: str) -> str:
        if name not in self.values:
            hint = suggestion(str(name), self.values)
            raise InputError(f"{argument} names {name!r}, which is no predictor. {hint}")
        return name

    def _positions(self, name: str) -> np.ndarray:
        """Return each row's place among a factor's values in the grid, or -1 if it has none."""
        factor, values = self._factors[name], self.values[name]
        if values[-1] is not np.nan:
            return factor.positions(values)
        return np.where(factor.codes < 0, len(values) - 1, factor.positions(values[:-1]))

    def _counts(self, names: list[str], varying: list[str], among: Iterable[str]) -> np.ndarray:
        """Count the rows in each cell of `names`, shaped to broadcast over `varying`.

        Only rows count whose levels of the factors `among` are all in the grid.
        """
        sizes = [len(self.values[name]) if name in names else 1 for name in varying]
        where = {name: self._positions(name) for name in among}
        inside = np.all([positions >= 0 for positions in where.values()], axis=0)
        own = [name for name in varying if name in names]
        shape = [len(self.values[name]) for name in own]
        cells = np.ravel_multi_index([where[name][inside] for name in own], shape)
        return np.bincount(cells, minlength=math.prod(sizes)).reshape(sizes)

    def cell_counts(self, names: list[str]) -> np.ndarray:
        """Count the rows in each cell of `names`. Covariates do not split the counts."""
        factors = [name for name in names if name in self._factors]
        counts = self._counts(factors, names, factors) if factors else len(self.design.X)
        return np.broadcast_to(counts, [len(self.values[name]) for name in names]).ravel()

    def is_factor(self, name: str) -> bool:
        """Tell whether a predictor has levels, rather than a range of values."""
        return self._check_name(name, "The plot") in self._factors

    def span(self, name: str, count: int) -> list[Any]:
        """Return evenly spaced values over a covariate's range."""
        values = self._shown(name, np.asarray(self.predictors[name])).dropna()
        low, high = values.min(), values.max()
        return [low + (high - low) * share for share in np.arange(count - 1) / (count - 1)] + [high]

    def weights(self, names: list[str], others: list[str]) -> np.ndarray:
        """Weight the cells of `others` within each cell of `names`; 0 where one cannot occur."""
        varying = [*names, *others]
        weights = np.ones([len(self.values[name]) for name in varying])
        nest = set(self._outer).union(*self._outer.values())
        for name in (name for name in varying if name in nest):
            weights *= self._counts([name], varying, nest) > 0
            for k, outer in enumerate(n for n in self._outer.get(name, ()) if n in varying):
                seen = self._counts([name, outer], varying, nest) > 0
                siblings = seen.sum(axis=varying.index(name), keepdims=True)
                weights *= seen if k or self.proportional else seen / np.maximum(siblings, 1)
        if self.proportional and (counted := [n for n in others if n in self._factors]):
            # If at= gives a two-valued covariate a new value, it does not restrict the count.
            factors = self._factors.items()
            among = [
                n for n, f in factors if n in counted or set(self.values[n]) <= {*f.levels, np.nan}
            ]
            weights *= self._counts(counted, varying, among)
        weights = weights.reshape(math.prod(weights.shape[: len(names)]), -1)
        return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)

    def rows(self, names: list[str], moved: Mapping[str, Any] | None = None) -> np.ndarray:
        """Return the contrast of each cell of `names`, the first of them varying slowest.

        Each term is averaged over its own predictors only, since the whole grid can be vast. An
        extra last column holds the offset.
        """
        design, values = self.design, self.values | dict(moved or {})
        cells, sources = math.prod(len(values[name]) for name in names), design.encoder.term_sources
        groups: dict[tuple[str, ...], list[int]] = {}
        terms = [(sources[term], span) for term, span in design.encoder.term_columns.items()]
        width = len(design.names)
        if design.offsets:
            terms.append((self._offset_sources, range(width, width + 1)))
        for used, span in terms:
            own = {n for n in used if n not in names and len(values[n]) > 1}
            own |= {outer for n in own for outer in self._outer.get(n, ()) if outer not in names}
            groups.setdefault(tuple(sorted(own)), []).extend(span)
        widest = max(math.prod(len(values[n]) for n in key) for key in groups)
        check_memory(
            4 * cells * width * widest,
            f"The grid of {cells:,} marginal means",
            "Name fewer factors.",
        )
        rows = np.zeros((cells, width + 1))
        for others, columns in groups.items():
            varying = [*names, *others]
            grid = pd.MultiIndex.from_product([values[name] for name in varying], names=varying)
            fixed = {name: options[0] for name, options in values.items()}
            frame = pd.DataFrame(fixed | {name: grid.get_level_values(name) for name in varying})
            new = design.encode(frame)
            X = new.X if new.offset is None else np.column_stack([new.X, new.offset])
            X = X[:, columns].reshape(cells, -1, len(columns))
            rows[:, columns] = np.einsum("ij,ijk->ik", self.weights(names, list(others)), X)
        return rows

    def slopes(self, names: list[str], covariate: str) -> np.ndarray:
        """Return the derivative of `rows` in a `covariate`."""
        column = self.predictors[self._check_name(covariate, "slope=")]
        if isinstance(column, Factor) or covariate in self.design.encoder.factor_sources:
            raise InputError(f"slope= must name a covariate, but {covariate!r} is a factor.")
        if column.dtype.kind in "Mm":
            return self._slopes_per_day(names, covariate, self._shown(covariate, column))
        column = column[~np.isnan(column)]
        at = np.array(self.values[covariate], dtype=float)
        # A logarithm or a root bends sharply near zero.
        step = 1e-6 * min(np.ptp(column), at.min() if min(at.min(), column.min()) > 0 else np.inf)
        # At an end of the data the difference stays inside, where any spline is defined.
        low = np.where(at == column.min(), at, at - step * np.where(at == column.max(), 2, 1))
        below, above = (self.rows(names, {covariate: list(x)}) for x in (low, low + 2 * step))
        return (above - below) / (2 * step)

    def _slopes_per_day(self, names: list[str], covariate: str, times: pd.Series) -> np.ndarray:
        first, last = times.min(), times.max()
        step = (last - first).as_unit("us") / 100_000
        low = [t if t == first else t - step * (1 + (t == last)) for t in self.values[covariate]]
        below, above = (self.rows(names, {covariate: [t + h * step for t in low]}) for h in (0, 2))
        return (above - below) / (2 * step / pd.Timedelta(days=1))
