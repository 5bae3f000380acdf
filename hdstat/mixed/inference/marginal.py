"""Marginal means and slopes, and their differences."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hdstat.core.checks import check_choice, check_memory
from hdstat.core.data.labels import match_labels
from hdstat.core.errors import InputError, suggestion
from hdstat.core.formula.design import Design
from hdstat.core.hypotheses import TTest
from hdstat.core.linalg import triangle
from hdstat.mixed.inference.grid import Grid


class Request(NamedTuple):
    """The arguments of `MixedResults.emmeans` that shape its table."""

    spec: str | Sequence[str]
    pairwise: bool
    reference: Any
    slope: str | None
    adjust: str | None
    alpha: float


def estimable(design: Design, kept: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Mark the contrasts of all columns that do not depend on which aliased ones were dropped."""
    if kept.all():
        return np.ones(len(rows), dtype=bool)
    r = triangle(design.X)
    norms = np.linalg.norm(r, axis=0)
    norms[norms == 0] = 1.0
    r, rows = r / norms, rows / norms
    aliases = np.linalg.lstsq(r[:, kept], r[:, ~kept], rcond=1e-15)[0]
    gap = np.abs(rows[:, ~kept] - rows[:, kept] @ aliases).max(axis=1)
    return gap <= 1e-6 * np.abs(rows).max(axis=1)


def read_spec(spec: str | Sequence[str], choices: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split ``"a * b | c"`` into the columns to compare and the columns to compare within."""
    if isinstance(spec, str) and spec not in choices:
        sides = [re.split(r"[*:+,]", side) for side in spec.lstrip("~ ").split("|", 1)]
    else:
        sides = [list(spec) if isinstance(spec, list | tuple) else [str(spec)]]
    compared, within = ([str(name).strip(" `") for name in side] for side in [*sides, []][:2])
    for name in [*compared, *within] or [""]:
        if name not in choices:
            hint = (
                "For differences, pass pairwise=True." if "~" in name else suggestion(name, choices)
            )
            raise InputError(f"{name!r} is not a column of the fixed effects. {hint}")
    return list(dict.fromkeys(compared)), [n for n in dict.fromkeys(within) if n not in compared]


def marginal_means(
    grid: Grid,
    kept: np.ndarray,
    t_test: Callable[[np.ndarray, np.ndarray, pd.Index], TTest],
    request: Request,
) -> pd.DataFrame:
    """Build the table of `MixedResults.emmeans`."""
    from hdstat.mixed.inference.multiplicity import adjusted  # scipy.interpolate loads slowly

    adjust = _adjustment(request)
    compared, within = read_spec(request.spec, list(grid.values))
    names = [*within, *compared]
    rows = grid.rows(names) if request.slope is None else grid.slopes(names, request.slope)
    labels = {name: [_whole(value) for value in grid.values[name]] for name in names}
    index = pd.MultiIndex.from_product(labels.values(), names=names)
    possible = np.flatnonzero(grid.weights(names, []))  # a nested factor rules out some cells
    if adjust:
        cells = [", ".join(map(str, cell)) for cell in product(*(labels[n] for n in compared))]
        reference = _reference(request.reference, [labels[name] for name in compared], cells)
        first, second, sizes = _pairs(cells, possible, reference, request, len(kept))
        pairs = zip(first % len(cells), second % len(cells), strict=True)
        index = pd.MultiIndex.from_arrays(
            [
                *(index.get_level_values(name)[first] for name in within),
                [f"{cells[i]} - {cells[j]}" for i, j in pairs],
            ],
            names=[*within, "contrast"],
        )
        rows = rows[first] - rows[second]
    else:
        rows, index = rows[possible], index[possible]
    labelled = index if index.nlevels > 1 else index.get_level_values(0)
    rows, offset = rows[:, :-1], rows[:, -1]
    test = t_test(rows[:, kept], -offset, labelled)
    table = test.summary_frame(request.alpha)
    if adjust:
        pvalues, half = np.empty((2, len(rows)))
        for k in np.unique(sizes).tolist():
            own, count = sizes == k, k * (k - 1) // 2 if request.reference is None else k - 1
            pvalues[own], half[own] = adjusted(
                adjust, test.tvalue[own], test.df_denom[own], k, count, request.alpha
            )
        table["pvalue"] = pvalues
        table["lower"], table["upper"] = test.effect - half * test.sd, test.effect + half * test.sd
    table[["estimate", "lower", "upper"]] += offset[:, None]
    table.loc[~estimable(grid.design, kept, rows)] = np.nan
    return table if adjust or request.slope else table.drop(columns=["t", "pvalue"])


def _adjustment(request: Request) -> str | None:
    """Return how differences are adjusted, or None if the table holds none."""
    adjust = check_choice("adjust", request.adjust, (None, "tukey", "sidak", "bonferroni", "none"))
    if request.reference is None:
        return (adjust or "tukey") if request.pairwise else None
    if adjust == "tukey":
        raise InputError("Tukey's adjustment is for all pairs. With reference=, use 'sidak'.")
    return adjust or "sidak"


def _reference(reference: Any, levels: list[list[Any]], cells: list[str]) -> int | None:
    """Return the position among `cells` of the reference, which has a label for each factor."""
    if reference is None:
        return None
    parts = reference if isinstance(reference, list | tuple) else [reference]
    if len(parts) == len(levels):
        where = [
            match_labels([part], choices)[0] for part, choices in zip(parts, levels, strict=True)
        ]
        if min(where) >= 0:
            return int(np.ravel_multi_index(where, list(map(len, levels))))
    text = ", ".join(str(_whole(part)) for part in parts)
    if (found := match_labels([text], cells)[0]) < 0:
        hint = suggestion(text, cells)
        raise InputError(f"reference={reference!r} is not among the means. {hint}")
    return int(found)


def _pairs(
    cells: list[str], possible: np.ndarray, reference: int | None, request: Request, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the two means in each difference, and how many means its family has."""
    if reference is None:
        size = len(cells) * len(possible) * (width + 500)
        check_memory(size, "The pairwise table", "Compare fewer means, or each with a reference=.")
    found = []
    for family in np.split(possible, np.flatnonzero(np.diff(possible // len(cells))) + 1):
        if reference is None:
            first, second = (family[side] for side in np.triu_indices(len(family), 1))
        else:
            base = family % len(cells) == reference
            first, second = (side.ravel() for side in np.meshgrid(family[~base], family[base]))
        found.append([first, second, np.full(len(first), len(family))])
    first, second, sizes = np.concatenate(found, axis=1)
    if not len(first):
        raise InputError(
            f"{request.spec!r} has one value, so nothing to compare. Give more with at=."
        )
    return first, second, sizes


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
