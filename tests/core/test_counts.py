"""A binomial response: two classes, or successes and failures."""

import numpy as np
import pandas as pd
import pytest

from hdstat import InputError
from hdstat.core.formula.design import array_design, formula_design

DATA = pd.DataFrame(
    {"k": [1, 0, 3, np.nan], "n": [4, 2, 3, 5], "x": [0.1, 0.5, 0.2, 0.9], "c": list("abba")}
)


def read(left, data=DATA):
    return formula_design(f"{left} ~ x", data, {}, response="counts")


def test_two_columns_give_successes_and_trials():
    pair = DATA[["k"]].assign(f=DATA["n"] - DATA["k"])
    arrays = [array_design(y, DATA[["x"]], response="counts") for y in (pair, pair.to_numpy())]
    for design in (read("cbind(k, n - k)"), *arrays):
        assert (design.y.tolist(), design.trials.tolist()) == ([1, 0, 3], [4, 2, 3])
        assert design.encode(DATA[["x"]]).X.shape[0] == 4


def test_two_classes_have_no_trials():
    design = read("c")
    assert (design.y.tolist(), design.classes, design.trials) == ([0, 1, 1, 0], ["a", "b"], None)


@pytest.mark.parametrize(
    ("left", "message"),
    [
        ("cbind(n, k - n)", r"failures in 'cbind\(n, k - n\)'.*negative"),
        ("cbind(x, n)", "successes in.*not whole"),
        ("cbind(n, n - n)", "no failures"),
        ("I(k / n)", "k / n.*cbind"),
        ("n", "'n'.*cbind"),
        ("cbind(k, n, n)", "several columns"),
    ],
)
def test_other_responses_are_refused_by_name(left, message):
    with pytest.raises(InputError, match=message):
        read(left)
