"""What a fit of POET found."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hdstat.core.formula.design import Design
from hdstat.core.results import FitRecord
from hdstat.covariance.poet.thresholds import is_definite


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class POETRecord(FitRecord):
    """The factors and the sparse remainder, of the columns that `varies` marks."""

    design: Design
    labelled: bool  # whether the columns' names are the user's own
    names: list[str]
    n_missing: np.ndarray  # in each column
    varies: np.ndarray
    eigenvalues: np.ndarray
    factors: np.ndarray
    loadings: np.ndarray
    remainder: sparse.csr_array
    threshold: float
    rule: str
    factor_rule: str

    @property
    def density(self) -> float:
        """The share of the remainder's entries off the diagonal that are not zero."""
        p = len(self.loadings)
        return (self.remainder.nnz - p) / max(p * (p - 1), 1)

    @cached_property
    def is_positive_definite(self) -> bool:
        """Whether the remainder is positive definite."""
        upper, sd = sparse.triu(self.remainder, 1), np.sqrt(self.remainder.diagonal())
        upper.data = upper.data / (sd[upper.row] * sd[upper.col])
        return is_definite(upper)
