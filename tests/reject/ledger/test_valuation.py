import numpy as np
import pytest
from numpy.testing import assert_allclose

import hdstat as hd
from tests.reject.cases import CONTROL, ledger_of, loan_ledger, loan_model, loans


def gain(frame, bad, reject):
    return (frame["amount"] * (0.25 - bad)) @ (1.0 * frame["declined"] - reject)


def test_rejects_are_valued_by_their_own_risk():
    frame, bad = loans(12_000)
    ledger, risk = loan_ledger(frame), frame["x1"] + 0.7 * frame["x2"].abs()
    safest, worst = (frame["declined"] & side for side in (risk < 1, risk > 2))
    found = [ledger.evaluate(frame["declined"] & ~rows, 0.25) for rows in (safest, worst)]
    for evaluation, rows in zip(found, (safest, worst), strict=True):
        estimate, se, _, _ = evaluation.difference()
        assert estimate == pytest.approx(gain(frame, bad, frame["declined"] & ~rows), abs=3 * se)
    assert found[1].difference()["upper"] < 0 and found[0].difference(found[1])["lower"] > 0
    low, high = found[0].bad_rate_range
    assert low <= found[0].bad_rate <= high and found[0].bad_rate == pytest.approx(
        bad[frame["declined"]].mean(), abs=0.06
    )
    flat = ledger.evaluate(frame["declined"] & ~safest, 0.25, ledger.calibrate())
    assert found[0].adjusted_npv == flat.npv != found[0].npv


def test_the_parts_of_a_valuation_add_up():
    frame = loans(3000)[0]
    ledger = loan_ledger(frame)
    found = ledger.evaluate(frame["x1"] > 1, 0.25)
    assert found.swap_set().xs("accept", level="new")["value"].sum() == pytest.approx(found.npv)
    assert found.sensitivity([1 - found.bad_rate])["npv"].item() == pytest.approx(found.npv)
    assert found.at_gamma(np.array(found.break_even())) == pytest.approx(
        found.incumbent_npv, rel=1e-3
    )
    everything = (frame["amount"] * (0.25 - frame["bad"].fillna(1)))[frame["x1"] <= 1].sum()
    assert found.sensitivity([0])["npv"].item() == pytest.approx(everything)
    assert_allclose(ledger.evaluate("declined", 0.25).difference(), 0, atol=1e-6)


def test_a_control_group_corrects_for_evidence_that_the_ledger_lacks():
    errors = []
    for seed in range(12):
        frame, bad = loans(3000, seed)
        rng = np.random.default_rng(100 + seed)
        flagged, control = frame["x1"] + 3 * bad * rng.random(3000) > 1, rng.random(3000) < 0.2
        frame = frame.assign(declined=flagged & ~control, b=control, would=flagged)
        frame["bad"] = np.where(frame["declined"], np.nan, bad)
        reject = frame["x1"] > 0.8
        found = (
            loan_ledger(frame, control="b", would_reject="would")
            .evaluate(reject, 0.25)
            .difference()
        )
        errors.append(
            (found["estimate"] - gain(frame.assign(declined=flagged), bad, reject)) / found["se"]
        )
    assert abs(np.mean(errors)) < 0.8 and np.abs(errors).max() < 3


@pytest.mark.parametrize("share", [0, 0.2])
def test_accounts_and_retrials(share):
    frame = hd.datasets.simulate_ledger(30_000, 5, "mar", control_share=share, truth=True)
    ledger = ledger_of(frame.drop(columns=["true_fraud", "true_first"]), **CONTROL if share else {})
    first = frame[frame["true_first"] & (ledger.segments != "MIXED")]
    found = ledger.evaluate(np.zeros(len(frame)), 0.3)
    truth = first["amount"] @ (0.3 - first["true_fraud"]) - found.incumbent_npv
    assert found.difference()["lower"] < truth < found.difference()["upper"]
    rate = first["true_fraud"][ledger.segments == "RU"].mean()
    assert found.at_gamma(1 - rate) - found.incumbent_npv == pytest.approx(truth, rel=0.1)


def test_a_control_group_gives_a_summary_and_a_flat_comparison():
    frame = hd.datasets.simulate_ledger(30_000, 5, "mar", control_share=0.2)
    ledger = ledger_of(frame, **CONTROL)
    result = hd.ExpectedLossReject.from_formula("fraud ~ x1 + x2", ledger, margin=0.3).fit()
    text = " ".join(str(result.summary()).split())
    assert f"is {result.evaluation.difference()['estimate']:,.0f}, with 95% limits" in text
    assert "The control group's" in text and "provided that" not in text

    flat = ledger.evaluate(frame["x1"] > 1.5, 0.3, ledger.calibrate())
    own = ledger.evaluate(frame["x1"] > 2, 0.3)
    assert own.npv != own.adjusted_npv
    assert own.difference(flat).equals(own.adjusted.difference(flat))
    assert flat.difference(own)["estimate"] == pytest.approx(flat.npv - own.adjusted_npv)
    assert_allclose(own.break_even(flat), flat.break_even(own.adjusted))


def test_a_low_default_book_is_not_rejected_by_assumption():
    frame, bad = loans(base=-4.8)
    result = loan_model(frame, "bad ~ x1 + x2").fit()
    value = frame["amount"] * (0.25 - bad)
    assert value[~result.decide(frame)].sum() > 0.98 * value.sum()
    assert result.predict().mean() < 0.08 and "is assumed to be" in str(result.summary())


def test_noise_earns_nothing_out_of_sample():
    frame = loans(1500)[0]
    noise = np.random.default_rng(0).normal(size=(1500, 60))
    frame = frame[["bad", "declined", "amount"]].assign(
        **{f"z{j}": z for j, z in enumerate(noise.T)}
    )
    ledger = loan_ledger(frame[~frame["declined"]])
    result = hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.2, binned=False).fit()
    assert result.in_sample.difference()["lower"] > 0 > result.evaluation.difference()["lower"]
    assert ledger.evaluate(result, 0.2).npv == result.evaluation.npv
    assert abs(result.performance()["gini"]) < 0.12


def test_the_leaderboard_credits_a_better_model_at_the_rate_of_the_same_rows():
    frame, bad = loans(12_000, noise=1.5)
    stated = loan_ledger(frame).calibrate(1 - bad[frame["declined"]].mean())
    board = loan_model(frame, calibration=stated).leaderboard(["expected-loss"])
    assert board.loc["current system", "gap_upper"] < 0
    frame.loc[frame["declined"] & (frame.index % 3 > 0), "x2"] = np.nan
    rates = loan_model(frame, "bad ~ x1 + x2").leaderboard("accepted")["reject_rate"]
    assert rates.iloc[0] == pytest.approx(rates["current system"], abs=0.002)


def test_challengers():
    pytest.importorskip("sklearn")
    from sklearn.compose import make_column_transformer
    from sklearn.dummy import DummyClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder
    from sklearn.svm import LinearSVC
    from sklearn.tree import DecisionTreeClassifier

    frame = loans(4000)[0].assign(x2=lambda d: d["x2"].mask(d.index % 10 == 0))
    raw = make_column_transformer((OneHotEncoder(), ["job"]), ("passthrough", ["x1"]))
    tree = DecisionTreeClassifier(min_samples_leaf=50, random_state=0)
    rivals = {"tree": tree, "svm": make_pipeline(raw, LinearSVC()), "blind": DummyClassifier()}
    board = loan_model(frame).leaderboard("expected-loss", challengers=rivals)
    assert board.index[-2] == "blind" and not hasattr(tree, "tree_")
    assert_allclose(board["reject_rate"], 0.3, atol=0.01)


def test_margin_and_loss_by_row():
    frame, _ = loans(3000)
    rng = np.random.default_rng(3)
    frame = frame.assign(m=rng.uniform(0.1, 0.3, 3000), lgd=rng.uniform(0.3, 0.9, 3000))
    result = loan_model(frame, margin="m", loss="lgd").fit()
    p = result.predict(frame)
    assert result.decide(frame).equals(p * frame["lgd"] > (1 - p) * frame["m"])
    assert not {"m", "lgd"} & set(result.information_values().index)
    earned = (frame["amount"] * frame["m"].where(frame["bad"] == 0, -frame["lgd"]))[
        ~frame["declined"]
    ]
    found = loan_ledger(frame).evaluate(frame["declined"] | (frame["x2"] > 1), "m", loss="lgd")
    assert_allclose(
        [found.npv, found.incumbent_npv], [earned[frame["x2"] <= 1].sum(), earned.sum()]
    )
    assert result.evaluation.incumbent_npv == pytest.approx(earned.sum())
    constant = loan_model(frame.assign(m=0.2, lgd=0.5), margin="m", loss="lgd").fit()
    numbers = loan_model(frame.drop(columns=["m", "lgd"]), margin=0.2, loss=0.5).fit()
    assert constant.evaluation.npv == pytest.approx(numbers.evaluation.npv)


def test_weights_are_copies_of_rows_in_any_unit():
    frame = loans(2000)[0].assign(w=lambda d: 1 + d.index % 3)
    copies, options = frame.loc[frame.index.repeat(frame["w"])], {"reject_rate": 0.2}
    wanted = loan_model(copies, "bad ~ x1 + job", **options).fit()
    for unit in (1, 1e-5):
        weighted = frame.assign(w=frame["w"] * unit)
        found = loan_model(weighted, "bad ~ x1 + job", roles={"weights": "w"}, **options).fit()
        assert_allclose(found.params, wanted.params, atol=1e-6)
        assert (found.decide(frame) != wanted.decide(frame)).sum() <= 1
        assert found.in_sample.incumbent_npv == pytest.approx(wanted.in_sample.incumbent_npv * unit)


@pytest.mark.parametrize("kind", [hd.ExpectedLossReject, hd.TwoStageReject])
def test_weights_undo_a_sample_of_the_good(kind):
    frame = loans(12_000)[0]
    whole = loan_model(frame, kind=kind).fit()
    thin = frame[(frame["bad"] != 0) | (frame.index % 4 == 0)].assign(
        w=lambda d: 1 + 3 * (d["bad"] == 0)
    )
    result = loan_model(thin, kind=kind, roles={"weights": "w"}).fit()
    assert result.decide(frame).mean() == pytest.approx(whole.decide(frame).mean(), abs=0.05)
    assert result.evaluation.npv == pytest.approx(whole.evaluation.npv, rel=0.15)


def test_outcomes_that_are_not_known_yet():
    frame = loans()[0]
    waiting = ~frame["declined"] & (frame.index % 2 == 0)
    recent = frame.assign(bad=frame["bad"].mask(waiting))
    with pytest.raises(hd.InputError, match="pending=True"):
        loan_ledger(recent)
    ledger = loan_ledger(recent, pending=True)
    assert (ledger.n_pending, ledger.n_dropped) == (waiting.sum(), 0)
    assert ledger.reject_rate == pytest.approx(0.3)
    result = hd.ExpectedLossReject.from_formula("bad ~ .", ledger, margin=0.25).fit()
    assert result.predict(frame).mean() == pytest.approx(
        loan_model(frame).fit().predict().mean(), abs=0.03
    )
    rows = {"who": list("aabbcd"), "no": [1, 0, 0, 0, 0, 1], "bad": [None, None, 0, None, 1, None]}
    small = hd.Ledger(
        rows | {"t": range(6)}, "bad", "no", None, "who", "t", retry_window=0, pending=True
    )
    assert small.segments.tolist()[2:] == ["AG", "AG", "AB", "RU"] and small.n_pending == 2
