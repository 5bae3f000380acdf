"""Variance functions, ARMA, antedependence, spatial correlation and separate arms."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hdstat as hd
from hdstat.mixed.engine import pooling
from hdstat.mixed.engine.likelihood import evaluate
from tests.mixed.dense import simulate
from tests.mixed.residual_models import MODELS, covariance, fit, frame_for

M = hd.MixedModel.from_formula
REFERENCE = Path(__file__).parent / "reference"
STORED = json.loads((REFERENCE / "structures.json").read_text())["cases"]
RATS, MARES = "weight ~ Time * Diet + (Time | Rat)", "follicles ~ s + c + (1 | Mare)"
FIELD = {"coords": ["latitude", "longitude"], "nugget": True}
TRIAL, VISITS = "FEV1 ~ ARMCD * AVISIT", ("USUBJID", "AVISIT")
CASES = {
    "power": (RATS, {"variance": hd.PowerVariance("Time")}),
    "power_by": (RATS, {"variance": hd.PowerVariance("Time", by="Diet")}),
    "power_mean": (RATS, {"variance": hd.PowerVariance()}),
    "exp_strata_weights": (
        RATS,
        {"variance": hd.ExpVariance("Time"), "variance_by": "Diet", "weights": "w"},
    ),
    "exp_mean": ("Reaction ~ Days", {"variance": hd.ExpVariance()}),
    "const_power": ("Reaction ~ Days", {"variance": hd.ConstPowerVariance("Days")}),
    "arma11_gaps": (MARES, {"correlation": hd.ARMA("Mare", "t", p=1, q=1)}),
    "ar2_gaps": (MARES, {"correlation": hd.ARMA("Mare", "t", p=2)}),
    "ma2_gaps": (MARES, {"correlation": hd.ARMA("Mare", "t", q=2)}),
    "linear": (RATS, {"correlation": hd.Linear("Rat", "Time")}),
    "exponential": ("yield ~ variety", {"correlation": hd.Exponential(**FIELD)}),
    "gaussian": ("yield ~ variety", {"correlation": hd.Gaussian(**FIELD)}),
    "spherical": ("yield ~ variety", {"correlation": hd.Spherical(**FIELD)}),
    "rational": ("yield ~ variety", {"correlation": hd.RationalQuadratic(**FIELD)}),
    "ad": (TRIAL, {"correlation": hd.Antedependence(*VISITS)}),
    "adh": (TRIAL, {"correlation": hd.Antedependence(*VISITS), "variance_by": "AVISIT"}),
    "adh_by": (
        TRIAL,
        {"correlation": hd.Antedependence(*VISITS, by="ARMCD"), "variance_by": "AVISIT"},
    ),
    "us_by": (TRIAL, {"correlation": hd.Unstructured(*VISITS, by="ARMCD")}),
    "sp_exp": (TRIAL, {"correlation": hd.Exponential("USUBJID", coords=["VISITN"])}),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_nlme_and_mmrm(name):
    stored, (formula, options) = STORED[name], CASES[name]
    data = pd.read_csv(REFERENCE / "data" / f"{stored['data']}.csv")
    data = data.assign(w=1 / data["Time"]) if "weights" in options else data
    result = M(formula, data, **options).fit(reml='"ML"' not in stored["call"])
    assert result.converged
    if name in ("spherical", "linear") and result.llf > stored["llf"] + 0.01:
        return  # nlme climbs the peak nearest to its start; the dense test checks such fits
    assert_allclose(result.llf, stored["llf"], rtol=0, atol=1e-4 if "mean" in name else 1e-5)
    order = [0, 3, 1, 2, 4, 5] if formula == RATS else slice(None)  # R puts Time before Diet
    params, bse = result.params.to_numpy()[order], result.bse.to_numpy()[order]
    assert_allclose((params - stored["params"]) / bse, 0, atol=2e-3)
    enlarged = 1 if result.reml else np.sqrt(result.nobs / (result.nobs - len(bse)))  # by gls
    assert_allclose(bse * enlarged, stored["bse"], rtol=2e-3)
    if "df" in stored:
        assert_allclose(result.df, stored["df"], rtol=2e-3)
    elif stored["correlation"]:
        assert_allclose(result.correlation_params, list(stored["correlation"].values()), rtol=0.01)
    elif "variance_by" not in options:
        found = sorted([*result.variance_params, result.scale])
        assert_allclose(found, sorted([*stored["variance"].values(), stored["scale"]]), rtol=0.01)
    if name.endswith("_by") and "df" in stored:
        complete = data.dropna().groupby(["ARMCD", "USUBJID"]).size()
        for arm, subject in complete.groupby("ARMCD").idxmax():
            expected = np.array(stored["cov"][arm])
            assert_allclose(
                result.residual_covariance(subject), expected, atol=2e-3 * expected.max()
            )


RANDOM = ["", "+ (t | subject)", "+ (1 | subject) + (1 | rater)"]


@pytest.mark.parametrize(
    ("name", "random"),
    [(name, RANDOM[(i + j) % 3]) for i, name in enumerate(MODELS) for j in (0, 1)],
)
def test_likelihood_and_its_derivatives(name, random):
    frame = frame_for(len(name), subjects=50 if name == "separate" else 16)
    result = fit(name, frame, random)
    assert result.converged
    V, X, y = covariance(result, frame), result.model.exog, frame["y"].to_numpy()
    inverse = np.linalg.inv(V)
    information, r = X.T @ inverse @ X, y - X @ result.params.to_numpy()
    deviance = np.linalg.slogdet(V)[1] + r @ inverse @ r + np.linalg.slogdet(information)[1]
    deviance += (len(y) - X.shape[1]) * np.log(2 * np.pi)
    assert_allclose(result.llf, -deviance / 2, rtol=0, atol=1e-5)
    assert_allclose(result.cov_params(), np.linalg.inv(information), rtol=1e-5, atol=1e-9)
    white = result.resid_normalized.to_numpy()
    R = covariance(result, frame, effects=False)
    assert_allclose(white @ white, result.resid @ np.linalg.solve(R, result.resid), rtol=1e-5)

    # Away from the optimum, the gradient and the products with V's derivatives are exact too.
    system = result.record.estimate.system
    theta = 0.9 * result.record.estimate.theta + 0.03
    theta[: system.space.n_random] += system.space.on_diagonal
    at, steps = evaluate(system, theta), 1e-6 * np.eye(len(theta))
    pairs = [(evaluate(system, theta + h), evaluate(system, theta - h)) for h in steps]
    slopes = np.array([(a.deviance - b.deviance, np.log(a.rss / b.rss)) for a, b in pairs]) / 2e-6
    assert_allclose(at.gradient, slopes[:, 0], rtol=1e-4, atol=1e-4)
    assert_allclose(at.rss_slope, slopes[:, 1], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["arma", "power by", "matern", "separate", "const power"])
def test_pooling_row_order_and_units_change_nothing(name, monkeypatch):
    frame = frame_for(3, subjects=150, keep=1.0).sort_index()
    frame = frame.assign(w=2.0, dose=frame["t"] + 1.0, east=frame["t"] * 0.7, north=frame["t"] % 2)
    result = fit(name, frame, "+ (1 | subject)")
    assert len(result.record.estimate.system.rows) < len(frame)
    monkeypatch.setattr(pooling, "_WORTHWHILE", 10**9)
    other = frame.iloc[::-1].assign(east=frame["east"] * 1e3 + 5e6, north=frame["north"] * 1e3)
    other = other if name == "power by" else other.assign(dose=other["dose"] * 1e4)
    again = fit(name, other, "+ (1 | subject)")
    assert_allclose(again.llf, result.llf, rtol=0, atol=1e-6)
    assert_allclose(again.bse, result.bse, rtol=1e-4)


def test_arma_of_a_long_series():
    from scipy.signal import lfilter

    rng = np.random.default_rng(0)
    y = lfilter([1, 0.4], [1, -0.9, 0.3], rng.standard_normal(10_000))
    y[rng.random(len(y)) < 0.1] = np.nan
    result = M("y ~ 1", pd.DataFrame({"y": y}), correlation=hd.ARMA(p=2, q=1)).fit()
    assert_allclose(result.correlation_params, [0.9, -0.3, 0.4], atol=0.05)


def test_no_range_beats_the_fitted_one_even_on_a_kink():
    kinks = 0
    for seed in range(4):
        rng, t = np.random.default_rng(seed), np.arange(12.0)
        root = np.linalg.cholesky(np.maximum(1 - np.abs(t[:, None] - t) / 3, 0))
        g, t = np.indices((30, 12)).reshape(2, -1)
        frame = pd.DataFrame(
            {"y": (rng.standard_normal((30, 12)) @ root.T).ravel(), "g": g, "t": t}
        )
        result = M("y ~ t", frame, correlation=hd.Linear("g", "t")).fit()
        found = result.record.estimate
        scan = [evaluate(found.system, np.array([x])).deviance for x in np.linspace(0, 3, 60)]
        assert result.converged and found.optimum.at.deviance <= min(scan) + 1e-7
        kinks += np.isclose(result.correlation_params["range"], 3, rtol=1e-9)
    assert kinks


def test_arrays_give_the_formula_s_fit():
    frame = frame_for(0)
    named = M(
        "y ~ x",
        frame,
        correlation=hd.Spherical("site", coords=["east", "north"], nugget=True),
        variance=hd.PowerVariance("dose", by="arm"),
    ).fit()
    X, places = np.c_[np.ones(len(frame)), frame["x"]], frame[["east", "north"]].to_numpy()
    site, dose, arm = (frame[name].to_numpy() for name in ("site", "dose", "arm"))
    bare = hd.MixedModel(
        frame["y"].to_numpy(),
        X,
        correlation=hd.Spherical(site, coords=places, nugget=True),
        variance=hd.PowerVariance(dose, by=arm),
    ).fit()
    assert_allclose(bare.llf, named.llf)
    assert_allclose(
        bare.predict(
            X, series=site, coords=places + 0.1, covariate=dose, by=arm, interval="prediction"
        ),
        named.predict(
            frame.assign(east=places[:, 0] + 0.1, north=places[:, 1] + 0.1), interval="prediction"
        ),
        rtol=1e-5,
    )
    text = " ".join(str(named.summary()).split())
    assert "over east, north" in text and "power arm[treated]" in text


@pytest.mark.parametrize("structure", [hd.AR1, hd.Exponential, hd.Toeplitz, hd.Unstructured])
def test_a_missing_row_or_an_unattended_visit_leaves_a_gap(structure):
    frame = simulate(0, subjects=20, visits=6, keep=1.0).sort_index()
    frame.loc[(frame["t"] == 2) | (frame["rater"] == 0), "y"] = np.nan
    frame["visit"] = pd.Categorical.from_codes(frame["t"], list("fedcba"), ordered=True)
    fits = [
        M("y ~ x + (1 | subject)", frame, correlation=structure("subject:side", time)).fit()
        for time in ("t", None, "visit")[: 3 if structure is not hd.Unstructured else 0]
    ] or [
        M("y ~ x", frame, correlation=structure("subject:side", time)).fit() for time in ("t", None)
    ]
    assert_allclose([result.llf for result in fits], fits[0].llf, rtol=1e-10)


def test_visits_named_with_numbers_take_their_order():
    frame = simulate(0, subjects=20)
    frame["visit"] = "week " + (4 * frame["t"]).astype(str)  # the alphabet puts 12 before 4
    a, b = (
        M("y ~ x", frame, correlation=hd.Antedependence("subject:side", time)).fit()
        for time in ("t", "visit")
    )
    assert_allclose(a.correlation_params, b.correlation_params)
    assert b.correlation_params.index[2] == "corr(week 8, week 12)"


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("flat ~ arm", {"variance_by": "arm"}, "no residual variance in arm 'control'"),
        ("flat ~ x + (1 | subject)", {"variance_by": "arm"}, "variance in arm 'control'"),
        ("copied ~ arm + (1 | subject)", {"variance_by": "arm"}, "variance in arm 'control'"),
        ("change ~ C(t)", {"correlation": hd.Unstructured("subject:side", "t")}, "variance in t 0"),
        ("y ~ x", {"variance": hd.PowerVariance("t")}, "'t' is zero.*ConstPowerVariance"),
        ("y ~ 1", {"variance": hd.PowerVariance()}, "the fitted mean is constant"),
        (
            "y ~ x",
            {"variance": hd.ExpVariance("t"), "variance_by": "t"},
            "variance function of 't'",
        ),
        ("y ~ x", {"variance": hd.ExpVariance("arm")}, "must be numeric"),
        ("y ~ x", {"variance": "t"}, "use variance_by"),
        ("y ~ x", {"correlation": hd.Gaussian(coords=["t", "rater"])}, "share the place t = 0"),
        ("y ~ x", {"correlation": hd.Antedependence("subject:t", "side")}, "order of the visits"),
        (
            "y ~ x",
            {"correlation": hd.Unstructured("subject:side", "t", "phase")},
            "level of 'phase'",
        ),
    ],
)
def test_refusals_name_the_cause(formula, options, message):
    frame = simulate(0, subjects=12, keep=1.0).sort_index()
    frame["flat"] = frame["y"].where(frame["arm"] == "treated", 100.0)
    means = frame.groupby("subject")["y"].transform("mean")
    frame["copied"] = frame["y"].where(frame["arm"] == "treated", means)
    frame["change"] = frame["y"] - frame.groupby(["subject", "side"])["y"].transform("first")
    with pytest.raises(hd.InputError, match=message):
        M(formula, frame, **options).fit()


@pytest.mark.parametrize(
    "build",
    [
        hd.ARMA,
        lambda: hd.ARMA(p=-1),
        lambda: hd.Matern(nu=0),
        lambda: hd.Linear("g", "t", coords="x"),
    ],
)
def test_bad_arguments_are_refused(build):
    with pytest.raises(hd.InputError):
        build()


def test_very_unequal_strata_keep_their_degrees_of_freedom():
    frame = pd.DataFrame({"g": np.repeat(list("abc"), 10)})
    frame["y"] = np.random.default_rng(0).normal(0, np.repeat([0.001, 1, 1000], 10))
    means = M("y ~ g", frame, variance_by="g").fit().emmeans("g")
    assert_allclose(means["df"], 9, rtol=0.01)
    assert_allclose(means["se"], frame.groupby("g")["y"].sem(), rtol=1e-3)


def test_too_few_completers_are_named():
    rng = np.random.default_rng(1)
    g, t = np.indices((15, 6)).reshape(2, -1)
    frame = pd.DataFrame({"y": rng.standard_normal(90), "g": g, "t": t, "arm": g % 2})
    frame = frame[(g < 6) | (t < 3 + g % 3)]
    with pytest.warns(hd.ConvergenceWarning, match="Only 6 series have all 6 visits.*about 8"):
        M("y ~ arm * C(t)", frame, correlation=hd.Unstructured("g", "t")).fit(max_iter=40)


def test_simulated_variance_follows_the_simulated_mean():
    rng, g = np.random.default_rng(0), np.repeat(range(30), 8)
    data = pd.DataFrame({"g": g, "w": 1.0 + np.arange(240) % 2, "z": 20.0})
    data["y"] = rng.normal(50, 12, 30)[g] * (1 + 0.05 * rng.normal(size=240) / data["w"] ** 0.5)
    options = {"variance": hd.PowerVariance(), "weights": "w"}
    result = hd.MixedModel.from_formula("y ~ offset(z) + (1 | g)", data, **options).fit()
    draws = result.simulate(200).to_numpy().reshape(30, 8, 200)[:, ::2]  # the rows of weight 1
    means, variances = draws.mean(axis=1), draws.var(axis=1, ddof=1)
    ratio = variances / result.scale / np.abs(means) ** (2 * result.variance_params["power"])
    assert_allclose([ratio[means < 45].mean(), ratio[means > 55].mean()], 1, atol=0.06)
    assert_allclose(means.var(), result.cov_re["g"].iloc[0, 0], rtol=0.06)
