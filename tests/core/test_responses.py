import formulaic
import numpy as np
import pandas as pd
import pytest

from hdstat.core.errors import InputError
from hdstat.core.formula.design import array_design, formula_design

BUILDERS = [
    lambda d: formula_design("y ~ x", d, {}, response="classes"),
    lambda d: formula_design(formulaic.Formula("y ~ x"), d, {}, response="classes"),
    lambda d: array_design(d["y"], d[["x"]], response="classes"),
]


@pytest.mark.parametrize("build", BUILDERS)
def test_many_classes_are_coded_and_none_is_lost(build):
    data = pd.DataFrame({"y": list("cabcab"), "x": [3.0, 1, 4, 1, 5, 9]})
    design = build(data)
    assert design.classes == ["a", "b", "c"]
    assert design.y.tolist() == [2, 0, 1, 2, 0, 1]
    data.loc[data["y"] == "b", "x"] = np.nan
    with pytest.raises(InputError, match="that class would be lost"):
        build(data)
