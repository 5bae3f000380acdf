"""Every structure with every kind of random term, against the n x n formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hdstat as hd
from hdstat.mixed.engine import cholesky, pooling
from hdstat.mixed.engine.correlated import band_blocks
from tests.mixed.dense import Dense, simulate

SERIES = "subject:side"
STRUCTURES = {
    "independent": None,
    "ar1": hd.AR1(SERIES, "t"),
    "car1": hd.ContinuousAR1(SERIES, "t"),
    "exponential nugget": hd.Exponential(SERIES, "t", nugget=True),
    "gaussian": hd.Gaussian(SERIES, "t"),
    "gaussian nugget": hd.Gaussian(SERIES, "t", nugget=True),
    "cs": hd.CompoundSymmetry(SERIES, "t"),
    "toeplitz": hd.Toeplitz(SERIES, "t"),
    "unstructured": hd.Unstructured(SERIES, "t"),
}
RANDOM = {
    "none": "",
    "slope": "+ (t | subject)",
    "nested": "+ (1 | site) + (x || subject)",
    "crossed": "+ (1 | subject) + (1 | rater)",
    "within series": "+ (1 | subject:phase)",
}


def fit(frame, structure, random, reml=True, df="satterthwaite", **options):
    formula = f"y ~ x + t + arm {RANDOM.get(random, random)}"
    model = hd.MixedModel.from_formula(formula, frame, correlation=STRUCTURES[structure], **options)
    return model.fit(reml=reml, df=df)


def assert_optimal(result, dense):
    llf, beta, cov = dense.solve(dense.theta)
    assert result.converged
    assert_allclose(result.llf, llf, rtol=0, atol=1e-7)
    assert_allclose(result.params, beta, rtol=1e-7)
    assert_allclose(result.cov_params(), cov, rtol=1e-6, atol=1e-10)
    # Times its parameter, the score also vanishes on the boundary: in a zero variance or nugget,
    # and summed over a singular covariance matrix.
    scaled = np.split(dense.score(dense.theta) * dense.theta, dense.cuts)
    assert_allclose([part.sum() for part in scaled[:-2]], 0, atol=1e-4)
    assert_allclose(scaled[-2], 0, atol=1e-4)
    if isinstance(dense.structure, hd.Unstructured):
        # Its boundary is a singular matrix C, where the score's matrix S has only S C = 0.
        C, S = np.zeros((2, len(scaled[-2]), len(scaled[-2])))
        below = np.tril_indices(len(C), -1)
        C[below], S[below] = result.correlation_params, scaled[-1] / result.correlation_params
        C, S = C + C.T + np.eye(len(C)), S + S.T
        S -= np.diag((S * C).sum(axis=1))
        assert_allclose(S @ C, 0, atol=1e-4 + 1e-6 * np.abs(S).max())
    else:
        assert_allclose(scaled[-1], 0, atol=1e-4)
    if not result.record.boundary:
        assert_allclose(np.concatenate(scaled), 0, atol=1e-4)


@pytest.mark.parametrize("random", RANDOM)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_optimum_and_predicted_effects(structure, random):
    turn = list(STRUCTURES).index(structure) + list(RANDOM).index(random)
    real = getattr(STRUCTURES[structure], "clock", "") == "real"
    frame = simulate(turn, subjects=24, jitter=0.3 * real * (turn % 2))
    weights = "w" if turn % 3 == 0 else None
    strata = "arm" if turn % 2 and structure != "unstructured" else None
    result = fit(frame, structure, random, turn % 4 > 0, weights=weights, variance_by=strata)
    dense = Dense(result, frame, weights)
    assert_optimal(result, dense)

    Z, G = dense.effects(frame)
    inverse = np.linalg.inv(dense.V(dense.theta))
    effects = G @ Z.T @ inverse @ (dense.y - dense.X @ result.params)
    reported = [table.to_numpy().ravel() for table in result.random_effects.values()]
    assert_allclose(np.concatenate([[], *reported]), effects, atol=1e-7)
    assert_allclose(result.fittedvalues, dense.X @ result.params + Z @ effects, atol=1e-7)
    variances = [
        table.to_numpy().reshape(-1, *[table.shape[1]] * 2).diagonal(axis1=1, axis2=2).ravel()
        for table in result.random_effects_cov.values()
    ]
    assert_allclose(
        np.concatenate([[], *variances]), np.diag(G - G @ Z.T @ inverse @ Z @ G), atol=1e-7
    )
    order = np.argsort(frame["t"].to_numpy(), kind="stable")
    root = np.linalg.cholesky(dense.R(dense.theta)[np.ix_(order, order)])
    white = np.linalg.solve(root, result.resid.to_numpy()[order])
    assert_allclose(result.resid_normalized.to_numpy()[order], white, atol=1e-6)


@pytest.mark.parametrize(
    ("structure", "random"), [("ar1", "crossed"), ("gaussian", "slope"), ("cs", "within series")]
)
def test_small_sample_inference(structure, random):
    frame = simulate(0, subjects=24)
    result = fit(frame, structure, random, df="kenward-roger", variance_by="arm", weights="w")
    assert not result.record.boundary
    dense = Dense(result, frame, "w")
    W, slopes = dense.parameter_cov(), dense.derivatives()
    inverse, cov = np.linalg.inv(dense.V(dense.theta)), dense.solve(dense.theta)[2]
    T = np.array([D @ inverse @ dense.X for D in slopes])
    P = dense.X.T @ inverse @ T
    gradients = np.einsum("kii->ki", cov @ P @ cov)
    assert_allclose(
        result.df, 2 * cov.diagonal() ** 2 / np.einsum("ia,ij,ja->a", gradients, W, gradients), 1e-3
    )
    inner = np.einsum("ij,ina,jnb->ab", W, T, inverse @ T) - np.einsum(
        "ij,iab,jbc->ac", W, P @ cov, P
    )
    assert_allclose(result.cov_params() - cov, 2 * cov @ inner @ cov, rtol=2e-3, atol=1e-7)
    table = result.variance_components
    own = table[~table.index.get_level_values("parameter").str.startswith("corr(")]
    at = [np.abs(dense.theta - value).argmin() for value in own["estimate"]]
    assert_allclose(own["se"], np.sqrt(W.diagonal()[at]), rtol=1e-3)
    assert ((table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])).all()


@pytest.mark.parametrize("random", ["slope", "crossed", "+ (1 | site/subject)"])
def test_prediction_intervals(random):
    frame = simulate(1)
    result = fit(frame, "ar1", random, variance_by="arm")
    dense = Dense(result, frame)
    new = frame.head(12).assign(x=0.3, rater=np.arange(12) % 6)  # rater 5 was not seen
    new.iloc[:2, new.columns.get_loc("subject")] = "stranger"
    (Z, G), Z0, X0 = dense.effects(frame), dense.effects(new)[0], result.model.design.encode(new).X
    inverse, cov = np.linalg.inv(dense.V(dense.theta)), result.cov_params().to_numpy()
    gain = Z0 @ G @ Z.T @ inverse
    mean = X0 @ result.params + gain @ (dense.y - dense.X @ result.params)
    left = X0 - gain @ dense.X
    known = np.diag(left @ cov @ left.T + Z0 @ G @ Z0.T - gain @ Z @ G @ Z0.T)
    prior = sum(
        np.diag(dense.z(new, n) @ g @ dense.z(new, n).T)
        for _, n, g in dense.covariances(dense.theta)
    )
    noise = result.residual_variances[new["arm"]].to_numpy()
    fixed = np.diag(X0 @ cov @ X0.T)
    for conditional, interval, variance in [
        (True, "confidence", known),
        (True, "prediction", known + prior - np.diag(Z0 @ G @ Z0.T) + noise),
        (False, "confidence", fixed),
        (False, "prediction", fixed + prior + noise),
    ]:
        table = result.predict(new, random_effects=conditional, interval=interval, alpha=0.1)
        assert table.index.equals(new.index)
        assert_allclose(table["prediction"], mean if conditional else X0 @ result.params, atol=1e-8)
        assert_allclose(table["se"] ** 2, variance, rtol=1e-7)
        if variance is fixed:  # test_prediction.py checks the others' degrees of freedom
            half = stats.t.ppf(0.95, result.t_test(X0).df_denom) * np.sqrt(variance)
            assert_allclose(table["upper"] - table["lower"], 2 * half, rtol=1e-6)


@pytest.mark.parametrize("structure", ["exponential nugget", "unstructured"])
def test_simulated_responses_have_the_fitted_distribution(structure):
    frame = simulate(2, subjects=16, visits=3)
    result = fit(frame, structure, "+ (1 | rater)", weights="w")
    dense = Dense(result, frame, "w")
    for conditional in (False, True):
        draws = result.simulate(20_000, conditional=conditional).to_numpy()
        mean = result.predict(random_effects=conditional).to_numpy()
        root = np.linalg.cholesky((dense.R if conditional else dense.V)(dense.theta))
        white = np.linalg.solve(root, draws - mean[:, None])
        assert_allclose(white @ white.T / 20_000, np.eye(len(white)), atol=0.05)


@pytest.mark.parametrize(
    ("structure", "random", "options"),
    [
        ("independent", "slope", {"variance_by": "arm"}),
        ("independent", "+ (1 | site/subject)", {"weights": "w"}),
        ("independent", "+ (1 | subject/side)", {}),
        ("independent", "none", {"variance_by": "arm"}),
        ("ar1", "slope", {"variance_by": "arm"}),
        ("ar1", "+ (1 | subject/phase)", {}),
        ("gaussian nugget", "+ (1 | subject)", {}),
        ("unstructured", "none", {}),
    ],
)
def test_pooling_changes_nothing(structure, random, options, monkeypatch):
    frame = simulate(3, subjects=600, visits=4, keep=0.97)
    pooled = fit(frame, structure, random, df="kenward-roger", **options)
    monkeypatch.setattr(pooling, "_WORTHWHILE", np.inf)
    whole = fit(frame, structure, random, df="kenward-roger", **options)
    assert len(pooled.record.estimate.system.rows) < 0.7 * len(whole.record.estimate.system.rows)
    assert_allclose(pooled.llf, whole.llf, rtol=0, atol=1e-7)
    for name in ("params", "bse", "df", "variance_components", "fittedvalues"):
        assert_allclose(getattr(pooled, name), getattr(whole, name), rtol=1e-4, atol=1e-6)


def test_slopes_at_two_nested_levels():
    frame = simulate(10, subjects=12, visits=6)
    result = fit(frame, "independent", "+ (t | subject/side)")
    assert list(result.cov_re) == ["subject", "subject:side"]
    assert_optimal(result, Dense(result, frame))


def test_crossed_terms_that_reach_the_dense_factor():
    rng = np.random.default_rng(0)
    frame = simulate(4, subjects=90, visits=4).assign(rater=lambda d: rng.integers(0, 70, len(d)))
    frame["y"] += rng.standard_normal(70)[frame["rater"]]
    result = fit(frame, "independent", "+ (t | subject) + (1 | rater)")
    assert result.record.estimate.system.pattern.order > 0
    assert_optimal(result, Dense(result, frame))


@pytest.mark.parametrize("structure", ["ar1", "exponential nugget", "gaussian nugget"])
def test_long_series_that_cross_many_levels(structure):
    frame = simulate(5, subjects=3, visits=60, keep=0.9)
    result = fit(frame, structure, "+ (1 | subject:phase) + (1 | rater)")
    assert_optimal(result, Dense(result, frame))


def test_crossed_terms_in_minimum_degree_order(monkeypatch):
    rng = np.random.default_rng(1)
    frame = simulate(7, subjects=160, visits=2).assign(rater=lambda d: rng.integers(0, 170, len(d)))
    frame["y"] += rng.standard_normal(170)[frame["rater"]]
    new = frame.assign(rater=np.roll(frame["rater"], 1))
    plain = fit(frame, "independent", "+ (x | subject) + (1 | rater)")
    expected = plain.predict(new, interval="confidence")
    monkeypatch.setattr(cholesky, "_WORTH_ORDERING", 0)
    result = fit(frame, "independent", "+ (x | subject) + (1 | rater)")
    assert (
        0 < result.record.estimate.system.pattern.order < plain.record.estimate.system.pattern.order
    )
    assert_optimal(result, Dense(result, frame))
    assert_allclose(result.predict(new, interval="confidence"), expected, rtol=1e-5)
    assert_allclose(result.random_effects_cov["rater"], plain.random_effects_cov["rater"], 1e-5)


@pytest.mark.parametrize(("structure", "jitter"), [("gaussian", 0), ("gaussian nugget", 0.3)])
def test_long_series_in_a_band(structure, jitter, monkeypatch):
    frame = simulate(8, subjects=2, visits=110, keep=0.9, jitter=jitter)
    found = []
    for cost in (0, np.inf):
        monkeypatch.setattr(band_blocks.Band, "cost", lambda self, widths, cost=cost: cost)
        result = fit(frame, structure, "+ t:arm + (1 | rater)", variance_by="side")
        found.append([result.df, result.resid_normalized, result.simulate(2)])
        if not cost:
            assert result.record.estimate.optimum.at.residual.blocks._reach < 50
            assert_optimal(result, Dense(result, frame))
    for banded, dense in zip(*found, strict=True):
        assert_allclose(banded, dense, rtol=1e-4, atol=1e-5)


def test_degrees_of_freedom_with_many_groups():
    frame = simulate(9, subjects=1200, visits=2, keep=1.0)
    result = hd.MixedModel.from_formula("y ~ t + (1 | subject)", frame).fit()
    assert_allclose(result.df["t"], len(frame) - 1200 - 1, rtol=1e-5)  # the exact balanced test


def test_a_new_structure_needs_no_solver():
    from hdstat.mixed.correlation import DistanceCorrelation, Parameter

    class Decay(DistanceCorrelation):
        title, clock = "decay", "real"

        def starts(self, timing):
            return [[0.0]]

        def bounds(self, timing):
            return [(-5.0, 5.0)]

        def at(self, theta, distance):
            scaled = distance / np.exp(theta[0])
            return np.exp(-scaled), [scaled * np.exp(-scaled)]

        def describe(self, theta, timing):
            return [Parameter("range", np.exp(theta[0]) * timing.unit, 0, np.inf)]

    frame = simulate(6, jitter=0.3)
    new, known = (
        hd.MixedModel.from_formula(
            "y ~ x + (1 | rater)", frame, correlation=kind(SERIES, "t")
        ).fit()
        for kind in (Decay, hd.Exponential)
    )
    assert_allclose(new.variance_components, known.variance_components, rtol=1e-4)
