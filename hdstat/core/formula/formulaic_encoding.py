"""Encode a `formulaic.Formula`, under the guards that formula strings get."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.types import Factor as FormulaicFactor
from formulaic.parser.types import Term
from formulaic.transforms import TRANSFORMS

from hdstat.core.checks import check_memory
from hdstat.core.data.columns import Column, as_numbers
from hdstat.core.data.labels import Factor, read_factor
from hdstat.core.data.sample import Sample
from hdstat.core.data.table import Table, no_such_column
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.encoding import portable
from hdstat.core.formula.transforms import unseen_levels
from hdstat.core.formula.variables import check_text


class FormulaicSide:
    """The columns and other names that one side of a formula uses."""

    def __init__(self, terms: Any, table: Table, namespace: Mapping[str, Any]) -> None:
        if not isinstance(terms, formulaic.SimpleFormula):
            raise InputError("A formulaic.Formula cannot hold '|'. Pass random terms in a string.")
        self.terms = terms
        self.namespace: dict[str, Any] = {}
        self.undeclared: set[str] = set()
        self.factors = {f.expr: f for term in terms for f in term.factors}
        self.uses = {expr: self._columns(f, table, namespace) for expr, f in self.factors.items()}
        self.sources = list(dict.fromkeys(name for names in self.uses.values() for name in names))

    def _columns(self, factor: Any, table: Table, namespace: Mapping[str, Any]) -> list[str]:
        if factor.eval_method == FormulaicFactor.EvalMethod.LOOKUP:
            self.undeclared.add(factor.expr)
            return [factor.expr]
        names = re.findall(r"`([^`]*)`", factor.expr)
        for node in ast.walk(ast.parse(re.sub(r"`[^`]*`", "0", factor.expr), mode="eval")):
            if isinstance(node, ast.BitXor):
                raise InputError(
                    f"formulaic reads '^' in {factor.expr!r} as XOR. Write '**' for a power, or "
                    "pass the formula as a string."
                )
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Q":
                names.append(ast.literal_eval(node.args[0]))
            elif isinstance(node, ast.Name) and node.id in table:
                names.append(node.id)
            elif isinstance(node, ast.Name) and node.id not in TRANSFORMS:
                if node.id not in namespace:
                    raise no_such_column(node.id, table.names)
                self.namespace[node.id] = namespace[node.id]
        if not factor.expr.startswith("C("):
            self.undeclared.update(names)
        return names


@contextmanager
def _guarded() -> Iterator[None]:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            yield
        except (FormulaicError, DataMismatchWarning) as error:
            raise InputError(f"formulaic cannot encode the data: {error}") from None


class FormulaicEncoder:
    """The `Encoder` of a `formulaic.Formula`. Names, order and values are formulaic's."""

    plain: Sequence[str] = ()

    def __init__(self, side: FormulaicSide, sample: Sample) -> None:
        self._side, self.sources = side, side.sources
        self._levels: dict[str, list[Any]] = {}
        for name in self.sources:
            column = sample.columns[name]
            if name in side.undeclared:
                check_text(column, name)
            if isinstance(column, Factor):
                self._levels[name] = column.levels
        width = sum(map(len, self._levels.values())) + len(side.factors)
        check_memory(
            2 * len(sample) * width,
            f"A design matrix of {len(sample):,} rows and about {width:,} columns",
            "Merge the levels of its factors, or leave some out.",
        )
        with _guarded():
            self._spec = self._build(side.terms, sample).model_spec
        self.names = list(self._spec.column_names)

    def __getstate__(self) -> dict[str, Any]:
        side = object.__new__(FormulaicSide)
        side.__dict__ = {**self._side.__dict__, "namespace": portable(self._side.namespace)}
        return {**self.__dict__, "_side": side}

    def _frame(self, sample: Sample) -> pd.DataFrame:
        data = {name: self._input(sample.columns[name], name) for name in self.sources}
        return pd.DataFrame(data, index=range(len(sample)))

    def _input(self, column: Column, name: str) -> Any:
        if name not in self._levels:
            values = as_numbers(column, name)
            whole = name not in self._side.undeclared and (values % 1 == 0).all()
            return values.astype(int) if whole else values
        factor, levels = (
            column if isinstance(column, Factor) else read_factor(column),
            self._levels[name],
        )
        codes = factor.positions(levels)
        if (codes < 0).any():
            raise InputError(
                f"{name!r} holds {unseen_levels(factor, codes)}, but the model knows only the "
                f"levels {listing(levels)}. Recode or drop those rows."
            )
        factor = Factor(codes, levels)
        return np.array(levels)[codes] if factor.is_boolean else factor.to_pandas()

    def _build(self, terms: Any, sample: Sample) -> Any:
        return terms.get_model_matrix(
            self._frame(sample), context=self._side.namespace, na_action="ignore", output="numpy"
        )

    def _matrix(self, terms: Any, sample: Sample) -> np.ndarray:
        with _guarded():
            matrix = np.array(self._build(terms, sample), dtype=float, order="F")
        finite = np.isfinite(matrix).all(axis=0)
        if not finite.all():
            raise InputError(
                f"The term {self.names[int(finite.argmin())]!r} is infinite or undefined in some "
                "rows. Check its columns for values outside its domain."
            )
        return matrix

    @property
    def term_columns(self) -> dict[str, range]:
        """The matrix's columns, by term."""
        return {
            "Intercept" if str(term) == "1" else str(term): range(span.start, span.stop)
            for term, span in self._spec.term_slices.items()
        }

    @property
    def term_sources(self) -> dict[str, list[str]]:
        """The columns of the data, by term."""
        uses = self._side.uses
        own = {str(t): [name for f in t.factors for name in uses[f.expr]] for t in self._side.terms}
        return {"Intercept": []} | own

    @property
    def _categorical(self) -> list[str]:
        kind = FormulaicFactor.Kind.CATEGORICAL
        return [expr for expr, state in self._spec.encoder_state.items() if state[0] == kind]

    @property
    def factor_sources(self) -> list[str]:
        """The columns of the data that enter as factors."""
        found = [name for expr in self._categorical for name in self._side.uses[expr]]
        return list(dict.fromkeys([*found, *self._levels]))

    def fitted_matrix(self, sample: Sample, balanced: str | None = None) -> np.ndarray:
        """Encode the fitting rows; any `balanced` basis gives sum contrasts."""
        if not balanced:
            return self.encode(sample)
        factors = dict(self._side.factors)
        for expr in self._categorical:
            inner = f"`{expr}`" if expr in self.sources else expr
            factors[expr] = FormulaicFactor(f"C({inner}, contr.sum)", eval_method="python")
        terms = [Term([factors[f.expr] for f in term.factors]) for term in self._side.terms]
        return self._matrix(formulaic.SimpleFormula(terms, _ordering="none"), sample)

    def encode(self, sample: Sample) -> np.ndarray:
        """Encode new rows."""
        return self._matrix(self._spec, sample)
