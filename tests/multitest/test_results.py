import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import hdstat as hd
from hdstat.multitest.factors.regression import Regression

SAMPLES, Y, EFFECTS = hd.datasets.simulate_expression(50, 400, covariates=True, size=6)
MODEL = hd.PFA.from_formula("~ .", SAMPLES, Y)
RESULT = MODEL.fit(contrast="group")


def test_tables():
    assert RESULT.top(7).index.tolist() == RESULT.pvalues.nsmallest(7).index.tolist()
    assert len(RESULT.top(10**6)) == 400
    for adjusted, q in ((True, RESULT.qvalues), (False, RESULT.unadjusted_qvalues)):
        assert set(RESULT.discoveries(0.1, adjusted=adjusted).index) == set(q.index[q <= 0.1])
    assert RESULT.discoveries(0).empty
    assert_allclose(RESULT.tidy().set_index("term")["statistic"][Y.columns], RESULT.tvalues)
    assert RESULT.glance()[["nobs", "n_tests", "n_factors"]].to_numpy().tolist() == [[50, 400, 3]]


@pytest.mark.parametrize("method", ["by", "storey"])
def test_fdr_method(method):
    result = MODEL.fit(contrast="group", fdr_method=method)
    assert_allclose(result.qvalues, hd.multitest.qvalues(RESULT.pvalues, method))


def test_one_sided_tests_split_the_two_sided():
    up, down = (MODEL.fit(contrast="group", alternative=side) for side in ("greater", "less"))
    assert_allclose(2 * np.minimum(up.pvalues, down.pvalues), RESULT.pvalues)
    assert (up.pvalues[RESULT.tvalues > 0] < 0.5).all()


def test_moderation_can_be_switched():
    assert (MODEL.fit(contrast="group", moderate=False).df == 50 - 5 - 3).all()
    assert_allclose(RESULT.df, 50 - 5 - 3 + RESULT.corrections["prior_df"])
    small = hd.PFA.from_formula("~ .", *hd.datasets.simulate_expression(12, 300)[:2])
    assert (
        small.fit().corrections["prior_df"] > small.fit(moderate=False).corrections["prior_df"] == 0
    )


@pytest.mark.parametrize("treated_sd", [1, 2])
def test_another_contrast_reuses_the_factors(treated_sd, monkeypatch):
    samples, values, _ = hd.datasets.simulate_expression(covariates=True, treated_sd=treated_sd)
    model = hd.PFA.from_formula("~ .", samples, values)
    first = model.fit(contrast="group")
    fresh = {c: model.fit(contrast=c) for c in ("age", ("group", "control", "treated"))}
    monkeypatch.setattr(Regression, "components", None)  # no factors can be found
    for contrast, expected in fresh.items():
        assert_frame_equal(first.with_contrast(contrast).summary_frame(), expected.summary_frame())


def test_share_of_nulls_when_nearly_all_features_change():
    moved = Y.add(20.0 * (SAMPLES["group"] == "treated"), axis=0)
    result = hd.PFA.from_formula("~ .", SAMPLES, moved).fit(0, contrast="group")
    assert result.pvalues.max() < 0.5
    assert result.pi0 == 2 / 400
    assert hd.multitest.null_proportion(result.pvalues) == 1  # a bare list may have been cut


def test_storey_keeps_its_level_when_null_features_are_nearly_copies():
    rng, sheet = np.random.default_rng(0), pd.DataFrame({"group": ["a", "b"] * 10})
    false = []
    for _ in range(40):
        values = rng.standard_normal((20, 1)) + 0.05 * rng.standard_normal((20, 100))
        result = hd.PFA.from_formula("~ group", sheet, values).fit(0, fdr_method="storey")
        false.append([len(result.discoveries()) > 0, result.pi0 < 0.5])
    assert (np.sum(false, axis=0) <= 6).all()  # 2 are expected at a level of 0.05


def test_a_fit_that_removes_no_factor_says_whose_figures_it_shows():
    sheet, values, _ = hd.datasets.simulate_expression(confounding=1.5)
    model = hd.PFA.from_formula("~ group", sheet, values)
    result = model.fit()
    assert "FDP (Storey's)" in str(result.summary())
    assert [line.get_label()[:5] for line in result.plot_fdp().lines] == ["Store", "Efron"]
    row = result.discoveries_by_factors([result.n_factors]).iloc[0]
    assert (row["test"], row["discoveries"]) == ("moderated", len(result.discoveries()))
    assert row["factor_adjusted"] == len(model.fit(confounded=True).discoveries())


def test_discoveries_by_factors():
    table = RESULT.discoveries_by_factors(level=0.1)
    assert table.loc[3, "discoveries"] == table.loc[3, "shared"] == len(RESULT.discoveries(0.1))
    assert table.loc[0, "discoveries"] == len(MODEL.fit(0, contrast="group").discoveries(0.1))
    assert_frame_equal(
        RESULT.discoveries_by_factors([0, 3], 0.1, n_jobs=2),
        table.loc[[0, 3]],
        check_index_type=False,
    )


def test_scores_and_loadings_are_principal_components():
    residuals = Y - MODEL.exog @ np.linalg.lstsq(MODEL.exog, Y)[0]
    both = np.corrcoef(residuals.T, RESULT.factor_scores.T)
    assert_allclose(RESULT.loadings, both[:400, 400:], atol=1e-10)
    assert_allclose(RESULT.eigenvalues, np.linalg.eigvalsh(both[:400, :400])[::-1][:45])


def test_summary_warns_of_what_it_sees():
    assert str(RESULT.summary()).endswith("=" * 80)
    assert "too small" in str(MODEL.fit(contrast="group", method="sample").summary())


def test_plots_show_the_results_and_keep_text_literal():
    hostile = hd.PFA.from_formula("~ .", SAMPLES, Y.add_prefix(r"$\oops{")).fit(contrast="group")
    figure = hostile.plot_diagnostics()
    figure.canvas.draw()
    scree, _, volcano, fdp = figure.axes
    assert_allclose(scree.lines[1].get_ydata(), RESULT.eigenvalues[:3])
    assert len(volcano.lines[1].get_xdata()) == len(RESULT.discoveries())
    rank, estimate = fdp.lines[0].get_xydata()[-1]
    threshold = RESULT.unadjusted_pvalues.nsmallest(int(rank)).max()
    assert estimate == pytest.approx(RESULT.fdp(threshold)["fdp"].iloc[0])
    assert RESULT.plot_discoveries().lines[0].get_ydata()[3] == len(RESULT.discoveries())


def test_simulator():
    again = hd.datasets.simulate_expression(50, 400, covariates=True, size=6)
    assert_frame_equal(again.expression, Y)
    assert np.count_nonzero(EFFECTS) == 20
    noise = hd.datasets.simulate_expression(4000, 3, share=0, factors=(), autocorrelation=0.7)
    assert_allclose(noise.expression.corr().iloc[0], [1, 0.7, 0.49], atol=0.04)


@pytest.mark.parametrize(
    ("name", "shape", "column", "counts"),
    [
        ("Golub", (38, 3052), "label", {"ALL": 27, "AML": 11}),
        ("ALL", (128, 2004), "cell", {"B": 95, "T": 33}),
    ],
)
def test_bundled_data(name, shape, column, counts):
    frame = hd.datasets.load(name)
    assert frame.shape == shape and frame[column].value_counts().to_dict() == counts
