"""The numbers that raw data gives."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import hdstat as hd
from hdstat.datasets import simulate_expression
from tests.multitest import dense

PLAINEST = {"equal_variance": True, "moderate": False, "confounded": True}


def fit(samples, expression, **options):
    return hd.PFA.from_formula("~ .", samples, expression).fit(contrast="group", **options)


def rates(runs, gaps=0.0, confounded=False, **design):
    """Return the FDR and power of the default at 0.10."""
    found = []
    for seed in range(runs):
        samples, Y, effects = simulate_expression(seed=seed, **design)
        Y = Y.mask(np.random.default_rng(seed).random(Y.shape) < gaps)
        result = hd.PFA.from_formula("~ ." if samples["group"].nunique() > 1 else "~ 1", samples, Y)
        marked, true = result.fit(confounded=confounded).qvalues <= 0.1, effects != 0
        found.append([marked[~true].sum() / max(marked.sum(), 1), marked[true].mean()])
    return np.mean(found, axis=0)


@pytest.mark.parametrize(("n", "p", "k"), [(40, 300, 3), (16, 300, 2), (90, 50, 3), (50, 200, 7)])
def test_against_dense_algebra(n, p, k):
    samples, Y, _ = simulate_expression(n, p, noise="skewed", n_treated=n // 3, covariates=True)
    result = fit(samples, Y, n_factors=k, factor_fit="scad", **PLAINEST)
    X = result.model.exog
    contrast = np.array(result.model.exog_names) == "group[T.treated]"
    effect, se, B, values = dense.factor_model(Y.to_numpy(), X, 1.0 * contrast, k)
    B *= np.sign(np.sum(B * result.loadings.to_numpy(), axis=0))
    assert_allclose(result.loadings, B, atol=1e-8)
    noise, df = np.sqrt(1 - np.sum(B**2, axis=1)), n - X.shape[1]
    realized = dense.scad(B / noise[:, None], effect / se / noise)
    assert_allclose(result.realized_factors, realized, atol=1e-5)
    assert_allclose(result.params, effect - se * (B @ realized), atol=1e-5)
    assert_allclose(result.pvalues, 2 * stats.t.sf(result.tvalues.abs(), df - k))
    spectrum = np.r_[values, np.zeros(df)][:df]
    assert result.corrections["overfit"] == pytest.approx(dense.kappa(spectrum, k))
    assert (result.bse >= se * noise * np.sqrt(df / (df - k)) * (1 - 1e-9)).all()


@pytest.mark.parametrize(("n", "p", "k"), [(40, 300, 3), (16, 300, 2), (90, 50, 3), (50, 200, 7)])
def test_null_features_keep_the_level_and_their_false_discoveries_are_estimated(n, p, k):
    """The truth is the reference, so no correction's constant is repeated here."""
    rng, runs, levels = np.random.default_rng(0), 60, np.array([0.05, 0.01])
    samples, shares, counts = pd.DataFrame({"group": np.arange(n) % 2}), [], []
    for _ in range(runs):
        Y = rng.normal(size=(n, k)) @ rng.normal(size=(k, p)) + rng.normal(size=(n, p))
        result = fit(samples, Y, n_factors=k, confounded=True)
        shares.append(np.mean(result.pvalues.to_numpy()[:, None] <= levels, axis=0))
        counts.append(result.fdp(0.05).iloc[0])
    share, error = np.mean(shares, axis=0), stats.sem(shares)
    assert (share <= levels + 3 * error).all() and (share >= levels / 2 - 3 * error).all()
    # Every rejection is false, and the factors explain why their number varies between samples.
    counts = pd.DataFrame(counts)
    missed = counts["rejections"] - counts["false_discoveries"]
    assert np.mean(missed**2) < counts["rejections"].var() / 4


def test_moderation_recovers_a_simulated_prior():
    rng, p, prior_df = np.random.default_rng(0), 20_000, 6
    Y = rng.normal(size=(10, p)) * np.sqrt(prior_df / rng.chisquare(prior_df, p))
    result = fit(pd.DataFrame({"group": np.arange(10) % 2}), Y, n_factors=0)
    assert result.corrections["prior_df"] == pytest.approx(prior_df, rel=0.1)
    posterior = (prior_df + 8 * result.unadjusted_bse**2 / 0.4) / (prior_df + 8)
    assert np.median(np.abs(result.bse**2 / 0.4 / posterior - 1)) < 0.02


def test_unadjusted_tests_are_least_squares_on_the_observed_samples():
    samples, Y, _ = simulate_expression(40, 200, covariates=True, treated_sd=2)
    Y.iloc[[3, 30], 0] = np.nan
    Y.loc[samples["batch"] == "b", "g2"] = np.nan  # a whole batch, which costs the design a rank
    result = fit(samples, Y)
    X = pd.DataFrame(result.model.exog, Y.index, result.model.exog_names)
    assert result.left_out.empty and result.sample_weights.nunique() == 2
    for gene in ("g1", "g2", "g3"):
        rows = X[Y[gene].notna()]
        ols = sm.OLS(Y[gene].dropna(), rows.loc[:, rows.any()]).fit()
        expected = [part["group[T.treated]"] for part in (ols.params, ols.bse, ols.pvalues)]
        columns = ["unadjusted_estimate", "unadjusted_se", "unadjusted_pvalue"]
        assert_allclose(result.summary_frame().loc[gene, columns], expected)


def test_incomplete_feature_is_regressed_on_the_completed_factors():
    samples, Y, _ = simulate_expression(50, 400)
    Y.iloc[[1, 2, 3, 40], 0] = np.nan
    result = fit(samples, Y, n_factors=3, moderate=False)
    group = result.model.exog[:, 1]
    # The scores lack the factors' difference between the groups, which is what W estimates.
    size = np.sqrt(4 / 50)
    factors = result.factor_scores + np.outer(group, size * result.realized_factors)
    ols = sm.OLS(Y["g1"], np.c_[result.model.exog, factors], missing="drop").fit()
    assert result.params["g1"] == pytest.approx(ols.params.iloc[1])
    assert result.df["g1"] == ols.df_resid
    assert result.bse["g1"] == pytest.approx(ols.bse.iloc[1], rel=0.02)


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([1, 2]), st.sampled_from([0, 0.03]))
def test_order_units_and_nuisance_do_not_matter(seed, treated_sd, gaps):
    rng = np.random.default_rng(seed)
    samples, Y, _ = simulate_expression(50, 300, covariates=True, treated_sd=treated_sd, seed=seed)
    Y = Y.mask(rng.random(Y.shape) < gaps)
    changed = (Y + 1e3 + np.outer(samples["age"], rng.normal(size=300))) * rng.lognormal(0, 5, 300)
    changed = changed.iloc[rng.permutation(50), rng.permutation(300)]
    first, second = fit(samples, Y, moderate=False), fit(samples[::-1], changed, moderate=False)
    assert_allclose(second.tvalues[Y.columns], first.tvalues, atol=1e-6)


@pytest.mark.parametrize(
    ("design", "k"),
    [
        ({"factors": ()}, 0),
        ({}, 3),
        ({"factors": (3, 1, 0.6, 0.4, 0.3)}, 5),
        ({"n": 1500, "p": 200}, 3),
    ],
)
def test_number_of_factors(design, k):
    assert fit(*simulate_expression(**design)[:2]).n_factors == k


def test_gaps_do_not_pass_for_factors():
    samples, Y, _ = simulate_expression(30, 20_000, factors=(3, 2))
    Y = Y.mask(np.random.default_rng(0).random(Y.shape) < 0.04)
    assert fit(samples, Y).n_factors <= 3


def test_number_of_factors_is_capped():
    assert fit(*simulate_expression(200, 1000, factors=[1] * 50)[:2]).n_factors == 30


@pytest.mark.parametrize(
    ("design", "least_power"),
    [
        ({}, 0.75),
        ({"n": 15, "size": 5}, 0.7),
        ({"confounding": 1.5, "confounded": True}, 0.4),
        ({"n_treated": 15, "treated_sd": 2, "size": 7}, 0.6),
        ({"n_treated": 6, "treated_sd": 1.12}, 0.6),
        ({"n_treated": 60, "noise": "skewed"}, 0.6),
        ({"gaps": 0.1}, 0.65),
        ({"n": 80, "p": 200, "factors": (), "autocorrelation": 0.6}, 0.75),
    ],
)
def test_error_rate_and_power(design, least_power):
    fdr, power = rates(20, **design)
    assert fdr < 0.13 and power > least_power


def test_a_cluster_of_effects_does_not_condemn_its_neighbours():
    true, false = np.abs(np.arange(200) - 100) < 6, 0
    for seed in range(10):
        samples, Y, _ = simulate_expression(
            80, 200, share=0, factors=(), autocorrelation=0.9, seed=seed
        )
        Y += np.outer(samples["group"] == "treated", true * Y.std())
        false += np.sum(fit(samples, Y).qvalues[~true] <= 0.1)
    assert false <= 10


def floored(seed):
    """Return groups of 12 and 68 without effects; half the features are mostly at a floor."""
    samples, Y, _ = simulate_expression(80, 600, share=0, n_treated=12, seed=seed)
    return samples, Y.clip(lower=Y.quantile(0.95).where(np.arange(600) < 300, -np.inf), axis=1)


def test_features_at_a_detection_floor_are_not_discovered():
    results = [fit(*floored(seed)) for seed in range(10)]
    alarms = sum(not result.discoveries(0.1).empty for result in results)
    assert alarms <= stats.binom.ppf(0.95, 10, 0.1)
    assert sum(len(result.discoveries(0.1, adjusted=False)) for result in results) > 5


def test_rare_variants_are_not_discovered_in_an_unbalanced_study():
    rng = np.random.default_rng(0)
    cases, G = np.arange(400) < 20, rng.binomial(2, rng.uniform(0.002, 0.3, 3000) ** 2, (400, 3000))
    result = hd.PFA.from_marginal(cases, G).fit()
    assert len(result.discoveries(0.1, adjusted=False)) > 10 and result.discoveries(0.1).empty


def test_weights_recover_the_groups_variances():
    weights = fit(*simulate_expression(n_treated=15, treated_sd=2)[:2]).sample_weights
    assert weights.iloc[0] / weights.iloc[-1] == pytest.approx(4, rel=0.05)
    assert (fit(*simulate_expression(n_treated=15)[:2]).sample_weights == 1).all()


def test_fdp_of_the_ordinary_tests_sees_unequal_noise():
    samples, Y, effects = simulate_expression(n_treated=15, treated_sd=2)
    result = fit(samples, Y)
    true = (effects[result.unadjusted_pvalues <= 0.01] == 0).mean()
    assert true > 0.5 and result.fdp(0.01)["fdp"].iloc[0] == pytest.approx(true, abs=0.12)


def test_intervals_cover_and_agree_with_the_tests():
    _, Y, effects = simulate_expression(noise="skewed", n_treated=60, share=0.1)
    result = hd.PFA.from_arrays(Y).fit()
    lower, upper = result.conf_int(0.1).to_numpy().T
    assert ((lower > 0) | (upper < 0)).tolist() == (result.pvalues < 0.1).tolist()
    assert np.mean((lower < effects) & (effects < upper)) == pytest.approx(0.9, abs=0.03)


def test_marginal_slopes():
    rng = np.random.default_rng(0)
    population, age = rng.integers(2, size=300), rng.normal(size=300)
    G = rng.binomial(2, rng.uniform(0.2, 0.8, (2, 400))[population]).astype("int8")
    y = G[:, 0] + 2 * population + age + rng.standard_normal(300)
    result = hd.PFA.from_marginal(y, G, age).fit()
    ols = sm.OLS(y, np.c_[G[:, 0], np.ones(300), age]).fit()
    assert_allclose(
        [result.unadjusted_params[0], result.unadjusted_bse[0]], [ols.params[0], ols.bse[0]]
    )
    oracle = sm.OLS(y, np.c_[G[:, 0], np.ones(300), age, population]).fit()
    assert_allclose([result.params[0], result.bse[0]], [oracle.params[0], oracle.bse[0]], rtol=0.1)
    assert len(result.discoveries(adjusted=False)) > 100 and len(result.discoveries()) <= 3
    frame = pd.DataFrame({"y": y, "age": age})
    same = hd.PFA.from_formula("y ~ age", frame, predictors=G.T).fit()
    assert_allclose(same.tvalues, result.tvalues, atol=1e-8)


def test_marginal_plug_in_fills_missing_genotypes_with_their_mean():
    rng = np.random.default_rng(0)
    y, G = rng.standard_normal(50), pd.DataFrame(rng.binomial(2, 0.3, (50, 120)))
    G = G.mask(rng.random(G.shape) < 0.05)
    holed, filled = (hd.PFA.from_marginal(y, g).fit(5, noise_sd=1) for g in (G, G.fillna(G.mean())))
    assert_allclose(holed.tvalues, filled.tvalues, atol=1e-8)


def test_marginal_regression_of_two_classes():
    samples, Y, _ = simulate_expression(40, 200)
    expected = fit(samples, Y, confounded=True).tvalues
    by_formula = hd.PFA.from_formula("group ~ 1", samples, predictors=Y)
    for model in (by_formula, hd.PFA.from_marginal(samples["group"].iloc[::-1], Y)):
        assert_allclose(model.fit().tvalues, expected, atol=1e-8)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_memory_is_one_copy_and_a_little(dtype):
    samples, Y, _ = simulate_expression(100, 30_000)
    Y = Y.to_numpy(dtype)
    tracemalloc.start()
    fit(samples, Y).qvalues.sum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * Y.nbytes
