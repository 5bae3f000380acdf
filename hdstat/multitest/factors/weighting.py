"""Weight groups of samples whose noise differs, which would otherwise bias every test alike."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hdstat.multitest.factors.decomposition import Decomposition, Spectrum, decompose
from hdstat.multitest.factors.regression import Regression

_MOST_GROUPS = 50
_UNEQUAL = 1.3  # a ratio of variances from which weights gain power
_TOLERANCE = 1.03  # an error in a contrast's variance that costs under 0.02 in FDR at 0.10
_RIDGE = 0.05  # in degrees of freedom
_REWEIGHTINGS = 3


def group_noise(found: Decomposition, groups: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the groups' relative noise variances, and 3 standard errors of their log range.

    Each residual is a known combination of all groups' noise, so the variances can be solved for
    (Rao's MINQUE). Those that are not identified, as with pairs or single samples, are taken as 1.
    """
    size, Q = groups.max() + 1, found.removed
    grams = np.array([(Q[groups == g].T @ Q[groups == g]).ravel() for g in range(size)])
    mixing = grams @ grams.T + np.diag(np.bincount(groups, 2 * found.residual_share - 1))
    sampling = 2 / found.spectrum.size
    inverse = np.linalg.inv(mixing + max(sampling, _RIDGE) * np.eye(size))
    excess = np.bincount(groups, found.row_noise - found.residual_share)
    noise = np.maximum(1 + inverse @ excess, 0.1)
    extremes = np.eye(size)[noise.argmax()] - np.eye(size)[noise.argmin()]
    spread = inverse @ extremes
    return noise, float(3 * np.sqrt(sampling * abs(spread @ mixing @ spread)))


def _differ(noise: np.ndarray, chance: float, ratio: float) -> bool:
    return bool(np.log(noise.max() / noise.min()) > max(chance, np.log(ratio)))


def needs_weights(found: Decomposition, groups: np.ndarray, contrasts: np.ndarray) -> bool:
    """Tell whether the groups' noise differs widely, or enough to bias a contrast's variance."""
    if groups.max() >= _MOST_GROUPS:
        return False
    noise, chance = group_noise(found, groups)
    rows = found.regression.basis @ np.linalg.qr(found.regression.direction(contrasts))[0]
    own = np.linalg.eigvalsh((rows.T * noise[groups]) @ rows)
    pooled = np.average(noise[groups], weights=found.residual_share)
    biased = np.abs(np.log(own / pooled)).max() > np.log(_TOLERANCE)
    return _differ(noise, chance, _TOLERANCE if biased else _UNEQUAL)


def balance(
    found: Decomposition, groups: np.ndarray, count: Callable[[Spectrum], int]
) -> Decomposition:
    """Weight the rows until the `groups` are equally noisy. `count` gives a spectrum's factors."""
    for _ in range(_REWEIGHTINGS):
        noise, chance = group_noise(found, groups)
        if not _differ(noise, chance, _TOLERANCE):
            break
        old = found.regression
        regression = Regression(old.features, old.X, old.weights / np.sqrt(noise[groups]))
        spectrum = Spectrum(regression, found.spectrum.usable)
        found = decompose(spectrum, count(spectrum))
    return found
