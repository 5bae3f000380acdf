"""The results of a Heckman model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.checks import check_choice
from hdstat.core.data.leaks import leak_note
from hdstat.core.errors import InputError
from hdstat.core.hypotheses import t_quantile
from hdstat.core.linalg import independent_columns, triangle
from hdstat.core.results import FitRecord, LikelihoodCriteria, WaldResults, aliased_note
from hdstat.core.summary import Summary, SummaryTable, format_pvalue
from hdstat.selection import estimation as numerics
from hdstat.solvers import newton
from hdstat.solvers.families import FAMILIES, mills_ratio

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from hdstat.selection.model import Heckman


class SelectionResults(WaldResults):
    """The selection equation of a Heckman fit, with the usual names such as `params` and `bse`."""

    def __init__(self, whole: HeckmanResults) -> None:
        super().__init__(whole.model, whole.record)
        self._whole, self._beta = whole, whole._theta[: len(self._names)]

    @property
    def _names(self) -> list[str]:
        return self.model.selection_names

    @property
    def _cov(self) -> np.ndarray:
        return self._whole._joint_cov[: len(self._beta), : len(self._beta)]

    @property
    def nobs(self) -> int:
        """The number of rows used, selected or not."""
        return self._whole.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows that were dropped for a missing value."""
        return self._whole.n_dropped

    def _index(self, new: Any) -> pd.Series:
        design, beta = self.model.selection_design, _padded(self._beta, self.model._kept_selection)
        if new is None:
            return pd.Series(design.X @ beta, design.index)
        rows = design.encode(new)
        return rows.series(rows.X @ beta)

    def predict(self, new: Any = None) -> pd.Series:
        """Return the probability of selection, for `new` data or else for the fitted rows."""
        return special.ndtr(self._index(new))

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the whole fit's summary."""
        return self._whole.summary(alpha)


class HeckmanResults(WaldResults, LikelihoodCriteria):
    """A fitted Heckman model. `params`, `bse` and the tests describe the outcome equation.

    Attributes
    ----------
    method : {"ml", "two-step"}
    cov_type : {"hessian", "opg", "robust"}
    selection : SelectionResults
        The selection equation.
    sigma, rho : float
        The outcome error's standard deviation (1 in the probit family), and its correlation with
        the selection error.
    """

    model: Heckman

    def __init__(
        self,
        model: Heckman,
        record: FitRecord,
        found: np.ndarray | numerics.TwoStep,
        cov_type: str,
        probit_loss: float,
    ) -> None:
        super().__init__(model, record)
        self._found, self.cov_type, self._probit_loss = found, cov_type, probit_loss
        if isinstance(found, numerics.TwoStep):
            self.method, self._theta = "two-step", found.theta
            self.sigma, self.rho = found.sigma, float(found.rho)
        else:
            self.method, self._theta, self.rho = "ml", found, math.tanh(found[-1])
            self.sigma = math.exp(found[-2]) if model.family == "gaussian" else 1.0
        q, p = model._data.W.shape[1], model._data.X.shape[1]
        self._span = slice(q, q + p)
        self._beta = self._theta[self._span]
        self._glance = ("n_selected", "sigma", "rho")
        if self.method == "ml":
            self._glance += LikelihoodCriteria._glance

    @cached_property
    def selection(self) -> SelectionResults:
        """The selection equation."""
        return SelectionResults(self)

    @cached_property
    def _joint_cov(self) -> np.ndarray:
        data, family = self.model._data, self.model.family
        if isinstance(self._found, numerics.TwoStep):
            return numerics.two_step_cov(data, self._found)
        if self.cov_type == "opg":
            return newton.invert(numerics.score_products(data, family, self._theta))[0]
        hessian: Any = numerics.likelihood(data, family, self._theta).hessian
        inverse = newton.invert(hessian)[0]
        if self.cov_type == "robust":
            return inverse @ numerics.score_products(data, family, self._theta) @ inverse
        return inverse

    @property
    def _cov(self) -> np.ndarray:
        return self._joint_cov[self._span, self._span]

    @property
    def nobs(self) -> int:
        """The number of rows used, selected or not."""
        return len(self.model.selection_design.X)

    @property
    def n_selected(self) -> int:
        """The number of rows whose outcome is seen."""
        return len(self.model.design.X)

    @property
    def n_dropped(self) -> int:
        """The number of rows that were dropped for a missing value."""
        return self.model.selection_design.n_dropped

    @property
    def llf(self) -> float:
        """The joint log-likelihood. The two-step method has none."""
        if self.method != "ml":
            raise AttributeError("The two-step method has no likelihood. Use fit(method='ml').")
        return -self.record.objective

    @property
    def n_params(self) -> int:
        """The number of estimated parameters."""
        return len(self._theta)

    def error_params(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return sigma and rho, and for the two-step method the inverse Mills ratio's coefficient.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals, formed for log sigma and atanh rho.

        Returns
        -------
        DataFrame
            The columns estimate, se, lower and upper. Two steps give sigma and rho no errors.
        """
        own = self._theta[self._span.stop :]
        se = np.sqrt(self._joint_cov.diagonal()[self._span.stop :])
        ends = own[:, None] + np.outer(se, [-1, 1]) * t_quantile(alpha, np.inf)
        rows: dict[str, Sequence[float]] = {}
        if self.method == "two-step":
            rows["inverse Mills ratio"] = [own[0], se[0], *ends[0]]
            rows |= {"sigma": [self.sigma, *[np.nan] * 3], "rho": [self.rho, *[np.nan] * 3]}
        else:
            if self.model.family == "gaussian":
                rows["sigma"] = [self.sigma, self.sigma * se[0], *np.exp(ends[0])]
            rows["rho"] = [self.rho, (1 - self.rho**2) * se[-1], *np.tanh(ends[-1])]
        return pd.DataFrame(rows, ["estimate", "se", "lower", "upper"]).T

    @cached_property
    def selection_pvalue(self) -> float:
        """The p-value for rho being 0: a likelihood ratio's, or Wald's if two-step or robust."""
        if self.method == "two-step" or self.cov_type == "robust":
            return float(special.chdtrc(1, self._theta[-1] ** 2 / self._joint_cov[-1, -1]))
        data, family = self.model._data, self.model.family
        own = newton.fit_glm(data.X, data.y, FAMILIES[family])
        loss, n = own.value, len(data.y)
        if family == "gaussian":
            loss = n * (1 + math.log(2 * math.pi * np.mean((data.y - data.X @ own.beta) ** 2))) / 2
        ratio = 2 * (self.llf + loss + self._probit_loss)
        return float(special.chdtrc(1, max(ratio, 0)))

    def _expected(self, m: np.ndarray, s: np.ndarray, sign: int) -> np.ndarray:
        """Return the mean outcome of selected rows (`sign` 1) or of the others (-1)."""
        if self.model.family == "gaussian":
            return m + sign * self.rho * self.sigma * mills_ratio(sign * s)
        joint = numerics.log_bivariate_normal(sign * s, m, np.full(len(m), sign * self.rho))
        return np.exp(joint - special.log_ndtr(sign * s))

    def predict(self, new: Any = None, given: str = "all", *, new_select: Any = None) -> pd.Series:
        """Predict the outcome's mean, or in the probit family its probability.

        Parameters
        ----------
        new : DataFrame, optional
            By default the selected rows of the fit.
        given : {"all", "selected", "unselected"}
            For anyone with these features, or knowing the result of selection.
        new_select : matrix, optional
            The new selection columns, for a model that was built from arrays.

        Returns
        -------
        Series
        """
        sign = {"all": 0, "selected": 1, "unselected": -1}
        check_choice("given", given, sign)
        design, beta = self.model.design, _padded(self._beta, self.model._kept)
        if new is None:
            m = pd.Series(design.X @ beta, design.index)
        else:
            rows = design.encode(new)
            m = rows.series(rows.X @ beta)
        if given == "all":
            return m if self.model.family == "gaussian" else special.ndtr(m)
        if new is None:
            s = self.model._data.W @ self.selection._beta
        elif new_select is None and design.formula is None:
            raise InputError(f"given={given!r} needs the selection columns too: pass new_select=.")
        else:
            s = self.selection._index(new if new_select is None else new_select).to_numpy()
            if len(s) != len(m):
                raise InputError(f"new_select has {len(s):,} rows, but new has {len(m):,}.")
        return pd.Series(self._expected(m.to_numpy(), s, sign[given]), m.index)

    @cached_property
    def fittedvalues(self) -> pd.Series:
        """The selected rows' mean outcomes, given that they were selected."""
        return self.predict(given="selected")

    @property
    def resid(self) -> pd.Series:
        """The selected rows' outcomes less `fittedvalues`."""
        return self.model.endog - self.fittedvalues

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
        model, chosen = self.model, self.model.selection_design
        facts: dict[str, Any] = {"Selection": chosen.formula} if chosen.formula else {}
        facts |= {"Selected class": str(chosen.classes[1]), "Selected rows": self.n_selected}
        if self.method == "ml":
            facts |= self._likelihood_facts() | {"Covariance": self.cov_type}
        facts["p-value for rho = 0"] = format_pvalue(self.selection_pvalue)
        names = {"se": "std err", "lower": f"[{alpha / 2:g}", "upper": f"{1 - alpha / 2:g}]"}
        tables = [
            self._coefficient_table("Outcome equation", alpha),
            self.selection._coefficient_table("Selection equation", alpha),
            SummaryTable("Errors", self.error_params(alpha).rename(columns=names)),
        ]
        notes = [aliased_note(model.aliased), leak_note(model._leaks)]
        if not model._excluded:
            notes.append("No selection variable is excluded: only normality identifies rho.")
        if abs(self.rho) > 1:
            notes.append("The two-step rho lies outside -1 to 1: the model may not suit the data.")
        kind = "Heckman selection model" if model.family == "gaussian" else "Probit with selection"
        how = "maximum likelihood" if self.method == "ml" else "two steps"
        return self._summary(f"{kind}, fitted by {how}", facts, tables, notes)

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        first = results[0].model
        for result in results:
            same = all(
                np.array_equal(getattr(result.model, part).y, getattr(first, part).y)
                for part in ("design", "selection_design")
            )
            if result.method != "ml" or result.model.family != first.family or not same:
                raise InputError(
                    "hd.compare takes Heckman fits by ML to the same rows and outcome."
                )
        table = pd.concat([r.glance()[["n_params", "llf", "aic", "bic", "rho"]] for r in results])
        tests = [(np.nan,) * 3, *map(_likelihood_ratio, results, results[1:])]
        table[["lr", "df", "pvalue"]] = np.array(tests)
        return table.set_axis(pd.Index(names, name="model"))

    def plot_selection(self, ax: Axes | None = None) -> Axes:
        """Draw the fitted probability of selection, for selected rows and for the others."""
        from hdstat.selection import plots

        return plots.overlap(self, ax)

    def plot_diagnostics(self) -> Figure:
        """Draw the overlap of the two groups, both equations' fit, and the selection effect."""
        from hdstat.selection import plots

        return plots.heckman_diagnostics(self)


def _likelihood_ratio(*pair: HeckmanResults) -> tuple[float, float, float]:
    """Test the smaller fit against the larger, if both its equations are nested in the larger's."""
    small, large = sorted(pair, key=lambda result: result.n_params)
    inner, outer = small.model._data, large.model._data
    nested = all(
        independent_columns(triangle(np.hstack(both))).sum() == both[0].shape[1]
        for both in ((outer.X, inner.X), (outer.columns, inner.columns))
    )
    df, ratio = large.n_params - small.n_params, 2 * (large.llf - small.llf)
    if not (nested and df and ratio > -1e-6):
        return (np.nan,) * 3
    return max(ratio, 0), df, special.chdtrc(df, max(ratio, 0))


def _padded(beta: np.ndarray, kept: np.ndarray) -> np.ndarray:
    full = np.zeros(len(kept))
    full[kept] = beta
    return full
