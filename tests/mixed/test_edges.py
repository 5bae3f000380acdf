"""Boundaries, unidentified models, and what goes wrong for users of other packages."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import hdstat as hd
from tests.mixed import cases
from tests.mixed.dense import simulate

FRAME = simulate(0, subjects=12, keep=1).assign(row=lambda d: range(len(d)), same="all")
SERIES = "subject:side"


def fit(formula, frame=FRAME, **options):
    return hd.MixedModel.from_formula(formula, frame, **options).fit()


def test_zero_variance_is_exact_and_reported():
    result = cases.fit("dyestuff2_singular")
    row = result.variance_components.loc["Batch", "Intercept"]
    assert row["estimate"] == 0 and np.isnan(row["se"]) and result.icc == 0
    assert (result.random_effects["Batch"] == 0).all(axis=None)
    assert "(1 | Batch) is estimated as zero" in str(result.summary())


def test_between_group_effects_survive_a_zero_variance():
    within = FRAME["y"] - FRAME.groupby("subject")["y"].transform("mean")
    result = fit(
        "y ~ arm + (1 | subject)", FRAME.assign(y=within + 3 * (FRAME["arm"] == "treated"))
    )
    assert result.converged and result.cov_re["subject"].iloc[0, 0] == 0
    assert_allclose(result.params, [0, 3], atol=1e-12)


@pytest.mark.parametrize("exact", ["left", "right"])
def test_a_stratums_variance_can_be_zero(exact):
    rng = np.random.default_rng(0)
    truth, error = rng.standard_normal((2, 30))
    other = {"left": "right", "right": "left"}[exact]
    # The second reading amplifies the first, which the model can explain only by trusting that.
    y = np.r_[truth, 1.5 * truth + 0.5 * error]
    frame = pd.DataFrame({"y": y, "side": np.repeat([exact, other], 30), "g": [*range(30)] * 2})
    result = fit("y ~ side + (1 | g)", frame, variance_by="side")
    assert result.converged and result.record.boundary
    assert result.residual_variances[exact] == 0
    assert_allclose(result.residual_variances[other], np.var(y[30:] - truth, ddof=1), rtol=1e-3)
    assert "residual variance is estimated as zero" in str(result.summary())


@pytest.mark.parametrize("ratio", [1e2, 1e4, 1e6])
def test_precise_measurements_match_the_anova_estimates(ratio):
    rng = np.random.default_rng(0)
    y = ratio * rng.standard_normal((10, 1)) + rng.standard_normal((10, 4))
    result = fit("y ~ (1 | g)", pd.DataFrame({"y": y.ravel(), "g": np.arange(40) // 4}))
    within = y.var(axis=1, ddof=1).mean()
    expected = [y.mean(axis=1).var(ddof=1) - within / 4, within]
    assert_allclose(result.variance_components["estimate"], expected, rtol=1e-5)
    assert_allclose(result.df, 9, rtol=1e-3)


@pytest.mark.parametrize("df", ["satterthwaite", "kenward-roger"])
def test_pairs_give_the_paired_t_test(df):
    pairs = FRAME[FRAME["t"] == 0].sort_values("subject")
    test = stats.ttest_rel(*(pairs.loc[pairs["side"] == side, "y"] for side in ("right", "left")))
    model = hd.MixedModel.from_formula(
        "y ~ side", pairs, correlation=hd.Unstructured("subject", "side")
    )
    result = model.fit(df=df)
    assert_allclose([result.tvalues.iloc[1], result.df.iloc[1]], [test.statistic, test.df], 1e-5)


def test_negative_correlations():
    rng = np.random.default_rng(0)
    y = signal.lfilter([1], [1, 0.7], rng.standard_normal((50, 20)))
    frame = pd.DataFrame({"y": y.ravel(), "g": np.arange(1000) // 20, "t": np.arange(1000) % 20})
    assert_allclose(
        fit("y ~ 1", frame, correlation=hd.AR1("g", "t")).correlation_params, -0.7, atol=0.05
    )
    sparse = frame[frame["t"].isin([0, 2, 5, 7, 10, 13, 15, 18])]
    assert_allclose(
        fit("y ~ 1", sparse, correlation=hd.AR1("g", "t")).correlation_params, -0.7, atol=0.1
    )
    assert (
        -1 / 19
        < fit("y ~ 1", frame, correlation=hd.CompoundSymmetry("g")).correlation_params["rho"]
        < 0
    )
    limit = fit("y ~ 1", frame, correlation=hd.ContinuousAR1("g", "t"))
    assert limit.converged and "phi is estimated at its limit" in str(limit.summary())
    assert_allclose(limit.llf, fit("y ~ 1", frame).llf)


@pytest.mark.parametrize(
    ("formula", "correlation"),
    [
        ("y ~ (1 | day)", hd.AR1()),
        ("y ~ 1", hd.Exponential(nugget=True)),
        ("y ~ (1 | pair)", None),
        ("y ~ (1 | pair) + (1 | rater)", None),
        ("noise ~ 1", hd.Gaussian()),
    ],
)
def test_memory_is_linear_in_the_rows(formula, correlation):
    rng, row = np.random.default_rng(0), np.arange(50_000)
    y = (
        signal.lfilter([1], [1, -0.6], rng.standard_normal(len(row)))
        + rng.standard_normal(1000)[row // 50]
    )
    frame = pd.DataFrame({"y": y, "day": row // 50, "pair": row // 2})
    frame["rater"] = rng.integers(0, 200, len(row))
    frame["noise"] = signal.lfilter([1, 0.4], [1], rng.standard_normal(len(row)))
    fit(formula, frame[:3000], correlation=correlation).summary()  # compiles
    tracemalloc.start()
    result = fit(formula, frame, correlation=correlation)
    result.summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    band = 3 * 8 * 70 * isinstance(correlation, hd.Gaussian)  # of the widest start
    assert result.converged and peak < (1500 + band) * len(row)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | same)", {}, "'same' has only one group"),
        ("y ~ x + (1 | row)", {}, r"\(1 \| row\) and the residual variance.*too few rows"),
        ("y ~ subject + (1 | subject)", {}, "fixed effects may already account for 'subject'"),
        ("y ~ (1 | subject) + (1 | subject:arm)", {}, "cannot tell apart"),
        ("y ~ (arm | subject)", {}, "slope may not vary within its groups"),
        ("y ~ (x + I(2 * x) | subject)", {}, "collinear"),
        ("y ~ (1 | subject)", {"correlation": hd.CompoundSymmetry()}, "compound symmetry"),
        ("y ~ (1 | subject:side)", {"correlation": hd.Unstructured(SERIES, "t")}, "unstructured"),
        (
            "y ~ x",
            {"correlation": hd.AR1("subject", "t")},
            "s0 of 'subject' has the repeated time t = 0",
        ),
        ("y ~ x", {"correlation": hd.Unstructured("subject", "side")}, "repeated time side = left"),
        ("y ~ x", {"correlation": hd.AR1("row")}, "one row"),
        ("y ~ x", {"correlation": hd.AR1(SERIES, "x")}, "whole steps.*ContinuousAR1"),
        ("y ~ x", {"correlation": hd.AR1("subject:t", "side")}, "labels such as 'left'"),
        ("y ~ x", {"correlation": hd.Unstructured("rater")}, "time="),
        ("y ~ x", {"correlation": hd.Unstructured(SERIES, "x")}, "limit is 1,000"),
        ("y ~ x", {"correlation": hd.AR1("subjects")}, "Did you mean 'subject'"),
        ("y ~ x", {"correlation": "ar1"}, "structure such as"),
        ("y ~ (1 | subject) + (1 | rater)", {"correlation": hd.AR1()}, "needs group="),
        ("y ~ x", {"variance_by": "row"}, "at least two rows"),
        ("y ~ x", {"weights": "x"}, "must be positive"),
        ("I(2 * x) ~ x", {}, "reproduce it exactly"),
        ("site ~ x + (1 | subject)", {}, "constant within groups"),
        ("y ~ C(row)", {}, "too few"),
    ],
)
def test_refusals_name_the_cause(formula, options, message):
    with pytest.raises(hd.InputError, match=message):
        fit(formula, **options)


def test_times_that_never_meet_are_named():
    apart = FRAME[FRAME["t"] != np.where(FRAME["side"] == "left", 0, 4)]
    with pytest.raises(hd.InputError, match=r"corr\(0, 4\).*No series has"):
        fit("y ~ x", apart, correlation=hd.Unstructured(SERIES, "t"))


@pytest.mark.parametrize(
    "options", [{"df": "containment"}, {"reml": "no"}, {"reml": False, "df": "kenward-roger"}]
)
def test_bad_options(options):
    with pytest.raises(hd.InputError, match=next(iter(options))):
        cases.model("sleepstudy_slope").fit(**options)


def test_one_warning_when_not_converged():
    with pytest.warns(hd.ConvergenceWarning) as caught:
        result = cases.model("spruce_gaussian_nugget").fit(max_iter=1)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert not result.converged and "did not converge" in str(result.summary())
