import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import hdstat as hd
from hdstat.multitest import null_proportion, qvalues

MIXED = np.r_[np.random.default_rng(0).random(700), np.random.default_rng(1).beta(0.1, 5, 300)]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40), st.sampled_from(["bh", "by"]))
def test_matches_scipy(values, method):
    expected = stats.false_discovery_control(values, method=method)
    assert_allclose(qvalues(values, method), expected, atol=1e-14)


@pytest.mark.parametrize("method", ["bh", "by", "storey"])
@pytest.mark.parametrize("dtype", ["float64", "Float64"])
def test_missing_values_stay_and_do_not_count(method, dtype):
    holed = pd.Series(np.insert(MIXED, 3, np.nan), range(5, 1006)).astype(dtype)
    result = qvalues(holed, method)
    assert np.isnan(result[8])
    assert_allclose(result.drop(8), qvalues(MIXED, method))


def test_values_that_differ_in_their_last_bits():
    rng = np.random.default_rng(0)
    values = np.r_[
        -0.0, rng.choice([1e-4, 0.3], 999) * (1 + 2.0**-52 * rng.integers(900, size=999))
    ]
    found = qvalues(values[::-1])[::-1]
    assert_allclose(found, stats.false_discovery_control(values), rtol=1e-15)


def test_storey():
    pi0 = (1 + np.sum(MIXED > 0.5)) / 500
    assert null_proportion(MIXED) == pi0 == pytest.approx(0.7, abs=0.08)
    assert_allclose(qvalues(MIXED, "storey"), pi0 * qvalues(MIXED))


@pytest.mark.parametrize("cut", [0.05, 0.6, 0.95])
def test_truncated_list(cut):
    kept = np.less(MIXED, cut)
    assert null_proportion(MIXED[kept]) == 1
    assert null_proportion(MIXED[kept], n_tests=1000) == (
        1 if cut < 0.5 else null_proportion(MIXED)
    )
    whole, part = qvalues(MIXED)[kept], qvalues(MIXED[kept], n_tests=1000)
    assert (part >= whole).all()
    assert_allclose(part[whole < 0.05], whole[whole < 0.05])


@pytest.mark.parametrize("values", [[], [np.nan], [0.03], [0.0], [1.0]])
def test_shortest_lists(values):
    assert_allclose(qvalues(values, "storey"), values)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pvalues": [0.1, 1.2]}, "1.2"),
        ({"pvalues": [[0.1, 0.2]]}, "vector"),
        ({"pvalues": ["0.1", "<0.001"]}, "text"),
        ({"pvalues": [0.1, 0.2], "n_tests": 1}, "n_tests"),
        ({"pvalues": [0.1], "method": "holm"}, "method"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(hd.InputError, match=message):
        qvalues(**arguments)
