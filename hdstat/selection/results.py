"""The results of a Heckman model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.checks import check_choice
from hdstat.core.errors import InputError
from hdstat.core.linalg import lies_within
from hdstat.core.results import LikelihoodCriteria, WaldResults
from hdstat.core.summary import Summary
from hdstat.selection import effects, plots, report
from hdstat.selection.record import HeckmanRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SIGNS = {"all": 0, "selected": 1, "unselected": -1}


class _EquationResults(WaldResults):
    record: HeckmanRecord

    def _df(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), self.record.df)


class SelectionResults(_EquationResults):
    """The selection equation of a Heckman fit, with the usual names such as `params` and `bse`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("PSID1976")
    >>> selection = "participation ~ age + youngkids + education"
    >>> result = hd.Heckman.from_formula("log(wage) ~ education", data, selection).fit()
    >>> result.selection.params.round(2).to_dict()
    {'Intercept': 0.32, 'age': -0.03, 'youngkids': -0.87, 'education': 0.12}
    """

    def __init__(self, whole: HeckmanResults) -> None:
        super().__init__(whole.model, whole.record)
        self._whole, self._beta = whole, whole.record.theta[: whole.record.span.start]

    @property
    def _names(self) -> list[str]:
        return self.record.selection.names

    @property
    def _cov(self) -> np.ndarray:
        return self.record.cov[: len(self._beta), : len(self._beta)]

    @property
    def nobs(self) -> int:
        """The number of rows used, selected or not."""
        return self._whole.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows that were dropped for a missing value."""
        return self._whole.n_dropped

    def predict(self, new: Any = None) -> pd.Series:
        """Return the probability of selection, for `new` data or else for the fitted rows.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("PSID1976")
        >>> selection = "participation ~ age + youngkids + education"
        >>> result = hd.Heckman.from_formula("log(wage) ~ education", data, selection).fit()
        >>> new = {"age": [35, 35], "youngkids": [0, 2], "education": [12, 12]}
        >>> result.selection.predict(new).round(2).tolist()
        [0.73, 0.13]
        """
        return special.ndtr(self.record.selection.linear_predictor(self._beta, new))

    def marginal_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each variable's effect on the probability of selection, averaged over all rows.

        See `HeckmanResults.marginal_effects`.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("PSID1976")
        >>> selection = "participation ~ age + youngkids + education"
        >>> result = hd.Heckman.from_formula("log(wage) ~ education", data, selection).fit()
        >>> result.selection.marginal_effects().iloc[:, :2].round(3)
                   estimate     se
        age          -0.012  0.002
        youngkids    -0.306  0.034
        education     0.043  0.007
        """
        return effects.on_selection(self.record).summary_frame(alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the whole fit's summary."""
        return self._whole.summary(alpha)


class HeckmanResults(_EquationResults, LikelihoodCriteria):
    """A fitted Heckman model. `params`, `bse` and the tests describe the outcome equation.

    Attributes
    ----------
    method : {"ml", "two-step"}
    cov_type : {"hessian", "opg", "robust", "cluster"}
    selection : SelectionResults
        The selection equation.
    sigma, rho : float
        The outcome error's standard deviation (1 in the probit family), and its correlation with
        the selection error.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("PSID1976")
    >>> selection = "participation ~ age + youngkids + education"
    >>> result = hd.Heckman.from_formula("log(wage) ~ education", data, selection).fit()
    >>> result.method, result.n_selected
    ('two-step', 428)
    """

    def __init__(self, model: Any, record: HeckmanRecord) -> None:
        super().__init__(model, record)
        self.method, self.cov_type = record.method, record.cov_type
        self.sigma, self.rho, self._beta = record.sigma, record.rho, record.theta[record.span]
        self._glance = ("n_selected", "sigma", "rho")
        self._has_likelihood = self.method == "ml" and record.data.weights is None
        if self._has_likelihood:
            self._glance += ("n_params", "llf", "aic", "bic")

    @cached_property
    def selection(self) -> SelectionResults:
        """The selection equation."""
        return SelectionResults(self)

    @property
    def _cov(self) -> np.ndarray:
        return self.record.cov[self.record.span, self.record.span]

    @property
    def nobs(self) -> int:
        """The number of rows used, selected or not."""
        return len(self.record.selection.design.X)

    @property
    def n_selected(self) -> int:
        """The number of rows whose outcome is seen."""
        return len(self.record.data.y)

    @property
    def n_dropped(self) -> int:
        """The number of rows that were dropped for a missing value."""
        return self.record.selection.design.n_dropped

    @property
    def llf(self) -> float:
        """The joint log-likelihood. The two-step method has none, nor has a weighted fit."""
        if self.method != "ml":
            raise AttributeError("The two-step method has no likelihood. Use fit(method='ml').")
        if not self._has_likelihood:
            raise AttributeError("A fit with sampling weights has no likelihood.")
        return -self.record.objective

    @property
    def n_params(self) -> int:
        """The number of estimated parameters."""
        return len(self.record.theta)

    def error_params(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return sigma and rho, and for the two-step method the inverse Mills ratio's coefficient.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals, formed for log sigma and atanh rho.

        Returns
        -------
        DataFrame
            The columns estimate, se, lower and upper. The two-step method gives no standard
            errors for sigma and rho.
        """
        return report.error_params(self.record, alpha)

    @property
    def selection_pvalue(self) -> float:
        """The p-value for rho = 0.

        The test is a likelihood-ratio test, or a Wald test for a two-step fit or a sandwich
        covariance.
        """
        return self.record.selection_pvalue

    def predict(self, new: Any = None, given: str = "all", *, new_select: Any = None) -> pd.Series:
        """Predict the outcome's mean, or in the probit family its probability.

        Parameters
        ----------
        new : DataFrame, optional
            By default the selected rows of the fit.
        given : {"all", "selected", "unselected"}
            The mean in the whole population, or conditional on being selected or on not being so.
        new_select : matrix, optional
            The new selection columns, for a model that was built from arrays.

        Returns
        -------
        Series

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("PSID1976")
        >>> selection = "participation ~ age + youngkids + education"
        >>> result = hd.Heckman.from_formula("log(wage) ~ education", data, selection).fit()
        >>> new = {"age": [35], "youngkids": [2], "education": [12]}
        >>> result.predict(new).round(2).tolist()
        [1.12]
        >>> result.predict(new, given="selected").round(2).tolist()
        [1.11]
        """
        check_choice("given", given, _SIGNS)
        record = self.record
        m = record.outcome.linear_predictor(self._beta, new)
        if given == "all":
            return m if record.family == "gaussian" else special.ndtr(m)
        a = record.theta[: record.span.start]
        if new is None:
            s = record.data.W @ a
        elif new_select is None and record.outcome.design.formula is None:
            raise InputError(f"given={given!r} needs the selection columns too: pass new_select=.")
        else:
            s = record.selection.linear_predictor(
                a, new if new_select is None else new_select
            ).to_numpy()
            if len(s) != len(m):
                raise InputError(f"new_select has {len(s):,} rows, but new has {len(m):,}.")
        return pd.Series(record.expected(m.to_numpy(), s, _SIGNS[given]), m.index)

    def marginal_effects(self, given: str = "selected", alpha: float = 0.05) -> pd.DataFrame:
        """Return each variable's effect on the mean outcome, averaged over the selected rows.

        The effect of a numeric variable is a derivative, taken through every term of both equations
        that contains it. If the variable enters through a comparison or bins, it is the change from
        one more unit. The effect of a factor's level is the change from the first level.

        Parameters
        ----------
        given : {"selected", "all", "unselected"}
            The mean, as in `predict`. Under "all", selection variables have no effect.
        alpha : float
            0.05 gives 95% intervals, by the delta method.

        Returns
        -------
        DataFrame
            A row for each variable or level, with its estimate, test and interval.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("PSID1976")
        >>> selection = "participation ~ age + youngkids + education"
        >>> result = hd.Heckman.from_formula("log(wage) ~ education", data, selection).fit()
        >>> result.marginal_effects().index.tolist()
        ['education', 'age', 'youngkids']
        """
        sign = _SIGNS[check_choice("given", given, _SIGNS)]
        return effects.on_outcome(self.record, sign).summary_frame(alpha)

    @cached_property
    def fittedvalues(self) -> pd.Series:
        """The selected rows' mean outcomes, given that they were selected."""
        return self.predict(given="selected")

    @property
    def resid(self) -> pd.Series:
        """The selected rows' outcomes less `fittedvalues`."""
        return self.record.outcome.design.y - self.fittedvalues

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise both equations and their errors.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        Summary
        """
        likelihood = self._likelihood_facts() if self._has_likelihood else {}
        return self._summary(*report.contents(self.record, likelihood, alpha))

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        first = results[0].record
        for result in results:
            same = all(
                np.array_equal(getattr(result.record, part).design.y, getattr(first, part).design.y)
                for part in ("outcome", "selection")
            )
            if result.record.data.weights is not None or result.record.data.groups is not None:
                raise InputError(
                    "Likelihoods cannot compare fits with weights or groups. Use the larger "
                    "fit's f_test."
                )
            if result.method != "ml" or result.record.family != first.family or not same:
                raise InputError(
                    "hd.compare takes Heckman fits by ML to the same rows and outcome."
                )
        table = pd.concat([r.glance()[["n_params", "llf", "aic", "bic", "rho"]] for r in results])
        tests = [(np.nan,) * 3, *map(_likelihood_ratio, results, results[1:])]
        table[["lr", "df", "pvalue"]] = np.array(tests)
        return table.set_axis(pd.Index(names, name="model"))

    def plot_selection(self, ax: Axes | None = None) -> Axes:
        """Draw the fitted probability of selection, for selected rows and for the others."""
        return plots.overlap(self.record, self.selection.predict().to_numpy(), ax)

    def plot_diagnostics(self) -> Figure:
        """Draw the overlap of the two groups, both equations' fit, and the selection effect."""
        values = self.selection.predict(), self.predict(), self.fittedvalues
        return plots.diagnostics(self.record, *map(np.asarray, values))


def _likelihood_ratio(*pair: HeckmanResults) -> tuple[float, float, float]:
    """Test the smaller fit against the larger, if both its equations are nested in the larger's."""
    small, large = sorted(pair, key=lambda result: result.n_params)
    inner, outer = small.record.data, large.record.data
    nested = lies_within(inner.X, outer.X) and lies_within(inner.columns, outer.columns)
    df, ratio = large.n_params - small.n_params, 2 * (large.llf - small.llf)
    if not (nested and df and ratio > -1e-6):
        return (np.nan,) * 3
    return max(ratio, 0), df, special.chdtrc(df, max(ratio, 0))
