"""From a design and the columns that play each role to the scans."""

from __future__ import annotations

from typing import Any

from hdstat.core.data.columns import as_numbers
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design
from hdstat.profiles.scans import Names, Scans, arrange

MOST_LEVELS = 200


def read_scans(
    design: Design, table: Table, roles: tuple[Any, Any, Any], order: Any, despike: bool
) -> tuple[Scans, Names]:
    """Arrange a design's rows as scans. `roles` are the position, the level and the replicate."""
    column = force_column(design)
    names = Names(
        design.response,
        design.names[column],
        *map(_name, roles, ("position", "level", "replicate")),
    )
    sample, inputs = design.sample, role_inputs(*roles)
    position = as_numbers(sample.columns[next(iter(inputs["columns"]))], names.position)
    # Keep the labels of dropped rows too, so that lost levels and profiles can be reported.
    level, replicate = (
        table.factor(source, key) if design.n_dropped else sample.labels[key]
        for key, source in inputs["labels"].items()
    )
    force = design.X[:, column]
    scans = arrange(
        design.y, force, position, level, replicate, sample.complete, order, names, despike
    )
    if len(scans.levels) > MOST_LEVELS:
        raise InputError(
            f"{names.level!r} has {len(scans.levels):,} levels; the limit is {MOST_LEVELS}. "
            "A level is one setting of the force: merge equal ones, or fit the run in parts."
        )
    return scans, names


def role_inputs(position: Any, level: Any, replicate: Any) -> dict[str, Any]:
    """Key a column by its name, and a vector by its role, in brackets to avoid a clash."""
    roles = {"(position)": position, "(level)": level, "(replicate)": replicate}
    for role, source in roles.items():
        if source is None:
            raise InputError(f"{role[1:-1]} must be a column's name or a vector, not None.")
    keyed = [
        (source if isinstance(source, str) else role, source) for role, source in roles.items()
    ]
    if len(dict(keyed)) < 3:
        raise InputError("position, level and replicate must be three different columns.")
    return {"columns": dict(keyed[:1]), "labels": dict(keyed[1:])}


def _name(source: Any, role: str) -> str:
    return source if isinstance(source, str) else str(getattr(source, "name", None) or role)


def force_column(design: Design) -> int:
    """Find the one term. A formula's intercept is part of the initial bending."""
    terms = [name for name in design.names if name != "Intercept"]
    for name in design.encoder.factor_sources:
        as_numbers(design.sample.columns[name], name)
    if len(terms) != 1:
        raise InputError(
            "A profile model has one numeric term, the force, as in 'deflection ~ force'; this "
            f"has {listing(terms) or 'none'}. Positions enter through position= and shape=."
        )
    return design.names.index(terms[0])
