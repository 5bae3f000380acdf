"""Time mixed-model fits beside the peers, formula handling included.

Usage: python benchmarks/mixed.py [WORKLOAD ...] [--peers-python PATH] [--no-peers]

Python peers: pip install mixedlm-rs mixedlm lme-python interlace-lme polars
R peers: Rscript on PATH, with nlme, lme4, mmrm and jsonlite. Absent peers are reported as such.
"""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mixed_data as data
import pandas as pd
from harness import HERE, command_line, launch, machine, measure, show


class Workload(NamedTuple):
    """A REML fit. `peers` maps R packages to their call, and Python ones to None."""

    make: Callable
    fixed: str
    random: list
    peers: dict
    correlation: tuple = ()
    variance_by: str | None = None

    @property
    def formula(self):
        """The model in lme4's notation."""
        return " + ".join([self.fixed, *self.random])


def lme(fixed, random, *more):
    return {"nlme": f"lme({', '.join([fixed, 'd', random, *more])})"}


def lmer(formula):
    return {"lme4": f"lmer({formula}, d, control = lmerControl(calc.derivs = FALSE))"}


GROWTH, SCANS, TRIAL = "y ~ t * arm + x", "y ~ cond + s + c", "y ~ base + arm * visit"
NESTED = ["(1 | subject:trial)", "(1 | subject)"]
RUST = dict.fromkeys(["mixedlm-rs", "lme-python", "mixedlm"])
WORKLOADS = {
    "sleepstudy": Workload(
        data.sleepstudy,
        "Reaction ~ Days",
        ["(1 + Days | Subject)"],
        lme("Reaction ~ Days", "~ Days | Subject") | RUST,
    ),
    "ovary_ar1": Workload(
        data.ovary,
        "follicles ~ s + c",
        ["(1 | Mare)"],
        lme("follicles ~ s + c", "~ 1 | Mare", "corAR1(form = ~ t | Mare)"),
        ("AR1", "Mare", "t"),
    ),
    "slope_ar1": Workload(
        lambda: data.growth(1, 2000, 0.5),
        GROWTH,
        ["(1 + t | id)"],
        lme(GROWTH, "~ t | id", "corAR1(form = ~ t | id)"),
        ("AR1", "id", "t"),
    ),
    "nested_ar1": Workload(
        data.ar1_scans,
        SCANS,
        NESTED,
        lme(SCANS, "~ 1 | subject/trial", "corAR1(form = ~ t | subject/trial)")
        | {"interlace-lme": None},
        ("AR1", "subject:trial", "t"),
    ),
    "nested_gauss": Workload(
        data.gaussian_scans,
        SCANS,
        NESTED,
        lme(
            SCANS,
            "~ 1 | subject/trial",
            "corGaus(form = ~ t | subject/trial, nugget = TRUE)",
            "varIdent(form = ~ 1 | cond)",
        ),
        ("Gaussian", "subject:trial", "t", True),
        "cond",
    ),
    "mmrm_us": Workload(
        lambda: data.trial(4),
        TRIAL,
        [],
        {"mmrm": f"mmrm({TRIAL} + us(visit | id), d)", "mixedlm-rs": None},
        ("Unstructured", "id", "t"),
    ),
    "million": Workload(
        lambda: data.growth(5, 100_000, 0.0), "y ~ t + x", ["(1 + t | id)"], {"mixedlm-rs": None}
    ),
    "insteval": Workload(
        data.insteval,
        "y ~ service",
        ["(1 | s)", "(1 | d)", "(1 | dept)"],
        lmer("y ~ service + (1 | s) + (1 | d) + (1 | dept)") | {"mixedlm": None},
    ),
    "slope_car1_untidy": Workload(
        lambda: data.untidy(data.growth(6, 2000, 0.5), 0.4),
        GROWTH,
        ["(1 + t | id)"],
        lme(GROWTH, "~ t | id", "corCAR1(form = ~ t | id)"),
        ("ContinuousAR1", "id", "t"),
    ),
    "slope_gauss_untidy": Workload(
        lambda: data.untidy(data.growth(7, 2000, 0.5), 0.4),
        GROWTH,
        ["(1 + t | id)"],
        lme(GROWTH, "~ t | id", "corGaus(form = ~ t | id, nugget = TRUE)"),
        ("Gaussian", "id", "t", True),
    ),
    "million_untidy": Workload(
        lambda: data.untidy(data.growth(8, 125_000, 0.0), 0.4),
        "y ~ t + x",
        ["(1 + t | id)"],
        {"mixedlm-rs": None},
    ),
}


def contender(name, job, file):
    """Return the call that fits `job` with one Python package and gives its log-likelihood."""
    frame = pd.read_csv(file)
    if name == "hdstat":
        import hdstat as hd

        correlation = (
            getattr(hd, job.correlation[0])(*job.correlation[1:]) if job.correlation else None
        )
        options = {"correlation": correlation, "variance_by": job.variance_by}
        return lambda: hd.MixedModel.from_formula(job.formula, frame, **options).fit().llf
    warnings.simplefilter("ignore")
    if name == "mixedlm-rs":
        from mixedlm_rs import mixedlm

        # It has no residual structures; an effect for each visit reaches the same likelihood.
        slopes, group = (job.random or ["(0 + visit | id)"])[0].strip("()").split(" | ")
        return lambda: mixedlm(job.fixed, frame, groups=group, re_formula="~" + slopes).fit().llf
    if name == "mixedlm":
        import mixedlm

        return lambda: mixedlm.lmer(job.formula, frame).logLik().value
    if name == "lme-python":
        import lme_python
        import polars

        frame = polars.read_csv(file)
        return lambda: lme_python.lmer(job.formula, data=frame, reml=True).reml_criterion / -2
    import interlace

    frame["series"] = frame["subject"] + frame["trial"]
    terms = ["(1 | series)", "(1 | subject)"]
    return lambda: interlace.fit(job.fixed, frame, random=terms, correlation=interlace.AR1("t")).llf


def compare(name, file, options):
    job = WORKLOADS[name]
    job.make().to_csv(file, index=False, float_format="%.10g")
    ours = launch([sys.executable, __file__, name, "--run", "hdstat", file])
    if "failed" in ours:
        sys.exit(f"{name}: {ours['failed']}")
    own = name, f"{ours['seconds']:.3g}", f"{ours['megabytes']:.0f}"
    if options.no_peers:
        show(*own, "", "", "", "")
    for peer, call in {} if options.no_peers else job.peers.items():
        python = [options.peers_python, __file__, name, "--run", peer, file]
        theirs = launch(["Rscript", HERE / "mixed_peers.R", peer, file, call] if call else python)
        if "failed" in theirs:
            show(*own, peer, theirs["failed"], "", "")
        else:
            ratio, gain = theirs["seconds"] / ours["seconds"], ours["llf"] - theirs["llf"]
            show(
                *own,
                f"{peer} {theirs['version']}",
                f"{theirs['seconds']:.3g}",
                f"{ratio:.1f}",
                f"{gain:.0e}",
            )


def main():
    parser = command_line(__doc__, list(WORKLOADS))
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        fit = contender(options.run[0], WORKLOADS[options.workloads[0]], options.run[1])
        return measure(lambda: {"llf": float(fit())}, options.run[0])
    print(machine(), "\n")
    show("Workload", "hdstat, s", "Peak MB", "Peer", "Peer, s", "Ratio", "llf gain", header=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.workloads:
            compare(name, Path(folder) / "data.csv", options)


if __name__ == "__main__":
    main()
