"""Principal factor approximation: many tests whose statistics share a few factors."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_flag
from hdstat.core.data.features import PairedFeatures, as_features, pair_features
from hdstat.core.data.table import Table
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design, Response, array_design, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.model import Model
from hdstat.multitest.counts import log_counts, refuse_raw_counts
from hdstat.multitest.factors.regression import FeatureMatrix
from hdstat.multitest.linear_models import ManyPredictors, ManyResponses
from hdstat.multitest.options import PFAOptions
from hdstat.multitest.record import PFARecord
from hdstat.multitest.replicates import ReplicatedResponses
from hdstat.multitest.results import PFAResults
from hdstat.multitest.z_statistics import ZStatistics


class PFA(Model):
    r"""Estimate false discoveries, and sharpen tests, when the statistics are correlated.

    .. math:: z = \mu + BW + e, \qquad W \sim N(0, I_k)

    B holds the loadings of the leading principal components of the correlations of z. Most of
    :math:`\mu` is zero, so a robust regression recovers the factors W of this one sample. They
    tell how many discoveries are false (Fan, Han and Gu, 2012), and removing them leaves tests
    with less noise. With raw data, start at `from_formula`.

    Parameters
    ----------
    z : vector
        Normal statistics, on any scale, whose mean is zero under the hypothesis. Missing ones
        are left out.
    cov : matrix, pair of arrays or POETResults
        Their covariance. The pair ``(B, d)`` stands for ``B @ B.T + diag(d)``, which
        is never formed. pandas objects are matched to `z` by label.

    Examples
    --------
    >>> import hdstat as hd
    >>> golub = hd.datasets.load("Golub")
    >>> model = hd.PFA.from_formula("~ label", golub, responses=golub.drop(columns="label"))
    >>> result = model.fit(contrast="label")
    >>> result.top(1).index.tolist()
    ['M27891_at']
    >>> result.fdp([0.001])["rejections"].tolist()
    [332]
    """

    _source: ZStatistics | ManyResponses

    def __init__(self, z: Any, cov: Any) -> None:
        self._source = ZStatistics(z, cov)

    def _setup(
        self,
        design: Design,
        matched: PairedFeatures,
        intercept: bool = False,
        counts: bool | None = None,
    ) -> None:
        self.design = design
        values, n_missing = matched.copy(design.sample.complete)
        features = FeatureMatrix(
            values, n_missing, matched.id_columns, matched.annotations, matched.paired_by
        )
        if len(design.y):
            self._source = ManyPredictors(design, intercept, features, matched.names)
            return
        if counts is None:
            refuse_raw_counts(values)
        elif check_flag("counts", counts):
            features = log_counts(features, design.X, design.index, matched.names)
        kind = ReplicatedResponses if design.random else ManyResponses
        self._source = kind(design, design.X, design.names, features, matched.names)

    @classmethod
    def from_formula(
        cls,
        formula: Any,
        data: Any,
        responses: Any = None,
        *,
        predictors: Any = None,
        counts: bool | None = None,
    ) -> PFA:
        """Build one linear model for each of many features.

        Parameters
        ----------
        formula : str or formulaic.Formula
            With `responses`, the design alone: ``"~ group + age"``, or ``"~ 1"`` for one sample.
            Add ``(1 | patient)`` if a patient has several samples.
            With `predictors`, the one response and its covariates: ``"y ~ age"`` or ``"y ~ 1"``.
        data : DataFrame
            One row for each sample. Rows with a missing value in a used column are dropped.
        responses : matrix, table, AnnData, or list of columns of `data`
            Features that are each regressed on the design, such as log expression. Samples may
            be in rows or in columns. Their labels must match the index of `data`, or a column
            of ids in it, and `data` may list fewer samples. A bare array, dense or sparse, is
            paired by position, by its rows if it is square.
            A feature with missing values is tested on the samples that it has.
        predictors : as `responses`
            Features on which the response is regressed one at a time, as in a GWAS.
        counts : bool, optional
            True takes `responses` for RNA-seq counts, which are filtered, normalised and logged.
            False tests them as they are. By default, values that look like counts are refused.

        Returns
        -------
        PFA

        Raises
        ------
        InputError
            If the samples cannot be matched, or the formula or the data cannot be used.

        Examples
        --------
        >>> import hdstat as hd
        >>> samples, values, _ = hd.datasets.simulate_expression(n=40, p=500)
        >>> hd.PFA.from_formula("~ group", samples, responses=values)
        <PFA: 500 features, 40 samples>
        """
        if (responses is None) == (predictors is None):
            raise InputError(
                "Give the features as responses=, with a formula such as '~ group', or as "
                "predictors=, with a formula such as 'y ~ age'."
            )
        if counts and responses is None:
            raise InputError("counts=True applies to responses=, not to predictors=.")
        table, namespace = Table(data), caller_namespace()
        features = predictors if responses is None else responses
        matched = pair_features(features, table, "predictors" if responses is None else "responses")
        design = formula_design(
            formula,
            table,
            namespace,
            response=_response_kind(formula, table) if responses is None else "none",
            columns=matched.empty_samples(),
            exclude=matched.sheet_columns,
            random=responses is not None,
        )
        return cls._from_design(design, matched, counts=counts)

    @classmethod
    def from_arrays(cls, responses: Any, exog: Any = None, *, counts: bool | None = None) -> PFA:
        """Regress each of many features on the columns of a matrix.

        Parameters
        ----------
        responses : matrix or DataFrame
            As in `from_formula`.
        exog : matrix or DataFrame, optional
            The design. No intercept is added. Without it, each column's mean is tested.
        counts : bool, optional
            As in `from_formula`.

        Returns
        -------
        PFA

        Examples
        --------
        >>> import hdstat as hd
        >>> samples, values, _ = hd.datasets.simulate_expression(n=40, p=500)
        >>> design = samples.assign(one=1, treated=samples["group"].eq("treated") * 1)
        >>> model = hd.PFA.from_arrays(values, design[["one", "treated"]])
        >>> len(model.fit(contrast="treated").discoveries())
        17
        """
        if exog is None:
            responses = as_features(responses, "responses")
        table = _ones(responses, "responses") if exog is None else Table.from_matrix(exog, "exog")
        matched = pair_features(responses, table, "responses", id_columns=False)
        design = array_design(None, table, response="none", columns=matched.empty_samples())
        return cls._from_design(design, matched, counts=counts)

    @classmethod
    def from_marginal(cls, endog: Any, predictors: Any, covariates: Any = None) -> PFA:
        """Regress one response on each of many predictors in turn, with an intercept.

        Parameters
        ----------
        endog : vector
        predictors : matrix or DataFrame
            As in `from_formula`.
        covariates : matrix or DataFrame, optional
            Columns that enter every regression.

        Returns
        -------
        PFA

        Examples
        --------
        >>> import numpy as np
        >>> import hdstat as hd
        >>> rng = np.random.default_rng(0)
        >>> X = rng.standard_normal((100, 200))
        >>> y = X[:, 0] + rng.standard_normal(100)
        >>> hd.PFA.from_marginal(y, X).fit().discoveries()[["estimate", "se"]].round(2)
           estimate    se
        0      1.11  0.11
        """
        given = covariates is not None
        table = Table.from_matrix(covariates, "covariates") if given else _ones(endog, "endog")
        numeric = table.array(endog, "endog").dtype.kind in "fiu"
        matched = pair_features(predictors, table, "predictors", id_columns=False)
        kind: Response = "numeric" if numeric else "binary"
        design = array_design(endog, table, response=kind, columns=matched.empty_samples())
        constant = (np.ptp(design.X, axis=0) == 0) & (design.X[0] != 0)
        return cls._from_design(design, matched, not constant.any())

    @property
    def feature_names(self) -> pd.Index:
        """The labels of the features, or of the statistics."""
        return self._source.names

    @property
    def formula(self) -> str | None:
        """The formula, or None for a model that was built from arrays."""
        return self.design.formula if hasattr(self, "design") else None

    def __repr__(self) -> str:
        samples = f"{len(self.exog):,} samples" if hasattr(self, "design") else "known covariance"
        return f"<PFA: {len(self.feature_names):,} features, {samples}>"

    def fit(
        self,
        n_factors: int | str | None = None,
        factor_fit: str | None = None,
        *,
        contrast: Any = None,
        confounded: bool | None = None,
        alternative: str = "two-sided",
        fdr_method: str = "bh",
        method: str | None = None,
        moderate: bool | None = None,
        equal_variance: bool | None = None,
        epsilon: float | None = None,
        threshold: float | None = None,
        noise_sd: float | None = None,
        max_iter: int = 1000,
    ) -> PFAResults:
        """Find the factors, and test every feature with and without them.

        For raw data, the default tests whether each feature's mean changed. It removes the factors
        unless their fit is in doubt and gains little, and then reports a moderated t or F test.

        Parameters
        ----------
        n_factors : int or {"noise", "ratio", "tail"}, optional
            The number of factors, or its rule. "noise", the default for raw data, keeps up to 30
            components that are stronger than pure noise. "ratio" stops at the steepest fall of
            the eigenvalues. "tail", the rule for a known covariance, is set by `epsilon`. Too
            few factors can cause false discoveries; a few too many cost little.
        factor_fit : {"lad", "ls", "trimmed", "huber", "scad"}, optional
            How the statistics are regressed on their loadings. By default the corrected method
            fits a mixture of changed and unchanged features, and the others use "lad". "trimmed"
            drops the largest 5% of the statistics.
        contrast : str, tuple or vector, optional
            What to test: a term (``"age"``, ``"group"``), two levels
            (``("group", "treated", "control")``), expressions in the coefficients
            (``"dose[T.high] - dose[T.low]"``), or weights on them, in order or by name.
            A term of several columns, or several expressions, get an F test. A lone term
            needs no naming.
        confounded : bool, optional
            True always removes the factors, and so takes a shift that many features share for a
            batch effect. That is the default for marginal regressions only.
        alternative : {"two-sided", "greater", "less"}
        fdr_method : {"bh", "by", "storey"}
            How q-values are computed; see `hdstat.multitest.qvalues`.
        method : {"corrected", "sample", "poet"}, optional
            The default, "corrected", allows for the covariance being estimated. The others plug
            an estimate in as if it were exact, as R's ``pfa.test`` does, and make far too many
            false discoveries unless there are hundreds of samples. With a known covariance,
            a number of factors, `factor_fit` or `epsilon` asks for the published tests, which
            are R's; add "corrected" to keep the default's safeguards.
        moderate : bool, optional
            Whether to shrink the features' variances together, as limma does. By default this
            is done.
        equal_variance : bool, optional
            True skips the weighting of compared groups whose noise differs.
        epsilon : float, optional
            The tail rule takes factors until the norm of the other eigenvalues is below
            `epsilon` times their sum. By default it is 0.05, and the rule also stops at an
            eigenvalue of 1 and at one factor for ten statistics.
        threshold : float, optional
            POET's constant; 0.5 by default.
        noise_sd : float, optional
            For marginal regressions, the known standard deviation of the response's noise. It
            implies ``method="sample"``, which is R's ``pfa.gwas``.
        max_iter : int
            The most reweightings of the "huber" and "scad" fits.

        Returns
        -------
        PFAResults

        Raises
        ------
        InputError
            If the contrast cannot be estimated, or an option does not apply to this model.

        Examples
        --------
        >>> import hdstat as hd
        >>> samples, values, _ = hd.datasets.simulate_expression(confounding=1.5)
        >>> model = hd.PFA.from_formula("~ group", samples, responses=values)
        >>> model.fit().test, model.fit(confounded=True).test
        ('moderated', 'factor-adjusted')
        """
        options = PFAOptions(
            n_factors,
            factor_fit,
            contrast,
            alternative,
            fdr_method,
            method,
            moderate,
            equal_variance,
            epsilon,
            threshold,
            noise_sd,
            max_iter,
            confounded,
        )
        return PFAResults(self, PFARecord.of(self._source, options))


def _ones(like: Any, name: str) -> Table:
    """Return the design of an intercept, with the rows of `like` and any labels they have."""
    if isinstance(like, str) or not np.shape(like):
        raise InputError(f"{name} must be an array or a pandas object, not {like!r:.60}.")
    labelled = isinstance(like, pd.DataFrame | pd.Series)
    if labelled and not like.index.equals(pd.RangeIndex(len(like))):
        return Table(pd.DataFrame({"Intercept": 1.0}, like.index))
    return Table.from_matrix(np.ones((np.shape(like)[0], 1)), name, ["Intercept"])


def _response_kind(formula: Any, table: Table) -> Response:
    """Read a response as two classes if it is a column of two labels."""
    name = str(getattr(formula, "lhs", formula)).split("~")[0].strip(" `")
    levels = getattr(table.column(name), "levels", ()) if name in table else ()
    return "binary" if len(levels) == 2 else "numeric"
