"""Generalised mixed models against glmmTMB, lme4 and emmeans."""

import re

import pytest
from numpy.testing import assert_allclose

from tests.mixed.glm.cases import CASES, STORED, fitted

R = STORED["cbpp"]


def r_name(name):
    """Spell a coefficient as R does."""
    name = re.sub(r"\[T\.(.*?)\]", r"\1", name).replace(" ", "")
    return "(Intercept)" if name == "Intercept" else name


@pytest.mark.parametrize("name", CASES)
def test_fit(name):
    case, result = CASES[name], fitted(name)
    params, bse = ([case[key][r_name(n)] for n in result.params.index] for key in ("params", "bse"))
    assert result.converged
    assert result.n_params == case["n_params"]
    assert result.llf == pytest.approx(case["llf"], abs=1e-6)
    assert_allclose((result.params - params) / bse, 0, atol=1e-3)
    # glmmTMB differences its gradient in steps of 0.001, which is coarse for a coefficient of
    # metres. grouseticks_scaled is the same model, and is held as tightly as the others.
    assert_allclose(result.bse, bse, rtol=5e-3 if name == "grouseticks_nested" else 5e-4)
    for group, matrix in dict(case["cov_re"]).items():
        assert_allclose(result.cov_re[group].to_numpy().ravel(), matrix, rtol=2e-3)
    if case["family"] == "negative_binomial":
        assert result.theta == pytest.approx(case["sigma"], rel=1e-4)
    if case["family"] == "gamma":
        assert result.shape == pytest.approx(case["sigma"] ** -2, rel=1e-4)


def test_modes_and_residuals():
    result = fitted("cbpp")
    assert_allclose(result.random_effects["herd"].squeeze(), R["modes"], atol=1e-4)
    assert_allclose(result.random_effects_cov["herd"].squeeze(), R["mode_variances"], atol=1e-4)
    assert_allclose(result.resid_pearson, R["pearson"], atol=1e-4)


def test_predictions_for_groups():
    table = fitted("cbpp").predict(scale="link", interval="confidence")
    assert_allclose(table["prediction"], R["link"], atol=1e-4)
    assert_allclose(table["se"], R["link_se"], rtol=1e-3)


def test_marginal_means_on_the_responses_scale():
    table = fitted("cbpp").emmeans("period", scale="response")
    expected = [R[f"probability{part}"] for part in ("", "_se", "_lower")]
    assert_allclose(table[["estimate", "se", "lower"]].T, expected, rtol=1e-4)


def test_likelihood_ratio_and_profile():
    result = fitted("cbpp")
    assert result.drop1().loc["period", "lr"] == pytest.approx(R["drop1"], abs=1e-4)
    ends = result.variance_components[["lower", "upper"]].iloc[0] ** 0.5
    assert_allclose(ends, R["sd_interval"], rtol=1e-3)
