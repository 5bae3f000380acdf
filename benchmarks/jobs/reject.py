"""Reject inference on shuffled ledgers with text ids, skewed accounts and correlated columns."""

from functools import cache

import numpy as np
import pandas as pd

from jobs import Job, Peer, at_least, within

FEATURES = [f"x{j}" for j in range(12)]
TERMS = " + ".join(FEATURES)


def ledger(n):
    """Simulate accounts of very unequal activity, with a shop and a device of many levels."""
    rng = np.random.default_rng(n)
    activity = np.exp(rng.standard_normal(n // 3))
    account = rng.choice(len(activity), n, p=activity / activity.sum())
    bad = (rng.random(len(activity)) < 0.08)[account]
    X = 2 * rng.standard_normal((n, 1)) + rng.standard_normal((n, len(FEATURES)))
    X[:, :4] += bad[:, None] * [1, -1, 0.7, -0.7]
    rejected = X[:, 0] - X[:, 1] + bad + rng.standard_normal(n) > 2.8
    return pd.DataFrame(X, columns=FEATURES).assign(
        account=np.char.add("u", account.astype(str)),
        time=rng.uniform(0, 30, len(activity))[account] + rng.exponential(0.3, n),
        amount=np.exp(3 + rng.standard_normal(n)),
        rejected=rejected.astype(int),
        fraud=np.where(rejected, np.nan, bad),
        shop=rng.choice(list("abc"), n),
        device=np.char.add("d", (account % (n // 40)).astype(str)),
    )


def read(frame, accounts=True):
    import hdstat as hd

    roles = {"account": "account", "time": "time", "retry_window": 1 / 24} if accounts else {}
    return hd.Ledger(frame, "fraud", "rejected", "amount", **roles)


def reject_job(name, kind, terms, accounts=True, peer=None, resample=None, **settings):
    def fit(frame):
        import hdstat as hd

        build = getattr(hd.reject, kind).from_formula
        return build(f"fraud ~ {terms}", read(frame, accounts), margin=0.3).fit(**settings)

    def arrays(frame):
        import hdstat as hd

        X, build = np.c_[np.ones(len(frame)), frame[FEATURES]], getattr(hd.reject, kind)
        return lambda: build(read(frame, accounts), X, margin=0.3).fit(**settings)

    return Job(
        f"{kind}, {name}",
        ROWS,
        ledger,
        fit,
        answer=lambda result, frame: result.params.iloc[1:],
        arrays=arrays,
        predict=lambda result, frame: result.score(frame),
        resample=resample,
        peer=peer,
    )


def reports(result, frame):
    """Make the tables of a model's validation, and export its scorecard."""
    tables = "performance", "stability", "swap_set", "profit_curve", "sensitivity", "score_bands"
    return [getattr(result, name)() for name in tables], result.scorecard().to_sql("rows")


def leaderboard(frame):
    import hdstat as hd

    model = hd.ExpectedLossReject.from_formula(f"fraud ~ {MIXED_TERMS}", read(frame), margin=0.3)
    return model.leaderboard(challengers={"logit": sklearn_logit()})


def sklearn_logit():
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)


def glum_logit():
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-7)


def logistic_peers(recipe):
    """Give a recipe, which takes a maker of logistic models and the frame, to both packages."""
    makers = {"scikit-learn": sklearn_logit, "glum": glum_logit}
    return [
        Peer(name, lambda frame, make=make: recipe(make, frame).coef_.ravel(), within(1e-5))
        for name, make in makers.items()
    ]


def weighted(make, frame):
    weights = np.where(frame["fraud"] == 1, 14.0, 1.0)
    return make().fit(frame[FEATURES].to_numpy(), frame["fraud"].fillna(1), sample_weight=weights)


def augmented(make, frame):
    X, seen = frame[FEATURES].to_numpy(), frame["rejected"].to_numpy() == 0
    acceptance = make().fit(X, seen.astype(float))
    odds = np.exp(-(X[seen] @ acceptance.coef_.ravel() + acceptance.intercept_))
    return make().fit(X[seen], frame["fraud"][seen], sample_weight=np.minimum(1 + odds, 100))


def evaluate(frame):
    import hdstat as hd

    stated = hd.Calibration(r=0.2, s=0.3, mean_amount_good=30, mean_amount_bad=60)
    return read(frame).evaluate(frame["x0"] > 3, 0.3, stated)


def evaluate_by_groupby(frame):
    """Work out the adjusted NPV as a pandas user would. No account here has both outcomes."""
    rows = frame[["time", "amount", "rejected", "fraud"]].assign(
        account=frame["account"].factorize()[0], accept=frame["x0"] <= 3
    )
    rows = rows.sort_values(["account", "time"])
    rows["fraud"] = rows.groupby("account")["fraud"].transform("max")
    retrial = (rows["account"].diff() == 0) & (rows["time"].diff() <= 1 / 24)
    intent = (~(retrial & (rows["rejected"].shift() == 1))).cumsum()
    intents = rows.groupby(intent).agg({"accept": "max", "amount": "last", "fraud": "last"})
    known = (intents["accept"] * intents["amount"] * (0.3 - intents["fraud"])).sum()
    return [known + (rows["accept"] & rows["fraud"].isna()).sum() * (1.8 - 12.6)]


@cache
def scorecard():
    import hdstat as hd

    formula = f"fraud ~ {TERMS} + log(amount) + shop"
    model = hd.reject.BaselineReject.from_formula(formula, read(ledger(5000), False), margin=0.3)
    return hd.reject.Scorecard.from_json(model.fit().scorecard().to_json())


@cache
def pipeline():
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

    columns = make_column_transformer(
        ("passthrough", FEATURES),
        (FunctionTransformer(np.log), ["amount"]),
        (OneHotEncoder(drop="first", sparse_output=False), ["shop"]),
    )
    frame = ledger(5000)
    return make_pipeline(columns, sklearn_logit()).fit(frame, frame["fraud"].fillna(1))


def applications(shape):
    """Simulate raw columns: skewed amounts with gaps, counts, flags, a code and four factors."""
    (n, levels), rng = shape, np.random.default_rng(shape)
    Z = 0.5 * rng.standard_normal((n, 1)) + rng.standard_normal((n, 51))
    labels = {f"f{j}": rng.integers(size, size=n) for j, size in enumerate([3, 6, 12, levels])}
    risk = Z[:, :48:4] @ rng.normal(0, 0.3, 12) + 0.3 * Z[:, 1] ** 2 - 2.5
    risk += sum(rng.normal(0, 0.2, codes.max() + 1)[codes] for codes in labels.values())
    bad = rng.logistic(size=n) < risk
    old = risk + rng.standard_normal(n)
    Z[:, :15], Z[:, 15:30], Z[:, 30:36] = (
        np.exp(Z[:, :15]),
        Z[:, 15:30].clip(0) // 0.4,
        Z[:, 30:36] > 1,
    )
    Z[:, :10][rng.random((n, 10)) < 0.1] = np.nan
    Z[rng.random(n) < 0.05, 15] = -9
    return (
        pd.DataFrame(Z)
        .add_prefix("x")
        .assign(
            **{name: np.char.add("level ", codes.astype(str)) for name, codes in labels.items()},
            amount=np.exp(8 + 0.5 * rng.standard_normal(n)).round(),
            bad=np.where(old > np.quantile(old, 0.8), np.nan, bad),
        )
    )


def card(frame):
    import hdstat as hd

    ledger = hd.Ledger(frame, "bad", amount="amount")
    return hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.2).fit()


def log_likelihood(chance, frame):
    """Return the mean log-likelihood of the known outcomes."""
    known = frame["bad"].notna().to_numpy()
    chance = np.asarray(chance)[known]
    return [np.log(np.where(frame["bad"][known] == 1, chance, 1 - chance)).mean()]


def optbinning_card(frame):
    """Bin and fit the accepted rows. Only the rows that check the answer are scored."""
    from optbinning import BinningProcess, Scorecard
    from sklearn.linear_model import LogisticRegression

    text = [f"f{j}" for j in range(4)]
    X, known = frame.drop(columns="bad").astype(dict.fromkeys(text, object)), frame["bad"].notna()
    bins = BinningProcess(list(X), categorical_variables=text)
    model = Scorecard(bins, LogisticRegression(solver="newton-cholesky"))
    model.fit(X[known], frame["bad"][known].astype(int), metric_missing="empirical")
    return log_likelihood(model.predict_proba(X[:20_000])[:, 1], frame[:20_000])


def card_job(name, sizes, peer=None):
    return Job(
        f"ExpectedLossReject, {name}",
        sizes,
        applications,
        card,
        answer=lambda result, frame: log_likelihood(result.predict(frame[:20_000]), frame[:20_000]),
        predict=lambda result, frame: result.score(frame),
        peer=peer,
    )


ROWS = {"2,000 rows": 2000, "50,000 rows": 50_000, "500,000 rows": 500_000}
MIXED_TERMS = f"{TERMS} + shop + woe(device)"
JOBS = [
    Job(
        "Ledger and evaluate",
        ROWS,
        ledger,
        evaluate,
        answer=lambda result, frame: [result.npv],
        resample=lambda result, frame: result.difference(),
        peer=Peer("pandas", evaluate_by_groupby, within(1e-4)),
    ),
    reject_job(
        "one stage", "TwoStageReject", TERMS, False, logistic_peers(weighted), weight=14, p1=1
    ),
    card_job(
        "card of 56 raw columns",
        {"30,000 rows": (30_000, 20), "300,000 rows": (300_000, 20)},
        Peer("optbinning", optbinning_card, at_least(0.002)),
    ),
    card_job("card with a factor of 400 levels", {"30,000 rows": (30_000, 400)}),
    reject_job("tuned", "TwoStageReject", MIXED_TERMS),
    reject_job("with reports", "ExpectedLossReject", MIXED_TERMS, resample=reports),
    Job(
        "Leaderboard of nine methods",
        {f"{n:,} rows": n for n in (2000, 10_000, 100_000)},
        ledger,
        leaderboard,
        answer=lambda result, frame: result["npv"],
    ),
    Job(
        "Ledger and evaluate, each reject at its own risk",
        ROWS,
        ledger,
        lambda frame: read(frame).evaluate(frame["x0"] > 3, 0.3),
        answer=lambda result, frame: [result.npv],
    ),
    reject_job(
        "augmentation",
        "BaselineReject",
        TERMS,
        False,
        logistic_peers(augmented),
        method="augmentation",
    ),
    Job(
        "Scorecard",
        {"1 row": 1} | {f"{n:,} rows": n for n in (50_000, 500_000)},
        lambda n: ledger(max(n, 2000))[:n],
        lambda frame: scorecard().predict(frame),
        answer=lambda result, frame: result[:1000],
        predict=lambda result, frame: scorecard().score(frame),
        peer=Peer(
            "scikit-learn", lambda frame: pipeline().decision_function(frame)[:1000], within(1e-5)
        ),
    ),
]
