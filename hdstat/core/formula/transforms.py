"""The functions that a formula may call without importing them, with R's meanings."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
import patsy.builtins

from hdstat.core.formula import factors, learners, operators


def log(x: Any, base: float = np.e) -> Any:
    """Take logarithms, natural by default."""
    return np.log(x) / np.log(base)


def _combine(*values: Any) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


FACTOR_MAKERS = ("C", "factor", "relevel", "ordered", "as_ordered")
_FROM_PATSY = "I Treatment Sum Helmert Diff Poly ContrastMatrix cr cc te"
_FROM_NUMPY = "exp sqrt log2 log10 log1p expm1 sin cos tan abs floor pi"

VOCABULARY: dict[str, Any] = {
    **{name: getattr(patsy.builtins, name) for name in _FROM_PATSY.split()},
    **{name: getattr(np, name) for name in _FROM_NUMPY.split()},
    "C": factors.C,
    "factor": factors.factor,
    "ordered": factors.ordered,
    "as_ordered": factors.ordered,
    "relevel": factors.Relevel,
    "contr": factors.Contrasts,
    "as_numeric": factors.AsNumeric,
    "as_Date": operators.as_date,
    "is_na": operators.is_na,
    "is_in": operators.is_in,
    "mean": learners.Mean,
    "median": learners.Median,
    "sd": learners.StandardDeviation,
    "scale": learners.Scale,
    "center": learners.Center,
    "standardize": learners.Standardize,
    "poly": learners.Polynomials,
    "ns": learners.NaturalSplines,
    "bs": learners.BSplines,
    "log": log,
    "round": lambda x, digits=0: np.round(x, digits),
    "ceiling": np.ceil,
    "ifelse": np.where,
    "pmax": lambda *values: reduce(np.maximum, values),
    "pmin": lambda *values: reduce(np.minimum, values),
    "c": _combine,
    "cbind": lambda *columns: np.column_stack(np.broadcast_arrays(*columns)),
    "TRUE": True,
    "FALSE": False,
    "np": np,
}

#: What to write in place of R's functions that a formula cannot call.
INSTEAD = {
    "offset": "An offset is a term of its own, as in 'y ~ x + offset(z)'.",
    "cut": "Bin the column first, with pandas.cut.",
    "interaction": "Write a:b.",
    "s": "For a smooth term, write ns(x, df=4).",
    **dict.fromkeys(
        ["us", "ar1", "ar1h", "cs", "csh", "toep", "toeph", "sp_exp"],
        "Pass the residuals' structure, as in correlation=hd.Unstructured('id', 'visit').",
    ),
}
