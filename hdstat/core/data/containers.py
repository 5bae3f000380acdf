"""Frames and vectors of other libraries, as the pandas arrays that the reader works on."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.errors import InputError


def is_from(value: Any, library: str, *kinds: str) -> bool:
    """Tell whether a value is of one of a library's classes, without importing the library."""
    return type(value).__module__.startswith(library) and (
        not kinds or type(value).__name__ in kinds
    )


def is_frame(value: Any) -> bool:
    """Tell whether a value is a table with named columns."""
    return (
        isinstance(value, pd.DataFrame)
        or is_from(value, "polars", "DataFrame", "LazyFrame")
        or is_from(value, "pyarrow", "Table", "RecordBatch")
    )


def as_frame(data: Any) -> Any:
    """Return a table, or a mapping of columns, as a pandas or a polars DataFrame."""
    if isinstance(data, Mapping):
        try:
            return pd.DataFrame([data] if all(map(pd.api.types.is_scalar, data.values())) else data)
        except ValueError as error:
            raise InputError(f"data cannot be made into a DataFrame: {error}.") from None
    if not is_frame(data):
        raise InputError(
            f"data must be a pandas, polars or Arrow table, not a {type(data).__name__}."
        )
    if is_from(data, "pyarrow"):  # as floats, long ids beside a null would be rounded
        return data.to_pandas(integer_object_nulls=True, date_as_object=False)
    return data.collect() if is_from(data, "polars", "LazyFrame") else data


def as_array(vector: Any) -> Any:
    """Return a pandas or polars Series, or a pandas Index, as a pandas array."""
    if not isinstance(vector, pd.Series | pd.Index):
        return _from_polars(vector)
    values = vector.array
    if isinstance(values.dtype, pd.ArrowDtype) and hasattr(values.dtype.pyarrow_dtype, "ordered"):
        import pyarrow

        return pyarrow.array(values).to_pandas().array  # a dictionary becomes a Categorical
    return values


def _from_polars(series: Any) -> Any:
    kind = type(series.dtype).__name__
    if series.dtype.is_integer() and series.has_nulls():  # floats would round long ids
        return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    if kind in ("Enum", "Categorical"):
        levels = series.dtype.categories.to_list() if kind == "Enum" else None
        return pd.Categorical(series.to_numpy(), levels, ordered=kind == "Enum")
    if kind == "String" and find_spec("pyarrow"):  # Arrow's text is hashed and sorted in bulk
        return series.to_pandas().array
    values = series.to_numpy()
    if kind == "Date":  # pandas has no unit of days
        values = values.astype("datetime64[s]")
    array = pd.Series(values, dtype=values.dtype).array
    zone = getattr(series.dtype, "time_zone", None)
    return array.tz_localize("UTC").tz_convert(zone) if zone else array


def as_matrix(values: Any, name: str) -> np.ndarray:
    """Return a bare array, with NaN where it is masked, or refuse it."""
    if is_from(values, "scipy.sparse"):
        raise InputError(
            f"{name} is a sparse matrix, which this model does not take. Pass {name}.toarray()."
        )
    try:
        return np.ma.filled(values * 1.0, np.nan) if np.ma.is_masked(values) else np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a matrix of numbers: {error}") from None
