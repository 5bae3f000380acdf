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


def edge_table(
    precision: np.ndarray, names: Sequence[str], pairs: np.ndarray | None = None, **more: np.ndarray
) -> pd.DataFrame:
    """List the pairs with a non-zero precision, from the strongest partial correlation down.

    A matrix of `pairs` can mark others to list, and `more` matrices become further columns.
    """
    i, j = np.nonzero(np.triu(precision if pairs is None else pairs, 1))
    strength = 0.0 - precision[i, j] / np.sqrt(precision[i, i] * precision[j, j])
    labels, order = np.array(names, dtype=object), np.argsort(-np.abs(strength), kind="stable")
    columns = {"first": labels[i], "second": labels[j], "partial_correlation": strength}
    columns |= {name: matrix[i, j] for name, matrix in more.items()}
    return pd.DataFrame({name: values[order] for name, values in columns.items()})
