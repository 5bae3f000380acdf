"""The reject-inference models, which differ in how they fit a ledger's rows."""

from __future__ import annotations

from functools import partial
from typing import Any

from hdstat.core.checks import check_choice, check_number
from hdstat.reject.fitting import leaderboard, methods, tuning
from hdstat.reject.fitting.training import MAX_ROWS
from hdstat.reject.ledger_model import RejectModel
from hdstat.reject.results import BaselineResults, ExpectedLossResults, TwoStageResults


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
        validation: float = tuning.VALIDATION,
        groups: Any = None,
        folds: Any = None,
        max_rows: int = MAX_ROWS,
        seed: int = 0,
        n_jobs: int = 1,
        max_iter: int = 100,
    ) -> TwoStageResults:
        """Tune the settings that are not given, fit all rows, and set the cut-offs.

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
            Try every grid point, or optimise the weight and (p1, p2) alternately, as in
            Algorithm 2 of Zhang (2015).
        validation : float
            The share of accounts that is held out to compare the settings by adjusted NPV.
        groups : vector or str, optional
            Rows to hold out together: by default the model's `groups`, or else the accounts.
        folds : vector or str, optional
            In place of `validation`, each row's fold. Each fold is held out in turn, and the NPVs
            are added. Like a group, a fold holds whole accounts.
        max_rows : int
            A larger ledger is tuned on a sample of accounts of about this many rows.
        seed, n_jobs, max_iter : int

        Returns
        -------
        TwoStageResults
        """
        task = self.training.task(max_iter)
        axes = tuning.grid_axes((weight, p1, p2), grid, self.reject_rate)
        check_choice("search", search, tuning.SEARCHES)
        check_number("validation", validation, 0, 1, strict=True)
        training, found = self.training, None
        groups = self._groups if groups is None else training.row_keys(groups, "groups")
        folds = training.row_keys(folds, "folds")
        if any(len(axis) > 1 for axis in axes):
            sample = training.sample(max_rows, seed, groups)
            held = tuning.held_out_rows(sample, validation, seed, folds)
            splits = [tuning.HeldOut.of(training, sample, rows) for rows in held]
            found = tuning.tune(splits, axes, search, n_jobs)
        settings = found.best if found else tuple(axis.item() for axis in axes)
        fit = self._run(methods.two_stage, task, *settings)
        if len(fit.stages) == 1:
            settings = settings[0], 1.0, settings[2]
        learner = partial(
            leaderboard.learn_two_stage, axes=axes, search=search, validation=validation
        )
        title = "Two-stage reject inference"
        record = self._record(fit, title, learner, groups, settings=settings, tuned=found)
        return TwoStageResults(self, record)


class ExpectedLossReject(RejectModel):
    """A model of the probability of fraud, which rejects rows by their expected loss.

    A logistic model of the accounts with known outcomes gives each never-accepted row a fractional
    label, shifted so that their mean is the rejects' bad rate. The model is refitted to all rows,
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
        """Fit all rows, and set the cut-off.

        Parameters
        ----------
        max_iter : int
            The most Newton steps in each logistic fit.

        Returns
        -------
        ExpectedLossResults
        """
        free = not self._rate_given
        data, learner = self.training, partial(leaderboard.learn_expected_loss, free=free)
        settings = data.task(max_iter, free), data.prices, data.known_gamma, free
        fit = self._run(methods.expected_loss, *settings)
        record = self._record(fit, "Expected-loss reject inference", learner)
        return ExpectedLossResults(self, record)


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
        """Fit one logistic model, and set its cut-off.

        Parameters
        ----------
        method : {"accepted", "rejects-as-bad", "augmentation", "extrapolation"}
            Fit the accepted rows only; label every rejected row as fraud; weight the accepted
            rows by 1 / max(P(accepted), 0.01); or label the rejects by the "accepted" model.
        labels : {"hard", "fractional", "band"}
            How extrapolation labels a reject: as fraud if that model would reject it too; by its
            probability; or by the fraud rate of accepted rows in its band of scores.
        inflation : float
            The multiplier of a band's fraud rate, for ``labels="band"``.
        max_iter : int

        Returns
        -------
        BaselineResults
        """
        check_choice("method", method, methods.BASELINES)
        check_choice("labels", labels, ("hard", "fractional", "band"))
        settings = method, labels, check_number("inflation", inflation, 0, strict=True)
        fit = self._run(methods.baseline, self.training.task(max_iter), *settings)
        title = f"Reject inference: {method}" + f" ({labels})" * (method == "extrapolation")
        learner = partial(leaderboard.learn_baseline, settings=settings)
        return BaselineResults(self, self._record(fit, title, learner))
