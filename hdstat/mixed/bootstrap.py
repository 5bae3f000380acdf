"""The parametric bootstrap of a mixed model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_number
from hdstat.core.errors import ConvergenceWarning, InputError, warn
from hdstat.core.resampling import run_tasks, spawn_seeds
from hdstat.core.summary import Summary, SummaryTable
from hdstat.mixed.many.fits import Refitter
from hdstat.mixed.record import GroupedRecord, MixedRecord

_BATCH = 20  # refits in one task; fixed, so that the draws do not depend on n_jobs


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """Statistics from refits to simulated responses.

    Attributes
    ----------
    estimate : Series
        The statistics on the real data.
    draws : DataFrame
        One row for each refit that converged.
    n_failed : int
        The number that did not.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("sleepstudy")
    >>> formula = "Reaction ~ Days + (Days | Subject)"
    >>> result = hd.MixedModel.from_formula(formula, data).fit()
    >>> boot = result.bootstrap(200)
    >>> boot.draws.shape, boot.n_failed
    ((200, 6), 0)
    >>> boot.draws.columns.tolist()[:4]
    ['Intercept', 'Days', 'Subject: Intercept', 'Subject: Days']
    """

    estimate: pd.Series
    draws: pd.DataFrame
    n_failed: int
    # For the default statistics: the fit, and the coefficients' t statistic in each refit.
    _record: GroupedRecord | None = field(default=None)
    _pivots: np.ndarray | None = field(default=None)

    @property
    def bse(self) -> pd.Series:
        """The standard deviation of the draws."""
        return self.draws.std()

    def conf_int(self, alpha: float = 0.05, method: str = "auto") -> pd.DataFrame:
        """Return confidence intervals.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        method : {"auto", "percentile"}
            Percentile intervals have too low a coverage when groups are few. So by default the
            coefficients get bootstrap-t intervals, the covariance parameters get those of the
            profile likelihood, and only a `statistic` of your own gets percentiles.

        Returns
        -------
        DataFrame
            The lower limits in column 0 and the upper in column 1.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("sleepstudy")
        >>> formula = "Reaction ~ Days + (Days | Subject)"
        >>> result = hd.MixedModel.from_formula(formula, data).fit()
        >>> result.bootstrap(500).conf_int().loc["Days"].round(1).tolist()
        [7.2, 13.7]
        """
        tail = check_number("alpha", alpha, 0, 1, strict=True) / 2
        check_choice("method", method, ("auto", "percentile"))
        record, pivots = self._record, self._pivots
        if method == "percentile" or record is None or pivots is None or not len(pivots):
            return self.draws.quantile([tail, 1 - tail]).T.set_axis([0, 1], axis=1)
        reach = np.quantile(pivots, [1 - tail, tail], axis=0, method="weibull")
        fixed = record.beta - reach * np.sqrt(record.cov.diagonal())
        others = record.component_table(alpha)[["lower", "upper"]]
        return pd.DataFrame(np.vstack([fixed.T, others]), self.estimate.index)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the estimates with their standard errors and the intervals of `conf_int`."""
        limits = self.conf_int(alpha).set_axis([f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"], axis=1)
        table = pd.concat(
            [self.estimate.rename("estimate"), self.bse.rename("std err"), limits], axis=1
        )
        facts = {"Refits": len(self.draws), "Failed to converge": self.n_failed}
        note = "Intervals are percentiles of the draws, which are too short when groups are few."
        if self._record:
            note = (
                "Intervals are bootstrap-t for the coefficients, and from the profile likelihood "
                "for the covariance parameters."
            )
        return Summary("Parametric bootstrap", facts, [SummaryTable("", table)], [note])

    def __repr__(self) -> str:
        return self.summary().as_text()


def _parameters(record: GroupedRecord) -> np.ndarray:
    """Return the default statistics, and then the coefficients' standard errors."""
    others = [item.parameter.value for item in record.components]
    return np.concatenate([record.beta, others, np.sqrt(record.cov.diagonal())])


def _as_series(value: Any) -> pd.Series:
    try:
        return pd.Series(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError("statistic must return a number, a vector, a dict or a Series.") from None


def _refit(
    record: GroupedRecord, statistic: Callable[..., Any] | None, task: tuple[Any, int]
) -> list[Any]:
    responses = record.simulate(np.random.default_rng(task[0]), task[1], True)
    if statistic is None and isinstance(record, MixedRecord):
        fits = _refitter(record).fit(responses)
        table = np.column_stack([fits.params, *fits.components.values(), fits.bse])
        return list(table[fits.converged])
    refits, measure = map(record.refit, responses), statistic or _parameters
    return [_as_series(measure(again)).to_numpy() for again in refits if again.converged]


def _refitter(record: MixedRecord) -> Refitter:
    return Refitter(record.layout, **record.options, simulated=True, with_df=False)


def bootstrap(
    record: GroupedRecord, n_boot: int, statistic: Callable[..., Any] | None, seed: int, n_jobs: int
) -> Bootstrap:
    """Run `MixedResults.bootstrap`, with a `statistic` that takes a record."""
    batch = _BATCH
    if statistic is None and isinstance(record, MixedRecord):
        batch = _refitter(record).batch
    sizes = np.diff([*range(0, check_count("n_boot", n_boot, 2), batch), n_boot]).tolist()
    observed = record.parameters if statistic is None else _as_series(statistic(record))
    tasks = list(zip(spawn_seeds(seed, len(sizes)), sizes, strict=True))
    work = partial(_refit, record, statistic)
    draws = [
        row for rows in run_tasks(work, tasks, n_jobs=n_jobs, label="Bootstrap") for row in rows
    ]
    failed = n_boot - len(draws)
    if failed > 0.01 * n_boot:
        warn(
            f"{failed} of {n_boot} bootstrap refits did not converge and are left out.",
            ConvergenceWarning,
        )
    if statistic is not None:
        return Bootstrap(observed, pd.DataFrame(draws, columns=observed.index, dtype=float), failed)
    p = len(record.beta)
    values, errors = np.hsplit(np.reshape(draws, (-1, len(observed) + p)), [len(observed)])
    pivots = (values[:, :p] - record.beta) / errors
    return Bootstrap(observed, pd.DataFrame(values, columns=observed.index), failed, record, pivots)
