import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import hdstat as hd
from hdstat.covariance.constrained_l1 import clime_columns, least_l1_path


def by_highs(S, target, bound):
    """Return the solution, or None if there is none."""
    rows, limits = np.block([[S, -S], [-S, S]]), np.r_[target + bound, bound - target]
    x = linprog(np.ones(2 * len(S)), rows, limits).x
    return None if x is None else x[: len(S)] - x[len(S) :]


def assert_path_is_optimal(S, target):
    bounds = np.abs(target).max() * np.array([1.1, 0.77, 0.41, 0.23, 0.11, 0.03])
    expected = [b for t in bounds if (b := by_highs(S, target, t)) is not None]
    path = least_l1_path(S, target, bounds)
    assert_allclose(np.abs(path).sum(axis=1), np.abs(expected).sum(axis=1), rtol=1e-7)
    assert (np.abs(path @ S - target).max(axis=1) <= bounds[: len(path)] + 1e-9).all()


@given(st.integers(4, 50), st.integers(3, 35), st.booleans())
def test_path_against_highs(n, p, with_copy):
    rng = np.random.default_rng(100 * n + p)
    X, target = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)), rng.normal(size=p)
    if with_copy:
        X[:, 1], target[1] = -X[:, 0], -target[0]
    assert_path_is_optimal(np.corrcoef(X.T), target)


@pytest.mark.parametrize("target", [np.ones(12), np.eye(12)[3], np.arange(12.0) % 3 - 1])
def test_path_through_exact_ties(target):
    lags = np.abs(np.subtract.outer(np.arange(12), np.arange(12)))
    for S in (np.eye(12), 0.5 + 0.5 * np.eye(12), 0.5**lags, np.where(lags == 1, 0.5, lags == 0)):
        assert_path_is_optimal(S, target)


def test_long_paths_that_end_at_the_rank_stay_feasible():
    """Hundreds of pivots near a singular basis once let rounding grow without bound."""
    genes = hd.datasets.load("Golub").iloc[:, 1:].to_numpy()
    for start in range(0, 3000, 100):
        S, target = np.corrcoef(genes[:27, start : start + 200].T), genes[30, start : start + 200]
        bounds = np.abs(target).max() * np.geomspace(1, 0.1, 200)
        path = least_l1_path(S, target, bounds)
        assert (np.abs(path @ S - target).max(axis=1) <= bounds[: len(path)] + 1e-8).all()
        assert 1 < len(path) < len(bounds)
    assert by_highs(S, target, bounds[len(path)]) is None


def test_clime_against_highs():
    S = hd.datasets.simulate_classes("ar2", 60, 10, zeros=1).iloc[:, 1:].cov()
    columns = np.array([by_highs(S.to_numpy(), unit, 0.15) for unit in np.eye(10)])
    expected = np.where(np.abs(columns) < np.abs(columns.T), columns, columns.T)
    found = hd.covariance.clime(S, 0.15)
    assert_allclose(found, expected, atol=1e-9)
    assert found.columns.equals(S.columns) and (found == 0).any(axis=None)
    assert_allclose(hd.covariance.clime(S * 1e-9, 0.15) * 1e-9, found)
    assert_allclose(hd.covariance.clime(S, 0), np.linalg.inv(S), atol=1e-9)


@pytest.mark.parametrize("alpha", [0.3, 0.01])
def test_clime_in_mixed_units(alpha):
    R = hd.datasets.simulate_classes("ar2", 60, 10, zeros=1).iloc[:, 1:].corr().to_numpy()
    w = np.geomspace(1e-3, 1e3, 10)  # one over each column's spread
    S, rows = R / np.outer(w, w), np.block([[R, -R], [-R, R]])
    found = clime_columns(S, alpha)
    assert np.abs(found @ S - np.eye(10)).max() <= alpha * (1 + 1e-5)
    for j, unit in enumerate(np.eye(10)):  # HiGHS too needs the programme rescaled
        both = np.r_[w, w] / w[j]
        least = linprog(both, rows, np.r_[unit, -unit] + alpha * both).fun * w[j] ** 2
        assert_allclose(np.abs(found[j]).sum(), least, rtol=1e-6)


def test_clime_names_a_column_without_a_solution():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))
    with pytest.raises(hd.InputError, match=r"'b'.*Raise alpha"):
        hd.covariance.clime(X.assign(d=X["b"]).corr(), 0.1)
