import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import hdstat as hd

REFERENCE = Path(__file__).parent / "reference"
CASES = json.loads((REFERENCE / "cases.json").read_text())["glasso"]


def chain(n=300, p=12, seed=0):
    """Rows whose graph joins each column to the next."""
    return hd.datasets.simulate_classes("ar1", n, p, zeros=1, seed=seed).drop(columns="label")


def factor_rows(n, p, seed, noise=1.0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 2)) @ rng.normal(size=(2, p)) + noise * rng.normal(size=(n, p))


def assert_certified(result, X, penalize_diagonal=True):
    """Recompute the duality gap with determinants."""
    S, C, U = np.cov(X.T, bias=True), result.precision.to_numpy(), result.covariance.to_numpy()
    bounds = result.alpha * (1 - np.eye(len(C)) * (not penalize_diagonal))
    assert (np.abs(U - S) <= bounds + 1e-12 * np.abs(S).max()).all()
    logdets = sum(2 * np.log(np.linalg.cholesky(M).diagonal()).sum() for M in (C, U))
    gap = np.sum(C * S + bounds * np.abs(C)) - logdets - len(C)
    rounding = 1e-14 * np.abs(C * S).sum() + 1e-11
    assert -rounding <= gap <= result.duality_gap + rounding
    assert result.duality_gap >= 0 and np.array_equal(C, C.T)


@pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c['input']}-{c['rho']}")
def test_against_r(case):
    X = pd.read_csv(REFERENCE / case["input"])
    result = hd.GraphicalLasso(X).fit(case["rho"], case["penalize_diagonal"])
    expected = np.array(case["precision"])
    assert abs(result.objective - case["objective"]) < 1e-7 * X.shape[1]
    assert_allclose(result.precision, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
    assert result.n_edges == case["edges"] == len(result.edges)
    assert_certified(result, X.to_numpy(), case["penalize_diagonal"])


@given(
    st.integers(3, 40),
    st.integers(2, 45),
    st.sampled_from([0.01, 0.1, 0.5, 2.0]),
    st.booleans(),
    st.sampled_from([1e-2, 1e-5, 1e-12]),
)
def test_the_stated_gap_bounds_the_true_one(n, p, alpha, diagonal, tol):
    X = factor_rows(n, p, n * p)
    result = hd.GraphicalLasso(X).fit(alpha, diagonal, tol=tol)
    assert result.converged and result.duality_gap <= tol * p
    assert_certified(result, X, diagonal)


@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize("kind", ["nearly singular", "tiny penalty", "mixed units", "copies"])
def test_ill_conditioned_input_converges(kind, diagonal):
    X, alpha = {
        "nearly singular": (factor_rows(60, 20, 1, noise=1e-4), 1e-3),
        "tiny penalty": (factor_rows(10, 25, 2), 1e-4),
        "mixed units": (factor_rows(30, 20, 3) * np.geomspace(1e-3, 1e3, 20), 0.1),
        "copies": (np.tile(factor_rows(30, 6, 4), 3), 0.01),
    }[kind]
    result = hd.GraphicalLasso(X).fit(alpha, diagonal)
    assert result.converged
    assert_certified(result, X, diagonal)


def test_separate_blocks_and_a_path_across_their_merging():
    rng = np.random.default_rng(0)
    X = np.hstack([factor_rows(200, size, size) for size in (50, 30, 25, 3, 2)])
    X = rng.permutation(np.hstack([X, rng.normal(size=(200, 20))]), axis=1)
    X /= X.std(axis=0)
    path = hd.GraphicalLasso(X).fit_path([0.1, 0.9, 0.3, 0.5])
    assert path.alphas.tolist() == [0.9, 0.5, 0.3, 0.1]
    assert path.table["n_edges"].is_monotonic_increasing
    for fit in path:
        assert_certified(fit, X)
        assert_allclose(fit.precision, hd.GraphicalLasso(X).fit(fit.alpha).precision, atol=1e-5)


def test_no_penalty_gives_the_inverse():
    X = chain()
    assert_allclose(hd.GraphicalLasso(X).fit(0).precision, np.linalg.inv(X.cov(ddof=0)), atol=1e-10)
    with pytest.raises(hd.InputError, match="singular"):
        hd.GraphicalLasso(X.head(5)).fit(0)


def test_likelihood_and_ebic():
    X = chain() * np.arange(1, 13)
    result = hd.GraphicalLasso(X).fit(0.2, standardize=True, gamma=0.3)
    llf = stats.multivariate_normal(X.mean(), np.linalg.inv(result.precision)).logpdf(X).sum()
    edges, C = result.n_edges, result.refit_precision
    assert_allclose(result.llf, llf)
    # The likelihood is largest where the fitted covariance matches the sample's on the graph.
    graph, fitted, units = (result.precision != 0).to_numpy(), np.linalg.inv(C), X.std(ddof=0)
    assert np.array_equal(C != 0, graph) and 11 <= edges < 66
    assert np.abs((fitted - X.cov(ddof=0)) / np.outer(units, units)).to_numpy()[graph].max() < 1e-5
    llf = stats.multivariate_normal(X.mean(), fitted).logpdf(X).sum()
    expected = -2 * llf + (24 + edges) * np.log(300) + 1.2 * edges * np.log(12)
    assert abs(result.ebic - expected) < 0.1


@pytest.mark.parametrize("n", [400, 4000])
def test_ebic_adds_few_false_edges_however_many_rows(n):
    graph = hd.GraphicalLasso(chain(n, 30)).fit().precision.to_numpy() != 0
    assert np.diag(graph, 1).all() and np.triu(graph, 2).sum() <= 3


@pytest.mark.parametrize("noise", [0.1, 0.01])
def test_ebic_with_columns_as_alike_as_a_spectrum(noise):
    X = factor_rows(200, 20, 5, noise)
    assert np.isfinite(hd.GraphicalLasso(X).fit_path().table["ebic"]).all()


def test_a_search_that_cannot_refit_warns():
    with pytest.warns(hd.ConvergenceWarning, match="almost copies"):
        assert not hd.GraphicalLasso(factor_rows(200, 20, 5, 1e-4)).fit().converged


def test_ebic_with_copied_columns_and_few_rows():
    X = factor_rows(15, 40, 0)
    model = hd.GraphicalLasso(np.c_[X, 2 * X[:, 0]])
    result, dense = model.fit(), model.fit(0.02)
    assert set(result.edges.loc[0, ["first", "second"]]) == {"x1", "x41"}
    assert np.isfinite(result.refit_precision).all(axis=None)
    assert np.isfinite(result.ebic) and dense.ebic == np.inf
    with pytest.raises(hd.InputError, match="Raise alpha"):
        _ = dense.refit_precision
    with pytest.raises(hd.InputError, match="larger"):
        model.fit(alphas=[0.02, 0.03])


def test_ebic_finds_the_chain_and_cv_predicts():
    X, new = chain(n=400, p=30), chain(n=4000, p=30, seed=1)
    model = hd.GraphicalLasso(X)
    by_ebic, by_cv = model.fit(), model.fit("cv")
    assert (np.diag(by_ebic.precision, 1) > 0).all() and by_ebic.n_edges < by_cv.n_edges
    assert by_ebic.alpha == model.fit_path().table["ebic"].idxmin()

    def loss(C):
        return np.sum(np.asarray(C) * new.cov().to_numpy()) - np.linalg.slogdet(C)[1]

    assert loss(by_cv.precision) < min(loss(by_ebic.precision), loss(np.linalg.inv(X.cov())))


@pytest.mark.parametrize("alpha", ["ebic", "cv"])
def test_tuned_fit_ignores_order_origin_and_units(alpha):
    X, units = chain(), np.geomspace(1e-5, 1e5, 12)
    plain = hd.GraphicalLasso(X).fit(alpha)
    moved = hd.GraphicalLasso(((X + 100) * units).sample(frac=1, random_state=0)).fit(alpha)
    assert_allclose(moved.precision * np.outer(units, units), plain.precision, atol=1e-8)
    again = hd.GraphicalLasso(X).fit(plain.alpha, standardize=True)
    assert_allclose(again.precision, plain.precision)


def test_workers_give_the_same_answer():
    import joblib

    with joblib.parallel_config("threading"):
        shared = hd.GraphicalLasso(chain()).fit("cv", n_jobs=2)
    pd.testing.assert_frame_equal(shared.tuning, hd.GraphicalLasso(chain()).fit("cv").tuning)


def test_containers_formulas_and_missing_values():
    X = chain()
    expected = hd.GraphicalLasso(X.iloc[1:]).fit(0.1).precision
    holed = X.assign(x2=X["x2"].mask(X.index == 0))
    for model in (
        hd.GraphicalLasso(holed.convert_dtypes()),
        hd.GraphicalLasso(pl.from_pandas(holed)),
        hd.GraphicalLasso(holed.to_numpy()),
        hd.GraphicalLasso.from_formula("~ . - id", holed.assign(id=X.index)),
    ):
        result = pickle.loads(pickle.dumps(model.fit(0.1)))
        pd.testing.assert_frame_equal(result.precision, expected)
        assert result.summary().facts["Rows dropped (missing)"] == 1
    shuffled = X.iloc[1:].cov(ddof=0).iloc[::-1]
    assert_allclose(hd.GraphicalLasso.from_covariance(shuffled).fit(0.1).precision, expected)


def test_an_indefinite_kendall_matrix_is_refused_until_repaired():
    R = np.sin(np.pi / 2 * hd.covariance.kendall_tau(factor_rows(12, 30, 0)))
    with pytest.raises(hd.InputError, match=r"not positive semidefinite.*nearest_psd"):
        hd.GraphicalLasso.from_covariance(R)
    for method in ("clip", "sup"):
        repaired = hd.covariance.nearest_psd(R, method)
        assert hd.GraphicalLasso.from_covariance(repaired).fit(0.05).converged


def test_constant_column():
    model = hd.GraphicalLasso(chain().assign(flat=0.1))
    for result in (model.fit(0.1), model.fit("cv")):
        assert np.count_nonzero(result.precision["flat"]) == 1 and "'flat'" in str(result.summary())
    with pytest.raises(hd.InputError, match="'flat'"):
        model.fit(0.1, penalize_diagonal=False)


def test_an_unfinished_fit_warns_once():
    with pytest.warns(hd.ConvergenceWarning, match="max_iter") as caught:
        result = hd.GraphicalLasso(factor_rows(20, 30, 0)).fit(0.05, max_iter=2)
    assert len(caught) == 1 and not result.converged
    assert result.summary().facts["Converged"] == "NO"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: hd.GraphicalLasso(X).fit(-1), "alpha"),
        (lambda X: hd.GraphicalLasso(X).fit("aic"), "'ebic', 'cv'"),
        (lambda X: hd.GraphicalLasso(X).fit([0.1, 0.2]), "alpha"),
        (lambda X: hd.GraphicalLasso(X).fit_path([]), r"alphas must be .* not \[\]"),
        (lambda X: hd.GraphicalLasso(X.head(1)), "2 complete rows"),
        (lambda X: hd.GraphicalLasso(X.assign(x3=np.inf)), r"'x3'.*infinite"),
        (lambda X: hd.GraphicalLasso(X.astype({"x3": str})), r"'x3'.*text"),
        (lambda X: hd.GraphicalLasso(np.zeros((2, 150_000))), "GB"),
        (lambda X: hd.GraphicalLasso.from_covariance(X), "square"),
        (lambda X: hd.GraphicalLasso.from_covariance(np.triu(X.cov())), "not symmetric"),
        (lambda X: hd.GraphicalLasso.from_covariance(X.cov()).fit(), "nobs"),
        (lambda X: hd.GraphicalLasso.from_covariance(X.cov(), 300).fit("cv"), "needs the rows"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(hd.InputError, match=message):
        call(chain())


def test_summary_and_plots_keep_users_text_as_text():
    model = hd.GraphicalLasso(chain().rename(columns={"x1": r"<b>$\oops{$"}))
    result = model.fit()
    assert "&lt;b&gt;" in result.summary().as_html() and "<b>" not in result.summary().as_html()
    assert max(map(len, str(result.summary()).splitlines())) <= 80
    assert result.glance().loc[0, "n_edges"] == len(result.tidy())
    assert "llf" not in hd.GraphicalLasso.from_covariance(np.eye(2)).fit(0.1).glance()
    result.plot_diagnostics().canvas.draw()
    for path in (model.fit_path(), hd.GraphicalLasso.from_covariance(chain().cov()).fit_path()):
        path.plot_diagnostics().canvas.draw()
        assert path.summary().facts["Alphas"] == len(path) and path.glance().loc[0, "converged"]
        assert len(path.tidy()) == path.table["n_edges"].sum()
    empty = model.fit(100.0)
    assert empty.edges.empty and "0 of 66" in str(empty.summary())
    empty.plot_diagnostics().canvas.draw()


@pytest.mark.parametrize("alpha", [0, 0.2])
def test_partial_correlation_is_the_correlation_of_residuals(alpha):
    X = chain(p=6) * [1, 10, 0.1, 5, 1, 100]
    result = hd.GraphicalLasso(X).fit(alpha, standardize=True)
    # Without a penalty the data themselves give the answer; with one, the fitted covariance does.
    S, expected = (result.covariance if alpha else X.cov()).to_numpy(), np.eye(6)
    for pair in map(list, zip(*np.triu_indices(6, 1), strict=True)):
        rest = np.setdiff1d(range(6), pair)
        slopes = np.linalg.solve(S[np.ix_(rest, rest)], S[np.ix_(rest, pair)])
        left = S[np.ix_(pair, pair)] - S[np.ix_(pair, rest)] @ slopes
        expected[pair, pair[::-1]] = left[0, 1] / np.sqrt(left[0, 0] * left[1, 1])
    assert_allclose(result.partial_correlation, expected, atol=1e-5)
    labelled = pd.DataFrame(expected, X.columns, X.columns)
    assert result.n_edges >= 5
    for first, second, value in result.edges.itertuples(index=False):
        assert_allclose(value, labelled.loc[first, second], atol=1e-5)


def test_given_folds_give_the_held_out_likelihood():
    X, folds = chain(60, 5).to_numpy(), np.arange(60) % 7
    tuning = hd.GraphicalLasso(X).fit("cv", alphas=[0.3, 0.05], folds=folds).tuning
    for alpha, score in tuning["score"].items():
        total = 0
        for held in (folds == k for k in range(7)):
            cov = hd.GraphicalLasso(X[~held]).fit(alpha).covariance
            total += stats.multivariate_normal(X[~held].mean(axis=0), cov).logpdf(X[held]).sum()
        assert_allclose(score, -2 * total / 60 - 5 * np.log(2 * np.pi), atol=1e-3)


def test_groups_keep_repeated_rows_from_rewarding_a_dense_graph():
    subject = np.repeat(np.arange(20), 4)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 15))[subject]).add_prefix("x")
    model, data = hd.GraphicalLasso(X), X.assign(subject=subject)
    grouped = model.fit("cv", groups=subject)
    assert grouped.n_edges < model.fit("cv").n_edges / 2
    for other in (
        hd.GraphicalLasso(X, groups=subject),
        hd.GraphicalLasso(data, groups="subject"),
        hd.GraphicalLasso(pl.DataFrame(data.to_dict("list")), groups="subject"),
        hd.GraphicalLasso.from_formula("~ .", data, groups="subject"),
    ):
        pd.testing.assert_frame_equal(other.fit("cv").tuning, grouped.tuning)
    with pytest.raises(hd.InputError, match="alpha='cv'"):
        model.fit(groups=subject)


def test_row_order_does_not_choose_among_penalties_with_one_graph():
    chain = hd.datasets.simulate_classes("ar1", n=400, p=5, zeros=1).iloc[:, 1:]
    alphas = [
        hd.GraphicalLasso(chain.sample(frac=1, random_state=s)).fit().alpha for s in range(20)
    ]
    assert np.ptp(alphas) < 1e-12
