"""Reject inference on shuffled ledgers with text ids, skewed accounts and correlated columns."""

import numpy as np
import pandas as pd

from jobs import Job, Peer, within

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


def selected(n):
    """Simulate an outcome that is seen in about half of the rows."""
    rng = np.random.default_rng(n)
    X = rng.standard_normal((n, 1)) + rng.standard_normal((n, len(FEATURES)))
    w, u, e = rng.standard_normal((3, n))
    s = w + 0.3 * X[:, 0] + u > 0
    y = np.where(s, 0.5 * (X[:, 0] - X[:, 1]) + 0.5 * u + 0.87 * e, np.nan)
    frame = pd.DataFrame(X, columns=FEATURES).assign(w=w, s=s.astype(int), y=y)
    return frame.assign(bad=np.where(s, y > 0.5, np.nan))


def reject_job(name, kind, terms, accounts=True, peer=None, **settings):
    def book(frame):
        import hdstat as hd

        roles = {"account": "account", "time": "time", "retry_window": 1 / 24} if accounts else {}
        return hd.Ledger(frame, "fraud", "rejected", "amount", **roles)

    def fit(frame):
        import hdstat as hd

        model = getattr(hd, kind).from_formula(f"fraud ~ {terms}", book(frame), margin=0.3)
        return model.fit(**settings)

    def arrays(frame):
        import hdstat as hd

        X = np.c_[np.ones(len(frame)), frame[FEATURES]]
        return lambda: getattr(hd, kind)(book(frame), X, margin=0.3).fit(**settings)

    return Job(
        f"{kind}, {name}",
        ROWS,
        ledger,
        fit,
        answer=lambda result, frame: result.params.iloc[1:],
        arrays=arrays,
        predict=lambda result, frame: result.score(frame),
        resample=lambda result, frame: result.model.leaderboard(["accepted", "expected-loss"]),
        peer=peer,
    )


def logistic(frame):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)
    weights = np.where(frame["fraud"] == 1, 14.0, 1.0)
    return model.fit(frame[FEATURES], frame["fraud"].fillna(1), weights).coef_[0]


def heckman_job(response, family, method):
    def fit(frame):
        import hdstat as hd

        formulas = {"formula": f"{response} ~ {TERMS}", "selection": f"s ~ w + {TERMS}"}
        return hd.Heckman.from_formula(data=frame, family=family, **formulas).fit(method)

    def arrays(frame):
        import hdstat as hd

        W, y = np.c_[np.ones(len(frame)), frame[[*FEATURES, "w"]]], frame[response].to_numpy()
        return lambda: hd.Heckman(y, W[:, :-1], W, family=family).fit(method)

    return Job(
        f"Heckman, {family} by {method}",
        ROWS,
        selected,
        fit,
        answer=lambda result, frame: result.params,
        arrays=arrays,
        predict=lambda result, frame: result.predict(frame, "selected"),
    )


ROWS = {"2,000 rows": 2000, "100,000 rows": 100_000, "1,000,000 rows": 1_000_000}
MIXED_TERMS = f"{TERMS} + shop + woe(device)"
SKLEARN = Peer("scikit-learn", logistic, within(1e-5))
JOBS = [
    reject_job("one stage, no accounts", "TwoStageReject", TERMS, False, SKLEARN, weight=14, p1=1),
    reject_job("tuned", "TwoStageReject", MIXED_TERMS),
    reject_job("free rate", "ExpectedLossReject", MIXED_TERMS),
    heckman_job("y", "gaussian", "two-step"),
    heckman_job("y", "gaussian", "ml"),
    heckman_job("bad", "probit", "ml"),
]
