import numpy as np
import pytest

import hdstat as hd
from hdstat.profiles.fitting.heights import _LEVEL_VARIANCES, _SHIFT_VARIANCES, with_heights
from hdstat.profiles.fitting.mixture import Mixture


@pytest.mark.parametrize("baseline", [True, False])
def test_heights_update_the_mixture_as_dense_algebra_does(baseline):
    rng = np.random.default_rng(0)
    x, noise, level = np.arange(1.0, 10), rng.uniform(0.01, 0.02, 9), 0.1
    y = 2 * x + 0.2 * rng.standard_normal(9) + (x > 4)
    sets = np.array([np.isin(range(9), [0] * baseline + cuts) for cuts in ([], [4], [3, 6])])
    before = Mixture(sets, np.array([0.5, 0.3, 0.2]), np.array([2.1, 1.9, 2]), np.full(3, 0.2))
    found = with_heights(before, x, y, noise, level)

    differences = (np.eye(9) - np.eye(9, k=-1))[int(baseline) :]
    dx, dy, wanted = differences @ x, differences @ y, []
    for flags, weight, slope in zip(sets, before.weights, before.slopes, strict=True):
        fits = []
        for variance in _LEVEL_VARIANCES * (level + noise.mean()):
            for size in _SHIFT_VARIANCES * (variance + noise.mean()):
                V = differences @ np.diag(noise + variance) @ differences.T
                W = np.linalg.inv(V + size * np.diag(flags[int(baseline) :]))
                b, v = dx @ W @ dy / (dx @ W @ dx), 1 / (dx @ W @ dx)
                density = np.exp(-(dy - b * dx) @ W @ (dy - b * dx) / 2)
                fits.append((density * np.sqrt(np.linalg.det(W) * v), b, v))
        mass, b, v = np.transpose(fits)
        mean = np.average(b, weights=mass)
        spread = np.average(v + (b - mean) ** 2, weights=mass)
        agreement = np.exp(-((mean - slope) ** 2) / (spread + 0.04) / 2) / np.sqrt(spread + 0.04)
        pooled = np.average([mean, slope], weights=[1 / spread, 25])
        wanted.append((weight * mass.sum() * agreement, pooled, (1 / spread + 25) ** -0.5))
    weights, slopes, errors = np.transpose(wanted)
    assert found.weights == pytest.approx(weights / weights.sum())
    assert found.slopes == pytest.approx(slopes)
    assert found.errors == pytest.approx(errors)


def test_a_shift_of_a_nearly_flat_shape_is_not_taken_for_slope():
    def shape(x):
        return 1 + 0.01 * np.cos(5 * x)

    rng, x = np.random.default_rng(0), np.linspace(0, 1, 12)
    level, scan, point = np.indices((10, 5, 12)).reshape(3, -1)
    roles = {"position": x[point], "level": level, "replicate": scan, "shape": shape}
    found, covered = [], []
    for _ in range(20):
        y = (level + 1 + 2 * (level > 4)) * shape(x[point]) + rng.normal(0, 0.1, 10)[level]
        y += rng.normal(0, 0.3, len(y))
        result = hd.ProfileModel(y, level + 1.0, **roles, correlation="independent").fit()
        lower, upper = result.conf_int().iloc[0]
        found.append(5 in result.shifts)
        covered.append(lower < 1 < upper)
    assert np.mean(found) >= 0.9 and np.mean(covered) >= 0.85


def test_a_nearly_flat_shape_keeps_its_slope():
    def shape(x):
        return 1 + 0.05 * np.cos(5 * x)

    rng, x = np.random.default_rng(0), np.linspace(0, 1, 12)
    level, scan, point = np.indices((10, 5, 12)).reshape(3, -1)
    roles = {"position": x[point], "level": level, "replicate": scan, "shape": shape}
    slopes, covered = [], []
    for _ in range(30):
        y = (level + 1) * shape(x[point]) + rng.normal(0, 0.3, 10)[level]
        y += rng.normal(0, 0.3, len(y))
        result = hd.ProfileModel(y, level + 1.0, **roles, correlation="independent").fit()
        lower, upper = result.conf_int().iloc[0]
        slopes.append(result.params.iloc[0])
        covered.append(lower < 1 < upper)
    # The heights allow an error of 0.3 / sqrt(82.5), and the shapes alone four times that.
    assert np.sqrt(np.mean((np.array(slopes) - 1) ** 2)) < 2 * 0.3 / np.sqrt(82.5)
    assert np.mean(covered) >= 0.9
    assert "heights" in str(result.summary())
