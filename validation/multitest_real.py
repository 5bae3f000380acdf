"""Measure hd.PFA's default on the bundled ALL and yeast data, beside a moderated t test.

Usage: python validation/multitest_real.py [TRIAL ...] [--runs N] [--sva RSCRIPT] [--n-jobs N]

Entries are FDR / power at a nominal 0.10. With --sva, R's sva and limma run on the same draws,
which takes about a second each; counts and replicates are left out. The trials are defined in
tests/multitest/spike_ins.py.
"""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from multitest_common import Report, parser, spike_ins

from hdstat.core.resampling import run_tasks

# Real genes are allowed 0.07 over the level, or 0.08 where the FDR is a share of runs.
MOST_FDR, MOST_ALARMS, POWER_SLACK = 0.17, 0.18, 0.06
LEAST_SHARE, SIGN_SLACK = 0.75, 0.03
SVA = """suppressMessages(library(sva))
for (file in commandArgs(TRUE)) {
  d <- as.matrix(read.table(file)); Y <- t(d[, -1]); X <- cbind(1, d[, 1])
  capture.output(found <- sva(Y, X, X[, 1, drop = FALSE]))
  fit <- limma::eBayes(limma::lmFit(Y, cbind(X, if (found$n.sv) found$sv)))
  write(p.adjust(fit$p.value[, 2], "BH"), file, 1)
}"""


def run(name, seed):
    trial = spike_ins.draw(name, seed)
    model, true = spike_ins.model(trial), trial["true"]
    default = model.fit()
    qvalues = spike_ins.baseline(trial), default.qvalues, model.fit(confounded=True).qvalues
    error = spike_ins.fdp_error(default, true)
    return [*(spike_ins.score(q, true) for q in qvalues), (error, abs(error))]


def sva(name, seeds, rscript):
    trials = [spike_ins.draw(name, seed) for seed in seeds]
    with tempfile.TemporaryDirectory() as folder:
        script, files = Path(folder, "run.R"), [Path(folder, str(seed)) for seed in seeds]
        script.write_text(SVA)
        for file, trial in zip(files, trials, strict=True):
            np.savetxt(file, np.column_stack([trial["second"], trial["values"]]), "%.5f")
        subprocess.run([rscript, script, *files], check=True)
        pairs = zip(files, trials, strict=True)
        return np.mean([spike_ins.score(np.loadtxt(f), t["true"]) for f, t in pairs], axis=0)


def halves(seed):
    """Count discoveries in half of the patients, and those whose sign the other half repeats."""
    (values, second), rng = spike_ins.fusion(), np.random.default_rng(seed)
    order = np.lexsort((rng.random(len(second)), second))
    first, rest = order[::2], order[1::2]
    later = spike_ins.moderated_t(values[rest], second[rest])[1]
    ours = spike_ins.model({"values": values[first], "second": second[first]}).fit()
    tests = spike_ins.moderated_t(values[first], second[first]), (ours.qvalues, ours.params)
    return [(np.sum(q <= 0.1), np.sum((q <= 0.1) & (change * later > 0))) for q, change in tests]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("trials", nargs="*", default=list(spike_ins.TRIALS))
    arguments.add_argument("--runs", type=int, default=40)
    arguments.add_argument("--sva", help="an Rscript that has sva and limma")
    options, report = arguments.parse_args(), Report()
    seeds = range(options.seed, options.seed + options.runs)
    tests = ["Moderated t", "Default", "`confounded=True`", *["sva"] * bool(options.sva)]
    report.table("Trial", *tests, "Error of `fdp`: mean / absolute")
    for name in options.trials:
        runs = run_tasks(partial(run, name), seeds, n_jobs=options.n_jobs, label=name)
        plain, default, confounded, error = np.mean(runs, axis=0)
        suits_sva = not name.startswith(("Counts", "Replicates"))
        peer = [sva(name, seeds, options.sva)] if options.sva and suits_sva else []
        null = "no effect" in name.lower()
        fdr, power = confounded if name.startswith("Batch") else default
        # Where the baseline ignores a batch or replicates, its power is that of a broken test.
        least = 0 if name.startswith(("Batch", "Replicates")) else plain[1] - POWER_SLACK
        met = fdr <= (MOST_ALARMS if null else MOST_FDR) and power >= least
        pairs = plain, default, confounded, *peer
        cells = [f"{a:.2f}" if null else f"{a:.2f} / {b:.2f}" for a, b in pairs]
        cells += [""] * bool(options.sva and not suits_sva)
        report.row(name, *cells, f"{error[0]:+.2f} / {error[1]:.2f}", met=met)
    report.table("BCR/ABL in half of the patients", "Discoveries", "Sign repeated in the rest")
    (plain, same), (ours, agree) = np.mean(run_tasks(halves, seeds, n_jobs=options.n_jobs), axis=0)
    report.row("Moderated t", f"{plain:.0f}", f"{same / plain:.2f}")
    met = ours >= LEAST_SHARE * plain and agree / ours >= same / plain - SIGN_SLACK
    report.row("Default", f"{ours:.0f}", f"{agree / ours:.2f}", met=met)
    report.finish()


if __name__ == "__main__":
    main()
