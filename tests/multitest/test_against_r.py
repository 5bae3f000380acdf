import numpy as np
import pytest

import hdstat as hd
from tests.multitest import cases


@pytest.mark.parametrize("name", cases.CASES)
def test_case(name):
    assert cases.gap(name) < (2e-3 if name == "poet_cmin" else 1e-8)


def test_the_default_has_rs_factors_and_false_discoveries():
    expected = cases.STORED["known_lad_auto_k"]["out"]
    result = hd.PFA(cases.read("z"), cases.read("sigma")).fit()
    assert result.n_factors == expected["K"]
    np.testing.assert_allclose(result.fdp(expected["tval"])["fdp"], expected["fdp"], atol=1e-8)


def test_two_sample_poet_ignores_the_difference_between_groups():
    """R's does not: it hands POET both groups centred at the grand mean."""
    values, X = (
        np.vstack([cases.read("x"), cases.read("y")]),
        np.c_[np.ones(40), np.arange(40) < 22],
    )
    fits = [
        hd.PFA.from_arrays(values + shift * X[:, 1:], X).fit(3, method="poet") for shift in (0, 5)
    ]
    np.testing.assert_allclose(fits[0].loadings, fits[1].loadings, atol=1e-9)
