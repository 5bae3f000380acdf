"""How well held-out scores separate the classes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from hdstat.discriminant.methods.rules import by_class, rayleigh_quotient, row_weights


def standard_error(
    losses: np.ndarray, y: np.ndarray, priors: np.ndarray, groups: np.ndarray
) -> float:
    """Return the standard error of a prior-weighted mean of `losses`, clustered by group."""
    parts = row_weights(y, priors)
    for rows in y == np.arange(len(priors))[:, None]:
        count = len(np.unique(groups[rows]))
        parts[rows] *= (losses[rows] - losses[rows].mean()) * math.sqrt(count / (count - 1))
    return float(np.linalg.norm(np.bincount(groups, parts)))


@dataclass(frozen=True)
class Performance:
    """Held-out `scores`, with codes from 0 for the classes `called` and `y`, and for the groups."""

    scores: np.ndarray
    called: np.ndarray
    y: np.ndarray
    priors: np.ndarray
    groups: np.ndarray

    @property
    def wrong(self) -> np.ndarray:
        """1 for each row that is misclassified, and 0 for the others."""
        return 1.0 * (self.called != self.y)

    @property
    def error(self) -> float:
        """The mean of `wrong`, with the classes weighted by their priors."""
        return float(row_weights(self.y, self.priors) @ self.wrong)

    def interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """Return Wilson's interval for `error`, with each group as one observation."""
        weights = np.bincount(self.groups, row_weights(self.y, self.priors))
        error, k = self.error, float(special.ndtri(1 - alpha / 2) ** 2 * (weights @ weights))
        reach = math.sqrt(max(k * error * (1 - error), 0) + k * k / 4)
        return max(error + k / 2 - reach, 0) / (1 + k), min((error + k / 2 + reach) / (1 + k), 1)

    @property
    def confusion(self) -> np.ndarray:
        """The counts, with a row for each actual class and a column for each predicted one."""
        K = len(self.priors)
        return np.bincount(K * self.y + self.called, minlength=K * K).reshape(K, K)

    @property
    def contrasted(self) -> range:
        """The classes that are set against the rest: of two, only the positive one."""
        return range(len(self.priors) == 2, len(self.priors))

    def lead(self, k: int) -> np.ndarray:
        """Return by how much the score of class `k` exceeds the highest of the others."""
        scores = by_class(self.scores, self.priors)
        return scores[:, k] - np.delete(scores, k, axis=1).max(axis=1)

    @property
    def shown_scores(self) -> np.ndarray:
        """The one score of two classes, or else the `lead` of each row's own class."""
        if len(self.priors) == 2:
            return self.scores
        return np.array([self.lead(k) for k in self.contrasted])[self.y, np.arange(len(self.y))]

    def roc(self, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return falling thresholds of a class's `lead`, with its false and true positive rates."""
        lead = self.lead(k)
        cuts = np.append(np.inf, np.unique(lead)[::-1])
        classes = lead[self.y != k], lead[self.y == k]
        false, true = (1 - np.searchsorted(np.sort(s), cuts) / len(s) for s in classes)
        return cuts, false, true

    @property
    def auc(self) -> float:
        """The mean area under the `contrasted` classes' `roc`."""
        curves = map(self.roc, self.contrasted)
        return float(np.mean([np.trapezoid(true, false) for _, false, true in curves]))

    @property
    def rayleigh_quotient(self) -> float:
        """The squared gap between two classes' scores, over their pooled variance."""
        if len(self.priors) > 2:
            return math.nan
        return float(rayleigh_quotient(self.scores, self.y == 1, self.priors[1]))
