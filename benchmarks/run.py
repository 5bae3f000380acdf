"""Time every model through every interface, at three sizes, beside its fastest peer.

Usage: python benchmarks/run.py [WORD ...] [--peers-python PATH ...] [--peers-r PATH ...]

WORDs choose the jobs whose name or family holds one. Each peer runs in the first of the given
Pythons or Rscripts that has it; R needs data.table and jsonlite too. The output ends with the
gaps, worst first, and the exit status is 1 if an answer disagrees with a peer's.
"""

import argparse
import importlib
import json
import os
import pickle
import statistics
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
from harness import HERE, launch, machine, measure, peak_megabytes, seconds, show

INTERFACES = ["formula", "polars", "arrays", "predict", "summary", "plots", "resampling"]
COLUMNS = ["Job", "Size", *INTERFACES, "Peak MB", "Peer", "Peer, s", "Ratio", "Other peers"]
MODULES = {"scikit-learn": "sklearn", "poet-estimator": "poet", "gretl4py": "gretl"}
MODULES["statsmodels"] = "statsmodels.api"
JOBS = {
    job.name: (path.stem, job)
    for path in sorted((HERE / "jobs").glob("[a-z]*.py"))
    for job in importlib.import_module(f"jobs.{path.stem}").JOBS
}


def one_round(job, frame, fit_only):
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
    if fit_only:
        return times, [float(value) for value in job.answer(result, frame)]
    if hasattr(result, "summary"):  # a function returns plain arrays
        timed("summary", lambda: str(result.summary()))
    if hasattr(result, "plot_diagnostics"):
        timed("plots", lambda: result.plot_diagnostics().canvas.draw())
        plt.close("all")
    if job.predict:
        timed("predict", lambda: job.predict(result, frame))
    if job.resample:
        timed("resampling", lambda: job.resample(result, frame))
    answer, result = [float(value) for value in job.answer(result, frame)], None
    if times["formula"] < 20:  # beyond that, reading the input is lost in the fit
        other = polars.from_pandas(frame)
        timed("polars", lambda: job.fit(other))
        if job.arrays:
            timed("arrays", job.arrays(frame))
    return times, answer


def chosen_sizes(job, options):
    return dict(list(job.sizes.items())[: options.sizes])


def run_ours(job, options):
    """Time each size in turn. They rise, so the process's peak memory is that of the latest."""
    os.environ["MPLBACKEND"] = "agg"
    found = []
    for size in chosen_sizes(job, options).values():
        frame, rounds = job.make(size), []
        if not found:  # the first call compiles and imports, which a very long fit hardly notices
            times, answer = one_round(job, frame, options.fit_only)
            rounds = [times] * 5 if times["formula"] > 20 else []
        start = time.process_time()
        # A size's first round pays for fresh memory, so it stands alone only if it is long.
        while len(rounds) < 5 and time.process_time() - start < (3 if len(rounds) < 2 else 0.5):
            times, answer = one_round(job, frame, options.fit_only)
            rounds.append(times)
        medians = {
            name: statistics.median_low(times[name] for times in rounds) for name in rounds[0]
        }
        if medians["formula"] < 2:  # as the peers are timed
            medians["formula"] = seconds(partial(job.fit, frame))[0]
        found.append(medians | {"megabytes": peak_megabytes(), "answer": answer})
    print(json.dumps({"sizes": found}))


def run_peer(peer, file):
    warnings.simplefilter("ignore")
    # A slow first call is the only one timed, so it must not include the import.
    importlib.import_module(MODULES.get(peer.package, peer.package.replace("-", "_")))
    frame = pd.DataFrame(pickle.loads(Path(file).read_bytes()))
    frame = peer.setup(frame) if peer.setup else frame
    measure(lambda: {"answer": [float(value) for value in peer.call(frame)]}, peer.package)


def peer_result(job, peer, frame, options):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "data"
        if isinstance(peer.call, str):
            frame.to_csv(file, index=False)
            arguments = [HERE / "peer.R", peer.package, file, peer.call, peer.setup or "NULL"]
            programs = options.peers_r
        else:
            # Plain arrays, since the peer's pandas may be another version.
            file.write_bytes(pickle.dumps({name: frame[name].to_numpy() for name in frame}))
            arguments = [__file__, "--peer", job.name, job.peers.index(peer), file]
            programs = options.peers_python
        for program in programs:
            found = launch([program, *arguments], options.limit)
            if not found.get("missing"):
                break
        return found


def race(job, label, ours, peers, options):
    """Time the peers. Return the fastest's time and ratio, and the peers that disagree.

    A peer that fails, or takes three times as long as the fastest, leaves `peers`, and so is
    spared the next size.
    """
    frame = job.make(job.sizes[label])
    found = [(peer, peer_result(job, peer, frame, options)) for peer in peers]
    done = sorted((pair for pair in found if "seconds" in pair[1]), key=lambda p: p[1]["seconds"])
    if not done:
        peers.clear()
        return {"peer": found[0][0].package, "failed": found[0][1]["failed"]}
    best, theirs = done[0]
    limit = max(3 * theirs["seconds"], 0.5)
    peers[:] = [peer for peer, result in done if result["seconds"] < limit]
    return {
        "peer": f"{best.package} {theirs['version']}",
        "peer_seconds": theirs["seconds"],
        "ratio": theirs["seconds"] / ours["formula"],
        "others": {peer.package: result["seconds"] / ours["formula"] for peer, result in done[1:]},
        "failures": {peer.package: got["failed"] for peer, got in found if "failed" in got},
        "disagrees": [p.package for p, got in done if not p.agree(ours["answer"], got["answer"])],
    }


def brief(seconds):
    return f"{float(f'{seconds:.2g}'):g}"


def cells(row):
    """Return a measured row as text, under `COLUMNS`."""
    times = [brief(row[name]) if name in row else "" for name in INTERFACES]
    peer = [row.get("peer", ""), row.get("failed", ""), "", ""]
    if "ratio" in row:
        verdict = "".join(f", DISAGREES with {name}" for name in row["disagrees"])
        others = [f"{name} {brief(ratio)}" for name, ratio in row["others"].items()]
        others += [f"{name} ({reason})" for name, reason in row["failures"].items()]
        peer[1:] = brief(row["peer_seconds"]), f"{row['ratio']:.1f}{verdict}", ", ".join(others)
    return [row["job"], row["size"], *times, f"{row['megabytes']:.0f}", *peer]


def compare(family, job, options, gaps):
    """Print a job's rows, and add its shortfalls to `gaps`; return whether all answers agree."""
    flags = ["--sizes", options.sizes, *["--fit-only"] * options.fit_only]
    found = launch([sys.executable, __file__, "--ours", job.name, *flags], 1800)
    if "failed" in found:
        show(job.name, f"FAILED: {found['failed']}")
        return False
    rows, peers = found["sizes"], [] if options.no_peers else job.peers
    for label, row in zip(chosen_sizes(job, options), rows, strict=True):
        row |= race(job, label, row, peers, options) if peers else {}
        row |= {"family": family, "job": job.name, "size": label, "answer": None}
        if "ratio" in row:
            text = f"{job.name}, {label}: {row['ratio']:.1f} times {row['peer']}"
            gaps.append((2 / row["ratio"], text))
        show(*cells(row))
        if options.save:
            with open(options.save, "a") as file:
                print(json.dumps(row), file=file)
    for name in INTERFACES if job.linear and len(rows) == 3 else ():
        if name in row:
            growth = row[name] / rows[-2][name]
            text = f"{job.name}, {name}: {growth:.0f} times the time for ten times the data"
            gaps.append((growth / 15, text))
    return not any(row.get("disagrees") for row in rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--peers-python", nargs="+", default=[sys.executable])
    parser.add_argument("--peers-r", nargs="+", default=["Rscript"])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--limit", type=int, default=30, help="seconds before a peer is stopped")
    parser.add_argument("--fit-only", action="store_true", help="time no other interface")
    parser.add_argument("--sizes", type=int, default=3, help="how many sizes, from the smallest")
    parser.add_argument("--save", help="a file to which each row is added, as JSON")
    parser.add_argument("--ours", help=argparse.SUPPRESS)
    parser.add_argument("--peer", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ours:
        return run_ours(JOBS[options.ours][1], options)
    if options.peer:
        name, position, file = options.peer
        return run_peer(JOBS[name][1].peers[int(position)], file)
    print(machine(), "\n")
    show(*COLUMNS, header=True)
    chosen = [
        (family, job)
        for name, (family, job) in JOBS.items()
        if any(word in f"{family} {name}" for word in options.words)
    ]
    gaps = []
    agreed = [compare(family, job, options, gaps) for family, job in chosen]
    print(
        "\nGaps, worst first:",
        *(f"- {text}" for size, text in sorted(gaps, reverse=True) if size > 1),
        sep="\n",
    )
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
