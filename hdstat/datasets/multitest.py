"""Simulated expression data, with hidden factors and known true effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_count, check_flag, check_memory, check_number
from hdstat.core.errors import InputError
from hdstat.core.resampling import generator

_NOISE = ("normal", "t3", "t5", "skewed")
_EFFECTS = ("mixed", "positive", "aligned")


class SimulatedExpression(NamedTuple):
    """What `simulate_expression` returns.

    Attributes
    ----------
    samples : DataFrame
        One row for each sample: its group, "control" or "treated", and any age and batch.
    expression : DataFrame
        Samples in rows, features in columns.
    effects : Series
        Each feature's true effect, which is zero for most.

    Examples
    --------
    >>> import hdstat as hd
    >>> study = hd.datasets.simulate_expression(n=20, p=400)
    >>> study.samples["group"].value_counts().to_dict()
    {'control': 10, 'treated': 10}
    >>> study.expression.shape, study.effects.shape
    ((20, 400), (400,))
    """

    samples: pd.DataFrame
    expression: pd.DataFrame
    effects: pd.Series


def standard_noise(rng: np.random.Generator, kind: str, shape: tuple[int, ...]) -> np.ndarray:
    """Draw independent values of mean 0 and variance 1."""
    if kind == "normal":
        return rng.standard_normal(shape)
    if kind == "skewed":
        return rng.standard_exponential(shape) - 1
    df = float(kind.removeprefix("t"))
    return rng.standard_t(df, shape) / np.sqrt(df / (df - 2))


def simulate_expression(
    n: int = 60,
    p: int = 2000,
    *,
    share: float = 0.05,
    size: float = 4.0,
    effects: str = "mixed",
    factors: Sequence[float] = (1, 1, 1),
    market: bool = False,
    confounding: float = 0.0,
    noise: str = "normal",
    autocorrelation: float = 0.0,
    n_treated: int | None = None,
    treated_sd: float = 1.0,
    covariates: bool = False,
    seed: int = 0,
) -> SimulatedExpression:
    """Simulate many features that share hidden factors, in two groups of samples.

    Each feature is the sum of its effect, the factors and noise, multiplied by a scale that is
    drawn from a log-normal distribution.

    Parameters
    ----------
    n, p : int
        The numbers of samples and of features.
    share : float
        The share of features with an effect.
    size : float
        The size of the effects, in standard errors of a test that adjusts for the true factors.
    effects : {"mixed", "positive", "aligned"}
        The signs of the effects. Aligned effects are positive, and fall on the third of the
        features that load most on the first factor.
    factors : sequence of float
        For each factor, the bound of its loadings, which are uniform about zero.
    market : bool
        Whether the first factor instead moves every feature the same way.
    confounding : float
        How far the first factor differs between the groups, in standard deviations.
    noise : {"normal", "t3", "t5", "skewed"}
        The distribution of the noise and of the factors.
    autocorrelation : float
        The correlation of the noise of neighbouring features.
    n_treated : int, optional
        Half of the samples by default. With all of them treated, the effects are means.
    treated_sd : float
        The treated group's noise, relative to the controls'.
    covariates : bool
        Whether age and three batches, all related to the group, affect the features too.
    seed : int

    Returns
    -------
    SimulatedExpression
        The samples, their expression and the true effects.

    Examples
    --------
    >>> import hdstat as hd
    >>> samples, expression, effects = hd.datasets.simulate_expression(n=20, p=400)
    >>> expression.shape, int((effects != 0).sum())
    ((20, 400), 20)
    """
    n, p, rng = check_count("n", n, 2), check_count("p", p), generator(seed)
    check_memory(2 * n * p, f"A matrix of {n:,} x {p:,}", "Lower n or p.")
    check_choice("noise", noise, _NOISE)
    n_treated = n // 2 if n_treated is None else check_count("n_treated", n_treated, 1, n)
    treated = np.arange(n) >= n - n_treated
    samples, nuisance, scales = _samples(rng, treated, check_flag("covariates", covariates))

    bounds = np.array([check_number("factors", bound, 0) for bound in np.ravel(factors).tolist()])
    loadings = rng.uniform(-1, 1, (len(bounds), p))
    scores = standard_noise(rng, noise, (n, len(bounds)))
    if check_flag("market", market):
        loadings[:1] = 1 + loadings[:1] / 2
    scores[treated, :1] += check_number("confounding", confounding)

    X = np.column_stack([treated, nuisance] + ([] if treated.all() else [np.ones(n)]))
    unit_se = np.linalg.norm(np.linalg.pinv(X)[0])
    true = _effects(rng, loadings, share, effects) * check_number("size", size) * unit_se

    values = _serial(standard_noise(rng, noise, (p, n)), autocorrelation).T
    values[treated] *= check_number("treated_sd", treated_sd, 0)
    slopes = rng.standard_normal((len(scales), p)) * scales[:, None]
    values += (
        np.vstack([true, slopes, loadings]).T @ np.c_[treated, nuisance, scores * bounds].T
    ).T
    units = rng.lognormal(0, 0.5, p)
    values *= units
    names = pd.Index([f"g{j + 1}" for j in range(p)], name="feature")
    expression = pd.DataFrame(values, samples.index, names, copy=False)
    return SimulatedExpression(samples, expression, pd.Series(true * units, names, name="effect"))


def _samples(
    rng: np.random.Generator, treated: np.ndarray, covariates: bool
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return the sample table, the nuisance covariates, and the SD of the slopes on each."""
    n = len(treated)
    index = pd.Index([f"s{i + 1}" for i in range(n)], name="sample")
    samples = pd.DataFrame({"group": np.where(treated, "treated", "control")}, index)
    if not covariates:
        return samples, np.empty((n, 0)), np.empty(0)
    age = rng.normal(np.where(treated, 55, 50), 10)
    # Three samples in ten go to their own group's batch, and the others to each in turn.
    batch = np.where(rng.random(n) < 0.3, np.where(treated, 2, 0), np.arange(n) % 3)
    samples = samples.assign(age=age, batch=np.array(["a", "b", "c"])[batch])
    return samples, np.c_[age, batch == 1, batch == 2], np.array([0.03, 1, 1])


def _effects(rng: np.random.Generator, loadings: np.ndarray, share: float, kind: str) -> np.ndarray:
    """Return each feature's sign of effect, or zero."""
    p = loadings.shape[1]
    candidates = np.arange(p)
    if check_choice("effects", kind, _EFFECTS) == "aligned":
        if not len(loadings):
            raise InputError("effects='aligned' needs at least one factor.")
        candidates = np.argsort(loadings[0])[p - p // 3 :]
    count = round(p * check_number("share", share, 0, len(candidates) / p))
    signs = np.zeros(p)
    signs[rng.permutation(candidates)[:count]] = (
        rng.choice([-1, 1], count) if kind == "mixed" else 1
    )
    return signs


def _serial(noise: np.ndarray, correlation: float) -> np.ndarray:
    """Make independent rows a stationary AR(1) series."""
    if check_number("autocorrelation", correlation, -1, 1, strict=True) == 0:
        return noise
    from scipy.signal import lfilter

    innovation = np.sqrt(1 - correlation**2)
    noise[0] /= innovation
    return lfilter([innovation], [1, -correlation], noise, axis=0)
