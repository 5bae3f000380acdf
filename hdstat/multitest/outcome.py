"""What the numerics of a fit return."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hdstat.multitest.contrasts import Contrast
from hdstat.multitest.factors.decomposition import Decomposition
from hdstat.multitest.inference.adjustment import Adjustment


@dataclass(frozen=True)
class Outcome:
    """The tests, and how they came about.

    Attributes
    ----------
    covariance, factor_rule, factor_fit : str
        The estimator, the rule and the regression that were used.
    reasons : dict
        For each reason to leave a feature out, which features it holds for. The first counts.
    at_limit : bool
        Whether the rule took as many factors as it may.
    plain, balanced : Decomposition, optional
        The factors of raw data, before and after weighting its `groups`.
    groups : ndarray of int, optional
        Each sample's group, if groups were weighted.
    samples : Index, optional
        The labels of the rows that were fitted, which may be means of replicates.
    replicates : str
        How replicates were treated, if the formula names any.
    """

    adjustment: Adjustment[Any]
    covariance: str
    factor_rule: str
    factor_fit: str
    reasons: dict[str, np.ndarray]
    contrast: Contrast | None = None
    at_limit: bool = False
    plain: Decomposition | None = None
    balanced: Decomposition | None = None
    groups: np.ndarray | None = None
    samples: pd.Index | None = None
    replicates: str = ""
