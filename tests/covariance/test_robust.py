import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import hdstat as hd
from hdstat.covariance import (
    catoni_mean,
    catoni_variance,
    kendall_tau,
    nearest_psd,
    robust_covariance,
)

REFERENCE = Path(__file__).parent / "reference"
CASES = json.loads((REFERENCE / "cases.json").read_text())["kendall"]


def heavy(n, p, seed=0):
    """Student's t with 5 degrees of freedom, variances 1 and correlations 0.5."""
    rng = np.random.default_rng(seed)
    normal = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) / np.sqrt(2)
    return normal * np.sqrt(3 / rng.chisquare(5, (n, 1)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["input"])
def test_kendall_against_r(case):
    X = pd.read_csv(REFERENCE / case["input"])
    tau = kendall_tau(X)
    assert_allclose(tau, case["tau"], rtol=0, atol=1e-12)
    assert tau.index.equals(X.columns) and tau.columns.equals(X.columns)


# These sizes end inside a word, fill one, take several batches of words, and use the tree.
@pytest.mark.parametrize("n", [5, 12, 129, 400, 3000])
def test_kendall_against_scipy_with_and_without_ties(n):
    X = heavy(n, 8, n)
    X[:, 1], X[:, 4], X[:, 5] = X[:, 1].round(), X[:, 4].round(1), X[:, 5] > np.median(X[:, 5])
    expected = [[stats.kendalltau(a, b).statistic for a in X.T] for b in X.T]
    assert_allclose(kendall_tau(X), expected, rtol=0, atol=1e-12)


def test_kendall_input():
    X = pd.DataFrame(heavy(30, 3)).add_prefix("v").assign(flat=2.5)
    expected = kendall_tau(X.iloc[1:])
    assert expected["flat"].tolist() == [0, 0, 0, 1]
    holed = np.exp(X).assign(v1=X["v1"].mask(X.index == 0))
    pd.testing.assert_frame_equal(kendall_tau(pl.from_pandas(holed)), expected)
    with pytest.raises(hd.InputError, match=r"'v0'.*infinite"):
        kendall_tau(X.assign(v0=np.inf))
    with pytest.raises(hd.InputError, match="GB"):
        kendall_tau(np.zeros((2, 300_000)))


def test_catoni_solves_its_equation():
    X = np.exp(2 * heavy(60, 4))
    level = 4 * np.log(60)

    def root(x):
        a = np.sqrt(level / (60 * 3 * x.var() * (1 + level / (60 - level))))

        def total(mu):
            y = a * (x - mu)
            return np.where(y > 0, np.log(1 + y + y**2 / 2), -np.log(1 - y + y**2 / 2)).sum()

        return optimize.brentq(total, x.min(), x.max(), xtol=1e-14)

    means = np.array([root(x) for x in X.T])
    assert_allclose(catoni_mean(X), means, rtol=1e-10)
    assert_allclose(catoni_variance(X), [root(x) for x in ((X - means) ** 2).T], rtol=1e-10)
    assert_allclose(catoni_mean(pd.Series(X[:, 0])), means[0])


def test_catoni_has_smaller_large_errors_than_the_sample_variance():
    X = np.random.default_rng(0).standard_t(4.5, (200, 2000)) * np.sqrt(2.5 / 4.5)
    robust, plain = (np.abs(v - 1) for v in (catoni_variance(X), X.var(axis=0)))
    assert np.quantile(robust, 0.995) < np.quantile(plain, 0.995)


@given(st.floats(-1e4, 1e4), st.floats(-8, 8), st.sampled_from(["clip", "sup", None]))
def test_robust_covariance_follows_origin_and_units(origin, power, projection):
    X, units = heavy(20, 20), 10 ** np.linspace(0, power, 20)
    moved = robust_covariance((X[::-1] + origin) * units, projection) / np.outer(units, units)
    assert_allclose(moved, robust_covariance(X, projection), atol=1e-8)


def test_robust_covariance_is_consistent():
    assert_allclose(robust_covariance(heavy(20_000, 4)), 0.5 + 0.5 * np.eye(4), atol=0.05)


def test_too_few_rows_give_sample_moments_and_a_warning():
    X = np.c_[heavy(8, 3), np.full(8, 0.1)]
    with pytest.warns(UserWarning, match="Sample means"):
        assert_allclose(robust_covariance(X).diagonal(), X.var(axis=0), atol=1e-15)


def test_projections():
    R = np.sin(np.pi / 2 * kendall_tau(heavy(6, 7)))
    assert np.linalg.eigvalsh(R)[0] < -0.01
    clipped, nearest = nearest_psd(R), nearest_psd(R, "sup", tol=1e-4)
    assert min(np.linalg.eigvalsh(M)[0] for M in (clipped, nearest)) > -1e-12
    values, vectors = np.linalg.eigh(R)
    plain = vectors * np.maximum(values, 0) @ vectors.T
    assert_allclose(clipped, plain / np.sqrt(np.outer(plain.diagonal(), plain.diagonal())))

    # Cutting planes: linear programmes that add v'Av >= 0 for each negative eigenvector v.
    cuts, (i, j) = [], np.triu_indices(7)
    change, box = np.zeros((7, 7)), np.c_[np.r_[np.eye(28), -np.eye(28)], -np.ones(56)]
    while (found := np.linalg.eigh(R + change))[0][0] < -1e-6:
        cuts += list(found[1].T[found[0] < 0])
        rows = [[*(-v[i] * v[j] * (1 + (i != j))), 0] for v in cuts]
        limits = [*np.zeros(56), *(v @ R @ v for v in cuts)]
        x = optimize.linprog(np.eye(29)[-1], np.r_[box, rows], limits, bounds=(None, None)).x
        change[i, j] = change[j, i] = x[:-1]
    assert_allclose(np.abs(nearest - R).max(), x[-1], rtol=3e-4)
    assert x[-1] < np.abs(clipped - R).max()


@pytest.mark.parametrize("method", ["clip", "sup"])
def test_a_singular_covariance_needs_no_projection(method):
    S = np.cov(np.c_[heavy(5, 9), np.zeros(5)].T)
    assert_allclose(nearest_psd(S, method), S, atol=1e-14)


def test_an_unfinished_projection_warns_and_is_still_semidefinite():
    R = robust_covariance(heavy(20, 30), None)
    with pytest.warns(hd.ConvergenceWarning, match="max_iter"):
        assert np.linalg.eigvalsh(nearest_psd(R, "sup", max_iter=3))[0] > -1e-12
