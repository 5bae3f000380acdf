"""Read what the residuals' model needs to know of new rows: their variance, series and time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hdstat.core.data.columns import Column, as_numbers, is_missing, read_weights
from hdstat.core.data.labels import Factor, Grouping
from hdstat.core.data.times import DAY
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import NewRows
from hdstat.core.formula.factors import unseen_levels
from hdstat.mixed.fitting.estimation import MixedEstimate
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.fitting.roles import coordinates
from hdstat.mixed.fitting.series import Series, read_time


class Spread(NamedTuple):
    """The inputs of some rows' residual variance. An unknown one is NaN, or a `stratum` of -1."""

    stratum: np.ndarray
    weights: np.ndarray
    covariate: np.ndarray | None

    def take(self, rows: slice) -> Spread:
        """Return some of the rows."""
        covariate = None if self.covariate is None else self.covariate[:, rows]
        return Spread(self.stratum[rows], self.weights[rows], covariate)

    def variance(self, estimate: MixedEstimate) -> np.ndarray:
        """Return each row's residual variance."""
        found = estimate.row_variances(self.stratum, self.covariate) / self.weights
        return np.where(self.stratum < 0, np.nan, found)


class Places(NamedTuple):
    """New rows' series, or -1, and their time or coordinates as rows, counted as in the fit."""

    series: np.ndarray
    where: np.ndarray


def own_spread(layout: Layout) -> Spread:
    """Describe the rows that were fitted."""
    n, covariate = len(layout.design.y), layout.response.rows.covariate
    return Spread(
        layout.strata.codes if layout.strata else np.broadcast_to(0, n),
        np.broadcast_to(1.0, n) if layout.weights is None else layout.weights,
        None if covariate is None else layout.unsort(covariate),
    )


class ResidualInputs:
    """The complete new `rows`, with the `vectors` that were passed beside them, by argument."""

    def __init__(self, layout: Layout, rows: NewRows, vectors: dict[str, Any]) -> None:
        self.layout, self.rows, self.vectors = layout, rows, vectors

    def _source(self, key: str, argument: str, needed: bool) -> Any:
        """Return the vector that was passed, or else the model's own column; None if neither."""
        if self.vectors.get(argument) is not None:
            return self.vectors[argument]
        if needed and key.startswith("("):
            raise InputError(
                f"The model was given a vector for {key}; pass the new rows' as {argument}=."
            )
        return key if needed or key in self.rows.table else None

    def _column(self, key: str, argument: str, needed: bool = False) -> Column | None:
        source, rows = self._source(key, argument, needed), self.rows
        return None if source is None else rows.table.column(source, key)[rows.sample.complete]

    def _numbers(self, key: str, argument: str, needed: bool = False) -> np.ndarray:
        column = self._column(key, argument, needed)
        values = np.full(len(self.rows.X), np.nan) if column is None else as_numbers(column, key)
        if np.isinf(values).any():
            raise InputError(f"Column {key!r} holds an infinite value.")
        return values

    def _match(self, grouping: Grouping, arguments: Sequence[str], needed: bool) -> np.ndarray:
        """Return each row's group, or -1. If it is `needed`, refuse one that was not fitted."""
        table, complete = self.rows.table, self.rows.sample.complete
        sources = {
            k: self._source(k, a, needed) for k, a in zip(grouping.parts, arguments, strict=True)
        }
        if any(source is None for source in sources.values()):
            return np.full(len(self.rows.X), -1)
        factors = [table.factor(source, key)[complete] for key, source in sources.items()]
        codes = grouping.match(factors)
        unseen = (codes < 0) & ~np.any([is_missing(factor) for factor in factors], axis=0)
        if needed and unseen.any():
            raise InputError(
                f"{grouping.name!r} holds {unseen_levels(factors[0], -1 * unseen)}, but there "
                f"are residual variances only for {listing(grouping.labels.tolist())}."
            )
        return codes

    def spread(self, mean: np.ndarray, needed: bool) -> Spread:
        """Describe the rows' variance, given their predicted `mean`."""
        layout, roles, n = self.layout, self.layout.roles, len(mean)
        stratum, weights, covariate = np.broadcast_to(0, n), np.broadcast_to(1.0, n), None
        if layout.strata:
            own = dict.fromkeys(roles.arms, "by") | {roles.time or "position": "time"}
            own |= dict.fromkeys(roles.strata, "variance_by")
            stratum = self._match(layout.strata, [own[k] for k in layout.strata.parts], needed)
        if roles.weights or self.vectors.get("weights") is not None:
            key = roles.weights or "(weights)"
            weights = self._numbers(key, "weights", needed)
            read_weights({key: weights}, key)
        if roles.function:
            values = (
                self._numbers(roles.covariate, "covariate", needed) if roles.covariate else mean
            )
            level = np.zeros(n)
            if levels := layout.function_levels:
                level = self._match(levels, ["by"] * len(levels.parts), needed)
            covariate = np.array([np.where(level < 0, np.nan, values), np.maximum(level, 0)])
        return Spread(stratum, weights, covariate)

    def places(self, groups: np.ndarray) -> Places | None:
        """Place the rows, which have these random `groups`; None if none is in a fitted series."""
        layout, roles, grouping = self.layout, self.layout.roles, self.layout.series_grouping
        if layout.series is None or not (roles.time or roles.coords):
            return None
        series = np.zeros(len(self.rows.X), dtype=np.intp)
        if grouping:
            terms = [np.array_equal(term.grouping.codes, grouping.codes) for term in layout.terms]
            arguments = ["series"] * len(grouping.parts)
            series = (
                groups[terms.index(True)] if any(terms) else self._match(grouping, arguments, False)
            )
        if not (series >= 0).any():
            return None
        where = (
            self._coordinates(layout.series, series)
            if roles.coords
            else self._time(layout.series, series)[None]
        )
        known = (series >= 0) & np.isfinite(where).all(axis=0)
        return Places(np.where(known, series, -1), where) if known.any() else None

    def _coordinates(self, fitted: Series, series: np.ndarray) -> np.ndarray:
        keys, table = self.layout.roles.coords, self.rows.table
        if (matrix := self.vectors.get("coords")) is None:
            values = np.array([self._numbers(key, "coords") for key in keys])
        else:
            given = list(coordinates(matrix).values())
            if len(given) != len(keys):
                raise InputError(f"coords must have {len(keys)} columns, not {len(given)}.")
            columns = [as_numbers(table.column(source, "coords"), "coords") for source in given]
            values = np.array(columns)[:, self.rows.sample.complete]
        assert fitted.origin is not None
        return (values - fitted.origin[:, series]) / fitted.timing.unit

    def _time(self, fitted: Series, series: np.ndarray) -> np.ndarray:
        """Return the times on the fit's scale, and NaN for those that cannot be converted."""
        layout, key, unknown = self.layout, self.layout.roles.time, np.full(len(series), np.nan)
        assert key and layout.structure
        if layout.structure.clock in ("labels", "unused"):
            return self._visit(fitted, series, key)
        column = self._column(key, "time")
        if column is None or is_missing(column).all():
            return unknown
        if layout.roles.schedule and isinstance(column, Factor):
            position = column.positions(layout.roles.schedule)
            values = np.where(position < 0, np.nan, position)
        else:
            values = read_time(column, key, self.rows.table.clocks)
        assert fitted.origin is not None
        origin = fitted.origin[series]
        if values.dtype.kind != origin.dtype.kind:
            raise InputError(
                f"The new time {key!r} is not of the kind that was fitted: give numbers for "
                "numbers, and dates for dates."
            )
        if fitted.step:
            steps = fitted.step.count(origin, np.where(np.isnat(values), origin, values))
            steps[np.isnat(values)] = np.nan
            slack = 3601 / fitted.step.length if fitted.step.length > 7200 else 0.0
            shifted = (
                key in layout.design.sample.clocks and not layout.design.sample.clocks[key].local
            )
            return _snap(steps, slack if shifted else 0.0)  # a change of the clocks moves an hour
        elapsed = (values - origin) / DAY if values.dtype.kind in "Mm" else values - origin
        time = elapsed / fitted.timing.unit
        return _snap(time, 1e-6) if layout.structure.clock == "steps" else time

    def _visit(self, fitted: Series, series: np.ndarray, key: str) -> np.ndarray:
        """Return the time of a fitted row at the same visit, in the same arm if that matters."""
        layout, source = self.layout, self._source(key, "time", False)
        if source is None:
            return np.full(len(series), np.nan)
        visits, starts = layout.design.sample.labels[key], np.flatnonzero(fitted.first)
        new = self.rows.table.factor(source, key)[self.rows.sample.complete]
        visit, own, count = (
            new.positions(visits.levels),
            layout.sort(visits.codes),
            len(visits.levels),
        )
        if layout.structure and layout.structure.clock == "unused":  # any other time will do
            cells = (fitted.first.cumsum() - 1) * count + own
            repeats = (visit >= 0) & np.isin(series * count + visit, cells)
            return np.where(repeats | is_missing(new), np.nan, -1.0)
        arm = layout.sort(layout.arms.codes) if layout.arms else np.zeros_like(own)
        times = np.full((arm.max() + 1, count + 1), np.nan)
        times[arm, own] = fitted.time
        return times[arm[starts[series]], visit]


def _snap(steps: np.ndarray, slack: float) -> np.ndarray:
    return np.where(np.abs(steps - steps.round()) <= slack, steps.round(), steps)
