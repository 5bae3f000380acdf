"""The record of a graphical lasso, which its results, reports and plots only read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hdstat.core.results import FitRecord
from hdstat.core.tuning import Tuning
from hdstat.covariance.glasso.search import GlassoSettings
from hdstat.covariance.glasso.solver import GlassoSolution


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GlassoRecord(FitRecord):
    """A fit at one penalty, or at each of a path's.

    `nobs` is None for a covariance that came without it. The `solutions` are for the columns
    divided by `sd`. `edge_counts` gives the size of each graph that EBIC judged. `X` holds the
    rows, if there are any, and `groups` the codes of those that belong together.
    """

    names: list[str]
    nobs: int | None
    n_dropped: int
    settings: GlassoSettings
    sd: np.ndarray
    solutions: Sequence[GlassoSolution]
    tuning: Tuning | None = None
    edge_counts: Sequence[int] = ()
    X: np.ndarray | None = None
    groups: np.ndarray | None = None

    @property
    def solution(self) -> GlassoSolution:
        """The solution at the smallest penalty, which is the only one unless this is a path."""
        return self.solutions[-1]

    def steps(self) -> list[GlassoRecord]:
        """Return a record for each penalty of a path."""
        return [
            replace(
                self, solutions=[s], converged=s.converged, iterations=s.sweeps, message=s.failure
            )
            for s in self.solutions
        ]
