"""Plots draw the numbers that the results give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hdstat as hd
from tests.mixed import cases

SLEEP = cases.data("sleepstudy_slope")


def test_means_have_a_line_for_each_arm():
    result = cases.fit("fev_unstructured")
    ax, table = result.plot_emmeans("ARMCD | AVISIT"), result.emmeans("ARMCD | AVISIT")
    assert [line.get_label() for line in ax.lines] == ["PBO", "TRT"]
    assert_allclose(ax.lines[1].get_ydata(), table.xs("TRT", level="ARMCD")["estimate"])


def test_effects_span_the_covariate():
    data = SLEEP.assign(odd=np.where(np.arange(180) // 10 % 2, "$a", "b"))
    result = hd.MixedModel.from_formula(
        "log(Reaction) ~ odd * bs(Days, df=3) + (1 | Subject)", data
    ).fit()
    ax = result.plot_effects("Days", by="odd", scale="response")
    x, y = ax.lines[1].get_data()
    assert (x[0], x[-1]) == (0, 9) and ax.lines[0].get_label() == r"\$a"
    assert_allclose(
        y, np.exp(result.predict({"Days": x, "odd": ["b"] * len(x)}, random_effects=False))
    )


def test_fitted_curves_lie_over_their_groups_data():
    result = hd.MixedModel.from_formula("Reaction ~ Days + (Days | Subject)", SLEEP[::-1]).fit()
    (ax,) = result.plot_fitted("Days", levels=["s309"]).axes
    data, population, own = (line.get_ydata() for line in ax.lines)
    assert_allclose(
        [data, own], [SLEEP["Reaction"][10:20], result.fittedvalues.sort_index()[10:20]]
    )
    assert_allclose(np.diff(population), result.params["Days"])
    with pytest.raises(hd.InputError, match="levels"):
        result.plot_fitted("Days", levels=["s999"])


@pytest.mark.parametrize("by", [None, "Days", "Subject", SLEEP["Subject"].str[:3]])
def test_outliers_carry_their_rows_labels(by):
    result = cases.fit("sleepstudy_slope")
    worst = result.resid_normalized.abs().nlargest(3).index
    assert [text.get_text() for text in result.plot_residuals(by=by).texts] == list(map(str, worst))


def test_the_smoother_finds_a_curve_that_the_model_lacks():
    x = np.linspace(-1, 1, 200)
    data = {"x": x, "y": x**2 + np.random.default_rng(0).normal(0, 0.1, 200)}
    curve = (
        hd.MixedModel.from_formula("y ~ x", data).fit().plot_residuals(by="x").lines[1].get_ydata()
    )
    assert min(curve[0], curve[-1]) > 1 and curve[100] < -0.5


def test_effects_are_standardised_for_their_qq_plot():
    result = hd.MixedModel.from_formula("Reaction ~ Days + (1 | Subject)", SLEEP).fit()
    assert_allclose(np.std(result.plot_random_qq().lines[0].get_ydata(), ddof=1), 1, rtol=1e-5)


def test_the_profile_crosses_its_level_at_the_interval():
    result = cases.fit("sleepstudy_slope")
    ends = result.variance_components.iloc[1][["sd_lower", "sd_upper"]].to_numpy()
    line = result.plot_profile("Subject: Days").lines[0]
    assert_allclose(np.interp(ends, *line.get_data()), 3.8415, rtol=1e-3)


@pytest.mark.parametrize("correlation", [None, hd.CompoundSymmetry("Subject")])
def test_no_time_no_autocorrelation_panel(correlation):
    formula = "Reaction ~ Days" + " + (1 | Subject)" * (correlation is None)
    result = hd.MixedModel.from_formula(formula, SLEEP, correlation=correlation).fit()
    assert not any("Lag" in ax.get_xlabel() for ax in result.plot_diagnostics().axes)
