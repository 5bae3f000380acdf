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
from hdstat.core.formula.encoding import plain_encoder
from hdstat.core.plotting import panels
from hdstat.core.results import Results
from hdstat.core.summary import Summary
from hdstat.core.tuning import Curve
from hdstat.discriminant import plots, report
from hdstat.discriminant.calibration import log_softmax
from hdstat.discriminant.methods.rules import by_class
from hdstat.discriminant.record import ClassifierRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

HELD_OUT_MEASURES = ("error", "auc", "rayleigh_quotient")


class ClassifierResults(Results):
    """A fitted rule: one score for two classes, or one for each of more, and their probabilities.

    `error`, `confusion`, `auc`, `rayleigh_quotient` and the plots of scores all rest on
    `held_out`, a cross-validation of screening, fitting, tuning and calibration together. It runs
    on first use, and after tuning by five folds takes up to twice as long as the fit did.

    Attributes
    ----------
    classes : list
        The labels. Of two, the positive one is last.
    chosen : dict
        The values that tuning chose, as `fit` takes them.

    Examples
    --------
    >>> import hdstat as hd
    >>> golub = hd.datasets.load("Golub").iloc[:, :201]
    >>> result = hd.discriminant.FAIR.from_formula("label ~ .", golub, screen=20).fit()
    >>> result.confusion
    predicted  ALL  AML
    actual
    ALL         26    1
    AML          5    6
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
        """The columns that the rule uses, largest coefficients first."""
        return self.record.screened[self.record.used].tolist()

    @property
    def params(self) -> Any:
        """The score as a polynomial in the data's own units, without the unused columns.

        It is a Series for two classes, and for more a DataFrame with a column for each.
        """
        values = self.record.terms["estimate"].copy()
        return values.rename(None) if values.ndim == 1 else values

    @property
    def standardized_params(self) -> Any:
        """The non-zero `params` on standardised columns, the largest first."""
        return self.record.standardized

    def tidy(self) -> pd.DataFrame:
        """Return a row for each term (and class, of over two), as it stands and standardised.

        Examples
        --------
        >>> import hdstat as hd
        >>> golub = hd.datasets.load("Golub").iloc[:, :201]
        >>> result = hd.SparseLDA.from_formula("label ~ .", golub, screen=20).fit(n_features=2)
        >>> result.tidy()[["term", "standardized"]].round(2)
                term  standardized
        0  Intercept         -2.37
        1  D14874_at          2.35
        2  D26308_at          2.31
        """
        terms = self.record.terms.rename_axis("term")
        if len(self.classes) > 2:
            terms = terms.rename_axis(columns=[None, "class"]).stack(future_stack=True)
        return terms.reset_index()

    @property
    def interactions(self) -> pd.DataFrame:
        """The rule's squares and products, largest coefficients first."""
        first, second = self.record.screened[self.record.rule.pairs]
        terms = self.tidy().set_index("term").rename_axis(None)
        table = terms.iloc[len(terms) - len(first) :].assign(first=first, second=second)
        table = table.sort_values("standardized", key=np.abs, ascending=False, kind="stable")
        return table[["first", "second", "estimate", "standardized"]]

    def _scores(self, new: Any) -> tuple[np.ndarray, pd.Index]:
        design, features = self.record.design, self.record.features
        if new is None:
            return self.record.rule(features(design.X)), design.index
        table, plain, used = design.table(new), design.encoder.plain, self.record.used
        if all(name in table for name in plain) or not (used.size and {*self.selected} <= {*plain}):
            rows = design.encode(table)
            Z = features(rows.X)
        else:  # new data need only have the selected columns
            rows = replace(design, encoder=plain_encoder(self.selected)).encode(table)
            Z = np.zeros((len(rows.X), len(features.columns)))
            Z[:, used] = (rows.X - features.center[used]) / features.scale[used]
        return rows.spread(self.record.rule(Z)), table.index

    def decision_function(self, new: Any = None) -> Any:
        """Return each row's score, before calibration.

        Parameters
        ----------
        new : DataFrame or matrix, optional
            By default the fitted rows. A row with a missing value gets NaN.

        Returns
        -------
        Series or DataFrame
            For two classes one score, which is above `cut` for the positive class. For more, a
            column for each class.
        """
        scores, index = self._scores(new)
        if scores.ndim > 1:
            return pd.DataFrame(scores, index, pd.Index(self.classes))
        return pd.Series(scores, index, name="score")

    @property
    def cut(self) -> float:
        """The score above which the positive one of two classes is the likelier.

        It is near zero for a good rule, and infinite for one whose scores tell nothing.
        """
        if len(self.classes) > 2:
            raise InputError("Only a rule for two classes has one cut. Use predict_proba.")
        return self.record.calibration.cut

    def predict(self, new: Any = None) -> pd.Series:
        """Return each row's likeliest class by `predict_proba`, in the fitted data's labels.

        Parameters
        ----------
        new : DataFrame or matrix, optional
            By default the fitted rows. A row with a missing value gets NaN. If the `selected`
            columns are all numeric columns of the data, a frame needs no others.

        Returns
        -------
        Series

        Examples
        --------
        >>> import hdstat as hd
        >>> khan = hd.datasets.load("khan")
        >>> result = hd.SparseLDA.from_formula("label ~ .", khan).fit(n_features=12)
        >>> result.predict(khan[result.selected].head(2)).tolist()
        ['EWS', 'EWS']
        """
        logs = self.predict_log_proba(new)
        labels = self._labels(logs.to_numpy().argmax(axis=1)).set_axis(logs.index)
        return labels.mask(gaps.to_numpy()) if (gaps := logs.iloc[:, 0].isna()).any() else labels

    def _labels(self, codes: np.ndarray) -> pd.Series:
        return pd.Series(self.classes, name=self.record.design.response).take(codes)

    def predict_proba(self, new: Any = None, calibrate: bool = True) -> pd.DataFrame:
        """Return each row's probability of each class.

        Parameters
        ----------
        new : DataFrame or matrix, optional
            By default the fitted rows. A row with a missing value gets NaN.
        calibrate : bool
            Whether to map the scores to probabilities by a curve fitted to out-of-fold scores.
            Otherwise they are taken as log-odds, as the LDA and logistic models have it; after
            screening, those are far too extreme.

        Returns
        -------
        DataFrame
            A column for each of `classes`.

        Examples
        --------
        >>> import hdstat as hd
        >>> khan = hd.datasets.load("khan")
        >>> result = hd.SparseLDA.from_formula("label ~ .", khan).fit()
        >>> result.predict_proba(khan.head(2)).columns.tolist()
        ['BL', 'EWS', 'NB', 'RMS']
        """
        return np.exp(self.predict_log_proba(new, calibrate))

    def predict_log_proba(self, new: Any = None, calibrate: bool = True) -> pd.DataFrame:
        """Return the logarithm of `predict_proba`, which stays exact for very small ones."""
        scores, index = self._scores(new)
        curve = self.record.calibration if check_flag("calibrate", calibrate) else log_softmax
        logs = curve(by_class(scores, self.record.priors))
        return pd.DataFrame(logs, index, pd.Index(self.classes))

    @property
    def held_out(self) -> pd.DataFrame:
        """Each row's fold, class, and score and class from a fit made without that fold.

        Of over two classes, the score is the lead of the row's own class over the best other.
        """
        held = self.record.performance
        columns = {
            "fold": self.record.search.folds,
            "actual": self._labels(held.y).array,
            "score": held.shown_scores,
            "predicted": self._labels(held.called).array,
        }
        return pd.DataFrame(columns, self.record.design.index)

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

        Examples
        --------
        >>> import hdstat as hd
        >>> golub = hd.datasets.load("Golub").iloc[:, :201]
        >>> result = hd.SparseLDA.from_formula("label ~ .", golub, screen=20).fit(n_features=3)
        >>> round(result.error, 2), [round(limit, 2) for limit in result.error_conf_int()]
        (0.13, [0.06, 0.27])
        """
        return self.record.performance.interval(check_number("alpha", alpha, 0, 1, strict=True))

    @property
    def confusion(self) -> pd.DataFrame:
        """The counts of `held_out` rows by actual and predicted class."""
        actual, predicted = (pd.Index(self.classes, name=name) for name in ("actual", "predicted"))
        return pd.DataFrame(self.record.performance.confusion, actual, predicted)

    @property
    def roc(self) -> pd.DataFrame:
        """The `held_out` rates of false and true positives at each threshold of the score.

        Of over two classes, each is set against the rest, and heads its part of the index.
        """
        held, curves = self.record.performance, {}
        for k in held.contrasted:
            cuts, false, true = held.roc(k)
            rates = {"false_positive_rate": false, "true_positive_rate": true}
            curves[self.classes[k]] = pd.DataFrame(rates, pd.Index(cuts, name="threshold"))
        return pd.concat(curves, names=["class"]) if len(curves) > 1 else curves[self.classes[1]]

    @property
    def auc(self) -> float:
        """The area under `roc`, averaged over the classes if there are over two."""
        return self.record.performance.auc

    @property
    def rayleigh_quotient(self) -> float:
        """The squared gap between two classes' `held_out` scores, over their pooled variance."""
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
