import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, special
from statsmodels.tools.numdiff import approx_fprime

import hdstat as hd
from hdstat.selection import estimation

REFERENCE = Path(__file__).parent / "reference"

R = json.loads((REFERENCE / "heckman.json").read_text())
MROZ = pd.read_csv(REFERENCE / "mroz.csv")


def mroz(case="ml", data=MROZ, **options):
    family = "probit" if case == "binary_ml" else "gaussian"
    options = {"selection": R["selection"], "family": family} | options
    return hd.Heckman.from_formula(R[case]["outcome"], data, **options)


def simulated(n, rho, seed=0):
    rng = np.random.default_rng(seed)
    x, w, u, e = rng.standard_normal((4, n))
    y = 0.3 + x + 2 * (rho * u + np.sqrt(1 - rho**2) * e)
    return pd.DataFrame({"y": y, "bad": y > 0, "x": x, "w": w, "s": 0.3 + w - x / 2 + u > 0})


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("two_step", {"method": "two-step"}),
        ("ml", {"method": "ml"}),
        ("binary_ml", {"cov_type": "opg"}),
    ],
)
def test_against_sample_selection(case, options):
    result = mroz(case).fit(**options)
    errors = result.error_params()
    params = np.r_[result.selection.params, result.params, errors["estimate"]]
    assert_allclose(params, R[case]["params"], atol=1e-5)
    bse = np.r_[result.selection.bse, result.bse, errors["se"]]
    assert_allclose(bse, np.array(R[case]["bse"], dtype=float), rtol=1e-5)
    assert result.nobs == R["nobs"] and result.n_selected == 428 and result.converged
    if "llf" in R[case]:
        assert result.llf == pytest.approx(R[case]["llf"], abs=1e-7)
    else:
        assert not hasattr(result, "aic")


def test_the_bundled_data_are_those_of_the_reference():
    data = hd.datasets.load("PSID1976")
    result = hd.Heckman.from_formula(
        "log(wage) ~ education + experience + city",
        data.assign(other=(data["fincome"] - data["wage"] * data["hours"]) / 1000),
        selection="participation ~ age + youngkids + education + other + experience",
    ).fit("ml")
    assert result.llf == pytest.approx(R["ml"]["llf"], abs=1e-3)


@pytest.mark.parametrize("case", ["ml", "binary_ml"])
def test_derivatives(case):
    model = mroz(case)
    theta = model.fit("ml").record.theta * 1.1 + 0.003

    def sums(at):
        return estimation.likelihood(model._data, model.family, at)

    options = {"epsilon": 1e-6, "centered": True}
    slope = approx_fprime(theta, lambda at: sums(at).value, **options)
    assert_allclose(sums(theta).gradient, slope, rtol=1e-5)
    bend = approx_fprime(theta, lambda at: sums(at).gradient, **options)
    assert_allclose(sums(theta).hessian, bend, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("r", [-0.95, -0.4, 0.0, 0.5, 0.95])
def test_bivariate_normal_into_the_far_tails(r):
    h, k = (v.ravel() for v in np.meshgrid([-12, -5.5, -2, 0, 3], [-9, -4, 0, 0.3, 7.0]))
    found = estimation.log_bivariate_normal(h, k, np.full(len(h), r))
    for a, b, value in zip(np.minimum(h, k), np.maximum(h, k), found, strict=True):

        def density(u, b=b, value=value):
            inner = special.log_ndtr((b - r * u) / np.sqrt(1 - r * r))
            return np.exp(inner - u * u / 2 - value) / np.sqrt(2 * np.pi)

        total = integrate.quad(density, a - 15, a, points=[a - 1, a - 0.1], epsabs=0)[0]
        assert total == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize(
    ("response", "family", "method"),
    [("y", "gaussian", "ml"), ("y", "gaussian", "two-step"), ("bad", "probit", "ml")],
)
def test_simulated_truth_and_the_unseen_outcomes(response, family, method):
    frame = simulated(20_000, -0.7)
    model = hd.Heckman.from_formula(f"{response} ~ x", frame, "s ~ x + w", family=family)
    result = model.fit(method)
    truth = np.array([0.3, 1]) / (2 if family == "probit" else 1)
    assert (np.abs(result.params - truth) < 3.5 * result.bse).all()
    assert result.rho == pytest.approx(-0.7, abs=0.06) and result.selection_pvalue < 1e-20
    for given, rows in [
        ("all", frame),
        ("selected", frame.query("s")),
        ("unselected", frame.query("~s")),
    ]:
        gap = result.predict(rows, given).mean() - rows[response].mean()
        assert abs(gap) < 0.06 * rows[response].std()
    assert abs(result.resid.mean()) < 0.01
    if method == "ml":
        assert_allclose(model.fit("ml", cov_type="robust").bse, result.bse, rtol=0.05)


def test_the_likelihood_ratio_is_against_separate_fits():
    result, seen = mroz().fit("ml"), MROZ.query("lfp == 1")
    apart = sm.Probit.from_formula(R["selection"], MROZ).fit(disp=0).llf
    apart += sm.OLS.from_formula(R["ml"]["outcome"], seen).fit().llf
    assert result.selection_pvalue == pytest.approx(special.chdtrc(1, 2 * (result.llf - apart)))


def test_unselected_rows_need_only_the_selection_variables():
    result = mroz(data=MROZ.assign(city=MROZ["city"].where(MROZ["lfp"] == 1))).fit("ml")
    assert result.n_dropped == 0 and result.llf == pytest.approx(R["ml"]["llf"])


def test_arrays():
    exog = sm.add_constant(MROZ[["educ", "exper", "city"]])
    other = sm.add_constant(MROZ[["age", "kids5", "educ", "nwifeinc", "exper"]])
    result = hd.Heckman(MROZ["lwage"], exog, other[::-1]).fit("ml")
    assert_allclose(result.params, mroz().fit("ml").params, atol=1e-7)
    bare = hd.Heckman(MROZ["lwage"].fillna(0), exog.to_numpy(), other.to_numpy(), MROZ["lfp"]).fit(
        "ml"
    )
    found = bare.predict(exog.to_numpy(), "selected", new_select=other.to_numpy())
    assert_allclose(found, mroz().fit("ml").predict(MROZ, "selected"), atol=1e-7)


def test_no_excluded_variable_warns():
    with pytest.warns(UserWarning, match="normality"):
        result = mroz(selection="lfp ~ educ + exper").fit("ml")
    assert "No selection variable is excluded" in str(result.summary())


def test_rho_at_its_limit_is_not_called_converged():
    with pytest.warns(hd.ConvergenceWarning, match="rho nears 1") as caught:
        result = hd.Heckman.from_formula("y ~ x", simulated(150, 1.0), "s ~ x + w").fit("ml")
    assert len(caught) == 1 and not result.converged and "NO" in str(result.summary())


def test_the_dot_leaves_out_what_records_the_selection():
    data = hd.datasets.load("CreditCard").drop(columns="share")
    model = hd.Heckman.from_formula("log1p(months) ~ income", data, selection="card ~ .")
    assert "expenditure" not in model.selection_names and "reports" in model.selection_names
    assert "'expenditure'" in str(model.fit("two-step").summary())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mroz("binary_ml").fit("two-step"), "method='ml'"),
        (lambda: mroz(family="logit"), "family"),
        (lambda: mroz(selection="I(1 - lfp) ~ age"), "reverse it"),
        (
            lambda: mroz(data=MROZ.assign(age=MROZ["age"] + 99 * MROZ["lfp"])).fit("ml"),
            "separation",
        ),
        (lambda: mroz(selection="lfp ~ city").fit("ml"), "not identified"),
        (lambda: mroz(data=MROZ.assign(lwage=1.0)).fit("ml"), "constant"),
        (lambda: mroz(data=MROZ[424:]), "too few"),
        (lambda: mroz(data=MROZ[:428]), "one class"),
        (lambda: hd.compare(mroz().fit("ml"), mroz().fit("two-step")), "by ML"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(hd.InputError, match=message):
        call()


def test_compare():
    table = hd.compare(mroz(selection="lfp ~ age").fit("ml"), mroz().fit("ml"))
    assert table["n_params"].tolist() == [8, 12] and table["aic"].is_monotonic_decreasing
    ratio = 2 * table["llf"].diff().iloc[1]
    assert_allclose(table.iloc[1][["lr", "df", "pvalue"]], [ratio, 4, special.chdtrc(4, ratio)])
    other = mroz(selection="lfp ~ I(age^2)").fit("ml")
    assert hd.compare(other, mroz().fit("ml"))["pvalue"].isna().all()


def test_a_skewed_wage_has_a_higher_peak_that_two_steps_dispute():
    model = hd.Heckman.from_formula(
        "wage ~ experience + I(experience^2) + education + city",
        hd.datasets.load("PSID1976"),
        "participation ~ age + I(age^2) + fincome + I(youngkids + oldkids > 0) + education",
    )
    near = model.fit(start_rho=0)
    with pytest.warns(UserWarning, match="disagree"):
        far = model.fit("ml")
    assert near.converged and far.converged and far.llf > near.llf + 50
    assert near.rho < 0 and far.rho > 0.98


def test_aliasing_is_judged_on_all_rows():
    frame = simulated(20_000, 0.5)
    rare = frame.index.isin([frame.index[frame["s"]][1], frame.index[~frame["s"]][0]])
    model = hd.Heckman.from_formula(
        "y ~ x + rare + twice", frame.assign(rare=1.0 * rare, twice=2 * frame["x"]), "s ~ w + rare"
    )
    assert model.aliased == ["twice"]


def test_an_empty_cell_has_no_prediction():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 2)), columns=["z", "y"])
    frame[["a", "b"]] = rng.choice(["u", "v"], (400, 2))
    empty = (frame["a"] == "v") & (frame["b"] == "v")
    frame["seen"] = (frame["z"] + rng.normal(size=400) > 0) & ~empty
    result = hd.Heckman.from_formula("y ~ a * b", frame, selection="seen ~ z").fit()
    with pytest.warns(UserWarning, match="do not determine"):
        assert result.predict(frame).isna().equals(empty)
