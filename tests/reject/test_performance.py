from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import hdstat as hd
from tests.reject.cases import loan_ledger, loan_model, loans


@cache
def fitted():
    return loan_model(loans(3000)[0]).fit()


def test_gini_ks_and_calibration_of_other_rows():
    frame = loans(2000, seed=1)[0]
    ledger, known = loan_ledger(frame), frame.dropna()
    p, y = fitted().predict(known), known["bad"]
    auc = stats.mannwhitneyu(p[y == 1], p[y == 0]).statistic / y.sum() / (1 - y).sum()
    wanted = [2 * auc - 1, stats.ks_2samp(p[y == 1], p[y == 0]).statistic, ((p - y) ** 2).mean()]
    assert_allclose(fitted().performance(ledger)[["gini", "ks", "brier"]], wanted)
    table = fitted().calibration_table(4, ledger)
    assert_allclose(table["known"] @ table[["predicted", "bad_rate"]], [p.sum(), y.sum()])
    limits = proportion_confint(table["known"] * table["bad_rate"], table["known"], method="wilson")
    assert_allclose(table[["lower", "upper"]].T, limits)
    bands, points = fitted().score_bands(5, ledger), fitted().score(frame)["points"]
    for _, band in bands.iterrows():
        own = frame[points.between(band["from_points"] - 1e-8, band["to_points"] + 1e-8)]
        wanted = [len(own), own["bad"].mean(), own["declined"].mean()]
        assert_allclose(band[["count", "bad_rate", "old_rejects"]], wanted)


def test_bins_and_information_value():
    frame, table = loans(3000)[0], fitted().bins().loc["job"]
    label = {level: name for name in table.index for level in name.split(", ")}
    counts = frame.groupby([frame["job"].map(label), "bad"]).size().unstack().loc[table.index]
    good, bad = (counts / counts.sum()).to_numpy().T
    assert_allclose(table["woe"], np.log(good / bad))
    assert fitted().information_values().loc["job", "iv"] == pytest.approx(
        (good - bad) @ table["woe"]
    )
    points = fitted().score(frame.iloc[[0, 0]].assign(job=["nurse", "none"]))["points"]
    assert_allclose(np.diff(points), np.diff(table["points"][[label["nurse"], label["none"]]]))


def test_plots_and_refusals():
    result = fitted()
    assert (
        f"Gini {result.performance()['gini']:.2f}"
        in result.plot_roc().get_legend_handles_labels()[1]
    )
    assert (
        len(result.plot_bands().patches)
        == len(result.plot_calibration().lines[0].get_xdata())
        == 10
    )
    assert len(result.plot_bins("x1").patches) == len(result.bins().loc["x1"])
    linear = loan_model(loans(500)[0], "bad ~ x1", hd.reject.BaselineReject).fit()
    for call, message in [(linear.bins, "no binned"), (linear.calibration_table, "probabilities")]:
        with pytest.raises(hd.InputError, match=message):
            call()


@pytest.mark.parametrize(("idle", "words"), [(["a"], "1 more earns"), (["a", "b"], "2 more earn")])
def test_summary_counts_the_features_without_points(idle, words):
    data = hd.datasets.load("credit_data")[["bad", "Records", "Seniority"]]
    data["bad"] = data["bad"].mask(data["Seniority"] < 2)
    ledger = hd.Ledger(data.assign(**dict.fromkeys(idle, 1.0)), "bad")
    result = hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.3).fit()
    assert f"Binned features ({words} no points)" in result.summary().as_text()
