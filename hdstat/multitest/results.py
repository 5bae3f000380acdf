"""The results of many correlated tests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count, check_flag, check_number
from hdstat.core.errors import InputError
from hdstat.core.plotting import panels
from hdstat.core.resampling import run_tasks
from hdstat.core.results import Results
from hdstat.core.summary import Summary
from hdstat.multitest import plots, report
from hdstat.multitest.factors.decomposition import Decomposition
from hdstat.multitest.inference import tables
from hdstat.multitest.inference.proportion import read_thresholds
from hdstat.multitest.options import PFAOptions
from hdstat.multitest.record import PFARecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _per_feature(attribute: str, name: str, doc: str) -> Any:
    """Make a property that gives an array of the tested features as a Series of them all."""
    return property(lambda self: self._series(attrgetter(attribute)(self), name), doc=doc)


class PFAResults(Results):
    """Tests of every feature, with and without adjustment for the factors.

    Each Series has the features in their own order, with NaN for those that were `left_out`.
    `params`, `bse`, `tvalues`, `pvalues` and `qvalues` belong to the `test` that the fit chose.
    The same names after ``unadjusted_`` are the ordinary least-squares tests, whose false
    discoveries `fdp` estimates.
    If the contrast holds several hypotheses, the tests are F tests, in `fvalues`, and `params`,
    `bse` and `tvalues` are frames with a column for each hypothesis.

    Attributes
    ----------
    test : str
        "factor-adjusted", or "moderated" if no factor was removed ("unmoderated" if the fit
        had ``moderate=False``).
    in_doubt : bool
        Whether the default for raw data found that the contrast moves with the factors. A broad
        response and an unrecorded batch both do that, and the data cannot tell which it is.
    n_factors : int
    n_factors_removed : int
        How many of them the reported tests are free of.
    factor_rule : str
        How `n_factors` was chosen.
    contrast : str or None
        What was tested.
    df_num : int
        The number of hypotheses in it.
    n_tests : int
        The number of features that were tested.

    Examples
    --------
    >>> import hdstat as hd
    >>> samples, expression, _ = hd.datasets.simulate_expression(n=40, p=500)
    >>> result = hd.PFA.from_formula("~ group", samples, responses=expression).fit()
    >>> result.test, result.n_factors_removed
    ('factor-adjusted', 3)
    """

    record: PFARecord
    _glance = ("n_tests", "n_factors", "pi0", "null_spread")

    def __init__(self, model: Any, record: PFARecord) -> None:
        super().__init__(model, record)
        self._found, self.factor_rule = record.tests, record.outcome.factor_rule
        self.n_tests, self.n_factors = record.tests.loadings.shape
        self.n_factors_removed, self.df_num = record.n_removed, record.tests.unadjusted.df_num
        self.test = record.test
        self.in_doubt = bool(record.tests.choice and record.tests.choice.in_doubt)
        self.contrast = record.outcome.contrast.label if record.outcome.contrast else None

    def __repr__(self) -> str:
        return f"<PFAResults: {self.n_tests:,} tests, {self.n_factors} factors; see .summary()>"

    @property
    def nobs(self) -> int:
        """The number of samples used, or of statistics if their covariance was given."""
        return super().nobs if self.record.outcome.plain else self.n_tests

    @property
    def n_dropped(self) -> int:
        """The number of samples, or of given statistics, that were dropped as missing."""
        if self.record.outcome.plain:
            return super().n_dropped
        return int(self.record.outcome.reasons["missing"].sum())

    def _spread(self, values: np.ndarray) -> np.ndarray:
        full = np.full((len(self.record.source.names), *values.shape[1:]), np.nan)
        full[self._found.tested] = values
        return full

    def _series(self, values: np.ndarray, name: str) -> Any:
        """Label one value for each feature, or one for each feature and hypothesis."""
        names = self.record.source.names
        if values.ndim == 2:
            return pd.DataFrame(self._spread(values), names, self.record.hypotheses, copy=False)
        return pd.Series(self._spread(values), names, name=name, copy=False)

    params = _per_feature("_found.adjusted.effect", "estimate", "The estimated effects.")
    bse = _per_feature("_found.adjusted.se", "se", "The standard errors of `params`.")
    tvalues = _per_feature("_found.adjusted.t", "t", "The statistics, corrected for skewed noise.")
    fvalues = _per_feature("_found.adjusted.f", "F", "The F statistics of the whole contrast.")
    df = _per_feature("_found.adjusted.df", "df", "Residual degrees of freedom; infinite for z.")
    pvalues = _per_feature("record.pvalues", "pvalue", "The p-values.")
    qvalues = _per_feature("record.qvalues", "qvalue", "The q-values of `pvalues`.")
    unadjusted_params = _per_feature(
        "_found.unadjusted.effect", "estimate", "The ordinary estimates."
    )
    unadjusted_bse = _per_feature("_found.unadjusted.se", "se", "The ordinary standard errors.")
    unadjusted_tvalues = _per_feature("_found.unadjusted.t", "t", "The ordinary statistics.")
    unadjusted_fvalues = _per_feature("_found.unadjusted.f", "F", "The ordinary F statistics.")
    unadjusted_pvalues = _per_feature(
        "record.unadjusted_pvalues", "pvalue", "The ordinary p-values."
    )
    unadjusted_qvalues = _per_feature(
        "record.unadjusted_qvalues", "qvalue", "The q-values of the ordinary tests."
    )
    uniqueness = _per_feature(
        "_found.uniqueness", "uniqueness", "The share of each variance that the factors leave."
    )

    @property
    def _factor_numbers(self) -> pd.Index:
        return pd.RangeIndex(1, self.n_factors + 1, name="factor")

    @property
    def loadings(self) -> pd.DataFrame:
        """Each feature's correlation with each factor."""
        values = self._spread(self._found.loadings)
        return pd.DataFrame(values, self.record.source.names, self._factor_numbers, copy=False)

    @property
    def realized_factors(self) -> Any:
        """How far each factor moved the statistics. Chance alone gives standard normal values.

        For an F test it is a frame, with a column for each hypothesis.
        """
        realized = self._found.realized
        if self.df_num == 1:
            return pd.Series(realized, self._factor_numbers, name="realized", copy=True)
        root = self._found.unadjusted.root
        values = realized @ root / np.linalg.norm(root, axis=0)
        return pd.DataFrame(values, self._factor_numbers, self.record.hypotheses)

    @property
    def eigenvalues(self) -> np.ndarray:
        """The leading eigenvalues of the correlation matrix: at least those of the factors."""
        return self._found.eigenvalues.copy()

    @property
    def corrections(self) -> dict[str, float]:
        """The sizes of the corrected method's corrections.

        Standard errors are multiplied by "loadings", "overfit" and, on average, "leverage".
        Moderation adds "prior_df" degrees of freedom, and "skewness" is that of the noise.
        """
        return dict(self._found.corrections)

    def _decomposition(self, what: str) -> Decomposition:
        if self.record.outcome.balanced is None:
            raise InputError(f"{what} needs raw data, but this model has only statistics.")
        return self.record.outcome.balanced

    @property
    def factor_scores(self) -> pd.DataFrame:
        """Each sample's factors, of unit variance, to compare with what is known about it."""
        found = self._decomposition("factor_scores")
        scores = found.scores * np.sqrt(found.regression.df) / found.regression.weights[:, None]
        return pd.DataFrame(scores, self.record.outcome.samples, self._factor_numbers)

    @property
    def sample_weights(self) -> pd.Series:
        """The weight that each sample was given: the inverse of its group's noise variance."""
        weights = self._decomposition("sample_weights").regression.weights ** 2
        return pd.Series(weights / weights.mean(), self.record.outcome.samples, name="weight")

    @property
    def size_factors(self) -> pd.Series:
        """What each sample's counts were divided by, if the model has ``counts=True``."""
        features = self.record.features
        if features is None or features.sizes is None:
            raise InputError("size_factors needs a model that was built with counts=True.")
        return pd.Series(features.sizes, self.model.design.index, name="size_factor", copy=True)

    @property
    def left_out(self) -> pd.Series:
        """The features that were not tested, each with the reason."""
        return self.record.left_out

    @property
    def pi0(self) -> float:
        """Storey's estimate of the share of null features, from `pvalues`.

        If the p-values all stop well short of 1, as those of highly correlated null features can,
        it is at least the share that Benjamini and Hochberg's method does not discover at 0.05.
        """
        return self.record.pi0

    @property
    def null_spread(self) -> float:
        """The spread of the bulk of the factor-adjusted statistics, over that of null ones.

        Values well above 1 mean many true effects, or dependence that the factors missed.
        """
        return self.record.null_spread

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return two-sided intervals for `params`, not adjusted for multiplicity.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The lower limits in column 0 and the upper in column 1, as in statsmodels.

        Examples
        --------
        >>> import hdstat as hd
        >>> samples, values, _ = hd.datasets.simulate_expression(n=40, p=500)
        >>> result = hd.PFA.from_formula("~ group", samples, responses=values).fit()
        >>> result.conf_int().head(2).round(2)
                    0     1
        feature
        g1      -0.27  2.39
        g2      -0.03  0.59
        """
        if self.df_num > 1:
            raise InputError(
                f"An F test has no interval. Test one of its {self.df_num} hypotheses with "
                "with_contrast(), as in with_contrast((factor, level, other_level))."
            )
        limits = np.column_stack(tables.limits(self._found.adjusted, alpha))
        return pd.DataFrame(self._spread(limits), self.record.source.names)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate every feature: its annotations, its test and interval, and the ordinary test.

        An F test has an estimate for each hypothesis, and F in place of se, t and the interval.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
        """
        columns = self.record.columns(np.arange(self.n_tests), alpha)
        spread = {name: self._spread(values) for name, values in columns.items()}
        return self.record.table(spread, slice(None))

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `summary_frame` as a plain table, with the features in the column term.

        Examples
        --------
        >>> import hdstat as hd
        >>> samples, values, _ = hd.datasets.simulate_expression(n=40, p=500)
        >>> result = hd.PFA.from_formula("~ group", samples, responses=values).fit()
        >>> result.tidy()[["term", "estimate", "se", "qvalue"]].head(2).round(2)
          term  estimate    se  qvalue
        0   g1      1.06  0.66    0.74
        1   g2      0.28  0.15    0.62
        """
        letter = "t" if self.df_num == 1 else "F"
        names = {letter: "statistic", f"unadjusted_{letter}": "unadjusted_statistic"}
        table = self.summary_frame(alpha).rename(columns=names)
        return table.set_axis(table.index.to_flat_index()).reset_index(names="term")

    def top(self, n: int = 10) -> pd.DataFrame:
        """Return the rows of `summary_frame` with the `n` smallest `pvalues`.

        Examples
        --------
        >>> import hdstat as hd
        >>> samples, values, _ = hd.datasets.simulate_expression(n=40, p=500)
        >>> result = hd.PFA.from_formula("~ group", samples, responses=values).fit()
        >>> result.top(2)[["estimate", "se", "t"]].round(2)
                 estimate    se     t
        feature
        g3          -1.64  0.25 -6.50
        g5           4.85  0.95  5.11
        """
        return self.record.top(check_count("n", n))

    def discoveries(self, level: float = 0.05, *, adjusted: bool = True) -> pd.DataFrame:
        """Return the rows of `summary_frame` whose q-value is at most `level`, strongest first.

        Parameters
        ----------
        level : float
            The false discovery rate.
        adjusted : bool
            False selects by the ordinary tests.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> import hdstat as hd
        >>> samples, values, effects = hd.datasets.simulate_expression(n=40, p=500)
        >>> result = hd.PFA.from_formula("~ group", samples, responses=values).fit()
        >>> bool((result.discoveries(0.10)["qvalue"] <= 0.10).all())
        True
        """
        level = check_number("level", level, 0, 1)
        if check_flag("adjusted", adjusted):
            return self.record.ranked(np.flatnonzero(self.record.qvalues <= level))
        frame = self.record.ranked(np.flatnonzero(self.record.unadjusted_qvalues <= level))
        return frame.sort_values("unadjusted_pvalue", kind="stable")

    def fdp(
        self, thresholds: Any = None, *, critical: Any = None, pi0: float | None = None
    ) -> pd.DataFrame:
        """Estimate how many of the ordinary tests' discoveries are false, in this sample.

        The estimate follows the `test`. If that is factor-adjusted, a feature that only moved
        with the factors is a false discovery. Otherwise the estimate is Storey's.

        Parameters
        ----------
        thresholds : number or vector, optional
            Features are discovered if their unadjusted p-value is at most this.
        critical : number or vector, optional
            The thresholds as normal critical values instead, such as 2.576 for a two-sided 0.01.
        pi0 : float, optional
            The share of null features in Storey's estimate. By default it is estimated.

        Returns
        -------
        DataFrame
            By threshold: rejections, R(t); false_discoveries, V(t), at most R(t); and their
            ratio, fdp. storey_fdp, which ignores dependence, and efron_fdp are for comparison.

        Examples
        --------
        >>> import hdstat as hd
        >>> samples, values, effects = hd.datasets.simulate_expression(n=40, p=500)
        >>> result = hd.PFA.from_formula("~ group", samples, responses=values).fit()
        >>> result.fdp([0.001, 0.01]).columns[:3].tolist()
        ['rejections', 'false_discoveries', 'fdp']
        """
        levels = read_thresholds(thresholds, critical, self.record.options.alternative)
        return self.record.fdp(levels, None if pi0 is None else check_number("pi0", pi0, 0, 1))

    def with_contrast(self, contrast: Any) -> PFAResults:
        """Test another contrast, with the same options and without finding the factors again.

        They are found again only if the new contrast compares other groups, of unequal noise.

        Parameters
        ----------
        contrast : str, tuple or vector
            As in `PFA.fit`.

        Returns
        -------
        PFAResults

        Examples
        --------
        >>> import hdstat as hd
        >>> samples, values, _ = hd.datasets.simulate_expression(n=40, p=500, covariates=True)
        >>> model = hd.PFA.from_formula("~ group + age", samples, responses=values)
        >>> by_age = model.fit(contrast="group").with_contrast("age")
        >>> by_age.contrast, len(by_age.discoveries())
        ('age', 41)
        """
        options = replace(self.record.options, contrast=contrast)
        return PFAResults(
            self.model, PFARecord.of(self.record.source, options, self.record.outcome)
        )

    def discoveries_by_factors(
        self, n_factors: Sequence[int] | None = None, level: float = 0.05, *, n_jobs: int = 1
    ) -> pd.DataFrame:
        """Refit with other numbers of factors, to see whether the discoveries depend on it.

        Parameters
        ----------
        n_factors : sequence of int, optional
            By default up to twelve numbers, from none to beyond this fit's.
        level : float
            The false discovery rate.
        n_jobs : int
            The number of processes; -1 uses every core.

        Returns
        -------
        DataFrame
            By number of factors: the discoveries, how many of them are shared with this fit,
            the `null_spread`, the `test` that is reported, and the discoveries of the
            factor-adjusted test. A moderated test removes no factor, so its count hardly moves:
            the first five factors serve only to measure the noise's skewness and balance.
        """
        counts = (
            report.factor_grid(self.record) if n_factors is None else np.ravel(n_factors).tolist()
        )
        level = check_number("level", level, 0, 1)
        options = self.record.options
        # Giving n_factors without a method would switch to the published tests.
        if self._found.n_removed is not None:
            options = replace(options, method="corrected")
        task = partial(_refit, self.record, options, level)
        rows = run_tasks(task, counts, n_jobs=n_jobs, label="Refitting")
        columns = ["discoveries", "shared", "null_spread", "test", "factor_adjusted"]
        return pd.DataFrame(rows, pd.Index(counts, name="n_factors"), columns)

    def summary(self) -> Summary:
        """Summarise the factors, the discoveries and the strongest features.

        Returns
        -------
        Summary
        """
        return self._summary("Factor-adjusted multiple tests (PFA)", *report.contents(self.record))

    def plot_diagnostics(self) -> Figure:
        """Draw the scree, p-value, volcano and FDP plots."""
        return panels([self.plot_scree, self.plot_pvalues, self.plot_volcano, self.plot_fdp])

    def plot_scree(self, ax: Axes | None = None) -> Axes:
        """Plot the leading eigenvalues, with the factors marked."""
        return plots.scree(self.record, ax)

    def plot_pvalues(self, ax: Axes | None = None) -> Axes:
        """Draw histograms of the p-values, which should be flat but for a peak at zero."""
        return plots.pvalues(self.record, ax)

    def plot_volcano(self, ax: Axes | None = None, *, level: float = 0.05) -> Axes:
        """Plot evidence against effect, marking the discoveries at `level`."""
        return plots.volcano(self.record, ax, check_number("level", level, 0, 1))

    def plot_fdp(self, ax: Axes | None = None) -> Axes:
        """Plot the estimates of `fdp` against the number of rejections."""
        return plots.fdp(self.record, ax)

    def plot_discoveries(
        self, ax: Axes | None = None, *, level: float = 0.05, n_jobs: int = 1
    ) -> Axes:
        """Plot `discoveries_by_factors`."""
        table = self.discoveries_by_factors(level=level, n_jobs=n_jobs)
        return plots.discoveries(table, self.n_factors, level, ax)


def _refit(record: PFARecord, options: PFAOptions, level: float, k: int) -> tuple[Any, ...]:
    other = PFARecord.of(record.source, replace(options, n_factors=k, epsilon=None))
    found, before = (fit.tests.tested[fit.qvalues <= level] for fit in (other, record))
    adjusted = other.rival_qvalues if other.keeps_factors else other.qvalues
    shared, n_adjusted = int(np.isin(found, before).sum()), int(np.sum(adjusted <= level))
    return len(found), shared, other.null_spread, other.test, n_adjusted
