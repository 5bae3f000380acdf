"""The rows of a ledger that a model learns from, with the settings that all its fits share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from hdstat.core.checks import check_count
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design
from hdstat.reject.fitting import batch as passes
from hdstat.reject.fitting.batch import Batch, WoeEncoding
from hdstat.reject.fitting.features import LedgerDesign, columns_used
from hdstat.reject.fitting.methods import FittingTask
from hdstat.reject.fitting.woe import WoeTerm
from hdstat.reject.ledger.calibration import ROWS, Calibration
from hdstat.reject.ledger.entries import MIXED, RU, label_keys
from hdstat.reject.ledger.ledger import Ledger
from hdstat.reject.partitions.parts import Parts, is_dask

MAX_ROWS = 500_000

_MANY_LEVELS = 200


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TrainingSet:
    """A ledger, encoded for fitting.

    Attributes
    ----------
    kept : ndarray of bool
        The columns of the design that are not aliased. The `batches` hold only these.
    woe_tables : list of ndarray
        Each ``woe()`` term's `WoeTerm.tables`.
    n_rows, n_scored : int
        The rows of the `batches`, and those of them that reach `min_amount`.
    """

    ledger: Ledger
    design: Design
    batches: Parts[Batch]
    kept: np.ndarray
    woe: list[WoeTerm]
    woe_tables: list[np.ndarray]
    leaks: list[str]
    n_rows: int
    n_scored: int
    margin: float
    reject_rate: float
    rate_given: bool
    min_amount: float
    calibration: Calibration

    @classmethod
    def of(cls, found: LedgerDesign, ledger: Ledger, **settings: Any) -> Self:
        """Fix the keys and the weights of evidence, and drop aliased columns."""
        design, batches, tables = found.design, found.batches, []
        n_rows, n_scored, *counts = batches.total(_sizes).tolist()
        _check_rows(ledger, design, n_scored, *counts)
        if found.woe:
            evidence = WoeEncoding(found.woe, design.names, settings["calibration"].gamma)
            batches = _keyed(batches, ledger)
            tables = evidence.tables(batches.total(evidence.count))
            batches = batches.map(evidence.fill, tables)
        if not batches.lazy:
            rows = batches.items[0].scored
            y = np.where(rows.segment == RU, np.nan, rows.fraud)
            design = replace(design, X=batches.items[0].X, y=y)
        kept = passes.unaliased(batches, n_scored, len(design.names))
        if not kept.any():
            raise InputError("Every column of the design is zero.")
        if not kept.all():
            batches = batches.map(passes.keep_columns, kept)
        return cls(
            ledger=ledger,
            design=replace(design, classes=ledger.classes),
            batches=batches if batches is found.batches else batches.keep(),
            kept=kept,
            woe=list(found.woe),
            woe_tables=tables,
            leaks=list(found.leaks),
            n_rows=n_rows,
            n_scored=n_scored,
            **settings,
        )

    @property
    def names(self) -> list[str]:
        """The names of the columns that are kept."""
        return list(compress(self.design.names, self.kept))

    @property
    def aliased(self) -> list[str]:
        """The names of the other columns."""
        return list(compress(self.design.names, ~self.kept))

    @property
    def n_dropped(self) -> int:
        """The rows that lack a column of the ledger or a feature."""
        return self.ledger.n_dropped + int(self.ledger.totals[ROWS, :MIXED].sum()) - self.n_rows

    @property
    def evidence(self) -> WoeEncoding:
        """The ``woe()`` terms among the kept columns."""
        return WoeEncoding(self.woe, self.names, self.calibration.gamma)

    @cached_property
    def means(self) -> np.ndarray:
        """The mean of each kept column."""
        return passes.moments(self.batches)[0][:-1]

    def task(self, max_iter: int = 1, free: bool = False) -> FittingTask:
        """Return what a method fits. Unless it is `free`, that needs a rejection rate."""
        if not (free or 0 < self.reject_rate < 1):
            raise InputError("The old system rejected nothing. Pass reject_rate=.")
        steps = check_count("max_iter", max_iter)
        return FittingTask(self.batches, int(self.kept.sum()), self.reject_rate, steps)

    def sample(self, max_rows: int = MAX_ROWS, seed: int = 0, groups: Any = None) -> Batch:
        """Bring accounts into memory. Any `groups`, from `row_keys`, then key their splits."""
        share = check_count("max_rows", max_rows, 100) / self.n_rows
        batches = self.batches if self.woe else _keyed(self.batches, self.ledger)
        found = passes.account_sample(batches, share, check_count("seed", seed, 0))
        if groups is None:
            return found
        entries = replace(found.entries, key=groups[found.entries.row])
        return replace(found, entries=entries, content=None)

    def row_keys(self, labels: Any, argument: str) -> np.ndarray | None:
        """Hash the labels that a vector or a named column gives the rows of the ledger's data."""
        if labels is None:
            return None
        if is_dask(self.ledger.data):
            raise InputError(f"A Dask ledger is split by account only. Leave out {argument}=.")
        factor = Table(self.ledger.data).factor(labels, argument)
        entries = self.batches.items[0].entries
        codes = factor.codes[entries.row]
        if codes.min() < 0 or codes.min() == codes.max():
            raise InputError(f"{argument} must label every fitted row, with at least two labels.")
        if not passes.nested(entries.account, codes):
            raise InputError(f"{argument} must give all rows of an account the same label.")
        return label_keys(factor.levels)[factor.codes]

    def deployed(self, batch: Batch) -> Batch:
        """Swap the cross-fitted weights of evidence for those that new rows get."""
        return self.evidence.fill(batch, self.woe_tables, False) if self.woe else batch

    def __getstate__(self) -> dict[str, Any]:
        # Fits are stored and passed on, and the ledger's other columns may be personal data.
        used = columns_used(self.design, self.woe) if self.design.formula else ()
        return vars(self) | {"ledger": self.ledger.narrowed(used)}


def _sizes(batch: Batch) -> np.ndarray:
    rows = batch.scored
    marks = rows.good, rows.fraud, rows.rejected, batch.entries.rejected
    return np.array([len(batch.entries), len(rows), *map(np.count_nonzero, marks)])


def _keyed(batches: Parts[Batch], ledger: Ledger) -> Parts[Batch]:
    """Prepare rows to be split. Without accounts, that takes a hash of their content."""
    if "account" in ledger.roles.columns:
        return batches
    return batches.map(passes.key_by_content, *passes.moments(batches))


def _check_rows(
    ledger: Ledger, design: Design, n: int, good: int, bad: int, scored: int, rejected: int
) -> None:
    """Refuse rows that nothing can be learnt from. `scored` of the `rejected` are fitted."""
    if not (good and bad):
        raise InputError(
            f"Outcome {design.response!r} has only one class in the rows to be fitted: "
            f"{good:,} are known to be good and {bad:,} to be bad. It needs both."
        )
    if not design.names:
        raise InputError("The formula has no terms, not even an intercept.")
    if not scored and rejected < ledger.totals[ROWS, :MIXED, 0, 1].sum():
        raise InputError(
            "Every rejected row lacks a feature of the formula, so the model would learn "
            "from accepted rows alone. Leave out the columns that are recorded only after "
            "acceptance."
        )
    for term, columns in design.encoder.term_columns.items():
        if len(columns) > max(_MANY_LEVELS, n / 2):
            raise InputError(
                f"The term {term!r} has {len(columns):,} columns for {n:,} rows. "
                "If it is an id, leave it out; a factor of many levels goes in woe()."
            )
