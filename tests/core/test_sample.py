"""Which rows are kept."""

import numpy as np
import pandas as pd
import pytest

import hdstat as hd
from hdstat.core.formula.design import array_design, formula_design

DRAWS = {
    "uniform": lambda rng, size: rng.uniform(1, 9, size),
    "amounts": lambda rng, size: rng.lognormal(3, 1.5, size),
    "normal": lambda rng, size: rng.normal(size=size),
    "counts": lambda rng, size: rng.poisson(0.4, size).astype(float),
}


def has_totals(values):
    try:
        array_design(values[:, 0], values[:, 1:])
    except hd.InputError as error:
        assert "totals" in str(error)
        return True
    return False


@pytest.mark.parametrize("decimals", [0, 1, 2, 12])
@pytest.mark.parametrize("kind", ["uniform", "amounts"])
def test_a_row_of_totals_is_refused_however_the_sheet_was_rounded(kind, decimals):
    rng = np.random.default_rng(0)
    for n in (20, 50, 5000) * 10:
        values = DRAWS[kind](rng, (n, 2))
        assert has_totals(np.vstack([values, values.sum(axis=0)]).round(decimals))


@pytest.mark.parametrize("kind", DRAWS)
def test_ordinary_last_rows_are_kept(kind):
    rng = np.random.default_rng(0)
    for n, decimals in [(8, 0), (8, 1), (30, 0), (30, 2)] * 50:
        assert not has_totals(DRAWS[kind](rng, (n, 2)).round(decimals))


def test_scattered_gaps_in_wide_data_are_refused():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(100, 2000))).add_prefix("g")
    with pytest.raises(hd.InputError, match=r"over half.*'g\d+' \(\d missing\).*more columns"):
        array_design(X["g0"], X.mask(rng.random(X.shape) < 0.001))


def test_blank_rows_are_no_loss():
    frame = pd.DataFrame({"y": [1.0, 2, 4], "x": [3.0, 1, 2], "f": [*"aba"]}).reindex(range(50))
    assert formula_design("y ~ x + f", frame, {}).n_dropped == 47
