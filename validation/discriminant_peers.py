"""Score SparseLDA and Quadro on real data, beside R's cv.glmnet and sda on the same splits.

Usage: python validation/discriminant_peers.py [FOLDER ...] [--repeats N] [--rscript PATH]

Sets that are not bundled are added if a FOLDER has them:
- leukemia_train.csv.gz, leukemia_test.csv.gz and prostate_train.csv.gz, as in discriminant_real.py;
- nci60.npz, with X and label for the types that have 6 or more cell lines (from ISLP);
- stocks.npz, with daily log returns X and each stock's sector as label (from R's huge).

It needs scikit-learn, and exits with 1 if SparseLDA's mean error is above glmnet's.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from discriminant_simulation import row
from sklearn import datasets

import hdstat as hd

FOLDS = 4


def design_sets(folders):
    """Yield the sets on which the default's settings were chosen, with other splits."""
    found = {path.name: path for folder in folders for path in folder.iterdir()}
    patients = hd.datasets.load("ALL")
    kind = np.where(patients["cell"] == "T", "T", patients["mol_biol"].astype(str))
    subtypes = ["NEG", "BCR/ABL", "T", "ALL1/AF4"]
    for name, rows in {"BCR/ABL": subtypes[:2], "ALL subtypes": subtypes}.items():
        yield name, patients.iloc[np.isin(kind, rows), 4:], kind[np.isin(kind, rows)]
    frames = {name: hd.datasets.load(name) for name in ("Golub", "khan")}
    if "leukemia_train.csv.gz" in found:
        parts = [found[f"leukemia_{part}.csv.gz"] for part in ("train", "test")]
        frames["Leukemia"] = pd.concat(map(pd.read_csv, parts))
    for name, frame in frames.items():
        yield name, frame.drop(columns="label"), frame["label"]
    if "prostate_train.csv.gz" in found:
        frame = pd.read_csv(found["prostate_train.csv.gz"])
        logs = np.log2(frame.drop(columns="label").clip(10, 16_000))
        yield "Prostate", logs.loc[:, (logs > np.log2(10)).mean() > 0.5], frame["label"]
    if "nci60.npz" in found:
        cells = np.load(found["nci60.npz"])
        yield "NCI60", cells["X"], cells["label"]
    if "stocks.npz" in found:
        stocks = np.load(found["stocks.npz"])
        days, sector = stocks["X"][:250].astype(float), stocks["label"]
        large = np.isin(sector, pd.Series(sector).value_counts().index[:6])
        yield "Sectors", ((days - days.mean(axis=0)) / days.std(axis=0)).T[large], sector[large]


def fresh_sets():
    """Yield sets that had no part in the design."""
    patients = hd.datasets.load("ALL")
    for name, label in {"sex": patients["sex"], "age": patients["age"] >= 30}.items():
        known = patients[name].notna()
        yield f"ALL {name}", patients[known].iloc[:, 4:], label[known]
    yield "Breast cancer", *datasets.load_breast_cancer(return_X_y=True)
    yield "Wine", *datasets.load_wine(return_X_y=True)


def ours(kind, X, y, splits):
    """Return the mistakes, columns and CPU seconds of each split."""
    found = []
    for out in splits:
        start = time.process_time()
        fit = kind(y[~out], X[~out]).fit()
        seconds = time.process_time() - start
        found.append([np.sum(fit.predict(X[out]) != y[out]), len(fit.selected), seconds])
    return np.array(found)


def theirs(rscript, X, y, splits):
    with tempfile.TemporaryDirectory() as folder:
        X.tofile(Path(folder, "X.bin"))
        rows = pd.DataFrame(1 * np.transpose(splits), pd.Index(y, name="label"))
        rows.to_csv(Path(folder, "rows.csv"))
        command = [rscript, Path(__file__).with_suffix(".R"), folder]
        return np.loadtxt(subprocess.check_output(command, text=True).splitlines())


def study(title, sets, options, quadratic):
    columns = ["SparseLDA", "glmnet", "sda", "Quadro", "Seconds, SparseLDA", "Seconds, glmnet"]
    row(title, "Rows x columns", "Classes", *columns, header=True)
    means = []
    for name, X, y in sets:
        X, y, splits = np.asarray(X, float), np.asarray(y, str), []
        for seed in range(options.repeats):
            place = np.argsort(np.lexsort((np.random.default_rng(seed).random(len(y)), y)))
            splits += [place % FOLDS == fold for fold in range(FOLDS)]
        fits = [ours(hd.SparseLDA, X, y, splits), peers := theirs(options.rscript, X, y, splits)]
        fits.append(np.c_[peers[:, 3], np.full(len(splits), min(200, X.shape[1]))])
        fits += [ours(hd.Quadro, X, y, splits)] if quadratic and len(set(y)) == 2 else []
        cells = [(100 * f[:, 0].sum() / np.sum(splits), np.median(f[:, 1])) for f in fits]
        means.append(cells[:3])
        scores = [f"{error:.1f} ({size:.0f})" for error, size in cells] + [""] * (4 - len(cells))
        seconds = [f"{np.median(fit[:, 2]):.3f}" for fit in fits[:2]]
        row(name, "{:,} x {:,}".format(*X.shape), len(set(y)), *scores, *seconds)
    mean = np.mean(means, axis=0)
    row("Mean", "", "", *(f"{error:.1f} ({size:.0f})" for error, size in mean), "", "", "")
    print()
    return mean[0, 0] <= mean[1, 0]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    passed = [
        study("Design sets", design_sets(options.folders), options, quadratic=True),
        study("Fresh sets", fresh_sets(), options, quadratic=False),
    ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
