"""Fit a Parquet ledger on two workers that together have under half its size in memory.

The fits run twice. The second time, one worker is killed halfway through each, and the results
must be the same. Times are wall-clock. The script needs about twice the data's size on disk.
"""

import argparse
import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
from distributed import Client, LocalCluster
from harness import ONE_THREAD, machine, peak_megabytes, show

import hdstat as hd

FILE_ROWS = 200_000
MODELS = {"two-stage": hd.TwoStageReject, "expected-loss": hd.ExpectedLossReject}


def write(folder, rows, features):
    """Simulate the ledger file by file, unless it is there already."""
    folder.mkdir(parents=True, exist_ok=True)
    for i in range(-(-rows // FILE_ROWS)):
        path = folder / f"part-{i:04}.parquet"
        if not path.exists():
            frame = hd.datasets.simulate_ledger(FILE_ROWS, features, seed=i)
            frame["account"] += i * FILE_ROWS
            frame.to_parquet(path, compression=None, use_dictionary=False)


def fit(name, data):
    """Go from the files to the coefficients, standard errors, cut-offs and NPV."""
    roles = "fraud", "rejected", "amount", "account", "time"
    group_b = {"control": "in_group_b", "would_reject": "would_reject"}
    ledger = hd.Ledger(data, *roles, retry_window=1 / 24, **group_b)
    result = (
        MODELS[name].from_formula("fraud ~ .", ledger, margin=0.3, min_amount=5, binned=False).fit()
    )
    return np.r_[result.params, result.bse, result.cutoffs, result.in_sample.npv]


def run(name, data, limit, kill_after=None):
    """Fit on a new cluster; return the answer, the seconds, and how many workers were replaced."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 30}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=limit, **local) as cluster,
        Client(cluster) as client,
    ):
        workers = set(client.run(os.getpid).values())
        timer = threading.Timer(kill_after or 0, os.kill, [min(workers), signal.SIGKILL])
        if kill_after:
            timer.start()
        start = time.perf_counter()
        try:
            answer = fit(name, data)
        finally:
            timer.cancel()
        seconds = time.perf_counter() - start
        return answer, seconds, len(workers - set(client.run(os.getpid).values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--features", type=int, default=20)
    parser.add_argument("--folder", type=Path, help="where to keep the Parquet files")
    options = parser.parse_args()
    os.environ.update(ONE_THREAD)
    # Under Dask's own thresholds, glibc maps and unmaps every temporary array.
    for name, size in {"MALLOC_TRIM_THRESHOLD_": 2**25, "MALLOC_MMAP_THRESHOLD_": 2**23}.items():
        dask.config.set({f"distributed.nanny.pre-spawn-environ.{name}": size})
    with tempfile.TemporaryDirectory() as scratch, dask.config.set(temporary_directory=scratch):
        folder = options.folder or Path(scratch) / "ledger"
        write(folder, options.rows, options.features)
        data = dd.read_parquet(folder)
        rows = len(data)
        size = rows * sum(dtype.itemsize for dtype in data.dtypes)
        limit = max(int(0.24 * size), 800_000_000)
        print(f"{machine()}, dask {dask.__version__}\n")
        print(f"{rows:,} rows, {size / 1e9:.2f} GB; two workers of {limit / 1e9:.2f} GB each\n")
        columns = "Seconds", "With a worker killed", "Workers lost", "Largest change", "Client MB"
        show("Model", *columns, header=True)
        passed = True
        for name in options.models:
            answer, seconds, lost = run(name, data, limit)
            again, longer, killed = run(name, data, limit, kill_after=seconds / 2)
            moved = again != answer  # a cut-off may be infinite
            change = np.abs(again[moved] - answer[moved]).max(initial=0)
            cells = f"{seconds:.0f}", f"{longer:.0f}", f"{lost}, then {killed}", f"{change:.1g}"
            show(name, *cells, f"{peak_megabytes():.0f}")
            passed &= bool(killed and np.allclose(again, answer, rtol=1e-9))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
