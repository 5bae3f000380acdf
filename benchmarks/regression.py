"""Time penalised paths, 10-fold cross-validation and FGMM, beside the peers.

Usage: python benchmarks/regression.py [WORKLOAD ...] [--peers-python PATH]
                                       [--adelie-python PATH] [--no-peers]

A workload is SIZE:MODEL:TASK, such as wide:lasso:cv. Any leading part of a name, or a pattern
such as '*:scad:path', selects all that match.

All contenders get the same standardised columns, alphas and folds. hdstat's time includes its
input checks and its copy of X. "KKT" is the largest violation of the optimality conditions along
the path that a contender returns. Peers keep their default tolerances. hdstat is timed at its
own, which is far tighter, and at that of the most accurate peer, on which the ratios rest.

Python peers: pip install scikit-learn skglm; in another environment, adelie 'numpy<2'.
R peers: Rscript on PATH, with glmnet and jsonlite. Absent peers are reported as such.
"""

import argparse
import sys
import tempfile
import warnings
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
from harness import HERE, command_line, launch, machine, measure, show

SIZES = {"small": (200, 300), "wide": (90, 47_292), "large": (1000, 10_000), "tall": (50_000, 200)}
PEERS = {
    "lasso": ["glmnet", "adelie", "scikit-learn"],
    "logistic": ["glmnet", "adelie"],  # scikit-learn has no warm-started path that keeps up
    "scad": ["skglm"],
    "mcp": ["skglm"],
}
WORKLOADS = [f"{s}:{m}:{t}" for s in SIZES for m in PEERS for t in ("path", "cv")]
WORKLOADS += ["wide:fgmm:formula", "wide:fgmm:tests", "small:fgmm:formula", "small:fgmm:tests"]


def write_problem(folder, size, model):
    """Simulate AR(0.5) columns, ten of which matter, and store the problem as raw doubles."""
    import hdstat as hd

    n, p = SIZES[size]
    X = hd.datasets.simulate_endogenous(n, p, 0).to_numpy()[:, 1:]
    X, rng = (X - X.mean(axis=0)) / X.std(axis=0), np.random.default_rng(1)
    signal = X[:, :: p // 10][:, :10] @ np.resize([1.0, -1.0], 10)
    noise = rng.logistic(size=n) if model == "logistic" else rng.standard_normal(n)
    y = 1.0 * (signal / 2 + noise > 0) if model == "logistic" else signal + noise
    alphas = np.abs((y - y.mean()) @ X).max() / n * np.geomspace(1, 0.05 if p > n else 0.001, 100)
    folds = 1.0 * rng.permutation(np.arange(n) % 10)
    for name, values in {"X": X.T, "y": y, "alphas": alphas, "folds": folds}.items():
        values.tofile(folder / name)


def read_problem(folder):
    X, y, alphas, folds = (np.fromfile(folder / name) for name in ("X", "y", "alphas", "folds"))
    return X.reshape(-1, len(y)).T, y, alphas, folds.astype(int)


def violation(folder, model):
    """Return the largest KKT violation of the stored path, whose rows start with the intercept."""
    from hdstat.solvers import penalties

    X, y, alphas, _ = read_problem(folder)
    path = np.fromfile(folder / "path").reshape(-1, X.shape[1] + 1)
    eta = path[:, 1:] @ X.T + path[:, :1]
    gradients = (y - (1 / (1 + np.exp(-eta)) if model == "logistic" else eta)) @ X / len(y)
    penalty, worst = getattr(penalties, model, penalties.lasso)(), 0
    for alpha, b, g in zip(alphas, path[:, 1:], gradients, strict=False):
        slope = penalty.slope(np.abs(b), alpha)
        worst = max(
            worst, np.where(b == 0, np.abs(g) - slope, np.abs(g - np.sign(b) * slope)).max()
        )
    if len(path) < len(alphas):
        sys.exit(f"A path stopped after {len(path)} alphas.")
    return worst


def ours(model, X, y, alphas, folds, kkt=0):
    """Return calls that fit the path and cross-validate, and one that tabulates a path."""
    import hdstat as hd

    exog = np.asfortranarray(np.column_stack([np.ones(len(y)), X]))
    options = {"family": "binomial"} if model == "logistic" else {"penalty": model}
    tol = {"tol": kkt / y.std()} if kkt else {}
    return (
        lambda: hd.PenalizedGLM(y, exog, **options).fit_path(alphas, **tol),
        lambda: hd.PenalizedGLM(y, exog, **options).fit(alphas=alphas, folds=folds, **tol),
        lambda fit: fit.params.to_numpy(),
    )


def by_folds(solve, table, model, X, y, folds):
    """Give a peer the same three calls, where it cannot take our folds and alphas itself."""

    def cross_validate():
        for fold in range(10):
            out = folds == fold
            path = table(solve(X.T.compress(~out, axis=1).T, y[~out]))
            used = np.flatnonzero(path[:, 1:].any(axis=0))
            eta = path[:, 1 + used] @ X[np.ix_(out, used)].T + path[:, :1]
            loss = (
                np.logaddexp(0, eta) - y[out] * eta if model == "logistic" else (y[out] - eta) ** 2
            )
            loss.mean(axis=1)
        return solve(X, y)

    return lambda: solve(X, y), cross_validate, table


def adelie(model, X, y, alphas, folds):
    import adelie as ad

    def solve(X, y):
        glm = ad.glm.binomial(y) if model == "logistic" else ad.glm.gaussian(y)
        return ad.grpnet(X, glm, lmda_path=alphas, early_exit=False, progress_bar=False)

    def table(fit):
        return np.column_stack([fit.intercepts, fit.betas.toarray()])

    return by_folds(solve, table, model, X, y, folds)


def scikit_learn(model, X, y, alphas, folds):
    from sklearn.linear_model import LassoCV, lasso_path
    from sklearn.model_selection import PredefinedSplit

    return (
        lambda: lasso_path(X, y - y.mean(), alphas=alphas)[1],
        lambda: LassoCV(alphas=alphas, cv=PredefinedSplit(folds)).fit(X, y),
        lambda coef: np.column_stack([np.full(len(alphas), y.mean()), coef.T]),
    )


def skglm(model, X, y, alphas, folds):
    from skglm.datafits import Quadratic
    from skglm.penalties import SCAD, MCPenalty
    from skglm.solvers import AndersonCD

    def solve(X, y):
        penalty = SCAD(alphas[0], 3.7) if model == "scad" else MCPenalty(alphas[0], 3.0)
        return AndersonCD(ws_strategy="subdiff").path(X, y, Quadratic(), penalty, alphas)[1]

    solve(np.asfortranarray(X[:50, :20]), y[:50])  # compiles, which is not timed
    return by_folds(solve, lambda coef: np.roll(coef.T, 1, axis=1), model, X, y, folds)


CONTENDERS = {"hdstat": ours, "adelie": adelie, "scikit-learn": scikit_learn, "skglm": skglm}


def run(package, name, folder, kkt):
    size, model, task = name.split(":")
    if model == "fgmm":
        import hdstat as hd

        frame = hd.datasets.simulate_endogenous(*SIZES[size], 2000 if size == "wide" else 200)

        def call():
            return hd.FGMM.from_formula("y ~ .", frame).fit()

        if task == "tests":
            call = call().test_exogeneity
    else:
        warnings.simplefilter("error" if package == "hdstat" else "ignore")
        path, cross_validate, table = CONTENDERS[package](
            model, *read_problem(folder), *[kkt] * (kkt > 0)
        )
        call = path if task == "path" else cross_validate
    last = {}
    measure(lambda: last.update(fit=call()) or {}, package)
    if model != "fgmm":
        fit = last["fit"] if task == "path" else path()
        np.ascontiguousarray(table(fit), dtype=float).tofile(folder / "path")


def compare(name, folder, options):
    size, model, task = name.split(":")
    if model in PEERS:
        write_problem(folder, size, model)

    def timed(package, kkt=0):
        pythons = {"hdstat": sys.executable, "adelie": options.adelie_python}
        python = [pythons.get(package, options.peers_python), __file__, name]
        r = ["Rscript", HERE / "regression_peers.R", folder, model, task]
        command = r if package == "glmnet" else [*python, "--run", package, folder, kkt]
        result = launch(command, options.limit)
        if "failed" in result:
            return sys.exit(f"{name}: {result['failed']}") if package == "hdstat" else result
        result["text"] = f"{result['seconds']:.3g}"
        if model in PEERS:
            result["kkt"] = violation(folder, model)
            result["text"] += f" ({result['kkt']:.0e})"
        return result

    own = timed("hdstat")
    cells = name, own["text"], f"{own['megabytes']:.0f}"
    peers = {peer: timed(peer) for peer in PEERS.get(model, []) if not options.no_peers}
    reached = [result["kkt"] for result in peers.values() if "kkt" in result]
    matched = timed("hdstat", min(reached)) if reached else {"text": ""}
    if not peers:
        show(*cells, "", "", "", "")
    for peer, theirs in peers.items():
        if "failed" in theirs:
            show(*cells, matched["text"], peer, theirs["failed"], "")
        else:
            ratio = f"{theirs['seconds'] / matched['seconds']:.1f}"
            show(*cells, matched["text"], f"{peer} {theirs['version']}", theirs["text"], ratio)


def main():
    parser = command_line(__doc__, [""])
    parser.add_argument("--adelie-python", default=sys.executable)
    parser.add_argument("--limit", type=float, default=90, help="seconds for each contender")
    parser.add_argument("--run", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        return run(
            options.run[0], options.workloads[0], Path(options.run[1]), float(options.run[2])
        )
    names = [w for w in WORKLOADS if any(fnmatch(w, f"{part}*") for part in options.workloads)]
    if not names:
        parser.error(f"No such workload. Choose from {', '.join(WORKLOADS)}.")
    print(machine(), "\n")
    titles = ["Default, s (KKT)", "Peak MB", "Matched, s (KKT)", "Peer", "Peer, s (KKT)", "Ratio"]
    show("Workload", *titles, header=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            compare(name, Path(folder), options)


if __name__ == "__main__":
    main()
