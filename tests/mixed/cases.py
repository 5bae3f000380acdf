"""The models that R fitted, from reference/cases.json."""

import json
from functools import cache
from pathlib import Path

import pandas as pd

import hdstat as hd

FOLDER = Path(__file__).parent / "reference"
CASES = {case["id"]: case for case in json.loads((FOLDER / "cases.json").read_text())}
STRUCTURES = {
    "ar1": hd.AR1,
    "car1": hd.ContinuousAR1,
    "exponential": hd.Exponential,
    "gaussian": hd.Gaussian,
    "cs": hd.CompoundSymmetry,
    "toeplitz": hd.Toeplitz,
    "unstructured": hd.Unstructured,
}


def data(name):
    return pd.read_csv(FOLDER / CASES[name]["data"])


def model(name, frame=None):
    case, correlation = CASES[name], None
    if residual := case["residual"]:
        options = {"nugget": True} if residual["nugget"] else {}
        correlation = STRUCTURES[residual["kind"]](residual["group"], residual["time"], **options)
    frame = data(name) if frame is None else frame
    return hd.MixedModel.from_formula(
        case["formula"], frame, correlation=correlation, variance_by=case["variance_by"]
    )


@cache
def fit(name, df="satterthwaite"):
    return model(name).fit(reml=CASES[name]["reml"], df=df)


def having(key):
    return [name for name, case in CASES.items() if key in case["expected"]]
