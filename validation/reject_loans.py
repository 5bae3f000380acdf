"""Check reject inference on real loans, whose outcomes we hide by imposing an old policy.

A tenth of a loan book trains the old policy, which rejects 30%. Of the rest, 60% make the ledger
and 40% are fresh applicants. Profit is in points: per cent of what perfect foresight earns.
optbinning and LightGBM take part if they are installed, untuned and fitted to the accepted loans.
"""

import argparse
import sys
import warnings
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy import special, stats

import hdstat as hd
from hdstat.core.resampling import run_tasks
from hdstat.solvers.newton import fit_glm

LENDING = ["int_rate", "inq_last_6mths", "revol_util"]
# The data, its amount, the margin, and the columns that the old policy reads.
BOOKS = {
    "credit_data": ("credit_data", "Amount", 0.3, ["Seniority", "Income", "Amount", "Age"]),
    "lending_club": ("lending_club", "funded_amnt", 0.12, LENDING),
    "lending_club, rich margin": ("lending_club", "funded_amnt", 0.3, LENDING),
}
HMEQ = "LOAN", 0.2, ["DELINQ", "DEROG", "NINQ", "CLAGE", "DEBTINC"]
# The old score's noise in its own standard deviations, and the weight of its private evidence.
POLICIES = {
    "noisy": (0.5, 0),
    "hard": (0, 0),
    "weak": (2, 0),
    "strong": (0.2, 0),
    "hidden": (0.2, 1),
}
METHODS = ["expected-loss", "accepted", "rejects-as-bad", "extrapolation"]


def ridge_score(features, y, rows):
    """Score everyone by a ridge logistic model of some rows."""
    X = pd.get_dummies(features, dtype=float)
    X = np.nan_to_num(stats.zscore(X.fillna(X.median()).to_numpy(float))).clip(-4, 4)
    X = np.column_stack([np.ones(len(X)), X])
    ridge = X.shape[1] * (np.arange(X.shape[1]) > 0)
    return X @ fit_glm(X[rows], y[rows].astype(float), ridge=ridge).beta


class Book:
    """A loan book under one old policy."""

    def __init__(self, book, policy, seed):
        name, self.amount, self.margin, read = book
        rng = np.random.default_rng([seed, 11])
        data = (
            pd.read_csv(name).rename(columns={"BAD": "bad"})
            if "." in name
            else hd.datasets.load(name)
        )
        self.X = data.sample(frac=1, random_state=rng, ignore_index=True)
        self.y, n = self.X.pop("bad").to_numpy(), len(data)
        early, self.past, self.fresh = np.split(np.arange(n), [n // 10, n * 64 // 100])
        noise, private = POLICIES[policy]
        score = ridge_score(self.X if policy == "strong" else self.X[read], self.y, early)
        score += rng.normal(0, noise * score.std(), n) + private * rng.normal(self.y)
        self.old, self.control = score > np.quantile(score, 0.7), rng.random(n) < 0.15
        self.value = self.X[self.amount].to_numpy() * (self.margin - self.y)
        self.point = self.value[self.fresh].clip(0).sum() / 100

    def ledger(self, rows, control=False):
        """Return what the lender sees of some rows."""
        seen = self.X.assign(bad=np.where(self.old & ~(self.control & control), np.nan, self.y))
        groups = {"control": self.control, "would_reject": self.old} if control else {}
        roles = {name: name for name in groups}
        return hd.Ledger(seen.assign(**groups).iloc[rows], "bad", amount=self.amount, **roles)

    def earns(self, reject):
        """Return the true profit of decisions on the fresh applicants."""
        return self.value[self.fresh] @ ~np.asarray(reject, bool) / self.point


def peers(book):
    seen, found = book.past[~book.old[book.past]], {}
    text = list(book.X.select_dtypes(exclude="number"))
    if find_spec("optbinning"):
        from optbinning import BinningProcess, Scorecard
        from sklearn.linear_model import LogisticRegression

        bins = BinningProcess(list(book.X), categorical_variables=text)
        card = Scorecard(bins, LogisticRegression(max_iter=1000))
        X = book.X.astype(dict.fromkeys(text, object))
        card.fit(X.iloc[seen], book.y[seen], metric_missing="empirical")
        found["optbinning"] = card.predict_proba(X.iloc[book.fresh])
    if find_spec("lightgbm"):
        from lightgbm import LGBMClassifier

        X = book.X.astype(dict.fromkeys(text, "category"))
        trees = LGBMClassifier(verbose=-1, n_jobs=1).fit(X.iloc[seen], book.y[seen])
        found["LightGBM"] = trees.predict_proba(X.iloc[book.fresh])
    return {name: book.earns(chance[:, 1] > book.margin) for name, chance in found.items()}


def valuation(book, control):
    """Value simple rival policies on the fresh applicants' ledger, against the truth."""
    seen = book.past[~book.old[book.past]]
    scores = [
        ridge_score(book.X, book.y, seen),
        ridge_score(book.X.iloc[:, ::3], book.y, seen),
        ridge_score(book.X, book.y | book.old, book.past),
    ]
    ranks = stats.rankdata(special.expit(scores)[:, book.fresh], axis=1) / len(book.fresh)
    rivals = [ranks[0] > share for share in (1, 0.9, 0.7, 0.5)] + list(ranks[1:] > 0.7)
    ledger = book.ledger(book.fresh, control)
    said = pd.DataFrame([ledger.evaluate(r, book.margin).difference() for r in rivals]) / book.point
    true = np.array([book.earns(r) for r in rivals]) - book.earns(book.old[book.fresh])
    claimed = np.sign(said["estimate"]) * (said["lower"] * said["upper"] > 0)
    estimates, truths = np.r_[said["estimate"], 0], np.r_[true, 0]
    return {
        "rank correlation": stats.spearmanr(estimates, truths).statistic,
        "regret": truths.max() - truths[estimates.argmax()],
        "coverage": 100 * np.mean((said["lower"] <= true) & (true <= said["upper"])),
        "wrong sign": 100 * np.mean(claimed * true < 0),
        "right sign": 100 * np.mean(claimed * true > 0),
        "width": np.mean(said["upper"] - said["lower"]),
    }


def run(task):
    warnings.simplefilter("ignore")
    book = Book(*task)
    ledger, fresh = book.ledger(book.past), book.X.iloc[book.fresh]

    def build(kind, **options):
        return kind.from_formula("bad ~ .", ledger, margin=book.margin, **options)

    found = {"old policy": book.earns(book.old[book.fresh])}
    found |= {"accept all": book.earns(np.zeros(len(fresh)))} | peers(book)
    found["hdstat"] = book.earns(build(hd.ExpectedLossReject).fit().decide(fresh))
    found |= valuation(book, False)
    found["coverage with a control group"] = valuation(book, True)["coverage"]
    model, plain = (
        build(hd.ExpectedLossReject, reject_rate="incumbent"),
        build(hd.reject.BaselineReject),
    )
    fits = [model.fit(), *map(plain.fit, METHODS[1:])]
    true = pd.Series([book.earns(fit.decide(fresh)) for fit in fits], METHODS)
    true["current system"] = found["old policy"]
    return found | {
        "leaderboard regret": true.max() - true[model.leaderboard(METHODS)["npv"].idxmax()]
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hmeq", help="your own copy of the HMEQ home equity loans, as CSV")
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--n-jobs", type=int, default=1)
    options = parser.parse_args()
    books = BOOKS | ({"HMEQ": (options.hmeq, *HMEQ)} if options.hmeq else {})
    cases = pd.MultiIndex.from_product([books, POLICIES, range(options.splits)])
    tasks = [(books[name], policy, seed) for name, policy, seed in cases]
    runs = pd.DataFrame(run_tasks(run, tasks, n_jobs=options.n_jobs), cases)
    means = pd.concat([runs.groupby(level=level, sort=False).mean() for level in (0, 1)])
    print(means.T.assign(all=runs.mean()).round(2).to_string())
    limits = {
        "rank correlation": (0.8, 1),
        "regret": (0, 2),
        "coverage": (92, 100),
        "wrong sign": (0, 1),
        "right sign": (25, 100),
        "coverage with a control group": (90, 100),
        "leaderboard regret": (0, 2),
    }
    missed = [name for name, (low, high) in limits.items() if not low <= runs[name].mean() <= high]
    for peer, slack in {"optbinning": 0, "LightGBM": 1.5}.items():
        if peer in means and (means["hdstat"] < means[peer] - slack)[list(books)].any():
            missed.append(f"profit against {peer}")
    print("Limits missed:", ", ".join(missed) or "none")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
