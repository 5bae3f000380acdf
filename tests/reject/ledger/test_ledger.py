import json

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hdstat as hd
from hdstat.datasets.reject import _SCENARIOS
from tests.reject.cases import CONTROL, REFERENCE, ROLES, annotated, ledger_of, purchases

CASES = json.loads((REFERENCE / "cases.json").read_text())["cases"]
STATED = hd.Calibration(r=0.2, s=0.35, mean_amount_good=30, mean_amount_bad=60)


def small():
    return pd.read_csv(REFERENCE / "ledger.csv")


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case["retry_window"]))
@pytest.mark.parametrize("form", ["as is", "shuffled", "datetimes", "days", "polars"])
def test_reference_cases(case, form):
    frame, window = small(), case["retry_window"]
    if form == "datetimes":
        frame["time"] = pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(frame["time"], "min")
        window = None if window == 60 else pd.Timedelta(minutes=window)
    elif form == "days":
        frame["time"], window = 19_000 + frame["time"] / 1440, window / 1440
    data = {"shuffled": frame.sample(frac=1, random_state=1), "polars": pl.from_pandas(frame)}
    ledger = ledger_of(data.get(form, frame), retry_window=window)
    assert ledger.segments.sort_index().tolist() == case["segment"]
    assert (frame["account"] + "-" + ledger.intents.sort_index().astype(str)).tolist() == case[
        "intent"
    ]
    names = "r", "s", "mean_amount_good", "mean_amount_bad"
    calibration = hd.Calibration(**{name: case[name] for name in names})
    found = ledger.evaluate(frame["decision"], margin=case["margin"], calibration=calibration)
    for name in ("npv", "fp", "fn"):
        assert getattr(found, name) == pytest.approx(case["adjusted"][name], abs=1e-9)
        assert getattr(found, f"unadjusted_{name}") == pytest.approx(
            case["unadjusted"][name], abs=1e-9
        )
    assert found.incumbent_npv == pytest.approx(case["incumbent_npv"], abs=1e-9)


def test_a_simulated_ledger_against_the_definitions():
    frame = annotated(purchases(4000).sample(frac=1, random_state=0))
    ledger, reject = ledger_of(frame), frame["x4"] + frame["x1"] > 0.5
    assert ledger.segments.tolist() == frame["segment"].tolist()
    assert ledger.first_attempts.tolist() == frame["first"].tolist()
    table = frame.groupby("segment").agg(
        accounts=("account", "nunique"), intents=("intent", "nunique"), rows=("time", "size")
    )
    assert_allclose(ledger.segment_table.loc[table.index, table.columns], table)
    known = frame.assign(reject=reject).query("segment not in ['MIXED', 'RU']").sort_values("time")
    intents = known.groupby("intent").agg({"reject": "all", "amount": "last", "segment": "last"})
    taken = intents[~intents["reject"]]
    npv = taken["amount"] @ (0.3 - taken["segment"].str.endswith("B"))
    npv += (~reject[frame["segment"] == "RU"]).sum() * (0.2 * 0.3 * 30 - 0.35 * 0.7 * 60)
    found = ledger.evaluate(reject, 0.3, STATED)
    assert found.npv == pytest.approx(npv)
    assert found.swap_set().xs("accept", level="new")["value"].sum() == pytest.approx(npv)


def test_calibration_from_a_control_group():
    frame = annotated(purchases(share=0.4))
    found = ledger_of(frame, **CONTROL).calibrate()
    rows = frame[frame["segment"] != "MIXED"]
    a = rows[rows["rejected"] & rows["first"]]
    b = rows[rows["in_group_b"] & rows["would_reject"]]
    rg, ru = (a[a["segment"] == name] for name in ("RG", "RU"))
    good = (1 - b["fraud"].mean()) * len(a) - len(rg)
    amount = (
        np.average(1 - b["fraud"], weights=b["amount"]) * a["amount"].sum() - rg["amount"].sum()
    )
    n, bad = (rows["segment"] == "RU").sum(), len(ru) - good
    wanted = good / n, bad / n, amount / good, (ru["amount"].sum() - amount) / bad
    assert_allclose([found.r, found.s, found.mean_amount_good, found.mean_amount_bad], wanted)
    assert_allclose([found.gamma, found.d_ru], [good / len(ru), len(ru) / n])
    assert "estimated from the control group" in found.summary().notes[0]


def test_intervals_match_a_plain_bootstrap_of_accounts():
    frame = purchases(share=0.4).drop(columns=["shop", "device"])
    ledger = ledger_of(frame, **CONTROL)
    table = ledger.calibrate().conf_int()
    with joblib.parallel_config("threading"):
        assert table.equals(ledger.calibrate().conf_int(n_jobs=2))
    groups, rng, draws = (
        list(frame.groupby("account").indices.values()),
        np.random.default_rng(0),
        [],
    )
    for _ in range(60):
        chosen = [groups[i] for i in rng.integers(0, len(groups), len(groups))]
        accounts = np.repeat(np.arange(len(chosen)), list(map(len, chosen)))
        again = ledger_of(frame.iloc[np.concatenate(chosen)].assign(account=accounts), **CONTROL)
        draws.append(again.calibrate(0.5).d_ru)
    assert table.loc["d_ru", "se"] == pytest.approx(np.std(draws), rel=0.3)
    assert (table["lower"] < table["estimate"]).all() and (table["estimate"] < table["upper"]).all()


def test_assumed_calibration():
    ledger = ledger_of(small(), retry_window=60)
    found = ledger.calibrate()
    assert (found.gamma, found.source) == (0.5, "assumed") and "assumption" in str(found.summary())
    assert_allclose(
        [found.d_ru, found.mean_amount_good, found.mean_amount_bad], [2 / 3, 67.5, 67.5]
    )
    assert ledger.calibrate(gamma=0).mean_amount_good == 67.5


def test_clipped_and_empty_control_groups_warn():
    frame = purchases(share=0.4)
    lucky = frame.assign(fraud=frame["fraud"].mask(frame["in_group_b"], 1.0))
    with pytest.warns(UserWarning, match="clipped"):
        assert ledger_of(lucky, **CONTROL).calibrate().r == 0
    with pytest.warns(UserWarning, match="is an assumption"):
        ledger_of(frame, control="in_group_b").calibrate()


def test_applications_without_accounts_or_times():
    frame = purchases(3000, "credit")
    ledger = hd.Ledger(frame, **ROLES)
    assert set(ledger.segments) == {"AG", "AB", "RU"} and ledger.calibrate().d_ru == 1
    assert ledger.reject_rate == frame["rejected"].mean()
    found = ledger.evaluate(frame["rejected"], 0.3)
    assert found.npv == pytest.approx(found.incumbent_npv)
    assert found.difference().abs().max() < 1e-6


def test_no_times_warns():
    with pytest.warns(UserWarning, match="time="):
        ledger = hd.Ledger(small(), **ROLES, account="account")
    assert ledger.segments.tolist() == CASES[0]["segment"]


@pytest.mark.parametrize(
    ("good", "bad"),
    [("good", "bad"), ("legit", "fraud"), ("No", "Yes"), ("zz", "aa"), (False, True)],
)
def test_the_fraud_label_is_not_taken_from_the_alphabet(good, bad):
    frame = small()
    frame["fraud"] = frame["fraud"].map({0: good, 1: bad})
    frame["rejected"] = frame["rejected"].map({0: "approved", 1: "declined"})
    assert ledger_of(frame).segments.tolist() == CASES[0]["segment"]
    assert ledger_of(frame, positive=good).segments[0] == "AB"


def test_incomplete_rows_are_dropped_and_counted():
    frame = small()
    for row, column in enumerate(["account", "time", "amount", "rejected"]):
        frame[column] = frame[column].mask(frame.index == row)
    ledger = ledger_of(frame)
    assert ledger.n_dropped == 4 and ledger.segments.isna().tolist() == [True] * 4 + [False] * 19
    wanted = ledger_of(frame[4:]).evaluate("decision", 0.3).npv
    assert ledger.evaluate("decision", 0.3).npv == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"fraud": lambda d: d["fraud"].mask(d.index == 3)}, {}, r"missing in accepted.*at 3"),
        ({"fraud": lambda d: d["fraud"].fillna(0)}, {}, "has a label in rows"),
        ({"amount": lambda d: d["amount"] - 11}, {}, "negative"),
        ({"amount": np.inf}, {}, "'amount' holds infinite"),
        ({"amount": "1,5"}, {}, "numbers as text"),
        ({"b": "B"}, {"control": "b"}, "control group.*rejected"),
        ({"fraud": lambda d: d["fraud"] + 1}, {}, "must hold 0 and 1"),
        ({"time": "noon"}, {}, "to_datetime"),
        ({"time": np.nan}, {}, "No rows"),
        ({}, {"retry_window": None}, "same unit"),
        ({}, {"retry_window": -1}, "retry_window"),
        ({}, {"time": None}, "needs a time column"),
        ({"time": pd.Timestamp("2024-01-01")}, {"retry_window": 60}, "Timedelta"),
        ({"time": pd.Timestamp("2024-01-01")}, {"retry_window": "60"}, "Timedelta"),
        ({}, {"amount": "amuont"}, "Did you mean 'amount'"),
        ({}, {"account": [1, 2]}, "name of a column"),
        ({}, {"positive": "yes"}, "positive"),
    ],
)
def test_contradictions_are_refused(change, options, message):
    with pytest.raises(hd.InputError, match=message):
        ledger_of(small().assign(**change), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, d: x.evaluate(d["decision"][1:], 0.3), "matched by label"),
        (lambda x, d: x.evaluate(d["amount"] / 100, 0.3), "cut-off"),
        (lambda x, d: x.evaluate(d["fraud"], 0.3), "missing in"),
        (lambda x, d: x.evaluate("decision", 30), "margin"),
        (lambda x, d: x.evaluate("decision", 0.3, 0.5), "hd.Calibration"),
        (lambda x, d: x.calibrate(gamma=2), "gamma"),
        (lambda x, d: hd.Calibration(0.7, 0.7, 1, 1), "at most 1"),
        (
            lambda x, d: x.evaluate("decision", 0.3).difference(x.evaluate("decision", 0.4)),
            "margin",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(hd.InputError, match=message):
        call(ledger_of(small()), small())


def test_sensitivity_and_break_even():
    frame = small()
    ledger, unknown = ledger_of(frame), ledger_of(frame).segments == "RU"
    bold, shy = (ledger.evaluate(d, 0.7, STATED) for d in (frame["fraud"] > 1, unknown))
    grid = bold.sensitivity(r=[0.1, 0.3], s=[0.2])
    assert grid.loc[0.3, 0.2] == pytest.approx(
        ledger.evaluate(frame["fraud"] > 1, 0.7, hd.Calibration(0.3, 0.2, 30, 60)).npv
    )
    assert bold.slopes["r"] == pytest.approx(np.diff(grid[0.2])[0] / 0.2)
    gamma = bold.break_even(shy)
    assert gamma == pytest.approx(18 / (18 + 21))  # where an RU row is worth nothing
    assert bold.sensitivity([gamma])["npv"].item() == pytest.approx(shy.npv)
    assert np.isnan(bold.break_even(bold))


def test_before_rebuilds_segments_without_the_future():
    ledger = ledger_of(small(), retry_window=60)
    assert ledger.segments[4] == "RG" and ledger.before(33).segments[4] == "RU"


@pytest.mark.parametrize(
    ("form", "library"), [("dates", pd.DataFrame), ("zone", pd.DataFrame), ("zone", pl.from_pandas)]
)
def test_before_takes_a_plain_date(form, library):
    frame = small()
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["time"], "D")
    time = days.dt.date if form == "dates" else days.dt.tz_localize("Asia/Tokyo")
    ledger = ledger_of(library(frame.assign(time=time)), retry_window=None)
    assert len(ledger.before("2024-01-31")) == (frame["time"] < 30).sum() < len(frame)
    with pytest.raises(hd.InputError, match="cannot be compared"):
        ledger.before("soon")


def test_tied_times_keep_the_order_of_the_file():
    frame = purchases(3000).assign(time=lambda d: d["time"] // 10).sample(frac=1, random_state=0)
    assert ledger_of(frame).first_attempts.equals(annotated(frame)["first"])


def test_intervals_without_accounts_ignore_the_order_of_rows():
    frame = purchases(3000, "credit").drop_duplicates("amount")
    found = [
        hd.Ledger(rows, **ROLES).evaluate(rows["x1"] > 1, 0.3).difference()
        for rows in (frame, frame[::-1])
    ]
    assert_allclose(*found)


def test_sensitivity_values_a_class_that_the_calibration_lacks():
    ledger = ledger_of(small())
    none, some = (
        ledger.evaluate(np.zeros(23), 0.3, hd.Calibration(*values))
        for values in [(0, 0.5, 0, 60), (0.25, 0.25, 60, 60)]
    )
    assert none.sensitivity([0.5])["npv"].item() == pytest.approx(some.npv)


def test_later_edits_of_the_frame_do_not_reach_the_ledger():
    frame = small()
    ledger = ledger_of(frame)
    before = ledger.evaluate("decision", 0.3).npv
    frame.loc[:, ["decision", "amount"]] = 1
    assert ledger.evaluate("decision", 0.3).npv == before


def test_simulator():
    frame = hd.datasets.simulate_ledger(20_000, 4, truth=True)
    assert frame.equals(hd.datasets.simulate_ledger(20_000, 4, truth=True))
    assert len(frame) == pytest.approx(20_000, rel=0.04)
    ledger = ledger_of(frame, **CONTROL)
    assert ledger.reject_rate == pytest.approx(0.08, abs=0.01)
    assert (ledger.first_attempts == frame["true_first"]).mean() > 0.998


@pytest.mark.parametrize("scenario", _SCENARIOS)
def test_the_old_system_of_every_scenario_rejects_fraud_more_often(scenario):
    frame = hd.datasets.simulate_ledger(4000, 3, scenario, truth=True)
    rates = frame.groupby("true_fraud")["would_reject"].mean()
    assert rates[True] > 1.5 * rates[False]


def test_control_npv_is_the_profit_on_the_accepted_rows_of_the_control_group():
    frame = annotated(purchases(6000, share=0.3))
    reject = frame["x1"] > 1
    rows = frame[frame["in_group_b"] & ~reject & (frame["segment"] != "MIXED")]
    wanted = (rows["amount"] * np.where(rows["fraud"] == 1, -0.7, 0.3)).sum()
    assert rows["fraud"].sum() > 0 and (frame["in_group_b"] & reject).any()
    ledger = ledger_of(frame, **CONTROL)
    assert ledger.evaluate(reject, 0.3, ledger.calibrate(0.5)).control_npv == pytest.approx(wanted)
