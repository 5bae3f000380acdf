"""Encode a `formulaic.Formula`, with the same checks as a formula string."""

from __future__ import annotations

import ast
import re
import threading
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
from formulaic.transforms import TRANSFORMS, stateful_transform

from hdstat.core.checks import check_memory
from hdstat.core.data.columns import Column, as_predictor
from hdstat.core.data.labels import Factor, read_factor
from hdstat.core.data.sample import Sample
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.factors import Contrasts, Declared, unseen_levels
from hdstat.core.formula.parsing import as_offset, parse_expression
from hdstat.core.formula.program import Program
from hdstat.core.formula.syntax import Expression
from hdstat.core.formula.transforms import VOCABULARY
from hdstat.core.formula.variables import check_text

_C, _CONTRASTS = TRANSFORMS["C"], TRANSFORMS["contr"]
_FILTERS = threading.RLock()  # the filters of warnings are shared by all threads


def _for_formulaic(value: Any) -> Any:
    """Translate the factors that our own functions make."""
    if not isinstance(value, Declared):
        return pd.Series(value) if isinstance(value, pd.Categorical) else value
    factor = value.arranged() if value.levels else value.factor.compact()
    labels = pd.Series(factor.to_pandas())
    return _C(labels, _CONTRASTS.poly) if value.contrast is Contrasts.poly else labels


@stateful_transform
def _bs(x: Any, *args: Any, _state: Any = None, **named: Any) -> Any:
    return TRANSFORMS["bs"](x, *args, _state=_state, **{"extrapolation": "extend", **named})


class FormulaicProgram(Program):
    """A term's code under formulaic's functions, and under ours where it has none."""

    vocabulary = {  # noqa: RUF012
        **VOCABULARY,
        **TRANSFORMS,
        "bs": _bs,
        "log": VOCABULARY["log"],
        "C": lambda data, *args, **named: _C(_for_formulaic(data), *args, **named),
    }

    def _input(self, column: Column, name: str) -> pd.Series:
        values = pd.Series(super()._input(column, name))
        as_labels = name in self.expression.declared or self.label.startswith("C(")
        whole = as_labels and values.dtype == float and (values % 1 == 0).all()
        return values.astype(int) if whole else values


class FormulaicSide:
    """One side of a formula: its `bare` columns, `expressions` and `offsets`, and other `terms`.

    The terms only look their factors up, since a `FormulaicProgram` computes them.
    """

    def __init__(self, terms: Any, table: Table) -> None:
        if not isinstance(terms, formulaic.SimpleFormula):
            raise InputError("A formulaic.Formula cannot hold '|'. Pass random terms in a string.")
        self.text = str(terms)
        self.bare: list[str] = []
        self.expressions: dict[str, Expression] = {}
        self.offsets: dict[str, Expression] = {}
        kept = [Term([self._read(f, term, table) for f in term.factors]) for term in terms]
        kept = [term for term in kept if term.factors[0].expr not in self.offsets]
        self.terms = formulaic.SimpleFormula(kept, _ordering="none")
        self.uses = {name: [name] for name in self.bare}
        self.uses |= {label: list(e.columns.values()) for label, e in self.expressions.items()}
        self.sources = list(dict.fromkeys(name for names in self.uses.values() for name in names))

    def _read(self, factor: Any, term: Any, table: Table) -> Any:
        if factor.eval_method == FormulaicFactor.EvalMethod.LOOKUP:
            self.bare.append(factor.expr)
        if factor.eval_method != FormulaicFactor.EvalMethod.PYTHON:
            return factor
        tree = ast.parse(re.sub(r"`[^`]*`", "0", factor.expr), mode="eval")
        for node in ast.walk(tree):
            _check_one_meaning(node, factor.expr)
        expression = parse_expression(factor.expr, table.names + table.index_names)
        if len(term.factors) == 1 and (inner := as_offset(expression)):
            self.offsets[factor.expr] = inner
        else:
            self.expressions[factor.expr] = expression
        return FormulaicFactor(factor.expr, eval_method="lookup")


def _check_one_meaning(node: ast.AST, term: str) -> None:
    """Refuse code whose meaning was lost in formulaic's parser."""
    match node:
        case ast.BitXor():
            raise InputError(
                f"formulaic reads '^' in {term!r} as XOR. Write '**' for a power, or pass the "
                "formula as a string."
            )
        case ast.Compare(ast.BinOp(op=ast.BitAnd() | ast.BitOr()), [test], [ast.Constant(value)]):
            if (type(test), value) in ((ast.Eq, 0), (ast.NotEq, 1)):
                raise InputError(
                    f"formulaic drops the brackets from (a | b) == 0, so {term!r} has two "
                    "readings. Write ~(a | b) or a | (b == 0), or pass the formula as a string."
                )


@contextmanager
def _guarded() -> Iterator[None]:
    with _FILTERS, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            yield
        except (FormulaicError, DataMismatchWarning) as error:
            raise InputError(f"formulaic cannot encode the data: {error}") from None


class FormulaicEncoder:
    """The `Encoder` of a `formulaic.Formula`. Names, order and values are formulaic's."""

    plain: Sequence[str] = ()

    def __init__(
        self, side: FormulaicSide, sample: Sample, programs: Mapping[str, Program]
    ) -> None:
        self._side, self.sources, self.bare = side, side.sources, side.bare
        self.programs = {label: programs[label] for label in side.expressions}
        for name in self.bare:
            check_text(sample.columns[name], name)
        for label, program in self.programs.items():
            declared = program.sources if label.startswith("C(") else program.expression.declared
            program.check_text(program.expression.tested.union(declared))
        columns = {name: sample.columns[name] for name in self.sources}
        self._levels = {name: v.levels for name, v in columns.items() if isinstance(v, Factor)}
        tested = {name for p in self.programs.values() for name in p.expression.tested}
        coded = (v for name, v in self._levels.items() if name in self.bare or name not in tested)
        width = sum(map(len, coded)) + len(side.uses)
        check_memory(
            2 * len(sample) * width,
            f"A design matrix of {len(sample):,} rows and about {width:,} columns",
            "Merge the levels of its factors, or leave some out.",
        )
        values = {label: program.fit() for label, program in self.programs.items()}
        with _guarded():
            self._spec = self._build(side.terms, self._values(sample, values)).model_spec
        self.names = list(self._spec.column_names)

    def _values(self, sample: Sample, computed: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
        bare = {name: pd.Series(self._input(sample.columns[name], name)) for name in self.bare}
        return len(sample), bare | {label: _for_formulaic(v) for label, v in computed.items()}

    def _input(self, column: Column, name: str) -> Any:
        if name not in self._levels:
            return as_predictor(column, name)
        factor, levels = read_factor(column), self._levels[name]
        codes = factor.positions(levels)
        if (codes < 0).any():
            raise InputError(
                f"{name!r} holds {unseen_levels(factor, codes)}, but the model knows only the "
                f"levels {listing(levels)}. Recode or drop those rows."
            )
        factor = Factor(codes, levels)
        return np.array(levels)[codes] if factor.is_boolean else factor.to_pandas()

    def _build(self, terms: Any, rows: tuple[int, dict[str, Any]]) -> Any:
        frame = pd.DataFrame(index=range(rows[0]))
        return terms.get_model_matrix(frame, context=rows[1], na_action="ignore", output="numpy")

    def _matrix(self, terms: Any, rows: tuple[int, dict[str, Any]]) -> np.ndarray:
        with _guarded():
            matrix = np.array(self._build(terms, rows), dtype=float, order="F")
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
        own = {
            str(term): [name for f in term.factors for name in uses.get(f.expr, ())]
            for term in self._side.terms
        }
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
        computed = {label: p.run(sample.columns) for label, p in self.programs.items()}
        n, values = self._values(sample, computed)
        if not balanced:
            return self._matrix(self._spec, (n, values))
        values |= {expr: _C(values[expr], _CONTRASTS.sum) for expr in self._categorical}
        return self._matrix(self._side.terms, (n, values))

    def encode(self, sample: Sample) -> np.ndarray:
        """Encode new rows."""
        computed = {label: p.predict(sample.columns) for label, p in self.programs.items()}
        return self._matrix(self._spec, self._values(sample, computed))
