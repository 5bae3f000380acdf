"""Gaps, spikes, grids that differ, and wide sheets."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import hdstat as hd
from tests.profiles.common import BEAM, build, simulate, small


def assert_close(result, tidy, widest=1.1):
    """Losing a few readings moves the estimate by a fraction of its error, which grows a little."""
    assert result.modulus == approx(tidy.modulus, abs=0.7 * tidy.modulus_se)
    assert 0.97 < result.bse.iloc[0] / tidy.bse.iloc[0] < widest


@pytest.mark.parametrize("blank", [True, False])
def test_a_gap_costs_only_itself(blank):
    data = simulate(correlation="ar1", initial_sd=3, shifts=[5])
    holes = np.random.default_rng(0).random(len(data)) < 0.03
    holed = data.assign(deflection=data["deflection"].mask(holes)) if blank else data[~holes]
    result = build(holed, "ar1").fit([5])
    assert not result.left_out and result.resid.index.equals(data.index[~holes])
    assert_close(result, build(data, "ar1").fit([5]))


def test_the_error_with_many_gaps_is_that_of_the_exact_mixed_model():
    data = small(n_points=20, n_replicates=8).sample(frac=0.8, random_state=0)
    data = data.assign(bending=data["force"] * BEAM(data["x"]), late=data["level"] > 3)
    formula = "deflection ~ bending + C(x):late + (1 | level / replicate)"
    exact = hd.MixedModel.from_formula(formula, data).fit(reml=False)
    result = build(data).fit([3])
    assert result.bse.iloc[0] == approx(exact.bse["bending"], rel=0.1)
    assert result.params.iloc[0] == approx(exact.params["bending"], abs=0.3 * exact.bse["bending"])


def test_a_scan_that_lacks_most_positions_is_left_out():
    data = small()
    cut = data.eval("level == 3 and replicate == 1")
    result = build(data[~(cut & (data["x"] > 300))]).fit()
    assert result.left_out == [(3, 1)] and "(3, 1)" in str(result.summary())
    assert result.modulus == approx(build(data[~cut]).fit().modulus)


def test_a_hole_in_a_whole_level_gets_the_specimens_roughness():
    data = simulate(initial_sd=20, shifts=0)
    result = build(data[(data["level"] != 4) | (data.index % 30 != 14)]).fit()
    assert result.nobs == len(data) - 10 and not result.shifts
    assert_close(result, build(data).fit())


@pytest.mark.parametrize("replicates", [2, 3, 10])
def test_spikes_are_left_out(replicates):
    data = simulate(correlation="ar1", n_points=60, n_replicates=replicates, shifts=[5])
    rows = data.index[5::47]
    spiky = data.assign(deflection=data["deflection"] + 12 * data.index.isin(rows))
    result = build(spiky, "ar1").fit([5])
    assert result.spikes.equals(rows) and result.summary().facts["Spikes left out"] == len(rows)
    assert result.modulus == approx(build(data.drop(rows), "ar1").fit([5]).modulus)
    assert build(spiky, despike=False).fit([5]).nobs == len(data)


@pytest.mark.parametrize("n_points", [8, 16])
def test_a_steep_coarse_curve_loses_its_spikes_only(n_points):
    data = simulate(n_points=n_points, n_replicates=2, modulus=10, shifts=0)
    assert build(data).fit([]).spikes.empty
    rows = data.index[3 :: 6 * n_points + 1]
    spiky = data.assign(deflection=data["deflection"] + 40 * data.index.isin(rows))
    assert build(spiky).fit([]).spikes.equals(rows)


def test_a_rough_specimen_has_no_spikes():
    for seed in range(10):
        assert build(simulate(seed=seed, initial_sd=30, n_replicates=3)).fit([]).spikes.empty


MOVES = {
    "one level": lambda d, rng: 0.4 * (d["level"] == 2),
    "each scan": lambda d, rng: np.repeat(rng.uniform(-0.25, 0.25, 150), 30),
    "each reading": lambda d, rng: rng.uniform(-0.3, 0.3, len(d)),
}


@pytest.mark.parametrize("kind", MOVES)
def test_grids_that_differ_keep_their_noise(kind):
    data = simulate(shifts=0, modulus=20)
    x = data["x"] + MOVES[kind](data, np.random.default_rng(0)) * 1250 / 29
    change = data["force"] * (BEAM(x) - BEAM(data["x"])) / 20
    moved = data.assign(x=x, deflection=data["deflection"] + change)
    result, tidy = build(moved.sample(frac=1, random_state=0)).fit([]), build(data).fit([])
    assert_close(result, tidy)
    assert result.variance_components["point"] == approx(0.3, rel=0.05)
    assert_allclose(result.fittedvalues + result.resid, moved["deflection"][result.resid.index])


def test_a_coarser_level():
    data = simulate(shifts=0)
    model = build(data[(data["level"] != 15) | (data.index % 2 == 0)])
    assert model.fit().nobs == len(data) - 150 and not model.fit().shifts
    assert_close(model.fit([]), build(data).fit([]), 1.3)


def test_untidy_scans_in_any_order_under_any_labels():
    data = small(n_points=24, gap_share=0.03, n_spikes=1, grid_offset=0.25, initial_sd=0)
    other = data.sample(frac=1, random_state=0).assign(replicate=lambda d: -d["replicate"])
    assert build(other).fit().modulus == approx(build(data).fit().modulus)


def sheet_of(data):
    names = "F" + data["level"].astype(str) + "_" + data["replicate"].astype(str)
    sheet = data.assign(scan=names).pivot(index="x", columns="scan", values="deflection")
    return sheet, data.groupby(names)["force"].first()


def test_wide_sheets():
    data = small(gap_share=0.02)
    sheet, forces = sheet_of(data)
    flat, expected = sheet.reset_index(), build(data, "auto").fit().modulus
    with_places = flat.assign(**{f"x_{name}": flat["x"] for name in sheet}).drop(columns="x")
    levels = {name: int(name[1]) for name in sheet}
    for table, options in [
        (sheet, {"position": "x", "force": forces.tolist()}),
        (sheet, {"position": sheet.index, "force": forces}),
        (pl.from_pandas(flat.assign(note="a")), {"position": "x", "force": forces.to_dict()}),
        (flat.iloc[:, ::-1], {"position": "x", "force": forces, "level": levels}),
        (with_places, {"position": [f"x_{name}" for name in sheet], "force": forces}),
    ]:
        model = hd.ProfileModel.from_wide(table, shape=BEAM, **options)
        assert model.fit().modulus == approx(expected)


@pytest.mark.parametrize(
    ("force", "message"),
    [([1, 2], "each of the 32 scans"), (pd.Series({"F1_1": 1, "G": 2}), "'G'")],
)
def test_forces_that_do_not_match_the_sheet(force, message):
    with pytest.raises(hd.InputError, match=message):
        hd.ProfileModel.from_wide(sheet_of(small())[0], position="x", force=force, shape=BEAM)


def test_sheets_with_header_rows():
    data = small(gap_share=0.02)
    sheet = data.pivot(index="x", columns=["force", "replicate"], values="deflection")
    forces, expected = sheet.columns.get_level_values("force"), build(data, "auto").fit().modulus
    merged = pd.MultiIndex.from_arrays(
        [np.where(forces.duplicated(), "", forces.astype(str)), sheet.columns.get_level_values(1)],
        names=sheet.columns.names,
    )
    saved, saved_merged = (
        pd.read_csv(io.StringIO(table.to_csv()), header=[0, 1], index_col=0)
        for table in (sheet, sheet.set_axis(merged, axis=1))
    )
    for table, position, force in [
        (saved, "x", "force"),
        (saved, "x", saved.columns.get_level_values(0)),
        (saved_merged, "x", "force"),
        (sheet.reset_index(), "x", "force"),
        (sheet.reset_index(), sheet.reset_index()["x"], pd.Series(forces)),
        (sheet.set_axis(forces, axis=1), "x", "force"),
        (sheet.to_numpy(), sheet.index.to_numpy(), forces),
    ]:
        model = hd.ProfileModel.from_wide(table, position=position, force=force, shape=BEAM)
        assert model.fit().modulus == approx(expected)
    with pytest.raises(hd.InputError, match="several columns"):
        same = sheet.set_axis(forces, axis=1)
        hd.ProfileModel.from_wide(same, position="x", force={f: f for f in forces}, shape=BEAM)
    with pytest.raises(hd.InputError, match="number for each scan, not '5 nN'"):
        hd.ProfileModel.from_wide(sheet, position="x", force=["5 nN"] * len(forces), shape=BEAM)
