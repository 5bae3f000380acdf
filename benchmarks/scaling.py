"""Time every model through every interface, at three sizes, beside its fastest peer.

Usage: python benchmarks/scaling.py [WORD ...] [--peers-python PATH ...] [--no-peers] [--limit S]

WORDs choose the jobs whose name or family holds one. Each peer runs in the first of the given
Pythons that has it; R peers need Rscript on PATH, with data.table and jsonlite. The output ends
with the gaps, worst first, and the exit status is 1 if an answer disagrees with its peer's.
"""

import argparse
import importlib
import json
import os
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pandas as pd
from harness import HERE, launch, machine, measure, peak_megabytes, show

INTERFACES = ["formula", "polars", "arrays", "predict", "summary", "plots", "resampling"]
JOBS = {
    job.name: (path.stem, job)
    for path in sorted((HERE / "jobs").glob("[a-z]*.py"))
    for job in importlib.import_module(f"jobs.{path.stem}").JOBS
}


def one_round(job, frame):
    """Call each interface once, on a fresh fit; return the times and the answer."""
    import matplotlib.pyplot as plt
    import polars

    times = {}

    def timed(name, call):
        start = time.process_time()
        value = call()
        times[name] = time.process_time() - start
        return value

    result = timed("formula", lambda: job.fit(frame))
    timed("summary", lambda: str(result.summary()))
    if job.predict:
        timed("predict", lambda: job.predict(result, frame))
    timed("plots", lambda: result.plot_diagnostics().canvas.draw())
    plt.close("all")
    if job.resample:
        timed("resampling", lambda: job.resample(result, frame))
    answer, result = [float(value) for value in job.answer(result, frame)], None
    other = polars.from_pandas(frame)
    timed("polars", lambda: job.fit(other))
    if job.arrays:
        timed("arrays", job.arrays(frame))
    return times, answer


def run_ours(job, label):
    os.environ["MPLBACKEND"] = "agg"
    one_round(job, job.make(next(iter(job.sizes.values()))))  # compiles and imports
    frame, rounds, start = job.make(job.sizes[label]), [], time.process_time()
    while len(rounds) < 5 and time.process_time() - start < 1.5:
        times, answer = one_round(job, frame)
        rounds.append(times)
    medians = {name: statistics.median(times[name] for times in rounds) for name in rounds[0]}
    print(json.dumps(medians | {"megabytes": peak_megabytes(), "answer": answer}))


def run_peer(job, file):
    warnings.simplefilter("ignore")
    frame = pd.read_csv(file)
    measure(lambda: {"answer": [float(value) for value in job.peer.call(frame)]}, job.peer.package)


def peer_result(job, label, options):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "data.csv"
        job.make(job.sizes[label]).to_csv(file, index=False)
        if isinstance(job.peer.call, str):
            command = ["Rscript", HERE / "scaling_peer.R", job.peer.package, file, job.peer.call]
            return launch(command, options.limit)
        for python in options.peers_python:
            found = launch([python, __file__, "--peer", job.name, file], options.limit)
            if "ModuleNotFound" not in found.get("failed", ""):
                break
        return found


def compare(job, options, gaps):
    """Print a job's rows, and add its shortfalls to `gaps`; return whether all answers agree."""
    rows, agreed, theirs = [], True, {}
    for label in job.sizes:
        ours = launch([sys.executable, __file__, "--ours", job.name, label], 1800)
        if "failed" in ours:
            sys.exit(f"{job.name}, {label}: {ours['failed']}")
        rows.append(ours)
        peer = ["", "", ""]
        if job.peer and not options.no_peers:
            # A peer that gave up on one size is spared the next.
            theirs = (
                {"failed": "not run"} if "failed" in theirs else peer_result(job, label, options)
            )
            peer = [job.peer.package, theirs.get("failed"), ""]
        if "seconds" in theirs:
            ratio, same = (
                theirs["seconds"] / ours["formula"],
                job.peer.agree(ours["answer"], theirs["answer"]),
            )
            agreed &= same
            peer = [
                f"{job.peer.package} {theirs['version']}",
                f"{theirs['seconds']:.2g}",
                f"{ratio:.1f}" + ("" if same else " DISAGREES"),
            ]
            gaps.append((2 / ratio, f"{job.name}, {label}: {ratio:.1f} times {job.peer.package}"))
        cells = [f"{ours[name]:.2g}" if name in ours else "" for name in INTERFACES]
        show(
            job.name if len(rows) == 1 else "",
            label,
            *(cell.replace("e+0", "e") for cell in cells),
            f"{ours['megabytes']:.0f}",
            *peer,
        )
    for name in INTERFACES if job.linear else ():
        if name in ours:
            growth = ours[name] / rows[-2][name]
            gaps.append(
                (
                    growth / 15,
                    f"{job.name}, {name}: {growth:.0f} times the time for ten times the data",
                )
            )
    return agreed


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--peers-python", nargs="+", default=[sys.executable])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--limit", type=int, default=30, help="seconds before a peer is stopped")
    parser.add_argument("--ours", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ours:
        return run_ours(JOBS[options.ours[0]][1], options.ours[1])
    if options.peer:
        return run_peer(JOBS[options.peer[0]][1], options.peer[1])
    print(machine(), "\n")
    show("Job", "Size", *INTERFACES, "Peak MB", "Peer", "Peer, s", "Ratio", header=True)
    chosen = [
        job
        for name, (family, job) in JOBS.items()
        if any(word in f"{family} {name}" for word in options.words)
    ]
    gaps = []
    agreed = [compare(job, options, gaps) for job in chosen]
    print(
        "\nGaps, worst first:",
        *(f"- {text}" for size, text in sorted(gaps, reverse=True) if size > 1),
        sep="\n",
    )
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
