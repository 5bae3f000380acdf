"""How well held-out scores separate two classes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from hdstat.discriminant.methods.rules import rayleigh_quotient, row_weights


@dataclass(frozen=True)
class Performance:
    """Held-out `scores`, with `y` True in the positive class, and each row's group from 0."""

    scores: np.ndarray
    y: np.ndarray
    prior: float
    groups: np.ndarray

    @property
    def wrong(self) -> np.ndarray:
        """1 for each row that is misclassified, and 0 for the others."""
        return 1.0 * ((self.scores > 0) != self.y)

    @property
    def error(self) -> float:
        """The mean of `wrong`, with the classes weighted by their priors."""
        return float(row_weights(self.y, self.prior) @ self.wrong)

    def interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """Return Wilson's interval for `error`, with each group as one observation."""
        weights = np.bincount(self.groups, row_weights(self.y, self.prior))
        error, k = self.error, float(special.ndtri(1 - alpha / 2) ** 2 * (weights @ weights))
        reach = math.sqrt(max(k * error * (1 - error), 0) + k * k / 4)
        return max(error + k / 2 - reach, 0) / (1 + k), min((error + k / 2 + reach) / (1 + k), 1)

    def standard_error(self, losses: np.ndarray) -> float:
        """Return that of a prior-weighted mean of `losses`, clustered by group."""
        parts = row_weights(self.y, self.prior)
        for rows in (self.y, ~self.y):
            count = len(np.unique(self.groups[rows]))
            parts[rows] *= (losses[rows] - losses[rows].mean()) * math.sqrt(count / (count - 1))
        return float(np.linalg.norm(np.bincount(self.groups, parts)))

    @property
    def confusion(self) -> np.ndarray:
        """The counts, with a row for each actual class and a column for each predicted one."""
        return np.bincount(2 * self.y + (self.scores > 0), minlength=4).reshape(2, 2)

    @property
    def roc(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Falling thresholds, and the rates of false and of true positives at them."""
        cuts = np.append(np.inf, np.unique(self.scores)[::-1])
        classes = self.scores[~self.y], self.scores[self.y]
        false, true = (1 - np.searchsorted(np.sort(s), cuts) / len(s) for s in classes)
        return cuts, false, true

    @property
    def auc(self) -> float:
        """The area under `roc`."""
        _, false, true = self.roc
        return float(np.trapezoid(true, false))

    @property
    def rayleigh_quotient(self) -> float:
        """The squared gap between the classes' scores, over their pooled variance."""
        return float(rayleigh_quotient(self.scores, self.y, self.prior))
