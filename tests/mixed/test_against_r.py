"""Agreement with lme4, lmerTest, pbkrtest, nlme, mmrm and emmeans on 24 stored fits."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.mixed.cases import CASES, FOLDER, fit, having

DENSE = json.loads((FOLDER / "dense_checks.json").read_text())


def assert_named(actual, expected, rtol):
    assert set(actual.index) == set(expected)
    assert_allclose(actual[list(expected)], list(expected.values()), rtol=rtol)


def assert_anova(table, expected):
    assert set(table.index) == set(expected)
    for term, row in expected.items():
        assert table.loc[term, "df_num"] == row["df_num"]
        assert_allclose(table.loc[term, "F"], row["F"], rtol=1e-3)
        # Satterthwaite's df for several rows depend on the basis of the hypothesis.
        rtol = 1e-3 if row["df_num"] == 1 else 1e-2
        assert_allclose(table.loc[term, "df_denom"], row["df_den"], rtol=rtol)
        assert_allclose(table.loc[term, "pvalue"], row["p"], atol=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_likelihood_and_coefficients(name):
    result, expected = fit(name), CASES[name]["expected"]
    assert result.converged
    assert (result.nobs, result.n_params) == (expected["nobs"], expected["n_params"])
    assert_allclose(result.llf, expected["llf"], rtol=0, atol=1e-6)
    # The packages count parameters and rows differently; convert to lme4's way.
    k, n = expected["n_params"], expected["nobs"]
    assert_allclose(result.aic, expected["aic"] + 2 * (k - expected["aic_k"]), rtol=0, atol=2e-6)
    bic = expected["bic"] + k * np.log(n) - expected["aic_k"] * np.log(expected["bic_n"])
    assert_allclose(result.bic, bic, rtol=0, atol=2e-6)
    assert_named(result.bse, expected["bse"], 1e-4)
    gap = (result.params - pd.Series(expected["params"])) / result.bse
    assert (gap.abs() < 1e-4).all()


@pytest.mark.parametrize("name", CASES)
def test_residual_parameters(name):
    result, expected = fit(name), CASES[name]["expected"]
    assert_allclose(result.scale, expected["sigma2"], rtol=1e-3)
    if "residual_variances" in expected:
        assert_named(result.residual_variances, expected["residual_variances"], 1e-3)
    correlation = expected.get("correlation", {})
    if "matrix" in correlation:
        matrix = np.array(correlation["matrix"])
        assert_allclose(result.correlation_params, matrix[np.tril_indices(len(matrix), -1)], 1e-3)
    elif "rho_by_lag" in correlation:
        assert_allclose(result.correlation_params, correlation["rho_by_lag"], rtol=1e-3)
    else:
        assert_named(result.correlation_params, correlation, 1e-3)


@pytest.mark.parametrize("name", having("residual_cov"))
def test_residual_covariance(name):
    assert_allclose(fit(name).residual_covariance(), CASES[name]["expected"]["residual_cov"], 1e-3)


@pytest.mark.parametrize("name", having("random_effects"))
def test_random_effects(name):
    result, expected = fit(name), CASES[name]["expected"]
    for term in expected["random_effects"]:
        group, names, cov = term["group"], term["names"], np.array(term["cov"])
        assert_allclose(result.cov_re[group].loc[names, names], cov, rtol=1e-3)
        for level, values in term["blups"].items():
            gap = result.random_effects[group].loc[level, names] - values
            assert (gap.abs() <= 1e-4 * np.sqrt(cov.diagonal())).all()
    if "singular" in expected:  # only lme4 reports it
        assert result.record.boundary == expected["singular"]


@pytest.mark.parametrize("name", having("fitted_head"))
def test_fitted_values(name):
    result = fit(name)
    head = CASES[name]["expected"]["fitted_head"]
    assert_allclose(result.fittedvalues[:5], head, rtol=0, atol=1e-4 * np.sqrt(result.scale))


@pytest.mark.parametrize("name", CASES)
def test_satterthwaite(name):
    # nlme has no Satterthwaite df; dense algebra at its optimum stands in for it.
    expected = CASES[name]["expected"].get("df_satterthwaite", DENSE[name]["df_satterthwaite"])
    assert_named(fit(name).df, expected, 1e-3)


@pytest.mark.parametrize("name", having("df_kr"))
def test_kenward_roger(name):
    result, expected = fit(name, "kenward-roger"), CASES[name]["expected"]
    assert_named(result.df, expected["df_kr"], 1e-3)
    assert_named(result.bse, expected["bse_kr"], 1e-4)
    assert_anova(result.anova(), expected.get("type3_kr", {}))


@pytest.mark.parametrize("name", having("type3_satterthwaite"))
def test_anova(name):
    assert_anova(fit(name).anova(), CASES[name]["expected"]["type3_satterthwaite"])


@pytest.mark.parametrize("name", having("emmeans"))
@pytest.mark.parametrize(("part", "column"), [("means", "emmean"), ("pairs", "estimate")])
def test_emmeans(name, part, column):
    expected = CASES[name]["expected"]["emmeans"]
    table = fit(name).emmeans(expected["spec"], pairwise=part == "pairs").reset_index()
    theirs = pd.DataFrame(expected[part])
    labels = list(theirs.columns[:-3])
    assert table[labels].to_numpy().tolist() == theirs[labels].to_numpy().tolist()
    assert ((table["estimate"] - theirs[column]).abs() < 1e-4 * theirs["se"]).all()
    assert_allclose(table["se"], theirs["se"], rtol=1e-4)
    if expected["df_method"] == "satterthwaite":
        assert_allclose(table["df"], theirs["df"], rtol=1e-3)
