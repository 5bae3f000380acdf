"""A model with ``offset(z)``, against the same model of ``y - z``."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hdstat as hd


@pytest.fixture(scope="module")
def data():
    rng, g = np.random.default_rng(0), np.arange(120) // 6
    frame = pd.DataFrame({"g": g, "arm": np.where(g % 2, "a", "b"), "x": rng.normal(size=120)})
    frame["z"], frame["w"] = rng.normal(5, 2, 120), rng.uniform(1, 3, 120)
    frame["y"] = frame.x + frame.z + rng.normal(size=20)[g] + rng.normal(size=120)
    frame.loc[7, "z"] = np.nan
    return frame.sample(frac=1, random_state=0)


def fit(formula, data, reml=True):
    return hd.MixedModel.from_formula(formula, data, weights="w", correlation=hd.AR1()).fit(reml)


@pytest.fixture(scope="module")
def pair(data):
    return fit("y ~ arm + x + offset(z) + (1 | g)", data), fit("I(y - z) ~ arm + x + (1 | g)", data)


def test_fit_and_predictions(data, pair):
    (ours, plain), z = pair, data.z.dropna()
    for name in ("params", "bse", "llf", "resid", "icc"):
        assert_allclose(getattr(ours, name), getattr(plain, name))
    assert_allclose(ours.fittedvalues, plain.fittedvalues + z)
    assert_allclose(ours.predict(), ours.fittedvalues)
    new = data.assign(z=data.z * 3)
    found, expected = (r.predict(new, interval="prediction") for r in pair)
    for name in ("prediction", "lower", "upper"):
        assert_allclose(found[name], expected[name] + new.z)


def test_simulation_and_bootstrap(data, pair):
    for conditional in (False, True):
        found, expected = (r.simulate(2, conditional=conditional) for r in pair)
        assert_allclose(found, expected.add(data.z.dropna(), axis=0))
    assert_allclose(*(r.bootstrap(3).draws for r in pair), atol=1e-5)


def test_marginal_means(data, pair):
    ours, plain = pair
    for at, z in (({}, data.z.mean()), ({"z": [0, 3]}, 1.5)):
        assert_allclose(
            ours.emmeans("arm", at=at), plain.emmeans("arm") + np.array([z, 0, 0, z, z])
        )
    assert_allclose(*(r.emmeans("arm", pairwise=True) for r in pair))
    # An offset in a predictor moves its coefficient, but no mean or slope.
    moved, free = (fit(f"y ~ arm + x {o} + (1 | g)", data) for o in ("+ offset(2 * x)", ""))
    for options in ({"slope": "x"}, {"at": {"x": [0, 2]}, "pairwise": True}):
        assert_allclose(*(r.emmeans("x", **options) for r in (moved, free)), rtol=1e-4)


def test_comparison(data, pair):
    data = data.dropna()
    free = "arm + x + z + (1 | g)"
    expected = hd.compare(pair[1], fit(f"I(y - z) ~ {free}", data))
    found = hd.compare(pair[0], fit(f"y ~ {free}", data))
    assert_allclose(found.pvalue, expected.pvalue, rtol=1e-4)
    assert found.pvalue.notna().any()
    # These have the same columns, but their restricted likelihoods are of different data.
    assert set(hd.compare(pair[0], fit("y ~ arm + x + (1 | g)", data)).method) == {"ML"}
    smaller = fit("y ~ x + (1 | g)", data)
    assert hd.compare(smaller, pair[0]).pvalue.isna().all()  # not nested
