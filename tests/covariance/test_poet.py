"""POET against its dense definition. R's stored cases are in tests/multitest."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import hdstat as hd
from hdstat.core import checks
from hdstat.covariance.poet import thresholds as poet_thresholds


def panel(n=40, p=60, **design):
    values = hd.datasets.simulate_expression(n, p, share=0, **design).expression
    return values / values.std()


def dense(X, k, constant, rule):
    X = np.asarray(X - X.mean(axis=0))
    n, p = X.shape
    U = np.linalg.svd(X, full_matrices=False)[0][:, :k]
    u = X - U @ U.T @ X
    products = u[:, :, None] * u[:, None, :]
    S = products.mean(axis=0)
    cut = constant * products.std(axis=0, ddof=1) * (np.sqrt(np.log(p) / n) + (k > 0) / np.sqrt(p))
    size, soft = np.abs(S), np.sign(S) * np.maximum(np.abs(S) - cut, 0)
    middle = (2.7 * S - np.sign(S) * 3.7 * cut) / 1.7
    scad = np.select([size <= 2 * cut, size <= 3.7 * cut], [soft, middle], S)
    kept = {"soft": soft, "hard": S * (size > cut), "scad": scad}[rule]
    np.fill_diagonal(kept, S.diagonal())
    return X.T @ X / n - S + kept, kept


@pytest.mark.parametrize("rule", ["soft", "hard", "scad"])
@pytest.mark.parametrize(("n", "p", "k"), [(20, 300, 2), (80, 30, 3), (30, 40, 0)])
def test_definition(rule, n, p, k):
    X = panel(n, p, autocorrelation=0.6)
    result, (whole, kept) = hd.POET(X).fit(k, 0.4, rule), dense(X, k, 0.4, rule)
    assert_allclose(result.covariance, whole, atol=1e-12)
    assert_allclose(result.residual_covariance.toarray(), kept, atol=1e-12)
    assert result.is_positive_definite == (np.linalg.eigvalsh(kept)[0] > 1e-6)


def test_no_threshold_gives_the_sample_covariance():
    assert_allclose(hd.POET(panel()).fit(2, 0).covariance, panel().cov(ddof=0), atol=1e-12)


@pytest.mark.parametrize("rule", ["soft", "hard", "scad"])
@pytest.mark.parametrize("most_dense", [1000, 0], ids=["Cholesky", "Lanczos"])
def test_default_is_positive_definite(rule, most_dense, monkeypatch):
    monkeypatch.setattr(poet_thresholds, "_MOST_DENSE", most_dense)
    model = hd.POET(panel(20, 200, autocorrelation=0.7))
    result, least = model.fit(3, rule=rule), model.min_threshold(3, rule)
    assert np.linalg.eigvalsh(result.residual_covariance.toarray())[0] > 0
    assert_allclose(result.precision @ result.covariance, np.eye(200), atol=1e-8)
    below, above = (model.fit(3, least + step, rule).residual_covariance for step in (-2e-3, 2e-3))
    assert np.linalg.eigvalsh(below.toarray())[0] < 0 < np.linalg.eigvalsh(above.toarray())[0]


def test_indefinite_estimate_says_so():
    result = hd.POET(panel(20, 200)).fit(1, 0.5, "hard")
    assert "NOT" in str(result.summary())
    with pytest.raises(hd.InputError, match="default threshold"):
        result.precision.sum()


@pytest.mark.parametrize(
    ("factors", "rule", "k"), [((), None, 0), ((1, 1, 1), None, 3), ((1, 1), "ratio", 2)]
)
def test_number_of_factors(factors, rule, k):
    assert hd.POET(panel(100, 300, factors=factors)).fit(rule).n_factors == k


def test_beats_the_sample_covariance():
    rng = np.random.default_rng(0)
    B = rng.standard_normal((150, 2))
    X = rng.standard_normal((200, 2)) @ B.T + rng.standard_normal((200, 150))
    true = np.linalg.inv(B @ B.T + np.eye(150))
    ours, sample = hd.POET(X).fit().precision, np.linalg.inv(np.cov(X.T))
    assert np.linalg.norm(ours - true, 2) < 0.1 * np.linalg.norm(sample - true, 2)


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_order_and_common_unit(unit):
    X, expected = panel(), hd.POET(panel()).fit().covariance
    result = hd.POET((X.iloc[::-1, ::-1] + 100) * unit).fit()
    assert_allclose(result.covariance.loc[X.columns, X.columns] / unit**2, expected, atol=1e-9)


@pytest.mark.parametrize("convert", [pl.from_pandas, pd.DataFrame.convert_dtypes, np.asarray])
def test_containers(convert):
    assert_allclose(hd.POET(convert(panel())).fit().covariance, hd.POET(panel()).fit().covariance)


def test_constant_columns_are_named_and_blank_rows_dropped():
    X = panel()
    untidy = X.assign(flat=0.1)
    untidy.loc["s5"] = np.nan
    result, expected = hd.POET(untidy).fit(), hd.POET(X.drop("s5")).fit()
    assert_allclose(result.covariance.loc[X.columns, X.columns], expected.covariance, atol=1e-12)
    assert not result.covariance["flat"].any() and result.residual_covariance.shape == (61, 61)
    assert result.n_dropped == 1 and "'flat'" in str(result.summary())


def returns(seed, scattered, late):
    """Simulate a market and two more factors; a share of the assets is listed `late`."""
    rng, n, p = np.random.default_rng(seed), 250, 100
    B, noise = rng.normal([1, 0, 0], [0.3, 0.6, 0.6], (p, 3)), rng.uniform(0.7, 1.5, p)
    X = rng.normal(size=(n, 3)) @ B.T + noise * rng.normal(size=(n, p))
    listed = np.where(rng.random(p) < late, rng.integers(50, 200, p), 0)
    gaps = (rng.random((n, p)) < scattered) | (np.arange(n)[:, None] < listed)
    X = pd.DataFrame(X).add_prefix("a")
    return X, X.mask(gaps), B @ B.T + np.diag(noise**2)


@pytest.mark.parametrize(("scattered", "late"), [(0.1, 0), (0, 0.4), (0.05, 0.3)])
def test_gaps_cost_no_row_and_beat_the_usual_repairs(scattered, late):
    whole, holed, true = returns(0, scattered, late)
    result, ideal = hd.POET(holed).fit(), hd.POET(whole).fit().covariance
    assert (result.nobs, result.n_factors, result.is_positive_definite) == (250, 3, True)
    assert "values are missing" in str(result.summary())
    filled = hd.POET(holed.fillna(holed.mean())).fit().covariance
    ours, *others = (np.linalg.norm(S - ideal) for S in (result.covariance, filled, holed.cov()))
    assert ours < min(others)
    assert np.mean(np.diag(result.covariance) / np.diag(ideal)) == pytest.approx(1, abs=0.03)
    assert np.linalg.norm(result.covariance - true) < 1.5 * np.linalg.norm(ideal - true)
    turned = hd.POET(100 * holed.iloc[::-1, ::-1] + 5).fit().covariance.iloc[::-1, ::-1]
    assert_allclose(turned / 1e4, result.covariance, atol=1e-8)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("scattered", [0, 0.05])
def test_formula(convert, scattered):
    X = returns(1, scattered, 0)[1].iloc[:, :30]
    data = convert(X.assign(date=pd.date_range("2020", periods=250), a0=np.exp(X["a0"])))
    result = hd.POET.from_formula("~ log(a0) + . - a0 - date", data).fit()
    assert result.covariance.columns.tolist() == ["log(a0)", *X.columns[1:]]
    assert_allclose(result.covariance, hd.POET(X).fit().covariance, atol=1e-9)
    with pytest.raises(hd.InputError, match="- date"):
        hd.POET.from_formula("~ .", data)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X: X.assign(g4=X["g4"].mask(X.index == "s1", np.inf)), "'g4'.*infinite"),
        (lambda X: X.assign(g4=X["g4"].where(np.arange(40) < 9)), "9 of 40.*'g4'"),
        (lambda X: X.assign(g4="text"), "'g4' must be numeric"),
        (sparse.csr_array, "toarray"),
        (lambda X: X.head(2), "three"),
        (lambda X: np.zeros((3, 100_001)), "at most 100,000"),
    ],
)
def test_refusals(spoil, message):
    with pytest.raises(hd.InputError, match=message):
        hd.POET(spoil(panel()))


def test_too_many_entries_are_refused_early(monkeypatch):
    model = hd.POET(panel(20, 3000))
    monkeypatch.setattr(checks, "memory_limit", lambda: 5e7)
    with pytest.raises(hd.InputError, match="Raise the threshold"):
        model.fit(3, 0.2)
    with pytest.raises(hd.InputError, match="residual_covariance"):
        model.fit(3, 2).covariance.sum()


def test_summary_plots_and_pickle():
    result = hd.POET(panel()).fit()
    copy = pickle.loads(pickle.dumps(result))
    assert str(copy.summary()) == str(result.summary())
    assert max(map(len, str(copy.summary()).splitlines())) <= 80
    assert_allclose(copy.factors.cov(ddof=0), np.eye(copy.n_factors), atol=1e-12)
    assert_allclose(np.diag(copy.correlation), 1)
    table = copy.tidy().set_index("term")
    common = (table.filter(like="loading") ** 2).sum(axis=1)
    assert_allclose(common + table["residual_variance"], np.diag(copy.covariance))
    assert copy.glance()["n_factors"].item() == copy.n_factors
    copy.plot_diagnostics().canvas.draw()


@pytest.mark.parametrize("gap", [0.5, np.nan])
def test_a_column_of_dates_is_no_variable(gap):
    returns = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), columns=list("abcd"))
    returns = returns.assign(day=pd.date_range("2020", periods=30))
    returns.iloc[0, 0] = gap
    with pytest.raises(hd.InputError, match="dates such as 'day'"):
        hd.POET(returns)
    assert hd.POET(returns.set_index("day")).exog_names == list("abcd")
