"""The timing protocol. It needs only the standard library.

Each contender runs in a fresh process on one thread. Its first call is discarded, unless that
takes over two seconds, and the figure is the median CPU time of the later calls.
"""

import json
import os
import platform
import shutil
import statistics
import subprocess
import time
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
COMPILING = ("hdstat", "skglm")  # their first call includes numba's compilation
ONE_THREAD = dict.fromkeys(
    [f"{pool}_NUM_THREADS" for pool in ("OPENBLAS", "OMP", "MKL", "NUMBA", "RAYON")]
    + ["POLARS_MAX_THREADS"],
    "1",
)


def peak_megabytes():
    """Return this process's peak memory. Linux only: getrusage would count the parent's too."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next(
        (int(line.split()[1]) * 1.024e-3 for line in lines if "VmHWM" in line), float("nan")
    )


def seconds(call, compiles=False):
    """Return the time of a call, and what it returned."""
    times = []
    while len(times) < 2 or (sum(times[1:]) < 0.4 and len(times) < 200):
        start = time.process_time()
        value = call()
        times.append(time.process_time() - start)
        if times[0] > 2 and not compiles:
            break
    return statistics.median(times[1:] or times), value


def measure(call, package="hdstat"):
    """Time `call`, which returns a dict of answers; print one line of JSON for `launch`."""
    taken, answers = seconds(call, package in COMPILING)
    facts = {"seconds": taken, "megabytes": peak_megabytes(), "version": version(package)}
    print(json.dumps(facts | answers))


def launch(command, limit=90):
    """Run a contender's process; return what it measured, or ``{"failed": reason}``."""
    if not shutil.which(command[0]):
        return {"failed": f"{command[0]} not found"}
    try:
        done = subprocess.run(
            list(map(str, command)),
            capture_output=True,
            text=True,
            timeout=limit,
            env=os.environ | ONE_THREAD,
        )
    except subprocess.TimeoutExpired:
        return {"failed": f"unfinished at {limit} s"}
    if done.returncode:
        missing = "ModuleNotFound" in done.stderr or "there is no package" in done.stderr
        reason = (done.stderr.strip().splitlines() or ["killed"])[-1][:60]
        return {"failed": "not installed" if missing else reason, "missing": missing}
    return json.loads(done.stdout.strip().splitlines()[-1])


def machine():
    """Describe the hardware and the Python."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next(
        (line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine()
    )
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"


def show(*cells, header=False):
    """Print a row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|---" * len(cells) + "|")
