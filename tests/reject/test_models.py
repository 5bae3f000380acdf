import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import hdstat as hd
from hdstat.reject.ledger.entries import draw
from tests.reject.cases import (
    CONTROL,
    FEATURES,
    FORMULA,
    ROLES,
    SETTINGS,
    expected_loss,
    ledger_of,
    logit,
    matrix,
    plain_rows,
    purchases,
    two_stage,
)

BAD = ["AB", "RB", "RU"]


@cache
def fixed():
    return two_stage(purchases()).fit(weight=14, p1=0.4, p2=0.55)


@cache
def tuned():
    return two_stage(purchases()).fit()


def top(values, count):
    return np.sort(values)[-count] if count else np.inf


def by_hand(train, test, weight, p1, p2):
    """Fit the two stages with statsmodels on `train`, and decide `test` at its own cut-offs."""
    scored = train[train["amount"] >= 5]
    weights = np.where(scored["segment"] == "AB", weight, 1)
    first = logit(scored, scored["segment"].isin(BAD), weights)

    def zones(rows):
        score, live = matrix(rows) @ first.params, (rows["amount"] >= 5).to_numpy()
        firsts = score[live & rows["first"]]
        high = live & (score >= top(firsts, int(p1 * 0.08 * rows["first"].sum() + 0.5)))
        low = score < np.sort(firsts)[int(p2 * len(firsts) + 0.5)] if p2 else False
        return high, live & ~high & ~np.asarray(low)

    high, band = zones(test)
    if p1 == 1:
        return first, None, high
    rows = train[zones(train)[1] & train["segment"].isin(["AG", "AB"])]
    second = logit(rows, rows["fraud"], cov_type="cluster", cov_kwds={"groups": rows["account"]})
    score = matrix(test) @ second.params
    left = int(0.08 * test["first"].sum() + 0.5) - (high & test["first"]).sum()
    return first, second, high | (band & (score >= top(score[band & test["first"]], left)))


def test_both_stages_and_every_decision_against_statsmodels():
    rows, result = plain_rows(), fixed()
    first, second, reject = by_hand(rows, rows, 14, 0.4, 0.55)
    assert_allclose(result.params, first.params, atol=1e-7)
    assert_allclose(result.stage2.params, second.params, atol=1e-7)
    assert np.array_equal(result.decide(rows), reject)
    assert result.evaluation.reject_rate == pytest.approx(0.08, abs=1e-4)
    assert result.evaluation.npv == pytest.approx(result.model.ledger.evaluate(result, 0.3).npv)
    assert_allclose([result.stage2.llf, result.stage2.aic], [second.llf, second.aic])
    # statsmodels also multiplies by (n - 1) / (n - k); R's vcovCL does not for a GLM.
    factor = np.sqrt(second.df_resid / (second.nobs - 1))
    assert_allclose(result.stage2.bse, second.bse * factor, rtol=1e-6)


def test_the_weights_are_inside_the_clustered_scores():
    rows = plain_rows().query("amount >= 5")
    X, weights = matrix(rows), np.where(rows["segment"] == "AB", 14, 1)
    p = special.expit(X @ fixed().params)
    scores = pd.DataFrame(X * (weights * (rows["segment"].isin(BAD).to_numpy() - p))[:, None])
    totals = scores.groupby(rows["account"].to_numpy()).sum().to_numpy()
    half = totals @ np.linalg.inv(X.T * (weights * p * (1 - p)) @ X)
    assert_allclose(fixed().cov_params(), half.T @ half * len(half) / (len(half) - 1), rtol=1e-7)


@pytest.mark.parametrize("cell", [(1, 1, 0), (4, 0.5, 0.2), (32, 0, 0), (8, 0.3, 0.7)])
def test_a_cell_of_the_grid_against_an_exact_refit(cell):
    rows, result = plain_rows(), tuned()
    batch = result.model.training.batches.items[0]
    held = rows.index.isin(batch.entries.row[draw(batch.key, "validation") < 0.3])
    assert not set(rows["account"][held]) & set(rows["account"][~held])
    reject = by_hand(rows[~held], rows[held], *cell)[2]
    exact = ledger_of(rows[held]).evaluate(np.asarray(reject), 0.3, result.model.calibration).npv
    fast = result.tuning.set_index(["weight", "p1", "p2"])["npv"][cell]
    assert fast == pytest.approx(exact, rel=1e-3)


def test_the_best_cell_is_refitted_to_all_rows():
    result = tuned()
    best = result.tuning.sort_values(["npv", "p1"]).iloc[-1]
    assert (result.weight, result.p1) == (best["weight"], best["p1"])
    again = result.model.fit(result.weight, result.p1, result.p2)
    assert again.tuning is None and again.params.equals(result.params)


def test_tuning_is_the_same_for_any_jobs_row_order_and_units():
    frame, axes = purchases(), ([1, 4, 14], [0.3, 1], [0, 0.5])
    wanted = two_stage(frame).fit(*axes).tuning
    assert two_stage(frame).fit(*axes, n_jobs=2).tuning.equals(wanted)
    moved = frame.sample(frac=1, random_state=0).assign(x4=lambda d: d["x4"] * 1e4 + 1e8)
    assert_allclose(two_stage(moved).fit(*axes).tuning, wanted, rtol=1e-3)
    assert not two_stage(frame).fit(*axes, seed=1).tuning.equals(wanted)


def test_the_alternating_search_ends_at_a_coordinatewise_optimum():
    result, grid = tuned().model.fit(search="alternating"), tuned().tuning
    assert len(result.tuning) < len(grid)
    row, plane = (
        (grid["p1"] == result.p1) & (grid["p2"] == result.p2),
        grid["weight"] == result.weight,
    )
    assert grid["npv"][row & plane].item() == pytest.approx(
        grid["npv"][row | plane].max(), rel=1e-3
    )


def test_without_accounts_the_first_stage_is_rejects_as_bad():
    frame = purchases(4000, "credit")
    ledger = hd.Ledger(frame, **ROLES)
    result = hd.TwoStageReject.from_formula(FORMULA, ledger, margin=0.3).fit(weight=1, p1=1)
    assert_allclose(result.params, logit(frame, frame["fraud"].fillna(1)).params, atol=1e-7)
    assert result.decide(frame).sum() == frame["rejected"].sum()


def test_cutoffs_are_frozen_and_ties_are_all_rejected():
    frame = purchases()
    risky = frame[frame["rejected"]]
    assert fixed().decide(risky).equals(fixed().decide(frame)[risky.index])
    coarse = two_stage(frame, "fraud ~ x2 + shop").fit(1, 1)
    decided = coarse.decide(frame)[frame["amount"] >= 5]
    assert (decided.groupby([frame["x2"], frame["shop"]]).nunique() == 1).all()
    assert coarse.evaluation.reject_rate > 0.08


def imputation(rows, gamma, weights):
    """Return the expected-loss coefficients, with a weight for each row's account."""
    known = (rows["segment"] != "RU").to_numpy()
    y = rows["segment"].isin(BAD).to_numpy().astype(float)
    score = matrix(rows[~known]) @ logit(rows[known], y[known], weights[known]).params
    weights = weights / rows["attempts"].to_numpy()

    def excess(c):
        return np.average(special.expit(score + c), weights=weights[~known]) - (1 - gamma)

    y[~known] = special.expit(score + optimize.brentq(excess, -20, 20))
    return logit(rows, y, weights).params


def test_expected_loss_against_statsmodels():
    rows = plain_rows().assign(attempts=lambda d: d.groupby("intent")["time"].transform("size"))
    frame, scored = purchases(), rows[rows["amount"] >= 5]
    result = expected_loss(frame, calibration=ledger_of(frame).calibrate(0.3)).fit()
    beta = imputation(scored, 0.3, np.ones(len(scored)))
    assert_allclose(result.params, beta, atol=1e-7)
    loss = scored["amount"] * (special.expit(matrix(scored) @ beta) - 0.3)
    cut = top(loss[scored["first"]], round(0.08 * rows["first"].sum()))
    assert result.decide(scored).equals(loss >= cut)
    free = expected_loss(frame, reject_rate=None).fit()
    assert free.decide(frame).equals((free.predict(frame) > 0.3) & (frame["amount"] >= 5))


def test_expected_loss_errors_are_the_infinitesimal_jackknife():
    rows = plain_rows()
    rows = rows[rows["account"] % rows["segment"].map({"AG": 200, "AB": 3}).fillna(20) == 0].copy()
    rows["attempts"] = rows.groupby("intent")["time"].transform("size")
    result = expected_loss(rows, min_amount=0, calibration=ledger_of(rows).calibrate(0.5)).fit()
    accounts, base = rows["account"].unique(), imputation(rows, 0.5, np.ones(len(rows)))
    nudged = [imputation(rows, 0.5, 1 + 1e-5 * (rows["account"] == a).to_numpy()) for a in accounts]
    influence = (np.array(nudged) - base) / 1e-5
    cov = influence.T @ influence * len(accounts) / (len(accounts) - 1)
    assert_allclose(result.bse, np.sqrt(cov.diagonal()), rtol=1e-3)


def test_baselines_against_statsmodels():
    rows = plain_rows().query("amount >= 5")
    model = hd.reject.BaselineReject.from_formula(FORMULA, ledger_of(purchases()), **SETTINGS)
    seen = rows[~rows["rejected"]]
    accepted = logit(seen, seen["fraud"]).params
    chance = logit(rows, ~rows["rejected"]).predict(matrix(seen))
    score = matrix(rows) @ accepted

    def cut(share):
        return top(score[rows["first"]], round(share * plain_rows()["first"].sum()))

    band = np.digitize(score, [cut(share) for share in (0.5, 0.2, 0.1, 0.05, 0.02, 0.01)])
    parcels = (2 * rows["fraud"].groupby(band).transform("mean")).clip(upper=1).fillna(1)
    hard = pd.Series(score >= cut(0.08), rows.index).astype(float)
    for settings, wanted in [
        ({"method": "accepted"}, accepted),
        ({"method": "rejects-as-bad"}, logit(rows, rows["fraud"].fillna(1)).params),
        ({"method": "augmentation"}, logit(seen, seen["fraud"], 1 / chance.clip(0.01)).params),
        ({"labels": "fractional"}, accepted),
        ({"labels": "hard"}, logit(rows, rows["fraud"].fillna(hard)).params),
        ({"labels": "band"}, logit(rows, rows["fraud"].fillna(parcels)).params),
    ]:
        result = model.fit(**({"method": "extrapolation"} | settings))
        assert_allclose(result.params, wanted, atol=1e-6)
        assert result.evaluation.reject_rate == pytest.approx(0.08, abs=1e-4)


def test_leaderboard():
    model = two_stage(purchases())
    table = model.leaderboard(n_boot=200)
    models = table.iloc[:-1]
    assert len(models) == 8 and models["npv"].is_monotonic_decreasing
    assert_allclose(models["reject_rate"], 0.08, atol=5e-4)
    assert ((table["lower"] < table["npv"]) & (table["npv"] < table["upper"])).all()
    assert table.loc["current system", "npv"] == pytest.approx(fixed().evaluation.incumbent_npv)
    assert table.loc["heckman", "gap_upper"] < 0 and table.index[0] == "expected-loss"
    some = model.leaderboard(["accepted", "expected-loss"], n_boot=200, n_jobs=2)
    assert some.equals(table.loc[some.index])


def test_leaderboard_with_a_level_that_was_never_accepted():
    frame = purchases(4000)
    frame.loc[frame.index[frame["rejected"] & (frame["amount"] > 5)][:2], "shop"] = "rare"
    table = two_stage(frame, FORMULA + " + shop").leaderboard("heckman", n_boot=20)
    assert np.isfinite(table["npv"]).all() and table.index[0] == "heckman"


def test_predict_without_data_scores_the_fitted_rows():
    frame = purchases(4000).assign(x1=lambda d: d["x1"].mask(d.index % 50 == 0))
    result = expected_loss(frame, "fraud ~ x1 + woe(device)").fit()
    found = result.predict()
    assert len(found) == result.nobs
    assert_allclose(found, result.predict(frame)[found.index])


def test_free_purchases_do_not_fill_an_imposed_rate():
    frame = purchases().assign(amount=lambda d: d["amount"].where(d["x5"] > 0, 0))
    result = expected_loss(frame, min_amount=0).fit()
    assert not result.decide(frame)[frame["amount"] == 0].any()
    assert any("not 8.0%" in note for note in result.summary().notes)
    assert any("small safe" in note for note in expected_loss(purchases()).fit().summary().notes)


def test_rare_levels_that_the_pilot_fit_misses():
    rows = plain_rows()
    rare = [rows.index[rows["segment"] == name][3:27:2] for name in ("AB", "AG")]
    rows = rows.assign(x2=0.0, x3=0.0)
    rows.loc[[*rare[0][:1], *rare[1][:9]], "x2"] = rows.loc[[*rare[0][1:], rare[1][9]], "x3"] = 1
    result = two_stage(rows, min_amount=0).fit(14, 1)
    wanted = logit(rows, rows["segment"].isin(BAD), np.where(rows["segment"] == "AB", 14, 1))
    assert_allclose(result.params, wanted.params, atol=1e-6)


def test_compare():
    other = expected_loss(purchases()).fit()
    table = hd.compare(fixed(), other, names=["two", "loss"])
    gap = fixed().evaluation.difference(other.evaluation)
    assert_allclose(table.loc["two", ["gap", "gap_lower"]], gap[["estimate", "lower"]])
    with pytest.raises(hd.InputError, match="same rows"):
        hd.compare(fixed(), expected_loss(purchases(seed=1)).fit())


def test_profit_curve_passes_through_the_fit():
    for result in (fixed(), expected_loss(purchases()).fit()):
        curve, found = result.profit_curve([0, 0.08, 1]), result.evaluation
        assert_allclose(curve.loc[0.08, ["npv", "fp", "fn"]], [found.npv, found.fp, found.fn])
        everything = result.model.ledger.evaluate(np.zeros(len(purchases())), 0.3)
        assert_allclose(curve.loc[0, ["fp", "fn"]], [0, everything.fn])


def test_few_frauds_get_a_ridge_and_one_warning():
    frame = purchases(3000)[:90].assign(fraud=lambda d: d["fraud"].mask(d.index == 0, 1.0))
    frame = frame.assign(fraud=frame["fraud"].mask(frame["rejected"]))
    ledger = hd.Ledger(frame, **ROLES)
    model = hd.TwoStageReject.from_formula("fraud ~ x1 * x4 * x5 + x3 * shop", ledger, margin=0.3)
    with pytest.warns(UserWarning, match="ridge.*only") as caught:
        result = model.fit()
    assert len(caught) == 1 and result.converged and result.stage2 is None
    X, y = model.exog, frame["fraud"].fillna(1)
    assert_allclose(
        X.T @ (y - special.expit(X @ result.params)), X.var(0) * result.params, atol=1e-6
    )
    assert "too few frauds to tune" in str(result.summary())


def test_separation_gets_a_ridge():
    frame = purchases()
    frame["safe"] = (ledger_of(frame).segments == "AG") & (frame["account"] % 40 == 0)
    with pytest.warns(UserWarning, match="separate"):
        result = expected_loss(frame, FORMULA + " + safe").fit()
    assert result.converged and -12 < result.params["safe[T.True]"] < 0


def test_a_band_without_fraud_leaves_the_first_stage():
    with pytest.warns(UserWarning, match="decides alone"):
        result = two_stage(purchases(3000), reject_rate=0.001).fit(1, 0.9, 0.999)
    assert result.stage2 is None and result.p1 == 1


def test_an_unfinished_fit_says_so():
    with pytest.warns(hd.ConvergenceWarning) as caught:
        result = two_stage(purchases()).fit(14, 1, max_iter=1)
    assert len(caught) == 1 and not result.converged


def test_the_dot_takes_in_nothing_that_gives_the_answer_away():
    frame = purchases(share=0.4).drop(columns="device")
    frame = frame.assign(
        code=np.where(frame["rejected"], "R05", None),
        refund=frame["amount"] * frame["fraud"].fillna(0),
        status=np.where(frame["rejected"], "declined", "paid"),
        old_score=frame["rejected"] + frame["x1"].rank(pct=True) / 2,
    )
    model = hd.TwoStageReject.from_formula("fraud ~ .", ledger_of(frame, **CONTROL), margin=0.3)
    assert model.leaks == ["code", "refund", "status"]
    binned = {cells.column for cells in model.training.layout.cells}
    assert binned == {"shop", "amount", *FEATURES, "old_score"}
    assert "would_reject" in two_stage(frame, "fraud ~ .").leaks


def test_weight_of_evidence_is_cross_fitted_by_account():
    frame = purchases().assign(own=lambda d: d["account"])
    # An account's own label would predict perfectly; held out, the column is all zero.
    assert expected_loss(frame, FORMULA + " + woe(own)").aliased == ["woe(own)"]
    model = expected_loss(frame, "fraud ~ x1 + woe(device, smoothing=5)", min_amount=0)
    rows, batch = plain_rows(), model.training.batches.items[0]
    fold = model.training.woe[0].folds(batch.key)
    weight = 1 / rows.groupby("intent")["time"].transform("size")
    bad = weight * rows["segment"].map(
        {"AB": 1, "RB": 1, "RU": 1 - model.training.woe_gamma}
    ).fillna(0)
    out = fold != 2
    prior = (bad[out].sum() + 0.5) / (weight[out].sum() + 1)
    size, bad = (v[out].groupby(rows["device"]).sum() for v in (weight, bad))
    woe = special.logit((bad + 5 * prior) / (size + 5)) - special.logit(prior)
    assert_allclose(model.exog[~out, 2], rows["device"][~out].map(woe), atol=1e-10)


def test_weight_of_evidence_has_missing_and_unseen_levels():
    frame = purchases()
    frame["device"] = frame["device"].mask(frame["x4"].abs() > 1.8)
    result = expected_loss(frame, "fraud ~ woe(`device`)", min_amount=0).fit()
    new = pd.DataFrame({"device": [None, "never seen"], "amount": 10})
    missing, unseen = result.score(new)["score1"]
    assert result.n_dropped == 0 and unseen == result.params["Intercept"] != missing
    assert result.decide(new.iloc[0]).item() == result.decide(new)[0]
    with pytest.raises(hd.InputError, match="same type"):
        result.decide(new.assign(device=3))


def test_a_missing_feature_leaves_the_accounts_segment():
    frame = purchases()
    settled = (ledger_of(frame).segments == "RG") & ~frame["rejected"] & (frame["amount"] >= 5)
    result = two_stage(frame.assign(x1=frame["x1"].mask(settled))).fit(1, 1)
    rows = plain_rows()[~settled[plain_rows().index]].query("amount >= 5")
    assert result.n_dropped == settled.sum()
    assert_allclose(result.params, logit(rows, rows["segment"].isin(BAD)).params, atol=1e-7)


def test_screened_rows_need_no_features():
    frame = purchases()
    frame.loc[frame["amount"] < 3, ["amount", "x2"]] = 0, np.nan
    for formula in ("fraud ~ x2 + log(amount)", "fraud ~ x2 + cr(log(amount), df=3) - 1"):
        result = expected_loss(frame, formula).fit()
        scored = result.score(frame[frame["amount"] < 5])
        assert result.n_dropped == 0 and not scored["reject"].any() and not scored["stage"].any()


def test_array_constructors():
    frame = purchases()
    exog = frame[FEATURES].assign(one=1.0).sample(frac=1, random_state=0)
    result = hd.TwoStageReject(ledger_of(frame), exog, **SETTINGS).fit(14, 0.4, 0.55)
    assert_allclose(np.roll(result.params, 1), fixed().params, atol=1e-7)
    assert result.decide(exog, frame["amount"]).sort_index().equals(fixed().decide(frame))
    vectors = frame["fraud"].to_numpy(), matrix(frame)
    bare = hd.ExpectedLossReject(*vectors, margin=0.3, amount=frame["amount"]).fit()
    same = hd.ExpectedLossReject.from_formula(FORMULA, hd.Ledger(frame, **ROLES), margin=0.3).fit()
    assert_allclose(bare.predict(matrix(frame)), same.predict(frame), atol=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: two_stage(d, "rejected ~ x1"), "ledger's outcome"),
        (lambda d: two_stage(d, "fraud ~ x1 + rejected"), "rejected= column"),
        (lambda d: two_stage(d, "fraud ~ x1 * woe(device)"), "by itself"),
        (lambda d: two_stage(d, "fraud ~ woe(device, m=3)"), "cannot be read"),
        (lambda d: two_stage(d, "fraud ~ woe(devcie)"), "Did you mean"),
        (lambda d: two_stage(d.assign(x2=d["x2"].mask(d["rejected"]))), "Every rejected row"),
        (
            lambda d: two_stage(d[::4].assign(id="t" + d["time"].astype(str)), "fraud ~ C(id)"),
            "woe",
        ),
        (lambda d: two_stage(d, reject_rate=8), "reject_rate"),
        (lambda d: two_stage(d, min_amount=1e9), "min_amount"),
        (lambda d: two_stage(d).fit(weight=0), "weight"),
        (lambda d: two_stage(d).fit(p2=0.95), "p2"),
        (lambda d: two_stage(d).fit(weight=[]), "grid"),
        (lambda d: two_stage(d[~d["rejected"]], reject_rate=None).fit(), "reject_rate="),
        (lambda d: two_stage(d).leaderboard(["magic"]), "methods"),
        (lambda d: hd.TwoStageReject.from_formula(FORMULA, d, margin=0.3), "hd.Ledger"),
        (lambda d: fixed().plot_tuning(), "not tuned"),
        (lambda d: fixed().decide(d.drop(columns="amount")), "'amount'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(hd.InputError, match=message):
        call(purchases(3000))


def test_stability_finds_the_term_that_drifts():
    frame = purchases().assign(
        time=lambda d: pd.Timestamp("2024") + pd.to_timedelta(d["time"], "D")
    )
    ledger = ledger_of(frame, retry_window=None)
    result = hd.ExpectedLossReject.from_formula(FORMULA, ledger.before("2024-03"), margin=0.3).fit()
    assert result.stability(3).filter(like="psi").max().max() < 0.02
    later = frame.assign(x4=frame["x4"] + (frame["time"] >= "2024-03"))
    table = result.stability("M", later).filter(like="psi x")
    assert table.stack()[lambda v: v > 0.1].index.tolist() == [(pd.Period("2024-03"), "psi x4")]


@pytest.mark.parametrize("side", [-1, 1])
def test_stability_sees_a_rare_flag_grow_whatever_its_sign(side):
    frame = purchases().assign(flag=lambda d: 1.0 * (side * d["x4"] > 1.6))
    result = expected_loss(frame, "fraud ~ flag + woe(shop)", min_amount=0).fit()
    assert np.sign(result.params["flag"]) == side
    later = frame.assign(flag=frame.index % 2)
    table, old = result.stability(1, later).iloc[0], frame["flag"].mean()
    assert table["psi flag"] == pytest.approx((old - 0.5) * special.logit(old), rel=0.02)
    assert table["psi woe(shop)"] < 1e-3


def test_summary_plots_and_pickle():
    text = str(fixed().summary())
    for part in ("Stage 2 coefficients", "AIC", "BIC", "RU", "Current system", "clustered by"):
        assert part in text
    assert "(tuned)" in str(tuned().summary()) and max(map(len, text.splitlines())) <= 80
    assert [ax.get_title() for ax in tuned().plot_diagnostics().axes][3].startswith("Tuning")
    assert len(fixed().plot_gains().lines) == 3
    assert str(pickle.loads(pickle.dumps(fixed())).summary()) == text
    assert fixed().glance()["p2"].item() == 0.55


def test_stage1_is_one_weighted_logistic_fit():
    result, rows = fixed(), plain_rows().query("amount >= 5")
    wanted = logit(
        rows, rows["segment"].isin(BAD), np.where(rows["segment"] == "AB", result.weight, 1)
    )
    assert type(result.stage1) is type(result.stage2) is hd.reject.StageResults
    assert_allclose(result.stage1.params, wanted.params, atol=1e-7)
    assert result.stage1.llf == pytest.approx(wanted.llf) and result.stage1.nobs == len(rows)
    assert result.stage1.summary().title == "Logistic stage"


def test_groups_default_to_accounts_and_stay_out_of_the_dot():
    frame = purchases().assign(household=lambda d: d["account"] // 3)
    axes, model = ([1, 4], [0.5, 1], 0.2), two_stage(frame)
    usual, grouped = model.fit(*axes).tuning, model.fit(*axes, groups=frame["household"]).tuning
    assert model.fit(*axes, groups=frame["account"]).tuning.equals(usual)
    assert not grouped.equals(usual)
    assert_allclose(usual["score"], usual["npv"].max() - usual["npv"])
    assert two_stage(frame, groups="household").fit(*axes).tuning.equals(grouped)
    dotted = two_stage(frame, "fraud ~ .", groups="household")
    assert "household" not in dotted.exog_names
    assert "household" not in dotted.training.columns and "x1" in dotted.training.columns
    with pytest.raises(hd.InputError, match="all rows of an account"):
        model.fit(groups=frame.index % 5)
    with pytest.raises(hd.InputError, match="one group in different folds"):
        model.fit(groups="household", folds=frame["account"] % 2)


def test_given_folds_add_up_their_exact_refits():
    frame, rows = purchases(), plain_rows()
    result = two_stage(frame).fit([1, 4], 0.5, 0.2, folds=frame["account"] % 2)
    exact = 0
    for held in (rows["account"] % 2 == 0, rows["account"] % 2 == 1):
        reject = np.asarray(by_hand(rows[~held], rows[held], 4, 0.5, 0.2)[2])
        exact += ledger_of(rows[held]).evaluate(reject, 0.3, result.model.calibration).npv
    assert result.tuning["npv"].iloc[1] == pytest.approx(exact, rel=1e-3)


def test_an_array_fit_with_a_margin_by_row():
    loans = hd.datasets.load("credit_data")[["bad", "Amount", "Age", "Seniority"]].assign(m=0.3)
    loans["bad"] = loans["bad"].mask(loans["Seniority"] < 2)
    ledger = hd.Ledger(loans, "bad", amount="Amount")
    result = hd.ExpectedLossReject(ledger, loans[["Age", "Seniority"]], margin="m").fit()
    assert result.stability(new=loans)["psi score"].item() == 0
    with pytest.raises(hd.InputError, match="integer"):
        result.scorecard(integer="no")
