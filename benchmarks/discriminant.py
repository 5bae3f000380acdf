"""Time tuned classifiers, from the data frame to the fitted rule.

Usage: python benchmarks/discriminant.py [WORKLOAD ...]

We know of no peer for these two models, so there are limits instead. A workload that
ends in "summary" also runs the nested cross-validation behind the error estimate.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from harness import command_line, launch, machine, measure, show

import hdstat as hd


def golub():
    return hd.datasets.load("Golub")


def padded(n, p):
    """Return 40 columns that tell the classes apart, and noise up to `p`."""
    frame = hd.datasets.simulate_classes("both", n, 40)
    noise = np.random.default_rng(1).standard_normal((n, p - 40))
    return pd.concat([frame, pd.DataFrame(noise).add_prefix("noise")], axis=1)


# The model, the data, the options of the fit, and the limit.
WORKLOADS = {
    "lda_golub": ("SparseLDA", golub, {}, "5 s"),
    "lda_golub_ebic": ("SparseLDA", golub, {"tune": "ebic"}, ""),
    "lda_golub_summary": ("SparseLDA", golub, {}, ""),
    "lda_100x50": ("SparseLDA", lambda: hd.datasets.simulate_classes("ar1", 100, 50), {}, ""),
    "quadro_100x40": ("Quadro", lambda: padded(100, 40), {}, "1 s"),
    "quadro_100x40_robust": ("Quadro", lambda: padded(100, 40), {"moments": "robust"}, "1 s"),
    "quadro_400x12679": ("Quadro", lambda: padded(400, 12_679), {}, "60 s, 2 GB"),
    "quadro_400x12679_robust": (
        "Quadro",
        lambda: padded(400, 12_679),
        {"moments": "robust"},
        "60 s, 2 GB",
    ),
}


def run(name):
    kind, make, options, _ = WORKLOADS[name]
    data = make()

    def fit():
        result = getattr(hd, kind).from_formula("label ~ .", data).fit(**options)
        if name.endswith("summary"):
            result.summary()
        return {"columns": f"{len(result.screened)} of {data.shape[1] - 1:,}"}

    measure(fit)


def main():
    parser = command_line(__doc__, list(WORKLOADS))
    parser.add_argument("--run", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        return run(options.workloads[0])
    print(machine(), "\n")
    show("Workload", "Columns kept", "hdstat, s", "Peak MB", "Limit", header=True)
    for name in options.workloads:
        ours = launch([sys.executable, __file__, name, "--run"], limit=200)
        if "failed" in ours:
            sys.exit(f"{name}: {ours['failed']}")
        cost = f"{ours['seconds']:.3g}", f"{ours['megabytes']:.0f}"
        show(name, ours["columns"], *cost, WORKLOADS[name][3])


if __name__ == "__main__":
    main()
