import copy
import json
from contextlib import suppress
from functools import cache, reduce
from operator import getitem

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hdstat as hd
from hdstat.reject import Scorecard
from hdstat.reject.scorecard import card_format
from hdstat.reject.scorecard.expressions import LEAVES as LEAVES_OF_EXPRESSIONS
from hdstat.reject.scorecard.expressions import OPERATIONS
from tests.reject.cases import FORMULA, REFERENCE, expected_loss, purchases, two_stage
from tests.reject.scorecard.engines import TABLE, assert_same, run

ODD = 'o\'dd "name"; --'
CAP = 1.5
EDGES = [0, 1, 2, 99]
FORMULAS = {
    "plain": f"{FORMULA} + `{ODD}`",
    "functions": (
        "fraud ~ log(amount) + sqrt(x3) + I(x4^2 / (1 + exp(-x5))) + np.clip(x4, -1, CAP) + "
        "np.where(x2 == 1, x5, abs(x4)) + log10(1 + x3) + sin(pi * x5) + I(count / 2)"
    ),
    "stateful": "fraud ~ poly(x4, 3) + scale(x5) + center(log1p(x3)) + poly(x1, 2):shop",
    "nested": "fraud ~ scale(poly(x4 + 1e3, 6)) + poly(scale(x5), 2, raw=True) + standardize(x3)",
    "bins": (
        "fraud ~ pd.cut(x4, [-np.inf, -1, 0, 1, np.inf]) + pd.cut(x3, EDGES, right=False):x5 + "
        "C(pd.cut(count, bins=[0, 2, 6], labels=['few', 'many'], include_lowest=True))"
    ),
    "factors": (
        f"fraud ~ x4 + x5 * C(`{ODD}`, Sum) + shop * flag + C(x2) + I(x1 > 1) + woe(device) + "
        "I((x3 >= 2) & ~(x1 < 0)) + woe(count) + I(shop == 'app'):x1"
    ),
}
STORED = (REFERENCE / "scorecard-v1.json").read_text()


def data(seed=0):
    frame = purchases(seed=seed)
    rng = np.random.default_rng(9)
    return frame.assign(
        **{ODD: rng.choice(["a'b", 'c"d', "e\\'); --", "é {0} %s"], len(frame))},
        flag=rng.random(len(frame)) < 0.4,
        count=rng.integers(0, 7, len(frame)),
        device=frame["device"].mask(frame.index % 11 == 0),
        id=frame.index,
    )


@cache
def fitted(name, kind="two-stage"):
    frame, formula = data(), FORMULAS[name]
    ledger = two_stage(frame).ledger
    options = {"margin": 0.3, "reject_rate": 0.08, "min_amount": 5}
    if kind == "two-stage":
        return hd.TwoStageReject.from_formula(formula, ledger, **options).fit(4, 0.4, 0.2)
    return hd.ExpectedLossReject.from_formula(formula, ledger, **options).fit()


@pytest.mark.parametrize(
    ("name", "kind"), [*((name, "two-stage") for name in FORMULAS), ("factors", "expected-loss")]
)
def test_json_and_sql_reproduce_every_decision(name, kind, tmp_path):
    result = fitted(name, kind)
    # The fitted rows hold the very scores at which the cut-offs were set.
    new = data(1)[:1500].assign(id=lambda d: d["id"] + 10**5, device=lambda d: d["device"] + "0")
    new = new.assign(shop=new["shop"] + " ", x4=new["x4"].mask(new.index % 9 == 0))
    frame = pd.concat([data(), new.assign(amount=new["amount"].mask(new.index % 13 == 0))])
    frame.index = frame["id"]
    wanted = result.record.column_scorer.score(frame, reasons=2)  # through patsy
    assert set(wanted["reject"].astype(float).fillna(-1)) == {-1, 0, 1}
    result.scorecard().save(tmp_path / "card.json")
    card = Scorecard.load(tmp_path / "card.json")
    assert card.to_json() == result.scorecard().to_json()
    assert_same(card.score(frame, reasons=2), wanted)
    for engine in ("sqlite", "duckdb"):
        assert_same(run(engine, card.to_sql(TABLE, "id"), frame), wanted.iloc[:, :-2])
        assert_same(run(engine, card.to_sql(TABLE, "id", reasons=2), frame[-600:]), wanted[-600:])


def test_a_version_1_file_still_gives_its_scores():
    rows = pd.read_csv(REFERENCE / "scorecard-v1.csv")
    card = Scorecard.load(REFERENCE / "scorecard-v1.json")
    found = card.score(rows, reasons=1)
    assert_same(found, rows[found.columns])
    assert_same(Scorecard(card.to_json()).score(rows, reasons=1), found)
    by_sql = run("sqlite", card.to_sql(TABLE, "id", reasons=1), rows.assign(id=rows.index))
    assert_same(by_sql, rows[found.columns])
    assert found["reject"].sum() > 5 and set(found["stage"].dropna()) == {0, 1, 2}


def test_one_row_in_any_form_is_scored_as_in_a_batch():
    result, frame = fitted("factors"), data()
    frame.loc[3, "x4"] = np.nan
    whole = result.score(frame)
    for i in [0, 3, *np.flatnonzero(whole["reject"].fillna(False))[:3]]:
        row = frame.iloc[[i]]
        for form in (
            row,
            row.iloc[0],
            row.iloc[0].to_dict(),
            pl.from_pandas(row),
            row.convert_dtypes(),
        ):
            assert_same(result.score(form), whole.iloc[[i]])
    assert result.decide(frame[:0]).empty and result.score(frame[:0]).empty
    for odd in ("1,5", np.inf):
        assert result.decide(frame.iloc[0].to_dict() | {"x4": odd, "amount": 9}).isna().all()
    with pytest.raises(hd.InputError, match=r"'x4'.*text"):
        result.decide(frame.assign(x4=frame["x4"].map("{:.2f} €".format)))


def test_reasons_are_the_largest_excesses_over_the_mean():
    frame = purchases()
    result = expected_loss(frame, "fraud ~ x1 + x4 + I(x4^2) + x5", min_amount=0).fit()
    X = frame.assign(**{"I(x4 ** 2)": frame["x4"] ** 2, "Intercept": 1})[result.params.index]
    excess = (X - result.model.exog.mean(axis=0)) * result.params
    excess["x4 + I(x4 ** 2)"] = excess.pop("x4") + excess.pop("I(x4 ** 2)")
    scored = result.score(frame).query("reject")
    wanted = excess.loc[scored.index].drop(columns="Intercept")
    wanted = wanted.idxmax(axis=1).where(wanted.max(axis=1) > 0)
    assert scored["reason1"].fillna("").tolist() == wanted.fillna("").tolist()
    assert result.score(frame).query("~reject")["reason1"].isna().all()


def test_the_point_scale_survives_reloading():
    frame = purchases()
    result = expected_loss(frame, "fraud ~ x4 + shop", min_amount=0).fit()
    card = Scorecard.from_json(result.scorecard(points=700, odds=19, double=40).to_json())
    scored = card.score(frame)
    odds = 1 / scored["probability"] - 1
    assert_allclose(scored["points"], 700 + 40 * np.log2(odds / 19))
    table = card.points_table().set_index(["term", "level"]).sort_index()["points"]
    summed = table["Base", ""] + frame["shop"].map(table["shop"]) + frame["x4"] * table["x4"].item()
    assert_allclose(scored["points"], summed)


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
@pytest.mark.parametrize("rule", ["accept", "reject"])
def test_the_rule_for_rows_that_cannot_be_scored(engine, rule):
    card = fitted("stateful").scorecard(on_missing=rule)
    frame = data()[:3].assign(
        amount=50, x4=[np.nan, 0, 0], shop=["app", "new", "app"], x3=[0, 0, -5]
    )
    assert card.decide(frame).tolist() == [rule == "reject"] * 3
    assert run(engine, card.to_sql(TABLE, "id"), frame)["reject"].tolist() == [rule == "reject"] * 3
    blamed = card.term_points(frame).isna().idxmax(axis=1)
    assert blamed.tolist() == ["poly(x4, 3)", "poly(x1, 2):shop", "center(log1p(x3))"]
    with pytest.raises(Exception, match="x5"):
        run(engine, card.to_sql(TABLE, "id"), frame.drop(columns="x5"))


def test_bins_are_named_and_their_range_is_kept():
    card = fitted("bins").scorecard()
    levels = card.points_table()["level"].tolist()
    assert {"(-inf, -1]", "(1, inf)", "[0, 2]", "(2, 6]", "[1, 2), per unit"} <= set(levels)
    assert card.decide(data()[:9].assign(count=7, amount=50)).isna().all()


def test_a_kept_column_cannot_shadow_a_decision():
    with pytest.raises(hd.InputError, match="'Reject'"):
        fitted("plain").scorecard().to_sql(TABLE, ["id", "Reject"])


def squash(x):
    return np.tanh(x)


def cos(x):
    return np.cbrt(x)


@pytest.mark.parametrize("term", ["squash(x4)", "cos(x4)", "bs(x4, df=4)", "np.sinh(x4)"])
def test_a_term_that_cannot_be_exported_is_refused_by_name(term):
    frame = purchases()
    ledger = two_stage(frame).ledger
    formula = f"fraud ~ x5 + {term}"
    result = hd.ExpectedLossReject.from_formula(formula, ledger, margin=0.3, reject_rate=0.05).fit()
    with pytest.raises(hd.InputError, match="cannot be exported") as caught:
        result.scorecard()
    assert term in str(caught.value)
    rows = frame[ledger.segments != "MIXED"]
    assert result.decide(rows).sum() > 100 and len(result.score(rows.iloc[0])) == 1


def test_an_odd_row_does_not_stop_a_fit_that_cannot_be_exported():
    frame = purchases(3000)
    result = expected_loss(frame, "fraud ~ x5 + ns(x4, df=3) + shop + log(amount + x3)").fit()
    clean = frame[:8].assign(amount=50.0)
    odd = clean.astype({"x5": object})
    odd.loc[0, "shop"], odd.loc[1, "x3"], odd.loc[2, "x4"], odd.loc[3, "x5"] = "?", -99, np.inf, "?"
    assert result.decide(odd).isna().tolist() == [True] * 4 + [False] * 4
    assert_same(result.score(odd)[4:], result.score(clean)[4:])


def test_a_wide_scorecard_stays_within_sqlite_limits():
    document, size = json.loads(STORED), 900
    part = {"factors": [], "numbers": [["column", "x4"]], "weights": [[0.003], [0.001]]}
    document["terms"] = [
        {"name": f"t{i}", "baseline": [-i, 0], "parts": [part]} for i in range(size)
    ]
    card, frame = Scorecard(json.dumps(document | {"factors": []})), data()[:20]
    assert_same(
        run("sqlite", card.to_sql(TABLE, "id", reasons=1), frame), card.score(frame, reasons=1)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        (b"\x80\x04pickle", "UTF-8"),
        (None, "text or bytes"),
        ("[]", "not a scorecard"),
        (STORED.replace('"version": 1', '"version": 3'), "version 3"),
        (STORED.replace('"version": 1', '"version": 1, "version": 1'), "repeats"),
        (STORED.replace('"log"', '"__import__"'), "operations"),
        (STORED.replace('"base": 600.0', '"base": NaN'), "points.base"),
        (STORED.replace('"base": 600.0', '"base": ' + "9" * 10**6), "40 digits"),
        ("[" * 33, "nesting"),
        ('["]]", "\\"]",' * 40, "nesting"),
        ("[" * 10**7, "arrays and objects"),
        ("[" + "0," * (card_format.MAX_VALUES + 1), "values"),
        (" " * (card_format.MAX_BYTES + 1), "bytes"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_files(text, message):
    with pytest.raises(hd.InputError, match=message):
        Scorecard.from_json(text)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 12)):
            yield from places(value[key], (*path, key))


DOCUMENT = json.loads(Scorecard(STORED).to_json())
DOCUMENT["factors"] += [
    {"column": "x5", "edges": [-1.0, 0.5], "specials": [-9.0]},
    {"column": "device", "groups": [["d1", "d2"], ["d3"]]},
]
for at in (5, 6):
    size = 5 if at == 5 else 4
    part = {"factors": [at], "numbers": [], "weights": [[0.1 * k for k in range(size)]] * 2}
    term = {"name": f"b{at}", "reason": list("abcde"[:size]), "baseline": [0, 0], "parts": [part]}
    DOCUMENT["terms"].append(term)
WORDS = st.sampled_from(
    [*OPERATIONS, *LEAVES_OF_EXPRESSIONS, "x4", "shop", "inf", "-inf", "reject", "\ud800"]
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | WORDS
VALUES = LEAVES | st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=2)
)
EDITS = st.tuples(st.sampled_from(list(places(DOCUMENT))[1:]), VALUES, st.booleans())
FUZZ = settings(max_examples=200, deadline=2000)


def loads_or_refuses(text):
    """Whatever loads must also save, write SQL and score, or refuse with an InputError.

    Return the card, or None if it was refused.
    """
    try:
        card = Scorecard.from_json(text)
    except hd.InputError:
        return None
    assert json.loads(text)["version"] == 1 or json.loads(card.to_json()) == json.loads(text)
    assert Scorecard.from_json(card.to_json()).to_json() == card.to_json()
    for use in (lambda: card.to_sql("t", reasons=1), lambda: card.score(ROWS), card.points_table):
        with suppress(hd.InputError):
            use()
    return card


ROWS = data()[:5]


WEIGHTS = [path for path in places(DOCUMENT) if "weights" in path[-3:-2]]


@settings(max_examples=25, deadline=None)
@given(st.sampled_from(WEIGHTS), st.floats(-9, 9), st.sampled_from([None, 0, 3]))
def test_fuzz_with_valid_edits_which_must_load_and_score_as_sql_does(place, value, indent):
    document = copy.deepcopy(DOCUMENT)
    reduce(getitem, place[:-1], document)[place[-1]] = value
    card = loads_or_refuses(json.dumps(document, indent=indent))
    assert card is not None
    rows = pd.read_csv(REFERENCE / "scorecard-v1.csv").assign(id=lambda d: d.index)
    assert_same(run("sqlite", card.to_sql(TABLE, "id"), rows), card.score(rows, reasons=0))


@FUZZ
@given(st.lists(EDITS, min_size=1, max_size=2), st.sampled_from([DOCUMENT, json.loads(STORED)]))
def test_fuzz_with_edited_documents(edits, document):
    document = copy.deepcopy(document)
    for (*path, last), value, delete in edits:
        with suppress(LookupError, TypeError):  # an earlier edit removed the place
            holder = document
            for key in path:
                holder = holder[key]
            if delete:
                del holder[last]
            else:
                holder[last] = value
    loads_or_refuses(json.dumps(document))


@FUZZ
@given(st.integers(0, len(STORED)), st.integers(0, 9), st.text('[]{}",:\\e-.019 \0', max_size=4))
def test_fuzz_with_spliced_text(start, length, text):
    loads_or_refuses(STORED[:start] + text + STORED[start + length :])


@FUZZ
@given(st.binary() | st.text() | VALUES.map(json.dumps))
def test_fuzz_with_anything(text):
    loads_or_refuses(text)
