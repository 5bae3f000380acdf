"""The methods of a mixed model's results that give marginal means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from hdstat.core.errors import InputError
from hdstat.core.results import WaldResults
from hdstat.core.summary import Summary
from hdstat.mixed import effect_plots, report
from hdstat.mixed.inference.marginal import Coefficients, MarginalMeans, MeansRequest
from hdstat.mixed.record import GroupedRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MeansResults(WaldResults):
    """Marginal means and their contrasts, as tables and as plots."""

    record: GroupedRecord

    def emmeans(
        self,
        spec: str | Sequence[str],
        *,
        pairwise: bool = False,
        reference: Any = None,
        contrasts: Any = None,
        interaction: bool = False,
        slope: str | None = None,
        weights: str = "equal",
        at: Mapping[str, Any] | None = None,
        scale: str = "link",
        adjust: str | None = None,
        alternative: str = "two-sided",
        null: float | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Estimate marginal means, or slopes, or their contrasts, as R's emmeans does.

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
        contrasts : {"consecutive", "polynomial"}, dict or DataFrame, optional
            Each mean less the one before; orthonormal trends; or named weights of your own, as
            ``{"active": {"low": 0.5, "high": 0.5, "placebo": -1}}``. A list of weights follows
            the order of the means. A DataFrame has a row for each contrast.
        interaction : bool
            Whether to return differences of differences, for a `spec` such as ``"arm * visit"``.
            A `reference` then has a label for each factor.
        slope : str, optional
            A covariate whose slope takes the place of the mean, as in R's ``emtrends``.
        weights : {"equal", "proportional"}
            Whether the levels that are averaged over count equally, or by their numbers of rows.
        at : mapping, optional
            Values for some predictors. By default a covariate stands at its mean, unless it
            has only two values, which then count as levels.
        scale : {"link", "response", "regrid"}
            "response" undoes the link, or a response's transform such as ``log(y)``, after
            testing: differences of logs become ratios, and those of logits odds ratios. "regrid"
            undoes it first, so that contrasts are differences on the response's scale, as they
            also are under "response" for any other transform.
        adjust : {"tukey", "dunnett", "holm", "sidak", "bonferroni", "none"}, optional
            The adjustment for multiple comparisons, within each level of the factors after "|".
            By default Tukey's method for all pairs, Šidák's for other plain differences, and
            otherwise none. "dunnett" uses the multivariate t distribution, for any contrasts.
            Holm's p-values come with Bonferroni's intervals.
        alternative : {"two-sided", "greater", "less"}
            A one-sided test comes with a one-sided interval.
        null : float, optional
            The value to test against, on the scale that is reported, such as a margin of
            non-inferiority. By default no difference.
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The columns estimate, se, df, lower and upper, and where there is a test t and pvalue.
            They are NaN where an empty cell leaves a mean undetermined.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("Orthodont")
        >>> result = hd.MixedModel.from_formula("distance ~ age * Sex + (1 | Subject)", data).fit()
        >>> result.emmeans("Sex", reference="Female")["estimate"].round(2).to_dict()
        {'Male - Female': 2.32}
        """
        return self._means(
            spec,
            pairwise=pairwise,
            reference=reference,
            contrasts=contrasts,
            interaction=interaction,
            slope=slope,
            weights=weights,
            at=at,
            scale=scale,
            adjust=adjust,
            alternative=alternative,
            null=null,
            alpha=alpha,
        ).table()

    def _means(self, spec: str | Sequence[str], **options: Any) -> MarginalMeans:
        record = self.record
        fit = Coefficients(record.design, record.kept, record.link, self._beta, self._cov, self._df)
        return MarginalMeans(fit, MeansRequest(spec, **options))

    def emmeans_cov(self, spec: str | Sequence[str], **options: Any) -> pd.DataFrame:
        """Return the covariance matrix of the estimates of `emmeans`, given the same arguments.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("Orthodont")
        >>> formula = "distance ~ age * Sex + (1 | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> result.emmeans_cov("age", at={"age": [8, 14]}).round(2)
        age    8     14
        age
        8    0.18  0.11
        14   0.11  0.18
        """
        return self._means(spec, **options).covariance()

    def emmeans_table(
        self, spec: str | Sequence[str], *, reference: Any = None, **options: Any
    ) -> Summary:
        """Tabulate marginal means for a report, with their counts and their differences.

        Parameters
        ----------
        spec : str or list of str
            As in `emmeans`, such as ``"arm | visit"``.
        reference : label, optional
            The level that each other mean is compared with. Without one, the intervals are
            those of the means.
        **options
            `weights`, `at`, `scale`, `adjust`, `alternative`, `null` and `alpha`, as in `emmeans`.

        Returns
        -------
        Summary
            It prints as text, and has `as_html` and `as_latex`. ``.tables[0].frame`` holds the
            numbers; n counts the fitted rows in each cell.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("Orthodont")
        >>> result = hd.MixedModel.from_formula("distance ~ age * Sex + (1 | Subject)", data).fit()
        >>> result.emmeans_table("Sex", reference="Female").tables[0].frame["n"].to_dict()
        {'Female': 44, 'Male': 64}
        """
        for name in options.keys() & {"pairwise", "contrasts", "interaction", "slope"}:
            raise InputError(
                f"emmeans_table compares means with a reference; emmeans takes {name}=."
            )
        if reference is None:
            for name in options.keys() & {"alternative", "null"}:
                raise InputError(f"{name}= needs a reference= to test against.")
            return report.means_table(self._means(spec, **options), None)
        shared = {k: v for k, v in options.items() if k not in ("adjust", "alternative", "null")}
        differences = self._means(spec, reference=reference, **options)
        return report.means_table(self._means(spec, **shared), differences)

    def plot_emmeans(
        self, spec: str | Sequence[str], ax: Axes | None = None, **options: Any
    ) -> Axes:
        """Plot marginal means, or their contrasts, with intervals.

        Parameters
        ----------
        spec : str or list of str
            As in `emmeans`. ``"arm | visit"`` draws a line for each arm across the visits.
        ax : Axes, optional
        **options
            As in `emmeans`.

        Returns
        -------
        Axes
        """
        return effect_plots.means(self._means(spec, **options), ax)

    def plot_effects(
        self, predictor: str, ax: Axes | None = None, *, by: str | None = None, **options: Any
    ) -> Axes:
        """Plot the marginal mean over a predictor's range, with a confidence band.

        Parameters
        ----------
        predictor : str
        ax : Axes, optional
        by : str, optional
            A second predictor, with a curve for each of its levels, or of its values in `at`.
        **options
            `at`, `weights`, `scale` and `alpha`, as in `emmeans`.

        Returns
        -------
        Axes
        """
        at = dict(options.pop("at", None) or {})
        grid = self._means([predictor], at=at).grid
        curve = not grid.is_factor(predictor) and predictor not in at
        if curve:
            at[predictor] = grid.span(predictor, 60)
        if by is not None and not grid.is_factor(by):
            at.setdefault(by, grid.span(by, 5)[1:-1])
        spec = [predictor] if by is None else [predictor, by]
        return effect_plots.means(self._means(spec, at=at, **options), ax, curve)
