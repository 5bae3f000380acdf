"""What the results of the penalised model and of FGMM share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count, check_flag
from hdstat.core.errors import InputError
from hdstat.core.results import LikelihoodCriteria, Results, WaldResults
from hdstat.core.summary import Summary
from hdstat.regression import plots, report
from hdstat.regression.exogeneity import STATISTICS, ExogeneityEvidence, residual_evidence
from hdstat.regression.prediction import predict_rows
from hdstat.regression.problem import SparseProblem
from hdstat.regression.record import SparseRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ProblemResults(Results):
    """Results whose record holds a `SparseProblem`."""

    record: Any

    @property
    def nobs(self) -> int:
        """The number of rows used, which leaves out those of zero weight."""
        return len(self.record.problem.y)


class EstimateResults(ProblemResults, WaldResults):
    """Wald inference on the columns of the record's `estimate`."""

    record: Any

    @property
    def _beta(self) -> np.ndarray:  # type: ignore[override]
        return self.record.estimate.beta

    @property
    def _cov(self) -> np.ndarray:
        return self.record.estimate.cov

    @property
    def _names(self) -> list[str]:
        return self.record.problem.named(self.record.estimate.columns)

    def _df(self, rows: np.ndarray) -> np.ndarray:
        return np.full(len(rows), float(self.record.estimate.df))


class SparseResults(LikelihoodCriteria, ProblemResults):
    """A fit that selected some columns."""

    record: SparseRecord
    _glance: tuple[str, ...] = ("n_params", "rsquared", "llf", "aic", "bic", "ric")

    def _labelled(self, values: np.ndarray, index: pd.Index) -> Any:
        if values.ndim == 1:
            return pd.Series(values, index, copy=True)
        return pd.DataFrame(values, index, self.record.problem.design.classes, copy=True)

    @property
    def params(self) -> Any:
        """The coefficients of all columns, on their own scale; zero for those not selected.

        They are a Series, or for a multinomial response a DataFrame with a column for each class.
        """
        return self._labelled(self.record.coef, self.record.problem.labels)

    def _spread(self, values: np.ndarray) -> Any:
        """Lay out a value for each test as `params` are, with NaN where there is no test."""
        tests, full = self.record.inference, np.full(self.record.coef.shape, np.nan)
        full.reshape(len(full), -1)[tests.columns, tests.classes] = values
        return self._labelled(full, self.record.problem.labels)

    @property
    def bse(self) -> Any:
        """The standard errors of the estimates that are tested; NaN for a column not selected."""
        return self._spread(self.record.inference.se)

    @property
    def tvalues(self) -> Any:
        """The estimates that are tested, over their standard errors."""
        return self._spread(self.record.inference.statistic)

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values, adjusted for the search among all candidate columns.

        A forced term needs no adjustment, and gets none. A column that is not selected has NaN.
        For a multinomial response each class is compared with the first.
        """
        return self._spread(self.record.inference.pvalues())

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return intervals that cover all selected columns' coefficients at once.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals. That of a forced term holds for that term alone.

        Returns
        -------
        DataFrame
            The lower limits in column 0 and the upper in column 1, and NaN for a column that is
            not selected. For a multinomial response the rows are pairs of a column and a class.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
        >>> result = hd.PenalizedGLM.from_formula("y ~ .", data).fit(0.2)
        >>> result.conf_int().loc["x1"].round(1).tolist()
        [4.6, 5.4]
        """
        limits = [self._spread(side) for side in self.record.inference.limits(alpha).T]
        if self.record.problem.several:
            limits = [side.stack(future_stack=True) for side in limits]
        return pd.DataFrame(dict(enumerate(limits)))

    def tidy(self, alpha: float = 0.05, adjust: str | None = None) -> pd.DataFrame:
        """Return the intercept and the selected terms, with tests that allow for the selection.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals, as in `conf_int`.
        adjust : {"holm", "bonferroni", "bh"}, optional
            By default as in `pvalues`. "bh" controls the false discovery rate.

        Returns
        -------
        DataFrame
            The columns term, estimate, se, df, statistic, pvalue, lower and upper. Where the
            estimate is shrunken, the others describe the further column debiased.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
        >>> result = hd.PenalizedGLM.from_formula("y ~ .", data).fit(0.2)
        >>> result.tidy().query("pvalue < 0.05")["term"].tolist()
        ['x1', 'x2', 'x3', 'x4', 'x5']
        """
        return report.term_table(self.record, alpha, adjust).reset_index()

    @property
    def selected(self) -> list[str]:
        """The columns in the model, forced ones included, without the intercept."""
        return self.record.problem.named(self.record.support)

    @property
    def n_params(self) -> int:
        """The number of selected columns, plus one for an intercept."""
        return self.record.n_params

    def predict(self, new: Any = None, which: str = "mean", *, offset: Any = None) -> Any:
        """Predict the response.

        Parameters
        ----------
        new : DataFrame, or a matrix if the model was built from arrays, optional
            By default the fitted rows. A row with a missing value gets NaN.
        which : {"mean", "linear"}
            The mean, which for two classes is the probability of the positive one, or the
            linear predictor.
        offset : vector, optional
            That of the new rows, if the model was built from arrays with one.

        Returns
        -------
        Series, or for a multinomial response a DataFrame with a column for each class

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
        >>> result = hd.PenalizedGLM.from_formula("y ~ .", data).fit(0.2)
        >>> result.predict(data[:2]).round(1).tolist()
        [-2.1, 3.4]
        """
        used, problem = self.record.used, self.record.problem
        coef = self.record.coef[used]
        rows = predict_rows(
            self.model.design, problem, lambda X: X[:, used] @ coef, new, which, offset
        )
        return self._labelled(*rows)

    @property
    def fittedvalues(self) -> Any:
        """The fitted means."""
        return self.predict()

    @property
    def resid(self) -> Any:
        """The response less its fitted mean."""
        design = self.model.design
        if self.record.problem.several:
            return np.eye(len(design.classes))[design.y.astype(int)] - self.predict()
        trials = 1 if design.trials is None else np.where(design.trials > 0, design.trials, np.nan)
        return design.y / trials - self.predict()

    @property
    def rsquared(self) -> float:
        """The share of the null model's sum of squares, or deviance, that the fit explains."""
        return self.record.rsquared

    @property
    def llf(self) -> float:
        """The log-likelihood at `params`, without any penalty."""
        return self.record.problem.log_likelihood(self.record.deviance)

    @property
    def ric(self) -> float:
        """The risk inflation criterion, ``-2 llf + 2 log(p) n_params`` for p columns."""
        return -2 * self.llf + self.record.problem.costs["ric"] * self.n_params

    @property
    def criteria(self) -> pd.Series:
        """AIC, BIC and RIC per observation: ``log(RSS / n) + cost * n_params / n``.

        In the other families the mean deviance stands in place of the logarithm.
        """
        return pd.Series(
            self.record.problem.criteria(self.record.deviance, self.n_params), dtype=float
        )

    def test_exogeneity(
        self,
        *,
        n_boot: int = 999,
        split: bool = False,
        spare: int = 6,
        power: int = 2,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> ExogeneityTest:
        """Test that no column is correlated with the error, as the lasso and SCAD assume.

        Selecting endogenous columns hides their correlation. So the error is estimated on the
        columns that FGMM's default search selects, whichever fit this is, and without weights
        or external instruments. The null distribution comes from flipping its signs at random,
        which allows for dependent columns and for unequal variances.

        Parameters
        ----------
        n_boot : int
            The number of sign flips. No p-value is below ``1 / (n_boot + 1)``.
        split : bool
            Whether to reject only if a second test does too, which selects on one half of the
            rows and tests on the other. This is more cautious.
        spare : int
            The most terms that are added to the search's, in case it missed some. Each statistic
            reports its largest p-value over these models. 0 tests the search's model alone.
        power : int
            The power of the "moment" statistic.
        seed, n_jobs : int

        Returns
        -------
        ExogeneityTest

        Raises
        ------
        InputError
            Unless the family is Gaussian, for a perfect fit, and if no column is left to test.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_endogenous()
        >>> test = hd.PenalizedGLM.from_formula("y ~ .", data).fit(0.2).test_exogeneity()
        >>> float(test.pvalues["moment"])
        0.001
        """
        spare, power = check_count("spare", spare, 0), check_count("power", power, 1, 20)
        problem, n_boot = self.record.problem, check_count("n_boot", n_boot, 19)
        steps = residual_evidence(
            problem, check_flag("split", split), spare, power, n_boot, seed, n_jobs
        )
        return ExogeneityTest(problem, steps, power)

    def plot_residuals(self, ax: Axes | None = None) -> Axes:
        """Plot residuals against fitted values; for classes, the calibration."""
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
        size = problem.roles.centred * max(problem.y[0].size - 1, 1)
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
    squared distance of their sizes' distribution from the half-normal, "moment" is their mean
    square, and "max" the largest in size. Read "moment" first.

    Attributes
    ----------
    statistics, pvalues : Series
        Indexed by "ks", "cvm", "moment" and "max".
    correlations : Series
        Each tested column's partial correlation with the residual.
    selected : list of str
        The columns on which that residual was computed: of the models tried, the one with the
        largest p-value for "moment".
    n_boot, power : int

    Examples
    --------
    >>> import hdstat as hd
    >>> result = hd.PenalizedGLM.from_formula("y ~ .", hd.datasets.simulate_endogenous()).fit(0.1)
    >>> float(result.test_exogeneity(n_boot=99).pvalues["moment"])
    0.01
    """

    def __init__(
        self, problem: SparseProblem, steps: Sequence[ExogeneityEvidence | None], power: int
    ) -> None:
        tested = [step for step in steps if step is not None]
        pvalues = np.array([step.pvalues for step in tested])
        chosen = [tested[k] for k in pvalues.argmax(axis=0)]
        evidence = chosen[STATISTICS.index("moment")]
        self._exhausted = len(tested) < len(steps)
        self.statistics = pd.Series([step.observed[i] for i, step in enumerate(chosen)], STATISTICS)
        self.pvalues = pd.Series(np.maximum(pvalues.max(axis=0), self._exhausted), STATISTICS)
        self.correlations = pd.Series(evidence.correlations, problem.labels[evidence.columns])
        self.selected = problem.named(evidence.support)
        self.n_boot, self.power = len(evidence.null), power
        self._critical = [np.quantile(step.null[:, i], 0.95) for i, step in enumerate(chosen)]
        self._evidence, self._n_models = evidence, len(steps)
        self._failed = problem.named(evidence.failed)

    def summary(self) -> Summary:
        """Return the four tests as a printable summary."""
        values = {"statistic": self.statistics, "5% critical value": self._critical}
        frame = pd.DataFrame(values | {"p-value": self.pvalues})
        facts = {"Columns tested": len(self.correlations), "Models tried": self._n_models}
        facts["Sign flips"] = self.n_boot
        return report.exogeneity_summary(
            frame, facts, self.correlations, self.selected, self._failed, self._exhausted
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the histogram of the correlations against its null distribution."""
        return plots.correlation_histogram(self._evidence, self.pvalues["moment"], ax)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
