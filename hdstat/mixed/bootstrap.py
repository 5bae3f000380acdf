"""The parametric bootstrap of a mixed model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.checks import check_count, check_number
from hdstat.core.errors import ConvergenceWarning, InputError, warn
from hdstat.core.resampling import run_tasks, spawn_seeds
from hdstat.core.summary import Summary, SummaryTable
from hdstat.mixed.inference.components import label
from hdstat.mixed.record import GroupedRecord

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
    """

    estimate: pd.Series
    draws: pd.DataFrame
    n_failed: int

    @property
    def bse(self) -> pd.Series:
        """The standard deviation of the draws."""
        return self.draws.std()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return percentile intervals: the lower limits in column 0, the upper in column 1."""
        tail = check_number("alpha", alpha, 0, 1, strict=True) / 2
        return self.draws.quantile([tail, 1 - tail]).T.set_axis([0, 1], axis=1)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the estimates with their standard errors and percentile intervals."""
        limits = self.conf_int(alpha).set_axis([f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"], axis=1)
        table = pd.concat(
            [self.estimate.rename("estimate"), self.bse.rename("std err"), limits], axis=1
        )
        facts = {"Refits": len(self.draws), "Failed to converge": self.n_failed}
        return Summary("Parametric bootstrap", facts, [SummaryTable("", table)])

    def __repr__(self) -> str:
        return self.summary().as_text()


def _parameters(record: GroupedRecord) -> np.ndarray:
    found = record.surface.components(record.surface.optimum)
    return np.concatenate([record.beta, [c.parameter.value for c in found]])


def _as_series(value: Any) -> pd.Series:
    try:
        return pd.Series(value, dtype=float)
    except (TypeError, ValueError):
        raise InputError("statistic must return a number, a vector, a dict or a Series.") from None


def _refit(
    record: GroupedRecord, statistic: Callable[..., Any], task: tuple[Any, int]
) -> list[Any]:
    responses = record.simulate(np.random.default_rng(task[0]), task[1], True)
    refits = map(record.refit, responses)
    return [_as_series(statistic(again)).to_numpy() for again in refits if again.converged]


def bootstrap(
    record: GroupedRecord, n_boot: int, statistic: Callable[..., Any] | None, seed: int, n_jobs: int
) -> Bootstrap:
    """Run `MixedResults.bootstrap`, with a `statistic` that takes a record."""
    sizes = np.diff([*range(0, check_count("n_boot", n_boot, 2), _BATCH), n_boot]).tolist()
    if statistic is None:
        found = record.surface.components(record.surface.optimum)
        names = [label(c.group, c.parameter.name) for c in found]
        fixed = np.array(record.design.names)[record.kept].tolist()
        observed = pd.Series(_parameters(record), [*fixed, *names])
    else:
        observed = _as_series(statistic(record))
    tasks = list(zip(spawn_seeds(seed, len(sizes)), sizes, strict=True))
    work = partial(_refit, record, statistic or _parameters)
    draws = [
        row for rows in run_tasks(work, tasks, n_jobs=n_jobs, label="Bootstrap") for row in rows
    ]
    failed = n_boot - len(draws)
    if failed > 0.01 * n_boot:
        warn(
            f"{failed} of {n_boot} bootstrap refits did not converge and are left out.",
            ConvergenceWarning,
        )
    return Bootstrap(observed, pd.DataFrame(draws, columns=observed.index, dtype=float), failed)
