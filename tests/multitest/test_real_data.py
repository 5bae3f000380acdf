"""A quick part of validation/multitest_real.py. Limits come from the level and the baseline."""

import numpy as np
import pytest
from scipy import stats

from tests.multitest.spike_ins import LEVEL, baseline, draw, fdp_error, model, score

RUNS = 12


@pytest.mark.parametrize(
    "name",
    [
        "Scattered 1%, 1 SD",
        "Axis 20%, 1 SD",
        "Axis 40%, 1 SD",
        "Signature 30%",
        "Counts 20%, 3 v 3",
    ],
)
def test_spike_ins_keep_the_level_and_the_moderated_tests_power(name):
    rows = []
    for trial in (draw(name, seed) for seed in range(RUNS)):
        result, true = model(trial).fit(), trial["true"]
        fdp, power = score(result.qvalues, true)
        rows.append([fdp, power - score(baseline(trial), true)[1], fdp_error(result, true)])
    (fdr, gain, bias), errors = np.mean(rows, axis=0), 3 * stats.sem(rows)
    assert fdr < LEVEL + errors[0] and gain > -0.06 and abs(bias) < LEVEL / 2 + errors[2]


@pytest.mark.parametrize("name", ["No effect, 20 v 20", "No effect, 5 v 5", "No effect, 12 v 3"])
def test_null_splits_seldom_give_a_discovery(name):
    alarms = sum(model(draw(name, seed)).fit().qvalues.min() <= LEVEL for seed in range(2 * RUNS))
    assert alarms <= stats.binom.ppf(0.99, 2 * RUNS, LEVEL)


@pytest.mark.parametrize(
    ("name", "confounded"), [("Batch 85:15", True), ("Replicates of 10 v 10", False)]
)
def test_batches_and_replicates_keep_the_level(name, confounded):
    trials = [draw(name, seed) for seed in range(RUNS)]
    rows = [score(model(t).fit(confounded=confounded).qvalues, t["true"]) for t in trials]
    fdr, power = np.mean(rows, axis=0)
    assert fdr < LEVEL + 3 * stats.sem(rows)[0] and power > 2 * LEVEL
