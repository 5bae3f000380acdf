import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import hdstat as hd
from hdstat.reject.card.binning import number_cells, shortest_decimal
from hdstat.reject.ledger.evidence import known_outcomes
from tests.reject.cases import loan_model, loans


def indicators(batch):
    sizes = np.diff(batch.cells.starts)
    return np.hstack(
        [batch.X, *(np.eye(k)[c] for k, c in zip(sizes, batch.cells.codes, strict=True))]
    )


def test_products_with_cell_numbers_are_those_with_indicators():
    batch = loan_model(loans(5000)[0], "bad ~ . + I(x1 * x2)").training.batches.items[0]
    X, rng = indicators(batch), np.random.default_rng(0)
    beta, w = rng.normal(size=X.shape[1]), rng.random(len(X))
    assert_allclose(batch.score(beta), X @ beta, atol=1e-10)
    assert_allclose(batch.cells.totals(batch.X, w), w @ X, atol=1e-9)
    assert_allclose(batch.cells.gram(batch.X, w), X.T * w @ X, atol=1e-9)


def test_the_smooth_fit_is_the_posterior_mode():
    result = loan_model(loans()[0]).fit()
    batch, fit = result.model.training.batches.items[0], result.record.fit.steps[0].smooth
    (y, w), Z = known_outcomes(batch), indicators(batch) @ fit.prior.basis
    p = special.expit(Z @ fit.u)
    gradient = Z.T @ (w * (y - p)) - fit.prior.precision * fit.u
    hessian = Z.T * (w * p * (1 - p)) @ Z + np.diag(fit.prior.precision)
    assert gradient @ np.linalg.solve(hessian, gradient) < 1e-3


@pytest.mark.parametrize(
    ("low", "high", "edge"),
    [(2, 3, 2), (34.8182, 34.9071, 34.9), (-1.2, 0.4, 0), (940, 1100, 1000), (0.1, 0.2, 0.1)],
)
def test_edges_are_short(low, high, edge):
    assert shortest_decimal(float(low), float(high)) == edge


def test_special_codes_and_common_values_get_cells():
    cells = number_cells("x", np.sort(np.r_[np.arange(1.0, 300), [-9] * 5, [9999] * 5, [150] * 40]))
    assert cells.specials == (-9, 9999) and {149, 150} <= set(cells.edges)
    assert number_cells("x", np.arange(-20.0, 100)).specials == ()


def test_the_card_finds_a_bend_a_gap_and_a_code_and_decides_everyone():
    frame, bad = loans(12_000)
    rng = np.random.default_rng(1)
    frame["months"] = np.where(
        rng.random(len(frame)) < 0.05 + 0.2 * bad, -9, rng.poisson(30, len(bad))
    )
    frame["income"] = np.where(
        rng.random(len(frame)) < 0.1 + 0.3 * bad, np.nan, rng.random(len(bad))
    )
    result = loan_model(frame).fit()
    effect = result.params
    assert result.n_dropped == 0 and result.converged
    assert effect["months[-9]"] - effect.filter(like="months[(").max() == pytest.approx(
        1.85, abs=0.35
    )
    assert effect["income[(missing)]"] > 1 > effect.filter(like="income[(-inf").abs().max()
    new = frame.iloc[[0] * 3].assign(x2=[-2, 0, 2])
    left, middle, right = special.logit(result.predict(new))
    assert_allclose([left - middle, right - middle], 1.3, atol=0.35)
    odd = new.assign(job=["pilot", None, "NURSE"], x1=[np.nan, 1e12, -1e12])
    assert result.decide(odd).notna().all()
    assert_allclose(result.predict(), result.predict(frame), atol=1e-12)
    assert result.information_values()["bins"].max() <= 12
    card = hd.Scorecard.from_json(result.scorecard().to_json())
    assert card.decide(frame).equals(result.decide(frame))


def test_row_order_units_and_labels_change_nothing():
    frame = loans(3000)[0]
    wanted = loan_model(frame).fit()
    moved = frame.sample(frac=1, random_state=0)
    moved = moved.assign(x1=moved["x1"] * 1e3 + 1e6, job="z" + moved["job"].str[::-1])
    assert_allclose(loan_model(moved).fit().predict().sort_index(), wanted.predict(), atol=1e-8)
    shuffled = loan_model(frame.sample(frac=1, random_state=1)).fit()
    assert_allclose(shuffled.evaluation.difference(), wanted.evaluation.difference(), rtol=1e-6)


def test_written_terms_keep_their_meaning_and_the_dot_can_be_linear():
    frame = loans()[0]
    mixed = loan_model(frame, "bad ~ . + x1").fit()
    assert mixed.params["x1"] == pytest.approx(1, abs=2.5 * mixed.bse["x1"])
    assert "x1" not in mixed.information_values().index
    linear = loan_model(frame, binned=False).fit()
    assert linear.params.equals(loan_model(frame, "bad ~ x1 + x2 + job + amount").fit().params)


@pytest.mark.parametrize(
    "kind", [hd.ExpectedLossReject, hd.TwoStageReject, hd.reject.BaselineReject]
)
def test_monotone_constraints(kind):
    frame = loans(3000)[0]
    result = loan_model(frame, kind=kind, monotone={"x2": "increasing", "x1": -1}).fit()
    for name, sign in {"x2": 1, "x1": -1}.items():
        scores = result.score(frame.iloc[[0] * 99].assign(**{name: np.linspace(-4, 4, 99)}))
        assert (sign * scores.filter(like="score").diff().iloc[1:] >= -1e-12).all().all()
    assert result.bins().loc["x2", "points"].nunique() > 1


def test_both_stages_share_one_card():
    frame = loans()[0]
    result = loan_model(frame, kind=hd.TwoStageReject).fit(2, 0.5, 0.1)
    batch = result.model.training.batches.items[0]
    scores = result.scorecard().score(frame)
    assert_allclose(
        scores[["score1", "score2"]], batch.score(result.record.fit.policy.beta), atol=1e-9
    )
    assert scores["reject"].mean() == pytest.approx(0.3, abs=0.005)


def test_woe_bins_a_number_but_not_codes():
    frame, bad = loans()
    rng = np.random.default_rng(2)
    frame["zip"] = rng.permutation(200)[rng.integers(0, 100, len(bad)) + 50 * bad]
    frame["score"] = (frame["x1"] * 80 + 600).round().mask(frame.index % 9 == 0)
    result = loan_model(frame, "bad ~ woe(score) + woe(x2) + woe(zip)").fit()
    assert result.n_dropped == 0 and "woe(zip)" in result.params
    assert set(result.information_values().index) == {"score", "x2"} and len(result.bins()) < 23
    assert loan_model(frame, "bad ~ woe(C(score))").exog_names == ["Intercept", "woe(score)"]
    cut = loan_model(frame, "bad ~ woe(pd.cut(score, [-np.inf, 550, 600, np.inf]))").fit()
    assert cut.bins().loc["score"].index.tolist() == [
        "(-inf, 550]",
        "(550, 600]",
        "(600, inf)",
        "(missing)",
    ]
    assert cut.scorecard().score(frame)["points"].notna().all()


def test_a_dask_ledger_gives_the_same_card_and_valuation():
    dd = pytest.importorskip("dask.dataframe")
    frame = loans(2000)[0].assign(job=lambda d: d["job"].mask(d.index < 700))
    small, large = (loan_model(f).fit() for f in (frame, dd.from_pandas(frame, npartitions=3)))
    pd.testing.assert_frame_equal(large.bins(), small.bins(), atol=1e-7)
    assert large.evaluation.npv == pytest.approx(small.evaluation.npv)
    errors = [fit.evaluation.difference()["se"] for fit in (large, small)]
    assert errors[0] == pytest.approx(errors[1], rel=0.15)  # their random buckets differ


def test_a_stored_fit_keeps_its_valuation_but_no_other_column():
    frame = loans(2000)[0].assign(job=lambda d: "secret " + d["job"])
    result = loan_model(frame, "bad ~ . - job").fit()
    stored = pickle.dumps(result)
    assert b"secret" not in stored and str(pickle.loads(stored).summary()) == str(result.summary())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"x1": np.inf}, {}, "infinite"),
        ({"id": [f"u{i}" for i in range(500)]}, {}, "names the rows"),
        ({"pay": ["1,200", "900"] * 250}, {}, "numbers as text"),
        ({}, {"monotone": {"job": "increasing"}}, "only binned numbers"),
        ({}, {"monotone": {"x1": "up"}}, "increasing"),
        ({}, {"formula": "bad ~ . - 1"}, "intercept"),
        ({}, {"formula": "bad ~ woe(pd.cut(x1, [1, 0, 2]))"}, "rising"),
        ({"m": 1.5}, {"margin": "m"}, "share from 0 to 1"),
        ({}, {"loss": "lgd"}, "column's name"),
        ({"w": 0}, {"roles": {"weights": "w"}}, "positive"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(hd.InputError, match=message):
        loan_model(loans(500)[0].assign(**change), **options)


def test_a_flat_second_card_does_not_reject_its_whole_band():
    x = np.arange(600.0)
    frame = pd.DataFrame({"x": x, "bad": np.where(x < 480, x % 4 == 0, np.nan)})
    model = hd.TwoStageReject.from_formula("bad ~ .", hd.Ledger(frame, "bad"), margin=0.3)
    with pytest.warns(UserWarning, match="too few different scores"):
        result = model.fit(weight=1, p1=0.5, p2=0.2)
    assert result.stage2 is None
    assert not result.decide(frame)[x < 450].any() and result.decide(frame)[x >= 480].all()
