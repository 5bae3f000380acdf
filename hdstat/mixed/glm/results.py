"""The results of a generalised linear mixed model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core import plotting
from hdstat.core.checks import check_choice, check_count, check_flag
from hdstat.core.errors import InputError
from hdstat.core.hypotheses import t_quantile
from hdstat.core.linalg import undetermined
from hdstat.core.resampling import generator
from hdstat.core.summary import Summary, SummaryTable
from hdstat.mixed.glm import comparison, diagnostics, plots, prediction, report
from hdstat.mixed.glm.diagnostics import FitCheck
from hdstat.mixed.glm.record import GLMRecord
from hdstat.mixed.grouped_results import GroupedResults
from hdstat.mixed.inference.prediction import new_targets, own_targets

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_N_SIM = 250  # the simulated responses behind a plot of quantile residuals


class MixedGLMResults(GroupedResults):
    """A fitted `MixedGLM`.

    Coefficients and random effects are on the link's scale. Tests are z and chi-squared tests,
    with standard errors from the observed information of all parameters.

    Examples
    --------
    >>> import hdstat as hd
    >>> cbpp = hd.datasets.load("cbpp")
    >>> formula = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
    >>> result = hd.MixedGLM.from_formula(formula, cbpp, family="binomial").fit()
    >>> result.ratios()["ratio"].round(2).tolist()
    [0.25, 0.37, 0.32, 0.21]
    """

    record: GLMRecord

    @property
    def n_nodes(self) -> int:
        """The quadrature nodes for each random effect; 1 is Laplace's approximation."""
        return self.record.summit.at.n_nodes

    def _dispersion(self, family: str, name: str) -> float:
        if self.record.family != family:
            raise AttributeError(f"Only a {family} fit has {name}.")
        return self.record.dispersion

    @property
    def theta(self) -> float:
        """The negative binomial's parameter: the variance is ``mean + mean**2 / theta``."""
        inverse = self._dispersion("negative_binomial", "theta")
        return 1 / inverse if inverse else np.inf

    @property
    def shape(self) -> float:
        """The gamma distribution's parameter: the variance is ``mean**2 / shape``."""
        return self._dispersion("gamma", "shape")

    def ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the coefficients' exponentials, with Wald intervals.

        They are odds ratios under the logit link, hazard ratios under the complementary log-log,
        and ratios of rates or means under the log. They compare rows of the same group.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The columns ratio, lower and upper. The intercept's row is a baseline, not a ratio.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("cbpp")
        >>> formula = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
        >>> hd.MixedGLM.from_formula(formula, data).fit().ratios().round(2)
                     ratio  lower  upper
        Intercept     0.25   0.16   0.39
        period[T.2]   0.37   0.20   0.68
        period[T.3]   0.32   0.17   0.61
        period[T.4]   0.21   0.09   0.48
        """
        if report.ratio_name(self.record) is None:
            raise InputError("A probit model's coefficients are not logs of ratios. Use the logit.")
        table = np.column_stack([self._beta, self.conf_int(alpha)])
        with np.errstate(over="ignore"):  # a covariate in tiny units
            return pd.DataFrame(np.exp(table), self._names, ["ratio", "lower", "upper"])

    @property
    def fittedvalues(self) -> pd.Series:
        """Each row's mean, given its groups' effects; for the binomial, a probability."""
        record = self.record
        mean = record.density.mean(record.layout.unsort(record.mode.eta))
        return pd.Series(mean, record.design.index)

    @property
    def resid(self) -> pd.Series:
        """The response, as a proportion for the binomial, less `fittedvalues`."""
        with np.errstate(invalid="ignore"):  # a row without trials has no proportion
            return self.record.design.y / self.record.layout.trials - self.fittedvalues

    @property
    def resid_pearson(self) -> pd.Series:
        """`resid` over the standard deviation that the family gives the row."""
        return pd.Series(diagnostics.pearson_residuals(self.record), self.record.design.index)

    def quantile_residuals(
        self, n_sim: int = 250, *, conditional: bool = False, seed: int = 0
    ) -> pd.Series:
        """Return residuals that are standard normal if the model is right, even for small counts.

        Each is the normal quantile of the response's rank among responses simulated from the fit,
        with ties broken at random (Dunn and Smyth, 1996).

        Parameters
        ----------
        n_sim : int
        conditional : bool
            Whether to keep the predicted random effects, rather than draw new ones. That tests
            the family more sharply, but leaves the residuals of small groups too narrow.
        seed : int

        Returns
        -------
        Series

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("epil")
        >>> formula = "y ~ trt + (1 | subject)"
        >>> result = hd.MixedGLM.from_formula(formula, data, family="poisson").fit()
        >>> result.quantile_residuals().head(3).round(2).tolist()
        [0.02, -0.44, -0.55]
        """
        n_sim, conditional = check_count("n_sim", n_sim), check_flag("conditional", conditional)
        values = diagnostics.quantile_residuals(self.record, generator(seed), n_sim, conditional)
        return pd.Series(values, self.record.design.index)

    def check_dispersion(self, n_sim: int = 250, *, seed: int = 0) -> FitCheck:
        """Test whether the response varies more around its fitted means than the family allows.

        Parameters
        ----------
        n_sim : int
            The number of responses to simulate from the fit, to compare the data with.
        seed : int

        Returns
        -------
        FitCheck
            With `observed`, `expected`, `ratio` and `pvalue`.

        Examples
        --------
        >>> import hdstat as hd
        >>> epil = hd.datasets.load("epil")
        >>> model = hd.MixedGLM.from_formula("y ~ trt + (1 | subject)", epil, family="poisson")
        >>> model.fit().check_dispersion().pvalue < 0.01
        True
        """
        n_sim = check_count("n_sim", n_sim)
        return diagnostics.check_dispersion(self.record.itemised, generator(seed), n_sim)

    def check_zeros(self, n_sim: int = 250, *, seed: int = 0) -> FitCheck:
        """Test whether the counts hold more zeros than the model expects.

        Parameters
        ----------
        n_sim, seed : int
            As in `check_dispersion`.

        Returns
        -------
        FitCheck

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("epil")
        >>> formula = "y ~ trt + (1 | subject)"
        >>> result = hd.MixedGLM.from_formula(formula, data, family="poisson").fit()
        >>> check = result.check_zeros()
        >>> check.observed, round(check.expected), round(check.pvalue, 3)
        (23, 14, 0.004)
        """
        n_sim = check_count("n_sim", n_sim)
        return diagnostics.check_zeros(self.record.itemised, generator(seed), n_sim)

    def predict(
        self,
        new: Any = None,
        *,
        random_effects: bool = True,
        average: bool = False,
        scale: str = "response",
        interval: str | None = None,
        alpha: float = 0.05,
        groups: Any = None,
        exog_re: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """Predict the mean of a row's own group, of a typical group, or of the population.

        Parameters
        ----------
        new : DataFrame, optional
            By default the fitted rows; a matrix for a model that was built from arrays.
        random_effects : bool
            Whether to add the predicted effects of the row's groups. Without them, and for a
            group that was not seen, the prediction is for a typical group, whose effects are zero.
        average : bool
            Whether to return the population's mean instead, averaged over the distribution of
            all random effects. The rows' groups are then not used.
        scale : {"response", "link"}
            For the binomial family, the response's scale is the probability.
        interval : {None, "confidence"}
            An interval for the mean. It is symmetric on the link's scale.
        alpha : float
            0.05 gives 95% intervals.
        groups, exog_re : optional
            For the new rows, if the model was built from arrays.

        Returns
        -------
        Series or DataFrame
            With an `interval`, the columns prediction, se, lower and upper. Rows with a missing
            value are NaN, and so are new rows that the data do not determine.

        Examples
        --------
        >>> import hdstat as hd
        >>> nails = hd.datasets.load("toenail")
        >>> formula = "severe ~ time + (1 | patient)"
        >>> result = hd.MixedGLM.from_formula(formula, nails, family="binomial").fit()
        >>> first = nails.head(1)
        >>> result.predict(first, random_effects=False).round(2).tolist()
        [0.15]
        >>> result.predict(first, average=True).round(2).tolist()
        [0.35]
        """
        record, layout = self.record, self.record.layout
        own = check_flag("random_effects", random_effects) > check_flag("average", average)
        linked = check_choice("scale", scale, ("response", "link")) == "link"
        check_choice("interval", interval, (None, "confidence"))
        if new is not None:
            vectors = {"groups": groups, "exog_re": exog_re, "variance_by": None, "weights": None}
            targets, rows = new_targets(layout, new, own, average, vectors)
        elif groups is not None or exog_re is not None:
            raise InputError("groups and exog_re describe new rows: pass those too.")
        else:
            targets, rows = own_targets(layout, own), None
        eta = (prediction.average if average else prediction.predictor)(record, targets)
        if rows:
            eta[undetermined(layout.counted, layout.kept, layout.design.names, rows.X)] = np.nan
        inverse = np.positive if linked else record.density.mean
        if interval is None:
            return (
                rows.series(inverse(eta)) if rows else pd.Series(inverse(eta), layout.design.index)
            )
        variance = prediction.average_variance if average else prediction.predictor_variance
        se = np.sqrt(variance(record, targets))
        half = t_quantile(alpha, np.inf) * se
        se *= (inverse(eta + 1e-5) - inverse(eta - 1e-5)) / 2e-5
        table = np.column_stack([inverse(eta), se, inverse(eta - half), inverse(eta + half)])
        table[np.isnan(eta)] = np.nan
        index = rows.table.index if rows else layout.design.index
        columns = ["prediction", "se", "lower", "upper"]
        return pd.DataFrame(rows.spread(table) if rows else table, index, columns)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Summarise the fit. If it is plainly overdispersed, the first line says so.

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
        >>> data = hd.datasets.load("cbpp")
        >>> formula = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
        >>> summary = hd.MixedGLM.from_formula(formula, data).fit().summary()
        >>> [table.title for table in summary.tables]
        ['Fixed effects', 'Odds ratios', 'Variances and correlations']
        """
        record = self.record
        facts = report.facts(record, self._likelihood_facts())
        found = self._grouped_summary(report.title(record), facts, report.notes(record), alpha)
        tables = list(found.tables)
        if name := report.ratio_name(record):
            frame = self.ratios(alpha).drop(index="Intercept", errors="ignore")
            frame.columns = ["ratio", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
            tables[1:1] = [SummaryTable(name, frame)] if len(frame) else []
        return replace(found, facts=report.warning(record) | dict(found.facts), tables=tables)

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        comparison.check_same_measure([result.record for result in results])
        records = comparison.same_method([result.record for result in results])
        fits = [cls(result.model, record) for result, record in zip(results, records, strict=True)]
        return super()._compare(fits, names).assign(method=[r.method for r in records])

    def plot_residuals(self, ax: Axes | None = None, *, seed: int = 0) -> Axes:
        """Plot the `quantile_residuals` against the fixed part of the linear predictor.

        Parameters
        ----------
        ax : Axes, optional
        seed : int

        Returns
        -------
        Axes
        """
        record = self.record.itemised
        values = diagnostics.quantile_residuals(record, generator(seed), _N_SIM, False)
        return plots.residuals(record, values, ax)

    def plot_qq(self, ax: Axes | None = None, *, seed: int = 0) -> Axes:
        """Plot the `quantile_residuals`, given the groups' effects, against normal quantiles.

        Tails that are steeper than the line show overdispersion.

        Parameters
        ----------
        ax : Axes, optional
        seed : int

        Returns
        -------
        Axes
        """
        values = diagnostics.quantile_residuals(self.record.itemised, generator(seed), _N_SIM, True)
        return plotting.qq(ax, values, "Quantile residual, given the groups")

    def plot_frequencies(self, ax: Axes | None = None, *, seed: int = 0) -> Axes:
        """Draw a histogram of the response, beside what the fitted means would give.

        Parameters
        ----------
        ax : Axes, optional
        seed : int

        Returns
        -------
        Axes
        """
        return plots.frequencies(self.record.itemised, generator(seed), ax)

    def plot_diagnostics(self, *, seed: int = 0) -> Figure:
        """Draw the residuals, their Q-Q plot, the frequencies and any random effects.

        Parameters
        ----------
        seed : int

        Returns
        -------
        Figure
        """
        panels = self.plot_residuals, self.plot_qq, self.plot_frequencies
        effects = [self.plot_random_effects] if self.record.terms else []
        return plotting.panels([*(partial(plot, seed=seed) for plot in panels), *effects])
