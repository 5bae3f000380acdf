"""The penalised scikit-learn estimators with weights, sparse input and feature selection."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from hdstat.sklearn import FGMMRegressor, PenalizedClassifier, PenalizedRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 8))
Y = X[:, :4] @ [6, 6, 0.8, 0.8] + RNG.normal(size=300)


@pytest.mark.parametrize("penalty", ["lasso", "mcp"])
def test_select_from_model_keeps_every_nonzero_feature(penalty):
    selector = SelectFromModel(PenalizedRegressor(penalty, 0.2)).fit(X, Y)
    assert selector.get_support(indices=True).tolist() == [0, 1, 2, 3]
    assert selector.estimator_.penalty == penalty == clone(selector.estimator_).penalty


def test_fgmm_takes_weights_as_counts_only():
    counts = np.arange(300) % 3
    weighted = FGMMRegressor().fit(X, Y, sample_weight=counts)
    assert weighted.results_.nobs == counts.sum()
    repeated = FGMMRegressor().fit(X.repeat(counts, axis=0), Y.repeat(counts))
    assert_allclose(weighted.coef_, repeated.coef_)
    with pytest.raises(ValueError, match="count of rows"):
        FGMMRegressor().fit(X, Y, sample_weight=counts / 2)


def test_sample_weights_are_repeated_rows():
    counts = np.arange(300) % 3
    weighted = PenalizedRegressor(alpha=0.1).fit(X, Y, sample_weight=counts)
    repeated = PenalizedRegressor(alpha=0.1).fit(X.repeat(counts, axis=0), Y.repeat(counts))
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-6)


@pytest.mark.parametrize(
    "estimator", [PenalizedRegressor(n_folds=3), PenalizedClassifier(alpha=0.01), FGMMRegressor()]
)
def test_behind_a_default_one_hot_encoder(estimator):
    bands = np.digitize(X[:, :3], [-1, -0.5, 0, 0.5, 1])
    y = np.digitize(Y, [-4, 4]) if isinstance(estimator, PenalizedClassifier) else Y
    sparse, dense = (
        make_pipeline(encoder, clone(estimator)).fit(bands, y)
        for encoder in (OneHotEncoder(), OneHotEncoder(sparse_output=False))
    )
    assert sparse.score(bands, y) > 0.7
    assert_allclose(sparse.predict(bands), dense.predict(bands), atol=1e-3)
