"""Estimate how far the factors moved the estimates, from the features that look unchanged.

Features are in columns. `y` holds their whitened estimates and `b` their loadings, both in units
of the feature's noise. A null feature has ``y = w' b + noise``, and the others have wider noise.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

#: The fit is in doubt if the variance of the apparently null features exceeds this.
WIDE = 1.2
_LEAST_SCALE = 16.0  # the variance of changed features, over that of null ones
_ROUNDS, _SPREAD_ROUNDS = 50, 20
_TOLERANCE = 0.003  # in standard deviations of a factor
_RESTARTS = (-2, 2)  # in standard deviations of a factor


def prior_precision(w: np.ndarray, d: int) -> np.ndarray:
    """Return the precision of each shift's prior, which is normal out to 2 SD, with heavy tails.

    A normal prior would shrink the large shift of a batch effect, and so bias every test.
    """
    return d / np.maximum(np.einsum("kq,kq->k", w, w) * (d / (4 * w.shape[1])), 1)


@dataclass(frozen=True)
class Shift:
    """A fit of the mixture.

    Attributes
    ----------
    w : ndarray
        A row for each factor and a column for each hypothesis.
    information : ndarray
        The inverse of the covariance of a column of `w`.
    spread : float
        The variance of the apparently null features, which is 1 if they are truly null.
    closeness : float
        The mean Gaussian kernel of the residuals. Of several fits, the highest is chosen.
    """

    w: np.ndarray
    information: np.ndarray
    spread: float
    closeness: float
    rounds: int


@dataclass(frozen=True)
class Mixture:
    """Student statistics on `df` degrees of freedom, with loadings estimated on `d`."""

    y: np.ndarray
    b: np.ndarray
    df: np.ndarray
    d: int

    def fit(self) -> Shift:
        """Fit from a shift of zero. A least-squares start would absorb correlated true effects."""
        fits = [self.refine(np.zeros((len(self.b), len(self.y))))]
        if fits[0].spread > WIDE and len(self.b):
            first = fits[0].w[0]
            for step in _RESTARTS:
                start = fits[0].w.copy()
                start[0] += step * first / (np.sqrt(self.d * first @ first) + 1e-300)
                fits.append(self.refine(start))
        return max(fits, key=lambda fit: fit.closeness)

    def refine(self, w: np.ndarray, hold: bool = False) -> Shift:
        """Run expectation-maximisation from `w`. With `hold`, `w` stays fixed."""
        q, share, scale, rounds = len(self.y), 0.8, _LEAST_SCALE, 0
        top = self.df + q
        while rounds < _ROUNDS:
            rounds, squares = rounds + 1, self._squares(w)
            null, share, near, far = self._classify(squares, share, 1.0, scale)
            changed = (1 - null) * top
            total = q * max(len(null) - null.sum(), 1e-12)
            scale = max(_LEAST_SCALE, changed @ (squares / far) / total)
            weighted = self.b * (null * top / near)
            information = weighted @ self.b.T + np.diag(prior_precision(w, self.d))
            old, w = w, w if hold else np.linalg.solve(information, weighted @ self.y.T)
            if np.abs(w - old).max(initial=0) * np.sqrt(self.d) < _TOLERANCE:
                break
        squares = self._squares(w)
        closeness = float(np.exp(-squares / (2 * q)).mean())
        return Shift(w, information, self._spread(squares, share, scale), closeness, rounds)

    def _squares(self, w: np.ndarray) -> np.ndarray:
        residuals = self.y - w.T @ self.b
        dual = np.dot(np.linalg.inv(np.eye(w.shape[1]) + w.T @ w), residuals)
        return np.einsum("qj,qj->j", residuals, dual)

    def _classify(
        self, squares: np.ndarray, share: float, narrow: float, wide: float
    ) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
        """Return the chances of being null, their mean, and the two densities' kernels."""
        q, p = self.y.shape
        near, far = self.df + squares / narrow, self.df + squares / wide
        odds = np.exp(np.minimum(np.log(near / far) * (self.df + q) / 2, 500))
        null = 1 / (1 + odds * ((1 - share) / share * (narrow / wide) ** (q / 2)))
        return null, max(min(null.sum(), p - 1) / p, 0.5), near, far

    def _spread(self, squares: np.ndarray, share: float, scale: float) -> float:
        """Estimate the null component's variance, which weak true effects raise above 1."""
        q, spread = len(self.y), 1.0
        weighted = squares * (self.df + q) / q
        for _ in range(_SPREAD_ROUNDS):
            null, share, near, _far = self._classify(squares, share, spread, max(scale, 9 * spread))
            old, spread = spread, max(float(null @ (weighted / near) / null.sum()), 1e-6)
            if abs(spread - old) < 1e-3:
                break
        return spread
