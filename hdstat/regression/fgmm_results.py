"""The results of FGMM."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from hdstat.core.errors import InputError
from hdstat.core.plotting import panels
from hdstat.core.summary import Summary
from hdstat.regression import plots, report
from hdstat.regression.record import FGMMRecord
from hdstat.regression.results import EstimateResults, SparseResults

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class FGMMResults(SparseResults, EstimateResults):
    """The columns that FGMM selected, with robust tests that allow for the selection.

    `params`, `bse`, `tvalues`, `pvalues` and `conf_int` have a row for every column; those that
    were not selected have a coefficient of zero, and NaN for the rest. `cov_params`, `t_test`
    and `f_test` cover the intercept and the selected columns, and ignore the selection.

    If `is_lasso`, `params` are shrunken, and all tests are of the debiased coefficients that
    `tidy` lists. The intercept then has none.

    Attributes
    ----------
    method : str
    is_lasso : bool
        Whether no sparse model fits, so that the fit is a lasso on the columns not vetoed.
    alpha : float or None
        The penalty's strength in that lasso, or in the smoothed algorithm.
    overidentification : OveridentificationTest
        Hansen's J, with `statistic`, `df` and `pvalue`. A pass does not certify the model.

    Examples
    --------
    >>> import hdstat as hd
    >>> result = hd.FGMM.from_formula("y ~ .", hd.datasets.simulate_endogenous()).fit()
    >>> result.selected, result.is_lasso
    (['x1', 'x2', 'x3', 'x4', 'x5'], False)
    """

    record: FGMMRecord

    def __init__(self, model: Any, record: FGMMRecord) -> None:
        super().__init__(model, record)
        self.method, self.overidentification = record.method, record.fit.test
        self.is_lasso, self.alpha = record.lasso, record.alpha

    @property
    def smoothed_params(self) -> pd.Series:
        """The smoothed algorithm's penalised coefficients; `params` are those of post-FGMM."""
        if self.record.shrunk is None:
            raise InputError("smoothed_params belongs to fit(method='smoothed'). Use params.")
        return pd.Series(self.record.shrunk, self.record.problem.labels, copy=True)

    @property
    def vetoes(self) -> pd.DataFrame:
        """The columns that the search banned, and why.

        `check` is "group" for a column that was in the model and failed, and
        "sibling" for one that was banned because it could replace such a column, its `member`.
        """
        return report.veto_table(self.record)

    @property
    def vetoed(self) -> list[str]:
        """The columns that the search banned as endogenous."""
        return self.vetoes.index.tolist()

    @property
    def curved(self) -> list[str]:
        """The search's terms that fail their own moment check, and were kept.

        Such a term needs a transform, such as a square or a spline, or else it is endogenous.
        """
        return report.curved(self.record)

    @property
    def correlations(self) -> pd.DataFrame:
        """The residual's correlations with each selected column's instruments, `f` and `h`.

        f is the column itself, or its external instrument, and h is the instrument function of
        f. Least squares makes the residual uncorrelated with the columns themselves.
        """
        return report.correlation_table(self.record)

    @property
    def uncheckable(self) -> list[str]:
        """The selected columns that have no second moment condition, such as dummies."""
        return report.uncheckable(self.record)

    def summary(self, alpha: float = 0.05) -> Summary:
        """List the selected terms, the vetoes and the over-identification test.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        Summary
        """
        return self._summary(*report.fgmm_summary(self.record, self.llf, alpha))

    def plot_correlations(self, ax: Axes | None = None) -> Axes:
        """Plot the `correlations` that the fit assumes to be zero, two for each selected column."""
        return plots.moment_correlations(self.record, self.correlations, ax)

    def plot_diagnostics(self) -> Figure:
        """Plot the residuals, and their correlations with selected and with other columns."""
        normal = partial(plots.normality, self.record)
        left_out = partial(plots.left_out_correlations, self.record)
        return panels([self.plot_residuals, normal, self.plot_correlations, left_out])
