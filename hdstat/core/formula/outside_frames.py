"""Take what a term needs from a frame that it names, as in ``I(x - data["x"].mean())``."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any

import numpy as np

from hdstat.core.data.containers import is_frame
from hdstat.core.errors import InputError
from hdstat.core.formula.syntax import Expression


def outside_vector(name: str) -> InputError:
    """Build the refusal of a vector that would be paired with the rows by position."""
    return InputError(
        f"The formula uses {name!r}, a vector from outside the data. Add it to the data as a "
        "column, and use the column's name, so that its rows stay matched."
    )


def _root(node: ast.AST) -> str:
    """Return the name that a chain of attributes, subscripts and calls starts from."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def without_frames(expression: Expression, names: dict[str, Any], n_rows: int) -> Expression:
    """Replace each look-up in a frame by a constant, which is added to `names`.

    A model then neither keeps the frame nor changes when the frame does.
    """
    frames = {name for name in expression.free if is_frame(names.get(name))}
    if not frames:
        return expression
    columns = expression.columns.keys()

    class Lookups(ast.NodeTransformer):
        beside_column = True

        def visit(self, node: ast.AST) -> ast.AST:
            used, code = _names(node), ast.unparse(node)
            if _root(node) in frames and columns.isdisjoint(used) and used <= names.keys():
                try:
                    value = eval(code, dict(names))
                except (AttributeError, LookupError, TypeError, ValueError):
                    return node  # running the term reports it
                if not callable(value) and not is_frame(value):
                    if self.beside_column and np.shape(value)[:1] == (n_rows,):
                        raise outside_vector(code)
                    key = f"_hd_constant{len(names)}"
                    names[key] = value
                    return ast.Name(key, ast.Load())
            # A vector may be summarised, as in mean(data["x"]), or be a table to look rows up in.
            paired = not columns.isdisjoint(used) and _root(node) not in frames
            outer, self.beside_column = self.beside_column, paired
            self.generic_visit(node)
            self.beside_column = outer
            return node

    tree = Lookups().visit(ast.parse(expression.code, mode="eval"))
    free = tuple(sorted(_names(tree) - columns))
    return replace(expression, code=ast.unparse(tree), free=free)
