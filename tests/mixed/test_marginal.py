"""Weights, references, slopes and nested factors in marginal means, against R's emmeans."""

import json
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hdstat as hd
from tests.mixed import cases

TABLES = json.loads((cases.FOLDER / "marginal.json").read_text())["tables"]
CROSSED = "RACE * SEX + ARMCD * poly(FEV1_BL, 2) + AVISIT"
NESTED = "ARMCD + AREA + AVISIT"
CALLS = {
    "proportional": (CROSSED, "ARMCD", {"weights": "proportional"}),
    "proportional_at": (
        CROSSED,
        "ARMCD",
        {"weights": "proportional", "at": {"RACE": ["Asian", "White"]}},
    ),
    "one_inner": (NESTED, "AVISIT", {"at": {"AREA": "TRTAsian"}}),
    "reference": (CROSSED, "RACE | SEX", {"reference": "White"}),
    "slopes": (CROSSED, "ARMCD", {"slope": "FEV1_BL", "at": {"FEV1_BL": 30}}),
    "outer": (NESTED, "ARMCD", {}),
    "inner": (NESTED, "AREA | ARMCD", {}),
    "inner_pairs": (NESTED, "AREA | ARMCD", {"pairwise": True}),
    "beside": (NESTED, "AVISIT", {}),
}


@cache
def fit(terms):
    data = cases.data("fev_toeplitz")
    data["AREA"] = data["ARMCD"] + np.where(data["ARMCD"] == "TRT", data["RACE"], data["SEX"])
    return hd.MixedModel.from_formula(f"FEV1 ~ {terms} + (1 | USUBJID)", data).fit()


@pytest.mark.parametrize("name", CALLS)
def test_tables_match_emmeans(name):
    terms, spec, options = CALLS[name]
    table = fit(terms).emmeans(spec, **options)
    for column, expected in TABLES[name].items():
        if column != "pvalue" or "pvalue" in table:
            assert_allclose(
                table[column], expected, rtol=1e-3 if column in ("df", "pvalue") else 1e-4
            )


def test_differences_are_labelled():
    table = fit(CROSSED).emmeans("RACE | SEX", reference="White")
    assert table.index[0] == ("Female", "Asian - White") and table.index.names[1] == "contrast"


def test_slope_at_the_end_of_a_spline():
    sleep = cases.data("sleepstudy_slope")
    straight, curved = (
        hd.MixedModel.from_formula(f"Reaction ~ {term} + (1 | Subject)", sleep).fit()
        for term in ("Days", "bs(Days, df=1, degree=1)")
    )
    slopes = curved.emmeans("Days", slope="Days", at={"Days": [0, 4, 9]})
    assert_allclose(slopes["estimate"], straight.params["Days"], rtol=1e-7)
    assert_allclose(slopes["se"], straight.bse["Days"], rtol=1e-5)


def test_slope_of_a_logarithm_near_zero():
    sleep = cases.data("sleepstudy_slope").assign(dose=lambda d: 10 ** (d["Days"] - 3.0))
    result = hd.MixedModel.from_formula("Reaction ~ log(dose) + (1 | Subject)", sleep).fit()
    slope = result.emmeans("dose", slope="dose", at={"dose": 0.01})["estimate"]
    assert_allclose(slope, result.params["log(dose)"] / 0.01, rtol=1e-6)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("RACE", {"reference": "Whte"}, "Did you mean 'White'"),
        ("RACE", {"reference": "White", "adjust": "tukey"}, "all pairs"),
        ("RACE", {"slope": "SEX"}, "is a factor"),
        ("pairwise ~ RACE", {}, "pairwise=True"),
        ("FEV1_BL", {"pairwise": True}, "nothing to compare"),
    ],
)
def test_refusals(spec, options, message):
    with pytest.raises(hd.InputError, match=message):
        fit(CROSSED).emmeans(spec, **options)
