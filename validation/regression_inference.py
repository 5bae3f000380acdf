"""Simulate the tests and intervals of penalised fits, of FGMM, and stability selection's errors.

Usage: python validation/regression_inference.py [PART ...] [--runs N] [--seed FIRST]

The parts are linear, collinear, wide, logistic, options, fgmm and stability. The exit status is 1
if a limit is missed. Terms are those of a lasso at a fixed alpha, which selects 10 to 60 of them:
the tests do not depend on alpha, and cross-validation would take most of the time.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from scipy import signal, special
from sklearn.datasets import load_diabetes

import hdstat as hd

# Rows, columns, their dependence, the number and size of the true effects, and anything else.
LINEAR = {
    "noise": (100, 300, 0, 0, 0),
    "weak": (100, 300, 0, 5, 0.4),
    "AR": (100, 300, 0.8, 5, 0.8),
    "equal": (200, 300, "equal", 5, 0.45),
    "dense": (200, 300, 0.5, 20, 0.35),
    "small p": (200, 40, 0.5, 5, 0.25),
    "uneven": (200, 300, 0.5, 5, 0.35, "uneven"),
    "factors": (150, 400, "factors", 5, 0.7),
    "tall": (1000, 50, 0.8, 5, 0.2),
}
# The first ten columns are the real, collinear ones of the diabetes study, with these effects.
DIABETES = [0, -0.6, 1.4, 0.9, -2.1, 1.3, 0, 0, 2.0, 0.2]
COLLINEAR = {
    "diabetes": (442, 10, 0, 0, 0, "diabetes"),
    "diabetes, wide": (442, 460, 0, 0, 0, "diabetes"),
    "diabetes, logit": (442, 10, 0, 0, 0, "diabetes", "binomial"),
}
WIDE = {
    "wide, factors": (60, 2000, "factors", 3, 1.2),
    "wide, AR": (100, 5000, 0.8, 3, 0.9),
    "wide, equal": (80, 3000, "equal", 3, 1.0),
}
LOGISTIC = {
    "logit noise": (200, 300, 0, 0, 0, "binomial"),
    "logit": (300, 400, 0.5, 5, 0.7, "binomial"),
    "logit strong": (400, 300, 0.5, 3, 1.5, "binomial"),
    "logit equal": (400, 300, "equal", 5, 0.7, "binomial"),
    "logit small p": (500, 30, 0.5, 5, 0.35, "binomial"),
    "logit rare": (600, 200, 0.5, 3, 0.7, "binomial", "rare"),
}
OPTIONS = {
    "precision weights": (200, 100, 0.5, 5, 0.35, "precision"),
    "sampling weights": (200, 100, 0.5, 5, 0.45, "sampling"),
    "dummies": (200, 100, 0.5, 5, 1.0, "dummies"),
    "forced term": (200, 100, 0.8, 5, 0.5, "forced"),
    "Poisson, offset": (200, 100, 0.5, 3, 0.3, "poisson"),
    "overdispersed": (200, 100, 0.5, 3, 0.3, "poisson", "overdispersed"),
    "binomial counts": (200, 100, 0.5, 3, 0.4, "binomial", "counts"),
    "multinomial": (400, 60, 0.5, 3, 0.7, "multinomial"),
}


def columns(rng, n, p, kind):
    X = rng.standard_normal((n, p))
    if kind == "equal":
        X += rng.standard_normal((n, 1))
    elif kind == "factors":
        X += rng.standard_normal((n, 3)) @ rng.normal(0, 0.6, (3, p))
    else:
        X[:, 0] /= np.sqrt(1 - kind**2)
        X = signal.lfilter([1], [1, -kind], X)
    return (X - X.mean(axis=0)) / X.std(axis=0)


def simulate(design, seed):
    """Return the response, the design with its intercept, the truth, and the model's options."""
    (n, p, kind, count, size, *traits), rng = design, np.random.default_rng(seed)
    X, beta, options = columns(rng, n, p, kind), np.zeros(p), {}
    beta[np.arange(count) * min(10, p // 5)] = size
    X = 1.0 * (X > 0.8) if "dummies" in traits else X
    if "diabetes" in traits:
        X[:, :10], beta[:10] = load_diabetes().data * np.sqrt(n), DIABETES
    eta, noise = X @ beta, rng.standard_normal(n)
    if "uneven" in traits:
        noise = rng.standard_t(5, n) * np.sqrt(0.2 * (1 + X[:, 0] ** 2 + X[:, 5] ** 2))
    if {"precision", "sampling"} & set(traits):
        options["weights"] = rng.lognormal(0, 0.7, n)
        noise /= np.sqrt(options["weights"]) if "precision" in traits else 1
    y = eta + noise
    if "binomial" in traits:
        trials = rng.integers(1, 12, n) if "counts" in traits else 1
        y = rng.binomial(trials, special.expit(eta - (2.7 if "rare" in traits else 0.5)))
        y = np.column_stack([y, trials - y]) if "counts" in traits else y
    elif "poisson" in traits:
        options["offset"] = rng.normal(1, 0.5, n)
        frailty = rng.gamma(3, 1 / 3, n) if "overdispersed" in traits else 1
        y = rng.poisson(frailty * np.exp(eta + options["offset"]))
    elif "multinomial" in traits:
        y = (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
    options["family"] = next(iter({"binomial", "poisson", "multinomial"} & set(traits)), "gaussian")
    options["unpenalized"] = "x2" if "forced" in traits else None
    return y, np.column_stack([np.ones(n), X]), np.append(0, beta), options


def penalised(design, seed):
    y, X, beta, options = simulate(design, seed)
    model = hd.PenalizedGLM(y, X, **options)
    top = model.fit_path(n_alphas=1).alpha_max
    share = 0.02 if "diabetes" in design else 0.25 if beta.any() else 0.55
    result = model.fit(top * share, tol=1e-4)
    signs = [np.nan, 1, -1] if options["family"] == "multinomial" else [1]
    truth, found = np.outer(beta, signs).ravel(), np.ravel(result.pvalues) < 0.05
    low, high = result.conf_int().to_numpy().T
    missed = (truth < low) | (truth > high)
    missed[1] &= not options["unpenalized"]  # Its interval is for itself alone.
    limits = result.test_terms(["x2", "x3"]).conf_int()[:2]
    covered = (limits[:, 0] <= beta[1:3]) & (beta[1:3] <= limits[:, 1])
    return {
        "any_false": found[truth == 0].any(),
        "any_missed": missed.any(),
        "power": found[np.abs(truth) > 0].mean() if beta.any() else np.nan,
        "named_true": covered[0],
        "named_null": covered[1],
    }


def focused(design, seed):
    y, X, beta, _ = simulate(design, seed)
    result = hd.FGMM(y, X).fit()
    found, (low, high) = (result.pvalues < 0.05).to_numpy()[1:], result.conf_int().to_numpy()[1:].T
    return {
        "missed": ((beta[1:] < low) | (beta[1:] > high)).sum() / max(len(result.selected), 1),
        "FDR": found[beta[1:] == 0].sum() / max(found.sum(), 1),
        "lasso": result.is_lasso,
    }


def stable(design, seed):
    y, X, beta, options = simulate(design, seed)
    shares = hd.PenalizedGLM(y, X, **options).stability_selection(n_pairs=15).probabilities
    found = shares.to_numpy() >= 0.75
    return {"true": found[beta[1:] != 0].sum(), "false": found[beta[1:] == 0].sum()}


def limits(rate, low):
    named = f"{low} <= named_true <= 0.985 and {low} <= named_null <= 0.985"
    return f"any_false <= {rate} and any_missed <= {rate} and {named}"


def some(*names):
    return {name: LINEAR[name] for name in names}


# The function, its designs, its runs, and limits that leave about two standard errors.
PARTS = {
    "linear": (penalised, LINEAR, 300, limits(0.07, 0.92)),
    "collinear": (penalised, COLLINEAR, 140, limits(0.08, 0.87).replace(" <= 0.985", "")),
    "wide": (penalised, WIDE, 140, limits(0.08, 0.87).replace(" <= 0.985", "")),
    "logistic": (penalised, LOGISTIC, 140, limits(0.08, 0.87).replace(" <= 0.985", "")),
    "options": (penalised, OPTIONS, 140, limits(0.08, 0.87).replace(" <= 0.985", "")),
    "fgmm": (
        focused,
        some("weak", "AR", "dense", "small p"),
        200,
        "missed <= 0.07 and FDR <= 0.07",
    ),
    "stability": (stable, some("noise", "weak", "equal"), 30, "false <= 1"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--runs", type=int)
    parser.add_argument("--seed", type=int, default=70_000)
    options, passed = parser.parse_args(), True
    for part in options.parts:
        function, designs, count, bounds = PARTS[part]
        seeds = range(options.seed, options.seed + (options.runs or count))
        for i, (name, design) in enumerate(designs.items()):
            means = pd.DataFrame([function(design, seed) for seed in seeds]).astype(float).mean()
            passed &= (met := bool(means.to_frame().T.eval(bounds).iloc[0]))
            if i == 0:
                print(f"\n| Design | Runs | {' | '.join(means.index)} | Limits |")
            cells = " | ".join("" if np.isnan(value) else f"{value:.3f}" for value in means)
            print(f"| {name} | {len(seeds)} | {cells} | {'met' if met else 'MISSED'} |", flush=True)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
