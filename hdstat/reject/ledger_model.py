"""The base of the models of a ledger: their arguments, and the rows that they learn from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from hdstat.core.checks import check_number
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError, warn
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.model import Model
from hdstat.reject.fitting import features
from hdstat.reject.fitting.binned import Binning
from hdstat.reject.fitting.held_out import Learner, Splitter
from hdstat.reject.fitting.leaderboard import leaderboard
from hdstat.reject.fitting.logistic import OneClassError
from hdstat.reject.fitting.methods import PolicyFit
from hdstat.reject.fitting.training import MAX_ROWS, TrainingSet
from hdstat.reject.ledger.calibration import Calibration
from hdstat.reject.ledger.ledger import Ledger, check_calibration
from hdstat.reject.record import RejectRecord, StageRecord

_FEW_ROWS = 50_000  # up to here a fit is valued in five folds, and beyond in three


class RejectModel(Model):
    """The base class of the reject-inference models. Most users start at `from_formula`.

    Parameters
    ----------
    endog : Ledger, or vector
        A vector holds the outcomes, and is missing in the rejected rows.
    exog : matrix
        A row for each row of the ledger's data. No intercept is added.
    margin, loss, reject_rate, min_amount, calibration, groups
        As in `from_formula`.
    amount : vector, optional
        The amounts, if `endog` is a vector.

    Attributes
    ----------
    training : TrainingSet
        The encoded rows.
    margin, reject_rate, min_amount : float
    leaks : list of str
        The columns that ``.`` left out because they give away the outcome or the old decision.

    Examples
    --------
    >>> import hdstat as hd
    >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
    >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
    >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
    >>> model = hd.ExpectedLossReject.from_formula("bad ~ Records", ledger, margin=0.3)
    >>> model.exog_names
    ['Intercept', 'Records[T.yes]']
    >>> round(model.reject_rate, 3)  # the old policy's
    0.235
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        margin: float | str,
        loss: float | str | None = None,
        reject_rate: float | str | None = None,
        min_amount: float = 0.0,
        calibration: Calibration | None = None,
        amount: Any = None,
        groups: Any = None,
    ) -> None:
        if not isinstance(endog, Ledger):
            endog = _ledger_of_vectors(endog, exog, amount)
        elif amount is not None:
            raise InputError("The ledger holds the amounts: leave amount= out.")
        ledger = self._settle(endog, (margin, loss), reject_rate, min_amount, calibration)
        self._prepare(features.from_arrays(ledger, exog, self.min_amount), ledger, groups)

    @classmethod
    def from_formula(
        cls,
        formula: Any,
        ledger: Ledger,
        *,
        margin: float | str,
        loss: float | str | None = None,
        reject_rate: float | str | None = None,
        min_amount: float = 0.0,
        calibration: Calibration | None = None,
        groups: Any = None,
        binned: bool = True,
        monotone: Mapping[str, Any] | None = None,
    ) -> Self:
        """Build the model from a formula and a ledger.

        Parameters
        ----------
        formula : str or formulaic.Formula
            Its response is the ledger's outcome. The columns that ``.`` brings in are binned,
            smoothed and merged; terms that are written out keep their meaning. ``.`` leaves out the
            ledger's own columns except the amount, and any other that gives away the outcome or
            the old decision. ``woe(column)`` bins a number, and encodes a factor of many levels by
            its weight of evidence.
        ledger : Ledger
            A row with a missing value in an unbinned term is dropped from the fit, but still
            counts towards its account's segment.
        margin : float or str
            The share of a good amount that is profit, or the column that holds it.
        loss : float or str, optional
            The share of a bad amount that is lost, or its column. By default ``1 - margin``.
        reject_rate : float or "incumbent", optional
            The share of first attempts to reject. By default it is the old system's, except that
            the expected-loss model rejects whatever it expects to lose money on.
        min_amount : float
            Smaller amounts are accepted unscored, and are not fitted.
        calibration : Calibration, optional
            By default the rejects' bad rate comes from the control group, or else from the known
            outcomes and the old decisions. ``ledger.calibrate(gamma=0.6)`` states their good
            share. With any other calibration, the model is also evaluated by adjusted NPV, which
            gives all rejects one value.
        groups : str or vector, optional
            Rows that tuning and the leaderboard hold out together, by default the accounts. A
            group holds whole accounts, and ``.`` leaves out its column.
        binned : bool
            If False, ``.`` brings in linear terms and dummies, as in other models.
        monotone : dict, optional
            For binned numbers, whether risk must be "increasing" or "decreasing" in them.

        Returns
        -------
        The model

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> model = hd.ExpectedLossReject.from_formula(
        ...     "bad ~ log(Amount) + .", ledger, margin=0.3, monotone={"Seniority": "decreasing"}
        ... )
        >>> model
        <ExpectedLossReject: bad ~ log(Amount) + .; 4,454 rows, 2 columns, 3 binned features>
        """
        model = object.__new__(cls)
        ledger = model._settle(ledger, (margin, loss), reject_rate, min_amount, calibration)
        unused = [groups] if isinstance(groups, str) else []
        options = model.min_amount, unused, Binning.of(binned, monotone)
        found = features.from_formula(formula, ledger, caller_namespace(), *options)
        model._prepare(found, ledger, groups)
        return model

    def _settle(self, ledger: Any, shares: Any, rate: Any, least: Any, calibration: Any) -> Ledger:
        if not isinstance(ledger, Ledger):
            raise InputError(
                "The model takes a ledger, not the frame itself: pass hd.Ledger(data, outcome=..., "
                "rejected=..., amount=...)."
            )
        ledger, prices = ledger.priced(*shares)
        self.margin, self.min_amount = prices.mean_margin, check_number("min_amount", least, 0)
        self._rate_given = rate is not None
        if rate is not None:
            incumbent = isinstance(rate, str) and rate == "incumbent"
            rate = None if incumbent else check_number("reject_rate", rate, 0, 1, strict=True)
        check_calibration(calibration)
        self._settings = {"prices": prices, "reject_rate": rate, "given_calibration": calibration}
        return ledger

    def _prepare(self, found: features.LedgerDesign, ledger: Ledger, groups: Any) -> None:
        self.training = training = TrainingSet.of(
            found, ledger, rate_given=self._rate_given, min_amount=self.min_amount, **self._settings
        )
        self.reject_rate = training.reject_rate
        self.design, self.leaks = training.design, training.leaks
        self._groups = training.row_keys(groups, "groups")

    @property
    def ledger(self) -> Ledger:
        """The ledger that the model learns from."""
        return self.training.ledger

    @property
    def calibration(self) -> Calibration:
        """The calibration in use: as given, from the control group, or from the known outcomes."""
        return self.training.calibration

    @property
    def exog_names(self) -> list[str]:
        """The names of the design's columns, less the aliased ones and the binned features."""
        return self.training.names

    @property
    def exog(self) -> np.ndarray:
        """The design matrix of the scored rows. Of a Dask ledger, it is not held here."""
        if self.training.batches.lazy:
            raise AttributeError("The design matrix of a Dask ledger stays with the workers.")
        return self.training.batches.items[0].X

    @property
    def aliased(self) -> list[str]:
        """The columns that were dropped because earlier ones explain them exactly."""
        return self.training.aliased

    def _run(self, method: Callable[..., PolicyFit], *args: Any) -> PolicyFit:
        """Run a fitting method, and report all its fallbacks in one warning."""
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

    def _record(
        self, fit: PolicyFit, title: str, learner: Learner, groups: Any = None, **tuning: Any
    ) -> RejectRecord:
        training = self.training
        own: dict[str, Any] = {"training": training, "bad_rate": fit.bad_rate}
        own["imputer"] = None if fit.policy.rule.margin is None else fit.steps[0]
        stages = [StageRecord(**vars(stage.record), **own, stage=stage) for stage in fit.stages]
        n_folds = 5 if training.n_rows <= _FEW_ROWS else 3
        splitter = Splitter(
            training, n_folds, MAX_ROWS, 0, self._groups if groups is None else groups
        )
        fields: dict[str, Any] = (
            vars(fit.record) | tuning | {"splitter": splitter, "learner": learner}
        )
        return RejectRecord(**fields, training=training, fit=fit, stages=stages, title=title)

    def leaderboard(
        self,
        methods: Sequence[str] | None = None,
        alpha: float = 0.05,
        *,
        challengers: Mapping[str, Any] | None = None,
        n_folds: int = 3,
        n_boot: int = 1000,
        max_rows: int = MAX_ROWS,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> pd.DataFrame:
        """Compare the methods of reject inference on this formula, at this rejection rate.

        Each method is fitted, and the two-stage model tuned, without one fold of accounts in turn.
        It then rejects the same share of that fold's first attempts. The rejects of a fold are
        valued by a scorecard fitted to that fold alone, so the valuation shares no rows with the
        training of any method.

        Parameters
        ----------
        methods : sequence of str, optional
            By default all of "expected-loss", "two-stage", "accepted", "rejects-as-bad",
            "augmentation", "extrapolation", "heckman" (two-step) and "bivariate-probit".
        alpha : float
            0.05 gives 95% intervals. See `Evaluation.difference`.
        challengers : dict, optional
            scikit-learn classifiers by name. Each is fitted to the known outcomes, and ranks rows
            by expected loss. It gets the formula's columns as numbers with missing values imputed,
            or unchanged if it is a pipeline that starts with a ``ColumnTransformer``.
        n_folds, n_boot : int
        max_rows : int
            On a larger ledger the methods learn from a sample of accounts of about this many rows.
        seed, n_jobs : int

        Returns
        -------
        DataFrame
            The npv with se, lower and upper; its gap to the best, with an interval; fp, fn,
            reject_rate and adjusted_npv. The best is first, and the current system last.

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> model = hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.3)
        >>> model.leaderboard(["expected-loss", "accepted"]).index.tolist()
        ['expected-loss', 'accepted', 'current system']
        """
        splitter = Splitter(self.training, n_folds, max_rows, seed, self._groups)
        return leaderboard(splitter, methods, challengers, alpha, n_boot, n_jobs)

    def __repr__(self) -> str:
        shape = f"{self.training.n_scored:,} rows, {len(self.exog_names):,} columns"
        if layout := self.training.layout:
            shape += f", {len(layout.cells):,} binned features"
        return f"<{type(self).__name__}: {self.formula or self.endog_names:.80}; {shape}>"


def _ledger_of_vectors(endog: Any, exog: Any, amount: Any) -> Ledger:
    if isinstance(endog, str):
        raise InputError("endog must be a ledger or a vector. For a formula, call from_formula.")
    table, name = Table.from_matrix(exog, "exog"), str(getattr(endog, "name", None) or "y")
    columns = {name: table.array(endog, "endog")}
    if amount is not None:
        columns["amount"] = table.array(amount, "amount")
    # The valuation learns each reject's risk from the ledger's columns.
    columns |= {f"exog[{column}]": table.array(column) for column in table.names}
    frame = pd.DataFrame(columns, table.index, copy=False)
    return Ledger(frame, outcome=name, amount=None if amount is None else "amount")
