"""How test_input_table.py drives a model. Each family lists its own in specimens.py."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd


def base_frame(n=120, seed=0):
    """Simulate the columns that every specimen has: y, numeric x, positive z and the factor f."""
    rng = np.random.default_rng(seed)
    x, z = rng.standard_normal(n).round(2), rng.integers(1, 30, n).astype(float)
    f = rng.choice(["low", "mid", "top"], n)
    y = 1 + 1.5 * x + 0.1 * z + (f == "top") + rng.standard_normal(n)
    return pd.DataFrame({"y": y, "x": x, "z": z, "f": f})


@dataclass(frozen=True)
class Specimen:
    """One model, on small data.

    data: gives a frame like `base_frame`'s, plus any columns of the model's own.
    fit: takes a formula such as "y ~ x + z + f" and a frame, and gives Results.
    answer: takes Results and a frame, and gives an array that does not depend on the order of
        the fitted rows, nor on the predictors' names and units. Predictions are the default.
    own: the model's own columns in which a missing value drops the row.
    binary: whether y has two classes, given as 0 and 1.
    lacks: the tests that make no sense for this model, each with the reason.
    """

    name: str
    data: Callable
    fit: Callable
    answer: Callable = lambda result, frame: result.predict(frame)
    own: tuple = ()
    binary: bool = False
    lacks: dict | None = None
