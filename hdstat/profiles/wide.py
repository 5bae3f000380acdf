"""From a sheet with a column for each scan to vectors with an entry for each reading."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.labels import match_labels
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing


def lengthen(sheet: Any, position: Any, force: Any, level: Any) -> pd.DataFrame:
    """Return the columns deflection, force, position, level and scan, as `from_wide` describes."""
    table = Table(sheet)
    listed = isinstance(position, list | tuple) and all(isinstance(v, str) for v in position)
    places = [position] if isinstance(position, str) else list(position) if listed else []
    skipped = {*places, *table.unnamed()[0]}
    scans = [name for name in table.names if name not in skipped]
    if isinstance(force, Mapping | pd.Series):  # it names the scans, and so leaves out the rest
        scans = [name for name in scans if name in set(map(str, force.keys()))] or scans
        if len(scans) < len(force):
            odd = [key for key in force.keys() if str(key) not in scans]  # noqa: SIM118
            raise InputError(f"force names {listing(odd)}, which the sheet does not have.")
    forces = _by_scan(force, "force", scans)
    if len(places) not in (0, 1, len(scans)):
        raise InputError(
            f"position must name one column, or one for each of the {len(scans):,} scans."
        )
    x = table.numbers(places) if places else Table({"x": table.array(position, "position")})
    x = x if isinstance(x, np.ndarray) else x.numbers(["x"])
    values = table.numbers(scans)
    # Neighbouring columns with one force are the scans of one level.
    levels = (
        (forces != forces.shift()).cumsum() if level is None else _by_scan(level, "level", scans)
    )
    each = {"force": forces, "level": levels, "scan": pd.Series(scans)}
    frame = pd.DataFrame(each).iloc[np.repeat(np.arange(len(scans)), len(values))]
    readings = {"deflection": values, "position": np.broadcast_to(x, values.shape)}
    frame = frame.assign(**{name: v.ravel(order="F") for name, v in readings.items()})
    # A short scan leaves blank cells, which are no readings.
    return frame.dropna(subset=list(readings), how="all").reset_index(drop=True)


def _by_scan(values: Any, name: str, scans: list[str]) -> pd.Series:
    if isinstance(values, Mapping | pd.Series):
        values = pd.Series(values)
        at = match_labels(scans, list(map(str, values.index)))
        if (at >= 0).all():
            return values.iloc[at].reset_index(drop=True)
    elif pd.api.types.is_list_like(values) and len(values) == len(scans):
        return pd.Series(list(values))
    raise InputError(
        f"{name} must give one value for each of the {len(scans):,} scans, {listing(scans, 3)}: "
        "as a list in the order of the columns, or as a dict by their names."
    )
