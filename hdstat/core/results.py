"""The bases of every Results: the fit's record, Wald inference and likelihood criteria."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_flag
from hdstat.core.errors import ConvergenceWarning, InputError, listing, warn
from hdstat.core.hypotheses import FTest, TTest, read_hypothesis
from hdstat.core.summary import Summary, SummaryTable

if TYPE_CHECKING:
    from hdstat.core.formula.design import Design


@dataclass(frozen=True, eq=False)
class FitRecord:
    """How an iterative fit ended.

    Each family derives its record from this one, and adds all that its Results are built from.

    Attributes
    ----------
    converged : bool
    iterations : int
    objective : float
        The value that was minimised.
    boundary : bool
        Whether the optimum lies on the edge of the parameter space.
    message : str
        Why the fit did not converge, and what to try.
    """

    converged: bool = True
    iterations: int = 0
    objective: float = math.nan
    boundary: bool = False
    message: str = ""

    @property
    def failure(self) -> str:
        """The sentence that reports a failure, or an empty one."""
        return "" if self.converged else f"The fit did not converge. {self.message}".strip()

    def warn(self) -> None:
        """Issue the one warning of a fit that did not converge."""
        if not self.converged:
            warn(self.failure, ConvergenceWarning)


class Results:
    """What a fit returns.

    Attributes
    ----------
    model : Model
    record : FitRecord
    """

    #: The attributes that `glance` reports besides those of every fit.
    _glance: tuple[str, ...] = ()

    def __init__(self, model: Any, record: FitRecord) -> None:
        self.model, self.record = model, record

    @property
    def converged(self) -> bool:
        """Whether the fit reached its optimum."""
        return self.record.converged

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return len(self.model.design.X)

    @property
    def n_dropped(self) -> int:
        """The number of rows that were dropped for a missing value."""
        return self.model.design.n_dropped

    def summary(self) -> Summary:
        """Summarise the fit.

        Returns
        -------
        Summary
            It prints as text, and has `as_html` and `as_latex`.
        """
        raise NotImplementedError

    def tidy(self) -> pd.DataFrame:
        """Return the estimates as a plain table with one row for each, as R's broom does."""
        raise NotImplementedError

    def glance(self) -> pd.DataFrame:
        """Return the fit's single values in one row, as R's broom does.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> formula = "Reaction ~ Days + (Days | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> result.glance()[["nobs", "llf", "aic", "converged"]].round(1)
           nobs    llf     aic  converged
        0   180 -871.8  1755.6       True
        """
        names = ("nobs", "n_dropped", *self._glance, "converged")
        return pd.DataFrame([{name: getattr(self, name) for name in names}])

    def _summary(
        self,
        title: str,
        facts: dict[str, Any],
        tables: Sequence[SummaryTable],
        notes: Sequence[str] = (),
    ) -> Summary:
        """Add what every summary says to a family's own facts, tables and notes."""
        design: Design | None = getattr(self.model, "design", None)
        common: dict[str, Any] = {}
        if design is not None and (design.formula or design.response):
            common["Formula" if design.formula else "Response"] = design.formula or design.response
        if design is not None and len(design.classes) == 2:
            common["Positive class"] = str(design.classes[1])
        common |= {"Observations": self.nobs, "Rows dropped (missing)": self.n_dropped}
        common |= facts | {"Converged": "yes" if self.converged else "NO"}
        return Summary(title, common, tables, list(filter(None, [self.record.failure, *notes])))

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        """Build the table of `hd.compare`; a family that has one overrides this."""
        raise InputError(f"hd.compare cannot compare fits of type {cls.__name__}.")

    @classmethod
    def _by_criterion(cls, results: Sequence[Any], names: Sequence[str], reml: bool) -> Any:
        """Refit by REML or by ML for `hd.compare`; a family that can overrides this."""
        raise InputError(f"reml= applies to linear mixed models, not to {cls.__name__}.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.nobs:,} rows; see .summary()>"

    def _repr_html_(self) -> str:
        return self.summary().as_html()


class WaldResults(Results):
    """Results with coefficients and a covariance matrix for them.

    A subclass sets `_beta` and provides `_cov`. Tests are normal unless it overrides `_df`.
    """

    _beta: np.ndarray

    @property
    def _cov(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def _names(self) -> list[str]:
        return self.model.exog_names

    @cached_property
    def _labels(self) -> pd.Index:
        """The names, converted once. Each table takes a view, which its user may rename."""
        return pd.Index(self._names, dtype=str)

    def _df(self, rows: np.ndarray) -> np.ndarray:
        """Return the degrees of freedom of each row, as a contrast by itself."""
        return np.full(len(rows), np.inf)

    def _joint_df(self, rows: np.ndarray) -> tuple[float, float]:
        """Return the denominator degrees of freedom of a joint test, and a factor for its F."""
        return float(self._df(rows[:1])[0]), 1.0

    def _t_test(self, rows: np.ndarray, null: np.ndarray, index: pd.Index) -> TTest:
        sd = np.sqrt(np.maximum(((rows @ self._cov) * rows).sum(axis=1), 0))
        return TTest(rows @ self._beta, sd, self._df(rows), null, index)

    def _f_test(self, rows: np.ndarray, null: np.ndarray) -> FTest:
        gap = rows @ self._beta - null
        cov = rows @ self._cov @ rows.T
        unit = np.sqrt(cov.diagonal())
        df, factor = self._joint_df(rows)
        if math.isnan(factor):  # the covariance is singular
            return FTest(math.nan, len(rows), math.nan)
        wald = (gap / unit) @ np.linalg.solve(cov / np.outer(unit, unit), gap / unit)
        return FTest(float(factor * wald / len(rows)), len(rows), float(df))

    @cached_property
    def _coefficients(self) -> TTest:
        p = len(self._beta)
        return self._t_test(np.eye(p), np.zeros(p), self._labels.view())

    @property
    def params(self) -> pd.Series:
        """The coefficients."""
        return pd.Series(self._beta, self._labels.view(), copy=True)

    @property
    def bse(self) -> pd.Series:
        """The coefficients' standard errors."""
        return pd.Series(np.sqrt(self._cov.diagonal()), self._labels.view())

    @property
    def tvalues(self) -> pd.Series:
        """The coefficients over their standard errors."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for each coefficient being zero."""
        return pd.Series(self._coefficients.pvalue, self._labels.view())

    def cov_params(self) -> pd.DataFrame:
        """Return the coefficients' covariance matrix."""
        return pd.DataFrame(self._cov, self._labels.view(), self._labels.view(), copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return confidence intervals for the coefficients.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The lower limits in column 0 and the upper in column 1, as in statsmodels.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> formula = "Reaction ~ Days + (Days | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> result.conf_int().round(1)
                       0      1
        Intercept  237.0  265.8
        Days         7.2   13.7
        """
        return pd.DataFrame(self._coefficients.conf_int(alpha), self._labels.view())

    def t_test(self, hypothesis: Any) -> TTest:
        """Test linear hypotheses about the coefficients, one by one.

        Parameters
        ----------
        hypothesis : str, list of str, matrix, or (matrix, values)
            For example ``"x1 = x2, 2 * x3 = 1"``, with names as in `params`.

        Returns
        -------
        TTest

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> formula = "Reaction ~ Days + (Days | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> result.t_test("Days = 8").summary_frame().round(2)
                  estimate    se    df    t  pvalue  lower  upper
        Days = 8     10.47  1.55  17.0  1.6    0.13   7.21  13.73
        """
        rows, null, labels = read_hypothesis(hypothesis, self._names)
        return self._t_test(rows, null, pd.Index(labels))

    def f_test(self, hypothesis: Any) -> FTest:
        """Test linear hypotheses about the coefficients jointly.

        Parameters
        ----------
        hypothesis : str, list of str, matrix, or (matrix, values)
            As in `t_test`. Hypotheses that follow from the others are ignored.

        Returns
        -------
        FTest

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("Orthodont")
        >>> formula = "distance ~ age * Sex + (1 | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> result.f_test("Sex[T.Male] = 0, age:Sex[T.Male] = 0")
        F = 7.797 on 2 and 59.7 df, p = 0.0010
        """
        unit = np.sqrt(self._cov.diagonal())
        rows, null, _ = read_hypothesis(hypothesis, self._names, joint_units=unit)
        return self._f_test(rows, null)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the coefficients as a plain table, as R's broom does.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The columns term, estimate, se, df, statistic, pvalue, lower and upper.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> formula = "Reaction ~ Days + (Days | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> result.tidy().round(2)
                term  estimate    se    df  statistic  pvalue   lower   upper
        0  Intercept    251.41  6.82  17.0      36.84     0.0  237.01  265.80
        1       Days     10.47  1.55  17.0       6.77     0.0    7.21   13.73
        """
        table = self._coefficients.summary_frame(alpha).rename(columns={"t": "statistic"})
        return table.reset_index(names="term")

    def _coefficient_table(self, title: str = "Coefficients", alpha: float = 0.05) -> SummaryTable:
        return self._coefficients.table(title, alpha)


class LikelihoodCriteria:
    """AIC and BIC for Results that have `llf`, `n_params` and `nobs`."""

    _glance: tuple[str, ...] = ("n_params", "llf", "aic", "bic")

    if TYPE_CHECKING:

        @property
        def llf(self) -> float: ...  # noqa: D102

        @property
        def n_params(self) -> int: ...  # noqa: D102

        @property
        def nobs(self) -> int: ...  # noqa: D102

    @property
    def aic(self) -> float:
        """Akaike's criterion, ``-2 llf + 2 n_params``."""
        return -2 * self.llf + 2 * self.n_params

    @property
    def bic(self) -> float:
        """Schwarz's criterion, ``-2 llf + log(nobs) n_params``."""
        return -2 * self.llf + math.log(self.nobs) * self.n_params

    def _likelihood_facts(self) -> dict[str, str]:
        values = {"Log-likelihood": self.llf, "AIC": self.aic, "BIC": self.bic}
        return {label: f"{value:.2f}" for label, value in values.items()}


def aliased_note(names: Sequence[str]) -> str:
    """Return the summary's note on columns that were dropped as collinear, if any."""
    return f"Dropped as collinear with earlier columns: {listing(names, 10)}." if names else ""


def compare(
    *results: Results, names: Sequence[str] | None = None, reml: bool | None = None
) -> pd.DataFrame:
    """Compare fits of one family to the same data.

    Mixed models get AIC, BIC and likelihood-ratio tests, each against the row above when it is
    nested in this one. REML fits whose fixed effects differ are refitted by ML first. `Heckman`
    fits get the same, and reject models their net profit value.
    `PenalizedGLM` and `FGMM` fits get AIC, BIC and RIC per observation, below a row for the null
    model.

    Parameters
    ----------
    *results : Results
        The fits.
    names : sequence of str, optional
        A label for each fit.
    reml : bool, optional
        For linear mixed models, the criterion to compare by; fits by the other one are refitted.
        By default REML if all are REML fits with the same fixed effects, and otherwise ML.

    Returns
    -------
    DataFrame
        One row for each fit.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy")
    >>> fits = [
    ...     hd.MixedModel.from_formula(f"Reaction ~ Days + ({terms} | Subject)", data).fit()
    ...     for terms in ("1", "Days")
    ... ]
    >>> hd.compare(*fits)["lr"].round(2).tolist()
    [nan, 42.84]
    """
    if not results or not all(isinstance(result, Results) for result in results):
        raise InputError("hd.compare takes fitted results, as in hd.compare(m0.fit(), m1.fit()).")
    labels = [f"model {i + 1}" for i in range(len(results))] if names is None else list(names)
    if len(labels) != len(results):
        raise InputError(f"names has {len(labels)} labels for {len(results)} fits.")
    builders: list[Any] = [result._compare for result in results]  # noqa: SLF001  (this file's own)
    if len({build.__func__ for build in builders}) > 1:
        kinds = sorted({type(result).__name__ for result in results})
        raise InputError(f"hd.compare takes fits of one family, not {listing(kinds)}.")
    if reml is not None:
        results = results[0]._by_criterion(results, labels, check_flag("reml", reml))  # noqa: SLF001
    return builders[0](results, labels)
