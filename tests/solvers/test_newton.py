import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special
from sklearn.linear_model import LogisticRegression

from hdstat.solvers.families import FAMILIES
from hdstat.solvers.newton import Sums, fit_glm, glm_sums, invert, minimize


def problem(n=500, p=4, seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.standard_normal((n, p))])
    eta = X @ np.r_[-1, rng.standard_normal(p) / np.sqrt(p)]
    return X, (rng.random(n) < special.expit(eta)).astype(float), eta, rng


@pytest.mark.parametrize("family", ["binomial", "probit", "poisson", "gaussian"])
def test_families_against_statsmodels(family):
    X, y, eta, rng = problem()
    y = {"poisson": rng.poisson(np.exp(eta + 3)), "gaussian": eta + y}.get(family, y).astype(float)
    weights, offset = rng.integers(1, 5, len(y)).astype(float), rng.random(len(y))
    theirs = {
        "binomial": sm.families.Binomial(),
        "probit": sm.families.Binomial(sm.families.links.Probit()),
        "poisson": sm.families.Poisson(),
        "gaussian": sm.families.Gaussian(),
    }[family]
    model = sm.GLM(y, X, theirs, freq_weights=weights, offset=offset)
    found = fit_glm(X, y, FAMILIES[family], weights=weights, offset=offset)
    assert found.converged
    assert_allclose(found.beta, model.fit(tol=1e-14, maxiter=200).params, atol=1e-7)
    sums = glm_sums(X, y, found.beta, FAMILIES[family], weights=weights, offset=offset)
    assert_allclose(sums.hessian, -model.hessian(found.beta, scale=1.0), rtol=1e-6)
    assert_allclose(found.value, sums.value)


@pytest.mark.parametrize("order", "CF")
def test_many_blocks_against_scikit_learn(order):
    X, y, _, rng = problem(60_000, 20)
    weights = np.where(rng.random(len(y)) < 0.02, 14.0, 1.0)
    peer = LogisticRegression(C=1e20, solver="newton-cholesky", tol=1e-12, fit_intercept=False)
    found = fit_glm(np.asarray(X, order=order), y, weights=weights)
    assert_allclose(found.beta, peer.fit(X, y, weights).coef_[0], atol=1e-8)


def test_fractional_labels_and_ridge_meet_the_optimality_condition():
    X, _, eta, rng = problem()
    y, ridge = special.expit(eta + rng.standard_normal(len(X))), np.arange(5.0)
    beta = fit_glm(X, y, ridge=ridge).beta
    assert_allclose(X.T @ (y - special.expit(X @ beta)), ridge * beta, atol=1e-6)


def test_units_of_columns_and_weights():
    X, y, *_ = problem()
    moved = X * [1, 1e-9, 1e9, 1, 1] + [0, 0, 0, 1e5, 0]
    found = fit_glm(moved, y, weights=np.full(len(y), 1e-12))
    assert found.converged
    assert_allclose(moved @ found.beta, X @ fit_glm(X, y).beta, atol=1e-6)


def test_step_halving_recovers_from_a_wild_start():
    X, y, *_ = problem()
    assert_allclose(fit_glm(X, y, start=np.full(5, 9.0)).beta, fit_glm(X, y).beta, atol=1e-7)


@pytest.mark.parametrize("family", ["binomial", "probit"])
@pytest.mark.parametrize("n", [30, 500, 30_000])
@pytest.mark.parametrize("kind", ["complete", "level", "reference level", "one class"])
def test_separation_is_detected_and_a_ridge_cures_it(kind, n, family):
    for seed in range(4):
        X, y, eta, _ = problem(n, 2, seed)
        if kind == "complete":
            y = (eta > -1).astype(float)
        elif kind == "one class":
            y = 0 * y
        else:
            X[:, 1], y[:3] = (np.arange(n) < 3) == (kind == "level"), 0
        found = fit_glm(X, y, FAMILIES[family])
        assert found.separated and not found.converged and np.isfinite(found.beta).all()
        assert fit_glm(X, y, FAMILIES[family], ridge=1.0).converged


def test_strong_signal_and_outliers_are_not_separation():
    X, _, eta, rng = problem(2000)
    y = (rng.random(2000) < special.expit(15 * (eta + 1))).astype(float)
    X[0, 1:] *= 1e5
    assert fit_glm(X, y).converged


def test_collinear_columns_are_reported():
    X, y, *_ = problem()
    wide = np.column_stack([X, X[:, 1] - X[:, 2], 0 * y])
    found = fit_glm(wide, y)
    assert found.singular and not found.converged and not found.separated
    assert_allclose(wide @ found.beta, X @ fit_glm(X, y).beta, atol=1e-6)


def test_iteration_limit():
    X, y, *_ = problem()
    assert not fit_glm(X, y, max_iter=1).converged


def test_sums_over_parts_give_the_whole_fit():
    X, y, *_ = problem()

    def evaluate(beta, hessian):
        first, second = (glm_sums(X[s], y[s], beta, hessian=hessian) for s in np.s_[:90, 90:])
        return first + second

    assert_allclose(minimize(evaluate, np.zeros(5)).beta, fit_glm(X, y).beta, atol=1e-7)


def test_negative_curvature_still_descends():
    def double_well(b, _):
        return Sums(float((b**4 - b**2).sum()), 4 * b**3 - 2 * b, np.diag(12 * b**2 - 2))

    assert_allclose(minimize(double_well, np.array([0.1, -0.2])).beta, [0.5**0.5, -(0.5**0.5)])
    assert invert(np.diag([1.0, -1.0]))[1]


def test_rare_dummies_do_not_spoil_the_start(monkeypatch):
    X, y, _, rng = problem(50_000, 3)
    X = np.column_stack([X, rng.integers(0, 1000, len(y))[:, None] == np.arange(20)])
    passes = []

    def counted(rows, *args, **options):
        passes.append(len(rows))
        return glm_sums(rows, *args, **options)

    monkeypatch.setattr("hdstat.solvers.newton.glm_sums", counted)
    assert fit_glm(X, y).converged and passes.count(len(y)) <= 8
