"""Ledgers, selection models and scorecards on data as users bring it."""

import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import hdstat as hd
from tests.reject.cases import expected_loss, ledger_of, purchases


def in_parts(frame):
    return dd.from_pandas(frame, npartitions=3)


anywhere = pytest.mark.parametrize("hold", [pd.DataFrame, in_parts], ids=["memory", "dask"])


def small():
    return purchases(4000)


def selection_data(share=0.3):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2000, 4)), columns=list("xzue"))
    seen = frame.z + frame.u > (frame.z + frame.u).quantile(1 - share)
    return frame.assign(seen=seen, y=(frame.x + frame.e + frame.u / 2).where(seen))


def heckman(frame):
    return hd.Heckman.from_formula("y ~ x", frame, "seen ~ x + z").fit()


def in_sql(card, frame):
    with duckdb.connect() as connection:
        connection.register("batch", frame.assign(id=np.arange(len(frame))))
        return connection.sql(card.to_sql("batch", "id")).df().sort_values("id")["points"]


@anywhere
@pytest.mark.parametrize("column", ["account", "device", "shop", "rejected"])
def test_two_spellings_are_refused_even_in_different_partitions(hold, column):
    frame = small()
    words = {
        "account": "u" + frame.account.astype(str),
        "rejected": np.where(frame.rejected, "yes", "no"),
    }
    frame = frame.assign(**words)
    again = frame[:300].assign(**{column: frame[column][:300].str.upper()})
    frame = pd.concat([frame, again], ignore_index=True)
    held = (
        hold(frame)
        if hold is pd.DataFrame
        else in_parts(frame).repartition(divisions=[0, len(frame) - 300, len(frame) - 1])
    )
    with pytest.raises(hd.InputError, match=f"'{column}' holds both"):
        expected_loss(held, "fraud ~ x1 + shop + woe(device)")


@anywhere
def test_one_spelling_of_accounts_fits_as_any_other(hold):
    frame, formula = small(), "fraud ~ x1 + woe(device)"
    padded = frame.assign(account=frame.account.map(" {:07d}".format))
    assert_allclose(
        expected_loss(hold(padded), formula).fit().params,
        expected_loss(frame, formula).fit().params,
    )


def test_positive_may_have_another_spelling():
    frame = small()
    words = frame.assign(fraud=frame.fraud.map({0: "Kept", 1: "Lost"}))
    assert ledger_of(words, positive="lost").segments.equals(ledger_of(frame).segments)


@anywhere
@pytest.mark.parametrize("digits", [0, 2])
def test_a_totals_row_is_refused(hold, digits):
    frame = small()[["fraud", "amount"]]
    total = pd.DataFrame({"amount": [frame.amount.sum(), np.nan]})
    sheet = pd.concat([frame, total], ignore_index=True).round(digits)
    with pytest.raises(hd.InputError, match="totals"):
        hd.Ledger(hold(sheet), "fraud", amount="amount")
    sheet.loc[len(frame), "amount"] *= 1.2
    assert len(hd.Ledger(hold(sheet), "fraud", amount="amount")) == len(frame) + 1


@anywhere
@pytest.mark.parametrize("column", ["amount", "x2"])
def test_losing_most_rows_or_a_class_is_refused(hold, column):
    frame = small()
    with pytest.raises(hd.InputError, match=f"over half.*'{column}'"):
        expected_loss(hold(frame.assign(**{column: frame[column].where(frame.index % 3 == 0)})))
    bad = frame.groupby("account").fraud.transform("max") == 1
    named = hold is pd.DataFrame or column == "amount"
    with pytest.raises(
        hd.InputError, match=f"class would be lost.*'{column}'" if named else "one class"
    ):
        expected_loss(hold(frame.assign(**{column: frame[column].mask(bad)})))


@anywhere
def test_screened_rows_and_missing_woe_labels_are_no_loss(hold):
    frame = small()
    frame["device"] = frame.device.where(frame.index % 4 == 0)
    least = frame.amount.quantile(0.6)
    result = expected_loss(hold(frame), "fraud ~ x1 + woe(device)", min_amount=least).fit()
    kept = (frame.amount >= least) & (ledger_of(frame).segments != "MIXED")
    assert (result.n_dropped, result.nobs) == (0, kept.sum())


def test_unselected_rows_are_no_loss():
    frame = selection_data()
    result = heckman(frame)
    assert (result.nobs, result.n_selected, result.n_dropped) == (2000, 600, 0)
    assert result.predict().index.equals(frame.index[frame.seen])
    ones = frame.assign(one=1.0)
    arrays = hd.Heckman(frame.y, ones[["one", "x"]], ones[["one", "x", "z"]]).fit()
    assert_allclose(arrays.params, result.params)
    with pytest.raises(hd.InputError, match=r"over half.*'y'"):
        heckman(frame.assign(y=frame.y.where(frame.index % 3 == 0)))


@pytest.mark.parametrize(
    "hold",
    [
        lambda frame: pl.from_pandas(frame).lazy(),
        pa.Table.from_pandas,
        lambda frame: frame.set_index(["account", "time", "device"]),
        lambda frame: in_parts(frame.set_index("time")),
    ],
    ids=["lazy", "arrow", "index", "dask index"],
)
def test_containers(hold):
    frame, formula = small(), "fraud ~ x1 + shop + woe(device)"
    right, found = (expected_loss(data, formula).fit() for data in (frame, hold(frame)))
    assert_allclose(found.params, right.params)
    assert_allclose(np.sort(found.predict(hold(frame))), np.sort(right.predict(frame)))
    middle = frame.time.median()
    assert len(found.model.ledger.before(middle)) == (frame.time < middle).sum()


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas, in_parts])
@pytest.mark.parametrize(("hour", "intents"), [("00:00", 3), ("09:30", 4)])
def test_a_day_across_a_clock_change(hold, hour, intents):
    """Dates are a day apart, but where times of day vary the 25 hours count."""
    days = ["2024-10-27 00:00", "2024-10-28 00:00", "2024-11-01 00:00", f"2024-11-02 {hour}"]
    time = pd.to_datetime(days).tz_localize("Europe/Berlin")
    frame = pd.DataFrame({"who": [1, 1, 2, 3], "time": time, "fraud": [None, 0, 1, 0]})
    ledger = hd.Ledger(hold(frame), "fraud", account="who", time="time", retry_window="24h")
    assert ledger.segment_table["intents"].sum() == intents
    assert len(ledger.before("2024-11-01")) == 2


def test_periods_are_times():
    time = pd.period_range("2024-01-30", periods=4, freq="D")
    frame = pd.DataFrame({"who": [1, 1, 2, 3], "time": time, "fraud": [None, 0, 1, 0]})
    ledger = hd.Ledger(frame, "fraud", account="who", time="time", retry_window="24h")
    assert ledger.first_attempts.tolist() == [True, False, True, True]
    assert len(ledger.before(pd.Period("2024-02"))) == 2


def test_new_rows_may_use_any_spelling():
    frame = small().assign(branch=lambda f: (f.account % 5 + 1).map("{:03d}".format))
    result = expected_loss(frame, "fraud ~ x1 + shop + woe(device) + woe(branch)").fit()
    typed = frame.assign(branch=frame.branch.astype(int))
    typed.loc[::2, ["shop", "device"]] = typed[["shop", "device"]][::2].map(str.upper)
    for scorer in (result, result.scorecard(), result.record.column_scorer):
        assert_allclose(scorer.predict(typed), result.predict(frame))
        assert_allclose(scorer.predict(typed.iloc[0]), result.predict(frame[:1]))
    assert_allclose(in_sql(result.scorecard(), typed), result.score(frame)["points"])


def test_a_stored_card_keeps_levels_that_are_spellings_of_each_other():
    frame = small().assign(device=lambda f: np.array(list("abcd"))[f.account % 4])
    card = expected_loss(frame, "fraud ~ x1 + woe(device)").fit().scorecard()
    twins = {"a": "a", "b": "A", "c": "c d", "d": "c  d"}
    document = json.loads(card.to_json())
    document["factors"][0]["levels"] = list(twins.values())
    stored, batch = hd.Scorecard(json.dumps(document)), frame.assign(device=frame.device.map(twins))
    assert_allclose(stored.predict(batch), card.predict(frame))
    assert_allclose(in_sql(stored, batch), card.score(frame)["points"])


def test_float32_on_an_edge():
    frame = small().assign(a=lambda f: f.index % 10 / 10, b=lambda f: f.index % 7 / 10)
    formula = "fraud ~ x1 + x2 + x3 + x4 + x5 + I(a <= 0.3) + pd.cut(b, [-1, 0.1, 0.4, 1])"
    narrow = frame.astype({"a": "float32", "b": "float32"})
    right = hd.ExpectedLossReject.from_formula(formula, ledger_of(frame), margin=0.3).fit()
    result = hd.ExpectedLossReject.from_formula(formula, ledger_of(narrow), margin=0.3).fit()
    assert_allclose(result.params, right.params)
    wanted = right.predict(frame)
    for scorer in (result.scorecard(), result.record.column_scorer):
        assert_allclose(scorer.predict(narrow), wanted)
        for row in (narrow[3:4], narrow.iloc[3], dict(narrow.iloc[3])):
            assert_allclose(scorer.predict(row), wanted[3:4])
    assert_allclose(in_sql(result.scorecard(), narrow), right.score(frame)["points"])


def test_dates_predict_but_are_not_exported():
    frame = small().assign(days=lambda f: f.index % 50)
    frame["opened"] = pd.to_datetime(frame.days + 19_000, unit="D")
    dated, plain = (expected_loss(frame, f"fraud ~ x1 + {x}").fit() for x in ("opened", "days"))
    assert_allclose(dated.predict(frame), plain.predict(frame), rtol=1e-6)
    with pytest.raises(hd.InputError, match="'opened' cannot be exported"):
        dated.scorecard()
    with pytest.raises(hd.InputError, match="dates"):
        plain.scorecard().decide(frame.assign(days=frame.opened))


@anywhere
def test_a_pickle_holds_no_unused_column(hold):
    frame = small().assign(email=lambda f: f.index.map("p{}@private.example".format))
    result = expected_loss(hold(frame), "fraud ~ x1 + shop + woe(device)").fit()
    text, segments = str(result.summary()), np.asarray(result.model.ledger.segments)
    decisions = result.decide(frame)
    assert text.isascii()
    for item in (result.model, result):
        stored = pickle.dumps(item)
        assert b"private.example" not in stored and frame.x4[:1].to_numpy().tobytes() not in stored
    assert "email" in result.model.ledger.data.columns
    back = pickle.loads(stored)
    assert str(back.summary()) == text and back.decide(frame).equals(decisions)
    assert_allclose(back.predict(), result.predict())
    assert_allclose(back.model.fit().params, result.params)
    assert back.stability().equals(result.stability())
    ledger = back.model.ledger
    assert np.array_equal(ledger.segments, segments)
    assert ledger.evaluate(back, 0.3).npv == result.model.ledger.evaluate(result, 0.3).npv


def test_a_heckman_pickle_holds_no_unused_column():
    frame = selection_data().assign(email="p@private.example")
    result = heckman(frame)
    text, stored = str(result.summary()), pickle.dumps(result)
    assert b"private.example" not in stored and frame.e[:1].to_numpy().tobytes() not in stored
    assert text.isascii() and str(pickle.loads(stored).summary()) == text


def lazy_cases():
    frame, chosen = small(), selection_data()
    model = expected_loss(frame, "fraud ~ x1 + shop + woe(device)")
    yield model.fit, lambda fit: np.r_[fit.predict(frame[:5]), fit.bse, fit.evaluation.npv]
    yield lambda: heckman(chosen), lambda fit: np.r_[fit.predict(chosen[:5], "selected"), fit.bse]


def interrupt_at(count):
    calls = iter(range(count))

    def trace(frame, event, _):
        # Python would only print an interrupt in a generator that it is closing.
        ours = "hdstat" in frame.f_globals.get("__name__", "")
        if ours and frame.f_code.co_name != "<genexpr>" and next(calls, None) is None:
            raise KeyboardInterrupt

    return trace


def test_results_survive_interrupts_and_threads():
    for fit, use in lazy_cases():
        wanted, tracer = use(fit()), sys.gettrace()
        for count in (1, 2, 4, 7, 12, 20, 35, 60, 90, 130):
            result = fit()
            with suppress(KeyboardInterrupt):
                sys.settrace(interrupt_at(count))
                use(result)
            sys.settrace(tracer)
            assert_allclose(use(result), wanted)
        with ThreadPoolExecutor(4) as pool:
            assert_allclose(list(pool.map(use, [fit()] * 4)), [wanted] * 4)


def with_r_columns():
    frame = small()
    return frame.assign(
        count=frame.index % 2,
        gappy=frame.x4.mask(frame.index % 5 == 0),
        label=frame.shop.mask(frame.index % 5 == 0),
        opened=pd.to_datetime(frame.index % 50 + 19_000, unit="D"),
    )


@pytest.mark.parametrize(
    "term",
    [
        "I(x4 > 0 & count)",
        "I(!count | x4 > 1)",
        "I(!x4 > 0)",
        "ifelse(x4 > 0, pmin(x5, 1), pmax(x5, 0))",
        "relevel(shop, ref=2)",
        "ordered(shop)",
        "C(shop, contr.sum)",
        "scale(gappy)",
        "I(x3 %% 2) + I(x4 %/% 1) + ceiling(x5)",
        "I((x4 - mean(x4)) / sd(x4)) + I(scale(x5) ** 2) + pmax(x4, x5, 0)",
        "I(label %in% c('app')) + I(x3 %in% c(1, 2))",
        "is.na(label) + ifelse(shop == 'app', x4, 0)",
        "ifelse(is.na(gappy), median(gappy), gappy) + is.na(gappy)",
        "I(x5 > 0 | gappy > 0) + I(x5 > 1 & label != 'app')",
        "np.where(x5 > 0, gappy, 0)",
        "np.nan_to_num(gappy) + np.fmax(gappy, x5)",
    ],
)
def test_r_terms_that_export(term):
    frame = with_r_columns()
    result = expected_loss(frame, f"fraud ~ x1 + {term}").fit()
    new = frame.assign(count=frame.index % 4 - 1, x4=2 * frame.x4)
    wanted = result.record.column_scorer.score(new)["points"]
    assert_allclose(result.scorecard().score(new)["points"], wanted)
    assert_allclose(in_sql(result.scorecard(), new), wanted)


@anywhere
@pytest.mark.parametrize(
    "term",
    [
        "round(x4)",
        "I(np.sign(x4) - mean(x4))",
        "I(opened > '2022-02-01')",
    ],
)
def test_r_terms_that_predict_but_do_not_export(hold, term):
    frame, formula = with_r_columns(), f"fraud ~ x1 + {term}"
    fitted = expected_loss(frame, formula).fit().predict()
    result = expected_loss(hold(frame), formula).fit()
    with pytest.raises(hd.InputError, match="cannot be exported"):
        result.scorecard()
    if hold is pd.DataFrame or "mean" not in term:  # Dask learns constants from a sample
        assert_allclose(result.predict(frame)[fitted.index], fitted, rtol=1e-6)


def test_an_offset_is_refused():
    with pytest.raises(hd.InputError, match="no offset"):
        expected_loss(small(), "fraud ~ x1 + offset(x2)")
