"""The results of a linear mixed model."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from hdstat.core import plotting
from hdstat.core.checks import check_choice, check_count, check_flag, check_memory
from hdstat.core.errors import InputError
from hdstat.core.hypotheses import t_quantile
from hdstat.core.resampling import generator
from hdstat.core.results import LikelihoodCriteria, WaldResults
from hdstat.core.summary import Summary
from hdstat.mixed import plots, report
from hdstat.mixed.bootstrap import Bootstrap, bootstrap
from hdstat.mixed.comparison import likelihood_ratios
from hdstat.mixed.inference import marginal, prediction
from hdstat.mixed.inference.anova import type3_hypotheses
from hdstat.mixed.inference.components import (
    component_table,
    correlation_parameters,
    series_covariance,
)
from hdstat.mixed.inference.grid import Grid
from hdstat.mixed.record import MixedRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class MixedResults(LikelihoodCriteria, WaldResults):
    """A fitted `MixedModel`. Each statistic is computed when it is first asked for.

    Attributes
    ----------
    reml : bool
    df_method : {"satterthwaite", "kenward-roger"}
    """

    record: MixedRecord
    _glance = (
        "n_params",
        "llf",
        "aic",
        "bic",
        "reml",
        "scale",
        "icc",
        "rsquared_marginal",
        "rsquared_conditional",
    )

    def __init__(self, model: Any, record: MixedRecord) -> None:
        super().__init__(model, record)
        self._estimate, self._layout = record.estimate, record.layout
        self._beta, self.reml, self.df_method = record.estimate.beta, record.reml, record.df_method

    @property
    def llf(self) -> float:
        """The log-likelihood; the restricted one under REML, as R reports it."""
        return self._estimate.llf

    @property
    def n_params(self) -> int:
        """The number of coefficients and covariance parameters, as lme4 counts for AIC and BIC."""
        return self.record.n_params

    # Tests of the fixed effects

    @cached_property
    def _cov(self) -> np.ndarray:
        basis = self._estimate.basis
        return self._estimate.sigma2 * basis @ self.record.inflation @ basis.T

    def _df(self, rows: np.ndarray) -> np.ndarray:
        return self.record.tests.df(rows @ self._estimate.basis)

    def _joint_df(self, rows: np.ndarray) -> tuple[float, float]:
        return self.record.tests.joint(rows @ self._estimate.basis)

    @property
    def df(self) -> pd.Series:
        """The denominator degrees of freedom of each coefficient."""
        return pd.Series(self._coefficients.df_denom, self._names, copy=True)

    def anova(self) -> pd.DataFrame:
        """Test each fixed term, given all the others (type III).

        Levels of factors are weighted equally and covariates stand at zero, whatever the coding.

        Returns
        -------
        DataFrame
            The columns F, df_num, df_denom and pvalue, by term. Where cells are empty, only the
            part of a hypothesis that the data can test is tested.
        """
        rows, layout = {}, self._layout
        # Satterthwaite's df for several rows depend on their basis; docs/mixed-method.md.
        basis = "treatment" if layout.plain else "sum"
        for term, L in type3_hypotheses(layout.design, layout.kept, basis).items():
            test = self._f_test(L, np.zeros(len(L))) if len(L) else None
            rows[term] = (
                (test.fvalue, len(L), test.df_denom, test.pvalue)
                if test
                else (np.nan, 0, np.nan, np.nan)
            )
        return pd.DataFrame(list(rows.values()), list(rows), ["F", "df_num", "df_denom", "pvalue"])

    def emmeans(
        self,
        spec: str | Sequence[str],
        *,
        pairwise: bool = False,
        reference: Any = None,
        slope: str | None = None,
        weights: str = "equal",
        adjust: str | None = None,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Estimate marginal means, or slopes, or their differences, as R's emmeans does.

        Parameters
        ----------
        spec : str or list of str
            The columns to give means for: ``"arm"``, ``"arm * sex"``, or ``"arm | visit"`` to
            compare arms within each visit. Other factors are averaged over. Missing values that a
            term fills in count as one more level of a factor, labelled NaN.
        pairwise : bool
            Whether to return the differences between the means.
        reference : label, optional
            A level, such as the control, to subtract from each of the others.
        slope : str, optional
            A covariate whose slope takes the place of the mean, as in R's ``emtrends``.
        weights : {"equal", "proportional"}
            Whether the levels that are averaged over count equally, or by their numbers of rows.
        adjust : {"tukey", "sidak", "bonferroni", "none"}, optional
            How the differences' p-values and intervals allow for their number. By default
            Tukey's method for all pairs, and Šidák's with a `reference`.
        at : mapping, optional
            Values for some predictors. By default a covariate stands at its mean, unless it
            has only two values, which then count as levels.
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The columns estimate, se, df, lower and upper, and for differences and slopes t and
            pvalue. They are NaN where an empty cell leaves a mean undetermined.
        """
        counted = check_choice("weights", weights, ("equal", "proportional")) == "proportional"
        kept, pairwise = self._layout.kept, check_flag("pairwise", pairwise)
        grid = Grid(self._layout.design, at or {}, counted, not kept.all())
        request = marginal.Request(spec, pairwise, reference, slope, adjust, alpha)
        return marginal.marginal_means(grid, kept, self._t_test, request)

    # Covariance parameters

    @cached_property
    def variance_components(self) -> pd.DataFrame:
        """The variances and correlations, with 95% intervals; see `variance_intervals`."""
        return self.variance_intervals()

    def variance_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the covariance parameters, with Wald intervals on the log or logit scale.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The columns estimate, se, lower, upper and sd (a variance's root), by group and
            parameter. An estimate on a boundary has NaN for its error and interval.
        """
        return component_table(self._estimate, self.record.curvature, alpha)

    @property
    def cov_re(self) -> dict[str, pd.DataFrame]:
        """The random effects' covariance matrix, for each grouping."""
        fit, found = self._estimate, {}
        matrices = fit.covariances(fit.theta, fit.sigma2)
        for name, (chosen, names) in self._layout.by_grouping().items():
            found[name] = pd.DataFrame(block_diag(*(matrices[t] for t in chosen)), names, names)
        return found

    @property
    def residual_variances(self) -> pd.Series:
        """The residual variance of each stratum, at weight 1."""
        fit, strata = self._estimate, self._layout.strata
        return pd.Series(
            fit.variances(fit.theta, fit.sigma2), strata.labels if strata else ["Residual"]
        )

    @property
    def scale(self) -> float:
        """The residual variance; of the first stratum, if there are several."""
        return float(self.residual_variances.iloc[0])

    @property
    def correlation_params(self) -> pd.Series:
        """The parameters of the residual correlation."""
        found = correlation_parameters(self._estimate, self._estimate.theta)
        return pd.Series([p.value for p in found], [p.name for p in found], dtype=float)

    def residual_covariance(self, series: Any = None) -> pd.DataFrame:
        """Return the fitted covariance of the residuals in one series, at weight 1.

        Parameters
        ----------
        series : label, optional
            By default, the first of the longest.

        Returns
        -------
        DataFrame
            Labelled by time. It leaves out the random effects.
        """
        return series_covariance(self._estimate, series)

    @property
    def icc(self) -> float:
        """The random effects' share of the variance that the fixed effects leave."""
        return float(self.record.variance_shares[1] / self.record.variance_shares[1:].sum())

    @property
    def rsquared_marginal(self) -> float:
        """The fixed effects' share of the variance (Nakagawa and Schielzeth's R²)."""
        return float(self.record.variance_shares[0])

    @property
    def rsquared_conditional(self) -> float:
        """The share of the fixed and the random effects together."""
        return float(self.record.variance_shares[:2].sum())

    # Predictions

    @cached_property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """The predicted effects (BLUPs): for each grouping, a row for each of its levels."""
        terms, effects = self._layout.terms, self.record.predictor.effects
        return {
            name: pd.DataFrame(
                np.hstack([effects[t] @ terms[t].basis.T for t in chosen]) + 0.0,
                terms[chosen[0]].grouping.labels,
                names,
            )
            for name, (chosen, names) in self._layout.by_grouping().items()
        }

    @property
    def group_params(self) -> dict[str, pd.DataFrame]:
        """Each level's own coefficients, `params` plus its `random_effects`, as lme4's coef."""
        found = {}
        for name, effects in self.random_effects.items():
            columns = self.params.index.union(effects.columns, sort=False)
            fixed = self.params.reindex(columns, fill_value=0.0)
            found[name] = effects.reindex(columns=columns, fill_value=0.0) + fixed
        return found

    @cached_property
    def random_effects_cov(self) -> dict[str, pd.DataFrame]:
        """The effects' conditional covariances, as lme4's condVar: ``[group].loc[level]``."""
        found = {}
        for name, (chosen, names) in self._layout.by_grouping().items():
            index = pd.MultiIndex.from_product(
                [self._layout.terms[chosen[0]].grouping.labels, names]
            )
            matrices = self.record.predictor.conditional_covariances(chosen)
            found[name] = pd.DataFrame(matrices.reshape(len(index), -1), index, names)
        return found

    @property
    def resid(self) -> pd.Series:
        """The response less `fittedvalues`."""
        return pd.Series(self.record.predictor.resid, self._layout.design.index, copy=True)

    @property
    def resid_normalized(self) -> pd.Series:
        """`resid` with the fitted variances and correlation removed, as nlme's "normalized"."""
        return pd.Series(self.record.predictor.normalized, self._layout.design.index, copy=True)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fixed part plus the predicted random effects."""
        return pd.Series(
            self._layout.design.y - self.record.predictor.resid, self._layout.design.index
        )

    def predict(
        self,
        new: Any = None,
        *,
        random_effects: bool = True,
        interval: str | None = None,
        alpha: float = 0.05,
        groups: Any = None,
        exog_re: Any = None,
        variance_by: Any = None,
        weights: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """Predict the response. The residuals' correlation with fitted rows is not used.

        Parameters
        ----------
        new : DataFrame, optional
            By default the fitted rows; a matrix for a model that was built from arrays.
        random_effects : bool
            Whether to add the predicted effects. A group that was not seen has none.
        interval : {None, "confidence", "prediction"}
            An interval for the predicted mean, or for one more observation. The second adds the
            residual variance, and that of any random effects which were not added.
        alpha : float
            0.05 gives 95% intervals.
        groups, exog_re, variance_by, weights : optional
            For the new rows, what the model was given as vectors rather than as columns.

        Returns
        -------
        Series or DataFrame
            With an `interval`, the columns prediction, se, lower and upper. Rows with a missing
            value are NaN.
        """
        check_flag("random_effects", random_effects)
        noisy = (
            check_choice("interval", interval, (None, "confidence", "prediction")) == "prediction"
        )
        vectors = {
            "groups": groups,
            "exog_re": exog_re,
            "variance_by": variance_by,
            "weights": weights,
        }
        if new is not None:
            targets, rows = prediction.new_targets(
                self._layout, new, random_effects, noisy, vectors
            )
        elif any(vector is not None for vector in vectors.values()):
            raise InputError(
                "groups, exog_re, variance_by and weights describe new rows: pass those too."
            )
        else:
            targets, rows = prediction.own_targets(self._layout, random_effects), None
        mean = self.record.predictor.mean(targets)
        if interval is None:
            return rows.series(mean) if rows else pd.Series(mean, self._layout.design.index)
        loads, seen, unseen = self.record.predictor.error(targets)
        inflated = loads @ self.record.inflation if self.df_method == "kenward-roger" else loads
        variance = self._estimate.sigma2 * (np.einsum("ij,ij->i", inflated, loads) + seen)
        if noisy:
            variance += self._estimate.sigma2 * unseen + prediction.residual_variance(
                self._estimate, rows
            )
        se = np.sqrt(variance)
        half = t_quantile(alpha, self._df(targets.X)) * se
        table = np.column_stack([mean, se, mean - half, mean + half])
        index = rows.table.index if rows else self._layout.design.index
        return pd.DataFrame(
            rows.spread(table) if rows else table, index, ["prediction", "se", "lower", "upper"]
        )

    def simulate(self, n_sim: int = 1, *, conditional: bool = False, seed: int = 0) -> pd.DataFrame:
        """Draw new responses for the fitted rows.

        Parameters
        ----------
        n_sim : int
        conditional : bool
            Whether to keep the predicted random effects, rather than draw new ones.
        seed : int

        Returns
        -------
        DataFrame
            One column for each draw.
        """
        size = 4 * self.nobs * check_count("n_sim", n_sim)
        check_memory(
            size, f"{n_sim:,} simulated responses", "Draw fewer at a time, with other seeds."
        )
        draws = self.record.predictor.simulate(
            generator(seed), n_sim, not check_flag("conditional", conditional)
        )
        return pd.DataFrame(draws.T, self._layout.design.index)

    def bootstrap(
        self,
        n_boot: int = 1000,
        statistic: Callable[[MixedResults], Any] | None = None,
        *,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> Bootstrap:
        """Refit the model to responses simulated from this fit.

        Parameters
        ----------
        n_boot : int
        statistic : callable, optional
            Takes a MixedResults and returns a number, a vector or a Series. By default, the
            coefficients and the covariance parameters.
        seed : int
        n_jobs : int
            The number of worker processes. It does not change the answer.

        Returns
        -------
        Bootstrap
            With `draws`, `bse`, `conf_int()` and `summary()`.
        """
        if statistic is not None and not callable(statistic):
            raise InputError("statistic must be a function of the results, as lambda r: r.icc.")
        of_record = statistic and partial(self._apply, statistic)
        return bootstrap(self.record, n_boot, of_record, seed, n_jobs)

    def _apply(self, statistic: Callable[[MixedResults], Any], record: MixedRecord) -> Any:
        """Evaluate a statistic on a refit, whose model holds the simulated response."""
        model = copy.copy(self.model)
        model.design, model.layout = record.layout.design, record.layout
        return statistic(type(self)(model, record))

    # Reports

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the fixed effects and the covariance parameters.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        Summary
        """
        record = self.record
        facts = report.facts(record, self._likelihood_facts())
        tables = [self._coefficient_table("Fixed effects", alpha), report.variances(record, alpha)]
        return self._summary(report.title(record), facts, tables, report.notes(record))

    @classmethod
    def _compare(cls, results: Sequence[MixedResults], names: Sequence[str]) -> pd.DataFrame:
        records, tests = likelihood_ratios([result.record for result in results], names)
        fits = [cls(result.model, record) for result, record in zip(results, records, strict=True)]
        table = pd.DataFrame({"method": ["REML" if fit.reml else "ML" for fit in fits]}, names)
        for key in ("n_params", "llf", "aic", "bic"):
            table[key] = [getattr(fit, key) for fit in fits]
        return table.assign(lr=tests[:, 0], df=tests[:, 1], pvalue=tests[:, 2])

    def plot_diagnostics(self) -> Figure:
        """Draw the residuals, their Q-Q plot and serial correlation, and the random effects."""
        layout = self._layout
        drawn: list[Any] = [self.plot_residuals, self.plot_qq]
        if layout.structure or layout.innermost():
            real = layout.structure and layout.structure.clock == "real"
            drawn.append(self.plot_variogram if real else self.plot_autocorrelation)
        for group, effects in self.random_effects.items():
            drawn += [partial(self.plot_random_effects, group=group, term=t) for t in effects]
        return plotting.panels(drawn[:4])

    def plot_residuals(self, ax: Axes | None = None) -> Axes:
        """Plot the normalised residuals against the fitted values."""
        return plots.residuals(self.record, ax)

    def plot_qq(self, ax: Axes | None = None) -> Axes:
        """Plot the normalised residuals against normal quantiles."""
        return plotting.qq(ax, self.record.predictor.normalized, "Normalised residual")

    def plot_autocorrelation(
        self, ax: Axes | None = None, *, group: Any = None, time: Any = None, seed: int = 0
    ) -> Axes:
        """Plot the residuals' autocorrelation against what the fitted model leads one to expect.

        Parameters
        ----------
        ax : Axes, optional
        group, time : str or vector, optional
            The series and their times, as columns that the model uses or as vectors. By default
            those of the correlation structure, or else the innermost groups in row order.
        seed : int
            For the simulations behind the expected curve and its 95% band.

        Returns
        -------
        Axes
        """
        return plots.serial(self.record, ax, group, time, seed, variogram=False)

    def plot_variogram(
        self, ax: Axes | None = None, *, group: Any = None, time: Any = None, seed: int = 0
    ) -> Axes:
        """Plot the residuals' semivariogram likewise; it suits irregular times.

        The arguments are those of `plot_autocorrelation`.
        """
        return plots.serial(self.record, ax, group, time, seed, variogram=True)

    def plot_random_effects(
        self, ax: Axes | None = None, *, group: str | None = None, term: str | None = None
    ) -> Axes:
        """Draw a caterpillar plot: the sorted predicted effects, with 95% intervals.

        Parameters
        ----------
        ax : Axes, optional
        group, term : str, optional
            A key of `random_effects` and one of its columns; by default the first.

        Returns
        -------
        Axes
        """
        return plots.caterpillar(self.random_effects, self.random_effects_cov, ax, group, term)
