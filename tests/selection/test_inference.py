"""The default estimator, peaks, weights, clusters and marginal effects."""

import formulaic
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime

import hdstat as hd

FITS = [("y", "gaussian", "two-step"), ("y", "gaussian", "ml"), ("bad", "probit", "ml")]


def sample(n=500, seed=0, shape=None):
    rng = np.random.default_rng(seed)
    x, z, u, v = rng.normal(size=(4, n))
    v = (rng.gamma(shape, size=n) - shape) / shape**0.5 if shape else v
    s = 0.3 + 0.7 * x + 0.7 * z + u > 0
    y = np.where(s, 1 + x + 0.4 * u + 0.84**0.5 * v, np.nan)
    frame = pd.DataFrame({"y": y, "bad": np.where(s, y > 1.5, np.nan), "x": x, "z": z, "s": s})
    return frame.assign(
        w=rng.integers(1, 4, n), g=rng.integers(0, 40, n), f=rng.choice([*"abc"], n)
    )


def fit(frame, response="y", family="gaussian", method=None, terms="x", **roles):
    formulas = f"{response} ~ {terms}", frame, f"s ~ {terms} + z"
    return hd.Heckman.from_formula(*formulas, family=family, **roles).fit(method)


def test_the_default_interval_covers_with_a_skewed_outcome():
    intervals = np.array([fit(sample(seed=i, shape=2)).conf_int().loc["x"] for i in range(60)])
    covered = np.count_nonzero((intervals[:, 0] < 1) & (intervals[:, 1] > 1))
    assert covered >= stats.binom.ppf(0.005, 60, 0.95)


@pytest.mark.parametrize("roles", [{}, {"weights": "w", "groups": "g"}])
def test_maximum_likelihood_warns_of_a_skewed_outcome(roles):
    with pytest.warns(UserWarning, match="disagree about 'x'"):
        result = fit(sample(4000, shape=2), method="ml", **roles)
    assert "two steps disagree" in str(result.summary())


@pytest.mark.filterwarnings("ignore:Maximum likelihood and two steps")
def test_maximum_likelihood_reaches_the_highest_peak():
    x, z, u, v = np.random.default_rng([814, 51]).normal(size=(4, 200))
    y = np.where(0.3 + 0.7 * x + 0.2 * z + u > 0, 1 + x + 0.5 * u + 0.75**0.5 * v, np.nan)
    model = hd.Heckman(y, sm.add_constant(x), sm.add_constant(np.c_[x, z]))
    peaks = [model.fit(start_rho=rho).llf for rho in (-0.9, -0.5, 0, 0.5, 0.9)]
    assert np.ptp(peaks) > 4 and model.fit("ml").llf == pytest.approx(max(peaks))


@pytest.mark.parametrize(
    "selection", ["~ x + z", "pd.notna(y) ~ x + z", "~ . - bad - s - w - g - f"]
)
def test_selection_by_a_missing_outcome(selection):
    frame = sample()
    found = hd.Heckman.from_formula("I(2 * y) ~ x", frame, selection).fit()
    assert_allclose(found.params, 2 * fit(frame).params)


@pytest.mark.parametrize("case", FITS)
def test_weights_are_repeated_rows_in_a_cluster(case):
    frame = sample()
    weighted = fit(frame.assign(w=frame["w"] / 7), *case, weights="w")
    copies = frame.reset_index().loc[frame.index.repeat(frame["w"])].reset_index(drop=True)
    repeated = fit(copies, *case, groups="index")
    assert (weighted.cov_type, repeated.cov_type) == ("robust", "cluster")
    assert_allclose(weighted.record.theta, repeated.record.theta, atol=1e-6)
    assert_allclose(weighted.record.cov, repeated.record.cov * 499 / 500, atol=1e-6)
    assert weighted.sigma == pytest.approx(repeated.sigma) and not hasattr(weighted, "aic")
    assert_allclose(*(r.marginal_effects().iloc[:, 0] for r in (weighted, repeated)), atol=1e-5)


@pytest.mark.parametrize("method", ["two-step", "ml"])
def test_clustered_errors_are_the_sandwich_of_the_estimating_equations(method):
    frame = sample()
    result = fit(frame, method=method, weights="w", groups="g")
    W, s = sm.add_constant(frame[["x", "z"]].to_numpy()), frame["s"].to_numpy()
    y, sign = frame["y"].fillna(0).to_numpy(), 2 * s - 1

    def loglik(theta):
        index, e = W @ theta[:3], (y - W[:, :2] @ theta[3:5]) / np.exp(theta[5])
        rho = np.tanh(theta[6])
        seen = stats.norm.logcdf((index + rho * e) / np.sqrt(1 - rho**2)) - e**2 / 2 - theta[5]
        return np.where(s, seen, stats.norm.logcdf(-index))

    def equations(theta):
        if method == "ml":
            return approx_fprime(theta, loglik, 1e-5, centered=True) * frame[["w"]].to_numpy()
        ratio = sign * stats.norm.pdf(W @ theta[:3]) / stats.norm.cdf(sign * (W @ theta[:3]))
        Z = np.c_[W[:, :2], ratio]
        both = np.c_[W * ratio[:, None], Z * (s * (y - Z @ theta[3:]))[:, None]]
        return both * frame[["w"]].to_numpy()

    theta = result.record.theta
    assert_allclose(equations(theta).sum(axis=0), 0, atol=1e-4)
    bread = np.linalg.inv(approx_fprime(theta, lambda t: equations(t).sum(0), 1e-4, centered=True))
    totals = pd.DataFrame(equations(theta)).groupby(frame["g"]).sum().to_numpy() @ bread.T
    assert_allclose(result.record.cov, totals.T @ totals * 40 / 39, atol=1e-6)
    assert_allclose(result.pvalues, 2 * stats.t.sf(np.abs(result.tvalues), 39))
    arrays = hd.Heckman(frame["y"], W[:, :2], W, weights=frame["w"][::-1], groups=frame["g"])
    assert_allclose(arrays.fit(method).bse, result.bse)


def test_marginal_effects_have_the_textbook_form():
    frame = sample()
    result = fit(frame)
    W = sm.add_constant(frame[["x", "z"]].to_numpy())

    def effects(theta):
        index = W[frame["s"]] @ theta[:3]
        ratio = stats.norm.pdf(index) / stats.norm.cdf(index)
        return np.r_[theta[4], 0] - theta[1:3] * theta[5] * np.mean(ratio * (ratio + index))

    slope = approx_fprime(result.record.theta, effects, centered=True)
    wanted = np.c_[
        effects(result.record.theta), np.sqrt(np.diag(slope @ result.record.cov @ slope.T))
    ]
    arrays = hd.Heckman(frame["y"], W[:, :2], W[:, [0, 2, 1]]).fit()
    sides = formulaic.Formula("y ~ x"), frame, formulaic.Formula("s ~ x + z")
    for found in (result, arrays, hd.Heckman.from_formula(*sides).fit()):
        assert_allclose(found.marginal_effects().iloc[:, :2], wanted, rtol=1e-4)
    assert_allclose(
        result.marginal_effects("all").iloc[0, :2], [result.params["x"], result.bse["x"]]
    )
    probit = sm.Probit(frame["s"], W).fit(disp=0).get_margeff()
    found = result.selection.marginal_effects().iloc[:, :2]
    assert_allclose(found, np.c_[probit.margeff, probit.margeff_se], rtol=1e-4)


@pytest.mark.parametrize("case", FITS)
def test_marginal_effects_follow_a_variable_through_its_terms(case):
    frame = sample(1500, 1).assign(k=lambda d: d["g"] % 2)
    result = fit(frame, *case, terms="x * f + I(x^2) + I(w > 1) + C(k)")
    found, rows = result.marginal_effects().iloc[:, 0], frame[frame["s"]]

    def mean(**change):
        return result.predict(rows.assign(**change), "selected").mean()

    wanted = {
        "x": (mean(x=rows["x"] + 1e-4) - mean(x=rows["x"] - 1e-4)) / 2e-4,
        "f[T.c]": mean(f="c") - mean(f="a"),
        "w": mean(w=rows["w"] + 1) - mean(),
        "k[T.1]": mean(k=1) - mean(k=0),
    }
    assert_allclose(found[[*wanted]], [*wanted.values()], atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: fit(d.assign(w=d["w"] - 1), weights="w"), "positive"),
        (lambda d: fit(d.assign(g=1), groups="g"), "two labels"),
        (lambda d: fit(d).model.fit(cov_type="cluster"), "groups="),
        (lambda d: fit(d, weights="w").model.fit(cov_type="hessian"), "weights="),
        (lambda d: hd.compare(*[fit(d, method="ml", groups="g")] * 2, names="ab"), "f_test"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(hd.InputError, match=message):
        call(sample())
