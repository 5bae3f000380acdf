"""Distributions of a response, each with its link. A solver reads nothing else about them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Family:
    """A distribution and a link.

    Attributes
    ----------
    name : str
    derivatives : callable
        Takes the linear predictor and the response. It returns each row's negative
        log-likelihood, without the terms that lack the predictor, and its first two derivatives.
        The first must tend to 0 as the mean nears a response that lies on one of the `bounds`.
    mean, link : callable
        From the linear predictor to the response's mean, and back.
    bounds : tuple of float
        The range of the mean.
    fused : callable, optional
        `derivatives` as one loop, for the path solver, which otherwise has numba compile
        `derivatives` itself in each process. It takes the response, the weights, the predictor
        and an empty array. It overwrites the predictor with minus the first derivative, fills
        the array with the weighted second, and returns the weighted sum of the losses.
    """

    name: str
    derivatives: Callable[[np.ndarray, np.ndarray], Derivatives]
    mean: Callable[..., np.ndarray]
    link: Callable[..., np.ndarray]
    bounds: tuple[float, float] = (-math.inf, math.inf)
    fused: Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], float] | None = None

    def least_loss(self, y: np.ndarray) -> np.ndarray:
        """Return each row's loss in the saturated model, whose mean is the response."""
        least, inside = np.zeros(y.shape), (self.bounds[0] < y) & (y < self.bounds[1])
        least[inside] = self.derivatives(self.link(y[inside]), y[inside])[0]
        return least

    def null_intercept(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Return the intercept that fits best alone, under `weights` that sum to one."""
        level = self.link(weights @ y) - weights @ offset
        for _ in range(200 if offset.any() else 0):
            _, slope, curvature = self.derivatives(offset + level, y)
            step = np.clip((weights @ slope) / (weights @ curvature), -1, 1)
            level = level - step
            if abs(step) < 1e-12:
                break
        return level

    def deviance(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return each row's deviance at the linear predictor `eta`."""
        return 2 * (self.derivatives(eta, y)[0] - self.least_loss(y))


def _logistic(eta: np.ndarray, y: np.ndarray) -> Derivatives:
    odds = np.exp(-np.abs(eta))
    tail = odds / (1 + odds)
    gap = (eta > 0) - y
    return np.log1p(odds) + gap * eta, gap - np.copysign(tail, gap + y - 0.5), tail * (1 - tail)


def _logistic_fused(y: np.ndarray, w: np.ndarray, eta: np.ndarray, curvature: np.ndarray) -> float:
    loss, product = 0.0, 1.0
    for i in range(len(y)):
        odds = math.exp(-abs(eta[i]))
        larger, gap = 1 / (1 + odds), (eta[i] > 0) - y[i]
        loss, product = loss + w[i] * gap * eta[i], product * larger
        eta[i] = (odds if eta[i] > 0 else -odds) * larger - gap
        curvature[i] = w[i] * odds * larger * larger
        if i + 1 == len(y) or w[i + 1] != w[i] or product < 1e-200:
            loss, product = loss - w[i] * math.log(product), 1.0  # Equal weights share a logarithm.
    return loss


def mills_ratio(index: np.ndarray) -> np.ndarray:
    """Return the normal density over the normal distribution function, in either tail."""
    return math.sqrt(2 / math.pi) / special.erfcx(-index / math.sqrt(2))


def _probit(eta: np.ndarray, y: np.ndarray) -> Derivatives:
    sign = 2 * y - 1
    index = sign * eta
    far = index < -30  # where the direct formulas, which are faster, underflow
    chance = special.ndtr(np.maximum(index, -30))
    loss, ratio = -np.log(chance), np.exp(-index * index / 2) / (math.sqrt(2 * math.pi) * chance)
    loss[far], ratio[far] = -special.log_ndtr(index[far]), mills_ratio(index[far])
    return loss, -sign * ratio, np.maximum(ratio * (ratio + index), 0)


def _poisson(eta: np.ndarray, y: np.ndarray) -> Derivatives:
    mean = np.exp(eta)
    return mean - y * eta, mean - y, mean


def _poisson_fused(y: np.ndarray, w: np.ndarray, eta: np.ndarray, curvature: np.ndarray) -> float:
    loss = 0.0
    for i in range(len(y)):
        mean = math.exp(eta[i])
        loss += w[i] * (mean - y[i] * eta[i])
        eta[i], curvature[i] = y[i] - mean, w[i] * mean
    return loss


def _gaussian(eta: np.ndarray, y: np.ndarray) -> Derivatives:
    return (eta - y) ** 2 / 2, eta - y, np.ones_like(eta)


#: The loss is half the squared error.
GAUSSIAN = Family("gaussian", _gaussian, np.positive, np.positive)
#: The response may be a proportion.
BINOMIAL = Family("binomial", _logistic, special.expit, special.logit, (0, 1), _logistic_fused)
#: The response is 0 or 1. numba cannot compile its derivatives, so it has no penalised path.
PROBIT = Family("probit", _probit, special.ndtr, special.ndtri, (0, 1))
POISSON = Family("poisson", _poisson, np.exp, np.log, (0, math.inf), _poisson_fused)

FAMILIES = {family.name: family for family in (GAUSSIAN, BINOMIAL, PROBIT, POISSON)}
