"""Read and check a scorecard's JSON. docs/scorecard-format.md describes the format."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any, NoReturn

import numpy as np

from hdstat.core.errors import InputError, listing
from hdstat.reject.scorecard.expressions import LIMIT, OPERATIONS
from hdstat.reject.scorecard.factors import stored_levels
from hdstat.reject.scorecard.settings import CUTOFFS, ON_MISSING, ReadingRules

FORMAT, VERSION = "hdstat-scorecard", 2

MAX_BYTES = 32_000_000
MAX_NESTING = 32
MAX_CONTAINERS = 100_000
MAX_VALUES = 2_000_000

_FIELDS = ("format", "version", "description", "amount", "on_missing", "points", "rule")
_FIELDS_OF_SCORES = ("intercepts", "factors", "terms")
_LISTED = ("levels", "open")
_INTEGER = re.compile(r"-?[0-9]{1,20}")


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
    """Turn JSON text into a checked document of the current version, or raise an InputError."""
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
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(
            f'This is not a scorecard: it must be an object with "format": "{FORMAT}".'
        )
    if type(document.get("version")) is not int or not 1 <= document["version"] <= VERSION:
        raise InputError(
            f"The scorecard has format version {document.get('version')!r:.40}, but this hdstat "
            f"reads versions up to {VERSION}. Upgrade hdstat."
        )
    document = _from_version_1(document) if document["version"] == 1 else document
    _check_document(document)
    return document


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """Add the fields of version 2, with the values under which no row's decision changes."""
    _fields(old, "the document", [*_FIELDS, *_FIELDS_OF_SCORES])
    _fields(old["points"], "points", ["base", "odds", "double"])
    _fields(old["rule"], "rule", [*CUTOFFS, "margin"])
    factors, terms = [], []
    for i, factor in enumerate(_array(old["factors"], "factors")):
        source = "column" if isinstance(factor, dict) and "column" in factor else "expression"
        _fields(factor, f"factors[{i}]", [source, "levels", "open"])
        levels = _array(factor["levels"], f"factors[{i}].levels")
        factors.append(factor | stored_levels("levels", levels) if source == "column" else factor)
    for i, term in enumerate(_array(old["terms"], "terms")):
        _fields(term, f"terms[{i}]", ["name", "baseline", "parts"])
        terms.append({"name": term["name"], "reason": term["name"]} | term)
    return {name: old[name] for name in _FIELDS} | {
        "version": 2,
        "points": old["points"] | {"integer": False},
        "rule": old["rule"] | {"loss": None, "min_points": None},
        "reading": dict.fromkeys(ReadingRules._fields, False),
        "intercepts": old["intercepts"],
        "factors": factors,
        "terms": terms,
    }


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


def _flag(value: Any, where: str) -> None:
    if not isinstance(value, bool):
        _refuse(where, "true or false")


def _expression(value: Any, where: str, factors: list[Any]) -> None:
    if not isinstance(value, list):
        return _number(value, where)
    name = value[0] if value and isinstance(value[0], str) else None
    if name in ("column", "nullable"):
        return _text(_array(value, where, 2)[1], f"a column's name in {where}")
    if name == "among":
        at = _array(value, where, 2)[1]
        if not (type(at) is int and 0 <= at < len(factors) and factors[at].get("open")):
            _refuse(f"the operand of 'among' in {where}", "the position of an earlier open factor")
        return None
    if name not in OPERATIONS:
        _refuse(where, f"made of numbers, columns and the operations {listing([*OPERATIONS], 30)}")
    for operand in _array(value, f"{name!r} in {where}", OPERATIONS[name].arity + 1)[1:]:
        _expression(operand, where, factors)


def _levels(levels: list[Any], where: str, labelled: bool, integers: bool) -> None:
    kinds = set(map(type, levels))
    if integers:
        if kinds != {str} or not all(map(_INTEGER.fullmatch, levels)):
            _refuse(where, "integers of at most 64 bits, written as text")
        levels, kinds = list(map(int, levels)), {int}
    elif labelled and kinds == {str}:
        _text("".join(levels), where)
    elif not (labelled and kinds == {bool}):
        _numbers(levels, f"{where}, unless all text or all booleans,", len(levels))
    # Longer integers could be chosen to collide in a hash table, and SQL has none.
    if int in kinds and any(abs(level) >= 2**64 for level in levels):
        _refuse(where, "integers of at most 64 bits, or text")
    if len(set(levels if labelled else map(float, levels))) < len(levels):
        _refuse(where, "distinct")


def _bins(value: dict[str, Any], where: str) -> int:
    _fields(value, where, ["column", "edges", "specials"])
    for key in ("edges", "specials"):
        _levels(_array(value[key], f"{where}.{key}"), f"{where}.{key}", False, False)
    if not all(low < high for low, high in pairwise(value["edges"])):
        _refuse(f"{where}.edges", "rising")
    return len(value["edges"]) + len(value["specials"]) + 2


def _factor(value: Any, where: str, earlier: list[Any]) -> int:
    """Check a factor, and return its number of cells."""
    if not (isinstance(value, dict) and "column" in value):
        _fields(value, where, ["expression", "levels", "open"])
        _expression(value["expression"], f"{where}.expression", earlier)
    else:
        _text(value["column"], f"{where}.column")
        if "edges" in value:
            return _bins(value, where)
        marks = ["integers"] * (value.get("integers") is True)
        _fields(value, where, ["column", *marks, *(["groups"] if "groups" in value else _LISTED)])
    if "groups" in value:
        groups = [_array(g, f"each of {where}.groups") for g in _array(value["groups"], where)]
        if not all(groups):
            _refuse(f"each of {where}.groups", "an array that is not empty")
        _levels(list(chain(*groups)), f"{where}.groups", True, "integers" in value)
        return len(groups) + 2
    levels = _array(value["levels"], f"{where}.levels")
    _levels(levels, f"{where}.levels", "column" in value, "integers" in value)
    if not isinstance(value["open"], bool) or (value["open"] and "column" not in value):
        _refuse(f"{where}.open", "false, or for a column true")
    if not (levels or value["open"]):
        _refuse(f"{where}.levels", "an array that is not empty")
    return len(levels) + 2 * value["open"]


def _part(value: Any, where: str, factors: list[Any], sizes: list[int], scores: int) -> None:
    _fields(value, where, ["factors", "numbers", "weights"])
    used = _array(value["factors"], f"{where}.factors")
    if len(used) > 8 or not all(type(i) is int and 0 <= i < len(sizes) for i in used):
        _refuse(f"{where}.factors", "at most 8 positions in the array of factors")
    if len(_array(value["numbers"], f"{where}.numbers")) > 8:
        _refuse(f"{where}.numbers", "at most 8 expressions")
    for expression in value["numbers"]:
        _expression(expression, f"{where}.numbers", factors)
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
    _fields(document["reading"], "reading", ReadingRules._fields)
    for name, value in document["reading"].items():
        _flag(value, f"reading.{name}")
    _fields(points, "points", ["base", "odds", "double", "integer"])
    _flag(points["integer"], "points.integer")
    for name in ("base", "odds", "double"):
        _number(points[name], f"points.{name}", -1e100 if name == "base" else 0, 1e100)
    _fields(rule, "rule", [*CUTOFFS, "margin", "loss", "min_points"])
    if rule["min_points"] is not None:
        _number(rule["min_points"], "rule.min_points")
    for name, high in (("margin", 1 if rule["loss"] is None else LIMIT), ("loss", LIMIT)):
        if isinstance(rule[name], str):
            _text(rule[name], f"rule.{name}")
        elif rule[name] is not None:
            _number(rule[name], f"rule.{name}, unless a column's name,", 0, high)
    if rule["margin"] is None and rule["loss"] is not None:
        _refuse("rule.loss", "null, unless there is a margin")
    for name in CUTOFFS:
        if rule[name] not in ("inf", "-inf"):
            _number(rule[name], f'rule.{name}, unless "inf" or "-inf",')
    if float(rule["accept_below"]) > float(rule["reject_at"]):
        _refuse("rule.accept_below", "at most rule.reject_at")


def _reason(term: dict[str, Any], where: str, sizes: list[int]) -> None:
    if not isinstance(term["reason"], list):
        return _text(term["reason"], where)
    if not (term["parts"] and term["parts"][0]["factors"]):
        _refuse(where, "text, since the term's first part has no factor")
    for text in _array(term["reason"], where, sizes[term["parts"][0]["factors"][0]]):
        _text(text, f"each of {where}")


def _check_document(document: dict[str, Any]) -> None:
    _fields(document, "the document", [*_FIELDS, "reading", *_FIELDS_OF_SCORES])
    _settings(document)
    rule = document["rule"]
    scores = len(_array(document["intercepts"], "intercepts"))
    banded = float(rule["accept_below"]) < float(rule["reject_at"])
    if scores not in ((2,) if banded else (1, 2)):
        _refuse("intercepts", "one number for each score, and two if the rule has a band")
    _numbers(document["intercepts"], "intercepts", scores)
    factors: list[Any] = []
    sizes = []
    for i, factor in enumerate(_array(document["factors"], "factors")):
        sizes.append(_factor(factor, f"factors[{i}]", factors))
        factors.append(factor)
    for i, term in enumerate(_array(document["terms"], "terms")):
        _fields(term, f"terms[{i}]", ["name", "reason", "baseline", "parts"])
        _text(term["name"], f"terms[{i}].name")
        _numbers(term["baseline"], f"terms[{i}].baseline", scores)
        for j, part in enumerate(_array(term["parts"], f"terms[{i}].parts")):
            _part(part, f"terms[{i}].parts[{j}]", factors, sizes, scores)
        _reason(term, f"terms[{i}].reason", sizes)
