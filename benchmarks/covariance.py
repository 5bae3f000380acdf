"""Time the graphical lasso and Kendall's tau beside the peers.

Usage: python benchmarks/covariance.py [WORKLOAD ...] [--peers NAME ...] [--peers-python PATH]
                                       [--peers-r RSCRIPT ...] [--no-peers]

Every contender starts from the data. hdstat proves a duality gap of 1e-6 p, and glassoFast runs
at the loosest threshold that reaches it; huge and scikit-learn run at their defaults. "Gap" is the
largest duality gap over p, or for Kendall's tau the difference in the sum of squares. An R peer
(glassoFast, huge, pcaPP) runs in the first Rscript that has it and jsonlite. Absent peers are
reported as such.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from harness import HERE, command_line, launch, machine, measure, show

GAP = 1e-6


def standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def banded(p, n=100):
    import hdstat as hd

    return standardised(hd.datasets.simulate_classes("ar2", n, p, zeros=1).iloc[:, 1:].to_numpy())


def genes(p):
    """Return the within-class residuals of the Golub genes with the largest t statistics."""
    import hdstat as hd

    golub = hd.datasets.load("Golub")
    kept = golub[hd.discriminant.GLDA.from_formula("label ~ .", golub, screen=p).fit().screened]
    means = kept.groupby(golub["label"], observed=True).transform("mean")
    return standardised((kept - means).to_numpy())


def heavy_tailed(n, p):
    return np.random.default_rng(0).standard_t(5, (n, p))


# The data and the penalties; Kendall's tau has none.
WORKLOADS = {
    "ar2_200_0.1": (lambda: banded(200), [0.1]),
    "ar2_500_0.1": (lambda: banded(500), [0.1]),
    "ar2_1000_0.1": (lambda: banded(1000), [0.1]),
    "ar2_500_0.3": (lambda: banded(500), [0.3]),
    "ar2_1000_0.3": (lambda: banded(1000), [0.3]),
    "genes_200_0.2": (lambda: genes(200), [0.2]),
    "genes_500_0.2": (lambda: genes(500), [0.2]),
    "genes_1000_0.2": (lambda: genes(1000), [0.2]),
    "genes_1000_0.5": (lambda: genes(1000), [0.5]),
    "ar2_500_path": (lambda: banded(500), np.geomspace(0.4, 0.1, 10)),
    "genes_500_path": (lambda: genes(500), np.geomspace(0.8, 0.2, 10)),
    "kendall_200x1000": (lambda: heavy_tailed(200, 1000), []),
    "kendall_1000x200": (lambda: heavy_tailed(1000, 200), []),
    "kendall_4000x30": (lambda: heavy_tailed(4000, 30), []),
    "kendall_tied_200x500": (lambda: heavy_tailed(200, 500).round(1), []),
}


def contender(name, X, alphas):
    """Return the call that one Python package is timed on."""
    if name == "scikit-learn":
        return scikit_learn(X, alphas)
    import hdstat as hd

    if not len(alphas):
        return lambda: {"squares": float(np.square(hd.covariance.kendall_tau(X)).sum())}

    def fit():
        path = hd.GraphicalLasso(X).fit_path(alphas, tol=GAP)
        return {"gap": max(one.duality_gap for one in path) / len(path[-1].precision)}

    return fit


def scikit_learn(X, alphas):
    from sklearn.covariance import graphical_lasso

    warnings.simplefilter("ignore")
    S = np.cov(X.T, bias=True)

    def fit(alpha):  # its diagonal is free, so the penalty is added to S
        return graphical_lasso(np.cov(X.T, bias=True) + alpha * np.eye(len(S)), alpha)

    def gap(alpha, W, C):
        U = S + np.clip(W - S, -alpha, alpha)
        logdets = np.linalg.slogdet(C)[1] + np.linalg.slogdet(U)[1]
        return (np.vdot(C, S) + alpha * np.abs(C).sum() - logdets) / len(S) - 1

    reached = max(gap(alpha, *fit(alpha)) for alpha in alphas)
    return lambda: {"gap": reached, "fits": len([fit(alpha) for alpha in alphas])}


def compare(name, file, options):
    make, alphas = WORKLOADS[name]
    np.savetxt(file, make(), delimiter=",")
    ours = launch([sys.executable, __file__, name, "--run", "hdstat", file])
    if "failed" in ours:
        sys.exit(f"{name}: {ours['failed']}")
    own = name, f"{ours['seconds']:.3g}", f"{ours['gap']:.0e}" if "gap" in ours else ""
    peers = options.peers if len(alphas) else ["pcaPP"]
    if options.no_peers:
        return show(*own, "", "", "", "")
    for peer in peers:
        if peer == "scikit-learn":
            theirs = launch([options.peers_python, __file__, name, "--run", peer, file])
        else:
            for rscript in options.peers_r:
                theirs = launch([rscript, HERE / "covariance_peers.R", peer, file, GAP, *alphas])
                if not theirs.get("missing"):
                    break
        if "failed" in theirs:
            show(*own, peer, theirs["failed"], "", "")
            continue
        gap = theirs["gap"] if len(alphas) else abs(theirs["squares"] - ours["squares"])
        times = (
            f"{theirs['seconds']:.3g}",
            f"{gap:.0e}",
            f"{theirs['seconds'] / ours['seconds']:.1f}",
        )
        show(*own, f"{peer} {theirs['version']}", *times)


def main():
    parser = command_line(__doc__, list(WORKLOADS))
    choices = ["glassoFast", "huge", "scikit-learn"]
    parser.add_argument("--peers", nargs="+", choices=choices, default=choices[:1])
    parser.add_argument("--peers-r", nargs="+", default=["Rscript"])
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        package, X = options.run[0], np.loadtxt(options.run[1], delimiter=",")
        return measure(contender(package, X, WORKLOADS[options.workloads[0]][1]), package)
    print(machine(), "\n")
    show("Workload", "hdstat, s", "Gap", "Peer", "Peer, s", "Peer's gap", "Ratio", header=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.workloads:
            compare(name, Path(folder) / "data.csv", options)


if __name__ == "__main__":
    main()
