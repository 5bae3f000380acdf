"""Compare BRCA1 with BRCA2 tumours (Hedenfalk et al., 2001), as Fan and Han (2014) do.

Usage: python validation/multitest_hedenfalk.py FOLDER [--plot FILE] [--n-jobs N]

FOLDER holds hedenfalk.csv.gz: 3,226 genes in rows, unlogged, and 15 columns named BRCA1_1 to
BRCA2_8. The R package Equalden.HD has these data. They are not bundled with hdstat.
"""

from functools import partial

import numpy as np
import pandas as pd
from multitest_common import Report, hedenfalk, parser

import hdstat as hd
from hdstat.core.resampling import run_tasks

SHUFFLES, MOST_ALARMS = 300, 0.18
FITS = {
    "Default": {},
    "`confounded=True`": {"confounded": True},
    "Default, no factor": {"n_factors": 0},
    "Textbook, sample covariance": {"method": "sample"},
    "Textbook, POET": {"method": "poet"},
}


def model(genes, mutation):
    return hd.PFA.from_formula("~ mutation", pd.DataFrame({"mutation": mutation}), genes.to_numpy())


def shuffled(genes, mutation, seed):
    """Tell which methods discover anything when the labels mean nothing."""
    null = model(genes, np.random.default_rng(seed).permutation(mutation))
    default, textbook = null.fit(), null.fit(method="sample")
    return [q.min() <= 0.1 for q in (default.unadjusted_qvalues, textbook.qvalues, default.qvalues)]


def counts(qvalues):
    return [int((qvalues <= level).sum()) for level in (0.05, 0.10)]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("folder")
    arguments.add_argument("--plot", help="a file for the published curves of FDP against R")
    options, report = arguments.parse_args(), Report()
    genes = hedenfalk(options.folder)
    mutation = genes.columns.str[:5].to_numpy()
    results = {name: model(genes, mutation).fit(**fit) for name, fit in FITS.items()}
    default, published = results["Default"], results["Textbook, POET"]

    report.table("Test", "Factors", "Genes at FDR 0.05", "At 0.10")
    report.row("Plain BH", "", *counts(default.unadjusted_qvalues))
    for name, result in results.items():
        report.row(name, result.n_factors, *counts(result.qvalues))

    report.table("Rejections R", "V, textbook POET", "Its FDP", "V, default", "Its FDP")
    for rank in (25, 50, 100, 200, 400):
        cells = []
        for result in (published, default):
            row = result.fdp(result.unadjusted_pvalues.nsmallest(rank).max()).iloc[0]
            cells += [f"{row['false_discoveries']:.1f}", f"{row['fdp']:.3f}"]
        report.row(str(rank), *cells)

    seeds = range(options.seed, options.seed + SHUFFLES)
    alarms = np.mean(run_tasks(partial(shuffled, genes, mutation), seeds, n_jobs=options.n_jobs), 0)
    report.table(f"Labels shuffled, {SHUFFLES} runs", "Runs with a discovery at FDR 0.10")
    for name, share in zip(("Plain BH", "Textbook", "Default"), alarms, strict=True):
        report.row(name, f"{share:.0%}", met=share <= MOST_ALARMS if name == "Default" else None)
    if options.plot:
        published.plot_fdp().figure.savefig(options.plot)
    report.finish()


if __name__ == "__main__":
    main()
