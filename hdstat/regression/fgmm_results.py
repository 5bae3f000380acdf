"""The results of FGMM."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hdstat.core.errors import InputError
from hdstat.core.results import FitRecord, WaldResults
from hdstat.core.summary import Summary
from hdstat.regression import report
from hdstat.regression.moments import OveridentificationTest
from hdstat.regression.refit import Estimate
from hdstat.regression.results import SparseResults
from hdstat.regression.search import Selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from hdstat.regression.fgmm import FGMM


@dataclass(frozen=True)
class Focus:
    """What FGMM found.

    Attributes
    ----------
    selection : Selection
        It counts among the model's usable columns.
    columns : ndarray
        The design's columns behind the `estimate`, the intercept first.
    correlations : ndarray
        Of the residual with the two instruments of each column of the support.
    shrunk : ndarray or None
        The smoothed algorithm's own coefficients, at `alpha`.
    """

    selection: Selection
    columns: np.ndarray
    estimate: Estimate
    estimator: str
    test: OveridentificationTest
    correlations: np.ndarray
    function: str = ""
    alpha: float | None = None
    shrunk: np.ndarray | None = None


class FGMMResults(SparseResults, WaldResults):
    """The columns that FGMM selected, with robust standard errors that ignore the selection.

    `params`, `bse`, `tvalues`, `pvalues` and `conf_int` have a row for every column; those that
    were not selected have a coefficient of zero, and NaN for the rest. `cov_params`, `t_test`
    and `f_test` cover the intercept and the selected columns.

    Attributes
    ----------
    method : str
    overidentification : OveridentificationTest
        Hansen's J, with `statistic`, `df` and `pvalue`. A pass does not certify the model.
    """

    model: FGMM

    def __init__(self, model: FGMM, focus: Focus) -> None:
        selection = focus.selection
        self.method = "search" if focus.shrunk is None else "smoothed"
        steps = "moves" if focus.shrunk is None else "sweeps"
        message = "" if selection.converged else f"It ran out of {steps}. Raise max_iter."
        record = FitRecord(
            selection.converged, selection.iterations, boundary=selection.full, message=message
        )
        super().__init__(model, record)
        self._focus, self.overidentification = focus, focus.test
        self._beta, self._coef = focus.estimate.beta, np.zeros(len(model.exog_names))
        self._coef[focus.columns] = self._beta
        self._support = np.sort(model._roles.usable[selection.support])
        self._label = "FGMM" if focus.shrunk is None else "smoothed FGMM"

    @property
    def _cov(self) -> np.ndarray:
        return self._focus.estimate.cov

    @property
    def _names(self) -> list[str]:
        return self.model._named(self._focus.columns)

    def _df(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), float(self._focus.estimate.df))

    @property
    def bse(self) -> pd.Series:
        """The coefficients' robust standard errors."""
        return super().bse.reindex(self.model._labels)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for each coefficient being zero."""
        return super().pvalues.reindex(self.model._labels)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return confidence limits at level 1 - `alpha`: the lower in column 0, the upper in 1."""
        return super().conf_int(alpha).reindex(self.model._labels)

    @property
    def smoothed_params(self) -> pd.Series:
        """The smoothed algorithm's penalized coefficients; `params` are those of post-FGMM."""
        if self._focus.shrunk is None:
            raise InputError("smoothed_params belongs to fit(method='smoothed'). Use params.")
        return pd.Series(self._focus.shrunk, self.model._labels, copy=True)

    @property
    def vetoes(self) -> pd.DataFrame:
        """The columns that the search banned, and why.

        `check` is "single" or "group" for a column that was in the model and failed, and
        "sibling" for one that was banned with the `member` that it resembles.
        """
        usable, vetoes = self.model._roles.usable, sorted(self._focus.selection.vetoes.items())
        values = {
            "check": [veto.check for _, veto in vetoes],
            "member": self.model._named(usable[veto.member] for _, veto in vetoes),
            "pvalue": np.array([veto.pvalue for _, veto in vetoes]),
        }
        return pd.DataFrame(values, self.vetoed)

    @property
    def vetoed(self) -> list[str]:
        """The columns that failed a check. A true one fails too if its effect is not linear."""
        return self.model._named(self.model._roles.usable[sorted(self._focus.selection.vetoes)])

    @property
    def correlations(self) -> pd.DataFrame:
        """The residual's correlations with each selected column's instruments, `f` and `h`.

        f is the column itself, or its external instrument, and h is the instrument function of
        f. Least squares makes the residual uncorrelated with the columns themselves.
        """
        names = self.model._named(self.model._roles.usable[self._focus.selection.support])
        return pd.DataFrame(self._focus.correlations, names, ["f", "h"]).loc[self.selected]

    @property
    def uncheckable(self) -> list[str]:
        """The selected columns that have no second moment condition, such as dummies."""
        second = self.correlations["h"]
        return second.index[second.isna()].tolist()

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
        return report.fgmm_summary(self, alpha)

    def plot_correlations(self, ax: Axes | None = None) -> Axes:
        """Plot the 2|S| `correlations` that the fit assumes to be zero."""
        from hdstat.regression import plots

        return plots.moment_correlations(self, ax)

    def plot_diagnostics(self) -> Figure:
        """Plot the residuals, and their correlations with selected and with other columns."""
        from hdstat.regression import plots

        normal, left_out = (
            partial(plot, self) for plot in (plots.normality, plots.left_out_correlations)
        )
        return plots.panels([self.plot_residuals, normal, self.plot_correlations, left_out])
