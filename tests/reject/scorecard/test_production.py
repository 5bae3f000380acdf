"""Bins, integer points, odd rows, dialects, and the rules of format version 1."""

import json
import math
import sqlite3
import sys
from contextlib import closing
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sqlglot
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hdstat as hd
from hdstat.reject.cells import BinnedTerm, Cells
from hdstat.reject.scorecard.export import Exporter
from hdstat.reject.scorecard.expressions import OPERATIONS
from tests.reject.cases import REFERENCE, expected_loss, purchases, two_stage
from tests.reject.scorecard.engines import TABLE, assert_same, run

ENGINES = ("sqlite", "duckdb")
DEBT = BinnedTerm(
    Cells("debt", (0.3, 1500.0), (-9.0,)), np.array([[-1.0], [0.2], [2], [0.7], [3]]), np.ones(5)
)
JOB = BinnedTerm(
    Cells("job", groups=(("Office", "Sales rep"), ("Café", "a\\'b"))),
    np.array([[-0.5], [1.5], [0.4], [0.1]]),
    np.array([7, 1, 1, 1]),
)


@cache
def fit():
    return expected_loss(purchases(3000), "fraud ~ x4", min_amount=0, reject_rate=None).fit()


def card_of(margin=None, loss=None, **options):
    record = fit().record
    exporter = Exporter(record.training, record.fit.policy, "Card", [DEBT, JOB], margin, loss)
    return hd.Scorecard(json.dumps(exporter.document(**options)))


def applicants(n=400):
    rng = np.random.default_rng(0)
    jobs = ["Office", "SALES  rep.", "CAFÉ", "Cafe\u0301", "Cafe", "a\\'b", None, " "]
    columns = {
        "id": range(n),
        "x4": rng.normal(1, 1, n),
        "amount": rng.uniform(1, 99, n),
        "debt": rng.choice([0.1, 0.3, 0.31, 1500, 1501, -9, -8, np.nan], n),
        "job": rng.choice(jobs, n),
    }
    return pd.DataFrame(columns)


def assert_sql_agrees(card, frame, reasons=2):
    for engine in ENGINES:
        found = run(engine, card.to_sql(TABLE, "id", reasons=reasons), frame)
        assert_same(found, card.score(frame, reasons=reasons))


def test_bins_add_their_effects_and_name_their_reasons():
    card, frame = card_of(), applicants()
    debt = pd.cut(frame["debt"], [-np.inf, 0.3, 1500, np.inf], labels=[-1, 0.2, 2]).astype(float)
    debt = debt.mask(frame["debt"] == -9, 0.7).fillna(3)
    job = {"Office": -0.5, "SALES  rep.": -0.5, "Cafe": 0.1, " ": 0.4}
    job = frame["job"].fillna(" ").map(job).fillna(1.5)
    scored = card.score(frame)
    assert_allclose(scored["score1"], fit().score(frame)["score1"] + debt + job)
    assert set(scored.filter(like="reason").stack().dropna()) == {
        *("x4", "debt is missing", "debt is above 1,500", "job is Café or a\\'b"),
        *("job is missing", "job is a rare or new level"),
    }
    assert_sql_agrees(card, frame)
    narrow = frame.astype({"debt": "float32"})
    assert_same(card.score(narrow), scored)
    assert_same(run("duckdb", card.to_sql(TABLE, "id", reasons=3), narrow), scored)
    for i in range(12):
        assert_same(card.score(frame.iloc[i].to_dict()), scored[i : i + 1])


def test_integer_points_add_up_from_the_table_and_decide():
    card, frame = card_of(integer=True), applicants()
    table = card.points_table().set_index("term")["points"]
    wanted = table["Base"] + np.floor(table["x4"] * frame["x4"] + 0.5)
    wanted += table["debt"].to_numpy()[DEBT.cells.codes(frame["debt"].to_numpy())]
    wanted += table["job"].to_numpy()[JOB.cells.codes(frame["job"].array)]
    scored = card.score(frame)
    assert scored["points"].tolist() == wanted.tolist() == wanted.round().tolist()
    assert (card.term_points(frame).sum(axis=1) + table["Base"]).tolist() == wanted.tolist()
    assert (wanted - card_of().score(frame)["points"]).abs().max() <= 2
    assert card.cutoff == math.ceil(600 + 20 * math.log2(0.7 / 0.3 / 50))
    assert scored["reject"].equals(wanted.lt(card.cutoff)) and 0 < scored["reject"].mean() < 1
    assert_sql_agrees(card, frame)


def test_a_cutoff_on_points_replaces_the_rule():
    frame = purchases().assign(id=lambda d: d.index)
    result = two_stage(frame).fit(4, 0.4, 0.2)
    assert result.scorecard().cutoff is None
    cutoff = result.scorecard(integer=True).score(frame)["points"].dropna().quantile(0.2, "lower")
    card = result.scorecard(integer=True, cutoff=cutoff, reasons={"x4": "Too many orders"})
    scored = card.score(frame)
    assert scored["reject"].equals(scored["points"] < cutoff) and card.cutoff == cutoff
    assert "Too many orders" in set(scored["reason1"]) and set(scored["stage"]) == {0, 1}
    assert_sql_agrees(card, frame[:300])
    with pytest.raises(hd.InputError, match="Did you mean 'x4'"):
        result.scorecard(reasons={"X4": "Too many orders"})


def test_margin_and_loss_by_row():
    card, rng = card_of("margin", "lgd"), np.random.default_rng(1)
    frame = applicants().assign(margin=rng.uniform(0, 0.4, 400), lgd=rng.uniform(0.2, 1, 400))
    frame.loc[0, "margin"], frame.loc[1, "lgd"] = np.nan, -0.5
    scored = card.score(frame)
    p = scored["probability"]
    wanted = frame["amount"] * (p * frame["lgd"] - (1 - p) * frame["margin"])
    assert_allclose(scored["expected_loss"], wanted)
    assert scored["reject"][2:].tolist() == (wanted[2:] > 0).tolist()
    assert scored["reject"][:2].isna().all() and card.cutoff is None
    assert_sql_agrees(card, frame)


@pytest.mark.parametrize("rule", ["undecided", "accept", "reject"])
def test_odd_values_follow_on_missing(rule):
    card, frame = card_of(on_missing=rule), applicants(30)
    odd = [("amount", -5), ("amount", np.inf), ("amount", np.nan), ("x4", -np.inf), ("x4", -1e99)]
    odd += [("debt", np.inf), ("x4", ""), ("x4", "n/a"), ("debt", "1,5")]
    clean, frame = card.score(frame), frame.astype({"x4": object, "debt": object})
    for row, (name, value) in enumerate(odd):
        frame.loc[row, name] = value
    scored = card.score(frame)
    assert_same(scored[len(odd) :], clean[len(odd) :])
    wanted = {"undecided": np.nan, "accept": 0, "reject": 1}[rule]
    assert_allclose(scored["reject"][: len(odd)].astype(float), wanted)
    assert scored[["stage", "points"]][: len(odd)].isna().all(axis=None)
    assert_same(run("sqlite", card.to_sql(TABLE, "id", reasons=3), frame), scored)
    sql = card.to_sql(TABLE, "id", reasons=3, dialect="duckdb")
    assert_same(
        run("duckdb", sql, frame.assign(x4=frame.x4.map(str), debt=frame.debt.map(str))), scored
    )


def strictly(function):
    """Imitate PostgreSQL, which raises an error where a result overflows or underflows."""

    def call(*values):
        if None in values:
            return None
        result = function(*values)
        assert result != 0 or values[0] == 0
        return result

    return call


COLUMNS = st.sampled_from([["column", "a"], ["column", "b"], ["nullable", "c"]])
EXPRESSIONS = st.recursive(
    COLUMNS | st.sampled_from([0.0, 1.0, -1.0, 2.0, 0.5]),
    lambda inner: st.sampled_from(sorted(OPERATIONS)).flatmap(
        lambda name: st.tuples(st.just(name), *[inner] * OPERATIONS[name].arity).map(list)
    ),
    max_leaves=4,
)
GRID = pd.MultiIndex.from_product(
    [[0, 1, -2, 0.5, 800], [0, 3, -0.25], [np.nan, 0, 2]], names=list("abc")
).to_frame(index=False)
RATIO, LOG = ["divide", ["column", "a"], ["column", "b"]], ["log", ["column", "a"]]


def in_both(expression, frame):
    document = json.loads(card_of().to_json())
    part = {"factors": [], "numbers": [expression], "weights": [[1.0]]}
    term = {"name": "t", "reason": "t", "baseline": [0], "parts": [part]}
    card = hd.Scorecard(json.dumps(document | {"terms": [term], "intercepts": [0]}))
    with closing(sqlite3.connect(":memory:")) as database:
        database.create_function("EXP", 1, strictly(math.exp))
        database.create_function("POWER", 2, strictly(math.pow))
        frame.assign(amount=1).to_sql("t", database)
        found = pd.read_sql(card.to_sql("t"), database)["score1"].astype(float)
    return found, card.score(frame, 1)["score1"]


@pytest.mark.parametrize(
    "expression",
    [
        ["minimum", RATIO, 5.0],
        ["maximum", ["multiply", ["column", "a"], LOG], -3.0],
        ["less", ["subtract", LOG, ["log", ["column", "b"]]], 1.0],
        ["divide", 1.0, ["add", 1.0, ["exp", ["column", "a"]]]],
        ["exp", ["subtract", 0.0, ["column", "a"]]],
        ["power", ["column", "a"], -1.0],
        ["minimum", ["power", ["column", "b"], ["column", "a"]], 9.0],
        ["or", ["nullable", "c"], ["and", ["column", "a"], ["nullable", "c"]]],
    ],
    ids=str,
)
def test_sql_follows_numpy_at_the_edges_of_a_domain(expression):
    assert_allclose(*in_both(expression, GRID), atol=1e-30)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(EXPRESSIONS)
def test_sql_never_aborts_and_scores_no_row_that_python_does_not(expression):
    found, wanted = in_both(expression, GRID)
    assert found[wanted.isna()].isna().all()


@pytest.mark.parametrize("dialect", ["postgres", "mysql", "tsql", "bigquery", "snowflake", "spark"])
def test_a_dialect_parses_and_keeps_text_as_text(dialect):
    name = 'i`d]"; --'
    sql = card_of().to_sql(["lake", "new rows"], name, reasons=2, dialect=dialect)
    (tree,) = sqlglot.parse(sql, dialect)
    assert tree.named_selects[0] == name and tree.named_selects[-1] == "reason2"
    texts = {node.this for node in tree.find_all(sqlglot.exp.Literal, sqlglot.exp.National)}
    assert {"a\\'b", "job is Café or a\\'b"} <= texts


def test_a_dialect_needs_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    assert card_of().to_sql("t").startswith("WITH")
    with pytest.raises(ImportError, match=r"hdstat\[sql\]"):
        card_of().to_sql("t", dialect="mysql")


def test_long_ids_survive_a_reader_of_doubles():
    frame = purchases(3000).assign(device=lambda d: 2**60 + d["account"] % 30, id=lambda d: d.index)
    result = expected_loss(frame, "fraud ~ x4 + woe(device)").fit()
    document = json.loads(result.scorecard().to_json(), parse_int=lambda text: int(float(text)))
    card = hd.Scorecard(json.dumps(document))
    assert_allclose(card.predict(frame), result.record.column_scorer.predict(frame))
    assert_sql_agrees(card, frame[:200])


def test_a_version_1_card_reads_rows_as_the_first_release_did():
    rows = pd.read_csv(REFERENCE / "scorecard-v1-rules.csv")
    rows = rows.astype({"share": "float32"}).assign(id=rows.index)
    card = hd.Scorecard.load(REFERENCE / "scorecard-v1-rules.json")
    wanted = rows[card.score(rows, reasons=1).columns]
    for stored in (card, hd.Scorecard(card.to_json())):
        assert_same(stored.score(rows, reasons=1), wanted)
        for engine in ENGINES:
            assert_same(run(engine, stored.to_sql(TABLE, "id", reasons=1), rows), wanted)
    for i in range(20):
        assert_same(card.score(rows[i : i + 1], reasons=1), wanted[i : i + 1])
    for rule in json.loads(card.to_json())["reading"]:  # each of the old rules matters here
        newer = hd.Scorecard(card.to_json().replace(f'"{rule}": false', f'"{rule}": true'))
        found, old = (t[["reject", "points"]].astype(float) for t in (newer.score(rows), wanted))
        assert not np.allclose(found, old, atol=1e-3, equal_nan=True)


def test_drift_needs_no_time_and_sees_missing_values():
    frame = hd.datasets.simulate_ledger(4000, 4, "credit", control_share=0)
    ledger = hd.Ledger(frame, "fraud", "rejected", "amount")
    result = hd.ExpectedLossReject.from_formula("fraud ~ x1 + x4", ledger, margin=0.3).fit()
    later = frame.drop(columns="time").assign(x4=frame["x4"].mask(frame.index % 2 == 0))
    (row,) = result.stability(new=later).to_dict("records")
    assert row["rows"] == 4000 and row["unscored"] == 0.5 and row["psi x1"] == 0
    # Half of the rows leave the deciles for a cell that held only the half row of smoothing.
    assert row["psi x4"] == pytest.approx(0.5 * math.log(2) + 0.5 * math.log(4000), rel=0.01)
    with pytest.raises(hd.InputError, match="new="):
        result.stability()
    from_arrays = hd.ExpectedLossReject(ledger, frame[["x1", "x4"]], margin=0.3).fit()
    assert from_arrays.stability(new=frame)["psi score"].item() == 0
    assert from_arrays.stability(new=frame.assign(x4=frame["x4"] + 1))["psi x4"].item() > 0.25


def test_a_binned_fit_of_real_loans_goes_to_json_sql_and_drift():
    loans = hd.datasets.load("credit_data")
    loans["declined"] = (loans["Seniority"] < 1) & (loans.index % 5 > 0)
    ledger = hd.Ledger(loans.assign(bad=loans["bad"].mask(loans["declined"])), "bad", "declined")
    result = hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.3).fit()
    card, fitted = hd.Scorecard(result.scorecard().to_json()), result.predict()
    assert len(fitted) == len(loans)
    assert_allclose(card.predict(loans)[fitted.index], fitted)
    scored = card.score(loans)
    assert scored["reject"].equals(scored["points"] < card.cutoff)
    assert_sql_agrees(card, loans.assign(id=loans.index)[:300])
    later = loans.assign(Income=loans["Income"].mask(loans.index % 2 == 0))
    drift = result.stability(new=later).filter(like="psi").iloc[0]
    assert drift["psi Income"] > 0.25 and set(drift.index[drift > 0]) == {"psi score", "psi Income"}
