"""Time hd.PFA and hd.POET beside the peers, from the data to the q-values.

Usage: python benchmarks/multitest.py [WORKLOAD ...] [--rscript PATH] [--no-peers]

R peers: limma, sva and jsonlite. sva finds hidden factors, and limma then tests given them. limma
alone and scipy's t test ignore the factors: they show the cost of the simpler, weaker analysis.
Discoveries are at an FDR of 0.10, in one simulated data set. Absent peers are reported as such.
"""

import argparse
import sys
import tempfile
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import HERE, launch, machine, measure, show


class Workload(NamedTuple):
    """Two groups and three factors, analysed as `job` says."""

    n: int
    p: int
    job: str = "default"
    peers: tuple = ()
    missing: float = 0.0


EVERY_PEER = ("sva", "limma", "scipy")
WORKLOADS = {
    "small": Workload(100, 1000, peers=EVERY_PEER),
    "small_poet": Workload(100, 1000, "plug-in POET"),
    "few_samples": Workload(15, 3226, peers=EVERY_PEER),
    "transcriptome": Workload(100, 20_000, peers=EVERY_PEER),
    "missing": Workload(100, 20_000, peers=("limma",), missing=0.03),
    "genome": Workload(100, 500_000, peers=("limma", "scipy")),
    "marginal": Workload(1000, 20_000, "marginal"),
    "covariance": Workload(100, 1000, "POET"),
    "covariance_wide": Workload(100, 6000, "POET"),
}


def write(work, file):
    import hdstat as hd

    samples, expression, effects = hd.datasets.simulate_expression(work.n, work.p, seed=7)
    values = expression.to_numpy()
    if work.missing:
        values = np.where(
            np.random.default_rng(7).random(values.shape) < work.missing, np.nan, values
        )
    with open(file, "wb") as output:
        for part in (values.shape, samples["group"] == "treated", effects, values):
            np.ascontiguousarray(part, dtype=float).tofile(output)


def read(file):
    with open(file, "rb") as source:
        n, p = np.fromfile(source, count=2).astype(int)
        group, effects, values = (np.fromfile(source, count=count) for count in (n, p, n * p))
    return group, effects != 0, values.reshape(n, p)


def contender(name, job, group, values):
    """Return the call that gives one package's q-values, or nothing for a covariance."""
    if name == "scipy":
        from scipy import stats

        return lambda: stats.false_discovery_control(
            stats.ttest_ind(values[group == 1], values[group == 0]).pvalue
        )
    import hdstat as hd

    data = pd.DataFrame({"group": np.where(group, "treated", "control")})
    frame = pd.DataFrame(values, columns=[f"g{j}" for j in range(values.shape[1])], copy=False)
    if job == "POET":
        return lambda: hd.POET(frame).fit() and None
    if job == "marginal":
        return lambda: hd.PFA.from_marginal(group, frame).fit().qvalues
    method = "poet" if job == "plug-in POET" else None
    return lambda: hd.PFA.from_formula("~ group", data, frame).fit(method=method).qvalues


def run(name, work, file):
    group, true, values = read(file)
    call = contender(name, work.job, group, values)
    call()
    tracemalloc.start()
    call()
    memory = 1 + tracemalloc.get_traced_memory()[1] / values.nbytes
    tracemalloc.stop()

    def answers():
        q = call()
        marked = np.zeros_like(true) if q is None else np.asarray(q) <= 0.1
        return {
            "true": int(marked[true].sum()),
            "false": int(marked[~true].sum()),
            "memory": memory,
        }

    measure(answers, name)


def found(record):
    return f"{record['true']:,} / {record['false']:,}"


def compare(name, file, options):
    work = WORKLOADS[name]
    write(work, file)
    ours = launch([sys.executable, __file__, name, "--run", "hdstat", file])
    if "failed" in ours:
        sys.exit(f"{name}: {ours['failed']}")
    own = [name, f"{work.n:,} x {work.p:,}", f"{ours['seconds']:.3g}", f"{ours['memory']:.1f}"]
    own.append("" if work.job == "POET" else found(ours))
    peers = () if options.no_peers else work.peers
    if not peers:
        show(*own, *[""] * 4)
    for peer in peers:
        python = [options.peers_python, __file__, name, "--run", peer, file]
        theirs = launch(
            python if peer == "scipy" else [options.rscript, HERE / "multitest_peers.R", peer, file]
        )
        if "failed" in theirs:
            show(*own, peer, theirs["failed"], "", "")
        else:
            times = f"{theirs['seconds']:.3g}", f"{theirs['seconds'] / ours['seconds']:.1f}"
            show(*own, f"{peer} {theirs['version']}", *times, found(theirs))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--peers-python", default=sys.executable)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        return run(options.run[0], WORKLOADS[options.workloads[0]], options.run[1])
    print(machine(), "\n")
    ours = "Workload", "n x p", "hdstat, s", "Memory over data's", "True / false"
    show(*ours, "Peer", "Peer, s", "Ratio", "Peer's true / false", header=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.workloads:
            compare(name, Path(folder) / "data.bin", options)


if __name__ == "__main__":
    main()
