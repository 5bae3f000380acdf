"""Measure the false discovery rate and power of hd.PFA(z, cov).fit() under many covariances.

Usage: python validation/multitest_known.py [COVARIANCE ...] [--runs N] [--n-jobs N]

5% of the statistics have an effect of 3.5: scattered, with either sign, or adjacent and positive.
Entries are FDR / power at a nominal 0.10. "Published" is the fit with the same number of factors
given, which has no safeguards.
"""

from functools import cache, partial

import numpy as np
from multitest_common import Report, errors_and_power, parser
from scipy import linalg

import hdstat as hd
from hdstat.core.resampling import run_tasks

LEVEL, SIZE, MOST_FDR = 0.10, 3.5, 0.115


def serial(p, rho):
    return linalg.toeplitz(rho ** np.arange(p))


def blocks(sizes, rho):
    return linalg.block_diag(*(rho + (1 - rho) * np.eye(size) for size in sizes))


def common(p, bounds):
    loadings = np.random.default_rng(p).uniform(-1, 1, (p, len(bounds))) * bounds
    return loadings @ loadings.T


COVARIANCES = {
    "ar_0.5": lambda: serial(200, 0.5),
    "ar_0.95": lambda: serial(200, 0.95),
    "band_of_10": lambda: linalg.toeplitz(np.maximum(1 - np.arange(200) / 10, 0)),
    "long_memory": lambda: linalg.toeplitz((1 + np.arange(300)) ** -0.4),
    "blocks_of_10": lambda: blocks([10] * 20, 0.8),
    "blocks_of_30": lambda: blocks([30] * 10, 0.6),
    "unequal_blocks": lambda: blocks([2, 3, 5, 8, 12, 20, 30, 40, 80, 100], 0.6),
    "market_and_sectors": lambda: blocks([40] * 6, 0.6) + blocks([240], 0.8),
    "equicorrelated_40": lambda: blocks([40], 0.7),
    "equicorrelated_300": lambda: blocks([300], 0.5),
    "3_factors_of_60": lambda: common(60, [1.5] * 3) + np.eye(60),
    "3_factors_of_500": lambda: common(500, [1] * 3) + np.eye(500),
    "10_factors_of_200": lambda: common(200, [1] * 10) + np.eye(200),
    "factors_and_ar": lambda: common(200, [2] * 3) + serial(200, 0.9),
}


@cache
def covariance(name):
    matrix = COVARIANCES[name]()
    return matrix, np.linalg.cholesky(matrix)


def run(name, seed):
    rng, (cov, root) = np.random.default_rng(seed), covariance(name)
    p, count = len(cov), len(cov) // 20
    scattered = (rng.permutation(p) < count) * rng.choice([-1, 1], p)
    adjacent = np.roll(np.arange(p) < count, rng.integers(p - count))
    found = []
    for signs in (scattered, adjacent):
        model = hd.PFA(SIZE * signs * np.sqrt(cov.diagonal()) + root @ rng.standard_normal(p), cov)
        default = model.fit()
        tests = default.unadjusted_qvalues, model.fit(default.n_factors).qvalues, default.qvalues
        found += [errors_and_power(q <= LEVEL, signs != 0) for q in tests]
    return [*found, (default.n_factors, default.n_factors_removed)]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("covariances", nargs="*", default=list(COVARIANCES))
    arguments.add_argument("--runs", type=int, default=300)
    options, report = arguments.parse_args(), Report()
    seeds = range(options.seed, options.seed + options.runs)
    columns = "Scattered: plain BH", "Published", "Default", "Adjacent: plain BH", "Published"
    report.table("Covariance", "Factors, removed", *columns, "Default", "Largest SE")
    for name in options.covariances:
        runs = np.array(run_tasks(partial(run, name), seeds, n_jobs=options.n_jobs, label=name))
        *means, counts = runs.mean(axis=0)
        rates = runs[:, [2, 5], 0]
        errors = rates.std(axis=0) / np.sqrt(len(runs))
        cells = [f"{a:.3f} / {b:.2f}" for a, b in means]
        met = rates.mean(axis=0).max() <= MOST_FDR
        report.row(name, "{:.0f}, {:.0f}".format(*counts), *cells, f"{errors.max():.3f}", met=met)
    report.finish()


if __name__ == "__main__":
    main()
