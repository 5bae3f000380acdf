"""The reject-inference models."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_number
from hdstat.core.design import Design
from hdstat.core.errors import InputError, warn
from hdstat.core.model import Model
from hdstat.core.table import Table
from hdstat.core.variables import caller_namespace
from hdstat.reject import batch as passes
from hdstat.reject import features, methods, tuning
from hdstat.reject.batch import Batch, Evidence
from hdstat.reject.book import MIXED, RU, draw
from hdstat.reject.calibration import ROWS, Calibration
from hdstat.reject.ledger import Ledger
from hdstat.reject.logistic import OneClassError
from hdstat.reject.methods import Fit, Task
from hdstat.reject.results import BaselineResults, ExpectedLossResults, TwoStageResults

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

BASELINES = ("accepted", "rejects-as-bad", "augmentation", "extrapolation")
MAX_ROWS = 500_000

_MOST_CELLS = 1_000_000


def _sizes(batch: Batch) -> np.ndarray:
    rows = batch.scored
    return np.array([len(batch.book), len(rows), rows.good.sum(), rows.fraud.sum()])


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
        self._rows, self._scored, good, bad = batches.total(_sizes).tolist()
        if not (good and bad):
            raise InputError(
                f"Outcome {design.response!r} has only one class in the rows to be fitted: "
                f"{good:,} are known to be good and {bad:,} to be bad. It needs both."
            )
        if not design.names:
            raise InputError("The formula has no terms, not even an intercept.")
        self.leaks, self._woe = list(found.leaks), found.woe
        self._n_dropped = ledger.n_dropped + int(ledger._totals[ROWS, :MIXED].sum()) - self._rows
        if "account" not in ledger._roles.columns:
            batches = batches.map(passes.key_by_content, *passes.moments(batches))
        evidence = self._evidence(design.names)
        self._tables = []
        if self._woe:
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

    def _sample(self, max_rows: int, seed: int) -> Batch:
        share = check_count("max_rows", max_rows, 100) / self._rows
        return passes.account_sample(self._batches, share, check_count("seed", seed, 0))

    def _split(self, sample: Batch, held: np.ndarray) -> tuning.Split:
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
        from hdstat.reject.leaderboard import leaderboard

        sample = self._sample(max_rows, seed)
        return leaderboard(self, sample, methods, alpha, n_folds, n_boot, seed, n_jobs)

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


class TwoStageReject(RejectModel):
    """Zhang's (2015) two-stage model, tuned for profit.

    The first stage is a logistic model of being fraudulent or never accepted, with extra weight on
    the frauds that the old system missed. It rejects the riskiest rows and accepts the safest. A
    second logistic model, fitted to accounts that were never rejected, decides those in between.
    Its scores rank rows; they are not probabilities of fraud. `ExpectedLossReject` earned more in
    our simulations. The arguments are those of `RejectModel`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_ledger(control_share=0)
    >>> ledger = hd.Ledger(
    ...     data, "fraud", "rejected", "amount", "account", "time", retry_window=1 / 24
    ... )
    >>> model = hd.TwoStageReject.from_formula("fraud ~ .", ledger, margin=0.3, reject_rate=0.08)
    >>> round(model.fit().evaluation.reject_rate, 3)
    0.08
    """

    def fit(
        self,
        weight: Any = None,
        p1: Any = None,
        p2: Any = None,
        *,
        grid: str = "coarse",
        search: str = "grid",
        validation: float = 0.3,
        max_rows: int = MAX_ROWS,
        seed: int = 0,
        n_jobs: int = 1,
        max_iter: int = 100,
    ) -> TwoStageResults:
        """Tune whatever is not fixed, fit all rows, and freeze the cut-offs.

        Parameters
        ----------
        weight : float or sequence, optional
            The first stage's weight on missed frauds (segment AB), at least 1.
        p1 : float or sequence, optional
            The first stage's share of the rejections. At 1 there is no second stage.
        p2 : float or sequence, optional
            The share of scored first attempts that the first stage accepts.
        grid : {"coarse", "fine"}
            The values to try for what is not given: 6 x 11 x 5, or 41 x 21 x 15.
        search : {"grid", "alternating"}
            Try every cell, or take turns at the weight and at (p1, p2) as in the dissertation's
            Algorithm 2.
        validation : float
            The share of accounts that is held out to judge each cell by adjusted NPV.
        max_rows : int
            A larger ledger is tuned on a sample of accounts of about this many rows.
        seed, n_jobs, max_iter : int

        Returns
        -------
        TwoStageResults
        """
        task = self._task(max_iter)
        axes = self._axes((weight, p1, p2), check_choice("grid", grid, tuning.GRIDS))
        check_choice("search", search, tuning.SEARCHES)
        check_number("validation", validation, 0, 1, strict=True)
        found = None
        if any(len(axis) > 1 for axis in axes):
            sample = self._sample(max_rows, seed)
            held = draw(sample.key, "validation", seed) < validation
            found = tuning.tune(self._split(sample, held), axes, search, n_jobs)
        settings = found.best if found else tuple(axis.item() for axis in axes)
        return TwoStageResults(self, self._run(methods.two_stage, task, *settings), settings, found)

    def _axes(self, given: Sequence[Any], grid: str) -> list[np.ndarray]:
        most = 1 - self.reject_rate + 1e-12
        axes, limits = [], {"weight": (1, 1e6), "p1": (0, 1), "p2": (0, most)}
        for (name, ends), values, usual in zip(
            limits.items(), given, tuning.GRIDS[grid], strict=True
        ):
            values = usual[usual <= ends[1]] if values is None else values
            axes.append(
                np.unique([check_number(name, v, *ends) for v in np.ravel(values).tolist()])
            )
        if not 0 < np.prod([len(axis) for axis in axes], dtype=float) <= _MOST_CELLS:
            raise InputError(f"weight, p1 and p2 must make a grid of 1 to {_MOST_CELLS:,} cells.")
        if (axes[1] == 1).all():  # without a second stage p2 changes nothing
            axes[2] = axes[2][:1]
        return axes


class ExpectedLossReject(RejectModel):
    """A calibrated probability of fraud, turned into decisions by the money at stake.

    A logistic model of the accounts with known outcomes gives each never-accepted row a fractional
    label, shifted so that their mean matches the calibration. The model is refitted to all rows,
    with each purchase intent counting once. Rows are ranked by ``amount * (probability -
    margin)``. The arguments are those of `RejectModel`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_ledger(control_share=0)
    >>> ledger = hd.Ledger(
    ...     data, "fraud", "rejected", "amount", "account", "time", retry_window=1 / 24
    ... )
    >>> result = hd.ExpectedLossReject.from_formula("fraud ~ .", ledger, margin=0.3).fit()
    >>> result.decide(data).equals(result.predict(data) > 0.3)
    True
    """

    def fit(self, *, max_iter: int = 100) -> ExpectedLossResults:
        """Fit all rows, and freeze the cut-off.

        Parameters
        ----------
        max_iter : int
            The most Newton steps in each logistic fit.

        Returns
        -------
        ExpectedLossResults
        """
        free = not self._rate_given
        settings = self._task(max_iter, free), self.margin, self.calibration.gamma, free
        return ExpectedLossResults(self, self._run(methods.expected_loss, *settings))


class BaselineReject(RejectModel):
    """The classical one-stage methods, to compare with. The arguments are those of `RejectModel`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_ledger(scenario="credit", control_share=0)
    >>> ledger = hd.Ledger(data, outcome="fraud", rejected="rejected", amount="amount")
    >>> model = hd.reject.BaselineReject.from_formula("fraud ~ x1 + x2", ledger, margin=0.3)
    >>> model.fit("accepted").nobs == int((~data["rejected"]).sum())
    True
    """

    def fit(
        self,
        method: str = "rejects-as-bad",
        *,
        labels: str = "hard",
        inflation: float = 2.0,
        max_iter: int = 100,
    ) -> BaselineResults:
        """Fit one logistic model, and freeze its cut-off.

        Parameters
        ----------
        method : {"accepted", "rejects-as-bad", "augmentation", "extrapolation"}
            Fit the accepted rows only; label every rejected row as fraud; weight the accepted
            rows by 1 / max(P(accepted), 0.01); or label the rejects by the "accepted" model.
        labels : {"hard", "fractional", "band"}
            How extrapolation labels a reject: as fraud if that model would reject it too; by its
            probability; or by the fraud rate of accepted rows in its band of scores.
        inflation : float
            The factor on a band's fraud rate.
        max_iter : int

        Returns
        -------
        BaselineResults
        """
        check_choice("method", method, BASELINES)
        check_choice("labels", labels, ("hard", "fractional", "band"))
        settings = method, labels, check_number("inflation", inflation, 0, strict=True)
        fit = self._run(methods.baseline, self._task(max_iter), *settings)
        return BaselineResults(self, fit, method + f" ({labels})" * (method == "extrapolation"))
