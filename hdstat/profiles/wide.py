"""From a sheet with a column for each scan to vectors with an entry for each reading."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.labels import match_labels
from hdstat.core.data.leftovers import unnamed
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing


def lengthen(sheet: Any, position: Any, force: Any, level: Any) -> pd.DataFrame:
    """Return the columns deflection, force, position, level and scan, as `from_wide` describes."""
    if isinstance(sheet, np.ndarray):
        sheet = pd.DataFrame(sheet)
    by_name = isinstance(force, Mapping | pd.Series)
    headers = _headers(sheet, number_copies=not by_name)
    table = Table(sheet if headers is None else sheet.set_axis(headers.index, axis=1))
    listed = isinstance(position, list | tuple) and all(isinstance(v, str) for v in position)
    places = [position] if isinstance(position, str) else list(position) if listed else []
    skipped = {*places, *table.unnamed()[0]}
    if isinstance(position, pd.Series):  # it may be one of the sheet's own columns
        skipped.add(str(position.name))
    scans = [name for name in table.names if name not in skipped]
    force, level = (_from_header(given, headers, scans) for given in (force, level))
    if isinstance(force, Mapping | pd.Series):  # it names the scans, and so leaves out the rest
        named = set(map(str, force.keys()))
        scans = [name for name in scans if name in named] or scans
        if len(scans) < len(force):
            odd = [key for key in force.keys() if str(key) not in scans]  # noqa: SIM118
            raise InputError(f"force names {listing(odd)}, which the sheet does not have.")
    forces = _as_forces(_by_scan(force, "force", scans))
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


def _headers(sheet: Any, number_copies: bool) -> pd.DataFrame | None:
    """Return a pandas sheet's header rows as columns, under a name for each scan."""
    if not isinstance(sheet, pd.DataFrame):
        return None
    names = []
    for key in sheet.columns.tolist():
        cells = [c for c in key if not _is_blank(c)] if isinstance(key, tuple) else [key]
        # In a sheet with several header rows, the positions' column may fill only one of them, and
        # an empty column none.
        names.append(str(key) if len(cells) > 1 else str(cells[0]) if cells else "Unnamed: ")
    copy = pd.Series(names).groupby(names).cumcount() * number_copies
    names = [f"{name} #{i + 1}" if i else name for name, i in zip(names, copy, strict=True)]
    return sheet.columns.to_frame(index=False).set_axis(names)


def _is_blank(cell: Any) -> bool:
    return pd.isna(cell) or cell == "" or bool(unnamed([str(cell)]))


def _from_header(given: Any, headers: pd.DataFrame | None, scans: list[str]) -> Any:
    """Return the scans' cells in the header row that `given` names, if it names one."""
    if isinstance(given, pd.Series) and isinstance(given.index, pd.RangeIndex):
        return given if set(map(str, given.index)) <= set(scans) else given.tolist()
    if not isinstance(given, str) or headers is None or given not in headers:
        return given
    saved = headers.loc[scans, given]
    # A merged cell is saved in the first of its columns only.
    cells = pd.Series(accumulate(saved, lambda left, cell: left if _is_blank(cell) else cell))
    try:
        return pd.to_numeric(cells).tolist()
    except (TypeError, ValueError):
        return cells.tolist()


def _as_forces(values: pd.Series) -> pd.Series:
    """Read numbers from text too, as a file's headers always are."""
    forces = pd.to_numeric(values, errors="coerce")
    if odd := values[forces.isna()].tolist():
        raise InputError(
            f"force must be a number for each scan, not {odd[0]!r}. Give the forces as a list, in "
            "the order of the columns."
        )
    return forces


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
        "as a list in the order of the columns, as a dict by their names, or as the name of a "
        "header row."
    )
