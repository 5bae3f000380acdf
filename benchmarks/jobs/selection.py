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
    survey = {"weight": rng.uniform(1, 5, n), "household": rng.integers(n // 3, size=n)}
    return frame.assign(bad=np.where(s, y > 0.5, np.nan), **survey)


def gretl_heckit(two_step):
    def call(frame):
        import gretl

        names, terms = [*FEATURES, "w", "s", "y"], " ".join(FEATURES)
        columns = {"data_array": np.ascontiguousarray(frame[names], float), "varname": names}
        data = gretl.get_data(columns | {"periodicity": 1, "obs_labels": list(range(len(frame)))})
        model = gretl.heckit(f"y const {terms} ; s const w {terms}", data=data, two_step=two_step)
        fitted, k = model.fit(), len(FEATURES) + 1
        return np.r_[np.ravel(fitted.coeff)[:k], np.ravel(fitted.stderr)[:k]]

    return Peer("gretl4py", call, within(1e-5))


def probit_then_ols(frame):
    """Take the two steps with statsmodels, and correct the standard errors by Heckman's formula."""
    import statsmodels.api as sm
    from scipy.special import ndtr

    W, seen = np.c_[np.ones(len(frame)), frame[[*FEATURES, "w"]]], frame["s"].to_numpy() == 1
    probit, W = sm.Probit(seen, W).fit(disp=0), W[seen]
    index = W @ probit.params
    ratio = np.exp(-(index**2) / 2) / (np.sqrt(2 * np.pi) * ndtr(index))
    X, shrink = np.c_[W[:, :-1], ratio], ratio * (ratio + index)
    ols = sm.OLS(frame["y"].to_numpy()[seen], X).fit()
    square, bread, weighted = ols.params[-1] ** 2, ols.normalized_cov_params, X.T * shrink
    drift, variance = weighted @ W, ols.ssr / len(X) + square * shrink.mean()
    meat = square * (drift @ probit.cov_params() @ drift.T - weighted @ X)
    return np.r_[ols.params[:-1], np.sqrt(np.diag(variance * bread + bread @ meat @ bread))[:-1]]


def with_errors(result):
    result.cov_params()  # it is computed on first use
    return result


def heckman_job(response, family, method, peer=None, **roles):
    def fit(frame):
        import hdstat as hd

        formulas = {"formula": f"{response} ~ {TERMS}", "selection": f"s ~ w + {TERMS}"}
        model = hd.Heckman.from_formula(data=frame, family=family, **formulas, **roles)
        return with_errors(model.fit(method))

    def arrays(frame):
        import hdstat as hd

        W, y = np.c_[np.ones(len(frame)), frame[[*FEATURES, "w"]]], frame[response].to_numpy()
        vectors = {role: frame[name].to_numpy() for role, name in roles.items()}
        return lambda: with_errors(
            hd.Heckman(y, W[:, :-1], W, family=family, **vectors).fit(method)
        )

    return Job(
        f"Heckman, {family} by {method}" + ", weighted and clustered" * bool(roles),
        ROWS,
        selected,
        fit,
        answer=lambda result, frame: [*result.params, *result.bse],
        arrays=arrays,
        predict=lambda result, frame: result.predict(frame, "selected"),
        resample=lambda result, frame: result.marginal_effects(),
        peer=peer,
    )


ROWS = {"2,000 rows": 2000, "50,000 rows": 50_000, "500,000 rows": 500_000}
STEPS = [gretl_heckit(two_step=True), Peer("statsmodels", probit_then_ols, within(1e-5))]
JOBS = [
    heckman_job("y", "gaussian", "two-step", STEPS),
    heckman_job("y", "gaussian", "ml", gretl_heckit(two_step=False)),
    heckman_job("bad", "probit", "ml", weights="weight", groups="household"),
]
