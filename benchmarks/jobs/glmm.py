"""Generalised mixed models, with standard errors, on standard workloads and simulated data."""

from pathlib import Path

import numpy as np
import pandas as pd

from jobs import Job, Peer, at_least
from jobs._gpboost import gpboost

STORED = Path(__file__).parents[2] / "tests" / "mixed" / "glm" / "reference"
AGREE = at_least(1e-5)
ROUGHLY = at_least(1.0)  # GPBoost's determinant is a random estimate


def stored(name):
    """Read one of the tests' data sets. glmm's cbind takes no arithmetic, so add the failures."""
    frame = pd.read_csv(STORED / f"{name}.csv.gz")
    return frame.assign(rest=frame["size"] - frame["incidence"]) if name == "cbpp" else frame


def slopes(rows):
    """Simulate two classes in groups of about ten, with correlated intercepts and slopes."""
    rng, count = np.random.default_rng(1), rows // 10
    g, t, x = rng.integers(count, size=rows), rng.uniform(-1, 1, rows), rng.standard_normal(rows)
    level, slope = (np.linalg.cholesky([[1, 0.2], [0.2, 0.5]]) @ rng.normal(size=(2, count)))[:, g]
    latent = level - 0.5 + (0.4 + slope) * t + 0.6 * x + rng.logistic(size=rows)
    return pd.DataFrame({"y": 1 * (latent > 0), "t": t, "x": x, "id": [f"i{i}" for i in g]})


def crossed(rows):
    """Simulate counts for users and items of skewed popularity: 3,000 by 800 in 100,000 rows."""
    rng, users, items = np.random.default_rng(2), rows * 3 // 100, rows // 125
    popularity, x = rng.lognormal(size=items), rng.standard_normal(rows)
    user = rng.integers(users, size=rows)
    item = rng.choice(items, rows, p=popularity / popularity.sum())
    effects = 0.6 * rng.standard_normal(users)[user] + 0.4 * rng.standard_normal(items)[item]
    labels = {"user": [f"u{i}" for i in user], "item": [f"i{i}" for i in item]}
    return pd.DataFrame({"y": rng.poisson(np.exp(0.2 + 0.3 * x + effects)), "x": x, **labels})


def glmm(formula, family, n_nodes=1):
    def call(frame):
        import glmm

        return [glmm.fit(frame, formula, family.replace("_", ""), nagq=n_nodes).loglik]

    return Peer("glmm", call, AGREE)


def tmb(formula, family):
    return Peer("glmmTMB", f"logLik(glmmTMB({formula}, d, {family}))", AGREE)


def job(name, data, formula, family, n_nodes, peers, make=None, linear=True):
    def fit(frame):
        import hdstat as hd

        result = hd.MixedGLM.from_formula(formula, frame, family=family).fit(n_nodes)
        result.cov_params()  # computed on demand, and the peers' times include it
        return result

    return Job(
        f"MixedGLM, {name}",
        data if make else {name: data},
        make or stored,
        fit,
        answer=lambda result, frame: [result.llf],
        predict=lambda result, frame: result.predict(frame, interval="confidence"),
        resample=lambda result, frame: result.bootstrap(2),
        peer=peers,
        linear=linear,
    )


def small(name, file, formula, family, in_r):
    return job(name, file, formula, family, 1, [glmm(formula, family), tmb(formula, in_r)])


TICKS = "ticks ~ year + height + (1 | location) + (1 | brood) + (1 | chick)"
NAILS = "severe ~ treatment * time + (1 | patient)"
ANGER = ["anger", "gender", "btype", "situ"]
VERBAL = f"yes ~ {' + '.join(ANGER)} + (1 | id) + (1 | item)"
SLOPES, CROSSED = "y ~ t + x + (1 + t | id)", "y ~ x + (1 | user) + (1 | item)"
ROWS = {"20,000 rows": 20_000, "200,000 rows": 200_000}
JOBS = [
    small(
        "cbpp",
        "cbpp",
        "cbind(incidence, rest) ~ period + (1 | herd)",
        "binomial",
        "binomial",
    ),
    small(
        "salamanders",
        "salamanders",
        "count ~ spp + mined + (1 | site)",
        "negative_binomial",
        "nbinom2",
    ),
    small("grouseticks", "ticks", TICKS, "poisson", "poisson"),
    job("toenail, 25 nodes", "toenail", NAILS, "binomial", 25, glmm(NAILS, "binomial", 25)),
    job(
        "VerbAgg",
        "verbagg",
        VERBAL,
        "binomial",
        1,
        [
            glmm(VERBAL, "binomial"),
            gpboost("yes", ANGER, ["id", "item"], ROUGHLY, "bernoulli_logit"),
        ],
    ),
    job("slopes, Laplace", ROWS, SLOPES, "binomial", 1, glmm(SLOPES, "binomial"), slopes),
    job("slopes, default", {"20,000 rows": 20_000}, SLOPES, "binomial", "auto", None, slopes),
    job(
        "crossed",
        {"100,000 rows": 100_000},
        CROSSED,
        "poisson",
        1,
        [glmm(CROSSED, "poisson"), gpboost("y", ["x"], ["user", "item"], ROUGHLY, "poisson")],
        crossed,
        linear=False,
    ),
    job("a million rows", {"Laplace": 1_000_000}, SLOPES, "binomial", 1, None, slopes),
]
