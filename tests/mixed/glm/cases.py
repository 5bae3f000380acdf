"""R's stored fits, and small simulated data."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import hdstat as hd

FOLDER = Path(__file__).parent / "reference"
STORED = json.loads((FOLDER / "cases.json").read_text())
CASES = STORED["cases"]


def frame(name):
    return pd.read_csv(FOLDER / f"{name}.csv.gz")


@cache
def model(name):
    case = CASES[name]
    return hd.MixedGLM.from_formula(
        case["formula"], frame(case["data"]), family=case["family"], link=case["link"]
    )


@cache
def fitted(name):
    return model(name).fit(CASES[name]["n_nodes"])


def simulated(seed=0, groups=30, size=6, sd=0.8):
    """Simulate a response of each family from one predictor with random slopes."""
    rng, n = np.random.default_rng(seed), groups * size
    g, x, t = rng.integers(groups, size=n), rng.standard_normal(n), rng.uniform(-1, 1, n)
    b = sd * rng.standard_normal((2, groups))[:, g]
    eta, trials = 0.3 + 0.5 * x + b[0] + 0.7 * b[1] * t, rng.integers(1, 9, n)
    columns = {"g": g, "h": rng.integers(7, size=n), "x": x, "t": t, "n": trials}
    return pd.DataFrame(columns).assign(
        f=rng.choice(list("abc"), n),
        yes=rng.binomial(1, special.expit(eta)),
        k=rng.binomial(trials, special.expit(eta)),
        poisson=rng.poisson(np.exp(eta)),
        negative_binomial=rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
        gamma=rng.gamma(4, np.exp(eta) / 4),
    )


def fit(formula, data, family="binomial", n_nodes="auto", **options):
    return hd.MixedGLM.from_formula(formula, data, family=family, **options).fit(n_nodes)
