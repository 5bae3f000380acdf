"""Profile-likelihood intervals, against lme4, exact theory and dense algebra."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import hdstat as hd
from hdstat.mixed.inference.profile import Profile
from tests.mixed import cases

SLEEP, CUT = cases.data("sleepstudy_slope"), stats.chi2.ppf(0.95, 1)
M = hd.MixedModel.from_formula


def test_intervals_match_lme4():
    expected = np.array(json.loads((cases.FOLDER / "inference.json").read_text())["profile"])
    table = M("Reaction ~ Days + (Days | Subject)", SLEEP).fit(reml=False).variance_components
    assert_allclose(table.iloc[[0, 1, 3]][["sd_lower", "sd_upper"]], expected[[0, 1, 3]], rtol=1e-4)
    assert_allclose(table.iloc[2][["lower", "upper"]], expected[2], atol=1e-3)


@pytest.mark.parametrize(("groups", "variance"), [(2, 1), (3, 1), (10, 0.0), (10, 0.1), (6, 1e4)])
def test_one_way_intervals_match_the_closed_form(groups, variance):
    rng, g = np.random.default_rng(groups), np.repeat(np.arange(groups), 5)
    for _ in range(5):
        y = rng.normal(0, variance**0.5, (groups, 1)) + rng.normal(size=(groups, 5))
        squares = np.array([5 * groups * y.mean(axis=1).var(), 5 * y.var(axis=1).sum()])

        def deviance(between, squares=squares):
            def at(log_within):
                means = np.exp(log_within) + np.array([5 * between, 0])
                return np.log(means) @ [groups - 1, 4 * groups] + (squares / means).sum()

            return optimize.minimize_scalar(at, (-1, 1)).fun

        row = hd.MixedModel(y.ravel(), np.ones((len(g), 1)), g).fit().variance_components.iloc[0]
        low, high = (deviance(row[end]) - deviance(row["estimate"]) for end in ("lower", "upper"))
        assert_allclose([high, low if row["lower"] else max(low, CUT)], CUT, rtol=2e-3)


def test_serial_correlation_matches_dense_algebra():
    result = M("Reaction ~ Days + (1 | Subject)", SLEEP, correlation=hd.AR1()).fit(reml=False)
    Y, X = SLEEP["Reaction"].to_numpy().reshape(18, 10), np.c_[np.ones(10), range(10)]
    lags = np.abs(np.subtract.outer(range(10), range(10)))

    def deviance(ratio, phi):
        K = np.linalg.inv(ratio + phi**lags)
        resid = Y - X @ np.linalg.solve(X.T @ K @ X, X.T @ K @ Y.mean(axis=0))
        fit = 1 + np.log(2 * np.pi * np.vdot(resid @ K, resid) / 180)
        return 180 * fit - 18 * np.linalg.slogdet(K)[1]

    for phi, rise in result.profile("Residual: phi").to_numpy():
        best = optimize.minimize_scalar(deviance, bounds=(0, 10), args=(phi,)).fun
        assert_allclose(best + 2 * result.llf, rise, atol=0.01)


def test_intervals_follow_the_units_but_not_the_order_of_rows():
    formula = "Reaction ~ Days + (Days | Subject)"
    other = SLEEP.assign(Reaction=SLEEP["Reaction"] * 1e-6, Days=SLEEP["Days"] * 1e3)
    found = M(formula, other.sample(frac=1, random_state=0)).fit().variance_components
    expected = cases.fit("sleepstudy_slope").variance_components
    ends = ["lower", "upper"]
    assert_allclose(found[ends], expected[ends] * np.c_[[1e-12, 1e-18, 1, 1e-12]], rtol=1e-3)


@pytest.mark.parametrize("name", ["orthodont_slope", "dyestuff2_singular", "ovary_car1"])
def test_a_gradient_alone_gives_the_same_intervals(name):
    class Bare:
        def __getattr__(self, key):
            return getattr(surface, key)

        def height(self, x):
            return surface.height(x)._replace(information=None)

    surface, table = cases.fit(name).record.surface, cases.fit(name).variance_components
    found = [Profile(Bare()).interval(j, CUT**0.5) for j in range(len(table))]
    assert_allclose(found, table[["lower", "upper"]], rtol=2e-3)


def test_every_estimate_on_a_boundary_has_an_interval():
    rng, singular = np.random.default_rng(0), 0
    data = pd.DataFrame({"g": np.repeat(range(8), 5), "t": np.tile(range(5), 8)})
    for _ in range(12):
        result = M("y ~ t + (t | g)", data.assign(y=rng.normal(size=40))).fit()
        table, singular = result.variance_components, singular + result.record.boundary
        assert (table["lower"] < table["upper"]).all() and np.isfinite(table["upper"]).all()
        assert not (
            (table["estimate"] < table["lower"]) | (table["estimate"] > table["upper"])
        ).any()
    assert singular > 3


def test_an_end_on_the_edge_of_singular_matrices_is_found():
    rng, (g, t) = np.random.default_rng(11), np.indices((20, 6)).reshape(2, -1)
    x, e = rng.normal(size=(2, 120))
    y = rng.choice([0, 0.3, 1, 3]) * rng.normal(size=20)[g] + e + 0.5 * np.roll(e, 1)
    y += rng.choice([0, 0.1, 0.5]) * rng.normal(size=20)[g] * t
    record = M("y ~ t + (t + x | g)", {"y": y, "t": t, "x": x, "g": g}).fit().record
    end, (i, j) = record.profile.interval(3, CUT**0.5)[1], np.tril_indices(3)

    def point(v):  # from a Cholesky factor, which any optimiser can move freely
        root = np.zeros((3, 3))
        root[i, j] = v[:-1]
        return np.append((root @ root.T)[i, j], v[-1])

    held = {"type": "eq", "fun": lambda v: record.profile.values(point(v))[3] - end}
    start = [1, 0.1, 0.5, 0.1, 0.1, 0.1, 0]
    best = optimize.minimize(
        lambda v: record.surface.height(point(v)).deviance, start, constraints=held
    )
    assert_allclose(best.fun, CUT, rtol=0.01)


def test_a_residual_variance_of_zero_has_a_finite_interval():
    rng, data = np.random.default_rng(0), pd.DataFrame({"g": np.repeat(range(12), 3)})
    data["t"], level, noise = (
        np.tile(list("abc"), 12),
        rng.normal(size=(12, 1)),
        rng.normal(size=(12, 3)),
    )
    data["y"] = (level * [1.3, 1, 1] + noise * [0.05, 1, 1]).ravel()
    data.loc[data["t"] != "a", "y"] += 0.6 * np.repeat(level, 2)
    row = M("y ~ t + (1 | g)", data, variance_by="t").fit().variance_components.iloc[1]
    assert row["estimate"] == row["lower"] == 0 and 0.01 < row["upper"] < 2


def test_a_fit_that_did_not_converge_has_no_intervals():
    with pytest.warns(hd.ConvergenceWarning):
        result = cases.model("fev_toeplitz").fit(max_iter=1)
    assert result.variance_components[["lower", "upper"]].isna().all(axis=None)
    assert "no intervals" in result.summary().notes[-1]
    with pytest.raises(hd.InputError, match="did not converge"):
        result.profile()


def test_a_large_summary_profiles_only_what_is_poorly_determined():
    rng, n = np.random.default_rng(0), 30_000
    data = pd.DataFrame({"g": np.arange(n) // 10, "site": np.arange(n) // 6000})
    data["y"] = (
        rng.normal(size=3000)[data["g"]] + rng.normal(size=5)[data["site"]] + rng.normal(size=n)
    )
    result = M("y ~ (1 | g) + (1 | site)", data).fit()
    summary, exact = result.summary(), result.variance_components[["lower", "upper"]].to_numpy()
    shown = summary.tables[1].frame.iloc[:, 2:4].to_numpy()
    assert (shown[1] == exact[1]).all() and (shown[0] != exact[0]).all()
    assert_allclose(shown, exact, rtol=2e-3)
    assert "Wald" in summary.notes[-1]


def test_a_wide_term_prints_as_a_matrix():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("abcy")).assign(
        g=np.arange(300) // 15
    )
    data["y"] += (rng.normal(size=(20, 4))[data["g"]] * data[list("abc")].assign(one=1)).sum(axis=1)
    result = M("y ~ (a + b + c | g)", data).fit()
    _, listed, matrix = result.summary().tables
    cov = result.cov_re["g"]
    assert len(listed.frame) == 5 and np.isnan(matrix.frame.loc["a", "b"])
    assert_allclose(
        matrix.frame.loc["c", "a"],
        cov.loc["c", "a"] / np.sqrt(cov.loc["a", "a"] * cov.loc["c", "c"]),
    )


def test_the_bootstrap_allows_for_few_groups():
    result = M("Reaction ~ (1 | Subject)", SLEEP[:50]).fit()
    draws = result.bootstrap(999)
    found, plain = draws.conf_int().to_numpy(), draws.conf_int(method="percentile").to_numpy()
    # In a balanced layout Student's interval is exact, and the percentiles' is 29% shorter.
    assert_allclose(np.ptp(found[0]), np.ptp(result.conf_int().to_numpy()), rtol=0.12)
    assert np.ptp(plain[0]) < 0.85 * np.ptp(found[0])
    assert_allclose(found[1:], result.variance_components[["lower", "upper"]])
