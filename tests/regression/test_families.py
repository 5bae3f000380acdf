"""Other families, offsets, penalty weights, groups and sparse columns, against glmnet and GLMs."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import hdstat as hd

STORED = json.loads((Path(__file__).parent / "reference" / "families.json").read_text())
X = np.column_stack([np.ones(90), STORED["X"]])
Y = {family: np.array(y) for family, y in STORED["responses"].items()}
OFFSET, WEIGHTS = np.array(STORED["offset"]), np.array(STORED["weights"], dtype=float)
FRAME = pd.DataFrame(X[:, 1:], columns=list("abcdefgh"))


@pytest.mark.parametrize("name", STORED["cases"])
def test_against_glmnet(name):
    case = STORED["cases"][name]
    given = case["options"]
    model = hd.PenalizedGLM(
        Y[case["family"]],
        sparse.csr_matrix(X) if "sparse" in given else X,
        "elastic_net",
        case["family"],
        l1_ratio=case["l1_ratio"],
        offset=OFFSET if "offset" in given else None,
        weights=WEIGHTS if "weights" in given else None,
        penalty_weights=STORED["factors"] if "factors" in given else None,
    )
    result = model.fit(alphas=case["alphas"], folds=np.arange(1, 91) % 3)
    assert_allclose(result.path.params, np.reshape(case["coef"], (5, -1)), atol=1e-5)
    assert_allclose(result.tuning["score"], case["cvm"], rtol=1e-5)


def test_poisson_without_a_penalty_is_the_glm_with_its_offset():
    data = FRAME.assign(y=Y["poisson"], t=np.exp(OFFSET))
    result = hd.PenalizedGLM.from_formula("y ~ . - t + offset(log(t))", data, family="poisson").fit(
        0
    )
    expected = sm.GLM(Y["poisson"], X, sm.families.Poisson(), offset=OFFSET).fit()
    assert_allclose(result.params, expected.params, atol=1e-7)
    assert_allclose(result.refit.bse, expected.bse, rtol=1e-4)
    assert_allclose([result.llf, result.aic], [expected.llf, expected.aic])
    assert_allclose(result.rsquared, 1 - expected.deviance / expected.null_deviance)
    assert_allclose(result.predict(data.assign(t=2 * data["t"])), 2 * expected.mu, rtol=1e-6)
    arrays = hd.PenalizedGLM(Y["poisson"], X, family="poisson", offset=OFFSET).fit(0)
    assert_allclose(arrays.predict(X, offset=OFFSET), expected.mu, rtol=1e-6)
    with pytest.raises(hd.InputError, match="offset="):
        arrays.predict(X)
    result.plot_diagnostics().canvas.draw()


def test_counts_are_their_trials_one_by_one():
    data = FRAME.assign(k=Y["binomial"][:, 0], m=Y["binomial"][:, 1])
    model = hd.PenalizedGLM.from_formula("cbind(k, m) ~ .", data, family="binomial")
    outcome = np.tile([1, 0], 90).repeat(Y["binomial"].ravel())
    single = hd.PenalizedGLM(outcome, X.repeat(data["k"] + data["m"], axis=0), family="binomial")
    assert_allclose(model.fit(0.03).params, single.fit(0.03).params, atol=1e-6)
    assert model.fit(0).llf == pytest.approx(
        sm.GLM(Y["binomial"], X, sm.families.Binomial()).fit().llf
    )


def test_multinomial_results():
    data = FRAME.assign(y=np.array(["", "low", "mid", "top"])[Y["multinomial"]])
    model = hd.PenalizedGLM.from_formula("y ~ .", data, family="multinomial")
    free, expected = model.fit(0), sm.MNLogit(Y["multinomial"], X).fit(disp=0)
    assert_allclose(free.predict_proba(data), expected.predict(), atol=1e-6)
    assert_allclose([free.llf, free.aic], [expected.llf, expected.aic])
    result = pickle.loads(pickle.dumps(model.fit(n_folds=3, alphas=[0.1, 0.05, 0.02])))
    assert result.params.columns.tolist() == ["low", "mid", "top"] and "a" in result.selected
    assert result.pvalues["low"].isna().all() and 0 < result.pvalues.loc["a", "mid"] <= 1
    assert result.conf_int().loc[("a", "mid")].mean() == pytest.approx(result.debiased["mid"]["a"])
    assert_allclose(result.path.predict(data)[result.alpha], result.predict())
    assert result.path.tidy().columns.tolist() == ["term", "class", "alpha", "estimate"]
    assert max(map(len, str(result.summary()).splitlines())) <= 80
    result.plot_diagnostics().canvas.draw()


def test_zero_weights_are_dropped_rows_that_are_still_predicted():
    keep, y, site = WEIGHTS > 0, Y["gaussian"], np.arange(90) // 3
    result = hd.PenalizedGLM(y, X, weights=WEIGHTS, groups=site).fit()
    expected = hd.PenalizedGLM(y[keep], X[keep], weights=WEIGHTS[keep], groups=site[keep]).fit()
    pd.testing.assert_frame_equal(result.tidy(), expected.tidy())
    pd.testing.assert_frame_equal(result.glance(), expected.glance())
    assert_allclose(result.fittedvalues, expected.predict(X))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_sparse_columns_give_the_dense_results(family):
    full = np.column_stack([X, 2 * X[:, 1], 0 * X[:, 1]])
    full[3, 2] = np.nan
    fits = [
        hd.PenalizedGLM(Y[family], M, family=family).fit(n_folds=3, alphas=[0.3, 0.1, 0.03])
        for M in (full, sparse.coo_array(full))
    ]
    assert fits[1].model.aliased == ["x10", "x11"] and sparse.issparse(fits[1].model.exog)
    assert_allclose(fits[1].tuning, fits[0].tuning, rtol=1e-5)
    pd.testing.assert_frame_equal(fits[1].tidy(), fits[0].tidy(), atol=1e-4)
    assert_allclose(fits[1].predict(sparse.csr_array(full)), fits[0].predict(full), atol=1e-4)


def test_a_factor_enters_whole_whichever_level_comes_first():
    level = np.arange(90) % 4
    data = FRAME.assign(y=Y["gaussian"] + 2.0 * (level == 2), site=np.array(list("pqrs"))[level])
    first, second = (
        hd.PenalizedGLM.from_formula("y ~ .", d, "group_lasso").fit_path(n_alphas=15)
        for d in (data, data.replace({"site": {"p": "z"}}))
    )
    assert set((first.params.filter(like="site") != 0).sum(axis=1)) == {0, 3}
    assert_allclose(first.predict(), second.predict(), atol=1e-5)


def test_penalty_weights_are_units_of_the_columns():
    data, weights = FRAME.assign(y=Y["gaussian"]), pd.Series({"a": 3.0, "b": 0.2, "c": np.inf})
    fit = hd.PenalizedGLM.from_formula
    result = fit("y ~ .", data, penalty_weights=weights, standardize=False).fit(0.1)
    rescaled = data.assign(a=data["a"] / 3, b=data["b"] / 0.2)
    assert_allclose(
        result.predict(), fit("y ~ . - c", rescaled, standardize=False).fit(0.1).predict()
    )


def test_wide_ridge_has_its_closed_form_and_wide_rows_predict_as_narrow_ones():
    data = hd.datasets.simulate_endogenous(30, 1200, 0)
    result = hd.PenalizedGLM.from_formula("y ~ .", data, "ridge").fit(20.0)
    Z, y = data.iloc[:, 1:].to_numpy(), data["y"].to_numpy()
    Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    dual = np.linalg.solve(Z @ Z.T + 30 * 20 / y.std() * np.eye(30), y - y.mean())
    expected = y.mean() + Z @ Z.T @ dual
    for new in (data, data.iloc[:, ::-1], data.drop(columns="y")):
        assert_allclose(result.predict(new), expected, atol=1e-6)
    assert result.predict(data.assign(x9=np.nan)).isna().all()
