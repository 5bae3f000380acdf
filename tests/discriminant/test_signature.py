"""Sparse LDA's forward selection, any number of classes, and the probabilities."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import hdstat as hd
from hdstat.discriminant import FAIR, GLDA, SparseLogistic, compare_classifiers
from hdstat.discriminant.calibration import calibrate_scores
from hdstat.discriminant.methods.signature_kernels import row_lasso
from hdstat.sklearn import SparseLDAClassifier


def sample(counts=(30, 20, 12), p=30, seed=0, shift=1.5):
    """Correlated columns, of which two mark each class."""
    rng, codes = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    X = rng.normal(size=(len(codes), p)) + 0.6 * rng.normal(size=(len(codes), 1))
    X[:, : 2 * len(counts)] += shift * np.eye(len(counts))[codes].repeat(2, axis=1)
    return pd.Series(np.array(list("abcd"))[codes], name="y"), pd.DataFrame(X).add_prefix("x")


def moments(y, X):
    Z = (X - X.mean()) / X.std(ddof=0)
    residuals = Z - Z.groupby(y).transform("mean")
    shares = y.value_counts(normalize=True).sort_index().to_numpy()
    return Z, Z.groupby(y).mean(), residuals.T @ residuals / len(y), shares


@pytest.mark.parametrize("counts", [(30, 20), (30, 20, 12, 9)])
def test_the_rule_is_that_of_a_slow_forward_selection(counts):
    y, X = sample(counts, 14)
    Z, M, S, shares = moments(y, X)
    selecting, W = ((1 - g) * S + g * np.trace(S) / 14 * np.eye(14) for g in (0.4, 0.6))
    pairs, used = list(combinations(range(len(counts)), 2)), []

    def distances(columns):
        gaps = [(M.iloc[k] - M.iloc[m])[columns].to_numpy() for k, m in pairs]
        return np.array([g @ np.linalg.solve(selecting.loc[columns, columns], g) for g in gaps])

    for _ in range(6):
        weights = np.sqrt([shares[k] * shares[m] for k, m in pairs]) / (4 + distances(used)) ** 3
        used.append(max(X.columns.difference(used), key=lambda c: weights @ distances([*used, c])))
    A = np.linalg.solve(W.loc[used, used], M[used].T)
    scores = Z[used].to_numpy() @ A - np.diag(M[used].to_numpy() @ A) / 2 + np.log(shares)
    result = hd.SparseLDA(y, X).fit(n_features=6, shrinkage=0.6)
    assert set(result.selected) == set(used)
    assert_allclose(result.predict_proba(calibrate=False), special.softmax(scores, 1), atol=1e-10)
    by_hand = X[used] @ result.params.loc[used] + result.params.loc["Intercept"]
    assert_allclose(by_hand, result.decision_function(X), atol=1e-10)
    scale = X.std(ddof=0).to_numpy()
    assert_allclose(np.linalg.inv(result.precision), W * np.outer(scale, scale), atol=1e-9)


def test_without_shrinkage_or_selection_it_is_plain_lda():
    y, X = sample(p=8)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(X, y).predict_proba(X)
    for result in (hd.SparseLDA(y, X).fit(n_features=8, shrinkage=1e-10), GLDA(y, X).fit()):
        assert_allclose(result.predict_proba(calibrate=False), expected, atol=1e-7)


def test_the_multinomial_comparator_meets_its_optimality_conditions():
    y, X = sample(p=10)
    Z, marks = moments(y, X)[0], pd.get_dummies(y, dtype=float)
    result = SparseLogistic(y, X).fit(0.3)
    pulls = Z.T @ (marks - result.predict_proba(calibrate=False))
    bound, slopes = 0.3 * (Z.T @ marks).abs().max(axis=None), result.standardized_params
    assert 0 < len(slopes) < 10 and pulls.abs().max(axis=None) < bound * 1.0001
    assert_allclose(pulls.loc[slopes.index] * slopes, bound * slopes.abs(), 1e-4)


def test_the_group_lasso_meets_its_optimality_conditions():
    rng = np.random.default_rng(0)
    G, H, B = np.cov(rng.normal(size=(12, 40))), rng.normal(size=(3, 12)), np.zeros((3, 12))
    assert row_lasso(G, H.copy(), B, 1.5, 1e-10, 1000)
    slope, size = H - B @ G, np.linalg.norm(B, axis=0)
    on = size > 0
    assert 0 < on.sum() < 12
    assert_allclose(slope[:, on], 1.5 * B[:, on] / size[on], atol=1e-8)
    assert (np.linalg.norm(slope[:, ~on], axis=0) <= 1.5).all()


def test_a_graph_gives_the_graphical_lassos_precision_and_sparse_means():
    y, X = sample((40, 40), 12)
    Z, _, S, _ = moments(y, X)
    result = hd.SparseLDA(y, Z).fit(graph_alpha=0.1, shift_alpha=0.5)
    expected = hd.GraphicalLasso.from_covariance(S).fit(0.1).precision
    assert_allclose(result.precision, expected, atol=0.02)
    assert 0 < len(result.edges) < 66 and set(result.shifted) <= {"x0", "x1", "x2", "x3"}


def test_screening_gives_a_small_class_its_markers():
    y, X = sample((60, 60, 6), 200, shift=3)
    X.loc[y == "a", "x100":] += 3
    assert {"x4", "x5"} <= set(hd.SparseLDA(y, X, screen=8).fit().screened)


@pytest.mark.parametrize(("name", "most"), [("Golub", 110), ("khan", 90)])
def test_real_signatures_are_short_and_accurate(name, most):
    model = hd.SparseLDA.from_formula("label ~ .", hd.datasets.load(name))
    result = model.fit()
    assert len(result.selected) <= most and result.error < 0.11
    short, longer = (model.fit(n_features=size, shrinkage=0.75) for size in (7, 230))
    assert len(short.selected) == 7 and len(longer.selected) == 230
    assert len(model.fit(size_cost=1).selected) < len(result.selected)


def test_the_error_by_size_selects_in_each_fold():
    y, X = sample(p=60)
    result = hd.SparseLDA(y, X, screen=20).fit(shrinkage=0.5, n_features=[2, 6], n_folds=3)
    fold = result.held_out["fold"]
    for size in (2, 6):
        wrong = 0
        for out in (fold == k for k in range(3)):
            model = hd.SparseLDA(y[~out], X[~out], screen=20, priors=result.model.priors)
            scores = model.fit(shrinkage=0.5, n_features=size).decision_function(X[out])
            wrong += (scores.idxmax(axis=1) != y[out]).sum()
        assert_allclose(result.error_by_size.loc[size, "cv_error"], wrong / len(y))


def test_held_out_classes_come_from_fits_that_never_saw_the_fold():
    y, X = sample(p=60, shift=0.8)
    options = {"screen": 20, "priors": [0.2, 0.3, 0.5]}
    rows = hd.SparseLDA(y, X, **options).fit(n_folds=4, shrinkage=[0.7, 0.2]).held_out
    for out in (rows["fold"] == k for k in range(4)):
        model = hd.SparseLDA(y[~out], X[~out], **options)
        inner = model.fit(folds=rows["fold"][~out], shrinkage=[0.7, 0.2])
        assert inner.predict(X[out]).tolist() == rows["predicted"][out].tolist()


def test_results_of_many_classes():
    y, X = sample()
    result = hd.SparseLDA(y, X, screen=10).fit()
    rows, chances = result.held_out, result.predict_proba(X)
    assert_allclose(result.confusion, metrics.confusion_matrix(y, rows["predicted"]))
    assert_allclose(result.glance().loc[0, "error"], np.mean(rows["predicted"] != y))
    assert chances.idxmax(axis=1).tolist() == result.predict(X).tolist()
    areas = [metrics.auc(*result.roc.loc[label].T.to_numpy()) for label in "abc"]
    assert_allclose(result.auc, np.mean(areas))
    tidy = result.tidy().pivot(index="term", columns="class", values="estimate")
    assert_allclose(tidy.loc[result.params.index], result.params)
    assert_allclose(result.mean_difference.T, (X.groupby(y).mean() - X.mean())[result.screened])
    assert result.interactions.empty and "Positive class" not in result.summary().facts
    assert result.predict(X.head(2).assign(x0=[np.nan, 1])).isna().tolist() == [True, False]
    result.plot_diagnostics().canvas.draw()
    table = compare_classifiers("y ~ .", X.assign(y=y), screen=10)
    assert table.loc["SparseLDA", "error"] == result.error and "GLDA" in table.index
    assert_allclose(SparseLDAClassifier(screen=10).fit(X, y).predict_proba(X), chances)


def test_order_units_and_names_of_many_classes_do_not_matter():
    (y, X), rng = sample((20, 20, 12), 40), np.random.default_rng(0)
    moved = (X + 50) * rng.choice([-1, 1], 40) * 10 ** rng.uniform(-6, 6, 40)
    moved = moved.sample(frac=1, axis=1, random_state=0).sample(frac=1, random_state=0)
    plain = hd.SparseLDA(y, X, screen=15).fit()
    result = hd.SparseLDA(y.map({"a": 3, "b": 1, "c": 2}), moved, screen=15).fit()
    assert result.selected == plain.selected
    assert_allclose(
        result.predict_proba(moved).sort_index()[[3, 1, 2]], plain.predict_proba(), 1e-4
    )


def test_groups_keep_random_labels_of_many_classes_from_being_learnt():
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(30), 3)
    X = rng.normal(size=(30, 600))[patient] + 0.5 * rng.normal(size=(90, 600))
    model = hd.SparseLDA(patient % 3, X, screen=50)
    assert model.fit().error < 0.2 and model.fit(groups=patient).error > 0.5


def test_the_curve_of_two_classes_is_a_shrunk_logistic_regression():
    y = np.repeat([0, 1], [70, 30])
    s = np.random.default_rng(0).normal(size=100) + y - 0.8
    reach = np.quantile(abs(s), 0.9)
    u, targets = np.arcsinh(np.clip(s / reach, -2, 2)), np.where(y, 31 / 32, 1 / 72)
    best = optimize.minimize(
        lambda t: np.sum(np.logaddexp(0, t[0] + t[1] * u) - targets * (t[0] + t[1] * u)), [0, 0]
    )
    b = best.x[1] * (1 - 2 / (2 * (100 * stats.bernoulli(targets.mean()).entropy() - best.fun)))
    a = optimize.brentq(lambda a: special.expit(a + b * u).sum() - 30, -9, 9)
    expected = a + b * np.arcsinh(s / reach) - np.log(30 / 70) + special.logit(0.1)
    curve = calibrate_scores(np.c_[0 * s, s], y, np.array([0.9, 0.1]))
    assert_allclose(np.diff(curve(np.c_[0 * s, s]))[:, 0], expected, atol=1e-4)
    assert_allclose(np.exp(curve(np.array([[0, curve.cut]]))), 0.5)


@pytest.mark.parametrize("kind", [hd.SparseLDA, FAIR])
@pytest.mark.parametrize("shift", [0, 1])
def test_the_mean_probability_is_the_prior_and_predictions_follow_it(kind, shift):
    means = []
    for seed in range(4):
        result = kind(*sample((50, 50), seed=seed, shift=shift), priors=[0.95, 0.05]).fit()
        new = sample((1900, 100), seed=99, shift=shift)[1]
        chances, called = result.predict_proba(new)["b"], result.predict(new) == "b"
        assert (called == (chances > 0.5)).all()
        assert (called == (result.decision_function(new) > result.cut)).all()
        means.append(chances.mean())
    assert abs(np.mean(means) - 0.05) < 0.015


@pytest.mark.parametrize(("kind", "counts"), [(hd.SparseLDA, (30, 20, 12)), (hd.Quadro, (30, 30))])
def test_new_rows_need_only_the_selected_columns(kind, counts):
    y, X = sample(counts, 40)
    options = {"n_features": 4} if kind is hd.SparseLDA else {"alpha": 0.5, "ratio": 0.5}
    for model in (kind(y, X, screen=20), kind.from_formula("y ~ .", X.assign(y=y), screen=20)):
        result = model.fit(**options)
        panel = X[sorted(result.selected)].assign(note="text")
        assert 1 < len(result.selected) < 20
        assert_allclose(result.predict_proba(panel), result.predict_proba(X))
        panel.iloc[1, 0] = np.nan
        assert result.predict(panel.head(2)).isna().tolist() == [False, True]
        with pytest.raises(hd.InputError, match=f"no column '{result.selected[0]}'"):
            result.predict(panel.drop(columns=result.selected[0]))


def test_the_summary_keeps_the_confusion_of_many_classes_in_one_piece():
    y, X = np.repeat([f"Type{k}" for k in range(6)], 5), sample((15, 15), 4)[1]
    lines = str(hd.SparseLDA(y, X).fit(shrinkage=0.5).summary()).splitlines()
    (header,) = (line for line in lines if line.startswith("actual"))
    assert header.split()[3:] == [*np.unique(y), "error", "prior"]
