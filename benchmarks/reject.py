"""Time reject inference on a simulated ledger of 300,000 rows and 56 features.

The yardstick is one weighted logistic fit by the faster of glum and scikit-learn's
newton-cholesky, each given its matrix ready made. Install them with pandas for
--peers-python. "Peer fits" is our time over the yardstick's.
"""

import argparse
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from harness import command_line, launch, machine, measure, show

FEATURES = [f"x{j + 1}" for j in range(56)]
PEERS = ("scikit-learn", "glum")
WORKLOADS = {
    "solver": "one weighted fit, from the same arrays",
    "one_fit": "fit(weight=14, p1=1), with its cut-off",
    "from_frame": "the same with hd.Ledger and from_formula",
    "two_stages": "fit(weight=14, p1=0.4, p2=0.55) and summary()",
    "tuned": "from the frame to the default tuned fit",
    "fine_grid": "fit(grid='fine'), 41 x 21 x 15 cells",
    "expected_loss": "ExpectedLossReject.fit()",
    "decide_all": "decide(), all rows",
    "decide_row": "decide(), a frame of one row",
    "score_row": "score() with three reasons, a frame of one row",
    "score_dict": "the same for a dict",
    "memory": "memory of the default tuned fit and its summary",
}


def arrays(frame):
    """Return a logistic problem: the missed frauds weigh 14, and rejects count as fraud."""
    y = frame["fraud"].fillna(1).to_numpy()
    return frame[FEATURES].to_numpy(), y, np.where(frame["fraud"] == 1, 14.0, 1.0)


def peer(name, frame):
    X, y, weights = arrays(frame)
    if name == "glum":
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-6)
    else:
        from sklearn.linear_model import LogisticRegression

        X = np.ascontiguousarray(X)
        model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-6)
    return lambda: {"slopes": model.fit(X, y, sample_weight=weights).coef_.ravel().tolist()}


def ours(name, frame):
    import hdstat as hd
    from hdstat.solvers.newton import fit_glm

    def build(kind=hd.TwoStageReject):
        roles = "fraud", "rejected", "amount", "account", "time"
        group_b = {"control": "in_group_b", "would_reject": "would_reject"}
        ledger = hd.Ledger(frame, *roles, retry_window=1 / 24, **group_b)
        return kind.from_formula("fraud ~ " + " + ".join(FEATURES), ledger, margin=0.3)

    def memory():
        tracemalloc.start()
        build().fit().summary()
        size, extra = frame.memory_usage().sum(), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return {
            "note": f"{size / 1e6:.0f} MB of data; {1 + extra / size:.2f} times that at the peak"
        }

    if name == "solver":
        X, y, weights = arrays(frame)
        X = np.column_stack([np.ones(len(X)), X])
        return lambda: {"slopes": fit_glm(X, y, weights=weights).beta[1:].tolist()}
    whole = {"from_frame": lambda: build().fit(14, 1), "tuned": lambda: build().fit()}
    if name in (*whole, "memory"):
        return whole.get(name, memory)
    model = build(hd.ExpectedLossReject if name == "expected_loss" else hd.TwoStageReject)
    fits = {
        "one_fit": lambda: model.fit(14, 1),
        "two_stages": lambda: model.fit(14, 0.4, 0.55).summary(),
        "fine_grid": lambda: {"note": f"{len(model.fit(grid='fine').tuning):,} cells judged"},
        "expected_loss": model.fit,
    }
    if name in fits:
        return fits[name]
    result = model.fit(14, 0.4, 0.55)
    row = frame[result.decide(frame)][:1]
    record = row.iloc[0].to_dict()
    return {
        "decide_all": lambda: result.decide(frame),
        "decide_row": lambda: result.decide(row),
        "score_row": lambda: result.score(row),
        "score_dict": lambda: result.score(record),
    }[name]


def report(options, file):
    def run(python, name):
        found = launch([python, __file__, "--run", name, file], limit=150)
        if "failed" in found:
            sys.exit(f"{name}: {found['failed']}")
        return found

    print(machine(), "\n")
    show("Contender", "Task", "Seconds", "Peer fits", "Peak MB", "Note", header=True)
    peers = {name: run(options.peers_python, name) for name in PEERS if not options.no_peers}
    unit = min((found["seconds"] for found in peers.values()), default=np.nan)

    def row(name, task, found, note=""):
        cells = f"{found['seconds']:.3g}", f"{found['seconds'] / unit:.2g}"
        show(name, task, *cells, f"{found['megabytes']:.0f}", note)

    for name, found in peers.items():
        row(f"{name} {found['version']}", "one weighted fit", found)
    for name in options.workloads:
        found = run(sys.executable, name)
        if "slopes" in found and peers:
            gaps = [np.abs(np.subtract(found["slopes"], p["slopes"])).max() for p in peers.values()]
            found["note"] = f"slopes within {max(gaps):.0e} of both peers'"
        row("hdstat", WORKLOADS[name], found, found.get("note", ""))


def main():
    parser = command_line(__doc__, list(WORKLOADS))
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        name, frame = options.run[0], pd.read_pickle(options.run[1])
        call = (peer if name in PEERS else ours)(name, frame)
        package = name if name in PEERS else "hdstat"
        return measure(lambda: found if isinstance(found := call(), dict) else {}, package)
    import hdstat as hd

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "ledger.pickle"
        frame = hd.datasets.simulate_ledger(300_000, 56)
        frame.set_axis(frame.columns.astype(object), axis=1).to_pickle(file)
        report(options, file)


if __name__ == "__main__":
    main()
