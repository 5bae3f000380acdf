"""Debiased tests against a slow version of their formulas, and stability selection."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso
from statsmodels.stats.multitest import multipletests

import hdstat as hd
from hdstat.regression.nodewise import WeightedColumns

simulate = hd.datasets.simulate_endogenous


def model(data, **options):
    return hd.PenalizedGLM.from_formula("y ~ .", data, **options)


def scaled_lasso(X, v, level):
    noise = v.std()
    for _ in range(12):
        beta = Lasso(level * noise, fit_intercept=False, tol=1e-8).fit(X, v).coef_
        noise = np.sqrt(np.mean((v - X @ beta) ** 2))
    return beta, v - X @ beta


@pytest.mark.parametrize(("n", "p"), [(80, 100), (200, 20)])
def test_debiased_estimates_follow_their_formulas(n, p):
    data = simulate(n, p, 0, beta=(1, -1, 0, 0.7))
    test = model(data).fit(0.2).test_terms(["x1", "x3"])
    X, y = data.iloc[:, 1:].to_numpy(), data["y"].to_numpy()
    Z, level = stats.zscore(X), stats.norm.isf(0.5 / p) / np.sqrt(n)
    beta, r = scaled_lasso(Z, y - y.mean(), 0.7 * level)
    k = 1 - (1 + np.count_nonzero(beta)) / n
    for j, effect, sd in zip((0, 2), test.effect, test.sd, strict=True):
        z = scaled_lasso(np.delete(Z, j, axis=1), Z[:, j], 0.5 * level)[1]
        unit = k * z @ Z[:, j]
        se = np.sqrt(max(np.mean(r**2) * z @ z, z**2 @ r**2)) / unit
        assert_allclose(sd * X[:, j].std(), se, rtol=0.03)
        assert abs(effect * X[:, j].std() - beta[j] - z @ r / unit) < 0.05 * se


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
def test_collinear_columns_get_least_squares_where_it_exists(container):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X = sm.add_constant(X)
    exact, result = sm.OLS(y, X).fit(), hd.PenalizedGLM(y, container(X)).fit(0.001)
    assert_allclose(result.debiased[1:], exact.params[1:], rtol=1e-6)
    assert_allclose(result.bse[1:], np.maximum(exact.bse, exact.HC1_se)[1:], rtol=1e-6)


def test_a_column_that_is_the_sum_of_two_spoils_no_other_test():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X = sm.add_constant(X)
    result = hd.PenalizedGLM(y, np.c_[X, X[:, 3] + X[:, 4]], "ridge").fit(0.1)
    assert_allclose(result.debiased[5:11], sm.OLS(y, X).fit().params[5:], rtol=1e-6)
    assert (result.bse[1:] > 0).all()


def test_exact_combinations_of_indicators_get_directions_that_are_not_rounding_error():
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 3, (100, 60))
    X = 1.0 * np.hstack([levels == 0, levels == 1, levels == 2])
    result = hd.PenalizedGLM(X[:, 0] + rng.normal(size=100), sm.add_constant(X)).fit(0.1)
    assert (result.test_terms([f"x{j}" for j in range(2, 182)]).sd < 1).all()
    # At a lasso's optimum, the residual is more correlated with its target than with any other.
    columns = WeightedColumns(X, np.ones(100), True, 0, 180)
    products = columns.directions(np.arange(180), 0.14) @ stats.zscore(X)
    assert (products.argmax(axis=1) == np.arange(180)).all()


def test_collinear_columns_among_very_many_are_not_made_significant():
    rng, hits = np.random.default_rng(0), 0
    real = stats.zscore(load_diabetes().data)
    X = np.column_stack([np.ones(442), real, rng.normal(size=(442, 450))])
    for _ in range(10):
        y = real @ [0, -0.6, 1.4, 0.9, -2.1, 1.3, 0, 0, 2, 0.2] + rng.normal(size=442)
        result = hd.PenalizedGLM(y, X).fit(0.5)
        hits += (result.test_terms(["x8", "x9"]).pvalue < 0.001).any()
    assert hits <= 1


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
def test_a_column_keeps_a_residual_among_very_many(container):
    rng = np.random.default_rng(0)
    X = stats.zscore(rng.normal(size=(60, 5000)))
    columns = WeightedColumns(container(X + 3), np.ones(60), True, 0, 5000)
    targets = np.arange(5)
    fits = columns.scaled_lassos(targets, 0.5 * stats.norm.isf(1e-4) / np.sqrt(60))
    for j, (members, beta) in zip(targets, fits, strict=True):
        z = X[:, j] - X[:, members] @ beta
        pulls = X.T @ z / 60
        alpha = np.median(np.abs(pulls[members]))
        assert z.std() > 0.1 and len(members) < 59  # that many would leave nothing
        assert_allclose(pulls[members], alpha * np.sign(beta), rtol=0.05)
        assert np.abs(np.delete(pulls, j)).max() < 1.05 * alpha


def test_a_strong_logistic_fit_does_not_make_its_columns_look_collinear():
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.normal(size=(400, 300)))
    for _ in range(4):
        y = X[:, 1:4].sum(axis=1) * 2 + rng.logistic(size=400) > 0
        errors = hd.PenalizedGLM(y, X, family="binomial").fit(0.05).bse[1:4]
        assert_allclose(errors, sm.Logit(y, X[:, :4]).fit(disp=0).bse[1:], rtol=0.3)


def spectra(n):
    """Simulate 100 wavelengths of mixtures whose components fade over seven orders of size."""
    rng = np.random.default_rng(0)
    waves = np.cos(np.outer(np.arange(100), np.arange(100) + 0.5) * np.pi / 100)
    sizes = np.maximum(0.4 ** np.arange(100), 3e-7)
    X = sm.add_constant(rng.normal(size=(n, 100)) * sizes @ waves)
    return X, X[:, [15, 41, 50]] @ [-8, 24, -16], rng


def test_smooth_spectra_get_least_squares():
    X, signal, rng = spectra(170)
    y = signal + rng.normal(size=170)
    exact, result = sm.OLS(y, X).fit(), hd.PenalizedGLM(y, X).fit(0.01)
    tested = result.bse.notna().to_numpy()
    assert tested.sum() > 2
    assert np.abs((result.debiased - exact.params) / exact.bse).max() < 1e-4
    assert_allclose(result.bse[tested], np.maximum(exact.bse, exact.HC1_se)[tested], rtol=1e-4)


def test_smooth_spectra_with_few_rows_show_no_false_effects():
    X, signal, rng = spectra(80)
    others, statistics = [f"x{j}" for j in range(2, 101, 3) if j not in (16, 42, 51)], []
    for _ in range(8):
        result = hd.PenalizedGLM(signal + rng.normal(size=80), X).fit(0.1)
        statistics.append(result.test_terms(others).tvalue)
    assert np.sqrt(np.mean(np.square(statistics))) < 1.15


def test_uneven_weights_do_not_make_noise_significant():
    rng, statistics = np.random.default_rng(0), []
    for _ in range(30):
        X, w = sm.add_constant(rng.normal(size=(150, 80))), rng.lognormal(size=150)
        result = hd.PenalizedGLM(rng.normal(size=150), X, weights=w).fit(1.0)
        statistics.append(result.test_terms([f"x{j}" for j in range(2, 42)]).tvalue)
    assert 0.85 < np.std(statistics) < 1.08


def test_adjustments_count_every_candidate_but_spare_a_forced_term():
    result = model(simulate(100, 60, 0, beta=(0.6,) * 5), unpenalized="x9").fit(0.1)
    named = result.test_terms(result.selected).summary_frame()
    raw = named["pvalue"].drop("x9")
    padded = np.append(raw, np.ones(59 - len(raw)))
    for adjust, method in (("holm", "holm"), ("bh", "fdr_bh")):
        table = result.tidy(adjust=adjust).set_index("term")
        assert_allclose(
            table["pvalue"][raw.index], multipletests(padded, method=method)[1][: len(raw)]
        )
    assert_allclose(result.conf_int().loc["x9"], named.loc["x9", ["lower", "upper"]])
    assert_allclose(result.conf_int().loc["x1"], result.test_terms("x1").conf_int(0.05 / 59)[0])
    assert result.pvalues.dropna().index.tolist() == result.selected


def test_noise_is_seldom_significant():
    rng, hits = np.random.default_rng(41), 0
    for _ in range(40):
        X = np.column_stack([np.ones(60), rng.normal(size=(60, 100))])
        table = hd.PenalizedGLM(rng.normal(size=60), X).fit(0.15).summary().tables[0].frame
        hits += (table["P>|t|"] < 0.05).any()
    assert hits <= 6  # the 99.7% point of a true 5%


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_order_and_units_do_not_matter(family):
    data = simulate(150, 30, 0, beta=(1, -1, 1)).assign(w=1 + np.arange(150) % 3)
    data = data.assign(y=data["y"] > 0) if family == "binomial" else data
    changed = data.assign(x1=1e4 * data["x1"] + 7, w=data["w"] / 50).iloc[::-1, ::-1]
    first, second = (
        model(d, family=family, weights="w").fit(0.05).tvalues for d in (data, changed)
    )
    assert first.abs().max() > 4
    assert_allclose(second[first.index], first, rtol=1e-3)


def test_stability_selection():
    data = simulate(120, 80, 0, beta=(1, 1, 1))
    found = model(data, unpenalized="x80").stability_selection(n_pairs=8)
    assert found.selected == ["x1", "x2", "x3"] and "x80" not in found.probabilities
    assert found.probabilities.sum() == pytest.approx(6)  # the root of 79 / 2, rounded down
    assert found.expected_false == pytest.approx(36 / (0.5 * 79))
    again = model(data[::-1], unpenalized="x80").stability_selection(n_pairs=8, n_jobs=2)
    assert again.probabilities.equals(found.probabilities)
    ends = [line.get_ydata()[-1] for line in found.plot().lines[:-1]]
    assert sum(ends) == pytest.approx(6) and "x3" in str(found.summary())
