"""What the classifiers return."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.checks import check_flag, check_number
from hdstat.core.errors import InputError
from hdstat.core.results import FitRecord, Results
from hdstat.core.summary import Summary
from hdstat.discriminant import report
from hdstat.discriminant.calibration import Calibration, calibrate_scores
from hdstat.discriminant.rules import rayleigh_quotient, row_weights
from hdstat.discriminant.tuning import Search

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from hdstat.discriminant.classifier import Classifier


def _plots() -> Any:
    from hdstat.discriminant import plots

    return plots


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

    _glance: tuple[str, ...] = ("error", "auc", "rayleigh_quotient")

    def __init__(self, model: Classifier, record: FitRecord, search: Search) -> None:
        super().__init__(model, record)
        self._search, self._rule, self._features = search, search.rule, search.whole.features
        self._names = model._names[self._features.columns]
        self.classes, self.chosen = model.design.classes, search.method.point(search.chosen)

    @property
    def screened(self) -> list[str]:
        """The columns that passed screening."""
        return self._names.tolist()

    @cached_property
    def _used(self) -> np.ndarray:
        """The positions among `screened` that the rule uses, the weightiest first."""
        rule = self._rule
        weight = np.abs(rule.linear)
        np.add.at(weight, rule.pairs.ravel(), np.tile(np.abs(rule.products), 2))
        return np.argsort(-weight, kind="stable")[: np.count_nonzero(weight)]

    @property
    def selected(self) -> list[str]:
        """The columns that the rule uses, the weightiest first."""
        return self._names[self._used].tolist()

    @cached_property
    def _terms(self) -> pd.DataFrame:
        """The terms' coefficients in the data's units, and on standardised columns."""
        rule, center, scale = self._rule, self._features.center, self._features.scale
        (i, j), used = rule.pairs, np.sort(self._used)
        products, linear = rule.products / (scale[i] * scale[j]), rule.linear / scale
        intercept = rule.intercept - linear @ center + products @ (center[i] * center[j])
        np.subtract.at(linear, np.r_[i, j], np.r_[products * center[j], products * center[i]])
        pairs = zip(self._names[i], self._names[j], strict=True)
        names = [
            "Intercept",
            *self._names[used],
            *(f"{a}^2" if a == b else f"{a}:{b}" for a, b in pairs),
        ]
        columns = {
            "estimate": np.r_[intercept, linear[used], products],
            "standardized": np.r_[rule.intercept, rule.linear[used], rule.products],
        }
        return pd.DataFrame(columns, names)

    @property
    def params(self) -> pd.Series:
        """The score as a polynomial in the data's own units, without the unused columns."""
        return self._terms["estimate"].rename(None).copy()

    @property
    def standardized_params(self) -> pd.Series:
        """The score's non-zero coefficients on standardised columns, the largest first."""
        values = self._terms["standardized"].iloc[1:].rename(None)
        return values[values != 0].sort_values(key=np.abs, ascending=False, kind="stable")

    def tidy(self) -> pd.DataFrame:
        """Return a row for each term, with its coefficient as it stands and standardised."""
        return self._terms.rename_axis("term").reset_index()

    @property
    def interactions(self) -> pd.DataFrame:
        """The rule's squares and products, the weightiest first."""
        first, second = self._names[self._rule.pairs]
        table = self._terms.iloc[len(self._terms) - len(first) :].assign(first=first, second=second)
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
        design, features = self.model.design, self._features
        rows = None if new is None else design.encode(new)
        X = (design if rows is None else rows).X[:, self.model._columns[features.columns]]
        scores = self._rule((X - features.center) / features.scale)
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
        labels = labels.set_axis(scores.index).rename(self.model.endog_names)
        return labels.mask(scores.isna().to_numpy()) if scores.hasnans else labels

    @cached_property
    def _calibration(self) -> Calibration:
        search = self._search
        scores = search.out_of_fold()[0][:, search.chosen]
        return calibrate_scores(scores, search.y, search.method.prior)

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
        if check_flag("calibrate", calibrate) and self._rule.n_terms:
            log_odds = self._calibration(log_odds)
        chances = special.expit(np.outer(log_odds, [-1, 1]))
        return pd.DataFrame(chances, scores.index, pd.Index(self.classes))

    @property
    def held_out(self) -> pd.DataFrame:
        """Each row's fold, class, and score and class from a fit tuned without that fold."""
        search = self._search
        scores = pd.Series(search.held_out, self.model.design.index)
        actual = self._labels(pd.Series(1.0 * search.y))
        columns = {"fold": search.folds, "actual": actual.array, "score": search.held_out}
        return pd.DataFrame(columns | {"predicted": self._labels(scores).array}, scores.index)

    @property
    def _wrong(self) -> np.ndarray:
        return (self._search.held_out > 0) != self._search.y

    @property
    def _weights(self) -> np.ndarray:
        return row_weights(self._search.y, self._search.method.prior)

    @property
    def error(self) -> float:
        """The share of `held_out` rows that are misclassified, weighted by the priors."""
        return float(self._weights @ self._wrong)

    def error_conf_int(self, alpha: float = 0.05) -> tuple[float, float]:
        """Return Wilson's interval for `error`, as if the held-out rows were independent.

        Parameters
        ----------
        alpha : float
            0.05 gives a 95% interval.

        Returns
        -------
        (float, float)
        """
        z = special.ndtri(1 - check_number("alpha", alpha, 0, 1, strict=True) / 2)
        error, k = self.error, float(z**2 * (self._weights @ self._weights))
        reach = math.sqrt(max(k * error * (1 - error), 0) + k * k / 4)
        return max(error + k / 2 - reach, 0) / (1 + k), min((error + k / 2 + reach) / (1 + k), 1)

    @property
    def confusion(self) -> pd.DataFrame:
        """The counts of `held_out` rows by actual and predicted class."""
        cells = 2 * self._search.y + (self._search.held_out > 0)
        actual, predicted = (pd.Index(self.classes, name=name) for name in ("actual", "predicted"))
        return pd.DataFrame(np.bincount(cells, minlength=4).reshape(2, 2), actual, predicted)

    @property
    def roc(self) -> pd.DataFrame:
        """The `held_out` rates of false and true positives at each threshold of the score."""
        scores, y = self._search.held_out, self._search.y
        cuts = np.append(np.inf, np.unique(scores)[::-1])
        false, true = (
            1 - np.searchsorted(np.sort(s), cuts) / len(s) for s in (scores[~y], scores[y])
        )
        rates = {"false_positive_rate": false, "true_positive_rate": true}
        return pd.DataFrame(rates, pd.Index(cuts, name="threshold"))

    @property
    def auc(self) -> float:
        """The area under `roc`."""
        false, true = self.roc.to_numpy().T
        return float(np.trapezoid(true, false))

    @property
    def rayleigh_quotient(self) -> float:
        """The squared gap between the classes' `held_out` scores, over their pooled variance."""
        search = self._search
        return float(rayleigh_quotient(search.held_out, search.y, search.method.prior))

    @cached_property
    def tuning(self) -> pd.DataFrame:
        """The grid, with each point's criterion and size. Its least `cv_error` is optimistic."""
        search, rules = self._search, self._search.whole.rules
        table = pd.DataFrame([search.method.point(at) for at in range(len(rules))])
        if search.by == "cv":
            table["cv_error"] = search.errors(*search.out_of_fold())
        if not math.isnan(self._rule.ebic):
            table["ebic"] = [rule.ebic for rule in rules]
        return table.assign(
            terms=[rule.n_terms for rule in rules],
            usable=[rule.usable for rule in rules],
            converged=[rule.converged for rule in rules],
            chosen=np.arange(len(rules)) == search.chosen,
        )

    def _facts(self) -> dict[str, Any]:
        """Return the summary's facts that only this kind of rule has."""
        return (
            {"Squares and products": len(self._rule.products)} if len(self._rule.products) else {}
        )

    def summary(self) -> Summary:
        """Summarise the rule and its held-out performance.

        Returns
        -------
        Summary
        """
        title = self._search.method.title
        return self._summary(title, report.facts(self), report.tables(self), report.notes(self))

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        first, rows = results[0]._search, results[0].model.design.index
        for result in results[1:]:
            other, index = result._search, result.model.design.index
            # A fit to bare arrays has other labels, and is paired by position.
            reordered = not index.equals(rows) and set(index) == set(rows)
            alike = np.array_equal(other.y, first.y) and other.method.prior == first.method.prior
            if reordered or not alike:
                raise InputError(
                    "The classifiers must be fitted to the same rows, in the same order, and with "
                    "the same priors."
                )
        # Folds follow the columns' content, so fits of other formulas need those of the first.
        return report.comparison([result._on_folds(first.folds) for result in results], names)

    def _on_folds(self, folds: np.ndarray) -> ClassifierResults:
        old = self._search
        if np.array_equal(old.folds, folds):
            return self
        search = Search(old.method, old.X, old.y, folds, old.by or "cv", old.n_jobs)
        return ClassifierResults(self.model, self.record, search)

    def plot_scores(self, ax: Axes | None = None) -> Axes:
        """Draw the held-out scores of each class."""
        return _plots().scores(self, ax)

    def plot_roc(self, ax: Axes | None = None) -> Axes:
        """Draw the held-out ROC curve."""
        return _plots().roc(self, ax)

    def plot_tuning(self, ax: Axes | None = None) -> Axes:
        """Draw the tuning criterion over the grid."""
        if self._search.by is None:
            raise InputError("This fit was not tuned, so it has no grid to plot.")
        return _plots().tuning(self, ax)

    def plot_coefficients(self, ax: Axes | None = None) -> Axes:
        """Draw the largest `standardized_params`."""
        return _plots().coefficients(self, ax)

    def plot_pattern(self, ax: Axes | None = None) -> Axes:
        """Draw which squares and products the rule has; for a linear rule, its coefficients."""
        return (
            _plots().products(self, ax) if len(self._rule.products) else self.plot_coefficients(ax)
        )

    def plot_diagnostics(self) -> Figure:
        """Draw the held-out scores and ROC curve, any tuning, and the sparsity pattern."""
        from hdstat.core.plotting import panels

        tuning = [self.plot_tuning] if self._search.by else []
        return panels([self.plot_scores, self.plot_roc, *tuning, self.plot_pattern])
