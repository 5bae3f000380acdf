"""Simulation studies of hd.ProfileModel. The exit status is 1 if a limit is missed.

Usage: python validation/profiles.py [STUDY ...] [--n-jobs N]

Limits on coverage come from the nominal 95%, with room for Monte Carlo error. The targets of
"published" come from a separate implementation of the same methods on the same seeds: a mean or an
MSE must be within three standard errors of its target, and the number of true shifts within 0.2.
"""

import argparse
import sys
import warnings
from dataclasses import replace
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


def build(data, correlation="auto", shape=BEAM, **options):
    roles = {"position": "x", "level": "level", "replicate": "replicate"}
    return hd.ProfileModel.from_formula(
        "deflection ~ force", data, **roles, shape=shape, correlation=correlation, **options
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


def one_run(design, methods, spoil, options, seed):
    data = hd.datasets.simulate_profiles(seed=seed, **design)
    truth, modulus = data.attrs["shifts"], data.attrs["modulus"]
    data = spoil(data, np.random.default_rng([1, seed])) if spoil else data
    options = options(np.random.default_rng([2, seed])) if callable(options) else options
    models = {kind: build(data, kind, **options) for kind in {kind for kind, _ in methods}}
    rows = []
    for kind, method in methods:
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                fit = apply(method, models[kind], truth)
            lower, upper = fit.modulus_conf_int()
        except hd.InputError:  # a refused modulus counts as a miss, and has no error
            rows.append({"coverage": 0, "refused": 1, "converged": 1})
            continue
        found = len(set(fit.shifts) & set(truth))
        rows.append(
            {
                "mean": 100 * fit.modulus / modulus,
                "mse": (100 * fit.modulus / modulus - 100) ** 2,
                "coverage": lower < modulus < upper,
                "width": min(100 * (upper - lower) / modulus, 1e9),
                "misfit": fit.record.shape_test.misfit,
                "tp": found,
                "fp": len(fit.shifts) - found + (fit.baseline and "select" in method),
                "refused": 0,
                "converged": fit.converged,
            }
        )
    return rows


def simulate(design, methods, n_seeds, n_jobs, spoil=None, options=None):
    """Return a frame for each (correlation, method), with a row for each seed from 0."""
    run = partial(one_run, design, methods, spoil, options or {})
    runs = run_tasks(run, range(n_seeds), n_jobs=n_jobs)
    columns = ["mean", "mse", "coverage", "width", "misfit", "tp", "fp", "refused", "converged"]
    frames = [pd.DataFrame(rows, columns=columns).astype(float) for rows in zip(*runs, strict=True)]
    require(all(frame["converged"].all() for frame in frames), f"convergence in {design}")
    return frames


def cell(frame, column, target=None, se=None, where=""):
    """Format a mean, and hold it to its target. Without `se`, this run's own is used."""
    value, own = frame[column].mean(), frame[column].sem()
    if target is not None:
        slack = 0.2 if column == "tp" else 3 * (se or own)
        require(abs(value - target) <= slack, f"{where}: {column} {value:.3f}, target {target}")
    if column == "mse":
        return f"{value:.3g} ({own:.2g})" if value < 1000 else f"{value:.0f} ({own:.0f})"
    return f"{value:.3f}" if column == "coverage" else f"{value:.2f}"


def default(n_jobs):
    """Set the average beside GFoBa, both with the true correlation and the initial bending in."""
    rivals = "GFoBa MSE", "GFoBa coverage", "MSE, shifts known"
    show("Noise", "Shifts", "Mean", "MSE", "Coverage", *rivals, header=True)
    for kind, shifts in [(KINDS[0], 0), *((kind, n) for kind in KINDS for n in (2, 5))]:
        methods = [(kind, name) for name in ("average", "gfoba", "known")]
        ours, gfoba, known = simulate({"correlation": kind, "shifts": shifts}, methods, 200, n_jobs)
        cells = [cell(ours, key) for key in ("mean", "mse", "coverage")]
        show(kind, shifts, *cells, cell(gfoba, "mse"), cell(gfoba, "coverage"), cell(known, "mse"))
        require(ours["coverage"].mean() >= 0.92, f"coverage with {shifts} shifts under {kind}")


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
}


def published(n_jobs):
    """Run the published methods on independent noise, with the initial bending a candidate."""
    show("Method", "Shifts", "Mean", "MSE", "Coverage", "True shifts", header=True)
    for method, goals in PUBLISHED.items():
        for shifts, goal in zip((0, 2, 5), goals, strict=True):
            (frame,) = simulate({"shifts": shifts}, [(KINDS[0], method)], 400, n_jobs)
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
        "noise at mid-span": by_point * (1 - u**2) ** 2,
        "level tilt": by_level * u,
        "force error": by_level * bending,
    }
    return data.assign(deflection=data["deflection"] + size * added[kind])


def either_sign(count, data, rng):
    """Add shifts of the simulator's sizes, but of either sign."""
    jumps = np.zeros(data["level"].max() + 1)
    steps = 2 + rng.choice(len(jumps) - 2, count, replace=False)
    jumps[steps] = 4.5 * rng.uniform(3, 13, count) * rng.choice([-1, 1], count)
    return data.assign(
        deflection=data["deflection"] + jumps.cumsum()[data["level"]] * BEAM(data["x"]) / 100
    )


def misrecorded(data, rng):
    return data.assign(force=data["force"] * rng.normal(1, 0.04, 16)[data["level"]])


def moved(data, rng):
    return data.assign(x=data["x"] + 60)


def mismeasured(stated, rng):
    """Return a beam whose dimensions are off by 0.5%, 2% and 2%, and which says so if `stated`."""
    errors = {"length": 0.005 * 1250, "width": 0.02 * 115, "thickness": 0.02 * 95}
    sizes = {name: rng.normal(getattr(BEAM, name), se) for name, se in errors.items()}
    ses = {f"{name}_se": se * stated for name, se in errors.items()}
    # The trench stays centred, so that the positions still lie on the beam.
    return {"shape": replace(BEAM, start=(1250 - sizes["length"]) / 2, **sizes, **ses)}


def study(cases, n_jobs):
    """Run fit() with every default. A case may give the least coverage and the greatest RMSE."""
    heads = "Mean", "RMSE", "Coverage", "Median width", "Refused", "Misfit reported"
    show("Data", "Runs", *heads, header=True)
    frames = {}
    for name, case in cases.items():
        runs, spoil, options = case.get("runs", 130), case.get("spoil"), case.get("options")
        (frame,) = simulate(case["design"], [("auto", "average")], runs, n_jobs, spoil, options)
        rmse, width = frame["mse"].mean() ** 0.5, frame["width"].median()
        cells = f"{frame['mean'].mean():.1f}", f"{rmse:.1f}", cell(frame, "coverage")
        width = f"{width:.1f}" if width < 1e6 else "unbounded"
        show(name, runs, *cells, width, cell(frame, "refused"), cell(frame, "misfit"))
        require(frame["coverage"].mean() >= case.get("coverage", 0.93), f"coverage in {name}")
        require(rmse <= case.get("rmse", np.inf), f"RMSE in {name}")
        frames[name] = frame
    refused = pd.concat(frames.values())["refused"]
    REMARKS.append(f"A modulus was refused in {refused.sum():.0f} of {len(refused)} runs.")
    require(refused.mean() <= 0.01, "refusals of the right beam")
    return frames


AR1 = {"correlation": "ar1"}


def shifted(n_jobs):
    """Try many shifts, small ones, mixed signs, dents, errors in the forces, and 8 to 60 levels."""
    signs = {n: {"design": {"shifts": 0}, "spoil": partial(either_sign, n)} for n in (5, 9)}
    slips = {
        s: {"design": AR1, "spoil": partial(disturbed, "force error", s)} for s in (0.02, 0.04)
    }
    cases = {
        "2 shifts": {"design": {}, "rmse": 2.4},
        "5 shifts": {"design": {"shifts": 5}, "rmse": 20**0.5},
        "9 shifts": {"design": {"shifts": 9}, "rmse": 23},
        "5 shifts at scale 1, AR(1)": {"design": AR1 | {"shifts": 5, "shift_scale": 1}},
        "5 shifts at scale 0.5": {"design": {"shifts": 5, "shift_scale": 0.5}},
        "5 shifts of either sign": signs[5],
        "9 shifts of either sign": signs[9] | {"coverage": 0.87},
        "5 dents": {"design": {"shifts": 5, "shift_shape": "dent"}, "coverage": 0.87},
        "force errors of 2%, AR(1)": slips[0.02],
        "force errors of 4%, AR(1)": slips[0.04] | {"rmse": 16},
        "recorded forces off by 4%, AR(1)": {"design": AR1, "spoil": misrecorded, "coverage": 0},
        "8 levels, 1 shift": {"design": {"n_levels": 8, "shifts": 1}},
        "8 levels, 3 shifts": {"design": {"n_levels": 8, "shifts": 3}},
        "30 levels, 8 shifts": {"design": {"n_levels": 30, "shifts": 8}, "runs": 40},
        "60 levels, 15 shifts of either sign": {
            "design": {"n_levels": 60, "shifts": 0},
            "spoil": partial(either_sign, 15),
            "runs": 30,
        },
    }
    study(cases, n_jobs)


def untidy(n_jobs):
    """Spoil AR(1) scans with two shifts, in the ways that a laboratory's are spoilt."""
    mess = AR1 | {"gap_share": 0.02, "n_spikes": 2, "grid_offset": 0.25}
    sizes = {"tilt": 1, "bow": 1, "gain": 0.1, "noise at mid-span": 1.5, "level tilt": 0.5}
    cases = {
        "tidy": {"design": AR1},
        "2% gaps, two spikes a scan, grids off by a quarter step": {"design": mess},
        "the same with 3 scans a level": {"design": mess | {"n_replicates": 3}},
        "20% gaps": {"design": AR1 | {"gap_share": 0.2}},
        "scans and positions dropped": {"design": AR1, "spoil": thinned},
        "rough levels": {"design": AR1 | {"roughness_sd": 0.25}},
        **{k: {"design": AR1, "spoil": partial(disturbed, k, sd)} for k, sd in sizes.items()},
        "edges off by 60 nm, fitted": {
            "design": AR1,
            "spoil": moved,
            "options": {"fit_edges": True},
        },
        "dimensions off, errors stated": {"design": AR1, "options": partial(mismeasured, True)},
        "dimensions off, taken as exact": {
            "design": AR1,
            "options": partial(mismeasured, False),
            "coverage": 0,
        },
    }
    tidy, messy, *_ = study(cases, n_jobs).values()
    require(messy["width"].median() < 1.5 * tidy["width"].median(), "the width on untidy scans")


def beams(n_jobs):
    """Fit the wrong beam to 60 data sets of each kind, and count how often it is refused."""
    show("The specimen", "Shifts", "Edges fitted", "Refused", header=True)
    for truth, modulus in [(BEAM.other_ends(), 25), (BEAM, 100)]:
        for count, edges in [(2, False), (5, False), (2, True)]:
            design = AR1 | {"beam": truth, "modulus": modulus, "shifts": count}
            options = {"shape": truth.other_ends(), "fit_edges": edges}
            (frame,) = simulate(design, [("auto", "average")], 60, n_jobs, None, options)
            show(truth.title, count, "yes" if edges else "no", cell(frame, "refused"))
            require(frame["refused"].mean() >= 0.95, f"refusal of the wrong beam in {design}")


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
    run = partial(
        average, likelihood.statistics(()).shapes, likelihood.mean_variances(()), 30, True
    )
    one = run(np.random.default_rng(0)).mixture
    other = run(np.random.default_rng(1), most_listed=20).mixture
    return (
        abs(one.median - other.median) / other.error,
        abs(one.error / other.error - 1),
        np.abs(one.probabilities - other.probabilities).max(),
    )


def sampling(n_jobs):
    """Set the sampled average beside the exact one, or at 60 levels beside another seed's."""
    heads = "Slope, in standard errors", "Standard error, relative", "A shift's probability"
    show("Levels", "Shifts", "Shift scale", "Against", *heads, header=True)
    for design in [
        (21, 6, 1),
        (21, 13, 4.5),
        (60, 15, 1),
        (60, 36, 1),
    ]:
        named = dict(zip(("n_levels", "shifts", "shift_scale"), design, strict=True))
        worst = np.max(run_tasks(partial(sampling_gaps, named), range(3), n_jobs=n_jobs), axis=0)
        show(*design, "exact" if design[0] == 21 else "another seed", *(f"{v:.3f}" for v in worst))
        if 2 * design[1] < design[0]:
            require(worst.max() < (0.01 if design[0] == 21 else 0.15), f"sampling of {named}")


STUDIES = {
    f.__name__: f for f in (shifted, untidy, beams, default, published, tables, outliers, sampling)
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
