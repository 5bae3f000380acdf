"""The tests before and after the factors are removed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from hdstat.core.results import FitRecord
from hdstat.multitest.inference.joint import JointStatistics
from hdstat.multitest.inference.statistics import NullLaw, TStatistics

Tests = TypeVar("Tests", TStatistics, JointStatistics)


@dataclass(frozen=True)
class Choice(Generic[Tests]):
    """The two tests between which the default for raw data chooses.

    Attributes
    ----------
    in_doubt : bool
        Whether the contrast moves with the factors, as a broad response and a batch both do.
    confounded : bool
        Whether the factors were to be removed in any case.
    spread : float
        The variance of the adjusted statistics that look null.
    """

    factor_adjusted: Tests
    moderated: Tests
    in_doubt: bool
    confounded: bool
    spread: float


@dataclass(frozen=True)
class Adjustment(Generic[Tests]):
    """The tests and the factors of the features that could be tested.

    Attributes
    ----------
    tested : ndarray of int
        Their positions among the user's features.
    adjusted : TStatistics or JointStatistics
        The tests that are reported.
    corrections : dict
        The sizes of the corrections for an estimated covariance, by name.
    n_removed : int, optional
        How many leading factors the `adjusted` tests are free of, if the fit chose that.
    n_unadjusted : int
        How many statistics the safeguards left as they were.
    """

    tested: np.ndarray
    unadjusted: Tests
    adjusted: Tests
    null_law: NullLaw
    loadings: np.ndarray
    uniqueness: np.ndarray
    eigenvalues: np.ndarray
    realized: np.ndarray
    record: FitRecord
    corrections: dict[str, float] = field(default_factory=dict)
    n_removed: int | None = None
    n_unadjusted: int = 0
    choice: Choice[Tests] | None = None

    @property
    def n_factors(self) -> int:
        """The number of factors."""
        return self.loadings.shape[1]
