"""What all classifiers share: screening, tuning, the error estimate, priors and input."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

import hdstat as hd
from hdstat.discriminant import FAIR, GLDA, LPD, ROAD, Scout, SparseLogistic, compare_classifiers
from hdstat.sklearn import GraphicalLassoCovariance, SparseLDAClassifier

KINDS = [hd.SparseLDA, hd.Quadro, GLDA, FAIR, Scout, LPD, ROAD, SparseLogistic]


def sample(n=(40, 25), p=20, design="both", seed=0):
    frame = hd.datasets.simulate_classes(design, n, p, seed=seed)
    return frame.pop("label"), frame


@pytest.mark.parametrize("tune", ["cv", "ebic"])
def test_held_out_scores_are_those_of_a_hand_written_nested_loop(tune):
    y, X = sample(seed=3)
    grid = [{"precision_alpha": rho, "mean_alpha": 0} for rho in (3.0, 0.2, 0.01)]
    result = hd.SparseLDA(y, X, screen=8, priors="equal").fit(
        tune, precision_alphas=[3.0, 0.2, 0.01], mean_alpha=0, n_folds=4
    )
    fold, positive = result.held_out["fold"], y == "B"

    def fit(rows, point):
        return hd.SparseLDA(y[rows], X[rows], screen=8, priors="equal").fit(**point)

    def criterion(outer, point):
        if tune == "ebic":
            return fit(fold != outer, point).ebic
        inner = [k for k in range(4) if k != outer]
        scores = pd.concat(
            [fit(~fold.isin([outer, k]), point).decision_function(X[fold == k]) for k in inner]
        )
        margin = scores.where(positive, -scores)
        losses = (margin < 0, np.logaddexp(0, -margin))
        return tuple(round(loss.groupby(y).mean().mean(), 10) for loss in losses)

    for outer in range(4):
        best = min(grid, key=lambda point: criterion(outer, point))
        expected = fit(fold != outer, best).decision_function(X[fold == outer])
        assert_allclose(result.held_out["score"][fold == outer], expected, atol=0.02)


@pytest.mark.parametrize("kind", [hd.SparseLDA, hd.Quadro])
def test_screening_noise_does_not_flatter_the_error(kind):
    X, y = np.random.default_rng(0).normal(size=(60, 3000)), np.arange(60) % 2
    result = kind(y, X, screen=15).fit()
    screened_once = kind(y, X[:, [int(name[1:]) - 1 for name in result.screened]]).fit()
    assert screened_once.error < 0.25 and result.error > 0.33
    assert "not clearly better" in " ".join(result.summary().notes)
    assert np.abs(result.predict_proba()[1] - 0.5).mean() < 0.15


def test_screening_is_by_welch_t():
    y, X = sample(p=60)
    t = stats.ttest_ind(X[y == "A"], X[y == "B"], equal_var=False).statistic
    assert set(GLDA(y, X, screen=12).fit().screened) == set(X.columns[np.argsort(-abs(t))[:12]])


def test_held_out_measures():
    y, X = sample()
    result = GLDA(y, X).fit()
    rows = result.held_out
    assert rows["actual"].equals(y.rename("actual"))
    assert_allclose(result.confusion, metrics.confusion_matrix(y, rows["predicted"]))
    assert_allclose(result.error, np.mean(rows["predicted"] != y))
    assert_allclose(result.auc, metrics.roc_auc_score(y, rows["score"]))
    assert result.glance().loc[0, "error"] == result.error
    assert result.tidy().set_index("term")["estimate"].to_dict() == result.params.to_dict()
    wilson = stats.binomtest(round(65 * result.error), 65).proportion_ci(0.9, "wilson")
    assert_allclose(result.error_conf_int(0.1), wilson)
    scores = rows.groupby("actual")["score"]
    within = scores.var(ddof=0) @ scores.size() / 65
    assert_allclose(result.rayleigh_quotient, np.ptp(scores.mean()) ** 2 / within)
    balanced = GLDA(y, X, priors="equal").fit()
    accuracy = metrics.balanced_accuracy_score(y, balanced.held_out["predicted"])
    assert_allclose(balanced.error, 1 - accuracy)


def test_calibration_improves_the_probabilities_and_decides_the_class():
    (y, X), (labels, new) = sample(80, 1000, "variance"), sample(600, 1000, "variance", seed=1)
    result = Scout(y, X, screen=40).fit()
    calibrated, raw = result.predict_proba(new), result.predict_proba(new, calibrate=False)
    assert metrics.log_loss(labels, calibrated) < metrics.log_loss(labels, raw)
    assert calibrated.idxmax(axis=1).tolist() == result.predict(new).tolist()


def test_one_wild_value_does_not_flatten_the_probabilities():
    (y, X), (labels, new) = sample(200, design="variance"), sample(2000, design="variance", seed=1)
    clean = metrics.log_loss(labels, GLDA(y, X).fit().predict_proba(new))
    X.loc[0, "x1"] = 1e4  # in class A, on the side of B
    assert metrics.log_loss(labels, GLDA(y, X).fit().predict_proba(new)) < 1.2 * clean


@pytest.mark.parametrize("kind", KINDS)
def test_the_chosen_values_repeat_the_fit(kind):
    model = kind(*sample(), screen=5)
    tuned = model.fit(n_folds=3)
    again = model.fit(**tuned.chosen)
    assert_allclose(again.decision_function(), tuned.decision_function(), atol=1e-3)


def test_notes_point_to_a_longer_grid_and_to_equal_priors():
    y, X = sample(200, design="variance")
    assert "alphas= can" in ROAD(y, X).fit(alphas=[0.99, 0.3]).summary().notes[-1]
    rare = GLDA(*sample((95, 6), design="covariance")).fit()
    assert "priors='equal'" in rare.summary().notes[-1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [(30, 30), (40, 20)])
def test_origin_units_order_labels_and_redundant_columns_do_not_matter(kind, n):
    (y, X), rng = sample(n, 70), np.random.default_rng(0)
    plain = kind(y, X, screen=10).fit()
    moved = (X + rng.normal(0, 100, 70)) * rng.choice([-1, 1], 70) * 10 ** rng.uniform(-6, 6, 70)
    moved = moved.sample(frac=1, axis=1, random_state=0).sample(frac=1, random_state=0)
    moved = moved.assign(flat=0.1, copy=3 - 2 * moved[plain.selected[0]])
    result = kind(y.map({"A": "yes", "B": "no"}), moved, screen=10).fit()
    assert result.chosen == plain.chosen and set(result.selected) == set(plain.selected)
    assert_allclose(
        -result.decision_function(moved).sort_index(), plain.decision_function(), atol=1e-4
    )
    assert (result.model.constant, result.model.aliased) == (["flat"], ["copy"])


@pytest.mark.parametrize("kind", KINDS)
def test_priors_move_the_cut_towards_the_least_error(kind):
    (y, X), (labels, new) = sample(300, design="variance"), sample((3600, 400), 20, "variance", 1)
    options = {"ratio": 1, "diagonal_weight": 1} if kind is hd.Quadro else {}
    fits = [kind(y, X, screen=5, priors=p).fit(**options) for p in (None, {"B": 0.1, "A": 0.9})]
    even, informed = (np.mean(fit.predict(new) != labels) for fit in fits)
    assert informed < 0.11 and informed < even - 0.08


@pytest.mark.parametrize("kind", KINDS)
def test_the_smallest_classes_and_a_perfect_separator(kind):
    y, X = sample((9, 5), 20)
    X = X.assign(rare=np.eye(14)[0], tell=(y == "B") * 1.0)
    result = kind(y, X, screen=6).fit()
    # A pseudo-inverse is blind to directions without within-class spread.
    assert kind is GLDA or result.predict(X).tolist() == y.tolist()
    assert np.isfinite(result.held_out["score"]).all()
    assert np.isfinite(result.predict_proba()).all(axis=None)


@pytest.mark.parametrize("kind", KINDS)
def test_a_lone_column_that_is_constant_in_some_folds(kind):
    result = kind(np.arange(12) % 2, np.eye(12)[0]).fit()
    assert 0 <= result.error <= 1 and result.summary().facts["Predictors screened in"] == "1 of 1"


def test_predictions_keep_the_users_labels_and_index():
    y, X = sample()
    for labels in ([7, 3], [True, False], ["sick", "well"]):
        result = GLDA(y.map(dict(zip("AB", labels, strict=True))), X).fit()
        new = X.iloc[[0, 1, -1]].set_axis(list("pqq"))
        assert result.predict(new).dtype == pd.Series(labels).dtype
        assert list(result.predict_proba(new)) == sorted(labels)
        new.iloc[1, 0] = np.nan
        assert result.predict(new).isna().tolist() == [False, True, False]
        assert result.predict(new).index.tolist() == list("pqq") and result.predict(X.head(0)).empty


@pytest.mark.parametrize("kind", [hd.SparseLDA, hd.Quadro])
def test_workers_give_the_same_answer(kind):
    model = kind(*sample(), screen=6)
    with joblib.parallel_config("threading"):
        shared = model.fit(n_jobs=2).held_out
    pd.testing.assert_frame_equal(shared, model.fit().held_out, check_exact=True)
    assert not model.fit(seed=1).held_out["fold"].equals(shared["fold"])


def test_comparison_uses_the_same_folds():
    data = hd.datasets.simulate_classes("covariance", 120, 20)
    table = compare_classifiers("label ~ .", data, screen=10, n_folds=3)
    assert len(table) == 9 and table["error"].idxmin() in ("Quadro", "Logistic (products)")
    assert table["se_vs_best"].min() == 0
    alone = FAIR.from_formula("label ~ .", data, screen=10).fit(n_folds=3)
    assert table.loc["FAIR", "error"] == alone.error
    reseeded = alone.model.fit(seed=5)
    assert reseeded.auc != alone.auc
    assert hd.compare(alone, reseeded)["auc"].tolist() == [alone.auc] * 2
    with pytest.raises(hd.InputError, match="same rows"):
        hd.compare(alone, FAIR.from_formula("label ~ .", data.iloc[1:]).fit())
    with pytest.raises(hd.InputError, match="same order"):
        hd.compare(alone, FAIR.from_formula("label ~ .", data.sort_values(["label", "x1"])).fit())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y, X: hd.Quadro(y.mask(y.index < 9, "C"), X), r"two classes.*'A', 'B', 'C'"),
        (lambda y, X: hd.SparseLDA(y.mask(y.index < 9, "C"), X).fit("ebic"), "takes two classes"),
        (lambda y, X: hd.SparseLDA(y.mask(y.index < 2, "C"), X), "'C' of 'label' has only 2"),
        (lambda y, X: hd.SparseLDA(y, X).fit(n_features=3, mean_alpha=0), "either.*'mean_alpha'"),
        (lambda y, X: hd.SparseLDA(y, X).fit("ebic", method="forward"), "either.*'tune'"),
        (lambda y, X: hd.SparseLDA(y, X, screen=4).fit(n_features=5), "1 to 4.*Raise screen"),
        (lambda y, X: hd.SparseLDA(y, X).fit(n_features=2.5), "n_features"),
        (lambda y, X: hd.SparseLDA(y, X).fit(shift_alpha=0.1), "graph_alpha"),
        (lambda y, X: hd.SparseLDA(y, X).fit(shrinkage=2), "shrinkage"),
        (lambda y, X: hd.Quadro(y[:43], X[:43]), "'B' of 'label' has only 3"),
        (lambda y, X: hd.SparseLDA(y, (y == "A") * 1.0), "constant within each class"),
        (lambda y, X: hd.SparseLDA(y, X * 0), "No predictor varies"),
        (lambda y, X: hd.SparseLDA(y, X, screen=0), "screen"),
        (lambda y, X: hd.SparseLDA(y, X, priors=[0.5, 0.6]), "sum to 1"),
        (lambda y, X: hd.SparseLDA(y, X, priors=[0, 1]), "priors"),
        (lambda y, X: hd.SparseLDA(y, X, priors=0.3), "each of 'A', 'B'"),
        (lambda y, X: hd.SparseLDA(y, X, priors={"A": 0.5, "c": 0.5}), "classes are 'A', 'B'"),
        (lambda y, X: hd.SparseLDA(y, X).fit("aic"), "tune"),
        (lambda y, X: hd.SparseLDA(y, X).fit(precision_alpha=0), "precision_alpha"),
        (lambda y, X: hd.SparseLDA(y, X).fit(mean_alphas=[]), "mean_alphas is empty"),
        (lambda y, X: hd.SparseLDA(y, X).fit(n_folds=2), "n_folds"),
        (lambda y, X: hd.Quadro(y, X).fit([0.5, 0.1]), "alphas to choose"),
        (lambda y, X: hd.Quadro(y, X).fit("ebic"), "'cv'"),
        (lambda y, X: hd.Quadro(y, X).fit(kurtosis=-1), "kurtosis"),
        (lambda y, X: hd.Quadro(y, X).fit(moments="huber"), "moments"),
        (lambda y, X: GLDA(y, X).fit().plot_tuning(), "not tuned"),
        (lambda y, X: compare_classifiers("y ~ .", X.assign(y=y), ["SVM"]), "'SparseLDA'"),
        (lambda y, X: hd.datasets.simulate_classes("both", p=5), "p must"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(hd.InputError, match=message):
        call(*sample())


@pytest.mark.parametrize("kind", [hd.SparseLDA, hd.Quadro])
def test_an_oversized_problem_is_refused_with_the_way_out(kind):
    X = np.random.default_rng(0).normal(size=(10, 100_000))
    with pytest.raises(hd.InputError, match=r"GB.*screen="):
        kind(np.arange(10) % 2, X, screen=None).fit()


def patients():
    """Three rows for each of 30 patients, whose labels have nothing to do with the columns."""
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(30), 3)
    X = rng.normal(size=(30, 300))[patient] + 0.5 * rng.normal(size=(90, 300))
    return pd.Series(patient % 2, name="y"), pd.DataFrame(X).add_prefix("x"), patient


@pytest.mark.parametrize("kind", KINDS)
def test_groups_stay_in_one_fold_and_random_labels_are_not_learnt(kind):
    y, X, patient = patients()
    result = kind(y, X, screen=20).fit(groups=patient)
    assert (result.held_out["fold"].groupby(patient).nunique() == 1).all()
    assert result.error > 0.3 and result.summary().facts["Groups"] == 30


def test_every_way_to_give_groups_or_folds_agrees():
    y, X, patient = patients()
    data, model = X.assign(patient=[f"p{i}" for i in patient]), FAIR(y, X)
    expected = model.fit(groups=patient)
    assert model.fit().error < expected.error / 2  # folds of rows recognise the patient
    for result in (
        FAIR(y, X, groups=patient).fit(),
        FAIR(y, data, groups="patient").fit(),
        FAIR.from_formula("y ~ .", data.assign(y=y), groups="patient").fit(),
        model.fit(folds=expected.held_out["fold"]),
    ):
        assert_allclose(result.held_out["score"], expected.held_out["score"])
        assert_allclose(result.decision_function(X), expected.decision_function())
    table = compare_classifiers("y ~ .", data.assign(y=y), "FAIR", groups="patient")
    assert table.loc["FAIR", "error"] == expected.error
    with pytest.raises(hd.InputError, match="groups"):
        hd.compare(model.fit(), expected)
    with pytest.raises(hd.InputError, match="at least 3 groups or folds"):
        model.fit(folds=patient % 4)


def test_copies_within_a_group_do_not_narrow_the_errors_interval():
    y, X = sample(p=20)
    folds, rows = np.arange(65) % 5, np.repeat(np.arange(65), 3)
    once = GLDA(y, X).fit(folds=folds)
    thrice = GLDA(y.to_numpy()[rows], X.to_numpy()[rows]).fit(groups=rows, folds=folds[rows])
    assert_allclose(thrice.error_conf_int(), once.error_conf_int())
    # They differ only by the interpolation of one quantile.
    assert_allclose(thrice.predict_proba(X.to_numpy()), once.predict_proba(X), atol=2e-3)
    assert_allclose(hd.compare(thrice)["se"], hd.compare(once)["se"])


@pytest.mark.parametrize(("tune", "column"), [("cv", "cv_error"), ("ebic", "ebic")])
def test_the_score_is_the_criterion(tune, column):
    table = hd.SparseLDA(*sample(), screen=5).fit(tune, method="alternating").tuning.query("usable")
    assert table["score"].tolist() == table[column].tolist()
    assert table.query("chosen")["score"].item() == table["score"].min()


def test_scikit_learn_estimators_pair_groups_by_position():
    y, X, patient = patients()
    groups, X = pd.Series(patient, np.arange(90) + 100), X.iloc[:, :8]
    held = SparseLDAClassifier().fit(X, y, groups).results_.held_out
    assert (held["fold"].groupby(patient).nunique() == 1).all()
    pd.testing.assert_frame_equal(
        GraphicalLassoCovariance("cv").fit(X, groups=groups).results_.tuning,
        hd.GraphicalLasso(X).fit("cv", groups=patient).tuning,
    )
