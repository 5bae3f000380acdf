"""Tests of terms, empirical errors, contrasts and refits, against R's stored output."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hdstat as hd
from hdstat.mixed.call import updated_formula
from hdstat.mixed.inference.multiplicity import adjusted
from tests.mixed import cases

R = json.loads((cases.FOLDER / "inference.json").read_text())
FEV, SLEEP = cases.data("fev_toeplitz"), cases.data("sleepstudy_slope")
FEV["AREA"] = FEV["ARMCD"] + np.where(FEV["ARMCD"] == "TRT", FEV["RACE"], FEV["SEX"])
CROSSED = "FEV1 ~ FEV1_BL * ARMCD + RACE * SEX + AVISIT + (1 | USUBJID)"
LOGGED = "log(FEV1) ~ RACE + ARMCD * AVISIT + (1 | USUBJID)"
M = hd.MixedModel.from_formula


@cache
def fev(formula):
    return M(formula, FEV).fit()


@pytest.mark.parametrize("kind", [1, 2])
def test_anova_matches_lmertest(kind):
    table, expected = fev(CROSSED).anova(type=kind), R["anova"][kind - 1]
    assert table.index.tolist() == expected["term"]
    assert_allclose(table["F"], expected["F"], rtol=1e-4)
    assert_allclose(table["df_denom"], expected["df_denom"], rtol=1e-3)


def test_sequential_tests_match_nlme():
    model = M("FEV1 ~ FEV1_BL + ARMCD * RACE", FEV, correlation=hd.CompoundSymmetry("USUBJID"))
    assert_allclose(model.fit().anova(type=1)["F"], R["sequential"], rtol=1e-3)


def test_type_2_matches_mmrm():
    series = hd.Antedependence("USUBJID", "AVISIT")
    table = M("FEV1 ~ RACE + ARMCD * AVISIT", FEV, correlation=series).fit().anova(type=2)
    assert_allclose(table[list(R["type2"])].T, list(R["type2"].values()), rtol=1e-3)


@pytest.mark.parametrize("terms", ["ARMCD / AREA * AVISIT", "(AREA + ARMCD) * AVISIT"])
def test_nested_factors_match_joint_tests(terms):
    table = fev(f"FEV1 ~ {terms} + (1 | USUBJID)").anova()
    found = sorted(zip(table["df_num"], table["F"], strict=True))
    assert_allclose(
        found, sorted(zip(R["nested"]["df_num"], R["nested"]["F"], strict=True)), atol=2e-3
    )


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_nested_labels_may_be_reused_or_unique(kind):
    reused = FEV.assign(
        AREA=FEV.groupby("ARMCD")["AREA"].transform(
            lambda a: "a" + a.rank(method="dense").astype(str)
        )
    )
    formula = "FEV1 ~ ARMCD / AREA + (1 | USUBJID)"
    assert_allclose(
        M(formula, reused).fit().anova(kind)["F"], fev(formula).anova(kind)["F"], rtol=1e-6
    )


def test_drop1_matches_lme4():
    table = fev(CROSSED).drop1().iloc[1:]
    assert table.index.tolist() == R["drop1"]["term"]
    assert_allclose(table[["aic", "lr"]].T, [R["drop1"]["aic"], R["drop1"]["lr"]], atol=1e-4)


def test_influence_matches_lme4():
    table = M("Reaction ~ Days + (Days | Subject)", SLEEP).fit(reml=False).influence()
    assert_allclose(table[["Intercept", "Days"]], R["influence"], rtol=1e-6)


def test_influence_is_a_refit_without_the_group():
    data = SLEEP.assign(w=1 + SLEEP["Days"] % 3, half=np.arange(180) // 90)
    data.loc[[3, 47], "Reaction"] = np.nan
    formula = "Reaction ~ Days + offset(2 * w) + (1 + I(Days > 4) || Subject)"
    options = {"correlation": hd.AR1("Subject"), "weights": "w", "variance_by": "half"}
    result = M(formula, data, **options).fit()
    without = M(formula, data[data["Subject"] != "s309"], **options).fit()
    row, shift = result.influence().loc["s309"], without.params - result.params
    assert_allclose(
        row.iloc[2:], [*without.params, *without.variance_components["estimate"]], rtol=1e-5
    )
    assert_allclose(
        row["cooks_d"], shift @ np.linalg.solve(result.cov_params(), shift) / 2, rtol=1e-4
    )


@pytest.mark.parametrize("kind", R["empirical"])
def test_empirical_errors_match_mmrm(kind):
    series = hd.Unstructured("USUBJID", "AVISIT")
    result = M("FEV1 ~ RACE + ARMCD * AVISIT", FEV, correlation=series).fit(cov_type=kind)
    expected, joint = R["empirical"][kind], result.f_test(np.eye(10)[7:])
    assert_allclose([result.bse, result.df], [expected["se"], expected["df"]], rtol=1e-4)
    assert_allclose(
        [joint.fvalue, joint.df_denom], [expected["F"], expected["df_denom"]], rtol=1e-3
    )
    assert f"{kind.upper()}, by USUBJID" in str(result.summary())


def test_empirical_errors_with_random_terms():
    random = M("FEV1 ~ RACE + FEV1_BL + AVISIT + (1 | USUBJID)", FEV).fit(cov_type="cr2")
    series = random.update(". ~ . - (1 | USUBJID)", correlation=hd.CompoundSymmetry("USUBJID"))
    assert_allclose([random.bse, random.df], [series.bse, series.df], rtol=1e-5)
    # With balanced groups, the test of a slope is the t test of the groups' own slopes.
    result = M("Reaction ~ Days + (1 | Subject)", SLEEP).fit(cov_type="cr2")
    slopes = [np.polyfit(d["Days"], d["Reaction"], 1)[0] for _, d in SLEEP.groupby("Subject")]
    assert_allclose([result.bse["Days"], result.df["Days"]], [stats.sem(slopes), 17])


def test_empirical_errors_need_enough_independent_groups():
    with pytest.raises(hd.InputError, match="crossed"):
        cases.model("penicillin_crossed").fit(cov_type="cr2")
    with pytest.raises(hd.InputError, match="Kenward"):
        cases.model("sleepstudy_slope").fit(df="kenward-roger", cov_type="cr2")
    few = M("Reaction ~ C(Days) + (1 | Subject)", SLEEP[:40]).fit(cov_type="cr2")
    assert few.anova()["pvalue"].isna().all() and few.pvalues.notna().all()


def test_empirical_errors_name_a_coefficient_of_one_group():
    data = SLEEP.assign(lone=SLEEP["Subject"] == "s309")
    with pytest.warns(UserWarning, match=r"errors of 'lone\[T.True\]' are too small"):
        M("Reaction ~ Days + lone + (1 | Subject)", data).fit(cov_type="cr2")


BY_ARM, FIRST = "AVISIT | ARMCD", {"reference": "VIS1"}
OWN = {"late": [-0.5, -0.5, 0.5, 0.5], "last": {"VIS4": 1, "VIS3": -1}}
CALLS = {
    "own": (BY_ARM, {"contrasts": OWN}),
    "consecutive": (BY_ARM, {"contrasts": "consecutive"}),
    "interaction": ("AVISIT * ARMCD", {"reference": ["VIS1", "PBO"], "interaction": True}),
    "holm": ("RACE", {"pairwise": True, "adjust": "holm"}),
    "dunnett": (BY_ARM, FIRST | {"adjust": "dunnett", "null": 0.13}),
    "dunnett_greater": (
        BY_ARM,
        FIRST | {"adjust": "dunnett", "null": 0.13, "alternative": "greater"},
    ),
    "less": (BY_ARM, FIRST | {"adjust": "bonferroni", "null": 0.3, "alternative": "less"}),
    "adjusted_means": (BY_ARM, {"adjust": "sidak", "null": 3.6}),
    "response": (BY_ARM, {"scale": "response"}),
    "ratios": ("ARMCD | AVISIT", {"pairwise": True, "scale": "response"}),
    "regrid": ("ARMCD | AVISIT", {"pairwise": True, "scale": "regrid"}),
    "root": ("RACE", {"scale": "response"}),
}


@pytest.mark.parametrize("name", CALLS)
def test_contrasts_match_emmeans(name):
    formula = LOGGED.replace("log(FEV1)", "sqrt(FEV1 + 1)") if name == "root" else LOGGED
    table = (
        fev(formula).emmeans(CALLS[name][0], **CALLS[name][1]).replace([np.inf, -np.inf], np.nan)
    )
    # R's multivariate t is random, to 0.001, and after regrid R takes the means' least df.
    rough = name.startswith("dunnett") or name == "regrid"
    for column in table.columns.intersection(list(R["means"][name])):
        loose = rough and column not in ("estimate", "se")
        tolerance = (
            {"atol": 1e-3, "rtol": 0.01}
            if loose
            else {"rtol": 1e-3 if column == "pvalue" else 1e-4, "atol": 1e-15}
        )
        assert_allclose(table[column], np.array(R["means"][name][column], float), **tolerance)


@pytest.mark.parametrize("side", [0, 1])
def test_dunnett_is_sidak_for_independent_normals(side):
    t, df = np.array([-0.7, 0.4, 1.5, 2.4, 3.1]), np.full(5, np.inf)
    found = adjusted("dunnett", t, df, 6, 0.05, side, np.eye(5))
    assert_allclose(found, adjusted("sidak", t, df, 6, 0.05, side), rtol=2e-3)


def test_covariance_of_means():
    assert_allclose(fev(LOGGED).emmeans_cov(BY_ARM), R["cov"], rtol=1e-3, atol=1e-10)
    options = {"pairwise": True, "scale": "response"}
    cov, table = fev(LOGGED).emmeans_cov("RACE", **options), fev(LOGGED).emmeans("RACE", **options)
    assert_allclose(np.diag(cov), table["se"] ** 2)
    assert table.index[0] == "Asian / Black or African American"


def test_polynomial_contrasts_keep_the_spacing_of_doses():
    result = M("Reaction ~ Days + (1 | Subject)", SLEEP).fit()
    table = result.emmeans("Days", at={"Days": [0, 1, 4, 9]}, contrasts="polynomial")
    assert_allclose(table["estimate"], [7 * result.params["Days"], 0, 0], atol=1e-9)


def test_report_table():
    result = fev(LOGGED)
    report = result.emmeans_table("ARMCD | AVISIT", reference="TRT", scale="response")
    frame = report.tables[0].frame
    assert frame["n"].tolist() == FEV.groupby(["AVISIT", "ARMCD"])["FEV1"].count().tolist()
    assert_allclose(frame["ratio"][::2], R["means"]["ratios"]["estimate"], rtol=1e-4)
    assert_allclose(frame["p"][::2], R["means"]["ratios"]["pvalue"], rtol=1e-3)
    assert frame["ratio"][1::2].isna().all() and "VIS4 TRT" in report.as_latex()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contrasts": {"a": [1, -1]}}, "each of the 3 means"),
        ({"contrasts": {"a": {"Whte": 1}}}, "Did you mean 'White'"),
        ({"contrasts": "consecutive", "pairwise": True}, "not both"),
        ({"interaction": True}, "two factors"),
        ({"adjust": "tukey"}, "all pairs"),
        ({"scale": "response", "null": -1}, "outside the range"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(hd.InputError, match=message):
        fev(LOGGED).emmeans("RACE", **options)


def test_an_unknown_transform_is_not_passed_off_as_undone():
    with pytest.raises(hd.InputError, match="cannot be transformed back"):
        fev("I(1 / FEV1) ~ RACE").emmeans("RACE", scale="response")


def test_autocorrelation_matches_nlme():
    result = cases.fit("ovary_ar1_row_order")
    for normalized, expected in enumerate(R["acf"]):
        found = result.autocorrelation(normalized=bool(normalized))["observed"]
        assert_allclose(found.iloc[:5], expected, atol=1e-4)


def test_variogram_is_half_the_mean_squared_difference():
    result = cases.fit("sleepstudy_slope")
    resid = result.resid.to_numpy().reshape(18, 10)
    expected = np.mean((resid[:, 2:] - resid[:, :-2]) ** 2) / 2 / np.mean(resid**2)
    assert_allclose(result.variogram(time="Days").loc[2, ["n_pairs", "observed"]], [144, expected])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (". ~ . + z", "y ~ a * b + z + (1 + x | g) + offset(w)"),
        ("log(.) ~ . - a:b - offset(w)", "log(y) ~ a * b - a:b + (1 + x | g)"),
        ("~ . - (x|g) + (1 | g)", "y ~ a * b + (1 | g) + offset(w)"),
        (". ~ . * I(z - 1.5)", "y ~ (a * b) * I(z - 1.5) + (1 + x | g) + offset(w)"),
        (". ~ `a . b` + x.1", "y ~ `a . b` + x.1"),
    ],
)
def test_updated_formulas(change, expected):
    assert updated_formula("y ~ a * b + (1 + x | g) + offset(w)", change) == expected


@pytest.mark.parametrize(
    "old", ["Reaction ~ 0 + Days", "Reaction ~ Days - 1", "Reaction ~ -1 + Days"]
)
def test_update_adds_an_intercept_only_when_asked(old):
    result = M(f"{old} + (1 | Subject)", SLEEP.assign(z=SLEEP.index % 7)).fit()
    for change in (". ~ . + z", ". ~ z + .", ". ~ . * z"):
        assert "Intercept" not in result.update(change).params
    for change in (". ~ . + 1", ". ~ z"):
        assert "Intercept" in result.update(change).params


def test_update_keeps_the_options_and_sees_the_callers_names():
    def build():
        knot = 4  # noqa: F841  (the formula uses it)
        return M("Reaction ~ I(Days > knot) + (1 | Subject)", SLEEP, correlation=hd.AR1())

    power = 2  # noqa: F841
    found = build().fit(reml=False).update(". ~ . + I(Days ** power)")
    formula = "Reaction ~ I(Days > 4) + I(Days ** 2) + (1 | Subject)"
    assert_allclose(found.llf, M(formula, SLEEP, correlation=hd.AR1()).fit(reml=False).llf)
    with pytest.raises(hd.InputError, match="Did you mean 'reml'"):
        found.update(relm=True)
    with pytest.raises(hd.InputError, match="no term"):
        found.update(". ~ . - (Days | Subject)")


@pytest.mark.parametrize("column", ["Reaction", "Days", "Subject", "slope", "t", "w", "known"])
def test_update_refuses_a_frame_that_has_changed(column):
    data = SLEEP.assign(slope=SLEEP["Days"] ** 2, t=SLEEP["Days"], w=1 + SLEEP.index % 3)
    data["known"] = data["w"]
    formula = "Reaction ~ Days + offset(known) + (0 + slope | Subject)"
    options = {"correlation": hd.ContinuousAR1("Subject", "t"), "weights": "w"}
    result = M(formula, data, **options).fit()
    data["late"] = data["Days"] > 4
    assert "late[T.True]" in result.update(". ~ . + late").params
    data.loc[0, column] = "s309" if column == "Subject" else 20
    with pytest.raises(hd.InputError, match="have changed"):
        result.update()
    del data[column]
    with pytest.raises(hd.InputError, match="have changed"):
        result.update()


def test_a_saved_fit_holds_no_unused_column():
    result = M("Reaction ~ Days + (1 | Subject)", SLEEP.assign(note="confidential")).fit()
    result.summary()  # what it leaves in the fit's caches must be fit to save too
    saved = pickle.dumps(result)
    assert b"confidential" not in saved
    with pytest.raises(hd.InputError, match="data="):
        pickle.loads(saved).update()
    assert_allclose(pickle.loads(saved).update(data=SLEEP).llf, result.llf)


@pytest.mark.parametrize(
    ("small", "large", "dfs"),
    [
        ("Days", "Days + (1 | Subject)", (0, 1)),
        ("Days + (1 | Subject)", "Days + (Days | Subject)", (1, 2)),
        ("Days + (1 | Subject)", "Days + (Days || Subject)", (0, 1)),
        ("Days + (Days || Subject)", "Days + (Days | Subject)", (1, 1)),
        ("(1 | Subject)", "Days + (Days || Subject)", (2, 2)),
    ],
)
def test_a_variance_is_tested_against_a_mixture(small, large, dfs):
    row = hd.compare(*(M(f"Reaction ~ {terms}", SLEEP).fit() for terms in (small, large))).iloc[1]
    assert_allclose(row["pvalue"], sum(stats.chi2.sf(row["lr"], df) for df in dfs if df) / 2)
    assert row["boundary"] == (dfs[0] != dfs[1])


def test_compare_takes_the_criterion():
    small, large = M("Reaction ~ Days + (1 | Subject)", SLEEP), cases.model("sleepstudy_slope")
    for reml in (True, False):
        table = hd.compare(small.fit(not reml), large.fit(), reml=reml)
        assert_allclose(table["llf"], [small.fit(reml).llf, large.fit(reml).llf])
    with pytest.raises(hd.InputError, match="reml=False"):
        hd.compare(M("Reaction ~ (1 | Subject)", SLEEP).fit(), large.fit(), reml=True)


def test_icc_counts_compound_symmetry():
    random = M("Reaction ~ Days + (1 | Subject)", SLEEP).fit()
    series = M("Reaction ~ Days", SLEEP, correlation=hd.CompoundSymmetry("Subject")).fit()
    assert_allclose(series.icc, random.icc, rtol=1e-6)
    assert pd.isna(M("Reaction ~ Days", SLEEP, correlation=hd.AR1("Subject")).fit().icc)
