"""Summaries, hypotheses, progress and resampling."""

import io
import sys

import numba
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import hdstat as hd
from hdstat.core import jit, progress
from hdstat.core.resampling import run_tasks
from hdstat.core.summary import Summary, SummaryTable, format_value
from hdstat.core.tuning import assign_folds, content_order
from tests.specimen import base_frame


def test_independent_errors_give_ordinary_least_squares():
    data = base_frame()
    ours = hd.MixedModel.from_formula("y ~ x * f + z", data).fit()
    theirs = smf.ols("y ~ x * f + z", data).fit()
    for name in ("params", "bse", "tvalues", "pvalues", "resid", "fittedvalues"):
        pd.testing.assert_series_equal(getattr(ours, name), getattr(theirs, name))
    pd.testing.assert_frame_equal(ours.conf_int(0.1), theirs.conf_int(0.1))
    pd.testing.assert_frame_equal(ours.cov_params(), theirs.cov_params())
    hypothesis = "x = 1.4, f[T.top] - 2 * x:f[T.mid] = 1"
    for name in ("effect", "sd", "tvalue", "pvalue"):
        assert_allclose(
            getattr(ours.t_test(hypothesis), name), getattr(theirs.t_test(hypothesis), name)
        )
    for name in ("fvalue", "pvalue", "df_num", "df_denom"):
        assert_allclose(
            getattr(ours.f_test(hypothesis), name), getattr(theirs.f_test(hypothesis), name)
        )
    assert ours.f_test("x = 1, z = 0, x + z = 1").df_num == 2
    assert ours.t_test(pd.Series({"z": 1, "x": -1})).effect == ours.t_test("z = x").effect
    with pytest.raises(hd.InputError, match="cannot be read"):
        ours.t_test("")
    with pytest.raises(hd.InputError, match="contradict"):
        ours.f_test("x = 1, x = 2")
    with pytest.raises(hd.InputError, match="names in params"):
        ours.t_test("w = 0")


def test_summary_stays_short_and_narrow():
    frame = pd.DataFrame(
        -1.234e-100, [f"{'long' * 30} {i}" for i in range(50_000)], [*"abcdefghijk"]
    )
    summary = Summary(
        "Title", {"Formula": "x + " * 9000}, [SummaryTable("T", frame)], ["note " * 50]
    )
    lines = str(summary).splitlines()
    assert max(map(len, lines)) <= 80 and len(lines) < 400  # three lines a row, in three parts
    for text in (str(summary), summary.as_html(), summary.as_latex()):
        assert "49,960 more rows" in text and text.count("-1.23e-100") == 40 * 11


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1234.567, "1235"),
        (0.012345, "0.01235"),
        (1.2345e-9, "1.23e-09"),
        (-0.0, "0"),
        (np.nan, ""),
        (12000, "12,000"),
    ],
)
def test_numbers_keep_their_digits_in_any_units(value, text):
    assert format_value(value) == text


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    assert list(progress.progress(range(3), "Quick", 3)) == [0, 1, 2]
    monkeypatch.setattr(progress, "DELAY", -1)
    assert list(progress.progress(range(3), "Slow", 3)) == [0, 1, 2]
    assert "Quick" not in stream.getvalue() and ("Slow" in stream.getvalue()) == terminal


def test_first_compilation_is_announced_on_a_terminal(monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stream)

    def double(x):
        return 2 * x

    assert numba.njit(double)(1) == 2 and not stream.getvalue()  # not one of ours
    double.__module__ = jit.__name__
    compiled = numba.njit(double)
    assert compiled(1) == 2 and compiled(2) == 4 and stream.getvalue().count("Compiling") == 1


def test_folds_follow_content_and_balance_strata():
    rng = np.random.default_rng(0)
    X, y, shuffle = rng.standard_normal((50, 4)), np.arange(50) % 5 == 0, rng.permutation(50)
    folds = assign_folds(content_order(y, X), 5, 0, y)
    other = assign_folds(
        content_order(y[shuffle], X[shuffle, ::-1] * [1, -9, 1e4, 2] + 7), 5, 0, y[shuffle]
    )
    assert_array_equal(other, folds[shuffle])
    assert np.bincount(folds).tolist() == [10] * 5 and np.bincount(folds[y]).tolist() == [2] * 5


def test_tasks_keep_their_order():
    assert run_tasks(abs, [-3, 2, -1], n_jobs=2) == [3, 2, 1]
    with pytest.raises(hd.InputError, match="n_jobs"):
        run_tasks(abs, [1], n_jobs=0)
