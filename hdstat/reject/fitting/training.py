"""The rows of a ledger that a model learns from, with the settings that all its fits share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, Self

import numpy as np

from hdstat.core.checks import check_count
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design
from hdstat.reject.card.prior import Layout
from hdstat.reject.fitting import batch as passes
from hdstat.reject.fitting.batch import Batch, WoeEncoding
from hdstat.reject.fitting.features import LedgerDesign, columns_used
from hdstat.reject.fitting.methods import FittingTask
from hdstat.reject.fitting.woe import WoeTerm
from hdstat.reject.ledger.calibration import ROWS, Calibration
from hdstat.reject.ledger.entries import MIXED, RU, label_keys
from hdstat.reject.ledger.evidence import BadRate, cell_counts
from hdstat.reject.ledger.ledger import Ledger
from hdstat.reject.ledger.prices import Prices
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
    layout : Layout or None
        The binned features, if there are any.
    given_calibration : Calibration or None
        What the user passed.
    woe_gamma : float or None
        The good share that ``woe()`` gives the RU rows.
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
    prices: Prices
    reject_rate: float
    rate_given: bool
    min_amount: float
    given_calibration: Calibration | None
    layout: Layout | None
    read: Callable[[Any], Batch] | None
    woe_gamma: float | None
    mean_weight: float

    @classmethod
    def of(
        cls, found: LedgerDesign, ledger: Ledger, reject_rate: float | None, **settings: Any
    ) -> Self:
        """Hash the rows, compute the weights of evidence, and drop aliased columns."""
        sizes = found.batches.total(_sizes)
        n_rows, n_scored, *counts = sizes[:6].astype(int).tolist()
        _check_rows(ledger, found, n_scored, *counts)
        weight, firsts, rejected = sizes[6:]
        given = settings["given_calibration"]
        gamma = (given or ledger.calibrate()).gamma if given or ledger.has_control else None
        settings |= {
            "reject_rate": float(rejected / (firsts or 1)) if reject_rate is None else reject_rate,
            "mean_weight": weight / n_rows,
            "n_rows": n_rows,
            "n_scored": n_scored,
        }
        training = cls._encoded(found, ledger, gamma, settings)
        # The first encoding used only known outcomes. Encode again with the good share it implies.
        if found.woe and gamma is None:
            return cls._encoded(found, ledger, training.calibration.gamma, settings)
        return training

    @classmethod
    def _encoded(
        cls, found: LedgerDesign, ledger: Ledger, gamma: float | None, settings: dict[str, Any]
    ) -> Self:
        design, batches, tables, layout = found.design, found.batches, [], None
        if found.woe:
            evidence = WoeEncoding(found.woe, design.names, gamma, settings["mean_weight"])
            batches = _keyed(batches, ledger)
            tables = evidence.tables(batches.total(evidence.count))
            batches = batches.map(evidence.fill, tables)
        if not batches.lazy:
            rows = batches.items[0].scored
            y = np.where(rows.segment == RU, np.nan, rows.fraud)
            design = replace(design, X=batches.items[0].X, y=y)
        kept = passes.unaliased(batches, settings["n_scored"], len(design.names))
        if not kept.any():
            raise InputError("Every column of the design is zero.")
        if not kept.all():
            batches = batches.map(passes.keep_columns, kept)
        batches = batches if batches is found.batches else batches.keep()
        if found.cells:
            means, variances = (values[:-1] for values in passes.moments(batches))
            counts = batches.total(cell_counts) / settings["mean_weight"]
            layout = Layout(found.cells, counts, means, variances, found.monotone, found.given)
        read = found.read
        if read and "account" not in ledger.roles.columns:
            keyed_on = found.batches if found.woe else batches
            read = partial(_read_keyed, read, None if found.woe else kept, passes.moments(keyed_on))
        return cls(
            ledger=ledger,
            design=replace(design, classes=ledger.classes),
            batches=batches,
            kept=kept,
            woe=list(found.woe),
            woe_tables=tables,
            woe_gamma=gamma,
            leaks=list(found.leaks),
            layout=layout,
            read=read,
            **settings,
        )

    @property
    def margin(self) -> float:
        """The margin, or its mean if it varies by row."""
        return self.prices.mean_margin

    @property
    def known_gamma(self) -> float | None:
        """The good share of RU intents, if it was stated or a control group gives it."""
        return self.woe_gamma if self.given_calibration or self.ledger.has_control else None

    @cached_property
    def bad_rate(self) -> BadRate | None:
        """The assumed bad rate of the RU intents, or None if their good share is known."""
        if self.known_gamma is not None:
            return None
        return self.task(100, free=True).weigh_evidence(self.prices)[1]

    @cached_property
    def calibration(self) -> Calibration:
        """The calibration that gives all RU rows one value, for tuning the two-stage model."""
        gamma = 1 - self.bad_rate.rate if self.bad_rate else None
        return self.given_calibration or self.ledger.calibrate(gamma)

    @property
    def columns(self) -> list[str]:
        """The columns of the ledger's data that the formula reads."""
        if not self.design.formula:
            return []
        binned = [cells.column for cells in self.layout.cells] if self.layout else []
        used = {*columns_used(self.design, self.woe), *binned}
        return [name for name in map(str, self.ledger.data.columns) if name in used]

    def encoder(self) -> Callable[[Any], Batch]:
        """Return a function that turns a partition of the data into a batch with fold keys."""
        if self.read:
            return partial(_read_kept, self.read, self.kept)
        return partial(_constant, self._keyed_batches().items[0])

    def _keyed_batches(self) -> Parts[Batch]:
        return self.batches if self.woe else _keyed(self.batches, self.ledger)

    @property
    def names(self) -> list[str]:
        """The names of the columns that are kept."""
        return list(compress(self.design.names, self.kept))

    @property
    def aliased(self) -> list[str]:
        """The names of the columns that were dropped as aliased."""
        return list(compress(self.design.names, ~self.kept))

    @property
    def n_dropped(self) -> int:
        """The rows that lack a column of the ledger or a feature."""
        return self.ledger.n_dropped + int(self.ledger.totals[ROWS, :MIXED].sum()) - self.n_rows

    @property
    def evidence(self) -> WoeEncoding:
        """The ``woe()`` terms among the kept columns."""
        return WoeEncoding(self.woe, self.names, self.woe_gamma, self.mean_weight)

    @cached_property
    def means(self) -> np.ndarray:
        """The mean of each kept column."""
        return passes.moments(self.batches)[0][:-1]

    def task(self, max_iter: int = 1, free: bool = False) -> FittingTask:
        """Return the fitting task for all rows. Unless `free`, it needs a rejection rate."""
        if not (free or 0 < self.reject_rate < 1):
            raise InputError("The old system rejected nothing. Pass reject_rate=.")
        steps = check_count("max_iter", max_iter)
        return replace(self.task_of(None), batches=self.batches, max_iter=steps)

    def task_of(self, batch: Any) -> FittingTask:
        """Return the fitting task for one batch in memory."""
        shape = int(self.kept.sum()), self.reject_rate
        return FittingTask(Parts([batch]), *shape, 100, self.layout, self.ledger.roles.weighted)

    def sample(self, max_rows: int = MAX_ROWS, seed: int = 0, groups: Any = None) -> Batch:
        """Bring a sample of accounts into memory.

        If `groups` from `row_keys` are given, folds are formed by group and not by account.
        """
        share = check_count("max_rows", max_rows, 100) / self.n_rows
        found = passes.account_sample(self._keyed_batches(), share, check_count("seed", seed, 0))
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
        return vars(self) | {"ledger": self.ledger.narrowed(self.columns)}


def _sizes(batch: Batch) -> np.ndarray:
    rows = batch.scored
    marks = rows.good, rows.fraud, rows.rejected, batch.entries.rejected
    entries = batch.entries
    firsts = entries.first & ~entries.control
    sums = (
        np.sum(own * entries.weight) for own in (entries.row >= 0, firsts, firsts & entries.flagged)
    )
    return np.array([len(entries), len(rows), *map(np.count_nonzero, marks), *sums], dtype=float)


def _constant(batch: Batch, _: Any) -> Batch:
    return batch


def _read_keyed(read: Any, kept: np.ndarray | None, moments: Any, frame: Any) -> Batch:
    batch = read(frame)
    keyed = passes.key_by_content(
        batch if kept is None else passes.keep_columns(batch, kept), *moments
    )
    return replace(batch, content=keyed.content)


def _read_kept(read: Any, kept: np.ndarray, frame: Any) -> Batch:
    return passes.keep_columns(read(frame), kept)


def _keyed(batches: Parts[Batch], ledger: Ledger) -> Parts[Batch]:
    """Prepare rows to be split. Without accounts, that takes a hash of their content."""
    if "account" in ledger.roles.columns:
        return batches
    return batches.map(passes.key_by_content, *passes.moments(batches))


def _check_rows(
    ledger: Ledger, found: LedgerDesign, n: int, good: int, bad: int, scored: int, rejected: int
) -> None:
    """Refuse data that cannot be fitted. Of the `rejected` rows, `scored` are in the design."""
    design = found.design
    if not (good and bad):
        raise InputError(
            f"Outcome {design.response!r} has only one class in the rows to be fitted: "
            f"{good:,} are known to be good and {bad:,} to be bad. It needs both."
        )
    if not design.names and found.cells:
        raise InputError("A card of binned features needs its intercept. Remove '- 1' or '0 +'.")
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
