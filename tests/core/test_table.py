"""Reading columns and arrays."""

import io
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hdstat as hd
from hdstat.core.data.table import Table
from hdstat.core.formula.design import array_design, formula_design
from hdstat.core.linalg import independent_columns, triangle

X = pd.DataFrame({"a": [1.0, 2, 3, 4], "b": [0.0, 1, 0, 2]}, index=[*"wxyz"])
Y = pd.Series([10.0, 20, 30, 40], X.index, name="out")


def test_labelled_objects_are_aligned():
    design = array_design(Y[::-1], X, columns={"w": Y.sample(frac=1, random_state=0)})
    assert_array_equal(design.y, Y)
    assert_array_equal(design.sample.columns["w"], Y)
    assert (design.response, design.names) == ("out", ["a", "b"])
    # With a bare matrix, the labelled vectors still have to agree with each other.
    assert_array_equal(array_design(Y, X.to_numpy(), columns={"w": Y[::-1]}).sample.columns["w"], Y)


@pytest.mark.parametrize("y", [Y.reset_index(drop=True), Y[:3], Y.set_axis([*"wwyz"]), np.ones(5)])
def test_rows_that_cannot_be_matched_are_refused(y):
    with pytest.raises(hd.InputError, match="endog"):
        array_design(y, X)


def test_sound_data_are_not_taken_for_a_files_leftovers():
    counts = pd.DataFrame({"y": [0, 1, 0, 2, 1, 0, 3, 0, 1, 0, 0, 8]})  # the last is the sum
    assert len(formula_design("y ~ 1", counts, {}).y) == 12
    for name in ("dose; mg", ""):
        assert array_design(Y, X[["a"]].set_axis([name], axis=1)).names == [name]
    named = X.assign(**{"Unnamed: 0": [0.5, 2, 1, 1], "y": Y})
    assert "Unnamed: 0" in formula_design("y ~ . + `Unnamed: 0`", named, {}).names


def test_polars_dates():
    dates = pl.DataFrame({"t": [date(2024, 1, 1), None, date(2024, 3, 1)]})
    days = Table(dates).column("t")
    assert np.isnat(days[1]) and (days[2] - days[0]) / np.timedelta64(1, "D") == 60


@pytest.mark.parametrize("shift", [0, 1e6])
def test_triangle_of_tall_matrices_however_conditioned(shift):
    tall = np.random.default_rng(0).standard_normal((20_000, 3)) + shift
    assert_allclose(np.abs(triangle(tall)), np.abs(np.linalg.qr(tall, "r")), rtol=1e-7)


def test_new_arrays_match_by_name_or_else_by_position():
    design = array_design(Y, X)
    assert_array_equal(design.encode(X[["b", "a"]]).X, X)
    assert_array_equal(design.encode([5, 6]).X, [[5, 6]])
    with pytest.raises(hd.InputError, match="2 columns"):
        design.encode(np.ones((2, 3)))


@pytest.mark.parametrize("convert", [lambda d: d, pl.from_pandas, lambda d: d.convert_dtypes()])
def test_many_columns_with_gaps(convert):
    values = np.random.default_rng(0).standard_normal((6, 50))
    values[2, 40] = np.nan
    design = formula_design(
        "y ~ 0 + .", convert(pd.DataFrame(values).add_prefix("v").assign(y=1.0)), {}
    )
    assert_array_equal(design.X, np.delete(values, 2, axis=0))
    assert list(design.index) == [0, 1, 3, 4, 5]


def test_long_integer_labels_stay_distinct():
    ids = [2**60, 2**60 + 1, None]
    for frame in (pd.DataFrame({"g": pd.array(ids, dtype="Int64")}), pl.DataFrame({"g": ids})):
        assert Table(frame).factor("g").codes.tolist() == [0, 1, -1]


def test_decimals_and_blank_text():
    table = Table(pd.DataFrame({"d": [Decimal("1.5"), None, 2], "s": ["a ", " ", "a"]}))
    assert_allclose(table.column("d"), [1.5, np.nan, 2])
    assert table.column("s").codes.tolist() == [0, -1, 0]


def test_declared_order_gives_the_reference_level():
    order = ["low", "high"]
    frames = [
        pd.DataFrame({"y": [1, 2], "f": pd.Categorical(order, order)}),
        pl.DataFrame({"y": [1, 2], "f": pl.Series(order, dtype=pl.Enum(order))}),
    ]
    for frame in frames:
        assert formula_design("y ~ f", frame, {}).names == ["Intercept", "f[T.high]"]


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ([0, 1, 1], [0, 1]),
        ([False, True, True], [False, True]),
        (["no", "yes ", "yes"], ["no", "yes"]),
    ],
)
def test_two_class_outcomes(values, classes):
    design = formula_design("y ~ 1", {"y": values}, {}, response="binary")
    assert (design.y.tolist(), design.classes) == ([0, 1, 1], classes)


@pytest.mark.parametrize(
    ("values", "message"),
    [([1, 1, 1], "one class"), ([0, 1, 2], "two classes"), (["no", "yes", "Yes"], "spelling")],
)
def test_other_outcomes_are_refused(values, message):
    with pytest.raises(hd.InputError, match=message):
        formula_design("y ~ 1", {"y": values}, {}, response="binary")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.read_csv(io.StringIO("y;x\n1;2\n")), "sep="),
        (pd.read_csv(io.StringIO("Study,,\ny,x,z\n1,2,3\n")), "skiprows="),
        (pd.DataFrame([[1, 2, 3]], columns=["y", "x", "x"]), "several columns named 'x'"),
        (pd.DataFrame({"x": [1, 2], "y": pd.to_datetime(["2020", "2021"])}), "dates"),
        (pd.DataFrame({"y": [1, 2], "x": ["a", "a"]}), "only one level"),
        (pd.DataFrame({"y": [], "x": []}), "no rows"),
        ("data.csv", "must be a pandas, polars or Arrow"),
    ],
)
def test_refusals_name_the_cause(data, message):
    with pytest.raises(hd.InputError, match=message):
        formula_design("y ~ x", data, {})


def test_aliasing_keeps_the_first_independent_columns():
    a, b, c = np.random.default_rng(0).standard_normal((3, 20_000))
    matrix = np.column_stack([a, 1e9 * a, 0 * a, 1e-9 * b, a - b, c])
    r = triangle(matrix)
    assert independent_columns(r).tolist() == [True, False, False, True, False, True]
    assert_allclose((r.T @ r).diagonal(), (matrix**2).sum(axis=0))


def test_one_label_as_number_and_as_text():
    assert Table(pd.DataFrame({"g": [308, "308", 309.0]})).factor("g").codes.tolist() == [0, 0, 1]


def test_dates_stay_whole_days_when_the_clocks_change():
    days = pd.date_range("2024-03-29", periods=5, tz="Europe/Paris")
    assert (np.diff(Table(pd.DataFrame({"t": days})).column("t")) == np.timedelta64(1, "D")).all()
