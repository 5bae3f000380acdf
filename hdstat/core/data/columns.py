"""One column of user data, read as numbers, times or labels."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hdstat.core.errors import InputError, listing

_NORMALIZE = ".str.normalize('NFKC') or .replace()"
_NUMBER_LIKE = re.compile(
    r"[<>]?[-+−(]?[$€£]?\s*(\d[\d.,'\s]*|[.,]\d+)([eE][-+]?\d+)?\s*[%€)]?", re.UNICODE
)


@dataclass(frozen=True)
class Factor:
    """Labels, held as positions in a list of levels.

    Attributes
    ----------
    codes : ndarray of int
        Each row's position in `levels`, or -1 where it is missing.
    levels : list
        Sorted, unless the data declared an order.
    text : list
        The distinct values as they arrived, if they arrived as undeclared text.
    ordered : bool
        Whether the data declared the levels to be ordered.
    """

    codes: np.ndarray
    levels: list[Any]
    text: Sequence[Any] = ()
    ordered: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray) -> Factor:
        return Factor(self.codes[rows], self.levels, self.text, self.ordered)

    @property
    def is_boolean(self) -> bool:
        """Whether the levels are False and True."""
        return bool(self.levels) and all(isinstance(level, bool) for level in self.levels[:3])

    def compact(self) -> Factor:
        """Drop the levels that no row has. No row may be missing."""
        seen = np.bincount(self.codes, minlength=len(self.levels)) > 0
        if seen.all():
            return self
        levels = [self.levels[i] for i in np.flatnonzero(seen)]
        return Factor((np.cumsum(seen) - 1)[self.codes], levels, self.text, self.ordered)

    def positions(self, levels: Sequence[Any]) -> np.ndarray:
        """Return each row's position in other `levels`, or -1 if it is not among them."""
        where = {level: i for i, level in enumerate(levels)}
        return np.array([*(where.get(level, -1) for level in self.levels), -1])[self.codes]

    def to_pandas(self) -> pd.Categorical:
        """Return the same labels as a pandas Categorical."""
        return pd.Categorical.from_codes(self.codes, pd.Index(self.levels, dtype=object))


Column: TypeAlias = "np.ndarray | Factor"


def read_factor(values: Any) -> Factor:
    """Read any pandas or numpy array as labels. Spaces around text do not count."""
    if type(values) is pd.arrays.NumpyExtensionArray:
        values = np.asarray(values)
    if isinstance(values, np.ndarray) and values.dtype.kind == "i" and len(values):
        low = int(values.min())
        if int(values.max()) - low < 2**62:  # whole numbers need neither hashing nor tidying
            codes, distinct = dense_codes(np.subtract(values, low, dtype=np.int64))
            return Factor(codes, (distinct + low).tolist())
    declared = isinstance(values, pd.Categorical)
    if declared:
        codes, uniques = values.codes.astype(np.intp), values.categories
    else:
        try:  # for many labels pandas sorts faster than the sort below, which then has no work
            codes, uniques = pd.factorize(
                values, sort=len(values) > 5000 and values.dtype != object
            )
        except TypeError as error:
            raise InputError(f"Labels must be single numbers or strings ({error}).") from None
    found = list(pd.Index(uniques)) if uniques.dtype.kind in "Mm" else uniques.tolist()
    kinds = set(map(type, found))
    tidy = found if kinds == {int} else list(map(str.strip if kinds == {str} else _plain, found))
    text = not declared and any(issubclass(kind, str) for kind in kinds)
    if text and len(kinds) > 1:  # joined files bring 308 and "308" for one label
        tidy = list(map(str, tidy))
    if uniques.dtype.kind == "f" and any(2**53 <= abs(value) < np.inf for value in found):
        raise InputError(
            f"Labels such as {max(found, key=abs):.0f} are too long to stay distinct as numbers. "
            "Read them as text."
        )
    levels = tidy.copy()
    if tidy != found or "" in tidy:
        levels = [level for level in dict.fromkeys(tidy) if level != ""]
    if not declared:
        try:
            levels.sort()
        except TypeError:
            levels.sort(key=str)
    if levels != tidy:
        codes = Factor(codes, tidy).positions(levels)
    return Factor(codes, levels, found if text else (), declared and values.ordered)


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str):
        return value.strip()
    # A missing value turns an integer column into floats; its labels should not change.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def read_column(values: Any, name: str) -> Column:
    """Read a pandas array as floats, datetimes, durations or a Factor, in a copy."""
    kind = values.dtype.kind
    if kind in "fiu":
        if isinstance(values, pd.arrays.NumpyExtensionArray):
            return np.array(values, dtype=float)
        return values.to_numpy(dtype=float, na_value=np.nan, copy=True)
    if kind == "M":
        stamps = pd.DatetimeIndex(values)
        local = stamps.tz_localize(None)
        # Dates stay whole days apart when the clocks change.
        dates = stamps.tz is None or local.equals(local.normalize())
        return (local if dates else stamps.tz_convert(None)).to_numpy(copy=True)
    if kind == "m":
        return pd.to_timedelta(values).to_numpy(copy=True)
    if kind == "c":
        raise InputError(f"Column {name!r} holds complex numbers. Use its real part or modulus.")
    factor = read_factor(values)
    if isinstance(values, pd.Categorical) or factor.is_boolean:
        return factor
    if all(isinstance(level, Real | Decimal) for level in factor.levels):
        return np.array([*factor.levels, np.nan], dtype=float)[factor.codes]
    if all(hasattr(level, "toordinal") for level in factor.levels):  # datetime.date objects
        return read_column(pd.to_datetime(values, utc=True).array, name)
    return factor


def is_numeric(column: Column) -> bool:
    """Tell whether a column holds numbers."""
    return not isinstance(column, Factor) and column.dtype.kind == "f"


def is_missing(column: Column) -> np.ndarray:
    """Mark the missing rows."""
    return column.codes < 0 if isinstance(column, Factor) else np.isnan(column)


def as_numbers(column: Column, name: str) -> np.ndarray:
    """Return a column as floats, with booleans as 0 and 1, or refuse it."""
    if not isinstance(column, Factor):
        if column.dtype.kind != "f":
            raise InputError(
                f"Column {name!r} holds dates or durations. Convert it to a number in a unit "
                "of your choice, such as days since the first date."
            )
        return column
    if column.is_boolean or not column.levels:
        return np.array([*column.levels, np.nan], dtype=float)[column.codes]
    check_not_numbers(column, name, "")
    raise InputError(
        f"Column {name!r} must be numeric, but it holds labels such as {column.levels[0]!r}. "
        "Convert it to numbers."
    )


def read_weights(columns: dict[str, Column], key: str | None) -> np.ndarray | None:
    """Return the prior weights that a sample holds under `key`, which must be positive."""
    if key is None:
        return None
    weights = as_numbers(columns[key], key)
    if (weights <= 0).any():
        raise InputError(
            f"The weights {key!r} must be positive, but the smallest is {weights.min():g}. To "
            "leave rows out, drop them or set their weights to NaN."
        )
    return weights


def check_not_numbers(factor: Factor, name: str, alternative: str) -> None:
    """Refuse text that is mostly numbers, which would otherwise become a factor."""
    if not factor.text:
        return
    like = np.array([bool(_NUMBER_LIKE.fullmatch(str(level))) for level in factor.levels])
    rows = factor.codes[factor.codes >= 0]
    if not like.any() or (like.mean() < 0.5 and like[rows].mean() <= 0.5):
        return
    example = max(factor.text, key=_obstacle)
    raise InputError(
        f"Column {name!r} holds numbers as text, for example {example!r}. Convert it with "
        f"pandas.to_numeric, or read the file with decimal= or na_values=.{alternative}"
    )


def _obstacle(value: Any) -> int:
    """Rank a value by how likely it is to be the reason that its column stayed text."""
    try:
        float(value)
    except (TypeError, ValueError):
        return 3
    return isinstance(value, str) + (str(value) != str(value).strip())


def check_one_spelling(factor: Factor, name: str, alternative: str = "") -> None:
    """Refuse text such as "Male" and "male.". Short codes such as "Aa" and "AA" may differ."""
    seen: dict[str, Any] = {}
    for level in factor.levels if factor.text else ():
        key = " ".join(unicodedata.normalize("NFKC", str(level)).casefold().split()).rstrip(".")
        if seen.setdefault(key, level) != level and len(key) > 2:
            cased = str(seen[key]).casefold() == str(level).casefold()
            raise InputError(
                f"Column {name!r} holds both {seen[key]!r} and {level!r}. Give them one spelling, "
                f"for example with {'.str.lower()' if cased else _NORMALIZE}.{alternative}"
            )


def as_binary(column: Column, name: str) -> tuple[np.ndarray, list[Any]]:
    """Return a two-class outcome as 0 and 1, with its classes. The second class is positive."""
    factor = (column if isinstance(column, Factor) else read_factor(column)).compact()
    check_one_spelling(factor, name)
    classes = factor.levels
    if len(classes) == 1:
        raise InputError(f"Outcome {name!r} has only one class, {classes[0]!r}; it needs two.")
    if len(classes) > 2 or str(classes[0]).casefold() == str(classes[1]).casefold():
        raise InputError(
            f"Outcome {name!r} must have two classes, but it holds {listing(classes)}. "
            "Recode it, or keep the rows of two classes."
        )
    return factor.codes.astype(float), classes


def dense_codes(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Renumber non-negative integers from 0 in their order; also return the distinct ones."""
    if len(keys) and keys.max() < 4 * len(keys) + 1000:
        seen = np.bincount(keys) > 0
        return (np.cumsum(seen) - 1)[keys], np.flatnonzero(seen)
    distinct, codes = np.unique(keys, return_inverse=True)
    return codes, distinct


class Grouping:
    """The groups that one or more label columns define together, such as ``a:b``.

    Attributes
    ----------
    name : str
    codes : ndarray of int
        Each row's group, from 0 to ``size - 1``.
    size : int
    """

    def __init__(self, parts: dict[str, Factor]) -> None:
        self.parts, self.name = parts, ":".join(parts)
        first, *rest = parts.values()
        self.codes, self.size = first.codes, len(first.levels)
        for part in rest:
            self.codes, distinct = dense_codes(self.codes * len(part.levels) + part.codes)
            self.size = len(distinct)

    @cached_property
    def _keys(self) -> list[np.ndarray]:
        row = np.empty(self.size, dtype=np.intp)
        row[self.codes] = np.arange(len(self.codes))
        return [part.codes[row] for part in self.parts.values()]

    @cached_property
    def labels(self) -> pd.Index:
        """The groups' labels; those of several columns are joined by colons."""
        levels = [part.levels for part in self.parts.values()]
        if len(levels) == 1:
            return pd.Index(levels[0], name=self.name)
        text = [
            np.array(list(map(str, v)), object)[k] for v, k in zip(levels, self._keys, strict=True)
        ]
        return pd.Index(list(map(":".join, zip(*text, strict=True))), name=self.name)

    def match(self, new: Sequence[Factor]) -> np.ndarray:
        """Return the group of each new row, or -1 for a group that was not seen."""
        keys = []
        for (name, part), factor in zip(self.parts.items(), new, strict=True):
            # Labels read once as text and once as numbers would all pass for new groups.
            kinds = [{isinstance(level, str) for level in f.levels} for f in (part, factor)]
            if (
                kinds[1]
                and not kinds[0] & kinds[1]
                and any(str(level) in set(map(str, part.levels)) for level in factor.levels[:20])
            ):
                raise InputError(
                    f"Column {name!r} has labels such as {factor.levels[0]!r}, but the model was "
                    f"fitted to labels such as {part.levels[0]!r}. Convert it to the same type."
                )
            keys.append(factor.positions(part.levels))
        if len(keys) == 1:
            return keys[0]
        return pd.MultiIndex.from_arrays(self._keys).get_indexer(pd.MultiIndex.from_arrays(keys))
