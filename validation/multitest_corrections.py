"""Switch off each correction of hd.PFA's default in turn, on a design that needs it.

Usage: python validation/multitest_corrections.py [--runs N]

Entries are FDR / power at a nominal 0.10. Designs are those of multitest.py and multitest_real.py.
"""

from unittest import mock

import numpy as np
from multitest import SCENARIOS
from multitest_common import Report, parser, spike_ins

from hdstat.multitest import corrections, counts
from hdstat.multitest.factors import decomposition, imbalance, moderation, shift


def replaced(module, name, value):
    return mock.patch.object(module, name, value)


# The design, and the replacement or the options of `fit` that switch the correction off.
SWITCHES = {
    "Choice of test": ("Axis 40%, 1 SD", {"confounded": True}),
    "Few discoveries": ("Batch 85:15", replaced(corrections, "_FEW", np.inf)),
    "Restarts": ("Axis 20%, 1 SD", replaced(shift, "_RESTARTS", ())),
    "Heavy-tailed prior": (
        "few_features",
        replaced(shift, "prior_precision", lambda w, d: np.full(len(w), d)),
    ),
    "Moderation": ("Counts 20%, 3 v 3", {"moderate": False}),
    "Variance trend": ("Counts 20%, 3 v 3", replaced(moderation, "_TREND_FROM", np.inf)),
    "Cap on the prior": ("Counts, no effect, 3 v 3", replaced(moderation, "_LEAST_EXCESS", 1e-4)),
    "Variance ceiling": ("mixed_units", replaced(moderation, "_TRUSTED_DF", np.inf)),
    "Overfit": ("ar", replaced(corrections, "overfit_inflation", lambda *_: 1.0)),
    "Noisy loadings": ("small_n", replaced(corrections, "loading_inflation", lambda w: np.eye(1))),
    "Weak factors": ("confounded_weak", replaced(corrections, "unshrunk", lambda w, _: w)),
    "Leverage": ("few_features", replaced(corrections, "leverage_inflation", np.ones_like)),
    "Group weights": ("unequal_variance", {"equal_variance": True}),
    "Imbalance guard": ("floored", replaced(imbalance, "heavy_tailed", lambda _: False)),
    "Test of tails": ("slightly_unequal", replaced(imbalance, "heavy_tailed", lambda _: True)),
    "Skewness": ("skew_one_sample", replaced(decomposition, "_typical_sum", lambda _: 0.0)),
    "Second look at sizes": ("Counts 20%, 10 v 10", replaced(counts, "_PURIFICATIONS", 0)),
}


def run(design, seed, **options):
    if design in SCENARIOS:
        model, contrast, true = SCENARIOS[design].make(seed, None)
        options = {"contrast": contrast, "confounded": SCENARIOS[design].confounded} | options
    else:
        trial = spike_ins.draw(design, seed)
        model, true = spike_ins.model(trial), trial["true"]
    return spike_ins.score(model.fit(**options).qvalues, np.asarray(true))


def main():
    arguments = parser(__doc__)
    arguments.add_argument("corrections", nargs="*", default=list(SWITCHES))
    arguments.add_argument("--runs", type=int, default=100)
    options, report = arguments.parse_args(), Report()
    seeds = range(options.seed, options.seed + options.runs)
    report.table("Correction", "Design", "With it", "Without it")
    for name in options.corrections:
        design, switch = SWITCHES[name]
        kept = [run(design, seed) for seed in seeds]
        if isinstance(switch, dict):
            dropped = [run(design, seed, **switch) for seed in seeds]
        else:
            with switch:
                dropped = [run(design, seed) for seed in seeds]
        means = np.mean([kept, dropped], axis=1)
        report.row(name, design, *(f"{a:.3f} / {b:.2f}" for a, b in means))


if __name__ == "__main__":
    main()
