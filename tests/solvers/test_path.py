"""Optimality conditions along whole paths, from dense algebra and textbook slopes."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.integrate import quad
from scipy.special import expit, kl_div, softmax

from hdstat import InputError
from hdstat.solvers.families import FAMILIES, POISSON
from hdstat.solvers.multinomial import MULTINOMIAL
from hdstat.solvers.path import coordinate_descent as cd
from hdstat.solvers.path import solve_path
from hdstat.solvers.path.gram import quadratic
from hdstat.solvers.penalties import Penalty, elastic_net, lasso, mcp, ridge, scad

ALL = FAMILIES | {"multinomial": MULTINOMIAL}

# Each penalty, with its slope at t, given alpha and the unit of the ridge.
PENALTIES = {
    "lasso": (lasso(), lambda t, a, unit: a + 0 * t),
    "net": (elastic_net(0.2), lambda t, a, unit: a * (0.2 + 0.8 * t / unit)),
    "scad": (scad(), lambda t, a, unit: np.minimum(a, np.maximum(3.7 * a - t, 0) / 2.7)),
    "mcp": (mcp(), lambda t, a, unit: np.maximum(a - t / 3, 0)),
    "new": (
        Penalty("ramp", [(0, 1, 0), (2, 0, 0.5), (3, 1.5, 0)]),
        lambda t, a, unit: np.clip(t / 2, a, 1.5 * a),
    ),
}


def problem(n, p, family, shared=0.3, seed=0):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - shared) * rng.standard_normal((n, p))
    X += np.sqrt(shared) * rng.standard_normal((n, 1))
    signal = X[:, :4] @ [1.5, -1, 1, 0.5][: min(p, 4)]
    y = signal + rng.logistic(size=n)
    X = X * 10 ** rng.uniform(-2, 2, p) + rng.normal(0, 3, p)
    return X, 1.0 * (y > 0) if family == "binomial" else y


def violation(path, X, y, slope, family, weights=None, factors=1.0, intercept=True):
    """Return the largest violation at any alpha, over the spread of y."""
    w = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    sd = np.sqrt(w @ (X - w @ X) ** 2)
    spread = np.sqrt(w @ (y - (w @ y if intercept else 0.5 * (family == "binomial"))) ** 2)
    eta = path.dense() @ X.T + path.intercepts[:, None]
    E = w * (y - (expit(eta) if family == "binomial" else eta))
    G, B = E @ (X - intercept * w @ X) / sd, path.dense() * sd
    S = slope(np.abs(B), path.alphas[:, None] * factors, spread if family == "gaussian" else 1)
    worst = np.where(B == 0, np.abs(G) - S, np.abs(G - np.sign(B) * S)).max()
    return max(worst, intercept * np.abs(E.sum(axis=1)).max()) / spread


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize(
    ("n", "p", "shared"),
    [(40, 900, 0.3), (100, 90, 0.3), (4500, 12, 0.3), (80, 150, 0.99), (30, 1, 0)],
)
def test_every_step_is_stationary(n, p, shared, name, family):
    X, y = problem(n, p, family, shared)
    penalty, slope = PENALTIES[name]
    path = solve_path(X, y, penalty, family=FAMILIES[family])
    assert path.converged.all() and path.coef[-1].any() and not path.coef[0].any()
    assert len(path.alphas) == 100 or (path.saturated and family == "binomial")
    assert violation(path, X, y, slope, family) < 1.01e-7


@pytest.mark.parametrize("name", ["lasso", "net", "scad"])
def test_nearly_collinear_products_far_down_the_path(name):
    rng = np.random.default_rng(0)
    base = 30 + rng.standard_normal((300, 1)) + rng.standard_normal((300, 9))
    first, second = np.triu_indices(9)
    X = np.hstack([base, base[:, first] * base[:, second]])
    y = np.sin(base[:, 0]) + X[:, 12] / 30 + rng.standard_normal(300)
    penalty, slope = PENALTIES[name]
    path = solve_path(X, y, penalty, n_alphas=199, min_ratio=1e-6)
    assert path.converged.all() and path.sweeps.max() < 500
    assert violation(path, X, y, slope, "gaussian") < 1.01e-7


@given(
    st.integers(0, 10**6),
    st.sampled_from(list(PENALTIES)),
    st.sampled_from(["gaussian", "binomial"]),
    st.sampled_from([8, 70, 300]),
    st.booleans(),
)
def test_weights_factors_and_no_intercept(seed, name, family, p, intercept):
    X, y = problem(90, p, family, seed=seed)
    X -= (not intercept) * 0.9 * X.mean(axis=0)
    rng, (penalty, slope) = np.random.default_rng(seed), PENALTIES[name]
    options = {
        "weights": rng.integers(0, 4, 90) * 1.0,
        "factors": np.append(0, rng.uniform(0.5, 2, p - 1)),
        "intercept": intercept,
    }
    path = solve_path(X, y, penalty, family=FAMILIES[family], n_alphas=15, **options)
    assert path.converged.all() and path.dense()[:, 0].all()
    assert violation(path, X, y, slope, family, **options) < 1.01e-7


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_whole_weights_are_repeated_rows(family):
    X, y = problem(60, 100, family)
    counts = np.arange(60) % 3
    weighted = solve_path(X, y, lasso(), family=FAMILIES[family], weights=1.0 * counts)
    repeated = solve_path(
        X.repeat(counts, axis=0), y.repeat(counts), lasso(), family=FAMILIES[family]
    )
    assert_allclose(weighted.linear_predictor(X), repeated.linear_predictor(X), atol=1e-4)
    assert_allclose(weighted.objective, repeated.objective, rtol=1e-9)


@pytest.mark.parametrize("p", [6, 200])
def test_a_family_needs_only_its_derivatives(p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, p))
    y = rng.poisson(np.exp(1 + X[:, 0] - X[:, 1] / 2))
    path = solve_path(X, y, lasso(), family=replace(POISSON, fused=None), standardize=False)
    mean, B = np.exp(path.linear_predictor(X)).T, path.dense()
    G, alphas = (y - mean) @ X / len(y), path.alphas[:, None]
    assert len(alphas) == 100 and path.converged.all() and B[-1, :2].all()
    assert np.where(B == 0, np.abs(G) - alphas, np.abs(G - np.sign(B) * alphas)).max() < 1e-5
    assert_allclose(path.loss, kl_div(y, mean).mean(axis=1))


def test_working_set_grows_past_the_rows():
    X, y = problem(30, 1200, "gaussian")
    path = solve_path(X, y, elastic_net(0.02))
    assert len(path.columns) > 200 and path.converged.all()
    assert (
        violation(path, X, y, lambda t, a, unit: a * (0.02 + 0.98 * t / unit), "gaussian") < 1.01e-7
    )


def test_lasso_is_followed_to_interpolation():
    X, y = problem(40, 200, "gaussian")
    path = solve_path(X, y, lasso(), min_ratio=1e-5)
    assert path.converged.all() and np.count_nonzero(path.coef[-1]) == 39
    assert violation(path, X, y, PENALTIES["lasso"][1], "gaussian") < 1.01e-7


@pytest.mark.parametrize("name", ["lasso", "mcp"])
def test_nearly_collinear_spectra(name):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((80, 600)).cumsum(axis=1).cumsum(axis=1)
    y = (X[:, 100] - X[:, 120]) / 100 + rng.normal(0, 0.1, 80)
    path = solve_path(X, y, PENALTIES[name][0], min_ratio=1e-4)
    assert path.converged.all()
    assert violation(path, X, y, PENALTIES[name][1], "gaussian") < 1.01e-7


def test_one_alpha_is_reached_along_the_path():
    X, y = problem(50, 300, "gaussian")
    path = solve_path(X, y, mcp())
    assert_allclose(
        solve_path(X, y, mcp(), path.alphas[[80]]).dense()[0], path.dense()[80], atol=1e-5
    )


@pytest.mark.parametrize("name", PENALTIES)
def test_penalty_value_is_the_integral_of_its_slope(name):
    (penalty, slope), sizes = PENALTIES[name], np.array([0, 0.2, 0.9, 1.7, 4])
    assert_allclose(penalty.slope(sizes, 0.5), slope(sizes, 0.5, 1), atol=1e-15)
    areas = [quad(slope, 0, t, (0.5, 1), points=[0.5, 1, 1.5, 1.85])[0] for t in sizes]
    assert_allclose(penalty.value(sizes, 0.5), areas, atol=1e-9)
    assert penalty.convex == (name not in ("scad", "mcp"))


@pytest.mark.parametrize(
    "pieces",
    [[], [(1, 1, 0)], [(0, 1, 1)], [(0, 1, 0), (0, 1, 0)], [(0, 1, 0), (1, 2, 0)], [(0, 1)]],
)
def test_malformed_penalty(pieces):
    with pytest.raises(InputError, match="pieces"):
        Penalty("odd", pieces)


def response(X, family, seed=0):
    rng, Z = np.random.default_rng(seed), X[:, :3] / X[:, :3].std(axis=0)
    Z = Z - Z.mean(axis=0)
    if family == "multinomial":
        return np.eye(3)[(Z + rng.gumbel(size=Z.shape)).argmax(axis=1)]
    eta = Z @ [0.8, -0.5, 0.3]
    if family == "poisson":
        return 1.0 * rng.poisson(np.exp(1 + eta))
    noisy = eta + rng.logistic(size=len(X))
    return 1.0 * (noisy > 0) if family == "binomial" else noisy


def gradients(path, X, y, family, w, offset=0.0):
    """Return minus the loss's gradient by alpha, column and class, and that of the intercept."""
    B = path.dense().reshape(len(path.alphas), X.shape[1], -1)
    eta = X @ B + path.intercepts.reshape(len(B), 1, -1) + np.reshape(offset, (-1, 1))
    mean = {"gaussian": eta, "binomial": expit(eta), "poisson": np.exp(np.minimum(eta, 99))}
    E = w[:, None] * (y.reshape(len(X), -1) - mean.get(family, softmax(eta, axis=2)))
    return B, (X - w @ X).T @ E, E.sum(axis=1)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
@pytest.mark.parametrize("name", ["lasso", "net", "mcp", "ridge"])
@pytest.mark.parametrize(("p", "compressed"), [(12, False), (130, False), (25, True)])
def test_new_families_and_sparse_columns_are_stationary(p, compressed, name, family):
    rng = np.random.default_rng(p)
    X = problem(100, p, "gaussian")[0] * (rng.random((100, p)) < (0.3 if compressed else 1))
    y, w = response(X, family), rng.integers(0, 4, 100) * 1.0
    w, factors = w / w.sum(), np.append(0, rng.uniform(0.5, 2, p - 1))
    offset = None if family == "multinomial" else rng.normal(0, 0.3, 100)
    penalty, slope = (
        (ridge(), lambda t, a, unit: a * t / unit) if name == "ridge" else PENALTIES[name]
    )
    path = solve_path(
        sparse.csc_array(X) if compressed else X,
        y,
        penalty,
        family=ALL[family],
        weights=w,
        offset=offset,
        factors=factors,
        n_alphas=12,
        min_ratio=1e-5 if name == "ridge" else 0.3 if name == "mcp" else 0.05,
    )
    assert path.converged.all() and len(path.alphas) > 3 and len(path.columns) > 1
    B, G, level = gradients(path, X, y, family, w, 0.0 if offset is None else offset)
    sd = np.sqrt(w @ (X - w @ X) ** 2)[:, None]
    unit = np.sqrt(np.cov(y - offset, aweights=w, ddof=0)) if family == "gaussian" else 1
    S = slope(np.abs(B * sd), path.alphas[:, None, None] * factors[:, None], unit)
    worst = np.where(B == 0, np.abs(G / sd) - S, np.abs(G / sd - np.sign(B) * S)).max()
    assert max(worst, np.abs(level).max()) < 1e-6 * y.std()


def test_a_redundant_column_in_a_group_shares_its_coefficient_and_changes_no_fit():
    X, y = problem(80, 12, "gaussian")
    groups = np.arange(12) // 3
    plain = solve_path(X, y, lasso(), groups=groups)
    wider = np.column_stack([X, 2 * X[:, 0]])
    path = solve_path(wider, y, lasso(), groups=np.append(groups, 0))
    assert_allclose(path.linear_predictor(wider), plain.linear_predictor(X), atol=1e-5)
    assert_allclose(path.dense()[:, 0], 2 * path.dense()[:, 12])


def test_a_tiny_move_across_zero_is_not_skipped():
    # Minimising (b + 1 + 2e-9)^2 / 2 + |b| from 1e-9 takes a tiny step, but mends a violation of 2.
    pieces, one, pull = np.array([[0.0, 1, 0], [np.inf, 0, 0]]), np.ones(1), -1 - 3e-9
    model = quadratic(np.ones((1, 1)), np.array([pull]), np.array([1e-9]), one)
    cd.descend(model, 1.0, pieces, 0.0, 1.0, 1e-6, 10)
    first, ends, beta = np.zeros(1, int), np.arange(2), np.array([1e-9])
    at = cd.Coordinates(first, first, ends, one, 0 * one, one, one, 0 * one)
    state = beta, np.array([[pull]]), np.zeros(1), np.ones((1, 1))
    cd.sweep(one, None, ends, at, *state, None, pieces, 0.0, 1e-6)
    assert_allclose([model.beta[0], beta[0]], -2e-9, rtol=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial"])
def test_sparse_indicators_that_are_mostly_one_converge(family):
    # Their means are large beside their spread, so they magnify an error in the intercept.
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((150, 60)) < np.linspace(0.5, 0.98, 60))
    y, groups = response(X, family), np.arange(60) // 3 if family == "gaussian" else None
    options = {"family": ALL[family], "groups": groups, "min_ratio": 0.05}
    path = solve_path(sparse.csc_array(X), y, lasso(), max_iter=1000, **options)
    assert path.converged.all()
    assert_allclose(path.objective, solve_path(X, y, lasso(), **options).objective, rtol=1e-8)


def group_violation(path, X, y, family, groups, w, slope):
    """Return the largest violation by any group, each of which must be in or out as a whole."""
    B, G, level = gradients(path, X, y, family, w)
    worst = np.abs(level).max()
    for own in (groups == g for g in np.unique(groups)):
        R = np.linalg.cholesky(np.atleast_2d(np.cov(X[:, own].T, aweights=w, ddof=0))).T
        b, g = R @ B[:, own], np.linalg.inv(R).T @ G[:, own]
        size = np.linalg.norm(b, axis=1)
        bar = slope(size, path.alphas[:, None] * np.sqrt(own.sum()), 1)
        gap = np.linalg.norm(g - b * (bar / np.maximum(size, 1e-300))[:, None], axis=1)
        worst = max(worst, np.where(size > 0, gap, gap - bar).max())
        assert ((B[:, own] != 0).all(axis=1) == (size > 0)).all()
    return worst / y.std()


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
@pytest.mark.parametrize("compressed", [False, True])
def test_groups_enter_whole_and_are_stationary(compressed, family):
    rng = np.random.default_rng(1)
    X = problem(150, 14, "gaussian")[0] * (rng.random((150, 14)) < 0.6)
    y, groups = response(X, family), np.array([0, 1, 2, 0, 0, 1, 3, 3, 3, 3, 4, 5, 5, 1])
    given = sparse.csc_array(X) if compressed else X
    path = solve_path(given, y, lasso(), family=ALL[family], groups=groups, n_alphas=12)
    assert path.converged.all() and np.abs(path.coef[0]).max() < 1e-9
    w = np.full(150, 1 / 150)
    assert group_violation(path, X, y, family, groups, w, PENALTIES["lasso"][1]) < 1e-6


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize(
    ("count", "shared", "name"),  # Under MCP a few large groups would separate so few rows.
    [
        (150, 0.3, "lasso"),
        (150, 0.3, "mcp"),
        (150, 0.95, "lasso"),
        (150, 0.95, "mcp"),
        (30, 0.3, "lasso"),
    ],
)
def test_wide_groups_of_uneven_sizes_are_stationary(count, shared, name, family):
    rng = np.random.default_rng(count)
    X = problem(120, 600, "gaussian", shared)[0]
    y, groups, w = response(X, family), rng.integers(0, count, 600), rng.integers(0, 4, 120) * 1.0
    penalty, slope = PENALTIES[name]
    path = solve_path(X, y, penalty, family=ALL[family], groups=groups, weights=w, n_alphas=20)
    assert path.converged.all() and path.coef[1].any() and np.abs(path.coef[0]).max() < 1e-9
    assert group_violation(path, X, y, family, groups, w / w.sum(), slope) < 1e-6
