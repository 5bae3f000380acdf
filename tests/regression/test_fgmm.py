"""FGMM against statsmodels and against its definitions, written out slowly."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import hdstat as hd
from hdstat.regression.gmm.moments import pooled_pvalue

simulate = hd.datasets.simulate_endogenous
TRUE = ["x1", "x2", "x3", "x4", "x5"]
PAIRS = {f"x{j}": f"w{j}" for j in range(1, 21)}


def fit(data, *args, include=None, **options):
    return hd.FGMM.from_formula("y ~ .", data, *args, include=include).fit(**options)


def bell(frame):
    return np.exp(-(((frame - frame.mean()) / frame.std(ddof=0)) ** 2) / 2)


def instrumented():
    return simulate(200, 20, 10, form="instrumented")


def two_step(X, y, W, e):
    weight = np.linalg.inv((W.T * e**2) @ W)
    cov = np.linalg.inv(X.T @ W @ weight @ W.T @ X)
    beta = cov @ X.T @ W @ weight @ W.T @ y
    moments = W.T @ (y - X @ beta)
    return beta, cov, moments @ weight @ moments


def test_recovers_the_support_where_the_lasso_does_not():
    fits = [fit(simulate(seed=seed)) for seed in range(20)]
    assert sum(result.selected == TRUE for result in fits) >= 18
    assert all(int(name[1:]) > 100 for name in fits[0].vetoed) and len(fits[0].vetoed) > 100
    assert set(fits[0].vetoes["check"]) == {"group", "sibling"}
    assert len(hd.PenalizedGLM.from_formula("y ~ .", simulate()).fit(0.1).selected) > 15


def test_estimates_are_least_squares_with_hc3_errors():
    data = simulate(errors="heteroscedastic")
    result = fit(data)
    X = sm.add_constant(data[result.selected])
    expected = sm.OLS(data["y"], X).fit(cov_type="HC3", use_t=True)
    kept = ["Intercept", *result.selected]
    for name in ("params", "bse", "tvalues"):
        assert_allclose(getattr(result, name)[kept], getattr(expected, name), rtol=1e-7)
    assert_allclose(result.pvalues[kept], expected.pvalues * [1, 300, 300, 300, 300, 300])
    assert_allclose(result.conf_int(0.1).loc[kept[1:]], expected.conf_int(0.1 / 300)[1:])
    assert_allclose(result.cov_params(), expected.cov_params())
    assert_allclose(
        result.f_test("x1 = 5, x2 = -4").pvalue, expected.f_test("x1 = 5, x2 = -4").pvalue
    )
    assert_allclose([result.aic, result.bic], [expected.aic, expected.bic])
    assert not result.params.drop(kept).any() and result.bse.drop(kept).isna().all()
    assert result.tidy()["term"].tolist() == kept


def test_j_test_gmm_and_correlations():
    data = simulate()
    result, gmm = fit(data), fit(data, estimator="gmm")
    X = sm.add_constant(data[TRUE]).to_numpy()
    W = np.column_stack([X, bell(data[TRUE])])
    beta, cov, j = two_step(X, data["y"].to_numpy(), W, result.resid.to_numpy())
    test = result.overidentification
    assert_allclose([test.statistic, test.df, test.pvalue], [j, 5, stats.chi2.sf(j, 5)])
    assert_allclose(gmm.params[:6], beta)
    assert_allclose(gmm.cov_params(), cov)
    assert_allclose(result.correlations["h"], bell(data[TRUE]).corrwith(result.resid))
    assert_allclose(result.correlations["f"], 0, atol=1e-10)
    assert_allclose(result.plot_correlations().lines[1].get_xdata(), result.correlations["h"])


@given(st.integers(0, 10**6))
def test_no_single_move_improves_an_exogenous_fit(seed):
    data = simulate(60, 12, 0, beta=(1, -0.8, 0.6, 0.4), columns="factor", seed=seed)
    result, price = fit(data, fallback=False), np.log(60) + 2 * np.log(12)

    def cost(names):
        X = np.column_stack([np.ones(60), data[sorted(names)]])
        return 60 * np.log(np.linalg.lstsq(X, data["y"])[1][0]) + price * len(names)

    inside = set(result.selected)
    outside = set(data.columns[1:]) - inside - set(result.vetoed)
    moves = [inside ^ {a} for a in inside | outside]
    moves += [inside ^ {a, b} for a in inside for b in outside]
    assert cost(inside) <= min(map(cost, moves)) + 1e-6


def test_a_lasso_that_wins_on_pure_noise_by_luck_is_not_returned():
    noise = (hd.datasets.simulate_endogenous(n_endogenous=0, beta=(0,), seed=s) for s in range(80))
    fits = [hd.FGMM.from_formula("y ~ .", data).fit() for data in noise]
    contests = [fit.record.contest for fit in fits]
    lucky = sum(found.search_error > 1.03 * found.lasso_error for found in contests)
    assert lucky >= 3 and sum(fit.is_lasso for fit in fits) <= 1


@given(st.integers(0, 10**6))
def test_units_and_order_do_not_matter(seed):
    data, rng = simulate(120, 60, 40, seed=seed), np.random.default_rng(seed)
    changed = (data + rng.normal(0, 50, 61)) * rng.choice([-1e3, 1e-3, 1], 61)
    changed = changed.iloc[rng.permutation(120), rng.permutation(61)]
    assert set(fit(changed).selected) == set(fit(data).selected)


def test_many_rows_are_searched_through_their_cross_products(monkeypatch):
    data = hd.datasets.simulate_endogenous(n=400, p=40, n_endogenous=25)
    short = hd.FGMM.from_formula("y ~ .", data).fit()
    monkeypatch.setattr("hdstat.regression.gmm.search.triangle", lambda rows: rows)
    whole = hd.FGMM.from_formula("y ~ .", data).fit()
    assert short.selected == whole.selected == ["x1", "x2", "x3", "x4", "x5"]
    assert len(short.vetoes) > 10
    pd.testing.assert_frame_equal(short.vetoes, whole.vetoes)


def test_pooled_check_has_its_level_for_correlated_moments():
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((1000, 300, 6)) + rng.standard_normal((1000, 300, 1))
    assert 0.03 < np.mean([pooled_pvalue(products) < 0.05 for products in draws]) < 0.07
    z = draws[0, :, 0].sum() / np.linalg.norm(draws[0, :, 0])
    assert pooled_pvalue(draws[0, :, :1]) == pytest.approx(2 * stats.norm.sf(abs(z)))


def test_a_curved_cause_is_kept_and_named():
    data = simulate(400, 10, 0, beta=(2, 2)).assign(y=lambda d: d["y"] + d["x1"] ** 2)
    result = fit(data)
    assert result.selected == ["x1", "x2"] and result.curved == ["x1"] and not result.vetoed
    assert "Curved, or else endogenous: 'x1'" in str(result.summary())
    forced = fit(data, include=["x1", "x9"])
    assert forced.selected == ["x1", "x2", "x9"] and forced.overidentification.pvalue < 1e-4


def test_a_dense_truth_gets_the_sparsest_good_lasso_with_debiased_errors():
    data = simulate(120, 60, 0, beta=[0.3] * 40, columns="independent")
    result, lasso = fit(data), hd.PenalizedGLM.from_formula("y ~ .", data).fit()
    score = lasso.tuning["score"]
    expected = lasso.model.fit(score.index[score <= 1.03 * score.min()][0])
    assert result.is_lasso and "No sparse model fits" in str(result.summary())
    assert_allclose(result.params, expected.params, atol=1e-4)
    assert_allclose(result.conf_int(), expected.conf_int(), atol=1e-6)
    name = result.selected[0]
    assert result.t_test(name).sd[0] == pytest.approx(expected.bse[name])
    result.plot_diagnostics().canvas.draw()
    search = fit(data, fallback=False)
    assert not search.is_lasso and len(search.selected) < len(result.selected) / 2


@pytest.mark.parametrize("function", ["square", "abs", np.cos])
def test_instrument_functions(function):
    data = simulate()
    result = fit(data, instrument_function=function)
    h = {"square": np.square, "abs": np.abs}.get(function, function)
    assert result.selected == TRUE
    assert_allclose(
        result.correlations["h"], h(data[TRUE].apply(stats.zscore)).corrwith(result.resid)
    )


def test_external_instruments_give_two_stage_least_squares():
    data = instrumented()
    result, own = fit(data, PAIRS), data[[PAIRS[name] for name in TRUE]]
    assert result.selected == TRUE and len(result.params) == 21
    X, y = sm.add_constant(data[TRUE]).to_numpy(), data["y"].to_numpy()
    W = np.column_stack([np.ones(200), own, bell(own)])
    inverse = np.linalg.pinv(W @ np.linalg.lstsq(W, X)[0])
    e = y - X @ inverse @ y
    assert_allclose(result.params[:6], inverse @ y)
    assert_allclose(result.cov_params(), (inverse * e**2) @ inverse.T * 200 / 194)
    assert result.overidentification.statistic == pytest.approx(two_step(X, y, W, e)[2])
    assert_allclose(result.correlations["f"], own.corrwith(result.resid))
    assert_allclose(pickle.loads(pickle.dumps(result)).predict(data[list(PAIRS)]), y - e)


def test_ways_to_give_instruments():
    data = instrumented().assign(w3=lambda d: d["w3"].mask(d.index == 7))
    expected, own, W = fit(data, PAIRS), data[["y", *PAIRS]], data[list(PAIRS.values())]
    renamed = W.set_axis(list(PAIRS), axis=1).iloc[::-1, ::-1]
    fits = [fit(own, given) for given in (W, W.to_numpy(), renamed, dict(renamed.items()))]
    fits.append(fit(data, list(PAIRS.values())))
    fits.append(hd.FGMM(data["y"], sm.add_constant(data[list(PAIRS)]), W).fit())
    for result in fits:
        assert result.n_dropped == 1
        assert_allclose(result.params, expected.params)


def test_columns_without_an_instrument_are_their_own():
    data = instrumented()[["y", *TRUE, "w1", "w2", "w3"]]
    result = fit(data, {"x1": "w1", "x2": "w2", "x3": "w3"}, include="x4")
    assert result.selected == TRUE
    assert abs(result.params["x1"] - 5) < 3 * result.bse["x1"]


def test_smoothed_algorithm_stops_where_no_newton_step_helps():
    data = simulate(200, 40, 20)
    result = fit(data, method="smoothed")
    X, b = data.iloc[:, 1:].to_numpy(), result.smoothed_params[1:].to_numpy()
    W = np.stack([X / X.std(axis=0), X**2 / (X**2).std(axis=0)])

    def loss(b):
        g = data["y"].to_numpy() - X @ b
        moments = (((g - g.mean()) @ W / 200) ** 2).sum(axis=0)
        return (2 / (1 + np.exp(-b * b / 0.1)) - 1) @ moments

    gains = []
    for own, unit in zip(b, np.eye(40), strict=True):
        low, mid, high = (loss(b + step * unit) for step in (-1e-4, 0, 1e-4))
        slope, curvature = (high - low) / 2e-4, (high - 2 * mid + low) / 1e-8
        price = np.clip((0.37 - abs(own)) / 2.7, 0, 0.1)
        if curvature > 0:
            target = own - slope / curvature
            new = np.sign(target) * max(abs(target) - price / curvature, 0)
            gains.append(mid - loss(b + (new - own) * unit) + price * (abs(own) - abs(new)))
    assert len(gains) > 35 and max(gains) < 1e-7 and set(TRUE) <= set(result.selected)
    assert result.selected == result.smoothed_params[1:].loc[lambda s: s != 0].index.tolist()
    post = sm.OLS(data["y"], sm.add_constant(data[result.selected])).fit()
    assert_allclose(result.params[["Intercept", *result.selected]], post.params)


@pytest.mark.parametrize("method", ["search", "smoothed"])
def test_running_out_of_steps(method):
    with pytest.warns(hd.ConvergenceWarning, match="max_iter"):
        assert not fit(simulate(), method=method, max_iter=1).converged


def test_comparison_table():
    data = simulate()
    lasso, focused = hd.PenalizedGLM.from_formula("y ~ .", data).fit(0.3), fit(data)
    table = hd.compare(lasso, focused)
    assert table.index.tolist() == ["no fit", "lasso", "FGMM"]
    sizes = pd.Series([1, len(lasso.selected) + 1, 6], table.index)
    fits = np.log([data["y"].var(ddof=0), (lasso.resid**2).mean(), (focused.resid**2).mean()])
    for name, cost in {"aic": 2, "bic": np.log(200), "ric": 2 * np.log(300)}.items():
        assert_allclose(table[f"{name}_per_obs"], fits + cost * sizes / 200)
    with pytest.raises(hd.InputError, match="same response"):
        hd.compare(lasso, fit(data[1:]))
