import formulaic
import numpy as np

import hdstat as hd
from tests.specimen import Specimen, base_frame


def wages():
    frame, rng = base_frame(400), np.random.default_rng(3)
    w = rng.standard_normal(len(frame))
    noise = frame["y"] - (1 + 1.5 * frame["x"] + 0.1 * frame["z"] + (frame["f"] == "top"))
    works = (0.7 + w + 0.5 * noise + rng.standard_normal(len(frame)) > 0) | (frame.index < 60)
    return frame.assign(y=frame["y"].where(works), w=w, works=works.astype(int))


def heckman(family, method):
    def fit(formula, frame):
        selection = "works ~ w" if isinstance(formula, str) else formulaic.Formula("works ~ w")
        return hd.Heckman.from_formula(formula, frame, selection, family=family).fit(method)

    return fit


def defaults():
    return wages().assign(y=lambda d: (d["y"] > 3).astype(float).where(d["works"] == 1))


SPECIMENS = [
    Specimen("Heckman", wages, heckman("gaussian", "two-step"), own=("w", "works", "y")),
    Specimen("HeckmanProbit", defaults, heckman("probit", "ml"), own=("w", "works"), binary=True),
]
