"""The multinomial family, whose response and predictor have a last axis of classes."""

from __future__ import annotations

import numpy as np

from hdstat.solvers.families import Derivatives, Family


def _softmax(eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes' probabilities, and the logarithm of what normalised them."""
    top = eta.max(axis=-1, keepdims=True)
    odds = np.exp(eta - top)
    total = odds.sum(axis=-1, keepdims=True)
    return odds / total, top + np.log(total)


def _derivatives(eta: np.ndarray, y: np.ndarray) -> Derivatives:
    shares, log_total = _softmax(eta)
    return (y * (log_total - eta)).sum(axis=-1), shares - y, shares * (1 - shares)


def _mean(eta: np.ndarray) -> np.ndarray:
    return _softmax(eta)[0]


def _link(shares: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(shares)
        return logs - logs.mean(axis=-1, keepdims=True)


class _Multinomial(Family):
    def least_loss(self, y: np.ndarray) -> np.ndarray:
        return np.zeros(y.shape[:-1])


#: The response marks each row's class with a 1. The second derivatives are the Hessian's diagonal.
MULTINOMIAL = _Multinomial("multinomial", _derivatives, _mean, _link, (0, 1))
