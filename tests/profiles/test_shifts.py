"""The average, the searches and the baselines, against slow and literal versions."""

from itertools import combinations, islice, product
from math import comb

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats

import hdstat as hd
from hdstat.profiles.fitting import averaging
from hdstat.profiles.fitting.covariance import Covariance
from hdstat.profiles.fitting.likelihood import Likelihood
from hdstat.profiles.fitting.segments import SegmentSums
from hdstat.profiles.fitting.selection import ranked_sets
from tests.profiles.common import BEAM, KINDS, build, design_matrix, simulate, small, untidy


def dense_average(data, baseline):
    """Weigh each set by dense matrices, for independent noise."""
    wide = data.pivot(index=["level", "replicate"], columns="x", values="deflection")
    wide = wide.sub(wide.mean(axis=1), axis=0)
    z, counts = wide.groupby("level").mean(), wide.groupby("level").size().to_numpy()
    (K, N), force = z.shape, data.groupby("level")["force"].first().to_numpy()
    nu = (wide.sub(z, level="level") ** 2).to_numpy().sum() / (counts - 1).sum() / (N - 1) / counts
    g = BEAM(wide.columns) - BEAM(wide.columns).mean()
    D = (np.eye(K) - np.eye(K, k=-1))[int(baseline) :]
    d, c = D @ z.to_numpy(), D @ force * np.linalg.norm(g)
    e = d @ g / np.linalg.norm(g)
    A, n = d @ d.T - np.outer(e, e), (N - 2) * len(D)
    sets = [s for s in product((0, 1), repeat=K - 1) if sum(s) < K - 1]
    prior = -np.log([comb(K - 1, sum(s)) for s in sets])
    flags = np.array([(0,) * (1 - baseline) + s for s in sets])
    own, shared = flags[:, :, None] * np.eye(len(D)), flags[:, :, None] * flags[:, None]
    omega = D * nu @ D.T + 4.0 ** np.arange(-2, 6)[:, None, None, None] * own * nu.mean()
    logdet, trace = np.linalg.slogdet(omega)[1], (np.linalg.inv(omega) * A).sum(axis=(2, 3))
    phis = np.maximum(trace / n, 1)
    few = np.where(flags.sum(axis=1) <= (K - 1) // 2, prior, -np.inf)
    best = (few - ((N - 2) * logdet + trace / phis + n * np.log(phis)) / 2).argmax()
    phi, clearest = phis.flat[best], sets[best % len(sets)]
    across = special.logsumexp(-((N - 2) * logdet + trace / phi) / 2, axis=0)
    within = [sets.index(tuple(np.multiply(s, clearest))) for s in sets]
    across = np.logaddexp(across, across[within] + np.log(0.1 / 2.0 ** flags.sum(axis=1)))
    rough = min(e / c, key=lambda slope: np.abs(e - slope * c).sum())
    bending, parts = rough * force * np.linalg.norm(g), []
    for kappa, share, error in product(4.0 ** np.arange(1, 7), (0, 7 / 8), (0, 1, 2, 4, 8)):
        shifts = kappa * phi * nu.mean() * ((1 - share) * own + share * shared)
        V = D * (phi * nu + (error / 100 * bending) ** 2) @ D.T + shifts
        cc, ce, ee = (a @ np.linalg.inv(V) @ b for a, b in [(c, c), (c, e), (e, e)])
        deviance = np.linalg.slogdet(V)[1] + np.log(cc) + ee - ce**2 / cc
        parts.append([np.log(0.1 if error else 0.6) - deviance / 2, ce / cc, 1 / cc])
    logs, slopes, variances = np.swapaxes(parts, 0, 1)
    within = special.softmax(logs, axis=0)
    means = (within * slopes).sum(axis=0)
    errors = np.sqrt((within * (variances + (slopes - means) ** 2)).sum(axis=0))
    weights = special.softmax(prior + across + special.logsumexp(logs, axis=0))
    return weights, np.array(sets), means, errors, phi


@pytest.mark.parametrize(("baseline", "roughness"), [(True, 0), (True, 0.5), (False, 0)])
def test_average(baseline, roughness):
    data = untidy(3, uneven=False, n_levels=8, initial_sd=float(baseline), roughness_sd=roughness)
    result = build(data).fit(baseline=baseline)
    weights, sets, slopes, errors, phi = dense_average(data, baseline)
    assert result.overdispersion == approx(phi) and (phi > 2) == bool(roughness)
    assert_allclose(result.shift_probabilities, weights @ sets, atol=1e-9)
    points = [result.params.iloc[0], *result.conf_int(0.1).iloc[0]]
    tails = [weights @ stats.norm.cdf(point, slopes, errors) for point in points]
    assert tails == approx([0.5, 0.05, 0.95])
    assert result.bse.iloc[0] == approx(np.ptp(result.conf_int().iloc[0]) / 3.919928)


@pytest.mark.parametrize(("power", "wider"), [(2, True), (1, False)])
def test_the_error_follows_the_replicates_depth_of_bending(power, wider):
    """Bowed scans vary along the beam's shape, and tilted ones only across it."""
    data = simulate(shifts=[])
    scan, u = data.groupby(["level", "replicate"]).ngroup(), data["x"] / 625 - 1
    data["deflection"] += np.random.default_rng(0).normal(0, 2, 150)[scan] * u**power
    result = build(data).fit()
    # Each scan's own least-squares depth, regressed on the force, needs no model of the noise.
    g = BEAM(data["x"]) - BEAM(data["x"]).mean()
    depths = (data["deflection"] * g).groupby(scan).sum() / (g * g).sum() * 150
    direct = stats.linregress(data["force"].groupby(scan).first(), depths)
    ours, by_model = result.bse.iloc[0], build(data).fit([]).bse.iloc[0]
    if wider:
        assert ours == approx(direct.stderr, rel=0.25) and by_model < ours / 2
    else:  # tilts also make the level means rough, which keeps the error on the safe side
        assert direct.stderr < ours < by_model
    assert "depth of bending" in str(result.summary())
    assert ("does not allow" in str(build(data).fit([]).summary())) == wider


def test_the_least_squares_methods_are_pointed_to():
    with pytest.raises(hd.InputError, match=r"fit_spar\(\)"):
        build(small()).fit("SPAR")


def test_averaged_curves_are_the_weighted_curves_of_the_sets():
    data = small(2, n_levels=5, shift_scale=1.5)
    weights, sets, slopes, _, _ = dense_average(data, True)
    y, expected = data["deflection"].to_numpy(), 0
    for weight, flags, slope in zip(weights, sets, slopes, strict=True):
        X = design_matrix(data, (np.flatnonzero(flags) + 1).tolist())
        rest = np.linalg.lstsq(X[:, 1:], y - slope * X[:, 0])[0]
        expected += weight * X[:, 1:] @ rest
    assert weights.max() < 0.9
    result = build(data).fit()
    assert_allclose(result.fittedvalues - result.predict(theory=True), expected, atol=1e-8)


def independent_likelihood(data):
    model = build(data)
    return Likelihood(model._curves, Covariance("independent", model._scans.position))


@pytest.mark.parametrize("baseline", [True, False])
@pytest.mark.parametrize("scale", [4.5, 0.7])
def test_sampled_sets_agree_with_all_sets(scale, baseline, monkeypatch):
    likelihood = independent_likelihood(simulate(n_levels=17, shifts=5, shift_scale=scale))
    inputs = likelihood.statistics(()).shapes, likelihood.mean_variances(()), 30, baseline
    exact = averaging.average(*inputs, np.random.default_rng(0))
    # So few survivors are thinned as hard here as the usual number are among many levels.
    monkeypatch.setattr(averaging, "_SURVIVORS", 512)
    sampled = averaging.average(*inputs, np.random.default_rng(0), most_listed=8)
    assert sampled.sampled and not exact.sampled
    exact, sampled = exact.mixture, sampled.mixture
    assert sampled.median == approx(exact.median, abs=0.05 * exact.error)
    assert sampled.error**2 == approx(exact.error**2, rel=0.05)
    assert_allclose(sampled.probabilities, exact.probabilities, atol=0.03)


def test_sampling_at_its_first_use():
    likelihood = independent_likelihood(
        simulate(n_levels=19, shifts=[4, 8, 10, 14, 15, 16], seed=2)
    )
    inputs = likelihood.statistics(()).shapes, likelihood.mean_variances(()), 30, True
    sampled, exact = (averaging.average(*inputs, np.random.default_rng(0), n) for n in (17, 18))
    assert sampled.overdispersion == approx(exact.overdispersion)
    assert_allclose(sampled.mixture.probabilities, exact.mixture.probabilities, atol=2e-3)


def test_thinning_is_unbiased(monkeypatch):
    monkeypatch.setattr(averaging, "_SURVIVORS", 5)
    merit, total = 0.7 ** np.arange(12), np.zeros(12)
    for seed in range(2000):
        kept, chance = averaging._thin(merit, np.random.default_rng(seed))
        assert len(kept) == 5
        total[kept] += 1 / chance / 2000
    assert_allclose(total, 1, atol=0.25)


def test_sixty_levels():
    data = simulate(n_levels=60, n_replicates=4, shifts=12, initial_sd=1)
    model = build(data)
    for method in ("average", "gfoba", "exhaustive"):
        result = model.fit(method)
        assert len(set(result.shifts) ^ set(data.attrs["shifts"])) <= 2
        assert result.modulus == approx(100, abs=3 * result.modulus_se)
        assert ("were sampled" in " ".join(result.summary().notes)) == (method == "average")


def test_the_seed_decides_the_sample():
    model = build(simulate(n_levels=20, shifts=4, shift_scale=0.5, n_points=12))
    first, again, other = (model.fit(seed=seed).modulus for seed in (0, 0, 1))
    assert first == again != other and other == approx(first, rel=1e-3)


def test_shifts_at_most_steps():
    fits = [build(simulate(shifts=9, seed=seed)).fit() for seed in range(7)]
    assert np.median([abs(fit.modulus - 100) / fit.modulus_se for fit in fits]) < 1.96
    assert not fits[0].separable and "most steps" in " ".join(fits[0].summary().notes)


def test_errors_in_the_forces_are_found_and_allowed_for():
    fits = []
    for seed in range(12):
        data = simulate(shifts=0, seed=seed)
        slips = np.random.default_rng(seed).normal(0, 0.04, 16)[data["level"]]
        data["deflection"] += slips * data["force"] * BEAM(data["x"]) / 100
        fits.append(build(data).fit())
    assert sum(low < 100 < high for low, high in (fit.modulus_conf_int() for fit in fits)) >= 10
    assert np.median([fit.force_error for fit in fits]) == approx(0.04, abs=0.015)
    assert np.median([len(fit.shifts) for fit in fits]) == 0


def test_tilted_levels_do_not_hide_the_shifts():
    errors = []
    for seed in range(10):
        data = simulate(shifts=[4, 9], seed=seed)
        tilts = np.random.default_rng([1, seed]).normal(0, 0.5, 16)[data["level"]]
        result = build(data.assign(deflection=data["deflection"] + tilts * data["x"] / 625)).fit()
        errors.append(abs(result.modulus - 100))
    assert np.median(errors) < 8  # a missed shift costs about 15


def literal_gfoba(model, criterion, baseline):
    def score(chosen):
        fit = model.fit(sorted(chosen - {0}), baseline=baseline is True or 0 in chosen)
        return getattr(fit, criterion)

    chosen, moves, K = set(), [], len(model.levels)
    while len(chosen) < K - 2:
        best = min(set(range(baseline is True, K)) - chosen, key=lambda h: score(chosen | {h}))
        gain = score(chosen) - score(chosen | {best})
        if gain <= 0:
            break
        chosen.add(best)
        moves.append(("add", best))
        while len(chosen) > 1:
            worst = min(chosen, key=lambda h: score(chosen - {h}))
            loss = score(chosen - {worst}) - score(chosen)
            if loss >= gain / 2:
                break
            chosen.remove(worst)
            moves.append(("drop", worst))
            gain -= 2 * max(loss, 0)
    return moves, score(chosen)


@pytest.mark.parametrize(
    ("kind", "criterion", "baseline"),
    [(KINDS[0], "bic", True), (KINDS[1], "aic", "select"), (KINDS[2], "aic", True)],
)
def test_gfoba(kind, criterion, baseline):
    model = build(small(1, shifts=3, correlation=kind, shift_scale=12), kind)
    result = model.fit("gfoba", criterion, baseline)
    moves, value = literal_gfoba(model, criterion, baseline)
    taken = result.trace.query("action in ('add', 'drop')")
    assert moves and list(zip(taken["action"], taken["shift"], strict=True)) == moves
    assert getattr(result, criterion) == approx(value) == taken[criterion].iloc[-1]
    assert "ignore the selection" in " ".join(result.summary().notes)


def test_gfoba_drops_a_shift_that_later_ones_make_idle():
    drops = 0
    for seed in range(5):
        model = build(small(seed, shifts=3, shift_scale=8, n_replicates=10))
        taken = model.fit("gfoba").trace.query("action in ('add', 'drop')")
        moves = literal_gfoba(model, "aic", True)[0]
        assert list(zip(taken["action"], taken["shift"], strict=True)) == moves
        drops += (taken["action"] == "drop").sum()
    assert drops


@pytest.mark.parametrize("baselines", [(True,), (False,), (True, False)])
def test_sets_come_in_exact_order(baselines):
    likelihood = independent_likelihood(untidy(n_levels=9, shifts=3, initial_sd=0.2))
    sums = SegmentSums(likelihood.statistics(()).shapes, 1 / likelihood.mean_variances(()))
    sets = np.array([s for s in product((False, True), repeat=9) if s[0] in baselines])
    _, precision, squares = sums.regress(sets)
    order = np.argsort(np.where(precision > 0, squares + 18 * sets.sum(axis=1), np.inf))
    expected = [tuple(np.flatnonzero(flags)) for flags in sets[order[:40]]]
    assert list(islice(ranked_sets(sums, baselines, 18), 40)) == expected


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_exhaustive_finds_the_best_set(criterion):
    model = build(small(4, n_levels=7, shifts=2, shift_scale=8))
    fits = [model.fit(list(s)) for size in range(5) for s in combinations(range(1, 7), size)]
    best = min(fits, key=lambda fit: getattr(fit, criterion))
    result = model.fit("exhaustive", criterion)
    assert result.shifts == best.shifts and result.modulus == approx(best.modulus)
    assert len(result.trace) == 10


def least_squares(X, y):
    beta = np.linalg.lstsq(X, y)[0]
    squares = ((y - X @ beta) ** 2).sum()
    return beta[0], np.sqrt(squares / (len(y) - X.shape[1]) * np.linalg.inv(X.T @ X)[0, 0]), squares


def test_spar():
    data = untidy(n_levels=8, shift_scale=15, initial_sd=4)
    means = data.groupby(["level", "x"], as_index=False).mean()
    n, chosen = len(means), set()

    def fit(cuts):
        X = design_matrix(means, sorted(cuts), baseline=False)
        return least_squares(X, means["deflection"].to_numpy())

    def bic(cuts):
        return n * np.log(fit(cuts)[2]) + np.log(n) * 9 * len(cuts)

    while bic(best := min((chosen | {h} for h in range(8)), key=bic)) < bic(chosen):
        chosen = best
    result = build(data).fit_spar()
    assert [0] * result.baseline + result.shifts == sorted(chosen) and len(chosen) > 1
    assert (result.params.iloc[0], result.bse.iloc[0]) == approx(fit(chosen)[:2])


def test_mai_wang():
    data = untidy()
    means = data.pivot_table("deflection", "force", "x")
    x = np.outer(means.index - means.index[0], BEAM(means.columns))[1:].reshape(-1, 1)
    expected = least_squares(x, (means - means.iloc[0]).to_numpy()[1:].ravel())
    result = build(data).fit_mw()
    assert (result.params.iloc[0], result.bse.iloc[0]) == approx(expected[:2])
    assert result.resid[data["level"] == 1].mean() == approx(0, abs=1e-12)
