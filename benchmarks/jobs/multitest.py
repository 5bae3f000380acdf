"""PFA and POET on simulated features with unequal groups, heavy tails and local correlation."""

import numpy as np
import pandas as pd

from jobs import Job, Peer, at_least, within

N = 70
SOME = 20  # q-values that are compared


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


def tested(result):
    result.qvalues.min()  # they are computed on first use
    return result


def responses(frame):
    import hdstat as hd

    return tested(hd.PFA.from_formula("~ group + age", *split(frame)).fit(contrast="group"))


def response_arrays(frame):
    import hdstat as hd

    X, Y = (part.to_numpy() for part in split(frame))
    return lambda: tested(hd.PFA.from_arrays(Y, np.c_[X, np.ones(N)]).fit(contrast="x1"))


def three_groups(p):
    """Split the controls in two, as groups 0 and 2."""
    frame = expression(p)
    frame.loc[: N // 4, "group"] = 2
    return frame


def anova(frame):
    import hdstat as hd

    return tested(hd.PFA.from_formula("~ C(group) + age", *split(frame)).fit(contrast="group"))


def repeated(frame):
    """Treat the samples of each group as pairs from one patient."""
    import hdstat as hd

    data, features = split(frame)
    group = np.asarray(data["group"])
    patient = N * group + np.argsort(np.argsort(group, kind="stable")) // 2
    sheet = pd.DataFrame({"group": group, "patient": patient})
    return tested(hd.PFA.from_formula("~ group + (1 | patient)", sheet, features).fit())


def reads(p):
    """Turn the simulated features into counts, at unequal depths."""
    frame, rng = expression(p), np.random.default_rng(p)
    values = split(frame)[1]
    logs = (0.3 * values / values.std()).clip(-3, 3) + rng.normal(4, 1.5, p)
    counts = rng.poisson(np.exp(logs + rng.normal(0, 0.3, (N, 1))))
    return pd.concat([split(frame)[0], pd.DataFrame(counts, columns=values.columns)], axis=1)


def counted(frame):
    import hdstat as hd

    model = hd.PFA.from_formula("~ group + age", *split(frame), counts=True)
    return tested(model.fit(contrast="group"))


def sized(shape):
    """Simulate n samples of p features as one block, which a genome's size needs."""
    (n, p), rng = shape, np.random.default_rng(0)
    values = rng.standard_normal((n, 4)) @ rng.uniform(-1, 1, (4, p))
    for row in values:
        row += rng.standard_normal(p)
    values[1::2, : p // 20] += 10 / np.sqrt(n)
    return pd.DataFrame(values, copy=False)


def alternating(frame):
    import hdstat as hd

    sheet = pd.DataFrame({"group": np.arange(len(frame)) % 2})
    return tested(hd.PFA.from_formula("~ group", sheet, frame.to_numpy()).fit())


def marginal(frame):
    import hdstat as hd

    data, features = split(frame)
    return tested(hd.PFA.from_formula("group ~ age", data, predictors=features).fit())


def marginal_arrays(frame):
    import hdstat as hd

    X, G = (part.to_numpy() for part in split(frame))
    return lambda: tested(hd.PFA.from_marginal(X[:, 0], G, X[:, 1]).fit())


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

    return tested(hd.PFA(frame["z"], (frame[list("abcde")], 1)).fit())


def dense_statistics(p):
    """Simulate z statistics and their whole covariance: the five factors, and AR(1) noise."""
    frame, lags = statistics(p), np.abs(np.arange(p) - np.arange(p)[:, None])
    B = frame[list("abcde")].to_numpy()
    cov = pd.DataFrame(B @ B.T + 0.3**lags).add_prefix("s")
    return pd.concat([frame[["z"]], cov], axis=1)


def known_dense(frame):
    import hdstat as hd

    values = frame.to_numpy()
    return tested(hd.PFA(values[:, 0], values[:, 1:]).fit())


def pvalues(count):
    rng = np.random.default_rng(count)
    return pd.DataFrame({"p": rng.random(count) ** np.where(rng.random(count) < 0.1, 8, 1)})


def qvalue_job(method, counts, peers):
    def fit(frame):
        import hdstat as hd

        return hd.multitest.qvalues(frame["p"], method)

    def arrays(frame):
        import hdstat as hd

        values = frame["p"].to_numpy()
        return lambda: hd.multitest.qvalues(values, method)

    def answer(result, frame):
        return np.asarray(result)[:SOME]

    sizes = {f"{count:,} p-values": count for count in counts}
    return Job(f"qvalues, {method}", sizes, pvalues, fit, answer, arrays, peer=peers)


def scipy_qvalues(frame):
    from scipy import stats

    return stats.false_discovery_control(frame["p"])[:SOME]


def statsmodels_qvalues(frame):
    from statsmodels.stats.multitest import fdrcorrection

    return fdrcorrection(frame["p"])[1][:SOME]


def default_poet(frame):
    import hdstat as hd

    return hd.POET(split(frame)[1]).fit()


def poet_arrays(frame):
    import hdstat as hd

    values = split(frame)[1].to_numpy()
    return lambda: hd.POET(values).fit(4, 0.5)


def residual_sum(result, frame):
    return [np.abs(result.residual_covariance.data).sum()]


def poet(frame):
    import hdstat as hd

    return hd.POET(split(frame)[1]).fit(4, 0.5)


def their_poet(frame):
    from poet.poet import POET

    return [np.abs(POET(split(frame)[1].to_numpy().T.copy(), 4, 0.5, "soft", "vad").SigmaU).sum()]


SVA = """{
  Y <- t(d[-(1:2)]); X <- model.matrix(~ age + factor(group), d)
  capture.output(found <- sva(Y, X, X[, 1:2]))
  fit <- limma::eBayes(limma::lmFit(Y, cbind(X, found$sv)))
  q <- p.adjust(fit[, 3:ncol(X)]$F.p.value, "BH")
  mean(q[startsWith(rownames(Y), "hit")] <= 0.1)
}"""
# Its estimate of the share of nulls lacks our added 1, which moves it by 2 / n.
STOREY = f"qvalue(d$p, lambda = 0.5, lfdr.out = FALSE)$qvalues[1:{SOME}]"
FEATURES = {f"{p:,} features": p for p in (500, 5000, 50_000)}
FEWER = {f"{p:,} features": p for p in (200, 800, 8000)}
COLUMNS = {"50 columns": 50, "500 columns": 500, "5,000 columns": 5000}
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
    Job(
        "PFA, F test",
        FEWER,
        three_groups,
        anova,
        power,
        resample=lambda result, frame: tested(result.with_contrast("age")),
        peer=Peer("sva", SVA, at_least(0.05)),
    ),
    Job(
        "PFA, 4% missing",
        FEATURES,
        lambda p: expression(p, 0.04),
        responses,
        power,
        response_arrays,
    ),
    Job("PFA, replicates", FEATURES, expression, repeated, power),
    Job("PFA, counts", FEATURES, reads, counted, power),
    Job(
        "PFA, large",
        {f"{n:,} x {p:,}": (n, p) for n, p in ((2000, 1000), (2000, 5000), (100, 200_000))},
        sized,
        alternating,
        lambda result, frame: [result.pi0],
        linear=False,
    ),
    Job("PFA, marginal", FEATURES, expression, marginal, power, marginal_arrays),
    Job("PFA, known covariance", FEATURES, statistics, known, lambda result, frame: [result.pi0]),
    Job(
        "PFA, dense known covariance",
        {f"{p:,} statistics": p for p in (100, 400, 4000)},
        dense_statistics,
        known_dense,
        lambda result, frame: [result.pi0],
        linear=False,
    ),
    qvalue_job(
        "bh",
        (3000, 50_000, 500_000),
        [
            Peer("statsmodels", statsmodels_qvalues, within(1e-12)),
            Peer("scipy", scipy_qvalues, within(1e-12)),
            Peer("stats", f'p.adjust(d$p, "BH")[1:{SOME}]', within(1e-12)),
        ],
    ),
    qvalue_job("storey", (3000, 50_000, 500_000), Peer("qvalue", STOREY, within(1e-3))),
    Job(
        "POET",
        COLUMNS,
        expression,
        poet,
        residual_sum,
        poet_arrays,
        peer=Peer("poet-estimator", their_poet, within(1e-6)),
        linear=False,
    ),
    Job(
        "POET, 4% missing",
        COLUMNS,
        lambda p: expression(p, 0.04),
        default_poet,
        residual_sum,
        linear=False,
    ),
    Job(
        "POET, defaults",
        COLUMNS,
        expression,
        default_poet,
        residual_sum,
        linear=False,
    ),
]
