"""What the results of the penalised model and of FGMM share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.checks import check_choice, check_count, check_flag
from hdstat.core.errors import InputError
from hdstat.core.results import LikelihoodCriteria, Results
from hdstat.core.summary import Summary
from hdstat.regression import report
from hdstat.regression.exogeneity import STATISTICS, Evidence
from hdstat.regression.refit import PERFECT
from hdstat.regression.tuning import criteria, deviances, parameter_costs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from hdstat.regression.base import SparseModel


def response_scale(model: SparseModel, eta: np.ndarray, which: str) -> np.ndarray:
    """Turn a linear predictor into the mean, unless `which` is "linear"."""
    mean = check_choice("which", which, ("mean", "linear")) == "mean"
    return special.expit(eta) if mean and model.family == "binomial" else eta


def null_deviance(model: SparseModel) -> float:
    """Return the mean deviance of the intercept alone, or of zero if there is none."""
    y, binomial = model.endog, model.family == "binomial"
    level = np.average(y, weights=model.weights)
    eta = (special.logit(level) if binomial else level) * model._roles.centred
    return float(np.average(deviances(y, eta, binomial), weights=model.weights))


def model_criteria(model: SparseModel, deviance: Any, n_params: Any) -> dict[str, np.ndarray]:
    """Return the criteria per observation, under their public names."""
    n, p = len(model.endog), len(model._roles.usable)
    values = criteria(deviance, n_params, n, p, model.family == "binomial")
    return {f"{name}_per_obs": value for name, value in values.items()}


class SparseResults(LikelihoodCriteria, Results):
    """A fit that selected some columns.

    A subclass sets `_coef`, with an entry for every column, and `_support`, the selected ones.
    """

    model: SparseModel
    _coef: np.ndarray
    _support: np.ndarray
    _glance: tuple[str, ...] = ("n_params", "rsquared", "llf", "aic", "bic", "ric")

    @property
    def params(self) -> pd.Series:
        """The coefficients of all columns, on their own scale; zero for those not selected."""
        return pd.Series(self._coef, self.model._labels, copy=True)

    @property
    def selected(self) -> list[str]:
        """The columns in the model, forced ones included, without the intercept."""
        return self.model._named(self._support)

    @property
    def n_params(self) -> int:
        """The number of selected columns, plus one for an intercept."""
        return len(self._support) + self.model._roles.centred

    def _linear(self, X: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(self._coef)
        return X[:, used] @ self._coef[used]

    @cached_property
    def _eta(self) -> np.ndarray:
        return self._linear(self.model.exog)

    def predict(self, new: Any = None, which: str = "mean") -> pd.Series:
        """Predict the response.

        Parameters
        ----------
        new : DataFrame, or a matrix if the model was built from arrays, optional
            By default the fitted rows. A row with a missing value gets NaN.
        which : {"mean", "linear"}
            For two classes: the probability of the positive one, or its log odds.

        Returns
        -------
        Series
        """
        design = self.model.design
        if new is None:
            return pd.Series(response_scale(self.model, self._eta, which), design.index, copy=True)
        rows = design.encode(new)
        return rows.series(response_scale(self.model, self._linear(rows.X), which))

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted means."""
        return self.predict()

    @property
    def resid(self) -> pd.Series:
        """The response less its fitted mean."""
        return self.model.endog - self.predict()

    @cached_property
    def _deviance(self) -> float:
        model = self.model
        rows = deviances(model.endog, self._eta, model.family == "binomial")
        return max(float(np.average(rows, weights=model.weights)), PERFECT * null_deviance(model))

    @property
    def rsquared(self) -> float:
        """The share of the null model's sum of squares, or deviance, that the fit explains."""
        return 1 - self._deviance / null_deviance(self.model)

    @property
    def llf(self) -> float:
        """The normal or binomial log-likelihood at `params`, without any penalty."""
        n, weights = self.nobs, self.model.weights
        total = self._deviance * (n if weights is None else weights.sum())
        if self.model.family == "binomial":
            return -total / 2
        scaling = 0.0 if weights is None else np.log(weights).sum()
        return float(scaling - n * (math.log(2 * math.pi * total / n) + 1)) / 2

    @property
    def ric(self) -> float:
        """The risk inflation criterion, ``-2 llf + 2 log(p) n_params`` for p columns."""
        cost = parameter_costs(self.nobs, len(self.model._roles.usable))["ric"]
        return -2 * self.llf + cost * self.n_params

    @property
    def criteria(self) -> pd.Series:
        """AIC, BIC and RIC per observation: ``log(RSS / n) + cost * n_params / n``.

        For two classes the mean deviance stands in place of the logarithm.
        """
        return pd.Series(model_criteria(self.model, self._deviance, self.n_params), dtype=float)

    def test_exogeneity(
        self,
        *,
        n_boot: int = 999,
        split: bool = False,
        power: int = 2,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> ExogeneityTest:
        """Test that no column is correlated with the error, as the lasso and SCAD assume.

        A fit that has taken in endogenous columns hides them. So the error is estimated on the
        columns that FGMM's default search selects, whichever fit this is, and without weights
        or external instruments. The null distribution comes from flipping its signs at random,
        which allows for dependent columns and for unequal variances.

        Parameters
        ----------
        n_boot : int
            The number of sign flips. No p-value is below ``1 / (n_boot + 1)``.
        split : bool
            Whether to select on one half of the rows and test on the other, which is cautious.
        power : int
            The power of the "moment" statistic.
        seed, n_jobs : int

        Returns
        -------
        ExogeneityTest

        Raises
        ------
        InputError
            For two classes, for a perfect fit, and if no column is left to test.
        """
        split, power = check_flag("split", split), check_count("power", power, 1, 20)
        found = self.model._exogeneity(
            split, power, check_count("n_boot", n_boot, 19), seed, n_jobs
        )
        return ExogeneityTest(self.model, *found, split, power)

    def plot_residuals(self, ax: Axes | None = None) -> Axes:
        """Plot residuals against fitted values; for two classes, the calibration."""
        from hdstat.regression import plots

        return plots.residuals(self, ax)

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        model = results[0].model
        if not all(_same_response(model, result.model) for result in results):
            raise InputError(
                "hd.compare needs fits to the same response, rows and weights. Drop the rows with "
                "missing values first."
            )
        if list(names) == [f"model {i + 1}" for i in range(len(names))]:
            own = [result._label for result in results]
            names = own if len(set(own)) == len(own) else names
        size = int(model._roles.centred)
        rows = [
            {"n_params": size, "rsquared": 0.0} | model_criteria(model, null_deviance(model), size)
        ]
        rows += [{"n_params": r.n_params, "rsquared": r.rsquared, **r.criteria} for r in results]
        return pd.DataFrame(rows, ["no fit", *names])


def _same_response(first: SparseModel, second: SparseModel) -> bool:
    def rows(model: SparseModel) -> np.ndarray:
        weights = np.ones(len(model.endog)) if model.weights is None else model.weights
        return np.sort(model.endog + 1j * weights)

    return first.family == second.family and np.array_equal(rows(first), rows(second))


class ExogeneityTest:
    """Four tests that the columns outside a sparse model are uncorrelated with its error.

    Each is a function of the columns' t statistics. "ks" and "cvm" are the largest and the mean
    squared distance of their distribution from the normal, "moment" is their mean square, and
    "max" the largest in size. Read "moment" first.

    Attributes
    ----------
    statistics, pvalues : Series
        Indexed by "ks", "cvm", "moment" and "max".
    correlations : Series
        Each tested column's partial correlation with the residual.
    selected : list of str
        The columns on which the residual was computed.
    n_boot, power : int
    split : bool
    """

    def __init__(
        self, model: SparseModel, support: np.ndarray, evidence: Evidence, split: bool, power: int
    ) -> None:
        usable = model._roles.usable
        self.statistics = pd.Series(evidence.observed, STATISTICS)
        self.pvalues = pd.Series(evidence.pvalues, STATISTICS)
        self.correlations = pd.Series(
            evidence.correlations, model._labels[usable[evidence.columns]]
        )
        self.selected = model._named(np.sort(usable[support]))
        self.n_boot, self.split, self.power = len(evidence.null), split, power
        self._evidence = evidence

    def summary(self) -> Summary:
        """Return the four tests as a printable summary."""
        return report.exogeneity_summary(self)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the histogram of the correlations against its null distribution."""
        from hdstat.regression import plots

        return plots.correlation_histogram(self, ax)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
