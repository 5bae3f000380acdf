"""The default tests hold their level whatever the known covariance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import hdstat as hd


def blocks(count, size, rho):
    return np.kron(np.eye(count), np.full((size, size), rho)) + (1 - rho) * np.eye(count * size)


def factors(p, k):
    loadings = np.random.default_rng(0).uniform(-1.5, 1.5, (p, k))
    return loadings @ loadings.T + np.eye(p)


@pytest.mark.parametrize(
    ("cov", "removed"),
    [
        (linalg.toeplitz(0.5 ** np.arange(200)), 0),
        (linalg.toeplitz(0.98 ** np.arange(200)), 0),
        (blocks(20, 5, 0.9), 0),
        (blocks(4, 40, 0.5), 4),
        (blocks(1, 30, 0.5), 1),
        (factors(50, 3), 3),
        (factors(200, 2) + 2 * linalg.toeplitz(0.7 ** np.arange(200)), 2),
    ],
)
def test_only_distinct_and_broad_factors_are_removed(cov, removed):
    result = hd.PFA(np.random.default_rng(0).normal(size=len(cov)), cov).fit()
    assert result.n_factors >= result.n_factors_removed == removed
    assert np.array_equal(result.pvalues, result.unadjusted_pvalues) == (removed == 0)
    assert ("too weak or too local" in str(result.summary())) == (removed < result.n_factors)
    own = result.discoveries_by_factors([result.n_factors], 0.9)["discoveries"].item()
    assert own == len(result.discoveries(0.9))


def test_with_many_statistics_to_a_factor_the_tests_are_the_published_ones():
    rng = np.random.default_rng(0)
    loadings = rng.uniform(-1, 1, (1000, 3))
    model = hd.PFA(loadings @ rng.normal(size=3) + rng.normal(size=1000), (loadings, 1))
    assert_allclose(model.fit().pvalues, model.fit(3).pvalues)


def test_with_few_the_null_tail_is_right_where_the_published_one_is_not():
    rng = np.random.default_rng(0)
    loadings, counts = rng.uniform(-1.5, 1.5, (40, 4)), np.zeros(2)
    for _ in range(300):
        model = hd.PFA(loadings @ rng.normal(size=4) + rng.normal(size=40), (loadings, 1))
        counts += [np.sum(model.fit(4, method=m).pvalues < 0.01) for m in ("corrected", None)]
    assert 0.5 < counts[0] / 120 < 1.2 and counts[1] / 120 > 1.4
    assert "too small" in str(model.fit(4).summary())


def test_a_cluster_of_effects_does_not_condemn_the_rest_of_its_block():
    cov = blocks(6, 30, 0.7)
    root, rng, true = np.linalg.cholesky(cov), np.random.default_rng(0), np.arange(180) < 20
    found = np.zeros((2, 180))
    for _ in range(20):
        model = hd.PFA(4 * true + root @ rng.normal(size=180), cov)
        found += [model.fit(k).qvalues <= 0.1 for k in (None, 6)]
    default, published = found / 20
    assert default[true].mean() > 0.7 and default[20:30].mean() < 0.15
    assert published[true].mean() < 0.3 and published[20:30].mean() > 0.9
    assert "clustered" in str(model.fit().summary())
