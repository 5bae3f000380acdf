"""Designs that keep the `groups` of rows that cross-validation must not split."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hdstat.core.data.table import Table
from hdstat.core.formula.design import Design, Response, array_design, formula_design


def grouped_formula(
    formula: Any, data: Any, namespace: Mapping[str, Any], response: Response, groups: Any
) -> Design:
    """Build a formula's design. `groups` is a vector, or a column that ``.`` leaves out."""
    named = [groups] if isinstance(groups, str) else []
    labels = {} if groups is None else {groups if named else "groups": groups}
    return formula_design(formula, data, namespace, response=response, labels=labels, exclude=named)


def grouped_arrays(endog: Any, exog: Any, response: Response, groups: Any) -> Design:
    """Build a design from arrays. `groups` is a vector, or a column to take out of `exog`."""
    labels = {} if groups is None else {"groups": groups}
    if isinstance(groups, str):
        table = exog if isinstance(exog, Table) else Table.from_matrix(exog, "exog")
        labels = {groups: table.array(groups)}
        exog = table.data[[key for key in table.data.columns if str(key) != groups]]
    return array_design(endog, exog, response=response, labels=labels)


def model_groups(design: Design, groups: Any) -> Any:
    """Return the `groups` that ``fit`` was given, or else the key of the design's own."""
    return next(iter(design.sample.labels), None) if groups is None else groups
