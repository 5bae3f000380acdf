"""Heckman's model with correlated columns, half of whose outcomes are seen."""

import numpy as np
import pandas as pd

from jobs import Job, Peer, within

FEATURES = [f"x{j}" for j in range(12)]
TERMS = " + ".join(FEATURES)


def selected(n):
    """Simulate an outcome that is seen in about half of the rows."""
    rng = np.random.default_rng(n)
    X = rng.standard_normal((n, 1)) + rng.standard_normal((n, len(FEATURES)))
    w, u, e = rng.standard_normal((3, n))
    s = w + 0.3 * X[:, 0] + u > 0
    y = np.where(s, 0.5 * (X[:, 0] - X[:, 1]) + 0.5 * u + 0.87 * e, np.nan)
    frame = pd.DataFrame(X, columns=FEATURES).assign(w=w, s=s.astype(int), y=y)
    return frame.assign(bad=np.where(s, y > 0.5, np.nan))


def gretl_heckit(two_step):
    def call(frame):
        import gretl

        names, terms = [*FEATURES, "w", "s", "y"], " ".join(FEATURES)
        columns = {"data_array": np.ascontiguousarray(frame[names], float), "varname": names}
        data = gretl.get_data(columns | {"periodicity": 1, "obs_labels": list(range(len(frame)))})
        model = gretl.heckit(f"y const {terms} ; s const w {terms}", data=data, two_step=two_step)
        return np.ravel(model.fit().coeff)[: len(FEATURES) + 1]

    return Peer("gretl4py", call, within(1e-5))


def probit_then_ols(frame):
    """Take the two steps with statsmodels, which leaves the standard errors uncorrected."""
    import statsmodels.api as sm
    from scipy.stats import norm

    W, seen = np.c_[np.ones(len(frame)), frame[[*FEATURES, "w"]]], frame["s"].to_numpy() == 1
    index = W[seen] @ sm.Probit(seen, W).fit(disp=0).params
    X = np.c_[W[seen, :-1], norm.pdf(index) / norm.cdf(index)]
    return sm.OLS(frame["y"].to_numpy()[seen], X).fit().params[:-1]


def heckman_job(response, family, method, peer=None):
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
        peer=peer,
    )


ROWS = {"2,000 rows": 2000, "50,000 rows": 50_000, "500,000 rows": 500_000}
STEPS = [gretl_heckit(two_step=True), Peer("statsmodels", probit_then_ols, within(1e-5))]
JOBS = [
    heckman_job("y", "gaussian", "two-step", STEPS),
    heckman_job("y", "gaussian", "ml", gretl_heckit(two_step=False)),
    heckman_job("bad", "probit", "ml"),
]
