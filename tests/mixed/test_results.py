"""Marginal means, comparisons, the bootstrap, predictions and plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hdstat as hd
from hdstat.mixed.inference.multiplicity import adjusted
from tests.mixed import cases

SLEEP, OATS = cases.data("sleepstudy_slope"), cases.data("oats_split_plot")


def fit(formula, data=SLEEP, reml=True, **options):
    return hd.MixedModel.from_formula(formula, data, **options).fit(reml)


def test_icc_and_r_squared():
    # R, performance: icc(m)$ICC_adjusted and r2_nakagawa(m)
    result = cases.fit("sleepstudy_slope")
    assert_allclose(
        [result.icc, result.rsquared_conditional, result.rsquared_marginal],
        [0.721660, 0.799220, 0.278651],
        rtol=1e-4,
    )


@pytest.mark.parametrize("k", [3, 12])
def test_tukey_matches_scipy(k):
    t, df = np.array([0.3, 2.0, 3.5, 6.0]), np.array([2.5, 8.0, 40.0, 15.0])
    pvalues, half = adjusted("tukey", t, df, k, 0.05)
    assert_allclose(pvalues, stats.studentized_range.sf(t * np.sqrt(2), k, df), rtol=1e-4)
    assert_allclose(stats.studentized_range.sf(half * np.sqrt(2), k, df), 0.05, rtol=1e-4)


def test_tukey_with_many_different_degrees_of_freedom():
    t, df = np.linspace(0.5, 6, 500), np.geomspace(2.5, 1e5, 500)
    pvalues, half = adjusted("tukey", t, df, 12, 0.05)
    few = adjusted("tukey", t[::37], df[::37], 12, 0.05)
    assert_allclose([pvalues[::37], half[::37]], few, rtol=1e-6)


def test_balanced_marginal_means_are_plain_means():
    result = cases.fit("oats_split_plot")
    assert_allclose(result.emmeans("N")["estimate"], OATS.groupby("N")["grain"].mean())
    cells = OATS.groupby(["Variety", "N"])["grain"].mean()
    assert_allclose(result.emmeans("Variety * N")["estimate"], cells)
    assert_allclose(
        result.emmeans("Variety", at={"N": "n2"})["estimate"], cells.xs("n2", level="N")
    )
    plain, strict = (result.emmeans("N", pairwise=True, adjust=a) for a in ("none", "bonferroni"))
    assert_allclose(strict["pvalue"], np.minimum(6 * plain["pvalue"], 1))
    with pytest.raises(hd.InputError, match="Did you mean 'Variety'"):
        result.emmeans("variety")


def test_covariates_stand_at_their_mean_before_any_transform():
    result = fit(
        "Reaction ~ log(Days + 1) + C(k) + (1 | Subject)", SLEEP.assign(k=np.arange(180) % 3)
    )
    expected = result.predict({"Days": [4.5] * 3, "k": [0, 1, 2]}, random_effects=False)
    assert_allclose(result.emmeans("k")["estimate"], expected)


def test_an_empty_cell():
    data = OATS[(OATS["Variety"] != "Victory") | (OATS["N"] != "n0")]
    result = fit("grain ~ Variety * N + (1 | Block)", data)
    means = result.emmeans("Variety")["estimate"]
    assert means.isna().tolist() == [False, False, True]
    assert_allclose(means[:2], data.groupby("Variety")["grain"].mean()[:2])
    table = result.anova()
    assert table["df_num"].tolist() == [1, 2, 5]
    complete = result.emmeans("Variety", pairwise=True).iloc[0]
    assert_allclose(table.loc["Variety", "F"], complete["t"] ** 2)


def test_each_levels_own_coefficients_give_its_fitted_values():
    result = fit("Reaction ~ Days + (1 + I(Days > 4) | Subject)")
    own = result.group_params["Subject"].loc[SLEEP["Subject"]].to_numpy()
    X = np.column_stack([np.ones(180), SLEEP["Days"], SLEEP["Days"] > 4])
    assert_allclose((own * X).sum(axis=1), result.fittedvalues)


def test_anova_ignores_the_coding():
    import formulaic

    data = cases.data("fev_toeplitz")
    formulas = ["FEV1 ~ ARMCD * RACE", "FEV1 ~ C(ARMCD, Helmert) * relevel(RACE, 'White')"]
    tables = [fit(f, data).anova() for f in (*formulas, formulaic.Formula(formulas[0]))]
    assert_allclose(tables[1], tables[0], rtol=1e-6)
    assert_allclose(tables[2], tables[0], rtol=1e-6)


def test_compare_refits_by_ml_only_when_the_fixed_effects_differ():
    small, large = fit("Reaction ~ (Days | Subject)"), cases.fit("sleepstudy_slope")
    table = hd.compare(small, large, names=["flat", "trend"])
    # R: anova() of the two lmer fits
    assert table["method"].tolist() == ["ML", "ML"] and table.loc["trend", "df"] == 1
    assert_allclose(
        table.loc["trend", ["llf", "lr", "pvalue"]].astype(float),
        [-875.969672, 23.536537, 1.225640e-06],
        rtol=1e-5,
    )
    shuffled = fit("Reaction ~ Days + (1 | Subject)", SLEEP.sample(frac=1, random_state=0))
    table = hd.compare(large, shuffled)
    assert table["method"].tolist() == ["REML", "REML"]
    assert_allclose(table["lr"].iloc[1], 2 * (large.llf - shuffled.llf))
    rescaled = fit("Reaction ~ I(10 * Days) + (1 | Subject)")
    assert hd.compare(large, rescaled)["method"].tolist() == ["ML", "ML"]


def test_compare_tests_only_nested_fits_of_the_same_data():
    large = cases.fit("sleepstudy_slope")
    assert hd.compare(fit("Reaction ~ sqrt(Days) + (1 | Subject)"), large)["pvalue"].isna().all()
    with pytest.raises(hd.InputError, match="different rows"):
        hd.compare(large, fit("Reaction ~ Days", SLEEP[1:]))
    with pytest.raises(hd.InputError, match="response"):
        hd.compare(large, fit("log(Reaction) ~ Days"))


def test_bootstrap_matches_exact_theory():
    result = fit("Reaction ~ Days + (1 | Subject)")
    boot = result.bootstrap(1500)
    assert boot.n_failed == 0
    assert_allclose(boot.bse[:2], result.bse, rtol=0.06)
    exact = result.scale * stats.chi2.ppf([0.025, 0.975], 161) / 161
    assert_allclose(boot.conf_int(method="percentile").loc["Residual"], exact, rtol=0.03)
    assert "Subject: Intercept" in str(boot)


def test_bootstrap_depends_on_the_seed_alone():
    result = cases.fit("ovary_car1")
    draws = [
        result.bootstrap(30, lambda r: r.icc, seed=seed, n_jobs=n_jobs).draws
        for seed, n_jobs in [(1, 1), (1, 2), (2, 1)]
    ]
    assert draws[0].equals(draws[1]) and not draws[0].equals(draws[2])


def test_predict_includes_the_random_effects_of_seen_groups():
    result = cases.fit("sleepstudy_slope")
    assert_allclose(result.predict(SLEEP), result.fittedvalues)
    new = pd.DataFrame({"Days": 2, "Subject": ["new", None, "s308"]}, index=[7, 7, 3])
    population = result.params @ [1, 2]
    expected = [population, np.nan, result.fittedvalues[2]]
    pd.testing.assert_series_equal(result.predict(new), pd.Series(expected, new.index))
    assert_allclose(result.predict(new[["Days"]], random_effects=False), population)
    assert result.predict(new.iloc[[1]], interval="prediction").isna().all(axis=None)


def test_groups_of_another_type_are_not_taken_for_new_ones():
    result = fit("Reaction ~ Days + (1 | Subject)", hd.datasets.load("sleepstudy"))
    assert_allclose(result.predict({"Days": 1, "Subject": "308"}), result.fittedvalues[1])


@pytest.mark.parametrize(
    "name", ["ovary_car1", "penicillin_crossed", "fev_unstructured", "dyestuff2_singular"]
)
def test_diagnostics_draw(name):
    figure = cases.fit(name).plot_diagnostics()
    figure.canvas.draw()
    assert len(figure.axes) >= 3 and all(ax.get_title() and ax.lines for ax in figure.axes)


@pytest.mark.parametrize("plot", ["plot_autocorrelation", "plot_variogram"])
def test_serial_plots_tell_a_wrong_model_from_a_right_one(plot):
    right, data = cases.fit("ovary_ar1_row_order"), cases.data("ovary_ar1_row_order")
    gaps = []
    for result in (right, fit("follicles ~ s + c + (1 | Mare)", data)):
        ax = plt.subplots()[1]
        assert getattr(result, plot)(ax, time=data["t"]) is ax
        gaps.append(abs(ax.lines[0].get_ydata()[0] - ax.lines[1].get_ydata()[0]))
    assert gaps[0] < 0.05 and gaps[1] > 0.4


def test_caterpillar_shows_the_sorted_effects():
    result = cases.fit("sleepstudy_slope")
    ax, effects = (
        result.plot_random_effects(term="Days"),
        result.random_effects["Subject"]["Days"].sort_values(),
    )
    assert_allclose(ax.lines[0].get_xdata().astype(float), effects)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(effects.index)


def test_a_comparison_leaves_its_covariate_at_the_mean():
    data = SLEEP.assign(odd=np.arange(180) // 10 % 2 == 1)
    result = fit("Reaction ~ odd + I(Days > 2) + (1 | Subject)", data)
    expected = result.predict({"Days": 4.5, "odd": [False, True]}, random_effects=False)
    assert_allclose(result.emmeans("odd")["estimate"], expected)


def test_weights_of_new_rows():
    result = fit("Reaction ~ Days + (1 | Subject)", weights=1 + SLEEP["Days"])
    once, often = (result.predict(SLEEP[:1], interval="prediction", weights=[w]) for w in (1, 4))
    assert_allclose(once["se"] ** 2 - often["se"] ** 2, 0.75 * result.scale)
    with pytest.raises(hd.InputError, match="weights="):
        result.predict(SLEEP, interval="prediction")
    with pytest.raises(hd.InputError, match="new rows"):
        result.predict(weights=np.ones(180))


def test_a_refit_keeps_max_iter():
    model = hd.MixedModel.from_formula(
        "follicles ~ Time + (1 | Mare)", hd.datasets.load("Ovary"), correlation=hd.AR1(group="Mare")
    )
    with pytest.warns(hd.ConvergenceWarning):
        short = model.fit(max_iter=1)
    with pytest.warns(hd.ConvergenceWarning):
        assert short.update(". ~ .").llf == pytest.approx(short.llf)
