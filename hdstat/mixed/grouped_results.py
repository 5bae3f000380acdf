"""What the results of linear and of generalised mixed models share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from inspect import signature
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from hdstat.core.checks import check_choice, check_count, check_flag, check_memory
from hdstat.core.errors import InputError, suggestion
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.hypotheses import FTest
from hdstat.core.resampling import generator
from hdstat.core.results import LikelihoodCriteria
from hdstat.core.summary import Summary
from hdstat.mixed import call, deletion, plots, report
from hdstat.mixed.bootstrap import Bootstrap, bootstrap
from hdstat.mixed.comparison import Comparison
from hdstat.mixed.inference import anova
from hdstat.mixed.means_results import MeansResults
from hdstat.mixed.record import GroupedRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class GroupedResults(LikelihoodCriteria, MeansResults):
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
        return pd.Series(self._coefficients.df_denom, self._labels.view(), copy=True)

    def anova(self, type: int = 3) -> pd.DataFrame:
        """Test each fixed term by a Wald F test.

        Parameters
        ----------
        type : {1, 2, 3}
            Type 1 tests each term given those before it, with main effects before interactions.
            Type 2 tests it given all terms that do not contain it. Type 3 tests it given all the
            others, with levels weighted equally and covariates at zero, whatever the coding. A
            nested factor is averaged within the factor in which it is nested.

        Returns
        -------
        DataFrame
            The columns F, df_num, df_denom and pvalue, by term. Where cells are empty, only the
            part of a hypothesis that the data can test is tested.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("Orthodont")
        >>> result = hd.MixedModel.from_formula("distance ~ age * Sex + (1 | Subject)", data).fit()
        >>> result.anova(type=1)["F"].round(1).to_dict()
        {'age': 122.5, 'Sex': 9.3, 'age:Sex': 6.3}
        """
        record, rows = self.record, {}
        if isinstance(type, bool) or type not in (1, 2, 3):
            raise InputError(f"type must be 1, 2 or 3, not {type!r}.")
        # R's packages differ in these choices; docs/mixed-method.md says which each follows.
        if type == 3:
            basis = "treatment" if record.plain else "sum"
            hypotheses = anova.type3_hypotheses(record.design, record.kept, basis)
        else:
            generalised = record.family != "gaussian"
            own = generalised or (not record.terms if record.plain else type == 1)
            cov = record.model_cov if own else None
            hypotheses = anova.adjusted_hypotheses(
                record.design, record.kept, type, cov, generalised, not record.plain
            )
        for term, L in hypotheses.items():
            test = self._f_test(L, np.zeros(len(L))) if len(L) else FTest(np.nan, 0, np.nan)
            rows[term] = test.fvalue, len(L), test.df_denom, test.pvalue
        return pd.DataFrame(list(rows.values()), list(rows), ["F", "df_num", "df_denom", "pvalue"])

    def drop1(self) -> pd.DataFrame:
        """Refit by ML without each fixed term that no other contains, as R's drop1 does.

        Returns
        -------
        DataFrame
            The columns n_params, llf, aic and bic, and the likelihood-ratio test lr, df and
            pvalue. The first row is the whole model. All fits use the same rows.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> result = hd.MixedModel.from_formula("Reaction ~ Days + (Days | Subject)", data).fit()
        >>> result.drop1()["lr"].round(2).to_dict()
        {'(none)': nan, 'Days': 23.54}
        """
        return deletion.drop_terms(self.record)

    def update(self, formula: str = ". ~ .", data: Any = None, **changes: Any) -> Self:
        """Fit the model again with some changes, as R's update does.

        Parameters
        ----------
        formula : str
            A dot stands for that side of the old formula, as in ``". ~ . + x"``,
            ``"log(.) ~ ."`` or ``". ~ . - (1 | g) + (x | g)"``.
        data : DataFrame, optional
            By default the frame that the model was built from. It may have gained columns since,
            but if the model's own have changed, or the fit was saved and loaded, pass it here.
        **changes
            New values for arguments of `from_formula` or `fit`, such as ``reml=False``.

        Returns
        -------
        Results

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> result = hd.MixedModel.from_formula("Reaction ~ (1 | Subject)", data).fit()
        >>> result.update(". ~ . + Days", reml=False).params.round(1).to_dict()
        {'Intercept': 251.4, 'Days': 10.5}
        """
        model, design = self.model, self.record.design
        if model.call is None or design.formula is None:
            raise InputError("update needs a model that was built by from_formula.")
        if data is None:
            if (data := model.call.data) is None:
                raise InputError("A saved fit, or a bootstrap's refit, holds no frame. Pass data=.")
            call.check_unchanged(model)
        fitting = list(signature(model.fit).parameters)
        for name in changes.keys() - {*fitting, *model.call.options}:
            hint = suggestion(name, [*fitting, *model.call.options])
            raise InputError(f"Neither from_formula nor fit takes {name}=. {hint}")
        options = {name: changes.pop(name, old) for name, old in model.call.options.items()}
        names = {**caller_namespace(), **call.formula_names(design)}
        text = call.updated_formula(design.formula, formula)
        return call.build(type(model), text, data, options, names).fit(
            **self.record.options | changes
        )

    def influence(self, group: str | None = None) -> pd.DataFrame:
        """Refit the model without each group in turn.

        Parameters
        ----------
        group : str, optional
            The name of one of the model's groupings; by default the one with the fewest groups.

        Returns
        -------
        DataFrame
            For each group, its number of rows n, Cook's distance cooks_d for the coefficients,
            and every coefficient and covariance parameter as estimated without it.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> result = hd.MixedModel.from_formula("Reaction ~ Days + (Days | Subject)", data).fit()
        >>> result.influence()["cooks_d"].nlargest(1).round(2).to_dict()
        {309: 0.15}
        """
        return deletion.drop_groups(self.record, self.record.grouping(group))

    # Covariance parameters

    @cached_property
    def variance_components(self) -> pd.DataFrame:
        """The variances and correlations, with 95% intervals; see `variance_intervals`."""
        return self.variance_intervals()

    def variance_intervals(self, alpha: float = 0.05, method: str = "profile") -> pd.DataFrame:
        """Tabulate the covariance parameters, with intervals from the profile likelihood.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        method : {"profile", "wald"}
            Wald intervals, on the log or logit scale, are quicker. Their coverage is too low when
            groups are few or a variance is small, and an estimate on a boundary has none.

        Returns
        -------
        DataFrame
            The columns estimate, se, lower and upper, by group and parameter, and for a variance
            the standard deviation with its interval: sd, sd_lower and sd_upper. A fit that did not
            converge has no intervals.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> result = hd.MixedModel.from_formula("Reaction ~ Days + (Days | Subject)", data).fit()
        >>> days = result.variance_intervals().loc[("Subject", "Days")]
        >>> days[["sd", "sd_lower", "sd_upper"]].round(1).tolist()
        [5.9, 3.9, 9.2]
        """
        wald = check_choice("method", method, ("profile", "wald")) == "wald"
        return self.record.component_table(alpha, () if wald else None)

    def profile(self, parameter: str | None = None, alpha: float = 0.05) -> pd.DataFrame:
        """Trace the profile likelihood of a covariance parameter.

        Parameters
        ----------
        parameter : str, optional
            As the summary names it, such as ``"Subject: Days"``; by default the first.
        alpha : float
            The trace goes somewhat beyond the interval at this level.

        Returns
        -------
        DataFrame
            The parameter's value, and the rise in deviance when it is held there.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> formula = "Reaction ~ Days + (Days | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> curve = result.profile("Subject: Days")
        >>> curve.iloc[[0, 10, 20]].round(1)
            value  deviance
        0    12.4       6.0
        10   35.1       0.0
        20  106.3       6.0
        """
        return self.record.profile_curve(self.record.component(parameter), alpha)

    @property
    def cov_re(self) -> dict[str, pd.DataFrame]:
        """The random effects' covariance matrix, for each grouping."""
        matrices, found = self.record.covariances, {}
        for name, (chosen, names) in self.record.layout.by_grouping().items():
            found[name] = pd.DataFrame(block_diag(*(matrices[t] for t in chosen)), names, names)
        return found

    @property
    def icc(self) -> float:
        """The share of the variance about the fixed effects that rows of a group have in common.

        It counts the random effects and a compound-symmetric correlation. It is NaN for a model
        with neither.
        """
        _, random, residual = self.record.variance_shares
        rho = self.record.common_correlation
        if rho is None and not self.record.terms:
            return np.nan
        return float((random + (rho or 0.0) * residual) / (random + residual))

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
            for name, (chosen, names) in self.record.layout.by_grouping().items()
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
        for name, (chosen, names) in self.record.layout.by_grouping().items():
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

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> formula = "Reaction ~ Days + (Days | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> result.simulate(2).head(3).round()
               0      1
        0  314.0  200.0
        1  318.0  185.0
        2  348.0  234.0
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

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> formula = "Reaction ~ Days + (Days | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> result.bootstrap(200).bse[["Intercept", "Days"]].round(1).to_dict()
        {'Intercept': 6.7, 'Days': 1.6}
        """
        if statistic is not None and not callable(statistic):
            raise InputError("statistic must be a function of the results, as lambda r: r.icc.")
        of_record = statistic and partial(self._apply, statistic)
        return bootstrap(self.record.itemised, n_boot, of_record, seed, n_jobs)

    def _apply(self, statistic: Callable[[Any], Any], record: GroupedRecord) -> Any:
        """Evaluate a statistic on a refit, whose model holds the simulated response."""
        model = copy.copy(self.model)
        model.design, model.layout = record.design, record.layout
        if model.call:  # its frame holds the observed response, so drop the frame
            model.call = call.Call(None, model.call.options)
        return statistic(type(self)(model, record))

    @classmethod
    def _compare(cls, results: Sequence[Any], names: Sequence[str]) -> pd.DataFrame:
        comparison = Comparison([result.record for result in results], names)
        records = comparison.comparable(None)
        fits = [type(fit)(fit.model, record) for fit, record in zip(results, records, strict=True)]
        table = pd.DataFrame({"method": ["REML" if r.reml else "ML" for r in records]})
        for key in ("n_params", "llf", "aic", "bic"):
            table[key] = [getattr(fit, key) for fit in fits]
        return table.join(comparison.tests(records)).set_axis(list(names))

    @classmethod
    def _by_criterion(cls, results: Sequence[Any], names: Sequence[str], reml: bool) -> list[Any]:
        records = Comparison([result.record for result in results], names).comparable(reml)
        return [type(fit)(fit.model, record) for fit, record in zip(results, records, strict=True)]

    # Plots

    def plot_profile(
        self, parameter: str | None = None, ax: Axes | None = None, *, alpha: float = 0.05
    ) -> Axes:
        """Plot a covariance parameter's `profile`, with the level that marks off its interval."""
        return plots.profile(self.record, ax, self.record.component(parameter), alpha)

    def plot_random_qq(
        self, ax: Axes | None = None, *, group: str | None = None, term: str | None = None
    ) -> Axes:
        """Plot predicted effects, each over its own standard deviation, against normal quantiles.

        The arguments are those of `plot_random_effects`.
        """
        effects, covariances = self.random_effects, self.random_effects_cov
        return plots.effects_qq(effects, covariances, self.cov_re, ax, group, term)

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
        variances, note = report.variances(self.record, alpha)
        tables = [self._coefficient_table("Fixed effects", alpha), *variances]
        return self._summary(title, facts, tables, [*notes, note])
