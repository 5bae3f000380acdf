"""A model's design on other rows: fewer of them, or copies of whole groups."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hdstat.core.data.labels import Factor, Grouping
from hdstat.core.formula.design import Design
from hdstat.core.formula.encoding import plain_encoder
from hdstat.core.formula.variables import Variable
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.fitting.roles import POSITION, count_places

_COPY = "(copy)"


def with_gaps(layout: Layout, y: np.ndarray, name: str) -> Layout:
    """Lay out the rows in which `y` has a value. The others leave gaps in their series."""
    rows, structure, roles = ~np.isnan(y), layout.structure, layout.roles
    design = take_rows(replace(layout.design, y=y, response=name), rows)
    counted = POSITION in design.sample.columns or POSITION in design.sample.labels
    if structure and structure.clock != "unused" and not (roles.time or roles.coords or counted):
        series = layout.series_grouping
        count_places(design.sample, structure, series.codes if series else 0 * rows, rows)
    return Layout(design, structure, roles)


def with_copies(layout: Layout, rows: np.ndarray, copy: np.ndarray, y: np.ndarray) -> Layout:
    """Lay out `rows`, which may repeat. Each numbered `copy` has groups and series of its own."""
    design, roles = replace(take_rows(layout.design, rows, copy), y=y), layout.roles
    roles = replace(roles, series=(*roles.series, _COPY)) if roles.series else roles
    return Layout(design, layout.structure, roles)


def take_rows(design: Design, rows: np.ndarray, copy: np.ndarray | None = None) -> Design:
    """Take rows, by mask or position. Transforms such as splines keep their original knots.

    If each row has the number of a `copy`, every copy gets groups of its own.
    """
    sample, index = design.sample, design.index[rows]
    complete = np.ones(len(index), dtype=bool)
    apart = {} if copy is None else {_COPY: Factor(copy, list(range(copy.max() + 1)))}
    columns = {name: column[rows] for name, column in sample.columns.items()}
    labels = {name: factor[rows].compact() for name, factor in sample.labels.items()} | apart
    random = []
    for t, term in enumerate(design.random):
        Z = term.encoder.fitted_matrix(sample)[rows]
        keys = [f"(random {t} {name})" for name in term.names]
        columns |= zip(keys, Z.T, strict=True)
        grouping = Grouping({name: labels[name] for name in (*term.grouping.parts, *apart)})
        random.append(replace(term, encoder=plain_encoder(keys), grouping=grouping))
    return replace(
        design,
        y=design.y[rows],
        X=np.asfortranarray(design.X[rows]),
        sample=replace(sample, complete=complete, columns=columns, labels=labels),
        source_index=index,
        random=random,
        offsets=[Variable(offset.label, offset.value[rows]) for offset in design.offsets],
    )
