"""Encode new rows through a fit's own formula, for terms that a scorecard cannot hold."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hdstat.core.data.columns import is_missing, is_numeric
from hdstat.core.data.labels import Factor, read_factor
from hdstat.core.data.table import Table
from hdstat.core.formula.design import Design
from hdstat.core.formula.factors import as_factor
from hdstat.core.formula.variables import Variable
from hdstat.reject.fitting.woe import WoeTerm, with_codes
from hdstat.reject.scorecard.rows import read_numbers


def design_matrix(
    design: Design, woe: Sequence[tuple[WoeTerm, np.ndarray]], rows: Table, names: Sequence[str]
) -> np.ndarray:
    """Return the named columns of the design, with NaN in the rows that it cannot encode."""
    if not names:
        return np.empty((len(rows), 0))
    table, odd = _without_invalid(design, with_codes(rows, [term for term, _ in woe]))
    table.clocks |= design.sample.clocks
    for variable in getattr(design.encoder, "variables", {}).values():
        odd |= _outside_domain(variable, table)
    new = design.encode(table, columns={"rows to score": np.where(odd, np.nan, 0)})
    for term, values in woe:
        column = new.X[:, design.names.index(term.name)]
        column[:] = values[column.astype(np.intp)]
    place = {name: j for j, name in enumerate(design.names)}
    matrix = np.full((len(rows), len(names)), np.nan, order="F")
    for out, name in zip(matrix.T, names, strict=True):
        out[new.sample.complete] = new.X[:, place[name]]
    return matrix


def _without_invalid(design: Design, table: Table) -> tuple[Table, np.ndarray]:
    """Blank the infinite and unreadable values of numeric columns, and mark their rows."""
    fitted, odd, mended = design.sample.columns, np.zeros(len(table), dtype=bool), {}
    declared = design.encoder.factor_sources
    for name in (*design.encoder.plain, *design.encoder.sources):
        numeric = name not in fitted or is_numeric(fitted[name])
        if numeric and name not in design.sample.clocks and name not in declared:
            values = read_numbers(table, [name])[:, 0]
            if (invalid := np.isinf(values)).any():
                mended[name], odd = np.where(invalid, np.nan, values), odd | invalid
    if not mended:
        return table, odd
    if isinstance(table.data, pd.DataFrame):
        return Table(table.data.rename(columns=str).assign(**mended)), odd
    return Table(table.data.with_columns(**mended)), odd


def _outside_domain(variable: Variable, table: Table) -> np.ndarray:
    """Mark the complete rows in which a variable is undefined or has a new level."""
    columns = {name: table.column(name) for name in variable.sources}
    whole = ~np.any([is_missing(column) for column in columns.values()], axis=0)
    odd = np.zeros(len(table), dtype=bool)
    if not whole.any() or (variable.program is None and variable.levels is None):
        return odd
    columns = {name: column[whole] for name, column in columns.items()}
    value = variable.program.run(columns) if variable.program else columns[variable.label]
    if variable.levels is None:
        odd[whole] = ~np.isfinite(np.asarray(value, float).reshape(whole.sum(), -1)).all(axis=1)
    else:
        if not isinstance(value, Factor):
            value = made.factor if (made := as_factor(value)) else read_factor(value)
        odd[whole] = value.positions(variable.levels) < 0
    return odd
