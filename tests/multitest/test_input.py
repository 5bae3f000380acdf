"""Matrices of features, and contrasts, as users bring them."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import hdstat as hd

SAMPLES, Y, _ = hd.datasets.simulate_expression(30, 120, covariates=True)
ORDER = np.random.default_rng(0).permutation(30)


def model(responses=Y, data=SAMPLES, formula="~ group + age + batch"):
    return hd.PFA.from_formula(formula, data, responses=responses)


CLEAN = model().fit(contrast="group")
FORMS = {
    "shuffled": (Y.iloc[ORDER], SAMPLES),
    "features in rows": (Y.iloc[ORDER].T, SAMPLES),
    "array": (Y.to_numpy(), SAMPLES),
    "transposed array": (Y.to_numpy().T.copy(), SAMPLES),
    "lists": (Y.to_numpy().tolist(), SAMPLES),
    "nullable": (Y.convert_dtypes(), SAMPLES),
    "objects": (Y.astype(object), SAMPLES),
    "as read from files": (Y.iloc[ORDER].T.reset_index(), SAMPLES.reset_index()),
    "names in a column of each": (Y.iloc[ORDER].reset_index(), SAMPLES.reset_index()),
    "polars": (
        pl.from_pandas(Y.iloc[ORDER].T.reset_index()),
        pl.from_pandas(SAMPLES.reset_index()),
    ),
    "polars without names": (pl.from_pandas(Y), SAMPLES),
    "columns of the data": (list(Y), SAMPLES.join(Y)),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    result = model(*FORMS[form], formula="~ .").fit(contrast="group")
    assert_allclose(result.tvalues, CLEAN.tvalues, atol=1e-7)
    assert result.tvalues.index[0] == (0 if "array" in form or form == "lists" else "g1")


def test_square_matrix_and_repeated_feature_names():
    square = Y.iloc[:, :30]
    expected = model(square).fit(contrast="group").tvalues
    for form in (square.T, square.to_numpy(), square.set_axis(["same"] * 30, axis=1)):
        result = model(form).fit(contrast="group")
        assert_allclose(result.tvalues, expected, atol=1e-7)
        assert len(result.top(5)) == 5


@pytest.mark.parametrize(
    ("responses", "data", "message"),
    [
        (Y.iloc[1:], SAMPLES, "no sample 's1'"),
        (Y.to_numpy()[1:].T, SAMPLES, "120 x 29.*30 samples"),
        (Y.rename({"s3": "s03"}).T, SAMPLES, "no sample 's3'.*It has 's03'"),
        (Y, SAMPLES.reset_index(drop=True), "cannot be matched by label"),
        (Y.assign(g7=Y["g7"].mask(Y.index == "s2", -np.inf)), SAMPLES, "'g7' hold infinite"),
        (Y.assign(g7=Y["g7"].astype(str)), SAMPLES, "'g7' holds numbers as text"),
        (Y.assign(g1=Y["g1"].astype(str)), SAMPLES, "'g1' holds numbers as text"),
        (SAMPLES.join(Y), SAMPLES, "'group' must be numeric"),
        (Y.iloc[:, :0], SAMPLES, "empty"),
        (Y * 0, SAMPLES, "No feature can be tested"),
        (None, SAMPLES, "responses="),
    ],
)
def test_refused_features(responses, data, message):
    with pytest.raises(hd.InputError, match=message):
        model(responses, data)


def test_untestable_features_are_named_and_change_nothing():
    extra = {
        "zero": (0.0, "constant"),
        "flat": (0.1, "constant"),
        "by batch": (1.0 * (SAMPLES["batch"] == "b"), "constant"),
        "empty": (np.nan, "over half missing"),
        "sparse": (Y["g1"].where(np.arange(30) % 3 == 0), "over half missing"),
    }
    result = model(Y.assign(**{k: v[0] for k, v in extra.items()})).fit(contrast="group")
    assert result.left_out.to_dict() == {k: v[1] for k, v in extra.items()}
    assert result.summary_frame().loc[list(extra)].isna().all(axis=None)
    assert_allclose(result.qvalues[Y.columns], CLEAN.qvalues, atol=1e-7)
    assert "'zero', 'flat', 'by batch'" in str(result.summary())


@pytest.mark.parametrize("method", ["corrected", "sample", "poet"])
def test_feature_seen_in_one_group_only(method):
    holed = Y.assign(g5=Y["g5"].where(SAMPLES["group"] == "control"))
    result = model(holed).fit(contrast="group", method=method)
    assert result.left_out.to_dict() == {"g5": "too few values"}
    assert result.with_contrast("age").pvalues.notna().all()


def test_sample_without_values_is_dropped():
    result = model(Y.mask(np.tile(Y.index == "s4", (120, 1)).T)).fit(contrast="group")
    expected = model(Y.drop("s4"), SAMPLES.drop("s4")).fit(contrast="group")
    assert result.n_dropped == 1
    assert_allclose(result.tvalues, expected.tvalues)


@pytest.mark.parametrize(
    ("formula", "contrast"),
    [
        ("~ group + age + batch", "group[T.treated]"),
        ("~ group + age + batch", ("group", "treated", "control")),
        ("~ group + age + batch", [0, 1, 0, 0, 0]),
        ("~ 0 + group + age + batch", "group"),
        ("~ 0 + group + age + batch", {"group[treated]": 1, "group[control]": -1}),
        ("~ 0 + group + age + batch", "group[treated] - group[control]"),
        ("~ C(group, Sum) + age + batch", "group"),
        ("~ factor(group) + age + batch", "factor(group)"),
    ],
)
def test_ways_to_write_a_contrast(formula, contrast):
    result = model(formula=formula).fit(contrast=contrast)
    assert_allclose(result.params, CLEAN.params, atol=1e-7)
    assert_allclose(result.tvalues, CLEAN.tvalues, atol=1e-7)


def test_reference_level_sets_the_sign():
    result = model(formula="~ relevel(group, ref='treated') + age + batch").fit(contrast="group")
    assert result.contrast == "group: control - treated"
    assert_allclose(result.tvalues, -CLEAN.tvalues, atol=1e-7)


def test_hypothesis_other_than_zero():
    shifted = Y.add(2.0 * (SAMPLES["group"] == "treated"), axis=0)
    result = model(shifted).fit(contrast="group[T.treated] = 2")
    assert_allclose(result.tvalues, CLEAN.tvalues, atol=1e-7)
    assert_allclose(result.params, CLEAN.params + 2)


def test_numbers_without_a_header_name_the_features_in_rows():
    ids = 1000 + 7 * np.arange(Y.shape[1])
    saved = Y.T.set_axis(ids).to_csv()
    for read in (pd.read_csv, pl.read_csv):
        result = model(read(io.StringIO(saved))).fit(contrast="group")
        assert_allclose(result.tvalues.loc[ids], CLEAN.tvalues, atol=1e-7)


def test_arrays():
    result = hd.PFA.from_arrays(Y.T, CLEAN.model.exog).fit(contrast="x2")
    assert_allclose(result.tvalues, CLEAN.tvalues, atol=1e-7)


def test_contrast_confounded_with_a_batch():
    confounded = model(data=SAMPLES.assign(run=SAMPLES["group"] + " run"), formula="~ .")
    with pytest.raises(hd.InputError, match=r"cannot be estimated.*run"):
        confounded.fit(contrast="group")
    assert_allclose(confounded.fit(contrast="age").tvalues, CLEAN.with_contrast("age").tvalues)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contrast": None}, "Say what to test"),
        ({"contrast": "grup"}, "Did you mean 'group'"),
        ({"contrast": "batch", "alternative": "less"}, "no side"),
        ({"contrast": "batch", "method": "sample"}, "no F test"),
        ({"contrast": ("batch", "a", "z")}, "no level 'z'"),
        ({"contrast": ("age", 1, 2)}, "not among the formula's factors"),
        ({"contrast": "age = 0, age = 1"}, "contradict"),
        ({"contrast": [0, 1]}, "cannot be read"),
        ({"n_factors": 24}, "from 0 to 23"),
        ({"n_factors": 2.5}, "whole number"),
        ({"n_factors": 2, "epsilon": 0.1}, "epsilon does not apply"),
        ({"threshold": 1}, "threshold does not apply"),
        ({"noise_sd": 1}, "noise_sd does not apply"),
        ({"method": "poet", "moderate": True}, "moderate does not apply"),
        ({"method": "sample", "confounded": False}, "always removed"),
        ({"confounded": "yes"}, "confounded"),
        ({"factor_fit": "L1"}, "factor_fit"),
    ],
)
def test_refused_options(options, message):
    with pytest.raises(hd.InputError, match=message):
        model().fit(**{"contrast": "group"} | options)


@pytest.mark.parametrize("method", ["corrected", "sample", "poet"])
@pytest.mark.parametrize(("n", "p"), [(3, 50), (4, 1), (30, 2), (5, 12)])
def test_smallest_problems(n, p, method):
    samples, values, _ = hd.datasets.simulate_expression(n, p)
    result = model(values, samples, "~ group").fit(method=method)
    assert result.pvalues.between(0, 1).all() and "Top features" in str(result.summary())


def test_no_residual_degrees_of_freedom():
    with pytest.raises(hd.InputError, match="fewer than there are samples"):
        model(data=SAMPLES.assign(id=range(30)), formula="~ C(id)")


def test_poet_refuses_a_genome_at_once():
    values = np.random.default_rng(0).standard_normal((6, 100_001))
    with pytest.raises(hd.InputError, match="default method"):
        hd.PFA.from_formula("~ 1", pd.DataFrame(index=range(6)), values).fit(method="poet")
