"""Measure MixedGLM's coverage in small two-class groups, and its checks' error rates.

Usage: python validation/glmm.py [RUNS]. The exit status is 1 if one of the default's 95% intervals
covers under 0.92, or if a check raises false alarms at significantly more than its level.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import hdstat as hd

TRUTH = {"Intercept": -1.0, "arm": 1.0, "x": 0.5}
DESIGNS = [(100, 4, 1.0), (200, 2, 2.0), (200, 5, 3.0)]  # groups, rows in each, their sd


def layout(rng, groups, size, sd):
    """Simulate a treatment of groups, a covariate of rows, and the linear predictor."""
    g = np.arange(groups).repeat(size)
    frame = pd.DataFrame({"g": g, "arm": g % 2, "x": rng.standard_normal(len(g))})
    fixed = TRUTH["Intercept"] + TRUTH["arm"] * frame["arm"] + TRUTH["x"] * frame["x"]
    return frame, fixed + sd * rng.standard_normal(groups)[g]


def coverage(runs):
    rows = []
    for number, (groups, size, sd) in enumerate(DESIGNS):
        rng, truth = np.random.default_rng(number), np.array([*TRUTH.values(), sd**2])
        for _ in range(runs):
            frame, eta = layout(rng, groups, size, sd)
            frame["y"] = rng.binomial(1, special.expit(eta))
            model = hd.MixedGLM.from_formula("y ~ arm + x + (1 | g)", frame, family="binomial")
            for method, n_nodes in (("default", "auto"), ("Laplace", 1)):
                result = model.fit(n_nodes)
                variance = result.variance_components
                lower, upper = np.vstack([result.conf_int(), variance[["lower", "upper"]]]).T
                covered = (lower <= truth) & (truth <= upper)
                ratio = variance["estimate"].item() / sd**2
                rows.append([f"{groups} x {size}, sd {sd:g}", method, *covered, ratio])
    names = [*TRUTH, "variance"]
    table = pd.DataFrame(rows, columns=["design", "method", *names, "ratio"])
    grouped = table.groupby(["design", "method"], sort=False)
    found = grouped[names].mean().assign(**{"median estimate / truth": grouped["ratio"].median()})
    print(f"Coverage of 95% intervals in {runs} runs", found.round(3).to_string(), sep="\n")
    return found.xs("default", level="method")[names].min(axis=None) >= 0.92


def checks(runs):
    responses = {
        "Poisson, mean 0.3": lambda rng, mean: rng.poisson(0.4 * mean),
        "Poisson, mean 4": lambda rng, mean: rng.poisson(5 * mean),
        "negative binomial, theta 4": lambda rng, mean: rng.poisson(rng.gamma(4, 5 * mean / 4)),
        "a tenth more zeros": lambda rng, mean: rng.poisson(5 * mean) * (rng.random(200) > 0.1),
    }
    rows = []
    for number, (name, draw) in enumerate(responses.items()):
        rng = np.random.default_rng(10 + number)
        for run in range(runs):
            frame, eta = layout(rng, 40, 5, 0.5)
            frame["y"] = draw(rng, np.exp(eta))
            model = hd.MixedGLM.from_formula("y ~ arm + x + (1 | g)", frame, family="poisson")
            result = model.fit()
            tests = (check(99, seed=run) for check in (result.check_dispersion, result.check_zeros))
            opens = "OVERDISPERSED" in result.summary().facts
            rows.append([name, *(test.pvalue <= 0.05 for test in tests), opens])
    table = pd.DataFrame(rows, columns=["truth", "dispersion", "zeros", "summary"])
    found = table.groupby("truth", sort=False).mean()
    print(f"\nAlarms of a Poisson fit in {runs} runs", found.round(3).to_string(), sep="\n")
    return found.iloc[:2].max(axis=None) <= stats.binom.ppf(0.995, runs, 0.05) / runs


if __name__ == "__main__":
    warnings.simplefilter("error")  # a sound fit warns of nothing
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    sys.exit(not all([coverage(count), checks(count // 3)]))
