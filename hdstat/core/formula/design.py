"""From a formula and a frame, or from arrays, to the checked arrays that a model starts with."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from hdstat.core.data.columns import (
    Column,
    as_binary,
    as_classes,
    as_numbers,
    check_counts,
    is_numeric,
)
from hdstat.core.data.labels import Factor, Grouping
from hdstat.core.data.leftovers import refuse_unnamed
from hdstat.core.data.sample import Sample, read_sample
from hdstat.core.data.table import Table, one_source
from hdstat.core.errors import InputError, listing
from hdstat.core.formula.encoding import Encoder, TermEncoder, lone_columns, plain_encoder
from hdstat.core.formula.gaps import find_gaps
from hdstat.core.formula.outside_frames import without_frames
from hdstat.core.formula.parsing import Formula, parse
from hdstat.core.formula.program import Program
from hdstat.core.formula.syntax import Expression
from hdstat.core.formula.variables import Variable, resolve_names

Response = Literal["numeric", "binary", "classes", "counts", "shares", "unread", "none"]

GROUPS = "(groups)"  # the key of a design's `groups` among its labels
TRIALS = "(trials)"  # the key of a design's `trials` among its columns

_UNREAD, _LABELLED = ("unread", "none"), ("binary", "classes", "counts", "shares")
_NO_RESPONSE: tuple[np.ndarray, list[Any]] = (np.empty(0), [])


@dataclass(frozen=True)
class RandomDesign:
    """One ``(terms | group)``. Its `encoder` gives Z before it is spread over the groups."""

    encoder: Encoder
    names: list[str]
    grouping: Grouping
    correlated: bool = True


@dataclass(frozen=True)
class NewRows:
    """New data, encoded. The arrays hold its complete rows only."""

    X: np.ndarray
    Z: list[np.ndarray]
    sample: Sample
    table: Table
    offset: np.ndarray | None = None

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Return one value for each row of the new data, with NaN in the incomplete rows."""
        if len(values) == len(self.table):
            return values
        full = np.full((len(self.table), *values.shape[1:]), np.nan, np.result_type(values, float))
        full[self.sample.complete] = values
        return full

    def series(self, values: np.ndarray, name: str | None = None) -> pd.Series:
        """Return `spread` values under the new data's index."""
        return pd.Series(self.spread(values), self.table.index, name=name)


@dataclass(frozen=True)
class Design:
    """The complete rows of a model's data, as arrays.

    Attributes
    ----------
    y : ndarray
        The response: each row's position in `classes` if it has those, and empty if there is none.
    X : ndarray
        The design matrix, in Fortran order. It is the model's own copy.
    response : str
        The response's name.
    classes : list
        The labels of a response of classes. Of two, the positive one is last.
    sample : Sample
        The extra `columns` and `labels` that were asked for, and which rows are `complete`.
    random : list of RandomDesign
    formula : str or None
        None if the model was built from arrays.
    offsets : list of Variable
        The formula's ``offset()`` terms.
    """

    y: np.ndarray
    X: np.ndarray
    response: str
    classes: list[Any]
    encoder: Encoder
    sample: Sample
    source_index: pd.Index
    formula: str | None = None
    random: list[RandomDesign] = field(default_factory=list)
    offsets: list[Variable] = field(default_factory=list)

    @cached_property
    def offset(self) -> np.ndarray | None:
        """The sum of the formula's offsets in each row, or None if it has none."""
        return _total([variable.value for variable in self.offsets])

    @property
    def trials(self) -> np.ndarray | None:
        """Each row's trials, if the response has two columns. `y` then counts the successes."""
        found = self.sample.columns.get(TRIALS)
        return None if found is None else np.asarray(found)

    @property
    def names(self) -> list[str]:
        """The columns of `X`."""
        return self.encoder.names

    @cached_property
    def index(self) -> pd.Index:
        """The user's labels of the rows that were kept."""
        return self.source_index[self.sample.complete] if self.n_dropped else self.source_index

    @property
    def n_dropped(self) -> int:
        """The number of rows that were dropped for a missing value."""
        return len(self.source_index) - self.X.shape[0]

    def grouping(self, names: Iterable[str]) -> Grouping:
        """Return the groups that some of the `labels` define together."""
        return Grouping({name: self.sample.labels[name] for name in names})

    def predictors(self) -> dict[str, Column]:
        """Return the data's columns behind `X`, as they were before encoding."""
        where = {name: j for j, name in enumerate(self.names)}
        plain: dict[str, Column] = {name: self.X[:, where[name]] for name in self.encoder.plain}
        return plain | {name: self.sample.columns[name] for name in self.encoder.sources}

    def balanced_matrix(self, basis: str) -> np.ndarray:
        """Return `X` under contrasts that weight the levels of each factor equally.

        A factor's own coefficients are then its levels' differences from the first level if
        `basis` is "treatment", or from their mean if it is "sum".
        """
        sample = Sample(self.sample.complete, self.predictors())
        return self.encoder.fitted_matrix(sample, basis)

    def encode(
        self,
        new: Any,
        *,
        random: Sequence[RandomDesign] = (),
        columns: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
    ) -> NewRows:
        """Encode new data as the fitting data was.

        Parameters
        ----------
        new : DataFrame, or a matrix if the model was built from arrays
        random : sequence of RandomDesign
            The random terms to encode as well.
        columns, labels : mapping, optional
            Further inputs, as in `formula_design`; a missing value in them makes a row
            incomplete too.
        """
        table = self.table(new)
        encoders = [term.encoder for term in random]
        needed = self.encoder.sources + [n for e in encoders for n in (*e.plain, *e.sources)]
        needed += [name for variable in self.offsets for name in variable.sources]
        columns = dict(columns or {})
        programs = [p for e in (self.encoder, *encoders) for p in e.programs.values()]
        programs += [variable.program for variable in self.offsets if variable.program]
        strict = self.encoder.bare + [n for e in encoders for n in (*e.plain, *e.bare)]
        table.clocks |= self.sample.clocks
        sample = read_sample(
            table,
            self.encoder.plain,
            _by_name(needed) | columns,
            labels or {},
            gaps=find_gaps(table, programs, [*strict, *columns]),
            like=self.sample,
        )
        X, *Z = (
            encoder.encode(sample) if len(sample) else np.empty((0, len(encoder.names)))
            for encoder in (self.encoder, *encoders)
        )
        parts = [v.evaluate(sample.columns) if len(sample) else np.empty(0) for v in self.offsets]
        return NewRows(X, Z, sample, table, _total(parts))

    def table(self, new: Any) -> Table:
        """Wrap new data. A bare matrix will do only for a model that was built from arrays."""
        if isinstance(new, Table):
            return new
        return Table(new) if self.formula else Table.from_matrix(new, "The new data", self.names)


def _by_name(names: Iterable[str]) -> dict[str, Any]:
    return {name: name for name in names}


def _total(offsets: Sequence[Column]) -> np.ndarray | None:
    parts = [np.ravel(as_numbers(offset, "offset")) for offset in offsets]
    return np.sum(parts, axis=0) if parts else None


def _offsets(labels: Iterable[str], programs: Mapping[str, Program]) -> list[Variable]:
    variables = [Variable(label, programs[label]) for label in labels]
    for variable in variables:
        if isinstance(variable.value, Factor) or variable.value.size != len(variable.value):
            raise InputError(f"The term {variable.label!r} must give one number for each row.")
    return variables


def _check_offsets(offsets: Mapping[str, Expression], allowed: bool) -> None:
    if offsets and not allowed:
        raise InputError(
            f"This model takes no offset such as {next(iter(offsets))}. Subtract an offset from a "
            "numeric response, as in 'I(y - z) ~ x', or make it an ordinary term."
        )


def _read(
    table: Table,
    plain: Sequence[str],
    columns: Mapping[str, Any],
    labels: Mapping[str, Any],
    expressions: Mapping[str, Expression],
    namespace: Mapping[str, Any],
    outcome: str | None,
    kind: type[Program] = Program,
) -> tuple[Sample, dict[str, Program]]:
    """Read the rows in which `columns` and `expressions` have values, and bind these to them."""
    names = resolve_names(expressions.values(), namespace, table, kind.vocabulary)
    expressions = {key: without_frames(e, names, len(table)) for key, e in expressions.items()}
    whole = {name: table.column(name) for e in expressions.values() for name in e.columns.values()}
    # These trial runs see rows that will be dropped, so what they learn is thrown away.
    trials = (kind(label, e, whole, names, table.clocks) for label, e in expressions.items())
    gaps = find_gaps(table, trials, columns)
    sources = _by_name(whole) | dict(columns)
    sample = read_sample(table, plain, sources, labels, gaps=gaps, outcome=outcome)
    programs = {}
    for label, expression in expressions.items():
        own = {name: sample.columns[name] for name in expression.columns.values()}
        for name in own:  # a level that no row has still holds its place in a Categorical's order
            column = whole[name]
            ranked = name in expression.tested or "as_numeric" in expression.called
            if ranked and isinstance(column, Factor) and not column.text:
                own[name] = column[sample.complete]
        programs[label] = kind(label, expression, own, names, table.clocks)
    return sample, programs


def _successes(column: Column, name: str, sample: Sample) -> tuple[np.ndarray, list[Any]]:
    """Read two classes, or successes and failures, whose sum joins the sample's columns."""
    if not isinstance(column, Factor) and column.shape[1:] == (2,):
        for part, counts in zip(("successes", "failures"), column.T, strict=True):
            check_counts(counts, f"The {part} in {name!r}")
            if not counts.any():
                raise InputError(f"The response {name!r} has no {part} in any row; it needs both.")
        counts = np.rint(column)
        sample.columns[TRIALS] = counts.sum(axis=1)
        return counts[:, 0].copy(), []
    if not isinstance(column, Factor) and is_numeric(column) and column.size == len(column):
        others = column[(column != column.min()) & (column != column.max())]
        if others.size or (column % 1).any():
            raise InputError(
                f"The response {name!r} must have two classes, but it holds "
                f"{listing(np.unique(column).tolist(), 4)}. For counts or proportions out of "
                "several trials, give two columns, as in 'cbind(successes, failures) ~ x'."
            )
    return _response(column, name, "binary", sample)


def _are_proportions(column: Column) -> bool:
    if isinstance(column, Factor) or not is_numeric(column) or column.size != len(column):
        return False
    return bool((column % 1).any() and column.min() >= 0 and column.max() <= 1)


def _response(
    column: Column, name: str, kind: Response, sample: Sample
) -> tuple[np.ndarray, list[Any]]:
    if kind == "shares" and _are_proportions(column):
        return np.ravel(as_numbers(column, name)), []
    if kind in ("counts", "shares"):
        return _successes(column, name, sample)
    if not isinstance(column, Factor) and column.ndim > 1:
        if column.shape[1] > 1:
            raise InputError(f"The response {name!r} has several columns; it must have one.")
        column = column[:, 0]
    labels = column.levels if isinstance(column, Factor) and not column.is_boolean else []
    if kind == "numeric" and len(labels) == 2:
        raise InputError(
            f"The response {name!r} must be numeric, but it holds the two labels "
            f"{listing(labels)}. Convert it to numbers, or use a model for two classes, "
            "such as MixedGLM or PenalizedGLM with family='binomial'."
        )
    if kind == "classes":
        factor = as_classes(column, name)
        return factor.codes.astype(float), factor.levels
    return as_binary(column, name) if kind == "binary" else (as_numbers(column, name), [])


def _check_sides(has_response: bool, kind: Response) -> None:
    if has_response and kind == "none":
        raise InputError("This formula takes no response: start it with '~'.")
    if not has_response and kind != "none":
        raise InputError("The formula needs a response, as in 'y ~ x'.")


def _parse(formula: str, table: Table, exclude: Sequence[str]) -> Formula:
    """Parse a formula whose dot takes in no column without a header."""
    fillers, others = table.unnamed() if "." in formula else ([], [])
    parsed = parse(
        formula, table.names + table.index_names, (*exclude, *fillers, *table.index_names)
    )
    for name in others:  # Rows are often sorted by the outcome, so their names would predict it.
        if (name,) in parsed.fixed.terms and (name or "``") not in formula:
            raise refuse_unnamed(name)
    return parsed


def _finish(design: Design) -> Design:
    names = design.names
    if len(set(names)) < len(names):
        repeated = pd.Index(names)[pd.Index(names).duplicated()].tolist()
        raise InputError(f"The design has two columns named {listing(repeated)}. Rename one.")
    # X now holds the numeric columns, so free the sample's copy.
    sample = replace(design.sample, block=None)
    return replace(design, sample=sample, source_index=_own_labels(design.source_index))


def _own_labels(index: pd.Index) -> pd.Index:
    """Drop the unused levels that an index keeps from a larger frame."""
    if isinstance(index, pd.CategoricalIndex):
        return index.remove_unused_categories()
    if not isinstance(index, pd.MultiIndex):
        return index
    index = index.remove_unused_levels()
    return index.set_levels([_own_labels(level) for level in index.levels], verify_integrity=False)


def formula_design(
    formula: Any,
    data: Any,
    namespace: Mapping[str, Any],
    *,
    response: Response = "numeric",
    columns: Mapping[str, Any] | None = None,
    labels: Mapping[str, Any] | None = None,
    groups: Any = None,
    exclude: Sequence[str] = (),
    random: bool = False,
    offset: bool = False,
) -> Design:
    """Build the design of a formula.

    Parameters
    ----------
    formula : str or formulaic.Formula
    data : DataFrame or Table
    namespace : mapping
        The caller's names, from `caller_namespace`.
    response : {"numeric", "binary", "classes", "counts", "shares", "unread", "none"}
        What the left side must be. An "unread" one is named, and may have missing values.
        "counts" takes two classes, or ``cbind(successes, failures)``; see `Design.trials`.
        "shares" also takes proportions, which then have neither classes nor trials.
    columns, labels : mapping, optional
        Further inputs for each row, such as weights and groups, to read as their values
        suggest or as labels. Each maps a key to a column's name or to a vector.
    groups : str or vector, optional
        Rows that cross-validation must keep together. ``.`` leaves such a column out.
    exclude : sequence of str
        Columns that ``.`` leaves out.
    random : bool
        Whether the model takes random terms.
    offset : bool
        Whether the model takes ``offset()`` terms.
    """
    table = data if isinstance(data, Table) else Table(data)
    columns, labels = dict(columns or {}), dict(labels or {})
    if groups is not None:
        labels[GROUPS], exclude = groups, [*exclude, *one_source(groups, "groups")]
    if type(formula).__module__.startswith("formulaic"):
        return _formulaic_design(formula, table, namespace, response, columns, labels, offset)
    if not isinstance(formula, str):
        raise InputError(f"formula must be a string such as 'y ~ x', not {formula!r:.60}.")
    parsed = _parse(formula, table, exclude)
    _check_sides(bool(parsed.response.terms), response)
    if parsed.random and not random:
        raise InputError("This model takes no random terms such as (1 | g); hd.MixedModel does.")
    name = parsed.response.terms[0][0] if parsed.response.terms else ""
    if (name,) in parsed.fixed.terms:
        raise InputError(f"The response {name!r} is on the right side of the formula too.")
    _check_offsets(parsed.offsets.expressions, offset)

    plain = table.numeric(lone_columns(parsed.fixed))
    bypass = set(plain)
    coded = tuple(term for term in parsed.fixed.terms if term[0] not in bypass)
    sides = [replace(parsed.fixed, terms=coded), *(term.terms for term in parsed.random)]
    if response not in _UNREAD:
        sides.append(parsed.response)
    used = dict.fromkeys(label for side in sides for term in side.terms for label in term)
    written = parsed.fixed.expressions
    expressions = {label: written[label] for label in used if label in written}
    expressions |= parsed.offsets.expressions
    columns |= _by_name(label for label in used if label not in written)
    labels |= _by_name(name for term in parsed.random for name in term.group)
    outcome = name if response in _LABELLED and name in columns else None
    sample, programs = _read(table, plain, columns, labels, expressions, namespace, outcome)

    y, classes = _NO_RESPONSE
    if response not in _UNREAD:
        value = Variable(name, programs[name]).value if name in programs else sample.columns[name]
        y, classes = _response(value, name, response, sample)
    encoder = TermEncoder(parsed.fixed, plain, sample.columns, programs)
    terms = []
    for term in parsed.random:
        numeric = [name for name in lone_columns(term.terms) if is_numeric(sample.columns[name])]
        inner = TermEncoder(term.terms, numeric, sample.columns, programs)
        grouping = Grouping({name: sample.labels[name] for name in term.group})
        terms.append(RandomDesign(inner, inner.names, grouping, term.correlated))
    X = encoder.fitted_matrix(sample)
    offsets = _offsets(parsed.offsets.expressions, programs)
    return _finish(
        Design(y, X, name, classes, encoder, sample, table.index, formula, terms, offsets)
    )


def _formulaic_design(
    formula: Any,
    table: Table,
    namespace: Mapping[str, Any],
    response: Response,
    columns: dict[str, Any],
    labels: dict[str, Any],
    offset: bool,
) -> Design:
    from hdstat.core.formula import formulaic_encoding as library

    _check_sides(hasattr(formula, "lhs"), response)
    right = library.FormulaicSide(getattr(formula, "rhs", formula), table)
    _check_offsets(right.offsets, offset)
    name, left = str(getattr(formula, "lhs", "")), None
    expressions = right.expressions | right.offsets
    if response not in _UNREAD:
        left = library.FormulaicSide(formula.lhs, table)
        _check_offsets(left.offsets, allowed=False)
        columns |= _by_name(left.bare)
        expressions |= left.expressions
    columns |= _by_name(right.bare)
    outcome = name if response in _LABELLED and name in columns else None
    sample, programs = _read(
        table, (), columns, labels, expressions, namespace, outcome, library.FormulaicProgram
    )
    y, classes = _NO_RESPONSE
    if left is not None:
        value = sample.columns.get(name)
        if value is None:
            value = library.FormulaicEncoder(left, sample, programs).fitted_matrix(sample)
        y, classes = _response(value, name, response, sample)
    encoder = library.FormulaicEncoder(right, sample, programs)
    text, offsets = f"{name} ~ {right.text}".strip(), _offsets(right.offsets, programs)
    X = encoder.fitted_matrix(sample)
    return _finish(Design(y, X, name, classes, encoder, sample, table.index, text, [], offsets))


def array_design(
    endog: Any,
    exog: Any,
    *,
    response: Response = "numeric",
    columns: Mapping[str, Any] | None = None,
    labels: Mapping[str, Any] | None = None,
    groups: Any = None,
) -> Design:
    """Build the design of an array constructor. No intercept is added.

    pandas objects are aligned by label with `exog`. Other arguments are as in `formula_design`.
    """
    if isinstance(endog, str):
        raise InputError("endog must be a vector. For a formula, call from_formula(formula, data).")
    table = exog if isinstance(exog, Table) else Table.from_matrix(exog, "exog")
    labels = dict(labels or {}) | ({} if groups is None else {GROUPS: groups})
    names = [n for n in table.names if n != groups] if isinstance(groups, str) else table.names
    read = response not in _UNREAD
    paired = response in ("counts", "shares") and np.shape(endog)[1:] == (2,)
    if paired:  # the key TRIALS holds the failures until the successes are added to them
        halves = endog.iloc if isinstance(endog, pd.DataFrame) else np.asarray(endog)
        endog, columns = halves[:, 0], {**(columns or {}), TRIALS: halves[:, 1]}
    name = str(getattr(endog, "name", None) or "y") if read else ""
    taken = name in table or name in (columns or {}) or name in labels
    key = name if read and getattr(endog, "name", None) and not taken else "endog"
    if key != "endog":
        table.array(endog, "endog")  # so that an error about unmatched rows names `endog`
    sources = ({key: endog} if read else {}) | dict(columns or {})
    outcome = key if response in _LABELLED and not paired else None
    sample = read_sample(table, names, sources, labels, outcome=outcome)
    y, classes = _NO_RESPONSE
    if read:
        value = sample.columns[key]
        if paired:
            value = np.column_stack([as_numbers(sample.columns[k], name) for k in (key, TRIALS)])
        y, classes = _response(value, name, response, sample)
    encoder = plain_encoder(names)
    X = encoder.fitted_matrix(sample)
    return _finish(Design(y, X, name, classes, encoder, sample, table.index))
