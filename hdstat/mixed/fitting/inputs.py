"""Read the arguments that give groups, times, strata and weights, as names or as vectors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.table import Table, one_source
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.design import Design, RandomDesign
from hdstat.core.formula.encoding import plain_encoder


def label_sources(value: Any, argument: str, table: Table) -> dict[str, Any]:
    """Extend `one_source`, so that ``"a:b"`` or a list of names stands for several columns."""
    if isinstance(value, str) and value not in table:
        return {name: name for part in re.split("[:/]", value) for name in [part.strip(" `")]}
    names = isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
    if names and len(value) != len(table):
        return {name: name for name in value}
    return one_source(value, argument)


class RandomArrays:
    """Random terms that are given as arrays, as the `columns` and `labels` of a sample.

    `names` gives each term's columns, when new rows must match those of a fit.
    """

    def __init__(
        self, groups: Any, exog_re: Any, names: Mapping[str, list[str]] | None = None
    ) -> None:
        if groups is None and exog_re is not None:
            raise InputError("exog_re needs groups, to say whose random effects these are.")
        if isinstance(groups, pd.DataFrame | Mapping):
            self.labels = {str(name): values for name, values in groups.items()}
        else:
            name = next(iter(names)) if names else getattr(groups, "name", None) or "group"
            self.labels = {} if groups is None else {str(name): groups}
        if exog_re is not None and not isinstance(exog_re, Mapping):
            exog_re = dict.fromkeys(self.labels, exog_re)
        if not set(exog_re or ()) <= set(self.labels):
            raise InputError(f"The keys of exog_re must be among {listing(list(self.labels))}.")
        self.columns: dict[str, Any] = {}
        self._names: dict[str, list[str]] = {}
        for group, matrix in (exog_re or {}).items():
            wanted = names and names.get(group)
            if wanted is None and not hasattr(matrix, "columns") and not hasattr(matrix, "name"):
                wanted = [
                    f"z{j + 1}" for j in range(np.shape(matrix)[1] if np.ndim(matrix) > 1 else 1)
                ]
            table = Table.from_matrix(matrix, "exog_re", wanted or None)
            self._names[group] = list(wanted or table.names)
            for name in self._names[group]:
                values = table.array(name)
                self.columns[f"{name} | {group}"] = (
                    pd.Series(values, table.index) if table.labelled else values
                )

    def terms(self, design: Design) -> list[RandomDesign]:
        """Return the terms, for a design that was built with these `columns` and `labels`."""
        found = []
        for group in self.labels:
            names = self._names.get(group, [])
            encoder = plain_encoder([f"{name} | {group}" for name in names], intercept=not names)
            found.append(RandomDesign(encoder, names or ["Intercept"], design.grouping([group])))
        return found
