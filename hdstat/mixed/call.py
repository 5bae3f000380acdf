"""The arguments that a model was built with, kept so that `update` can rebuild it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hdstat.core.data.labels import Factor
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design

_QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
_DOT = re.compile(rf"{_QUOTED}|(?<![\w.])(?P<dot>\.)(?![\w.])")
_MARK = re.compile(rf"{_QUOTED}|(?<=\d[eE])[-+]|(?P<mark>[-+~|()\[\]{{}}])")


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """The data and the keyword arguments of `from_formula`."""

    data: Any
    options: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        # A saved fit must not carry the columns that the model never used.
        return Call, (None, self.options)


def formula_names(design: Design) -> dict[str, Any]:
    """Return the caller's functions and constants that a design's terms use."""
    encoders = [design.encoder, *(term.encoder for term in design.random)]
    programs = [program for encoder in encoders for program in encoder.programs.values()]
    programs += [offset.program for offset in design.offsets if offset.program]
    return {name: value for program in programs for name, value in program.namespace.items()}


def build(kind: Any, formula: str, data: Any, options: Any, names: Mapping[str, Any]) -> Any:
    """Call ``kind.from_formula`` from a frame in which the formula can see `names`."""
    scope = {**names, "_arguments": (kind.from_formula, formula, data, options)}
    return eval("_arguments[0](*_arguments[1:3], **_arguments[3])", scope)


def check_unchanged(model: Any) -> None:
    """Refuse a model whose frame no longer gives the data that it was built from."""
    design, call = model.design, model.call
    try:
        again = build(type(model), design.formula, call.data, call.options, formula_names(design))
    except InputError:
        again = None
    if again is None or not _same(_contents(design), _contents(again.design)):
        raise InputError(
            "The data have changed since this model was built, so update would change more than "
            "you name. Pass data= with the frame that you want to fit."
        )


def _contents(design: Design) -> list[Any]:
    """List the arrays that a fit depends on."""
    sample = design.sample
    found = [design.y, design.X, sample.complete, *(offset.value for offset in design.offsets)]
    found += [term.encoder.fitted_matrix(sample) for term in design.random]
    columns = [*sample.columns.values(), *sample.labels.values()]
    return found + [column.codes if isinstance(column, Factor) else column for column in columns]


def _same(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and all(map(partial(np.array_equal, equal_nan=True), old, new))


def updated_formula(old: str, change: str) -> str:
    """Put the sides of the `old` formula in place of the dots in `change`, as R's update does."""
    if not isinstance(change, str) or len(sides := _split(change, "~")) != 2:
        raise InputError(f"Write the change as '. ~ . + x' or '. ~ . - x', not {change!r:.60}.")
    (_, left), (_, right) = _split(old, "~")
    # Random terms and offsets cannot stand inside brackets, so they are added and removed here.
    fixed, apart, no_intercept = [], {}, False
    for sign, piece in _split(right, "+-"):
        if _stands_apart(piece):
            apart[_bare(piece)] = piece
        elif (sign, piece) in (("-", "1"), ("+", "0")):  # brackets would undo the removal
            no_intercept = True
        elif piece:
            fixed.append(f"{sign} {piece}")
    before, kept = " ".join(fixed).removeprefix("+ ") or ("0" if no_intercept else "1"), False
    pieces: list[str] = []
    for sign, piece in _split(sides[1][1], "+-"):
        if sign == "-" and _stands_apart(piece):
            if apart.pop(_bare(piece), None) is None:
                raise InputError(f"The formula {old!r} has no term {piece} to remove.")
        elif piece:
            first = piece == "." and not pieces
            text = _fill(piece, before if first else f"({before})")
            kept |= piece == "." or text != piece
            pieces.append(f"{sign} {text}")
    if kept:
        pieces = ["0"] * (no_intercept and bool(fixed)) + pieces
        pieces += [f"+ {piece}" for piece in apart.values()]
    return f"{_fill(sides[0][1] or '.', left)} ~ {' '.join(pieces).removeprefix('+ ')}"


def _fill(text: str, old: str) -> str:
    return _DOT.sub(lambda match: old if match["dot"] else match[0], text)


def _bare(piece: str) -> str:
    return "".join(piece.split()).replace("(1+", "(", 1)


def _stands_apart(piece: str) -> bool:
    bar = piece.startswith("(") and piece.endswith(")") and len(_split(piece[1:-1], "|")) > 1
    return bar or piece.startswith("offset(")


def _split(text: str, marks: str) -> list[tuple[str, str]]:
    """Split at the `marks` that are outside brackets; return each piece after its mark."""
    found, depth, start, sign = [], 0, 0, "+"
    for match in _MARK.finditer(text):
        if mark := match["mark"]:
            depth += (mark in "([{") - (mark in ")]}")
            if mark in marks and not depth:
                found.append((sign, text[start : match.start()].strip()))
                start, sign = match.end(), mark
    return [*found, (sign, text[start:].strip())]
