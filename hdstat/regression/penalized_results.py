"""The results of a penalised fit: at one alpha, along a path, and refitted without the penalty."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_memory
from hdstat.core.errors import InputError
from hdstat.core.plotting import panels
from hdstat.core.results import Results
from hdstat.core.summary import Summary
from hdstat.core.tuning import Tuning
from hdstat.regression import plots, report
from hdstat.regression.record import PathRecord, PenalizedRecord, RefitRecord
from hdstat.regression.results import EstimateResults, SparseResults, predict_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class PathResults(Results):
    """Penalised fits at falling alphas.

    Attributes
    ----------
    alphas : ndarray
    alpha_max : float
        The least alpha that selects no penalised column.
    saturated : bool
        Whether a logistic path ended early because the classes became separated.
    """

    record: PathRecord

    def __init__(self, model: Any, record: PathRecord) -> None:
        super().__init__(model, record)
        path = record.path.solved
        self.alphas, self.alpha_max, self.saturated = path.alphas, path.alpha_max, path.saturated
        self._index = pd.Index(self.alphas, name="alpha")

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients, with a row for each alpha."""
        size = len(self.alphas) * self.record.path.solved.n_columns
        check_memory(size, "The table of coefficients", "Use fewer alphas.")
        values = self.record.path.coefficients(slice(None))
        return pd.DataFrame(values, self._index, self.record.problem.labels, copy=False)

    @property
    def table(self) -> pd.DataFrame:
        """For each alpha: the number of selected columns, R², the criteria, and convergence."""
        path = self.record.path
        return pd.DataFrame(path.statistics() | {"converged": path.solved.converged}, self._index)

    def predict(self, new: Any = None, which: str = "mean") -> pd.DataFrame:
        """Predict as `PenalizedResults.predict` does, with a column for each alpha."""
        linear = self.record.path.solved.linear_predictor
        return pd.DataFrame(*predict_rows(self.record.problem, linear, new, which), self._index)

    def tidy(self) -> pd.DataFrame:
        """Return the nonzero coefficients, in the columns term, alpha and estimate."""
        values = self.params.to_numpy()
        steps, columns = np.nonzero(values)
        table = {"term": self.record.problem.labels[columns], "alpha": self.alphas[steps]}
        return pd.DataFrame(table | {"estimate": values[steps, columns]})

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
    """

    record: RefitRecord

    def predict(self, new: Any = None, which: str = "mean") -> pd.Series:
        """Predict as `PenalizedResults.predict` does."""
        problem, fit = self.record.problem, self.record.estimate
        return pd.Series(*predict_rows(problem, lambda X: X[:, fit.columns] @ fit.beta, new, which))

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the refit, with intervals at level ``1 - alpha``."""
        table, notes = self._coefficient_table(alpha=alpha), [report.SELECTION_NOTE]
        return self._summary("Unpenalised refit of the selected terms", {}, [table], notes)


class PenalizedResults(SparseResults):
    """A penalised fit at one alpha.

    A shrunken coefficient has no standard error; those of `refit` are in the summary.

    Attributes
    ----------
    alpha : float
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

        Cross-validation scores the mean squared error, or the mean deviance of two classes.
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
        """The selected columns without the penalty: `params`, `bse`, `pvalues`, `conf_int`."""
        if isinstance(fit := self.record.refit, str):
            raise InputError(f"There is no unpenalised refit: {fit}. Use a larger alpha.")
        return RefitResults(self.model, RefitRecord(problem=self.record.problem, estimate=fit), fit)

    def tidy(self) -> pd.DataFrame:
        """Return the intercept and the selected terms, in the columns term and estimate."""
        coef = report.coefficients(self.record, self.record.support)
        return pd.DataFrame({"term": coef.index, "estimate": coef.to_numpy()})

    def summary(self) -> Summary:
        """List the selected terms, with their penalised and refitted coefficients."""
        return self._summary(*report.penalized_summary(self.record, self.llf))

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
