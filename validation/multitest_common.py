"""What the multiple-testing scripts share: arguments, Markdown rows and the count of misses."""

import argparse
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

TESTS = Path(__file__).parents[1] / "tests" / "multitest"
spike_ins = SimpleNamespace(**runpy.run_path(str(TESTS / "spike_ins.py")))


def parser(description):
    arguments = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    arguments.add_argument("--n-jobs", type=int, default=1)
    arguments.add_argument("--seed", type=int, default=20_000, help="that of the first run")
    return arguments


class Report:
    """Prints tables whose last column says whether a row met its limit."""

    def __init__(self):
        self.missed = []

    def table(self, *names):
        """Start a table."""
        print("\n| " + " | ".join([*names, "Met"]) + " |\n" + "|---" * (len(names) + 1) + "|")

    def row(self, name, *cells, met=None):
        """Print a row; one that has no limit leaves `met` out."""
        verdict = "" if met is None else "yes" if met else "NO"
        self.missed += [name] * (verdict == "NO")
        print("| " + " | ".join(map(str, [name, *cells, verdict])) + " |", flush=True)

    def finish(self):
        """Exit, with a failure if any row missed."""
        sys.exit(f"Missed: {'; '.join(self.missed)}" if self.missed else 0)


def errors_and_power(found, true):
    """Return the share of the discoveries that are false, and of the true effects found."""
    found, true = np.asarray(found), np.asarray(true)
    return (found & ~true).sum() / max(found.sum(), 1), (found & true).sum() / max(true.sum(), 1)


def hedenfalk(folder):
    """Read log2 expression, with genes in rows and tumours named BRCA1_1, ..., BRCA2_8."""
    return np.log2(pd.read_csv(Path(folder) / "hedenfalk.csv.gz"))
