"""Check the classifiers' errors on the papers' simulated designs.

Usage: python validation/discriminant_simulation.py [STUDY ...] [--replicates N] [--n-jobs N]

Studies: default (SparseLDA's), lda (the dissertation's rules), quadro (designs of those two can be
named too) and population. On request: probabilities; cut, which sets Quadro's predictions beside
its score's sign; and estimate, which sets the reported error beside that on new rows. It needs
scikit-learn, whose shrinkage LDA is the outside comparator, and exits with 1 if a limit is missed.
"""

import argparse
import sys
from functools import partial
from itertools import product

import numpy as np
from scipy import special
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import hdstat as hd
from hdstat.core.resampling import generator, run_tasks
from hdstat.datasets.discriminant import population
from hdstat.discriminant import FAIR, GLDA, LPD, ROAD, Scout, SparseLogistic
from hdstat.discriminant.methods.quadro import rule_of
from hdstat.discriminant.methods.rayleigh import RayleighProblem

FIRST_SEED = 70_000
# Design: p, share of zeros, signal, printed errors (CV, EBIC), and the alternation's limit, in %.
LDA = {
    "independent": (25, 0.25, 7.46, "11.7 / 10.6", 11.2),
    "ar1": (50, 0.25, 33.71, "3.3 / 2.8", 3.4),
    "ar2": (50, 0.75, 8.07, "21.6 / 25.3", 24.5),
    "ar1-wide": (100, 0.75, 14.41, "12.0 / 12.9", 15.1),
}
DEFAULT_LIMITS = {"independent": 11.4, "ar1": 3.4, "ar2": 26.0, "ar1-wide": 13.0}
# Design: printed error, the limit, and the error of the best quadratic rule, all in %.
QUADRO = {
    "variance": (17.9, 24.5, 14.2),
    "covariance": (14.4, 16.0, 7.9),
    "both": (10.9, 13.0, 3.4),
    "t-variance": (13.6, 19.0, 11.7),
    "t-long-memory": (16.1, 22.0, 12.4),
    "t-ar1": (13.0, 17.5, 9.8),
}
LINEAR = {
    "Alternating": (hd.SparseLDA, {"method": "alternating"}),
    "EBIC": (hd.SparseLDA, {"tune": "ebic"}),
    "Scout": (Scout, {}),
    "GLDA": (GLDA, {}),
    "FAIR": (FAIR, {}),
    "LPD": (LPD, {}),
    "Logistic": (SparseLogistic, {}),
}
QUADRATIC = {
    "Quadro": (hd.Quadro, {}),
    "Robust": (hd.Quadro, {"moments": "robust"}),
    "ROAD": (ROAD, {}),
    "Logistic": (SparseLogistic, {}),
    "With products": (SparseLogistic, {"products": True}),
}


def row(*cells, header=False):
    print("| " + " | ".join(map(str, cells)) + " |" + ("\n" + "|---" * len(cells) + "|") * header)
    sys.stdout.flush()


def draw(truth, size, seed):
    frame = truth.draw((size, size), generator(seed).spawn(1)[0])
    return frame.pop("label").to_numpy(), frame


def shrinkage_lda(y, X):
    return LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(X, y)


def exact_error(truth, intercept, beta):
    """Return the error of a linear rule between normal classes, in %."""
    sd = np.sqrt(beta @ truth.covariances[0] @ beta) or 1e-300
    first, second = ((intercept + mean @ beta) / sd for mean in truth.means)
    return 50 * (special.ndtr(first) + special.ndtr(-second))


def linear_error(truth, result, cut=0.0):
    """Return the error of a fit's score, which the dissertation cuts at zero."""
    params = result.params
    beta = params.reindex(result.model.exog_names, fill_value=0).to_numpy()
    return exact_error(truth, params["Intercept"] - cut, beta)


def lda_replicate(design, seed):
    truth = population(design.removesuffix("-wide"), *LDA[design][:3], design_seed=seed)
    y, X = draw(truth, 50, seed)
    errors = [linear_error(truth, kind(y, X).fit(**options)) for kind, options in LINEAR.values()]
    shrunk, best = shrinkage_lda(y, X), np.linalg.solve(truth.covariances[0], truth.means[1])
    return [
        *errors,
        exact_error(truth, shrunk.intercept_[0], shrunk.coef_[0]),
        exact_error(truth, -best @ truth.means[1] / 2, best),
    ]


def default_replicate(design, seed):
    truth = population(design.removesuffix("-wide"), *LDA[design][:3], design_seed=seed)
    result = hd.SparseLDA(*draw(truth, 50, seed)).fit()
    return linear_error(truth, result, result.cut), len(result.selected)


def quadro_replicate(design, seed):
    truth = population(design, 40)
    (y, X), (labels, new) = draw(truth, 50, seed), draw(truth, 1000, seed + 10**6)
    fits = [kind(y, X).fit(**options) for kind, options in QUADRATIC.values()]
    return [sign_error(fit, labels, new) for fit in [*fits, shrinkage_lda(y, X)]]


def sign_error(fit, labels, new):
    """Return the error in % of cutting the score at zero, as the papers do."""
    return 100 * np.mean((fit.decision_function(new) > 0) != (labels == "B"))


def cut_replicate(design, seed):
    truth = population(design, 40)
    fit, (labels, new) = hd.Quadro(*draw(truth, 50, seed)).fit(), draw(truth, 1000, seed + 10**6)
    return 100 * np.mean(fit.predict(new) != labels), sign_error(fit, labels, new)


def error_study(replicate, printed_and_limits, columns, chosen, run):
    row("Design", "Printed", "Limit", *columns, header=True)
    passed = True
    for design, (printed, limit) in printed_and_limits.items():
        if design in chosen:
            errors = run(partial(replicate, design))
            means, se = errors.mean(axis=0), errors[:, 0].std(ddof=1) / np.sqrt(len(errors))
            own = f"{means[0]:.1f} ({se:.1f})" + " MISSED" * bool(means[0] > limit)
            row(design, printed, limit, own, *(f"{mean:.1f}" for mean in means[1:]))
            passed &= means[0] <= limit
    return passed


def population_study():
    """Give QUADRO the true moments and almost no penalty."""
    row("Design", "Expected", "Measured", header=True)
    passed = True
    for design, (*_, expected) in QUADRO.items():
        truth = population(design, 40)
        gamma = 2 / (truth.df - 4) if truth.df else 0.0
        problem = RayleighProblem(truth.means[::-1], truth.covariances[::-1], 0.5, gamma)
        *_, score = problem.path(1.0, 1.0, np.geomspace(0.5, 1e-4, 6), 10**4)
        labels, new = draw(truth, 20_000, FIRST_SEED)
        error = 100 * np.mean((rule_of(problem, score)(new.to_numpy()) > 0) != (labels == "B"))
        close = abs(error - expected) <= 0.6
        row(design, expected, f"{error:.1f}" + " MISSED" * (not close))
        passed &= close
    return passed


def estimate_replicate(kind, design, zeros, seed):
    truth = population(design, 100 if kind is hd.SparseLDA else 20, zeros, design_seed=seed)
    (y, X), (labels, new) = draw(truth, 30, seed), draw(truth, 1000, seed + 10**6)
    result = kind(y, X, screen=20).fit()
    actual, (low, high) = np.mean(result.predict(new) != labels), result.error_conf_int()
    least = result.tuning.query("usable")["cv_error"].min()
    return 100 * np.array([actual, result.error, least, low <= actual <= high])


def estimate_study(run):
    """Set the reported error beside the error on new rows. It must not be optimistic."""
    row("Case", "On new rows", "Reported", "Grid's least", "Interval covers", header=True)
    passed = True
    for name, case in {
        "SparseLDA, pure noise": (hd.SparseLDA, "independent", 1.0),
        "SparseLDA, ar2": (hd.SparseLDA, "ar2", 0.75),
        "Quadro, pure noise": (hd.Quadro, "independent", 1.0),
        "Quadro, covariance": (hd.Quadro, "covariance", 0.75),
    }.items():
        found = run(partial(estimate_replicate, *case))
        bias = found[:, 1] - found[:, 0]
        se = bias.std(ddof=1) / np.sqrt(len(bias))
        actual, reported, least, covers = found.mean(axis=0)
        honest = bias.mean() >= -3 * se
        own = f"{reported:.1f} ({se:.1f})" + " MISSED" * (not honest)
        row(name, f"{actual:.1f}", own, f"{least:.1f}", f"{covers:.0f}")
        passed &= honest
    return passed


def probability_replicate(kind, counts, priors, shift, seed):
    """Return the rarest class's mean probability, and the log loss, on 4,000 new rows."""
    rng, K = generator(seed), len(counts)

    def rows(sizes):
        y = np.repeat(np.arange(K), sizes)
        return y, rng.normal(size=(len(y), 40)) + shift * (np.arange(40) // 5 == y[:, None] - 1)

    result = kind(*rows(counts), priors=priors).fit()
    labels, new = rows(np.round(4000 * np.array(priors)).astype(int))
    chances = result.predict_proba(new).to_numpy()
    return chances[:, -1].mean(), -np.log(chances[np.arange(len(labels)), labels]).mean()


def probability_study(run):
    """Check that a rare class keeps its prior, and that noise costs little beyond the priors."""
    header = "Rule", "Rows", "Prior", "Shift", "Mean probability", "Log loss", "That of the priors"
    row(*header, header=True)
    cases = [((135, 15), (0.9, 0.1)), ((50, 50), (0.95, 0.05))]
    fits = [
        *product((hd.SparseLDA, hd.Quadro), cases),
        (hd.SparseLDA, ((40,) * 3, (0.6, 0.35, 0.05))),
    ]
    passed = True
    for (kind, (counts, priors)), shift in product(fits, (0, 1)):
        mean, loss = run(partial(probability_replicate, kind, counts, priors, shift)).mean(axis=0)
        guess = special.entr(priors).sum()
        close = abs(mean - priors[-1]) <= 0.015 and loss <= guess + 0.01
        cells = f"{mean:.3f}" + " MISSED" * (not close), f"{loss:.3f}", f"{guess:.3f}"
        row(kind.__name__, " + ".join(map(str, counts)), priors[-1], shift, *cells)
        passed &= close
    return passed


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    studies = ["default", "lda", "quadro", "population", "estimate", "probabilities", "cut"]
    parser.add_argument("studies", nargs="*", default=studies[:4])
    parser.add_argument("--replicates", type=int, default=50)
    parser.add_argument("--n-jobs", type=int, default=1)
    options = parser.parse_args()
    chosen = set(options.studies)
    if unknown := chosen - {*studies, *LDA, *QUADRO}:
        parser.error(f"unknown studies: {sorted(unknown)}")
    chosen |= {*(LDA if "lda" in chosen else ()), *(QUADRO if "quadro" in chosen else ())}

    def run(replicate):
        seeds = range(FIRST_SEED, FIRST_SEED + options.replicates)
        return np.array(run_tasks(replicate, seeds, n_jobs=options.n_jobs))

    passed = []
    if "default" in chosen:
        targets = {k: (LDA[k][3], limit) for k, limit in DEFAULT_LIMITS.items()}
        passed.append(error_study(default_replicate, targets, ["SparseLDA", "Columns"], LDA, run))
    if chosen & set(LDA):
        targets, columns = {k: v[3:] for k, v in LDA.items()}, [*LINEAR, "Shrinkage LDA", "Bayes"]
        passed.append(error_study(lda_replicate, targets, columns, chosen, run))
    if chosen & set(QUADRO):
        targets, columns = {k: v[:2] for k, v in QUADRO.items()}, [*QUADRATIC, "Shrinkage LDA"]
        passed.append(error_study(quadro_replicate, targets, columns, chosen, run))
    if "cut" in chosen:
        targets = {k: v[:2] for k, v in QUADRO.items()}
        passed.append(error_study(cut_replicate, targets, ["predict", "Sign"], QUADRO, run))
    if "population" in chosen:
        passed.append(population_study())
    if "estimate" in chosen:
        passed.append(estimate_study(run))
    if "probabilities" in chosen:
        passed.append(probability_study(run))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
