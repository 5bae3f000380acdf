"""hdstat's call for each of R's stored cases, and the largest gap between their answers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import hdstat as hd

FOLDER = Path(__file__).parent / "reference"
STORED = {case["id"]: case for case in json.loads((FOLDER / "cases.json").read_text())["cases"]}
# R's trimmed fit is no departure from ours; the other two cases that are not textbook are defects.
CASES = [name for name, case in STORED.items() if case["textbook"] or name == "known_trimmed_ls"]


def read(name):
    return np.loadtxt(FOLDER / f"{name}.csv", delimiter=",")


def fit_pfa(case):
    inputs, options = case["inputs"], case["options"]
    common = {
        "n_factors": options.get("K"),
        "factor_fit": {"L1": "lad", "L2": "trimmed"}[options["reg"]],
    }
    if case["fn"] == "pfa.gwas":
        return hd.PFA.from_marginal(read("pheno"), read("geno")).fit(
            noise_sd=options["v"], **common
        )
    if "Sigma" in inputs:
        return hd.PFA(read("z"), read("sigma")).fit(**common)
    groups = [read("x"), read("y")] if "Y" in inputs else [read("x")]
    data = pd.DataFrame({"group": np.repeat(["x", "y"][: len(groups)], list(map(len, groups)))})
    model = hd.PFA.from_formula("~ group" if "Y" in inputs else "~ 1", data, np.vstack(groups))
    return model.fit(method=options["mat_est"], **common)


def answers(name):
    """Return hdstat's answers under R's names."""
    case = STORED[name]
    options = case["options"]
    if case["fn"] == "POETCmin":
        return {"C": hd.POET(read("panel")[:20]).min_threshold(options["K"], options["thres"])}
    if case["fn"] == "POET":
        result = hd.POET(read("panel")).fit(options["K"], options["C"], options["thres"])
        return {"SigmaU": result.residual_covariance.toarray(), "SigmaY": result.covariance}
    result = fit_pfa(case)
    table = result.fdp(case["out"]["tval"])
    return {
        "K": result.n_factors,
        "pvalue": result.unadjusted_pvalues,
        "adj_pvalue": result.pvalues,
        "rejects": table["rejections"],
        "false_rejects": table["false_discoveries"],
        "fdp": table["fdp"],
    }


def gap(name):
    expected = STORED[name]["out"]
    return np.max([np.abs(np.asarray(v) - expected[k]).max() for k, v in answers(name).items()])
