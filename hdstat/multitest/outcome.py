"""What a fit hands to its Results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from hdstat.multitest.decomposition import Decomposition
from hdstat.multitest.options import Choices
from hdstat.multitest.statistics import Adjustment


@dataclass(frozen=True)
class Outcome:
    """The tests, and how they came about.

    Attributes
    ----------
    reasons : dict
        For each reason to leave a feature out, which features it holds for. The first counts.
    plain, balanced : Decomposition, optional
        The factors of raw data, before and after weighting its `groups`.
    groups : ndarray of int, optional
        Each sample's group, if groups were weighted.
    """

    adjustment: Adjustment[Any]
    choices: Choices
    reasons: dict[str, np.ndarray]
    plain: Decomposition | None = None
    balanced: Decomposition | None = None
    groups: np.ndarray | None = None
