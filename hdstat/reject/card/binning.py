"""Cut columns into fine cells, without looking at the outcome."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, Decimal
from typing import Any

import numpy as np
from scipy import special

from hdstat.core.data.columns import read_column
from hdstat.core.data.labels import Factor, read_factor
from hdstat.core.data.table import Table, refuse_infinite
from hdstat.core.data.text import check_factor
from hdstat.core.errors import InputError
from hdstat.reject.cells import Cells
from hdstat.reject.partitions.parts import Parts

MOST_FEATURES = 1000

_CUTS, _MOST_CELLS = 21, 2500
_LEVELS, _FEWEST_ROWS = 100, 5
_COMMON = 0.05
_EXACT_ROWS, _VALUES_AT_ONCE = 5_000_000, 20_000_000

# The summary of a column: its sorted numbers, its labels with their counts, or None for dates.
_Outline = np.ndarray | tuple[Factor, np.ndarray] | None


def _outline(frame: Any, name: str, stride: int) -> _Outline:
    column = read_column(Table(frame).array(name), name)
    if isinstance(column, Factor):
        counts = np.bincount(column.codes + 1, minlength=len(column.levels) + 1)[1:]
        return replace(column, codes=np.empty(0, np.intp)), counts
    if column.dtype.kind != "f":
        return None
    ordered = np.sort(column)
    return ordered[: np.searchsorted(ordered, np.nan)][stride // 2 :: stride]


def _outlines(frame: Any, names: Sequence[str], stride: int) -> list[_Outline | InputError]:
    found: list[_Outline | InputError] = []
    for name in names:
        try:
            found.append(_outline(frame, name, stride))
        except InputError as error:
            found.append(error)
    return found


def shortest_decimal(low: float, high: float) -> float:
    """Return the number of fewest digits from `low` up to, but short of, `high`."""
    exact = Decimal(repr(low))
    top = math.floor(math.log10(max(abs(low), abs(high)))) + 1
    for power in range(top, top - 17, -1):
        edge = float(exact.scaleb(-power).to_integral_value(ROUND_CEILING).scaleb(power))
        if edge < high:
            return edge + 0.0
    return low


def _special_codes(distinct: np.ndarray) -> list[float]:
    """Find special codes such as -9 and 999, which are not quantities."""
    if len(distinct) < 10:
        return []
    negative = distinct[: np.searchsorted(distinct, 0)]
    codes = negative.tolist() if len(negative) <= 3 and not (negative % 1).any() else []
    if distinct[-1] in 10.0 ** np.arange(2, 16) - 1 and distinct[-1] > 2 * distinct[-2]:
        codes.append(float(distinct[-1]))
    return codes


def number_cells(name: str, ordered: np.ndarray, cuts: int = _CUTS) -> Cells:
    """Cut sorted numbers at normal quantiles, and on both sides of any common value."""
    if not len(ordered):
        return Cells(name)
    if np.isinf(ordered[[0, -1]]).any():
        raise refuse_infinite(name)
    ends = np.flatnonzero(np.r_[ordered[1:] != ordered[:-1], True])
    distinct, counts = ordered[ends], np.diff(ends, prepend=-1)
    if specials := _special_codes(distinct):
        ordinary = ~np.isin(distinct, specials)
        distinct, counts = distinct[ordinary], counts[ordinary]
    reach, running = min(2.5, cuts / 4), np.cumsum(counts)
    at = np.searchsorted(running, special.ndtr(np.linspace(-reach, reach, cuts)) * running[-1])
    common = np.flatnonzero(counts >= max(_COMMON * running[-1], 2))
    at = np.unique(np.r_[at, common, common - 1])
    at = at[(at >= 0) & (at < len(distinct) - 1)]
    edges = map(shortest_decimal, distinct[at].tolist(), distinct[at + 1].tolist())
    return Cells(name, tuple(edges), tuple(specials))


def _label_cells(name: str, pieces: Sequence[tuple[Factor, np.ndarray]], most: int) -> Cells:
    factor, counts = pieces[0]
    if pieces[1:]:
        labels = [level for piece, _ in pieces for level in piece.levels]
        factor = read_factor(np.fromiter(labels, dtype=object))
        counts = np.bincount(factor.codes, np.concatenate([n for _, n in pieces])).astype(int)
        factor = replace(factor, text=[label for piece, _ in pieces for label in piece.text])
    rows = np.repeat(
        np.arange(len(counts)), np.ceil(counts / (counts.sum() // 10**6 + 1)).astype(int)
    )
    check_factor(replace(factor, codes=rows).compact(), name)
    # Levels that tie for the last place are all pooled, so the result does not depend on names.
    least = max(_FEWEST_ROWS, np.sort(counts)[-most - 1] + 1 if len(counts) > most else 0)
    return Cells(name, groups=tuple((factor.levels[i],) for i in np.flatnonzero(counts >= least)))


def _cells(name: str, outlines: Sequence[Any], cuts: int) -> Cells | None:
    for outline in outlines:
        if isinstance(outline, InputError):
            raise outline
    if any(outline is None for outline in outlines):
        return None
    if labels := [outline for outline in outlines if isinstance(outline, tuple)]:
        return _label_cells(name, labels, _LEVELS * cuts // _CUTS)
    ordered = np.sort(np.concatenate(outlines)) if outlines[1:] else outlines[0]
    return number_cells(name, ordered, cuts)


def find_cells(
    read: Callable[[Sequence[str]], Parts[Any]],
    names: Sequence[str],
    n_rows: int,
    lazy: bool,
    skip_odd: bool = False,
) -> Iterator[Cells]:
    """Yield the cells of each column, except columns of dates.

    `read` returns the partitions of the named columns. A column that cannot be a feature, such as
    an id, raises an error unless `skip_odd`.
    """
    if len(names) > MOST_FEATURES:
        raise InputError(
            f"A card takes at most {MOST_FEATURES:,} columns, not {len(names):,}. Leave some out."
        )
    cuts = int(np.clip(_MOST_CELLS // max(len(names), 1) - 2, 3, _CUTS))
    stride = n_rows // _EXACT_ROWS + 1 if lazy else 1
    step = max(_VALUES_AT_ONCE * stride // max(n_rows, 1), 1) if lazy else 1
    for some in (names[i : i + step] for i in range(0, len(names), step)):
        for name, *outlines in zip(some, *read(some).gather(_outlines, some, stride), strict=True):
            try:
                if cells := _cells(name, outlines, cuts):
                    yield cells
            except InputError:
                if not skip_odd:
                    raise
