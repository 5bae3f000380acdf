"""Sparse regression on simulated columns that share three factors and have unequal units."""

import numpy as np
import pandas as pd

from jobs import Job, Peer, within


def expression(size, binary=False):
    """Simulate 30 effects of falling size."""
    n, p = size
    rng = np.random.default_rng(n + p)
    X = rng.standard_normal((n, 3)) @ rng.normal(0, 0.5, (3, p)) + rng.standard_normal((n, p))
    y = X[:, :30] @ (np.resize([2, -2], 30) / np.arange(1, 31)) + rng.logistic(size=n)
    X = X * rng.lognormal(size=p) + 8
    names = ["y", *(f"g{j}" for j in range(p))]
    return pd.DataFrame(np.column_stack([y > 0 if binary else y, X]), columns=names)


def job(name, sizes, model, options=None, peer=None):
    options = options or {}

    def fit(frame):
        import hdstat as hd

        return getattr(hd, model).from_formula("y ~ .", frame, **options).fit(**folds(frame))

    def folds(frame):
        return {} if model == "FGMM" else {"folds": np.arange(len(frame)) % 10}

    def arrays(frame):
        import hdstat as hd

        y, X = frame["y"].to_numpy(), np.c_[np.ones(len(frame)), frame.to_numpy()[:, 1:]]
        return lambda: getattr(hd, model)(y, X, **options).fit(**folds(frame))

    def answer(result, frame):
        return [result.llf if model == "FGMM" else np.log(result.tuning["score"].min())]

    return Job(
        f"{model}, {name}",
        sizes,
        lambda size: expression(size, "family" in options),
        fit,
        answer=answer,
        arrays=arrays,
        predict=lambda result, frame: result.predict(frame),
        resample=(lambda result, frame: result.test_exogeneity(n_boot=199))
        if model == "FGMM"
        else None,
        peer=peer,
    )


def glmnet(family):
    folds = "foldid = 1 + (seq_len(nrow(d)) - 1) %% 10"
    call = f'log(min(cv.glmnet(as.matrix(d[-1]), d$y, family = "{family}", {folds})$cvm))'
    return Peer("glmnet", call, within(0.01))  # The two grids of alphas differ.


WIDE = {"60 x 200": (60, 200), "200 x 3,000": (200, 3000), "200 x 30,000": (200, 30_000)}
TALL = {"300 x 40": (300, 40), "10,000 x 60": (10_000, 60), "100,000 x 60": (100_000, 60)}
LOGISTIC = {"family": "binomial"}
JOBS = [
    job("wide lasso", WIDE, "PenalizedGLM", peer=glmnet("gaussian")),
    job("tall lasso", TALL, "PenalizedGLM", peer=glmnet("gaussian")),
    job("wide logistic lasso", WIDE, "PenalizedGLM", LOGISTIC, glmnet("binomial")),
    job("tall logistic lasso", TALL, "PenalizedGLM", LOGISTIC, glmnet("binomial")),
    job("wide SCAD", WIDE, "PenalizedGLM", {"penalty": "scad"}),
    job("wide", WIDE, "FGMM"),
    job("tall", TALL, "FGMM"),
]
