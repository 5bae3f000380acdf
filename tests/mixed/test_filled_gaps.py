"""Marginal means where a term gives a value for a predictor's gaps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hdstat as hd


@pytest.fixture(scope="module")
def data():
    rng, g = np.random.default_rng(0), np.arange(240) // 6
    frame = pd.DataFrame({"g": g, "arm": rng.choice(["a", "b"], len(g))})
    frame["site"] = rng.choice(np.array(["p", "q", None]), len(g), p=[0.5, 0.3, 0.2])
    frame["x"] = np.where(rng.random(len(g)) < 0.2, np.nan, rng.normal(size=len(g)))
    frame["dose"] = rng.choice([1, 2, np.nan], len(g))
    frame["y"] = rng.normal(size=40)[g] + rng.normal(size=len(g)) + 2 * frame["site"].isna()
    return frame


def fit(terms, frame):
    return hd.MixedModel.from_formula(f"y ~ {terms} + (1 | g)", frame).fit()


@pytest.mark.parametrize("weights", ["equal", "proportional"])
@pytest.mark.parametrize("pairwise", [False, True])
@pytest.mark.parametrize(
    ("name", "term", "filler"),
    [
        ("site", "ifelse(is.na(site), 'z', site)", "z"),
        ("dose", "factor(ifelse(is.na(dose), 9, dose))", 9),
    ],
)
def test_filled_gaps_are_a_level_of_their_own(data, name, term, filler, weights, pairwise):
    found = fit(f"arm * {term}", data)
    expected = fit(f"arm * factor({name})", data.fillna({name: filler}))
    for spec in ("arm", name, f"arm | {name}"):
        tables = [r.emmeans(spec, weights=weights, pairwise=pairwise) for r in (found, expected)]
        assert_allclose(*tables, rtol=1e-6)


def test_a_covariate_with_filled_gaps_stands_at_its_observed_mean(data):
    found = fit("arm * ifelse(is.na(x), 0, x)", data)
    expected, at = fit("arm * x", data.fillna({"x": 0})), {"x": data["x"].mean()}
    assert_allclose(found.emmeans("arm"), expected.emmeans("arm", at=at), rtol=1e-6)
    assert_allclose(*(r.emmeans("arm", slope="x") for r in (found, expected)), rtol=1e-6)
