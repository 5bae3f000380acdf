"""Coverage and size of the mixed models' intervals and tests. Exits with 1 if a limit is missed.

Usage: python validation/mixed.py [STUDY ...] [--scale S] [--n-jobs N]

Intervals have a nominal level of 0.95 and must cover in 0.92 to 0.995 of runs. Tests have a
nominal size of 0.05 and must reject in 0.03 to 0.06. A rate misses its limit if it lies more than
two of its Monte Carlo standard errors outside. A missing interval counts as not covering.
"""

import argparse
import sys
from functools import partial

import numpy as np
import pandas as pd

import hdstat as hd
from hdstat.core.resampling import run_tasks, spawn_seeds

M = hd.MixedModel.from_formula
COVERAGE, SIZE = (0.92, 0.995), (0.03, 0.06)


def covered(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()


def panel(groups, visits):
    g, t = np.indices((groups, visits)).reshape(2, -1)
    return pd.DataFrame({"g": g, "t": t})


def one_way_fit(groups, variance, rng):
    g = np.repeat(np.arange(groups), 5)
    y = rng.normal(0, variance**0.5, groups)[g] + rng.normal(size=len(g))
    return hd.MixedModel(y, np.ones((len(g), 1)), g).fit()


def one_way(groups, variance, rng):
    """Cover the variance of groups of five rows."""
    result = one_way_fit(groups, variance, rng)
    tables = {method: result.variance_intervals(method=method) for method in ("profile", "wald")}
    return {method: covered(table, variance)[0] for method, table in tables.items()}


def slopes(groups, sd, rho, rng):
    """Cover the variances and the correlation of random intercepts and slopes, at six visits."""
    data, cov = panel(groups, 6), [[1, rho * sd], [rho * sd, sd**2]]
    level, slope = rng.multivariate_normal([0, 0], cov, groups)[data["g"]].T
    data["y"] = level + slope * data["t"] + rng.normal(size=len(data))
    result, truth = M("y ~ t + (t | g)", data).fit(), [1, sd**2, rho, 1]
    hits = covered(result.variance_components, truth)
    wald = covered(result.variance_intervals(method="wald"), truth)[2]
    return {"intercept": hits[0], "slope": hits[1], "correlation": hits[2], "wald": wald}


def serial(groups, phi, rng):
    """Cover a random intercept's variance and an AR(1) correlation, at eight visits."""
    data, lags = panel(groups, 8), np.abs(np.subtract.outer(range(8), range(8)))
    data["y"] = rng.multivariate_normal(np.zeros(8), 0.5 + phi**lags, groups).ravel()
    result, truth = M("y ~ t + (1 | g)", data, correlation=hd.AR1("g", "t")).fit(), [0.5, 1, phi]
    hits = covered(result.variance_components, truth)
    wald = covered(result.variance_intervals(method="wald"), truth)[0]
    return {"intercept": hits[0], "residual": hits[1], "phi": hits[2], "wald": wald}


def boundary(groups, slope, rng):
    """Reject a random intercept, or a random slope, whose variance is zero."""
    data = panel(groups, 6 if slope else 5)
    data["y"] = slope * rng.normal(size=groups)[data["g"]] + rng.normal(size=len(data))
    formulas = ("y ~ t + (1 | g)", "y ~ t + (t | g)") if slope else ("y ~ 1", "y ~ (1 | g)")
    row = hd.compare(*(M(formula, data).fit() for formula in formulas)).iloc[1]
    return {"mixture": row["pvalue"] < 0.05, "plain": row["lr"] > (5.991 if slope else 3.841)}


def empirical(groups, rng):
    """Cover an arm's effect on the slope, when the model leaves out the random slopes."""
    data = panel(groups, 5)
    level, slope = rng.normal(size=(2, groups))[:, data["g"]]
    data["arm"] = data["g"] % 2
    data["y"] = level + 0.5 * slope * data["t"] + rng.normal(size=len(data))
    model = M("y ~ arm * t + (1 | g)", data[data["t"] < rng.integers(3, 8, groups)[data["g"]]])
    return {
        kind: model.fit(cov_type=kind).pvalues["arm:t"] > 0.05
        for kind in ("cr2", "cr3", "cr0", "model")
    }


def bootstrap(groups, rng):
    """Cover the mean and the groups' variance by a bootstrap of 99 draws."""
    draws = one_way_fit(groups, 1, rng).bootstrap(99, seed=int(rng.integers(2**31)))
    auto, plain = (
        covered(draws.conf_int(method=method).set_axis(["lower", "upper"], axis=1), [0, 1, 1])
        for method in ("auto", "percentile")
    )
    return {
        "mean": auto[0],
        "variance": auto[1],
        "percentile mean": plain[0],
        "percentile": plain[1],
    }


# Each study's runs, limits and designs. Baselines are printed, but held to no limit.
STUDIES = {
    one_way: (500, COVERAGE, [(3, 1), (5, 1), (5, 0.1), (10, 1), (10, 0.1), (30, 0.1), (30, 0.03)]),
    slopes: (
        250,
        COVERAGE,
        [(6, 0.3, 0), (10, 0.2, 0.5), (10, 0.5, -0.5), (20, 0.1, 0), (20, 0.3, 0.8)],
    ),
    serial: (250, COVERAGE, [(8, 0.3), (20, 0.7)]),
    boundary: (1000, SIZE, [(6, False), (20, False), (15, True)]),
    empirical: (500, COVERAGE, [(10,), (30,)]),
    bootstrap: (200, COVERAGE, [(5,)]),
}
BASELINES = {"wald", "plain", "model", "cr0", "percentile", "percentile mean"}


def run(study, design, seed):
    return study(*design, np.random.default_rng(seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=", ".join(s.__name__ for s in STUDIES))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of runs")
    parser.add_argument("--n-jobs", type=int, default=1)
    options, missed = parser.parse_args(), []
    if unknown := set(options.studies) - {study.__name__ for study in STUDIES}:
        parser.error(f"no such study: {', '.join(unknown)}")
    for study, (runs, (low, high), designs) in STUDIES.items():
        if options.studies and study.__name__ not in options.studies:
            continue
        runs, rates = round(runs * options.scale), {}
        for seed, design in enumerate(designs):
            work = partial(run, study, design)
            found = run_tasks(work, spawn_seeds(seed, runs), n_jobs=options.n_jobs)
            rates[", ".join(map(str, design))] = pd.DataFrame(found).mean()
        table = pd.DataFrame(rates).T
        print(f"\n{study.__doc__} {runs} runs.\n{table.round(3)}", flush=True)
        below, above = (2 * (limit * (1 - limit) / runs) ** 0.5 for limit in (low, high))
        for (design, name), rate in table.stack().items():
            if name not in BASELINES and not low - below <= rate <= high + above:
                missed.append(f"{study.__name__} ({design}), {name}: {rate:.3f}")
    print("\nMissed: " + "; ".join(missed) if missed else "\nAll limits are met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
