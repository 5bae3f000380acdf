"""Predictions for the rows of a design, or for new ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hdstat.core.checks import check_choice
from hdstat.core.data.columns import as_numbers
from hdstat.core.data.table import align
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design
from hdstat.regression.inputs import OFFSET, compressed, read_offset
from hdstat.regression.problem import SparseProblem

_WIDE = 1000  # columns, above which reading each by name takes longer than predicting


def _ready(problem: SparseProblem, new: Any) -> tuple[Any, pd.Index] | None:
    """Return new rows that need no encoding, with their labels, without reading each name."""
    design, p = problem.design, len(problem.design.names)
    if sparse.issparse(new) and not design.formula:
        if new.shape[-1] != p:
            raise InputError(f"The new data must have {p} columns, not {new.shape[-1]}.")
        return compressed(new, "The new data"), pd.RangeIndex(new.shape[0])
    added = p - len(design.encoder.plain)  # an intercept
    if p < _WIDE or design.encoder.sources or design.offsets or design.sample.clocks or added > 1:
        return None
    if type(new) is np.ndarray and not design.formula:
        values = np.atleast_2d(new)
        index: pd.Index = pd.RangeIndex(len(values))
    elif isinstance(new, pd.DataFrame):
        names, index = problem.labels[added:], new.index
        first = new.shape[1] - len(names)
        starts = (k for k in dict.fromkeys((first, 0)) if k >= 0)
        start = next((k for k in starts if new.columns[k : k + len(names)].equals(names)), None)
        if start is None or new.columns.has_duplicates:
            return None
        values = new.iloc[:, start : start + len(names)].to_numpy()
    else:
        return None
    if values.dtype.kind not in "fiu" or values.shape[1:] != (p - added,):
        return None
    if not np.isfinite(values).all():
        return None
    return (np.hstack([np.ones((len(values), 1)), values]) if added else values), index


def _given_offset(design: Design, offset: Any, count: int) -> np.ndarray | None:
    """Read the offset of new rows, which a model built from arrays needs if it had one."""
    if (offset is None) == (OFFSET in design.sample.columns):
        raise InputError(
            "The model was fitted with offset=, so give predict the new rows' offset= too."
            if offset is None
            else "predict takes offset= only for new rows of a model that was fitted with offset=."
        )
    if offset is None:
        return None
    if np.shape(offset) not in ((), (count,)):
        raise InputError(f"offset must hold one value for each of the {count:,} new rows.")
    return as_numbers(np.broadcast_to(offset, count), "offset")


def predict_rows(
    design: Design,
    problem: SparseProblem,
    linear: Callable[[Any], np.ndarray],
    new: Any,
    which: str,
    offset: Any,
) -> tuple[np.ndarray, pd.Index]:
    """Apply a `linear` predictor to new rows or the `design`'s; return values and row labels."""
    mean = check_choice("which", which, ("mean", "linear")) == "mean"
    if new is None:
        if offset is not None:
            raise InputError("offset= belongs to new rows. The fitted rows keep their own.")
        eta, index, known = linear(design.X), design.index, read_offset(design)
    elif (ready := _ready(problem, new)) is not None:
        X, index = ready
        eta, known = linear(X), _given_offset(design, offset, len(index))
        if sparse.issparse(X):
            eta[X.indices[np.isnan(X.data)]] = np.nan
    else:
        rows = design.encode(new)
        eta, index = rows.spread(linear(rows.X)), rows.table.index
        if isinstance(offset, pd.Series) and rows.table.labelled:
            offset = align(index, offset, "offset")
        given = _given_offset(design, offset, len(index))
        known = given if rows.offset is None else rows.spread(rows.offset)
    if known is not None:
        eta = (eta.T + known).T
    return (problem.family.mean(eta) if mean else eta), index
