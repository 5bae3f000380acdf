"""Working with scikit-learn, statsmodels and notebooks."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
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
    quick = {"alpha": 0.1} if name == "PenalizedClassifier" else {}  # most checks have 3 classes
    check_estimator(getattr(adapters, name)(**quick), on_skip=None)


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


@pytest.mark.parametrize("name", ["Unnamed: 0", "Intercept"])
@pytest.mark.parametrize("kind", [adapters.PenalizedRegressor, adapters.FGMMRegressor])
def test_every_feature_has_a_coefficient_whatever_its_name(kind, name):
    values = np.column_stack([np.arange(len(X)), X])
    frame = pd.DataFrame(values, columns=[name, *(f"x{j}" for j in range(8))])
    fitted, bare = kind().fit(frame, Y), kind().fit(values, Y)
    assert_allclose(fitted.coef_, bare.coef_)
    assert_allclose(fitted.predict(frame), values @ fitted.coef_ + fitted.intercept_)


@pytest.mark.parametrize("kind", [adapters.PenalizedClassifier, adapters.SparseLDAClassifier])
def test_classes_agree_with_probabilities_in_any_letter_case(kind):
    labels = np.where(Y > 3, "Yes", "no")
    fitted = kind().fit(X, labels)
    assert_array_equal(fitted.classes_[fitted.predict_proba(X).argmax(axis=1)], fitted.predict(X))
    assert fitted.score(X, labels) > 0.75


def test_classes_and_priors_ignore_letter_case():
    labels = np.where(Y > 3, "Yes", "no")
    assert hd.PenalizedGLM(labels, X, family="binomial").fit(0.01).params["x1"] > 0
    priors = {"yes": 0.3, "NO": 0.7}
    assert hd.SparseLDA(labels, X, priors=priors).priors.to_dict() == {"no": 0.7, "Yes": 0.3}
    fitted = adapters.SparseLDAClassifier(priors=priors).fit(X, labels)
    assert dict(zip(fitted.classes_, fitted.results_.model.priors, strict=True))["Yes"] == 0.3


@pytest.mark.parametrize(
    "build",
    [
        hd.GraphicalLasso,
        lambda X: hd.PenalizedGLM(Y, X),
        lambda X: hd.FGMM(Y, X),
        lambda X: hd.SparseLDA(LABELS, X),
    ],
)
def test_scattered_gaps_are_refused_with_the_remedy(build):
    with pytest.raises(hd.InputError, match=r"over half.*fillna"):
        build(np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X))


@pytest.mark.parametrize(
    "build", [hd.GraphicalLasso, lambda X: hd.FGMM(Y, X), lambda X: hd.SparseLDA(LABELS, X)]
)
def test_dense_models_refuse_sparse_matrices_with_the_remedy(build):
    with pytest.raises(hd.InputError, match="toarray"):
        build(sparse.csr_array(X))


@pytest.mark.parametrize("kind", [hd.PenalizedGLM, hd.FGMM, hd.SparseLDA, hd.Quadro])
def test_results_are_shared_by_threads_print_in_ascii_and_keep_no_unused_column(kind):
    y = LABELS if kind in (hd.SparseLDA, hd.Quadro) else Y
    data = pd.DataFrame(X[:, :3], columns=list("abc")).assign(y=y, email="someone@example.org")
    model = kind.from_formula("y ~ a + b + c", data)
    result = model.fit()
    with ThreadPoolExecutor(3) as pool:
        texts = set(pool.map(lambda _: str(result.summary()), range(3)))
    assert texts == {str(model.fit().summary())} and texts.pop().isascii()
    assert b"example.org" not in pickle.dumps(result)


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
