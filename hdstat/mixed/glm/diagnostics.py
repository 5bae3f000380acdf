"""Residuals of a generalised mixed model, and checks of its dispersion and its zeros."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from hdstat.core.errors import InputError
from hdstat.core.progress import progress
from hdstat.core.summary import Summary
from hdstat.mixed.glm.modes import Mode
from hdstat.mixed.glm.record import GLMRecord

_BATCH = 2**21  # simulated values that are held at once
_PLAIN_RATIO, _PLAIN_LEVEL = 1.25, 1e-3  # the Pearson ratio and p-value at which a summary warns


class FitCheck(NamedTuple):
    """A statistic of the data, beside its distribution in data simulated from the fit.

    Attributes
    ----------
    statistic : str
        What was measured.
    observed, expected : float
        Its value in the data, and what the model expects.
    pvalue : float
        One-sided: the chance of so large a value if the model is right. It is at least
        ``1 / (n_sim + 1)``.
    n_sim : int

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.load("epil")
    >>> formula = "y ~ trt + (1 | subject)"
    >>> result = hd.MixedGLM.from_formula(formula, data, family="poisson").fit()
    >>> check = result.check_dispersion()
    >>> round(check.observed, 1), round(check.expected, 1), round(check.pvalue, 3)
    (2.0, 1.0, 0.004)
    """

    statistic: str
    observed: float
    expected: float
    pvalue: float
    n_sim: int

    @property
    def ratio(self) -> float:
        """The observed value over the expected one."""
        return self.observed / self.expected if self.expected else math.nan

    def summary(self) -> Summary:
        """Return the check as a summary."""
        facts = {"Observed": self.observed, "Expected": self.expected, "Ratio": self.ratio}
        return Summary(
            self.statistic, facts | {"P(as large)": self.pvalue, "Simulations": self.n_sim}
        )

    def __repr__(self) -> str:
        return self.summary().as_text()


def pearson(mode: Mode, trials: np.ndarray | float) -> np.ndarray:
    """Return the residuals over their standard deviations given the modes, in engine order."""
    density = mode.data.density
    mean = density.mean(mode.eta)
    variance = np.maximum(density.variance(mean, mode.phi), 1e-300)
    return (mode.data.y - mean) * np.sqrt(trials / variance)


def _trials(record: GLMRecord) -> np.ndarray:
    return record.layout.sort(np.broadcast_to(record.layout.trials, len(record.design.y)))


def pearson_residuals(record: GLMRecord) -> np.ndarray:
    """Return `pearson` for the fit, in the design's order."""
    return record.layout.unsort(pearson(record.mode, _trials(record)))


def _two_classes(record: GLMRecord) -> bool:
    return record.family == "binomial" and np.max(record.layout.trials) <= 1


def _chi_square(record: GLMRecord, mode: Mode, n_fixed: float) -> tuple[float, float]:
    """Return Pearson's statistic, and its residual degrees of freedom."""
    trials, prior = _trials(record), record.layout.prior
    count = (trials > 0) * (1.0 if prior is None else record.layout.sort(prior))
    used = np.vdot(mode.leverage(), mode.z * mode.w) + n_fixed
    return float(count @ pearson(mode, trials) ** 2), float(count.sum() - used)


def _own_chi_square(record: GLMRecord) -> tuple[float, float]:
    # A fixed effect that is partly confounded with the random effects uses less than one df.
    mode = record.mode
    effects, rest = mode.absorb(mode.data.system.rows.W)
    within = (rest * mode.w) @ rest.T
    share = np.linalg.lstsq(within + effects @ effects.T, within, rcond=None)[0]
    return _chi_square(record, mode, share.trace())


def plain_overdispersion(record: GLMRecord) -> float | None:
    """Return Pearson's statistic over its df if that clearly shows overdispersion, or else None."""
    if record.density.bounds or _two_classes(record):
        return None
    statistic, df = _own_chi_square(record)
    if df < 1 or statistic < _PLAIN_RATIO * df:
        return None
    # Small means give the statistic a longer tail than chi-squared, by their excess kurtosis.
    trials, density = _trials(record), record.density
    variance = np.maximum(density.variance(density.mean(record.mode.eta), 0.0), 1e-300)
    kurtosis = (1 - 6 * variance * (record.family == "binomial")) / variance
    scale = max(1 + float(np.mean(kurtosis[trials > 0] / trials[trials > 0])) / 2, 1)
    pvalue = special.chdtrc(df / scale, statistic / scale)
    return statistic / df if pvalue < _PLAIN_LEVEL else None


def _draws(
    record: GLMRecord, rng: np.random.Generator, n_sim: int, new_effects: bool
) -> Iterator[np.ndarray]:
    size = max(_BATCH // len(record.design.y), 1)
    for done in progress(range(0, n_sim, size), "Simulating"):
        yield record.simulate(rng, min(size, n_sim - done), new_effects)


def _simulated(
    record: GLMRecord, rng: np.random.Generator, n_sim: int, statistic: Callable[[Mode], float]
) -> np.ndarray:
    """Evaluate a statistic on new responses, whose modes are found as the data's were."""
    mode, found = record.mode, []
    for batch in _draws(record, rng, n_sim, True):
        for y in batch:
            data = record.layout.counts(y, record.density)
            with np.errstate(all="ignore"):
                found.append(statistic(Mode(data, mode.x, mode.root, 0 * mode.u, 1e-6)))
    return np.array(found)


def _pvalue(observed: float, simulated: np.ndarray) -> float:
    return (1 + int(np.count_nonzero(simulated >= observed))) / (1 + len(simulated))


def check_dispersion(record: GLMRecord, rng: np.random.Generator, n_sim: int) -> FitCheck:
    """Run `MixedGLMResults.check_dispersion`."""
    if _two_classes(record):
        raise InputError(
            f"The response {record.design.response!r} has two classes, so its mean fixes its "
            "variance and it cannot be overdispersed. Look at plot_diagnostics() instead."
        )
    statistic, df = _own_chi_square(record)
    if df < 1e-6:
        raise InputError("The model has a coefficient for each row, so no dispersion is left.")
    ratios = _simulated(record, rng, n_sim, lambda m: np.divide(*_chi_square(record, m, 0)))
    name = "Pearson's chi-squared for each residual degree of freedom"
    return FitCheck(
        name, statistic / df, float(ratios.mean()), _pvalue(statistic / df, ratios), n_sim
    )


def check_zeros(record: GLMRecord, rng: np.random.Generator, n_sim: int) -> FitCheck:
    """Run `MixedGLMResults.check_zeros`."""
    if record.family == "gamma" or _two_classes(record):
        raise InputError(
            f"Only counts can have too many zeros, and {record.design.response!r} is not a count."
        )
    trials = _trials(record)

    def excess(mode: Mode) -> float:
        loss = record.density.derivatives(mode.eta, np.zeros(len(trials)), mode.phi)[0]
        return float(np.count_nonzero(mode.data.y == 0) - np.exp(-trials * loss).sum())

    zeros = int(np.count_nonzero((record.mode.data.y == 0) & (trials > 0)))
    observed, simulated = excess(record.mode), _simulated(record, rng, n_sim, excess)
    expected = max(zeros - observed + float(simulated.mean()), 0.0)
    return FitCheck("Number of zeros", zeros, expected, _pvalue(observed, simulated), n_sim)


def quantile_residuals(
    record: GLMRecord, rng: np.random.Generator, n_sim: int, conditional: bool
) -> np.ndarray:
    """Return the normal quantile of each response's rank among simulated ones, ties at random."""
    y = record.design.y
    below, tied = np.zeros(len(y)), np.ones(len(y))
    for batch in _draws(record, rng, n_sim, not conditional):
        below += np.count_nonzero(batch < y, axis=0)
        tied += np.count_nonzero(batch == y, axis=0)
    least = 0.5 / max(len(y), n_sim + 1)  # bounds the residual of a response beyond all draws
    rank = (below + tied * rng.random(len(y))) / (n_sim + 1)
    return special.ndtri(rank.clip(least, 1 - least))
