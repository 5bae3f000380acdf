"""Rerun the simulations of Fan and Han's talk "FDR Control under Dependency" (2014).

Usage: python validation/multitest_talk.py [PART ...] [--n-jobs N]

RE is the relative error of the estimated FDP, over the runs that made a false discovery.
"""

import runpy
from functools import partial

import numpy as np
import pandas as pd
from multitest_common import TESTS, Report, errors_and_power, parser
from scipy import optimize

import hdstat as hd
from hdstat.core.resampling import run_tasks
from hdstat.datasets.multitest import standard_noise
from hdstat.solvers.lad import least_absolute_deviations

N, P, CRITICAL = 500, 1000, 2.576
TRUE = np.arange(P) < 50
LOADINGS = np.random.default_rng(2014).uniform(-1, 1, (P, 3))
SD = np.sqrt(1 + (LOADINGS**2).sum(axis=1))
# The talk's mean and SD of RE, with the covariance known and from POET.
BY_FIT = {
    "lad": ("0.18 / 0.58", "0.16 / 0.58"),
    "ls": ("0.16 / 0.54", "0.14 / 0.54"),
    "trimmed": ("", ""),
    "scad": ("0.07 / 0.53", "0.04 / 0.52"),
}
BY_NOISE = {
    ("normal", "normal"): ("0.17 / 0.64", "0.17 / 0.64"),
    ("normal", "t5"): ("0.11 / 0.59", "0.09 / 0.57"),
    ("t5", "t5"): ("0.16 / 0.64", "0.14 / 0.65"),
}


def normal_statistics(seed, mean):
    rng = np.random.default_rng(seed)
    return mean * TRUE + LOADINGS @ rng.standard_normal(3) + rng.standard_normal(P)


def estimates(z, cov, fits):
    """Return the true FDP, each fit's estimate, and Storey's and Efron's."""
    tables = [hd.PFA(z, cov).fit(3, fit).fdp(critical=CRITICAL, pi0=1).iloc[0] for fit in fits]
    sd = np.sqrt(np.diag(cov.covariance)) if hasattr(cov, "covariance") else SD
    true = errors_and_power(np.abs(z / sd) > CRITICAL, TRUE)[0]
    return [true, *(t["fdp"] for t in tables), tables[0]["storey_fdp"], tables[0]["efron_fdp"]]


def known_run(seed):
    return estimates(normal_statistics(seed, np.sqrt(N)), (LOADINGS, 1), BY_FIT)


def poet_run(noises, fits, seed):
    rng = np.random.default_rng(seed)
    Y = TRUE + standard_noise(rng, noises[0], (N, 3)) @ LOADINGS.T
    Y += standard_noise(rng, noises[1], (N, P))
    z, poet = np.sqrt(N) * Y.mean(axis=0), hd.POET(Y).fit(3, 0.5)
    # As in the talk, the variances are known and POET supplies only the correlations.
    rescaled = z / SD * np.sqrt(np.diag(poet.covariance))
    return estimates(z, (LOADINGS, 1), fits), estimates(rescaled, poet, fits)


def relative_errors(runs):
    runs = runs[runs[:, 0] > 0]
    return runs[:, 1:] / runs[:, :1] - 1


def spread(values):
    return f"{values.mean():.2f} / {values.std(ddof=1):.2f}"


def equicorrelation(report, repeat):
    report.table("Realised factor", "Talk's V", "Ours")
    p = 100_000  # so many that the first component is the factor itself; V is for 1,000 of them
    # V is capped at the rejections, so these residuals reject nine tests in ten. Their mean is 0.
    residuals = np.where(np.arange(p) % 10, 10, -90)
    expected = [(0.43, 0.43), (22.8, 22.75), (252.5, 252.49), (747.5, 747.51)]
    for w, (talk, exact) in enumerate(expected):
        model = hd.PFA(0.8 * w + residuals, (np.full(p, 0.8), 0.36))
        table = model.fit(1, "ls", alternative="greater").fdp(critical=2)
        ours = table["false_discoveries"].iloc[0] * 1000 / p
        report.row(f"W = {w}", talk, f"{ours:.2f}", met=abs(ours - exact) <= 0.01)


def known(report, repeat):
    runs = repeat(known_run, 1000)
    report.table("Known covariance, 1,000 runs", "Talk's RE, mean / SD", "Ours")
    for (fit, talk), errors in zip(BY_FIT.items(), relative_errors(runs).T, strict=False):
        met = 0.12 <= errors.mean() <= 0.30 and 0.50 <= errors.std() <= 0.80
        report.row(fit, talk[0], spread(errors), met=None if fit == "ls" else met)
    report.table("Estimate", "SD of its error in FDP")
    for name, column in {"PFA, LAD": 1, "Storey": -2, "Efron": -1}.items():
        sd = np.std(runs[:, column] - runs[:, 0])
        report.row(name, f"{sd:.3f}", met=sd < 0.06 if column == 1 else None)


def poet(report, repeat):
    report.table("Factors, noise, fit; 200 runs", "Talk, known", "Ours", "Talk, POET", "Ours")
    for noises, talk in BY_NOISE.items():
        fits = list(BY_FIT) if noises == ("normal", "normal") else ["lad"]
        runs = repeat(partial(poet_run, noises, fits), 200)
        for j, fit in enumerate(fits):
            a, b = (relative_errors(runs[:, side])[:, j] for side in (0, 1))
            means, stated = (a.mean(), b.mean()), talk if fit == "lad" else BY_FIT[fit]
            met = min(means) >= 0 and max(means) <= 0.40 and np.ptp(means) < 0.07
            cells = stated[0], spread(a), stated[1], spread(b)
            report.row(", ".join([*noises, fit]), *cells, met=met if fit == "lad" else None)


def raw_run(design, seed):
    samples, expression, effects = hd.datasets.simulate_expression(seed=seed, **design)
    model, errors = hd.PFA.from_formula("~ group", samples, expression), []
    for result in (model.fit(), model.fit(method="sample")):
        true = errors_and_power(result.unadjusted_pvalues <= 0.01, effects != 0)[0]
        errors.append(result.fdp(0.01)["fdp"].iloc[0] - true)
    return errors


def raw(report, repeat):
    report.table("Mean error of FDP at p = 0.01; 300 runs", "Default", "Textbook")
    designs = {"base": ({}, -0.03, 0.03), "small_n": ({"n": 15, "p": 3226, "size": 5}, 0, 0.10)}
    for name, (design, low, high) in designs.items():
        default, textbook = repeat(partial(raw_run, design), 300).mean(axis=0)
        report.row(name, f"{default:+.3f}", f"{textbook:+.3f}", met=low <= default <= high)


def power_run(seed):
    result = hd.PFA(normal_statistics(seed, 4), (LOADINGS, 1)).fit()
    return [errors_and_power(q <= 0.1, TRUE) for q in (result.unadjusted_qvalues, result.qvalues)]


def power(report, repeat):
    report.table("Known covariance, effects of 4; FDR / power, 300 runs", "Plain BH", "Adjusted")
    means = repeat(power_run, 300).mean(axis=0)
    met = means[1, 0] <= 0.115 and means[1, 1] >= 0.85
    report.row("The talk's design", *(f"{a:.3f} / {b:.2f}" for a, b in means), met=met)


def lad_gap(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((300, 5)), rng.standard_t(2, 300)
    best = -optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(5), bounds=(-1, 1)).fun
    return abs(np.abs(y - X @ least_absolute_deviations(X, y)).sum() - best)


def invariance_gap(seed):
    rng = np.random.default_rng(seed)
    samples, Y, _ = hd.datasets.simulate_expression(covariates=True, seed=seed)
    nuisance = pd.get_dummies(samples[["age", "batch"]], dtype=float) @ rng.normal(size=(4, 2000))
    changed = (Y + nuisance.to_numpy()) * rng.lognormal(0, 3, 2000)
    changed = changed.iloc[rng.permutation(60), rng.permutation(2000)]
    first, second = (
        hd.PFA.from_formula("~ .", rows, values).fit(contrast="group", moderate=False).tvalues
        for rows, values in ((samples, Y), (samples.iloc[::-1], changed))
    )
    return (first - second).abs().max()


def exactness(report, repeat):
    cases = runpy.run_path(str(TESTS / "cases.py"))
    gaps = {name: cases["gap"](name) for name in cases["CASES"]}
    report.table("Check", "Largest gap", "Limit")
    for name, gap, limit in [
        ("POETCmin, against R", gaps.pop("poet_cmin"), 2e-3),
        (f"{len(gaps)} other cases, against R", max(gaps.values()), 1e-8),
        ("LAD objective, against a linear program", repeat(lad_gap, 20).max(), 1e-8),
        ("t, after reordering, rescaling, nuisance", repeat(invariance_gap, 20).max(), 1e-6),
    ]:
        report.row(name, f"{gap:.0e}", f"{limit:.0e}", met=gap <= limit)


PARTS = {part.__name__: part for part in (equicorrelation, known, poet, raw, power, exactness)}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("parts", nargs="*", default=list(PARTS))
    options, report = arguments.parse_args(), Report()

    def repeat(task, runs):
        seeds = range(options.seed, options.seed + runs)
        return np.array(run_tasks(task, seeds, n_jobs=options.n_jobs, label="Simulating"))

    for name in options.parts:
        PARTS[name](report, repeat)
    report.finish()


if __name__ == "__main__":
    main()
