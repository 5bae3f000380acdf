"""Boundaries, equivalent inputs and refusals of generalised mixed models."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hdstat as hd
from tests.mixed.glm.cases import fit, simulated

DATA = simulated()
PAIR = "cbind(k, n - k) ~ x + (1 | g)"


def assert_same(one, other, llf=0.0):
    assert one.llf == pytest.approx(other.llf + llf, abs=1e-6)
    assert_allclose(one.tvalues.iloc[1:], other.tvalues.iloc[1:], atol=1e-3)


@pytest.mark.parametrize("n_nodes", [1, "auto"])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma"])
def test_row_order_labels_and_units_do_not_matter(family, n_nodes):
    other = DATA.sample(frac=1, random_state=1)
    other = other.assign(x=1e7 * other["x"] + 1e9, t=other["t"] / 1e6, g=(99 - other["g"]).map(str))
    a, b = (fit(f"{family} ~ x + (t | g)", d, family, n_nodes) for d in (DATA, other))
    assert_same(a, b)
    assert_allclose(a.fittedvalues, b.fittedvalues.sort_index(), rtol=1e-3)


def test_the_units_of_a_gamma_response_do_not_matter():
    a, b = (fit(f"I(gamma * {unit}) ~ x + (1 | g)", DATA, "gamma") for unit in (1, 1e-12))
    assert_same(a, b, len(DATA) * np.log(1e-12))


@pytest.mark.parametrize("family", ["negative_binomial", "gamma"])
def test_weights_repeat_rows(family):
    formula, repeated = f"{family} ~ x + (1 | g)", DATA.loc[DATA.index.repeat(DATA["n"])]
    weighted, long = fit(formula, DATA, family, weights="n"), fit(formula, repeated, family)
    assert_same(weighted, long)
    assert_allclose(weighted.bootstrap(3).draws, long.bootstrap(3).draws, atol=1e-6)
    assert weighted.rsquared_marginal == pytest.approx(long.rsquared_marginal, rel=1e-4)
    assert weighted.check_dispersion(9) == long.check_dispersion(9)
    assert_allclose(weighted.simulate(2000, conditional=True).mean(axis=1), weighted.predict(), 0.2)


@pytest.mark.parametrize(
    "statistic",
    [lambda r: r.predict(DATA.head(3)), lambda r: r.anova()["F"], lambda r: r.emmeans("f")["se"]],
)
def test_a_weighted_bootstrap_takes_any_statistic(statistic):
    result = fit("yes ~ f + (I(2 * t) || g)", DATA, n_nodes=1, weights="n")
    assert_allclose(result.bootstrap(2, statistic).estimate, statistic(result), rtol=1e-3)


def test_fractional_weights_have_no_bootstrap():
    with pytest.raises(hd.InputError, match="'gamma' are not whole"):
        fit("poisson ~ x + (1 | g)", DATA, "poisson", weights="gamma").bootstrap(2)


@pytest.mark.parametrize("response", ["k / n", "I(k / n)", "rounded"])
def test_the_weights_of_a_proportion_are_its_trials(response):
    data = DATA.assign(rounded=(DATA["k"] / DATA["n"]).round(3))
    a, b = fit(f"{response} ~ x + (1 | g)", data, weights="n"), fit(PAIR, data)
    assert_same(a, b)
    assert a.simulate().equals(b.simulate())
    assert_allclose(a.drop1()["lr"], b.drop1()["lr"])
    assert hd.compare(a.update(". ~ . - x"), b)["lr"].iloc[1] == pytest.approx(b.drop1()["lr"]["x"])
    arrays = hd.MixedGLM(data["rounded"], a.model.exog, data["g"], weights=data["n"])
    assert_same(arrays.fit(), b)


@pytest.mark.parametrize(
    ("weights", "message"),
    [("gamma", "trials of the proportion"), (DATA["n"] + 1, "whole successes"), (None, "cbind")],
)
def test_a_proportion_needs_its_own_trials(weights, message):
    with pytest.raises(hd.InputError, match=message):
        fit("I(k / n) ~ x + (1 | g)", DATA, weights=weights)


def test_counts_of_successes_are_rows_of_two_classes():
    long = DATA.loc[DATA.index.repeat(DATA["n"])]
    long = long.assign(y=np.where(long.groupby(level=0).cumcount() < long["k"], "yes", "no"))
    empty = pd.concat([DATA, DATA.head(3).assign(k=0, n=0)], ignore_index=True)
    a, b = fit("y ~ x + (1 | g)", long), fit("cbind(k, n - k) ~ x + (1 | g)", empty)
    assert_allclose(a.params, b.params, atol=1e-5)
    assert_allclose(a.bse, b.bse, atol=1e-5)
    assert "quadrature" in str(b.summary())


def test_arrays_give_the_formulas_fit():
    X, Z = (np.column_stack([np.ones(len(DATA)), DATA[name]]) for name in "xt")
    pair = np.column_stack([DATA["k"], DATA["n"] - DATA["k"]])
    arrays = hd.MixedGLM(pair, X, DATA["g"], Z, family="binomial").fit()
    formula = fit("cbind(k, n - k) ~ x + (t | g)", DATA)
    assert_same(arrays, formula)
    assert_allclose(arrays.predict(X, groups=DATA["g"], exog_re=Z), formula.predict(), rtol=1e-4)


@pytest.mark.parametrize("n_nodes", [1, "auto"])
@pytest.mark.parametrize("term", ["(1 | g)", "(x | g)"])
def test_a_variance_of_zero_is_an_answer(term, n_nodes):
    same = pd.concat([DATA.head(12).assign(g=g) for g in range(8)], ignore_index=True)
    result = fit(f"poisson ~ x + {term}", same, "poisson", n_nodes)
    assert_same(result, fit("poisson ~ x", same, "poisson"))
    assert not result.cov_re["g"].to_numpy().any()
    assert not result.random_effects["g"].to_numpy().any()
    assert "estimated as zero" in str(result.summary())


def test_counts_without_overdispersion_give_the_poisson_fit():
    result = fit("k ~ n + x + (1 | g)", DATA, "negative_binomial")
    assert result.theta == np.inf
    assert_same(result, fit("k ~ n + x + (1 | g)", DATA, "poisson"))
    dispersion = result.variance_components.loc["Residual", "1/theta"]
    assert dispersion["estimate"] == dispersion["lower"] == 0 < dispersion["upper"] < 1
    assert "Poisson fit" in " ".join(str(result.summary()).split())


def test_without_random_terms_it_is_a_glm():
    from statsmodels.formula.api import logit

    ours, theirs = fit("yes ~ x + f", DATA), logit("yes ~ x + f", DATA).fit(disp=False)
    assert_allclose(ours.bse, theirs.bse[ours.bse.index], rtol=1e-5)
    assert f"{theirs.llf:.2f}" in str(ours.summary())
    assert_allclose(ours.bootstrap(100).bse, ours.bse, rtol=0.25)


def test_huge_counts_give_the_gamma_fit():
    data = DATA.assign(y=np.rint(1e9 * DATA["gamma"]))
    counts, positive = (fit("y ~ x + (1 | g)", data, f) for f in ("negative_binomial", "gamma"))
    assert_allclose(counts.params, positive.params, atol=1e-4)
    assert counts.theta == pytest.approx(positive.shape, rel=1e-3)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("I(x > 0) ~ t + x + f + (1 | g)", "binomial", r"Separation.*that 'x' can"),
        ("I(x > t) ~ t + f + x + (1 | g)", "binomial", r"Separation.*that 't', 'x' can"),
        ("I(yes * (f != 'c')) ~ x + f + (1 | g)", "binomial", r"Separation.*that 'f\[T.c\]' can"),
        ("I(k * (f != 'b')) ~ x + f + (1 | g)", "poisson", r"always zero.*that 'f\[T.b\]' can"),
        ("I(g > 10) ~ x + (1 | g)", "binomial", "never varies within a group of 'g'"),
        ("gamma ~ x + (1 | g)", "poisson", "'gamma' must be counts.*not whole"),
        ("I(k - 1) ~ x + (1 | g)", "negative_binomial", r"k - 1.*negative"),
        ("poisson ~ x + (1 | g)", "gamma", "'poisson' must be positive"),
        ("one ~ x + (1 | g)", "poisson", "'one' is constant"),
        ("one ~ x + (1 | g)", "binomial", "'one' has only one class"),
        ("k ~ x + (1 | g)", "binomial", "'k' must have two classes.*cbind"),
        ("yes ~ x + (1 | row)", "binomial", "each group of 'row' has one"),
        ("yes ~ x + (1 | g) + (1 | twin)", "binomial", "cannot tell apart"),
        ("poisson ~ x + offset(1000 * n) + (1 | g)", "poisson", "offset"),
        ("gamma ~ x", "gaussian", "MixedModel"),
    ],
)
def test_refusals_name_the_cause(formula, family, message):
    with pytest.raises(hd.InputError, match=message):
        fit(formula, DATA.assign(one=1, row=DATA.index, twin=-DATA["g"]), family)


def test_options_are_checked():
    with pytest.raises(hd.InputError, match="link"):
        fit("poisson ~ x", DATA, "poisson", link="logit")
    with pytest.raises(hd.InputError, match="n_nodes=1"):
        fit("yes ~ x + (1 | g) + (1 | h)", DATA, n_nodes=5)
    with pytest.warns(hd.ConvergenceWarning):
        hd.MixedGLM.from_formula("yes ~ x + (t | g)", DATA).fit(1, max_iter=1)


def test_a_bootstrap_counts_separated_responses_as_failures():
    data = DATA.assign(rare=DATA.index < 4, y=np.r_[0, 0, 0, 1, DATA["yes"][4:]])
    with pytest.warns(hd.ConvergenceWarning, match="left out"):
        draws = fit("y ~ rare + (1 | g)", data, n_nodes=1).bootstrap(20)
    assert draws.n_failed > 0
    assert draws.draws["rare[T.True]"].abs().max() < 10


@pytest.mark.parametrize("options", [{}, {"average": True}, {"scale": "link"}])
@pytest.mark.parametrize("without_trials", [False, True])
def test_an_empty_cell_has_no_prediction(options, without_trials):
    frame = DATA.assign(a=np.arange(len(DATA)) % 2, b=np.arange(len(DATA)) // 2 % 2)
    empty = (frame["a"] == 1) & (frame["b"] == 1)
    seen = frame.assign(k=frame["k"] * ~empty, n=frame["n"] * ~empty)
    formula = "cbind(k, n - k) ~ C(a) * C(b) + (1 | g)"
    model = hd.MixedGLM.from_formula(
        formula, seen if without_trials else frame[~empty], family="binomial"
    )
    result = model.fit()
    with pytest.warns(UserWarning, match="do not determine"):
        table = result.predict(frame, interval="confidence", **options)
    assert table[empty].isna().all(axis=None)
    assert_allclose(table["prediction"][~empty], result.predict(frame[~empty], **options))
    assert table[~empty].notna().all(axis=None)
