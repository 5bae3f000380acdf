import numpy as np

import hdstat as hd
from tests.specimen import Specimen, base_frame


def data():
    frame = base_frame()
    group, t = np.divmod(np.arange(len(frame)), 6)
    effects = np.random.default_rng(1).standard_normal(20)
    return frame.assign(y=frame["y"] + effects[group], g=[f"g{i}" for i in group], t=t)


def fit(formula, frame):
    formula = formula + " + (1 | g)" if isinstance(formula, str) else formula
    return hd.MixedModel.from_formula(formula, frame, correlation=hd.AR1("g", "t")).fit()


def answer(result, frame):
    return result.predict(frame, random_effects=False)


def classes():
    frame = data()
    latent = frame["y"] + np.random.default_rng(2).logistic(size=len(frame))
    return frame.drop(columns="t").assign(y=(latent > latent.median()).astype(int))


def fit_classes(formula, frame):
    formula = formula + " + (1 | g)" if isinstance(formula, str) else formula
    return hd.MixedGLM.from_formula(formula, frame, family="binomial").fit()


SPECIMENS = [
    Specimen("MixedGLM", classes, fit_classes, answer, own=("g",), binary=True),
    Specimen("MixedModel", data, fit, answer, own=("g", "t")),
]
