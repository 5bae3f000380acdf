import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import hdstat as hd
from hdstat.profiles.fitting.heights import with_heights
from hdstat.profiles.fitting.mixture import Mixture


@pytest.mark.parametrize("cuts", [(), (0,), (4,), (0, 3, 6)])
def test_heights_give_the_regression_within_segments(cuts):
    rng = np.random.default_rng(0)
    x, weights = np.arange(1.0, 10), rng.uniform(50, 100, 9)
    y = 2 * x + rng.standard_normal(9)
    steps = [np.arange(9) >= cut for cut in cuts]
    wanted = sm.WLS(y, np.column_stack([x, *steps]), weights).fit()
    found = with_heights(Mixture.single(cuts, 9, 0.0, 1e20), x, y, weights)
    assert found.slopes[0] == pytest.approx(wanted.params[0])
    assert found.errors[0] * stats.norm.isf(0.025) == pytest.approx(
        np.ptp(wanted.conf_int()[0]) / 2
    )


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
