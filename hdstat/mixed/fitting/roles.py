"""The inputs that describe the residuals, such as series, times and weights, and their keys."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.columns import unpack
from hdstat.core.data.labels import Factor, Grouping
from hdstat.core.data.sample import Sample
from hdstat.core.data.table import Table, one_source
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design
from hdstat.mixed.correlation import Correlation, RangedCorrelation
from hdstat.mixed.engine.rows import is_nested
from hdstat.mixed.fitting.inputs import label_sources
from hdstat.mixed.fitting.series import sort_series
from hdstat.mixed.structures.tables import VisitCorrelation
from hdstat.mixed.structures.variance import VarianceFunction

POSITION = "(position)"  # the key of times that were counted before any row was dropped


@dataclass(frozen=True)
class MixedRoles:
    """The keys under which a design's sample holds the inputs that a formula does not name.

    Attributes
    ----------
    arms, levels : tuple of str
        The `by` of the correlation and of the variance `function`.
    schedule : tuple
        All the levels of an ordered time, including visits that no subject attended.
    """

    series: tuple[str, ...] = ()
    time: str | None = None
    strata: tuple[str, ...] = ()
    weights: str | None = None
    coords: tuple[str, ...] = ()
    arms: tuple[str, ...] = ()
    function: VarianceFunction | None = None
    covariate: str | None = None
    levels: tuple[str, ...] = ()
    schedule: tuple[Any, ...] = ()

    @property
    def follows_mean(self) -> bool:
        """Whether the residual variance is a function of the fitted mean."""
        return self.function is not None and not self.covariate

    @property
    def covariate_name(self) -> str:
        """The variance function's argument, as messages name it."""
        return repr(self.covariate) if self.covariate else "the fitted mean"


def read_roles(
    table: Table,
    correlation: Correlation | None,
    variance: VarianceFunction | None,
    variance_by: Any,
    weights: Any,
) -> tuple[MixedRoles, dict[str, Any], dict[str, Any]]:
    """Return the roles of the extra inputs, and those to read as columns and as labels."""
    if correlation is not None and not isinstance(correlation, Correlation):
        raise InputError(
            "correlation must be a structure such as hd.AR1(group='g', time='t'), not "
            f"{correlation!r:.60}."
        )
    if variance is not None and not isinstance(variance, VarianceFunction):
        raise InputError(
            f"variance must be a function such as hd.PowerVariance('dose'), not {variance!r:.60}. "
            "For a variance in each level of a column, use variance_by."
        )
    series = label_sources(correlation and correlation.group, "group", table)
    strata = label_sources(variance_by, "variance_by", table)
    time = one_source(correlation and correlation.time, "time")
    prior = one_source(weights, "weights")
    coords = coordinates(correlation.coords) if isinstance(correlation, RangedCorrelation) else {}
    by = correlation.by if isinstance(correlation, VisitCorrelation) else None
    arms = label_sources(by, "by", table)
    covariate = one_source(variance and variance.covariate, "covariate")
    levels = label_sources(variance and variance.by, "level", table)
    roles = MixedRoles(
        series=tuple(series),
        time=next(iter(time), None),
        strata=tuple(strata),
        weights=next(iter(prior), None),
        coords=tuple(coords),
        arms=tuple(arms),
        function=variance,
        covariate=next(iter(covariate), None),
        levels=tuple(levels),
    )
    columns, labels = prior | coords | covariate, series | strata | arms | levels
    if correlation and correlation.clock in ("labels", "unused"):
        return roles, columns, labels | time
    return roles, columns | time, labels


def coordinates(coords: Any) -> dict[str, Any]:
    """Key each coordinate, given as names, as a frame or as a matrix with a row for each row."""
    if coords is None or isinstance(coords, str):
        return one_source(coords, "coords")
    if isinstance(coords, list | tuple) and all(isinstance(name, str) for name in coords):
        if not coords or len(set(coords)) < len(coords):
            raise InputError("coords must name distinct columns, as in ['east', 'north'].")
        return {name: name for name in coords}
    table = Table.from_matrix(coords, "coords")
    arrays = {f"(coords {name})": table.array(name) for name in table.names}
    return {k: pd.Series(v, table.index) if table.labelled else v for k, v in arrays.items()}


def innermost(groupings: list[Grouping]) -> Grouping | None:
    """Return the grouping that lies within all the others, if there is one."""
    finest = max(groupings, key=lambda grouping: grouping.size, default=None)
    return finest if finest and all(is_nested(finest.codes, g.codes) for g in groupings) else None


def keep_places(
    design: Design,
    structure: Correlation | None,
    roles: MixedRoles,
    table: Table,
    sources: dict[str, Any],
) -> MixedRoles:
    """Where times are positions, count them in the whole table and add them to the sample.

    A dropped row, or a scheduled visit that nobody attended, then leaves a gap in its series.
    """
    sample = design.sample
    if structure is None or structure.clock == "unused" or roles.coords:
        return roles
    if roles.time:
        kept = sample.columns.get(roles.time) if structure.clock != "labels" else None
        ordered = isinstance(kept, Factor) and kept.ordered and unpack(kept, roles.time) is kept
        if ordered and isinstance(whole := table.column(sources[roles.time], roles.time), Factor):
            sample.columns[POSITION] = whole[sample.complete]
            return replace(roles, schedule=tuple(whole.levels))
    elif design.n_dropped:
        default = innermost([term.grouping for term in design.random])
        codes = np.zeros(len(table), dtype=np.intp)
        for key in roles.series or (default.parts if default else ()):
            part = table.factor(sources.get(key, key), key)
            codes = pd.factorize(codes * (len(part.levels) + 1) + part.codes + 1)[0]
        count_places(sample, structure, codes, sample.complete)
    return roles


def count_places(
    sample: Sample, structure: Correlation, series: np.ndarray, kept: np.ndarray
) -> None:
    """Add to the sample each `kept` row's position in its `series`, counting dropped rows too."""
    order, _, counts = sort_series(series, None)
    position = np.empty(len(series))
    position[order] = counts
    position, lengths = position[kept], np.bincount(series)[series[kept]]
    if structure.clock != "labels":
        sample.columns[POSITION] = position
    elif lengths.min() == lengths.max():
        visits = Factor(position.astype(np.intp), list(range(1, lengths[0] + 1)))
        sample.labels[POSITION] = visits.compact()
