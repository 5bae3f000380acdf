"""Tests and intervals that allow for the search among all candidate columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hdstat.core.checks import check_choice, check_number
from hdstat.core.false_discovery import qvalues
from hdstat.core.hypotheses import t_pvalue, t_quantile


@dataclass(frozen=True, eq=False)
class AdjustedInference:
    """Estimates of some coefficients, of which those not `named` were picked from many."""

    columns: np.ndarray
    classes: np.ndarray  # for a multinomial response, the class that is compared with the first
    estimate: np.ndarray
    se: np.ndarray
    df: float
    named: np.ndarray  # whether each was fixed before the data were seen
    n_candidates: int
    default: str = "holm"

    @property
    def statistic(self) -> np.ndarray:
        """The estimates over their standard errors."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimate / self.se

    def pvalues(self, adjust: str | None = None) -> np.ndarray:
        """Adjust over all candidates, counting those that have no estimate as a p-value of 1."""
        method = check_choice("adjust", adjust or self.default, ("holm", "bonferroni", "bh"))
        values, total = t_pvalue(self.statistic, self.df), self.n_candidates
        picked = np.flatnonzero(~self.named & np.isfinite(values))
        if method == "bh":
            values[picked] = qvalues(values[picked], n_tests=total)
            return values
        picked = picked[np.argsort(values[picked])]
        rising, before = values[picked], np.arange(len(picked))
        adjusted = np.maximum.accumulate(rising * (total - before * (method == "holm")))
        values[picked] = np.minimum(adjusted, 1)
        return values

    def limits(self, alpha: float) -> np.ndarray:
        """Return lower and upper limits, which hold for all candidates at once."""
        alpha = check_number("alpha", alpha, 0, 1, strict=True)
        single, joint = (t_quantile(alpha / m, self.df) for m in (1, max(self.n_candidates, 1)))
        half = np.where(self.named, single, joint) * self.se
        return np.column_stack([self.estimate - half, self.estimate + half])
