import formulaic
import numpy as np
import pandas as pd

import hdstat as hd
from tests.specimen import Specimen, base_frame

FEATURES = [f"g{j}" for j in range(40)]
NO_NEW_DATA = dict.fromkeys(
    ["test_new_data_with_an_unseen_level", "test_new_data_with_a_missing_value"],
    "tests are about the fitted samples; nothing is predicted",
)


def data():
    frame, rng = base_frame(), np.random.default_rng(2)
    common = rng.standard_normal((len(frame), 2)) @ rng.uniform(-1, 1, (2, 40))
    effects = np.outer(frame["y"], np.arange(40) < 4) + np.outer(frame["x"], rng.normal(size=40))
    features = common + effects + rng.standard_normal(common.shape)
    return pd.concat([frame, pd.DataFrame(features, columns=FEATURES)], axis=1)


def fit_responses(formula, frame):
    """The table's response becomes the term that is tested."""
    if isinstance(formula, str):
        formula = formula.removeprefix("y ") + " + y"
    else:
        formula = formulaic.Formula(f"{formula.rhs} + y")
    return hd.PFA.from_formula(formula, frame, FEATURES).fit(contrast="y")


def fit_predictors(formula, frame):
    return hd.PFA.from_formula(formula, frame, predictors=FEATURES).fit()


def answer(result, frame):
    return result.tvalues


SPECIMENS = [
    Specimen("PFA", data, fit_responses, answer, own=("y",), lacks=NO_NEW_DATA),
    Specimen("PFA, marginal", data, fit_predictors, answer, own=("y",), lacks=NO_NEW_DATA),
]
