"""From a rule's scores to the classes' probabilities, by a curve fitted to out-of-fold scores."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from hdstat.solvers.newton import Optimum, Sums, minimize


def log_softmax(scores: np.ndarray) -> np.ndarray:
    """Return log-probabilities along the last axis. scipy's checks would take longer than this."""
    gaps = scores - scores.max(axis=-1, keepdims=True)
    return gaps - np.log(np.exp(gaps).sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class Calibration:
    """Class k has the log-probability ``offsets[k] + slope * asinh(gap / reach)``, less a constant.

    The gap is the class's score less the row's highest score. The curve is nearly linear over the
    usual gaps and logarithmic beyond them, so extreme scores do not give extreme probabilities.
    """

    offsets: np.ndarray
    slope: float = 0.0
    reach: float = 1.0

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """Return the log-probabilities of rows that have a score for each class."""
        gaps = scores - scores.max(axis=1, keepdims=True)
        return log_softmax(self.offsets + self.slope * np.arcsinh(gaps / self.reach))

    @property
    def cut(self) -> float:
        """The log-odds score at which two classes are equally likely; infinite if there is none."""
        lead = float(self.offsets[0] - self.offsets[1])
        if abs(lead) >= 700 * self.slope:
            return math.inf if lead >= 0 else -math.inf
        return self.reach * math.sinh(lead / self.slope)


def _fit(u: np.ndarray, targets: np.ndarray, start: np.ndarray, free_slope: bool) -> Optimum:
    """Fit the log-probabilities ``a_k + b u_k``. The parameters are each a but the first, and b."""
    # Sums over a row's few classes are many times faster when each class is contiguous.
    K, u, targets = u.shape[1], np.asfortranarray(u), np.asfortranarray(targets)

    def sums(beta: np.ndarray, hessian: bool) -> Sums:
        logs = log_softmax(np.append(0.0, beta[: K - 1]) + (beta[-1] if free_slope else 1.0) * u)
        p = np.exp(logs)
        centred = u - (p * u).sum(axis=1, keepdims=True)
        H = np.empty((K + 1, K + 1))
        H[:K, :K] = np.diag(p.sum(axis=0)) - p.T @ p
        H[K, :K] = H[:K, K] = (p * centred).sum(axis=0)
        H[K, K] = np.vdot(p.T, centred.T**2)
        gradient = np.append((p - targets).sum(axis=0), np.vdot((p - targets).T, u.T))
        free = slice(1, K + free_slope)
        return Sums(-float(np.vdot(targets.T, logs.T)), gradient[free], H[free, free])

    return minimize(sums, start, tol=1e-9)


def calibrate_scores(
    scores: np.ndarray, y: np.ndarray, priors: np.ndarray, rows_per_group: float = 1.0
) -> Calibration:
    """Fit the curve to held-out `scores`, which have a column for each class.

    Platt's (1999) smoothed targets keep the slope finite when the scores separate the classes. The
    slope is then shrunk according to its likelihood ratio statistic, so that an uninformative rule
    gives the priors.
    """
    K, counts, scores = len(priors), np.bincount(y), np.asfortranarray(scores)
    gaps, own = scores - scores.max(axis=1, keepdims=True), np.eye(K)[y]
    margins = -np.sort(gaps, axis=1)[:, -2]
    reach = float(np.quantile(margins, 0.9) or margins.max() or 1.0)
    # Without clipping, one badly misclassified outlier would pull the slope towards zero.
    gaps = np.maximum(gaps, -2 * reach)
    doubt = 1 / (counts[y, None] / rows_per_group + 2)
    targets = own * (1 - doubt) + (1 - own) * doubt / (K - 1)
    totals = targets.sum(axis=0)
    start = np.append(np.log(totals[1:] / totals[0]), 0.0)
    fit, sharp = (_fit(np.arcsinh(gaps / r), targets, start, True) for r in (reach, reach / 30))
    # One class's scores may vary far less than another's, as is common for a quadratic rule. The
    # nearly linear curve then misplaces the cut, so a more strongly bent one is used if it fits
    # clearly better.
    if 2 * (fit.value - sharp.value) > 6 * rows_per_group:
        fit, reach = sharp, reach / 30
    # Each of two rows in different folds helps to fit the rule that scores the other, so their
    # chance similarity counts twice. That doubles the null likelihood ratio statistic, so half of
    # the statistic is used.
    ratio = (-float(totals @ np.log(totals / len(y))) - fit.value) / rows_per_group
    if fit.beta[-1] <= 0 or ratio <= 1:
        return Calibration(np.log(priors))
    slope = float(fit.beta[-1]) * (1 - 1 / ratio)
    offsets = np.append(0.0, _fit(slope * np.arcsinh(gaps / reach), own, fit.beta[:-1], False).beta)
    return Calibration(offsets + np.log(priors / counts), slope, reach)
