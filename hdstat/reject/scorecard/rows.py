"""Read the rows to be scored. An invalid value leaves only its own row unscored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.columns import as_numbers, read_column
from hdstat.core.data.labels import Factor, LabelIndex
from hdstat.core.data.table import Table, no_such_column
from hdstat.core.errors import InputError

# With fewer rows than this, a wrong column cannot be told from a few invalid values.
FEW_ROWS = 10

_PLAIN_NUMBERS = {float, int, bool, np.float64, np.int64, np.bool_, type(None)}
_ONE = pd.RangeIndex(1)


class OneRow:
    """A single row, which is read without building a frame."""

    def __init__(self, values: Mapping[Any, Any], index: pd.Index) -> None:
        self.values, self.index = {str(name): value for name, value in values.items()}, index

    def __len__(self) -> int:
        return 1

    def get(self, name: str) -> Any:
        """Return a column's value."""
        if name not in self.values:
            raise no_such_column(name, list(self.values))
        return self.values[name]

    def array(self, name: str) -> np.ndarray:
        """Return a column as it came."""
        value = self.get(name)
        return np.fromiter([value], dtype=np.float32 if type(value) is np.float32 else object)


def read_rows(new: Any) -> Table | OneRow:
    """Wrap a frame, or a dict or Series that is one row."""
    if isinstance(new, pd.Series):
        return OneRow(dict(zip(new.index, new.array, strict=True)), pd.Index([new.name]))
    if isinstance(new, pd.DataFrame) and len(new) == 1 and _survives_as_objects(new):
        values = new.to_numpy(dtype=object)[0]
        return OneRow(dict(zip(new.columns.tolist(), values, strict=True)), new.index)
    if isinstance(new, Mapping) and all(map(pd.api.types.is_scalar, new.values())):
        return OneRow(new, _ONE)
    return new if isinstance(new, Table) else Table(new)


def _survives_as_objects(frame: pd.DataFrame) -> bool:
    """Tell whether a row loses nothing as Python objects: it has no named index or float32."""
    narrow = any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in frame.dtypes.tolist())
    return frame.columns.is_unique and not any(frame.index.names) and not narrow


def read_numbers(rows: Table | OneRow, names: Sequence[str], written: bool = True) -> np.ndarray:
    """Return columns as a new matrix, with NaN if missing and infinity for non-numeric text.

    With `written`, a float32 is read as the decimal that it prints as, so that 0.3 stays 0.3.
    """
    if isinstance(rows, OneRow):
        values = list(map(rows.get, names))
        if set(map(type, values)) <= _PLAIN_NUMBERS:
            return np.array([values], dtype=float)
    matrix = np.empty((len(rows), len(names)), order="F")
    for j, name in enumerate(names):
        matrix[:, j] = _numbers(rows.array(name), name, written)
    return matrix


def _numbers(values: Any, name: str, written: bool) -> np.ndarray:
    if values.dtype.kind in "fiu" and not (written and values.dtype.itemsize < 8):
        plain = isinstance(values, np.ndarray | pd.arrays.NumpyExtensionArray)
        return np.asarray(values) if plain else values.to_numpy(dtype=float, na_value=np.nan)
    column = read_column(
        pd.array(values, values.dtype) if type(values) is np.ndarray else values, name
    )
    if not isinstance(column, Factor) or column.is_boolean:
        return as_numbers(column, name)
    # One stray word makes text of a whole column, whose other values are still numbers.
    parsed = np.array([*map(_parse, column.levels), np.nan])
    present = column.codes[column.codes >= 0]
    if len(present) >= FEW_ROWS and np.isinf(parsed[present]).mean() > 0.5:
        # Most values are not numbers, so this call raises an error that names the column.
        as_numbers(column, name)
    return parsed[column.codes]


def _parse(label: Any) -> float:
    try:
        return np.inf if "_" in str(label) else float(label)
    except (TypeError, ValueError):
        return np.inf


def exact_positions(values: Any, levels: LabelIndex, name: str) -> np.ndarray:
    """Match labels as format version 1 does: by equality, but for the spaces around text.

    A missing label gets the number of levels, and an unseen one the number after it.
    """
    codes, distinct = pd.factorize(values) if isinstance(values, np.ndarray) else values.factorize()
    labels = [v.item() if isinstance(v, np.generic) else v for v in distinct.tolist()]
    labels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in labels]
    if distinct.dtype.kind == "f" and any(2**53 <= abs(v) < np.inf for v in labels):
        raise InputError(f"The labels of {name!r} are too long for numbers. Read them as text.")
    if any(isinstance(label, str) for label in labels):
        declared = isinstance(values, pd.Categorical)
        labels = [v if declared and not isinstance(v, str) else str(v).strip() for v in labels]
    where = {level: i for i, level in enumerate(levels)} | {"": len(levels)}
    found = [where.get(label, len(levels) + 1) for label in labels]
    unseen = levels and found and min(found) > len(levels)
    if unseen and isinstance(levels[0], str) != isinstance(labels[0], str):
        raise InputError(
            f"Column {name!r} has labels such as {labels[0]!r}, but the model was fitted to "
            f"labels such as {levels[0]!r}. Convert it to the same type."
        )
    return np.array([*found, len(levels)], dtype=np.intp)[codes]
