"""Labels: factors, groups and accounts, and the one rule by which they are compared.

Text that looks the same is the same label: spaces and the Unicode form of an accent do not count.
Labels that differ in letter case, a final full stop or how a number or a date is written are two
*spellings*. New data may use either. One column that holds both is ambiguous, since "Aa" and "AA"
are two genotypes while "Male" and "male" are one sex, and so it is refused.
"""

from __future__ import annotations

import datetime
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.numbers import as_written
from hdstat.core.errors import InputError

_NUMBER = re.compile(r"(?m)^\+?(-?)0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?$")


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
        return replace(self, codes=self.codes[rows])

    @property
    def is_boolean(self) -> bool:
        """Whether the levels are False and True."""
        return bool(self.levels) and all(isinstance(level, bool) for level in self.levels[:3])

    def compact(self) -> Factor:
        """Drop the levels that no row has."""
        seen = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if seen.all():
            return self
        levels = [self.levels[i] for i in np.flatnonzero(seen)]
        return replace(self, codes=np.append(np.cumsum(seen) - 1, -1)[self.codes], levels=levels)

    def positions(self, levels: Sequence[Any]) -> np.ndarray:
        """Return each row's position in other `levels`, in any spelling, or -1 if it has none."""
        return np.append(match_labels(self.levels, levels), -1)[self.codes]

    def to_pandas(self) -> pd.Categorical:
        """Return the same labels as a pandas Categorical."""
        levels = pd.Index(self.levels, dtype=object)
        return pd.Categorical.from_codes(self.codes, levels, ordered=self.ordered)


def read_factor(values: Any) -> Factor:
    """Read any pandas or numpy array as labels. Blank text is missing. A Factor stays as it is."""
    if isinstance(values, Factor):
        return values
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
    found = _distinct_values(uniques)
    tidy = _tidy(found)
    levels = tidy.copy()
    if tidy is not found or "" in tidy:
        levels = [level for level in dict.fromkeys(tidy) if level != ""]
    if not declared:
        try:
            levels.sort()
        except TypeError:
            levels.sort(key=str)
    if levels != tidy:
        where = dict(zip(levels, range(len(levels)), strict=True))
        codes = np.array([*(where.get(label, -1) for label in tidy), -1])[codes]
    text = not declared and bool(tidy) and isinstance(tidy[0], str)
    return Factor(codes, levels, found if text else (), declared and values.ordered)


def _distinct_values(uniques: Any) -> list[Any]:
    """List an array of distinct values as Python's or pandas' scalars."""
    if uniques.dtype.kind in "Mm":
        return list(pd.Index(uniques))
    if uniques.dtype.kind != "f":
        return uniques.tolist()
    numbers = as_written(np.asarray(uniques))
    exact = 2.0 ** (np.finfo(np.asarray(uniques).dtype).nmant + 1)
    if (long := np.isfinite(numbers) & (np.abs(numbers) >= exact)).any():
        raise InputError(
            f"Labels such as {numbers[long][0]:.0f} are too long to stay distinct as numbers. "
            "Read them as text."
        )
    return numbers.tolist()


def _tidy(found: list[Any]) -> list[Any]:
    """Give values that look the same one form. If none changes, the list itself is returned."""
    kinds = set(map(type, found))
    if kinds <= {int}:
        return found
    if kinds != {str}:
        found = list(map(_plain, found))
        if not any(isinstance(value, str) for value in found):
            return found
        found = list(map(str, found))  # joined files bring 308 and "308" for one label
    looks = _looks(found)
    if looks is found:
        return found
    # Pick one of the forms that the user wrote, in a way that does not depend on the rows' order.
    chosen: dict[str, str] = {}
    for _, written, look in sorted(
        (label.strip() != look, label.strip(), look)
        for label, look in zip(found, looks, strict=True)
    ):
        chosen.setdefault(look, written if look else "")
    return [chosen[look] for look in looks]


def _plain(value: Any) -> Any:
    value = as_written(np.array([value]))[0] if isinstance(value, np.floating) else value
    value = value.item() if isinstance(value, np.generic) else value
    # A missing value turns an integer column into floats; its labels should not change.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _looks(labels: list[str]) -> list[str]:
    """Return text with single spaces and composed accents; the list itself if it has them."""
    whole = "".join(labels)
    if whole.isascii() and whole.isprintable() and " " not in whole:  # as most ids are
        return labels
    invisible = dict.fromkeys(map(ord, "\u200b\ufeff"))
    return [
        " ".join(unicodedata.normalize("NFC", label).translate(invisible).split())
        for label in labels
    ]


def spelling_keys(labels: Sequence[Any]) -> list[str]:
    """Return for each label the text that all its spellings share.

    Examples
    --------
    >>> spelling_keys(["Male.", " male", "007", 7.0, datetime.date(2024, 1, 31)])
    ['male', 'male', '7', '7', '2024-01-31']
    """
    if not len(labels):
        return []
    text = labels if set(map(type, labels)) == {str} else map(_as_text, labels)
    # Processing the labels as one joined string is many times faster than one by one.
    whole = unicodedata.normalize("NFKC", "\n".join(_looks(list(text)))).casefold() + "\n"
    whole = whole.replace(".\n", "\n").replace(" 00:00:00\n", "\n")
    if re.search(r"\n[-+\d]", "\n" + whole):  # several times quicker than the substitution
        whole = _NUMBER.sub(r"\1\2\3", whole)
    return whole.split("\n")[:-1]


def _as_text(label: Any) -> str:
    if isinstance(label, pd.Period):
        label = label.start_time if label.freqstr == "D" else label
    if isinstance(label, datetime.datetime) and label.tzinfo is not None:
        # Local midnight stands for a date. Any other time is an instant, the same in all zones.
        midnight = label.time() == datetime.time()
        label = (label if midnight else label.astimezone(datetime.UTC)).replace(tzinfo=None)
    return str(label)


class LabelIndex(tuple[Any, ...]):
    """Levels, indexed once so that even a single label is quickly found among many."""

    @cached_property
    def _exact(self) -> dict[Any, int]:
        return dict(zip(self, range(len(self)), strict=True))

    @cached_property
    def _spelt(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for i, key in enumerate(spelling_keys(self)):
            found[key] = -1 if key in found else i
        return found

    @cached_property
    def _integers(self) -> bool:
        return set(map(type, self)) <= {int}

    @cached_property
    def _has_numbers(self) -> bool:
        return not isinstance(self[0], str) or bool(
            pd.to_numeric(pd.Series(self), errors="coerce").notna().any()
        )

    def find(self, labels: Sequence[Any]) -> np.ndarray:
        """Return the position of each label or else of its one other spelling, or -1."""
        found = np.fromiter(map(self._exact.get, labels, repeat(-1)), np.intp, len(labels))
        other = np.flatnonzero(found < 0).tolist()
        if other and not (self._integers and set(map(type, labels)) <= {int}):
            keys = spelling_keys([labels[i] for i in other])
            found[other] = [self._spelt.get(key, -1) for key in keys]
        return found

    def read(self, values: Any, name: str) -> tuple[Factor, np.ndarray]:
        """Read a column of labels, and return each row's position too.

        A missing label gets the number of levels, and an unseen one the number after it.
        """
        labels = read_factor(values)
        first = next(iter(labels.levels), None)
        if isinstance(first, int | float) and self and not self._has_numbers:
            raise InputError(
                f"Column {name!r} has labels such as {first!r}, but the model was fitted to "
                f"labels such as {self[0]!r}. Convert it to the same type."
            )
        codes = np.append(self.find(labels.levels), len(self))[labels.codes]
        codes[codes < 0] = len(self) + 1
        if len(labels.text) > len(labels.levels):  # stored levels may tell look-alikes apart
            exact = pd.Series(values, dtype=object).map(self._exact).to_numpy(float)
            codes = np.where(np.isnan(exact), codes, exact).astype(np.intp)
        return labels, codes


def match_labels(labels: Sequence[Any], levels: Sequence[Any]) -> np.ndarray:
    """Return the position in `levels` of each label or else of its one other spelling, or -1."""
    return LabelIndex(levels).find(labels)


def check_one_spelling(labels: Sequence[Any], name: str, alternative: str = "") -> None:
    """Refuse the distinct `labels` of one column if two are spellings of each other.

    `alternative` says what to do if they do differ. The default suits groups and accounts.
    """
    if set(map(type, labels)) <= {int, float, bool}:
        return
    keys = spelling_keys(labels)
    if len(set(keys)) == len(keys):
        return
    seen: dict[str, Any] = {}
    for key, label in zip(keys, labels, strict=True):
        if (first := seen.setdefault(key, label)) is not label:
            raise InputError(
                f"Column {name!r} holds both {first!r} and {label!r}. Give them one spelling, for "
                f"example with {_respelling(first, label, key)}. "
                + (alternative or "If they do differ, number the labels with pandas.factorize.")
            )


def _respelling(first: Any, second: Any, key: str) -> str:
    if not isinstance(first, str):
        return "pandas.to_datetime" if isinstance(first, datetime.date) else ".astype(str)"
    if first.casefold() == second.casefold():
        return ".str.lower()"
    return "pandas.to_numeric" if _NUMBER.fullmatch(key) else ".replace()"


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
        parts = zip(self.parts.values(), new, strict=True)
        keys = [factor.positions(part.levels) for part, factor in parts]
        if len(keys) == 1:
            return keys[0]
        return pd.MultiIndex.from_arrays(self._keys).get_indexer(pd.MultiIndex.from_arrays(keys))
