"""Access by name to the columns of any frame or matrix that a user passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data import leftovers
from hdstat.core.data.columns import Column, as_predictor, is_numeric, read_column
from hdstat.core.data.containers import as_array, as_frame, as_matrix, is_frame, is_from
from hdstat.core.data.labels import Factor, check_one_spelling, match_labels, read_factor
from hdstat.core.data.times import Clock
from hdstat.core.errors import InputError, listing, suggestion

_MANY_COLUMNS = 6  # above this, one bulk copy beats a look-up for each column


def one_source(value: Any, argument: str) -> dict[str, Any]:
    """Return ``{name: name}`` for a column's name, and ``{"(argument)": value}`` for a vector."""
    if value is None:
        return {}
    return {value if isinstance(value, str) else f"({argument})": value}


def align(index: pd.Index, other: Any, name: str) -> Any:
    """Put the rows of a pandas object in the order of `index`, by label, or refuse."""
    if other.index.equals(index):
        return other
    cause = "their labels repeat"
    if index.is_unique and other.index.is_unique:
        order = other.index.get_indexer(index)
        if (order < 0).any():
            order = match_labels(index.tolist(), other.index.tolist())
        odd = index[order < 0].tolist() + other.index.delete(order[order >= 0]).tolist()
        if not odd and len(other) == len(index):
            return other.iloc[order]
        cause = f"only one of them has {listing(odd, 3)}" if odd else cause
    raise InputError(
        f"The rows of {name} ({len(other):,}) cannot be matched by label to those of the data "
        f"({len(index):,}): {cause}. Give both the same index, or pass {name} as a plain array "
        "to pair the rows by position."
    )


class Table:
    """Uniform, read-only access to the columns of a user's frame.

    Parameters
    ----------
    data : pandas, polars or Arrow table, or dict of columns

    Attributes
    ----------
    names : tuple of str
    index_names : tuple of str
        The named levels of a pandas index. They can be read as columns, but are not in `names`.
    clocks : dict
        The `Clock` of each column of datetimes that has been read, or is to be read by it.
    labelled : bool
        Whether the rows carry labels of the user's, which other pandas objects must match.
    """

    def __init__(self, data: Any) -> None:
        data = as_frame(data)
        self.polars = not isinstance(data, pd.DataFrame)
        self.data, self.labelled = data, not self.polars
        self._keys = data.columns if self.polars else data.columns.tolist()
        self.names = tuple(map(str, self._keys))
        self._where = dict(zip(self.names, range(len(self.names)), strict=True))
        self._repeated: set[str] = set()
        if len(self._where) < len(self.names):
            self._repeated = {name for name, n in Counter(self.names).items() if n > 1}
        self.index: pd.Index = pd.RangeIndex(len(data)) if self.polars else data.index
        levels = (level for level in self.index.names if isinstance(level, str))
        self.index_names = tuple(level for level in levels if level not in self._where)
        self.clocks: dict[str, Clock] = {}
        self._read: dict[str, Column] = {}
        self._matrix: np.ndarray | None = None  # the data, if it came as a wide numeric array

    @classmethod
    def from_matrix(cls, values: Any, name: str, names: Sequence[str] | None = None) -> Table:
        """Wrap a frame, a Series or a bare array, whose columns become `names` or x1, x2, ..."""
        if isinstance(values, pd.Series) or is_from(values, "polars", "Series"):
            values = values.to_frame(values.name or (names[0] if names else "x1"))
        if is_frame(values):
            return cls(values) if names else cls(values).variables(name)
        array = as_matrix(values, name)
        if array.ndim == 1:
            array = array[None, :] if names and len(names) > 1 else array[:, None]
        if array.ndim != 2:
            raise InputError(f"{name} must be a matrix, but its shape is {array.shape}.")
        if names is not None and array.shape[1] != len(names):
            raise InputError(f"{name} must have {len(names)} columns, not {array.shape[1]}.")
        names = names or [f"x{j + 1}" for j in range(array.shape[1])]
        table = cls(pd.DataFrame(array, columns=pd.Index(names, dtype=object), copy=False))
        table.labelled = False
        if array.dtype.kind in "fiu" and len(names) > _MANY_COLUMNS:
            table._matrix = np.broadcast_to(array, array.shape)  # a read-only view
        return table

    def variables(self, argument: str) -> Table:
        """Check a frame that is used whole. Drop unnamed columns that are empty or count rows."""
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
        return name in self._where or name in self.index_names

    def position(self, name: str) -> int:
        """Return a column's position, or refuse a name that is absent or repeated."""
        if name not in self._where:
            raise no_such_column(name, self.names + self.index_names)
        if name in self._repeated:
            raise InputError(f"The data has several columns named {name!r}. Rename or drop one.")
        return self._where[name]

    def array(self, source: Any, name: str = "") -> Any:
        """Return a named column, or a vector of the user's aligned with the rows."""
        if isinstance(source, str):
            if source in self.index_names:
                return as_array(self.index.get_level_values(source))
            return as_array(self.data[self._keys[self.position(source)]])
        if isinstance(source, pd.DataFrame) and source.shape[1] == 1:
            source = source.iloc[:, 0]
        if isinstance(source, pd.Series) and self.labelled:
            return as_array(align(self.index, source, name))
        if np.shape(source) not in ((len(self),), (len(self), 1)):
            raise InputError(
                f"{name} must hold one value for each of the {len(self):,} rows, but its shape "
                f"is {np.shape(source)}."
            )
        if is_from(source, "polars", "Series"):
            return as_array(source)
        if is_from(source, "pyarrow"):
            return source.to_pandas(integer_object_nulls=True).array
        if not isinstance(source, pd.Series):
            source = pd.Series(np.ravel(source) if np.ndim(source) == 2 else source)
        elif not self.labelled:  # the rows take the index of the first labelled vector
            self.index, self.labelled = source.index, True
        return as_array(source)

    def column(self, source: Any, name: str = "") -> Column:
        """Read a named column or a vector as numbers, times or labels, as its values suggest."""
        if not isinstance(source, str):
            return read_column(self.array(source, name), name, self.clocks)
        if source not in self._read:
            self._read[source] = read_column(self.array(source), source, self.clocks)
        return self._read[source]

    def factor(self, source: Any, name: str = "") -> Factor:
        """Read a named column or a vector as groups, whatever its values.

        Levels that no row has are left out. Two spellings of one label are refused.
        """
        values, name = self.array(source, name), source if isinstance(source, str) else name
        factor = read_factor(values)
        factor = factor.compact() if isinstance(values, pd.Categorical) else factor
        if values.dtype.kind == "f" and np.isinf(factor.levels).any():
            raise refuse_infinite(name)
        if values.dtype.kind not in "fiub":
            check_one_spelling(factor.levels, name)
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
        return {*compress(self.names, map(other.__contains__, kinds)), *self.index_names}

    def _typed(self, names: Sequence[str]) -> bool:
        """Tell whether there are many `names`, all of columns with a numeric type."""
        if len(names) <= _MANY_COLUMNS:
            return False
        if self._repeated or not all(map(self._where.__contains__, names)):
            for name in (name for name in names if name not in self.index_names):
                self.position(name)  # refuses the first that is absent or repeated
        return self._not_numeric.isdisjoint(names)

    def numeric(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that hold numbers."""
        if self._typed(names):
            return list(names)
        doubtful = self._not_numeric if len(names) > _MANY_COLUMNS else names
        return [name for name in names if name not in doubtful or is_numeric(self.column(name))]

    def numbers(self, names: Sequence[str]) -> np.ndarray:
        """Return columns as a float matrix, which may be a view. Dates count in days."""
        if self._matrix is not None and tuple(names) == self.names:
            return self._matrix.astype(float, copy=False)
        if self._typed(names):
            if self.polars:
                return self.data[list(names)].to_numpy().astype(float, copy=False)
            if tuple(names) == self.names:  # selecting them all would take longer than the copy
                return self.data.to_numpy(dtype=float, na_value=np.nan)
            where = list(map(self._where.__getitem__, names))
            first, adjacent = where[0], where == list(range(where[0], where[0] + len(where)))
            columns = slice(first, first + len(where)) if adjacent else where
            return self.data.iloc[:, columns].to_numpy(dtype=float, na_value=np.nan)
        matrix = np.empty((len(self), len(names)), order="F")
        for j, name in enumerate(names):
            matrix[:, j] = as_predictor(self.column(name), name)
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
