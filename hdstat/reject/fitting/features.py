"""From a formula and a ledger, in memory or in Dask, to a design and its batches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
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
from hdstat.core.formula.parsing import parse
from hdstat.core.formula.subset import design_on_rows
from hdstat.reject.fitting.batch import Batch, make_batch, scored_rows
from hdstat.reject.fitting.woe import WoeTerm, find_terms, with_codes
from hdstat.reject.ledger.entries import Entries
from hdstat.reject.ledger.ledger import Ledger
from hdstat.reject.ledger.reading import (
    FLAGS,
    LedgerRoles,
    by_account,
    frames,
    pool_labels,
    read_entries,
)
from hdstat.reject.partitions.parts import Parts, example_rows, is_dask

_PILOT_ROWS = 50_000
_MOST_LEVELS = 5000


@dataclass(frozen=True)
class LedgerDesign:
    """A design, its rows in batches, its ``woe()`` terms, and what ``.`` found to leak."""

    design: Design
    batches: Parts[Batch]
    woe: Sequence[WoeTerm] = ()
    leaks: Sequence[str] = field(default_factory=list)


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
    """Refuse features whose gaps take away all good rows, or all bad ones."""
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
    formula: Any, ledger: Ledger, namespace: Mapping[str, Any], min_amount: float, unused: list[str]
) -> LedgerDesign:
    """Encode the rows of a ledger that are to be scored. ``.`` leaves out the `unused`."""
    roles, lazy = ledger.roles, is_dask(ledger.data)
    table = Table(example_rows(ledger.data))
    text, woe = find_terms(formula, table)
    exclude = [name for role, name in roles.columns.items() if role != "amount"]
    exclude += [*unused, *(term.column for term in woe)]
    if lazy:
        table, woe = _pilot(text, ledger, table, woe, exclude, min_amount)
        entries = read_entries(table.data, replace(roles, columns=_without_accounts(roles)))
    else:
        entries = ledger.entries
        woe = [replace(term, levels=LabelIndex(table.factor(term.column).levels)) for term in woe]
    leaks = leaking_columns(table, _sides(entries), exclude) if has_dot(text) else []
    marks = _check_amounts(ledger, scored_rows(entries, len(table), min_amount), min_amount)
    table, exclude = with_codes(table, woe), [*exclude, *leaks]
    design = design_on_rows(
        lambda rows: formula_design(text, rows, namespace, response="unread", exclude=exclude),
        table,
        marks,
    )
    used = {*design.encoder.plain, *design.encoder.sources}
    woe, leaks = [t for t in woe if t.name in used], [name for name in leaks if name not in used]
    _check_terms(design, roles, woe)
    design = replace(design, formula=formula) if isinstance(formula, str) else design
    if not lazy:
        _check_classes(ledger, table, design, marks)
        at = [design.names.index(term.name) for term in woe]
        batch = make_batch(entries, design.sample.complete, design.X, min_amount, at)
        return LedgerDesign(design, Parts([batch]), woe, leaks)
    columns = [*roles.columns.values(), *used, *(term.column for term in woe)]
    job = without_rows(design), roles, woe, min_amount
    batches, _ = by_account(
        ledger.data, columns, roles, lambda f: f.map(_encode, *job), _keys, ledger.shuffled
    )
    return LedgerDesign(design, batches, woe, leaks)


def _without_accounts(roles: LedgerRoles) -> dict[str, str]:
    return {role: name for role, name in roles.columns.items() if role != "account"}


def _sides(entries: Entries) -> list[tuple[np.ndarray, np.ndarray]]:
    accepted = ~entries.rejected
    good, bad = entries.row[accepted & entries.good], entries.row[accepted & entries.fraud]
    return [(good, bad), (good, entries.row[~accepted])]


def _check_terms(design: Design, roles: LedgerRoles, woe: Sequence[WoeTerm]) -> None:
    outcome = roles.columns["outcome"]
    if design.response != outcome:
        raise InputError(
            f"The formula's response must be the ledger's outcome, {outcome!r}, not "
            f"{design.response!r}."
        )
    used = columns_used(design, woe)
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
    frame: Any, design: Design, roles: LedgerRoles, woe: Sequence[WoeTerm], min_amount: float
) -> Batch:
    entries = read_entries(frame, roles)
    marks = np.where(scored_rows(entries, len(frame), min_amount), 0.0, np.nan)
    new = design.encode(with_codes(Table(frame), woe), columns={"rows to score": marks})
    at = [design.names.index(term.name) for term in woe]
    return make_batch(entries, new.sample.complete, new.X, min_amount, at)


def _pilot(
    formula: Any,
    ledger: Ledger,
    head: Table,
    woe: list[WoeTerm],
    exclude: list[str],
    min_amount: float,
) -> tuple[Table, list[WoeTerm]]:
    """Fetch rows that fix the encoding: an even sample, and a row of each factor's each level."""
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
    labels = [n for n in used if n in declared or head.array(n).dtype.kind not in "fiuMm"]
    coded, roles = [term.column for term in woe], ledger.roles.columns
    job = labels, coded, roles.get("amount"), min_amount, len(ledger) // _PILOT_ROWS + 1
    found = frames(ledger.data, [*roles.values(), *used, *coded]).gather(_pilot_rows, *job)
    for j, term in enumerate(woe):
        seen = [level for _, levels in found for level in levels[j]]
        woe[j] = replace(term, levels=LabelIndex(pool_labels(seen, term.column).levels))
    return Table(pd.concat([rows for rows, _ in found])), woe


def _pilot_rows(
    frame: pd.DataFrame,
    labels: list[str],
    coded: list[str],
    amount: str | None,
    min_amount: float,
    stride: int,
) -> tuple[pd.DataFrame, list[list[Any]]]:
    table = Table(frame)
    keep = np.arange(len(table)) % stride == 0
    if labels:
        usable = as_numbers(table.column(amount), amount) >= min_amount if amount else keep | True
        for name in labels:
            usable &= ~is_missing(table.factor(name))
        # The row of a rare level must survive the dropping of incomplete rows, if any does.
        rows = np.flatnonzero(usable)
        rows = rows[np.argsort(frame.isna().to_numpy().sum(axis=1)[rows], kind="stable")]
        for name in labels:
            keep[rows[_firsts(table.factor(name)[rows], name)]] = True
    return frame[keep], [table.factor(name).levels for name in coded]


def _firsts(factor: Factor, name: str) -> np.ndarray:
    firsts = np.unique(factor.codes, return_index=True)[1]
    if len(firsts) > _MOST_LEVELS:
        raise InputError(
            f"The factor {name!r} has over {_MOST_LEVELS:,} levels. Write woe({name}), or leave "
            "it out."
        )
    return firsts
