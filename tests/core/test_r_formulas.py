"""R's meaning for the code inside terms, against stored output of ``model.matrix``."""

import json
import pickle
import re
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hdstat as hd
from hdstat.core.formula.design import array_design, formula_design

STORED = json.loads((Path(__file__).parent / "reference" / "formulas.json").read_text())
DOSES = pd.CategoricalDtype(["low", "some", "mid", "high"], ordered=True)
DATA, NEW = (
    pd.DataFrame(STORED[key]).astype({"dose": DOSES, "date": "datetime64[ns]"})
    for key in ("fitting", "new")
)
both = pytest.mark.parametrize("kind", [str, formulaic.Formula])


def design(right, kind=str, data=DATA, **namespace):
    return formula_design(kind(f"y ~ {right}"), data, namespace, random=True, offset=True)


def assert_as_r(rows, stored):
    assert np.flatnonzero(rows.sample.complete).tolist() == stored["rows"]
    assert_allclose(rows.X, stored["X"], rtol=1e-9, atol=1e-9)
    if stored["offset"] is None:
        assert rows.offset is None
    else:
        assert_allclose(rows.offset, stored["offset"])


@pytest.mark.parametrize(
    ("kind", "term"),
    [(str, term) for term in STORED["cases"]]
    # formulaic's parser takes only Python.
    + [
        (formulaic.Formula, term) for term in STORED["cases"] if not re.search(r"[!%]|na\.rm", term)
    ],
)
def test_terms_match_r(kind, term):
    case = STORED["cases"][term]
    if kind is not str:
        term = term.replace("is.na", "is_na").replace("as.numeric", "as_numeric")
        term = term.replace("bs(x)", "bs(x, df=3)").replace("knots = 0", "knots=[0]")
    built = design(term, kind)
    assert_as_r(built, case["fitting"])
    built = pickle.loads(pickle.dumps(built))
    if case["new"]:
        assert_as_r(built.encode(NEW), case["new"])
    for position, row in list(enumerate(case["fitting"]["rows"]))[:3]:
        assert_allclose(built.encode(DATA.iloc[[row]]).X[0], built.X[position], atol=1e-9)


def test_names_show_what_was_written():
    terms = ["I(x > 0 & !s)", "I(x > 0 && s || z > 1)", "I(k %in% c(1, 2))", "is.na(m)"]
    assert design(" + ".join(terms)).names[1:] == [f"{term}[T.True]" for term in terms]
    assert design("I(k %% 2) + I(k %/% 2)").names[1:] == ["I(k %% 2)", "I(k %/% 2)"]
    assert re.fullmatch(r"C\(date\)\[T.2024-\d\d-\d\d\]", design("C(date)").names[1])
    assert design("I(x > 0 & s)", formulaic.Formula).names[1] == "I(x > 0 & s)"


def test_other_spellings_of_logic():
    wanted = design("I(x > 0 & !s | z > 2)").X
    for term in ("x > 0 && !s || z > 2", "((x > 0) & ~s) | (z > 2)"):
        assert_allclose(design(f"I({term})").X, wanted)


@both
@pytest.mark.parametrize(
    ("term", "kept"),
    [
        ("np.nan_to_num(m)", True),
        ("fill(m)", True),
        ("ifelse(np.isnan(m), 0, scale(m))", True),
        ("np.where(m > 0, 1, 0)", False),
        ("I(m.astype(int))", False),
        ("np.digitize(m, [0])", False),
        ("above_average(m)", False),
        ("whole(m)", False),
        ("fill(m) + m", False),
    ],
)
def test_only_a_term_that_fills_its_gaps_keeps_their_rows(kind, term, kept):
    functions = {
        "fill": lambda v: np.where(~np.isnan(v), v, 0),
        "above_average": lambda v: v > np.asarray(v).mean(),
        "whole": lambda v: np.array([int(item) for item in v]),
    }
    built = design(term, kind, **functions)
    assert built.sample.complete.tolist() == (DATA["m"].notna() | kept).tolist()
    if kept:
        assert_allclose(built.encode(DATA[DATA["m"].isna()]).X[:, 1], np.zeros(5))


@both
def test_constants_come_from_the_kept_rows(kind):
    data = DATA.assign(y=DATA["y"].where(DATA["k"] > 1))
    kept = data.dropna(subset="y")["m"]
    assert_allclose(
        design("ifelse(is_na(m), mean(m), m)", kind, data).X[:, 1], kept.fillna(kept.mean())
    )


def test_learnt_constants_are_public():
    learnt = design("scale(x - mean(z))").encoder.variables["scale(x - mean(z))"].learnt
    mean, scale = learnt.values()
    assert_allclose([mean.value, scale.unit], [DATA["z"].mean(), DATA["x"].std()])


@both
@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_rows_that_depend_on_others_cannot_predict(kind):
    for term in ("I(x - x.mean())", "np.nan_to_num(m, nan=np.nanmean(m))"):
        with pytest.raises(hd.InputError, match="depends on other rows"):
            design(term, kind).encode(DATA)


@both
def test_thresholds_and_labels_do_not_depend_on_the_type(kind):
    narrow = DATA.assign(z=(DATA["k"] / 10).astype("float32"))
    assert_allclose(design("I(z <= 0.3)", kind, narrow).X[:, 1], DATA["k"] <= 3)
    assert_allclose(design("I(f == 'A')", kind).X[:, 1], DATA["f"] == "a")
    ranked = design("I(dose >= 'mid')", kind)
    assert_allclose(ranked.encode({"dose": ["HIGH", "some"]}).X[:, 1], [1, 0])
    with pytest.raises(hd.InputError, match="huge"):
        ranked.encode({"dose": ["huge"]})
    with pytest.raises(hd.InputError, match="one spelling"):
        design("I(f == 'a')", kind, DATA.replace({"f": {"b": "A"}}))


@both
def test_times_count_in_days(kind):
    days = (DATA["date"] - pd.Timestamp(0)).dt.days
    data = DATA.assign(wait=pd.to_timedelta(DATA["k"], "D"), day=DATA["date"].dt.to_period("D"))
    built = design("0 + log(wait) + day + I(date - 5)", kind, data)
    assert_allclose(built.X, np.c_[np.log(DATA["k"]), days, days - 5])
    assert_allclose(design("(0 + date | f)").random[0].encoder.encode(built.sample)[:, 0], days)


@both
def test_index_levels_are_variables(kind):
    indexed = DATA[["y", "x", "z", "f"]].set_index(["z", "f"])
    assert_allclose(design("f + log(z)", kind, indexed).X, design("f + log(z)", kind).X)
    assert design(". + (1 | f)", data=indexed).names == ["Intercept", "x"]


@both
def test_refusals(kind):
    for term, message in [
        ("note", "'note' has 16 different labels"),
        ("x:offset(z)", "term of its own"),
        ("relevel(f, ref=4)", "position from 1 to 3"),
        ("I(f > 'a')", "without an order"),
        ("I(date > '01/02/2024')", "in the form"),
    ]:
        with pytest.raises(hd.InputError, match=message):
            design(term, kind)
    with pytest.raises(hd.InputError, match="takes no offset"):
        formula_design(kind("y ~ x + offset(z)"), DATA, {})
    with pytest.raises(hd.InputError, match="'s' is True"):
        formula_design(
            kind("s ~ x"), DATA.assign(s=DATA["m"].isna(), x=DATA["m"]), {}, response="binary"
        )


def test_an_outcome_array_is_called_by_its_name():
    with pytest.raises(hd.InputError, match="'ill' is True"):
        array_design(DATA["m"].isna().rename("ill"), DATA[["m"]], response="binary")


def test_a_constant_may_be_named_like_a_function():
    assert_allclose(design("I(x / sd)", sd=2).X[:, 1], DATA["x"] / 2)


@both
def test_a_pickle_holds_no_unused_column(kind):
    built = design("scale(x) + f + offset(z)", kind, DATA.assign(email="someone@example.org"))
    assert b"example.org" not in pickle.dumps(built)
