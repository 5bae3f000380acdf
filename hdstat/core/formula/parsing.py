"""Turn a formula string into terms: patsy's grammar, with ``.``, ``^`` and lme4's bars."""

from __future__ import annotations

import ast
import keyword
import re
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

from patsy import PatsyError
from patsy.infix_parser import Operator, ParseNode
from patsy.parse_formula import parse_formula as _patsy_tree

from hdstat.core.data.table import no_such_column
from hdstat.core.errors import InputError
from hdstat.core.formula.syntax import STRING, Expression, as_typed, hide, read_expression
from hdstat.core.formula.transforms import VOCABULARY

MAX_LENGTH = 2_000_000
MAX_NESTING = 50
MAX_PRODUCTS = 100_000

Term = tuple[str, ...]

_BARS = [Operator("|", 2, 50), Operator("|", 1, 50)]  # `x || g` arrives as `x | (| g)`
_WORD = r"[\w.\u0300-\u036f]+"
_PIECE = re.compile(
    rf"`(?P<ticked>[^`]*)`|\bQ\(\s*(?P<quoted>{STRING})\s*\)|{STRING}"
    rf"|(?P<word>{_WORD}(?: +{_WORD})*)(?P<used>\s*(?:\(|=(?!=)))?|(?P<mark>[][(){{}}|^#])"
    r"|!(?!=)|%(?:in|/)?%"
)
_RESERVED = {*VOCABULARY, "offset"}
_ALIAS = re.compile(r"_column(\d+)_")


@dataclass(frozen=True)
class Terms:
    """A sum of terms. Each term is a tuple of labels: column names or keys of `expressions`."""

    intercept: bool
    terms: tuple[Term, ...]
    expressions: dict[str, Expression]

    def columns(self) -> list[str]:
        """List the data's columns that the terms use."""
        used: list[str] = []
        for term in self.terms:
            for label in term:
                expression = self.expressions.get(label)
                used.extend(expression.columns.values() if expression else (label,))
        return list(dict.fromkeys(used))


@dataclass(frozen=True)
class RandomTerm:
    """``(terms | group)``, or ``(terms || group)`` if not `correlated`."""

    terms: Terms
    group: Term
    correlated: bool


@dataclass(frozen=True)
class Formula:
    """A parsed formula. `response` has one term, or none in a one-sided formula."""

    response: Terms
    fixed: Terms
    random: tuple[RandomTerm, ...]
    offsets: Terms


@dataclass
class _Sum:
    terms: dict[frozenset[str], Term] = field(default_factory=dict)
    intercept: bool | None = None


@lru_cache(maxsize=16)
def parse(text: str, columns: tuple[str, ...], exclude: tuple[str, ...] = ()) -> Formula:
    """Parse a formula against the data's `columns`.

    ``.`` stands for every column but the response, the grouping columns and `exclude`.
    """
    if len(text) > MAX_LENGTH:
        raise InputError(f"The formula is over {MAX_LENGTH:,} characters long. Use 'y ~ .'.")
    if not text.strip():
        raise InputError("The formula is empty. Write it as 'y ~ x1 + x2'.")
    try:
        return _Walker(columns, exclude).formula(text)
    except (PatsyError, SyntaxError, tokenize.TokenError, UnicodeError) as error:
        cause = getattr(error, "message", None) or error.args[0]
    except RecursionError:
        cause = "it is nested too deeply"
    raise InputError(
        f"The formula {text[:200]!r} cannot be read: {cause}. Put unusual column names in "
        "backticks."
    )


def parse_expression(text: str, columns: tuple[str, ...]) -> Expression:
    """Parse the code of a single term."""
    walker = _Walker(columns, ())
    return walker.expression(walker.tokens(text))


def as_offset(expression: Expression) -> Expression | None:
    """Return the argument of ``offset(...)``, or None if the expression is anything else."""
    if not expression.code.startswith("offset("):
        return None
    match ast.parse(expression.code, mode="eval").body:
        case ast.Call(ast.Name(), [inner], []):
            free = list(expression.free)
            free.remove("offset")
            return replace(expression, code=f"({ast.unparse(inner)}) * 1", free=tuple(free))
    return None


class _Walker:
    def __init__(self, columns: tuple[str, ...], exclude: tuple[str, ...]) -> None:
        self.columns, self.known = columns, set(columns)
        self.not_in_dot = set(exclude)
        self.aliased: dict[str, int] = {}
        self.expressions: dict[str, Expression] = {}
        self.depth = 0

    def tokens(self, text: str) -> str:
        code = _PIECE.sub(self._rewrite, text)
        self.names = list(self.aliased)
        return code

    def formula(self, text: str) -> Formula:
        code = self.tokens(text)
        if other := re.search(r"\b(as|is)\.\w+(?=\()", code):
            raise InputError(
                f"R's {other[0]}() does not work in a formula. Compute the column in the data."
            )
        if "\0" in code:
            raise SyntaxError("it holds a null character")
        *left, right = _patsy_tree(code, _BARS).args
        if left and left[0].type == "/":  # a ratio such as k / n, since a response cannot be nested
            side, rest = code.split("~", 1)
            *left, right = _patsy_tree(f"I({side.strip()}) ~{rest}", _BARS).args
        response = self._terms(self._sum(left[0]) if left else _Sum(), intercept=False)
        if left and (len(response.terms) != 1 or len(response.terms[0]) != 1):
            raise InputError("A formula has one response. Wrap arithmetic in I(), as I(a - b).")
        self.not_in_dot.update(response.columns())
        # Bars go first, so that `.` can leave their groups out.
        parts = list(_chain(right))
        random = [t for sign, node in parts if node.type == "|" for t in self._bar(sign, node)]
        fixed = self._add([part for part in parts if part[1].type != "|"])
        offsets = {}
        for label, expression in list(self.expressions.items()):
            if (inner := as_offset(expression)) and fixed.terms.pop(frozenset([label]), None):
                offsets[label] = inner
                sides = [self._terms(fixed), response, *(term.terms for term in random)]
                if not any(label in term for side in sides for term in side.terms):
                    del self.expressions[label]
        alone = Terms(False, tuple((label,) for label in offsets), offsets)
        return Formula(response, self._terms(fixed), tuple(random), alone)

    def _rewrite(self, match: re.Match[str]) -> str:
        """Make one piece of text fit for Python's tokenizer."""
        word, mark = match["word"], match["mark"]
        if match["ticked"] is not None:
            return self._alias(match["ticked"])
        if match["quoted"]:
            return self._alias(ast.literal_eval(match["quoted"]))
        if word and not match["used"] and word in self.known and not _is_number(word):
            plain = word.isascii() and word.isidentifier() and not keyword.iskeyword(word)
            hidden = word in _RESERVED or word.startswith("_r_") or _ALIAS.search(word)
            return word if plain and not hidden else self._alias(word)
        mark = mark or (match["used"] or "").strip()
        self.depth += (mark in ("(", "[", "{")) - (mark in (")", "]", "}"))
        if self.depth > MAX_NESTING:
            raise SyntaxError(f"it nests more than {MAX_NESTING} brackets")
        if mark == "#":
            raise SyntaxError("'#' would hide the rest of it")
        if mark == "|" and self.depth == 0:
            raise InputError("A random term needs its brackets, as in 'y ~ x + (1 + x | g)'.")
        if word:
            return hide("factor" if word == "as.factor" else word) + (match["used"] or "")
        return "**" if mark == "^" else hide(match[0])

    def _alias(self, name: str) -> str:
        if name not in self.known:
            raise no_such_column(name, self.columns)
        return f"_column{self.aliased.setdefault(name, len(self.aliased))}_"

    def _restore(self, code: str) -> str:
        names = self.names
        return _ALIAS.sub(lambda m: names[int(m[1])] if int(m[1]) < len(names) else m[0], code)

    def _terms(self, total: _Sum, intercept: bool = True) -> Terms:
        if total.intercept is not None:
            intercept = total.intercept
        return Terms(intercept, tuple(total.terms.values()), self.expressions)

    def _bar(self, sign: int, node: ParseNode) -> list[RandomTerm]:
        if sign < 0 or len(node.args) != 2:
            raise InputError("Write a random term as '+ (1 + x | g)'.")
        left, right = node.args
        correlated = not (right.type == "|" and len(right.args) == 1)
        groups = self._sum(right if correlated else right.args[0])
        names = [label for term in groups.terms.values() for label in term]
        if groups.intercept is not None or not names:
            raise InputError("The right side of a bar names the groups, as in (1 | g).")
        for name in names:
            if name not in self.known:
                raise InputError(
                    f"Groups must be columns, as in (1 | g), (1 | a:b) or (1 | a/b), not {name!r}. "
                    "Any column serves as labels, without factor()."
                )
        self.not_in_dot.update(names)
        terms = self._terms(self._sum(left))
        if not (terms.intercept or terms.terms):
            raise InputError(f"The random term for {names[0]!r} has no intercept and no slope.")
        return [RandomTerm(terms, group, correlated) for group in groups.terms.values()]

    def _sum(self, node: ParseNode) -> _Sum:
        return self._add(list(_chain(node)))

    def _add(self, parts: list[tuple[int, ParseNode]]) -> _Sum:
        total = _Sum()
        for sign, node in parts:
            part = self._operand(node)
            if part.intercept is not None:
                total.intercept = part.intercept == (sign > 0)
            for key, term in part.terms.items():
                if sign > 0:
                    total.terms.setdefault(key, term)
                else:
                    total.terms.pop(key, None)
        return total

    def _operand(self, node: ParseNode) -> _Sum:
        if node.type in ("ZERO", "ONE"):
            return _Sum(intercept=node.type == "ONE")
        if node.type in ("PYTHON_EXPR", "NUMBER"):
            return _collect([(label,) for label in self._atom(node.token.extra)])
        if node.type in ("+", "-"):
            return self._sum(node)
        if node.type in ("|", "~"):
            raise SyntaxError(f"{node.type!r} is out of place")
        left = self._factors(node.args[0])
        if node.type == "**":
            return _collect(_power(left, node.args[1]))
        right = self._factors(node.args[1])
        if node.type == "/":
            return _collect(left + _products([sum(left, ())], right))
        return _collect((left + right if node.type == "*" else []) + _products(left, right))

    def _factors(self, node: ParseNode) -> list[Term]:
        part = self._operand(node)
        if part.intercept:
            raise SyntaxError("the intercept cannot be part of an interaction")
        return list(part.terms.values())

    def _atom(self, code: str) -> list[str]:
        if code == ".":
            return [name for name in self.columns if name not in self.not_in_dot]
        label = self._restore(as_typed(code))
        if label in self.known and (code.isidentifier() or label == code) and not _is_number(code):
            return [label]
        if _is_number(code):
            raise SyntaxError(f"the number {code} is not a term (arithmetic goes inside I())")
        if re.fullmatch(r"[\w. ]+", as_typed(code)):
            raise no_such_column(label, self.columns)
        if label in self.known:
            label = f"I({label})"
        self.expressions[label] = self.expression(code)
        return [label]

    def expression(self, code: str) -> Expression:
        return read_expression(code, self._column_of)

    def _column_of(self, identifier: str) -> str | None:
        name = self._restore(identifier)
        return name if name in self.known and identifier not in _RESERVED else None


def _is_number(text: str) -> bool:
    return re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) is not None


def _chain(node: ParseNode) -> Iterator[tuple[int, ParseNode]]:
    """Yield the signed operands of a sum from left to right, without recursion."""
    parts = []
    while node.type in ("+", "-") and len(node.args) == 2:
        parts.append((1 if node.type == "+" else -1, node.args[1]))
        node = node.args[0]
    if node.type in ("+", "-"):
        yield (1 if node.type == "+" else -1), node.args[0]
    else:
        yield 1, node
    yield from reversed(parts)


def _collect(terms: list[Term]) -> _Sum:
    total = _Sum()
    for term in terms:
        total.terms.setdefault(frozenset(term), term)
    return total


def _products(left: list[Term], right: list[Term]) -> list[Term]:
    if len(left) * len(right) > MAX_PRODUCTS:
        raise InputError(
            f"An interaction in the formula expands to {len(left) * len(right):,} terms; the "
            f"limit is {MAX_PRODUCTS:,}. Name the interactions that you need."
        )
    return [tuple(dict.fromkeys(a + b)) for a in left for b in right]


def _power(base: list[Term], exponent: ParseNode) -> list[Term]:
    text = exponent.token.extra if exponent.type in ("ONE", "NUMBER") else ""
    if not (text.isdecimal() and 0 < len(text) < 6 and int(text) > 0):
        raise SyntaxError("outside I(), '^' and '**' take a whole number: the order of interaction")
    terms = base
    for _ in range(min(int(text), len(base)) - 1):
        terms = list(_collect(terms + _products(base, terms)).terms.values())
    return terms
