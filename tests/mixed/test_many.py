"""Many responses, the search for one grouping that serves them, and power by simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import optimize, stats

import hdstat as hd
from hdstat.mixed.engine import likelihood
from hdstat.mixed.engine.likelihood import Deviance, OneWayDeviance, evaluate
from hdstat.mixed.engine.starting import first_guess
from hdstat.mixed.fitting import estimation
from tests.mixed.residual_models import MODELS, frame_for

M = hd.MixedModel.from_formula
RIGHT = "~ x + t + arm"
FAILED = "fits failed and their rows are NaN"


def responses(frame, count=3, seed=0):
    rng, codes = np.random.default_rng(seed), pd.factorize(frame["subject"])[0]
    noise = 0.3 * rng.normal(size=(len(frame), count))
    noise += rng.normal(size=(codes.max() + 1, count))[codes] * rng.choice([0, 0.5], count)
    values = (frame[["y"]].to_numpy() + noise) * 10.0 ** rng.integers(-3, 4, count)
    return pd.DataFrame(values, frame.index, [f"gene{j}" for j in range(count)])


def assert_single(fits, name, single):
    for table in ("params", "bse", "df", "pvalues"):
        found = getattr(fits, table).loc[name]
        assert_allclose(found, getattr(single, table)[found.index], rtol=1e-4, atol=1e-14)
    expected = single.record.parameters.iloc[len(single.params) :]
    assert_allclose(fits.variances.loc[name, expected.index], expected, rtol=1e-4, atol=1e-12)
    assert fits.llf[name] == pytest.approx(single.llf, abs=1e-6)
    assert (fits.nobs[name], fits.boundary[name]) == (single.nobs, single.record.boundary)


CASES = [
    *((options, "", {}) for options in MODELS.values()),
    ({}, "+ (1 | subject)", {}),
    ({"weights": "w"}, "+ offset(dose) + (t | subject)", {}),
    ({}, "+ (t + x || subject)", {"reml": False}),
    ({}, "+ (t | subject)", {"df": "kenward-roger"}),
    ({}, "+ (1 | subject)", {"cov_type": "cr2"}),
    ({}, "+ (1 | subject) + (1 | side:t)", {}),
    ({"correlation": hd.AR1("subject")}, "+ (1 | subject)", {}),
    ({}, "", {}),
]


@pytest.mark.parametrize(("options", "random", "how"), CASES)
def test_each_response_equals_its_single_fit(options, random, how):
    frame = frame_for(1, subjects=24)
    Y = responses(frame)
    Y.iloc[[3, 10, 11, 40], 1] = np.nan
    fits = M(f"{RIGHT} {random}", frame, **options).fit_many(Y, **how)
    for name in Y:
        single = M(f"y {RIGHT} {random}", frame.assign(y=Y[name]), **options).fit(**how)
        assert_single(fits, name, single)


@pytest.mark.parametrize("random", ["(1 | subject)", "(t || subject)", "(t + x | subject)"])
@pytest.mark.parametrize("reml", [True, False])
def test_sums_over_groups_agree_with_the_general_engine(random, reml, monkeypatch):
    model = M(f"y {RIGHT} + {random}", frame_for(2, subjects=300), weights="w")
    result = model.fit(reml)
    system = result.record.estimate.system
    theta = result.record.estimate.theta + 0.2 * system.space.on_diagonal
    at = evaluate(system, theta)
    general = Deviance(system, at.point)
    assert isinstance(at, OneWayDeviance)
    for name in ("deviance", "mix", "gradient", "information", "rss_slope"):
        assert_allclose(getattr(at, name), getattr(general, name), rtol=1e-8, atol=1e-9)
    steps = 1e-6 * np.eye(len(theta))
    changes = [
        evaluate(system, theta + h).gradient - evaluate(system, theta - h).gradient for h in steps
    ]
    assert_allclose(at.hessian, np.array(changes) / 2e-6, rtol=1e-5, atol=1e-4)
    monkeypatch.setattr(estimation, "one_way_system", lambda *_: None)
    other = model.fit(reml)
    assert result.llf == pytest.approx(other.llf, abs=1e-8)
    assert_allclose(result.df, other.df, rtol=1e-4)


def test_a_failed_fit_costs_only_its_own_row():
    frame = frame_for(3, subjects=24)
    model, Y = M(f"{RIGHT} + (1 | subject)", frame), responses(frame, 6)
    level = frame.groupby("subject", observed=True)["y"].transform("mean")
    bad = {"constant": 7.0, "empty": np.nan, "exact": 2 * frame["x"], "by subject": level}
    bad["few"] = frame["y"].where(np.arange(len(frame)) < 3)
    with pytest.warns(hd.ConvergenceWarning, match=f"5 of 11 {FAILED}"):
        fits = model.fit_many(Y.assign(**bad))
    assert fits.failures.index.tolist() == list(bad) == fits.llf.index[~fits.converged].tolist()
    assert "'constant' is constant" in fits.failures["constant"]
    assert fits.params.loc[list(bad)].isna().all(axis=None)
    assert_allclose(
        fits.qvalues.loc[Y.columns], stats.false_discovery_control(model.fit_many(Y).pvalues)
    )
    assert fits.tidy().set_index(["response", "term"])["df"]["gene2", "x"] == fits.df["x"]["gene2"]
    assert ".failures" in fits.summary().as_text()


def test_a_model_that_is_not_identified_fits_nothing():
    frame = frame_for(3)
    with pytest.warns(hd.ConvergenceWarning, match="not identified"):
        fits = M("~ C(subject) + (1 | subject)", frame).fit_many(responses(frame))
    assert not fits.converged.any()


def test_a_lost_reference_level_leaves_no_coefficient_with_another_meaning():
    frame = frame_for(4, subjects=24)
    frame["f"] = np.resize(list("abc"), len(frame))
    Y = pd.DataFrame({f"no {level}": frame["y"].where(frame["f"] != level) for level in "ac"})
    params = M("~ f + x + (1 | subject)", frame).fit_many(Y).params
    assert params.notna().to_numpy().tolist() == [[0, 0, 0, 1], [1, 1, 0, 1]]


@pytest.mark.parametrize("arrays", [False, True])
def test_gaps_in_the_models_own_response_cost_the_others_nothing(arrays):
    frame = frame_for(5, subjects=24)
    frame.iloc[7, frame.columns.get_loc("x")] = np.nan
    Y, holed = responses(frame), frame.assign(y=frame["y"].where(frame["t"] != 1))

    def build(data):
        if arrays:
            return hd.MixedModel(data["y"], data[["x", "t"]], data["subject"])
        return M("y ~ x + t + (1 | subject)", data)

    assert_single(build(holed).fit_many(Y), "gene0", build(frame.assign(y=Y["gene0"])).fit())
    assert pickle.loads(pickle.dumps(build(holed))).reread.data is None


def test_responses_are_paired_by_label_and_workers_change_nothing():
    frame = frame_for(6, subjects=24)
    frame.index = [f"sample {i}" for i in range(len(frame))]
    model, Y = M(f"{RIGHT} + (t | subject)", frame), responses(frame, 600)
    expected = model.fit_many(Y).tidy()
    assert_frame_equal(model.fit_many(Y.iloc[::-1].T, n_jobs=2).tidy(), expected)
    assert_allclose(model.fit_many(Y.to_numpy()).tidy()["pvalue"], expected["pvalue"])
    with pytest.raises(hd.InputError, match="sample 0"):
        model.fit_many(Y.iloc[1:])
    with pytest.raises(hd.InputError, match="needs a response"):
        model.fit()


def test_power_is_that_of_the_exact_test_in_a_balanced_trial():
    rng, g = np.random.default_rng(0), np.arange(48) // 4
    y = 2 * rng.normal(size=12)[g] + rng.normal(size=48)
    pilot = M("y ~ arm + (1 | g)", pd.DataFrame({"y": y, "g": g, "arm": g // 6})).fit()
    variance = pilot.record.covariances[0].item() + pilot.scale / 4  # of a subject's mean
    table = pilot.power({"arm": 1.5, "Intercept": 0}, n_groups=[8, 12, 30], n_sim=3000)
    for size in (8, 12, 30):
        critical, shift = stats.t.ppf(0.975, size - 2), 1.5 / np.sqrt(4 * variance / size)
        exact = stats.ncf.sf(critical**2, 1, size - 2, shift**2)
        for term, truth in (("arm", exact), ("Intercept", 0.05)):
            error = np.sqrt(truth * (1 - truth) / 3000)
            assert table["power"][size, term] == pytest.approx(truth, abs=3.5 * error)
    assert ((table["lower"] < table["power"]) & (table["power"] < table["upper"])).all()


def test_power_copies_series_and_refuses_crossed_groups():
    frame = frame_for(7, subjects=12)
    options = {"correlation": hd.AR1("subject:side", "t"), "variance_by": "arm"}
    pilot = M(f"y {RIGHT} + (1 | subject)", frame, **options).fit()
    table = pilot.power({"x": 1.5 * pilot.bse["x"]}, n_groups=[12, 120], n_sim=20)
    assert table["power"][12, "x"] < 0.7 < 0.9 < table["power"][120, "x"]
    with pytest.raises(hd.InputError, match="no coefficient 'z'"):
        pilot.power({"z": 1})
    with pytest.raises(hd.InputError, match="independent groups"):
        M("y ~ x + (1 | subject) + (1 | t)", frame).fit().power(n_groups=30)


def test_a_costly_crossed_fit_starts_close_and_ends_at_the_same_optimum(monkeypatch):
    rng = np.random.default_rng(0)
    a, b, x = rng.integers(0, 300, 3000), rng.integers(0, 120, 3000), rng.normal(size=3000)
    y = x + 2 * rng.normal(size=300)[a] + 0.4 * rng.normal(size=120)[b] + rng.normal(size=3000)
    model = M("y ~ x + (1 | a) + (1 | b)", pd.DataFrame({"y": y, "x": x, "a": a, "b": b}))
    usual = model.fit()
    monkeypatch.setattr(likelihood, "_COSTLY", 50)
    result = model.fit()
    start = first_guess(result.record.estimate.system, [])
    assert start.deviance - result.record.estimate.optimum.at.deviance < 1
    assert result.llf == pytest.approx(usual.llf, abs=1e-8)
    assert_allclose(result.df, usual.df, rtol=1e-4)


@pytest.mark.parametrize("seed", [440, 872])  # on these, one start ends on the lower of two peaks
def test_five_groups_reach_the_highest_peak(seed):
    rng, g = np.random.default_rng(seed), np.arange(25) % 5
    t = rng.standard_normal(25) + rng.standard_normal(5)[g]
    level, slope = rng.standard_normal((2, 5))[:, g]
    y, X = level + slope * t + rng.standard_normal(25), np.c_[np.ones(25), t]

    def deviance(root):
        Z = X @ [[root[0], 0], root[1:]]
        V = np.eye(25) + Z @ Z.T * (g[:, None] == g)
        solved = np.linalg.solve(V, X)
        residuals = y - X @ np.linalg.solve(X.T @ solved, solved.T @ y)
        variance = residuals @ np.linalg.solve(V, residuals) / 23
        logs = np.linalg.slogdet(V)[1] + np.linalg.slogdet(X.T @ solved)[1]
        return logs + 23 * (1 + np.log(2 * np.pi * variance))

    starts = rng.standard_normal((12, 3)) * 10 ** rng.uniform(-1, 1, (12, 1))
    highest = min(optimize.minimize(deviance, start).fun for start in starts) / -2
    frame = pd.DataFrame({"y": y, "t": t, "g": g, "other": rng.standard_normal(25)})
    single = M("y ~ t + (t | g)", frame).fit()
    assert single.llf == pytest.approx(highest, abs=1e-5)
    assert_single(M("~ t + (t | g)", frame).fit_many(["other", "y"]), "y", single)


def test_a_transformed_response_is_refused():
    data = hd.datasets.load("sleepstudy").rename(columns={"Reaction": "my y"})
    with pytest.raises(hd.InputError, match="cannot tell whether Y is on that scale"):
        hd.MixedModel.from_formula("log(`my y`) ~ Days + (1 | Subject)", data).fit_many(["my y"])
    model = hd.MixedModel.from_formula("`my y` ~ Days + (1 | Subject)", data)
    assert model.fit_many(["my y"]).llf.item() == pytest.approx(model.fit().llf)
