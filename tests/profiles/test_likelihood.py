"""Fits with given shifts, against nlme, hd.MixedModel and dense algebra."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import hdstat as hd
from hdstat.profiles.fitting.gaussian import factor_gaussian
from hdstat.profiles.fitting.lattice import COARSE, FINE, descend
from tests.profiles.common import KINDS, build, dense_fit, design_matrix, simulate, small, untidy

FOLDER = Path(__file__).parent / "reference"
CASES = json.loads((FOLDER / "cases.json").read_text())["cases"]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])


@each_case
@pytest.mark.parametrize("kind", KINDS)
def test_nlme(case, kind):
    result = build(pd.read_csv(FOLDER / case["file"]), kind).fit(case["fixed_shifts"])
    theirs = case["nlme_ml"][kind]
    assert result.llf == approx(theirs["loglik"], abs=1e-5)
    assert result.n_params == theirs["df"]
    assert result.params["force"] == approx(theirs["beta0"], rel=1e-6)
    assert result.bse["force"] == approx(theirs["se_beta0"], rel=1e-4)
    assert result.modulus_se == approx(theirs["se_beta0"] / theirs["beta0"] ** 2, rel=1e-4)
    assert result.aic == approx(2 * theirs["df"] - 2 * theirs["loglik"])
    assert result.bic == approx(np.log(4500) * theirs["df"] - 2 * theirs["loglik"])
    for name in ("level", "profile"):
        assert result.variance_components[name] == approx(theirs[f"var_{name}"], rel=1e-3)
    assert_allclose(result.point_variances, theirs.get("var_point") or theirs["tau2"], rtol=1e-3)
    if kind == "ar1":
        assert result.correlation_params["rho"] == approx(theirs["rho"], abs=1e-3)
    elif theirs.get("lambda"):
        assert result.correlation_params["lambda"] == approx(theirs["lambda"], rel=1e-3)
    elif kind == "gaussian":
        assert np.exp(-result.correlation_params["lambda"]) < 1e-6


@each_case
def test_prototype(case):
    model, theirs = build(pd.read_csv(FOLDER / case["file"]), "auto"), case["prototype"]
    assert model.fit([]).correlation == theirs["covariance"]
    for criterion in ("aic", "bic"):
        result = model.fit("gfoba", criterion)
        assert result.shifts == theirs[f"gfoba_{criterion}"]["shifts"]
        assert result.modulus == approx(theirs[f"gfoba_{criterion}"]["E"], abs=0.005)
    assert model.fit_mw().modulus == approx(theirs["mw_E"], abs=1e-4)


@each_case
def test_simulator_gives_the_stored_data(case):
    made = case["generated_with"]
    options = {"correlation": made["cov"], "initial_sd": made.get("baseline_sd", 0)}
    data = simulate(seed=made["seed"], shifts=made["n_shifts"], **options)
    assert data.attrs["shifts"] == case["fixed_shifts"]
    assert_allclose(data, pd.read_csv(FOLDER / case["file"]), atol=5.1e-5)


def mixed_fit(data, shifts, baseline, kind, uneven, nugget):
    scan = data["level"] * 100 + data["replicate"]
    structures = {
        "independent": None,
        "ar1": hd.ContinuousAR1(scan, data["x"])
        if uneven
        else hd.AR1(scan, (data["x"] / 1250 * 9).round()),
        "gaussian": hd.Gaussian(scan, data["x"], nugget=nugget),
    }
    return hd.MixedModel(
        data["deflection"],
        pd.DataFrame(design_matrix(data, shifts, baseline), data.index),
        {"level": data["level"], "scan": scan},
        correlation=structures[kind],
        variance_by=data["level"] if kind == "gaussian" else None,
    ).fit(reml=False)


@pytest.mark.parametrize(("uneven", "baseline"), [(False, True), (True, True), (True, False)])
@pytest.mark.parametrize(("kind", "nugget"), [*((k, False) for k in KINDS), ("gaussian", True)])
def test_mixed_model_and_dense_algebra(kind, nugget, uneven, baseline):
    data = untidy(1, uneven, correlation="ar1", initial_sd=float(baseline))
    result = build(data, kind, nugget=nugget).fit([3], baseline=baseline)
    mixed = mixed_fit(data, [3], baseline, kind, uneven, nugget)
    assert result.llf == approx(mixed.llf, abs=1e-5)
    assert result.n_params == mixed.n_params
    assert result.params.iloc[0] == approx(mixed.params.iloc[0], rel=1e-4)
    llf, slope, variance, means = dense_fit(data, result)
    assert (result.llf, result.params.iloc[0]) == approx((llf, slope), rel=1e-8)
    assert result.cov_params().iloc[0, 0] == approx(variance, rel=1e-7)
    assert_allclose(result.fittedvalues, means[data.index], atol=1e-7)
    assert result.rmse == approx(np.sqrt(np.mean((data["deflection"] - means) ** 2)))


def test_variances_at_zero():
    data = small()
    scan_means = data.groupby(["level", "replicate"])["deflection"].transform("mean")
    level_means = data.groupby("level")["deflection"].transform("mean")
    data["deflection"] += level_means - scan_means
    result = build(data).fit([3])
    assert result.variance_components["profile"] == 0 and result.record.boundary
    assert "profile variance is estimated as zero" in str(result.summary())
    assert result.llf == approx(mixed_fit(data, [3], True, KINDS[0], False, False).llf, abs=1e-6)


def test_negative_autocorrelation():
    data = simulate(shifts=0, correlation="ar1")
    noise = data["deflection"] - data.groupby(["level", "x"])["deflection"].transform("mean")
    noise -= noise.groupby([data["level"], data["replicate"]]).transform("mean")
    data["deflection"] += noise * ((-1.0) ** np.arange(len(data)) - 1)
    result = build(data, "auto").fit()
    assert result.correlation == "ar1" and result.correlation_params["rho"] < -0.3


@pytest.mark.parametrize("white", [1e-13, 1e-7])
def test_smooth_noise_gets_a_nugget(white):
    data, lag = simulate(shifts=0, n_points=60), np.subtract.outer(*[np.arange(60)] * 2)
    root = np.linalg.cholesky(np.exp(-0.023 * lag**2) + white * np.eye(60))
    noise = np.random.default_rng(0).standard_normal((150, 60)) @ root.T
    data["deflection"] = data["force"] * build(data).shape(data["x"]) / 100 + noise.ravel()
    result = build(data, "gaussian").fit([])
    if white < 1e-10:  # below the least nugget that is tried
        assert result.correlation_params["nugget"] < 2e-7 and result.record.boundary
    else:
        assert result.correlation_params["lambda"] == approx(0.023, rel=0.1)
    assert "refitted with a nugget" in " ".join(result.summary().notes)
    held = build(data, "gaussian", nugget=False).fit([])
    assert held.correlation_params["lambda"] > 0.1 and held.llf < result.llf
    assert ("use nugget=True" in " ".join(held.summary().notes)) == (white < 1e-10)


@pytest.mark.parametrize(("span", "form"), [(2, "GaussianBand"), (30, "LowRank"), (900, "LowRank")])
@pytest.mark.parametrize("nugget", [1e-6, 0.4])
def test_gaussian_factors(span, form, nugget):
    steps = np.r_[0, np.random.default_rng(0).uniform(0.2, 2, 199).cumsum()]
    R = (1 - nugget) * np.exp(-(((steps - steps[:, None]) / span) ** 2)) + nugget * np.eye(200)
    factor = factor_gaussian(hd.Gaussian(nugget=True), np.array([np.log(span), nugget]), steps)
    assert type(factor).__name__ == form
    assert factor.logdet == approx(np.linalg.slogdet(R)[1], abs=1e-6)
    assert_allclose(factor.whiten(factor.whiten(R).T), np.eye(200), atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_auto_finds_the_correlation(kind):
    result = build(simulate(correlation=kind, shifts=5), "auto").fit([])
    table = result.correlation_table
    assert result.correlation == kind and len(table) == 4
    assert table["chosen"].tolist() == (table["bic"] == table["bic"].min()).tolist()


def test_replicate_likelihood_is_that_of_orthonormal_contrasts():
    from scipy import linalg, stats

    data = small(correlation="ar1")
    table = build(data, "auto").fit([]).correlation_table
    cube = data["deflection"].to_numpy().reshape(8, 4, 12)
    contrasts = (linalg.helmert(4) @ cube @ linalg.helmert(12).T).ravel()
    expected = stats.norm.logpdf(contrasts, scale=np.sqrt(np.mean(contrasts**2))).sum()
    assert table.loc["independent", "llf"] == approx(expected)


def test_a_level_with_one_scan_shares_a_variance():
    data = small(correlation="gaussian").query("level != 8 or replicate == 1")
    result = build(data, "gaussian").fit([3, 7])
    assert result.point_variances[8] == result.point_variances[7]
    assert result.llf == approx(dense_fit(data, result)[0])


def test_failure_to_converge_warns_once():
    with pytest.warns(hd.ConvergenceWarning) as caught:
        result = build(untidy(), "gaussian").fit([], max_iter=1)
    assert len(caught) == 1 and not result.converged


@pytest.mark.parametrize(("high", "expected"), [(3, (1, 1)), (0.5, (0.5, 0.25))])
def test_lattice_search_follows_a_curved_valley(high, expected):
    def rosenbrock(point):
        return 1000 * ((1 - point[0]) ** 2 + 5 * (point[1] - point[0] ** 2) ** 2)

    bounds = np.array([[-3, high], [-3, 3]])
    rough = descend(rosenbrock, (-1, 2), bounds, COARSE, 0.05)
    assert descend(rosenbrock, rough.point, bounds, FINE, 1e-7).point == approx(expected, abs=1e-4)
