"""Read the code inside a term with R's operators and their precedence, and say what it uses."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from hdstat.core.errors import InputError
from hdstat.core.formula.transforms import FACTOR_MAKERS

STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""

# Python's tokenizer cannot read these, so they pass through it as names.
_OPERATORS = {"!": "_r_not_", "%%": "_r_mod_", "%/%": "_r_div_", "%in%": "_r_in_"}
_DOTTED = ("is.na", "as.numeric", "as.ordered", "as.Date", "na.rm", "Boundary.knots")
_HIDDEN = _OPERATORS | {name: f"_r_{name.replace('.', '_')}" for name in _DOTTED}
_WRITTEN = {hidden: written for written, hidden in _HIDDEN.items()}
_TOKEN = re.compile(
    rf"{STRING}|(?P<logic>&(?: ?&)?|\|(?: ?\|)?)|\b(?P<not>_r_not_) ?"
    rf"| ?\b(?P<infix>_r_(?:mod|div|in)_)\b ?|\b(?P<name>_r_\w+)"
)


@dataclass(frozen=True)
class Expression:
    """Code in a formula, such as ``log(x)``.

    Attributes
    ----------
    code : str
        Python, bracketed as R reads the term. ``!`` is ``~``, ``%%`` is ``%``, ``%/%`` is ``//``,
        ``a %in% b`` is ``is_in(a, b)``, and ``is.na`` is ``is_na``.
    columns : dict
        The data's columns, by their identifier in `code`.
    free : tuple of str
        Other names in `code`: functions and constants.
    called : frozenset of str
        Those of `free` that are called.
    declared : frozenset of str
        The columns that `code` declares to be factors.
    tested : frozenset of str
        The columns that `code` only compares, or tests for missing values.
    """

    code: str
    columns: dict[str, str]
    free: tuple[str, ...]
    called: frozenset[str]
    declared: frozenset[str]
    tested: frozenset[str]


def hide(text: str) -> str:
    """Return a name in place of one of R's operators or dotted names, and other text as it is."""
    return f" {_HIDDEN[text]} " if text in _OPERATORS else _HIDDEN.get(text, text)


def as_typed(code: str) -> str:
    """Undo `hide`."""

    def show(match: re.Match[str]) -> str:
        if match["logic"]:
            return match[0].replace(" ", "")
        if match["infix"]:
            return f" {_WRITTEN[match['infix']]} "
        return "!" if match["not"] else _WRITTEN.get(match[0], match[0])

    return _TOKEN.sub(show, code)


def _as_python(match: re.Match[str]) -> str:
    # Python's and, or and not have the precedence of R's &, | and !.
    if match["logic"]:
        return " and " if "&" in match[0] else " or "
    if match["infix"]:
        return f" @ {match['infix']} @ "
    if match["not"]:
        return " not "
    return match[0].removeprefix("_r_") if match[0] in _WRITTEN else match[0]


class _Operators(ast.NodeTransformer):
    """Replace the stand-ins for R's operators by operators that work on arrays."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        op = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return reduce(lambda a, b: ast.BinOp(a, op, b), map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        op = ast.Invert() if isinstance(node.op, ast.Not) else node.op
        return ast.UnaryOp(op, self.visit(node.operand))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        match node.left:
            case ast.BinOp(left, ast.MatMult(), ast.Name(name)) if name in _WRITTEN:
                # R's %op% binds tighter than * and /. A product in brackets starts further right.
                match left:
                    case ast.BinOp(op=ast.Mult() | ast.Div()) if left.col_offset == node.col_offset:
                        left.right = _infix(name, left.right, node.right)
                        return left
                return _infix(name, left, node.right)
        return node


def _infix(name: str, left: ast.expr, right: ast.expr) -> ast.expr:
    if name == "_r_in_":
        return ast.Call(ast.Name("is_in"), [left, right], [])
    return ast.BinOp(left, ast.Mod() if name == "_r_mod_" else ast.FloorDiv(), right)


def callee(node: ast.AST) -> str:
    """Return the last name of a called function, such as "where" for ``np.where(...)``."""
    function = getattr(node, "func", None)
    return getattr(function, "id", None) or getattr(function, "attr", "")


def read_expression(code: str, column_of: Callable[[str], str | None]) -> Expression:
    """Read code that went through `hide`. `column_of` gives an identifier's column, or None."""
    tree = _Operators().visit(ast.parse(_TOKEN.sub(_as_python, code).strip(), mode="eval")).body
    if callee(tree) == "is_in" and not code.startswith("is_in"):
        raise InputError("Write nesting as a / b, and a test of membership as I(a %in% c(1, 2)).")
    columns, free, called = {}, [], set()
    declared: list[ast.expr] = []
    tested: list[ast.expr] = []
    uses: Counter[str] = Counter()
    for node in list(ast.walk(tree)):
        # In R, arithmetic makes numbers of booleans. In numpy, True + True is True.
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.Mult):
            node.left = _times_one(node.left)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            node.operand = _times_one(node.operand)
        elif isinstance(node, ast.Name):
            uses[node.id] += 1
            if (name := column_of(node.id)) is None:
                free.append(node.id)
            else:
                columns[node.id] = name
        elif isinstance(node, ast.Compare):
            tested += [node.left, *node.comparators]
        elif isinstance(node, ast.Call):
            called.add(getattr(node.func, "id", ""))
            if getattr(node.func, "id", "") in FACTOR_MAKERS:
                declared += node.args[:1]
            elif callee(node) in ("is_in", "is_na", "isna", "isnull", "notna", "notnull"):
                tested += node.args[:1] or [getattr(node.func, "value", node)]
    as_factors, in_tests = (Counter(getattr(n, "id", "") for n in v) for v in (declared, tested))
    return Expression(
        ast.unparse(tree),
        columns,
        tuple(free),
        frozenset(called),
        frozenset(name for key, name in columns.items() if as_factors[key]),
        frozenset(name for key, name in columns.items() if in_tests[key] == uses[key]),
    )


def _times_one(node: ast.expr) -> ast.expr:
    numeric = isinstance(node, ast.BinOp) and not isinstance(node.op, ast.BitAnd | ast.BitOr)
    return node if numeric else ast.BinOp(node, ast.Mult(), ast.Constant(1))
