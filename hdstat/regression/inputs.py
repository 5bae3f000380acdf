"""Read the penalised model's sparse matrices, weights, offsets and groups of columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hdstat.core.data.columns import as_numbers
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design, array_design
from hdstat.core.formula.encoding import plain_encoder
from hdstat.regression.roles import find_intercept, term_spans

OFFSET = "(offset)"  # the key of an array model's offset among its columns


def compressed(values: Any, name: str) -> Any:
    """Return a copy of a sparse matrix, by columns, or refuse values that are not finite."""
    if values.ndim != 2 or values.dtype.kind not in "fiub":
        raise InputError(f"{name} must be a matrix of real numbers.")
    X = sparse.csc_array(values, dtype=float, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    if np.isinf(X.data).any():
        raise InputError(f"{name} holds infinite values. Correct them, or drop those rows.")
    return X


def matrix_design(endog: Any, exog: Any, names: Sequence[str] | None, **options: Any) -> Design:
    """Build the design of the array constructor, whose `exog` may be sparse."""
    names = None if names is None else list(map(str, names))
    if names is not None and (len(set(names)), len(names)) != np.shape(exog)[1:] * 2:
        raise InputError("names must hold a different name for each column of exog.")
    if not sparse.issparse(exog):
        exog = exog if names is None else Table.from_matrix(np.asarray(exog), "exog", names)
        return array_design(endog, exog, **options)
    X = compressed(exog, "exog")
    # `array_design` reads one placeholder column, which is NaN in the rows with a missing value.
    gaps = np.zeros(X.shape[0])
    gaps[X.indices[np.isnan(X.data)]] = np.nan
    design = array_design(endog, Table.from_matrix(gaps[:, None], "exog", ["exog"]), **options)
    encoder = plain_encoder(names or [f"x{j + 1}" for j in range(X.shape[1])])
    return replace(design, X=X[design.sample.complete] if design.n_dropped else X, encoder=encoder)


def read_offset(design: Design) -> np.ndarray | None:
    """Return the offset of a formula's terms, or of the array constructor."""
    given = design.sample.columns.get(OFFSET)
    return design.offset if given is None else as_numbers(given, "offset")


def row_weights(design: Design, key: str | None) -> np.ndarray | None:
    """Return the user's weights, which may be zero, times any numbers of trials."""
    if key is None:
        return design.trials
    weights = as_numbers(design.sample.columns[key], key)
    if weights.min() < 0 or not weights.any():
        raise InputError(
            f"The weights {key!r} must be positive or zero, and not all zero, but the smallest is "
            f"{weights.min():g}."
        )
    return weights if design.trials is None else weights * design.trials


def some_rows(design: Design, keep: np.ndarray) -> Design:
    """Return the design of some rows, as if the others were incomplete."""
    sample, X = design.sample, design.X[keep]
    complete = sample.complete.copy()
    complete[sample.complete] = keep
    columns = {name: column[keep] for name, column in sample.columns.items()}
    labels = {name: factor[keep].compact() for name, factor in sample.labels.items()}
    sample = replace(sample, complete=complete, columns=columns, labels=labels)
    X = X if sparse.issparse(X) else np.asfortranarray(X)
    return replace(design, X=X, y=design.y[keep], sample=sample)


def _by_column(design: Design, given: Any, argument: str, default: np.ndarray) -> np.ndarray:
    """Spread values over the columns: by name, or in order with or without the intercept."""
    values, p = default.astype(object), len(design.names)
    if isinstance(given, pd.Series) and pd.api.types.is_integer_dtype(given.index):
        given = given.to_numpy()
    if isinstance(given, Mapping | pd.Series):
        spans = term_spans(design, given.keys(), argument)
        for span, (_, value) in zip(spans, given.items(), strict=True):
            values[span] = value
        return values
    if np.shape(given) == (p,):
        return np.array(given, dtype=object)
    intercept = find_intercept(design.X)
    if intercept is None or np.shape(given) != (p - 1,):
        raise InputError(
            f"{argument} must hold a value for each of the {p - (intercept is not None):,} columns "
            "of the design, in the order of exog_names, or be a dict from terms to values."
        )
    values[np.arange(p) != intercept] = list(given)
    return values


def read_penalty_weights(design: Design, given: Any) -> np.ndarray:
    """Return each column's multiple of alpha."""
    ones = np.ones(len(design.names))
    if given is None:
        return ones
    values = _by_column(design, given, "penalty_weights", ones)
    factors = pd.to_numeric(values, errors="coerce").astype(float)
    if (intercept := find_intercept(design.X)) is not None:
        factors[intercept] = 1.0
    if not (factors >= 0).all():
        name = design.names[int(np.argmin(factors >= 0))]
        raise InputError(
            f"penalty_weights must be numbers from 0 to infinity, but that of {name!r} is not."
        )
    return factors


def read_column_groups(design: Design, given: Any) -> np.ndarray | None:
    """Return a group number for each column. Columns with one number are selected together."""
    if given is None:
        return None
    own = np.arange(len(design.names))
    if isinstance(given, str):
        if given != "terms":
            raise InputError(f"column_groups must be 'terms', a dict or a vector, not {given!r}.")
        for span in design.encoder.term_columns.values():
            own[span] = span.start
        return own
    codes = pd.factorize(_by_column(design, given, "column_groups", np.full(len(own), None)))[0]
    return np.where(codes < 0, len(own) + own, codes)
