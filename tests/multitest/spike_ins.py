"""Real expression with known truth, and the moderated t test that users would otherwise run.

The tests run a few of these trials, and validation/multitest_real.py runs them all.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import hdstat as hd

LEVEL = 0.10


@cache
def leukaemia():
    """Return the B-cell patients' expression, and their molecular classes."""
    table = hd.datasets.load("ALL").query("cell == 'B'")
    return table.iloc[:, 4:].to_numpy(), table["mol_biol"].to_numpy()


@cache
def fusion():
    """Return the real comparison of BCR/ABL with NEG."""
    values, classes = leukaemia()
    kept = np.isin(classes, ["BCR/ABL", "NEG"])
    return values[kept], classes[kept] == "BCR/ABL"


@cache
def wild_type():
    return hd.datasets.load("yeast").query("strain == 'wild type'").iloc[:, 1:].to_numpy()


def moderated_t(values, second):
    """Return the q-values and estimates of Smyth's (2004) test, with Benjamini-Hochberg."""
    X = np.column_stack([np.ones(len(second)), second])
    (_, change), squares = np.linalg.lstsq(X, values)[:2]
    df = len(X) - 2
    logs = np.log(np.maximum(squares, 1e-8) / 2) - special.digamma(df / 2)
    excess = max(logs.var(ddof=1) - special.polygamma(1, df / 2), 1e-3)
    shape = optimize.brentq(lambda x: special.polygamma(1, x) - excess, 1e-3, 1e4)
    variance = (2 * np.exp(logs.mean() + special.digamma(shape)) + squares) / (2 * shape + df)
    t = change / np.sqrt(variance * np.linalg.inv(X.T @ X)[1, 1])
    return stats.false_discovery_control(2 * special.stdtr(2 * shape + df, -np.abs(t))), change


@cache
def _standardised():
    scores = stats.zscore(leukaemia()[0])
    return scores, np.linalg.svd(scores, full_matrices=False)[2][0]


def spiked(rng, sizes=(20, 20), genes="scattered", share=0.0, size=1.0, batch=None):
    """Deal patients into two groups, and shift a `share` of the genes by `size` SDs in one.

    With `batch`, that share of one group and the rest of the other get an unrecorded batch effect.
    """
    pool, (scores, axis) = leukaemia()[0], _standardised()
    values, sd = rng.permutation(pool)[: sum(sizes)], pool.std(axis=0)
    second = np.arange(len(values)) >= sizes[0]
    if genes == "signature":
        shift = moderated_t(*fusion())[1]
        affinity = shift / sd
    else:
        module = scores[:, rng.integers(len(sd))] @ scores
        affinity = {"scattered": rng.normal(size=len(sd)), "module": module, "axis": axis}[genes]
        shift = np.sign(affinity) * sd
    true = np.argsort(np.argsort(-np.abs(affinity))) < share * len(sd)
    values += np.outer(second, size * true * shift)
    if batch:
        place = np.concatenate([1 - (np.arange(sizes[0]) + 0.5) / sizes[0], np.arange(sizes[1])])
        place[second] = (place[second] + 0.5) / sizes[1]
        values += np.outer((place < batch) == second, rng.normal(0, sd))
    return {"values": values, "second": second, "true": true}


def replicated(rng):
    """Measure 20 patients two to four times each, with simulated technical noise."""
    trial = spiked(rng, (10, 10), share=0.05, size=1.5)
    patient = np.repeat(np.arange(20), rng.integers(2, 5, 20))
    values = rng.normal(trial["values"][patient], 0.4)
    return trial | {"values": values, "second": trial["second"][patient], "patient": patient}


def thinned(rng, size, share=0.0):
    """Read wild-type yeast at unequal depths, and halve a `share` of the genes, most in one arm."""
    counts, second = rng.permutation(wild_type())[: 2 * size], np.arange(2 * size) >= size
    true, lower_in_second = rng.random((2, counts.shape[1])) < [[share], [0.8]]
    rate = rng.uniform(0.02, 0.13, (2 * size, 1)) / (
        1 + true * (second[:, None] == lower_in_second)
    )
    return {"values": rng.binomial(counts, rate), "second": second, "true": true, "counts": True}


TRIALS = {
    "No effect, 20 v 20": spiked,
    "No effect, 5 v 5": partial(spiked, sizes=(5, 5)),
    "No effect, 3 v 3": partial(spiked, sizes=(3, 3)),
    "No effect, 12 v 3": partial(spiked, sizes=(12, 3)),
    "No effect, 35 v 5": partial(spiked, sizes=(35, 5)),
    "Scattered 1%, 1 SD": partial(spiked, share=0.01),
    "Scattered 40%, 0.6 SD": partial(spiked, share=0.4, size=0.6),
    "Module 5%, 1 SD": partial(spiked, genes="module", share=0.05),
    "Module 20%, 0.6 SD": partial(spiked, genes="module", share=0.2, size=0.6),
    "Axis 20%, 1 SD": partial(spiked, genes="axis", share=0.2),
    "Axis 20%, 0.6 SD": partial(spiked, genes="axis", share=0.2, size=0.6),
    "Axis 40%, 1 SD": partial(spiked, genes="axis", share=0.4),
    "Axis 20%, 1 SD, 6 v 6": partial(spiked, sizes=(6, 6), genes="axis", share=0.2),
    "Signature 30%": partial(spiked, genes="signature", share=0.3),
    "Batch 70:30": partial(spiked, share=0.05, batch=0.7),
    "Batch 85:15": partial(spiked, share=0.05, batch=0.85),
    "Replicates of 10 v 10": replicated,
    "Counts, no effect, 3 v 3": partial(thinned, size=3),
    "Counts 20%, 3 v 3": partial(thinned, size=3, share=0.2),
    "Counts 20%, 10 v 10": partial(thinned, size=10, share=0.2),
}


def draw(name, seed):
    return TRIALS[name](np.random.default_rng([seed, *name.encode()]))


def model(trial):
    sheet = pd.DataFrame({"second": trial["second"], "patient": trial.get("patient", 0)})
    formula = "~ second + (1 | patient)" if "patient" in trial else "~ second"
    return hd.PFA.from_formula(formula, sheet, trial["values"], counts=trial.get("counts"))


def baseline(trial):
    """Return the moderated t test's q-values; for counts, those of log counts per million."""
    values, qvalues = trial["values"], np.ones(len(trial["true"]))
    kept = values.mean(axis=0) > 1 if "counts" in trial else slice(None)
    if "counts" in trial:
        values = np.log2((values + 0.5) / values.sum(axis=1, keepdims=True))
    qvalues[kept] = moderated_t(values[:, kept], trial["second"])[0]
    return qvalues


def score(qvalues, true):
    """Return the share of the discoveries that are false, and of the true effects found."""
    found = np.asarray(qvalues) <= LEVEL
    return (found & ~true).sum() / max(found.sum(), 1), (found & true).sum() / max(true.sum(), 1)


def fdp_error(result, true):
    """Return the estimated less the true FDP of the ordinary tests, at a p-value of 0.01."""
    found = result.unadjusted_pvalues.to_numpy() <= 0.01
    return result.fdp(0.01)["fdp"].item() - (found & ~true).sum() / max(found.sum(), 1)
