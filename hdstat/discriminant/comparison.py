"""All the classifiers on the same folds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from hdstat.core.checks import check_choice
from hdstat.core.errors import InputError
from hdstat.core.formula.design import formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.progress import progress
from hdstat.core.results import compare
from hdstat.discriminant.comparators import FAIR, GLDA, LPD, ROAD, Scout, SparseLogistic
from hdstat.discriminant.model import Quadro, SparseLDA

CLASSIFIERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "SparseLDA": (SparseLDA, {}),
    "SparseLDA (alternating)": (SparseLDA, {"method": "alternating"}),
    "SparseLDA (EBIC)": (SparseLDA, {"tune": "ebic"}),
    "Scout": (Scout, {}),
    "GLDA": (GLDA, {}),
    "FAIR": (FAIR, {}),
    "LPD": (LPD, {}),
    "ROAD": (ROAD, {}),
    "Quadro": (Quadro, {}),
    "Quadro (robust)": (Quadro, {"moments": "robust"}),
    "Logistic": (SparseLogistic, {}),
    "Logistic (products)": (SparseLogistic, {"products": True}),
}
_ON_REQUEST = ("SparseLDA (alternating)", "SparseLDA (EBIC)", "Quadro (robust)")
_MANY_CLASSES = ("SparseLDA", "GLDA", "Logistic")


def compare_classifiers(
    formula: Any,
    data: Any,
    classifiers: Sequence[str] | None = None,
    *,
    screen: Any = "auto",
    priors: Any = None,
    groups: Any = None,
    folds: Any = None,
    n_folds: int = 5,
    seed: int = 0,
    n_jobs: int = 1,
) -> pd.DataFrame:
    """Fit several classifiers, and cross-validate each one's whole procedure on the same folds.

    To compare fits with options of your own, pass them to `hd.compare`.

    Parameters
    ----------
    formula, data, screen, priors, groups
        As in `SparseLDA.from_formula`.
    classifiers : sequence of str, optional
        By default "SparseLDA", "Scout", "GLDA", "FAIR", "LPD", "ROAD", "Quadro", "Logistic" and
        "Logistic (products)". There are also "SparseLDA (alternating)", "SparseLDA (EBIC)" and
        "Quadro (robust)". "SparseLDA", "GLDA" and "Logistic" take more than two classes.
    folds : vector, optional
        Each row's fold.
    n_folds, seed, n_jobs : int

    Returns
    -------
    DataFrame
        For each classifier the held-out `error`, its `se`, the standard error `se_vs_best` of
        its paired difference from the best, `auc`, the `rayleigh` quotient of two classes, and the
        numbers of `features` and `terms` in its rule.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_classes("covariance", n=200, p=20)
    >>> table = hd.discriminant.compare_classifiers("label ~ .", data, ["GLDA", "Quadro"])
    >>> table["error"].idxmin()
    'Quadro'
    """
    design = formula_design(formula, data, caller_namespace(), response="classes", groups=groups)
    usual = [name for name in CLASSIFIERS if name not in _ON_REQUEST]
    chosen = [classifiers] if isinstance(classifiers, str) else classifiers
    names = list(
        (usual if len(design.classes) == 2 else _MANY_CLASSES) if chosen is None else chosen
    )
    if not names:
        raise InputError("classifiers is empty. Name at least one, or leave it out.")
    kinds = [CLASSIFIERS[check_choice("Each classifier", name, CLASSIFIERS)] for name in names]
    shared = {"n_folds": n_folds, "folds": folds, "seed": seed, "n_jobs": n_jobs}
    fits = [
        kind.from_design(design, screen=screen, priors=priors).fit(**options, **shared)
        for kind, options in progress(kinds, "Classifiers", len(kinds))
    ]
    return compare(*fits, names=names)
