"""The linear mixed model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from hdstat.core.checks import check_choice, check_count, check_flag
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design, array_design, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.model import Model
from hdstat.mixed.call import Call
from hdstat.mixed.correlation import Correlation
from hdstat.mixed.fitting.estimation import estimate
from hdstat.mixed.fitting.inputs import RandomArrays
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.fitting.roles import MixedRoles, keep_places, read_roles
from hdstat.mixed.inference.empirical import POWERS
from hdstat.mixed.record import MixedRecord
from hdstat.mixed.results import MixedResults
from hdstat.mixed.structures.variance import VarianceFunction


class MixedModel(Model):
    r"""A linear mixed model whose residuals may be correlated and of unequal variance.

    .. math:: y = X\beta + Zb + e, \qquad b \sim N(0, G), \qquad e \sim N(0, DCD)

    C is the `correlation` within each series. D holds a standard deviation for each stratum of
    `variance_by`, times the `variance` function, over the root of the row's weight. Without random
    terms this is generalised least squares, or MMRM. Most users start at `from_formula`.

    Parameters
    ----------
    endog : vector
    exog : matrix
        The fixed effects' columns. No intercept is added.
    groups : vector, or DataFrame or dict of vectors, optional
        The groups of each random term. Labels are taken as they stand, so an inner level needs
        labels that differ between outer groups.
    exog_re : matrix, or dict of matrices by the names in `groups`, optional
        The random terms' columns; by default an intercept.
    correlation, variance, variance_by, weights : optional
        As in `from_formula`, with vectors in place of column names.

    Examples
    --------
    >>> import hdstat as hd
    >>> ovary = hd.datasets.load("Ovary")
    >>> model = hd.MixedModel.from_formula(
    ...     "follicles ~ sin(2 * pi * Time) + (1 | Mare)", ovary, correlation=hd.AR1("Mare")
    ... )
    >>> model.fit().correlation_params.round(2).to_dict()
    {'phi': 0.62}
    """

    call: Call | None = None

    def __init__(
        self,
        endog: Any,
        exog: Any,
        groups: Any = None,
        exog_re: Any = None,
        *,
        correlation: Correlation | None = None,
        variance: VarianceFunction | None = None,
        variance_by: Any = None,
        weights: Any = None,
    ) -> None:
        table = Table.from_matrix(exog, "exog")
        roles, columns, labels = read_roles(table, correlation, variance, variance_by, weights)
        random = RandomArrays(groups, exog_re)
        design = array_design(
            endog, table, columns=columns | random.columns, labels=labels | random.labels
        )
        design = replace(design, random=random.terms(design))
        roles = keep_places(design, correlation, roles, table, columns | labels | random.labels)
        self._setup(design, correlation, roles)

    @classmethod
    def from_formula(
        cls,
        formula: Any,
        data: Any,
        *,
        correlation: Correlation | None = None,
        variance: VarianceFunction | None = None,
        variance_by: Any = None,
        weights: Any = None,
    ) -> MixedModel:
        """Build the model from an lme4-style formula.

        Parameters
        ----------
        formula : str or formulaic.Formula
            For example ``"y ~ x + (1 + x | g)"``, ``"y ~ x + (x || g)"`` or
            ``"y ~ x + (1 | a/b) + (1 | c)"``. ``offset(z)`` adds z with a coefficient of 1.
        data : DataFrame
            From pandas or polars. Rows with a missing value in a used column are dropped.
        correlation : Correlation, optional
            Such as ``hd.AR1(group="g", time="t")``. By default residuals are independent.
        variance : VarianceFunction, optional
            Such as ``hd.PowerVariance("dose")``, or ``hd.PowerVariance()`` for a power of the
            fitted mean. It multiplies the residual standard deviation.
        variance_by : str, optional
            A column, or ``"a:b"``, whose every level has its own residual variance.
        weights : str or vector, optional
            Prior weights, as in lme4: a row's residual variance is divided by its weight.

        Returns
        -------
        MixedModel

        Raises
        ------
        InputError
            If the formula or the data cannot be used; the message names the cause.
        """
        table = Table(data)
        roles, columns, labels = read_roles(table, correlation, variance, variance_by, weights)
        design = formula_design(
            formula,
            table,
            caller_namespace(),
            columns=columns,
            labels=labels,
            exclude=[*roles.series, *filter(None, [roles.weights])],
            random=True,
            offset=True,
        )
        roles = keep_places(design, correlation, roles, table, columns | labels)
        model = cls._from_design(design, correlation, roles)
        options = {"correlation": correlation, "variance": variance}
        options |= {"variance_by": variance_by, "weights": weights}
        model.call = Call(data, options)
        return model

    def _setup(self, design: Design, correlation: Correlation | None, roles: MixedRoles) -> None:
        self.design, self.correlation = design, correlation
        self.layout = Layout(design, correlation, roles)

    @property
    def exog(self) -> np.ndarray:
        """The fixed effects' columns, less the aliased ones."""
        return self.layout.X

    @property
    def exog_names(self) -> list[str]:
        """The names of the columns of `exog`."""
        return self.layout.names

    @property
    def aliased(self) -> list[str]:
        """The columns that were dropped because earlier ones explain them exactly."""
        return self.layout.aliased

    def fit(
        self,
        reml: bool = True,
        df: str = "satterthwaite",
        *,
        cov_type: str = "model",
        max_iter: int = 200,
    ) -> MixedResults:
        """Maximise the likelihood.

        Parameters
        ----------
        reml : bool
            Whether to use the restricted likelihood, or else the full one.
        df : {"satterthwaite", "kenward-roger"}
            The small-sample method of all tests and intervals. Kenward-Roger also enlarges the
            standard errors, and needs ``reml=True``.
        cov_type : {"model", "cr0", "cr2", "cr3"}
            The coefficients' covariance: the model's own, or an empirical (sandwich) one that is
            clustered by the outermost groups and stays valid if the covariance model is wrong.
            "cr0" is the plain sandwich, "cr2" the bias-reduced one, which is the best choice, and
            "cr3" the jackknife. All three take Bell and McCaffrey's degrees of freedom.
        max_iter : int
            The most Newton steps to take.

        Returns
        -------
        MixedResults

        Raises
        ------
        InputError
            If the data cannot identify the covariance parameters.
        """
        reml = check_flag("reml", reml)
        if (
            check_choice("df", df, ("satterthwaite", "kenward-roger")) != "satterthwaite"
            and not reml
        ):
            raise InputError("df='kenward-roger' needs reml=True. For ML, use df='satterthwaite'.")
        empirical = check_choice("cov_type", cov_type, ("model", *POWERS)) != "model"
        if empirical and df != "satterthwaite":
            raise InputError(
                "Kenward-Roger adjusts the model's own errors. Leave out df or cov_type."
            )
        found = estimate(self.layout, reml, check_count("max_iter", max_iter))
        record = MixedRecord.of(found, df, cov_type)
        record.warn()
        return MixedResults(self, record)
