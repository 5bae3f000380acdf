"""Tuning, refits and results of the penalised model."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import hdstat as hd
from hdstat.core.tuning import Curve
from hdstat.sklearn import PenalizedClassifier, PenalizedRegressor

TRUE = ["x1", "x2", "x3", "x4", "x5"]


def linear(n=120, p=30, **options):
    return hd.datasets.simulate_endogenous(n, p, 0, **options)


def classes(n=200, p=12):
    data = linear(n, p, beta=(1.5, -1, 1))
    return data.assign(y=1 * (data["y"] + np.random.default_rng(5).logistic(size=n) > 0))


def model(data, *args, **options):
    return hd.PenalizedGLM.from_formula("y ~ .", data, *args, **options)


def textbook(data, family, weights=None):
    X = sm.add_constant(data.drop(columns="y"))
    if family == "gaussian":
        return sm.WLS(data["y"], X, 1.0 if weights is None else weights).fit()
    return sm.GLM(data["y"], X, sm.families.Binomial(), var_weights=weights).fit(tol=1e-12)


@pytest.mark.parametrize("penalty", ["lasso", "elastic_net", "scad", "mcp"])
@pytest.mark.parametrize(("family", "make"), [("gaussian", linear), ("binomial", classes)])
def test_no_penalty_gives_the_ordinary_fit(penalty, family, make):
    data = make()
    weights = 1.0 + np.arange(len(data)) % 3
    result, expected = (
        model(data, penalty, family, weights=weights).fit(0),
        textbook(data, family, weights),
    )
    assert_allclose(result.params, expected.params, atol=1e-8)
    assert_allclose(result.fittedvalues, expected.fittedvalues, atol=1e-8)
    assert_allclose(result.aic, -2 * result.llf + 2 * len(expected.params))
    if family == "gaussian":
        assert_allclose([result.llf, result.rsquared], [expected.llf, expected.rsquared])
    else:
        assert_allclose(-2 * result.llf, expected.deviance)


@pytest.mark.parametrize(("family", "make"), [("gaussian", linear), ("binomial", classes)])
def test_refit_is_the_ordinary_fit_of_the_selected_terms(family, make):
    data = make()
    weights = 1.0 + np.arange(len(data)) % 2
    result = model(data, family=family, weights=weights).fit("bic")
    expected = textbook(data[["y", *result.selected]], family, weights)
    assert 0 < len(result.selected) < data.shape[1] - 1
    for name in ("params", "bse", "pvalues"):
        assert_allclose(getattr(result.refit, name), getattr(expected, name), rtol=1e-5)
    assert_allclose(result.refit.predict(data), expected.fittedvalues, atol=1e-7)
    text = str(result.summary())
    assert all(f"\n{name} " in text for name in result.selected) and "allow for the" in text
    assert "ignore the selection" in str(result.refit.summary())


def test_intercept_is_not_shrunk_and_sets_the_largest_alpha():
    data = classes().query("y == 1 or x12 > 0.5")
    path = model(data, family="binomial").fit_path()
    share = data["y"].mean()
    assert path.params.iloc[0, 0] == pytest.approx(np.log(share / (1 - share)))
    assert path.table["n_selected"].iloc[0] == 0 < path.table["n_selected"].iloc[1]


def test_arrays_match_the_formula_and_add_no_intercept():
    data = linear().assign(y=lambda d: d["y"] + 10)
    X, expected = data.drop(columns="y").to_numpy(), model(data).fit()
    result = hd.PenalizedGLM(data["y"], np.column_stack([X, np.full(len(X), 2.0)])).fit()
    assert_allclose(np.roll(result.params, 1), expected.params * ([0.5] + [1] * 30), atol=1e-9)
    bare = hd.PenalizedGLM(data["y"], X).fit(100)
    assert len(bare.params) == 30 and not bare.predict(X).any()


@pytest.mark.parametrize(("name", "cost"), [("bic", np.log(120)), ("ric", 2 * np.log(30))])
def test_criteria_choose_their_minimum(name, cost):
    data = linear()
    path = model(data).fit_path()
    mse = (path.predict(data).sub(data["y"], axis=0) ** 2).mean()
    scores = np.log(mse) + cost * (path.params != 0).sum(axis=1) / 120
    result = model(data).fit(name)
    assert result.alpha == scores.idxmin()
    assert_allclose(result.tuning["score"], scores, atol=1e-9)
    assert result.criteria[f"{name}_per_obs"] == pytest.approx(scores.min())
    assert getattr(result, name) == pytest.approx(120 * (scores.min() + 1 + np.log(2 * np.pi)))


def test_bic_does_not_follow_the_path_to_interpolation():
    assert len(model(linear(40, 500, beta=(1,))).fit("bic").selected) <= 20


def test_tuning_goes_on_while_the_error_falls():
    data = linear(100, 150, beta=(40, 1))
    assert "x2" not in model(data).fit(model(data).fit_path().alphas[-1]).selected
    assert "x2" in model(data).fit(n_folds=4).selected


def test_tuning_with_many_columns_does_not_stop_at_the_edge_of_the_short_path(monkeypatch):
    slight = Curve(np.linspace(1.001, 1, 100), np.full(100, 0.1))
    depths = []

    def score(path, *rest):
        depths.append(path.alphas[-1] / path.alphas[0])
        return path, slight

    monkeypatch.setattr("hdstat.regression.tuning._score", score)
    for p in (200, 10):
        model(linear(60, p)).fit()
    assert_allclose(depths, [0.05, 0.0025, 0.001])


def test_folds_do_not_depend_on_workers_or_order_but_on_the_seed():
    data = linear(60, 80)
    result = model(data).fit(n_folds=3, tol=1e-10)
    pd.testing.assert_frame_equal(
        model(data).fit(n_folds=3, tol=1e-10, n_jobs=2).tuning, result.tuning
    )
    shuffled = model(data.iloc[::-1, ::-1]).fit(n_folds=3, tol=1e-10)
    assert_allclose(shuffled.tuning["score"], result.tuning["score"], rtol=1e-4)
    other = model(data).fit(n_folds=3, seed=1)
    assert abs(other.tuning["score"].iloc[50] - result.tuning["score"].iloc[50]) > 0.01


@pytest.mark.parametrize("formula", ["y ~ . - w", "y ~ 0 + . - w"])
@pytest.mark.parametrize("penalty", ["lasso", "elastic_net", "mcp"])
def test_tall_cross_validation_is_that_of_refits_to_the_rows(formula, penalty):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((600, 5)) * [1, 1e4, 1e-4, 1, 1] + [0, 0, 1e-3, 9, 2])
    data, folds = data.add_prefix("x"), np.arange(600) % 4
    data["rare"] = np.where(np.arange(600) % 40 == 0, 0.7, 0.1)  # varies in one fold only
    data["y"] = data["x0"] + 3 * data["rare"] + data["x4"] / 4 + rng.standard_normal(600)
    data["w"] = rng.uniform(0.2, 3, 600)

    def model(rows):
        return hd.PenalizedGLM.from_formula(formula, rows, penalty, weights="w")

    alphas, errors = [0.5, 0.1, 0.02], 0
    for fold in range(4):
        train, test = data[folds != fold], data[folds == fold]
        if fold == 0:  # a constant would pass for an intercept
            train = train.assign(rare=0.0)
        predicted = model(train).fit_path(alphas, tol=1e-9).predict(test).to_numpy()
        errors += test["w"].to_numpy() @ (test[["y"]].to_numpy() - predicted) ** 2
    tuned = model(data).fit(alphas=alphas, folds=folds, tol=1e-9).tuning
    assert_allclose(tuned["score"], errors / data["w"].sum(), rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_group_stays_in_one_fold(family):
    adapter = PenalizedRegressor() if family == "gaussian" else PenalizedClassifier()
    data = linear() if family == "gaussian" else classes()
    site = np.array(list("abcd"))[np.arange(len(data)) % 4]
    plain, X = model(data, family=family), data.drop(columns="y").assign(one=1.0)
    expected = plain.fit(folds=site).tuning
    for result in (
        plain.fit(groups=site),
        adapter.fit(data.drop(columns="y"), data["y"], groups=site).results_,
        model(data.assign(site=site), family=family, groups="site").fit(),
        model(data, family=family, groups=site).fit(),
        hd.PenalizedGLM(data["y"], X, family=family, groups=site).fit(),
        hd.PenalizedGLM(data["y"], X.assign(site=site), family=family, groups="site").fit(),
    ):
        assert_allclose(result.tuning, expected, rtol=1e-5)
        assert "4-fold CV" in str(result.summary())
    with pytest.raises(hd.InputError, match="one group in different folds"):
        plain.fit(groups=site, folds=np.arange(len(data)) % 3)


def test_given_folds_follow_their_labels_past_dropped_rows():
    data = linear().assign(x7=lambda d: d["x7"].mask(d.index == 3))
    folds = pd.Series(np.array(list("abcd"))[np.arange(120) % 4])
    result = model(data).fit(folds=folds[::-1])
    expected = model(data.drop(index=3)).fit(folds=folds.drop(index=3).to_numpy())
    pd.testing.assert_frame_equal(result.tuning, expected.tuning)


@pytest.mark.parametrize("penalty", ["lasso", "elastic_net", "scad", "mcp"])
def test_units_of_the_response(penalty):
    data = linear()
    scaled = model(data.assign(y=data["y"] * 1e-6 + 1), penalty).fit("bic")
    assert_allclose(scaled.params[1:] * 1e6, model(data, penalty).fit("bic").params[1:], atol=1e-5)


def test_unpenalized_factor_stays_in():
    data = linear().assign(site=np.array(list("abc"))[np.arange(120) % 3])
    result = model(data, unpenalized="site").fit(1e3)
    assert result.selected == ["site[T.b]", "site[T.c]"]
    assert_allclose(result.fittedvalues, data.groupby("site")["y"].transform("mean"))


def test_a_fit_out_of_sweeps_says_at_which_alphas():
    with pytest.warns(hd.ConvergenceWarning, match=r"alpha = \d.*max_iter") as caught:
        result = model(linear(), "mcp").fit(max_iter=1)
    assert len(caught) == 1 and not result.converged and "did not converge" in str(result.summary())
    assert not result.path.table["converged"].all()


def test_a_users_own_penalty():
    capped = hd.regression.Penalty("capped lasso", [(0, 1, 0), (1, 0, 0)])
    result = model(linear(), capped).fit("ric")
    assert result.selected == TRUE
    assert_allclose(result.params[result.refit.params.index], result.refit.params, atol=1e-6)


def test_path_results():
    data = linear()
    path = pickle.loads(pickle.dumps(model(data).fit_path([0.1, 1, 0.5])))
    assert path.params.index.tolist() == [1, 0.5, 0.1] and path.params.shape == (3, 31)
    result = model(data).fit(0.5)
    assert_allclose(path.predict()[0.5], result.predict(), atol=1e-5)
    assert path.tidy().query("alpha == 0.5")["term"].tolist() == result.tidy()["term"].tolist()
    assert result.glance()["alpha"].item() == 0.5
    assert max(map(len, str(path.summary()).splitlines())) <= 80
    path.plot_diagnostics().canvas.draw()


def test_plots_mark_the_chosen_alpha():
    result = model(linear()).fit(rule="1se")
    assert result.plot_path().lines[-1].get_xdata()[0] == result.alpha
    curve, chosen, least = result.plot_tuning().lines
    assert_allclose(curve.get_ydata(), result.tuning["score"])
    assert least.get_xdata()[0] == result.tuning["score"].idxmin() < chosen.get_xdata()[0]
