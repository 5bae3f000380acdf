"""From scores to log-odds, without changing any score's sign or rank."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hdstat.discriminant.methods.rules import row_weights
from hdstat.solvers.families import BINOMIAL
from hdstat.solvers.newton import fit_glm


@dataclass(frozen=True)
class LogOddsCurve:
    """The log-odds ``factor * asinh(score / reach)``.

    They are nearly linear over the usual scores, and give little trust to far larger ones.
    """

    factor: float
    reach: float

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Return the log-odds of the positive class."""
        return self.factor * np.arcsinh(scores / self.reach)


def calibrate_scores(scores: np.ndarray, y: np.ndarray, prior: float) -> LogOddsCurve:
    """Fit the log-odds to held-out scores, by likelihood.

    Platt's (1999) softened targets keep them finite when the scores separate the classes.
    """
    reach = float(np.quantile(np.abs(scores), 0.9) or np.abs(scores).max() or 1.0)
    # Unclipped, one wild row on the wrong side would flatten every probability to a half.
    margin = np.arcsinh(np.clip(np.where(y, scores, -scores) / reach, -2, 2))
    size, pull = np.where(y, np.count_nonzero(y), np.count_nonzero(~y)), row_weights(y, prior)
    targets = (size + 1) / (size + 2)
    fit = fit_glm(margin[:, None], targets, BINOMIAL, weights=pull, start=np.zeros(1))
    # Scores that are no better than a coin still keep their sign.
    return LogOddsCurve(max(float(fit.beta[0]), math.exp(-7)), reach)
