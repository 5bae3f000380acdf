"""Measure the false discovery rate and power of hd.PFA's default on simulated effects.

Usage: python validation/multitest.py [SCENARIO ...] [--runs N] [--data FOLDER] [--n-jobs N]

Each scenario is tested at a nominal 0.10 by plain BH, by the textbook plug-in and by the default.
The Hedenfalk scenario needs a FOLDER with hedenfalk.csv.gz; see multitest_hedenfalk.py.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from multitest_common import Report, errors_and_power, hedenfalk, parser

import hdstat as hd
from hdstat.core.resampling import run_tasks

LEVEL, POWER_SLACK = 0.10, 0.03


def simulated(seed, folder, gaps=None, **design):
    samples, expression, effects = hd.datasets.simulate_expression(seed=seed, **design)
    if gaps:
        chance = gaps(samples["group"].to_numpy() == "treated")
        draws = np.random.default_rng([seed, 1]).random(expression.shape)
        expression = expression.mask(draws < np.reshape(chance, (-1, 1)))
    one_sample = samples["group"].nunique() == 1
    model = hd.PFA.from_formula("~ 1" if one_sample else "~ .", samples, expression)
    return model, None if one_sample else "group", effects != 0


@cache
def real_matrix(name, folder):
    if name != "Hedenfalk":
        return hd.datasets.load(name).select_dtypes("number").drop(columns="age", errors="ignore")
    genes = hedenfalk(folder)
    return genes[genes.max(axis=1) <= np.log2(20)].T  # the usual 3,170, without gross outliers


def spiked(seed, folder, name):
    """Split real samples at random, and shift 5% of the genes by four standard errors."""
    rng, values = np.random.default_rng(seed), real_matrix(name, folder).to_numpy(copy=True)
    n, p = values.shape
    treated, true = rng.permutation(n) < n // 2, rng.permutation(p) < round(p / 20)
    se = values.std(axis=0, ddof=1) * np.sqrt(n / treated.sum() / (~treated).sum())
    values[treated] += 4 * se * true * rng.choice([-1, 1], p)
    return hd.PFA.from_formula("~ group", pd.DataFrame({"group": treated}), values), "group", true


def paired(seed, folder):
    """Fifteen subjects, each with a level of their own, before and after treatment."""
    samples, expression, effects = hd.datasets.simulate_expression(30, size=5, seed=seed)
    subject = np.arange(30) % 15
    expression += np.random.default_rng([seed, 1]).normal(0, 2, (15, 2000))[subject]
    model = hd.PFA.from_formula("~ group + C(id)", samples.assign(id=subject), expression)
    return model, "group", effects != 0


def stratified(seed, folder):
    """Ten causal SNPs of 2,000, in 400 people from three populations whose trait differs."""
    rng, true = np.random.default_rng(seed), np.arange(2000) < 10
    population = rng.integers(3, size=400)
    frequencies = (rng.uniform(0.2, 0.8, 2000) + rng.normal(0, 0.1, (3, 2000))).clip(0.05, 0.95)
    genotypes = rng.binomial(2, frequencies[population])
    trait = 0.5 * genotypes[:, true].sum(axis=1) + 0.7 * population + rng.standard_normal(400)
    return hd.PFA.from_marginal(trait, genotypes), None, true


def floored(seed, folder):
    """Compare 15 samples with 65. Half of the features, all null, are mostly at a floor."""
    samples, values, effects = hd.datasets.simulate_expression(80, n_treated=15, seed=seed)
    low = (np.arange(2000) < 1000) & (effects == 0)
    values = values.clip(lower=values.quantile(0.95).where(low, -np.inf), axis=1)
    return hd.PFA.from_formula("~ group", samples, values), "group", effects != 0


def mixed_units(seed, folder):
    """Measure one feature in fifty, half of those with an effect, in units 100 times as large."""
    samples, values, effects = hd.datasets.simulate_expression(share=0.02, seed=seed)
    small = (effects != 0) & (np.arange(2000) % 2 == 0) | (np.arange(2000) % 100 == 1)
    values *= np.where(small, 0.01, 1)
    return hd.PFA.from_formula("~ group", samples, values), "group", effects != 0


def clustered(seed, folder):
    """Give 15 adjacent features of 300 an effect of four standard errors, under AR(1) of 0.9."""
    design = {"share": 0, "factors": (), "autocorrelation": 0.9}
    samples, values, _ = hd.datasets.simulate_expression(100, 300, seed=seed, **design)
    true = np.roll(np.arange(300) < 15, seed % 285)
    values += np.outer(samples["group"] == "treated", 0.8 * true * values.std())
    return hd.PFA.from_formula("~ group", samples, values), "group", true


def several_groups(seed, folder, sizes, sds=1, gaps=0.0, **design):
    """Simulate groups. A feature with an effect has it in one group, drawn at random."""
    rng, level = np.random.default_rng([seed, 1]), np.repeat(np.arange(len(sizes)), sizes)
    values = hd.datasets.simulate_expression(len(level), share=0, seed=seed, **design).expression
    p, unit = values.shape[1], values.std().to_numpy() / np.sqrt(2)  # about the noise's SD
    moved, true = level[:, None] == rng.integers(len(sizes), size=p), np.arange(p) < p / 20
    values *= np.broadcast_to(sds, len(sizes))[level, None]
    values += 4.5 * true * unit * moved / np.sqrt(moved.sum(axis=0) * (1 - moved.mean(axis=0)))
    values = values.mask(rng.random(values.shape) < gaps).to_numpy()
    return hd.PFA.from_formula("~ C(group)", pd.DataFrame({"group": level}), values), "group", true


class Scenario(NamedTuple):
    """A design, the most FDR allowed, and the power that an independent prototype reached."""

    make: Callable
    most_fdr: float
    power: float | None
    n_factors: int | None = None
    confounded: bool | None = None


def batch(arguments):
    """Designs with a factor that follows the groups are fitted with confounded=True."""
    return "confounding" in arguments or None


def design(power, most_fdr=0.115, n_factors=None, **arguments):
    return Scenario(partial(simulated, **arguments), most_fdr, power, n_factors, batch(arguments))


def anova(sizes, **arguments):
    return Scenario(
        partial(several_groups, sizes=sizes, **arguments), 0.115, None, None, batch(arguments)
    )


def everywhere(treated):
    return 0.05


def mostly_treated(treated):
    return np.where(treated, 0.25, 0.02)


FUNDS = {"market": True, "effects": "positive", "noise": "t5", "factors": (2, 0.7, 0.5)}
SCENARIOS = {
    "base": design(0.82),
    "small_n": design(0.80, n=15, p=3226, size=5),
    "global_null": design(None, 0.18, share=0),
    "no_factor": design(0.85, factors=()),
    "unequal": design(0.81, factors=(3, 1, 0.6, 0.4, 0.3)),
    "dense": design(0.95, share=0.3),
    "dense_weak": design(0.25, share=0.4, size=2),
    "dense_one_sign": design(0.89, share=0.2, effects="positive", market=True),
    "aligned": design(0.87, share=0.1, effects="aligned"),
    "confounded": design(0.50, confounding=1.5),
    "confounded_weak": design(0.57, confounding=1.5, factors=(0.4, 3, 1)),
    "covariates": design(0.78, covariates=True),
    "t3": design(0.85, noise="t3"),
    "ar": design(0.79, autocorrelation=0.7),
    "small_p": design(0.91, 0.14, n=100, p=100, share=0.1),
    "p_below_n": design(0.91, 0.14, n=240, p=60, share=0.1),
    "tiny_n": design(0.68, 0.14, n=8, size=6),
    "funds": design(0.85, n=120, p=1000, n_treated=120, **FUNDS),
    "unequal_variance": design(0.06, 0.14, n_treated=15, treated_sd=2),
    "skew_one_sample": design(0.71, n_treated=60, noise="skewed"),
    "one_factor_forced": design(0.51, 0.14, n_factors=1),
    "ten_factors_forced": design(0.80, n_factors=10),
    "Hedenfalk": Scenario(partial(spiked, name="Hedenfalk"), 0.14, 0.77),
    "Golub": Scenario(partial(spiked, name="Golub"), 0.115, 0.90),
    "ALL": Scenario(partial(spiked, name="ALL"), 0.115, 0.99),
    "missing": design(None, gaps=everywhere),
    "missing_small_n": design(None, gaps=everywhere, n=15, p=3226, size=5),
    "missing_by_group": design(None, gaps=mostly_treated),
    "missing_confounded": design(None, gaps=everywhere, confounding=1.5),
    "slightly_unequal": design(None, n_treated=6, treated_sd=1.12),
    "many_samples": design(None, n=2000, p=300, share=0.1),
    "paired": Scenario(paired, 0.115, None),
    "stratified_gwas": Scenario(stratified, 0.115, None),
    "few_features": design(None, n=1000, p=100, share=0.1, confounding=0.5, factors=(0.4, 3, 1)),
    "ten_features_a_factor": design(None, n=100, p=100, share=0.1, factors=[1] * 10),
    "local_only": design(None, 0.15, n=100, p=300, factors=(), autocorrelation=0.9),
    "local_clustered": Scenario(clustered, 0.15, None),
    "floored": Scenario(floored, 0.115, None),
    "mixed_units": Scenario(mixed_units, 0.115, None),
    "F_three_groups": anova((20, 20, 20)),
    "F_five_groups_of_4": anova((4,) * 5),
    "F_confounded": anova((20, 20, 20), confounding=1.5),
    "F_unequal_variance": anova((25, 10, 25), sds=(1, 1.5, 1)),
    "F_skewed_unbalanced": anova((40, 6, 14), noise="skewed"),
    "F_missing": anova((20, 20, 20), gaps=0.05),
    # A known weak spot, which is measured but has no limit.
    "too_few_factors": design(None, 1, n_factors=2, confounding=1.5, factors=(0.4, 3, 1)),
}


def run(name, folder, seed):
    scenario = SCENARIOS[name]
    model, contrast, true = scenario.make(seed, folder)
    default = model.fit(scenario.n_factors, contrast=contrast, confounded=scenario.confounded)
    textbook = default  # it has no F test
    if default.df_num == 1:
        textbook = model.fit(scenario.n_factors or "ratio", contrast=contrast, method="sample")
    found = [q <= LEVEL for q in (default.unadjusted_qvalues, textbook.qvalues, default.qvalues)]
    return [errors_and_power(marks, true) for marks in (*found, default.qvalues <= LEVEL / 2)]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    arguments.add_argument("--runs", type=int, default=200)
    arguments.add_argument("--data")
    options, report = arguments.parse_args(), Report()
    seeds = range(options.seed, options.seed + options.runs)
    report.table(
        "Scenario", "Plain BH", "Textbook", "Default", "SE of FDR", "FDR at 0.05", "Limits"
    )
    for name in options.scenarios:
        if name == "Hedenfalk" and not options.data:
            report.row(name, "needs --data", *[""] * 5)
            continue
        task = partial(run, name, options.data)
        runs = np.array(run_tasks(task, seeds, n_jobs=options.n_jobs, label=name))
        *means, (half_level, _) = runs.mean(axis=0)
        scenario, (fdr, power) = SCENARIOS[name], means[-1]
        least = scenario.power - POWER_SLACK if scenario.power else 0
        least = max(least, 0.8) if name == "base" else least
        limited = scenario.most_fdr < 1
        plain, textbook, default = (f"{a:.3f} / {b:.2f}" for a, b in means)
        report.row(
            name,
            plain,
            "" if name.startswith("F_") else textbook,
            default,
            f"{runs[:, 2, 0].std() / np.sqrt(len(runs)):.3f}",
            f"{half_level:.3f}",
            f"{scenario.most_fdr:.3f}" * limited + (f" / {least:.2f}" if least else ""),
            met=fdr <= scenario.most_fdr and power >= least if limited else None,
        )
    report.finish()


if __name__ == "__main__":
    main()
