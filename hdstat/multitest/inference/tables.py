"""The columns of the tables of features."""

from __future__ import annotations

import numpy as np

from hdstat.core.checks import check_number
from hdstat.multitest.inference.joint import JointStatistics
from hdstat.multitest.inference.statistics import TStatistics, upper_quantile


def limits(tests: TStatistics, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper limits of two-sided intervals."""
    half = upper_quantile(check_number("alpha", alpha, 0, 1, strict=True) / 2, tests.df)
    return tests.limit(half), tests.limit(-half)


def columns(
    tests: TStatistics | JointStatistics,
    which: np.ndarray,
    pvalues: np.ndarray,
    qvalues: np.ndarray,
    hypotheses: list[str],
    alpha: float | None = None,
) -> dict[str, np.ndarray]:
    """Describe the tests at the positions `which`; with `alpha`, single ones get an interval."""
    evidence = {"pvalue": pvalues[which], "qvalue": qvalues[which]}
    if isinstance(tests, JointStatistics):
        names = [f"estimate[{name}]" for name in hypotheses]
        estimates = dict(zip(names, tests.effect[which].T, strict=True))
        return estimates | {"F": tests.values[which]} | evidence
    some = tests.take(which)
    found = {"estimate": some.effect, "se": some.se, "t": some.values} | evidence
    if alpha is not None:
        found["lower"], found["upper"] = limits(some, alpha)
    return found
