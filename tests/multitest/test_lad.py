import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hdstat.solvers import lad
from tests.multitest import dense


def excess(X, y):
    ours, best = lad.least_absolute_deviations(X, y), dense.lad(X, y)
    return np.abs(y - X @ ours).sum() - np.abs(y - X @ best).sum()


@given(st.integers(0, 10**6), st.integers(20, 300), st.integers(1, 8), st.booleans())
def test_matches_a_linear_program(seed, n, k, tied):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(0, 2, (n, k)), rng.standard_t(2, n)
    if tied:
        X, y = np.tile(X.round(), (2, 1)), np.tile(y.round(), 2)
    assert abs(excess(X, y)) < 1e-8


def test_rare_column_outside_the_first_working_set():
    rng = np.random.default_rng(0)
    X, y = np.c_[np.ones(900), np.arange(900) < 2], rng.standard_normal(900)
    y[:2] = 50, -50
    assert abs(excess(X, y)) < 1e-8


@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
def test_exact_fit_with_outliers(unit):
    X = np.random.default_rng(0).standard_normal((200, 3))
    y = X @ [1, 2, 3] + 40 * (np.arange(200) < 20)
    np.testing.assert_allclose(lad.least_absolute_deviations(X, y * unit) / unit, [1, 2, 3])


def test_falls_back_when_pivots_fail(monkeypatch):
    monkeypatch.setattr(lad, "_optimal_vertex", lambda *arguments: None)
    rng = np.random.default_rng(0)
    assert abs(excess(rng.standard_normal((80, 3)), rng.standard_normal(80))) < 1e-8
