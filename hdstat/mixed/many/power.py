"""The power of a mixed model's tests, by simulation from a fit."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.checks import check_count, check_number
from hdstat.core.errors import ConvergenceWarning, InputError, warn
from hdstat.core.hypotheses import t_pvalue
from hdstat.core.resampling import run_tasks, spawn_seeds
from hdstat.mixed.engine.rows import is_nested
from hdstat.mixed.fitting.subset import with_copies
from hdstat.mixed.many.fits import Fits, Refitter
from hdstat.mixed.record import MixedRecord, pick

_LEVEL = 0.95  # of the interval for the power


def power_table(
    record: MixedRecord,
    effects: Mapping[str, float] | None,
    n_groups: Any,
    n_sim: int,
    alpha: float,
    seed: int,
    n_jobs: int,
) -> pd.DataFrame:
    """Build the table of `MixedResults.power`."""
    check_count("n_sim", n_sim, 2)
    alpha, beta = check_number("alpha", alpha, 0, 1, strict=True), _coefficients(record, effects)
    run = partial(_power, record, beta, n_sim, alpha, seed, n_jobs)
    if n_groups is None:
        return run(None)
    sizes = [check_count("n_groups", size, 2) for size in np.ravel(n_groups).tolist() or [None]]
    return pd.concat({size: run(size) for size in sizes}, names=["n_groups", "term"])


def _coefficients(record: MixedRecord, effects: Mapping[str, float] | None) -> np.ndarray:
    beta, names, roles = record.beta.copy(), record.layout.names, record.layout.roles
    if effects is None:
        return beta
    if not isinstance(effects, Mapping | pd.Series):
        raise InputError("effects must name the coefficients to change, as in {'dose': 0.5}.")
    if roles.function and not roles.covariate:
        raise InputError(
            "Other effects would change the variances, which follow the fitted mean. Give the "
            "variance function a covariate."
        )
    for name, value in effects.items():
        where = names.index(pick("coefficient", str(name), names))
        beta[where] = check_number(f"effects[{name!r}]", value, -np.inf, np.inf, strict=True)
    return beta


def _resize(record: MixedRecord, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose `size` of the outermost groups; return their rows, and which copy each is in."""
    outer, layout = record.grouping(None), record.layout
    nested = all(is_nested(inner.codes, outer.codes) for inner in record.groupings.values())
    if not nested or (layout.structure and not layout.series_grouping):
        raise InputError(
            f"n_groups needs independent groups, but other terms or series cross {outer.name!r}. "
            "Leave it out, and fit data of the planned size instead."
        )
    # Systematic sampling of the groups, sorted by their covariates, keeps the arms in proportion.
    means = [np.bincount(outer.codes, x) / np.bincount(outer.codes) for x in layout.X.T]
    keys = sorted(means, key=lambda mean: -len(np.unique(mean)))
    order = np.lexsort([np.arange(outer.size), *keys])
    picked = order[((np.arange(size) + 0.5) * outer.size / size).astype(np.intp)]
    times = np.bincount(picked, minlength=outer.size)[outer.codes]
    copy, rows = np.nonzero(times > np.arange(times.max())[:, None])
    return rows, copy


def _draw(
    record: MixedRecord, beta: np.ndarray, rows: np.ndarray, copy: np.ndarray, seed: Any, count: int
) -> np.ndarray:
    """Simulate each copy of the data afresh, and take the planned rows."""
    draws = record.simulate(np.random.default_rng(seed), count * (copy[-1] + 1), True)
    draws += record.layout.X @ (beta - record.beta)
    return draws.reshape(count, copy[-1] + 1, -1)[:, copy, rows]


def _simulate(refitter: Refitter, draw: Any, task: tuple[Any, int]) -> Fits:
    return refitter.fit(draw(*task))


def _power(
    record: MixedRecord,
    beta: np.ndarray,
    n_sim: int,
    alpha: float,
    seed: int,
    n_jobs: int,
    size: int | None,
) -> pd.DataFrame:
    layout, n = record.layout, len(record.design.y)
    rows, copy = (np.arange(n), np.zeros(n, np.intp)) if size is None else _resize(record, size)
    draw = partial(_draw, record, beta, rows, copy)
    if size is not None:
        layout = with_copies(layout, rows, copy, draw(0, 1)[0])
        if layout.names != record.layout.names:
            raise InputError(f"{size} groups are too few to estimate all the coefficients.")
    refitter = Refitter(layout, **record.options, simulated=size is None)
    counts = np.diff([*range(0, n_sim, refitter.batch), n_sim]).tolist()
    tasks = list(zip(spawn_seeds(seed, len(counts)), counts, strict=True))
    work, threads = partial(_simulate, refitter, draw), refitter.together
    fits = Fits.join(run_tasks(work, tasks, n_jobs=n_jobs, label="Power", threads=threads))
    failed = np.count_nonzero(~fits.converged)
    if failed > 0.01 * n_sim:
        warn(
            f"{failed} of {n_sim} simulated fits failed, and count as not significant. "
            f"{fits.messages[~fits.converged][0]}",
            ConvergenceWarning,
        )
    hits = np.count_nonzero(t_pvalue(fits.params / fits.bse, fits.df) <= alpha, axis=0)
    tail = (1 - _LEVEL) / 2  # Clopper and Pearson's interval
    lower = np.where(hits > 0, special.betaincinv(hits, n_sim - hits + 1, tail), 0.0)
    upper = np.where(hits < n_sim, special.betaincinv(hits + 1, n_sim - hits, 1 - tail), 1.0)
    table = {"effect": beta, "power": hits / n_sim, "lower": lower, "upper": upper}
    return pd.DataFrame(table | {"n_failed": failed}, pd.Index(layout.names, name="term"))
