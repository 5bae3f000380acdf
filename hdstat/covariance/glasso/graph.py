"""What a precision matrix says about its graph."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd


def partial_correlations(precision: np.ndarray) -> np.ndarray:
    """Return each pair's correlation given all other variables."""
    unit = 1 / np.sqrt(precision.diagonal())
    values = 0.0 - precision * np.outer(unit, unit)
    np.fill_diagonal(values, 1.0)
    return values


def edge_table(precision: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    """List the pairs with a non-zero precision, from the strongest partial correlation down."""
    i, j = np.nonzero(np.triu(precision, 1))
    strength = -precision[i, j] / np.sqrt(precision[i, i] * precision[j, j])
    labels, order = np.array(names, dtype=object), np.argsort(-np.abs(strength), kind="stable")
    columns = {"first": labels[i], "second": labels[j], "partial_correlation": strength}
    return pd.DataFrame({name: values[order] for name, values in columns.items()})
