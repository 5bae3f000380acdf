"""The results of the reject-inference models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.checks import check_choice, check_number
from hdstat.core.errors import InputError
from hdstat.core.results import LikelihoodCriteria, WaldResults
from hdstat.core.summary import Summary
from hdstat.reject import methods, report, rule, scorecard
from hdstat.reject.card_export import export_terms
from hdstat.reject.evaluation import Evaluation, ranking
from hdstat.reject.features import without_rows
from hdstat.reject.logistic import Stage, clustered_cov
from hdstat.reject.methods import Fit
from hdstat.reject.scorecard import Scorecard
from hdstat.reject.scorer import ON_MISSING, FormulaScorer, Scorer, Terms, term_groups
from hdstat.reject.stability import stability_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from hdstat.reject.ledger_model import RejectModel
    from hdstat.reject.tuning import Tuned


class StageResults(WaldResults, LikelihoodCriteria):
    """One logistic model, with standard errors clustered by account."""

    model: RejectModel
    _glance = LikelihoodCriteria._glance

    def __init__(self, model: RejectModel, stage: Stage) -> None:
        super().__init__(model, stage.record)
        self._stage, self._beta = stage, stage.beta

    @cached_property
    def _cov(self) -> np.ndarray:
        return clustered_cov(self.model._batches, self._stage)

    @property
    def nobs(self) -> int:
        """The number of rows in this logistic fit."""
        return self._stage.nobs

    @property
    def n_dropped(self) -> int:
        """The number of the ledger's rows that were dropped for a missing value."""
        return self.model._n_dropped

    @property
    def llf(self) -> float:
        """The weighted log-likelihood."""
        return self._stage.llf

    @property
    def n_params(self) -> int:
        """The number of coefficients."""
        return len(self._beta)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise this stage alone."""
        tables = [self._coefficient_table("Coefficients", alpha)]
        notes = [report.sandwich_note(self.model)]
        return self._summary("Logistic stage", self._likelihood_facts(), tables, notes)


class RejectResults(StageResults):
    """A fitted reject model. `params`, `bse` and the criteria describe its first score.

    Attributes
    ----------
    stages : list of StageResults
        One for each score.
    """

    _tuned: Tuned | None = None

    def __init__(self, model: RejectModel, fit: Fit, title: str) -> None:
        super().__init__(model, fit.stages[0])
        self.record, self._fit, self._title = fit.record, fit, title
        self._settings: Sequence[float] = ()  # the two-stage model's weight, p1 and p2
        self._later = [StageResults(model, stage) for stage in fit.stages[1:]]

    @property
    def stages(self) -> list[StageResults]:
        """The logistic model of each score."""
        return [self, *self._later]

    @property
    def cutoffs(self) -> pd.Series:
        """The frozen cut-offs: on the log-odds, or in the expected-loss model on that loss."""
        names = ["reject_at", *["accept_below", "second_at"] * len(self._later)]
        return pd.Series({name: getattr(self._fit.policy.rule, name) for name in names})

    @cached_property
    def evaluation(self) -> Evaluation:
        """What the decisions would have earned on the fitted ledger; in sample, so optimistic."""
        totals = self.model._batches.total(rule.judge, self._fit.policy)
        return Evaluation(totals, self.model.margin, self.model.calibration)

    @cached_property
    def _formula_scorer(self) -> FormulaScorer:
        model, design = self.model, self.model.design
        loadings = np.zeros((len(design.names), len(self.stages)))
        means = np.zeros(len(design.names))
        loadings[model._kept], means[model._kept] = self._fit.policy.beta, model._means
        spans, groups = design.encoder.term_columns, term_groups(design)
        constant = [j for name in set(spans).difference(*groups.values()) for j in spans[name]]
        intercepts = loadings[constant].sum(axis=0)
        loadings[constant] = 0
        columns = [[j for name in members for j in spans[name]] for members in groups.values()]
        baselines = np.array([means[at] @ loadings[at] for at in columns])
        terms = Terms(
            intercepts,
            list(groups),
            baselines.reshape(-1, len(intercepts)),
            self._fit.policy.rule,
            model.ledger._roles.columns.get("amount"),
            model.min_amount,
        )
        values = [table[-1] for table in model._tables]
        return FormulaScorer(without_rows(design), terms, loadings, model._woe, values)

    @cached_property
    def _scorer(self) -> Scorer:
        """The scorecard, which needs no patsy and is quicker, if the formula allows one."""
        try:
            return self.scorecard() if self.model.formula else self._formula_scorer
        except InputError:
            return self._formula_scorer

    def decide(self, new: Any, amount: Any = None) -> pd.Series:
        """Return True for each new row to reject. See `Scorecard.decide`."""
        return self._scorer.decide(new, amount)

    def score(self, new: Any, amount: Any = None, *, reasons: int = 3) -> pd.DataFrame:
        """Return decisions with their stage, scores, points and reasons. See `Scorecard.score`."""
        return self._scorer.score(new, amount, reasons=reasons)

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
        """
        model = self.model
        if new is not None or model._batches.lazy:
            return self._scorer.predict(model.ledger.data if new is None else new)
        score = model._deployed(model._batches.items[0]).X @ self._beta
        calibrated = self._fit.policy.rule.margin is not None
        return pd.Series(special.expit(score) if calibrated else score, model.design.index)

    def scorecard(
        self,
        *,
        points: float = 600,
        odds: float = 50,
        double: float = 20,
        on_missing: str = "undecided",
    ) -> Scorecard:
        """Return the model as plain data, to save as JSON or to write as SQL.

        Parameters
        ----------
        points, odds, double : float
            A row gets `points` at these `odds` of good to bad, and `double` more at twice the odds.
        on_missing : {"undecided", "accept", "reject"}
            What becomes of a row with a missing value.

        Returns
        -------
        Scorecard

        Raises
        ------
        InputError
            If a term, such as a spline or a function of your own, cannot be exported.
        """
        scale = (
            check_number("points", points),
            check_number("odds", odds, 0, strict=True),
            check_number("double", double, 0, strict=True),
        )
        own, design = self._formula_scorer, self.model.design
        on_missing = check_choice("on_missing", on_missing, ON_MISSING)
        terms = replace(own._terms, points=scale, on_missing=on_missing)
        woe = {term.name: (term, values) for term, values in own._woe}
        scores = export_terms(design, own._loadings, terms.baselines, woe)
        return scorecard.write(terms, f"{self._title}: {design.formula or design.response}", scores)

    def swap_set(self) -> pd.DataFrame:
        """Cross the old decisions with the new, by segment. See `Evaluation.swap_set`."""
        return self.evaluation.swap_set()

    def sensitivity(self, gamma: Any = None, *, r: Any = None, s: Any = None) -> pd.DataFrame:
        """Return the NPV under other calibrations. See `Evaluation.sensitivity`."""
        return self.evaluation.sensitivity(gamma, r=r, s=s)

    def profit_curve(self, rates: Any = None) -> pd.DataFrame:
        """Evaluate the model's ranking of the fitted ledger at other rejection rates.

        Parameters
        ----------
        rates : sequence of float, optional
            Shares of first attempts. By default they run from 0 to 2.5 times the model's.

        Returns
        -------
        DataFrame
            The realised reject_rate, the adjusted npv, fp and fn, and the share of frauds_caught.
        """
        model = self.model
        if rates is None:
            usual = max(self.evaluation.reject_rate, model.ledger.reject_rate, 0.01)
            rates = np.linspace(0, min(2.5 * usual, 1), 51)
        shares = np.unique([check_number("rates", v, 0, 1) for v in np.ravel(rates).tolist()])
        base = model._task(1, free=True).first_attempts
        counts = [rule.quota(share, base) for share in shares]
        found = rule.curve(
            model._batches, self._fit.policy, counts, model.margin, model.calibration
        )
        return pd.DataFrame(found, pd.Index(shares, name="rate"))

    def stability(self, periods: int | str = 6, new: Any = None) -> pd.DataFrame:
        """Show how the score and each term drift over time.

        Each figure is a population stability index against the deciles of the fitted rows. By
        convention, one under 0.1 is stable and one over 0.25 is a large shift.

        Parameters
        ----------
        periods : int or str
            A number of equal spans, or for datetimes a frequency such as "M".
        new : DataFrame, optional
            Later rows, with the ledger's time column. By default the fitted rows, or a sample of
            half a million of them.

        Returns
        -------
        DataFrame
            By period: the scored rows, the share of them rejected, and the indices.
        """
        return stability_table(self, periods, new)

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
        tables = report.tables(self, alpha)
        return self._summary(self._title, report.facts(self), tables, report.notes(self))

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        if len(set(names)) < len(names):
            raise InputError("names must be distinct.")
        return ranking({name: fit.evaluation for name, fit in zip(names, results, strict=True)})

    def plot_profit(self, ax: Axes | None = None) -> Axes:
        """Draw adjusted NPV against the rejection rate, with this model and the current system."""
        return _plots().profit(self, ax)

    def plot_gains(self, ax: Axes | None = None) -> Axes:
        """Draw the share of frauds caught against the rejection rate."""
        return _plots().gains(self, ax)

    def plot_scores(self, ax: Axes | None = None) -> Axes:
        """Draw the first score's distribution in good, bad and never-accepted accounts."""
        return _plots().scores(self, ax)

    def plot_sensitivity(self, ax: Axes | None = None) -> Axes:
        """Draw adjusted NPV against the good share of never-accepted intents."""
        return _plots().sensitivity(self, ax)

    def plot_diagnostics(self) -> Figure:
        """Draw profit, gains, scores, and the tuning surface or else the sensitivity."""
        return _plots().diagnostics(self)


def _plots() -> Any:
    from hdstat.reject import plots

    return plots


class TwoStageResults(RejectResults):
    """A fitted two-stage model.

    Attributes
    ----------
    weight, p1, p2 : float
        The settings, as given or as tuned.
    """

    _glance = ("weight", "p1", "p2", *LikelihoodCriteria._glance)

    def __init__(
        self, model: RejectModel, fit: Fit, settings: Sequence[float], tuned: Tuned | None
    ) -> None:
        super().__init__(model, fit, "Two-stage reject inference")
        self.weight, self.p1, self.p2 = settings
        if not self._later:
            self.p1 = 1.0
        self._tuned, self._settings = tuned, (self.weight, self.p1, self.p2)

    @property
    def stage1(self) -> StageResults:
        """The first stage."""
        return self

    @property
    def stage2(self) -> StageResults | None:
        """The second stage, or None if p1 is 1."""
        return self._later[0] if self._later else None

    @property
    def tuning(self) -> pd.DataFrame | None:
        """The weight, p1, p2 and validation npv of each cell that was judged, if it was tuned."""
        if self._tuned is None:
            return None
        cells = pd.MultiIndex.from_product(self._tuned.axes, names=["weight", "p1", "p2"])
        return pd.Series(self._tuned.npv.ravel(), cells, name="npv").dropna().reset_index()

    def plot_tuning(self, ax: Axes | None = None) -> Axes:
        """Draw the validation NPV by weight and p1, at the best p2 of each."""
        if self._tuned is None or not self._tuned.informative:
            raise InputError("This fit was not tuned, so it has no tuning surface.")
        return _plots().surface(self, ax)


class ExpectedLossResults(RejectResults):
    """A fitted expected-loss model. Its standard errors allow for the imputed labels."""

    def __init__(self, model: RejectModel, fit: Fit) -> None:
        super().__init__(model, fit, "Expected-loss reject inference")

    @cached_property
    def _cov(self) -> np.ndarray:
        model = self.model
        return methods.expected_loss_cov(model._batches, self._fit, model.calibration.gamma)


class BaselineResults(RejectResults):
    """A fitted comparator."""

    def __init__(self, model: RejectModel, fit: Fit, method: str) -> None:
        super().__init__(model, fit, f"Reject inference: {method}")
