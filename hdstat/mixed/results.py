"""The results of a linear mixed model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core import plotting
from hdstat.core.checks import check_choice, check_flag
from hdstat.core.errors import InputError
from hdstat.core.hypotheses import t_quantile
from hdstat.core.resampling import generator
from hdstat.core.summary import Summary
from hdstat.mixed import plots, report
from hdstat.mixed.grouped_results import GroupedResults
from hdstat.mixed.inference.components import (
    correlation_parameters,
    function_parameters,
    series_covariance,
)
from hdstat.mixed.inference.prediction_error import prepare, terms_at
from hdstat.mixed.inference.serial import serial_profile, series_of
from hdstat.mixed.many.power import power_table
from hdstat.mixed.record import MixedRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class MixedResults(GroupedResults):
    """A fitted `MixedModel`. Each statistic is computed when it is first asked for.

    Attributes
    ----------
    reml : bool
    df_method : {"satterthwaite", "kenward-roger"}

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy")
    >>> formula = "Reaction ~ Days + (Days | Subject)"
    >>> result = hd.MixedModel.from_formula(formula, data).fit()
    >>> result.params.round(2).to_dict()
    {'Intercept': 251.41, 'Days': 10.47}
    >>> result.cov_re["Subject"].round(1)
               Intercept  Days
    Intercept      612.1   9.6
    Days             9.6  35.1
    >>> result.random_effects["Subject"].head(2).round(1)
             Intercept  Days
    Subject
    308            2.3   9.2
    309          -40.4  -8.6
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
        self.reml, self.df_method = record.reml, record.df_method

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

    @property
    def variance_params(self) -> pd.Series:
        """The parameters of the variance function. `scale` is the variance where it equals 1."""
        found = function_parameters(self._estimate, self._estimate.theta)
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

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("Orthodont")
        >>> formula = "distance ~ age * Sex"
        >>> structure = hd.Unstructured("Subject", "age")
        >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
        >>> result.residual_covariance().round(1)
        age    8   10   12   14
        age
        8    5.4  2.7  3.8  2.7
        10   2.7  4.2  3.0  3.3
        12   3.8  3.0  6.3  4.1
        14   2.7  3.3  4.1  5.0
        """
        return series_covariance(self._estimate, series)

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

    def residuals(self, level: int | str | Sequence[str] | None = None) -> pd.Series:
        """Return the response less its prediction at a level of grouping.

        Parameters
        ----------
        level : int, str or list of str, optional
            As in `predict`. 0 gives the marginal residuals, and the default gives `resid`.

        Returns
        -------
        Series

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> formula = "Reaction ~ Days + (Days | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> result.residuals().head(3).round(1).tolist()
        [-4.1, -14.6, -42.2]
        >>> result.residuals(level=0).head(3).round(1).tolist()
        [-1.8, -3.2, -21.5]
        """
        return self._layout.design.y - self.predict(level=level)

    def power(
        self,
        effects: Mapping[str, float] | None = None,
        *,
        n_groups: int | Sequence[int] | None = None,
        n_sim: int = 1000,
        alpha: float = 0.05,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> pd.DataFrame:
        """Estimate the power of each coefficient's test, by refitting simulated studies.

        The studies have this fit's design and covariance parameters, and new random effects.

        Parameters
        ----------
        effects : dict, optional
            The true coefficients, by name. The others keep their estimates. Name the smallest
            effect that matters: the power at an estimate only restates its p-value.
        n_groups : int or list of int, optional
            The planned number of outermost groups, such as subjects. The data's own groups are
            copied or thinned evenly, so that arms keep their proportions.
        n_sim : int
            The number of studies, for each size.
        alpha : float
            The level of the two-sided tests.
        seed : int
        n_jobs : int
            The number of workers; -1 is one on each core. It does not change the result.

        Returns
        -------
        DataFrame
            For each size and coefficient: the true effect, the power, the lower and upper limits
            of a 95% interval for the simulation's error, and how many fits failed. Those count as
            not significant.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> pilot = hd.MixedModel.from_formula("Reaction ~ Days + (Days | Subject)", data).fit()
        >>> table = pilot.power({"Days": 3}, n_groups=[18, 40])
        >>> table.xs("Days", level="term")["power"].round(1).to_dict()
        {18: 0.4, 40: 0.8}
        """
        return power_table(self.record, effects, n_groups, n_sim, alpha, seed, n_jobs)

    def predict(
        self,
        new: Any = None,
        *,
        random_effects: bool = True,
        level: int | str | Sequence[str] | None = None,
        interval: str | None = None,
        alpha: float = 0.05,
        groups: Any = None,
        exog_re: Any = None,
        variance_by: Any = None,
        weights: Any = None,
        series: Any = None,
        time: Any = None,
        coords: Any = None,
        covariate: Any = None,
        by: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """Predict the response.

        With a residual correlation, a row that lies in a fitted series at a time or place that
        was not fitted is conditioned on that series: it is a forecast, or kriging.

        Parameters
        ----------
        new : DataFrame, optional
            By default the fitted rows; a matrix for a model that was built from arrays.
        random_effects : bool
            Whether to use what is known of the row's groups and series. A group that was not seen
            has no effect.
        level : int, str or list of str, optional
            Add only the effects of these groupings, and of those that contain them, and do not
            condition on the series. A number counts nested groupings from the outermost, as in
            nlme, so that 0 is the population.
        interval : {None, "confidence", "prediction"}
            An interval for the predicted mean, or for one more observation. The second adds what
            is left of the residual variance, and that of any random effects which were not added.
        alpha : float
            0.05 gives 95% intervals.
        groups, exog_re, variance_by, weights, series, time, coords, covariate, by : optional
            For the new rows, what the model was given as vectors rather than as columns. `series`
            stands for the correlation's `group`.

        Returns
        -------
        Series or DataFrame
            With an `interval`, the columns prediction, se, lower and upper. Rows with a missing
            value are NaN. So are rows that the data do not determine, such as those of an empty
            cell, with a warning.

        Examples
        --------
        >>> import hdstat as hd
        >>> model = hd.MixedModel.from_formula(
        ...     "Thickness ~ 1 + (1 | Lot/Wafer)", hd.datasets.load("Oxide")
        ... )
        >>> model.fit().predict({"Lot": [1, 6]}, level="Lot").round(1).tolist()
        [1996.7, 2019.6]
        """
        layout, record = self._layout, self.record
        if not check_flag("random_effects", random_effects) and level is not None:
            raise InputError("Give level= or random_effects=False, which is level 0, but not both.")
        check_choice("interval", interval, (None, "confidence", "prediction"))
        known = random_effects if level is None else terms_at(layout, level)
        vectors = {"groups": groups, "exog_re": exog_re, "variance_by": variance_by}
        vectors |= {"weights": weights, "series": series, "time": time, "coords": coords}
        vectors |= {"covariate": covariate, "by": by}
        mean, wanted, rows = prepare(
            record.predictor, new, known, interval == "prediction", vectors
        )
        index = rows.table.index if rows else layout.design.index
        if interval is None:
            return rows.series(mean) if rows else pd.Series(mean, index)
        se = np.sqrt(wanted.variance(record.predictor, record.inflation))
        half = t_quantile(alpha, wanted.df(record.predictor, record.curvature, record.df)) * se
        table = np.array([mean, se, mean - half, mean + half]).T
        table[np.isnan(mean + se)] = np.nan
        columns = ["prediction", "se", "lower", "upper"]
        return pd.DataFrame(rows.spread(table) if rows else table, index, columns, copy=False)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the fixed effects and the covariance parameters.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> formula = "Reaction ~ Days + (Days | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> print(result.summary())
        Linear mixed model, fitted by REML
        ================================================================================
        Formula: Reaction ~ Days + (Days | Subject)
        Observations:                      180    AIC:                           1755.63
        Rows dropped (missing):              0    BIC:                           1774.79
        Residuals:                 independent    Degrees of freedom:      Satterthwaite
        Groups:                   Subject (18)    R2 marginal, conditional: 0.279, 0.799
        Log-likelihood:                -871.81    Converged:                         yes
        <BLANKLINE>
        Fixed effects
        --------------------------------------------------------------------------------
                      coef    std err      df        t    P>|t|    [0.025    0.975]
        Intercept    251.4      6.825    17.0    36.84    1e-17     237.0     265.8
        Days         10.47      1.546    17.0     6.77    3e-06     7.206     13.73
        <BLANKLINE>
        Variances and correlations
        --------------------------------------------------------------------------------
                                         estimate   std err    [0.025   0.975]   std dev
        Subject: Intercept                  612.1     288.8     226.0     1562     24.74
        Subject: Days                       35.07     14.78     15.42    83.76     5.922
        Subject: corr(Intercept, Days)    0.06555    0.3250   -0.4983   0.6657
        Residual                            654.9     77.19     524.3    832.8     25.59
        ================================================================================
        Intervals of variances and correlations are from the profile likelihood.
        """
        record = self.record
        facts = report.facts(record, self._likelihood_facts())
        return self._grouped_summary(report.title(record), facts, report.notes(record), alpha)

    def autocorrelation(
        self, *, group: Any = None, time: Any = None, normalized: bool = False, seed: int = 0
    ) -> pd.DataFrame:
        """Tabulate the residuals' autocorrelation within series, as nlme's ACF does.

        Parameters
        ----------
        group, time, seed
            As in `plot_autocorrelation`.
        normalized : bool
            Whether to use `resid_normalized`, from which the fitted correlation is removed,
            rather than the residuals over their standard deviations.

        Returns
        -------
        DataFrame
            By lag: n_pairs, the observed value, and its expected value and 95% range (lower and
            upper) in data that are simulated from the fit.

        Examples
        --------
        >>> import hdstat as hd
        >>> formula = "follicles ~ sin(2 * pi * Time) + cos(2 * pi * Time) + (1 | Mare)"
        >>> result = hd.MixedModel.from_formula(formula, hd.datasets.load("Ovary")).fit()
        >>> result.autocorrelation()["observed"].round(2).tolist()[:2]
        [0.5, 0.33]
        """
        return self._serial(group, time, normalized, seed, variogram=False)

    def variogram(
        self, *, group: Any = None, time: Any = None, normalized: bool = False, seed: int = 0
    ) -> pd.DataFrame:
        """Tabulate the residuals' semivariogram, over their variance; it suits irregular times.

        The arguments and the columns are those of `autocorrelation`.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("Ovary")
        >>> formula = "follicles ~ sin(2 * pi * Time) + (1 | Mare)"
        >>> structure = hd.Exponential("Mare", "Time")
        >>> result = hd.MixedModel.from_formula(formula, data, correlation=structure).fit()
        >>> result.variogram()["observed"].round(2).tolist()[:3]
        [0.44, 0.64, 0.67]
        """
        return self._serial(group, time, normalized, seed, variogram=True)

    def _serial(
        self, group: Any, time: Any, normalized: bool, seed: int, variogram: bool
    ) -> pd.DataFrame:
        line = series_of(self._layout, group, time, in_steps=not variogram)
        normalized = check_flag("normalized", normalized)
        return serial_profile(self.record.predictor, line, generator(seed), variogram, normalized)

    def plot_diagnostics(self) -> Figure:
        """Draw the residuals, their Q-Q plot, any serial correlation, and the random effects."""
        structure = self._layout.structure
        drawn: list[Any] = [self.plot_residuals, self.plot_qq]
        if structure and structure.clock != "unused":
            drawn.append(
                self.plot_variogram if structure.clock == "real" else self.plot_autocorrelation
            )
        for plot in (self.plot_random_effects, self.plot_random_qq):
            for group, effects in self.random_effects.items():
                drawn += [partial(plot, group=group, term=term) for term in effects]
        return plotting.panels(drawn[:4])

    def plot_residuals(self, ax: Axes | None = None, *, by: Any = None, n_labels: int = 3) -> Axes:
        """Plot the normalised residuals, with a smoother and with outliers labelled.

        Parameters
        ----------
        ax : Axes, optional
        by : str or vector, optional
            A column or a grouping that the model uses, or a vector; by default the fitted values.
            Labels give a box for each level.
        n_labels : int
            The most outliers to mark with their rows' labels.

        Returns
        -------
        Axes
        """
        return plots.residuals(self.record, ax, by, n_labels)

    def plot_fitted(self, x: Any, *, group: str | None = None, levels: Any = None) -> Figure:
        """Draw each group's data in a panel, with its own and the population's fitted values.

        Parameters
        ----------
        x : str or vector
            A column that the model uses, or a vector, for the horizontal axis.
        group : str, optional
            One of the model's groupings; by default the one with the most groups.
        levels : list, optional
            The groups to draw; by default up to 30, evenly spread.

        Returns
        -------
        Figure
        """
        return plots.fitted(self.record, x, group, levels)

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
        """Plot the residuals' semivariogram against the fitted model's; it suits irregular times.

        The arguments are those of `plot_autocorrelation`.
        """
        return plots.serial(self.record, ax, group, time, seed, variogram=True)
