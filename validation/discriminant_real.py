"""Redo Zhang's (2015) Tables 2.4 and 2.5 on the leukemia and prostate data.

Usage: python validation/discriminant_real.py FOLDER [STUDY ...] [--splits N] [--n-jobs N]

FOLDER holds leukemia_train.csv.gz, leukemia_test.csv.gz and the same for prostate: a `label`
column and one for each gene, as in R's SIS package (Golub et al. 1999; Singh et al. 2002).
Studies: leukemia, prostate, splits. It needs scikit-learn, and exits with 1 if a limit is missed.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from discriminant_simulation import FIRST_SEED, LINEAR, row, shrinkage_lda

import hdstat as hd
from hdstat.core.resampling import generator, run_tasks

COLUMNS = [*LINEAR, "Shrinkage LDA"]
PRINTED = {
    ("leukemia", 200): [3, 4, 4, 7, 6, 6],
    ("leukemia", 500): [3, 4, 4, 7, 6, 5],
    ("prostate", 200): [5, 10, 14, 10, 11, 7],
    ("prostate", 500): [5, 10, 14, 11, 11, 8],
}
SPLIT_LIMIT, FIXED_LIMIT = 9.0, 3


def read(folder, study):
    paths = [folder / f"{study}_{part}.csv.gz" for part in ("train", "test")]
    if missing := [path.name for path in paths if not path.exists()]:
        sys.exit(f"{folder} has no {' or '.join(missing)}.")
    frames = [pd.read_csv(path) for path in paths]
    return [(frame.pop("label").to_numpy(), frame.astype(float)) for frame in frames]


def by_row(part):
    """Standardise each array, which removes differences in brightness between batches."""
    y, X = part
    return y, X.sub(X.mean(axis=1), axis=0).div(X.std(axis=1), axis=0)


def mistakes(train, test, genes, n_jobs=1):
    """Count each classifier's errors among the test rows."""
    (y, X), (labels, new) = train, test
    fits = [kind(y, X, screen=genes).fit(**more, n_jobs=n_jobs) for kind, more in LINEAR.values()]
    kept = fits[0].screened
    # As in the dissertation, the sign of the score decides, with no calibration.
    signs = [np.take(fit.classes, 1 * (fit.decision_function(new) > 0)) for fit in fits]
    calls = [*signs, shrinkage_lda(y, X[kept]).predict(new[kept])]
    return [int(np.sum(called != labels)) for called in calls]


def table(folder, study, n_jobs):
    train, test = read(folder, study)
    row(f"{study.title()}, errors in {len(test[0])}", *COLUMNS, header=True)
    for genes in (200, 500):
        row(f"{genes} genes, printed", *PRINTED[study, genes], "", "")
        row(f"{genes} genes", *mistakes(train, test, genes, n_jobs))
    row("200 genes, arrays standardised", *mistakes(by_row(train), by_row(test), 200, n_jobs))
    if study != "leukemia":
        return True
    fixed = hd.SparseLDA(*train, screen=200).fit(precision_alpha=0.8, mean_alpha=0)
    errors = int(np.sum(fixed.predict(test[1]) != test[0]))
    print(
        f"\nAt precision_alpha=0.8 and mean_alpha=0: {errors} errors; the limit is {FIXED_LIMIT}.\n"
    )
    return errors <= FIXED_LIMIT


def half_split(y, X, seed):
    train = generator(seed).permutation(len(y)) < len(y) // 2
    return 100 * np.array(mistakes((y[train], X[train]), (y[~train], X[~train]), 200)) / sum(~train)


def splits(folder, count, n_jobs):
    labels, frames = zip(*read(folder, "leukemia"), strict=True)
    task = partial(half_split, np.concatenate(labels), pd.concat(frames, ignore_index=True))
    errors = np.array(run_tasks(task, range(FIRST_SEED, FIRST_SEED + count), n_jobs=n_jobs))
    means, se = errors.mean(axis=0), errors.std(axis=0, ddof=1) / np.sqrt(count)
    row("Leukemia, % (s.e.)", *COLUMNS, header=True)
    row(f"{count} half splits", *(f"{m:.1f} ({s:.1f})" for m, s in zip(means, se, strict=True)))
    print(f"\nThe limit for the alternation is {SPLIT_LIMIT}.")
    return means[0] <= SPLIT_LIMIT


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    studies = ["leukemia", "prostate", "splits"]
    parser.add_argument("folder", type=Path)
    parser.add_argument("studies", nargs="*", default=studies)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--n-jobs", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.studies) - set(studies):
        parser.error(f"unknown studies: {sorted(unknown)}")
    passed = [
        splits(options.folder, options.splits, options.n_jobs)
        if study == "splits"
        else table(options.folder, study, options.n_jobs)
        for study in options.studies
    ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
