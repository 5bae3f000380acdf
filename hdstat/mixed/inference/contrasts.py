"""The weights that turn one family of marginal means into its contrasts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from scipy import sparse

from hdstat.core.data.labels import match_labels
from hdstat.core.errors import InputError, listing, suggestion

_DEGREES = ["linear", "quadratic", "cubic", "quartic"]


class Contrasts(NamedTuple):
    """A row of `weights` over the means for each of `labels`."""

    weights: sparse.csr_array
    labels: list[str]


def whole(value: Any) -> Any:
    """Show a whole number without its decimal point."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def cell_labels(levels: Sequence[Sequence[Any]]) -> list[str]:
    """Label each combination of the factors' levels, the first factor varying slowest."""
    return [", ".join(map(str, cell)) for cell in product(*levels)]


def find_cell(label: Any, levels: Sequence[Sequence[Any]], argument: str) -> int:
    """Return the position of a mean, which is given by a label for each factor or as it prints."""
    parts = label if isinstance(label, list | tuple) else [label]
    if len(parts) == len(levels):
        where = [match_labels([part], own)[0] for part, own in zip(parts, levels, strict=True)]
        if min(where) >= 0:
            return int(np.ravel_multi_index(where, list(map(len, levels))))
    text, cells = ", ".join(str(whole(part)) for part in parts), cell_labels(levels)
    if (found := match_labels([text], cells)[0]) < 0:
        raise InputError(f"{argument}{label!r} is not among the means. {suggestion(text, cells)}")
    return int(found)


def contrasts_of(
    kind: Any, reference: Any, levels: Sequence[Sequence[Any]], possible: np.ndarray, sign: str
) -> Contrasts:
    """Return contrasts over all cells of `levels`, of which only some are `possible`.

    `kind` is "pairwise", "reference", "consecutive", "polynomial", or the user's own weights.
    """
    cells = cell_labels(levels)
    if not isinstance(kind, str):
        return _given(kind, levels, len(cells))
    if kind == "polynomial":
        return _polynomial(levels, possible)
    if kind == "pairwise":
        first, second = (possible[side] for side in np.triu_indices(len(possible), 1))
    elif kind == "consecutive":
        first, second = possible[1:], possible[:-1]
    else:
        base = possible == find_cell(reference, levels, "reference=")
        first, second = (side.ravel() for side in np.meshgrid(possible[~base], possible[base]))
    eye = sparse.eye_array(len(cells), format="csr")
    labels = [f"{cells[i]} {sign} {cells[j]}" for i, j in zip(first, second, strict=True)]
    return Contrasts(eye[first] - eye[second], labels)


def crossed(kind: Any, reference: Any, levels: Sequence[Sequence[Any]], sign: str) -> Contrasts:
    """Return each factor's contrasts of the other factors' contrasts."""
    if len(levels) < 2 or not isinstance(kind, str):
        raise InputError(
            "interaction=True needs two factors, as in 'arm * visit', and no weights of your own."
        )
    bases = reference if kind == "reference" else [None] * len(levels)
    if not isinstance(bases, list | tuple) or len(bases) != len(levels):
        raise InputError(
            f"With interaction=True, reference= needs {len(levels)} labels, in a list."
        )
    parts = [
        contrasts_of(kind, base, [own], np.arange(len(own)), sign)
        for base, own in zip(bases, levels, strict=True)
    ]
    weights = reduce(sparse.kron, [part.weights for part in parts])
    return Contrasts(sparse.csr_array(weights), cell_labels([part.labels for part in parts]))


def _polynomial(levels: Sequence[Sequence[Any]], possible: np.ndarray) -> Contrasts:
    if len(levels) > 1 or len(possible) < max(len(levels[0]), 2):
        raise InputError("Polynomial contrasts need one factor with two or more levels.")
    # Numeric levels, such as doses, keep their spacing.
    numeric = all(isinstance(v, int | float) and v == v for v in levels[0])
    basis = patsy.Poly(list(levels[0]) if numeric else None).code_without_intercept(list(possible))
    weights = basis.matrix.T[: len(_DEGREES)]
    return Contrasts(sparse.csr_array(weights), _DEGREES[: len(weights)])


def _given(rows: Any, levels: Sequence[Sequence[Any]], size: int) -> Contrasts:
    if isinstance(rows, pd.DataFrame):
        rows = dict(rows.iterrows())
    if not isinstance(rows, Mapping) or not rows:
        raise InputError(
            "contrasts must be 'consecutive', 'polynomial', or a dict of named weights such as "
            "{'active - placebo': {'low': 0.5, 'high': 0.5, 'placebo': -1}}."
        )
    weights = np.zeros((len(rows), size))
    for row, (name, given) in zip(weights, rows.items(), strict=True):
        where: Any = np.arange(size)
        if isinstance(given, Mapping | pd.Series):
            where = [find_cell(label, levels, "The label ") for label, _ in given.items()]
            given = [weight for _, weight in given.items()]
        values = pd.to_numeric(np.ravel(given), errors="coerce").astype(float)
        if len(values) != len(where) or not np.isfinite(values).all() or not values.any():
            raise InputError(
                f"The contrast {name!r} needs a finite weight for each of the {size} means, not "
                f"all zero: {listing(cell_labels(levels))}."
            )
        np.add.at(row, where, values)
    return Contrasts(sparse.csr_array(weights), list(map(str, rows)))
