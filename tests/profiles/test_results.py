"""What a fit reports and draws."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import hdstat as hd
from tests.profiles.common import BEAM, KINDS, build, simulate, small, untidy


def dented(data, *profiles):
    hit = pd.MultiIndex.from_frame(data[["level", "replicate"]]).isin(profiles)
    return data.assign(deflection=data["deflection"] - 5 * (hit & data["x"].between(500, 710)))


def test_curves_recover_what_was_added():
    data = simulate(shifts=0, n_replicates=40)
    grid = np.unique(data["x"])
    data["deflection"] += np.cos(data["x"] / 80) + np.sin(data["x"] / 50) * (data["level"] > 6)
    result = build(data).fit()
    assert result.shifts == [6] and result.shift_curves.index.tolist() == grid.tolist()
    # Level effects blur each curve's height, but not its shape.
    assert np.std(result.initial_bending - np.cos(grid / 80)) < 0.06
    assert np.std(result.shift_curves[6] - np.sin(grid / 50)) < 0.08
    assert np.std(result.adjusted_profiles[15] - 261 * BEAM(grid) / 100) < 0.12
    assert result.resid_normalized.std() == approx(1, abs=0.01)


def test_predict():
    data = untidy()
    result = build(data).fit([3])
    assert_allclose(result.predict(data), result.fittedvalues)
    theory = data["force"] * BEAM(data["x"]) / result.modulus
    assert_allclose(result.predict(data, theory=True), theory)
    assert_allclose(result.predict(theory=True), theory)
    initial = result.initial_bending
    between = {"force": 0, "x": (initial.index[0] + initial.index[1]) / 2}
    assert result.predict(between).item() == approx(initial.iloc[:2].mean())
    with pytest.raises(hd.InputError, match="known only for 'x' from"):
        result.predict({"force": 1, "x": 2000})


@pytest.mark.parametrize("kind", KINDS)
def test_outliers_are_flagged_but_kept(kind):
    spoilt = [(4, 1), (4, 5), (4, 9), (11, 2)]
    data = simulate(correlation=kind)
    assert build(data, kind).fit().outliers == []
    result = build(dented(data, *spoilt), kind).fit()
    assert result.outliers == spoilt and result.nobs == 4500
    assert result.outlier_table.query("flagged").index.tolist() == spoilt
    assert "(11, 2)" in " ".join(result.summary().notes)


@pytest.mark.parametrize("kind", ["ar1", "gaussian"])
def test_outlier_pvalues_are_uniform_with_unequal_replicates(kind):
    from scipy import stats

    data = simulate(correlation=kind, n_levels=60, shifts=0).query("replicate <= 1 + level % 10")
    pvalues = build(data, kind).fit([]).outlier_table["pvalue"]
    assert pvalues[[10, 20]].isna().all()
    assert stats.kstest(pvalues.dropna(), "uniform").pvalue > 0.01


def test_compare():
    model = build(small(), "auto")
    table = model.compare_methods()
    assert len(table) == 7 and table["correlation"].tolist()[1:4] == KINDS
    fits = {"average": model.fit(), "SPAR by BIC": model.fit_spar(), "MW": model.fit_mw()}
    for name, fit in fits.items():
        row = table.loc[name, ["estimate", "se", "lower", "upper", "rmse"]].tolist()
        assert row == approx([fit.modulus, fit.modulus_se, *fit.modulus_conf_int(), fit.rmse])
    pd.testing.assert_frame_equal(
        hd.compare(*fits.values(), names=list(fits)), table.loc[list(fits)]
    )
    with pytest.raises(hd.InputError, match="other profiles"):
        hd.compare(fits["average"], build(small(1)).fit())


def test_tidy_glance_and_pickle():
    result = build(simulate(correlation="ar1"), "auto", shape=lambda x: BEAM(x)).fit()
    table = result.tidy(0.1).set_index("term")[["lower", "upper"]]
    assert_allclose(table, [result.conf_int(0.1).iloc[0], result.modulus_conf_int(0.1)])
    assert result.glance().loc[0, ["rmse", "llf"]].tolist() == [result.rmse, result.llf]
    copy = pickle.loads(pickle.dumps(result))
    assert copy.model.fit().modulus == result.modulus
    assert copy.resid_normalized.equals(result.resid_normalized)


def test_results_share_nothing_with_what_they_return():
    result = build(small(), "gaussian").fit()
    before = str(result.summary())
    for name in ("initial_bending", "point_variances", "shift_probabilities", "outlier_table"):
        values = getattr(result, name)
        values.iloc[:] = values.iloc[::-1].to_numpy()
    assert str(result.summary()) == before


@pytest.mark.parametrize("method", ["average", "mw"])
def test_summaries_and_plots(method):
    model = build(dented(small(n_points=30), (2, 2)), "auto")
    result = model.fit_mw() if method == "mw" else model.fit()
    assert max(map(len, str(result.summary(alpha=0.1)).splitlines())) <= 80
    table = result.summary(alpha=0.1).tables[0].frame
    assert tuple(table.iloc[0, 2:]) == result.modulus_conf_int(0.1)
    figure = result.plot_diagnostics()
    axes = {ax.get_title(): ax for ax in figure.axes}
    assert len(axes["Raw profiles"].collections[0].get_segments()) == 32
    assert axes["Raw profiles"].get_xlabel() == "x, nm"
    heights = [bar.get_height() for bar in axes["Shifts"].patches]
    assert heights == ([0] * 7 if method == "mw" else result.shift_probabilities.tolist())
    figure.canvas.draw()


def test_simulator():
    data = simulate(shifts=[2, 9], seed=3)
    pd.testing.assert_frame_equal(data, simulate(shifts=[9, 2], seed=3))
    assert build(data).fit().shifts == [2, 9] and not data.equals(simulate(shifts=[2, 9]))
    for options in ({"shifts": 15}, {"shifts": [2, 2]}, {"modulus": 0}, {"n_points": 10**10}):
        with pytest.raises(hd.InputError):
            simulate(**options)
