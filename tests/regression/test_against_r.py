"""Stored fits of glmnet and ncvreg."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import hdstat as hd

FOLDER = Path(__file__).parent / "reference"
CASES = json.loads((FOLDER / "cases.json").read_text())["cases"]
OPTIONS = json.loads((FOLDER / "options.json").read_text())["cases"]


@cache
def read(file):
    return pd.read_csv(FOLDER / file)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['family']}-{case['penalty']}")
def test_stored_fits(case):
    data = read(case["file"])
    X, y = data.drop(columns="y"), data["y"]
    model = hd.PenalizedGLM.from_formula("y ~ .", data, case["penalty"], case["family"])
    path, sd = model.fit_path(min_ratio=case["lambda_min_ratio"]), X.std(ddof=0)
    assert path.converged and path.alpha_max == pytest.approx(case["lambda_max"], rel=1e-10)
    for fit in case["fits"]:
        alpha, single = fit["lambda"], model.fit(fit["lambda"])
        assert path.alphas[fit["index"]] == pytest.approx(alpha, rel=1e-10)
        theirs = pd.Series(fit["coef"]).reindex(X.columns, fill_value=0)
        for params in (path.params.iloc[fit["index"]], single.params):
            b = params[X.columns] * sd
            eta = X @ params[X.columns] + params["Intercept"]
            e = y - (expit(eta) if case["family"] == "binomial" else eta)
            g, slope = e @ X / len(y) / sd, model.penalty.slope(b.abs(), alpha)
            assert np.where(b == 0, g.abs() - slope, (g - np.sign(b) * slope).abs()).max() < 1e-6
            if fit["compare"] == "coef":
                assert_allclose(b, theirs * sd, rtol=0, atol=1e-5 * y.std())
                assert params["Intercept"] == pytest.approx(fit["intercept"], abs=1e-5 * y.std())
        if fit["compare"] == "coef":
            assert single.record.objective == pytest.approx(fit["objective"], rel=1e-8)
        else:  # Another local minimum is legitimate, and ncvreg's logistic fits are none.
            assert single.record.objective <= fit["objective"] * (1 + 1e-8)


@pytest.mark.parametrize("name", OPTIONS)
def test_options_and_cross_validation(name):
    case = OPTIONS[name]
    data = read(case["file"]).iloc[:, : 1 + case["columns"]]
    rows = 1 + np.arange(len(data))
    model = hd.PenalizedGLM.from_formula(
        "y ~ ." if case["intercept"] else "y ~ . - 1",
        data,
        "elastic_net",
        case["family"],
        l1_ratio=case["l1_ratio"],
        weights=1 + rows % 3 if case["weighted"] else None,
        unpenalized=data.columns[1 : 1 + case["free"]],
        standardize=case["standardize"],
    )
    result = model.fit(alphas=case["alphas"], folds=rows % 5)
    assert_allclose(
        result.path.params, np.array(case["coef"])[:, 1 - case["intercept"] :], atol=1e-5
    )
    assert_allclose(result.tuning["score"], case["cvm"], rtol=1e-5)
    assert_allclose(result.tuning["se"], case["cvsd"], rtol=1e-4)
    assert result.alpha == case["alphas"][case["min"] - 1]
    cautious = model.fit(alphas=case["alphas"], folds=rows % 5, rule="1se")
    assert cautious.alpha == case["alphas"][case["one_se"] - 1]


def test_fgmm_finds_the_true_columns_among_endogenous_ones():
    result = hd.FGMM.from_formula("y ~ .", read("talk_small.csv")).fit()
    assert result.selected == ["x0", "x1", "x2", "x3", "x4"]
