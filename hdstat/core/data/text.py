"""Refuse text that would become a factor although it holds numbers, dates or the rows' names."""

from __future__ import annotations

import re

import numpy as np

from hdstat.core.data.labels import Factor, check_one_spelling
from hdstat.core.errors import InputError

FEW_LEVELS = 12  # doses such as "10 mg" and bands such as "25-29" are factors up to this many

_AMOUNT = r"[-+−(]?[$€£]?\s*(\d[\d.,'\s]*|[.,]\d+)([eE][-+]?\d+)?\s*[%€)]?"
_NUMBER = re.compile(rf"[<>]?{_AMOUNT}")
_MEASUREMENT = re.compile(r"[-+−]?\d+([.,]\d+)?\s*(?P<unit>[^\W\d][\w/]{0,7}|°\w?)")
_BAND = re.compile(
    rf"([<>≤≥]=?|under|over)\s*{_AMOUNT}\D*|{_AMOUNT}(\+|[-–]\s*\d|to |or |and ).*", re.IGNORECASE
)
_MONTH = r"(0?[1-9]|1[0-2]|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_DAY = r"(0?[1-9]|[12]\d|3[01])"
_DATE = re.compile(
    rf"((19|20)\d\d[-/]{_MONTH}([-/]{_DAY})?"
    rf"|({_DAY}[-/. ]+{_MONTH}|{_MONTH}[-/. ]+{_DAY})[-/., ]+(19|20)?\d\d)([ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_MOST_EXAMINED = 2000


def check_factor(factor: Factor, name: str) -> None:
    """Refuse labels that are to enter a model as a factor, but were probably not meant as one."""
    declare = f"If it is a factor, write C({name})."
    check_not_numbers(factor, name, f" {declare}")
    n_rows, n_levels = np.count_nonzero(factor.codes >= 0), len(factor.levels)
    if n_levels > FEW_LEVELS and factor.text:
        found = [_MEASUREMENT.fullmatch(level) for level in factor.levels[:_MOST_EXAMINED]]
        units = [match["unit"] for match in found if match]
        if 2 * len(units) > len(found) and len(set(units)) <= 2:
            example = next(match[0] for match in found if match)
            raise InputError(
                f"Column {name!r} holds measurements as text, for example {example!r}. Remove "
                f"the unit and convert it with pandas.to_numeric. {declare}"
            )
    # Pairs have a level for every two rows, and are a real design.
    if n_levels > FEW_LEVELS and n_levels > 0.75 * n_rows:
        raise InputError(
            f"Column {name!r} has {n_levels:,} different labels in {n_rows:,} rows, so it names "
            f"the rows and can predict nothing. Leave it out, or make it the index. {declare}"
        )
    check_one_spelling(factor.levels, name, f"If they do differ, write C({name}).")


def check_not_numbers(factor: Factor, name: str, alternative: str = "") -> None:
    """Refuse undeclared text that is mostly dates, or mostly numbers that are not bands."""
    if not factor.text or not factor.levels:
        return
    counts = np.bincount(factor.codes + 1, minlength=len(factor.levels) + 1)[1:]
    examined = np.argsort(-counts, kind="stable")[:_MOST_EXAMINED]
    levels, counts = [factor.levels[i] for i in examined], counts[examined]

    def mostly(pattern: re.Pattern[str]) -> list[str]:
        like = np.array([bool(pattern.fullmatch(level)) for level in levels])
        many = like.mean() >= 0.5 or 2 * counts[like].sum() > counts.sum()
        return [levels[i] for i in np.flatnonzero(like)] if many else []

    if dates := mostly(_DATE):
        raise InputError(
            f"Column {name!r} holds dates as text, for example {dates[0]!r}. Convert it with "
            f"pandas.to_datetime.{alternative}"
        )
    if (numbers := mostly(_NUMBER)) and not _are_bands(levels, numbers):
        raise InputError(
            f"Column {name!r} holds numbers as text, for example "
            f"{max(factor.text, key=_obstacle)!r}. Convert it with pandas.to_numeric, or read "
            f"the file with decimal= or na_values=.{alternative}"
        )


def _are_bands(levels: list[str], numbers: list[str]) -> bool:
    """Tell "1", "2", "3+", which divide a scale, from "<5", "7", "31", which are readings."""
    if len(levels) > FEW_LEVELS or not any(map(_BAND.fullmatch, levels)):
        return False
    single = [number for number in numbers if not _BAND.fullmatch(number)]
    if not all(map(str.isdecimal, single)):
        return False
    return not single or np.ptp(list(map(int, single))) < 2 * len(single)


def _obstacle(value: object) -> int:
    """Rank a value by how likely it is to be the reason that its column stayed text."""
    try:
        float(str(value))
    except ValueError:
        return 3
    return isinstance(value, str) + (str(value) != str(value).strip())
