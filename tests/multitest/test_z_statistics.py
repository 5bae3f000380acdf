"""Statistics with a known covariance."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hdstat as hd
from tests.multitest import dense

P = 200
RNG = np.random.default_rng(0)
B, D = RNG.uniform(-1, 1, (P, 3)), RNG.uniform(0.3, 1, P)
COV = B @ B.T + np.diag(D)
Z = B @ [1.5, -1, 2] + np.sqrt(D) * RNG.standard_normal(P) + 5 * (np.arange(P) < 12)
SD = np.sqrt(COV.diagonal())
NAMES = [f"s{j}" for j in range(P)]


@pytest.mark.parametrize("n_factors", [None, 0, 2, 40])
def test_low_rank_form_is_the_dense_matrix(n_factors):
    a, b = (hd.PFA(Z, cov).fit(n_factors) for cov in (COV, (B, D)))
    assert_allclose(a.summary_frame(), b.summary_frame(), atol=1e-8)


@pytest.mark.parametrize("dense", [False, True])
def test_strong_factors_of_many_statistics(dense):
    rng = np.random.default_rng(1)
    loadings = rng.normal(size=(900, 4)) * [2, 1, 0.5, 0.05]
    cov = loadings @ loadings.T + np.eye(900)
    values, vectors = np.linalg.eigh(cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal())))
    for k in (3, 4):  # the fourth is too weak for the block iteration
        found = hd.PFA(rng.normal(size=900), cov if dense else (loadings, 1)).fit(k).loadings
        expected = (vectors * np.sqrt(values))[:, ::-1][:, :k]
        assert_allclose(np.abs(found), np.abs(expected), atol=1e-9)


@pytest.mark.parametrize("epsilon", [0.2, 0.05, 0.02])
def test_tail_rule(epsilon):
    values = np.linalg.eigvalsh(COV / np.outer(SD, SD))[::-1]
    k = next(k for k in range(P) if np.linalg.norm(values[k:]) < epsilon * P)
    assert hd.PFA(Z, (B, D)).fit(epsilon=epsilon).n_factors == k


@pytest.mark.parametrize(("rho", "k"), [(0, 0), (0.3, 1)])
def test_default_takes_no_factor_from_a_flat_spectrum(rho, k):
    assert hd.PFA(Z[:100], rho + (1 - rho) * np.eye(100)).fit().n_factors == k


def test_factor_fits_solve_their_own_problems():
    fits = {name: hd.PFA(Z, COV).fit(3, name) for name in ("lad", "ls", "huber", "scad")}
    X, z = fits["ls"].loadings.to_numpy(), Z / SD
    assert_allclose(fits["ls"].realized_factors, np.linalg.lstsq(X, z)[0])
    assert_allclose(fits["lad"].realized_factors, dense.lad(X, z))
    assert_allclose(fits["scad"].realized_factors, dense.scad(X, z))
    cut = 1.345 * np.median(np.abs(z - X @ dense.lad(X, z))) / 0.6745
    residuals = z - X @ fits["huber"].realized_factors.to_numpy()
    assert_allclose(residuals.clip(-cut, cut) @ X, 0, atol=1e-6)


@pytest.mark.parametrize(("alternative", "sign"), [("greater", 1), ("less", -1)])
def test_one_sided(alternative, sign):
    result = hd.PFA(Z, COV).fit(3, alternative=alternative)
    eta, root = sign * result.loadings @ result.realized_factors, np.sqrt(result.uniqueness)
    assert_allclose(result.pvalues, stats.norm.sf((sign * Z / SD - eta) / root))
    row = result.fdp(critical=1.5).iloc[0]
    assert row.name == pytest.approx(stats.norm.sf(1.5))
    assert row["rejections"] == np.sum(sign * Z / SD > 1.5)
    false = min(stats.norm.cdf((eta - 1.5) / root).sum(), row["rejections"])
    assert row["false_discoveries"] == pytest.approx(false)


def test_storey_and_efron():
    row, c = hd.PFA(Z, COV).fit().fdp(0.01, pi0=1).iloc[0], stats.norm.isf(0.005)
    A = (2 * stats.norm.cdf(1) - 1 - np.mean(np.abs(Z / SD) < 1)) / (2**0.5 * stats.norm.pdf(1))
    efron = 2 * P * (0.005 + A * c * stats.norm.pdf(c) / 2**0.5)
    assert 0 < efron < row["rejections"]
    assert_allclose(row[["storey_fdp", "efron_fdp"]] * row["rejections"], [P * 0.01, efron])


def test_extreme_thresholds_and_statistics():
    result = hd.PFA(np.r_[30 * SD[0], Z[1:]], COV).fit()
    assert_allclose(result.fdp([0, 1])[["rejections", "fdp"]], [[0, 0], [P, 1]])
    assert 0 < result.unadjusted_pvalues[0] < 1e-190


def test_statistics_that_the_factors_explain_wholly():
    result = hd.PFA(B @ [3.0, 0, 0], B @ B.T).fit(3)
    row = result.fdp(0.05).iloc[0]
    assert row["rejections"] > 0 and row["fdp"] == pytest.approx(1)
    assert result.pvalues.isna().all() and "wholly" in str(result.summary())


def test_matched_by_label():
    expected, order = hd.PFA(Z, COV).fit().pvalues, RNG.permutation(P)
    z, frame = pd.Series(Z, NAMES), pd.DataFrame(COV, NAMES, NAMES)
    pair = pd.DataFrame(B, NAMES).iloc[order], pd.Series(D, NAMES).iloc[::-1]
    for cov in (frame.iloc[order, ::-1], frame.iloc[order, order].reset_index(drop=True), pair):
        assert_allclose(hd.PFA(z, cov).fit().pvalues[NAMES], expected, atol=1e-9)
    assert hd.PFA(Z, frame).feature_names.tolist() == NAMES
    with pytest.raises(hd.InputError, match="'other'"):
        hd.PFA(z.rename({"s0": "other"}), frame)


def test_columns_of_the_covariance_may_be_spelled_otherwise():
    z, frame = pd.Series(Z, NAMES), pd.DataFrame(COV, NAMES, NAMES)
    expected, other = hd.PFA(z, frame).fit().pvalues, frame.rename(columns=str.upper).iloc[:, ::-1]
    mangled = frame.rename(columns={"s0": "X.s0"})  # as R's read.csv does to some names
    for cov in (other, mangled):
        assert_allclose(hd.PFA(z, cov).fit().pvalues, expected)
    with pytest.raises(hd.InputError, match="'s0'"):
        hd.PFA(z, mangled.iloc[:, ::-1])


def test_poet_as_the_covariance():
    poet = hd.POET(hd.datasets.simulate_expression(40, P).expression).fit(3)
    z = pd.Series(Z, poet.covariance.index).iloc[::-1]
    implicit, written = (hd.PFA(z, cov).fit(3).tvalues for cov in (poet, poet.covariance))
    assert_allclose(implicit, written, atol=1e-9)


def test_missing_and_constant_statistics_are_left_out():
    z, cov = np.r_[np.nan, Z[1:]], COV.copy()
    cov[0] = cov[:, 0] = np.nan
    cov[1] = cov[:, 1] = 0
    result = hd.PFA(z, cov).fit()
    assert result.left_out.to_dict() == {0: "missing", 1: "constant"} and result.n_dropped == 1
    assert_allclose(result.qvalues[2:], hd.PFA(Z[2:], COV[2:, 2:]).fit().qvalues)


def test_inputs_are_untouched_and_results_pickle():
    z, cov = Z.copy(), COV.copy()
    model = hd.PFA(z, cov)
    assert (z == Z).all() and (cov == COV).all()
    z[:] = cov[:] = 0
    copy = pickle.loads(pickle.dumps(model.fit()))
    assert str(copy.summary()) == str(hd.PFA(Z, COV).fit().summary())
    copy.plot_diagnostics().canvas.draw()


def changed(i, j, value, both=True):
    cov = COV.copy()
    cov[i, j] = value
    cov[j, i] = value if both else cov[j, i]
    return cov


@pytest.mark.parametrize(
    ("z", "cov", "message"),
    [
        (Z, changed(150, 3, 0.0, both=False), "not symmetric at 3, 150"),
        (Z, changed(2, 5, np.nan), "missing or infinite entry at 2, 5"),
        (Z, changed(2, 5, np.inf), "missing or infinite entry at 2, 5"),
        (Z, changed(2, 5, 50), "beyond 1"),
        (Z, changed(4, 4, -1), "4 a missing, infinite or negative variance"),
        (Z, COV[1:, 1:], "200 x 200"),
        (Z, (B[1:], D), "200 rows"),
        (np.r_[np.inf, Z[1:]], COV, "infinite for 0"),
        (Z * np.nan, COV, "No statistic"),
        (B, COV, "from_formula"),
    ],
)
def test_refused_input(z, cov, message):
    with pytest.raises(hd.InputError, match=message):
        hd.PFA(z, cov)


def test_refused_fits():
    with pytest.raises(hd.InputError, match="semi-definite"):
        hd.PFA([1, 2, 3], [[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]]).fit(2)
    with pytest.raises(hd.InputError, match="rank 3"):
        hd.PFA(Z, B @ B.T).fit(5)
    with pytest.raises(hd.InputError, match="contrast does not apply"):
        hd.PFA(Z, COV).fit(contrast="group")
    with pytest.raises(hd.InputError, match="critical="):
        hd.PFA(Z, COV).fit().fdp(2.576)


def test_iteration_limit():
    with pytest.warns(hd.ConvergenceWarning) as caught:
        result = hd.PFA(Z, COV).fit(3, "huber", max_iter=1)
    assert len(caught) == 1 and not result.converged
