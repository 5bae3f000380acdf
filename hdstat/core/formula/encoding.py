"""Turn terms into a design matrix. patsy picks the coding; plain numeric columns bypass it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
import patsy
from patsy.builtins import C

from hdstat.core.checks import check_memory
from hdstat.core.data.columns import Column
from hdstat.core.data.labels import Factor
from hdstat.core.data.sample import Sample
from hdstat.core.errors import InputError
from hdstat.core.formula.parsing import Term, Terms
from hdstat.core.formula.program import Program
from hdstat.core.formula.variables import Variable


class Encoder(Protocol):
    """What turns complete rows into a design matrix, the same way at fit and at predict.

    Attributes
    ----------
    names : list of str
        The matrix's columns.
    plain : sequence of str
        Numeric columns of the data that are copied as they are.
    sources : list of str
        The other columns of the data that it reads.
    programs : dict
        The `Program` of each expression, by its label.
    bare : list of str
        Those of `sources` that are used outside an expression.
    """

    names: list[str]
    plain: Sequence[str]
    sources: list[str]
    programs: dict[str, Program]
    bare: list[str]

    @property
    def term_columns(self) -> dict[str, range]:
        """The matrix's columns, by term."""

    @property
    def term_sources(self) -> dict[str, list[str]]:
        """The columns of the data, by term."""

    @property
    def factor_sources(self) -> list[str]:
        """The columns of the data that enter as factors."""

    def fitted_matrix(self, sample: Sample, balanced: str | None = None) -> np.ndarray:
        """Encode the fitting rows; `Design.balanced_matrix` explains `balanced`."""

    def encode(self, sample: Sample) -> np.ndarray:
        """Encode new rows."""


def lone_columns(terms: Terms) -> list[str]:
    """List the columns that are terms by themselves and take part in no interaction."""
    taken = {label for term in terms.terms if len(term) > 1 for label in term}
    taken.update(terms.expressions)
    return [term[0] for term in terms.terms if term[0] not in taken]


class _Balanced(patsy.Treatment):
    """Differences from the first level, with every level weighted equally in other terms."""

    def code_without_intercept(self, levels: Sequence[Any]) -> patsy.ContrastMatrix:
        coded = super().code_without_intercept(levels)
        return patsy.ContrastMatrix(coded.matrix - coded.matrix.mean(axis=0), coded.column_suffixes)


_BALANCED = {"treatment": _Balanced, "sum": patsy.Sum}


class TermEncoder:
    """The `Encoder` of a formula string. Names, order and values are those of patsy."""

    def __init__(
        self,
        terms: Terms,
        plain: Sequence[str],
        columns: Mapping[str, Column],
        programs: Mapping[str, Program],
    ) -> None:
        self.terms, self.plain = terms, plain
        bypass = set(plain)
        self._coded = [term for term in terms.terms if term[0] not in bypass]
        labels = dict.fromkeys(label for term in self._coded for label in term)
        self.programs = {label: programs[label] for label in labels if label in programs}
        self.bare = [label for label in labels if label not in programs]
        self.variables = {
            label: Variable(label, programs.get(label) or columns[label]) for label in labels
        }
        self.sources = list(dict.fromkeys(s for v in self.variables.values() for s in v.sources))
        self._columns = {name: columns[name] for name in self.sources}
        if self._coded:
            self._check_factors()
            self.info = self._design_info(balanced=None)
            self._merge(bypass)
        else:
            first = int(terms.intercept)
            self.names = ["Intercept"] * first + list(plain)
            self._plain_at: Any = np.arange(first, len(self.names))

    def __reduce__(self) -> tuple[Any, ...]:
        # patsy's objects refuse pickle, so they are rebuilt from the columns that they saw.
        return TermEncoder, (self.terms, self.plain, self._columns, self.programs)

    @property
    def namespace(self) -> dict[str, Any]:
        """The caller's functions and constants that the terms use."""
        return {k: v for program in self.programs.values() for k, v in program.namespace.items()}

    def _check_factors(self) -> None:
        sizes = {label: len(v.levels) for label, v in self.variables.items() if v.levels}
        n = len(next(iter(self._columns.values())))
        for label, size in sizes.items():
            if size == 1:
                raise InputError(
                    f"The factor {label!r} has only one level, {self.variables[label].levels}, "
                    "in the complete rows. Remove it from the formula."
                )
        widths = [math.prod(sizes.get(label, 1) for label in term) for term in self._coded]
        widest = ":".join(self._coded[widths.index(max(widths))])
        check_memory(
            2 * (n + max(sizes.values(), default=0)) * sum(widths),
            f"A design matrix of {n:,} rows and about {sum(widths):,} columns",
            f"Most come from {widest!r}: merge its levels, or leave it out.",
        )

    def _design_info(self, balanced: str | None) -> patsy.DesignInfo:
        # patsy needs only the levels, and the widths of the numeric variables.
        data = {
            label: C([], _BALANCED[balanced] if balanced else v.contrast, v.levels)
            if v.levels
            else v.value[np.arange(1)]
            for label, v in self.variables.items()
        }
        terms = [patsy.Term(map(patsy.LookupFactor, term)) for term in self._coded]
        terms = [patsy.INTERCEPT] * self.terms.intercept + terms
        try:
            return patsy.design_matrix_builders([terms], lambda: iter([data]), 0)[0]
        except (patsy.PatsyError, AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"The formula's factors cannot be coded: {error}. Write contrasts as C(f, Sum)."
            ) from None

    def _merge(self, bypass: set[str]) -> None:
        """Place the plain columns where patsy would have: it groups terms by numeric part."""
        factors = {label for label, variable in self.variables.items() if variable.levels}
        buckets: dict[frozenset[str], list[Term]] = {frozenset(): [()] * self.terms.intercept}
        for term in self.terms.terms:
            buckets.setdefault(frozenset(term) - factors, []).append(term)
        slices = {
            frozenset(factor.name() for factor in term.factors): span
            for term, span in self.info.term_slices.items()
        }
        coded_names = self.info.column_names
        for level in (level for v in self.variables.values() for level in v.levels or ()):
            if isinstance(level, pd.Interval | pd.Timestamp | pd.Timedelta):  # patsy prints reprs
                shown = str(level).removesuffix(" 00:00:00")
                coded_names = [name.replace(repr(level), shown) for name in coded_names]
        self.names = []
        self._plain_at, self._coded_at = [], np.empty(len(coded_names), dtype=np.intp)
        self._spans: dict[Term, range] = {}
        for term in (term for bucket in buckets.values() for term in sorted(bucket, key=len)):
            start = len(self.names)
            if term and term[0] in bypass:
                self._plain_at.append(start)
                self.names.append(term[0])
            else:
                span = slices[frozenset(term)]
                self.names += coded_names[span]
                self._coded_at[span] = range(start, len(self.names))
            self._spans[term] = range(start, len(self.names))

    @cached_property
    def term_columns(self) -> dict[str, range]:
        """The matrix's columns, by term."""
        if not self._coded:
            return {name: range(j, j + 1) for j, name in enumerate(self.names)}
        return {":".join(term) or "Intercept": span for term, span in self._spans.items()}

    @property
    def term_sources(self) -> dict[str, list[str]]:
        """The columns of the data, by term."""
        own = {":".join(term): replace(self.terms, terms=(term,)).columns() for term in self._coded}
        return {"Intercept": []} | {name: [name] for name in self.plain} | own

    @property
    def factor_sources(self) -> list[str]:
        """The columns of the data that enter as factors."""
        # A comparison such as I(x > 2) leaves x a covariate, as in R.
        factors = [v for v in self.variables.values() if v.levels]
        found = [n for v in factors if v.declared or not v.is_comparison for n in v.sources]
        found += [name for name, column in self._columns.items() if isinstance(column, Factor)]
        return list(dict.fromkeys(found))

    def fitted_matrix(self, sample: Sample, balanced: str | None = None) -> np.ndarray:
        """Encode the fitting rows; `Design.balanced_matrix` explains `balanced`."""
        values = {  # a sample of another length repeats the fitting rows, or leaves some out
            label: v.value if len(v.value) == len(sample) else v.evaluate(sample.columns)
            for label, v in self.variables.items()
        }
        return self._matrix(sample, values, balanced)

    def encode(self, sample: Sample) -> np.ndarray:
        """Encode new rows."""
        values = {label: v.evaluate(sample.columns) for label, v in self.variables.items()}
        return self._matrix(sample, values, balanced=None)

    def _matrix(
        self, sample: Sample, values: Mapping[str, Column], balanced: str | None
    ) -> np.ndarray:
        matrix = np.empty((len(sample), len(self.names)), order="F")
        if self._coded:
            info = self._design_info(balanced) if balanced else self.info
            for term, span in info.term_slices.items():
                start = self._coded_at[span.start]
                for piece in info.term_codings[term]:
                    _fill(matrix.T[start : start + piece.num_columns], piece, values)
                    start += piece.num_columns
        elif self.terms.intercept:
            matrix[:, 0] = 1.0
        if self.plain:
            sample.copy_numbers(self.plain, matrix, np.asarray(self._plain_at))
        return matrix


def _fill(out: np.ndarray, piece: patsy.SubtermInfo, values: Mapping[str, Column]) -> None:
    """Write, as rows, the products of a piece's variables. patsy's own loop is ten times slower."""
    parts = []
    for factor in piece.factors:
        value = values[factor.name()]
        if not isinstance(value, Factor):
            parts.append(value.reshape(len(value), -1).T)
            continue
        coding = np.ascontiguousarray(piece.contrast_matrices[factor].matrix.T, dtype=float)
        if len(piece.factors) == 1:
            coding.take(value.codes, axis=1, out=out, mode="clip")  # "raise" would buffer
            return
        parts.append(coding.take(value.codes, axis=1))
    product = np.ones((1, out.shape[1]))
    for part in parts[:-1]:  # the first variable varies fastest
        product = (part[:, None] * product).reshape(-1, out.shape[1])
    last = parts[-1] if parts else product
    np.multiply(last[:, None], product, out=out.reshape(len(last), *product.shape))


def plain_encoder(names: Sequence[str], intercept: bool = False) -> TermEncoder:
    """Return the `Encoder` that only copies numeric columns."""
    return TermEncoder(Terms(intercept, (), {}), names, {}, {})
