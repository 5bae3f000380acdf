"""Starting values. They only save steps, except where the likelihood has several peaks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from hdstat.mixed.correlation import TableCorrelation
from hdstat.mixed.engine.likelihood import Deviance, System, evaluate
from hdstat.mixed.engine.rows import equal_runs

_SWEEPS = 10


def first_guess(system: System, correlation: Sequence[float]) -> Deviance | None:
    """Start with variance ratios of 1, and residual parameters from least-squares residuals."""
    rows, space = system.rows, system.space
    theta = np.concatenate([space.on_diagonal, np.zeros(space.size - space.n_random)])
    theta[space.correlation] = correlation
    if is_backfitted(system):
        theta = _backfit(system)
    if space.function:
        theta[space.variance] = space.function.starts[0]
    if space.strata.stop > space.strata.start:
        squares = np.bincount(rows.stratum, rows.W[-1] ** 2) / np.bincount(rows.stratum, rows.share)
        logs = np.log(np.maximum(squares, 1e-8 * squares.max()))
        theta[space.strata] = logs[1:] - logs[0]
    if isinstance(system.structure, TableCorrelation) and not space.spans:
        times = np.arange(round(rows.time.max()) + 1)
        index = system.structure.index(times[:, None], times)
        sample = np.r_[1.0, _sample_correlations(system, system.structure, index.max()), 0.0][index]
        # Pairs seen in different series need not form a valid matrix; shrink until they do.
        least = np.linalg.eigvalsh(sample)[0]
        ridge = max(-2 * least, 1e-3 - least, 0.0)
        root = np.linalg.cholesky((sample + ridge * np.eye(len(times))) / (1 + ridge))
        theta[space.correlation] = np.arctanh(system.structure.to_partial(root))
    return evaluate(system, theta)


def is_backfitted(system: System) -> bool:
    """Tell whether `first_guess` uses backfitting, as it does for large crossed scalar terms."""
    return system.costly and system.space.width == len(system.space.spans)


def _backfit(system: System) -> np.ndarray:
    """Estimate the variances of scalar terms by backfitting, which needs no Cholesky factor.

    A variance is its effects' sum of squares over their effective number. That number comes from
    belief propagation: a row tells less about one level if its other levels are uncertain.
    """
    rows, levels = system.rows, system.space.levels
    X, y, squares = rows.W[:-1], rows.W[-1], rows.Z**2
    counts = [np.bincount(g, z) for g, z in zip(rows.groups, squares, strict=True)]
    theta, effects = np.ones(len(levels)), [np.zeros(len(count)) for count in counts]
    rest, doubt, noise = y.copy(), np.zeros(squares.shape), np.ones(len(y))
    known = list(counts)
    for sweep in range(_SWEEPS):
        for t in np.argsort(levels):  # coarsest first, or a nested term would absorb its effects
            g, z = rows.groups[t], rows.Z[t]
            if sweep % 3 == 0:  # the conditional variances converge sooner than the effects
                noise -= doubt[t]
                weight = squares[t] / noise
                known[t] = np.bincount(g, weight)
                doubt[t] = squares[t] / ((1 / theta[t] + known[t])[g] - weight)
                noise += doubt[t]
            new = (np.bincount(g, z * rest) + counts[t] * effects[t]) / (1 / theta[t] + counts[t])
            rest -= z * (new - effects[t])[g]
            effects[t], number = new, np.sum(known[t] / (1 / theta[t] + known[t]))
            theta[t] = min(max(new @ new / number * system.dof / abs(rest @ y), 1e-4), 1e4)
        rest -= X @ rest @ X
    return theta


def _sample_correlations(system: System, structure: TableCorrelation, count: int) -> np.ndarray:
    rows, sums = system.rows, np.zeros((3, count + 1))
    for run in equal_runs(rows.first):
        early, late = (run[:, side].ravel() for side in np.triu_indices(run.shape[1], 1))
        index = structure.index(rows.time[early].astype(np.intp), rows.time[late].astype(np.intp))
        a, b = rows.W[-1, early], rows.W[-1, late]
        sums += [np.bincount(index, product, sums.shape[1]) for product in (a * b, a * a, b * b)]
    return (sums[0] / np.sqrt(sums[1] * sums[2] + 1e-300))[1:]


def match_moments(at: Deviance) -> Deviance:
    """Update each G by the method of moments, as if the groups were balanced.

    Newton steps on the average information at most double a variance that is too small,
    and overshoot one that is too large.
    """
    system, space = at.system, at.system.space
    for _ in range(10 if space.spans else 0):
        G = space.matrix(at.point.theta)
        observed = space.slope_matrix(-system.dof * at.rss_slope)
        slope = space.slope_matrix(at.gradient)
        expected, new = slope + observed, G.copy()
        for span, count in zip(space.spans, space.levels, strict=True):
            inverse, failed = lapack.dposv(expected[span, span], np.eye(span.stop - span.start))[1:]
            if not failed:
                new[span, span] -= count * inverse @ slope[span, span] @ inverse
        left = system.dof - np.vdot(observed, G), system.dof - np.vdot(expected, G)
        if min(left) <= 0:
            break
        theta = at.point.theta.copy()
        theta[: space.n_random] = space.entries(new) * left[1] / left[0]
        # Stay off the boundary: whether the optimum lies there is for exact steps to find.
        theta[: space.n_random] = (
            space.point(theta).theta[: space.n_random] + 1e-3 * space.on_diagonal
        )
        trial = evaluate(system, theta)
        if trial is None or trial.deviance > at.deviance:
            break
        grew = (trial.point.values > 2 * at.point.values).any()
        at = trial
        if not grew:
            break
    return at
