"""The base of the models of a ledger: their arguments, and the rows that they learn from."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count, check_number
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, warn
from hdstat.core.formula.design import Design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.model import Model
from hdstat.reject import batch as passes
from hdstat.reject import features, tuning
from hdstat.reject.batch import Batch, Evidence
from hdstat.reject.book import MIXED, RU, draw
from hdstat.reject.calibration import ROWS, Calibration
from hdstat.reject.leaderboard import leaderboard
from hdstat.reject.ledger import Ledger
from hdstat.reject.logistic import OneClassError
from hdstat.reject.methods import Fit, Task
from hdstat.reject.parts import Parts

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

MAX_ROWS = 500_000

_MANY_LEVELS = 200


def _sizes(batch: Batch) -> np.ndarray:
    rows = batch.scored
    marks = rows.good, rows.fraud, rows.rejected, batch.book.rejected
    return np.array([len(batch.book), len(rows), *map(np.count_nonzero, marks)])


class RejectModel(Model):
    """What the reject-inference models share. Most users start at `from_formula`.

    Parameters
    ----------
    endog : Ledger, or vector
        A vector holds the outcomes, and is missing in the rejected rows.
    exog : matrix
        A row for each row of the ledger's data. No intercept is added.
    margin, reject_rate, min_amount, calibration
        As in `from_formula`.
    amount : vector, optional
        The amounts, if `endog` is a vector.

    Attributes
    ----------
    ledger : Ledger
    calibration : Calibration
    margin, reject_rate, min_amount : float
    leaks : list of str
        The columns that ``.`` left out because they give away the outcome or the old decision.
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        margin: float,
        reject_rate: float | str | None = None,
        min_amount: float = 0.0,
        calibration: Calibration | None = None,
        amount: Any = None,
    ) -> None:
        if not isinstance(endog, Ledger):
            endog = _ledger_of_vectors(endog, exog, amount)
        elif amount is not None:
            raise InputError("The ledger holds the amounts: leave amount= out.")
        self._settle(endog, margin, reject_rate, min_amount, calibration)
        self._prepare(features.from_arrays(endog, exog, self.min_amount))

    @classmethod
    def from_formula(
        cls,
        formula: Any,
        ledger: Ledger,
        *,
        margin: float,
        reject_rate: float | str | None = None,
        min_amount: float = 0.0,
        calibration: Calibration | None = None,
    ) -> Self:
        """Build the model from a formula and a ledger.

        Parameters
        ----------
        formula : str or formulaic.Formula
            Its response is the ledger's outcome. ``woe(column)`` encodes a factor of many levels
            by its weight of evidence. ``.`` leaves out the ledger's own columns except the
            amount, and any other that gives away the outcome or the old decision.
        ledger : Ledger
            A row with a missing feature is dropped, but still counts in its account's segment.
        margin : float
            The share of a good amount that is profit. A fraud loses the rest.
        reject_rate : float or "incumbent", optional
            The share of first attempts to reject. By default it is the old system's, except that
            the expected-loss model rejects whatever it expects to lose money on.
        min_amount : float
            Smaller amounts are accepted unscored, and are not fitted.
        calibration : Calibration, optional
            By default ``ledger.calibrate()``.

        Returns
        -------
        The model
        """
        model = object.__new__(cls)
        model._settle(ledger, margin, reject_rate, min_amount, calibration)
        model._prepare(features.from_formula(formula, ledger, caller_namespace(), model.min_amount))
        return model

    def _settle(self, ledger: Any, margin: Any, rate: Any, least: Any, calibration: Any) -> None:
        if not isinstance(ledger, Ledger):
            raise InputError(
                "The model takes a ledger, not the frame itself: pass hd.Ledger(data, outcome=..., "
                "rejected=..., amount=...)."
            )
        self.ledger, self._rate_given = ledger, rate is not None
        self.margin = check_number("margin", margin, 0, 1, strict=True)
        self.min_amount = check_number("min_amount", least, 0)
        if rate is None or (isinstance(rate, str) and rate == "incumbent"):
            self.reject_rate = ledger.reject_rate
        else:
            self.reject_rate = check_number("reject_rate", rate, 0, 1, strict=True)
        self.calibration = ledger._calibration(calibration)

    def _prepare(self, found: features.Features) -> None:
        """Fix the keys and the weights of evidence, and drop aliased columns."""
        design, batches, ledger = found.design, found.batches, self.ledger
        self._rows, self._scored, *counts = batches.total(_sizes).tolist()
        self._check_rows(design, *counts)
        self.leaks, self._woe = list(found.leaks), found.woe
        self._n_dropped = ledger.n_dropped + int(ledger._totals[ROWS, :MIXED].sum()) - self._rows
        evidence = self._evidence(design.names)
        self._tables = []
        if self._woe:
            batches = self._keyed(batches)
            self._tables = evidence.tables(batches.total(evidence.count))
            batches = batches.map(evidence.fill, self._tables)
        if not batches.lazy:
            rows = batches.items[0].scored
            y = np.where(rows.segment == RU, np.nan, rows.fraud)
            design = replace(design, X=batches.items[0].X, y=y)
        self._kept = passes.unaliased(batches, self._scored, len(design.names))
        if not self._kept.any():
            raise InputError("Every column of the design is zero.")
        if not self._kept.all():
            batches = batches.map(passes.keep_columns, self._kept)
        self._batches = batches if batches is found.batches else batches.keep()
        self.design: Design = replace(design, classes=ledger._classes)

    def _check_rows(self, design: Design, good: int, bad: int, scored: int, rejected: int) -> None:
        """Refuse rows that nothing can be learnt from. `scored` of the `rejected` are fitted."""
        if not (good and bad):
            raise InputError(
                f"Outcome {design.response!r} has only one class in the rows to be fitted: "
                f"{good:,} are known to be good and {bad:,} to be bad. It needs both."
            )
        if not design.names:
            raise InputError("The formula has no terms, not even an intercept.")
        if not scored and rejected < self.ledger._totals[ROWS, :MIXED, 0, 1].sum():
            raise InputError(
                "Every rejected row lacks a feature of the formula, so the model would learn "
                "from accepted rows alone. Leave out the columns that are recorded only after "
                "acceptance."
            )
        for term, columns in design.encoder.term_columns.items():
            if len(columns) > max(_MANY_LEVELS, self._scored / 2):
                raise InputError(
                    f"The term {term!r} has {len(columns):,} columns for {self._scored:,} rows. "
                    "If it is an id, leave it out; a factor of many levels goes in woe()."
                )

    def _keyed(self, batches: Parts[Batch]) -> Parts[Batch]:
        """Prepare rows to be split. Without accounts, that takes a hash of their content."""
        if "account" in self.ledger._roles.columns:
            return batches
        return batches.map(passes.key_by_content, *passes.moments(batches))

    def _evidence(self, names: Sequence[str]) -> Evidence:
        columns = {term.name: names.index(term.name) for term in self._woe if term.name in names}
        return Evidence(self._woe, columns, self.calibration.gamma)

    @property
    def exog_names(self) -> list[str]:
        """The names of the design's columns, less the aliased ones."""
        return list(compress(self.design.names, self._kept))

    @property
    def exog(self) -> np.ndarray:
        """The design matrix of the scored rows. Of a Dask ledger, it is not held here."""
        if self._batches.lazy:
            raise AttributeError("The design matrix of a Dask ledger stays with the workers.")
        return self._batches.items[0].X

    @property
    def aliased(self) -> list[str]:
        """The columns that were dropped because earlier ones explain them exactly."""
        return list(compress(self.design.names, ~self._kept))

    @cached_property
    def _means(self) -> np.ndarray:
        return passes.moments(self._batches)[0][:-1]

    def _task(self, max_iter: int, free: bool = False) -> Task:
        if not (free or 0 < self.reject_rate < 1):
            raise InputError("The old system rejected nothing. Pass reject_rate=.")
        p = int(self._kept.sum())
        return Task(self._batches, p, self.reject_rate, check_count("max_iter", max_iter))

    def _sample(self, max_rows: int = MAX_ROWS, seed: int = 0) -> Batch:
        share = check_count("max_rows", max_rows, 100) / self._rows
        batches = self._batches if self._woe else self._keyed(self._batches)
        return passes.account_sample(batches, share, check_count("seed", seed, 0))

    def _deployed(self, batch: Batch) -> Batch:
        """Swap the cross-fitted weights of evidence for those that new rows get."""
        evidence = self._evidence(self.exog_names)
        return evidence.fill(batch, self._tables, False) if self._woe else batch

    def _split(self, sample: Batch, share: float, seed: int) -> tuning.Split:
        held = draw(sample.key, "validation", seed) < share
        sample = self._evidence(self.exog_names).without(sample, held)
        return tuning.Split.of(sample, held, self.reject_rate, self.margin, self.calibration)

    def _run(self, method: Callable[..., Fit], *args: Any) -> Fit:
        """Fit, and warn once of whatever fell back."""
        try:
            fit = method(*args)
        except OneClassError as error:
            raise InputError(
                f"Outcome {self.design.response!r} has only one class where this method needs "
                f"two: {error}."
            ) from None
        if fallbacks := fit.fallbacks():
            warn(" ".join(fallbacks))
        fit.record.warn()
        return fit

    def leaderboard(
        self,
        methods: Sequence[str] | None = None,
        alpha: float = 0.05,
        *,
        n_folds: int = 3,
        n_boot: int = 1000,
        max_rows: int = MAX_ROWS,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> pd.DataFrame:
        """Compare the methods of reject inference on this formula, at this rejection rate.

        Each method is fitted, and the two-stage model tuned, without one fold of accounts in turn.
        It then rejects the same share of that fold's first attempts.

        Parameters
        ----------
        methods : sequence of str, optional
            By default all of "expected-loss", "two-stage", "accepted", "rejects-as-bad",
            "augmentation", "extrapolation", "heckman" (two-step) and "bivariate-probit".
        alpha : float
            0.05 gives 95% intervals, from resampling the accounts and the calibration.
        n_folds, n_boot : int
        max_rows : int
            A larger ledger is represented by a sample of accounts of about this many rows.
        seed, n_jobs : int

        Returns
        -------
        DataFrame
            The adjusted npv with se, lower and upper; its gap to the best, with an interval; fp,
            fn and reject_rate. The best is first, and the current system last.
        """
        sample = self._sample(max_rows, seed)
        return leaderboard(self, sample, methods, alpha, n_folds, n_boot, seed, n_jobs)

    def __getstate__(self) -> dict[str, Any]:
        # Fits are stored and passed on, and the ledger's other columns may be personal data.
        used = features.columns_used(self.design, self._woe) if self.formula else ()
        return vars(self) | {"ledger": self.ledger._narrowed(used)}

    def __repr__(self) -> str:
        shape = f"{self._scored:,} rows, {len(self.exog_names):,} columns"
        return f"<{type(self).__name__}: {self.formula or self.endog_names:.80}; {shape}>"


def _ledger_of_vectors(endog: Any, exog: Any, amount: Any) -> Ledger:
    if isinstance(endog, str):
        raise InputError("endog must be a ledger or a vector. For a formula, call from_formula.")
    table, name = Table.from_matrix(exog, "exog"), str(getattr(endog, "name", None) or "y")
    columns = {name: table.array(endog, "endog")}
    if amount is not None:
        columns["amount"] = table.array(amount, "amount")
    frame = pd.DataFrame(columns, table.index)
    return Ledger(frame, outcome=name, amount=None if amount is None else "amount")
