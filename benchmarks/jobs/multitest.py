"""PFA and POET on simulated features with unequal groups, heavy tails and local correlation."""

import numpy as np
import pandas as pd

from jobs import Job, Peer, at_least, within

N = 70


def expression(p, missing=0.0):
    """Simulate a group, an age and p features. Those named hit... have an effect."""
    import hdstat as hd

    samples, values, effects = hd.datasets.simulate_expression(
        N,
        p,
        size=5,
        factors=(2, 1, 0.7, 0.5),
        noise="t5",
        autocorrelation=0.2,
        n_treated=27,
        seed=p,
    )
    rng = np.random.default_rng(p)
    values = np.where(rng.random(values.shape) < missing, np.nan, values)
    names = [f"{'hit' if effect else 'g'}{j}" for j, effect in enumerate(effects)]
    head = {"group": 1.0 * (samples["group"] == "treated").to_numpy(), "age": rng.normal(size=N)}
    return pd.concat([pd.DataFrame(head), pd.DataFrame(values, columns=names)], axis=1)


def split(frame):
    """Return the design's columns and the features, from pandas or polars."""
    if isinstance(frame, pd.DataFrame):
        return frame.iloc[:, :2], frame.iloc[:, 2:]
    features = frame.clone()
    return type(frame)([features.drop_in_place(name) for name in ("group", "age")]), features


def responses(frame):
    import hdstat as hd

    result = hd.PFA.from_formula("~ group + age", *split(frame)).fit(contrast="group")
    result.qvalues.min()  # they are computed on first use
    return result


def response_arrays(frame):
    import hdstat as hd

    X, Y = (part.to_numpy() for part in split(frame))
    return lambda: hd.PFA.from_arrays(Y, np.c_[X, np.ones(N)]).fit(contrast="x1").qvalues


def marginal(frame):
    import hdstat as hd

    data, features = split(frame)
    result = hd.PFA.from_formula("group ~ age", data, predictors=features).fit()
    result.qvalues.min()
    return result


def power(result, frame):
    return [np.mean(result.qvalues[result.qvalues.index.str.startswith("hit")] <= 0.1)]


def statistics(p):
    """Simulate z statistics, and their loadings on five factors."""
    rng = np.random.default_rng(p)
    B = rng.standard_normal((p, 5)) * [1, 0.8, 0.7, 0.6, 0.5]
    z = B @ rng.standard_normal(5) + rng.standard_normal(p) + 4 * (rng.random(p) < 0.03)
    return pd.DataFrame(np.c_[z, B], columns=["z", *"abcde"])


def known(frame):
    import hdstat as hd

    result = hd.PFA(frame["z"], (frame[list("abcde")], 1)).fit()
    result.qvalues.min()
    return result


def poet(frame):
    import hdstat as hd

    return hd.POET(split(frame)[1]).fit(4, 0.5)


def their_poet(frame):
    from poet.poet import POET

    return [np.abs(POET(split(frame)[1].to_numpy().T.copy(), 4, 0.5, "soft", "vad").SigmaU).sum()]


SVA = """{
  Y <- t(d[-(1:2)]); X <- model.matrix(~ group + age, d)
  capture.output(found <- sva(Y, X, X[, -2]))
  q <- p.adjust(limma::eBayes(limma::lmFit(Y, cbind(X, found$sv)))$p.value[, 2], "BH")
  mean(q[startsWith(rownames(Y), "hit")] <= 0.1)
}"""
FEATURES = {"500 features": 500, "10,000 features": 10_000, "100,000 features": 100_000}
JOBS = [
    Job(
        "PFA, raw data",
        FEATURES,
        expression,
        responses,
        power,
        response_arrays,
        resample=lambda result, frame: result.discoveries_by_factors([1, 2, 8]),
        peer=Peer("sva", SVA, at_least(0.05)),
    ),
    Job("PFA, 4% missing", FEATURES, lambda p: expression(p, 0.04), responses, power),
    Job("PFA, marginal", FEATURES, expression, marginal, power),
    Job("PFA, known covariance", FEATURES, statistics, known, lambda result, frame: [result.pi0]),
    Job(
        "POET",
        {"50 columns": 50, "500 columns": 500, "5,000 columns": 5000},
        expression,
        poet,
        lambda result, frame: [np.abs(result.residual_covariance.data).sum()],
        peer=Peer("poet-estimator", their_poet, within(1e-6)),
        linear=False,
    ),
]
