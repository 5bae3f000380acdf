"""What the results of the penalised model and of FGMM share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_flag
from hdstat.core.errors import InputError
from hdstat.core.results import LikelihoodCriteria, Results, WaldResults
from hdstat.core.summary import Summary
from hdstat.regression import plots, report
from hdstat.regression.exogeneity import STATISTICS, ExogeneityEvidence, residual_evidence
from hdstat.regression.problem import SparseProblem
from hdstat.regression.record import SparseRecord
from hdstat.regression.refit import RegressionEstimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def predict_rows(
    problem: SparseProblem, linear: Callable[[np.ndarray], np.ndarray], new: Any, which: str
) -> tuple[np.ndarray, pd.Index]:
    """Apply a `linear` predictor to new rows or the fitted ones; return values and row labels."""
    mean = check_choice("which", which, ("mean", "linear")) == "mean"
    rows = None if new is None else problem.design.encode(new)
    eta = linear(problem.design.X if rows is None else rows.X)
    values = problem.family.mean(eta) if mean else eta
    return (
        (values, problem.design.index) if rows is None else (rows.spread(values), rows.table.index)
    )


class EstimateResults(WaldResults):
    """Wald inference on the columns of an unpenalised estimate."""

    def __init__(self, model: Any, record: Any, estimate: RegressionEstimate) -> None:
        super().__init__(model, record)
        self._estimate, self._beta = estimate, estimate.beta
        self._terms = record.problem.named(estimate.columns)

    @property
    def _cov(self) -> np.ndarray:
        return self._estimate.cov

    @property
    def _names(self) -> list[str]:
        return self._terms

    def _df(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), float(self._estimate.df))


class SparseResults(LikelihoodCriteria, Results):
    """A fit that selected some columns."""

    record: SparseRecord
    _glance: tuple[str, ...] = ("n_params", "rsquared", "llf", "aic", "bic", "ric")

    @property
    def params(self) -> pd.Series:
        """The coefficients of all columns, on their own scale; zero for those not selected."""
        return pd.Series(self.record.coef, self.record.problem.labels, copy=True)

    @property
    def selected(self) -> list[str]:
        """The columns in the model, forced ones included, without the intercept."""
        return self.record.problem.named(self.record.support)

    @property
    def n_params(self) -> int:
        """The number of selected columns, plus one for an intercept."""
        return self.record.n_params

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
        used = np.flatnonzero(coef := self.record.coef)
        return pd.Series(
            *predict_rows(self.record.problem, lambda X: X[:, used] @ coef[used], new, which)
        )

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted means."""
        return self.predict()

    @property
    def resid(self) -> pd.Series:
        """The response less its fitted mean."""
        return self.record.problem.design.y - self.predict()

    @property
    def rsquared(self) -> float:
        """The share of the null model's sum of squares, or deviance, that the fit explains."""
        return self.record.rsquared

    @property
    def llf(self) -> float:
        """The normal or binomial log-likelihood at `params`, without any penalty."""
        n, weights = self.nobs, self.record.problem.weights
        total = self.record.deviance * (n if weights is None else weights.sum())
        if not self.record.problem.linear:
            return -total / 2
        scaling = 0.0 if weights is None else np.log(weights).sum()
        return float(scaling - n * (math.log(2 * math.pi * total / n) + 1)) / 2

    @property
    def ric(self) -> float:
        """The risk inflation criterion, ``-2 llf + 2 log(p) n_params`` for p columns."""
        return -2 * self.llf + self.record.problem.costs["ric"] * self.n_params

    @property
    def criteria(self) -> pd.Series:
        """AIC, BIC and RIC per observation: ``log(RSS / n) + cost * n_params / n``.

        For two classes the mean deviance stands in place of the logarithm.
        """
        return pd.Series(
            self.record.problem.criteria(self.record.deviance, self.n_params), dtype=float
        )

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
        problem, n_boot = self.record.problem, check_count("n_boot", n_boot, 19)
        evidence = residual_evidence(problem, split, power, n_boot, seed, n_jobs)
        return ExogeneityTest(problem, evidence, split, power)

    def plot_residuals(self, ax: Axes | None = None) -> Axes:
        """Plot residuals against fitted values; for two classes, the calibration."""
        return plots.residuals(self.record, ax)

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        problem = results[0].record.problem
        if not all(_same_response(problem, result.record.problem) for result in results):
            raise InputError(
                "hd.compare needs fits to the same response, rows and weights. Drop the rows with "
                "missing values first."
            )
        if list(names) == [f"model {i + 1}" for i in range(len(names))]:
            own = [result.record.label for result in results]
            names = own if len(set(own)) == len(own) else names
        size = int(problem.roles.centred)
        rows = [{"n_params": size, "rsquared": 0.0} | problem.criteria(problem.null_deviance, size)]
        rows += [{"n_params": r.n_params, "rsquared": r.rsquared, **r.criteria} for r in results]
        return pd.DataFrame(rows, ["no fit", *names])


def _same_response(first: SparseProblem, second: SparseProblem) -> bool:
    def rows(problem: SparseProblem) -> np.ndarray:
        return np.sort(problem.design.y + 1j * (1 if problem.weights is None else problem.weights))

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
        self, problem: SparseProblem, evidence: ExogeneityEvidence, split: bool, power: int
    ) -> None:
        self.statistics = pd.Series(evidence.observed, STATISTICS)
        self.pvalues = pd.Series(evidence.pvalues, STATISTICS)
        self.correlations = pd.Series(evidence.correlations, problem.labels[evidence.columns])
        self.selected = problem.named(evidence.support)
        self.n_boot, self.split, self.power = len(evidence.null), split, power
        self._evidence = evidence

    def summary(self) -> Summary:
        """Return the four tests as a printable summary."""
        return report.exogeneity_summary(
            self._evidence, self.correlations, self.selected, self.split
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the histogram of the correlations against its null distribution."""
        return plots.correlation_histogram(self._evidence, ax)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
