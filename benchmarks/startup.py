"""Time what a user waits for before any numerics: compilation, imports and a wide formula.

Usage: python benchmarks/startup.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from harness import machine, show


def wall(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main():
    import hdstat.core.formula.design

    print(machine(), "\n")
    show("Job", "Wall seconds", header=True)
    with tempfile.TemporaryDirectory() as cache:
        command, environment = (
            [sys.executable, "-m", "hdstat"],
            os.environ | {"NUMBA_CACHE_DIR": cache},
        )
        first, *later = (
            wall(lambda: subprocess.run(command, env=environment, capture_output=True, check=True))
            for _ in range(6)
        )
    show("`python -m hdstat`, first run, with compilation", f"{first:.1f}")
    show("`python -m hdstat`, later runs", f"{statistics.median(later):.2f}")
    values = np.random.default_rng(0).standard_normal((100, 50_001))
    frames = [
        pd.DataFrame(values).add_prefix(name).rename(columns={f"{name}0": "y"}) for name in "abc"
    ]
    times = [
        wall(lambda d=d: hdstat.core.formula.design.formula_design("y ~ .", d, {})) for d in frames
    ]
    show("`y ~ .` on 100 x 50,000", f"{statistics.median(times):.2f}")


if __name__ == "__main__":
    main()
