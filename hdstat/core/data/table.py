"""Read the columns that a model uses from a pandas or polars frame, and keep complete rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data import leftovers
from hdstat.core.data.columns import (
    Column,
    Factor,
    as_numbers,
    is_numeric,
    read_column,
    read_factor,
)
from hdstat.core.errors import InputError, listing, suggestion

_MANY_COLUMNS = 6  # above this, one bulk copy beats a look-up for each column


def _is_polars(value: Any, kind: str) -> bool:
    return type(value).__name__ == kind and type(value).__module__.startswith("polars")


def _from_polars(series: Any) -> Any:
    values, kind = series.to_numpy(), type(series.dtype).__name__
    if kind == "Date":  # pandas has no unit of days
        values = values.astype("datetime64[s]")
    if kind == "Enum":
        return pd.Categorical(values, series.dtype.categories.to_list())
    if kind == "Categorical":
        return pd.Categorical(values)
    if series.dtype.is_integer() and series.has_nulls():  # floats would round long ids
        return pd.array(series.to_list(), dtype="Int64")
    return pd.Series(values, dtype=values.dtype).array


def one_source(value: Any, argument: str) -> dict[str, Any]:
    """Key a column name by itself, and a vector by its argument, in brackets to avoid a clash."""
    if value is None:
        return {}
    return {value if isinstance(value, str) else f"({argument})": value}


def align(index: pd.Index, other: Any, name: str) -> Any:
    """Put the rows of a pandas object in the order of `index`, by label, or refuse."""
    if other.index.equals(index):
        return other
    if index.is_unique and other.index.is_unique and len(other) == len(index):
        order = other.index.get_indexer(index)
        if (order >= 0).all():
            return other.iloc[order]
    odd = index.symmetric_difference(other.index, sort=False).tolist()
    cause = f"only one of them has {listing(odd, 3)}" if odd else "their labels repeat"
    raise InputError(
        f"The rows of {name} ({len(other):,}) cannot be matched by label to those of the data "
        f"({len(index):,}): {cause}. Give both the same index, or pass {name} as a plain array "
        "to pair the rows by position."
    )


class Table:
    """Uniform, read-only access to the columns of a user's frame.

    Parameters
    ----------
    data : pandas.DataFrame, polars.DataFrame or dict of columns

    Attributes
    ----------
    names : tuple of str
    labelled : bool
        Whether the rows carry labels of the user's, which other pandas objects must match.
    """

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            try:
                data = pd.DataFrame([data] if all(map(np.isscalar, data.values())) else data)
            except ValueError as error:
                raise InputError(f"data cannot be made into a DataFrame: {error}.") from None
        self.polars = _is_polars(data, "DataFrame")
        if not (self.polars or isinstance(data, pd.DataFrame)):
            raise InputError(
                f"data must be a pandas or polars DataFrame, not a {type(data).__name__}."
            )
        self.data, self.labelled = data, not self.polars
        self._keys = data.columns if self.polars else data.columns.tolist()
        self.names = tuple(map(str, self._keys))
        self._where = dict(zip(self.names, range(len(self.names)), strict=True))
        self._repeated: set[str] = set()
        if len(self._where) < len(self.names):
            self._repeated = {name for name, n in Counter(self.names).items() if n > 1}
        self.index: pd.Index = pd.RangeIndex(len(data)) if self.polars else data.index
        self._read: dict[str, Column] = {}
        self._matrix: np.ndarray | None = None  # the data, if it came as a wide numeric array

    @classmethod
    def from_matrix(cls, values: Any, name: str, names: Sequence[str] | None = None) -> Table:
        """Wrap a frame, a Series or a bare array, whose columns become `names` or x1, x2, ..."""
        if isinstance(values, pd.Series) or _is_polars(values, "Series"):
            values = values.to_frame(values.name or (names[0] if names else "x1"))
        if isinstance(values, pd.DataFrame) or _is_polars(values, "DataFrame"):
            return cls(values) if names else cls(values).variables(name)
        try:
            array = np.ma.filled(values, np.nan) if np.ma.is_masked(values) else np.asarray(values)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} is not a matrix of numbers: {error}") from None
        if array.ndim == 1:
            array = array[None, :] if names and len(names) > 1 else array[:, None]
        if array.ndim != 2:
            raise InputError(f"{name} must be a dense matrix, but its shape is {array.shape}.")
        if names is not None and array.shape[1] != len(names):
            raise InputError(f"{name} must have {len(names)} columns, not {array.shape[1]}.")
        names = names or [f"x{j + 1}" for j in range(array.shape[1])]
        table = cls(pd.DataFrame(array, columns=pd.Index(names, dtype=object), copy=False))
        table.labelled = False
        if array.dtype.kind in "fiu" and len(names) > _MANY_COLUMNS:
            table._matrix = np.broadcast_to(array, array.shape)  # a read-only view
        return table

    def variables(self, argument: str) -> Table:
        """Check a frame whose every column will be used, and leave out its fillers."""
        hint = leftovers.misread(self.names)
        if len(self.names) == 1:  # pandas puts the fields that have no header in the index
            split, text = self.index.nlevels > 1, not self.numeric(self.names)
            title = leftovers.title_row(self.names[0]) if split and text else ""
            hint = (hint or title) if split or text else ""
        if hint:
            raise InputError(f"{argument} does not look like a table of variables. {hint}")
        fillers, others = self.unnamed()
        if others:
            raise leftovers.refuse_unnamed(others[0])
        kept = (key for key in self._keys if key not in fillers)
        return Table(self.data[list(kept)]) if fillers else self

    def unnamed(self) -> tuple[list[str], list[str]]:
        """Return the columns without a header: those that are empty or count rows, and the rest."""
        names = leftovers.unnamed(self.names, self.polars)
        fillers = [name for name in names if leftovers.is_filler(self.column(name))]
        return fillers, [name for name in names if name not in fillers]

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self._where

    def position(self, name: str) -> int:
        """Return a column's position, or refuse a name that is absent or repeated."""
        if name not in self._where:
            raise no_such_column(name, self.names)
        if name in self._repeated:
            raise InputError(f"The data has several columns named {name!r}. Rename or drop one.")
        return self._where[name]

    def array(self, source: Any, name: str = "") -> Any:
        """Return a named column, or a vector of the user's aligned with the rows."""
        if isinstance(source, str):
            series = self.data[self._keys[self.position(source)]]
            return _from_polars(series) if self.polars else series.array
        if isinstance(source, pd.DataFrame) and source.shape[1] == 1:
            source = source.iloc[:, 0]
        if isinstance(source, pd.Series) and self.labelled:
            return align(self.index, source, name).array
        if np.shape(source) not in ((len(self),), (len(self), 1)):
            raise InputError(
                f"{name} must hold one value for each of the {len(self):,} rows, but its shape "
                f"is {np.shape(source)}."
            )
        if _is_polars(source, "Series"):
            return _from_polars(source)
        if not isinstance(source, pd.Series):
            source = pd.Series(np.ravel(source) if np.ndim(source) == 2 else source)
        elif not self.labelled:  # the first labelled vector lends its labels to the rows
            self.index, self.labelled = source.index, True
        return source.array

    def column(self, source: Any, name: str = "") -> Column:
        """Read a named column or a vector as numbers, times or labels, as its values suggest."""
        if not isinstance(source, str):
            return read_column(self.array(source, name), name)
        if source not in self._read:
            self._read[source] = read_column(self.array(source), source)
        return self._read[source]

    def factor(self, source: Any, name: str = "") -> Factor:
        """Read a named column or a vector as labels, whatever its values."""
        values = self.array(source, name)
        factor = read_factor(values)
        if values.dtype.kind == "f" and np.isinf(factor.levels).any():
            raise refuse_infinite(source if isinstance(source, str) else name)
        return factor

    @cached_property
    def _not_numeric(self) -> set[str]:
        """The columns whose type is not one of numbers, though their objects may be."""
        if self.polars:  # its classes hash faster than their instances
            kinds: list[Any] = list(map(type, self.data.dtypes))
            other = {kind for kind in set(kinds) if not kind.is_numeric()}
        else:
            kinds = [dtype.kind for dtype in self.data.dtypes.tolist()]
            other = set(kinds) - set("fiu")
        return set(compress(self.names, map(other.__contains__, kinds)))

    def _typed(self, names: Sequence[str]) -> bool:
        """Tell whether there are many `names`, all of columns with a numeric type."""
        if len(names) <= _MANY_COLUMNS:
            return False
        if self._repeated or not all(map(self._where.__contains__, names)):
            for name in names:
                self.position(name)  # refuses the first that is absent or repeated
        return self._not_numeric.isdisjoint(names)

    def numeric(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that hold numbers."""
        if self._typed(names):
            return list(names)
        doubtful = self._not_numeric if len(names) > _MANY_COLUMNS else names
        return [name for name in names if name not in doubtful or is_numeric(self.column(name))]

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Return columns as one float matrix, with NaN where missing. It may be a view."""
        if self._matrix is not None and tuple(names) == self.names:
            return self._matrix.astype(float, copy=False)
        if self._typed(names):
            if self.polars:
                return self.data[list(names)].to_numpy().astype(float, copy=False)
            where = list(map(self._where.__getitem__, names))
            first, adjacent = where[0], where == list(range(where[0], where[0] + len(where)))
            columns = slice(first, first + len(where)) if adjacent else where
            return self.data.iloc[:, columns].to_numpy(dtype=float, na_value=np.nan)
        matrix = np.empty((len(self), len(names)), order="F")
        for j, name in enumerate(names):
            matrix[:, j] = as_numbers(self.column(name), name)
            del self._read[name]  # the matrix is the copy to keep
        return matrix


def no_such_column(name: str, names: Sequence[str]) -> InputError:
    """Build the refusal of a column name that the data lacks."""
    hint = suggestion(name, names)
    if len(names) == 1 and not hint.startswith("Did you"):
        hint = leftovers.title_row(names[0])
    hint = leftovers.misread(names) or hint
    return InputError(f"The data has no column {name!r}. {hint}")


def refuse_infinite(name: str) -> InputError:
    """Build the refusal of a column with infinite values."""
    return InputError(
        f"Column {name!r} holds infinite values. Correct them, or set them to NaN to drop "
        "those rows."
    )
