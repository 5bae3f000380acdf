"""The four statistics against scipy, and their null distribution by simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import hdstat as hd

simulate = hd.datasets.simulate_endogenous


def run(data, **options):
    return (
        hd.FGMM.from_formula("y ~ .", data)
        .fit(fallback=False)
        .test_exogeneity(**{"n_boot": 99} | options)
    )


def test_statistics():
    data = simulate(80, 40, 0)
    test = run(data, spare=0)
    X = sm.add_constant(data[test.selected])
    left = data.drop(columns=test.selected).apply(lambda column: sm.OLS(column, X).fit().resid)
    r = left.drop(columns="y").corrwith(left["y"])
    pd.testing.assert_series_equal(test.correlations, r)
    t = r * np.sqrt(80 - X.shape[1])
    expected = {
        "ks": stats.kstest(t.abs(), "halfnorm").statistic,
        "cvm": stats.cramervonmises(t.abs(), "halfnorm").statistic / len(t),
        "moment": (t**2).mean(),
        "max": t.abs().max(),
    }
    pd.testing.assert_series_equal(test.statistics, pd.Series(expected))
    assert run(data, power=4, spare=0).statistics["moment"] == pytest.approx((t**4).mean())


def test_size_with_strongly_dependent_columns():
    designs = (
        simulate(100, 60, 0, beta=(4, -3), columns="factor", seed=seed) for seed in range(100)
    )
    pvalues = pd.DataFrame([run(data, spare=0, seed=i).pvalues for i, data in enumerate(designs)])
    assert (pvalues <= 0.05).mean().max() <= 0.12  # the 99.8% point of a true 0.05
    assert pvalues.mean().between(0.38, 0.62).all()


def test_missed_terms_on_a_common_factor_are_not_taken_for_endogeneity():
    rng, rejected = np.random.default_rng(0), []
    for _ in range(20):
        X = 0.5 * rng.normal(size=(300, 1)) + 0.87 * rng.normal(size=(300, 150))
        y = 0.2 * X[:, :5].sum(axis=1) + rng.normal(size=300)
        fit = hd.FGMM(y, np.c_[np.ones(300), X]).fit(fallback=False)
        pvalues = [fit.test_exogeneity(n_boot=39, spare=k).pvalues["moment"] for k in (0, 6)]
        assert pvalues[0] <= pvalues[1]
        rejected.append(np.less_equal(pvalues, 0.05))
    alone, with_spare = np.sum(rejected, axis=0)
    assert with_spare <= 3 < alone


def test_split_is_never_less_cautious_and_keeps_its_power():
    gaps = [
        run(data, split=True, spare=0).pvalues - run(data, spare=0).pvalues
        for data in (simulate(80, 40, 0, seed=seed) for seed in range(4))
    ]
    assert np.min(gaps) == 0 < np.max(gaps)
    assert run(simulate(), split=True).pvalues["moment"] == 0.01
    with pytest.raises(hd.InputError, match="too few rows to split"):
        run(simulate(18, 30, 0), split=True)


@pytest.mark.parametrize("seed", range(3))
def test_split_with_a_forced_dummy_that_one_half_lacks(seed):
    data = simulate(80, 40, 0).assign(rare=np.arange(80) == seed)
    fit = hd.FGMM.from_formula("y ~ .", data, include="rare").fit(fallback=False)
    assert {"x1", "x2", "x3"} <= set(fit.test_exogeneity(split=True, n_boot=19).selected)


def test_the_signs_of_columns_do_not_matter():
    data = simulate(80, 40, 0)
    turned = data * np.resize([1, -1, 1], data.shape[1])
    pd.testing.assert_series_equal(run(turned).statistics, run(data).statistics)


def test_spare_terms_that_use_up_the_columns_leave_nothing_to_reject():
    test = run(simulate(100, 8, 0))
    assert (test.pvalues == 1).all() and "nothing to test" in repr(test)


@pytest.mark.parametrize(("form", "count"), [("product", 200), ("additive", 200), ("additive", 50)])
def test_power(form, count):
    assert run(simulate(n_endogenous=count, form=form)).pvalues["moment"] == 0.01


def test_same_answer_from_any_fit_order_and_workers():
    data = simulate(80, 40, 0)
    expected = run(data, n_boot=600).pvalues
    lasso = hd.PenalizedGLM.from_formula("y ~ .", data[::-1] * 7).fit(0.1)
    pd.testing.assert_series_equal(lasso.test_exogeneity(n_boot=600, n_jobs=2).pvalues, expected)
    assert not run(data, n_boot=600, seed=1).pvalues.equals(expected)


def test_histogram_and_summary():
    test = run(simulate(), spare=0)
    ax = test.plot()
    assert ax.patches[0].get_data().values.sum() == 295
    assert_allclose(ax.lines[0].get_ydata().sum(), 295, rtol=0.01)
    assert "rejects at 5%" in repr(test) and "default search" in repr(test)
