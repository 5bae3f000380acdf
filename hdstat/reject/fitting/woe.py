"""The formula term ``woe(column)``: weight of evidence, smoothed and cross-fitted by account."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from hdstat.core.checks import check_count, check_number
from hdstat.core.data.labels import LabelIndex
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.reject.ledger.entries import draw

_TEXT = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_COLUMN = rf"\s*(?:`[^`]*`|Q\((?:{_TEXT})\))\s*|[^,()]+"
_TERM = re.compile(
    rf"`[^`]*`|{_TEXT}|(?<![\w.])woe\(\s*(?:(?:C|factor)\((?P<labels>{_COLUMN})\)"
    rf"|(?:pd|pandas)\.cut\((?P<cut>{_COLUMN}),\s*(?:bins\s*=\s*)?\[(?P<edges>[^][]*)\]\s*\)"
    rf"|(?P<column>{_COLUMN}))\s*(?P<options>,[^()]*)?\)"
)


@dataclass(frozen=True)
class WoeTerm:
    """One ``woe(column, smoothing=20, n_folds=5, seed=0)``.

    Its codes are the positions of the `levels`, then one for a missing label and one for an
    unseen label. `labels` says that it was written ``woe(C(column))``, and `edges` come from
    ``woe(pd.cut(column, edges))``. A `binned` term has become a feature of the card.
    """

    column: str
    smoothing: float = 20.0
    n_folds: int = 5
    seed: int = 0
    levels: LabelIndex = field(default_factory=LabelIndex, compare=False)
    labels: bool = False
    edges: tuple[float, ...] = ()
    binned: bool = False

    @property
    def name(self) -> str:
        """The name of its coefficient."""
        return f"woe({self.column})"

    def folds(self, key: np.ndarray) -> np.ndarray:
        """Assign accounts to folds at random."""
        return (draw(key, "woe", self.seed) * self.n_folds).astype(np.intp)

    def count(self, codes: np.ndarray, key: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
        """Total the weight, and the weight of fraud, by fold and code."""
        size = len(self.levels) + 2
        cells = self.folds(key) * size + codes
        totals = [np.bincount(cells, w, self.n_folds * size) for w in (weights, weights * y)]
        return sparse.csr_array(np.reshape(totals, (-1, size)))  # a partition has few of the levels

    def tables(self, counts: Any) -> np.ndarray:
        """Return each code's weight of evidence: a row without each fold, then one from all."""
        by_fold = counts.toarray().reshape(2, self.n_folds, -1)
        total = by_fold.sum(axis=1, keepdims=True)
        size, bad = np.maximum(np.concatenate([total - by_fold, total], axis=1), 0)
        prior = (bad.sum(axis=1, keepdims=True) + 0.5) / (size.sum(axis=1, keepdims=True) + 1)
        shrunk = prior + (bad - size * prior) / (size + self.smoothing)
        return special.logit(shrunk) - special.logit(prior)


def find_terms(formula: Any, table: Table) -> tuple[Any, list[WoeTerm]]:
    """Rewrite each ``woe()`` of a formula as the name of a column, and list them."""
    found: dict[str, WoeTerm] = {}

    def rewrite(match: re.Match[str]) -> str:
        if not (text := (match["column"] or match["labels"] or match["cut"] or "").strip()):
            return match[0]
        column = ast.literal_eval(text[2:-1]) if text.startswith("Q(") else text.strip("`")
        table.array(column)  # refuses a name that is absent or repeated
        term = _with_options(column, match["options"] or "", match[0])
        term = replace(term, labels=bool(match["labels"]), edges=_edges(match["edges"], match[0]))
        if found.setdefault(column, term) != term:
            raise InputError(f"The formula has two different woe() terms of {column!r}. Keep one.")
        return f"Q({term.name!r})"

    if not isinstance(formula, str):
        return formula, []
    return _TERM.sub(rewrite, formula), list(found.values())


def _edges(numbers: str | None, text: str) -> tuple[float, ...]:
    """Return the inner edges of a cut. A scorecard's first and last bins are unbounded."""
    if numbers is None:
        return ()
    try:
        edges = [float(re.sub(r"(np|numpy|math)\.|\s", "", word)) for word in numbers.split(",")]
    except ValueError:
        edges = []
    if not 3 <= len(edges) <= 200 or not (np.diff(edges) > 0).all():
        raise InputError(f"{text!r} needs a list of 3 to 200 rising numbers as its edges.")
    return tuple(edges[1:-1])


def _with_options(column: str, options: str, text: str) -> WoeTerm:
    try:
        call: Any = ast.parse(f"woe(_{options})", mode="eval").body
        named = {item.arg: ast.literal_eval(item.value) for item in call.keywords}
        term = WoeTerm(column, *map(ast.literal_eval, call.args[1:]), **named)
    except (SyntaxError, TypeError, ValueError):
        raise InputError(
            f"{text!r} cannot be read. Write it as woe(column, smoothing=20, n_folds=5, seed=0)."
        ) from None
    smoothing = check_number("smoothing", term.smoothing, 0, strict=True)
    n_folds = check_count("n_folds", term.n_folds, 2, 20)
    return WoeTerm(column, smoothing, n_folds, check_count("seed", term.seed, 0))


def with_codes(table: Table, terms: Sequence[WoeTerm]) -> Table:
    """Add a numeric column of codes for each term, which stands in for its values."""
    if not terms:
        return table
    columns = {}
    for term in terms:
        codes = np.zeros(len(table))
        if term.levels:
            codes[:] = term.levels.read(table.array(term.column), term.column)[1]
        columns[term.name] = codes
    if isinstance(table.data, pd.DataFrame):
        return Table(table.data.assign(**columns))
    return Table(table.data.with_columns(**columns))
