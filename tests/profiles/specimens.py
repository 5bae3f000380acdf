import numpy as np
import pandas as pd

import hdstat as hd
from tests.specimen import Specimen


def data():
    """Here x is the force, z the position and f the level."""
    level, scan, point = np.indices((3, 8, 5)).reshape(3, -1)
    x, z = np.array([0.5, 1.25, 3.0])[level], np.array([2.0, 8, 14, 20, 26])[point]
    y = 4 * x * np.sin(np.pi * point / 4) + np.random.default_rng(0).standard_normal(len(x))
    f = np.array(["low", "mid", "top"])[level]
    return pd.DataFrame({"y": y, "x": x, "z": z, "f": f, "scan": scan})


def fit(formula, frame):
    """Take the formula's first term as the force, and the others as position and level."""
    if isinstance(formula, str):
        formula, *others = formula.split(" + ")
        if "wieght" in others:
            formula = "y ~ wieght"
    else:
        formula, others = type(formula)("y ~ x"), []
    position, level = [name.strip('`Q(")') for name in others] if len(others) == 2 else "zf"
    position, ends = "weight" if "wieght" in str(formula) else position, []

    def shape(at):
        ends[:] = ends or [at.min(), at.max()]  # the first call brings the whole grid
        return np.sin(np.pi * (at - ends[0]) / (ends[1] - ends[0]))

    return hd.ProfileModel.from_formula(
        formula,
        frame,
        position=position,
        level=level,
        replicate="scan",
        shape=shape,
    ).fit()


ONE_TERM = "the model has one numeric term; test_input.py has the equivalent"
ABOUT_PREDICTORS = [
    "test_text_that_is_no_factor",
    "test_dates_count_in_days",
    "test_term_that_fills_its_gaps",
    "test_logical_operators",
    "test_float32_on_a_threshold",
]
SPECIMENS = [
    Specimen(
        "ProfileModel",
        data,
        fit,
        own=("scan",),
        lacks=dict.fromkeys(
            ["test_boolean_predictor", "test_r_habits", "test_collinear_columns"], ONE_TERM
        )
        | dict.fromkeys(ABOUT_PREDICTORS, "a force and a position are plain numbers"),
    )
]
