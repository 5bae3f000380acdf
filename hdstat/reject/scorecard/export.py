"""Turn a fitted formula into a scorecard's factors and terms, or refuse a term by name."""

from __future__ import annotations

import ast
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from hdstat.core.data.columns import as_numbers, is_missing, is_numeric
from hdstat.core.data.labels import Factor, read_factor
from hdstat.core.errors import InputError, suggestion
from hdstat.core.formula.encoding import TermEncoder
from hdstat.core.formula.transforms import FACTOR_MAKERS
from hdstat.core.formula.variables import Variable
from hdstat.reject.cells import BinnedTerm, Cells
from hdstat.reject.fitting.features import without_rows
from hdstat.reject.fitting.rule import Policy
from hdstat.reject.fitting.training import TrainingSet
from hdstat.reject.scorecard.card_format import FORMAT, VERSION
from hdstat.reject.scorecard.expressions import evaluate, leaves_of
from hdstat.reject.scorecard.factors import CardFactor, stored_levels
from hdstat.reject.scorecard.scorer import Scorer
from hdstat.reject.scorecard.settings import CUTOFFS, ReadingRules
from hdstat.reject.scorecard.translation import Translator, UnsupportedError, called

_POINTS = (600.0, 50.0, 20.0)
_READS_GAPS = re.compile(r"\b(is_in|is_na|isna|isnull|isnan|notna|notnull|nan_to_num|fmin|fmax)\(")


class Exporter:
    """A fit as a scorecard's document.

    Parameters
    ----------
    training, policy, title
        The written-out terms, with their coefficients and the cut-offs.
    binned : sequence of BinnedTerm
        The features that add to the scores by cell.
    margin, loss : float or str, optional
        A number or a column, for a rule that weighs the expected loss. By default the margin is
        the rule's, and a bad loan loses its amount less that margin.

    Attributes
    ----------
    unsupported : list of str
        The terms that the format cannot hold.
    """

    def __init__(
        self,
        training: TrainingSet,
        policy: Policy,
        title: str,
        binned: Sequence[BinnedTerm] = (),
        margin: float | str | None = None,
        loss: float | str | None = None,
    ) -> None:
        design, self.binned = training.design, binned
        self.stakes = {"margin": policy.rule.margin if margin is None else margin, "loss": loss}
        if policy.rule.margin is None:
            self.stakes = dict.fromkeys(self.stakes)
        self.training, self.rule, self.encoder = training, policy.rule, cast(Any, design.encoder)
        self.description = f"{title}: {design.formula or design.response}"
        self.columns, self.dates = design.sample.columns, set(design.sample.clocks)
        self._sources = self.encoder.term_sources
        tables = zip(training.woe, training.woe_tables, strict=True)
        self.woe = {term.name: (term, table[-1]) for term, table in tables}
        self.beta = np.zeros((len(design.names), policy.beta.shape[1]))
        self.means = np.zeros(len(design.names))
        self.beta[training.kept], self.means[training.kept] = policy.beta, training.means
        self.factors: list[dict[str, Any]] = []
        self.exported, self.unsupported = {}, []
        for name in filter(self._sources.get, self.encoder.term_columns):
            try:
                self.exported[name] = self.parts(name, self.beta[self.encoder.term_columns[name]])
            except UnsupportedError:
                self.unsupported.append(name)
        self.unsupported += [cells.column for cells, *_ in binned if not _storable(cells.levels)]

    def document(
        self,
        points: Sequence[float] = _POINTS,
        on_missing: str = "undecided",
        integer: bool = False,
        cutoff: float | None = None,
        reasons: Mapping[str, str] | None = None,
    ) -> dict[str, Any]:
        """Return the document, or refuse the first term that it cannot hold."""
        if self.unsupported:
            raise InputError(
                f"The term {self.unsupported[0]!r} cannot be exported. A scorecard holds "
                "arithmetic, comparisons, common functions, scale(), poly(), pd.cut(), factors and "
                "woe() from a formula string, but no dates and no splines. Compute this term "
                "beforehand, as a column of numbers or text."
            )
        document = self._document(self.factors, self.exported, points, on_missing)
        document["points"]["integer"], document["rule"]["min_points"] = integer, cutoff
        terms = {term["name"]: term for term in document["terms"]}
        for name, text in dict(reasons or {}).items():
            if name not in terms or not isinstance(text, str):
                raise InputError(
                    f"reasons must give text for terms of the scorecard, but it has {name!r}: "
                    f"{text!r}. {suggestion(str(name), terms)}"
                )
            terms[name]["reason"] = text
        return document

    def column_scorer(self) -> Scorer:
        """Return the scorer of a document that has a part for each column of the design."""
        names = self.encoder.names
        parts = {
            term: [_part([], [["column", names[j]]], self.beta[j, :, None]) for j in span]
            for term, span in self.encoder.term_columns.items()
        }
        document = self._document([], parts, _POINTS, "undecided")
        return Scorer(document, without_rows(self.training.design), list(self.woe.values()))

    def _document(
        self, factors: list[Any], parts: Mapping[str, Any], points: Sequence[float], on_missing: str
    ) -> dict[str, Any]:
        # Terms of the same columns, such as x and I(x^2), are joined into one reason for rejection.
        spans, groups, terms = self.encoder.term_columns, defaultdict(list), []
        for name in spans:
            groups[frozenset(self._sources[name])].append(name)
        constant = [j for name in groups.pop(frozenset(), []) for j in spans[name]]
        for members in groups.values():
            at = [j for name in members for j in spans[name]]
            baseline = (self.means[at] @ self.beta[at]).tolist()
            own = [part for name in members for part in parts[name]]
            name = " + ".join(members)
            terms.append({"name": name, "reason": name, "baseline": baseline, "parts": own})
        factors = list(factors)
        for cells, effects, counts in self.binned:
            factors.append(_binned_factor(cells))
            effects = np.reshape(effects, (cells.size, -1))
            terms.append(
                {
                    "name": cells.column,
                    "reason": CardFactor(factors[-1]).phrases,
                    "baseline": np.average(effects, axis=0, weights=counts).tolist(),
                    "parts": [_part([len(factors) - 1], [], effects.T)],
                }
            )
        cutoffs = {name: getattr(self.rule, name) for name in CUTOFFS}
        amount = self.training.ledger.roles.columns.get("amount")
        return {
            "format": FORMAT,
            "version": VERSION,
            "description": self.description,
            "amount": {"column": amount, "minimum": self.training.min_amount},
            "on_missing": on_missing,
            "points": dict(zip(("base", "odds", "double"), points, strict=True))
            | {"integer": False},
            "rule": {name: str(v) if math.isinf(v) else v for name, v in cutoffs.items()}
            | self.stakes
            | {"min_points": None},
            "reading": ReadingRules()._asdict(),
            "intercepts": self.beta[constant].sum(axis=0).tolist(),
            "factors": factors,
            "terms": terms,
        }

    def parts(self, name: str, beta: np.ndarray) -> list[dict[str, Any]]:
        """Return the parts of one term, given the coefficients of its columns."""
        if name in self.woe:
            term, values = self.woe[name]
            seen = np.flatnonzero(values[:-2])
            levels = _levels([term.levels[i] for i in seen.tolist()])
            at = self._add({"column": term.column, **levels, "open": True})
            return [_part([at], [], np.outer(beta, np.r_[values[seen], values[-2:]]))]
        if isinstance(self.encoder, TermEncoder) and name not in self.encoder.plain:
            return self.coded(name, beta)
        numeric = name in self.columns and is_numeric(self.columns[name])
        if (numeric or name in self.encoder.plain) and name not in self.dates:
            return [_part([], [["column", name]], beta.T)]
        raise UnsupportedError

    def _expressions(
        self, variable: Variable, wrappers: Sequence[str] = ()
    ) -> list[tuple[Any, Any]]:
        """Translate each column of a variable, inside any wrapper, and give its fitted values."""
        code = variable.expression
        tree = ast.parse(code.code if code else "x", mode="eval").body
        while isinstance(tree, ast.Call) and called(tree) in wrappers and tree.args:
            tree = tree.args[0]
        names = code.columns if code else {"x": variable.label}
        text = {name for name in variable.sources if _is_text(self.columns[name])}
        found = Translator(
            {key: name for key, name in names.items() if name not in text},
            {key: name for key, name in names.items() if name in text},
            self.encoder.namespace,
            variable.learnt,
            "nullable" if self._fills_gaps(variable) else "column",
            self._among,
        ).each_column(tree)
        try:
            data = {name: as_numbers(self.columns[name], name) for name in leaves_of(found)}
        except InputError:
            raise UnsupportedError from None
        for i in leaves_of(found, ["among"]):
            column = cast(Factor, self.columns[self.factors[i]["column"]])
            among = column.positions(self.factors[i]["levels"]) >= 0
            data[i] = np.where(column.codes < 0, np.nan, among)
        with np.errstate(all="ignore"):
            rows = np.zeros(len(cast(Any, variable.value)))
            return [(expression, evaluate(expression, data) + rows) for expression in found]

    def _among(self, column: str, levels: Sequence[Any]) -> list[Any]:
        if not set(map(type, levels)) <= {str}:
            raise UnsupportedError
        entry = {"column": column, "levels": list(dict.fromkeys(levels)), "open": True}
        return ["among", self._add(entry)]

    def numbers(self, variable: Variable) -> list[Any]:
        """Return an expression for each column of a numeric variable."""
        expressions, values = zip(*self._expressions(variable), strict=True)
        fitted = np.reshape(cast(Any, variable.value), (len(values[0]), -1)).T
        slack = 1e-10 * np.abs(fitted).max(axis=1, keepdims=True)
        if len(values) != len(fitted) or not (np.abs(values - fitted) <= slack).all():
            raise UnsupportedError
        return list(expressions)

    def factor(self, variable: Variable) -> tuple[int, np.ndarray]:
        """Add a factor. Return its position, and the variable's level for each of its levels."""
        source, *others = variable.sources
        column, value = self.columns[source], variable.value
        assert isinstance(value, Factor)
        labelled = isinstance(column, Factor) or source in variable.declared
        if labelled and not others and not self._fills_gaps(variable):
            labels = read_factor(column)
            entry: dict[str, Any] = {"column": source}
        else:
            expression, inner = self._expressions(variable, FACTOR_MAKERS)[0]
            labels, entry = read_factor(inner), {"expression": expression}
        if (labels.codes < 0).any():
            raise UnsupportedError
        level = np.zeros(len(labels.levels), dtype=np.intp)
        level[labels.codes] = value.codes
        if not np.array_equal(level[labels.codes], value.codes):
            raise UnsupportedError
        return self._add(entry | _levels(labels.levels) | {"open": False}), level

    def _fills_gaps(self, variable: Variable) -> bool:
        """Tell whether a variable has a value in some rows with a missing column."""
        code = variable.expression.code if variable.expression else ""
        filled = any(is_missing(self.columns[name]).any() for name in variable.sources)
        return filled or bool(_READS_GAPS.search(code))

    def _add(self, entry: dict[str, Any]) -> int:
        if entry not in self.factors:
            self.factors.append(entry)
        return self.factors.index(entry)

    def coded(self, name: str, beta: np.ndarray) -> list[dict[str, Any]]:
        """Collapse the columns that patsy made of a term into tables of weights by level."""
        info, parts = self.encoder.info, []
        term = next(t for t in info.terms if t.name() == name)
        for piece in info.term_codings[term]:
            own, beta = beta[: piece.num_columns], beta[piece.num_columns :]
            variables = [self.encoder.variables[factor.name()] for factor in piece.factors]
            bases, used, numeric = [], [], []
            for factor, variable in zip(piece.factors, variables, strict=True):
                if variable.levels:
                    position, level = self.factor(variable)
                    bases.append(piece.contrast_matrices[factor].matrix[level])
                    used.append(position)
                else:
                    numeric.append(self.numbers(variable))
                    bases.append(np.eye(len(numeric[-1])))
            # patsy's first factor varies fastest.
            table = own.reshape([*(basis.shape[1] for basis in bases), -1], order="F")
            for basis in bases:
                table = np.tensordot(table, basis, (0, 1))
            axes = [i + 1 for i, variable in enumerate(variables) if not variable.levels]
            table = np.moveaxis(table, axes, range(len(axes)))
            for at in itertools.product(*(range(len(options)) for options in numeric)):
                numbers = [options[i] for options, i in zip(numeric, at, strict=True)]
                parts.append(_part(used, numbers, table[at].reshape(beta.shape[1], -1)))
        return parts


def _is_text(column: Any) -> bool:
    return isinstance(column, Factor) and not column.is_boolean


def _storable(levels: Sequence[Any]) -> bool:
    kinds = set(map(type, levels))
    return kinds <= {int, float} or kinds in ({str}, {bool})


def _levels(levels: Sequence[Any]) -> dict[str, Any]:
    if not _storable(levels):
        raise UnsupportedError
    return stored_levels("levels", levels)


def _binned_factor(cells: Cells) -> dict[str, Any]:
    if cells.groups is not None:
        return {"column": cells.column, **stored_levels("groups", cells.groups)}
    edges, specials = list(map(float, cells.edges)), list(map(float, cells.specials))
    return {"column": cells.column, "edges": edges, "specials": specials}


def _part(factors: list[int], numbers: list[Any], weights: np.ndarray) -> dict[str, Any]:
    return {"factors": factors, "numbers": numbers, "weights": weights.tolist()}
