"""The results of fitting one mixed model to many responses."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from hdstat.core.checks import check_number
from hdstat.core.false_discovery import qvalues
from hdstat.core.hypotheses import t_pvalue, t_quantile
from hdstat.core.summary import Summary, SummaryTable
from hdstat.mixed.many.fits import Fits


class ManyMixedResults:
    """The fits of `MixedModel.fit_many`. Every table has a row for each response.

    A response whose fit failed has NaN throughout, False in `converged`, and a line in `failures`.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy").assign(Speed=lambda d: 1000 / d["Reaction"])
    >>> model = hd.MixedModel.from_formula("~ Days + (Days | Subject)", data)
    >>> model.fit_many(["Reaction", "Speed"]).tvalues["Days"].round(1).to_dict()
    {'Reaction': 6.8, 'Speed': -7.2}
    """

    def __init__(
        self, fits: Fits, responses: pd.Index, terms: list[str], facts: dict[str, str]
    ) -> None:
        self._fits, self._responses, self._terms, self._facts = fits, responses, terms, facts

    def _table(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, self._responses, self._terms, copy=True)

    def _column(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, self._responses, name=name, copy=True)

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients. One that missing values leave undetermined is NaN."""
        return self._table(self._fits.params)

    @property
    def bse(self) -> pd.DataFrame:
        """The coefficients' standard errors."""
        return self._table(self._fits.bse)

    @property
    def df(self) -> pd.DataFrame:
        """The degrees of freedom of each coefficient's test."""
        return self._table(self._fits.df)

    @property
    def tvalues(self) -> pd.DataFrame:
        """The coefficients over their standard errors."""
        return self._table(self._fits.params / self._fits.bse)

    @cached_property
    def _pvalues(self) -> np.ndarray:
        return t_pvalue(self._fits.params / self._fits.bse, self._fits.df)

    @property
    def pvalues(self) -> pd.DataFrame:
        """Two-sided p-values for each coefficient being zero."""
        return self._table(self._pvalues)

    @property
    def qvalues(self) -> pd.DataFrame:
        """Benjamini and Hochberg's q-values: for each coefficient, over the fitted responses."""
        found = np.empty_like(self._pvalues)
        for j, column in enumerate(self._pvalues.T):
            found[:, j] = qvalues(column.copy())
        return self._table(found)

    @property
    def variances(self) -> pd.DataFrame:
        """The variances, correlations and other covariance parameters, as in a single fit."""
        return pd.DataFrame(self._fits.components, self._responses)

    @property
    def llf(self) -> pd.Series:
        """The log-likelihoods; the restricted ones under REML."""
        return self._column(self._fits.llf, "llf")

    @property
    def nobs(self) -> pd.Series:
        """The number of rows in which each response has a value."""
        return self._column(self._fits.nobs, "nobs")

    @property
    def converged(self) -> pd.Series:
        """Whether each fit reached its optimum."""
        return self._column(self._fits.converged, "converged")

    @property
    def boundary(self) -> pd.Series:
        """Whether a variance or a correlation is estimated at its limit."""
        return self._column(self._fits.boundary, "boundary")

    @property
    def failures(self) -> pd.Series:
        """The reason for each fit that failed."""
        return self._column(self._fits.messages, "failure")[~self._fits.converged]

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return one long table, with a row for each response and coefficient.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The columns response, term, estimate, se, df, statistic, pvalue, qvalue, lower, upper.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy").assign(Speed=lambda d: 1000 / d["Reaction"])
        >>> model = hd.MixedModel.from_formula("~ Days + (Days | Subject)", data)
        >>> table = model.fit_many(["Reaction", "Speed"]).tidy()
        >>> table[["response", "term", "estimate", "se", "df"]].round(2)
           response       term  estimate    se    df
        0  Reaction  Intercept    251.41  6.82  17.0
        1  Reaction       Days     10.47  1.55  17.0
        2     Speed  Intercept      3.97  0.11  17.0
        3     Speed       Days     -0.11  0.02  17.0
        """
        fits, count = self._fits, len(self._responses)
        half = t_quantile(alpha, fits.df) * fits.bse
        columns = {"estimate": fits.params, "se": fits.bse, "df": fits.df}
        columns |= {"statistic": fits.params / fits.bse, "pvalue": self._pvalues}
        columns |= {"qvalue": self.qvalues.to_numpy()}
        columns |= {"lower": fits.params - half, "upper": fits.params + half}
        keys = {"response": self._responses.repeat(len(self._terms)), "term": self._terms * count}
        return pd.DataFrame(keys | {name: table.ravel() for name, table in columns.items()})

    def summary(self, fdr: float = 0.05) -> Summary:
        """Count each coefficient's discoveries, and describe the covariance parameters.

        Parameters
        ----------
        fdr : float
            A discovery has a q-value of at most this.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy").assign(Speed=lambda d: 1000 / d["Reaction"])
        >>> model = hd.MixedModel.from_formula("~ Days + (Days | Subject)", data)
        >>> model.fit_many(["Reaction", "Speed"]).summary().tables[0].frame
                   tested  q <= 0.05  positive  negative
        Intercept       2          2         2         0
        Days            2          2         1         1
        """
        fits, params = self._fits, self.params
        found = self.qvalues <= check_number("fdr", fdr, 0, 1, strict=True)
        counts = {"tested": params.count(), f"q <= {fdr:g}": found.sum()}
        counts["positive"] = (found & (params > 0)).sum()
        counts["negative"] = (found & (params < 0)).sum()
        tables = [SummaryTable("Responses, by coefficient", pd.DataFrame(counts))]
        if fits.components:
            spread = self.variances.quantile([0.1, 0.5, 0.9]).set_axis(["10%", "median", "90%"])
            tables.append(SummaryTable("Covariance parameters, over the responses", spread.T))
        failed = np.count_nonzero(~fits.converged)
        facts = self._facts | {"Responses": len(params), "Most observations": fits.nobs.max()}
        facts |= {"On a boundary": np.count_nonzero(fits.boundary), "Failed": failed}
        notes = ["The failed fits are left out; .failures gives the reasons."] if failed else []
        return Summary("Linear mixed model for many responses", facts, tables, notes)

    def __repr__(self) -> str:
        return f"<ManyMixedResults: {len(self._responses):,} responses; see .summary()>"

    def _repr_html_(self) -> str:
        return self.summary().as_html()
