"""From a formula and a ledger, in memory or in Dask, to a design and its batches."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.data.columns import as_numbers, is_missing
from hdstat.core.data.labels import Factor, LabelIndex
from hdstat.core.data.leaks import has_dot, leaking_columns
from hdstat.core.data.sample import Sample, class_lost
from hdstat.core.data.table import Table, align
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design, array_design, formula_design
from hdstat.core.formula.encoding import lone_columns
from hdstat.core.formula.parsing import parse
from hdstat.core.formula.subset import design_on_rows
from hdstat.reject.card.binning import find_cells
from hdstat.reject.card.matrix import CellCodes
from hdstat.reject.cells import Cells
from hdstat.reject.fitting.batch import Batch, make_batch, scored_rows
from hdstat.reject.fitting.binned import Binning, dot_columns, is_quantity
from hdstat.reject.fitting.woe import WoeTerm, find_terms, with_codes
from hdstat.reject.ledger.entries import Entries
from hdstat.reject.ledger.judge import PILOT_ROWS, outcome_sides
from hdstat.reject.ledger.ledger import Ledger
from hdstat.reject.ledger.reading import (
    FLAGS,
    LedgerRoles,
    by_account,
    complete_frames,
    frames,
    pool_labels,
    read_entries,
)
from hdstat.reject.partitions.parts import Parts, example_rows, is_dask

_MOST_LEVELS = 5000
_NUMBER = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class LedgerDesign:
    """A design, its rows in batches, and its ``woe()`` terms.

    `leaks` are the columns that ``.`` left out because they reveal the outcome or the old decision.
    `cells` describe the binned features, and `given` names those whose bins the user chose. For a
    Dask ledger, `read` turns a partition into its batch.
    """

    design: Design
    batches: Parts[Batch]
    woe: Sequence[WoeTerm] = ()
    leaks: Sequence[str] = field(default_factory=list)
    cells: Sequence[Cells] = ()
    given: Collection[str] = ()
    monotone: Mapping[str, int] = field(default_factory=dict)
    read: Callable[[Any], Batch] | None = None


def without_rows(design: Design) -> Design:
    """Keep only what encodes new data, to send to workers."""
    empty = np.empty(0)
    kinds = {name: column[np.arange(0)] for name, column in design.sample.columns.items()}
    sample = Sample(empty.astype(bool), kinds, clocks=design.sample.clocks)
    return replace(design, y=empty, X=empty, sample=sample, source_index=pd.RangeIndex(0))


def columns_used(design: Design, woe: Sequence[WoeTerm]) -> set[str]:
    """Return the columns of the data that a design reads."""
    return {*design.encoder.plain, *design.encoder.sources, *(term.column for term in woe)}


def _check_classes(ledger: Ledger, table: Table, design: Design, marks: np.ndarray) -> None:
    """Refuse features whose missing values remove all good rows, or all bad ones."""
    entries = ledger.entries
    for label, observed in zip(ledger.classes, (entries.good, entries.fraud), strict=True):
        rows = entries.row[observed & marks[entries.row]]
        if len(rows) and not design.sample.complete[rows].any():
            names = [*design.encoder.plain, *design.encoder.sources]
            gaps = {name: is_missing(table.column(name))[rows] for name in names}
            raise class_lost(ledger.roles.columns["outcome"], [label], gaps)


def _check_amounts(ledger: Ledger, marks: np.ndarray, min_amount: float) -> np.ndarray:
    if not marks.any():
        name = ledger.roles.columns.get("amount")
        where = f"amount in {name!r}" if name else "amount (each is 1 without amount=)"
        raise InputError(f"No {where} reaches min_amount={min_amount:g}. Lower it.")
    return marks


def from_arrays(ledger: Ledger, exog: Any, min_amount: float) -> LedgerDesign:
    """Pair a matrix with a ledger's rows."""
    if is_dask(ledger.data) or is_dask(exog):
        raise InputError("A Dask ledger needs from_formula(formula, ledger, ...).")
    rows = Table(ledger.data)
    if rows.labelled and isinstance(exog, pd.DataFrame | pd.Series):
        exog = align(rows.index, exog, "exog")
    table = Table.from_matrix(exog, "exog")
    if len(table) != len(rows):
        raise InputError(f"exog has {len(table):,} rows, but the ledger's data has {len(rows):,}.")
    marks = _check_amounts(ledger, scored_rows(ledger.entries, len(rows), min_amount), min_amount)
    design = design_on_rows(lambda part: array_design(None, part, response="unread"), table, marks)
    _check_classes(ledger, table, design, marks)
    design = replace(design, response=ledger.roles.columns["outcome"])
    batch = make_batch(ledger.entries, design.sample.complete, design.X, min_amount, ())
    return LedgerDesign(design, Parts([batch]))


def from_formula(
    formula: Any,
    ledger: Ledger,
    namespace: Mapping[str, Any],
    min_amount: float,
    unused: list[str],
    binning: Binning,
) -> LedgerDesign:
    """Encode the rows of a ledger that are to be scored. ``.`` leaves out the `unused`."""
    roles, lazy = ledger.roles, is_dask(ledger.data)
    table = Table(example_rows(ledger.data))
    text, woe = find_terms(formula, table)
    exclude = [name for role, name in roles.columns.items() if role != "amount"]
    exclude += [*unused, *(term.column for term in woe)]
    if lazy:
        table = _pilot(text, ledger, table, woe, exclude, min_amount, binning.dot)
    entries = read_entries(table.data, roles.without_accounts()) if lazy else ledger.entries
    leaks = leaking_columns(table, outcome_sides(entries), exclude) if has_dot(text) else []
    marks = _check_amounts(ledger, scored_rows(entries, len(table), min_amount), min_amount)
    exclude += leaks
    text, woe, cells, given = _bin(text, woe, ledger, table, entries, exclude, binning)
    binned = [item.column for item in cells]
    woe = [t if t.binned else replace(t, levels=_all_levels(ledger, t.column)) for t in woe]
    table, exclude = with_codes(table, woe), [*exclude, *binned]
    design = design_on_rows(
        lambda rows: formula_design(text, rows, namespace, response="unread", exclude=exclude),
        table,
        marks,
    )
    used = {*design.encoder.plain, *design.encoder.sources}
    woe = [term for term in woe if term.name in used]
    leaks = [name for name in leaks if name not in used and name not in binned]
    _check_terms(design, roles, woe, binned)
    design = replace(design, formula=formula) if isinstance(formula, str) else design
    found = partial(LedgerDesign, woe=woe, leaks=leaks, cells=cells, given=given)
    if not lazy:
        _check_classes(ledger, table, design, marks)
        at = [design.names.index(term.name) for term in woe]
        batch = make_batch(entries, design.sample.complete, design.X, min_amount, at)
        return found(design, Parts([_with_cells(batch, table, cells)]), monotone=binning.monotone)
    columns = [*roles.columns.values(), *used, *binned, *(term.column for term in woe)]
    read = partial(_encode, without_rows(design), roles, woe, cells, min_amount)
    batches, _ = by_account(
        ledger.data, columns, roles, lambda f: f.map(read), _keys, ledger.shuffled
    )
    return found(design, batches, monotone=binning.monotone, read=read)


def _bin(
    text: Any,
    woe: list[WoeTerm],
    ledger: Ledger,
    table: Table,
    entries: Entries,
    exclude: list[str],
    binning: Binning,
) -> tuple[Any, list[WoeTerm], list[Cells], list[str]]:
    """Find the binned features, and take their ``woe()`` terms out of the formula."""
    names = dot_columns(text, with_codes(table, woe), exclude) if binning.dot else []
    if woe:
        terms = parse(text, with_codes(table, woe).names + table.index_names, tuple(exclude)).fixed
        alone = set(lone_columns(terms)).intersection(term.name for term in woe if not term.labels)
        numbers = [
            t for t in woe if t.name in alone and (t.edges or is_quantity(table, t.column, entries))
        ]
        text += "".join(f" - Q({term.name!r})" for term in numbers)
        names += [term.column for term in numbers if not term.edges]
        chosen = [Cells(term.column, term.edges) for term in numbers if term.edges]
        woe = [replace(term, binned=term in numbers) for term in woe]
    else:
        chosen = []
    read = complete_frames(ledger.data, ledger.roles, bool(names) and ledger.n_dropped > 0)
    cells = [*find_cells(read, names, len(ledger), is_dask(ledger.data)), *chosen]
    binning.check(cells)
    return text, woe, cells, [item.column for item in chosen]


def _levels_of(frame: Any, name: str) -> list[Any]:
    return Table(frame).factor(name).levels


def _all_levels(ledger: Ledger, name: str) -> LabelIndex:
    first, *rest = found = frames(ledger.data, [name]).gather(_levels_of, name)
    return LabelIndex(pool_labels(list(chain(*found)), name).levels if rest else first)


def _with_cells(batch: Batch, table: Table, cells: Sequence[Cells]) -> Batch:
    return replace(batch, cells=CellCodes.read(table, cells, batch.scored.row)) if cells else batch


def _check_terms(
    design: Design, roles: LedgerRoles, woe: Sequence[WoeTerm], binned: Sequence[str]
) -> None:
    outcome = roles.columns["outcome"]
    if design.response != outcome:
        raise InputError(
            f"The formula's response must be the ledger's outcome, {outcome!r}, not "
            f"{design.response!r}."
        )
    used = {*columns_used(design, woe), *binned}
    for role in FLAGS:
        if roles.columns.get(role) in used:
            raise InputError(
                f"Column {roles.columns[role]!r} is the ledger's {role}= column, which a new "
                "transaction will not have. Remove it from the formula."
            )
    for term in woe:
        if term.name not in design.encoder.plain or term.name in design.encoder.sources:
            raise InputError(
                f"{term.name!r} must be a term by itself, not in an interaction or a function. "
                "To cross it with another factor, join the two in one column first."
            )


def _keys(batch: Batch) -> np.ndarray:
    return batch.entries.key


def _encode(
    design: Design,
    roles: LedgerRoles,
    woe: Sequence[WoeTerm],
    cells: Sequence[Cells],
    min_amount: float,
    frame: Any,
) -> Batch:
    entries = read_entries(frame, roles)
    marks = np.where(scored_rows(entries, len(frame), min_amount), 0.0, np.nan)
    new = design.encode(with_codes(Table(frame), woe), columns={"rows to score": marks})
    at = [design.names.index(term.name) for term in woe]
    batch = make_batch(entries, new.sample.complete, new.X, min_amount, at)
    return _with_cells(batch, Table(frame), cells)


def _pilot(
    formula: Any,
    ledger: Ledger,
    head: Table,
    woe: list[WoeTerm],
    exclude: list[str],
    min_amount: float,
    binned: bool,
) -> Table:
    """Fetch rows to learn the encoding from: a systematic sample, and a row of every level."""
    declared: set[str] = set()
    if isinstance(formula, str):
        names = with_codes(head, woe).names + head.index_names
        terms = parse(formula, names, (*exclude, *head.index_names)).fixed
        used = [name for name in terms.columns() if name in head]
        declared = declared.union(*(item.declared for item in terms.expressions.values()))
    else:
        used = [name for name in head.names if name in getattr(formula, "required_variables", ())]
        used = [name for name in used if name != ledger.roles.columns["outcome"]]
        declared = {name for name in used if f"C({name}" in str(formula)}
    loose = dot_columns(formula, with_codes(head, woe), exclude) if binned else []
    # A number in the formula may be a threshold with few rows on one side, so a row is fetched from
    # each side of it.
    marks = np.unique([float(word) for word in _NUMBER.findall(str(formula))])
    roles = ledger.roles.columns
    written = [name for name in used if name not in loose]
    job = written, declared, np.unique([marks, -marks]), roles.get("amount"), min_amount
    parts = frames(ledger.data, [*roles.values(), *used, *(term.column for term in woe)])
    return Table(pd.concat(parts.gather(_pilot_rows, *job, len(ledger) // PILOT_ROWS + 1)))


def _pilot_rows(
    frame: pd.DataFrame,
    names: list[str],
    declared: set[str],
    marks: np.ndarray,
    amount: str | None,
    min_amount: float,
    stride: int,
) -> pd.DataFrame:
    table = Table(frame)
    keep, kinds = np.arange(len(table)) % stride == 0, {}
    for name in names:
        column = table.column(name)
        if name in declared or isinstance(column, Factor):
            kinds[name] = table.factor(name)
        elif len(marks) and column.dtype.kind == "f":
            side = np.searchsorted(marks, column) + np.searchsorted(marks, column, "right")
            kinds[name] = Factor(np.where(np.isnan(column), -1, side), [])
    if kinds:
        usable = as_numbers(table.column(amount), amount) >= min_amount if amount else keep | True
        for factor in kinds.values():
            usable &= ~is_missing(factor)
        # Prefer complete rows, so that a rare level is not lost when incomplete rows are dropped.
        rows = np.flatnonzero(usable)
        rows = rows[np.argsort(frame.isna().to_numpy().sum(axis=1)[rows], kind="stable")]
        for name, factor in kinds.items():
            keep[rows[_firsts(factor[rows], name)]] = True
    return frame[keep]


def _firsts(factor: Factor, name: str) -> np.ndarray:
    firsts = np.unique(factor.codes, return_index=True)[1]
    if len(firsts) > _MOST_LEVELS:
        raise InputError(
            f"The factor {name!r} has over {_MOST_LEVELS:,} levels. Write woe({name}), or leave "
            "it out."
        )
    return firsts
