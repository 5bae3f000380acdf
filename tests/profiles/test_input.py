"""Untidy scans, units, the order of levels, and refusals."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx

import hdstat as hd
from tests.profiles.common import BEAM, KINDS, build, simulate, small, untidy


def answers(result):
    return [result.modulus, *result.modulus_conf_int(), result.llf, *result.shift_probabilities]


def assert_same(result, expected):
    assert_allclose(answers(result), answers(expected), rtol=1e-6, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The shape does not fit")  # `untidy` misstates its positions
@given(st.integers(0, 1000), st.sampled_from(KINDS), st.floats(-6, 6), st.floats(-6, 6))
def test_row_order_labels_and_scales(seed, kind, power, x_power):
    data, scale, stretch = untidy(seed, correlation="ar1"), 10**power, 10**x_power
    first = build(data, kind, shape=lambda x: BEAM(x)).fit()
    other = data.sample(frac=1, random_state=seed + 1).assign(
        deflection=lambda d: (d["deflection"] + 1e4) * scale,
        force=lambda d: d["force"] * scale,
        x=lambda d: d["x"] * stretch,
        replicate=lambda d: "scan " + (7 * d["replicate"] % 11 + 20 * d["level"]).astype(str),
    )
    second = build(other, kind, shape=lambda x: BEAM(x / stretch)).fit()
    assert_allclose(second.conf_int(), first.conf_int(), atol=1e-3 * first.bse.iloc[0])
    assert second.llf + second.nobs * math.log(scale) == approx(first.llf, abs=1e-4)


LABELS = {
    "numbered text": lambda k: "L" + (k + 5).astype(str),
    "forces as text": lambda k: (k * 13.5 + 60).astype(str) + " nN",
    "times": lambda k: pd.Timestamp("2024-05-01") + pd.to_timedelta(k, "h"),
    "letters": lambda k: k.map(dict(enumerate("-abcdefgh"))),
    "categorical": lambda k: ("L" + (k + 5).astype(str)).astype("category"),
    "ordered": lambda k: pd.Categorical.from_codes(k - 1, list("zebrafis"), ordered=True),
    "floats": lambda k: k * 0.1 - 0.35,
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_that_give_the_order(kind):
    data = small().sample(frac=1, random_state=0)
    result = build(data.assign(level=LABELS[kind](data["level"]))).fit()
    assert_same(result, build(data).fit())


def test_labels_that_do_not_give_the_order():
    data, names = small(), list("zebrafis")
    named = data.assign(level=data["level"].map(dict(enumerate(names, 1))))
    with pytest.raises(hd.InputError, match=r"which order.*order=\["):
        build(named)
    assert_same(build(named, order=names).fit(), build(data).fit())
    with pytest.raises(hd.InputError, match="omits or repeats 'z'"):
        build(named, order=names[1:])


def test_forces_need_not_increase():
    data = small(shifts=0)
    data["level"] = data["level"].map(dict(zip([3, 8, 1, 5, 2, 7, 4, 6], range(1, 9), strict=True)))
    data["deflection"] += 2 * np.sin(data["x"] / 99) * (data["level"] > 5)
    data = data.sort_values("level", kind="stable")
    result = build(data).fit()
    assert result.shifts == [5] and result.modulus == approx(100, abs=3 * result.modulus_se)
    with pytest.raises(hd.InputError, match="labelled by their forces"):
        build(data, level="force")
    assert_same(build(data, level="force", order=data["force"].unique()).fit(), result)


def test_forces_as_labels():
    assert_same(build(small()[::-1], level="force").fit(), build(small()).fit())


def test_repeated_forces():
    data = simulate(shifts=0, n_levels=4)
    data["level"] = 2 * data["level"] - (data["replicate"] <= 5)
    for method in ("average", "gfoba", "exhaustive"):
        result = build(data).fit(method)
        assert result.modulus == approx(100, abs=3 * result.modulus_se)
    with pytest.raises(hd.InputError, match=r"not identified.*every change of force"):
        build(data).fit([2, 4, 6])


@pytest.mark.parametrize("n_levels", [2, 3])
@pytest.mark.parametrize("method", ["average", "gfoba", "exhaustive"])
def test_smallest_designs(n_levels, method):
    data = simulate(shifts=0, n_levels=n_levels, n_replicates=2, n_points=3, modulus=1)
    assert build(data, "auto").fit(method).modulus == approx(1, rel=0.1)


def test_a_lost_level_keeps_the_numbers_of_shifts():
    data = small(shifts=[5], shift_scale=10)
    model = build(data.assign(deflection=data["deflection"].mask(data["level"] == 2)))
    assert model.left_out == [(2, i) for i in range(1, 5)]
    assert model.fit().shifts == model.fit([5]).shifts == model.fit("gfoba").shifts == [5]
    assert model.fit([5]).llf == approx(build(data.query("level != 2")).fit([4]).llf)
    assert model.fit([1, 2]).shifts == [1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_position_missing_everywhere(kind):
    data = small(correlation="ar1")
    gap = data["x"] == data["x"][4]
    result = build(data.assign(deflection=data["deflection"].mask(gap)), kind).fit()
    assert not result.left_out and result.grid_step == approx(1250 / 11)
    assert_same(result, build(data[~gap], kind).fit())


def test_rounded_positions():
    data = small(correlation="ar1")
    rounded = data.assign(x=data["x"].where(data["level"] > 4, data["x"].round()))
    result = build(rounded, "ar1").fit()
    assert not result.left_out
    assert result.modulus == approx(build(data, "ar1").fit().modulus, rel=1e-3)


@pytest.mark.parametrize("kind", [*KINDS, "auto"])
def test_a_crowded_grid(kind):
    data = simulate(shifts=0, n_points=200, n_levels=5, n_replicates=4)
    grid = np.unique(data["x"])
    result = build(data[data["x"].isin([*grid[::9], *grid[90:99]])], kind).fit()
    assert result.converged and result.modulus == approx(100, abs=3 * result.modulus_se)


def test_units_are_converted():
    data = small()
    beam = hd.FreeFreeBeam(
        *(1.25, 0.115, 0.095),
        length_unit="um",
        position_unit="m",
        deflection_unit="pm",
        force_unit="uN",
        modulus_unit="MPa",
    )
    other = data.assign(x=data["x"] * 1e-9, deflection=data["deflection"] * 1e3)
    result = build(other.assign(force=data["force"] / 1e3), shape=beam).fit()
    assert result.modulus == approx(1000 * build(data).fit().modulus)
    assert "Modulus in MPa" in str(result.summary())


def test_beam_formula():
    x = np.array([0, 100, 625, 1250])
    assert_allclose(BEAM(x), -(x**2) * (1250 - x) ** 2 / (3 * 115 * 95**3 / 12 * 1250))


@pytest.mark.parametrize(
    ("column", "factor", "message"),
    [
        ("x", 1e-3, "position_unit="),
        ("x", 1e3, "position_unit="),
        ("deflection", 1e-3, "deflection_unit="),
        ("force", 1e-9, "force_unit="),
        ("deflection", -1, r"wrong sign.*I\(-deflection\)"),
    ],
)
def test_undeclared_units_and_signs(column, factor, message):
    data = small()
    with pytest.raises(hd.InputError, match=message):
        build(data.assign(**{column: data[column] * factor})).fit()


@pytest.mark.parametrize(
    "sizes", [(1.25e-6, 1.15e-7, 9.5e-8), (1.25, 115, 95), (1250, -1, 95), (1250, "115", 95)]
)
def test_impossible_beams(sizes):
    with pytest.raises(hd.InputError):
        hd.FreeFreeBeam(*sizes)


def test_other_shapes():
    data = small()
    expected = build(data).fit()
    assert_same(build(data, shape=lambda x: math.fsum([float(BEAM(float(x)))])).fit(), expected)
    flipped = build(data, shape=lambda x: -BEAM(x)).fit()
    assert flipped.params["force"] == approx(-expected.params["force"])
    assert "slope of force" in str(flipped.summary())
    with pytest.raises(hd.InputError, match="wrong sign"):
        _ = flipped.modulus


def test_a_specimen_that_does_not_bend():
    data = small(shifts=0, modulus=1e9)
    sign = np.sign(build(data, shape=lambda x: BEAM(x)).fit([]).params["force"])
    result = build(data.assign(deflection=sign * data["deflection"])).fit([])
    assert result.modulus_conf_int()[1] == math.inf and "no upper limit" in str(result.summary())
    with pytest.raises(hd.InputError, match="not identified"):
        build(data.assign(deflection=-sign * data["deflection"])).fit([])


def test_formulas_and_arrays():
    data = small()
    expected = build(data).fit()
    upside = data.assign(up=-data["deflection"], root=np.sqrt(data["force"]))
    assert_same(build(upside, formula="I(-up) ~ 0 + I(root^2)").fit(), expected)
    assert_same(build(data, formula="deflection ~ .").fit(), expected)
    roles = {"position": data["x"][::-1], "level": data["level"], "replicate": data["replicate"]}
    options = {"shape": BEAM, "correlation": "independent"}
    assert_same(
        hd.ProfileModel(data["deflection"], data["force"], **roles, **options).fit(), expected
    )
    roles = {key: value.sort_index().to_numpy() for key, value in roles.items()}
    y, force = data[["deflection", "force"]].to_numpy().T
    result = hd.ProfileModel(y, force, **roles, **options).fit()
    del roles["replicate"]
    assert_allclose(result.predict(force, **roles), expected.fittedvalues)


def test_a_force_that_is_on_or_off():
    data = small(shifts=0).query("level in (1, 8)").assign(on=lambda d: d["level"] == 8)
    result = build(data, formula="deflection ~ I(92 * on)").fit()
    assert result.modulus == approx(build(data).fit().modulus)


def copies(data):
    return data.assign(deflection=data.groupby(["level", "x"])["deflection"].transform("first"))


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda d: d, {"formula": "deflection ~ force + I(2 * force)"}, "one numeric term"),
        (lambda d: d, {"formula": "deflection ~ 1"}, "one numeric term"),
        (lambda d: d.assign(force=d["force"] + d["replicate"]), {}, "constant within a level"),
        (lambda d: d.assign(force=100), {}, "not identified.*same at every level"),
        (lambda d: d.query("level == 1"), {}, "at least two levels"),
        (lambda d: d.query("replicate == 1"), {}, "single scans"),
        (lambda d: d.query("x < 200"), {}, "at least 3 positions"),
        (lambda d: pd.concat([d, d[40:41]]), {}, r"\(1, 4\).*more than once"),
        (lambda d: d.assign(replicate=d.index), {}, "must label whole scans"),
        (copies, {}, "exactly the same shape"),
        (lambda d: d.astype({"x": str}), {}, "'x' holds numbers as text"),
        (lambda d: d, {"position": "X"}, "Did you mean 'x'"),
        (lambda d: d, {"replicate": "level"}, "three different columns"),
        (lambda d: d, {"shape": lambda x: 2.0}, "not identified.*constant"),
        (lambda d: d, {"shape": lambda x: x[:3]}, "one finite number"),
        (lambda d: d, {"shape": "beam"}, "function of position"),
        (lambda d: d, {"correlation": "AR1"}, "correlation must be one of"),
        (lambda d: d, {"nugget": True}, "goes with"),
        (lambda d: small(n_levels=201), {}, "limit is 200"),
    ],
)
def test_refused_models(spoil, options, message):
    with pytest.raises(hd.InputError, match=message):
        build(spoil(small()), **options).fit()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shifts": range(1, 8)}, "not identified"),
        ({"shifts": [0]}, "from 1 to 7"),
        ({"shifts": [8]}, "from 1 to 7"),
        ({"shifts": [2.5]}, "whole number"),
        ({"shifts": 3}, "a list such as"),
        ({"shifts": "foba"}, "shifts must be one of"),
        ({"criterion": "cv"}, "criterion must be"),
        ({"baseline": "select"}, "needs shifts='gfoba'"),
        ({"baseline": "no"}, "baseline must be"),
    ],
)
def test_refused_fits(options, message):
    with pytest.raises(hd.InputError, match=message):
        build(small()).fit(**options)
