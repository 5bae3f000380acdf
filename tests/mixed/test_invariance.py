"""The fit does not depend on how the data are written down."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hdstat as hd
from tests.mixed import cases
from tests.mixed.dense import simulate

TIMED = [name for name in cases.CASES if name != "ovary_ar1_row_order"]
UNITS = st.floats(-8, 8).map(lambda power: 10.0**power)


@given(st.sampled_from(TIMED), st.integers(0, 99))
def test_row_order_and_group_labels(name, seed):
    case, frame = cases.CASES[name], cases.data(name).sample(frac=1, random_state=seed)
    groups = [term["group"] for term in case["expected"].get("random_effects", [])]
    for column in {part for group in groups for part in group.split(":")}:
        if column not in case["formula"].split("(")[0]:
            frame[column] = pd.factorize(frame[column])[0]
    result, reference = cases.model(name, frame).fit(case["reml"]), cases.fit(name)
    assert_allclose(result.llf, reference.llf, rtol=0, atol=1e-8)
    assert_allclose(result.tvalues, reference.tvalues, atol=1e-5)
    assert_allclose(result.df, reference.df, rtol=1e-4)
    assert_allclose(result.resid.sort_index(), reference.resid, atol=1e-5 * reference.resid.std())


def slopes(frame, reml=False, **options):
    correlation = hd.Exponential("subject:side", "t")
    formula = "y ~ x + t + (t | subject)"
    return hd.MixedModel.from_formula(formula, frame, correlation=correlation, weights="w").fit(
        reml
    )


@given(UNITS, UNITS, UNITS, st.floats(-1e4, 1e4))
def test_units_and_origins(y_unit, t_unit, w_unit, origin):
    frame = simulate(0, jitter=0.3)
    reference = slopes(frame)
    moved = {"y": (frame["y"] + origin) * y_unit, "t": (frame["t"] + origin) * t_unit}
    result = slopes(frame.assign(**moved, w=frame["w"] * w_unit))
    assert_allclose(result.llf + len(frame) * np.log(y_unit), reference.llf, rtol=0, atol=1e-6)
    assert_allclose(result.tvalues[1:], reference.tvalues[1:], rtol=1e-5)
    assert_allclose(result.df[1:], reference.df[1:], rtol=1e-4)
    assert_allclose(result.correlation_params / t_unit, reference.correlation_params, rtol=1e-5)


@pytest.mark.parametrize(
    "time",
    [
        lambda t: 2 * t + 8,
        lambda t: 7 * t,
        lambda t: pd.Timestamp("2020-01-06", tz="UTC") + pd.to_timedelta(7 * t, "D"),
        lambda t: pd.Categorical.from_codes(t, ["start", "day 2", "day 10", "end", "later"], True),
    ],
)
@pytest.mark.parametrize("kind", [hd.AR1, hd.ContinuousAR1, hd.Toeplitz, hd.Unstructured])
def test_ways_to_write_time(kind, time):
    frame = simulate(1, subjects=20).assign(when=lambda d: time(d["t"]))
    fits = [
        hd.MixedModel.from_formula("y ~ x", frame, correlation=kind("subject:side", t)).fit()
        for t in ("t", "when")
    ]
    assert_allclose(fits[0].llf, fits[1].llf, rtol=0, atol=1e-8)
    assert_allclose(*(fit.residual_covariance() for fit in fits), rtol=1e-5)


def test_arrays_give_the_formulas_fit():
    frame = simulate(2).assign(one=1.0, series=lambda d: d["subject"] + d["side"])
    frame.loc[frame.index[3], "t"] = np.nan
    formula = hd.MixedModel.from_formula(
        "y ~ x + (t | subject) + (1 | rater)",
        frame,
        correlation=hd.AR1("series", "t"),
        variance_by="arm",
        weights="w",
    ).fit()
    shuffled = frame.sample(frac=1, random_state=0)  # labels, not positions, must pair the rows
    random = {
        "groups": shuffled[["subject", "rater"]],
        "exog_re": {"subject": shuffled[["one", "t"]]},
    }
    extra = {"variance_by": shuffled["arm"], "weights": shuffled["w"]}
    correlation = hd.AR1(shuffled["series"], shuffled["t"])
    arrays = hd.MixedModel(
        shuffled["y"], frame[["one", "x"]], **random, correlation=correlation, **extra
    ).fit()
    assert arrays.n_dropped == 1
    assert_allclose(arrays.variance_components, formula.variance_components, rtol=1e-6)
    assert_allclose(
        arrays.predict(frame, interval="prediction", **random, **extra),
        formula.predict(frame, interval="prediction"),
        rtol=1e-6,
    )


def test_bare_arrays():
    data = cases.data("sleepstudy_slope")
    X, groups = np.c_[np.ones(180), data["Days"]], data["Subject"].to_numpy()
    result = hd.MixedModel(data["Reaction"].to_numpy(), X, groups, X).fit()
    reference = cases.fit("sleepstudy_slope")
    assert_allclose(result.llf, reference.llf)
    assert_allclose(result.predict(X, groups=groups, exog_re=X), reference.fittedvalues)
    with pytest.raises(hd.InputError, match="random_effects=False"):
        result.predict(X)
    with pytest.raises(hd.InputError, match="exog_re="):
        result.predict(X, groups=groups)
