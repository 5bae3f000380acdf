"""Simulate forecasts, intervals for few groups, gaps in a series, and the search for peaks.

Usage: python validation/mixed_residuals.py [RUNS]

The exit status is 1 if a limit is missed.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import hdstat as hd
from hdstat.mixed.engine.likelihood import evaluate
from hdstat.mixed.engine.newton import minimise

M = hd.MixedModel.from_formula


def series(rng, count, length, phi, sd=1.0):
    """Simulate AR(1) series of variance 1, each about a level of its own."""
    lag = np.abs(np.arange(length)[:, None] - np.arange(length))
    y = rng.standard_normal((count, length)) @ np.linalg.cholesky(phi**lag).T
    g, t = np.indices(y.shape).reshape(2, -1)
    return pd.DataFrame({"y": y.ravel() + sd * rng.standard_normal(count)[g], "g": g, "t": t})


def covered(table, y):
    return ((table["lower"] <= y) & (y <= table["upper"])).mean()


def forecast(rng, count, length, phi):
    """Return the next visit's squared error without and with the series, and the coverage."""
    frame = series(rng, count, length + 1, phi)
    past, new = frame[frame["t"] < length], frame[frame["t"] == length]
    result = M("y ~ t + (1 | g)", past, correlation=hd.AR1("g", "t")).fit()
    table = result.predict(new, interval="prediction")
    errors = [new["y"] - result.predict(new, level="g"), new["y"] - table["prediction"]]
    return [*(np.mean(error**2) for error in errors), covered(table, new["y"])]


def few_groups(rng):
    """Return the coverage of a known group's mean, of its next row, and of a new group's row."""
    means, g = 2 * rng.standard_normal(23), np.repeat(range(3), 20)
    result = M("y ~ 1 + (1 | g)", pd.DataFrame({"y": rng.normal(means[g]), "g": g})).fit()
    rows = [(range(3), "confidence", 0), (g, "prediction", 1), (range(3, 23), "prediction", 1)]
    return [
        covered(result.predict({"g": list(own)}, interval=kind), rng.normal(means[list(own)], sd))
        for own, kind, sd in rows
    ]


def gaps(rng, phi):
    """Return the error in phi, with 30% of the responses missing and no times given."""
    frame = series(rng, 30, 12, phi, sd=0.0)
    frame.loc[rng.random(len(frame)) < 0.3, "y"] = np.nan
    return [M("y ~ t", frame, correlation=hd.AR1("g")).fit().correlation_params["phi"] - phi]


def lower_peak(rng, formula, **options):
    """Tell whether any of 16 further random starts converges to a higher peak."""
    frame = series(rng, 10, 5, 0.4).sample(frac=0.85, random_state=rng)
    best = M(formula, frame.assign(arm=frame["g"] % 2), **options).fit().record.estimate.optimum.at
    space, ends = best.system.space, []
    for _ in range(16):
        theta = rng.standard_normal(space.size)
        theta[: space.n_random] = space.on_diagonal * 10 ** rng.uniform(-2, 1.5, space.n_random)
        if (start := evaluate(best.system, theta)) and (end := minimise(start, 50)).converged:
            ends.append(end.at.deviance)
    return [min(ends, default=np.inf) < best.deviance - 1e-3]


def nominal(coverage):
    return 0.93 <= coverage <= 0.97


TOEPLITZ = {"correlation": hd.Toeplitz("g", "t")}
PARTS = [
    ("forecast, 20 x 12, phi 0.5", lambda r: forecast(r, 20, 12, 0.5), lambda m: nominal(m[2])),
    (
        "forecast, 20 x 12, phi 0.8",
        lambda r: forecast(r, 20, 12, 0.8),
        lambda m: nominal(m[2]) and m[1] <= 0.42,
    ),
    ("forecast, 8 x 8, phi 0.6", lambda r: forecast(r, 8, 8, 0.6), lambda m: nominal(m[2])),
    ("3 groups of 20", few_groups, lambda m: nominal(m[0]) and nominal(m[1])),
    ("gaps, phi 0.7", lambda r: gaps(r, 0.7), lambda m: abs(m[0]) < 0.02),
    ("gaps, phi -0.5", lambda r: gaps(r, -0.5), lambda m: abs(m[0]) < 0.02),
    ("lower peak, Toeplitz", lambda r: lower_peak(r, "y ~ t", **TOEPLITZ), lambda m: m[0] <= 0.01),
    (
        "lower peak, slopes and strata",
        lambda r: lower_peak(r, "y ~ t + (t | g)", variance_by="arm"),
        lambda m: m[0] <= 0.01,
    ),
]


def main(runs=200):
    warnings.simplefilter("ignore", hd.ConvergenceWarning)
    missed = 0
    for name, simulate, passes in PARTS:
        count = runs // 2 if name.startswith("lower") else runs
        means = np.mean([simulate(np.random.default_rng(seed)) for seed in range(count)], axis=0)
        missed += not passes(means)
        print(
            f"{name}, {count} runs: {means.round(3)} {'ok' if passes(means) else 'MISSED'}",
            flush=True,
        )
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
