"""Time profile fits, from the frame to the modulus and its interval.

Usage: python benchmarks/profiles.py [WORKLOAD ...] [--peers-python PATH] [--no-peers]

No other package selects or averages over shifts, so peers run only where the shifts are given.
Python peers: pip install mixedlm lme-python polars
R peers: Rscript on PATH, with nlme, lme4 and jsonlite. Absent peers are reported as such.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from harness import HERE, command_line, launch, machine, measure, show

SHIFTS = [3, 12]
MIXED = "deflection ~ bending + cell + (1 | group) + (1 | scan)"


class Workload(NamedTuple):
    """Levels, replicates and points; the true correlation; and how shifts are handled."""

    size: tuple
    noise: str
    shifts: str
    peers: tuple = ()


SMALL, USUAL = (15, 10, 30), (15, 10, 161)
WORKLOADS = {
    "given_30": Workload(SMALL, "independent", "given", ("nlme", "lme4", "mixedlm", "lme-python")),
    "given_30_ar1": Workload(SMALL, "ar1", "given", ("nlme",)),
    "given_30_gaussian": Workload(SMALL, "gaussian", "given", ("nlme",)),
    "given_161": Workload(USUAL, "independent", "given", ("nlme", "mixedlm", "lme-python")),
    **{
        f"{shifts}_161_{noise}": Workload(USUAL, noise, shifts)
        for shifts in ("average", "gfoba")
        for noise in ("independent", "ar1", "gaussian")
    },
    "exhaustive_161_ar1": Workload(USUAL, "ar1", "exhaustive"),
    "average_1610_points": Workload((15, 10, 1610), "ar1", "average"),
    "average_100_replicates": Workload((15, 100, 161), "ar1", "average"),
    "average_60_levels": Workload((60, 10, 161), "ar1", "average"),
    "gfoba_60_levels": Workload((60, 10, 161), "ar1", "gfoba"),
}


def write(job, file):
    """Simulate, with a shift for every three levels unless given; add the columns of the peers."""
    import hdstat as hd

    sizes = dict(zip(("n_levels", "n_replicates", "n_points"), job.size, strict=True))
    shifts = SHIFTS if job.shifts == "given" else job.size[0] // 3
    data = hd.datasets.simulate_profiles(
        shifts=shifts, correlation=job.noise, initial_sd=1, **sizes
    )
    if job.peers:
        data["step"] = pd.factorize(data["x"])[0]
        data["bending"] = data["force"] * hd.FreeFreeBeam(1250, 115, 95)(data["x"]) / 100
        data["group"] = "k" + data["level"].astype(str)
        data["scan"] = data["group"] + "i" + data["replicate"].astype(str)
        segment = sum(data["level"] > h for h in SHIFTS)
        data["cell"] = "s" + segment.astype(str) + "j" + data["step"].astype(str)
    data.to_csv(file, index=False, float_format="%.10g")


def contender(name, job, file):
    """Return the call that fits `job` with one Python package and gives its log-likelihood."""
    frame = pd.read_csv(file)
    if name == "hdstat":
        return lambda: our_fit(job, frame).llf
    warnings.simplefilter("ignore")
    if name == "mixedlm":
        import mixedlm

        return lambda: mixedlm.lmer(MIXED, frame, REML=False).logLik().value
    import lme_python
    import polars

    frame = polars.read_csv(file)
    return lambda: lme_python.lmer(MIXED, data=frame, reml=False).log_likelihood


def our_fit(job, frame):
    import hdstat as hd

    given = job.shifts == "given"
    result = hd.ProfileModel.from_formula(
        "deflection ~ force",
        frame,
        position="x",
        level="level",
        replicate="replicate",
        shape=hd.FreeFreeBeam(1250, 115, 95),
        correlation=job.noise if given else "auto",
    ).fit(SHIFTS if given else job.shifts)
    result.modulus_conf_int()
    return result


def compare(name, file, options):
    job = WORKLOADS[name]
    write(job, file)
    ours = launch([sys.executable, __file__, name, "--run", "hdstat", file])
    if "failed" in ours:
        sys.exit(f"{name}: {ours['failed']}")
    own = name, f"{ours['seconds']:.3g}", f"{ours['megabytes']:.0f}"
    peers = () if options.no_peers else job.peers
    if not peers:
        show(*own, "", "", "", "")
    for peer in peers:
        command = [options.peers_python, __file__, name, "--run", peer, file]
        if peer in ("nlme", "lme4"):
            command = ["Rscript", HERE / "profiles_peers.R", peer, file, job.noise]
        theirs = launch(command, limit=60)
        if "failed" in theirs:
            show(*own, peer, theirs["failed"], "", "")
            continue
        ratio, gain = theirs["seconds"] / ours["seconds"], ours["llf"] - theirs["llf"]
        label = f"{peer} {theirs['version']}"
        show(*own, label, f"{theirs['seconds']:.3g}", f"{ratio:.0f}", f"{gain:.0e}")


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
