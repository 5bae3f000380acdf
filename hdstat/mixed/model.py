"""The linear mixed model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_flag
from hdstat.core.data.features import pair_features
from hdstat.core.data.table import Table
from hdstat.core.errors import ConvergenceWarning, InputError, listing, warn
from hdstat.core.formula.design import Design, Response, array_design, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.model import Model
from hdstat.mixed.call import Call, formula_names
from hdstat.mixed.correlation import Correlation
from hdstat.mixed.fitting.estimation import estimate
from hdstat.mixed.fitting.inputs import RandomArrays
from hdstat.mixed.fitting.layout import Layout
from hdstat.mixed.fitting.roles import MixedRoles, keep_places, read_roles
from hdstat.mixed.inference.empirical import POWERS, clusters
from hdstat.mixed.many.fits import Refitter
from hdstat.mixed.many.tables import ManyMixedResults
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
    endog : vector or None
        None builds a model for `fit_many` alone.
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
    reread: Call | None = None  # its data is a function that reads the design without the response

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
        options = {"correlation": correlation, "variance": variance}
        options |= {"variance_by": variance_by, "weights": weights}
        design, roles = _read_arrays(endog, exog, groups, exog_re, **options)
        self._setup(design, correlation, roles)
        if design.n_dropped and endog is not None:
            self.reread = Call(partial(_read_arrays, None, exog, groups, exog_re, **options), {})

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
            For `fit_many` alone, leave out the left side.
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

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("Orthodont")
        >>> model = hd.MixedModel.from_formula("distance ~ age * Sex + (age | Subject)", data)
        >>> model.exog_names
        ['Intercept', 'Sex[T.Male]', 'age', 'age:Sex[T.Male]']
        """
        options: dict[str, Any] = {"correlation": correlation, "variance": variance}
        options |= {"variance_by": variance_by, "weights": weights}
        read: Any = partial(_read_formula, formula, data, **options)
        text = isinstance(formula, str)
        lone = formula.lstrip().startswith("~") if text else not hasattr(formula, "lhs")
        design, roles = read(caller_namespace(), "none" if lone else "numeric")
        model = cls._from_design(design, correlation, roles)
        model.call = Call(data, options)
        if design.n_dropped and not lone:
            model.reread = Call(partial(read, formula_names(design), "unread"), {})
        return model

    def _setup(self, design: Design, correlation: Correlation | None, roles: MixedRoles) -> None:
        self.design, self.correlation = design, correlation
        self.layout = _lay_out(design, correlation, roles)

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

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> model = hd.MixedModel.from_formula("Reaction ~ Days + (Days | Subject)", data)
        >>> round(model.fit().llf, 2), round(model.fit(reml=False).llf, 2)
        (-871.81, -875.97)
        >>> model.fit(df="kenward-roger").df.round(1).to_dict()
        {'Intercept': 17.0, 'Days': 17.0}
        """
        if not len(self.design.y):
            raise InputError(
                "The model needs a response, as in 'y ~ x'. Without one, it serves fit_many(Y)."
            )
        reml = _check_options(reml, df, cov_type)
        found = estimate(self.layout, reml, check_count("max_iter", max_iter))
        record = MixedRecord.of(found, df, cov_type, max_iter)
        record.warn()
        return MixedResults(self, record)

    def fit_many(
        self,
        Y: Any,
        reml: bool = True,
        df: str = "satterthwaite",
        *,
        cov_type: str = "model",
        max_iter: int = 200,
        n_jobs: int = 1,
    ) -> ManyMixedResults:
        """Fit the model to each of many responses, sharing the work on the design.

        Each response takes the place of the formula's left side, which must be a plain column or
        be left out, as in ``"~ x + (1 | g)"``. A missing value drops its row for that response
        only. A fit that fails gives NaN for that response, and does not affect the others.

        Parameters
        ----------
        Y : DataFrame, matrix, AnnData, or list of the data's column names
            A column for each response. Labelled rows are paired with the data's by label, and a
            table with the samples in its columns is transposed.
        reml, df, cov_type, max_iter
            As in `fit`.
        n_jobs : int
            The number of workers; -1 is one on each core. It does not change the result.

        Returns
        -------
        ManyMixedResults

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> model = hd.MixedModel.from_formula("Reaction ~ Days + (Days | Subject)", data)
        >>> fits = model.fit_many(model.fit().simulate(500))
        >>> fits.params.shape, bool(fits.converged.all())
        ((500, 2), True)
        """
        reml, layout = _check_options(reml, df, cov_type), self.layout
        name = self.design.response
        if self.formula and len(self.design.y) and name not in self.design.sample.columns:
            raise InputError(
                f"The formula's response is {name}, and fit_many cannot tell whether Y is on that "
                "scale. Transform Y yourself, and start the formula with '~'."
            )
        if self.reread and self.reread.data:  # rows that lack only the model's own response
            design, roles = self.reread.data()
            layout = _lay_out(design, self.correlation, roles)
        if cov_type != "model":
            clusters(layout)  # refuses a model that has none
        refitter = Refitter(layout, reml, df, cov_type, check_count("max_iter", max_iter))
        paired = pair_features(Y, self._sheet(layout.design), "Y")
        values = paired.copy(layout.design.sample.complete)[0]
        fits = refitter.run(values.T, paired.names.tolist(), n_jobs)
        if len(failed := np.flatnonzero(~fits.converged)):
            warn(
                f"{len(failed):,} of {len(paired.names):,} fits failed and their rows are NaN: "
                f"{listing(paired.names[failed].tolist(), 3)}. The first reason in .failures "
                f"is: {fits.messages[failed[0]]}",
                ConvergenceWarning,
            )
        facts = {"Formula": "~" + self.formula.split("~", 1)[1]} if self.formula else {}
        facts["Method"] = "REML" if reml else "ML"
        return ManyMixedResults(fits, paired.names, layout.names, facts)

    def _sheet(self, design: Design) -> Table:
        """Return the table whose rows further responses are paired with."""
        index = design.source_index
        if self.call and self.call.data is not None:
            table = Table(self.call.data)
            if not table.index.equals(index):
                raise InputError("The data's rows have changed since the model was built from it.")
            return table
        blank = pd.DataFrame({"blank": 0.0}, index)
        return Table.from_matrix(blank if design.sample.labelled else blank.to_numpy(), "exog")


def _read_arrays(
    endog: Any, exog: Any, groups: Any, exog_re: Any, **options: Any
) -> tuple[Design, MixedRoles]:
    table = Table.from_matrix(exog, "exog")
    roles, columns, labels = read_roles(table, **options)
    random = RandomArrays(groups, exog_re)
    design = array_design(
        endog,
        table,
        response="none" if endog is None else "numeric",
        columns=columns | random.columns,
        labels=labels | random.labels,
    )
    design, sources = replace(design, random=random.terms(design)), columns | labels | random.labels
    return design, keep_places(design, options["correlation"], roles, table, sources)


def _read_formula(
    formula: Any, data: Any, namespace: Mapping[str, Any], response: Response, **options: Any
) -> tuple[Design, MixedRoles]:
    table = Table(data)
    roles, columns, labels = read_roles(table, **options)
    design = formula_design(
        formula,
        table,
        namespace,
        response=response,
        columns=columns,
        labels=labels,
        exclude=[*roles.series, *filter(None, [roles.weights])],
        random=True,
        offset=True,
    )
    return design, keep_places(design, options["correlation"], roles, table, columns | labels)


def _lay_out(design: Design, correlation: Correlation | None, roles: MixedRoles) -> Layout:
    if not len(design.y):  # a placeholder response, until fit_many supplies the real ones
        design = replace(design, y=np.sin(np.arange(len(design.X)) ** 2.0 + 1))
    return Layout(design, correlation, roles)


def _check_options(reml: bool, df: str, cov_type: str) -> bool:
    """Refuse options of a fit that do not go together; return `reml`."""
    reml = check_flag("reml", reml)
    if check_choice("df", df, ("satterthwaite", "kenward-roger")) != "satterthwaite" and not reml:
        raise InputError("df='kenward-roger' needs reml=True. For ML, use df='satterthwaite'.")
    empirical = check_choice("cov_type", cov_type, ("model", *POWERS)) != "model"
    if empirical and df != "satterthwaite":
        raise InputError("Kenward-Roger adjusts the model's own errors. Leave out df or cov_type.")
    return reml
