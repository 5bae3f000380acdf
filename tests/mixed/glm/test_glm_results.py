"""Predictions, comparisons and diagnostics of generalised mixed models."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hdstat as hd
from tests.mixed.glm.cases import fit, fitted, model, simulated

DATA = simulated(groups=50, size=8)


def test_three_kinds_of_prediction():
    result, new = fit("yes ~ x + (t | g)", DATA), DATA.head(4).assign(x=[0, 1, -2, np.nan])
    fixed = result.params["Intercept"] + result.params["x"] * new["x"].to_numpy()
    Z = np.column_stack([np.ones(4), new["t"]])
    own = (Z * result.random_effects["g"].loc[new["g"]].to_numpy()).sum(axis=1)
    assert_allclose(result.predict(new), stats.logistic.cdf(fixed + own))
    assert_allclose(
        result.predict(new.drop(columns="g"), random_effects=False, scale="link"), fixed
    )
    assert_allclose(result.predict(new.assign(g=-1), scale="link"), fixed)
    sd = np.sqrt((Z @ result.cov_re["g"].to_numpy() * Z).sum(axis=1))
    means = [
        stats.norm(m, s).expect(stats.logistic.cdf) for m, s in zip(fixed[:3], sd[:3], strict=True)
    ]
    assert_allclose(result.predict(new.drop(columns="g"), average=True), [*means, np.nan])
    assert_allclose(result.predict(DATA), result.fittedvalues)


def test_a_groups_error_against_dense_algebra():
    data, new = DATA[(DATA["g"] != 0) | (DATA["h"] != 0)], DATA.head(9).assign(g=0, h=0)
    data = data.assign(y=data["negative_binomial"] * (1 + data["h"] % 3))
    result = fit("y ~ x + (1 | g) + (1 | h)", data, "negative_binomial")
    record, both, n = result.record, pd.concat([data, new], ignore_index=True), len(data)
    X, y = np.column_stack([np.ones(len(both)), both["x"]]), data["y"].to_numpy()

    def dense(x):
        *variances, alpha = (c.parameter.value for c in record.surface.components(x))
        Z = np.hstack(
            [pd.get_dummies(both[k]) * v**0.5 for k, v in zip("gh", variances, strict=True)]
        )
        fixed, u = X @ record.layout.basis @ x[3:], np.zeros(Z.shape[1])
        for _ in range(30):
            mean = np.exp(fixed + Z @ u)[:n]
            w = mean * (1 + alpha * y) / (1 + alpha * mean) ** 2
            inverse = np.linalg.inv(np.eye(len(u)) + Z[:n].T * w @ Z[:n])
            u += inverse @ ((y - mean) / (1 + alpha * mean) @ Z[:n] - u)
        return (fixed + Z @ u)[n:], np.diag(Z[n:] @ inverse @ Z[n:].T)

    x = record.surface.optimum
    loads = np.array([dense(x + e)[0] - dense(x - e)[0] for e in 1e-6 * np.eye(5)]) / 2e-6
    variance = np.diag(loads.T @ record.full_cov[0] @ loads) + dense(x)[1]
    table = result.predict(new, scale="link", interval="confidence")
    assert_allclose(table["se"] ** 2, variance, rtol=1e-5)


def test_the_averages_error_includes_the_variances():
    result, new = fit("poisson ~ x + (1 | g)", DATA, "poisson", 1), DATA.head(1)
    draws = result.bootstrap(200, lambda r: r.predict(new, average=True, scale="link"))
    table = result.predict(new, average=True, scale="link", interval="confidence")
    assert table["se"].item() == pytest.approx(draws.bse.item(), rel=0.15)  # 3 simulation errors


def test_compare_never_mixes_approximations():
    small, large = model("cbpp").fit(), fitted("cbpp_row_effect")
    table = hd.compare(small, large)
    assert table["method"].tolist() == ["Laplace", "Laplace"]
    assert table["lr"].iloc[1] == pytest.approx(2 * (large.llf - fitted("cbpp").llf))
    assert hd.compare(fitted("cbpp"), small)["llf"].tolist() == [small.llf] * 2


def test_compare_tests_only_nested_families():
    fits = [
        fit("negative_binomial ~ x + (1 | g)", DATA, f) for f in ("poisson", "negative_binomial")
    ]
    assert hd.compare(*fits)["lr"].iloc[1] == pytest.approx(2 * (fits[1].llf - fits[0].llf))
    assert hd.compare(fitted("cbpp_cloglog"), fitted("cbpp_row_effect"))["lr"].isna().all()
    linear = hd.MixedModel.from_formula("n ~ x + (1 | g)", DATA).fit()
    poisson = fit("n ~ x + (1 | g)", DATA, "poisson")
    for other in (linear, fit("n ~ x", DATA, "gamma"), fit("n ~ x", DATA, "poisson", weights="n")):
        with pytest.raises(hd.InputError):
            hd.compare(poisson, other)


def test_only_an_overdispersed_summary_opens_with_the_remedy():
    wrong = fit("negative_binomial ~ x + (1 | g)", DATA, "poisson")
    assert str(wrong.summary()).splitlines()[2].startswith("OVERDISPERSED")
    assert "negative_binomial" in next(iter(wrong.summary().facts.values()))
    assert wrong.check_dispersion(99).pvalue == 0.01
    for family in ("poisson", "negative_binomial", "gamma"):
        right = fit(f"{family} ~ x + (t | g)", DATA, family, 1)
        assert "OVERDISPERSED" not in right.summary().facts
        assert right.check_dispersion(99).pvalue > 0.01
        assert stats.kstest(right.quantile_residuals(conditional=True), "norm").pvalue > 0.001


def test_excess_zeros_are_found():
    data = DATA.assign(y=DATA["poisson"] * (DATA["h"] > 1))
    wrong, right = (fit(f"{y} ~ x + (t | g)", data, "poisson", 1) for y in ("y", "poisson"))
    check = wrong.check_zeros(99)
    assert (check.observed, check.pvalue) == ((data["y"] == 0).sum(), 0.01)
    assert right.check_zeros(99).pvalue > 0.01
    with pytest.raises(hd.InputError, match="two classes"):
        fit("yes ~ x", DATA).check_dispersion()


def test_simulations_have_the_models_means():
    result = fit("cbind(k, n - k) ~ x + (t | g)", DATA)
    for conditional in (False, True):
        draws = result.simulate(2000, conditional=conditional).mean(axis=1) / DATA["n"]
        assert_allclose(draws, result.predict(average=not conditional), atol=0.05)


def test_latent_shares_and_ratios():
    result = fitted("toenail_quadrature")
    variance = result.cov_re["patient"].iloc[0, 0]
    assert result.icc == pytest.approx(variance / (variance + np.pi**2 / 3))
    assert_allclose(np.log(result.ratios()[["lower", "upper"]]), result.conf_int())
    assert pickle.loads(pickle.dumps(result)).bse.equals(result.bse)


@pytest.mark.parametrize("name", ["cbpp", "sleepstudy_gamma", "quine_no_groups"])
def test_plots_and_summaries(name):
    result = fitted(name)
    assert len(result.plot_diagnostics().axes) == 3 + bool(result.cov_re)
    assert f"{result.llf:.2f}" in str(result.summary())


def test_frequencies_name_the_classes():
    rng = np.random.default_rng(0)
    data = {"y": rng.choice(["no", "yes"], 80), "g": np.arange(80) // 8}
    result = hd.MixedGLM.from_formula("y ~ (1 | g)", data, family="binomial").fit()
    assert [tick.get_text() for tick in result.plot_frequencies().get_xticklabels()] == [
        "no",
        "yes",
    ]
