"""The one rule for labels, and the guards on text."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hdstat as hd
from hdstat.core.data.labels import match_labels
from hdstat.core.data.numbers import as_written
from hdstat.core.data.table import Table
from hdstat.core.formula.design import array_design, formula_design


def groups(*labels, dtype=object):
    return Table(pd.DataFrame({"g": pd.Series(labels, dtype=object).astype(dtype)})).factor("g")


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    "pair", [("Site 1", "Site\xa0 1"), ("Jos\xe9", "Jose\u0301"), (7, "7"), ("a", "\ufeffa ")]
)
def test_labels_that_look_the_same_are_one(pair, dtype):
    for labels in (pair, pair[::-1]):
        factor = groups(*labels, dtype=dtype)
        assert factor.codes.tolist() == [0, 0] and factor.levels == [str(pair[0])]


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    "pair", [("P001", "p001"), (7, "007"), ("7.0", "7"), ("1.1", "1.10"), ("Ａ", "A")]
)
def test_two_spellings_of_a_group_are_refused(pair, dtype):
    with pytest.raises(hd.InputError, match=r"'g' holds both.*factorize"):
        groups(*pair, dtype=dtype)


def test_distinct_labels_stay_distinct():
    labels = ["1", "10", "100", "0.1", "1.01", "-1", "1e1", "01a", "1a", "a b", "ab", "0"]
    assert len(groups(*labels).levels) == len(labels)


def test_an_unused_category_is_no_second_spelling():
    assert groups("a", "b", dtype=pd.CategoricalDtype(["A", "a", "b"])).levels == ["a", "b"]


def test_genotypes_can_be_declared():
    data = {"y": [1, 2, 3], "snp": ["AA", "Aa", "aa"]}
    with pytest.raises(hd.InputError, match=r"C\(snp\)"):
        formula_design("y ~ snp", data, {})
    design = formula_design("y ~ 0 + C(snp)", data, {})
    assert_array_equal(design.encode(data).X, np.eye(3))
    with pytest.raises(hd.InputError, match="'aA'"):
        design.encode({"snp": ["aA"]})


def test_new_labels_match_any_spelling():
    day = datetime.date(2024, 5, 1)
    known = ["00308", "Male", day, True]
    new = [308.0, "MALE", pd.Timestamp(day), "2024-05-01", "TRUE", 309]
    assert match_labels(new, known).tolist() == [0, 1, 2, 2, 3, -1]


@pytest.mark.parametrize(
    ("fitted", "asked"),
    [
        (lambda ids: ids.astype(str).str.zfill(5), lambda ids: ids),
        (lambda ids: "P" + ids.astype(str), lambda ids: "p" + ids.astype(str)),
        (lambda ids: pd.to_datetime(ids, unit="D").dt.date, lambda i: pd.to_datetime(i, unit="D")),
    ],
)
def test_a_known_group_keeps_its_effect_in_any_spelling(fitted, asked):
    data = hd.datasets.load("sleepstudy").astype({"Subject": int})
    ids = data["Subject"]
    model = hd.MixedModel.from_formula("Reaction ~ (1 | Subject)", data.assign(Subject=fitted(ids)))
    result = model.fit()
    assert_allclose(result.predict(data.assign(Subject=asked(ids))), result.fittedvalues)


def test_hashed_ids_beside_a_null():
    ids = [2**63, 2**63 + 1, None]
    tables = (
        pl.DataFrame({"g": pl.Series(ids, dtype=pl.UInt64)}),
        pa.table({"g": pa.array(ids, "uint64")}),
    )
    for table in tables:
        assert Table(table).factor("g").codes.tolist() == [0, 1, -1]


def test_an_arrow_dictionary_keeps_its_order():
    frame = pd.DataFrame({"y": [1, 2], "arm": pd.Categorical([*"pd"], [*"pd"], ordered=True)})
    table = pa.Table.from_pandas(frame)
    for data in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert formula_design("y ~ arm", data, {}).names == ["Intercept", "arm[T.d]"]


@pytest.mark.parametrize(
    ("values", "positive"),
    [
        (["Yes", "no"], "Yes"),
        (pd.Categorical(["Yes", "no"]), "Yes"),
        (pd.Categorical(["Yes", "no"], ["Yes", "no"], ordered=True), "no"),
        (pd.Categorical(["well", "ill"], ["well", "ill"]), "ill"),
    ],
)
def test_the_positive_class(values, positive):
    design = formula_design("y ~ 1", {"y": values}, {}, response="binary")
    assert design.classes[1] == positive
    assert_array_equal(design.y, np.asarray(values) == positive)


def text_design(labels):
    return formula_design("y ~ f", {"y": np.arange(3 * len(labels)), "f": labels * 3}, {})


@pytest.mark.parametrize(
    "labels",
    [
        ["<25", "25-29", "30-35", ">35"],
        ["0", "1", "2", "3 or more", "unknown"],
        ["<0.5", "0.5-1.5", ">1.5"],
        ["10 mg", "20 mg", "40 mg"],
        ["1-2", "3-5", "6-10"],
        ["2014-15", "2015-16"],
        [f"P{i}" for i in range(40)],
    ],
)
def test_text_that_is_a_factor(labels):
    assert len(text_design(labels).names) == len(labels)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["<5", "7", "31", "18"], "numbers"),
        (["<0.5", "0.7", "1.1"], "numbers"),
        (["1", "2", "3", "n/a"], "numbers"),
        (["31.01.2024", "29.02.2024"], "dates"),
        (["1/31/24", "2/29/24"], "dates"),
        (["Jan 5, 2024", "5 February 2024"], "dates"),
        (["2024-01", "2024-02"], "dates"),
        (["2024-01-05T10:00:00Z", "2024-01-06 11:30"], "dates"),
        ([f"{i},5 °C" for i in range(20)], "measurements"),
    ],
)
def test_text_that_is_not(labels, cause):
    with pytest.raises(hd.InputError, match=rf"'f' holds {cause} as text.*C\(f\)"):
        text_design(labels)


@given(st.integers(-999_999, 999_999), st.integers(0, 12))
def test_single_precision_reads_as_it_was_written(digits, decimals):
    written = float(f"{digits}e-{decimals}")
    assert as_written(np.array([written], dtype=np.float32))[0] == written


def test_dates_and_numbers_do_not_pass_for_each_other():
    dates = pd.DataFrame({"t": pd.date_range("1970-01-03", periods=3)})
    numbers = pd.DataFrame({"t": [2.0, 3, 4]})
    assert_array_equal(array_design([1, 2, 3], dates).X, numbers)
    for fitted, new in [(dates, numbers), (numbers, dates)]:
        with pytest.raises(hd.InputError, match=r"'t' holds .* fitted to"):
            formula_design("y ~ t", fitted.assign(y=1), {}).encode(new)


@pytest.mark.parametrize("step", ["D", "7h"])
def test_new_times_count_as_the_fitted_ones_in_any_zone(step):
    times = pd.Series(pd.date_range("2024-03-29", periods=12, freq=step, tz="Europe/Paris"))
    design = formula_design("y ~ 0 + t", {"y": np.arange(12), "t": times}, {})
    assert_allclose(np.diff(design.X[:, 0]), 1 if step == "D" else 7 / 24)
    for new in (times.dt.tz_convert("Asia/Tokyo"), times.dt.tz_localize(None)):
        assert_array_equal(design.encode({"t": new[-1:]}).X, design.X[-1:])
