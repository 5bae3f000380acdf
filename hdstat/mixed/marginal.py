"""Contrasts that average over the levels of factors: type III hypotheses and marginal means."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from hdstat.core.checks import check_choice, check_memory, independent_columns, triangle
from hdstat.core.columns import Factor
from hdstat.core.design import Design
from hdstat.core.errors import InputError, suggestion
from hdstat.core.hypotheses import TTest


def type3_hypotheses(design: Design, kept: np.ndarray, basis: str) -> dict[str, np.ndarray]:
    """Return for each term the rows that test it, with levels weighted equally.

    With empty cells, only the part of a hypothesis that the data can test is returned.
    """
    spans = {k: v for k, v in design.encoder.term_columns.items() if k != "Intercept"}
    p = len(kept)
    r = triangle(np.hstack([design.balanced_matrix(basis), design.X[:, kept]]))
    # A term that earlier ones explain in full is no part of the model.
    present, independent = np.ones(p, dtype=bool), independent_columns(r[:p, :p])
    for span in spans.values():
        present[span] = independent[span].any()
    balanced, X = r[:, :p], r[:, p:]
    norms = np.maximum(np.linalg.norm(balanced, axis=0), 1e-300)
    scaled = (balanced / norms)[:, present]
    rows, null = np.zeros((p, X.shape[1])), np.zeros((p, present.sum() - independent.sum()))
    own = (balanced / norms)[:, independent]
    rows[independent] = np.linalg.lstsq(own, X, rcond=1e-15)[0]
    if null.size:
        null[present] = np.linalg.svd(scaled)[2][independent.sum() :].T
    found = {}
    for name, span in spans.items():
        if not present[span].any():
            found[name] = rows[:0]
        elif np.abs(null[span]).max(initial=0) < 1e-7:
            found[name] = rows[span] / norms[span, None]
        else:
            left, values, _ = linalg.svd(null[span])
            found[name] = left[:, np.count_nonzero(values > 1e-7) :].T @ rows[span]
    return found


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


def read_spec(spec: str | Sequence[str], known: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split ``"a * b | c"`` into the columns to compare and the columns to compare within."""
    if isinstance(spec, str) and spec not in known:
        sides = [re.split(r"[*:+,]", side) for side in spec.lstrip("~ ").split("|", 1)]
    else:
        sides = [list(spec) if isinstance(spec, list | tuple) else [str(spec)]]
    compared, within = ([str(name).strip(" `") for name in side] for side in [*sides, []][:2])
    for name in [*compared, *within] or [""]:
        if name not in known:
            raise InputError(
                f"{name!r} is not a column of the fixed effects. {suggestion(name, known)}"
            )
    return list(dict.fromkeys(compared)), [n for n in dict.fromkeys(within) if n not in compared]


def grid_values(design: Design, at: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the values of each predictor that marginal means average over.

    As in R's emmeans, a covariate stands at its mean unless it has only two values.
    """
    if not isinstance(at, Mapping):
        raise InputError(f"at must map predictors to values, as in at={{'x': [1, 2]}}, not {at!r}.")
    predictors, factors = design.predictors(), design.encoder.factor_sources
    found: dict[str, list[Any]] = {}
    for name, column in predictors.items():
        if isinstance(column, Factor):
            found[name] = column.levels
        else:
            distinct = np.unique(column)
            many = len(distinct) > 2 and name not in factors
            found[name] = [column.mean()] if many else distinct.tolist()
    for name, values in at.items():
        if name not in found:
            raise InputError(
                f"at= names {name!r}, which is no predictor. {suggestion(name, found)}"
            )
        found[name] = np.atleast_1d(values).tolist()
        if not found[name] or pd.isna(found[name]).any():
            raise InputError(f"at= must give at least one value for {name!r}, and none missing.")
    return found


def mean_rows(design: Design, values: dict[str, list[Any]], names: list[str]) -> np.ndarray:
    """Return the contrast of each cell of `names`, the first of them varying slowest.

    Each term is averaged over its own predictors only, since the whole grid can be vast.
    """
    cells = math.prod(len(values[name]) for name in names)
    encoder = design.encoder
    groups: dict[tuple[str, ...], list[int]] = {}
    sources = encoder.term_sources
    for term, span in encoder.term_columns.items():
        own = {n for n in sources[term] if n not in names and len(values[n]) > 1}
        groups.setdefault(tuple(sorted(own)), []).extend(span)
    check_memory(
        4
        * cells
        * len(design.names)
        * max(math.prod(len(values[n]) for n in key) for key in groups),
        f"The grid of {cells:,} marginal means",
        "Name fewer factors.",
    )
    rows = np.empty((cells, len(design.names)))
    for others, columns in groups.items():
        varying = [*names, *others]
        grid = pd.MultiIndex.from_product([values[name] for name in varying], names=varying)
        fixed = {name: options[0] for name, options in values.items()}
        frame = pd.DataFrame(fixed | {name: grid.get_level_values(name) for name in varying})
        X = design.encode(frame).X
        rows[:, columns] = X[:, columns].reshape(cells, -1, len(columns)).mean(axis=1)
    return rows


def marginal_means(
    design: Design,
    kept: np.ndarray,
    t_test: Callable[[np.ndarray, np.ndarray, pd.Index], TTest],
    spec: str | Sequence[str],
    pairwise: bool,
    adjust: str,
    at: Mapping[str, Any],
    alpha: float,
) -> pd.DataFrame:
    """Build the table of `MixedResults.emmeans`."""
    from hdstat.mixed.multiplicity import ADJUSTMENTS, adjusted  # scipy.interpolate loads slowly

    check_choice("adjust", adjust, ADJUSTMENTS)
    values = grid_values(design, at)
    compared, within = read_spec(spec, list(values))
    rows = mean_rows(design, values, [*within, *compared])
    labels = {name: [_whole(value) for value in values[name]] for name in [*within, *compared]}
    cells = [", ".join(map(str, cell)) for cell in product(*(labels[name] for name in compared))]
    if pairwise:
        if len(cells) < 2:
            raise InputError(f"{spec!r} has one value, so nothing to compare. Give more with at=.")
        check_memory(
            len(cells) * len(rows) * (len(kept) + 500), "The pairwise table", "Compare fewer means."
        )
        first, second = np.triu_indices(len(cells), 1)
        blocks = rows.reshape(-1, len(cells), rows.shape[1])
        rows = (blocks[:, first] - blocks[:, second]).reshape(-1, rows.shape[1])
        pairs = [f"{cells[i]} - {cells[j]}" for i, j in zip(first, second, strict=True)]
        labels = {name: labels[name] for name in within} | {"contrast": pairs}
    index = pd.MultiIndex.from_product(labels.values(), names=list(labels))
    test = t_test(
        rows[:, kept], np.zeros(len(rows)), index if len(labels) > 1 else index.get_level_values(0)
    )
    table = test.summary_frame(alpha)
    if pairwise:
        table["pvalue"], half = adjusted(adjust, test.tvalue, test.df_denom, len(cells), alpha)
        table["lower"], table["upper"] = test.effect - half * test.sd, test.effect + half * test.sd
    table.loc[~estimable(design, kept, rows)] = np.nan
    return table if pairwise else table.drop(columns=["t", "pvalue"])


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value
