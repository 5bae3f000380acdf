"""Simulate FGMM's recovery of the support, and the size and power of the exogeneity tests.

Usage: python validation/regression.py [PART ...] [--runs N] [--n-jobs N] [--seed FIRST]

The parts are recovery, invariance, tests, rivals and blind. The last two have no limits:
they describe the other methods, and designs on which FGMM is known to fail. The exit status is 1
if a limit is missed.
"""

import argparse
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd

import hdstat as hd
from hdstat.core.resampling import run_tasks

STRONG, WEAK = (5, -4, 7, -1, 1.5), (1, -0.8, 1.4, -0.5, 0.6)
EXOGENOUS = {"n_endogenous": 0}
# The design, its replicates, and limits as pandas expressions.
RECOVERY = [
    ({}, 300, "exact >= 0.95 and FP < 0.3 and l2 <= 0.23 and coverage >= 0.95"),
    ({"p": 50, "n_endogenous": 45}, 100, "exact >= 0.93"),
    ({"p": 1000, "n_endogenous": 900}, 100, "exact >= 0.93"),
    ({"strength": 0.5}, 100, "exact >= 0.93"),
    ({"form": "mixed"}, 100, "exact >= 0.93"),
    ({"errors": "heteroscedastic"}, 100, "exact >= 0.93"),
    ({"errors": "t"}, 100, "exact >= 0.93"),
    ({"binary": (2, 5, 11, 12)}, 100, "exact >= 0.93"),
    ({"n": 100}, 100, "exact >= 0.90"),
    ({"n_endogenous": 3}, 100, "exact >= 0.83"),
    ({"beta": WEAK}, 100, "exact >= 0.70"),
    ({"errors": "skewed"}, 100, "exact >= 0.66"),
    (EXOGENOUS, 200, "exact >= 0.95 and l2 <= 0.25"),
    (EXOGENOUS | {"columns": "factor"}, 200, "exact >= 0.95 and l2 <= 0.25"),
    (EXOGENOUS | {"columns": "lognormal"}, 200, "exact >= 0.95 and l2 <= 0.25"),
    (EXOGENOUS | {"errors": "heteroscedastic"}, 200, "exact >= 0.95 and l2 <= 0.25"),
    (EXOGENOUS | {"beta": WEAK}, 200, "exact >= 0.75 and l2 <= 0.31"),
    (EXOGENOUS | {"beta": (0,)}, 200, "exact >= 0.97"),
    ({"p": 100, "n_endogenous": 50, "form": "instrumented"}, 200, "exact >= 0.96"),
    ({"n": 90, "p": 47_292, "n_endogenous": 2000}, 20, "TP >= 4.5 and median_FP <= 2"),
]
BLIND = [{"form": "additive"}, {"strength": 0.2}, {"n_endogenous": 1}, {"form": "outcome"}]
SIZE = "ks <= 0.1 and cvm <= 0.1 and moment <= 0.1 and max <= 0.1"
TESTS = [
    (EXOGENOUS | {"columns": "independent"}, 300, SIZE),
    (EXOGENOUS, 300, SIZE),
    (EXOGENOUS | {"columns": "factor"}, 300, SIZE),
    (EXOGENOUS | {"errors": "heteroscedastic"}, 300, SIZE),
    (EXOGENOUS | {"beta": WEAK}, 300, SIZE),
    (EXOGENOUS | {"columns": "lognormal", "errors": "skewed"}, 300, SIZE),
    ({}, 300, "moment >= 0.95 and max >= 0.95"),
    ({"n_endogenous": 10}, 100, "moment >= 0.95"),
    ({"form": "additive"}, 100, "moment >= 0.85"),
    ({"strength": 0.2}, 100, "moment >= 0.85"),
    ({"form": "additive", "n_endogenous": 50}, 100, ""),
    ({"n_endogenous": 1}, 100, ""),
]
RIVALS = {
    "lasso, CV": ("lasso", {}),
    "SCAD, CV": ("scad", {}),
    "SCAD, alpha = 0.1": ("scad", {"alpha": 0.1}),
    "smoothed FGMM, alpha = 0.1": (None, {"method": "smoothed"}),
    "smoothed FGMM, alpha = 0.2": (None, {"method": "smoothed", "alpha": 0.2}),
    "FGMM, h = square": (None, {"instrument_function": "square"}),
    "FGMM, two-step GMM": (None, {"estimator": "gmm"}),
}


def fgmm(frame):
    instruments = [name for name in frame.columns.tolist() if name[0] == "w"] or None
    return hd.FGMM.from_formula("y ~ .", frame, instruments)


def accuracy(result, design):
    """Score a fit against the truth. A true column that was missed counts as not covered."""
    truth = pd.Series(
        {f"x{j + 1}": b for j, b in enumerate(design.get("beta", STRONG)) if b}, dtype=float
    )
    found = len(truth.index.intersection(result.selected))
    false = len(result.selected) - found
    error = result.params.drop("Intercept").sub(truth, fill_value=0)
    scores = {"TP": found, "FP": false, "exact": found == len(truth) and not false}
    scores |= {"l2": np.linalg.norm(error), "coverage": np.nan}
    if hasattr(result, "conf_int"):
        limits = result.conf_int().loc[truth.index]
        scores["coverage"] = truth.between(limits[0], limits[1]).mean()
    return scores


def recover(design, seed):
    return accuracy(fgmm(hd.datasets.simulate_endogenous(**design, seed=seed)).fit(), design)


def reject(design, seed):
    result = fgmm(hd.datasets.simulate_endogenous(**design, seed=seed)).fit(fallback=False)
    pvalues = result.test_exogeneity(n_boot=199, seed=seed).pvalues
    return dict(pvalues <= 0.05) | {"J": result.overidentification.pvalue <= 0.05}


def blind(design, seed):
    return recover(design, seed) | {"moment test": reject(design, seed)["moment"]}


def rival(name, seed):
    (penalty, options), frame = RIVALS[name], hd.datasets.simulate_endogenous(seed=seed)
    model = hd.PenalizedGLM.from_formula("y ~ .", frame, penalty) if penalty else fgmm(frame)
    with warnings.catch_warnings(action="ignore", category=hd.ConvergenceWarning):
        result = model.fit(**options)
    return accuracy(result, {}) | {"converged": result.converged}


def invariant(design, seed):
    """Shift, rescale, turn and shuffle every column, the response too."""
    frame, rng = hd.datasets.simulate_endogenous(**design, seed=seed), np.random.default_rng(seed)
    width = frame.shape[1]
    units = rng.choice([-1, 1], width) * 10 ** rng.uniform(-3, 3, width)
    changed = ((frame + rng.normal(0, 10, width)) * units).iloc[:, rng.permutation(width)]
    return {"same": set(fgmm(frame).fit().selected) == set(fgmm(changed).fit().selected)}


PARTS = {
    "recovery": (recover, RECOVERY),
    "invariance": (invariant, [({}, 20, "same == 1")]),
    "tests": (reject, TESTS),
    "rivals": (rival, [(name, 50, "") for name in RIVALS]),
    "blind": (blind, [(design, 100, "") for design in BLIND]),
}


def label(design):
    if isinstance(design, str):
        return design
    text = ", ".join(f"{k}={'weak' if v == WEAK else v}" for k, v in design.items())
    return text or "the talk's"


def run(part, options):
    """Print one table; return whether all of its limits were met."""
    function, rows = PARTS[part]
    print(f"\n### {part}\n")
    passed = True
    for i, (design, count, limits) in enumerate(rows):
        count = options.runs or count
        seeds = range(options.seed, options.seed + count)
        runs = pd.DataFrame(run_tasks(partial(function, design), seeds, n_jobs=options.n_jobs))
        means = runs.astype(float).mean().to_dict()
        if "FP" in runs:
            means["median_FP"] = runs["FP"].median()
        met = not limits or bool(pd.DataFrame([means]).eval(limits).iloc[0])
        passed &= met
        if i == 0:
            print(f"| Design | Runs | {' | '.join(means)} | Limits |\n{'|---' * (len(means) + 3)}|")
        cells = " | ".join("" if np.isnan(value) else f"{value:.3g}" for value in means.values())
        verdict = limits and ("met" if met else f"MISSED: {limits}")
        print(f"| {label(design)} | {count} | {cells} | {verdict} |", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--runs", type=int)
    parser.add_argument("--n-jobs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=50_000)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {unknown.pop()!r}")
    passed = [run(part, options) for part in options.parts]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
