import numpy as np

import hdstat as hd
from tests.specimen import Specimen, base_frame

LACKS = {
    "test_collinear_columns": "a selector may choose any of several collinear columns; "
    "test_edges.py covers those and the copies that are dropped"
}


def two_classes():
    frame = base_frame()
    noise = np.random.default_rng(1).logistic(size=len(frame))
    return frame.assign(y=(frame["y"] + noise > 3).astype(int))


def penalized(**options):
    return lambda formula, frame: hd.PenalizedGLM.from_formula(formula, frame, **options).fit(
        n_folds=4
    )


SPECIMENS = [
    Specimen("PenalizedGLM", base_frame, penalized(penalty="scad"), lacks=LACKS),
    Specimen(
        "PenalizedGLM binomial",
        lambda: two_classes().assign(w=lambda d: 1 + d.index % 3),
        penalized(family="binomial", weights="w"),
        own=("w",),
        binary=True,
        lacks=LACKS,
    ),
    Specimen(
        "FGMM",
        base_frame,
        lambda formula, frame: hd.FGMM.from_formula(formula, frame).fit(),
        lacks=LACKS,
    ),
]
