"""Write the chart and the tables of docs/performance.md from the rows that run.py saved.

Usage: python benchmarks/report.py FILE
"""

import json
import sys

import matplotlib.pyplot as plt
import numpy as np
from harness import HERE
from run import brief

DOCS = HERE.parent / "docs"
MARK = "<!-- benchmarks/report.py writes the rest of this page -->"
FAMILIES = {
    "mixed": "Linear mixed models",
    "glmm": "Generalised mixed models",
    "profiles": "Profiles",
    "multitest": "Many tests",
    "regression": "Sparse regression",
    "reject": "Reject inference",
    "selection": "Selection models",
    "discriminant": "Classifiers and covariance",
}
TIMED = {"formula": "Fit, s", "summary": "Summary, s", "predict": "Predict, s"}


def chart(rows):
    figure, ax = plt.subplots(figsize=(8, 3.8), layout="constrained")
    for place, family in enumerate(FAMILIES):
        ratios = np.sort([row["ratio"] for row in rows if row["family"] == family])
        colours = np.select([ratios < 1, ratios < 2], ["#d1495b", "#edae49"], "#33658a")
        ax.scatter(ratios, place + np.resize([0, 0.17, -0.17], len(ratios)), 22, colours, lw=0)
    ax.axvline(1, color="#777777", lw=1)
    ax.axvline(2, color="#777777", lw=1, ls=":")
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_yticks(range(len(FAMILIES)), FAMILIES.values())
    ax.invert_yaxis()
    ax.set_xlabel("The fastest alternative's time over hdstat's (a point for each workload)")
    figure.savefig(DOCS / "speed.png", dpi=110)


def table(header, lines):
    rule = ["---"] * len(header)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, rule, *lines])


def race(row):
    """Return the cells on the fastest peer."""
    if "ratio" not in row:
        reason = row.get("failed", "")
        return [row.get("peer", ""), "out of memory" if "MemoryError" in reason else reason, ""]
    other = "".join(f"; {name}'s answer differs" for name in row["disagrees"])
    ratio = f"{row['ratio']:.2f}" if row["ratio"] < 2 else brief(row["ratio"])
    return [row["peer"], brief(row["peer_seconds"]), ratio + other]


def times(row):
    return [brief(row[name]) if name in row else "" for name in TIMED]


def workload(row):
    return row["job"] if row["size"] in row["job"] else f"{row['job']}; {row['size']}"


def main():
    with open(sys.argv[1]) as file:
        rows = list(map(json.loads, file))
    raced = sorted((row for row in rows if "ratio" in row), key=lambda row: row["ratio"])
    chart(raced)
    slow, header = [row for row in raced if row["ratio"] < 2], ["Peer", "Peer, s", "Ratio"]
    text = (
        "## Workloads on which hdstat is less than twice as fast\n\n"
        f"A peer finished {len(raced)} workloads. hdstat is at least twice as fast as the fastest "
        f"on {len(raced) - len(slow)}, and slower on {sum(row['ratio'] < 1 for row in slow)}.\n\n"
    )
    lines = [[workload(row), brief(row["formula"]), *race(row)] for row in slow]
    text += table(["Workload", "hdstat, s", *header], lines) + "\n## All other workloads\n"
    for family, title in FAMILIES.items():
        lines = [
            [workload(row), *times(row), f"{row['megabytes']:.0f}", *race(row)]
            for row in rows
            if row["family"] == family and row not in slow
        ]
        text += f"\n### {title}\n\n" + table(
            ["Workload", *TIMED.values(), "Peak MB", *header], lines
        )
    page = DOCS / "performance.md"
    page.write_text(f"{page.read_text().split(MARK)[0]}{MARK}\n\n{text}")


if __name__ == "__main__":
    main()
