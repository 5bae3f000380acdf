"""Forecasts, kriging, levels of grouping and the intervals of predictions."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hdstat as hd
from hdstat.mixed.inference import forecast, prediction_error
from tests.mixed.residual_models import MODELS, SERIES, covariance, fit, frame_for

M = hd.MixedModel.from_formula
OLDER = {
    "exponential in time": {"correlation": hd.Exponential(SERIES, "t", nugget=True)},
    "toeplitz": {"correlation": hd.Toeplitz(SERIES, "t")},
    "cs": {"correlation": hd.CompoundSymmetry(SERIES, "t")},
}


NAMES = ["separate", "const power", "exp of mean", "arma", "ma2", "spherical", *OLDER]
RANDOM = ["+ (1 | subject) + (1 | rater)", "", "+ (t | subject)"]


@pytest.mark.parametrize(
    ("name", "random"),
    [(name, RANDOM[(i + j) % 3]) for i, name in enumerate(NAMES) for j in (0, 1)],
)
def test_new_rows_are_conditioned_on_all_the_data(name, random, monkeypatch):
    monkeypatch.setattr(forecast, "ENTRIES", 50)
    monkeypatch.setattr(prediction_error, "ENTRIES", 50)
    whole = frame_for(5, subjects=36 if name == "separate" else 20, keep=1.0)
    frame, new, n = whole.iloc[:-40], whole.iloc[-40:].copy(), len(whole) - 40
    new.iloc[:1, new.columns.get_loc("subject")] = "stranger"
    new.iloc[1:3, new.columns.get_loc("rater")] = 9
    result = fit((MODELS | OLDER)[name], frame, random)
    V = covariance(result, pd.concat([frame, new]))
    X, X0 = result.model.exog, result.model.design.encode(new).X
    w = np.linalg.solve(V[:n, :n], V[:n, n:])
    mean = X0 @ result.params + w.T @ (frame["y"] - X @ result.params)
    u = X0 - w.T @ X
    variance = np.diag(V[n:, n:] - V[n:, :n] @ w + u @ result.cov_params().to_numpy() @ u.T)
    table = result.predict(new, interval="prediction")
    assert_allclose(table["prediction"], mean, atol=1e-5)
    assert_allclose(table["se"] ** 2, variance, rtol=1e-5)
    assert_allclose(result.predict(new), mean, atol=1e-5)
    assert_allclose(result.predict(frame), result.fittedvalues, atol=1e-9)
    assert_allclose(result.predict(new, random_effects=False), X0 @ result.params)


@pytest.mark.parametrize("clock", ["numbers", "months", "labels", "days"])
def test_forecasts_count_new_times_as_the_fit_does(clock):
    rng, (g, t) = np.random.default_rng(0), np.indices((20, 9)).reshape(2, -1)
    start = 3 * (g % 2)
    times = {
        "numbers": 2.0 * (t + start),
        "months": pd.date_range("2020-01-31", periods=12, freq="ME")[t + start],
        "labels": pd.Categorical.from_codes(t + start, list("zyxwvutsrqpo"), ordered=True),
        "days": pd.date_range("2020-03-25", periods=12, tz="Europe/Paris")[t + start],
    }
    y = rng.standard_normal((20, 9)).cumsum(axis=1).ravel()
    frame = pd.DataFrame({"y": y, "g": g, "t": t, "when": times[clock]})
    structure = hd.ContinuousAR1 if clock == "days" else hd.AR1
    result = M("y ~ 1", frame[t < 7], correlation=structure("g", "when")).fit()
    phi = result.correlation_params["phi"] ** (2 if clock == "numbers" else 1)
    mean = result.params.iloc[0]
    expected = mean + np.outer(y[t == 6] - mean, [phi, phi**2]).ravel()
    assert_allclose(result.predict(frame[t >= 7]), expected)
    assert_allclose(result.predict(frame[t >= 7].drop(columns="when")), mean)


def test_a_known_group_has_the_residual_s_degrees_of_freedom():
    g = np.repeat([0, 1, 2], 200)
    frame = pd.DataFrame({"g": g, "y": 3.0 * g + np.random.default_rng(0).standard_normal(600)})
    result = M("y ~ 1 + (1 | g)", frame).fit()

    def multiplier(group, interval):
        row = result.predict({"g": [group]}, interval=interval).iloc[0]
        return (row["upper"] - row["prediction"]) / row["se"]

    assert_allclose(multiplier(0, "prediction"), stats.t.ppf(0.975, 597), rtol=1e-4)
    assert_allclose(multiplier(0, "confidence"), stats.t.ppf(0.975, 597), rtol=1e-4)
    # A new group's variance is a sum of the two mean squares, as in Satterthwaite's own formula.
    between = 200 * frame.groupby("g")["y"].mean().var()
    parts = np.array([between * (4 / 3) / 200, result.scale * 199 / 200])
    df = parts.sum() ** 2 / (parts**2 / [2, 597]).sum()
    assert_allclose(multiplier(7, "prediction"), stats.t.ppf(0.975, df), rtol=1e-3)


def test_an_empty_cell_has_no_prediction():
    frame = frame_for(0, subjects=12)
    result = M(
        "y ~ arm * side + (1 | subject)", frame.query("arm == 'control' or side == 'left'")
    ).fit()
    with pytest.warns(UserWarning, match="do not determine"):
        table = result.predict(frame, interval="confidence")
    empty = (frame["arm"] == "treated") & (frame["side"] == "right")
    assert table[empty].isna().all(axis=None) and table[~empty].notna().all(axis=None)


def test_levels_of_grouping():
    oxide = hd.datasets.load("Oxide")
    result = M("Thickness ~ 1 + (1 | Lot/Wafer)", oxide).fit()
    lots = result.params.iloc[0] + result.random_effects["Lot"].loc[oxide["Lot"]].to_numpy()[:, 0]
    assert_allclose(result.predict(level=0), result.params.iloc[0])
    assert_allclose(result.predict(oxide[["Lot"]], level=1), lots)
    assert_allclose(result.residuals("Lot"), oxide["Thickness"] - lots)
    for level in (None, 2, "Lot:Wafer"):
        assert_allclose(result.residuals(level), result.resid, atol=1e-9)
    new_wafer = result.predict(oxide.assign(Wafer=99), interval="prediction")
    assert_allclose(result.predict(oxide, level=1, interval="prediction"), new_wafer, rtol=1e-6)
    for level in (3, "Site", True):
        with pytest.raises(hd.InputError, match="level"):
            result.predict(level=level)


def test_intervals_need_little_memory_beside_the_design():
    frame = frame_for(0, subjects=40)
    result = M("y ~ x * C(t) * arm + (t | subject) + (1 | rater)", frame).fit()
    new = frame.sample(200_000, replace=True, random_state=0)
    result.predict(frame, interval="confidence", level=0)
    tracemalloc.start()
    result.predict(new, interval="confidence", level=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * 8 * len(new) * len(result.params)
