"""The results of a penalised fit: at one alpha, along a path, refitted, and on halves of rows."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_memory
from hdstat.core.errors import InputError
from hdstat.core.hypotheses import TTest
from hdstat.core.plotting import panels
from hdstat.core.summary import Summary
from hdstat.core.tuning import Tuning
from hdstat.regression import plots, report
from hdstat.regression.prediction import predict_rows
from hdstat.regression.problem import mark_terms
from hdstat.regression.record import PathRecord, PenalizedRecord, RefitRecord, StabilityRecord
from hdstat.regression.results import EstimateResults, ProblemResults, SparseResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class PathResults(ProblemResults):
    """Penalised fits at falling alphas.

    Attributes
    ----------
    alphas : ndarray
    alpha_max : float
        The least alpha that selects no penalised column.
    saturated : bool
        Whether the path ended early because the classes became separated.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
    >>> path = hd.PenalizedGLM.from_formula("y ~ .", data).fit_path([2.0, 1.0, 0.2])
    >>> path.table["n_selected"].tolist()
    [2, 3, 9]
    """

    record: PathRecord

    def __init__(self, model: Any, record: PathRecord) -> None:
        super().__init__(model, record)
        path = record.path.solved
        self.alphas, self.alpha_max, self.saturated = path.alphas, path.alpha_max, path.saturated
        self._index = pd.Index(self.alphas, name="alpha")

    def _by_class(self, labels: pd.Index) -> pd.Index:
        problem = self.record.problem
        if not problem.several:
            return labels
        return pd.MultiIndex.from_product(
            [labels, problem.design.classes], names=[labels.name, "class"]
        )

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients, with a row for each alpha. Classes make a second level of columns."""
        columns = self._by_class(self.record.problem.labels)
        size = len(self.alphas) * len(columns)
        check_memory(size, "The table of coefficients", "Use fewer alphas.")
        values = self.record.path.coefficients(slice(None)).reshape(len(self.alphas), -1)
        return pd.DataFrame(values, self._index, columns, copy=False)

    @property
    def table(self) -> pd.DataFrame:
        """For each alpha: the number of selected columns, R², the criteria, and convergence."""
        path = self.record.path
        return pd.DataFrame(path.statistics() | {"converged": path.solved.converged}, self._index)

    def predict(self, new: Any = None, which: str = "mean", *, offset: Any = None) -> pd.DataFrame:
        """Predict as `PenalizedResults.predict` does, with a column for each alpha.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
        >>> path = hd.PenalizedGLM.from_formula("y ~ .", data).fit_path([2.0, 0.2])
        >>> path.predict(data[:2]).round(1)
        alpha  2.0  0.2
        0     -1.7 -2.1
        1      0.6  3.4
        """
        linear, problem = self.record.path.solved.linear_predictor, self.record.problem
        values, index = predict_rows(self.model.design, problem, linear, new, which, offset)
        columns = self._by_class(self._index)
        return pd.DataFrame(values.reshape(len(index), len(columns)), index, columns)

    def tidy(self) -> pd.DataFrame:
        """Return the nonzero coefficients, in the columns term, any class, alpha and estimate.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
        >>> hd.PenalizedGLM.from_formula("y ~ .", data).fit_path([3.0, 2.0]).tidy().round(1)
                term  alpha  estimate
        0  Intercept    3.0       0.1
        1         x1    3.0       1.3
        2         x3    3.0       3.0
        3  Intercept    2.0       0.1
        4         x1    2.0       2.1
        5         x3    2.0       3.7
        """
        params = self.params
        steps, columns = np.nonzero(values := params.to_numpy())
        table = params.columns[columns].to_frame(index=False)
        table.columns = pd.Index(["term", "class"][: table.shape[1]])
        return table.assign(alpha=self.alphas[steps], estimate=values[steps, columns])

    def summary(self) -> Summary:
        """Summarise the path at a dozen of its alphas."""
        return self._summary(*report.path_summary(self.record))

    def plot_path(self, ax: Axes | None = None) -> Axes:
        """Plot the standardised coefficients against alpha."""
        return plots.path(self.record.path, None, ax)

    def plot_diagnostics(self) -> Figure:
        """Plot the coefficients, and BIC and RIC, against alpha."""
        return panels([self.plot_path, partial(plots.criteria, self.record.path)])


class RefitResults(EstimateResults):
    """The selected columns, fitted without a penalty as by R's `lm` or `glm`.

    Standard errors and tests ignore the selection, so they overstate the evidence.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
    >>> result = hd.PenalizedGLM.from_formula("y ~ .", data).fit(0.2)
    >>> result.refit.params[["x1", "x2"]].round(1).tolist()
    [5.0, -4.0]
    """

    record: RefitRecord

    def predict(self, new: Any = None, which: str = "mean", *, offset: Any = None) -> pd.Series:
        """Predict as `PenalizedResults.predict` does.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
        >>> result = hd.PenalizedGLM.from_formula("y ~ .", data).fit(0.2)
        >>> result.refit.predict(data[:2]).round(1).tolist()
        [-2.0, 4.4]
        """
        problem, fit = self.record.problem, self.record.estimate
        rows = predict_rows(
            self.model.design, problem, lambda X: X[:, fit.columns] @ fit.beta, new, which, offset
        )
        return pd.Series(*rows)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the refit, with intervals at level ``1 - alpha``."""
        table, notes = self._coefficient_table(alpha=alpha), [report.SELECTION_NOTE]
        return self._summary("Unpenalised refit of the selected terms", {}, [table], notes)


class PenalizedResults(SparseResults):
    """A penalised fit at one alpha.

    `params` are shrunken, which suits prediction. `bse`, `pvalues` and `conf_int` describe the
    `debiased` coefficients, and allow for the search among all candidate columns. They are
    computed on first use.

    Attributes
    ----------
    alpha : float

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
    >>> result = hd.PenalizedGLM.from_formula("y ~ .", data).fit()
    >>> result.pvalues.loc[lambda p: p < 0.05].index.tolist()
    ['x1', 'x2', 'x3', 'x4', 'x5']
    """

    record: PenalizedRecord
    _glance = ("alpha", "n_params", "rsquared", "llf", "aic", "bic", "ric")

    def __init__(self, model: Any, record: PenalizedRecord) -> None:
        super().__init__(model, record)
        self.alpha = record.alpha

    @cached_property
    def path(self) -> PathResults:
        """The path that alpha was tuned on, or else the default one."""
        if self.record.tuning:
            return PathResults(self.model, PathRecord.of(self.record.path))
        record = PathRecord.of(self.record.problem.follow())
        record.warn()
        return PathResults(self.model, record)

    @property
    def tuning(self) -> pd.DataFrame:
        """For each alpha: the number of selected columns, the score and, for "cv", its `se`.

        Cross-validation scores the mean squared error, or else the mean deviance.
        """
        table = self._search.table().set_index("alpha")
        table.insert(0, "n_selected", self.record.path.sizes[: len(table)])
        return table

    @property
    def _search(self) -> Tuning:
        if self.record.tuning is None:
            raise InputError("This fit was given its alpha. Use fit(alpha='cv') to tune it.")
        return self.record.tuning

    @cached_property
    def refit(self) -> RefitResults:
        """The selected columns without the penalty: `params`, `bse`, `pvalues`, `conf_int`.

        Its tests ignore the selection. Those of the penalised results do not.
        """
        if isinstance(fit := self.record.refit, str):
            raise InputError(f"There is no unpenalised refit: {fit}. Use a larger alpha.")
        return RefitResults(self.model, RefitRecord(problem=self.record.problem, estimate=fit))

    @property
    def debiased(self) -> Any:
        """The selected columns' coefficients with their shrinkage undone; NaN for the others."""
        return self._spread(self.record.inference.estimate)

    def test_terms(self, terms: Any) -> TTest:
        """Test terms that were named before the data were seen, whether selected or not.

        Such terms need no adjustment, so their intervals are shorter than `conf_int`'s. For terms
        that caught your eye in the data, these tests are not valid.

        Parameters
        ----------
        terms : str or list of str
            A factor's name stands for all of its columns.

        Returns
        -------
        TTest
            Of the debiased coefficients, with `effect`, `sd`, `pvalue` and `conf_int()`.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
        >>> result = hd.PenalizedGLM.from_formula("y ~ .", data).fit("ric")
        >>> (result.test_terms(["x4", "x40"]).pvalue < 0.05).tolist()
        [True, False]
        """
        from hdstat.regression.debiased import debias

        problem = self.record.problem
        columns = np.flatnonzero(mark_terms(problem.design, terms, "terms"))
        if not len(columns) or not np.isin(columns, problem.roles.usable).all():
            raise InputError("terms must name columns that are neither constant nor dropped.")
        found = debias(problem, columns)
        index = report.term_index(problem, found.columns, found.classes)
        count = len(index)
        return TTest(
            found.estimate, found.se, np.full(count, found.df, float), np.zeros(count), index
        )

    def predict_proba(self, new: Any = None, *, offset: Any = None) -> pd.DataFrame:
        """Return the probability of each class, in a column of its own.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("Golub")
        >>> model = hd.PenalizedGLM.from_formula("label ~ .", data, family="binomial")
        >>> model.fit(0.1).predict_proba(data[:2]).round(2)
            ALL   AML
        0  0.89  0.11
        1  0.84  0.16
        """
        classes, mean = self.model.design.classes, self.predict(new, offset=offset)
        if not classes:
            raise InputError("predict_proba needs a response of classes. Use predict.")
        if self.record.problem.several:
            return mean
        return self._labelled(np.column_stack([1 - mean, mean]), mean.index)

    def summary(self, alpha: float = 0.05) -> Summary:
        """List the selected terms, with debiased tests and intervals at level ``1 - alpha``."""
        return self._summary(*report.penalized_summary(self.record, self.llf, alpha))

    def plot_path(self, ax: Axes | None = None) -> Axes:
        """Plot the standardised coefficients against alpha, and mark this fit."""
        return plots.path(self.path.record.path, self.alpha, ax)

    def plot_tuning(self, ax: Axes | None = None) -> Axes:
        """Plot the cross-validated error, or the criterion that was used, against alpha."""
        return self._search.plot(ax, [f"{size} terms" for size in self.record.path.sizes])

    def plot_diagnostics(self) -> Figure:
        """Plot the path, the tuning curve and the residuals."""
        tuning = [self.plot_tuning] if self.record.tuning else []
        normal = [partial(plots.normality, self.record)] if self.record.problem.linear else []
        return panels([self.plot_path, *tuning, self.plot_residuals, *normal])


class StabilityResults(ProblemResults):
    """How often each column is among the first to enter, in random halves of the rows.

    Attributes
    ----------
    threshold : float
    expected_false : float
        The bound of Meinshausen and Buehlmann (2010) on the expected number of false selections.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_endogenous(n_endogenous=0, beta=(2, 0, 2))
    >>> hd.PenalizedGLM.from_formula("y ~ .", data).stability_selection().probabilities["x3"].item()
    1.0
    """

    record: StabilityRecord
    _glance = ("threshold", "expected_false")

    def __init__(self, model: Any, record: StabilityRecord) -> None:
        super().__init__(model, record)
        self.threshold = record.stability.threshold
        self.expected_false = record.stability.expected_false

    @property
    def probabilities(self) -> pd.Series:
        """The share of halves that chose each candidate column."""
        problem, found = self.record.problem, self.record.stability
        shares = np.zeros(len(problem.labels))
        shares[found.columns] = found.shares[:, -1]
        return pd.Series(shares, problem.labels).iloc[problem.roles.candidates]

    @property
    def selected(self) -> list[str]:
        """The candidates whose probability reaches the threshold."""
        shares = self.probabilities
        return shares.index[shares >= self.threshold].tolist()

    def tidy(self) -> pd.DataFrame:
        """Return the columns that were ever chosen, as term, probability and selected.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0, beta=(2, 0, 2))
        >>> stable = hd.PenalizedGLM.from_formula("y ~ .", data).stability_selection(n_pairs=10)
        >>> stable.tidy().head(2)
          term  probability  selected
        0   x1          1.0      True
        1   x3          1.0      True
        """
        return report.stability_table(self.record).reset_index()

    def summary(self) -> Summary:
        """List the columns that were chosen most often."""
        return self._summary(*report.stability_summary(self.record))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot each column's probability against the number of columns that a half may choose."""
        return plots.stability(self.record, ax)
