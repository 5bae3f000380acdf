"""What the results of linear and of generalised mixed models share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from hdstat.core.checks import check_choice, check_count, check_flag, check_memory
from hdstat.core.errors import InputError
from hdstat.core.resampling import generator
from hdstat.core.results import LikelihoodCriteria, WaldResults
from hdstat.core.summary import Summary
from hdstat.mixed import plots, report
from hdstat.mixed.bootstrap import Bootstrap, bootstrap
from hdstat.mixed.comparison import likelihood_ratios
from hdstat.mixed.inference import marginal
from hdstat.mixed.inference.anova import type3_hypotheses
from hdstat.mixed.inference.grid import Grid
from hdstat.mixed.record import GroupedRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class GroupedResults(LikelihoodCriteria, WaldResults):
    """The inference that `MixedResults` and `MixedGLMResults` share."""

    record: GroupedRecord

    def __init__(self, model: Any, record: GroupedRecord) -> None:
        super().__init__(model, record)
        self._beta = record.beta

    @property
    def llf(self) -> float:
        """The log-likelihood; the restricted one under REML, as R reports it."""
        return -self.record.objective / 2

    @property
    def n_params(self) -> int:
        """The number of coefficients and covariance parameters, as lme4 counts for AIC and BIC."""
        return self.record.n_params

    @property
    def _cov(self) -> np.ndarray:
        return self.record.cov

    def _df(self, rows: np.ndarray) -> np.ndarray:
        return self.record.df(rows)

    def _joint_df(self, rows: np.ndarray) -> tuple[float, float]:
        return self.record.joint_df(rows)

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
        rows, layout = {}, self.record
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
        kept, pairwise = self.record.kept, check_flag("pairwise", pairwise)
        grid = Grid(self.record.design, at or {}, counted, not kept.all())
        request = marginal.Request(spec, pairwise, reference, slope, adjust, alpha)
        return marginal.marginal_means(grid, kept, self._t_test, request)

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
        return self.record.component_table(alpha)

    @property
    def cov_re(self) -> dict[str, pd.DataFrame]:
        """The random effects' covariance matrix, for each grouping."""
        matrices, found = self.record.covariances, {}
        for name, (chosen, names) in self.record.by_grouping().items():
            found[name] = pd.DataFrame(block_diag(*(matrices[t] for t in chosen)), names, names)
        return found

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

    @cached_property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """The predicted effects (BLUPs): for each grouping, a row for each of its levels."""
        terms, effects = self.record.terms, self.record.effects
        return {
            name: pd.DataFrame(
                np.hstack([effects[t] for t in chosen]) + 0.0,
                terms[chosen[0]].grouping.labels,
                names,
            )
            for name, (chosen, names) in self.record.by_grouping().items()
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
        for name, (chosen, names) in self.record.by_grouping().items():
            index = pd.MultiIndex.from_product(
                [self.record.terms[chosen[0]].grouping.labels, names]
            )
            matrices = self.record.conditional_covariances(chosen)
            found[name] = pd.DataFrame(matrices.reshape(len(index), -1), index, names)
        return found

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
        draws = self.record.simulate(
            generator(seed), n_sim, not check_flag("conditional", conditional)
        )
        return pd.DataFrame(draws.T, self.record.design.index)

    def bootstrap(
        self,
        n_boot: int = 1000,
        statistic: Callable[[Any], Any] | None = None,
        *,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> Bootstrap:
        """Refit the model to responses simulated from this fit.

        Parameters
        ----------
        n_boot : int
        statistic : callable, optional
            Takes the results and returns a number, a vector or a Series. By default, the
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

    def _apply(self, statistic: Callable[[Any], Any], record: GroupedRecord) -> Any:
        """Evaluate a statistic on a refit, whose model holds the simulated response."""
        model = copy.copy(self.model)
        model.design = record.design
        if hasattr(record, "layout"):
            model.layout = record.layout
        return statistic(type(self)(model, record))

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        records, tests = likelihood_ratios([result.record for result in results], names)
        fits = [cls(result.model, record) for result, record in zip(results, records, strict=True)]
        table = pd.DataFrame({"method": ["REML" if fit.reml else "ML" for fit in fits]}, names)
        for key in ("n_params", "llf", "aic", "bic"):
            table[key] = [getattr(fit, key) for fit in fits]
        return table.assign(lr=tests[:, 0], df=tests[:, 1], pvalue=tests[:, 2])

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

    def _grouped_summary(
        self, title: str, facts: dict[str, Any], notes: Sequence[str], alpha: float
    ) -> Summary:
        """Add the fixed effects and the covariance parameters to a model's own facts and notes."""
        variances = report.variances(self.record, alpha)
        tables = [self._coefficient_table("Fixed effects", alpha), variances]
        return self._summary(title, facts, tables, notes)
