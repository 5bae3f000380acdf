"""Degenerate columns, perfect fits, separated classes and refusals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hdstat as hd

simulate = hd.datasets.simulate_endogenous
TRUE = ["x1", "x2", "x3", "x4", "x5"]
DATA = simulate(100, 12, 0)


def penalized(data=DATA, *args, **options):
    return hd.PenalizedGLM.from_formula("y ~ .", data, *args, **options)


def fgmm(data=DATA, *args, **options):
    return hd.FGMM.from_formula("y ~ .", data, *args, **options)


FITS = {
    "lasso": lambda data: penalized(data).fit("ric"),
    "mcp": lambda data: penalized(data, "mcp").fit("ric"),
    "fgmm": lambda data: fgmm(data).fit(),
}
each_fit = pytest.mark.parametrize("fit", FITS.values(), ids=list(FITS))


@each_fit
def test_constants_and_copies_are_dropped_and_named(fit):
    extra = {"zero": 0.0, "same": 7.0, "rounded": np.resize([0.3, 0.1 + 0.2], 100)}
    extra |= {"twin": DATA["x1"], "fahrenheit": 32 - 1.8 * DATA["x3"]}
    result, expected = fit(DATA.assign(**extra)), fit(DATA)
    assert result.model.aliased == list(extra) and not result.params[list(extra)].any()
    assert_allclose(result.params[expected.params.index], expected.params)
    assert all(repr(name) in str(result.summary()) for name in extra)


def test_copies_among_sparse_dummies():
    X = 1.0 * (np.random.default_rng(0).random((40, 3000)) < 0.04)
    X[:, 0] = 1
    kept = np.setdiff1d(
        np.arange(3000), [int(name[1:]) - 1 for name in hd.FGMM(DATA["y"][:40], X).aliased]
    )
    assert kept.tolist() == sorted(np.unique(X[0] != X, axis=1, return_index=True)[1])


def test_elastic_net_shares_a_coefficient_between_copies():
    params = penalized(DATA.assign(twin=DATA["x1"]), "elastic_net").fit(0.2).params
    assert params["twin"] == pytest.approx(params["x1"], rel=1e-4) and params["twin"] > 1


@each_fit
def test_a_combination_of_columns_is_a_candidate_like_any_other(fit):
    result = fit(DATA.assign(both=DATA["x1"] + DATA["x3"]))
    assert result.converged and not {"x1", "x3", "both"} <= set(result.selected)
    assert np.abs(result.fittedvalues - fit(DATA).fittedvalues).mean() < 0.3


def test_collinear_forced_terms_are_dropped_and_named():
    data, terms = DATA.assign(both=DATA["x1"] + DATA["x3"]), ["x1", "x3", "both"]
    for result in (penalized(data, unpenalized=terms).fit("bic"), fgmm(data, include=terms).fit()):
        assert result.model.aliased == ["both"] and "'both'" in str(result.summary())


def test_dummies_are_selected_and_reported_as_uncheckable():
    result = fgmm(simulate(binary=(2, 5))).fit()
    assert result.selected == TRUE and result.uncheckable == ["x2", "x5"]
    assert result.overidentification.df == 3 and "Not checkable" in str(result.summary())
    result = fgmm(simulate(100, 3, 0, beta=(4,), binary=(1, 2, 3))).fit()
    assert result.selected == ["x1"] and np.isnan(result.overidentification.pvalue)
    result.plot_diagnostics().canvas.draw()


def test_a_dummy_for_one_row():
    data = DATA.assign(odd=DATA.index == 4, y=DATA["y"] + 30 * (DATA.index == 4))
    result = fgmm(data).fit()
    assert 0.5 < result.bse["odd[T.True]"] < 2 and result.overidentification.pvalue > 0.01
    assert result.test_exogeneity(n_boot=99).pvalues.min() > 0.01
    assert "odd[T.True]" in penalized(data).fit().selected


def test_cell_means_without_an_intercept():
    data = DATA.assign(f=np.resize(list("abc"), 100), y=DATA["y"] + np.resize([10, 0, -10], 100))
    result = hd.FGMM.from_formula("y ~ 0 + .", data).fit()
    assert result.selected == ["f[a]", "f[c]", *TRUE]
    assert_allclose(result.params[["f[a]", "f[c]"]], [10, -10], atol=0.6)


@pytest.mark.parametrize("name", ["mcp", "fgmm"])
def test_perfect_fit(name):
    result = FITS[name](DATA.assign(y=1 + 2 * DATA["x1"] - DATA["x7"]))
    assert result.selected == ["x1", "x7"] and np.isfinite(result.criteria).all()
    assert_allclose(result.params[["Intercept", "x1", "x7"]], [1, 2, -1], atol=1e-6)
    assert "exact" in str(result.summary())
    result.plot_diagnostics().canvas.draw()
    with pytest.raises(hd.InputError, match="exactly"):
        result.test_exogeneity()


@each_fit
def test_nothing_to_find(fit):
    result = fit(simulate(100, 50, 0, beta=(0,)))
    assert result.selected == [] and "Intercept" in str(result.summary())
    assert_allclose(result.fittedvalues, result.model.endog.mean())
    result.plot_diagnostics().canvas.draw()


SEPARATED = DATA.assign(y=DATA["x1"] > 0)


def test_separated_classes_under_the_lasso():
    result = penalized(SEPARATED, family="binomial").fit()
    assert result.converged and ((result.predict() > 0.5) == SEPARATED["y"]).all()
    assert result.pvalues["x1"] < 0.05 < result.pvalues.drop("x1").fillna(1).min()
    with pytest.raises(hd.InputError, match="separate"):
        _ = result.refit


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
def test_separated_classes_under_a_flat_penalty(penalty):
    model = penalized(SEPARATED, penalty, "binomial")
    path = model.fit_path()
    assert path.saturated and path.converged and "separated" in str(path.summary())
    with pytest.raises(hd.InputError, match=r"separated at alpha = 0\.01"):
        model.fit(0.01)
    with pytest.warns(UserWarning, match="separated"):
        model.fit("bic")
    with pytest.warns(UserWarning, match="path ends"):
        assert len(model.fit_path([1, 0.01]).alphas) == 1


def test_separation_by_unpenalized_terms():
    with pytest.raises(hd.InputError, match="unpenalised columns separate"):
        penalized(SEPARATED, family="binomial", unpenalized="x1").fit()
    data = DATA.assign(y=DATA["y"] + 12 * DATA["x12"].shift(fill_value=0) > 0)
    data["sure"] = 1.0 * (data["y"] & (data.index < 30))
    with pytest.warns(UserWarning, match="separated.*'sure'"):
        penalized(data, family="binomial", unpenalized="sure").fit(0.1)


@pytest.mark.parametrize("name", ["lasso", "fgmm"])
def test_summary_stays_short_with_many_columns(name):
    lines = str(FITS[name](simulate(60, 5000, 1000)).summary()).splitlines()
    assert len(lines) < 65 and max(map(len, lines)) <= 80


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: penalized(DATA, "bridge"), "penalty must be one of"),
        (lambda: penalized(family="gamma"), "family must be"),
        (lambda: penalized(family="poisson"), "not be negative"),
        (lambda: penalized(family="multinomial"), "100 classes"),
        (lambda: penalized(DATA, "ridge").fit("bic"), "keeps every term"),
        (lambda: penalized(DATA, "ridge").stability_selection(), "penalty that selects"),
        (lambda: penalized(penalty_weights=[1, 2]), "each of the 12 columns"),
        (lambda: penalized(penalty_weights={"x1": -1}), "that of 'x1'"),
        (lambda: penalized(column_groups={"X1": "a"}), "Did you mean"),
        (lambda: penalized(gamma=3), "gamma belongs"),
        (lambda: penalized(DATA, "scad", gamma=2), "gamma must be"),
        (lambda: penalized(DATA, "elastic_net", l1_ratio=-1), "l1_ratio must be"),
        (lambda: penalized(unpenalized="X1"), "Did you mean 'x1'"),
        (lambda: penalized(weights=-np.ones(100)), "positive"),
        (lambda: penalized(DATA.assign(y=3.0)), "constant"),
        (lambda: penalized(DATA[:3]), "at least 5"),
        (lambda: penalized(DATA[["y"]].assign(x=1.0)), "no column that varies"),
        (lambda: penalized(DATA[:10]).fit(0), "no unique fit"),
        (lambda: penalized().fit(-1), "alpha must be"),
        (lambda: penalized().fit("aic"), "alpha must be one of"),
        (lambda: penalized().fit("bic", rule="1se"), "cross-validation"),
        (lambda: penalized().fit(folds=np.ones(100)), "two labels"),
        (lambda: penalized().fit(0.1).tuning, "given its alpha"),
        (lambda: penalized().fit_path([np.nan]), "alphas must be"),
        (lambda: penalized(DATA.assign(y=DATA.index == 0), family="binomial").fit(), "single fold"),
        (lambda: penalized(SEPARATED, family="binomial").fit(0.1).test_exogeneity(), "numeric"),
        (lambda: fgmm().fit(alpha=0.1), "needs none"),
        (lambda: fgmm().fit(instrument_function=lambda z: z[:1]), "instrument_function must"),
        (lambda: fgmm().fit().smoothed_params, "smoothed"),
        (lambda: fgmm(DATA[["y", *TRUE]]).fit().test_exogeneity(), "Every column"),
        (lambda: fgmm(DATA, {"z": "x9"}), "no column of the model"),
        (lambda: fgmm(DATA, DATA[["x9", "x10"]]), "columns of the model themselves"),
        (lambda: fgmm(DATA, ["x9", "x10"]), "2 instruments for 10 columns"),
        (lambda: fgmm(DATA, {"x1": np.ones(100)}), "constant"),
        (
            lambda: fgmm(
                DATA.assign(w=1.0 * (DATA["x9"] > 0)), {"x1": "w", "x2": "w"}, include=["x1", "x2"]
            ).fit(),
            "cannot tell apart",
        ),
        (lambda: simulate(p=20), "n_endogenous"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(hd.InputError, match=message):
        call()


def test_rows_of_zero_weight_are_not_counted():
    X = np.random.default_rng(0).normal(size=(100, 6))
    model = hd.PenalizedGLM(X[:, 0] + X[:, 1], X[:, 1:], weights=1.0 * (np.arange(100) >= 30))
    assert model.fit().nobs == model.stability_selection().nobs == 70
