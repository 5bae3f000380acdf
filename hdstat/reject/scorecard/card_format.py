"""Read and check a scorecard's JSON. docs/reject-scorecard.md describes the format."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from hdstat.core.errors import InputError, listing
from hdstat.reject.scorecard.expressions import OPERATIONS
from hdstat.reject.scorecard.scorer import CUTOFFS, ON_MISSING

FORMAT, VERSION = "hdstat-scorecard", 1

MAX_BYTES = 32_000_000
MAX_NESTING = 32
MAX_CONTAINERS = 100_000
MAX_VALUES = 2_000_000

_FIELDS = ("format", "version", "description", "amount", "on_missing", "points", "rule")
_FIELDS_OF_SCORES = ("intercepts", "factors", "terms")


def _refuse(where: str, wanted: str) -> NoReturn:
    raise InputError(f"The scorecard is not valid: {where} must be {wanted}.")


def _too_large(what: str) -> InputError:
    return InputError(f"The scorecard is too large: it has over {what}.")


def _check_size(text: str) -> None:
    """Bound the parser's time, memory and recursion before it starts."""
    if text.count('"') > 4 * MAX_VALUES:
        raise _too_large(f"{MAX_VALUES:,} values")
    pieces = text.replace("\\\\", "").replace('\\"', "").split('"')
    bare = "".join(pieces[::2])
    if bare.count("[") + bare.count("{") > MAX_CONTAINERS:
        raise _too_large(f"{MAX_CONTAINERS:,} arrays and objects")
    if bare.count(",") > MAX_VALUES:
        raise _too_large(f"{MAX_VALUES:,} values")
    marks = np.frombuffer(bare.encode("ascii", "ignore"), dtype=np.uint8) | 32  # "[" becomes "{"
    brackets = marks[(marks == ord("{")) | (marks == ord("}"))][: 2 * MAX_CONTAINERS]
    if np.cumsum(np.where(brackets == ord("{"), 1, -1)).max(initial=0) > MAX_NESTING:
        raise _too_large(f"{MAX_NESTING} levels of nesting")


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("an object repeats a key")
    return found


def _short_integer(text: str) -> int:
    if len(text) > 40:  # converting digits takes quadratic time
        raise ValueError("an integer has over 40 digits")
    return int(text)


def parse(text: Any) -> dict[str, Any]:
    """Turn JSON text into a checked document, or raise an InputError."""
    if not isinstance(text, str | bytes):
        raise InputError(f"A scorecard's JSON must be text or bytes, not a {type(text).__name__}.")
    if len(text) > MAX_BYTES:
        raise _too_large(f"{MAX_BYTES:,} bytes")
    try:
        text = text.decode("utf-8") if isinstance(text, bytes) else text
    except UnicodeError:
        raise InputError("The scorecard is not UTF-8 text.") from None
    _check_size(text)
    try:
        document = json.loads(
            text.removeprefix("\ufeff"), object_pairs_hook=_no_repeats, parse_int=_short_integer
        )
    except ValueError as error:
        raise InputError(f"The scorecard is not JSON: {error}.") from None
    _check_document(document)
    return document


def _fields(value: Any, where: str, names: Sequence[str]) -> None:
    if not isinstance(value, dict) or set(value) != set(names):
        _refuse(where, f"an object with exactly the fields {listing(names, 12)}")


def _array(value: Any, where: str, size: int | None = None) -> list[Any]:
    if not isinstance(value, list) or size not in (None, len(value)):
        _refuse(where, "an array" if size is None else f"an array of length {size:,}")
    return value


def _numbers(value: Any, where: str, size: int) -> None:
    kinds = set(map(type, _array(value, where, size)))
    if not (kinds <= {int, float} and np.isfinite(np.array(value, dtype=float)).all()):
        _refuse(where, "an array of finite numbers")


def _number(value: Any, where: str, low: float = -math.inf, high: float = math.inf) -> None:
    if type(value) not in (int, float) or not low < value < high:
        bounds = f" above {low:g}" * (low > -math.inf) + f" and below {high:g}" * (high < math.inf)
        _refuse(where, f"a finite number{bounds}")


def _text(value: Any, where: str) -> None:
    try:
        if b"\0" not in value.encode():
            return
    except (AttributeError, UnicodeError):
        pass
    _refuse(where, "text without null characters")


def _expression(value: Any, where: str) -> None:
    if not isinstance(value, list):
        return _number(value, where)
    name = value[0] if value and isinstance(value[0], str) else None
    if name == "column":
        return _text(_array(value, where, 2)[1], f"a column's name in {where}")
    if name not in OPERATIONS:
        _refuse(where, f"made of numbers, columns and the operations {listing([*OPERATIONS], 30)}")
    for operand in _array(value, f"{name!r} in {where}", OPERATIONS[name].arity + 1)[1:]:
        _expression(operand, where)


def _factor(value: Any, where: str) -> int:
    """Check a factor, and return its number of cells."""
    labelled = isinstance(value, dict) and "column" in value
    _fields(value, where, ["column" if labelled else "expression", "levels", "open"])
    levels = _array(value["levels"], f"{where}.levels")
    kinds = set(map(type, levels))
    if labelled:
        _text(value["column"], f"{where}.column")
    else:
        _expression(value["expression"], f"{where}.expression")
    if labelled and kinds == {str}:
        _text("".join(levels), f"{where}.levels")
    elif not (labelled and kinds == {bool}):
        _numbers(levels, f"{where}.levels, unless all text or all booleans,", len(levels))
    if not isinstance(value["open"], bool) or (value["open"] and not labelled):
        _refuse(f"{where}.open", "false, or for a column true")
    # Longer integers could be chosen to collide in a hash table, and SQL has none.
    if int in kinds and any(abs(level) >= 2**64 for level in levels):
        _refuse(f"{where}.levels", "integers of at most 64 bits, or text")
    if len(set(levels)) < len(levels) or not (levels or value["open"]):
        _refuse(f"{where}.levels", "distinct, and not empty")
    return len(levels) + 2 * value["open"]


def _part(value: Any, where: str, sizes: list[int], scores: int) -> None:
    _fields(value, where, ["factors", "numbers", "weights"])
    used = _array(value["factors"], f"{where}.factors")
    if len(used) > 8 or not all(type(i) is int and 0 <= i < len(sizes) for i in used):
        _refuse(f"{where}.factors", "at most 8 positions in the array of factors")
    if len(_array(value["numbers"], f"{where}.numbers")) > 8:
        _refuse(f"{where}.numbers", "at most 8 expressions")
    for expression in value["numbers"]:
        _expression(expression, f"{where}.numbers")
    for weights in _array(value["weights"], f"{where}.weights", scores):
        _numbers(weights, f"each of {where}.weights", math.prod(sizes[i] for i in used))


def _settings(document: dict[str, Any]) -> None:
    _text(document["description"], "description")
    amount, points, rule = document["amount"], document["points"], document["rule"]
    _fields(amount, "amount", ["column", "minimum"])
    if amount["column"] is not None:
        _text(amount["column"], "amount.column")
    _number(amount["minimum"], "amount.minimum")
    if document["on_missing"] not in ON_MISSING:
        _refuse("on_missing", f"one of {listing(ON_MISSING)}")
    _fields(points, "points", ["base", "odds", "double"])
    for name, value in points.items():
        _number(value, f"points.{name}", -1e100 if name == "base" else 0, 1e100)
    _fields(rule, "rule", [*CUTOFFS, "margin"])
    if rule["margin"] is not None:
        _number(rule["margin"], "rule.margin", 0, 1)
    for name in CUTOFFS:
        if rule[name] not in ("inf", "-inf"):
            _number(rule[name], f'rule.{name}, unless "inf" or "-inf",')
    if float(rule["accept_below"]) > float(rule["reject_at"]):
        _refuse("rule.accept_below", "at most rule.reject_at")


def _check_document(document: Any) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(
            f'This is not a scorecard: it must be an object with "format": "{FORMAT}".'
        )
    if type(document.get("version")) is not int or document["version"] != VERSION:
        raise InputError(
            f"The scorecard has format version {document.get('version')!r:.40}, but this hdstat "
            f"reads version {VERSION}. Upgrade hdstat."
        )
    _fields(document, "the document", [*_FIELDS, *_FIELDS_OF_SCORES])
    _settings(document)
    rule = document["rule"]
    scores = len(_array(document["intercepts"], "intercepts"))
    banded = float(rule["accept_below"]) < float(rule["reject_at"])
    if scores not in ((2,) if banded else (1, 2)):
        _refuse("intercepts", "one number for each score, and two if the rule has a band")
    _numbers(document["intercepts"], "intercepts", scores)
    factors = _array(document["factors"], "factors")
    sizes = [_factor(factor, f"factors[{i}]") for i, factor in enumerate(factors)]
    for i, term in enumerate(_array(document["terms"], "terms")):
        _fields(term, f"terms[{i}]", ["name", "baseline", "parts"])
        _text(term["name"], f"terms[{i}].name")
        _numbers(term["baseline"], f"terms[{i}].baseline", scores)
        for j, part in enumerate(_array(term["parts"], f"terms[{i}].parts")):
            _part(part, f"terms[{i}].parts[{j}]", sizes, scores)
