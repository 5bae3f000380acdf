"""Folds, curves and their plot."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hdstat as hd
from hdstat.core.formula.design import formula_design
from hdstat.core.tuning import Curve, Tuning, choose_folds


def patients(seed=0):
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(30), rng.integers(1, 5, 30))
    return pd.DataFrame({"id": patient, "y": patient < 10, "x": rng.normal(size=len(patient))})


def folds_of(data, **options):
    design = formula_design("y ~ x", data, {}, response="binary")
    return choose_folds(design, 5, 0, strata=design.y, **options)


@given(st.integers(0, 100))
def test_groups_stay_together_and_classes_are_spread(seed):
    data = patients(seed)
    data["fold"] = folds_of(data, groups=data["id"])
    assert (data.groupby("id")["fold"].nunique() == 1).all()
    assert data.groupby(["y", "fold"])["id"].nunique().tolist() == [4] * 5 + [2] * 5


def test_folds_depend_on_neither_row_order_nor_labels():
    data = patients()
    shuffled = data.sample(frac=1, random_state=0)
    found = folds_of(shuffled, groups=(-data["id"]).astype(str))
    assert_array_equal(found, folds_of(data, groups=data["id"])[shuffled.index])


def test_a_pandas_vector_serves_rows_without_labels():
    data = patients().sample(frac=1, random_state=0)
    found = folds_of(pl.from_pandas(data), folds=data["id"] % 3)
    assert_array_equal(found, data["id"] % 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda d: {"groups": "id"}, r"groups=data\['id'\]"),
        (lambda d: {"groups": d["id"] * 0}, "different groups"),
        (lambda d: {"groups": d["id"].mask(d.index == 3)}, "every row"),
        (lambda d: {"folds": d["id"] * 0}, "two labels"),
        (lambda d: {"folds": d.index % 3, "groups": d["id"]}, "different folds"),
    ],
)
def test_unusable_folds_are_refused(options, message):
    with pytest.raises(hd.InputError, match=message):
        folds_of(patients(), **options(patients()))


def test_curve_and_the_one_standard_error_rule():
    losses = np.array([[9, 3.5, 1, 2], [9, 2.5, 3, 4], [9, 1.5, 2, 3]])
    curve = Curve.from_folds([losses[0], losses[1], np.append(losses[2], 0)], np.full(3, 7))
    assert_allclose(curve.score, losses.mean(axis=0))
    assert_allclose(curve.se, losses.std(axis=0, ddof=1) / np.sqrt(3))
    assert (curve.best(), curve.best("1se")) == (2, 1)


def test_table_and_surface_of_a_grid():
    axes = {"a": [1, 2], "b": [0.1, 0.2, 0.3], "c": [5, 6]}
    tuning = Tuning(axes, Curve(np.arange(12.0)), 9, "Error")
    assert tuning.point == {"a": 2, "b": 0.2, "c": 6}
    assert tuning.table().loc[9].tolist() == [2, 0.2, 6, 9]
    assert_array_equal(tuning.plot().images[0].get_array(), [[0, 1], [6, 7]])
