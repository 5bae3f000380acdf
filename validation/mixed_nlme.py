"""Refit every lme and gls model in chapters 1 to 5 of Pinheiro and Bates (2000).

Usage: python validation/mixed_nlme.py

It needs Rscript with nlme, whose own scripts supply the models, the data and the log-likelihoods.
The exit status is 1 if a model is missing here, or falls short of nlme's log-likelihood.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import hdstat as hd

# nlme stops iterating on the fitted mean early, so its value is a little off the fixed point.
TOLERANCE, OF_THE_MEAN = 1e-5, 1e-3
UNIDENTIFIED = {"fm4Stool"}  # one row for each level of Subject:Type, as the book points out

PIXEL = "pixel ~ day + I(day^2)"
PLOTS = " + (1 | Block/Variety)"
ORTH = "distance ~ Sex * I(age - 11)"
CHILD = " + (I(age - 11) | Subject)"
CURVE = "voltage + I(voltage^2)"
WAFER = f"current ~ {CURVE} + ({CURVE} || Wafer) + ({CURVE} || Wafer:Site)"
DIAL = "rate ~ (pressure + I(pressure^2) + I(pressure^3) + I(pressure^4)) * QB"
DIAL_LME = DIAL + " + (pressure + I(pressure^2) | Subject)"
RATS = "weight ~ Time * factor(Diet) + (Time | Rat)"
OVARY = "follicles ~ sin(2 * pi * Time) + cos(2 * pi * Time) + (sin(2 * pi * Time) || Mare)"
FIELD = {"coords": ["latitude", "longitude"], "nugget": True}
PRESSURE = hd.PowerVariance("pressure")


def rats(structure, **options):
    return RATS, {
        "variance": hd.PowerVariance(),
        "correlation": structure("Rat", "Time", **options),
    }


# The names of the fits in the scripts, and each one's formula, with any further arguments.
MODELS = {
    "fm1Rail.lme fm1Rail.lmeML": "travel ~ 1 + (1 | Rail)",
    "fm1Stool fm2Stool": "effort ~ Type + (1 | Subject)",
    "fm3Stool": "effort ~ Type - 1 + (1 | Subject)",
    "fm4Stool": "effort ~ Type + (1 | Subject/Type)",
    "fm1Machine": "score ~ Machine + (1 | Worker)",
    "fm2Machine fm1MachinesU": "score ~ Machine + (1 | Worker/Machine)",
    "fm3Machine": "score ~ Machine + (0 + Machine | Worker)",
    "fm1OrthF fm1OrthFM": "distance ~ age + (1 | Subject)",
    "fm2OrthF": "distance ~ age + (age | Subject)",
    "fm1Pixel": PIXEL + " + (day | Dog) + (1 | Dog:Side)",
    "fm2Pixel": PIXEL + " + (day | Dog)",
    "fm3Pixel": PIXEL + " + (1 | Dog/Side)",
    "fm4Pixel": PIXEL + " + Side + (day | Dog) + (1 | Dog:Side)",
    "fm1Oats": "yield ~ ordered(nitro) * Variety" + PLOTS,
    "fm2Oats": "yield ~ ordered(nitro) + Variety" + PLOTS,
    "fm3Oats": "yield ~ ordered(nitro)" + PLOTS,
    "fm4Oats fm4OatsB fm4OatsC": "yield ~ nitro" + PLOTS,
    "fm1PBIB fm2PBIB": "response ~ factor(Treatment) + (1 | Block)",
    "fm3PBIB": "response ~ 1 + (1 | Block)",
    "fm1Orth.lme": "distance ~ I(age - 11)" + CHILD,
    "fm2Orth.lme fm2Orth.lmeM": ORTH + CHILD,
    "fm3Orth.lme": (ORTH + CHILD, {"variance_by": "Sex"}),
    "fm2IGF.lme unnamed": "conc ~ age + (age || Lot)",
    "fm3IGF.lme": "conc ~ age + (0 + age | Lot)",
    "fm1Assay": "logDens ~ sample * factor(dilut) + (1 | Block/sample) + (1 | Block:dilut)",
    "fm1Oxide": "Thickness ~ 1 + (1 | Lot/Wafer)",
    "fm2Oxide": "Thickness ~ 1 + (1 | Lot)",
    "fm1Wafer": WAFER,
    "fm2Wafer": WAFER + " + cos(4.5679 * voltage) + sin(4.5679 * voltage)",
    "fm1Dial.lme": DIAL_LME,
    "fm2Dial.lme": (DIAL_LME, {"variance": PRESSURE}),
    "fm3Dial.lme": (DIAL_LME, {"variance": hd.PowerVariance("pressure", by="QB")}),
    "fm4Dial.lme": (DIAL_LME, {"variance": hd.ConstPowerVariance("pressure")}),
    "fm1BW.lme": RATS,
    "fm2BW.lme": (RATS, {"variance": hd.PowerVariance()}),
    "fm3BW.lme": rats(hd.Exponential),
    "fm4BW.lme": rats(hd.Exponential, nugget=True),
    "fm5BW.lme": rats(hd.RationalQuadratic),
    "fm6BW.lme": rats(hd.Spherical),
    "fm7BW.lme": rats(hd.Linear),
    "fm8BW.lme": rats(hd.Gaussian),
    "fm1Ovar.lme": OVARY,
    "fm2Ovar.lme": (OVARY, {"correlation": hd.AR1()}),
    "fm3Ovar.lme": (OVARY, {"correlation": hd.ARMA(q=2)}),
    "fm4Ovar.lme": (OVARY, {"correlation": hd.ContinuousAR1(time="Time")}),
    "fm5Ovar.lme": (OVARY, {"correlation": hd.ARMA(p=1, q=1)}),
    "fm1Orth.gls": (ORTH, {"correlation": hd.Unstructured("Subject", "age")}),
    "fm2Orth.gls": (ORTH, {"correlation": hd.CompoundSymmetry("Subject"), "variance_by": "age"}),
    "fm3Orth.gls": (ORTH, {"correlation": hd.CompoundSymmetry("Subject")}),
    "fm4Orth.gls": (ORTH, {"correlation": hd.CompoundSymmetry("Subject"), "variance_by": "Sex"}),
    "fm1Dial.gls": DIAL,
    "fm2Dial.gls": (DIAL, {"variance": PRESSURE}),
    "fm3Dial.gls": (DIAL, {"variance": PRESSURE, "correlation": hd.AR1("Subject")}),
    "fm1Wheat2": "yield ~ variety - 1",
    "fm2Wheat2": ("yield ~ variety - 1", {"correlation": hd.Spherical(**FIELD)}),
    "fm3Wheat2": ("yield ~ variety - 1", {"correlation": hd.RationalQuadratic(**FIELD)}),
    "fm4Wheat2": ("yield ~ variety", {"correlation": hd.RationalQuadratic(**FIELD)}),
}
BY_NAME = {name: model for names, model in MODELS.items() for name in names.split()}


def refit(fit, folder):
    """Return how far hdstat's log-likelihood lies above nlme's, and the verdict."""
    if fit.name not in BY_NAME:
        return np.nan, "MISSING"
    found = BY_NAME[fit.name]
    formula, options = (found, {}) if isinstance(found, str) else found
    model = hd.MixedModel.from_formula(formula, pd.read_csv(folder / fit.file), **options)
    try:
        result = model.fit(reml=fit.method == "REML")
    except hd.InputError as error:
        return np.nan, "refused, rightly" if fit.name in UNIDENTIFIED else f"FAILED: {error}"
    volume = np.log(np.abs(np.linalg.qr(model.exog, "r").diagonal())).sum() if result.reml else 0
    excess = result.llf + volume - fit.llf - fit.volume
    of_mean = "variance" in options and options["variance"].covariate is None
    good = result.converged and excess > -(OF_THE_MEAN if of_mean else TOLERANCE)
    return excess, "ok" if good and result.n_params == fit.n_params else "FAILED"


def main():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)
        fits = pd.read_csv(Path(folder) / "fits.csv")
        fits[["excess", "verdict"]] = [refit(fit, Path(folder)) for fit in fits.itertuples()]
    print(fits[["chapter", "name", "method", "llf", "excess", "verdict"]].to_string(index=False))
    print(fits["verdict"].value_counts().to_string())
    return int(not fits["verdict"].isin(["ok", "refused, rightly"]).all())


if __name__ == "__main__":
    sys.exit(main())
