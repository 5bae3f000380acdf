"""The results of the reject-inference models."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.checks import check_choice, check_flag, check_number
from hdstat.core.errors import InputError
from hdstat.core.results import LikelihoodCriteria, WaldResults
from hdstat.core.summary import Summary, SummaryTable
from hdstat.reject import performance, plots, report
from hdstat.reject.ledger.evaluation import Evaluation, ranking
from hdstat.reject.record import RejectRecord, StageRecord
from hdstat.reject.scorecard.card import Scorecard
from hdstat.reject.scorecard.settings import ON_MISSING
from hdstat.reject.stability import stability_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class StageResults(WaldResults, LikelihoodCriteria):
    """One logistic model, with standard errors clustered by account.

    Examples
    --------
    >>> import hdstat as hd
    >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
    >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
    >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
    >>> model = hd.TwoStageReject.from_formula("bad ~ log(Amount) + Records", ledger, margin=0.3)
    >>> first, second = model.fit(weight=2, p1=0.5, p2=0.3).stages
    >>> first.nobs, second.nobs
    (4454, 2021)
    >>> second.params.round(2).to_dict()
    {'Intercept': -8.1, 'Records[T.yes]': 1.5, 'log(Amount)': 0.93}
    """

    _glance: tuple[str, ...] = ("n_params", "llf", "aic", "bic")

    def __init__(self, model: Any, record: StageRecord) -> None:
        super().__init__(model, record)
        self._own, self._beta = record, record.stage.beta[record.reported[0]]

    @property
    def _names(self) -> list[str]:
        return self._own.reported[1]

    @property
    def _cov(self) -> np.ndarray:
        return self._own.cov

    @property
    def nobs(self) -> int:
        """The number of rows in this logistic fit."""
        return self._own.stage.nobs

    @property
    def n_dropped(self) -> int:
        """The number of the ledger's rows that were dropped for a missing value."""
        return self._own.training.n_dropped

    @property
    def llf(self) -> float:
        """The weighted log-likelihood."""
        return self._own.stage.llf

    @property
    def n_params(self) -> int:
        """The number of coefficients, or with binned features their effective number, rounded."""
        smooth = self._own.stage.smooth
        return round(smooth.df) if smooth else len(self._beta)

    def coefficient_table(self, title: str = "Coefficients", alpha: float = 0.05) -> SummaryTable:
        """Return this stage's part of a summary."""
        return self._coefficient_table(title, alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise this stage alone."""
        tables = [self._coefficient_table("Coefficients", alpha)]
        notes = [report.sandwich_note(self._own.training)]
        return self._summary("Logistic stage", self._likelihood_facts(), tables, notes)


class RejectResults(StageResults):
    """A fitted reject model. `params`, `bse` and the criteria describe its first score.

    A binned feature has a coefficient for each bin: its log-odds against the average row.

    Attributes
    ----------
    stages : list of StageResults
        One for each score.

    Examples
    --------
    >>> import hdstat as hd
    >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
    >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
    >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
    >>> formula = "bad ~ Records + Seniority"
    >>> result = hd.ExpectedLossReject.from_formula(formula, ledger, margin=0.3).fit()
    >>> result.params.round(2).to_dict()
    {'Intercept': -0.8, 'Records[T.yes]': 1.6, 'Seniority': -0.09}
    >>> result.bse.round(2).to_dict()
    {'Intercept': 0.04, 'Records[T.yes]': 0.1, 'Seniority': 0.01}
    """

    record: RejectRecord

    def __init__(self, model: Any, record: RejectRecord) -> None:
        super().__init__(model, record.stages[0])
        self.record = record
        self.stages = [StageResults(model, stage) for stage in record.stages]

    @property
    def cutoffs(self) -> pd.Series:
        """The cut-offs, on the log-odds or, in the expected-loss model, on the expected loss."""
        names = ["reject_at", *["accept_below", "second_at"] * len(self.stages[1:])]
        return pd.Series({name: getattr(self.record.fit.policy.rule, name) for name in names})

    @property
    def evaluation(self) -> Evaluation:
        """What the model would have earned on its ledger, out of sample.

        The whole fit, with any tuning, is repeated without each of five folds of accounts (three,
        beyond 50,000 rows), and each refit decides the fold that it left out.
        """
        return self.record.evaluation

    @property
    def in_sample(self) -> Evaluation:
        """The adjusted NPV of this fit's decisions on its training rows, which is optimistic."""
        return self.record.in_sample

    def decide(self, new: Any, amount: Any = None) -> pd.Series:
        """Return True for each new row to reject. See `Scorecard.decide`.

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> result = hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.3).fit()
        >>> new = {"Amount": [1500, 800], "Records": ["yes", "no"], "Seniority": [2, 10]}
        >>> result.decide(new).tolist()
        [True, False]
        """
        return self.record.scorer.decide(new, amount)

    def score(self, new: Any, amount: Any = None, *, reasons: int = 3) -> pd.DataFrame:
        """Return decisions with their stage, scores, points and reasons. See `Scorecard.score`.

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> result = hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.3).fit()
        >>> new = {"Amount": [1500, 800], "Records": ["yes", "no"], "Seniority": [2, 10]}
        >>> result.score(new)[["reject", "probability", "reason1"]].round(2)
           reject  probability         reason1
        0    True         0.75  Records is yes
        1   False         0.10            None
        """
        return self.record.scorer.score(new, amount, reasons=reasons)

    def predict(self, new: Any = None) -> pd.Series:
        """Return the probability of fraud in the expected-loss model, and else the first score.

        That score is a log-odds that ranks rows. It is not the log-odds of fraud.

        Parameters
        ----------
        new : DataFrame, optional
            By default the scored rows of the fit, or every row of a Dask ledger.

        Returns
        -------
        Series

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> result = hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.3).fit()
        >>> new = {"Amount": [1500, 800], "Records": ["yes", "no"], "Seniority": [2, 10]}
        >>> result.predict(new).round(2).tolist()
        [0.75, 0.1]
        """
        data = self.record.training
        if new is not None or data.batches.lazy:
            return self.record.scorer.predict(data.ledger.data if new is None else new)
        score = data.deployed(data.batches.items[0]).score(self.record.fit.policy.beta[:, 0])
        return pd.Series(
            special.expit(score) if self.record.calibrated else score, data.design.index
        )

    def scorecard(
        self,
        *,
        points: float = 600,
        odds: float = 50,
        double: float = 20,
        on_missing: str = "undecided",
        integer: bool = False,
        cutoff: float | None = None,
        reasons: Mapping[str, str] | None = None,
    ) -> Scorecard:
        """Return the model as plain data, to save as JSON or to write as SQL.

        Parameters
        ----------
        points, odds, double : float
            A row gets `points` at these `odds` of good to bad, and `double` more at twice the odds.
        on_missing : {"undecided", "accept", "reject"}
            What becomes of a row that cannot be scored, because of a missing or invalid value, a
            new level or an undefined term. A binned feature scores missing values and new levels.
        integer : bool
            Round each term's points, and decide on their sum. Rows near the cut-off may then be
            decided otherwise than by the fit.
        cutoff : float, optional
            Accept a row with at least these points and reject the others, in place of the fitted
            rule.
        reasons : mapping, optional
            Your own wording of the reason that a term gives, by the term's name.

        Returns
        -------
        Scorecard

        Raises
        ------
        InputError
            If a term, such as a spline or a function of your own, cannot be exported.

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> result = hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.3).fit()
        >>> card = result.scorecard(integer=True, cutoff=520)
        >>> card.decide({"Amount": 1500, "Records": "yes", "Seniority": 2}).item()
        True
        """
        scale = (
            check_number("points", points),
            check_number("odds", odds, 0, strict=True),
            check_number("double", double, 0, strict=True),
        )
        on_missing = check_choice("on_missing", on_missing, ON_MISSING)
        cutoff = None if cutoff is None else check_number("cutoff", cutoff)
        integer = check_flag("integer", integer)
        document = self.record.exporter.document(scale, on_missing, integer, cutoff, reasons)
        return Scorecard(json.dumps(document))

    def swap_set(self) -> pd.DataFrame:
        """Cross the old decisions with the new, by segment. See `Evaluation.swap_set`."""
        return self.evaluation.swap_set()

    def sensitivity(self, gamma: Any = None, *, r: Any = None, s: Any = None) -> pd.DataFrame:
        """Return the NPV under other calibrations. See `Evaluation.sensitivity`."""
        return self.evaluation.sensitivity(gamma, r=r, s=s)

    def profit_curve(self, rates: Any = None) -> pd.DataFrame:
        """Evaluate the model's ranking at other rejection rates, out of sample like `evaluation`.

        Parameters
        ----------
        rates : sequence of float, optional
            Shares of first attempts. By default they run from 0 to 2.5 times the model's.

        Returns
        -------
        DataFrame
            The realised reject_rate, the npv, fp and fn, and the share of frauds_caught.
        """
        return self.record.profit_curve(rates)

    @cached_property
    def _held_out_rows(self) -> pd.DataFrame:
        return performance.scored_rows(self.record, None)

    def _rows(self, ledger: Any) -> pd.DataFrame:
        return (
            self._held_out_rows if ledger is None else performance.scored_rows(self.record, ledger)
        )

    def _probabilities(self, ledger: Any) -> pd.DataFrame:
        if not self.record.calibrated:
            raise InputError("Only ExpectedLossReject gives probabilities. See score_bands().")
        return self._rows(ledger)

    def performance(self, ledger: Any = None) -> pd.Series:
        """Measure how well the first score separates the known good from the known bad.

        Only accepted accounts have outcomes. They are more alike than all applicants, so these
        figures are usually lower than they would be on everyone.

        Parameters
        ----------
        ledger : Ledger, optional
            Rows that were not fitted. By default the model's own ledger, cross-validated.

        Returns
        -------
        Series
            `known`, the number of intents with a known outcome; their `bad_rate`; `auc`, `gini`
            and `ks`. A model of probabilities adds their mean, `predicted`, and the `brier` score.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_ledger(5000, 4, "credit", control_share=0)
        >>> ledger = hd.Ledger(data[["fraud", "amount", "x1", "x2"]], "fraud", amount="amount")
        >>> result = hd.ExpectedLossReject.from_formula("fraud ~ .", ledger, margin=0.3).fit()
        >>> result.performance().index.tolist()
        ['known', 'bad_rate', 'auc', 'gini', 'ks', 'predicted', 'brier']
        """
        return performance.discrimination(self._rows(ledger), self.record.calibrated)

    def score_bands(self, n_bands: int = 10, ledger: Any = None) -> pd.DataFrame:
        """Split all applicants into equal bands of the first score, riskiest first.

        Parameters
        ----------
        n_bands : int
        ledger : Ledger, optional
            As in `performance`.

        Returns
        -------
        DataFrame
            Each band's points on the default scale; its count of intents; those whose outcome is
            known, with their bad_rate and any predicted one; the shares that the old and the new
            system reject; and the share of the known bads caught by this band and those before.
        """
        return performance.score_bands(self._rows(ledger), n_bands, self.record.calibrated)

    def calibration_table(
        self, n_bands: int = 10, ledger: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Set the predicted bad rate beside the observed one, in equal bands of known outcomes.

        Parameters
        ----------
        n_bands : int
        ledger : Ledger, optional
            As in `performance`.
        alpha : float
            0.05 gives 95% Wilson limits, which treat intents as independent.

        Returns
        -------
        DataFrame
            The columns known, predicted, bad_rate, lower and upper.
        """
        alpha = check_number("alpha", alpha, 0, 1, strict=True)
        return performance.calibration_table(self._probabilities(ledger), n_bands, alpha)

    def bins(self) -> pd.DataFrame:
        """List each binned feature's bins.

        Returns
        -------
        DataFrame
            By feature and bin: the count of intents; the share that the old system rejected; those
            whose outcome is known, with their bad_rate, weight of evidence (positive is good) and
            part of the information value; and the points against the average row, at 20 to double
            the odds. A second stage adds points2.

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> result = hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.3).fit()
        >>> result.bins().loc["Records", ["count", "bad_rate", "woe", "points"]].round(2)
              count  bad_rate   woe  points
        bin
        no   3681.0      0.16  0.36    7.81
        yes   773.0      0.48 -1.19  -37.17
        """
        return performance.bins(self.record)

    def information_values(self) -> pd.DataFrame:
        """Rank the binned features.

        Returns
        -------
        DataFrame
            The number of bins; the information value, iv, of the feature by itself among the known
            outcomes; and the points_range between its best and worst bins in the card.
        """
        return performance.information_values(self.bins())

    def stability(self, periods: int | str = 6, new: Any = None) -> pd.DataFrame:
        """Show how the score and each term drift, over time or in a new batch.

        Each figure is a population stability index against the ledger's rows: by cell for a binned
        feature, and else by decile. Missing and invalid values count as a cell. By convention, an
        index under 0.1 is stable and one over 0.25 is a large shift.

        Parameters
        ----------
        periods : int or str
            A number of equal spans of time, or for datetimes a frequency such as "M". Rows without
            a time column are one period.
        new : DataFrame, optional
            Later rows. By default the ledger's own, or a sample of half a million of them.

        Returns
        -------
        DataFrame
            By period: the rows, the shares of them that are rejected and that cannot be scored,
            and the indices.

        Examples
        --------
        >>> import hdstat as hd
        >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
        >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
        >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
        >>> result = hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.3).fit()
        >>> drift = result.stability(new=loans.assign(Seniority=loans["Seniority"] + 5))
        >>> (drift[["psi Seniority", "psi Amount"]] > 0.25).to_numpy().tolist()
        [[True, False]]
        """
        return stability_table(self.record, periods, new)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise each stage, the ledger's segments, and NPV against the current system.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        Summary
        """
        record, alpha = self.record, check_number("alpha", alpha, 0, 1, strict=True)
        found = self._held_out_rows if record.can_hold_out else None
        tables = report.tables(record, [stage.glance() for stage in self.stages])
        for i, stage in enumerate(self.stages, 1):
            title = f"Stage {i} coefficients" if self.stages[1:] else "Coefficients"
            if not record.training.layout:
                tables.append(stage.coefficient_table(title, alpha))
            elif len(names := record.training.names) > 1:
                table = stage.coefficient_table(f"{title} of the written terms", alpha)
                tables.append(replace(table, frame=table.frame.iloc[: len(names)]))
        facts, notes = report.facts(record, found), report.notes(record, alpha)
        return self._summary(record.title, facts, tables, notes)

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        if len(set(names)) < len(names):
            raise InputError("names must be distinct.")
        return ranking({name: fit.evaluation for name, fit in zip(names, results, strict=True)})

    def plot_profit(self, ax: Axes | None = None) -> Axes:
        """Draw NPV against the rejection rate, with this model and the current system."""
        return plots.profit(self.record, ax)

    def plot_gains(self, ax: Axes | None = None) -> Axes:
        """Draw the share of frauds caught against the rejection rate."""
        return plots.gains(self.record, ax)

    def plot_scores(self, ax: Axes | None = None) -> Axes:
        """Draw the first score's distribution in good, bad and never-accepted accounts."""
        return plots.scores(self.record, ax)

    def plot_sensitivity(self, ax: Axes | None = None) -> Axes:
        """Draw NPV against the bad rate of the rejects."""
        return plots.sensitivity(self.record, ax)

    def plot_roc(self, ax: Axes | None = None, ledger: Any = None) -> Axes:
        """Draw the ROC curve of the known outcomes, with the Gini and KS of `performance`."""
        return plots.roc(self._rows(ledger), ax)

    def plot_calibration(self, ax: Axes | None = None, ledger: Any = None) -> Axes:
        """Draw `calibration_table`."""
        return plots.calibration(self.calibration_table(ledger=ledger), ax)

    def plot_bands(self, ax: Axes | None = None, ledger: Any = None) -> Axes:
        """Draw each of the `score_bands`' bad rate, and the shares that are rejected."""
        return plots.bands(self.score_bands(ledger=ledger), ax)

    def plot_bins(self, feature: str, ax: Axes | None = None) -> Axes:
        """Draw the points of one feature's `bins`."""
        table = self.bins()
        check_choice("feature", feature, table.index.unique("feature").tolist())
        return plots.bins(table.loc[feature], feature, ax)

    def plot_diagnostics(self) -> Figure:
        """Draw profit, gains, scores, and the tuning surface or else the sensitivity."""
        return plots.diagnostics(self.record)


class TwoStageResults(RejectResults):
    """A fitted two-stage model.

    Attributes
    ----------
    weight, p1, p2 : float
        The settings, as given or as tuned.

    Examples
    --------
    >>> import hdstat as hd
    >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
    >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
    >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
    >>> model = hd.TwoStageReject.from_formula("bad ~ Amount + Records", ledger, margin=0.3)
    >>> result = model.fit(weight=2, p1=0.5, p2=0.3)
    >>> result.cutoffs.index.tolist()
    ['reject_at', 'accept_below', 'second_at']
    """

    _glance = ("weight", "p1", "p2", "n_params", "llf", "aic", "bic")

    def __init__(self, model: Any, record: RejectRecord) -> None:
        super().__init__(model, record)
        self.weight, self.p1, self.p2 = record.settings

    @property
    def stage1(self) -> StageResults:
        """The first stage."""
        return self.stages[0]

    @property
    def stage2(self) -> StageResults | None:
        """The second stage, or None if p1 is 1."""
        return self.stages[1] if self.stages[1:] else None

    @property
    def tuning(self) -> pd.DataFrame | None:
        """The weight, p1, p2 and validation `npv` of each grid point that was evaluated.

        `score` is the gap to the best NPV. The table is None if nothing was tuned.
        """
        if (tuned := self.record.tuned) is None:
            return None
        return tuned.as_tuning().table(npv=tuned.npv.ravel()).dropna(ignore_index=True)

    def plot_tuning(self, ax: Axes | None = None) -> Axes:
        """Draw the validation NPV by weight and p1, at the best p2 of each."""
        return plots.tuning(self.record, ax)


class ExpectedLossResults(RejectResults):
    """A fitted expected-loss model. Its standard errors allow for the imputed labels.

    Examples
    --------
    >>> import hdstat as hd
    >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
    >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
    >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
    >>> result = hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.3).fit()
    >>> (result.bins().loc["Records", "points"] > 0).to_dict()  # an adverse record costs points
    {'no': True, 'yes': False}
    """


class BaselineResults(RejectResults):
    """A fitted comparator.

    Examples
    --------
    >>> import hdstat as hd
    >>> loans = hd.datasets.load("credit_data")[["bad", "Amount", "Records", "Seniority"]]
    >>> loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)  # an imposed old policy
    >>> ledger = hd.Ledger(loans, "bad", amount="Amount")
    >>> model = hd.reject.BaselineReject.from_formula("bad ~ .", ledger, margin=0.3)
    >>> model.fit("accepted").nobs == loans["bad"].count().item()
    True
    """
