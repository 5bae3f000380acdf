"""Every row of the input table in docs/input.md, against every model."""

import importlib
import io
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from statsmodels.iolib.summary2 import summary_col

import hdstat as hd
from hdstat.core.results import WaldResults

FORMULA = "y ~ x + z + f"
SPECIMENS = {
    specimen.name: specimen
    for path in sorted(Path(__file__).parent.glob("*/specimens.py"))
    for specimen in importlib.import_module(f"tests.{path.parent.name}.specimens").SPECIMENS
}


def pytest_generate_tests(metafunc):
    test = metafunc.function.__name__
    chosen = {
        name: specimen
        for name, specimen in SPECIMENS.items()
        if test not in (specimen.lacks or {}) and (specimen.binary or "classes" not in test)
    }
    metafunc.parametrize("model", chosen.values(), ids=list(chosen))


@cache
def clean(name):
    return SPECIMENS[name].fit(FORMULA, SPECIMENS[name].data())


def assert_same(model, result, frame=None, reference=None):
    frame = model.data() if frame is None else frame
    actual = np.asarray(model.answer(result, frame), dtype=float)
    expected = np.asarray(model.answer(reference or clean(model.name), model.data()), dtype=float)
    assert np.isfinite(expected).all() and np.ptp(expected) > 0
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5 * np.ptp(expected))


CONVERSIONS = {
    "polars": pl.from_pandas,
    "LazyFrame": lambda d: pl.from_pandas(d).lazy(),
    "Arrow table": pa.Table.from_pandas,
    "Arrow dictionary": lambda d: pa.Table.from_pandas(d.astype({"f": "category"})).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "columns in the index": lambda d: d.set_index([name for name in ("f", "g", "t") if name in d]),
    "no-break spaces": lambda d: d.assign(f=d["f"].mask(d.index % 3 == 0, "\xa0" + d["f"])),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "categorical": lambda d: d.astype({"f": pd.CategoricalDtype(["low", "mid", "none", "top"])}),
    "float32 and int8": lambda d: d.astype({"z": "float32"}).astype({"z": "int8"}),
    "text index": lambda d: d.set_axis([f"row {i}" for i in range(len(d))]),
    "duplicate index": lambda d: d.set_axis(np.arange(len(d)) % 7),
    "stray spaces": lambda d: d.assign(f=d["f"].mask(np.arange(len(d)) % 3 == 0, d["f"] + " ")),
    "unused mess": lambda d: d.assign(note=None, ratio=np.inf),
}


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_containers_and_dtypes(model, kind):
    frame = CONVERSIONS[kind](model.data())
    assert_same(model, model.fit(FORMULA, frame), frame)


def test_boolean_predictor(model):
    frame = model.data().assign(b=lambda d: d["z"] > 12)
    numbers = frame.astype({"b": float})
    actual = model.answer(model.fit("y ~ x + b", frame), frame)
    assert_allclose(actual, model.answer(model.fit("y ~ x + b", numbers), numbers), rtol=1e-5)


def test_row_order(model):
    assert_same(model, model.fit(FORMULA, model.data().sample(frac=1, random_state=0)))


def test_units(model):
    frame = model.data().assign(x=lambda d: d["x"] * 1e-6, z=lambda d: d["z"] * 1e5 + 3e7)
    assert_same(model, model.fit(FORMULA, frame), frame)


def test_callers_data_is_untouched_and_not_shared(model):
    frame = model.data()
    result = model.fit(FORMULA, frame)
    pd.testing.assert_frame_equal(frame, model.data())
    frame.loc[:, ["x", "z"]] = 0.0
    assert_same(model, result)


@pytest.mark.parametrize("kind", ["text index", "duplicate index", "nullable", "polars"])
def test_missing_values(model, kind):
    frame, columns = model.data(), ["x", "z", "f", *model.own]
    rows = 5 + 9 * np.arange(len(columns))
    complete = frame.drop(index=rows)
    for row, column in zip(rows, columns, strict=True):
        frame[column] = frame[column].mask(frame.index == row)
    formula = "y ~ scale(x) + z + f"
    result = model.fit(formula, CONVERSIONS[kind](frame))
    assert result.n_dropped == len(rows)
    assert result.summary().facts["Rows dropped (missing)"] == len(rows)
    assert_same(model, result, reference=model.fit(formula, complete))


@pytest.mark.parametrize("form", ["{}", "`{}`", 'Q("{}")'])
def test_unusual_names(model, form):
    names = {"x": "Sepal.Length", "z": "âge en années", "f": "class"}
    frame = model.data().rename(columns=names)
    formula = "y ~ " + " + ".join(form.format(name) for name in names.values())
    assert_same(model, model.fit(formula, frame), frame)


def test_r_habits(model):
    frame = model.data().assign(square=lambda d: d["z"] ** 2, logged=lambda d: np.log(d["z"]))
    written = model.fit("y ~ x + I(z^2) + log(z) + factor(f)", frame)
    computed = model.fit("y ~ x + square + logged + f", frame)
    assert_allclose(model.answer(written, frame), model.answer(computed, frame), rtol=1e-5)


def test_formulaic_formula(model):
    frame = model.data()
    result = model.fit(formulaic.Formula(FORMULA), frame)
    assert_same(model, pickle.loads(pickle.dumps(result)), reference=result)
    with pytest.raises(hd.InputError, match=r"'x'.*text"):
        model.fit(formulaic.Formula(FORMULA), frame.astype({"x": str}))


@pytest.mark.parametrize(
    ("spoil", "example"),
    [
        (lambda x: x.map("{:.2f}".format).str.replace(".", ","), r"'-?\d+,\d+'"),
        (lambda x: x.astype(str) + " ", r"'-?[\d.]+ '"),
        (lambda x: x.astype(str).mask(x.index == 9, "n/a"), "'n/a'"),
    ],
)
def test_numbers_as_text(model, spoil, example):
    with pytest.raises(hd.InputError, match=f"'x'.*{example}"):
        model.fit(FORMULA, model.data().assign(x=lambda d: spoil(d["x"])))


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("spellings", [("low", "Low"), ("M", "m"), ("7", "007"), ("no", "no.")])
def test_two_spellings_of_a_level(model, spellings, dtype):
    frame = model.data()
    spelt = frame["f"].mask(frame["f"] == "low", np.take(spellings, frame.index % 2))
    with pytest.raises(hd.InputError, match=r"'f' holds (both|numbers as text)"):
        model.fit(FORMULA, frame.assign(f=spelt.astype(dtype)))


def test_new_data_in_another_spelling(model):
    assert_same(model, clean(model.name), model.data().assign(f=lambda d: d["f"].str.upper()))


def test_bands_are_a_factor(model):
    frame = model.data().assign(f=lambda d: d["f"].map({"low": "1", "mid": "2", "top": "3+"}))
    assert_same(model, model.fit(FORMULA, frame), frame)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda d: "r" + d.index.astype(str), "names the rows"),
        (lambda d: as_dates(d["z"]).astype(str), "dates as text"),
        (lambda d: (d.index % 40).astype(str) + " kg", "measurements as text"),
    ],
)
def test_text_that_is_no_factor(model, text, cause):
    with pytest.raises(hd.InputError, match=f"'note'.*{cause}"):
        model.fit("y ~ x + note", model.data().assign(note=text))


def as_dates(days):
    return pd.Timestamp("2024-03-15") + pd.to_timedelta(days, "D")


DATED = {
    "datetimes": lambda d: d.assign(z=as_dates(d["z"])),
    "dates": lambda d: d.assign(z=as_dates(d["z"]).dt.date),
    "Periods": lambda d: d.assign(z=as_dates(d["z"]).dt.to_period("D")),
    "durations": lambda d: d.assign(z=pd.to_timedelta(d["z"], "D")),
    "zoned, in polars": lambda d: pl.from_pandas(
        d.assign(z=as_dates(d["z"]).dt.tz_localize("Europe/Berlin"))
    ),
}


@pytest.mark.parametrize("kind", DATED)
def test_dates_count_in_days(model, kind):
    frame = DATED[kind](model.data())
    assert_same(model, model.fit(FORMULA, frame), frame)


def assert_term_equals_column(model, term, frame, column):
    written = model.fit(f"y ~ x + {term}", frame)
    computed = model.fit("y ~ x + v", frame.assign(v=column))
    assert written.nobs == computed.nobs
    expected = np.asarray(model.answer(computed, frame.assign(v=column)), dtype=float)
    assert_allclose(np.asarray(model.answer(written, frame), dtype=float), expected, rtol=1e-5)


def test_logical_operators(model):
    d = model.data()
    wanted = ((d["z"] > 9) & (d["x"] < 1)) | ~d["f"].isin(["low", "mid"])
    assert_term_equals_column(model, "I(z > 9 & x < 1 | !f %in% c('low', 'mid'))", d, wanted)


def test_term_that_fills_its_gaps(model):
    d = model.data().assign(z=lambda d: d["z"].mask(d.index % 4 == 0))
    assert_term_equals_column(model, "ifelse(is.na(z), 0, z)", d, d["z"].fillna(0))


def test_float32_on_a_threshold(model):
    d = model.data().assign(z=lambda d: (d["z"] % 10 / 10).astype("float32"))
    assert_term_equals_column(model, "I(z <= 0.3)", d, d["z"] <= 0.3)


def test_most_rows_incomplete(model):
    frame = model.data().assign(x=lambda d: d["x"].where(d.index % 3 == 0))
    with pytest.raises(hd.InputError, match=r"over half.*'x'.*dropna"):
        model.fit(FORMULA, frame)


def test_classes_lost_with_incomplete_rows(model):
    frame = model.data()
    rarer = frame["y"].value_counts().idxmin()
    with pytest.raises(hd.InputError, match=r"class would be lost.*'x'"):
        model.fit(FORMULA, frame.assign(x=frame["x"].mask(frame["y"] == rarer)))


def test_pickle_holds_no_unused_column(model):
    frame = model.data().assign(email=lambda d: "user" + d.index.astype(str) + "@shop.example")
    assert b"shop.example" not in pickle.dumps(model.fit(FORMULA, frame))


def test_threads_share_a_result(model):
    result = model.fit(FORMULA, model.data())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: assert_same(model, result), range(4)))


@pytest.mark.parametrize("labels", [(False, True), ("no", "yes"), ("no", "Yes")])
def test_two_classes(model, labels):
    frame = model.data().assign(y=lambda d: d["y"].map(dict(enumerate(labels))))
    result = model.fit(FORMULA, frame)
    assert result.summary().facts["Positive class"] == str(labels[1])
    assert_same(model, result)


def test_too_few_classes(model):
    with pytest.raises(hd.InputError, match=r"'y'"):
        model.fit(FORMULA, model.data().assign(y=lambda d: d["y"] * 0))


def test_infinite_value(model):
    with pytest.raises(hd.InputError, match=r"'x'.*infinite"):
        model.fit(FORMULA, model.data().assign(x=lambda d: d["x"].mask(d.index == 3, np.inf)))


def test_no_rows_left(model):
    with pytest.raises(hd.InputError, match=r"No rows.*'x'"):
        model.fit(FORMULA, model.data().assign(x=np.nan))


def test_misspelt_column(model):
    with pytest.raises(hd.InputError, match=r"'wieght'.*Did you mean 'weight'"):
        model.fit("y ~ x + wieght", model.data().rename(columns={"z": "weight"}))


def test_collinear_columns(model):
    frame = model.data().assign(twice=lambda d: 2 * d["x"] - d["z"])
    result = model.fit(FORMULA + " + twice", frame)
    assert "'twice'" in str(result.summary()).rsplit("=" * 80, 1)[1]
    assert_same(model, result, frame)


def test_new_data_with_an_unseen_level(model):
    with pytest.raises(hd.InputError, match=r"'f'.*'other'"):
        model.answer(clean(model.name), model.data().assign(f="other"))


def test_new_data_with_a_missing_value(model):
    result, frame = clean(model.name), model.data()
    whole = np.asarray(model.answer(result, frame), dtype=float)
    holed = frame.assign(x=frame["x"].mask(frame.index == 2)).iloc[:4]
    part = np.asarray(model.answer(result, holed), dtype=float)
    assert np.isnan(part[2]).all()
    assert_allclose(part[[0, 1, 3]], whole[[0, 1, 3]])


def test_summary_and_pickle(model):
    result = clean(model.name)
    summary = result.summary()
    assert max(map(len, str(summary).splitlines())) <= 80
    assert summary.facts["Converged"] == "yes" and str(summary).isascii()
    copy = pickle.loads(pickle.dumps(result))
    assert str(copy.summary()) == str(summary)
    assert_same(model, copy)


def test_users_text_stays_text(model):
    name = r"<b>$\oops{$_&%"
    result = model.fit(f"y ~ `{name}` + z", model.data().rename(columns={"x": name}))
    assert "<b>" not in result.summary().as_html() and "&lt;b&gt;" in result.summary().as_html()
    assert r"\oops" not in result.summary().as_latex()
    result.plot_diagnostics().canvas.draw()


def test_tables_for_other_tools(model):
    result = clean(model.name)
    tidy, glance = result.tidy(), result.glance()
    assert {"term", "estimate"} <= set(tidy) and tidy.index.equals(pd.RangeIndex(len(tidy)))
    assert len(glance) == 1 and glance.loc[0, "nobs"] == result.nobs
    assert result._repr_html_().count("<table>") > 1
    if isinstance(result, WaldResults):
        assert f"{result.params.iloc[-1]:.4f}" in summary_col([result]).as_text()


def with_blank_rows(text, blank):
    return "\n".join(line + blank * (i % 40 == 7) for i, line in enumerate(text.splitlines()))


SAVED = {
    "semicolons": lambda d: d.to_csv(index=False, sep=";", decimal=","),
    "decimal commas": lambda d: d.to_csv(index=False, decimal=","),
    "title rows": lambda d: "Study 7" + "," * (d.shape[1] - 1) + "\n\n" + d.to_csv(index=False),
    "bare title": lambda d: "Study 7\n" + d.to_csv(index=False),
    "empty rows": lambda d: with_blank_rows(d.to_csv(index=False), "\n" + "," * (d.shape[1] - 1)),
    "spaces in cells": lambda d: (
        ",".join(d) + "\n" + d.to_csv(index=False, header=False).replace(",", " , ")
    ),
    "spaces in names": lambda d: d.to_csv(index=False).replace(",", ", "),
    "repeated header": lambda d: with_blank_rows(d.to_csv(index=False), "\n" + ",".join(d)),
}


@pytest.mark.parametrize("kind", SAVED)
def test_files_as_people_save_them(model, kind):
    frame = pd.read_csv(io.StringIO(SAVED[kind](model.data())))
    try:
        result = model.fit(FORMULA, frame)
    except hd.InputError as error:
        assert kind != "empty rows" and re.search("as text|no column|but it holds", str(error))
    else:
        assert_same(model, result)


def test_letter_case_in_two_classes(model):
    labels = np.array(["no", "yes", "No", "YES"])
    frame = model.data()
    frame["y"] = (frame["y"] + 2 * (frame.index % 4 == 0)).map(dict(enumerate(labels)))
    with pytest.raises(hd.InputError, match="spelling"):
        model.fit(FORMULA, frame)
