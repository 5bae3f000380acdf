"""The two beams, the test of the shape, fitted edges and the uncertainty budget."""

import math
import pickle
import warnings
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import hdstat as hd
from tests.profiles.common import BEAM, build, simulate, small

WIRE = hd.ClampedBeam(length=2000, diameter=80)


@pytest.mark.parametrize(("beam", "held"), [(WIRE, [0, 1, -2, -1]), (WIRE.other_ends(), [0, -2])])
def test_beams_against_finite_elements(beam, held):
    """Cubic elements are exact at their nodes, so the inverse stiffness gives each deflection."""
    n, h = 10, 200.0
    element = np.array([[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]])
    stiffness = np.zeros((2 * n + 2, 2 * n + 2))
    for i in range(0, 2 * n, 2):
        stiffness[i : i + 4, i : i + 4] += element * math.pi * 80**4 / 64 / h**3
    free = np.delete(np.arange(2 * n + 2), held)
    sag = np.linalg.inv(stiffness[np.ix_(free, free)]).diagonal()[free % 2 == 0]
    assert_allclose(beam(h * np.arange(1, n)), -sag)


@pytest.mark.parametrize(
    "options", [{}, {"width": 9}, {"diameter": 9, "width": 9}, {"diameter": 9, "width_se": 1}]
)
def test_a_beam_has_one_section(options):
    with pytest.raises(hd.InputError, match=r"diameter|no width"):
        hd.ClampedBeam(100, **options)


@pytest.mark.parametrize("truth", [WIRE, WIRE.other_ends()])
@pytest.mark.parametrize("method", ["fit", "fit_spar"])
def test_the_wrong_beam_gives_no_modulus(truth, method):
    data, name = simulate(beam=truth, modulus=130, shifts=[4]), f"hd.{type(truth).__name__}"
    with pytest.warns(UserWarning, match=name):
        result = getattr(build(data, shape=truth.other_ends()), method)()
    for ask in (lambda: result.modulus, result.modulus_conf_int, lambda: result.modulus_se):
        with pytest.raises(hd.InputError, match=name):
            ask()
    assert name in str(result.summary()) and "Modulus in" not in str(result.summary())
    assert np.isnan(result.tidy()["estimate"][1])
    lower, upper = build(data, shape=truth).fit().modulus_conf_int()
    assert lower < 130 < upper


@pytest.mark.parametrize("shifts", ["average", "gfoba"])
@pytest.mark.parametrize(
    "shape", [replace(BEAM, start=10), lambda x: -np.sin(np.pi * x / 1250) / 5]
)
def test_a_misfit_does_not_pass_for_shifts(shape, shifts):
    data = simulate(modulus=5, shifts=[6], n_points=60)
    with pytest.warns(UserWarning, match="shape does not fit"):
        result = build(data, shape=shape).fit(shifts)
    assert result.shifts == [6] and "misfit of the shape" in result.uncertainty_budget.index
    measured = result.measured_shape["measured"]
    assert np.corrcoef(measured, BEAM(measured.index))[0, 1] > 0.9999
    assert pickle.loads(pickle.dumps(result)).shape_test.equals(result.shape_test)


def test_the_test_of_a_true_shape_keeps_its_level():
    fits = [build(simulate(seed=s, shifts=0, correlation="ar1"), "ar1").fit([]) for s in range(60)]
    pvalues = np.array([fit.shape_test["pvalue"] for fit in fits])
    assert (pvalues < 0.05).mean() <= 0.1 and pvalues.min() < 0.3


def test_fitted_edges():
    trench = replace(BEAM, start=60, length=1200)
    data = simulate(beam=trench, shifts=[6], n_points=161, modulus=50)
    with pytest.warns(UserWarning, match="fit_edges=True"):
        build(data).fit()
    result = build(data, fit_edges=True).fit()
    assert (result.shape.start, result.shape.length) == approx((60, 1200), abs=10)
    lower, upper = result.modulus_conf_int()
    assert result.shifts == [6] and lower < 50 < upper and "Fitted edges" in str(result.summary())
    assert_allclose(result.predict(data), result.fittedvalues, atol=1e-9)


def test_the_budget_agrees_with_random_dimensions():
    errors = {"length": 6, "width": 2, "thickness": 2}
    beam = replace(BEAM, force_relative_se=0.03, **{f"{k}_se": se for k, se in errors.items()})
    result, rng = build(simulate(), shape=beam).fit([3]), np.random.default_rng(0)
    L, w, h = (rng.normal(getattr(BEAM, name), se, 200_000) for name, se in errors.items())
    slope = rng.normal(result.params.iloc[0], result.bse.iloc[0], len(L))
    moduli = rng.normal(1, 0.03, len(L)) * (L / 1250) ** 3 * 115 / w * (95 / h) ** 3 / slope
    assert_allclose(result.modulus_conf_int(), np.quantile(moduli, [0.025, 0.975]), rtol=0.01)
    assert result.modulus_se == approx(moduli.std(), rel=0.02)
    assert result.uncertainty_budget["share"].idxmax() == "thickness"
    exact = build(simulate()).fit([3])
    assert result.modulus_conf_int(exact=True) == approx(exact.modulus_conf_int())
    assert "Uncertainty budget" in str(result.summary())
    assert "for exact dimensions" in str(exact.summary()) and "budget" not in str(exact.summary())


def test_a_round_section_enters_by_its_fourth_power():
    wire = replace(WIRE, diameter_se=0.8)
    result = build(small(beam=wire), shape=wire).fit()
    assert result.uncertainty_budget.loc["diameter", "contribution"] == approx(0.04)


def test_scans_may_run_onto_both_supports():
    trench = replace(BEAM, start=150, length=950)
    data = simulate(beam=trench, shifts=[6], modulus=50)
    result = build(data, shape=trench).fit()
    assert result.modulus == approx(50, abs=3 * result.modulus_se) and result.nobs == len(data)
    with pytest.raises(hd.InputError, match="start="):
        build(data, shape=replace(trench, start=0))


def test_a_faint_shift_in_mid_run_is_seldom_taken_for_a_misfit():
    pvalues = []
    for seed in range(30):
        data = simulate(seed=seed, shifts=0, modulus=20)
        shift = 50 * BEAM(data["x"]) / 20 + 0.6 * data["x"] / 1250
        data["deflection"] += shift * (data["level"] > 7)
        with warnings.catch_warnings(action="ignore"):
            result = build(data).fit_mw()
        pvalues.append(result.shape_test["pvalue"])
    assert np.mean(np.array(pvalues) < 0.001) < 0.25
