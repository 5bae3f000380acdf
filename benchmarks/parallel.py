"""Time resampling and tuning on one worker and on two, by the clock, once the workers are up.

Usage: python benchmarks/parallel.py
"""

import time

import numpy as np
from harness import machine, show

import hdstat as hd


def jobs():
    ovary = hd.datasets.load("Ovary")
    mixed = hd.MixedModel.from_formula(
        "follicles ~ Time + (1 | Mare)", ovary, correlation=hd.AR1()
    ).fit()
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 5000))
    y = X[:, :30].sum(axis=1) + 4 * rng.standard_normal(1000)
    sleep = hd.MixedModel.from_formula(
        "Reaction ~ Days + (Days | Subject)", hd.datasets.load("sleepstudy")
    )
    responses = sleep.fit().simulate(50_000)
    lasso = hd.PenalizedGLM(y, X)
    tall = rng.standard_normal((5000, 150))
    labels = tall[:, :30].sum(axis=1) / 3 + rng.logistic(size=5000) > 0
    logistic = hd.PenalizedGLM(labels, tall, family="binomial")
    lda = hd.SparseLDA.from_formula("label ~ .", hd.datasets.load("Golub"), screen=200)
    data = hd.datasets.simulate_ledger(60_000, n_features=20)
    roles = {name: name for name in ("rejected", "amount", "account", "time")}
    ledger = hd.Ledger(data, outcome="fraud", retry_window=1 / 24, **roles)
    reject = hd.TwoStageReject.from_formula(
        "fraud ~ " + " + ".join(f"x{j + 1}" for j in range(20)), ledger, margin=0.3
    )
    return {
        "MixedModel, 1,000 bootstrap refits": lambda n: mixed.bootstrap(1000, n_jobs=n).draws,
        "fit_many, 50,000 responses": lambda n: sleep.fit_many(responses, n_jobs=n).pvalues,
        "PenalizedGLM, 10 folds at 1,000 x 5,000": lambda n: lasso.fit(n_jobs=n).tuning,
        "The same, logistic, at 5,000 x 150": lambda n: logistic.fit(n_jobs=n).tuning,
        "SparseLDA's alternation, tuning on Golub": lambda n: (
            lda.fit(method="alternating", n_jobs=n).tuning
        ),
        "TwoStageReject, fine grid at 60,000 x 20": lambda n: (
            reject.fit(grid="fine", n_jobs=n).tuning
        ),
    }


def main():
    print(machine(), "\n")
    show("Job", "One worker, s", "Two workers, s", "Speed-up", "Same answer", header=True)
    for name, job in jobs().items():
        seconds, answers = {}, {}
        for n_jobs in (2, 1, 2):  # the first call starts the workers and loads their kernels
            start = time.perf_counter()
            answers[n_jobs] = job(n_jobs)
            seconds[n_jobs] = time.perf_counter() - start
        same = "yes" if answers[1].equals(answers[2]) else "NO"
        show(name, f"{seconds[1]:.2g}", f"{seconds[2]:.2g}", f"{seconds[1] / seconds[2]:.2f}", same)


if __name__ == "__main__":
    main()
