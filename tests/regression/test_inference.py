"""Debiased tests against a slow version of their formulas, and stability selection."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Lasso
from statsmodels.stats.multitest import multipletests

import hdstat as hd

simulate = hd.datasets.simulate_endogenous


def model(data, **options):
    return hd.PenalizedGLM.from_formula("y ~ .", data, **options)


def scaled_lasso(X, v, level):
    noise = v.std()
    for _ in range(12):
        beta = Lasso(level * noise, fit_intercept=False, tol=1e-8).fit(X, v).coef_
        noise = np.sqrt(np.mean((v - X @ beta) ** 2))
    return beta, v - X @ beta


@pytest.mark.parametrize(("n", "p"), [(80, 100), (200, 20)])
def test_debiased_estimates_follow_their_formulas(n, p):
    data = simulate(n, p, 0, beta=(1, -1, 0, 0.7))
    test = model(data).fit(0.2).test_terms(["x1", "x3"])
    X, y = data.iloc[:, 1:].to_numpy(), data["y"].to_numpy()
    Z, level = stats.zscore(X), stats.norm.isf(0.5 / p) / np.sqrt(n)
    beta, r = scaled_lasso(Z, y - y.mean(), 0.7 * level)
    k = 1 - (1 + np.count_nonzero(beta)) / n
    for j, effect, sd in zip((0, 2), test.effect, test.sd, strict=True):
        z = scaled_lasso(np.delete(Z, j, axis=1), Z[:, j], 0.5 * level)[1]
        unit = k * z @ Z[:, j]
        se = np.sqrt(max(np.mean(r**2) * z @ z, z**2 @ r**2)) / unit
        assert_allclose(sd * X[:, j].std(), se, rtol=0.03)
        assert abs(effect * X[:, j].std() - beta[j] - z @ r / unit) < 0.05 * se


def test_adjustments_count_every_candidate_but_spare_a_forced_term():
    result = model(simulate(100, 60, 0, beta=(0.6,) * 5), unpenalized="x9").fit(0.1)
    named = result.test_terms(result.selected).summary_frame()
    raw = named["pvalue"].drop("x9")
    padded = np.append(raw, np.ones(59 - len(raw)))
    for adjust, method in (("holm", "holm"), ("bh", "fdr_bh")):
        table = result.tidy(adjust=adjust).set_index("term")
        assert_allclose(
            table["pvalue"][raw.index], multipletests(padded, method=method)[1][: len(raw)]
        )
    assert_allclose(result.conf_int().loc["x9"], named.loc["x9", ["lower", "upper"]])
    assert_allclose(result.conf_int().loc["x1"], result.test_terms("x1").conf_int(0.05 / 59)[0])
    assert result.pvalues.dropna().index.tolist() == result.selected


def test_noise_is_seldom_significant():
    rng, hits = np.random.default_rng(41), 0
    for _ in range(40):
        X = np.column_stack([np.ones(60), rng.normal(size=(60, 100))])
        table = hd.PenalizedGLM(rng.normal(size=60), X).fit(0.15).summary().tables[0].frame
        hits += (table["P>|t|"] < 0.05).any()
    assert hits <= 6  # the 99.7% point of a true 5%


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_order_and_units_do_not_matter(family):
    data = simulate(150, 30, 0, beta=(1, -1, 1)).assign(w=1 + np.arange(150) % 3)
    data = data.assign(y=data["y"] > 0) if family == "binomial" else data
    changed = data.assign(x1=1e4 * data["x1"] + 7, w=data["w"] / 50).iloc[::-1, ::-1]
    first, second = (
        model(d, family=family, weights="w").fit(0.05).tvalues for d in (data, changed)
    )
    assert first.abs().max() > 4
    assert_allclose(second[first.index], first, rtol=1e-3)


def test_stability_selection():
    data = simulate(120, 80, 0, beta=(1, 1, 1))
    found = model(data, unpenalized="x80").stability_selection(n_pairs=8)
    assert found.selected == ["x1", "x2", "x3"] and "x80" not in found.probabilities
    assert found.probabilities.sum() == pytest.approx(6)  # the root of 79 / 2, rounded down
    assert found.expected_false == pytest.approx(36 / (0.5 * 79))
    again = model(data[::-1], unpenalized="x80").stability_selection(n_pairs=8, n_jobs=2)
    assert again.probabilities.equals(found.probabilities)
    ends = [line.get_ydata()[-1] for line in found.plot().lines[:-1]]
    assert sum(ends) == pytest.approx(6) and "x3" in str(found.summary())
