"""What the classifiers return."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_flag, check_number
from hdstat.core.errors import InputError
from hdstat.core.plotting import panels
from hdstat.core.results import Results
from hdstat.core.summary import Summary
from hdstat.core.tuning import Curve
from hdstat.discriminant import plots, report
from hdstat.discriminant.record import ClassifierRecord
from hdstat.solvers.families import BINOMIAL

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

HELD_OUT_MEASURES = ("error", "auc", "rayleigh_quotient")


class ClassifierResults(Results):
    """A fitted two-class rule: a score that is above zero for the positive class.

    `error`, `confusion`, `auc`, `rayleigh_quotient` and the plots of scores all rest on
    `held_out`, a cross-validation of screening, fitting and tuning together. It runs on first use,
    and after tuning by five folds takes nearly twice as long as the fit did.

    Attributes
    ----------
    classes : list
        The two labels, the positive one last.
    chosen : dict
        The values that tuning chose, as `fit` takes them.
    """

    _glance: tuple[str, ...] = HELD_OUT_MEASURES

    record: ClassifierRecord

    def __init__(self, model: Any, record: ClassifierRecord) -> None:
        super().__init__(model, record)
        self.classes, self.chosen = record.design.classes, dict(record.chosen)

    @property
    def screened(self) -> list[str]:
        """The columns that passed screening."""
        return self.record.screened.tolist()

    @property
    def selected(self) -> list[str]:
        """The columns that the rule uses, the weightiest first."""
        return self.record.screened[self.record.used].tolist()

    @property
    def params(self) -> pd.Series:
        """The score as a polynomial in the data's own units, without the unused columns."""
        return self.record.terms["estimate"].rename(None).copy()

    @property
    def standardized_params(self) -> pd.Series:
        """The score's non-zero coefficients on standardised columns, the largest first."""
        return self.record.standardized

    def tidy(self) -> pd.DataFrame:
        """Return a row for each term, with its coefficient as it stands and standardised."""
        return self.record.terms.rename_axis("term").reset_index()

    @property
    def interactions(self) -> pd.DataFrame:
        """The rule's squares and products, the weightiest first."""
        first, second = self.record.screened[self.record.rule.pairs]
        table = self.record.terms.iloc[len(self.record.terms) - len(first) :].assign(
            first=first, second=second
        )
        table = table.sort_values("standardized", key=np.abs, ascending=False, kind="stable")
        return table[["first", "second", "estimate", "standardized"]]

    def decision_function(self, new: Any = None) -> pd.Series:
        """Return each row's score, which is above zero for the positive class.

        Parameters
        ----------
        new : DataFrame or matrix, optional
            By default the fitted rows. A row with a missing value gets NaN.

        Returns
        -------
        Series
        """
        design, features = self.record.design, self.record.features
        rows = None if new is None else design.encode(new)
        scores = self.record.rule(features((design if rows is None else rows).X))
        if rows is None:
            return pd.Series(scores, design.index, name="score")
        return rows.series(scores, "score")

    def predict(self, new: Any = None) -> pd.Series:
        """Return each row's class, in the labels of the fitted data.

        Parameters
        ----------
        new : DataFrame or matrix, optional
            By default the fitted rows. A row with a missing value gets NaN.

        Returns
        -------
        Series
        """
        return self._labels(self.decision_function(new))

    def _labels(self, scores: pd.Series) -> pd.Series:
        labels = pd.Series(self.classes).take((scores.to_numpy() > 0).astype(int))
        labels = labels.set_axis(scores.index).rename(self.record.design.response)
        return labels.mask(scores.isna().to_numpy()) if scores.hasnans else labels

    def predict_proba(self, new: Any = None, calibrate: bool = True) -> pd.DataFrame:
        """Return each row's probability of each class.

        Parameters
        ----------
        new : DataFrame or matrix, optional
            By default the fitted rows. A row with a missing value gets NaN.
        calibrate : bool
            Whether to map the score to log-odds by a curve fitted to out-of-fold scores, which
            changes no prediction. Otherwise the score is taken as the log-odds, as the LDA and
            logistic models have it; after screening, those are far too sure.

        Returns
        -------
        DataFrame
            A column for each of `classes`.
        """
        scores = self.decision_function(new)
        log_odds = scores.to_numpy()
        if check_flag("calibrate", calibrate) and self.record.rule.n_terms:
            log_odds = self.record.calibration(log_odds)
        chances = BINOMIAL.mean(np.outer(log_odds, [-1, 1]))
        return pd.DataFrame(chances, scores.index, pd.Index(self.classes))

    @property
    def held_out(self) -> pd.DataFrame:
        """Each row's fold, class, and score and class from a fit tuned without that fold."""
        held, folds = self.record.performance, self.record.search.folds
        scores = pd.Series(held.scores, self.record.design.index)
        actual = self._labels(pd.Series(1.0 * held.y))
        columns = {"fold": folds, "actual": actual.array, "score": held.scores}
        return pd.DataFrame(columns | {"predicted": self._labels(scores).array}, scores.index)

    @property
    def error(self) -> float:
        """The share of `held_out` rows that are misclassified, weighted by the priors."""
        return self.record.performance.error

    def error_conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """Return Wilson's interval for `error`, with each row, or each group, as one observation.

        Parameters
        ----------
        alpha : float
            0.05 gives a 95% interval.

        Returns
        -------
        (float, float)
        """
        return self.record.performance.interval(check_number("alpha", alpha, 0, 1, strict=True))

    @property
    def confusion(self) -> pd.DataFrame:
        """The counts of `held_out` rows by actual and predicted class."""
        actual, predicted = (pd.Index(self.classes, name=name) for name in ("actual", "predicted"))
        return pd.DataFrame(self.record.performance.confusion, actual, predicted)

    @property
    def roc(self) -> pd.DataFrame:
        """The `held_out` rates of false and true positives at each threshold of the score."""
        cuts, false, true = self.record.performance.roc
        rates = {"false_positive_rate": false, "true_positive_rate": true}
        return pd.DataFrame(rates, pd.Index(cuts, name="threshold"))

    @property
    def auc(self) -> float:
        """The area under `roc`."""
        return self.record.performance.auc

    @property
    def rayleigh_quotient(self) -> float:
        """The squared gap between the classes' `held_out` scores, over their pooled variance."""
        return self.record.performance.rayleigh_quotient

    @cached_property
    def tuning(self) -> pd.DataFrame:
        """The grid, with each point's `score` and size. The least `cv_error` is optimistic."""
        return report.tuning_table(self.record)

    def _facts(self) -> dict[str, Any]:
        """Return the summary's facts that only this kind of rule has."""
        count = len(self.record.rule.products)
        return {"Squares and products": count} if count else {}

    def summary(self) -> Summary:
        """Summarise the rule and its held-out performance.

        Returns
        -------
        Summary
        """
        record = self.record
        title, facts = record.search.method.title, report.facts(record, self._facts())
        return self._summary(title, facts, report.tables(record), report.notes(record))

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        return report.comparison([result.record for result in results], names)

    def plot_scores(self, ax: Axes | None = None) -> Axes:
        """Draw the held-out scores of each class."""
        return plots.scores(self.record, ax)

    def plot_roc(self, ax: Axes | None = None) -> Axes:
        """Draw the held-out ROC curve."""
        return plots.roc(self.record, ax)

    def plot_tuning(self, ax: Axes | None = None) -> Axes:
        """Draw the tuning criterion over the grid."""
        if self.record.tuning is None:
            raise InputError("This fit was not tuned, so it has no grid to plot.")
        curve = Curve(self.tuning["score"].where(self.tuning["usable"]).to_numpy())
        return replace(self.record.tuning, curve=curve).plot(ax)

    def plot_coefficients(self, ax: Axes | None = None) -> Axes:
        """Draw the largest `standardized_params`."""
        return plots.coefficients(self.record, ax)

    def plot_pattern(self, ax: Axes | None = None) -> Axes:
        """Draw which squares and products the rule has; for a linear rule, its coefficients."""
        draw = plots.products if len(self.record.rule.products) else plots.coefficients
        return draw(self.record, ax)

    def plot_diagnostics(self) -> Figure:
        """Draw the held-out scores and ROC curve, any tuning, and the sparsity pattern."""
        tuning = [self.plot_tuning] if self.record.tuning else []
        return panels([self.plot_scores, self.plot_roc, *tuning, self.plot_pattern])
