"""QUADRO against matrix formulas, simulation and its authors' augmented Lagrangian."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import hdstat as hd
from hdstat.datasets.discriminant import population
from hdstat.discriminant.methods.quadro import KURTOSIS, rule_of
from hdstat.discriminant.methods.rayleigh import RayleighProblem, threshold


def two_classes(d=6, n=30, seed=0):
    rng = np.random.default_rng(seed)
    rows = [
        rng.normal(size=(n, d)) @ (np.eye(d) + 0.3 * rng.normal(size=(d, d))) + k for k in (0.5, 0)
    ]
    return [X.mean(axis=0) for X in rows], [np.cov(X.T) for X in rows]


def unpack(score, d):
    full = np.zeros((d + 1, d + 1))
    full[tuple(score.pairs)] = score.coefficients
    return (full[:d, :d] + full[:d, :d].T) / 2, full[:d, d]


def mean_and_variance(omega, delta, m, S, gamma):
    trace, rest = np.trace(omega @ S), omega @ m - delta
    variance = 2 * (1 + gamma) * np.trace(omega @ S @ omega @ S) + gamma * trace**2
    return trace + m @ omega @ m - 2 * delta @ m, variance + 4 * rest @ S @ rest


def augmented_lagrangian(means, covs, kappa, gamma, penalties):
    """Minimise V + penalties'|x| subject to D = 1, for x = (vec Omega, delta)."""
    d = len(means[0])
    Q, q = 0, 0
    for m, S, weight, sign in zip(means, covs, (1, kappa), (1, -1), strict=True):
        corner = np.kron(2 * (1 + gamma) * S + 4 * np.outer(m, m), S) + gamma * np.outer(S, S)
        side = -4 * np.kron(m[:, None], S)
        Q = Q + weight * np.block([[corner, side], [side.T, 4 * S]])
        q = q + sign * np.r_[(S + np.outer(m, m)).ravel(), -2 * m]
    x, nu, rho = np.zeros(len(q)), 0.0, 5.0
    step = 1 / (2 * np.linalg.eigvalsh(Q + rho * np.outer(q, q))[-1])
    for _ in range(300):
        for _ in range(400):
            moved = x - step * (2 * Q @ x + (nu + 2 * rho * (q @ x - 1)) * q)
            square = moved[: d * d].reshape(d, d)
            moved[: d * d] = ((square + square.T) / 2).ravel()
            x = np.sign(moved) * np.maximum(np.abs(moved) - step * penalties, 0)
        nu += 2 * rho * (q @ x - 1)
        if abs(q @ x - 1) < 1e-9:
            return x, x @ Q @ x + penalties @ np.abs(x)
    raise AssertionError("The augmented Lagrangian did not converge.")


@pytest.mark.parametrize(
    ("prior", "gamma", "ratio", "diagonal"), [(0.5, 0, 1, 1), (0.3, 2, 0.25, 0.5), (0.6, 0.5, 4, 1)]
)
def test_against_the_augmented_lagrangian(prior, gamma, ratio, diagonal):
    means, covs = two_classes()
    problem = RayleighProblem(means, covs, prior, gamma)
    *_, score = problem.path(ratio, diagonal, [0.6, 0.15], 100)
    gap = -np.diff(problem.moments(score)[0])[0]
    omega, delta = (part / gap for part in unpack(score, 6))
    (m1, v1), (m2, v2) = (
        mean_and_variance(omega, delta, m, S, gamma) for m, S in zip(means, covs, strict=True)
    )
    assert abs(m1 - m2 - 1) < 1e-10
    weights = np.r_[ratio * np.where(np.eye(6), diagonal, 1).ravel(), np.ones(6)]
    penalties, kappa = 2 * score.penalty / (gap * prior) * weights, (1 - prior) / prior
    x, objective = augmented_lagrangian(means, covs, kappa, gamma, penalties)
    ours = np.r_[omega.ravel(), delta]
    assert_allclose(v1 + kappa * v2 + penalties @ np.abs(ours), objective, rtol=1e-5)
    assert_allclose(ours, x, atol=1e-4)
    assert 0 < np.count_nonzero(ours) < len(ours)


def test_moments_of_the_score_under_student_t():
    (means, covs), rng, df = two_classes(d=4), np.random.default_rng(1), 12
    problem = RayleighProblem(means, covs, 0.5, 2 / (df - 4))
    (score,) = problem.path(0.25, 1, [0.05], 100)
    omega, delta = unpack(score, 4)
    noise = rng.multivariate_normal(np.zeros(4), covs[0], 400_000)
    X = means[0] + noise * np.sqrt((df - 2) / rng.chisquare(df, (len(noise), 1)))
    values = ((X @ omega - 2 * delta) * X).sum(axis=1)
    assert_allclose(
        np.array(problem.moments(score))[:, 0], [values.mean(), values.var()], rtol=0.02
    )


@pytest.mark.parametrize(
    ("design", "expected"),
    {
        "variance": 0.142,
        "covariance": 0.079,
        "both": 0.034,
        "t-variance": 0.117,
        "t-long-memory": 0.124,
        "t-ar1": 0.098,
    }.items(),
)
def test_error_on_true_moments(design, expected):
    truth = population(design, 40)
    problem = RayleighProblem(truth.means[::-1], truth.covariances[::-1], 0.5, 2.0 * bool(truth.df))
    *_, score = problem.path(1, 1, [0.1, 0.01, 1e-4], 1000)
    new = hd.datasets.simulate_classes(design, 40_000, 40)
    wrong = (new.pop("label") == "B") != (rule_of(problem, score)(new.to_numpy()) > 0)
    assert abs(wrong.mean() - expected) <= 0.006


@pytest.mark.parametrize("prior", [0.5, 0.8, 0.05])
def test_threshold_minimises_the_normal_error(prior):
    def error(cut):
        return prior * special.ndtr((cut - 1) / 0.8) + (1 - prior) * special.ndtr(-cut / 0.6)

    best = optimize.minimize_scalar(error, bounds=(-2, 3))
    assert error(threshold(np.array([1.0, 0]), np.array([0.64, 0.36]), prior)) < best.fun + 1e-5


@pytest.mark.parametrize("estimator", KURTOSIS)
def test_kurtosis_estimates(estimator):
    rng = np.random.default_rng(0)
    normal = rng.multivariate_normal(np.ones(8), 0.3 + np.eye(8), (2, 20_000))
    heavy = 1 + (normal - 1) / np.sqrt(rng.chisquare(12, (2, 20_000, 1)))
    assert KURTOSIS[estimator](normal) < 0.02
    assert abs(KURTOSIS[estimator](heavy) - 2 / (12 - 4)) < 0.04


@pytest.mark.parametrize(
    "options",
    [{}, {"moments": "robust", "kurtosis": "clime"}, {"moments": "robust", "projection": "sup"}],
)
def test_finds_an_interaction_that_no_single_column_shows(options):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.normal(size=(300, 8)), columns=list("abcdefgh")), np.arange(300) % 2
    X["f"] = 0.6 * X["f"] + 0.8 * X["c"] * (2 * y - 1)
    X = X * np.arange(1, 9) + 5
    result = hd.Quadro(y, X).fit(ratio=1, diagonal_weight=1, **options)
    assert result.interactions.index[0] == "c:f" and set(result.selected[:2]) == {"c", "f"}
    assert result.error < 0.3
    terms = {
        name: X.eval(name.replace(":", "*").replace("^", "**")) for name in result.params.index[1:]
    }
    polynomial = pd.DataFrame(terms).assign(Intercept=1) @ result.params
    assert_allclose(polynomial, result.decision_function(), atol=1e-10)


def test_screening_sees_variances():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3000)), np.arange(200) % 2
    X[y == 1, 100:103] *= 3
    X[y == 1, 2000] += 1.2
    assert hd.Quadro(y, X, screen=4).fit().screened == ["x101", "x102", "x103", "x2001"]


@pytest.mark.parametrize("moments", ["sample", "robust"])
def test_a_column_that_is_constant_in_one_class(moments):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120, 5)), np.arange(120) % 2
    X[y == 1, 0] = 0
    result = hd.Quadro(y, X).fit(moments=moments)
    assert np.isfinite(result.params).all() and np.isfinite(result.predict_proba()).all(axis=None)
    assert result.error < 0.1


def test_robust_moments_with_too_few_rows_warn_once():
    data = hd.datasets.simulate_classes("both", (30, 8), 20)
    with pytest.warns(UserWarning, match="Catoni") as caught:
        hd.Quadro.from_formula("label ~ .", data).fit(moments="robust", ratio=1)
    assert len(caught) == 1


def test_a_path_ends_at_max_terms():
    model = hd.Quadro.from_formula("label ~ .", hd.datasets.simulate_classes("both", 60, 20))
    result = model.fit(ratio=1, max_terms=15)
    assert len(result.standardized_params) <= 15 and not result.tuning["usable"].all()
    with pytest.raises(hd.InputError, match="max_terms"):
        model.fit(alpha=0.05, ratio=1, diagonal_weight=1, max_terms=15)
