"""The residuals' autocorrelation and variogram, beside those that the fitted model implies.

Predicted random effects absorb part of each series, so residuals correlate less than the errors
do. The model's curve is therefore simulated, and put through the same steps as the data's.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hdstat.core.data.columns import Column, is_missing
from hdstat.core.data.labels import Factor, Grouping
from hdstat.core.data.table import Table
from hdstat.core.data.times import Clock
from hdstat.core.errors import InputError, suggestion
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.fitting.series import count_dates, read_time, sort_series
from hdstat.mixed.inference.prediction import Predictor, residual_variance

_BINS = 15
_MOST_PAIRS = 100_000
_DRAWS = 200


class Timeline(NamedTuple):
    """The design's rows in `order` of series and time, with each one's series and time.

    A spatial model has `coords`, by which distances are then measured.
    """

    order: np.ndarray
    series: np.ndarray
    time: np.ndarray
    time_name: str | None
    coords: np.ndarray | None = None


def model_column(layout: Layout, source: Any, argument: str, clocks: dict[str, Clock]) -> Column:
    """Return a column that the model uses, or the fitted rows of a vector."""
    design = layout.design
    if isinstance(source, str):
        columns = design.sample.labels | design.predictors() | design.sample.columns
        if source not in columns:
            raise InputError(
                f"The model does not use {source!r}; pass {argument}= as a vector. "
                + suggestion(source, columns)
            )
        return columns[source]
    table = Table(pd.DataFrame(index=design.source_index))
    read = table.factor if argument == "group" else table.column
    column = read(source, f"({argument})")[design.sample.complete]
    clocks |= table.clocks
    if is_missing(column).any():
        raise InputError(f"{argument}= has missing values in rows that were fitted.")
    return column


def series_of(layout: Layout, group: Any, time: Any, in_steps: bool) -> Timeline:
    """Find the series: as given, or as the model has them. `in_steps` is as in `count_dates`."""
    clocks = dict(layout.design.sample.clocks)
    grouping: Grouping | None = layout.series_grouping if layout.structure else layout.innermost()
    codes = grouping.codes if grouping else np.zeros(len(layout.X), dtype=np.intp)
    if group is not None:
        column = model_column(layout, group, "group", clocks)
        codes = pd.factorize(column.codes if isinstance(column, Factor) else column)[0]
    elif grouping is None and layout.terms:
        raise InputError("The random terms are crossed: say with group= which rows form a series.")
    if time is None and layout.series and layout.series.coords is not None:
        order, _, position = sort_series(codes, None)
        coords = np.array([layout.design.sample.columns[key][order] for key in layout.roles.coords])
        return Timeline(order, codes[order], position, ", ".join(layout.roles.coords), coords)
    name, values, unit = None, None, ""
    key = time if isinstance(time, str) else "(time)"
    if time is not None:
        name = time if isinstance(time, str) else str(getattr(time, "name", None) or "time")
        values = read_time(model_column(layout, time, "time", clocks), key, clocks)
    elif layout.structure and layout.series and layout.structure.clock != "unused":
        name = "visits" if layout.structure.clock == "labels" else layout.roles.time
        values = layout.unsort(layout.series.time * layout.series.timing.unit)
        dated = layout.series.origin is not None and layout.series.origin.dtype.kind in "Mm"
        unit = layout.series.unit if dated else ""
    order, first, values = sort_series(codes, values)
    if values.dtype.kind in "Mm":
        values, unit, _ = count_dates(values, first, clocks.get(key), in_steps)
    return Timeline(order, codes[order], values, f"{name} ({unit})" if unit else name)


def _pairs_in_space(
    line: Timeline, coords: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the nearer two thirds of the pairs within series, or of a sample of them."""
    row = np.arange(len(line.order))
    later = np.searchsorted(line.series, line.series, "right") - row - 1
    ends, total = later.cumsum(), int(later.sum())
    if not total:
        raise InputError("No series has two rows, so there is no spatial correlation.")
    pair = np.arange(total) if total <= _MOST_PAIRS else rng.integers(0, total, _MOST_PAIRS)
    early = np.searchsorted(ends, pair, "right")
    late = early + ends[early] - pair
    distance = np.linalg.norm(coords[:, early] - coords[:, late], axis=0)
    near = distance <= np.quantile(distance, 2 / 3)
    return line.order[early[near]], line.order[late[near]], distance[near]


def _pairs(line: Timeline, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return pairs of rows within series, of the nearer lags, and their distances."""
    if line.coords is not None:
        return _pairs_in_space(line, line.coords, rng)
    n = len(line.order)
    # Residuals about a series' own level say little at lags beyond half its length.
    reach = int(np.clip(np.bincount(line.series).max() // 2, 3, 40))
    early = (
        np.arange(n)
        if n * reach <= _MOST_PAIRS
        else rng.choice(n, _MOST_PAIRS // reach, replace=False)
    )
    early, late = np.repeat(early, reach), (early[:, None] + np.arange(1, reach + 1)).ravel()
    inside = (late < n) & (line.series[np.minimum(late, n - 1)] == line.series[early])
    early, late = early[inside], late[inside]
    if not len(early):
        raise InputError("No series has two rows, so there is no serial correlation.")
    distance = line.time[late] - line.time[early]
    near = distance <= np.median(distance[late - early == (late - early).max()]) * (1 + 1e-9)
    return line.order[early[near]], line.order[late[near]], distance[near]


def serial_profile(
    predictor: Predictor,
    line: Timeline,
    rng: np.random.Generator,
    variogram: bool,
    normalized: bool = False,
) -> pd.DataFrame:
    """Tabulate the residuals' statistic by lag, with its mean and 95% range under the model."""
    layout, at = predictor.layout, predictor.at
    early, late, distance = _pairs(line, rng)
    distinct, bins = np.unique(distance.astype(np.float32), return_inverse=True)
    if len(distinct) > (40 if (distinct % 1 == 0).all() else _BINS):
        edges = np.quantile(distance, np.linspace(0, 1, _BINS + 1)[1:-1])
        bins = np.unique(np.searchsorted(edges * (1 + 1e-6), distance), return_inverse=True)[1]
    counts = np.bincount(bins)
    sd = np.sqrt(residual_variance(predictor.estimate))
    sd[sd == 0] = np.inf

    def statistic(resid: np.ndarray) -> np.ndarray:
        pearson = resid / sd
        if normalized:
            weighted = resid if layout.weights is None else resid * np.sqrt(layout.weights)
            pearson = layout.unsort(at.residual.whiten(layout.sort(weighted)[None])[0])
        a, b = pearson[early], pearson[late]
        values = np.bincount(bins, (a - b) ** 2 / 2 if variogram else a * b) / counts
        return values / np.mean(pearson**2)

    simulated: list[np.ndarray] = []
    n_draws = _DRAWS if len(sd) <= 20_000 else _DRAWS // 5
    for _ in range(n_draws // 10):
        rest = at.project(predictor.noise(rng, 10, new_effects=True)).rest
        simulated += map(statistic, layout.restore(rest))
    lower, upper = np.quantile(simulated, [0.025, 0.975], axis=0)
    columns = {"n_pairs": counts, "observed": statistic(predictor.resid)}
    columns |= {"expected": np.mean(simulated, axis=0), "lower": lower, "upper": upper}
    return pd.DataFrame(columns, pd.Index(np.bincount(bins, distance) / counts, name="lag"))
