"""Sparse LDA and the linear comparators, against dense formulas and other libraries."""

from math import comb, log

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from sklearn.covariance import graphical_lasso
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Lasso, LogisticRegression

import hdstat as hd
from hdstat.discriminant import FAIR, GLDA, LPD, ROAD, Scout, SparseLogistic
from hdstat.discriminant.methods.rules import Pooled
from hdstat.discriminant.methods.sparse_lda import LDAProblem


def sample(n=(70, 30), p=15, seed=0):
    """Unequal classes in standardised columns, so that the data's units are the model's."""
    frame = hd.datasets.simulate_classes("ar1", n, p, zeros=0.6, signal=8, seed=seed)
    return (frame.pop("label") == "B").to_numpy(), stats.zscore(frame.to_numpy())


def moments(y, X):
    pooled = sum(np.cov(X[rows].T, bias=True) * rows.mean() for rows in (y, ~y))
    return X[y].mean(axis=0) - X[~y].mean(axis=0), pooled


def residual_scatter(y, X, delta):
    midpoint = X.mean(axis=0) + (np.sum(~y) - np.sum(y)) / len(y) * delta
    residuals = X - midpoint - np.where(y[:, None], delta, -delta)
    return midpoint, residuals.T @ residuals / len(y)


def slopes(result):
    return result.params.reindex(result.model.exog_names, fill_value=0).to_numpy()


def test_scatter_is_the_mean_outer_product_of_the_residuals():
    (y, X), delta = sample(), np.random.default_rng(0).normal(size=15)
    found = LDAProblem(Pooled.of(X, y), True).scatter(delta)
    assert_allclose(found, residual_scatter(y, X, delta)[1], rtol=0, atol=1e-12)


@pytest.mark.parametrize("diagonal", [True, False])
def test_sparse_lda_is_where_plain_alternation_ends(diagonal):
    y, X = sample()
    result = hd.SparseLDA(y, X).fit(
        precision_alpha=0.1, mean_alpha=0.2, penalize_diagonal=diagonal, gamma=(0.3, 0.7)
    )
    half, weight = moments(y, X)[0] / 2, 4 * 0.7 * 0.3
    delta, lam = half, None
    for _ in range(40):
        midpoint, S = residual_scatter(y, X, delta)
        C = graphical_lasso(S + 0.1 * diagonal * np.eye(15), 0.1, tol=1e-10, enet_tol=1e-12)[1]
        lam = lam or 0.2 * 2 * weight * np.abs(C @ half).max()
        root = np.linalg.cholesky(C).T
        lasso = Lasso(lam / (2 * 15 * weight), fit_intercept=False, tol=1e-12)
        delta = lasso.fit(root, root @ half).coef_
    assert 0 < len(result.shifted) == np.count_nonzero(delta) < 15
    assert_allclose(result.mean_difference, 2 * delta, atol=1e-5)
    assert_allclose(result.precision, C, atol=1e-4)
    assert_allclose(
        result.decision_function(X), log(3 / 7) + 2 * (X - midpoint) @ C @ delta, atol=1e-4
    )
    v, edges = np.count_nonzero(delta), np.count_nonzero(np.triu(C, 1))
    fit = 100 * (np.sum(C * S) - np.linalg.slogdet(C)[1])
    size = (v + edges) * log(100) + 0.6 * log(comb(15, v)) + 2.8 * edges * log(15)
    assert_allclose(result.ebic, fit + size, rtol=1e-5)


def test_a_collapsed_mean_difference_warns_and_is_never_chosen():
    model = hd.SparseLDA(*sample())
    with pytest.warns(UserWarning, match="absorbed the mean difference"):
        empty = model.fit(precision_alpha=0.01, mean_alpha=0.95)
    assert not empty.selected and not empty.predict().any()
    assert_allclose(empty.predict_proba()[True], 0.3)
    assert "empty" in str(empty.summary())
    empty.plot_diagnostics().canvas.draw()
    for tune in ("cv", "ebic"):
        assert (
            model.fit(tune, precision_alpha=0.01, mean_alphas=[0, 0.95]).chosen["mean_alpha"] == 0
        )


def test_rough_graphs_do_not_keep_the_alternation_from_settling():
    golub = hd.datasets.load("Golub")
    model = hd.SparseLDA.from_formula("label ~ .", golub, screen=100)
    assert model.fit(precision_alpha=0.4, mean_alpha=0.2, max_iter=100).converged


def test_no_column_takes_on_a_difference_that_the_data_do_not_show():
    golub = hd.datasets.load("Golub")
    model = hd.SparseLDA.from_formula("label ~ .", golub, screen=200)
    # Left alone, the alternation gives a gene over five times the largest difference.
    result = model.fit(precision_alpha=0.2, mean_alpha=0.05)
    genes = golub[result.screened]
    observed = genes.groupby(golub["label"], observed=True).mean().diff().iloc[1] / genes.std()
    assert 0 < (result.mean_difference / genes.std()).abs().max() < 1.1 * observed.abs().max()


def test_an_unfinished_fit_warns_once():
    with pytest.warns(hd.ConvergenceWarning, match="max_iter") as caught:
        assert (
            not hd.SparseLDA(*sample())
            .fit(precision_alpha=0.1, mean_alpha=0.2, max_iter=1)
            .converged
        )
    assert len(caught) == 1


def test_one_divisor_everywhere():
    """With no penalty to speak of, every linear rule is the LDA of maximum likelihood."""
    y, X = sample()
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(X, y).decision_function(X)
    for result in (
        GLDA(y, X).fit(),
        Scout(y, X).fit(alpha=1e-9),
        hd.SparseLDA(y, X).fit(precision_alpha=1e-9, mean_alpha=0),
        LPD(y, X).fit(alpha=1e-9),
    ):
        assert_allclose(result.decision_function(), expected, atol=1e-5)
    road = ROAD(y, X).fit(alpha=1e-9)
    assert_allclose(slopes(road), slopes(GLDA(y, X).fit()), atol=1e-3)


def test_glda_with_more_columns_than_rows():
    y, X = sample((12, 8), 40)
    gap, S = moments(y, X)
    assert_allclose(slopes(GLDA(y, X).fit()), np.linalg.pinv(S, 1e-10) @ gap, atol=1e-9)


def test_fair():
    y, X = sample(p=200)
    gap, S = moments(y, X)
    order = np.argsort(-np.abs(stats.ttest_ind(X[y], X[~y], equal_var=False).statistic))

    def merit(m):
        signal = np.sum((gap**2 / S.diagonal())[order[:m]])
        return (signal + m * 40 / 2100) ** 2 / (100 * m / 2100 + signal)

    kept = np.isin(np.arange(200), order[: max(range(1, 201), key=merit)])
    assert_allclose(slopes(FAIR(y, X).fit()), kept * gap / S.diagonal())
    y, X = sample((50, 50), 200)
    X[:, :3] += 2 * y[:, None]
    assert len(FAIR(y, X).fit().selected) < 100


def test_lpd_solves_its_programme_and_passes_over_infeasible_bounds():
    y, X = sample((15, 10), 60)
    gap, S = moments(y, X)
    result = LPD(y, X).fit()
    assert 0 < result.tuning["usable"].sum() < len(result.tuning)
    bound = result.chosen["alpha"] * np.abs(gap).max()
    x = optimize.linprog(np.ones(120), np.block([[S, -S], [-S, S]]), np.r_[gap, -gap] + bound).x
    direction = slopes(result) / np.abs(slopes(result)).sum()
    assert_allclose(direction, (x[:60] - x[60:]) / x.sum(), atol=1e-8)
    with pytest.raises(hd.InputError, match="Raise alpha"):
        LPD(y, X).fit(alpha=1e-4)


@pytest.mark.parametrize("products", [False, True])
def test_sparse_logistic_against_scikit_learn(products):
    y, X = sample(p=5)
    i, j = np.triu_indices(5 * products)
    Z = stats.zscore(np.c_[X, X[:, i] * X[:, j]])
    alpha = 0.2 * np.abs(Z.T @ (y - y.mean())).max()
    other = LogisticRegression(C=1 / alpha, l1_ratio=1, solver="saga", tol=1e-9, max_iter=10**5)
    result = SparseLogistic(y, X).fit(products=products, alpha=0.2)
    expected = other.fit(Z, y).predict_proba(Z)
    assert_allclose(result.predict_proba(calibrate=False), expected, atol=1e-5)
    assert result.interactions.empty != products


def test_sparse_lda_beats_plain_lda_on_a_banded_precision():
    def errors(seed):
        draw = {"design": "ar1", "p": 50, "signal": 14, "design_seed": seed}
        data = hd.datasets.simulate_classes(n=80, seed=seed, **draw)
        new = hd.datasets.simulate_classes(n=2000, seed=seed + 100, **draw)
        fits = (kind.from_formula("label ~ .", data).fit() for kind in (hd.SparseLDA, GLDA))
        return [np.mean(fit.predict(new) != new["label"]) for fit in fits]

    sparse, plain = np.mean([errors(seed) for seed in range(3)], axis=0)
    assert sparse < 0.7 * plain
