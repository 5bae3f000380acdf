"""Dates as times and as predictors, and labels in other spellings."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import hdstat as hd

M = hd.MixedModel.from_formula


@pytest.fixture(scope="module")
def data():
    rng, t = np.random.default_rng(0), np.arange(6)
    noise = rng.multivariate_normal(np.zeros(6), 0.6 ** abs(t[:, None] - t), 30)
    frame = pd.DataFrame({"g": np.arange(30).repeat(6), "t": np.tile(t, 30), "y": noise.ravel()})
    frame["arm"] = np.where(frame.g % 2, "Drug", "Placebo")
    frame["id"] = frame.g.map("{:03}".format)
    return frame.sample(frac=0.9, random_state=0)


def berlin(freq):
    return pd.date_range("2024-03-28", periods=6, freq=freq).tz_localize("Europe/Berlin")


TIMES = {
    "month starts": (pd.date_range("2024-01-01", periods=6, freq="MS"), "months"),
    "dates": (pd.date_range("2024-01-01", periods=6, freq="QE").date, "quarters"),
    "yearly periods": (pd.period_range("2020", periods=6, freq="Y"), "years"),
    "monthly periods": (pd.period_range("2024-01", periods=6, freq="M"), "months"),
    "weekly periods": (pd.period_range("2024-01", periods=6, freq="W"), "weeks"),
    "zoned days": (berlin("D"), "days"),
    "zoned months": (berlin("ME"), "months"),
    "durations": (pd.to_timedelta(14 * np.arange(6), unit="D"), "steps of 2 weeks"),
}


@pytest.mark.parametrize("holder", ["column", "categorical", "index", "polars"])
@pytest.mark.parametrize("kind", TIMES)
def test_dates_count_as_their_steps(data, kind, holder):
    times, unit = TIMES[kind]
    dated = data.assign(when=times[data.t])
    if holder == "categorical":
        dated["when"] = dated.when.astype("category")
    elif holder == "index":
        dated = dated.set_index(["g", "when"])
    elif holder == "polars":
        if "periods" in kind:
            dated["when"] = dated.when.dt.to_timestamp()
        pytest.importorskip("pyarrow")
        dated = pytest.importorskip("polars").from_pandas(dated)
    structure = hd.Toeplitz if holder == "index" else hd.AR1
    fit = M("y ~ 1", dated, correlation=structure("g", "when")).fit()
    counted = M("y ~ 1", data, correlation=structure("g", "t")).fit()
    pd.testing.assert_series_equal(fit.correlation_params, counted.correlation_params)
    assert f"by when, in {unit}" in str(fit.summary())


def test_each_series_may_have_its_own_time_of_day(data):
    local = pd.Timestamp("2024-03-28 06:00") + pd.to_timedelta(24 * data.t + data.g % 5, unit="h")
    dated = data.assign(when=local.dt.tz_localize("Europe/Berlin"))
    fit, counted = (M("y ~ 1", dated, correlation=hd.AR1("g", t)).fit() for t in ("when", "t"))
    assert_allclose(fit.llf, counted.llf)
    assert fit.residual_covariance(0).index.isin(dated.when).all()


def test_continuous_structures_count_days(data):
    when = TIMES["month starts"][0][data.t]
    dated = data.assign(when=when, day=when.day_of_year)
    fit, counted = (
        M("y ~ 1", dated, correlation=hd.Exponential("g", t)).fit() for t in ("when", "day")
    )
    assert_allclose(fit.correlation_params, counted.correlation_params, rtol=1e-6)
    assert "by when, in days" in str(fit.summary())


def test_uneven_and_repeated_dates_are_refused(data):
    uneven = data.assign(when=pd.Timestamp("2024") + pd.to_timedelta(data.t**1.5, unit="D"))
    with pytest.raises(hd.InputError, match=r"whole steps.*days.*ContinuousAR1"):
        M("y ~ 1", uneven, correlation=hd.AR1("g", "when"))
    with pytest.raises(hd.InputError, match="repeated time when = 2024-0"):
        M("y ~ 1", data.assign(when=berlin("ME")[data.t // 2]), correlation=hd.AR1("g", "when"))


def test_autocorrelation_is_plotted_by_calendar_step(data):
    dated = data.assign(when=TIMES["month starts"][0][data.t])
    fit = M("y ~ when + (1 | g)", dated).fit()
    ax, counted = (fit.plot_autocorrelation(Figure().subplots(), time=t) for t in ("when", data.t))
    assert_allclose(ax.lines[0].get_xydata(), counted.lines[0].get_xydata())
    assert ax.get_xlabel() == "Lag in when (months)"


@pytest.mark.parametrize("times", [berlin("MS"), berlin("17h"), TIMES["monthly periods"][0]])
def test_marginal_means_of_a_date_predictor(data, times):
    stamps = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    stamps = stamps.tz_localize(None) if stamps.is_normalized else stamps
    days = ((stamps - stamps[0]) / pd.Timedelta(days=1)).to_numpy()
    dated, counted = data.assign(when=times[data.t]), data.assign(when=days[data.t])
    fit, plain = (M("y ~ arm * when + (1 | g)", d).fit() for d in (dated, counted))
    for options in ({}, {"slope": "when"}):
        assert_allclose(fit.emmeans("arm", **options), plain.emmeans("arm", **options), rtol=1e-4)
    expected = plain.emmeans("when", at={"when": days[[1, 4]]})
    for at in (times[[1, 4]], [str(t)[:19] for t in stamps[[1, 4]]]):
        assert_allclose(fit.emmeans("when", at={"when": at}), expected, rtol=1e-4)
    indexed = dated.set_index(["g", "when"])
    assert_allclose(M(fit.model.formula, indexed).fit().predict(indexed), fit.fittedvalues)
    assert_allclose(fit.predict(dated), plain.fittedvalues, atol=1e-6)
    with pytest.raises(hd.InputError, match="must give dates"):
        fit.emmeans("arm", at={"when": 3})


def test_marginal_means_of_dates_in_a_matrix(data):
    exog = pd.DataFrame({"one": 1.0, "when": berlin("D")[data.t]}, data.index)
    fit = hd.MixedModel(data.y, exog, data.g).fit()
    plain = M("y ~ t + (1 | g)", data).fit()
    assert_allclose(fit.emmeans("when"), plain.emmeans("t"), rtol=1e-4)


def test_labels_may_be_asked_for_in_another_spelling(data):
    fit = M("y ~ arm + C(t)", data, correlation=hd.AR1("id", "t"), variance_by="arm").fit()
    same = pd.testing.assert_frame_equal
    same(fit.emmeans("arm", reference="placebo "), fit.emmeans("arm", reference="Placebo"))
    same(
        fit.emmeans("arm", at={"arm": "drug", "t": ["01", "2"]}, weights="proportional"),
        fit.emmeans("arm", at={"arm": "Drug", "t": [1, 2]}, weights="proportional"),
    )
    same(fit.residual_covariance(7), fit.residual_covariance("007"))
    same(
        fit.predict(data.assign(arm=data.arm.str.upper()), interval="prediction"),
        fit.predict(data, interval="prediction"),
    )
