"""The adapter for marginaleffects, which the extra of that name installs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hdstat as hd

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def me():
    return pytest.importorskip("marginaleffects")


def test_slopes_and_contrasts_of_a_linear_model(me):
    data = hd.datasets.load("Orthodont")
    result = hd.MixedModel.from_formula("distance ~ scale(age) + Sex + (1 | Subject)", data).fit()
    found = me.avg_slopes(hd.to_marginaleffects(result)).sort("term")
    units = [1, data["age"].std()]
    assert_allclose(found["estimate"], result.params.iloc[1:] / units, rtol=1e-5)
    assert_allclose(found["std_error"], result.bse.iloc[1:] / units, rtol=1e-3)


def test_predictions_of_a_generalised_model(me):
    data = hd.datasets.load("cbpp")
    formula = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
    result = hd.MixedGLM.from_formula(formula, data, family="binomial").fit()
    found = me.predictions(hd.to_marginaleffects(result))
    assert_allclose(np.asarray(found["estimate"]), result.predict(data, random_effects=False))


def test_other_results_are_refused():
    with pytest.raises(hd.InputError, match="MixedModel or a MixedGLM"):
        hd.to_marginaleffects(hd.POET(np.random.default_rng(0).normal(size=(30, 8))).fit())
