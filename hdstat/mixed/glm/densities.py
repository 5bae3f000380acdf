"""The response's distributions, with the further derivatives that Laplace's approximation needs.

A loss is a row's negative log density, without the `constant` that is free of the predictor. A
binomial response is a proportion here, and its trials are part of the row's weight.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hdstat.solvers.families import BINOMIAL, POISSON, PROBIT, Derivatives

#: Each family's links, the default first.
LINKS = {
    "binomial": ("logit", "probit", "cloglog"),
    "poisson": ("log",),
    "negative_binomial": ("log",),
    "gamma": ("log",),
}

_LEAST_EXCESS = 1e-14  # the negative binomial's lowest `phi`, which represents the Poisson limit


class Density:
    """The Poisson distribution, and the base of the others.

    `phi` is the working form of a dispersion parameter, if `bounds` gives it limits.
    """

    family, link = "poisson", "log"
    bounds: tuple[tuple[float, float], ...] = ()
    parameter = ""

    def derivatives(self, eta: np.ndarray, y: np.ndarray, phi: float) -> Derivatives:
        """Return the loss and its first two derivatives in the predictor."""
        return POISSON.derivatives(eta, y)

    def at_nodes(self, eta: np.ndarray, y: np.ndarray, phi: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss and its slope alone, to absolute rather than relative precision."""
        return self.derivatives(eta, y, phi)[:2]

    def third(self, eta: np.ndarray, y: np.ndarray, phi: float, found: Derivatives) -> np.ndarray:
        """Return the third derivative, given the `derivatives`."""
        return found[2]

    def in_phi(self, eta: np.ndarray, y: np.ndarray, phi: float) -> Derivatives:
        """Differentiate each of the `derivatives` in `phi`."""
        raise NotImplementedError

    def constant(self, y: np.ndarray, phi: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the negative log density's terms in `phi` but not `eta`, and their derivative."""
        raise NotImplementedError

    def start(self, y: np.ndarray, mean: np.ndarray) -> list[float]:
        """Return a rough `phi`, if there is one."""
        return []

    def reported(self, phi: float) -> float:
        """Return the dispersion parameter as users know it."""
        raise NotImplementedError

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """Invert the link."""
        return np.exp(eta)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        """Apply the link."""
        return np.log(mean)

    def average(self, eta: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return the mean, averaged over a normal term with this variance in the predictor."""
        return np.exp(eta + variance / 2)

    def variance(self, mean: np.ndarray, phi: float) -> np.ndarray:
        """Return the response's variance, in one trial."""
        return mean

    def latent_variance(self, mean: float, phi: float) -> float:
        """Return the residual variance on the link's scale (Nakagawa et al., 2017)."""
        return math.log1p(float(self.variance(np.array(mean), phi)) / mean**2)

    def draw(self, rng: np.random.Generator, mean: np.ndarray, trials: Any, phi: float) -> Any:
        """Simulate responses."""
        return rng.poisson(np.minimum(mean, 1e18))  # numpy's limit


class Binomial(Density):
    """What the binomial distribution's links share."""

    family = "binomial"
    _latent: float

    def average(self, eta: np.ndarray, variance: np.ndarray) -> np.ndarray:
        # The trapezoid rule converges geometrically once its step resolves the link's own scale.
        sd = np.sqrt(variance)
        nodes = np.linspace(-9, 9, 37 + int(60 * min(sd.max(initial=0), 100)))
        weights = special.softmax(-(nodes**2) / 2)
        total = np.zeros(len(eta))
        for node, weight in zip(nodes, weights, strict=True):
            total += weight * self.mean(eta + sd * node)
        return total

    def variance(self, mean: np.ndarray, phi: float) -> np.ndarray:
        return mean * (1 - mean)

    def latent_variance(self, mean: float, phi: float) -> float:
        return self._latent

    def draw(self, rng: np.random.Generator, mean: np.ndarray, trials: Any, phi: float) -> Any:
        return rng.binomial(np.asarray(trials, dtype=np.int64), mean)


class Logit(Binomial):
    """The binomial distribution with the logit link."""

    link, _latent = "logit", math.pi**2 / 3

    def derivatives(self, eta: np.ndarray, y: np.ndarray, phi: float) -> Derivatives:
        return BINOMIAL.derivatives(eta, y)

    def at_nodes(self, eta: np.ndarray, y: np.ndarray, phi: float) -> tuple[np.ndarray, np.ndarray]:
        if eta.max() > 700:  # the exponential would overflow
            return super().at_nodes(eta, y, phi)
        inverse = 1 + np.exp(eta)  # 1 / P(failure)
        return np.log(inverse) - y * eta, (1 - y) - 1 / inverse

    def third(self, eta: np.ndarray, y: np.ndarray, phi: float, found: Derivatives) -> np.ndarray:
        return found[2] * (1 - 2 * (found[1] + y))

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return BINOMIAL.mean(eta)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return BINOMIAL.link(mean)


class Probit(Binomial):
    """The binomial distribution with the probit link."""

    link, _latent = "probit", 1.0

    def derivatives(self, eta: np.ndarray, y: np.ndarray, phi: float) -> Derivatives:
        if not (y % 1).any():
            return PROBIT.derivatives(eta, y)
        yes, no = (PROBIT.derivatives(eta, np.array(outcome)) for outcome in (1.0, 0.0))
        loss, slope, curvature = (y * a + (1 - y) * b for a, b in zip(yes, no, strict=True))
        return loss, slope, curvature

    def third(self, eta: np.ndarray, y: np.ndarray, phi: float, found: Derivatives) -> np.ndarray:
        if not (y % 1).any():
            return found[2] * (2 * found[1] - eta) - found[1]
        outcomes = np.array(1.0), np.array(0.0)
        yes, no = (self.third(eta, k, phi, PROBIT.derivatives(eta, k)) for k in outcomes)
        return y * yes + (1 - y) * no

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return PROBIT.mean(eta)

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return PROBIT.link(mean)


class Cloglog(Binomial):
    """The binomial distribution with the complementary log-log link."""

    link, _latent = "cloglog", math.pi**2 / 6

    @staticmethod
    def _parts(eta: np.ndarray) -> Derivatives:
        """Return the hazard, the chance of a success, and the slope of that chance's logarithm."""
        hazard = np.exp(np.clip(eta, -600, 200))
        chance = -np.expm1(-hazard)
        return hazard, chance, hazard * np.exp(-hazard) / chance

    def derivatives(self, eta: np.ndarray, y: np.ndarray, phi: float) -> Derivatives:
        hazard, chance, ratio = self._parts(eta)
        failure, bend = (1 - y) * hazard, np.maximum(ratio * (hazard + ratio - 1), 0)
        return failure - y * np.log(chance), failure - y * ratio, failure + y * bend

    def third(self, eta: np.ndarray, y: np.ndarray, phi: float, found: Derivatives) -> np.ndarray:
        hazard, _, ratio = self._parts(eta)
        gap = hazard + ratio - 1
        return (1 - y) * hazard + y * ratio * (hazard - gap * (gap + ratio))

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self._parts(eta)[1]

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        return np.log(-np.log1p(-mean))


def _log_remainder(x: np.ndarray) -> np.ndarray:
    """Return (x - log(1 + x)) / x^2, also near zero."""
    safe = np.maximum(x, 1e-3)
    series = 1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))
    return np.where(x < 1e-3, series, (1 - np.log1p(safe) / safe) / safe)


@dataclass(frozen=True)
class NegativeBinomial(Density):
    """Counts with variance mu + mu^2 / theta.

    `phi` is the log of the variance over the mean at a `typical` count. So the Poisson limit is a
    bound that a search can reach, as a variance of zero is, and not a point at infinity.
    """

    typical: float
    family, parameter = "negative_binomial", "1/theta"
    bounds = ((_LEAST_EXCESS, 40.0),)

    def _alpha(self, phi: float) -> float:
        return math.expm1(phi) / self.typical

    def derivatives(self, eta: np.ndarray, y: np.ndarray, phi: float) -> Derivatives:
        alpha, mean = self._alpha(phi), np.exp(eta)
        excess = alpha * mean
        shrink = 1 / (1 + excess)
        loss = (y + 1 / alpha) * np.log1p(excess) - y * eta
        return loss, (mean - y) * shrink, mean * (1 + alpha * y) * shrink * shrink

    def third(self, eta: np.ndarray, y: np.ndarray, phi: float, found: Derivatives) -> np.ndarray:
        return found[2] * (2 / (1 + self._alpha(phi) * np.exp(eta)) - 1)

    def in_phi(self, eta: np.ndarray, y: np.ndarray, phi: float) -> Derivatives:
        mean = np.exp(eta)
        excess, scaled = self._alpha(phi) * mean, mean * (math.exp(phi) / self.typical)
        shrink = 1 / (1 + excess)
        gap = (y - mean) * shrink
        loss = scaled * (gap + mean * _log_remainder(excess))
        scaled *= shrink
        return loss, scaled * gap, scaled * shrink * (2 * gap - y)

    def constant(self, y: np.ndarray, phi: float) -> tuple[np.ndarray, np.ndarray]:
        alpha = self._alpha(phi)
        theta, x = 1 / alpha, alpha * y
        if theta < 1000:
            value = special.gammaln(y + theta) - math.lgamma(theta) + y * math.log(alpha)
            slope = theta * (y - theta * (special.digamma(y + theta) - special.digamma(theta)))
        else:  # Stirling's series, in which the large terms cancel exactly
            rest = y * _log_remainder(x)
            value = (y - 0.5) * np.log1p(x) - x * rest - alpha * x / (1 + x) / 12
            slope = y * rest - y / (2 + 2 * x) + (1 / (1 + x) ** 2 - 1) / 12
        return -value, slope * (-math.exp(phi) / self.typical)

    def start(self, y: np.ndarray, mean: np.ndarray) -> list[float]:
        alpha = ((y - mean) ** 2 - mean).sum() / (mean @ mean)
        return [math.log1p(max(alpha * self.typical / 2, 0.1))]  # groups explain about half

    def reported(self, phi: float) -> float:
        return math.expm1(phi - _LEAST_EXCESS) / self.typical  # exactly zero on the bound

    def variance(self, mean: np.ndarray, phi: float) -> np.ndarray:
        return mean * (1 + self._alpha(phi) * mean)

    def draw(self, rng: np.random.Generator, mean: np.ndarray, trials: Any, phi: float) -> Any:
        alpha = self._alpha(phi)
        return super().draw(rng, rng.gamma(1 / alpha, alpha * mean), trials, phi)


class Gamma(Density):
    """Positive values with variance mu^2 / shape. `phi` is the log of the shape."""

    family, parameter = "gamma", "shape"
    bounds = ((-10.0, 25.0),)

    def derivatives(self, eta: np.ndarray, y: np.ndarray, phi: float) -> Derivatives:
        shape, gap = math.exp(phi), np.log(y) - eta
        excess = np.expm1(gap)
        return shape * (excess - gap), -shape * excess, shape * (1 + excess)

    def third(self, eta: np.ndarray, y: np.ndarray, phi: float, found: Derivatives) -> np.ndarray:
        return -found[2]

    def in_phi(self, eta: np.ndarray, y: np.ndarray, phi: float) -> Derivatives:
        return self.derivatives(eta, y, phi)

    def constant(self, y: np.ndarray, phi: float) -> tuple[np.ndarray, np.ndarray]:
        shape = math.exp(phi)
        if shape < 1000:
            value = math.lgamma(shape) + shape * (1 - phi)
            slope = shape * (special.digamma(shape) - phi)
        else:  # Stirling's series
            value = (math.log(2 * math.pi) - phi) / 2 + 1 / (12 * shape)
            slope = -1 / 2 - 1 / (12 * shape)
        return np.full(len(y), value), np.full(len(y), slope)

    def start(self, y: np.ndarray, mean: np.ndarray) -> list[float]:
        return [-math.log(max(2 * np.mean(y / mean - 1 - np.log(y / mean)), 1e-10))]

    def reported(self, phi: float) -> float:
        return math.exp(phi)

    def variance(self, mean: np.ndarray, phi: float) -> np.ndarray:
        return mean**2 * math.exp(-phi)

    def draw(self, rng: np.random.Generator, mean: np.ndarray, trials: Any, phi: float) -> Any:
        return np.maximum(rng.gamma(math.exp(phi), mean * math.exp(-phi)), 1e-300)


def density_of(family: str, link: str, y: np.ndarray) -> Density:
    """Return the distribution of a response."""
    if family == "binomial":
        return {"logit": Logit(), "probit": Probit(), "cloglog": Cloglog()}[link]
    if family == "negative_binomial":
        return NegativeBinomial(max(float(y.mean()), 1e-3))
    return Gamma() if family == "gamma" else Density()
