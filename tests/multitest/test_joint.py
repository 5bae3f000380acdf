"""F tests of several hypotheses at once."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import hdstat as hd


def experiment(sizes=(14, 10, 20), p=400, seed=0, size=5, gaps=0.0, sds=1, **design):
    """Simulate groups a, b, ...; in 5% of the features, one group differs from the others."""
    rng, level = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    Y = hd.datasets.simulate_expression(len(level), p, share=0, seed=seed, **design).expression
    unit, true = Y.std().to_numpy() / np.sqrt(2), np.arange(p) < p // 20
    Y = Y * np.broadcast_to(sds, len(sizes))[level, None]
    moved = level[:, None] == rng.integers(len(sizes), size=p)
    Y += size * true * unit * moved / np.sqrt(moved.sum(axis=0) * (1 - moved.mean(axis=0)))
    samples = pd.DataFrame({"g": np.array(list("abcdef"))[level], "x": rng.normal(size=len(Y))})
    return samples.set_axis(Y.index), Y.mask(rng.random(Y.shape) < gaps), true


SAMPLES, Y, TRUE = experiment(gaps=0.02, noise="skewed")
RESULT = hd.PFA.from_formula("~ g + x", SAMPLES, Y).fit(contrast="g")


def test_unadjusted_tests_are_the_analysis_of_variance():
    for gene in [*Y.columns[Y.isna().any()][:2], Y.columns[Y.notna().all()][0]]:
        ols = smf.ols("y ~ g + x", SAMPLES.assign(y=Y[gene])).fit()
        expected = ols.f_test("g[T.b] = 0, g[T.c] = 0")
        assert RESULT.unadjusted_fvalues[gene] == pytest.approx(expected.fvalue)
        assert RESULT.unadjusted_pvalues[gene] == pytest.approx(expected.pvalue)
        assert_allclose(RESULT.unadjusted_params.loc[gene], ols.params.iloc[1:3])
        assert_allclose(RESULT.unadjusted_bse.loc[gene], ols.bse.iloc[1:3])
    assert RESULT.params.columns.tolist() == ["b - a", "c - a"] and RESULT.df_num == 2


def test_adjusted_tests_are_close_to_a_regression_on_the_completed_factors():
    samples, values, _ = experiment(gaps=0.02, p=1000)
    result = hd.PFA.from_formula("~ g", samples, values).fit(moderate=False)
    coded, n = result.model.exog[:, 1:], samples["g"].value_counts()
    size = np.sqrt(1 / n["a"] + 1 / n[["b", "c"]].to_numpy())
    factors = result.factor_scores + coded @ (result.realized_factors.to_numpy() * size).T
    data = samples.join(factors.add_prefix("f"))
    for gene in values.columns[:6]:
        ols = smf.ols("y ~ g + f1 + f2 + f3", data.assign(y=values[gene])).fit()
        assert_allclose(result.params.loc[gene], ols.params.iloc[1:3])
        expected = ols.f_test("g[T.b] = 0, g[T.c] = 0").fvalue
        assert result.fvalues[gene] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("formula", "contrast"),
    [
        ("~ relevel(g, ref='c') + x", "g"),
        ("~ 0 + g + x", "g"),
        ("~ C(g, Sum) + x", "g"),
        ("~ g + x", "g[T.b] = g[T.c], 3 * g[T.c]"),
        ("~ g + x", ["g[T.b]", "g[T.c]", "g[T.b] - g[T.c]"]),
        ("~ g + x", [[0, 1, 1, 0], [0, 0, 1, 0]]),
    ],
)
def test_the_coding_does_not_matter(formula, contrast):
    result = hd.PFA.from_formula(formula, SAMPLES[::-1], Y).fit(contrast=contrast)
    assert_allclose(result.fvalues, RESULT.fvalues, rtol=1e-6)
    assert_allclose(result.fdp(0.01), RESULT.fdp(0.01), rtol=1e-6)


@pytest.mark.parametrize(
    "design", [{}, {"sizes": (4, 4, 4, 4), "size": 7}, {"sds": (1, 1.5, 1), "size": 7}]
)
def test_error_rate_and_power(design):
    found = []
    for seed in range(15):
        samples, values, true = experiment(p=1000, seed=seed, **design)
        marked = hd.PFA.from_formula("~ g", samples, values).fit(confounded=True).qvalues <= 0.1
        found.append([marked[~true].sum() / max(marked.sum(), 1), marked[true].mean()])
    fdr, power = np.mean(found, axis=0)
    assert fdr < 0.13 and power > 0.7, (fdr, power)


def test_false_discoveries_follow_a_confounded_factor():
    samples, values, true = experiment(p=2000, confounding=1.5)
    result = hd.PFA.from_formula("~ g", samples, values).fit(confounded=True)
    actual = np.mean(~true[result.unadjusted_pvalues <= 0.01])
    assert actual > 0.5 and result.fdp(0.01)["fdp"].iloc[0] == pytest.approx(actual, abs=0.1)
    assert stats.kstest(result.pvalues[~true], "uniform").statistic < 0.06
    assert_allclose(result.fdp([0, 1])["false_discoveries"], [0, np.sum(~true)], rtol=0.06)


def test_a_feature_that_lacks_a_group_is_left_out():
    values = Y.copy()
    values.loc[SAMPLES["g"] == "b", "g1"] = np.nan
    result = hd.PFA.from_formula("~ g + x", SAMPLES, values).fit(contrast="g")
    assert result.left_out.to_dict() == {"g1": "too few values"}
    assert result.with_contrast(("g", "c", "a")).left_out.empty


def test_terms_of_several_columns_and_reports():
    model = hd.PFA.from_formula("~ g * x + poly(I(x^2), 2)", SAMPLES, Y)
    assert model.fit(contrast="g:x").params.columns.tolist() == ["g[T.b]:x", "g[T.c]:x"]
    copy = pickle.loads(pickle.dumps(RESULT))
    assert copy.top(3).index.tolist() == RESULT.pvalues.nsmallest(3).index.tolist()
    assert_allclose(copy.tidy()["statistic"], RESULT.fvalues)
    assert "b - a" in str(copy.summary()) and len(copy.plot_diagnostics().axes) == 4
    with pytest.raises(hd.InputError, match="with_contrast"):
        RESULT.conf_int()
