"""Working with scikit-learn, statsmodels and notebooks."""

import joblib
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import GraphicalLasso
from sklearn.linear_model import Lasso
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import hdstat as hd
import hdstat.sklearn as adapters

RNG = np.random.default_rng(0)
X = RNG.standard_normal((120, 8)) + 0.7 * RNG.standard_normal((120, 1))
Y = 3 + 2 * X[:, 0] - X[:, 1] + RNG.standard_normal(120)
LABELS = np.where(Y > 3, "high", "low")


@pytest.mark.parametrize("name", adapters.__all__)
def test_scikit_learns_own_checks(name):
    check_estimator(getattr(adapters, name)(), on_skip=None)


@pytest.mark.parametrize(
    ("estimator", "grid", "y", "least"),
    [
        (adapters.PenalizedRegressor(), {"alpha": [0.05, 5.0]}, Y, 0.6),
        (adapters.FGMMRegressor(), {"instrument_function": [np.abs, np.cos]}, Y, 0.6),
        (adapters.PenalizedClassifier(), {"alpha": [0.02, 5.0]}, LABELS, 0.75),
        (
            adapters.SparseLDAClassifier(priors={"high": 0.4, "low": 0.6}),
            {"screen": [2, 8]},
            LABELS,
            0.75,
        ),
        (adapters.QuadroClassifier(), {"screen": [2, 4]}, LABELS, 0.7),
        (adapters.GraphicalLassoCovariance(), {"alpha": [0.05, 2.0]}, None, -12.5),
        (adapters.POETCovariance(), {"n_factors": [0, 1]}, None, -12.5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_pipelines_and_grids(estimator, grid, y, least):
    step = type(estimator).__name__.lower()
    grid = {f"{step}__{name}": values for name, values in grid.items()}
    search = GridSearchCV(
        make_pipeline(StandardScaler(), estimator), grid, cv=3, error_score="raise"
    )
    assert search.fit(X, y).best_score_ > least
    assert "Converged" in str(search.best_estimator_[-1].results_.summary())


def test_adapters_give_scikit_learns_numbers():
    scaled = StandardScaler().fit_transform(X)
    ours, theirs = (
        adapters.PenalizedRegressor(alpha=0.1).fit(scaled, Y),
        Lasso(0.1, tol=1e-12).fit(scaled, Y),
    )
    assert_allclose([*ours.coef_, ours.intercept_], [*theirs.coef_, theirs.intercept_], atol=1e-6)
    ours = adapters.GraphicalLassoCovariance(0.1, penalize_diagonal=False).fit(X)
    theirs = GraphicalLasso(0.1, tol=1e-10, enet_tol=1e-12).fit(X)
    assert_allclose(ours.precision_, theirs.precision_, atol=1e-5)


def test_adapters_give_the_models_predictions():
    result = hd.SparseLDA(LABELS, X).fit()
    assert_array_equal(adapters.SparseLDAClassifier().fit(X, LABELS).predict(X), result.predict(X))


def test_resampling_runs_unchanged_on_dask():
    data = hd.datasets.load("sleepstudy")
    mixed = hd.MixedModel.from_formula("Reaction ~ Days + (1 | Subject)", data).fit()
    jobs = [
        lambda n_jobs: mixed.bootstrap(40, n_jobs=n_jobs).draws,
        lambda n_jobs: hd.PenalizedGLM(Y, X).fit(n_jobs=n_jobs).tuning,
        lambda n_jobs: hd.SparseLDA(LABELS, X).fit(n_jobs=n_jobs).tuning,
    ]
    alone = [job(1) for job in jobs]
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        for job, expected in zip(jobs, alone, strict=True):
            assert job(2).equals(expected)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 3
