"""Time hd.PFA and hd.POET beside the peers, from the data to the q-values.

Usage: python benchmarks/multitest.py [WORKLOAD ...] [--peers-python PATH] [--rscript PATH]
                                      [--no-peers]

Python peers: pip install poet-estimator scipy pandas
R peers: limma, sva and jsonlite. Absent peers are reported as such.

sva finds hidden factors, and limma then tests given them. limma alone and scipy's t test ignore
the factors: they show the cost of the simpler, weaker analysis. An answer is the number of true /
false discoveries at an FDR of 0.10, or the norm of a covariance. Memory includes the data itself.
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


IN_R = ("sva", "limma")
EVERY_PEER = (*IN_R, "scipy")
WORKLOADS = {
    "small": Workload(100, 1000, peers=EVERY_PEER),
    "small_poet": Workload(100, 1000, "plug-in POET"),
    "few_samples": Workload(15, 3226, peers=EVERY_PEER),
    "transcriptome": Workload(100, 20_000, peers=EVERY_PEER),
    "missing": Workload(100, 20_000, peers=("limma",), missing=0.03),
    "genome": Workload(100, 500_000, peers=("limma", "scipy")),
    "marginal": Workload(1000, 20_000, "marginal"),
    "covariance": Workload(100, 1000, "POET, k = 3, C = 0.5", ("poet-estimator",)),
    "covariance_default": Workload(100, 1000, "POET"),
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
    """Return the call that gives one package's q-values, or its covariance matrix."""
    if name == "scipy":
        from scipy import stats

        return lambda: stats.false_discovery_control(
            stats.ttest_ind(values[group == 1], values[group == 0]).pvalue
        )
    if name == "poet-estimator":
        from poet.poet import POET

        return lambda: POET(values.T.copy(), 3, 0.5, "soft", "vad").SigmaY
    import hdstat as hd

    data = pd.DataFrame({"group": np.where(group, "treated", "control")})
    frame = pd.DataFrame(values, columns=[f"g{j}" for j in range(values.shape[1])], copy=False)
    if job == "POET":
        return lambda: hd.POET(frame).fit().covariance
    if job.startswith("POET"):
        return lambda: hd.POET(frame).fit(3, 0.5).covariance
    if job == "marginal":
        return lambda: hd.PFA.from_marginal(group, frame).fit().qvalues
    method = "poet" if job == "plug-in POET" else None
    return lambda: hd.PFA.from_formula("~ group", data, frame).fit(method=method).qvalues


def run(name, work, file):
    group, true, values = read(file)
    call = contender(name, work.job, group, values)
    memory = np.nan
    if name == "hdstat":
        call()
        tracemalloc.start()
        call()
        memory = 1 + tracemalloc.get_traced_memory()[1] / values.nbytes
        tracemalloc.stop()

    def answers():
        found = np.asarray(call())
        if found.ndim == 2:
            return {"answer": f"norm {np.linalg.norm(found):.6f}", "memory": memory}
        marked = found <= 0.1
        return {"answer": f"{marked[true].sum()} / {marked[~true].sum()}", "memory": memory}

    measure(answers, name)


def compare(name, file, options):
    work = WORKLOADS[name]
    write(work, file)
    ours = launch([sys.executable, __file__, name, "--run", "hdstat", file])
    if "failed" in ours:
        sys.exit(f"{name}: {ours['failed']}")
    own = [name, f"{work.n:,} x {work.p:,}", f"{ours['seconds']:.3g}", f"{ours['memory']:.1f}"]
    own.append(ours["answer"])
    peers = () if options.no_peers else work.peers
    if not peers:
        show(*own, *[""] * 4)
    for peer in peers:
        python = [options.peers_python, __file__, name, "--run", peer, file]
        theirs = launch(
            [options.rscript, HERE / "multitest_peers.R", peer, file] if peer in IN_R else python
        )
        if "failed" in theirs:
            show(*own, peer, theirs["failed"], "", "")
        else:
            times = f"{theirs['seconds']:.3g}", f"{theirs['seconds'] / ours['seconds']:.1f}"
            show(*own, f"{peer} {theirs['version']}", *times, theirs["answer"])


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
    ours = "Workload", "n x p", "hdstat, s", "Peak memory / data", "Answer"
    show(*ours, "Peer", "Peer, s", "Ratio", "Peer's answer", header=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.workloads:
            compare(name, Path(folder) / "data.bin", options)


if __name__ == "__main__":
    main()
