"""The default for raw data: its choice of test, counts, replicates and annotations."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import hdstat as hd
from hdstat.datasets import simulate_expression
from hdstat.multitest import corrections
from hdstat.multitest.factors.shift import Shift
from hdstat.multitest.inference.statistics import TStatistics

ALL = hd.datasets.load("ALL").query("cell == 'B' and mol_biol in ['BCR/ABL', 'NEG']")
ARMS = pd.DataFrame({"arm": list("aaabbb")}, [f"s{i}" for i in range(6)])


def words(result):
    return " ".join(str(result.summary()).split())


def test_a_broad_response_is_kept_and_the_summary_gives_both_readings():
    model = hd.PFA.from_formula("~ mol_biol", ALL.iloc[:, :4], ALL.iloc[:, 4:])
    result, batch = model.fit(), model.fit(confounded=True)
    assert (result.test, result.in_doubt, result.n_factors_removed) == ("moderated", True, 0)
    assert_allclose(result.params, result.unadjusted_params, atol=1e-10)
    kept, left = len(result.discoveries(0.1)), len(batch.discoveries(0.1))
    assert kept >= 0.9 * len(result.discoveries(0.1, adjusted=False)) > 5 * left
    assert f"as a response ({kept} disc" in words(result) and "cannot tell" in words(result)
    assert f"fit(confounded=True) ({left})" in words(result)
    assert f"as a batch and remove it ({left} " in words(batch) and f"gives {kept}" in words(batch)
    assert_allclose(result.fdp()["fdp"], result.fdp()["storey_fdp"])
    assert batch.fdp(0.01)["fdp"].item() > 5 * result.fdp(0.01)["fdp"].item()
    up, down = (model.fit(alternative=side).pvalues for side in ("greater", "less"))
    assert_allclose(2 * np.minimum(up, down), result.pvalues)


@pytest.mark.parametrize("covariates", ["sex", "age", "sex + age"])
def test_covariates_do_not_lose_the_response(covariates):
    model = hd.PFA.from_formula(f"~ mol_biol + {covariates}", ALL.iloc[:, :4], ALL.iloc[:, 4:])
    result = model.fit(contrast="mol_biol")
    assert len(result.discoveries(0.1)) >= 0.75 * len(result.discoveries(0.1, adjusted=False))


@pytest.mark.parametrize(
    ("spread", "kept", "plain", "expected"),
    [
        (1.0, 0, 300, (False, True)),
        (1.15, 50, 60, (False, True)),
        (1.15, 3, 300, (True, False)),
        (1.15, 50, 300, (True, True)),
        (1.5, 50, 300, (True, False)),
        (1.5, 300, 50, (True, True)),
    ],
)
def test_mild_doubt_drops_only_an_adjustment_that_finds_little(spread, kept, plain, expected):
    tests = (
        TStatistics(10.0 * (np.arange(1000) < found), np.ones(1000), np.full(1000, 30.0))
        for found in (kept, plain)
    )
    shift = Shift(np.zeros((2, 1)), np.eye(2), spread, 1.0, 1)
    assert corrections.choose(shift, 30, *tests, 1000) == expected


def test_the_moderated_test_with_gaps_is_that_without_factors():
    genes = ALL.iloc[:, 4:].mask(np.random.default_rng(0).random((len(ALL), 2000)) < 0.03)
    result = hd.PFA.from_formula("~ mol_biol", ALL.iloc[:, :4], genes).fit(equal_variance=True)
    assert result.test == "moderated"
    assert_allclose(result.params, result.unadjusted_params, atol=1e-10)
    assert np.median(result.bse / result.unadjusted_bse) == pytest.approx(1, abs=0.03)


def test_a_cluster_of_correlated_effects_is_found():
    true, found = np.abs(np.arange(300) - 100) < 8, []
    for seed in range(10):
        design = {"share": 0, "factors": (), "autocorrelation": 0.9, "seed": seed}
        samples, Y, _ = simulate_expression(100, 300, **design)
        Y += np.outer(samples["group"] == "treated", 0.8 * true * Y.std())
        result = hd.PFA.from_formula("~ group", samples, Y).fit()
        found.append([np.mean(q[true] <= 0.1) for q in (result.qvalues, result.unadjusted_qvalues)])
    ours, plain = np.mean(found, axis=0)
    assert ours > plain - 0.06


def test_a_sample_of_many_features_fits_the_shift_as_well(monkeypatch):
    model = hd.PFA.from_formula("~ group", *simulate_expression(30, 6000)[:2])
    whole = model.fit()
    monkeypatch.setattr(corrections, "_MOST_FITTED", 3001)
    assert_allclose(model.fit().tvalues, whole.tvalues, atol=0.25)


def test_moderation_does_not_hide_a_feature_in_small_units():
    samples, Y, effects = simulate_expression(200, 300, size=8)
    best = effects.abs().idxmax()
    result = hd.PFA.from_formula("~ group", samples, Y.assign(**{best: Y[best] * 1e-6})).fit()
    assert result.qvalues[best] < 0.01


def reads(seed, depth=0.1, p=2000):
    rng = np.random.default_rng(seed)
    sizes = np.exp(rng.normal(0, depth, 6))
    mean = np.outer(sizes, np.exp(rng.normal(2, 2.5, p)))
    counts = rng.negative_binomial(20, 20 / (20 + mean))
    return pd.DataFrame(counts, ARMS.index).add_prefix("g"), sizes / sizes.mean()


def test_low_counts_keep_the_level_whoever_takes_the_logarithms():
    runs, alarms = 30, np.zeros(2)
    for seed in range(runs):
        counts = reads(seed)[0]
        logs = np.log2((counts.loc[:, counts.mean() > 1] + 0.5).div(counts.sum(axis=1), axis=0))
        for i, model in enumerate([{"responses": logs}, {"responses": counts, "counts": True}]):
            alarms[i] += hd.PFA.from_formula("~ arm", ARMS, **model).fit().qvalues.min() <= 0.1
    assert (alarms <= stats.binom.ppf(0.99, runs, 0.1)).all()


@pytest.mark.parametrize("store", [pd.DataFrame, np.transpose, sparse.csr_array, np.float32])
def test_counts_give_depths_and_fold_changes(store):
    counts, sizes = reads(0, depth=0.5)
    counts.iloc[3:, :500] *= 4
    counts = counts.assign(on=[0, 0, 0, 500, 500, 500], never=0)
    result = hd.PFA.from_formula("~ arm", ARMS, store(counts), counts=True).fit()
    assert_allclose(result.size_factors, sizes, rtol=0.04)
    changes = result.params[(counts.iloc[:3].mean() > 50).to_numpy() & (np.arange(2002) < 500)]
    assert changes.mean() == pytest.approx(2, abs=3 * changes.sem())
    assert result.qvalues.iloc[-2] < 1e-3 and result.left_out.iloc[-1] == "too few counts"
    assert "log2 fold changes" in words(result)


@pytest.mark.parametrize("arms", ["aaabbb", "aabbcc"])
def test_a_feature_without_residuals_that_differs_is_a_discovery(arms):
    values = np.random.default_rng(0).normal(size=(6, 200))
    values[:, 0], values[:, 1] = 9.0 * (np.array(list(arms)) == "b"), 3
    result = hd.PFA.from_formula("~ arm", pd.DataFrame({"arm": list(arms)}), values).fit()
    assert result.qvalues[0] < 0.01 and result.left_out.to_dict() == {1: "constant"}
    assert np.isfinite(result.fdp()).all(axis=None)


@pytest.mark.parametrize(
    ("spoil", "counts", "message"),
    [
        (lambda K: K, None, "counts=True"),
        (lambda K: K.astype(float).mask(K == 7), None, "counts=True"),
        (lambda K: K - 1, True, "negative"),
        (lambda K: np.log2(K + 1), True, "as logarithms are"),
        (lambda K: K.mul(K.index != "s2", axis=0), True, "'s2' have no counts"),
        (lambda K: K.clip(upper=1), True, "No gene"),
    ],
)
def test_refused_counts(spoil, counts, message):
    with pytest.raises(hd.InputError, match=message):
        hd.PFA.from_formula("~ arm", ARMS, spoil(reads(0)[0]), counts=counts)


def test_whole_numbers_can_be_tested_as_they_are():
    counts = reads(0)[0] + np.arange(6)[:, None]
    result = hd.PFA.from_formula("~ arm", ARMS, counts, counts=False).fit()
    assert_allclose(result.unadjusted_params, counts[3:].mean() - counts[:3].mean(), atol=1e-8)


def visits():
    """Return 12 patients in two arms, at two times, with one to three replicates of each."""
    rng = np.random.default_rng(0)
    cell = np.repeat(np.arange(24), rng.integers(1, 4, 24))
    sheet = pd.DataFrame({"patient": cell // 2, "arm": np.where(cell < 12, "a", "b")})
    sheet["time"] = np.where(cell % 2, "late", "early")
    levels = rng.normal(size=(12, 200))[cell // 2] + rng.normal(size=(24, 200))[cell]
    return sheet, pd.DataFrame(levels + rng.normal(size=levels.shape))


def test_a_contrast_between_patients_is_tested_on_their_means():
    sheet, Y = visits()
    Y.iloc[0, 0] = np.nan
    result = hd.PFA.from_formula("~ arm + (1 | patient)", sheet, Y).fit()
    means, arms = Y.groupby(sheet["patient"]).mean(), sheet.groupby("patient").first()
    assert_allclose(result.tvalues, hd.PFA.from_formula("~ arm", arms, means).fit().tvalues)
    assert len(result.sample_weights) == 12 and "means of the 12" in words(result)


def test_contrasts_of_two_arms_at_two_times_are_the_classical_tests():
    sheet, Y = visits()
    means = Y.groupby([sheet["time"], sheet["patient"]]).mean()
    early, change = means.loc["early"], means.loc["late"] - means.loc["early"]
    result = hd.PFA.from_formula("~ arm + time + (1 | patient)", sheet, Y).fit(contrast="time")
    assert_allclose(result.unadjusted_tvalues, stats.ttest_1samp(change, 0).statistic)
    result = hd.PFA.from_formula("~ arm * time + (1 | patient)", sheet, Y).fit(contrast="arm:time")
    assert_allclose(result.unadjusted_tvalues, stats.ttest_ind(change[6:], change[:6]).statistic)
    once = ~sheet.duplicated()
    model = hd.PFA.from_formula("~ arm * time + (1 | patient)", sheet[once], Y[once])
    early = Y[once & (sheet["time"] == "early")]
    found = model.fit(contrast="arm:time").with_contrast("arm").unadjusted_tvalues
    assert_allclose(found, stats.ttest_ind(early[6:], early[:6]).statistic)


@pytest.mark.parametrize(
    ("formula", "message"),
    [("~ arm + (time | patient)", "one random term"), ("~ arm + (1 | arm)", "too few levels")],
)
def test_refused_random_terms(formula, message):
    with pytest.raises(hd.InputError, match=message):
        hd.PFA.from_formula(formula, *visits()).fit()


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, lambda f: f.set_index("id")])
@pytest.mark.parametrize("ids", [[f"E{j}" for j in range(300)], list(range(900, 1200))])
@pytest.mark.parametrize("counts", [True, None])
def test_annotations_ride_along(convert, ids, counts):
    values = reads(0, p=300)[0] if counts else np.log(reads(0, p=300)[0] + 1)
    about = pd.DataFrame({"id": ids, "symbol": [f"S{j % 250}" for j in range(299)] + [None]})
    table = pd.concat([about, values.T.reset_index(drop=True)], axis=1).assign(t="coding")
    result = hd.PFA.from_formula("~ arm", ARMS[1:], convert(table), counts=counts).fit()
    expected = hd.PFA.from_formula("~ arm", ARMS[1:], values, counts=counts).fit()
    assert_allclose(result.tvalues[ids], expected.tvalues)
    top, symbols = result.top(5), about.set_index("id")["symbol"]
    assert top.columns[:3].tolist() == ["symbol", "annotation_t", "estimate"]
    assert top["symbol"].tolist() == symbols[top.index].tolist()
    assert result.tidy()["symbol"][:299].tolist() == about["symbol"][:299].tolist()
    assert f" {top['symbol'].iloc[0]} " in str(result.summary())


def test_annotated_sparse_counts():
    anndata, counts = pytest.importorskip("anndata"), reads(0, p=300)[0]
    var = pd.DataFrame({"symbol": counts.columns.str.upper()}, counts.columns)
    data = anndata.AnnData(sparse.csr_matrix(counts), ARMS, var)
    top = hd.PFA.from_formula("~ arm", data.obs, data, counts=True).fit().top()
    expected = hd.PFA.from_formula("~ arm", ARMS, counts, counts=True).fit().top()
    assert_allclose(top["t"], expected["t"])
    assert top["symbol"].tolist() == expected.index.str.upper().tolist()


def test_estimated_counts_are_not_tested_as_logarithms():
    counts = hd.datasets.load("yeast").iloc[:6, 1:].to_numpy()
    estimated = counts * np.random.default_rng(0).uniform(0.98, 1, counts.shape)
    with pytest.raises(hd.InputError, match="counts=True"):
        hd.PFA.from_formula("~ arm", ARMS, estimated)
    logs = hd.PFA.from_formula("~ arm", ARMS, np.log2(estimated + 1))
    assert len(logs.feature_names) == counts.shape[1]
