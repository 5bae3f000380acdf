"""Simulation studies of hd.ProfileModel. The exit status is 1 if a limit is missed.

Usage: python validation/profiles.py [STUDY ...] [--n-jobs N]

The targets of "default" and "published" come from a separate prototype of the same methods on the
same seeds. A mean or an MSE must be within three Monte Carlo standard errors of its target,
coverage within 0.04, and the numbers of true and false shifts within 0.2.
"""

import argparse
import sys
from functools import partial

import numpy as np
import pandas as pd
from profiles_printed import PRINTED

import hdstat as hd
from hdstat.core.resampling import run_tasks
from hdstat.profiles.fitting.averaging import average
from hdstat.profiles.fitting.covariance import Covariance
from hdstat.profiles.fitting.likelihood import Likelihood

BEAM = hd.FreeFreeBeam(length=1250, width=115, thickness=95)
KINDS = ["independent", "ar1", "gaussian"]
MISSED, REMARKS = [], []


def show(*cells, header=False):
    print("\n" * header + "| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|---" * len(cells) + "|")


def require(holds, what):
    if not holds:
        MISSED.append(what)


def build(data, correlation="auto"):
    roles = {"position": "x", "level": "level", "replicate": "replicate"}
    return hd.ProfileModel.from_formula(
        "deflection ~ force", data, **roles, shape=BEAM, correlation=correlation
    )


def apply(method, model, truth):
    """Fit by a method's name, such as "gfoba bic select"."""
    name, criterion, baseline = method.split() if " " in method else (method, "aic", "in")
    baseline = {"in": True, "out": False, "select": "select"}[baseline]
    if name == "mw":
        return model.fit_mw()
    if name == "spar":
        return model.fit_spar(criterion)
    return model.fit(truth if name == "known" else name, criterion, baseline)


def one_run(design, methods, spoil, seed):
    data = hd.datasets.simulate_profiles(seed=seed, **design)
    truth = data.attrs["shifts"]
    data = spoil(data, np.random.default_rng([1, seed])) if spoil else data
    models = {kind: build(data, kind) for kind in {kind for kind, _ in methods}}
    rows = []
    for kind, method in methods:
        try:
            fit = apply(method, models[kind], truth)
        except hd.InputError:  # a modulus of the wrong sign counts as a miss, and has no error
            rows.append({"coverage": 0, "plain": 0, "refused": 1, "converged": 1})
            continue
        lower, upper = fit.modulus_conf_int()
        found = len(set(fit.shifts) & set(truth))
        rows.append(
            {
                "mean": fit.modulus,
                "mse": (fit.modulus - 100) ** 2,
                "coverage": lower < 100 < upper,
                # The interval before any widening, to which the targets refer.
                "plain": fit.record.mixture.quantile(0.025)
                < 0.01
                < fit.record.mixture.quantile(0.975),
                "widened": not getattr(fit, "separable", True),
                "tp": found,
                "fp": len(fit.shifts) - found + (fit.baseline and "select" in method),
                "right": getattr(fit, "correlation", "") == design.get("correlation", KINDS[0]),
                "refused": 0,
                "converged": fit.converged,
            }
        )
    return rows


def simulate(design, methods, n_seeds, n_jobs, spoil=None):
    """Return a frame for each (correlation, method), with a row for each seed from 0."""
    runs = run_tasks(partial(one_run, design, methods, spoil), range(n_seeds), n_jobs=n_jobs)
    frames = [pd.DataFrame(rows).astype(float) for rows in zip(*runs, strict=True)]
    require(all(frame["converged"].all() for frame in frames), f"convergence in {design}")
    for frame, method in zip(frames, methods, strict=True):
        if frame["refused"].any():
            REMARKS.append(
                f"{method} gave no modulus {frame['refused'].sum():.0f} times in {design}."
            )
    return frames


def cell(frame, column, target=None, se=None, where=""):
    """Format a mean, and hold it to its target. Without `se`, this run's own is used."""
    value, own = frame[column].mean(), frame[column].sem()
    if target is not None:
        slack = {"coverage": 0.04, "plain": 0.04, "tp": 0.2, "fp": 0.2}.get(column, 3 * (se or own))
        require(abs(value - target) <= slack, f"{where}: {column} {value:.3f}, target {target}")
    if column == "mse":
        return f"{value:.3g} ({own:.2g})" if value < 1000 else f"{value:.0f} ({own:.0f})"
    return f"{value:.3f}" if column in ("coverage", "plain") else f"{value:.2f}"


# Correlation, shift scale, shifts; the average's mean and MSE with their standard errors, coverage,
# true and false shifts; GFoBa's MSE with its standard error, and coverage; the MSE of known shifts.
DEFAULT = [
    ("independent", 4.5, 0, 99.90, 0.04, 0.68, 0.05, 0.975, 0, 0, 0.63, 0.04, 0.97, 0.63),
    ("independent", 4.5, 2, 100.07, 0.09, 3.2, 0.2, 0.99, 2, 0.04, 2.8, 0.2, 0.955, 2.7),
    ("independent", 4.5, 5, 100.13, 0.19, 14.0, 1.0, 0.985, 5, 0.11, 42, 12, 0.91, 11.0),
    ("independent", 1, 2, 98.98, 0.12, 6.7, 0.5, 0.975, 1.63, 0.34, 10.9, 0.9, 0.62, 2.7),
    ("independent", 1, 5, 95.57, 0.27, 48, 3, 0.905, 4, 0.55, 125, 6, 0.145, 11.0),
    ("ar1", 4.5, 2, 100.03, 0.21, 8.7, 0.9, 0.985, 2, 0.09, 8.4, 1.3, 0.935, 6.6),
    ("ar1", 4.5, 5, 99.93, 0.42, 36, 3.4, 0.99, 4.99, 0.2, 102, 19, 0.76, 24.5),
    ("ar1", 1, 5, 94.38, 0.40, 64, 5, 0.90, 3.69, 0.49, 118, 8, 0.285, 24.5),
    ("gaussian", 4.5, 2, 100.00, 0.15, 4.7, 0.6, 0.965, 2, 0.03, 5.0, 0.6, 0.95, 4.5),
    ("gaussian", 4.5, 5, 100.09, 0.30, 18, 2, 0.975, 5, 0.1, 25, 7, 0.93, 15.4),
    ("gaussian", 1, 5, 97.48, 0.38, 35, 4, 0.94, 4.38, 0.34, 63, 7, 0.54, 15.4),
]


def default(n_jobs):
    """Set the average beside GFoBa, both with the true correlation and the initial bending in."""
    heads = "Mean", "MSE", "Coverage", "Before widening", "True shifts", "False shifts"
    rivals = "GFoBa MSE", "GFoBa coverage", "MSE, shifts known"
    show("Noise", "Shift scale", "Shifts", *heads, *rivals, header=True)
    for kind, scale, shifts, *goal in DEFAULT:
        design = {"correlation": kind, "shift_scale": scale, "shifts": shifts}
        methods = [(kind, name) for name in ("average", "gfoba", "known")]
        ours, gfoba, known = simulate(design, methods, 400 if kind == KINDS[0] else 200, n_jobs)
        held = partial(cell, where=str(design))
        show(
            *design.values(),
            held(ours, "mean", *goal[0:2]),
            held(ours, "mse", *goal[2:4]),
            held(ours, "coverage"),
            held(ours, "plain", goal[4]),
            held(ours, "tp", goal[5]),
            held(ours, "fp", goal[6]),
            held(gfoba, "mse", *goal[7:9]),
            held(gfoba, "coverage", goal[9]),
            held(known, "mse", goal[10]),
        )


# For 0, 2 and 5 shifts: the mean and the MSE, each with its standard error, and the true shifts.
PUBLISHED = {
    "gfoba aic select": [
        (99.99, 0.01, 0.07, None, 0),
        (100.1, 0.04, 0.75, None, 2),
        (99.4, 0.24, 24, 9, 4.92),
    ],
    "gfoba bic select": [
        (99.99, 0.01, 0.07, None, 0),
        (97.4, 0.3, 43, 8, 1.53),
        (72.7, 1.0, 1110, 55, 1.97),
    ],
    "spar bic select": [
        (100.0, 0.12, 5.9, 1.2, 0),
        (92.2, 0.5, 176, 15, 0.84),
        (64.9, 0.8, 1512, 55, 0.92),
    ],
    "mw": [(100.5, 0.5, 94, 7, 0), (73.9, 0.5, 784, 25, 0), (51.0, 0.3, 2440, 29, 0)],
    "average aic out": [
        (100.02, 0.02, 0.07, None, 0),
        (100.1, 0.06, 0.78, 0.09, 2),
        (100.0, 0.11, 2.4, 0.3, 5),
    ],
}


def published(n_jobs):
    """Run the published methods on independent noise, with the initial bending a candidate."""
    show("Method", "Shifts", "Mean", "MSE", "Coverage", "True shifts", header=True)
    for method, goals in PUBLISHED.items():
        for shifts, goal in zip((0, 2, 5), goals, strict=True):
            n_seeds = 200 if method.startswith("average") else 400
            (frame,) = simulate({"shifts": shifts}, [(KINDS[0], method)], n_seeds, n_jobs)
            held = partial(cell, frame, where=f"{method}, {shifts} shifts")
            cells = held("mean", *goal[:2]), held("mse", *goal[2:4]), held("coverage")
            show(method, shifts, *cells, held("tp", goal[4]))


def tables(n_jobs):
    """Rerun Tables 4.1 to 4.3 on 50 data sets each. Printed figures follow ours, after a slash."""
    heads = "Mean", "MSE", "True shifts", "False shifts"
    show("Noise", "Shifts", "Method", "Criterion", *heads, header=True)
    for (truth, shifts), rows in PRINTED.groupby(["truth", "shifts"], sort=False):
        methods = [
            (name, f"gfoba {criterion} select")
            if name in KINDS
            else (truth, f"{name.lower()} {criterion} select" if criterion else "mw")
            for name, criterion in zip(rows["method"], rows["criterion"], strict=True)
        ]
        frames = simulate({"correlation": truth, "shifts": shifts}, methods, 50, n_jobs)
        for frame, (_, row) in zip(frames, rows.iterrows(), strict=True):
            pairs = [
                "" if pd.isna(row[key]) else f"{frame[key].mean():.2f} / {row[key]:.2f}"
                for key in ("mean", "mse", "tp", "fp")
            ]
            name = f"GFoBa, {row['method']}" if row["method"] in KINDS else row["method"]
            show(truth, shifts, name, row["criterion"].upper(), *pairs)


def thinned(data, rng):
    """Drop four in ten scans, a third of the positions, and the order of the rows."""
    scan = data.groupby(["level", "replicate"]).ngroup().to_numpy()
    place = pd.factorize(data["x"])[0]
    keep = (rng.random(scan.max() + 1) > 0.4)[scan] & (rng.random(place.max() + 1) > 1 / 3)[place]
    return data[keep].sample(frac=1, random_state=rng)


def automatic(n_jobs):
    """Run fit() with every default, on tidy and on untidy data."""
    show("Data", "Seeds", "Right correlation", "Mean", "MSE", "Coverage", header=True)
    cases = [
        (f"{kind}, 5 shifts", {"correlation": kind}, 400 if kind == KINDS[0] else 200, None)
        for kind in KINDS
    ]
    cases += [
        ("ar1, 5 shifts, scans and positions dropped", {"correlation": "ar1"}, 200, thinned),
        ("independent, 60 levels, 15 shifts", {"n_levels": 60, "shifts": 15}, 50, None),
    ]
    for name, design, n_seeds, spoil in cases:
        (frame,) = simulate({"shifts": 5} | design, [("auto", "average")], n_seeds, n_jobs, spoil)
        show(name, n_seeds, *(cell(frame, key) for key in ("right", "mean", "mse", "coverage")))
        require(frame["coverage"].mean() >= 0.93, f"coverage of the default in {name}")
        if design == {"correlation": KINDS[0]}:
            require(frame["mse"].mean() < 20, "the default's MSE with five shifts")


def disturbed(kind, size, data, rng):
    """Add to the scans what the model has no term for."""
    level, u = data["level"].to_numpy() - 1, data["x"].to_numpy() / 625 - 1
    by_scan = rng.standard_normal(150)[10 * level + data["replicate"].to_numpy() - 1]
    by_level, by_point = rng.standard_normal(15)[level], rng.standard_normal(len(data))
    bending = data["force"].to_numpy() * BEAM(data["x"]) / 100
    added = {
        "tilt": by_scan * u,
        "bow": by_scan * u**2,
        "gain": by_scan * bending,
        "spikes": by_point * (rng.random(len(data)) < 0.01),
        "noise at mid-span": by_point * (1 - u**2) ** 2,
        "level tilt": by_level * u,
        "force error": by_level * bending,
    }
    return data.assign(deflection=data["deflection"] + size * added[kind])


def unlike(n_jobs):
    """Run fit() with every default on AR(1) scans with two shifts that break the model."""
    show("Disturbance", "SD", "Mean", "MSE", "Coverage", "Widened", "False shifts", header=True)
    design = {"shifts": 2, "correlation": "ar1"}
    sizes = {"tilt": 1, "bow": 1, "gain": 0.1, "spikes": 8, "noise at mid-span": 1.5}
    for kind, size in [*sizes.items(), ("level tilt", 0.5), *(("force error", s) for s in ERRORS)]:
        spoil = partial(disturbed, kind, size)
        (frame,) = simulate(design, [("auto", "average")], 150, n_jobs, spoil)
        show(kind, size, *(cell(frame, k) for k in ("mean", "mse", "coverage", "widened", "fp")))
        if size != ERRORS[-1]:
            require(frame["coverage"].mean() >= 0.91, f"coverage under {kind}")


ERRORS = (0.02, 0.04)  # of each level's force; the second is a known weak spot

# A design, a method, the number of seeds, and the prototype's MSE, its standard error and coverage.
ROUGH, DENTS = {"shifts": 2, "roughness_sd": 0.25}, {"shifts": 5, "shift_shape": "dent"}
SMALL = {"shifts": 5, "shift_scale": 1}
LIMITS = [
    ("rough levels, 2 shifts", ROUGH, "average", 200, 17, 3, 0.99),
    ("rough levels, 2 shifts", ROUGH, "gfoba", 200, None, None, None),
    ("5 dents", DENTS, "average", 200, 19, 3, 0.905),
    ("5 dents", DENTS, "gfoba", 200, 14, 1.4, 0.93),
    ("9 shifts", {"shifts": 9}, "average", 100, None, None, 0.0),
    ("5 shifts", {"shifts": 5}, "exhaustive", 400, 14.1, 1.5, 0.93),
    ("5 small shifts", SMALL, "exhaustive", 400, 105, 6, 0.18),
    ("5 small shifts", SMALL, "average", 100, None, None, None),
    (
        "5 small shifts, ar1",
        SMALL | {"correlation": "ar1"},
        "gfoba aic select",
        200,
        32,
        None,
        None,
    ),
    (
        "5 small shifts, ar1, 161 points",
        SMALL | {"correlation": "ar1", "n_points": 161},
        *("average", 100, 8.3, 1.1, 0.98),
    ),
]


def limits(n_jobs):
    """Try designs that strain the methods."""
    heads = "Mean", "MSE", "Coverage", "Before widening", "Widened", "False shifts"
    show("Data", "Method", "Seeds", *heads, header=True)
    for name, design, method, n_seeds, mse, se, coverage in LIMITS:
        methods = [(design.get("correlation", KINDS[0]), method)]
        held = partial(cell, *simulate(design, methods, n_seeds, n_jobs), where=f"{name}, {method}")
        cells = held("mean"), held("mse", mse, se), held("coverage"), held("plain", coverage)
        show(name, method, n_seeds, *cells, held("widened"), held("fp"))


def flags(kind, depth, seed):
    data = hd.datasets.simulate_profiles(correlation=kind, seed=seed)
    dent = (data["level"] == 6) & (data["replicate"] == 2) & data["x"].between(500, 710)
    data["deflection"] -= depth * dent
    found = build(data, kind).fit(data.attrs["shifts"]).outliers
    return (6, 2) in found if depth else bool(found)


def outliers(n_jobs):
    """Count flags on 300 data sets: clean ones, and those with a five-point dent in one scan."""
    show("Noise", "Clean, any flag", "Dent of 2 nm found", "Dent of 3 nm found", header=True)
    for kind in KINDS:
        rates = [
            np.mean(run_tasks(partial(flags, kind, depth), range(300), n_jobs=n_jobs))
            for depth in (0, 2, 3)
        ]
        show(kind, *(f"{rate:.2f}" for rate in rates))
        require(rates[0] < 0.11 and rates[2] > 0.95, f"outlier flags under {kind}")


def sampling_gaps(design, seed):
    model = build(hd.datasets.simulate_profiles(seed=seed, **design), KINDS[0])
    likelihood = Likelihood(model._curves, Covariance(KINDS[0], model._scans.position))
    run = partial(average, likelihood.statistics(()).shapes, likelihood.mean_variances, 30, True)
    one = run(np.random.default_rng(0)).mixture
    other = run(np.random.default_rng(1), most_listed=20).mixture
    return (
        abs(one.mean - other.mean) / other.variance**0.5,
        abs((one.variance / other.variance) ** 0.5 - 1),
        np.abs(one.probabilities - other.probabilities).max(),
    )


def sampling(n_jobs):
    """Set the sampled average beside the exact one, or at 60 levels beside another seed's."""
    heads = "Slope, in standard errors", "Standard error, relative", "A shift's probability"
    show("Levels", "Shifts", "Shift scale", "Against", *heads, header=True)
    for design in [
        (21, 6, 4.5),
        (21, 6, 1),
        (21, 13, 4.5),
        (60, 15, 4.5),
        (60, 15, 1),
        (60, 36, 1),
    ]:
        named = dict(zip(("n_levels", "shifts", "shift_scale"), design, strict=True))
        worst = np.max(run_tasks(partial(sampling_gaps, named), range(5), n_jobs=n_jobs), axis=0)
        show(*design, "exact" if design[0] == 21 else "another seed", *(f"{v:.3f}" for v in worst))
        if 2 * design[1] < design[0]:  # with more shifts, the average itself fails
            require(worst.max() < (0.01 if design[0] == 21 else 0.15), f"sampling of {named}")


STUDIES = {
    f.__name__: f
    for f in (automatic, unlike, default, published, tables, limits, outliers, sampling)
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    parser.add_argument("--n-jobs", type=int, default=1)
    options = parser.parse_args()
    for name in options.studies:
        print(f"\n## {name}\n\n{STUDIES[name].__doc__}")
        STUDIES[name](options.n_jobs)
    verdict = [f"MISSED: {what}" for what in MISSED] or ["All limits met."]
    print("", *REMARKS, *verdict, sep="\n")
    sys.exit(bool(MISSED))


if __name__ == "__main__":
    main()
