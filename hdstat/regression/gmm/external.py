"""Read FGMM's external instruments, and pair each with its column."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.columns import as_numbers
from hdstat.core.data.containers import is_frame
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing, suggestion
from hdstat.core.formula.design import Design
from hdstat.regression.roles import ColumnRoles


class ExternalInstruments:
    """The `instruments` argument, as further columns of a design's sample.

    Attributes
    ----------
    sources : dict
        What to read, in order: a name in the data, or a vector.
    in_data : list of str
        The data's columns that serve as instruments only.
    """

    def __init__(self, instruments: Any, data: Table | None) -> None:
        self._by_name = isinstance(instruments, Mapping)
        self._labels: list[str] = []
        values: list[Any] = []
        if self._by_name:
            self._labels, values = list(map(str, instruments)), list(instruments.values())
        elif isinstance(instruments, str):
            values = [instruments]
        elif isinstance(instruments, list | tuple | pd.Index) and np.ndim(instruments) == 1:
            named = all(isinstance(item, str) for item in instruments)
            values = list(instruments) if named else [instruments]
        elif instruments is not None:
            table = Table.from_matrix(instruments, "instruments")
            framed = is_frame(instruments) or isinstance(instruments, pd.Series)
            self._labels = list(table.names) if framed else []
            values = [
                pd.Series(table.array(name), table.index) if table.labelled else table.array(name)
                for name in table.names
            ]
        labels = self._labels or range(1, len(values) + 1)
        self._keys = [
            value if isinstance(value, str) else f"instruments[{label}]"
            for label, value in zip(labels, values, strict=True)
        ]
        self.sources = dict(zip(self._keys, values, strict=True))
        own = {label for label, key in zip(labels, self._keys, strict=True) if label == key}
        self.in_data = [v for v in values if isinstance(v, str) and v not in own]
        if data is None and self.in_data:
            raise InputError("With arrays, instruments must be vectors or a matrix, not names.")

    def _targets(self, design: Design, roles: ColumnRoles) -> list[int]:
        """Return the column of the design that each instrument belongs to."""
        where = {name: j for j, name in enumerate(design.names)}
        unknown = [label for label in self._labels if label not in where]
        if self._labels and not unknown:
            return [where[label] for label in self._labels]
        if self._by_name or len(unknown) < len(self._labels):
            raise InputError(
                f"instruments names {unknown[0]!r}, which is no column of the model. "
                f"{suggestion(unknown[0], where)}"
            )
        slopes = [j for j in where.values() if j != roles.intercept]
        for targets in (slopes, list(where.values())):
            if len(targets) == len(self._keys):
                return targets
        raise InputError(
            f"There are {len(self._keys):,} instruments for {len(slopes):,} columns. Give one for "
            "each column, in order, or a dict such as {'price': 'tax'}."
        )

    def matrix(self, design: Design, roles: ColumnRoles) -> np.ndarray | None:
        """Return an instrument for each usable column, or None if all are their own."""
        if not self._keys:
            return None
        W = design.X.copy(order="F")
        for j, key in zip(self._targets(design, roles), self._keys, strict=True):
            W[:, j] = as_numbers(design.sample.columns[key], key)
        if np.array_equal(W, design.X):
            if len(self._keys) >= len(design.names) - roles.centred:
                return None  # Every column is its own instrument, as by default.
            raise InputError(
                f"The instruments {listing(self._labels or self._keys)} are columns of the model "
                "themselves. Pair them by name, as in {'price': 'tax'}, so that '.' omits them."
            )
        W = W[:, roles.usable]
        if (flat := np.ptp(W, axis=0) == 0).any():
            names = [design.names[j] for j in roles.usable[flat]]
            raise InputError(
                f"The instrument of {listing(names)} is constant. Give one that varies."
            )
        return W
